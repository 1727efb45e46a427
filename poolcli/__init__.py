"""Pooling on OpenCL with each framework's exact answer.

The names in `__all__` are the public interface; the modules behind them are not.
"""

from poolcli.api import backward, forward, mask, unpool
from poolcli.errors import DeviceError, PoolError, PoolWarning
from poolcli.pool import Pool
from poolcli.version import __version__

__all__ = [
    "DeviceError",
    "Pool",
    "PoolError",
    "PoolWarning",
    "__version__",
    "backward",
    "forward",
    "mask",
    "unpool",
]
