"""An instance of the bundled PoCL that poolcli has for itself.

Short jobs need PoCL's `basic` device, which it starts only if POCL_DEVICES asks for it. Other code in the process would
then see that device too, and get it as its default. So glibc's dlmopen loads the library a second time, with a C
library and an environment of its own. The driver that everyone else uses stays as it was.
"""

import ctypes
import os
import sys
from functools import cache
from pathlib import Path

from poolcli.opencl.device import cache as caches
from poolcli.opencl.device import pocl
from poolcli.opencl.device.driver import cl

_NEW_NAMESPACE, _GLOBAL_LOCALE = -1, ctypes.c_void_p(-1)
# The handler of the public instance is enough, and a second one would replace the host's.
_SETTINGS = {"POCL_DEVICES": "basic pthread", "POCL_SIGFPE_HANDLER": "0"}
_GET_PLATFORMS = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)


class PrivatePocl:
    def __init__(self, library: ctypes.CDLL) -> None:
        self._library, self.cache = library, caches.of_private_pocl()
        settings = {**os.environ, **_SETTINGS, "POCL_CACHE_DIR": str(self.cache)}
        entries = [os.fsencode(f"{name}={value}") for name, value in settings.items()]
        self._environment = (ctypes.c_char_p * (len(entries) + 1))(*entries)
        ctypes.c_void_p.in_dll(library, "environ").value = ctypes.addressof(self._environment)
        library.clGetExtensionFunctionAddress.restype = ctypes.c_void_p
        get_platforms = _GET_PLATFORMS(library.clGetExtensionFunctionAddress(b"clIcdGetPlatformIDsKHR"))
        get_platforms(1, ctypes.byref(address := ctypes.c_void_p()), None)
        with pocl.uninterrupted():  # This starts the threads of its pool.
            self.devices = cl.Platform.from_int_ptr(address.value or 0).get_devices()
        for device in self.devices:
            pocl.fix_cpu_name(device.platform.version, device.int_ptr)

    def admit_this_thread(self) -> None:
        """The second C library has not set up its tables of letters for a thread that the first one started."""
        self._library.uselocale(_GLOBAL_LOCALE)


@cache
def instance() -> PrivatePocl | None:
    """None where there is no such library, or it cannot be loaded again. A user's own POCL_DEVICES stands."""
    paths = sorted(Path(cl.__file__).with_name(".libs").glob("libpocl*.so"))
    if sys.platform != "linux" or not paths or "POCL_DEVICES" in os.environ:
        return None
    try:
        load = ctypes.CDLL(None).dlmopen
        load.argtypes, load.restype = (ctypes.c_long, ctypes.c_char_p, ctypes.c_int), ctypes.c_void_p
        handle = load(_NEW_NAMESPACE, bytes(paths[0]), os.RTLD_LAZY)
        return PrivatePocl(ctypes.CDLL(paths[0].name, handle=handle)) if handle else None
    except (AttributeError, cl.Error):  # Only glibc has dlmopen.
        return None
