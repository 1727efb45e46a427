"""One record for each element type."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from poolcli.core.spelling import option, quote
from poolcli.errors import PoolError

Array: TypeAlias = NDArray[Any]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]

INDEX: DType = np.dtype(np.int64)
OPAQUE: DType = np.dtype("V2")  # what NumPy alone makes of bfloat16


@dataclass(frozen=True)
class ElementType:
    name: str
    size: int  # bytes
    lowest: float
    largest: float
    roundoff: float = 0.0  # the largest relative error of one rounding; 0 for integers
    smallest: float = 1.0  # the gap between numbers next to zero
    recorded_tolerance: float = 0.0  # recorded sums are held to this times (1 + |value|)
    narrower: tuple[str, ...] = field(default=(), repr=False)  # what a kernel may use for it by mistake
    in_numpy: bool = True  # else it comes from ml_dtypes, and .npy files hold it as opaque bytes

    @property
    def is_float(self) -> bool:
        return self.roundoff > 0

    @cached_property
    def dtype(self) -> DType:
        if self.in_numpy:
            return np.dtype(self.name)
        import ml_dtypes  # half a second, which other types need not wait for

        found: DType = np.dtype(getattr(ml_dtypes, self.name))
        return found

    @property
    def wide(self) -> "ElementType":
        """The type in which values are compared and sums are kept."""
        return TYPES["float32"] if self.is_float and self.size < 4 else self

    @property
    def stored(self) -> str:
        """Its `descr` in a .npy file."""
        return self.dtype.newbyteorder("<").str if self.in_numpy else f"<V{self.size}"


def _float(name: str, size: int, digits: int, exponent: int, tolerance: float, **more: Any) -> ElementType:
    largest = (2 - 2.0 ** (1 - digits)) * 2.0**exponent
    return ElementType(name, size, -largest, largest, 2.0**-digits, 2.0 ** (2 - exponent - digits), tolerance, **more)


def _integer(name: str) -> ElementType:
    limits = np.iinfo(name)
    return ElementType(name, limits.bits // 8, limits.min, limits.max)


TYPES = {
    element.name: element
    for element in (
        _float("float64", 8, digits=53, exponent=1023, tolerance=1e-12, narrower=("float32",)),
        _float("float32", 4, digits=24, exponent=127, tolerance=1e-5, narrower=("float16", "bfloat16")),
        _float("float16", 2, digits=11, exponent=15, tolerance=4e-3),
        _float("bfloat16", 2, digits=8, exponent=127, tolerance=3.2e-2, in_numpy=False),
        *(_integer(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)),
    )
}


def named(name: object) -> DType:
    """The type that a name, or anything else that NumPy takes for a dtype, stands for."""
    word = name.lower() if isinstance(name, str) else np.dtype(name).name if isinstance(name, type | np.dtype) else ""
    if word not in TYPES:
        raise PoolError(f"unknown dtype {quote(name)}; choose from {', '.join(TYPES)}")
    return TYPES[word].dtype


@lru_cache(maxsize=64)  # NumPy works a dtype's name out anew each time
def element(dtype: DType) -> ElementType:
    return TYPES[dtype.name]


def is_float(dtype: DType) -> bool:
    return element(dtype).is_float


@lru_cache(maxsize=64)
def is_opaque(dtype: DType | None) -> bool:
    """Whether a .npy file cannot name this type."""
    return dtype is not None and dtype.name in TYPES and not element(dtype).in_numpy


@lru_cache(maxsize=64)
def native(dtype: DType, what: str) -> DType:
    """The supported type that holds the same numbers in this machine's byte order."""
    if dtype == OPAQUE:
        return named("bfloat16")
    if dtype.name in TYPES:
        return element(dtype).dtype
    if dtype.itemsize == 1 and dtype.kind in "fV" and not dtype.names:  # A .npy file has float8 as opaque bytes.
        raise narrow_float(what)
    if dtype.kind in "bf":
        wider = option("dtype", "uint8" if dtype.kind == "b" else "float64")
        raise PoolError(f"{what} has dtype {dtype.name}, which cannot be pooled; convert it with {wider}")
    kinds = {"c": "complex", "O": "object", "V": "structured", "S": "text", "U": "text"}
    raise PoolError(
        f"{what} has the {kinds.get(dtype.kind, 'unsupported')} dtype {dtype}; "
        "pooling needs a plain array of real numbers, so save one"
    )


def narrow_float(what: str) -> PoolError:
    return PoolError(f"{what} holds float8 or a narrower type, which cannot be pooled; convert it to float16 or wider")


def numbers(array: Array) -> Array:
    """The same values in a type that NumPy computes with quickly."""
    return array.astype(np.float32) if array.itemsize == 2 and array.dtype.kind not in "iu" else array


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
        return values.astype(dtype)


def rounded(values: Array, to: ElementType) -> Array:
    """The float64 values of the nearest numbers that a type has."""
    if to.in_numpy:
        return convert(values, to.dtype).astype(np.float64)
    wide = numbers(values).astype(np.float64)  # by hand, so that trying a cause does not wait for ml_dtypes
    step = np.maximum(np.ldexp(to.roundoff, np.frexp(wide)[1]), to.smallest)
    with np.errstate(over="ignore"):
        nearest = np.rint(wide / step) * step
    return np.where(np.abs(nearest) > to.largest, np.copysign(np.inf, nearest), nearest)
