"""Loads pyopencl and lists devices, around the ways in which installations are known to fail."""

import contextlib
import ctypes
import os
import struct
from pathlib import Path

from poolcli.opencl import cache

cache.redirect_if_unwritable()  # pyopencl and PoCL read their settings as they load

import pyopencl as cl  # noqa: E402

__all__ = ["cl", "list_devices"]

_WHEEL_PLATFORM = "PoCL 3.0-rc2"
# The wheel picks its built-in library by CPU features; these are the models that match each.
_MODELS = {"avx512vl": ctypes.create_string_buffer(b"skylake-avx512"), "avx2": ctypes.create_string_buffer(b"haswell")}
_DEVICE_RECORD_BYTES = 1024


def list_devices() -> list[cl.Device]:
    devices: list[cl.Device] = []
    with contextlib.suppress(cl.Error):  # no platform at all is an error in OpenCL, and so is one without devices
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                devices += platform.get_devices()
    for device in devices:
        if _WHEEL_PLATFORM in device.platform.version and device.version.endswith("-generic"):
            with contextlib.suppress(OSError):
                _name_the_cpu(device)
    return devices


def _name_the_cpu(device: cl.Device) -> None:
    """Lets PoCL's wheel build for processors newer than its LLVM, such as AMD's Zen 5.

    LLVM calls them "generic" and then refuses that name, and this release has no setting for it. So the
    name is replaced in this process's device record, where it follows the target triple. Reading through
    /proc makes a wrong guess an error rather than a crash, and the health probe has the last word.
    """
    features = Path("/proc/cpuinfo").read_text().split()
    model = next((name for feature, name in _MODELS.items() if feature in features), None)
    with open("/proc/self/mem", "rb", buffering=0) as memory:

        def points_at(address: int, text: bytes) -> bool:
            try:
                return os.pread(memory.fileno(), len(text), address) == text
            except (OSError, OverflowError):
                return False

        record = os.pread(memory.fileno(), _DEVICE_RECORD_BYTES, device.int_ptr)
        words = [word for (word,) in struct.iter_unpack("P", record)]
        for slot in range(1, len(words)):
            if model and points_at(words[slot - 1], b"x86_64-") and points_at(words[slot], b"generic\0"):
                ctypes.c_void_p.from_address(device.int_ptr + 8 * slot).value = ctypes.addressof(model)
                return
