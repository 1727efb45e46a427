"""One piece of a tensor on trial, beside the reference's working for it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

from poolcli.core.dtypes import Array
from poolcli.core.pieces import Piece
from poolcli.core.plan import Plan
from poolcli.judging.tolerance import Comparison
from poolcli.reference.extremes import Extremes
from poolcli.reference.sums import Sums

Pooled: TypeAlias = Extremes | Sums


@dataclass(frozen=True)
class OutputBlock:
    """Arrays are (plane, window, channel)."""

    pooled: Pooled
    actual: Array


@dataclass(frozen=True)
class GradientBlock:
    """`dy` is (plane, window, channel). `actual` is a block of all cells, of which `owned` are on trial."""

    pooled: Pooled
    dy: Array
    actual: Array
    owned: tuple[slice, ...]
    loss: str | None = None

    @cached_property
    def gradients(self) -> Array:
        """What each tap adds to its cell."""
        return self.pooled.gradients(self.dy)

    @cached_property
    def dx(self) -> Array:
        return self.pooled.windows.scatter(self.gradients)


@dataclass(frozen=True)
class FaultModel:
    """A fault that no option expresses, as the steps of the reference that it replaces."""

    results: tuple[str, ...]  # that it affects
    pooling: Callable[[Plan, Piece, Array], Pooled] | None = None
    output: Callable[[OutputBlock, Array], Array] | None = None  # of a block and its bound
    gradient: Callable[[GradientBlock], Array] | None = None
    afterwards: Callable[[Comparison], Comparison] | None = None
    strays: bool = False  # its windows reach cells that the plan's do not
