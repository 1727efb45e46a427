"""Opens the device that a name means, once per process."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from poolcli.core import notation
from poolcli.core.dtypes import DType
from poolcli.core.spelling import quote
from poolcli.errors import DeviceError
from poolcli.opencl.device import health
from poolcli.opencl.device.health import DeviceReport

if TYPE_CHECKING:
    from poolcli.opencl.backend import OpenCLBackend, Style
    from poolcli.opencl.device.runtime import Runtime

STYLES = ("auto", "general", "cpu", "gpu")
_PREFERENCE = ("gpu", "cpu", "other")

_FORKED = (
    "OpenCL hangs in a process forked after its first use; start workers with multiprocessing.get_context('spawn')"
)
_FORKED_WITHOUT_EXEC = 0x40  # among the flags in /proc/PID/stat

_lock = threading.Lock()
_loaded_in: int | None = None  # the process that started the driver's threads


def open_device(name: str, dtype: DType | None = None) -> OpenCLBackend:
    if _loaded_in not in (None, os.getpid()):
        raise DeviceError(_FORKED)
    style = notation.choice("POOLCLI_KERNELS value", os.environ.get("POOLCLI_KERNELS") or "auto", STYLES)
    with _lock:
        report = choose(name, _survey(), needs_fp64=dtype == np.float64)
        if _runtime(report) is None:  # the machine has changed since the record was made
            health.survey(fresh=True)
            _survey.cache_clear()
            report = choose(name, _survey(), needs_fp64=dtype == np.float64)
        return _backend(report, cast("Style", style))


def choose(name: str, survey: health.Survey, needs_fp64: bool = False) -> DeviceReport:
    """The best working device among those that the name matches."""
    if not survey.devices:
        raise DeviceError(survey.fault or "there is no OpenCL device")
    wanted = name.lower()
    matches = [device for device in survey.devices if _matches(wanted, device)]
    if not matches:
        known = ", ".join(f"{device.index} ({device.name})" for device in survey.devices)
        raise DeviceError(f"no device matches {quote(name)}; choose from auto, numpy, {known}")
    working = [device for device in matches if not device.fault]
    if not working:
        raise DeviceError(f"device {matches[0].index} ({matches[0].name}) does not work: {matches[0].fault}")
    # Without fp64 anywhere the best device is still chosen, and says what it lacks.
    return min(working, key=lambda device: (needs_fp64 and not device.fp64, _PREFERENCE.index(device.type)))


def _matches(wanted: str, device: DeviceReport) -> bool:
    if wanted in ("auto", "gpu", "cpu"):
        return wanted in ("auto", device.type)
    if wanted.isdecimal() and len(wanted) < 3:  # longer numbers are model names, such as 4090
        return int(wanted) == device.index
    return wanted in f"{device.name} {device.platform}".lower()


def _is_a_fork() -> bool:
    with contextlib.suppress(OSError):
        return bool(int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    return False


@cache
def _survey() -> health.Survey:
    return health.survey()


@cache
def _runtime(report: DeviceReport) -> Runtime | None:
    global _loaded_in
    _loaded_in, is_suspect = os.getpid(), "pyopencl" in sys.modules and _is_a_fork()
    from poolcli.opencl.device.driver import cl, list_devices
    from poolcli.opencl.device.runtime import Runtime, first_cause

    devices = list_devices()
    if report.index >= len(devices) or devices[report.index].name.strip() != report.name:
        return None
    try:
        runtime = Runtime(devices[report.index])
        if (
            is_suspect and not runtime.answers()
        ):  # the parent used pyopencl itself, and the driver's threads stayed there
            _loaded_in = -1
            raise DeviceError(_FORKED)
        return runtime
    except cl.Error as error:
        raise DeviceError(f"{report.name} cannot be opened: {first_cause(error)}; run `poolcli devices`") from error


@cache
def _backend(report: DeviceReport, style: Style) -> OpenCLBackend:
    from poolcli.opencl.backend import OpenCLBackend

    runtime = _runtime(report)
    if runtime is None:
        raise DeviceError(f"{report.name} is no longer listed by its driver; run `poolcli devices`")
    return OpenCLBackend(runtime, style)
