"""Whether the calling thread's stack can hold a kernel's private arrays, as a thread of the driver's own can."""

import ctypes
import sys
import threading

_LEAST_BYTES = 2**21


class _Thread(threading.local):
    def __init__(self) -> None:
        self.can_run_kernels = sys.platform == "linux" and _stack_bytes() >= _LEAST_BYTES


def _stack_bytes() -> int:
    """0 if the system does not say."""
    libc, attributes, size = ctypes.CDLL(None), (ctypes.c_uint64 * 32)(), ctypes.c_size_t()
    if libc.pthread_getattr_np(ctypes.c_ulong(threading.get_ident()), attributes) == 0:
        libc.pthread_attr_getstacksize(attributes, ctypes.byref(size))
        libc.pthread_attr_destroy(attributes)
    return size.value


this_thread = _Thread()
