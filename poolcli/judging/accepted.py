"""What a correct implementation may give: of all right answers the nearest to theirs, and a bound around it."""

from dataclasses import replace

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.core.plan import Plan
from poolcli.judging import bounds
from poolcli.judging.blocks import GradientBlock, OutputBlock
from poolcli.judging.narrow import narrow_outputs
from poolcli.judging.tolerance import EXACT, Comparison, finite
from poolcli.reference.extremes import Extremes
from poolcli.reference.requantised import Requantised
from poolcli.reference.sums import Sums

_NEAR_A_TIE = 2.0**-14


def eligible(pooled: Extremes) -> Array:
    """The taps that could be their window's winner."""
    return np.asarray(pooled.hits | np.isnan(pooled.cells)) if pooled.plan.rules.nan_wins else pooled.hits


def for_indices(block: OutputBlock, any_tie: bool, lenient: bool) -> Comparison:
    pooled, actual = block.pooled, block.actual
    assert isinstance(pooled, Extremes)
    found = Comparison(actual, pooled.indices(), EXACT)
    if any_tie:
        found = found.accepting(np.asarray((pooled.named_by(actual) & eligible(pooled)).any(axis=1)))
    if lenient and pooled.plan.rules.nan == "open":
        found = found.accepting(_left_open(pooled) | (pooled.windows.count("real") == 0), unjudged=True)
    return found


def for_output(block: OutputBlock, lenient: bool, thorough: bool) -> Comparison:
    """`thorough` also works out the exact bound of an output that is plainly wrong, for its report."""
    pooled = block.pooled
    found = Comparison(block.actual, pooled.output, EXACT)
    if isinstance(pooled, Extremes):
        is_open = lenient and pooled.plan.rules.nan == "open"
        return found.accepting(_left_open(pooled), unjudged=True) if is_open else found
    if isinstance(pooled, Requantised):
        return found.accepting(_other_neighbour(pooled, block.actual)) if lenient else found
    found = _overflowed(pooled, replace(found, bound=_sum_bound(pooled, found, thorough)))
    plan = pooled.plan
    if lenient and plan.rules.sums == "narrow" and plan.kind == "avg" and plan.element.size == 2:
        found = _or_narrow(pooled, found)
    if plan.kind == "lp":
        found = _signed_root(pooled, found)
    low, high = plan.bounds
    outside = (block.actual < low) | (block.actual > high)
    return replace(found, bound=np.where(outside, 0, found.bound)) if plan.clamp else found


def for_gradient(block: GradientBlock, gradients: Array | None = None) -> Comparison:
    """`gradients` are those of another routing among ties."""
    pooled, plan, windows = block.pooled, block.pooled.plan, block.pooled.windows
    own = {"avg": 3, "lp": 10 + plan.power}.get(plan.kind, 2 * (plan.selects and plan.rules.ties == "split"))
    roundings = (own if gradients is None else 2) + {"mean": 2, "exp-mean": 16}.get(block.loss or "", 0)
    expected = block.dx if gradients is None else windows.scatter(gradients)
    limits = bounds.backward(windows, block.gradients if gradients is None else gradients, plan.element, roundings)
    inherited = bounds.lp_backward(pooled, block.dy) if isinstance(pooled, Sums) and plan.kind == "lp" else 0
    wide, narrow = (finite(limit) + inherited for limit in limits)
    if plan.element == plan.element.wide:
        return Comparison(block.actual, expected, wide)
    beyond_wide = np.abs(block.actual - expected) > wide
    return Comparison(block.actual, expected, np.where(beyond_wide, narrow, wide), narrow=beyond_wide)


def with_open_cells(found: Comparison, block: GradientBlock) -> Comparison:
    pooled = block.pooled
    if isinstance(pooled, Extremes) and pooled.plan.rules.nan == "open":
        taps = _left_open(pooled)[:, None] & pooled.windows.exists
        return found.accepting(pooled.windows.scatter(taps) > 0, unjudged=True)
    return found


def with_idle_powers(found: Comparison, plan: Plan, x: Array) -> Comparison:
    """A framework that raises the whole input to the power multiplies an idle cell's slope by a gradient of 0."""
    if plan.kind != "lp" or plan.rules.lp != "scaled":
        return found
    has_no_slope = ~(np.abs(plan.power * x.astype(np.float64) ** (plan.power - 1)) <= plan.element.largest)
    return found.accepting(has_no_slope & (found.expected == 0) & np.isnan(found.actual))


def _left_open(pooled: Extremes) -> Array:
    losing = -np.inf if pooled.plan.kind == "max" else np.inf
    all_lose = (pooled.cells == losing).all(axis=1) & (pooled.windows.count("real") > 0)
    return np.asarray(all_lose | np.isnan(pooled.cells).any(axis=1))


def _other_neighbour(pooled: Requantised, actual: Array) -> Array:
    """Float arithmetic may fall on either side of a tie."""
    plan, value = pooled.plan, pooled.unrounded
    if not plan.rules.scales_in_floats:
        return np.zeros((), bool)
    steps = pooled.divisor * 255 * float(plan.quantisation.ratio) * (plan.rules.scaling == "dequantise")
    tie = np.floor(value) + 0.5 if plan.rules.round.startswith("half") else np.round(value) - 0.5
    distance = np.abs(value - tie) if plan.rules.round.startswith("half") else np.abs(value - np.round(value))
    if plan.rules.round == "toward-zero":
        tie += value < 0
    below, above = (np.clip(tie + side, *plan.bounds) for side in (-0.5, 0.5))
    return np.asarray((distance <= np.maximum(_NEAR_A_TIE, steps * 2.0**-24)) & ((actual == below) | (actual == above)))


def _sum_bound(pooled: Sums, found: Comparison, thorough: bool) -> Array:
    """Partial sums are followed only in the windows where they decide."""
    worst_case = bounds.any_order(pooled)
    widest = finite(bounds.forward(pooled, worst_case))
    if pooled.terms.shape[1] <= bounds.FEW_TERMS:
        return widest
    error, off = np.minimum(bounds.pairwise(pooled), worst_case), np.abs(found.actual - found.expected)
    tightest = finite(bounds.forward(pooled, error))
    doubtful = (tightest < off) & (off <= widest)
    if thorough and (off > widest).any():
        doubtful.flat[np.where(off > widest, off, 0).argmax()] = True
    if not doubtful.any():
        return tightest
    error[doubtful] += bounds.usual_orders(pooled, doubtful, most=None if thorough else 1)
    return finite(bounds.forward(pooled, np.fmin(error, worst_case)))


def _overflowed(pooled: Sums, found: Comparison) -> Comparison:
    up, down = bounds.overflows(pooled)
    if not (up.any() or down.any()):
        return found
    # What the infinite sum, and its meeting with one of the other sign, come to.
    up, down = up | (found.expected == np.inf), down | (found.expected == -np.inf)
    for where, total in ((up, np.inf), (down, -np.inf), (up & down, np.nan)):
        y = np.clip(pooled.finish(np.full(up.shape, total) * np.sign(pooled.divisor)), *pooled.plan.bounds)
        found = found.accepting(where & ((found.actual == y) | (np.isnan(found.actual) & np.isnan(y))))
    return found


def _or_narrow(pooled: Sums, found: Comparison) -> Comparison:
    element, y = pooled.plan.element, next(narrow_outputs(pooled))
    bound = finite(bounds.growth(4, element) * np.abs(y)) + 3 * element.smallest
    needed = found.wrong(element) & ~Comparison(found.actual, y, bound).wrong(element)
    return replace(found.accepting(needed), narrow=needed)


def _signed_root(pooled: Sums, found: Comparison) -> Comparison:
    actual, mixed = found.actual, (pooled.terms < 0).any(axis=1)
    found = replace(found, bound=np.where((actual < 0) & ~mixed, 0, found.bound))
    if not np.isnan(pooled.finish(-np.ones_like(pooled.y))).all():
        return found
    either = bounds.sign_is_open(pooled) & mixed  # a negative sum has no root
    found = replace(found, expected=np.where(either, np.nan_to_num(found.expected), found.expected))
    return found.accepting(either & np.isnan(actual))


def interval(pooled: Extremes | Sums) -> tuple[Array, Array, Array]:
    """The least and the most that each output may be, and where any value would do."""
    y = pooled.output
    if isinstance(pooled, Extremes):
        return y, y, _left_open(pooled) & (pooled.plan.rules.nan == "open")
    if isinstance(pooled, Requantised):
        wide = y.astype(np.int64)
        low, high = (
            np.where(_other_neighbour(pooled, wide + step), (wide + step).astype(y.dtype), y) for step in (-1, 1)
        )
        return low, high, np.zeros(y.shape, bool)
    plan, every = pooled.plan, np.ones(y.shape, bool)
    error = bounds.any_order(pooled)
    if pooled.terms.shape[1] > bounds.FEW_TERMS:
        error = np.fmin(error, bounds.pairwise(pooled) + bounds.usual_orders(pooled, every).reshape(y.shape))
    bound, is_open = finite(bounds.forward(pooled, error)), np.logical_or(*bounds.overflows(pooled))
    if plan.kind == "lp":
        is_open |= bounds.sign_is_open(pooled) & (pooled.terms < 0).any(axis=1)
    is_open |= plan.rules.sums == "narrow" and plan.element.size == 2
    return np.clip(y - bound, *plan.bounds), np.clip(y + bound, *plan.bounds), is_open
