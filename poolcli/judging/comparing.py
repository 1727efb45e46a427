"""One pass over a tensor: what is wrong with it, and what a match does not prove."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.core.plan import Plan
from poolcli.judging import bounds, location
from poolcli.judging.blocks import FaultModel
from poolcli.judging.judge import Judge
from poolcli.judging.mismatch import Mismatch, described, misshapen, worst_of
from poolcli.judging.tolerance import Comparison, finite

_SAMPLES = 16  # from each piece
_LOOSE_SHARE = 0.02


@dataclass(frozen=True)
class TensorComparison:
    """`wrong` has the axes of `location`. `samples` are some wrong elements, flat, at `offsets`."""

    mismatch: Mismatch | None = None
    doubts: Counter[str] = field(default_factory=Counter)  # elements that are "loose", "narrow" or "unjudged"
    wrong: Array | None = None
    samples: Comparison | None = None
    offsets: tuple[int, ...] = ()


def compare_tensor(judge: Judge, plan: Plan, name: str, model: FaultModel | None = None) -> TensorComparison:
    shape = judge.results[name].shape
    if not judge.fits(plan, name):
        return TensorComparison(misshapen(judge, plan, name))
    wrong, done, worst, worst_excess = np.zeros(math.prod(shape), bool), 0, None, -1.0
    doubts, offsets, samples = Counter[str](), [], []
    for piece in judge.pieces(plan, name):
        comparison = judge.compare(plan, name, piece, model)
        found = comparison.wrong(plan.element)
        if found.any():
            wrong[done : done + found.size] = found.reshape(-1)
            excess, element = worst_of(comparison, found, shape, done)
            if excess > worst_excess:
                worst, worst_excess = element, excess
            chosen = _telling(comparison, found)
            offsets += (chosen + done).tolist()
            samples.append([array.flat[chosen] for array in (comparison.actual, comparison.expected, comparison.bound)])
        done += found.size
        doubts += _doubts(judge, plan, comparison, found)
    if worst is None:
        return TensorComparison(doubts=doubts)
    marks = location.by_axes(plan, name, wrong)
    ends = (int(np.ravel_multi_index(worst.position, shape)), min(offsets), max(offsets))
    mismatch = replace(described(judge, plan, name, marks, worst), samples=ends)
    joined = Comparison(*map(np.concatenate, zip(*samples, strict=True)))
    return TensorComparison(mismatch, doubts, marks, joined, tuple(offsets))


def _telling(comparison: Comparison, wrong: Array) -> Array:
    """Wrong elements from all over the piece, and those that are most too high, too low, and largest."""
    places = np.flatnonzero(wrong)
    actual, expected = (np.take(a, places).astype(np.float64) for a in (comparison.actual, comparison.expected))
    with np.errstate(all="ignore"):
        error = np.nan_to_num(actual - expected)
    spread = np.linspace(0, len(places) - 1, _SAMPLES).astype(int)
    return np.asarray(places[np.unique([*spread, error.argmax(), error.argmin(), finite(np.abs(expected)).argmax()])])


def _doubts(judge: Judge, plan: Plan, comparison: Comparison, wrong: Array) -> Counter[str]:
    doubts = Counter(unjudged=int(np.count_nonzero(comparison.unjudged)))
    if judge.tolerance.is_derived and comparison.narrow.any():
        doubts["narrow"] = int(np.count_nonzero(comparison.narrow & ~wrong & ~comparison.unjudged))
    if judge.tolerance.is_derived and not plan.selects and (plan.kind == "lp" or plan.taps > bounds.FEW_TERMS):
        doubts["loose"] = replace(comparison, bound=np.where(wrong, 0, comparison.bound)).loose(
            max(_LOOSE_SHARE, 24 * plan.element.roundoff)
        )
    return doubts
