"""One piece of a tensor on trial, beside the reference's working for it."""

from dataclasses import dataclass
from functools import cached_property

from poolcli.core.dtypes import Array
from poolcli.reference.extremes import Extremes
from poolcli.reference.sums import Sums


@dataclass(frozen=True)
class Output:
    """Arrays are (plane, window, channel)."""

    pooled: Extremes | Sums
    actual: Array


@dataclass(frozen=True)
class Flow:
    """`dy` is (plane, window, channel), and `actual` a block of all the piece's cells."""

    pooled: Extremes | Sums
    dy: Array
    actual: Array
    loss: str | None = None

    @cached_property
    def gradients(self) -> Array:
        """What each tap adds to its cell."""
        return self.pooled.gradients(self.dy)

    @cached_property
    def dx(self) -> Array:
        return self.pooled.windows.scatter(self.gradients)
