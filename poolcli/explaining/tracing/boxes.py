"""Solves for the box of cells that a sum was taken over.

A box is one range on each axis, so the sums of all boxes near a window come from one small matrix product for each
axis. If the cells are [1, 10, 100, 1000] and a window that should cover the first three gives 55, then of the ranges
near 0..2 only 1..2 has that average. The same box must fit every plane that is given, which soon rules out chance.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeAlias

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.core.plan import Plan
from poolcli.judging.tolerance import finite

_REACH = 64  # cells beyond a window

# A number, the count of the box's cells, or whichever whole number fits.
Divisor: TypeAlias = float | Literal["count", "any"]


@dataclass(frozen=True)
class Summation:
    """The arithmetic around a window's sum, in plain float64. It only finds candidates; the judge has the last word.

    Without a plan it is a bare sum over a divisor, as an average's gradient is.
    """

    plan: Plan | None
    tolerance: float

    def terms(self, cells: Array) -> Array:
        plan, cells = self.plan, finite(cells.astype(np.float64))
        if plan is None:
            return cells
        if plan.kind == "lp":
            return finite((np.abs(cells) if plan.rules.lp == "abs" else cells) ** plan.power)
        return cells - plan.zero_points[0]

    def result(self, total: Array, divisor: Array | float) -> Array:
        plan, mean = self.plan, total / divisor
        if plan is None:
            return mean
        if plan.kind == "lp":
            mean = np.sign(mean) * np.abs(mean) ** (1 / plan.power)
        return np.asarray(np.clip(mean * float(plan.quantisation.ratio) + plan.zero_points[1], *plan.bounds))

    def whole_divisor(self, totals: Array, results: Array) -> Array:
        """The nearest to what these totals were divided by. Both have planes as their first axis."""
        if self.plan is not None:
            results = (results - self.plan.zero_points[1]) / float(self.plan.quantisation.ratio)
        return np.maximum(finite(np.round((totals * results).sum(axis=0) / (results**2).sum(axis=0))), 1)


def ranges_near(window: range, size: int, radius: int, steps: Sequence[int]) -> list[range]:
    """Those whose ends lie within the radius of the window's own, the nearest first."""
    starts = range(max(min(window.start, size - 1) - radius, 0), min(max(window.start, 0) + radius + 1, size))
    stops = range(max(min(window.stop, size) - radius, 1), min(max(window.stop, 1) + radius, size) + 1)
    found = [range(start, stop, step) for step in steps for start in starts for stop in stops if start < stop]
    found.sort(key=lambda r: abs(r.start - window.start) + abs(r.stop - window.stop) + (r.step != window.step))
    return list(dict.fromkeys(found))


def ranges_along(window: range, size: int) -> list[range]:
    """Those that keep the window's start, its end or its length, however far the rest lies."""
    length, step = window.stop - window.start, window.step
    places = sorted(
        range(max(window.start - _REACH, 0), min(window.stop + _REACH, size) + 1), key=lambda at: abs(at - window.start)
    )
    ends = (
        (start, stop) for at in places for start, stop in ((window.start, at), (at, window.stop), (at, at + length))
    )
    return [range(start, stop, step) for start, stop in ends if 0 <= start < stop <= size]


def membership(ranges: Sequence[range], cells: range) -> Array:
    """Whether each range holds each cell, as (range, cell)."""
    start, stop, step = np.array([(r.start, r.stop, r.step) for r in ranges]).T[:, :, None]
    place = np.arange(cells.start, cells.stop)
    return np.asarray((start <= place) & (place < stop) & ((place - start) % step == 0))


def solve_box(
    summation: Summation, terms: Array, results: Array, candidates: Sequence[Sequence[range]], divisor: Divisor
) -> tuple[tuple[range, ...], float] | None:
    """The first box that gives one result in every plane, with its divisor.

    Args:
        summation: How a sum becomes a result.
        terms: What is summed, as (plane, depth, height, width).
        results: The result in each plane. Those that are not finite say nothing.
        candidates: The ranges to try on each axis, the likeliest first.
        divisor: What the sum is divided by.
    """
    known = np.isfinite(results)
    if not known.any() or not all(candidates):
        return None
    spans = [range(min(r.start for r in ranges), max(r.stop for r in ranges)) for ranges in candidates]
    spans = [
        range(min(max(s.start, 0), n), min(max(s.stop, 0), n)) for s, n in zip(spans, terms.shape[1:], strict=True)
    ]
    totals = terms[(slice(None), *(slice(span.start, span.stop) for span in spans))][known]
    members = [membership(ranges, span) for ranges, span in zip(candidates, spans, strict=True)]
    for member in members:
        totals = np.tensordot(totals, member.astype(np.float64), (1, 1))
    results = results[known].astype(np.float64).reshape(-1, 1, 1, 1)
    if divisor == "count":
        divisors = np.maximum(reduce(np.multiply.outer, [member.sum(axis=1) for member in members]), 1)
    elif divisor == "any":
        divisors = summation.whole_divisor(totals, results)
    else:
        divisors = np.full(totals.shape[1:], divisor)
    fitting = np.argwhere((np.abs(summation.result(totals, divisors) - results) <= summation.tolerance).all(axis=0))
    if not len(fitting):
        return None
    best = tuple(fitting[fitting.sum(axis=1).argmin()])
    return tuple(ranges[at] for ranges, at in zip(candidates, best, strict=True)), float(divisors[best])
