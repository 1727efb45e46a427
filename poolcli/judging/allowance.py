"""What a correct implementation may give: of all right answers the nearest to theirs, and a bound around it."""

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.judging import bounds, faults, ties
from poolcli.judging.scenes import Flow, Output
from poolcli.judging.tolerance import Tolerance, finite
from poolcli.reference.extremes import Extremes
from poolcli.reference.sums import Sums

EXACT = np.zeros(())


def for_indices(scene: Output, tolerance: Tolerance) -> tuple[Array, Array]:
    pooled, actual = scene.pooled, scene.actual
    assert isinstance(pooled, Extremes)
    if not tolerance.any_tie:
        return pooled.indices(), EXACT
    return np.where((pooled.named_by(actual) & ties.eligible(pooled)).any(axis=1), actual, pooled.indices()), EXACT


def for_output(scene: Output) -> tuple[Array, Array]:
    pooled, actual, expected = scene.pooled, scene.actual, scene.pooled.y
    if isinstance(pooled, Extremes):
        return expected, EXACT
    plan, bound = pooled.plan, finite(bounds.forward(pooled))
    expected = np.where(bounds.may_overflow(pooled) & np.isinf(actual), actual, expected)
    if plan.rules.sums == "narrow" and plan.kind == "avg" and plan.element.size == 2:
        narrow = next(faults.narrow_outputs(pooled))
        expected = np.where(
            (actual == narrow) | (np.abs(actual - narrow) < np.abs(actual - expected)), narrow, expected
        )
    if plan.kind == "lp":
        bound = np.where((actual < 0) & (pooled.terms >= 0).all(axis=1), 0, bound)
    if plan.kind == "lp" and np.isnan(pooled.finish(-np.ones_like(expected))).all():
        open_sign = (np.abs(pooled.total) < bounds.sum_error(pooled)) & (pooled.terms < 0).any(axis=1)
        expected = np.where(open_sign, np.where(np.isnan(actual), np.nan, np.nan_to_num(expected)), expected)
    return expected, bound


def for_gradient(scene: Flow, tolerance: Tolerance) -> tuple[Array, Array]:
    pooled, dy, roundings = scene.pooled, scene.dy, _roundings(scene)
    windows, element = pooled.windows, pooled.plan.element
    if isinstance(pooled, Extremes) and tolerance.any_tie:
        taps = ties.eligible(pooled)
        bound = finite(bounds.backward(windows, np.where(taps, dy[:, None], 0.0), element, roundings + 2))
        in_group = finite(bounds.group_share(windows, taps, dy, element, roundings + 2))
        slacks = (tolerance.bound(scene.dx, derived) for derived in (bound, in_group))
        return ties.nearest_routing(pooled, dy, scene.actual, scene.dx, *slacks), bound
    bound = finite(bounds.backward(windows, scene.gradients, element, roundings))
    if isinstance(pooled, Sums) and pooled.plan.kind == "lp":
        bound = bound + bounds.lp_backward(pooled, dy)
    return scene.dx, bound


def _roundings(scene: Flow) -> float:
    """How often one window's share of the gradient is rounded on its way to a cell."""
    plan = scene.pooled.plan
    own = {"avg": 3, "lp": 10 + plan.power}.get(plan.kind, 2 if plan.selects and plan.rules.ties == "split" else 0)
    return own + {"mean": 2, "exp-mean": 16}.get(scene.loss or "", 0)
