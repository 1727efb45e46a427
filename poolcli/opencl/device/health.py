"""Which devices there are and whether they work: asked of a child process, then remembered."""

import contextlib
import glob
import hashlib
import importlib.util
import json
import os
import platform
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from poolcli.opencl.device import cache, pocl

_PROBE_SECONDS = 120
_FAULTS_KEPT_SECONDS = 600  # A fault is forgotten, since the device may only have been busy.
_SETTINGS = ("OCL_", "OPENCL_", "POCL_", "PYOPENCL_", "CUDA_", "LD_", "GPU_", "RUSTICL_")

WRONG = "it computes wrongly"
_PROBE_VERSION = 3  # a record of a less searching probe is not trusted
INSTALL_DRIVER = (
    "install your GPU's OpenCL driver, or PoCL for the CPU "
    "(Linux x86-64: pip install 'pyopencl[pocl]'; Debian: apt install pocl-opencl-icd; conda-forge: pocl)"
)
_INSTALL_LINKER = (
    "PoCL links kernels with the system's ld and C library; install them "
    "(Debian: apt install binutils libc6-dev libgcc-12-dev, or just gcc)"
)
_NEWER_POCL = "this PoCL does not know the processor; install a newer one (Debian: apt install pocl-opencl-icd)"


@dataclass(frozen=True)
class DeviceReport:
    index: int
    name: str
    platform: str
    type: str
    units: int
    memory: int
    fp64: bool
    fault: str | None = None  # what is wrong and what to do about it
    host_speed: float = 0  # bytes a second through a kernel, from and to host memory; measured if there is a choice


@dataclass(frozen=True)
class Survey:
    devices: tuple[DeviceReport, ...]
    fault: str | None = None  # why there are none


def survey(*, fresh: bool = False) -> Survey:
    cache.redirect_if_unwritable()
    record = cache.folder() / f"devices-{_fingerprint()}.json"
    if not fresh:
        with contextlib.suppress(OSError, ValueError, TypeError):
            known = tuple(DeviceReport(**device) for device in json.loads(record.read_text()))
            recent = time.time() - record.stat().st_mtime < _FAULTS_KEPT_SECONDS
            if known and (recent or not any(device.fault for device in known)):
                return Survey(known)
    found = _probe()
    with contextlib.suppress(OSError):
        if all(device.fault for device in found.devices):
            record.unlink(missing_ok=True)  # whoever repairs the machine should see it work at once
        else:
            with tempfile.NamedTemporaryFile("w", dir=record.parent, delete=False) as file:
                json.dump([asdict(device) for device in found.devices], file)
            os.replace(file.name, record)
    return found


def _probe() -> Survey:
    reports: list[DeviceReport] = []
    while True:
        lines, ending = _run_child(first=len(reports))
        if not lines:
            return Survey((), f"OpenCL could not be loaded ({ending}); {INSTALL_DRIVER}")
        devices = lines[0]["devices"]
        if not devices:
            return Survey((), f"no OpenCL platform lists a device; {INSTALL_DRIVER}")
        trials = [*lines[1:], {"fault": f"a test kernel ended its process ({ending})"}]
        for device, trial in zip(devices[len(reports) :], trials, strict=False):
            fault = trial["fault"] and _with_advice(trial["fault"], device["platform"])
            reports.append(DeviceReport(len(reports), **device, **trial | {"fault": fault}))
        if len(reports) >= len(devices):
            return Survey(tuple(reports))


def _run_child(first: int) -> tuple[list[Any], str]:
    """The child's reports, and how it ended."""
    command = [sys.executable, "-W", "ignore", "-m", "poolcli.opencl.probe", str(first)]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(entry) for entry in sys.path)}
    try:
        # Away from the user's folder, whose files could shadow the probe's imports.
        child = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
            env=environment,
            cwd=cache.folder(),
        )
        output, errors = child.stdout, child.stderr.decode(errors="replace").strip().splitlines()
        ending = errors[-1].strip() if errors else f"exit status {child.returncode}"
    except subprocess.TimeoutExpired as late:
        output, ending = late.stdout or b"", f"no answer in {_PROBE_SECONDS} seconds"
    except OSError as error:
        output, ending = b"", str(error)
    return [json.loads(line) for line in output.splitlines() if line.startswith((b'{"devices"', b'{"fault"'))], ending


def _with_advice(fault: str, platform_name: str) -> str:
    if fault.startswith(WRONG):
        return f"{fault}; update its OpenCL driver, or use another device"
    if "unknown target CPU" in fault:
        return f"it cannot build kernels ({fault}); {_NEWER_POCL}"
    if "ended its process" in fault and pocl.PLATFORM in platform_name:
        return f"{fault}; {_INSTALL_LINKER}"
    return f"it cannot build or run a test kernel ({fault}); update or reinstall its OpenCL driver"


def _fingerprint() -> str:
    """Changes when something changes that decides which devices there are or whether they work."""
    package = importlib.util.find_spec("pyopencl")
    home = Path(package.origin).parent if package and package.origin else Path()
    vendors = os.environ.get("OCL_ICD_VENDORS") or "/etc/OpenCL/vendors"
    stamps = []
    for path in [str(home), str(home / ".libs"), *sorted(glob.glob(glob.escape(vendors) + "/*"))]:
        with contextlib.suppress(OSError):
            stamps.append((path, os.stat(path).st_mtime_ns))
    settings = sorted(
        item for item in os.environ.items() if item[0].startswith(_SETTINGS) and item[0] != "PYOPENCL_HOME"
    )
    facts = (_PROBE_VERSION, platform.node(), stamps, settings, shutil.which("ld"))
    return hashlib.sha256(repr(facts).encode(errors="replace")).hexdigest()[:16]
