"""How close is close enough, and one comparison under it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType
from poolcli.core.spelling import quote
from poolcli.errors import PoolError

EXACT = np.zeros(())
NOWHERE = np.zeros((), bool)


@dataclass(frozen=True)
class Tolerance:
    """What the user allows. `atol` and `rtol` replace the derived bounds."""

    atol: float | None = None
    rtol: float | None = None
    any_tie: bool = False
    output_dtype: str | None = None  # the type that results must have, if it is not the input's

    def __post_init__(self) -> None:
        if self.output_dtype is not None:
            object.__setattr__(self, "output_dtype", dtypes.named(self.output_dtype).name)
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            if value is not None and not (
                isinstance(value, int | float | np.number) and not isinstance(value, bool) and 0 <= value < 1e308
            ):
                raise PoolError(f"{name} must be a finite number of at least 0, not {quote(value)}")

    @property
    def is_derived(self) -> bool:
        return self.atol is None and self.rtol is None

    @property
    def given(self) -> dict[str, object]:
        """The keywords that make it again."""
        return {name: value for name, value in vars(self).items() if value is not None and value is not False}

    def bound(self, expected: Array, derived: Array) -> Array:
        if self.is_derived:
            return derived
        return (self.atol or 0) + (self.rtol or 0) * finite(np.abs(expected.astype(np.float64)))


@dataclass(frozen=True)
class Comparison:
    """A block of someone's result beside the right one. All arrays broadcast to one shape."""

    actual: Array
    expected: Array
    bound: Array
    accuracy: Array = field(default_factory=lambda: EXACT)  # how far an accurate kernel is off, before it rounds
    waived: Array = field(default_factory=lambda: NOWHERE)  # `expected` is another of several right answers
    unjudged: Array = field(default_factory=lambda: NOWHERE)  # any answer would do

    def each(self, change: Callable[[Array], Array]) -> "Comparison":
        return Comparison(*(change(array) if array.ndim else array for array in vars(self).values()))

    def accepting(self, where: Array, *, unjudged: bool = False) -> "Comparison":
        """The same, with their values taken as right in some places."""
        if not where.any():
            return self
        expected = np.where(where, self.actual, self.expected)
        return replace(self, expected=expected, waived=self.waived | where, unjudged=self.unjudged | (where & unjudged))

    def wrong(self, element: ElementType) -> Array:
        actual, expected = self.actual, self.expected
        if actual.dtype.kind == "f" and expected.dtype.kind in "iu":  # float64 would round a large integer
            expected = expected.astype(np.longdouble)
        wrong: Array = actual != expected
        if not wrong.any():
            return wrong
        with np.errstate(all="ignore"):
            right = (np.isnan(actual) & np.isnan(expected)) | np.isinf(self.bound)
            right |= (self.bound > 0) & (np.abs(actual.astype(np.float64) - expected) <= self.bound)
            if element.is_float:  # a sum too large for the dtype is stored as infinity
                overflows = np.abs(expected) > element.largest
                right |= overflows & (actual == np.copysign(np.inf, expected))
                right &= ~(np.isinf(actual) & (actual * expected < 0))
        return wrong & ~right

    def inexact(self, element: ElementType) -> Array:
        """The elements that an accurate kernel would not give, whether they are within their bounds or not."""
        if not self.accuracy.any() and not self.bound.any():
            return self.wrong(element)
        with np.errstate(all="ignore"):
            low, high = (self.expected + side * self.accuracy for side in (-1, 1))
            if element.is_float:
                low, high = dtypes.rounded(low, element), dtypes.rounded(high, element)
            is_between = (low <= self.actual) & (self.actual <= high)
            return np.asarray(~is_between & ~(np.isnan(self.actual) & np.isnan(low)))


def finite(bound: Array) -> Array:
    """Windows with NaN or infinity have no tolerance: those must match."""
    return np.where(np.isfinite(bound), bound, 0.0)
