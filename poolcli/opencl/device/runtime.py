"""One device's context: builds programs and lends the device to one session at a time."""

import contextlib
import ctypes
import sqlite3
import threading
import time
import warnings
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any

import numpy as np

from poolcli.errors import BuildError, DeviceError
from poolcli.opencl.device import cache as caches
from poolcli.opencl.device import pocl
from poolcli.opencl.device.driver import cl
from poolcli.opencl.device.helpers import Helpers
from poolcli.opencl.device.private import PrivatePocl
from poolcli.opencl.device.session import DirectKernel, Kernel, Session
from poolcli.opencl.device.staging import Staging
from poolcli.opencl.problem import Limits
from poolcli.resources import shipped

_PROGRAMS = 128  # that stay loaded
_PATIENCE = 2  # seconds
# A virtual machine reports its whole processor's cache, of which its few cores can keep about this much.
_CACHE_BYTES, _CACHE_BYTES_PER_UNIT = 2**24, 2**22


class Runtime:
    """`private` is the instance of PoCL that the device belongs to, if that is poolcli's own."""

    def __init__(
        self, device: cl.Device, context: cl.Context | None = None, private: PrivatePocl | None = None
    ) -> None:
        self._private = private
        self.name = device.name.strip()
        # Simulators claim every type; a device that may be a CPU shares the host's memory.
        self.is_cpu = bool(device.type & cl.device_type.CPU)
        self.has_fp64 = "cl_khr_fp64" in device.extensions
        self.max_buffer = min(device.max_mem_alloc_size, device.global_mem_size // 4)
        self.limits = Limits(
            units=device.max_compute_units,
            vector_bytes=max(32, 4 * device.native_vector_width_float),
            max_group=min(device.max_work_group_size, device.max_work_item_sizes[0]),
            cache_bytes=min(
                device.global_mem_cache_size, _CACHE_BYTES + _CACHE_BYTES_PER_UNIT * device.max_compute_units
            ),
        )
        self._options = ["-w", "-cl-std=CL1.2"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options += ["-cl-fp32-correctly-rounded-divide-sqrt", "-DEXACT_DIVISION"]
        if "Oclgrind" in device.platform.name:  # it misreads or lacks some of what LLVM's optimiser emits
            self._options += ["-cl-opt-disable", "-DINLINE=static"]
        self.device, self.context = device, context or cl.Context([device])
        self.queue = cl.CommandQueue(self.context, device)
        self.takes_pointers = pocl.is_host_device(device.platform.name, self.name)
        self.is_profiled = False
        self.kernel_seconds = 0.0  # a clock that runs while kernels do, if they are profiled
        self.lock = threading.RLock()  # a kernel's arguments are shared state
        self._staging = cache(Staging)
        self._program = lru_cache(maxsize=_PROGRAMS)(self._build)
        self._kernel = lru_cache(maxsize=_PROGRAMS)(self._new_kernel)
        self.flag = bytearray(4)  # for the runs that take no buffers
        self._helpers: Helpers | None = None

    @cached_property
    def in_calling_thread(self) -> "Runtime | None":
        """The same processor as a device that runs kernels in the calling thread. Use it under this one's lock."""
        basic = (each for each in self.device.platform.get_devices() if pocl.is_basic(each.platform.name, each.name))
        device = next(basic, None)
        return None if device is None else Runtime(device, private=self._private)

    def kernel(self, source: str, name: str, grid: int = 1) -> Kernel:
        """For launches of `grid` work items."""
        kernel: Kernel = self._kernel(Kernel, source, name, grid >= pocl.LARGE_GRID)
        return kernel

    def direct_kernel(self, source: str, name: str, grid: int = 1) -> DirectKernel:
        kernel: DirectKernel = self._kernel(DirectKernel, source, name, grid >= pocl.LARGE_GRID)
        return kernel

    def helpers(self) -> Helpers:
        if self._helpers is None:
            self._helpers = Helpers(self.queue, self.direct_kernel(source_of({}, ["cpu_linger.cl"]), "linger").handle)
        return self._helpers

    @cached_property
    def flag_pointer(self) -> object:
        return cl.SVM(np.frombuffer(self.flag, np.int32))

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[None]:
        with self.lock:
            try:
                yield
            except BaseException as error:
                self.abandon(error)
                raise

    def abandon(self, error: BaseException) -> None:
        """Ends a run that an exception has cut short, and words the driver's errors."""
        with contextlib.suppress(cl.Error):  # Arrays must outlive the kernels that use them, even after Ctrl-C.
            self.queue.finish()
            if self.is_profiled:
                self._profiling_queue.finish()
        if isinstance(error, cl.Error):
            raise DeviceError(f"{self.name} failed: {first_cause(error)}; run `poolcli devices`") from error

    @contextlib.contextmanager
    def session(self, in_place: bool) -> Iterator[Session]:
        """Exclusive use of the device; results are in their arrays when it ends."""
        with self.exclusive():
            if self._helpers:
                self._helpers.dismiss()
            queue = self._profiling_queue if self.is_profiled else self.queue
            session = Session(queue, self.context, self.kernel, partial(self._staging, queue), in_place)
            yield session
            session.collect()
            if self.is_profiled:
                self.kernel_seconds += session.kernel_seconds()

    @contextlib.contextmanager
    def profiled(self) -> Iterator[None]:
        """Runs the clock `kernel_seconds`, which costs each launch a little."""
        with self.lock:
            self.queue.finish()
            self.is_profiled = True
            try:
                yield
            finally:
                self.is_profiled = False

    @cached_property
    def _profiling_queue(self) -> cl.CommandQueue:
        return cl.CommandQueue(self.context, self.device, cl.command_queue_properties.PROFILING_ENABLE)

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

    def _new_kernel(self, kind: type[Kernel | DirectKernel], source: str, name: str, has_large_grid: bool) -> Any:
        """Large grids get a kernel of their own, since PoCL compiles again for them."""
        self._prepare_to_compile()
        try:
            return kind(cl.Kernel(self._program(source), name))
        except sqlite3.Error as error:  # pyopencl notes each kernel's arguments in a database.
            home = caches.usual_home()
            raise BuildError(f"pyopencl cannot write its cache in {home}: {error}; make room, and restart") from None

    def _prepare_to_compile(self) -> None:
        """PoCL compiles at a build and again at a kernel's first launch, and aborts if it cannot write its cache."""
        if self._private:
            self._private.admit_this_thread()
            caches.require_room(self._private.cache)
        elif self.device.platform.name.startswith(pocl.PLATFORM):
            caches.require_room(caches.of_pocl())

    def _build(self, source: str) -> cl.Program:
        program = cl.Program(self.context, source)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # some drivers leave a log after a clean build
            try:
                program.build(self._options, [self.device])
            except cl.Error as error:
                cause = first_cause(error)
                raise BuildError(f"{self.name} cannot build a kernel: {cause}; run `poolcli devices`") from error
        return program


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
