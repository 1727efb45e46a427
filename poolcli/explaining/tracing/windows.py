"""Recovers the windows that a program really used, as a range of cells for each window of each axis.

First the result is turned into limits: the cells that each window must hold, and those that it may. A maximum must
hold the cell that it came from, and may hold any that does not beat it. A sum's cells are solved for exactly: the
first window's on all axes at once, and from there one axis at a time. An average's gradient is the same problem with
cells and windows exchanged, since each cell sums a box of windows.

Then the simplest windows within the limits are chosen: the request's own, or those of another kernel, stride or
rounding, or else the request's with a few ends moved. Each fit says what it costs, so that the search never
takes a table of windows that was fitted to noise.
"""

import itertools
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.core.plan import Axis, Plan
from poolcli.explaining.bits import NUMBER, RARE
from poolcli.explaining.tracing import sources
from poolcli.explaining.tracing.boxes import Divisor, membership, ranges_along, ranges_near, solve_box
from poolcli.explaining.tracing.excerpt import Excerpt, window_ranges
from poolcli.judging.tolerance import finite

_MAX_TABLE = 2**21  # windows times cells, on one axis
_SOLVED_PLANES, _MAX_FAR_KERNEL = 8, 512
ROUNDINGS: dict[str, Callable[[int, int], int]] = {
    "down": lambda top, bottom: top // bottom,
    "up": lambda top, bottom: -(-top // bottom),
    "to the nearest": lambda top, bottom: (2 * top + bottom) // (2 * bottom),
}


@dataclass(frozen=True)
class Spacing:
    """Adaptive windows: the i-th of n runs from i * extent / n to (i + 1) * extent / n, with each end rounded."""

    extent: int
    start: str
    end: str

    def ranges(self, axis: Axis) -> list[range]:
        start, end = ROUNDINGS[self.start], ROUNDINGS[self.end]
        ends = ((start(i * self.extent, axis.out), end((i + 1) * self.extent, axis.out)) for i in range(axis.out))
        return [range(first, min(stop, axis.size)) for first, stop in ends]


@dataclass(frozen=True)
class AxisFit:
    """The windows along one axis, the formula that gives them if one does, and how many numbers it takes to say so."""

    ranges: tuple[range, ...]
    formula: Axis | Spacing | None = None
    numbers: int = 0
    is_certain: bool = True  # False if other ranges nearby would give the same maxima


@dataclass(frozen=True)
class WindowFit:
    """An average divides by a number, by each new window's count, or by what was "asked" for the old one."""

    axes: tuple[AxisFit, ...]
    divisor: float | Literal["asked", "count"] = "asked"

    @property
    def bits(self) -> float:
        """A number of a formula lies near the request's. An entry of a table names a window and two ends."""
        costs = (a.numbers * (2 * RARE if a.formula else NUMBER + RARE + math.log2(len(a.ranges))) for a in self.axes)
        return sum(costs) + NUMBER * isinstance(self.divisor, float)


@np.errstate(all="ignore")
def fitted_windows(excerpt: Excerpt) -> list[WindowFit]:
    """Candidates, the simplest first. They are read off everything, and off only the rows and planes that are wrong."""
    plan, wrong = excerpt.plan, excerpt.wrong
    if not wrong.any() or any(axis.out * axis.size > _MAX_TABLE for axis in plan.axes):
        return []
    spoiled = np.ones(wrong.shape, bool)
    for axis in range(4):
        spoiled &= wrong.any(axis=tuple({0, 1, 2, 3} - {axis}), keepdims=True)
    if plan.selects:
        places, values = _selected(excerpt)
        fits = list(_searched(excerpt, places, values))
        if not spoiled.all():
            region = spoiled if excerpt.name != "dx" else wrong.any(axis=(1, 2, 3), keepdims=True)
            fits += _searched(excerpt, np.where(region, places, -1), np.where(region, values, np.nan))
    else:
        planes = np.flatnonzero(wrong.any(axis=(1, 2, 3)))[:_SOLVED_PLANES]
        fits = list(_summed(excerpt, planes, excerpt.actual[planes]))
        if excerpt.name == "y" and not spoiled[planes].all():
            fits += _summed(excerpt, planes, np.where(spoiled, excerpt.actual, np.nan)[planes])
        if not fits and excerpt.name == "dx" and plan.kind == "avg":
            fits = list(_regressed(excerpt))
    moved = (fit for fit in fits if any(axis.numbers for axis in fit.axes))
    return sorted(dict.fromkeys(moved), key=lambda fit: fit.bits)


def usual_windows(plan: Plan) -> Iterator[WindowFit]:
    """Other ways to divide an axis among its windows, on all axes or on one, which need not be solved for."""
    same = [AxisFit(tuple(window_ranges(axis))) for axis in plan.volume]
    for formulas in zip(*map(_divisions, plan.volume), strict=True):
        fits = []
        for axis, asked, formula in zip(plan.volume, same, formulas, strict=True):
            ranges = tuple(_ranges(formula, axis)) if formula else asked.ranges
            fits.append(asked if ranges == asked.ranges else AxisFit(ranges, formula, 1))
        singles = ((*same[:number], fit, *same[number + 1 :]) for number, fit in enumerate(fits))
        yield from (WindowFit(axes, "count") for axes in dict.fromkeys((tuple(fits), *singles)) if [*axes] != same)


def _divisions(axis: Axis) -> Iterator[Axis | Spacing | None]:
    """An adaptive window's ends may be rounded otherwise. A reshape in the wrong order interleaves the windows."""
    yield from (Spacing(axis.size, *ends) if axis.adaptive else None for ends in itertools.product(ROUNDINGS, repeat=2))
    kernel = max(axis.size // axis.out, 1) if axis.adaptive else axis.kernel
    yield replace(axis, kernel=kernel, stride=1, dilation=axis.out, adaptive=False)


def _ranges(formula: Axis | Spacing, axis: Axis) -> list[range]:
    return window_ranges(formula) if isinstance(formula, Axis) else formula.ranges(axis)


def _selected(excerpt: Excerpt) -> tuple[Array, Array]:
    """For each window, the flat place of the cell that the program chose, or -1; and its value, or NaN."""
    x = excerpt.x.reshape(len(excerpt.x), -1)
    if excerpt.name == "y":
        values = excerpt.actual.astype(np.float64)
        if excerpt.plan.clamp:
            values = np.where(np.isin(values, excerpt.plan.clamp), np.nan, values)
        return places_of(values, x.astype(np.float64)), values
    if excerpt.name == "dx":
        places = routed_places(excerpt)
    else:
        places = np.where(excerpt.wrong, -1, excerpt.winners)
        for plane, window in excerpt.some_wrong(256):
            for _, cell in sources.indexed_cell(excerpt, plane, window) or []:
                places[(plane, *window)] = np.ravel_multi_index(cell, excerpt.x.shape[1:])
    values = np.take_along_axis(x, places.reshape(len(x), -1), axis=1).reshape(places.shape)
    return places, np.where(places >= 0, values, np.nan)


def routed_places(excerpt: Excerpt) -> Array:
    """Where in its plane each window's gradient went: dy is looked up in dx, and in what dx has too much."""
    theirs, right, wrong = (
        a.reshape(len(a), -1) for a in (excerpt.actual.astype(np.float64), excerpt.expected, excerpt.wrong)
    )
    tolerance = 4 * excerpt.plan.element.roundoff * finite(np.abs(theirs)).max()
    alone = places_of(excerpt.dy, theirs)
    added = places_of(excerpt.dy, np.where(wrong, theirs - right, np.nan), tolerance)
    has_moved = np.take_along_axis(wrong, excerpt.winners.reshape(len(wrong), -1), axis=1).reshape(alone.shape)
    return np.where(has_moved, np.where(alone >= 0, alone, added), excerpt.winners)


def places_of(values: Array, planes: Array, tolerance: float = 0) -> Array:
    """Where each value lies in its flat plane, or -1 unless that is in just one place."""
    places = np.empty(values.shape, int)
    for number, plane in enumerate(planes):
        order = np.argsort(plane)
        first = np.searchsorted(plane[order], values[number] - tolerance, "left")
        stop = np.searchsorted(plane[order], values[number] + tolerance, "right")
        places[number] = np.where(stop == first + 1, order[np.minimum(first, len(order) - 1)], -1)
    return places


def _searched(excerpt: Excerpt, places: Array, values: Array) -> Iterator[WindowFit]:
    """Whether a cell beats a winner depends on the other axes' windows, so each axis in turn is settled last."""
    volume, sign = excerpt.plan.volume, 1 if excerpt.plan.kind == "max" else -1
    x, values = sign * excerpt.x.astype(np.float64), sign * values
    windows, cells = np.nonzero(places >= 0)[1:], np.unravel_index(places[places >= 0], x.shape[1:])
    required = [np.zeros((axis.out, axis.size), bool) for axis in volume]
    for marks, window, cell in zip(required, windows, cells, strict=True):
        marks[window, cell] = True
    pooled_axes = range(3 - len(excerpt.plan.axes), 3)
    for last in pooled_axes:
        members = [marks.copy() for marks in required]
        for member, asked, axis in zip(members, excerpt.ranges, volume, strict=True):
            untraced = ~member.any(axis=1)
            member[untraced] = membership(asked, range(axis.size))[untraced]
        fits = [AxisFit(tuple(asked)) for asked in excerpt.ranges]
        for number in sorted(pooled_axes, key=lambda number: number == last):
            fit = _simplest(excerpt.plan, number, required[number], _unbeaten(x, values, members, number))
            if fit is None:
                break
            fits[number], members[number] = fit, membership(fit.ranges, range(volume[number].size))
        else:
            yield WindowFit(tuple(fits))


def _unbeaten(x: Array, values: Array, members: Sequence[Array], number: int) -> Array:
    """The cells that each window of one axis may hold, as (window, cell), given the windows of the other axes."""
    for other, member in enumerate(members):
        if other != number:
            maxima = [np.fmax.reduce(x.compress(cells, other + 1), other + 1, initial=-np.inf) for cells in member]
            x = np.stack(maxima, other + 1)
    lines, best = (np.moveaxis(array, number + 1, 0).reshape(array.shape[number + 1], -1) for array in (x, values))
    return np.array([~(lines > winners).any(axis=1) for winners in best])


def _summed(excerpt: Excerpt, planes: Array, results: Array) -> Iterator[WindowFit]:
    """`results` are those of these planes, with NaN where they are to be left out."""
    plan, is_forward = excerpt.plan, excerpt.name == "y"
    if plan.kind == "lp" and not is_forward:
        return
    modes: list[Literal["asked", "count", "any"]] = ["asked"]
    if plan.kind == "avg":
        modes += ["count", "any"] if is_forward else ["any"]
    for mode in modes:
        if solved := _solved_ranges(excerpt, planes, results, mode):
            members, divisor = solved
            if not is_forward:
                members = [member.T for member in members]
            fits = [_simplest(plan, number, member, member) for number, member in enumerate(members)]
            if all(fit and (fit.formula or not fit.numbers or all(fit.ranges)) for fit in fits):
                yield WindowFit(tuple(filter(None, fits)), divisor if mode == "any" else mode)


def _regressed(excerpt: Excerpt) -> Iterator[WindowFit]:
    """An average's gradient whose divisors change with its windows, along one axis.

    With dy spread over the other axes as it should be, each line of dx is a linear equation in the windows' shares.
    """
    volume, dy = excerpt.plan.volume, finite(excerpt.dy) / excerpt.divisors
    members = [membership(ranges, range(axis.size)) for ranges, axis in zip(excerpt.ranges, volume, strict=True)]
    errors = finite(np.where(excerpt.wrong, excerpt.actual - excerpt.expected, 0))
    for number in range(3 - len(excerpt.plan.axes), 3):
        sent = dy
        for other, member in enumerate(members):
            sent = np.tensordot(sent, np.eye(len(member)) if other == number else member, (1, 0))
        sent, lines = (np.moveaxis(a, number + 1, -1).reshape(-1, a.shape[number + 1]) for a in (sent, errors))
        suspects, shares = members[number][:, lines.any(axis=0)].any(axis=1), members[number].astype(np.float64)
        if 0 < suspects.sum() < len(lines):
            shares[suspects] += np.linalg.lstsq(sent[:, suspects], lines, rcond=None)[0]
            found = shares > shares.max(axis=1, keepdims=True) / 2
            is_clear = np.abs(shares[~found]).max(initial=0) < 0.1 and shares.max(axis=1).min() > 0.01
            if is_clear and (fit := _simplest(excerpt.plan, number, found, found)):
                axes = [AxisFit(tuple(ranges)) for ranges in excerpt.ranges]
                yield WindowFit((*axes[:number], fit, *axes[number + 1 :]), "count")


def _solved_ranges(excerpt: Excerpt, planes: Array, results: Array, mode: str) -> tuple[list[Array], float] | None:
    """For each axis, which terms each result sums; and the divisor of the first result."""
    summation, asked = sources.summation_of(excerpt), excerpt.ranges
    if excerpt.name == "y":
        terms, divisors = summation.terms(excerpt.x[planes]), excerpt.divisors
    else:
        terms = summation.terms(excerpt.dy[planes] / (excerpt.divisors if mode == "asked" else 1))
        divisors = np.ones(results.shape[1:])
        asked = [_transposed(ranges, size) for ranges, size in zip(asked, results.shape[1:], strict=True)]
    telling = np.argwhere((np.isfinite(results) & (results != 0)).any(axis=0))
    if not len(telling):
        return None
    anchor, sizes = tuple(telling[0].tolist()), terms.shape[1:]
    steps = list(dict.fromkeys([1, *(axis.dilation for axis in excerpt.plan.axes)]))

    def solve(
        at: tuple[int, ...], candidates: list[list[range]], shared: Divisor
    ) -> tuple[tuple[range, ...], float] | None:
        divisor = float(divisors[at]) if mode == "asked" else shared
        return solve_box(summation, terms, np.moveaxis(results, 0, -1)[at], candidates, divisor)

    radius = 2 if len(excerpt.plan.axes) == 3 else 4
    near = [ranges_near(asked[n][anchor[n]], sizes[n], radius, steps) for n in range(3)]
    first = solve(anchor, near, "count" if mode == "count" else "any")
    for number in (n for n in range(3) if 2 * radius < sizes[n] and len(asked[n][anchor[n]]) <= _MAX_FAR_KERNEL):
        far = [[asked[n][anchor[n]]] for n in range(3)]
        far[number] = ranges_along(far[number][0], sizes[number])
        first = first or solve(anchor, far, "count" if mode == "count" else "any")
    if first is None:
        return None
    box, divisor = first
    shared: Divisor = "count" if mode == "count" else divisor
    members = []
    for number, size in enumerate(sizes):
        found: list[range] = []
        for index, window in enumerate(asked[number]):
            at, candidates = (*anchor[:number], index, *anchor[number + 1 :]), [[cells] for cells in box]
            if not np.isfinite(np.moveaxis(results, 0, -1)[at]).any():
                found.append(window)
                continue
            candidates[number] = [window, range(0)]
            if not (solved := solve(at, candidates, shared)):
                shift = window.start - asked[number][anchor[number]].start
                like_the_first = range(box[number].start + shift, box[number].stop + shift)
                likely = dict.fromkeys([window, *found[-1:], like_the_first])
                candidates[number] = [r for each in likely for r in ranges_near(each, size, 8, [*steps, 2, 3])]
                solved = solve(at, candidates, shared)
            if solved is None:
                return None
            found.append(solved[0][number])
        members.append(membership(found, range(size)))
    return members, divisor


def _transposed(ranges: Sequence[range], size: int) -> list[range]:
    """The windows over each cell."""
    return [_hull(np.flatnonzero(windows)) for windows in membership(ranges, range(size)).T]


def _hull(places: Array) -> range:
    """The shortest range that holds these sorted places."""
    if not len(places):
        return range(0)
    return range(places[0], places[-1] + 1, int(np.gcd.reduce(np.diff(places))) or 1)


def _simplest(plan: Plan, number: int, required: Array, allowed: Array) -> AxisFit | None:
    """Windows for one axis that hold all `required` cells and only `allowed` ones. Both are (window, cell)."""
    axis = plan.volume[number]
    asked, cells = window_ranges(axis), range(axis.size)

    def fitting(ranges: Sequence[range], windows: slice = slice(None)) -> Array:
        member = membership(ranges, cells)
        return np.asarray(((member <= allowed[windows]) & (member >= required[windows])).all(axis=1))

    misfits = np.flatnonzero(~fitting(asked)).tolist()
    if not misfits:
        return AxisFit(tuple(asked))
    options = {}
    for window in misfits:
        hull = _hull(np.flatnonzero(required[window]))
        near = [*ranges_near(asked[window], axis.size, 4, (axis.dilation, 1)), range(hull.start, hull.stop), hull]
        options[window] = list(dict.fromkeys(itertools.compress(near, fitting(near, slice(window, window + 1)))))
    fits = [_table(asked, options)] if all(options.values()) else []
    for formula, numbers in sorted(_formulas(plan, axis, required), key=lambda pair: pair[1]):
        ranges = _ranges(formula, axis)
        if fitting(ranges).all():
            fits.insert(0 if axis.out > 1 else len(fits), AxisFit(tuple(ranges), formula, numbers))
            break
    return min(fits, key=lambda fit: fit.numbers, default=None)


def _table(asked: list[range], options: dict[int, list[range]]) -> AxisFit:
    """Of the ranges that fit a moved window, it takes the nearest of those whose move fits most other windows too."""

    def move(window: int, cells: range) -> tuple[int, int]:
        return cells.start - asked[window].start, cells.stop - asked[window].stop

    votes, table = Counter(move(window, cells) for window in options for cells in options[window]), list(asked)
    for window, ranges in options.items():
        table[window] = max(ranges, key=lambda cells: votes[move(window, cells)])
    return AxisFit(tuple(table), None, len(options), all(len(ranges) == 1 for ranges in options.values()))


def _formulas(plan: Plan, axis: Axis, required: Array) -> Iterator[tuple[Axis | Spacing, int]]:
    """Each with how many numbers it changes."""
    if axis.adaptive:
        extents = dict.fromkeys([axis.size, *(other.size for other in plan.axes), axis.size - 1, axis.size + 1])
        for extent, start, end in itertools.product(extents, ROUNDINGS, ROUNDINGS):
            yield Spacing(extent, start, end), (extent != axis.size) + ((start, end) != ("down", "up"))
    window, cell = np.nonzero(required)
    if not len(window):
        return
    slope = int(np.polyfit(window, cell, 1)[0]) if np.ptp(window) else axis.stride
    for stride in dict.fromkeys(max(n, 1) for n in (axis.stride, slope, slope + 1, slope + 2, axis.size // axis.out)):
        taps = _hull(np.unique(cell - window * stride))
        for dilation in dict.fromkeys(
            step for step in (axis.dilation, 1, taps.step) if len(taps) < 2 or taps.step % step == 0
        ):
            for start in dict.fromkeys(n for n in (-axis.lo, 0, taps.start) if n <= taps.start):
                least = (taps[-1] - start) // dilation + 1
                for kernel in dict.fromkeys(n for n in (axis.kernel, least, stride) if n >= least):
                    other = replace(axis, kernel=kernel, stride=stride, dilation=dilation, lo=-start, adaptive=False)
                    changed = sum(getattr(other, n) != getattr(axis, n) for n in ("kernel", "stride", "dilation", "lo"))
                    yield other, 2 + bool(start) + (dilation > 1) if axis.adaptive else changed
