"""One run of kernels: their buffers, their arguments and their results."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.errors import DeviceError
from poolcli.opencl.device.driver import cl
from poolcli.opencl.device.staging import Staging
from poolcli.opencl.schedule import Schedule, Slot
from poolcli.tensors import memory

_STAGED_FROM = 2**20  # bytes
_NULL = np.uintp(0)  # most releases of pyopencl refuse None for a buffer
_BYTE = np.dtype(np.uint8)
_READ, _WRITE, _IN_PLACE = cl.mem_flags.READ_ONLY, cl.mem_flags.READ_WRITE, cl.mem_flags.USE_HOST_PTR
_START, _END = cl.profiling_info.START, cl.profiling_info.END


class Kernel:
    def __init__(self, handle: cl.Kernel) -> None:
        self.handle = handle
        self._values: dict[int, Any] = {}

    def max_group(self, device: cl.Device) -> int:
        """A kernel that needs many registers takes smaller work groups than the device does."""
        return int(self.handle.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, device))

    def set_arguments(self, arguments: Sequence[Any]) -> None:
        """pyopencl takes a hundred times as long over a value as over a buffer, so none is set twice."""
        for position, argument in enumerate(arguments):
            value = _NULL if argument is None else argument
            if self._values.get(position) is not value:
                self._values.pop(position, None)
                self.handle.set_arg(position, value)
                if isinstance(value, bytes | np.generic):
                    self._values[position] = value


class DirectKernel:
    """A kernel that many launches share. `values` are the positions and bytes of the last values that it was given."""

    def __init__(self, handle: cl.Kernel) -> None:
        self.handle = handle
        self.values: object = None
        self._address = self.handle.int_ptr

    def set_values(self, values: Sequence[tuple[int, bytes]]) -> None:
        """pyopencl takes ten times as long over one value as over a whole launch, so this asks the driver itself."""
        self.values = None
        for position, value in values:
            if status := _set_kernel_argument()(self._address, position, len(value), value):
                raise DeviceError(f"a kernel refused its argument {position}, with the status {status}")
        self.values = values


@cache
def _set_kernel_argument() -> Any:
    """From the OpenCL library that pyopencl is linked to."""
    function = ctypes.PyDLL(sys.modules[cl.Kernel.__module__].__file__).clSetKernelArg
    function.argtypes = ctypes.c_void_p, ctypes.c_uint, ctypes.c_size_t, ctypes.c_char_p
    return function


class Session:
    """`in_place` lets the device work on host arrays themselves. A pyopencl array is its own buffer."""

    def __init__(
        self,
        queue: cl.CommandQueue,
        context: cl.Context,
        kernel: Callable[[str, str, int], Kernel],
        staging: Callable[[], Staging],
        in_place: bool,
    ) -> None:
        self._kernel = kernel
        self._queue, self._context, self._staging, self._in_place = queue, context, staging, in_place
        self._buffers: list[cl.Buffer] = []
        self._results: list[tuple[cl.Buffer, Array]] = []
        self._events: list[Any] = []

    def read(self, array: Array | None) -> cl.Buffer | None:
        if not isinstance(array, np.ndarray):
            return getattr(array, "base_data", None)
        return self._buffer(_bytes(array), _READ, upload=True)

    def write(self, array: Array | None) -> cl.Buffer | None:
        if not isinstance(array, np.ndarray):
            return getattr(array, "base_data", None)
        self._results.append((self._buffer(_bytes(array), _WRITE, upload=False), _bytes(array)))
        return self._results[-1][0]

    def flag(self) -> cl.Buffer:
        """An int that starts as 0."""
        return self._buffer(np.zeros(4, _BYTE), _WRITE, upload=True)

    def scratch(self, size: int) -> cl.Buffer:
        if self._in_place:
            return self._buffer(memory.empty((size,), _BYTE), _WRITE, upload=False)
        self._buffers.append(cl.Buffer(self._context, _WRITE, size))
        return self._buffers[-1]

    def value_of(self, flag: Any) -> int:
        """Waits for the kernels so far."""
        value = np.zeros(1, np.int32)
        cl.enqueue_copy(self._queue, value, flag)
        return int(value[0])

    def run(self, schedule: Schedule, *tensors: Any) -> cl.Buffer | None:
        """Queues the steps, and gives their flag if they have one."""
        flag = self.flag() if schedule.flags else None
        slots = [*tensors, *map(self.scratch, schedule.scratch), flag]
        for step in schedule.steps:
            arguments = [slots[each.number] if isinstance(each, Slot) else each for each in step.arguments]
            grid = step.grid(step.items)
            kernel = self._kernel(step.source, step.kernel, grid)
            self.launch(kernel, grid, step.group, [step.first_argument(step.items), *arguments])
        return flag

    def launch(self, kernel: Kernel, grid: int, group: int, arguments: Sequence[Any]) -> None:
        kernel.set_arguments(arguments)
        self._events.append(cl.enqueue_nd_range_kernel(self._queue, kernel.handle, (grid,), (group,)))

    def collect(self) -> None:
        """Brings the results to their arrays."""
        copies = []  # pyopencl waits for a copy whose event is dropped.
        for buffer, array in self._results:
            if self._in_place or array.size < _STAGED_FROM:  # in place, this only synchronises: nothing is copied
                copies.append(cl.enqueue_copy(self._queue, array, buffer, is_blocking=False))
            else:
                self._staging().download(array, buffer)
        self._queue.finish()

    def kernel_seconds(self) -> float:
        """On a queue that profiles, and after `collect`."""
        return float(sum(e.get_profiling_info(_END) - e.get_profiling_info(_START) for e in self._events)) * 1e-9

    def _buffer(self, array: Array, flags: int, upload: bool) -> cl.Buffer:
        if self._in_place:
            buffer = cl.Buffer(self._context, flags | _IN_PLACE, hostbuf=array)
        else:
            buffer = cl.Buffer(self._context, flags, array.size)
            if upload and array.size >= _STAGED_FROM:
                self._staging().upload(buffer, array)
            elif upload:
                cl.enqueue_copy(self._queue, buffer, array)
        self._buffers.append(buffer)
        return buffer


def _bytes(array: Array) -> Array:
    return array.reshape(-1).view(_BYTE)
