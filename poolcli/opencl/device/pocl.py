"""Tells PoCL's devices apart, and tells one version of its wheel of processors that are newer than its LLVM.

LLVM 14 calls AMD's Zen 5 "generic" and then refuses that name. It takes Zen 4 for Zen 3, and then crashes on some
kernels, which PoCL gives the AVX-512 built-ins. This release has no setting for the name, so it is replaced in this
process's device record. That part can go once the wheel is PoCL 5.0, which reads POCL_LLVM_CPU_NAME.
"""

import contextlib
import ctypes
import os
import signal
import struct
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

PLATFORM = "Portable Computing Language"
WHEEL = "PoCL 3.0-rc2"
LARGE_GRID = 65535  # work items, from which a launch gets other machine code
_BASIC_NAMES = ("basic", "cpu-minimal")  # It was renamed in PoCL 4.
_DEVICE_RECORD_BYTES = 1024
# The wheel picks its built-in library by CPU feature: the model that matches each, and the names that it replaces.
_MODELS = {"avx512vl": (b"skylake-avx512", (b"generic", b"znver3")), "avx2": (b"haswell", (b"generic",))}


def is_basic(platform: str, device: str) -> bool:
    return platform.startswith(PLATFORM) and device.startswith(_BASIC_NAMES)


def is_host_device(platform: str, device: str) -> bool:
    """Whether this is PoCL's pool of threads or its basic device, whose kernels take any address in the process."""
    return platform.startswith(PLATFORM) and device.startswith(("pthread", "cpu", "basic")) and "tbb" not in device


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Holds Ctrl-C back from this thread, and from the threads and programs that it starts.

    PoCL runs a linker at a kernel's first launch, and aborts the process if that is killed.
    """
    if sys.platform == "win32":
        yield
        return
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, [])
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)


def fix_cpu_name(platform_version: str, device_address: int) -> None:
    if WHEEL not in platform_version:
        return
    with contextlib.suppress(OSError):
        features = Path("/proc/cpuinfo").read_text().split()
        for feature, (model, wrong_names) in _MODELS.items():
            if feature in features:
                rename_cpu(device_address, wrong_names, model)
                break


def rename_cpu(device_address: int, old_names: tuple[bytes, ...] | None, new_name: bytes) -> bool:
    """The name follows the target triple. Reading through /proc makes a wrong guess an error rather than a crash."""
    with open("/proc/self/mem", "rb", buffering=0) as memory:

        def text_at(address: int) -> bytes:
            try:
                return os.pread(memory.fileno(), 32, address).partition(b"\0")[0]
            except (OSError, OverflowError):
                return b""

        record = os.pread(memory.fileno(), _DEVICE_RECORD_BYTES, device_address)
        words = [word for (word,) in struct.iter_unpack("P", record)]
        for slot in range(1, len(words)):
            if text_at(words[slot - 1]).startswith(b"x86_64-") and (not old_names or text_at(words[slot]) in old_names):
                ctypes.c_void_p.from_address(device_address + 8 * slot).value = ctypes.addressof(_kept(new_name))
                return True
    return False


@cache
def _kept(name: bytes) -> ctypes.Array[ctypes.c_char]:
    """The cache keeps the string alive for as long as the driver points to it."""
    return ctypes.create_string_buffer(name)
