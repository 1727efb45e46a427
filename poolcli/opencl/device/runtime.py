"""One device's context: builds programs, moves arrays and launches kernels."""

import contextlib
import ctypes
import hashlib
import os
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.errors import DeviceError
from poolcli.opencl.device.cache import folder
from poolcli.opencl.device.driver import cl
from poolcli.opencl.device.staging import Staging
from poolcli.opencl.problem import Limits
from poolcli.resources import shipped
from poolcli.tensors import memory

_STAGED_FROM = 2**20  # bytes
_PATIENCE = 2  # seconds
_NULL = np.uintp(0)  # most releases of pyopencl refuse None for a buffer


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
        self._lock = threading.RLock()  # a kernel's arguments are shared state
        self._program = lru_cache(maxsize=256)(self._build)
        self.kernel = lru_cache(maxsize=256)(self._fetch)

    @contextlib.contextmanager
    def session(self, in_place: bool) -> Iterator["Session"]:
        """Exclusive use of the device; results are in their arrays when it ends."""
        with self._lock:
            session = Session(self, in_place)
            try:
                try:
                    yield session
                    self.kernel_seconds += session.collect()
                finally:
                    self.queue.finish()  # arrays must outlive the kernels that use them, even after Ctrl-C
            except cl.Error as error:
                raise DeviceError(f"{self.name} failed: {first_cause(error)}; run `poolcli devices`") from error

    @cached_property
    def staging(self) -> Staging:
        return Staging(self.queue)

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

    def _fetch(self, source: str, name: str) -> cl.Kernel:
        return cl.Kernel(self._program(source), name)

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


class Session:
    """Buffers for one run of kernels. `in_place` lets the device work on host arrays themselves.

    A pyopencl array is its own buffer.
    """

    def __init__(self, runtime: Runtime, in_place: bool) -> None:
        self._runtime, self._in_place = runtime, in_place
        self._buffers: list[cl.Buffer] = []
        self._results: list[tuple[cl.Buffer, Array]] = []
        self._events: list[cl.Event] = []

    def read(self, array: Array | None) -> cl.Buffer | None:
        if not isinstance(array, np.ndarray):
            return getattr(array, "base_data", None)
        return self._buffer(array, cl.mem_flags.READ_ONLY, upload=True)

    def write(self, array: Array | None) -> cl.Buffer | None:
        if not isinstance(array, np.ndarray):
            return getattr(array, "base_data", None)
        self._results.append((self._buffer(array, cl.mem_flags.READ_WRITE, upload=False), array))
        return self._results[-1][0]

    def scratch(self, size: int) -> cl.Buffer:
        if self._in_place:
            return self._buffer(memory.empty((size,), np.dtype(np.uint8)), cl.mem_flags.READ_WRITE, upload=False)
        self._buffers.append(cl.Buffer(self._runtime.context, cl.mem_flags.READ_WRITE, size))
        return self._buffers[-1]

    def flag(self) -> cl.Buffer:
        """An int that starts as 0."""
        return self._buffer(np.zeros(1, np.int32), cl.mem_flags.READ_WRITE, upload=True)

    def value_of(self, flag: cl.Buffer) -> int:
        """Waits for the kernels so far."""
        value = np.zeros(1, np.int32)
        cl.enqueue_copy(self._runtime.queue, value, flag)
        return int(value[0])

    def launch(self, kernel: cl.Kernel, items: int, group: int, arguments: Sequence[Any]) -> None:
        for position, argument in enumerate(arguments):
            kernel.set_arg(position, _NULL if argument is None else argument)
        size = -(-items // group) * group
        self._events.append(cl.enqueue_nd_range_kernel(self._runtime.queue, kernel, (size,), (group,)))

    def collect(self) -> float:
        """Brings the results to their arrays, and gives the seconds that the kernels ran."""
        queue = self._runtime.queue
        for buffer, array in self._results:
            if self._in_place or array.nbytes < _STAGED_FROM:  # in place, this only synchronises: nothing is copied
                cl.enqueue_copy(queue, _bytes(array), buffer, is_blocking=False).wait()
            else:
                self._runtime.staging.download(_bytes(array), buffer)
        queue.finish()
        return sum(event.profile.end - event.profile.start for event in self._events) * 1e-9

    def _buffer(self, array: Array, flags: int, upload: bool) -> cl.Buffer:
        context = self._runtime.context
        if self._in_place:
            buffer = cl.Buffer(context, flags | cl.mem_flags.USE_HOST_PTR, hostbuf=_bytes(array))
        else:
            buffer = cl.Buffer(context, flags, array.nbytes)
            if upload and array.nbytes >= _STAGED_FROM:
                self._runtime.staging.upload(buffer, _bytes(array))
            elif upload:
                cl.enqueue_copy(self._runtime.queue, buffer, _bytes(array))
        self._buffers.append(buffer)
        return buffer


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


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)
