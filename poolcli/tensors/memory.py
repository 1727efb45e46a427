"""Allocates results.

The system zeroes fresh pages one fault at a time, which takes longer than pooling into them. So the
memory of a large result is used again once nothing refers to the result any more.
"""

import math
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np

from poolcli.core.dtypes import Array, DType, Shape
from poolcli.errors import PoolError

_ALIGNMENT = 128  # what OpenCL devices ask of host memory that they use in place
_RECYCLED_FROM = 2**20
_SPARE_BYTES = 2**28
_SPARE_BLOCKS = 4

# Only single, atomic deque operations touch this: finalizers run on any thread, at any point.
_spare: deque[Array] = deque(maxlen=_SPARE_BLOCKS)


def empty(shape: Shape, dtype: DType) -> Array:
    size = math.prod(shape) * dtype.itemsize
    if size < _RECYCLED_FROM:
        return np.empty(shape, dtype)
    return aligned(size).view(dtype).reshape(shape)


def allocator(shape: Shape, dtype: DType) -> Callable[[], Array]:
    """As `empty`, for many arrays of one kind."""
    return partial(np.empty if math.prod(shape) * dtype.itemsize < _RECYCLED_FROM else empty, shape, dtype)


def aligned(size: int) -> Array:
    """Bytes that start on a cache line."""
    block = _take(size)
    # Through a memoryview, every view of the result keeps `owner` alive rather than `block`.
    owner = np.frombuffer(block.data, np.uint8, size)
    weakref.finalize(owner, _keep, block).atexit = False
    return owner


def _take(size: int) -> Array:
    for _ in range(len(_spare)):
        try:
            block = _spare.popleft()
        except IndexError:
            break
        if size <= block.size <= size + size // 4:
            return block
        _spare.append(block)
    try:
        block = np.empty(size + _ALIGNMENT, np.uint8)
        return block[-block.ctypes.data % _ALIGNMENT :][:size]
    except (MemoryError, ValueError):
        raise PoolError(
            f"there is not enough memory for {size / 1e9:.1f} GB; use less data, or the commands that stream files"
        ) from None


def _keep(block: Array) -> None:
    if _RECYCLED_FROM <= block.size <= _SPARE_BYTES // 2:
        _spare.append(block)
        if sum(spare.size for spare in _spare.copy()) > _SPARE_BYTES:
            _spare.clear()
