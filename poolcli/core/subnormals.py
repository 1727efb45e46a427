"""Keeps subnormal numbers alive, although other code in the process has told the processor to flush them to 0.

`torch.set_flush_denormal(True)` does that, and so does loading a library that was built with `-ffast-math`.
"""

import contextlib
import ctypes
import sys
from collections.abc import Iterator

from poolcli.errors import PoolError

_ENVIRONMENT_BYTES = 512  # more than any system's fenv_t
_DEFAULT_ENVIRONMENT = ctypes.c_void_p(-1)  # FE_DFL_ENV, in Linux's C libraries


@contextlib.contextmanager
def kept() -> Iterator[None]:
    """Runs a block under IEEE arithmetic, and then gives the thread its own settings back."""
    if not _are_flushed():
        yield
        return
    if sys.platform != "linux":
        raise PoolError("this thread flushes subnormal numbers to 0, which would falsify the answer; turn that off")
    library, saved = ctypes.CDLL(None), ctypes.create_string_buffer(_ENVIRONMENT_BYTES)
    library.fegetenv(saved)
    library.fesetenv(_DEFAULT_ENVIRONMENT)
    try:
        yield
    finally:
        library.fesetenv(saved)


def _are_flushed() -> bool:
    return sys.float_info.min / 2 == 0
