"""A tensor as its file has it, and what to assume where a file is silent."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, DType, Shape
from poolcli.core.spelling import counted, spell_shape
from poolcli.errors import PoolError
from poolcli.tensors import header
from poolcli.tensors.blocks import Source
from poolcli.tensors.text.digits import Digits


@dataclass(frozen=True)
class Assumed:
    """For text and raw bytes, which need not name their type."""

    read_as: DType | None = None
    dtype: DType | None = None
    beside_input: bool = False  # `dtype` is the input's, and values that it cannot hold are kept to be judged


@dataclass(frozen=True)
class Stored:
    name: str
    array: Array
    release: Callable[[], None] | None = None
    digits: Digits | None = None  # if printing rounded it
    names_type: bool = True
    is_flat: bool = False  # text or bytes that take any shape with as many elements
    is_text: bool = False
    doubt: str | None = None  # why its text may mean other values, unless a shape confirms their count

    def source(self, read_as: DType | None = None, dtype: DType | None = None) -> Source:
        """`read_as` reinterprets the bytes; `dtype` then converts the values."""
        if self.doubt:
            raise PoolError(f"{self.name} {self.doubt}, or add --input-shape to read all {self.array.size} values")
        array = self.array
        if read_as is not None:
            if read_as.itemsize != array.itemsize:
                raise PoolError(
                    f"{self.name} has {array.itemsize}-byte elements and cannot be read as "
                    f"{read_as.name}; to convert the values use --dtype"
                )
            if array.dtype.isnative or not dtypes.is_opaque(read_as):
                array = array.view(read_as if array.dtype.isnative else read_as.newbyteorder())
            else:
                array = array.astype(np.uint16).view(read_as)
        elif array.dtype == dtypes.OPAQUE:
            raise PoolError(
                f"{self.name} holds opaque 2-byte elements (V2); if they are bfloat16, add --read-as bfloat16"
            )
        elif array.dtype == header.untyped(array.itemsize):
            fitting = ", ".join(name for name, element in dtypes.TYPES.items() if element.size == array.itemsize)
            raise PoolError(
                f"{self.name} has the dtype '<?{array.itemsize}', which cnpy writes for types that it does not know; "
                f"add --read-as with one of {fitting}"
            )
        dtype = dtypes.native(array.dtype, self.name) if dtype is None else dtype
        digits = self.digits if array.dtype == self.array.dtype else None
        return Source(array, dtype, self.release, digits=digits, names_type=self.names_type)

    def as_labelled(self) -> Source:
        """For files that poolcli wrote or asked for, in which opaque elements can only be bfloat16."""
        return Source.of(self.array, self.name) if self.array.dtype == dtypes.OPAQUE else self.source()

    def expecting(self, shape: Shape) -> "Stored":
        """In this shape, if it is flat and has that many elements. Another count is for the caller to judge."""
        if self.array.size == math.prod(shape):
            return self._reshaped(shape if self.is_flat else self.array.shape)
        if self.doubt:
            raise PoolError(
                f"{self.name} holds {counted(self.array.size, 'value')}, where {spell_shape(shape)} needs "
                f"{math.prod(shape)}, and {self.doubt}"
            )
        return self

    def shaped(self, shape: Shape) -> "Stored":
        """In the shape that the user gave."""
        if self.array.size != math.prod(shape):
            advice = "; check the shape" if self.names_type else "; check the shape and the type"
            raise PoolError(
                f"{self.name} holds {counted(self.array.size, 'value')}, but --input-shape {spell_shape(shape)} "
                f"needs {math.prod(shape)}{f', and it {self.doubt}' if self.doubt else advice}"
            )
        own, given = ([size for size in sizes if size != 1] for sizes in (self.array.shape, shape))
        if not (self.is_flat or len(own) <= 1 or own == given):
            raise PoolError(
                f"{self.name} already has the shape {spell_shape(self.array.shape)}, "
                f"not {spell_shape(shape)}; drop --input-shape, which is for flat values"
            )
        return self._reshaped(shape)

    def _reshaped(self, shape: Shape) -> "Stored":
        return replace(self, array=self.array.reshape(shape), doubt=None)
