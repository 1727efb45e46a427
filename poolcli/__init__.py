"""Pooling on OpenCL with each framework's exact answer, and an oracle for your own.

The names in `__all__` are the public interface; the modules behind them are not.
"""

import importlib
from typing import TYPE_CHECKING

from poolcli import testing
from poolcli.api import audit, backward, cases, check, forward, fuzz, identify, mask, queue, translate, unpool
from poolcli.errors import DeviceError, PoolError, PoolWarning
from poolcli.explaining.report import Explanation, Report
from poolcli.pool import Pool
from poolcli.version import __version__

if TYPE_CHECKING:
    from poolcli.casefiles.case import Case
else:

    def __getattr__(name: str) -> type:
        if name != "Case":
            raise AttributeError(f"module 'poolcli' has no attribute {name!r}")
        return importlib.import_module("poolcli.casefiles.case").Case


__all__ = [
    "Case",
    "DeviceError",
    "Explanation",
    "Pool",
    "PoolError",
    "PoolWarning",
    "Report",
    "__version__",
    "audit",
    "backward",
    "cases",
    "check",
    "forward",
    "fuzz",
    "identify",
    "mask",
    "queue",
    "testing",
    "translate",
    "unpool",
]
