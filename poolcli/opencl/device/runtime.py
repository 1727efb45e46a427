"""One device's context: builds programs and lends the device to one session at a time."""

import contextlib
import ctypes
import hashlib
import os
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, lru_cache, partial
from pathlib import Path

import numpy as np

from poolcli.errors import DeviceError
from poolcli.opencl.device.cache import folder
from poolcli.opencl.device.driver import cl
from poolcli.opencl.device.session import Kernel, Session
from poolcli.opencl.device.staging import Staging
from poolcli.opencl.problem import Limits
from poolcli.resources import shipped

_PATIENCE = 2  # seconds


class Runtime:
    def __init__(self, device: cl.Device, context: cl.Context | None = None) -> None:
        self.name = device.name.strip()
        # Simulators claim every type; a device that may be a CPU shares the host's memory.
        self.is_cpu = bool(device.type & cl.device_type.CPU)
        self.has_fp64 = "cl_khr_fp64" in device.extensions
        self.max_buffer = min(device.max_mem_alloc_size, device.global_mem_size // 4)
        self.limits = Limits(
            units=device.max_compute_units,
            vector_bytes=max(32, 4 * device.native_vector_width_float),
            max_group=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            cache_bytes=device.global_mem_cache_size,
        )
        self._options = ["-w", "-cl-std=CL1.2"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options += ["-cl-fp32-correctly-rounded-divide-sqrt", "-DEXACT_DIVISION"]
        if "Oclgrind" in device.platform.name:  # it misreads or lacks some of what LLVM's optimiser emits
            self._options += ["-cl-opt-disable", "-DINLINE=static"]
        self.device, self.context = device, context or cl.Context([device])
        self.queue = cl.CommandQueue(self.context, device, properties=cl.command_queue_properties.PROFILING_ENABLE)
        self.kernel_seconds = 0.0  # a clock that runs only while kernels do
        self._staging = cache(partial(Staging, self.queue))
        self._lock = threading.RLock()  # a kernel's arguments are shared state
        self._program = lru_cache(maxsize=256)(self._build)
        self.kernel = lru_cache(maxsize=256)(self._fetch)

    @contextlib.contextmanager
    def session(self, in_place: bool) -> Iterator[Session]:
        """Exclusive use of the device; results are in their arrays when it ends."""
        with self._lock:
            session = Session(self.queue, self.context, self._staging, in_place)
            try:
                try:
                    yield session
                    self.kernel_seconds += session.collect()
                finally:
                    self.queue.finish()  # arrays must outlive the kernels that use them, even after Ctrl-C
            except cl.Error as error:
                raise DeviceError(f"{self.name} failed: {first_cause(error)}; run `poolcli devices`") from error

    def has_built(self, source: str) -> bool:
        return os.path.exists(self._record_of(source))

    def answers(self) -> bool:
        """Whether a trivial command ends. One that does not is kept for ever, since dropping it would wait."""
        buffer = cl.Buffer(self.context, cl.mem_flags.READ_WRITE, 4)
        event, deadline = (
            cl.enqueue_fill_buffer(self.queue, buffer, np.zeros(1, np.int32), 0, 4),
            time.monotonic() + _PATIENCE,
        )
        self.queue.flush()
        while event.command_execution_status > cl.command_execution_status.COMPLETE:
            if time.monotonic() > deadline:
                ctypes.pythonapi.Py_IncRef(ctypes.py_object((self, buffer, event)))
                return False
            time.sleep(0.001)
        return True

    def _fetch(self, source: str, name: str) -> Kernel:
        return Kernel(self._program(source), name, self.device)

    def _build(self, source: str) -> cl.Program:
        program = cl.Program(self.context, source)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some drivers leave a log after a clean build
            program.build(self._options, [self.device])
        with contextlib.suppress(OSError):
            record = self._record_of(source)
            record.parent.mkdir(exist_ok=True)
            record.touch()
        return program

    def _record_of(self, source: str) -> Path:
        """Drivers keep their builds, but do not tell which."""
        facts = (self.name, self.device.driver_version, os.environ.get("POCL_CACHE_DIR"), source)
        return folder() / "built" / hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def source_of(defines: Mapping[str, object], files: Sequence[str]) -> str:
    """Files are concatenated rather than included, because -I breaks on paths with spaces."""
    return "".join([*(f"#define {name} {value}\n" for name, value in defines.items()), *map(_file, files)])


def first_cause(error: BaseException) -> str:
    """The line of an OpenCL error that says the most."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    return next((line for line in lines if "error" in line.lower()), lines[0])


@cache
def _file(name: str) -> str:
    return f'#line 1 "{name}"\n' + (shipped("kernels_cl") / name).read_text(encoding="utf-8")
