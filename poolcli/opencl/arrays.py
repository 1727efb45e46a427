"""pyopencl arrays as the blocks of one job, on the device where they lie."""

from typing import Any, TypeAlias

import numpy as np
import pyopencl.array

from poolcli.core.dtypes import Array, DType, Shape
from poolcli.errors import PoolError
from poolcli.opencl.device.driver import cl
from poolcli.opencl.selection import open_context

DeviceArray: TypeAlias = Any  # a pyopencl.array.Array, whose annotations differ from release to release


class DeviceMemory:
    """Makes and moves arrays on the device where `like` lies. New arrays get its queue and its allocator."""

    def __init__(self, like: DeviceArray) -> None:
        self._like = like
        self.backend = open_context(like.context, like.queue.device if like.queue else like.context.devices[0])
        self._queue = self.backend.runtime.queue

    def new(self, shape: Shape, dtype: DType) -> DeviceArray:
        return pyopencl.array.Array(self._like.queue or self._queue, shape, dtype, allocator=self._like.allocator)

    def filled(self, shape: Shape, value: Array) -> DeviceArray:
        array = self.new(shape, value.dtype)
        cl.enqueue_fill_buffer(self._queue, array.base_data, value.view(np.uint8), 0, array.nbytes).wait()
        return array

    def upload(self, values: Array) -> DeviceArray:
        array = self.new(values.shape, values.dtype)
        if array.size:
            cl.enqueue_copy(self._queue, array.base_data, np.ascontiguousarray(values).reshape(-1).view(np.uint8))
        return array

    def download(self, array: DeviceArray, name: str) -> Array:
        values = np.empty(array.shape, array.dtype)
        if array.size:
            cl.enqueue_copy(self._queue, values.reshape(-1).view(np.uint8), self.readable(array, name).base_data)
        return values

    def readable(self, array: DeviceArray, name: str) -> DeviceArray:
        """The array, or a copy if it does not start its buffer, once all that was queued for it has run."""
        self.await_dense(array, name)
        return self.copy(array, self.new(array.shape, array.dtype)) if array.offset else array

    def await_dense(self, array: DeviceArray, name: str) -> None:
        if array.context != self._like.context:
            raise PoolError(f"{name} lies in another OpenCL context than x; make all arrays on one queue")
        if not array.flags.c_contiguous:
            raise PoolError(f"{name} is a strided view on the device; pass a C-contiguous array")
        array.finish()
        if array.queue:  # the caller's own kernels leave no event with the array
            array.queue.finish()

    def copy(self, source: DeviceArray, target: DeviceArray) -> DeviceArray:
        if source.size:
            offsets = {"src_offset": source.offset, "dst_offset": target.offset, "byte_count": source.nbytes}
            cl.enqueue_copy(self._queue, target.base_data, source.base_data, **offsets).wait()
        return target
