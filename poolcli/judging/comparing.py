"""One pass over a whole tensor: what is wrong with it, or why a match proves nothing."""

import math
from dataclasses import dataclass, replace

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.core.plan import Plan
from poolcli.core.spelling import option
from poolcli.judging import location
from poolcli.judging.judge import Judge
from poolcli.judging.mismatch import Mismatch, described, misshapen, worst_of
from poolcli.judging.plain_faults import Doubt
from poolcli.judging.tolerance import Comparison, finite

_SAMPLES = 16  # from each piece


@dataclass(frozen=True)
class TensorComparison:
    mismatch: Mismatch | None = None
    wrong: Array | None = None  # marks the wrong elements, with the axes of `location`
    samples: Comparison | None = None  # some of the wrong elements, flat
    offsets: tuple[int, ...] = ()  # of the samples
    unjudged: int = 0  # elements that may be anything
    doubt: Doubt | None = None


def compare_tensor(judge: Judge, plan: Plan, name: str) -> TensorComparison:
    """What is right under the reading that the results follow is not wrong. The rest is held to the dialect's own."""
    own = _under(judge, plan, name)
    if own.wrong is None or (reading := judge.reading(plan)) is plan:
        return own
    by_reference = replace(judge, answers={})
    if (still_wrong := by_reference.wrong(reading, name)).any():
        return _under(judge, plan, name, among=still_wrong)
    return _under(by_reference, reading, name)


def _under(judge: Judge, plan: Plan, name: str, among: Array | None = None) -> TensorComparison:
    shape = judge.results[name].shape
    if not judge.fits(plan, name):
        return TensorComparison(misshapen(judge, plan, name))
    wrong, done, worst, worst_excess = np.zeros(math.prod(shape), bool), 0, None, -1.0
    unjudged, shows_something, plain_fault, offsets, samples = 0, False, None, [], []
    for piece in judge.pieces(plan, name):
        comparison = judge.compare(plan, name, piece)
        found = comparison.wrong(plan.element)
        if among is not None:
            found = found & among[done : done + found.size].reshape(found.shape)
        if found.any():
            wrong[done : done + found.size] = found.reshape(-1)
            excess, element = worst_of(comparison, found, shape, done)
            if excess > worst_excess:
                worst, worst_excess = element, excess
            chosen = _telling(comparison, found)
            offsets += (chosen + done).tolist()
            samples.append([array.flat[chosen] for array in (comparison.actual, comparison.expected, comparison.bound)])
        elif not (worst or plain_fault):
            plain_fault = judge.plain_fault(plan, name, piece, comparison)
        done += found.size
        unjudged += int(np.count_nonzero(np.broadcast_to(comparison.unjudged, found.shape)))
        shows_something = shows_something or _shows_something(name, comparison)
    if worst is None:
        doubt = None
        if unjudged and not shows_something:
            doubt = Doubt(name, None, _advice_on_open_windows(plan))
        elif plain_fault:
            doubt = Doubt(name, plain_fault, _advice_on_wide_bounds(judge, plan, name))
        return TensorComparison(unjudged=unjudged, doubt=doubt)
    marks = location.by_axes(plan, name, wrong)
    ends = (int(np.ravel_multi_index(worst.position, shape)), min(offsets), max(offsets))
    mismatch = replace(described(judge, plan, name, marks, worst), samples=ends)
    joined = Comparison(*map(np.concatenate, zip(*samples, strict=True)))
    return TensorComparison(mismatch, marks, joined, tuple(offsets), unjudged)


def _shows_something(name: str, comparison: Comparison) -> bool:
    """The zeros of a gradient that lie under no judged window show nothing."""
    is_judged = ~comparison.unjudged
    return bool((is_judged & (comparison.expected != 0) if name == "dx" else is_judged).any())


def _advice_on_open_windows(plan: Plan) -> str:
    if plan.kind == "lp":
        return "use data whose norms neither vanish nor overflow"
    return f"use finite data, or name the rule that you follow, as in {option('rules', {'nan': 'propagate'})}"


def _advice_on_wide_bounds(judge: Judge, plan: Plan, name: str) -> str:
    if judge.text_rounding(name):
        return (
            f"print more digits, or give a tolerance with {option('atol')} ({option('atol', 0)} if the text is exact)"
        )
    return f"use a smaller window or other data, or give a tolerance with {option('atol')} and {option('rtol')}"


def _telling(comparison: Comparison, wrong: Array) -> Array:
    """Wrong elements from all over the piece, and those that are most too high, too low, and largest."""
    places = np.flatnonzero(wrong)
    with np.errstate(all="ignore"):
        actual, expected = (np.take(a, places).astype(np.float64) for a in (comparison.actual, comparison.expected))
        error = np.nan_to_num(actual - expected)
    spread = np.linspace(0, len(places) - 1, _SAMPLES).astype(int)
    return np.asarray(places[np.unique([*spread, error.argmax(), error.argmin(), finite(np.abs(expected)).argmax()])])
