"""Judging a result that you already have."""

from typing import TYPE_CHECKING

from numpy.typing import ArrayLike, DTypeLike

from poolcli.api.computing import as_input, as_loss, as_sources
from poolcli.compute.engine import Gradient
from poolcli.explaining.report import Report
from poolcli.judging.tolerance import Tolerance
from poolcli.pool import Pool, require_pool

if TYPE_CHECKING:
    pass


def check(
    x: ArrayLike,
    op: Pool,
    *,
    y: ArrayLike | None = None,
    dy: ArrayLike | None = None,
    dx: ArrayLike | None = None,
    indices: ArrayLike | None = None,
    any_tie: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    dtype: DTypeLike | None = None,
    loss: str | None = None,
) -> Report:
    """Judge `y`, `indices`, or `dx` (with its `dy`) against the float64 reference, and explain a failure."""
    from poolcli.explaining.verdict import verdict
    from poolcli.judging.judge import Judge

    results, gradient = as_sources(y=y, indices=indices, dx=dx), Gradient(loss=as_loss(loss), **as_sources(dy=dy))
    return verdict(Judge(as_input(x, "x", dtype), results, gradient, Tolerance(atol, rtol, any_tie)), require_pool(op))
