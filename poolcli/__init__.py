"""Pooling on OpenCL with each framework's exact answer.

The names in `__all__` are the public interface; the modules behind them are not.
"""

from poolcli.api import backward, check, forward, mask, unpool
from poolcli.errors import DeviceError, PoolError, PoolWarning
from poolcli.explaining.report import Explanation, Report
from poolcli.pool import Pool
from poolcli.version import __version__

__all__ = [
    "DeviceError",
    "Explanation",
    "Pool",
    "PoolError",
    "PoolWarning",
    "Report",
    "__version__",
    "backward",
    "check",
    "forward",
    "mask",
    "unpool",
]
