"""The element types. NumPy has no bfloat16, so it travels as two opaque bytes, as in .npy files."""

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from poolcli.errors import PoolError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

BFLOAT16: DType = np.dtype("V2")
INDEX: DType = np.dtype(np.int64)
INTEGERS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))


@dataclass(frozen=True)
class FloatFormat:
    roundoff: float  # the largest relative error of one rounding
    smallest: float  # the gap between numbers next to zero
    largest: float


FLOATS = {
    "float64": FloatFormat(2.0**-53, 2.0**-1074, (2 - 2.0**-52) * 2.0**1023),
    "float32": FloatFormat(2.0**-24, 2.0**-149, (2 - 2.0**-23) * 2.0**127),
    "float16": FloatFormat(2.0**-11, 2.0**-24, 65504.0),
    "bfloat16": FloatFormat(2.0**-8, 2.0**-133, (2 - 2.0**-7) * 2.0**127),
}
NAMES = (*FLOATS, *INTEGERS)
_BY_NAME: dict[str, DType] = {name: BFLOAT16 if name == "bfloat16" else np.dtype(name) for name in NAMES}
_NAME_OF = {dtype: name for name, dtype in _BY_NAME.items()}


def named(name: object) -> DType:
    if not isinstance(name, str) or name.lower() not in _BY_NAME:
        raise PoolError(f"unknown dtype {name!r}; choose from {', '.join(NAMES)}")
    return _BY_NAME[name.lower()]


def name_of(dtype: DType) -> str:
    return _NAME_OF.get(dtype) or str(dtype)


def is_float(dtype: DType) -> bool:
    return name_of(dtype) in FLOATS


def format_of(dtype: DType) -> FloatFormat:
    return FLOATS[name_of(dtype)]


def accumulator(dtype: DType) -> DType:
    """The type in which sums of this float type are kept."""
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def native(dtype: DType, what: str) -> DType:
    """The supported type that holds the same numbers in this machine's byte order."""
    if dtype.name == "bfloat16":  # from ml_dtypes
        return BFLOAT16
    if dtype.kind in "fiuV" and dtype.newbyteorder("=") in _NAME_OF:
        return dtype.newbyteorder("=")
    if dtype.kind in "bf":
        mend = "convert it with --dtype uint8" if dtype.kind == "b" else "convert it with --dtype float64"
        raise PoolError(f"{what} has dtype {dtype.name}, which cannot be pooled; {mend}")
    kinds = {"c": "complex", "O": "object", "V": "structured", "S": "text", "U": "text"}
    raise PoolError(
        f"{what} has the {kinds.get(dtype.kind, 'unsupported')} dtype {dtype}; "
        "pooling needs a plain array of real numbers, so save one"
    )


def numbers(array: Array) -> Array:
    """The same values in a type that NumPy can compute with."""
    if array.dtype == BFLOAT16:
        return (array.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    return array.astype(np.float32) if array.dtype == np.float16 else array


def plain(value: np.generic) -> float:
    """A Python number that prints as briefly as the value's own dtype allows."""
    return int(value) if isinstance(value, np.integer) else float(str(value))


def convert(array: Array, dtype: DType) -> Array:
    """Round floats to nearest; refuse values that an integer type cannot hold."""
    if array.dtype == dtype:
        return array
    values = numbers(array)
    if dtype.kind in "iu" and values.size:
        limits, low, high = np.iinfo(dtype), values.min().item(), values.max().item()
        if not limits.min - 1 < low <= high < limits.max + 1:
            found = "NaN does" if low != low else f"values from {low} to {high} do"
            raise PoolError(f"{found} not fit {dtype}; choose a dtype that holds the data")
    with np.errstate(over="ignore", invalid="ignore"):
        return _to_bfloat16(values.astype(np.float32)) if dtype == BFLOAT16 else values.astype(dtype)


def _to_bfloat16(values: Array) -> Array:
    bits = values.view(np.uint32)
    nearest_even = (bits + np.uint32(0x7FFF) + ((bits >> 16) & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, nearest_even).astype(np.uint16).view(BFLOAT16)
