"""Where the blocks of a job come from and where they go."""

import math
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, DType, ElementType, Shape
from poolcli.core.pieces import Box, block_shape
from poolcli.core.plan import Plan
from poolcli.errors import PoolError
from poolcli.tensors import frameworks, memory
from poolcli.tensors.text.digits import Digits

_SLAB_BYTES = 2**25


@dataclass(frozen=True)
class Source:
    """An array in any order, byte order and alignment, read block by block as `dtype`."""

    array: Array
    dtype: DType
    release: Callable[[], None] | None = None  # gives the pages of a mapped file back to the system
    by_way_of: ElementType | None = None  # values are rounded to this first
    digits: Digits | None = None  # if it was read from text that printing had rounded
    names_type: bool = True  # False for plain text and Python lists, whose dtype is only the reader's guess

    @classmethod
    def of(cls, value: Any, what: str, dtype: DType | None = None) -> "Source":
        if isinstance(value, Source):
            return value
        if isinstance(value, np.ma.MaskedArray):
            raise PoolError(f"{what} is a masked array, and pooling knows no masks; pass {what}.filled(...)")
        try:
            array = np.asarray(frameworks.on_host(value))
        except (TypeError, ValueError, RuntimeError) as error:
            raise PoolError(f"{what} is not an array ({error}); pass a NumPy array") from None
        if dtype is not None and array.dtype.kind in "bf":  # booleans and long doubles can still be converted
            return cls(array, dtype)
        found = dtypes.native(array.dtype, what)
        if array.dtype == dtypes.OPAQUE:
            array = array.view(found)
        return cls(array, found if dtype is None else dtype, names_type=not isinstance(value, list | tuple))

    @property
    def shape(self) -> Shape:
        return self.array.shape

    def block(self, plan: Plan, box: Box) -> Array:
        """A contiguous, aligned (plane, depth, height, width, channel) block; a view where possible."""
        if self.release:
            self.release()
        array, planes = self.array, box[0]
        region = tuple(slice(part.start, part.stop) for part in box[4 - len(plan.axes) :])
        if array.flags.c_contiguous:
            part = array.reshape(plan.planes, *array.shape[len(plan.leading) :])[planes.start : planes.stop]
            part = part[(slice(None), *region)]
        else:
            leading = np.unravel_index(np.arange(planes.start, planes.stop), plan.leading or (1,))
            part = self._gather(
                (array if plan.leading else array[None])[(*[slice(None)] * len(leading), *region)], leading
            )
        part = dtypes.convert(part if self.by_way_of is None else dtypes.rounded(part, self.by_way_of), self.dtype)
        if not (part.flags.c_contiguous and part.flags.aligned):
            part = np.array(part, order="C")
        return part.reshape(block_shape(plan, box))

    def whole(self) -> Array:
        return np.require(dtypes.convert(self.array, self.dtype), requirements=["C", "A"])

    def _gather(self, array: Array, leading: tuple[Array, ...]) -> Array:
        """A block of a Fortran-order file lies all over it, so pages are given back along the way."""
        block = np.empty((len(leading[0]), *array.shape[len(leading) :]), array.dtype)
        step = max(1, _SLAB_BYTES // abs(array.strides[-1] or 1)) if self.release else array.shape[-1]
        for start in range(0, array.shape[-1], step):
            block[..., start : start + step] = array[..., start : start + step][leading]
            if self.release:
                self.release()
        return block


class Sink(Protocol):
    """Takes a result as consecutive blocks in C order."""

    def block(self, shape: Shape) -> AbstractContextManager[Array]:
        """An array to fill with the next block."""


class ArraySink:
    """Lets backends write straight into a C-contiguous array."""

    def __init__(self, array: Array) -> None:
        self.array = array
        self._rest = array.reshape(-1)

    @classmethod
    def new(cls, shape: Shape, dtype: DType) -> "ArraySink":
        return cls(memory.empty(shape, dtype))

    @contextmanager
    def block(self, shape: Shape) -> Iterator[Array]:
        count = math.prod(shape)
        yield self._rest[:count].reshape(shape)
        self._rest = self._rest[count:]
