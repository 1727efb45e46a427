"""How finely a tensor was printed, and so how far its values may be from those that were read.

A printer keeps a fixed number of decimals or of significant digits, but many drop trailing zeros, so one number does
not tell which. The whole text does: `0.1235 2.0000` has 4 decimals throughout, and `12.3457 0.123457 2` has at most 6
significant digits. Text with enough digits to identify each value of its type is exact, and so is text that looks
typed, such as `0.1 0.25 3`.
"""

import math
from dataclasses import dataclass

import numpy as np

from poolcli.core.dtypes import Array, ElementType

_USUAL_SIGNIFICANT = 6  # %g and iostream; no printer's default is lower
_NUMPY_DECIMALS = 8
_FLOAT64_DIGITS = 16
_FEWEST_SIGNIFICANT = 3
_FEWEST_DECIMALS = 2
_NEAR_ZERO = 10  # units of the last decimal
_PART = 2**16  # values at a time, which bounds the memory for temporary arrays


@dataclass(frozen=True)
class Digits:
    """Values were rounded to `decimals` places or to `significant` digits, whichever is coarser."""

    element: ElementType
    decimals: float = math.inf
    significant: float = math.inf
    zeros_are_real: bool = False  # too many to be small numbers that were rounded, as after a ReLU

    def __str__(self) -> str:
        return f"{self.significant} significant digits" if self.significant < math.inf else f"{self.decimals} decimals"

    def half_unit(self, values: Array) -> Array:
        """Half the step from each value to the next that could have been printed."""
        size = np.abs(values.astype(np.float64))
        with np.errstate(all="ignore"):
            decade = np.floor(np.log10(size * (1 + self.element.roundoff)))  # 0.01 is stored as 0.0099999998
            unit = np.maximum(10.0 ** (decade + 1 - self.significant), 10.0**-self.decimals)
        return np.where(np.isfinite(size), unit / 2, 0.0)

    def radius(self, values: Array) -> Array:
        """How far each may be from what was printed; 0 where the digits single out one number of the type."""
        half_unit, element = self.half_unit(values), self.element
        fraction, exponent = np.frexp(np.abs(values.astype(np.float64)))
        gap = np.maximum(np.where(fraction == 0, 0, np.ldexp(element.roundoff, exponent)), element.smallest)
        nearest_gap = np.where(fraction == 0.5, gap / 2, gap)
        return np.where(2 * half_unit >= nearest_gap, half_unit + gap / 2, 0.0)


@dataclass(frozen=True)
class Spelling:
    """For each distinct, finite number of a text other than 0."""

    values: Array
    decimals: Array  # the place of its last digit; negative in 1.5e3
    significant: Array
    has_exponent: Array
    is_padded: Array  # its fraction ends in a 0


def inferred(spelling: Spelling, array: Array, element: ElementType, marks_whole: bool) -> Digits | None:
    """None if the text is exact. A printer that `marks_whole` writes 1.0000 only if not all values are whole."""
    values = spelling.values
    if not values.size:
        return None
    is_whole = (values == np.floor(values)).all() and spelling.decimals.min() >= 0
    if is_whole and not (marks_whole and spelling.is_padded.any()):
        return None
    decimals, significant = _precision(spelling, element)
    unit = 10.0**-decimals
    near_zero = np.count_nonzero(np.abs(values) <= _NEAR_ZERO * unit)
    digits = Digits(element, decimals, significant, bool(np.count_nonzero(array == 0) > near_zero))
    parts = np.array_split(values, values.size // _PART + 1)
    return digits if any(digits.radius(part).any() for part in parts) else None


def _precision(spelling: Spelling, element: ElementType) -> tuple[float, float]:
    """The decimals and the significant digits that the printer kept."""
    decimals, significant = int(spelling.decimals.max()), int(spelling.significant.max())
    at_decimals, at_significant = (spelling.decimals == decimals).mean(), (spelling.significant == significant).mean()
    places = decimals if decimals >= _FEWEST_DECIMALS else math.inf
    is_in_full = significant >= _FLOAT64_DIGITS and decimals > _NUMPY_DECIMALS  # as Python and JSON write floats
    if not spelling.is_padded.any() and (is_in_full or _are_binary_fractions(spelling)):
        return math.inf, math.inf
    if spelling.has_exponent.all() and at_significant == 1:  # %e
        return math.inf, significant if significant >= _FEWEST_SIGNIFICANT else math.inf
    if at_decimals == 1 and not spelling.has_exponent.any() and places < math.inf:  # %f
        return places, math.inf
    # What is left drops trailing zeros, or was typed.
    if significant >= -math.log10(element.roundoff):  # the fewest digits that identify each value
        return places, math.inf
    if significant >= _FEWEST_SIGNIFICANT and at_significant > max(at_decimals, 2 / 3) and places < math.inf:  # %.4g
        return places, significant
    if significant >= _USUAL_SIGNIFICANT and at_significant >= at_decimals:  # %g
        return places, significant
    is_typed = significant < _FEWEST_SIGNIFICANT or decimals == _FEWEST_DECIMALS
    return math.inf if is_typed and at_decimals <= 1 / 2 else places, math.inf


def _are_binary_fractions(spelling: Spelling) -> bool:
    """Such as 0.25 and 1.375, which rounding leaves only by chance."""
    if not 0 <= spelling.decimals.min() <= spelling.decimals.max() <= 64:
        return False
    fractions = np.ldexp(spelling.values % 1, spelling.decimals)
    return bool((fractions % 1 == 0).all() and spelling.significant.max() < _FLOAT64_DIGITS)
