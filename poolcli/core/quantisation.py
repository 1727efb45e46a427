"""What integer codes stand for, and the bounds on a result."""

import math
from dataclasses import dataclass
from fractions import Fraction

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import ElementType
from poolcli.core.options import QUANTISING, Options
from poolcli.core.spelling import option, spell_bounds
from poolcli.errors import PoolError

ACTIVATIONS = {"relu": (0.0, math.inf), "relu6": (0.0, 6.0), "relu-1-1": (-1.0, 1.0)}
_ONE = Fraction(1)
_MAX_RATIO = 2**32  # between the two scales


@dataclass(frozen=True)
class Quantisation:
    """A code stands for scale * (code - zero_point). The scales are float32 numbers."""

    zero_point: int = 0
    output_zero_point: int = 0
    scale: float = 1.0
    output_scale: float = 1.0

    @property
    def ratio(self) -> Fraction:
        return _ONE if self.scale == self.output_scale else Fraction(self.scale) / Fraction(self.output_scale)


def quantisation_of(op: Options, element: ElementType) -> Quantisation:
    given = {name: value for name in QUANTISING if (value := getattr(op, name)) is not None}
    if not given:
        return Quantisation()
    for name, value in given.items():
        if element.is_float or element.size == 8:
            raise PoolError(
                f"{option(name)} is for integers of up to 32 bits, but the input is {element.name}; "
                f"drop it, or give the codes themselves, as with {option('dtype', 'int8')}"
            )
        if name.endswith("zero_point") and not element.lowest <= value <= element.largest:
            raise PoolError(
                f"{option(name, value)} is outside {element.name}, which runs from {element.lowest} to "
                f"{element.largest}; check the zero point and the dtype"
            )
    zero_point, scale = op.zero_point or 0, op.scale or 1.0
    output_zero_point = zero_point if op.output_zero_point is None else op.output_zero_point
    found = Quantisation(
        zero_point, output_zero_point, *(float(np.float32(s)) for s in (scale, op.output_scale or scale))
    )
    if not 1 / _MAX_RATIO <= found.ratio <= _MAX_RATIO:
        raise PoolError(f"the scales {scale:g} and {op.output_scale:g} are over 2^32 times apart; check them")
    if op.kind != "avg" and (found.ratio != 1 or output_zero_point != zero_point):
        raise PoolError(
            f"{op.kind} pooling picks a code and does not requantise it; "
            f"drop {option('output_scale')} and {option('output_zero_point')}, or make them the input's"
        )
    return found


def clamp_of(op: Options, element: ElementType, quantisation: Quantisation) -> tuple[float, float] | None:
    """The bounds on the result, as numbers of its own type."""
    bounds = ACTIVATIONS[op.activation] if op.activation else op.clamp
    if bounds is None:
        return None
    if element.is_float:
        low, high = dtypes.rounded(np.array(bounds, np.float64), element).tolist()
        return low, high
    low, high = (_code(bound, quantisation) for bound in bounds) if op.activation else bounds
    if any(math.isfinite(bound) and bound != int(bound) for bound in (low, high)):
        raise PoolError(f"a clamp on {element.name} takes whole numbers, not {spell_bounds(bounds)}; give it in codes")
    if low > element.largest or high < element.lowest:
        raise PoolError(f"the clamp {spell_bounds((low, high))} lies outside {element.name}; give it in codes")
    return int(max(low, element.lowest)), int(min(high, element.largest))


def _code(bound: float, quantisation: Quantisation) -> float:
    with np.errstate(over="ignore"):
        steps = float(np.float32(bound) / np.float32(quantisation.output_scale))
    return quantisation.output_zero_point + math.copysign(np.floor(abs(steps) + 0.5), steps)
