"""Judging a result that you already have."""

from typing import TYPE_CHECKING

from numpy.typing import ArrayLike, DTypeLike

from poolcli.api.computing import as_input, as_loss, as_sources
from poolcli.compute.engine import Gradient
from poolcli.core import dtypes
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
    output_dtype: DTypeLike | None = None,
) -> Report:
    """Judge results that you already have against the float64 reference, and explain a failure.

    Args:
        x: The input.
        op: The operation.
        y: Your output.
        dy: The output's gradient that `dx` was computed from.
        dx: Your gradient by `x`. It needs `dy` or `loss`.
        indices: Your winners.
        any_tie: Accept every legal routing among equal cells.
        atol: With `rtol`, allow `atol + rtol * |expected|` instead of the derived bounds.
        rtol: See `atol`.
        dtype: Convert `x` to this type first.
        loss: Derive `dy` from "sum", "mean" or "exp-mean" of the output.
        output_dtype: The type that `y` and `dx` must have, if it is not that of `x`.

    Returns:
        A report, which is true only if its `verdict` is "pass".
    """
    from poolcli.explaining.verdict import verdict
    from poolcli.judging.judge import Judge

    results, gradient = as_sources(y=y, indices=indices, dx=dx), Gradient(loss=as_loss(loss), **as_sources(dy=dy))
    tolerance = Tolerance(atol, rtol, any_tie, None if output_dtype is None else dtypes.named(output_dtype).name)
    return verdict(Judge(as_input(x, "x", dtype), results, gradient, tolerance), require_pool(op))
