"""The one judge: what each element of a result may be.

An element is right within `bound` of the float64 reference. A few have `alternatives` too: other values that a
framework's real arithmetic gives. For 280 ones that meet in one cell of a bfloat16 gradient, the range is 280 give or
take a rounding. Under PyTorch, which adds into the gradient itself and stalls at 256, 256 is an alternative, and 270
is still wrong. An element that no specification settles is `unspecified`, and may be anything. An open point whose
answer holds for a whole call is in `readings.py`.

`check`, `--expect`, `fuzz` and `golden` use `Accepted.compare`, and the board header uses `Accepted.ranges`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from poolcli.core.dtypes import Array, ElementType
from poolcli.core.plan import Plan
from poolcli.judging import bounds, narrow
from poolcli.judging.blocks import GradientBlock, OutputBlock, Pooled
from poolcli.judging.tolerance import EXACT, NOWHERE, Comparison, finite
from poolcli.reference.extremes import Extremes
from poolcli.reference.requantised import Requantised
from poolcli.reference.sums import Sums

_NEAR_A_TIE = 2.0**-14


class Alternative(NamedTuple):
    """Another right answer for some elements."""

    where: Array
    value: Array
    bound: Array = EXACT


@dataclass(frozen=True)
class Accepted:
    element: ElementType
    expected: Array
    bound: Array = field(default_factory=lambda: EXACT)
    accuracy: Array = field(default_factory=lambda: EXACT)  # see Comparison
    limits: tuple[Array | float, Array | float] | None = None  # that no bound reaches past, such as a clamp
    alternatives: Callable[[], Iterable[Alternative]] = tuple  # a function, since few results need them
    unspecified: Array = field(default_factory=lambda: NOWHERE)

    def compare(self, actual: Array) -> Comparison:
        """Holds each element against the right answer that is nearest to it."""
        bound = self.bound
        if self.limits:
            bound = np.where((actual < self.limits[0]) | (actual > self.limits[1]), 0, bound)
        found = Comparison(actual, self.expected, bound, self.accuracy).accepting(self.unspecified, unjudged=True)
        if self.alternatives is tuple or not (inexact := found.inexact(self.element)).any():
            return found
        for where, value, slack in self.alternatives():
            other = Comparison(actual, value, slack)
            is_better = found.wrong(self.element) | (np.abs(actual - value) < np.abs(actual - found.expected))
            if (taken := inexact & where & is_better & ~other.wrong(self.element)).any():
                found = replace(
                    found,
                    expected=np.where(taken, value, found.expected),
                    bound=np.where(taken, slack, found.bound),
                    waived=found.waived | taken,
                )
        return found

    def ranges(self) -> tuple[Array, Array] | None:
        """The least and the most for each element; None if some right answer lies outside them."""
        expected = self.expected
        low = high = expected
        if self.bound.any():
            low, high = expected - self.bound, expected + self.bound
        if self.limits and self.bound.any():
            low, high = np.maximum(low, self.limits[0]), np.minimum(high, self.limits[1])
        for where, value, slack in self.alternatives():
            is_inside = (low <= value - slack) & (value + slack <= high)
            if (where & ~is_inside & ~self.unspecified).any():
                return None
        return low, high


def eligible(pooled: Extremes) -> Array:
    """The taps that could be their window's winner."""
    return np.asarray(pooled.hits | np.isnan(pooled.cells)) if pooled.plan.rules.nan_wins else pooled.hits


def for_indices(block: OutputBlock, any_tie: bool, lenient: bool) -> Comparison:
    pooled, actual = block.pooled, block.actual
    assert isinstance(pooled, Extremes)
    found = Comparison(actual, pooled.indices(), EXACT)
    if any_tie:
        found = found.accepting(np.asarray((pooled.named_by(actual) & eligible(pooled)).any(axis=1)))
    if not lenient:
        return found
    if "empty-index" in pooled.plan.open_points:  # the dialect's own -1 still counts as a match
        found = found.accepting(_is_empty(pooled) & (actual != found.expected), unjudged=True)
    return found.accepting(_without_a_specified_winner(pooled), unjudged=True)


def for_output(pooled: Pooled, lenient: bool = True, actual: Array | None = None, thorough: bool = True) -> Accepted:
    """Unless it is `lenient`, a dialect's own imprecision and what it leaves open count for nothing.

    Given `actual`, the costly part of a large window's bound is worked out only where it decides. `thorough` adds the
    worst of the elements that are plainly wrong, for the report.
    """
    if isinstance(pooled, Extremes):
        return _for_extremes(pooled) if lenient else Accepted(pooled.plan.element, pooled.output)
    if isinstance(pooled, Requantised):
        return _for_integer_averages(pooled) if lenient else Accepted(pooled.plan.element, pooled.output)
    plan = pooled.plan
    careful_error = np.minimum(bounds.pairwise(pooled), bounds.any_order(pooled))
    limits: tuple[Array | float, float] | None = plan.clamp
    if plan.kind == "lp":  # only a sum with negative terms can have a negative root
        lowest = np.where((pooled.terms < 0).any(axis=1), -np.inf, 0.0)
        limits = (np.maximum(lowest, plan.bounds[0]).clip(max=plan.bounds[1]), plan.bounds[1])
    return Accepted(
        plan.element,
        pooled.output,
        _sum_bound(pooled, careful_error, actual, thorough),
        finite(bounds.forward(pooled, careful_error, plan.element.wide)),
        limits,
        partial(_sum_alternatives, pooled, lenient),
    )


def for_gradient(block: GradientBlock, lenient: bool = True, gradients: Array | None = None) -> Accepted:
    """`gradients` are what each tap adds under another routing among ties."""
    pooled, plan, windows = block.pooled, block.pooled.plan, block.pooled.windows
    if gradients is None:
        gradients, expected, roundings = block.gradients, block.dx, _gradient_roundings(plan)
    else:
        expected, roundings = windows.scatter(gradients), 2
    roundings += {"mean": 2, "exp-mean": 16}.get(block.loss or "", 0)
    bound = accuracy = EXACT
    if roundings or plan.overlaps:
        bound, accuracy = map(finite, bounds.backward(windows, gradients, plan.element, roundings))
    unspecified = NOWHERE
    if isinstance(pooled, Sums) and plan.kind == "lp":
        powers_in = plan.element if lenient and plan.rules.powers == "narrow" else plan.element.wide
        unsettled = bounds.open_lp_gradient(pooled, block.dy, powers_in)
        bound, unspecified = bound + bounds.lp_backward(pooled, block.dy) + finite(unsettled), np.isinf(unsettled)
    elif isinstance(pooled, Extremes) and lenient and (is_open := _without_a_specified_winner(pooled)).any():
        unspecified = windows.scatter(is_open[:, None] & windows.exists) > 0
    found = Accepted(plan.element, expected, bound, accuracy, unspecified=unspecified)
    if not lenient or plan.element == plan.element.wide:
        return found
    return replace(found, alternatives=partial(_narrow_gradients, block, gradients, bound))


def _narrow_gradients(block: GradientBlock, gradients: Array, bound: Array) -> Iterator[Alternative]:
    pooled, plan, everywhere = block.pooled, block.pooled.plan, np.ones((), bool)
    if isinstance(pooled, Sums) and plan.kind == "lp" and plan.rules.powers == "narrow":
        for dx, slack in narrow.lp_gradients(pooled, block.dy):
            yield Alternative(everywhere, dx, finite(slack))
    if plan.rules.gradient_sums == "narrow":
        for dx in narrow.gradient_sums(pooled.windows, gradients, plan.element):
            yield Alternative(everywhere, dx, bound)


def with_idle_powers(found: Comparison, plan: Plan, x: Array) -> Comparison:
    """A framework that raises the whole input to the power multiplies an idle cell's slope by a gradient of 0."""
    if plan.kind != "lp" or plan.rules.lp != "scaled":
        return found
    has_no_slope = ~(np.abs(plan.power * x.astype(np.float64) ** (plan.power - 1)) <= plan.element.largest)
    return found.accepting(has_no_slope & (found.expected == 0) & np.isnan(found.actual))


def _gradient_roundings(plan: Plan) -> float:
    """How often a right kernel may round what one tap adds to its cell."""
    if plan.kind == "lp" and plan.element == plan.element.wide:
        return 10 + plan.power
    if plan.kind == "lp":  # the norm and a cell's share of it may be stored before they are raised to the power p - 1
        return 3 + 2 * (plan.power - 1)
    if plan.kind == "avg":
        return 3
    return 2 if plan.selects and plan.rules.ties == "split" else 0


def _meets_nan(pooled: Extremes) -> Array:
    return np.asarray(np.isnan(pooled.cells).any(axis=1))


def _is_empty(pooled: Extremes) -> Array:
    return np.asarray(pooled.windows.count("real") == 0)


def _only_loses(pooled: Extremes) -> Array:
    """The windows that hold nothing but the losing infinity, or no cell at all."""
    return np.asarray((pooled.cells == (-np.inf if pooled.plan.kind == "max" else np.inf)).all(axis=1))


def _without_a_specified_winner(pooled: Extremes) -> Array:
    rules = pooled.plan.rules
    if rules.nan != "open" and rules.specified == "everything":
        return NOWHERE
    return np.asarray(_meets_nan(pooled) | _only_loses(pooled) | _is_empty(pooled))


def _for_extremes(pooled: Extremes) -> Accepted:
    plan, exact = pooled.plan, Accepted(pooled.plan.element, pooled.output)
    if plan.rules.nan != "open" and plan.rules.specified == "everything":
        return exact
    if plan.rules.nan == "open":
        return replace(exact, unspecified=_meets_nan(pooled) | (_only_loses(pooled) & ~_is_empty(pooled)))

    def other_starts() -> Iterator[Alternative]:  # the specification does not say what a search starts from
        start = plan.element.lowest if plan.kind == "max" else plan.element.largest
        yield Alternative(_only_loses(pooled), np.clip(np.array(start, pooled.output.dtype), *plan.bounds))
        if "empty-value" in plan.open_points:
            yield Alternative(_is_empty(pooled), np.full((), np.nan))

    return replace(exact, alternatives=other_starts if plan.element.is_float else tuple, unspecified=_meets_nan(pooled))


def _for_integer_averages(pooled: Requantised) -> Accepted:
    """Float arithmetic may fall on either side of a tie."""
    plan, value, expected = pooled.plan, pooled.unrounded, pooled.output
    if not plan.rules.scales_in_floats:
        return Accepted(plan.element, expected)
    if plan.rules.round.startswith("half"):
        tie = np.floor(value) + 0.5
        distance = np.abs(value - tie)
    else:
        tie = np.round(value) - 0.5 + ((value < 0) & (plan.rules.round == "toward-zero"))
        distance = np.abs(value - np.round(value))
    reach = np.full((), _NEAR_A_TIE)
    if plan.rules.scaling == "dequantise":  # its float32 sum has an error of its own
        reach = np.maximum(reach, pooled.divisor * 255 * float(plan.quantisation.ratio) * 2.0**-24)
    below, above = (np.clip(tie + side, *plan.bounds) for side in (-0.5, 0.5))
    limits = np.minimum(below, expected), np.maximum(above, expected)
    return Accepted(plan.element, expected, 1.0 * (distance <= reach), 1.0 * (distance <= _NEAR_A_TIE), limits)


def _sum_bound(pooled: Sums, careful_error: Array, actual: Array | None, thorough: bool) -> Array:
    worst_error = bounds.any_order(pooled)
    widest = finite(bounds.forward(pooled, worst_error))
    if pooled.terms.shape[1] <= bounds.FEW_TERMS:
        return widest
    tightest = finite(bounds.forward(pooled, careful_error))
    undecided = np.ones(widest.shape, bool)
    if actual is not None:
        off = np.abs(actual - pooled.output)
        undecided = (tightest < off) & (off <= widest)
        if thorough and (off > widest).any():
            undecided.flat[np.where(off > widest, off, 0).argmax()] = True
    if not undecided.any():
        return tightest
    error = careful_error.copy()
    error[undecided] += bounds.usual_orders(pooled, undecided, most=None if thorough else 1)
    return finite(bounds.forward(pooled, np.fmin(error, worst_error)))


def _sum_alternatives(pooled: Sums, lenient: bool) -> Iterator[Alternative]:
    plan, element = pooled.plan, pooled.plan.element
    everywhere, is_narrow = np.ones((), bool), lenient and element != element.wide
    has_narrow_powers = is_narrow and plan.kind == "lp" and plan.rules.powers == "narrow"
    held_in = element if has_narrow_powers else element.wide
    yield from _overflows(pooled, held_in)
    if plan.kind == "lp":
        yield from _open_roots(pooled, held_in)
    if has_narrow_powers:
        for y, bound in narrow.lp_outputs(pooled):
            yield Alternative(everywhere, np.clip(y, *plan.bounds), finite(bound))
    if is_narrow and plan.kind == "avg" and plan.rules.sums == "narrow":
        for y in narrow.averages(pooled):
            bound = finite(bounds.growth(4, element) * np.abs(y)) + 3 * element.smallest
            yield Alternative(everywhere, np.clip(y, *plan.bounds), bound)


def _overflows(pooled: Sums, held_in: ElementType) -> Iterator[Alternative]:
    """What an infinite sum comes to, and its meeting with one of the other sign."""
    up, down = bounds.overflows(pooled, held_in)
    if not (up.any() or down.any()):
        return
    up, down = up | (pooled.y == np.inf), down | (pooled.y == -np.inf)
    for where, total in ((up, np.inf), (down, -np.inf), (up & down, np.nan)):
        y = pooled.finish(np.full(up.shape, total) * np.sign(pooled.divisor))
        yield Alternative(where, np.clip(y, *pooled.plan.bounds))


def _open_roots(pooled: Sums, held_in: ElementType) -> Iterator[Alternative]:
    """A sum that is 0 but for rounding may come out negative, which has no root, or else just above 0."""
    if not np.isnan(pooled.finish(-np.ones_like(pooled.y))).all():
        return
    either = bounds.sign_is_open(pooled, held_in) & (pooled.terms < 0).any(axis=1)
    most = finite(pooled.finish(2 * (bounds.any_order(pooled) + bounds.power_error(pooled, held_in))))
    yield Alternative(either, np.full((), np.nan))
    yield Alternative(either, most / 2, most / 2)
