"""Device arrays for someone else's kernel, with margins that show a stray write."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl.array

from poolcli.core.dtypes import Array, DType, Shape
from poolcli.opencl.arrays import DeviceArray
from poolcli.opencl.device.driver import cl
from poolcli.opencl.selection import open_device


def queue_on(device: str) -> Any:
    """The same queue that `poolcli.queue` gives for this name."""
    return open_device(device, for_host_data=False).runtime.queue


def upload(queue: Any, block: Array, start: int, shape: Shape, dtype: DType) -> tuple[DeviceArray, Callable[[], Array]]:
    """Copies a block of bytes to the device. Gives the dense array at byte `start`, and a reader for the block.

    The array is a sub-buffer, so that its `data` can be passed to a kernel.
    """
    size = int(np.prod(shape)) * dtype.itemsize
    # Oclgrind reports reads outside a buffer too, but it takes a sub-buffer's margins for part of the buffer.
    has_margins = queue.device.platform.name != "Oclgrind" or not size
    on_device = block if has_margins else block[start : start + size]
    memory = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=on_device)
    data = memory.get_sub_region(start, size) if has_margins and size else memory

    def read_block() -> Array:
        cl.enqueue_copy(queue, on_device, memory)
        return block

    return pyopencl.array.Array(queue, shape, dtype, data=data), read_block
