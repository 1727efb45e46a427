"""The points at which a model of a faulty program may depart from the reference."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from poolcli.core.dtypes import Array
from poolcli.reference.windows import Windows

Override: TypeAlias = Callable[[Windows, Array], Array]


def _unchanged(_: Windows, values: Array) -> Array:
    return values


@dataclass(frozen=True)
class Overrides:
    """Each gets the windows and what the reference has worked out, and returns what to go on with instead.

    `Overrides(divisor=lambda windows, divisor: divisor + 1)` is an average that divides by one too many.
    """

    cells: Override = _unchanged  # (plane, tap, window, channel); for sums, less the zero point
    total: Override = _unchanged  # (plane, window, channel), for sums only
    divisor: Override = _unchanged  # (window, 1), for sums only
    y: Override = _unchanged  # (plane, window, channel), before any clamp
    hits: Override = _unchanged  # (plane, tap, window, channel), the taps that may win, for extremes only
    indices: Override = _unchanged  # (plane, window, channel), for extremes only


NO_OVERRIDES = Overrides()
