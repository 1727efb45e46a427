"""Reads off a wrong value where it came from.

A maximum of distinct inputs is found among them. An index names its cell. An average is solved for its box. A gradient
is a sum of a few windows' shares: if the windows over a cell send 0.3, 1.7 and -2.2, and it holds -1.9, the second was
lost. Each function gives places in the excerpt, or None where the value does not tell.
"""

import itertools
import math
from typing import TypeAlias

import numpy as np

from poolcli.core.dtypes import Array, Shape
from poolcli.explaining.tracing.boxes import Divisor, Summation, ranges_near, solve_box
from poolcli.explaining.tracing.excerpt import Excerpt
from poolcli.reference.extremes import Extremes

Place: TypeAlias = tuple[int, Shape]  # a plane of the excerpt, and the depth, row and column in it

_SPARE_BITS = 7  # that a value must have beyond those that pick one candidate from all
_MAX_SUBSET = 12  # windows over one cell, of which every subset is tried
_MAX_PAIRED = 256  # windows in a plane, of which every pair is tried


def summation_of(excerpt: Excerpt) -> Summation:
    bounds = excerpt.bound[np.isfinite(excerpt.bound)]
    tolerance = 2 * float(np.quantile(bounds, 0.95)) if bounds.size else 0.0
    if excerpt.plan.requantises:
        tolerance = 0.501 if excerpt.plan.rules.round.startswith("half") else 1.0
    return Summation(None if excerpt.name == "dx" else excerpt.plan, tolerance)


def window_cells(excerpt: Excerpt, plane: int, window: Shape) -> list[Place]:
    """The cells that should reach an output: its winner, or all that it sums."""
    if excerpt.plan.selects:
        winner = excerpt.winners[(plane, *window)]
        return [] if winner < 0 else [(plane, _unravel(winner, excerpt.x))]
    return [(plane, cell) for cell in itertools.product(*_box(excerpt, window))]


def selected_cell(excerpt: Excerpt, plane: int, window: Shape) -> list[Place] | None:
    """The one cell that holds a wrong maximum, looking in its window, then in its plane, then in the others."""
    box = np.ix_(*(np.array(cells, int) for cells in _box(excerpt, window)))
    holds = excerpt.x == excerpt.actual[(plane, *window)]
    in_plane, in_window = np.zeros_like(holds), np.zeros_like(holds)
    in_plane[plane], in_window[plane][box] = holds[plane], holds[plane][box]
    nearest = np.argwhere(next((marks for marks in (in_window, in_plane) if marks.any()), holds))
    return [(int(nearest[0][0]), tuple(nearest[0][1:].tolist()))] if len(nearest) == 1 else None


def indexed_cell(excerpt: Excerpt, plane: int, window: Shape) -> list[Place] | None:
    """The cell of its own plane that an index names, under the request's rule."""
    index, pooled = int(excerpt.actual[(plane, *window)]), excerpt.pooled
    assert isinstance(pooled, Extremes)
    if index == -1:
        return []
    if pooled.plan.rules.index != "window":
        places = np.flatnonzero(_cell_indices(excerpt, plane) == index)
        return [(plane, _unravel(places[0], excerpt.x))] if len(places) else None
    ranks = np.unravel_index(index % pooled.plan.index_range, [axis.kernel for axis in pooled.plan.volume])
    cell = [cells[rank : rank + 1] for cells, rank in zip(_box(excerpt, window), ranks, strict=True)]
    return [(plane, tuple(r[0] for r in cell))] if all(cell) and 0 <= index < pooled.plan.index_range else None


def _cell_indices(excerpt: Excerpt, plane: int) -> Array:
    pooled, sizes = excerpt.pooled, excerpt.x.shape[1:]
    assert isinstance(pooled, Extremes)
    place = np.arange(math.prod(sizes)).reshape(sizes, order="F" if pooled.plan.rules.index == "column" else "C")
    outer, channel = divmod(plane, pooled.plan.channels)
    return pooled.index_of(np.array(excerpt.piece.cells[0][outer]), np.array(channel), place)


def summed_cells(excerpt: Excerpt, plane: int, window: Shape) -> list[Place] | None:
    """The cells of another window whose right result this is, or of a box near its own that gives it."""
    summation, value = summation_of(excerpt), excerpt.actual[(plane, *window)]
    if value == 0 or not np.isfinite(value):
        return None
    twins = np.argwhere(np.abs(excerpt.expected - float(value)) <= summation.tolerance)
    if len(twins) == 1 and excerpt.bits >= math.log2(excerpt.expected.size) + _SPARE_BITS:
        return window_cells(excerpt, int(twins[0][0]), tuple(twins[0][1:].tolist()))
    alike = [other for other in np.flatnonzero(np.moveaxis(excerpt.wrong, 0, -1)[window])[:4] if other != plane]
    divisors: tuple[Divisor, ...] = (float(excerpt.divisors[window]), "count")
    for planes in ([plane, *alike], [plane]):
        terms, results = summation.terms(excerpt.x[planes]), excerpt.actual[(planes, *window)]
        for radius, divisor in itertools.product((1, 3), divisors):
            sides = zip(_box(excerpt, window), excerpt.plan.volume, strict=True)
            candidates = [ranges_near(cells, axis.size, radius, (axis.dilation, 1)) for cells, axis in sides]
            is_telling = len(planes) * excerpt.bits >= math.log2(math.prod(map(len, candidates)) or 1) + _SPARE_BITS
            if is_telling and (solved := solve_box(summation, terms, results, candidates, divisor)):
                return [(plane, cell) for cell in itertools.product(*solved[0])]
    return None


def windows_over(excerpt: Excerpt, cell: Shape) -> list[Shape]:
    along = (
        [window for window in axis.windows_over(range(at, at + 1)) if at in ranges[window]]
        for axis, ranges, at in zip(excerpt.plan.volume, excerpt.ranges, cell, strict=True)
    )
    return list(itertools.product(*along))


def sending_windows(excerpt: Excerpt, plane: int, cell: Shape) -> list[Place]:
    """The windows whose gradient should reach a cell."""
    windows = windows_over(excerpt, cell)
    if excerpt.plan.selects and excerpt.plan.rules.one_winner:
        place = np.ravel_multi_index(cell, excerpt.x.shape[1:])
        windows = [window for window in windows if excerpt.winners[(plane, *window)] == place]
    elif excerpt.plan.selects:
        best = excerpt.x[plane].flat
        windows = [w for w in windows if best[excerpt.winners[(plane, *w)]] == excerpt.x[(plane, *cell)]]
    return [(plane, window) for window in windows]


def gradient_sources(excerpt: Excerpt, plane: int, cell: Shape) -> list[Place] | None:
    """The windows whose shares add up to a cell's gradient: some of those over it, or one or two from elsewhere."""
    value = float(excerpt.actual[(plane, *cell)])
    if value == 0:
        return []
    if excerpt.plan.kind == "lp" or excerpt.judge.gradient.accumulate:
        return None
    shares, roundoff = excerpt.dy / excerpt.divisors, 4 * excerpt.plan.element.roundoff
    printed = float(excerpt.bound[(plane, *cell)])

    def only_match(sums: Array, magnitudes: Array) -> Shape | None:
        matches = np.argwhere(np.abs(sums - value) <= roundoff * magnitudes + printed)
        is_telling = excerpt.bits >= math.log2(sums.size) + _SPARE_BITS / 2
        return tuple(matches[0].tolist()) if len(matches) == 1 and is_telling else None

    sending, right = sending_windows(excerpt, plane, cell), float(excerpt.expected[(plane, *cell)])
    over = [(plane, window) for window in windows_over(excerpt, cell)]
    for windows, besides in ((sending, []), (over, []), (sending, sending)):  # some are lost, stray, or sent twice
        if 0 < len(windows) <= _MAX_SUBSET:
            subsets = np.arange(2 ** len(windows))[:, None] >> np.arange(len(windows)) & 1
            amounts, base = np.array([shares[plane][window] for _, window in windows]), right if besides else 0.0
            if match := only_match(base + subsets @ amounts, abs(base) + subsets @ np.abs(amounts)):
                return [*besides, *itertools.compress(windows, subsets[match])]
    own = shares[plane].reshape(-1)
    if match := only_match(own, np.abs(own)):
        return [(plane, _unravel(match[0], shares))]
    if (match := only_match(own + right, np.abs(own) + abs(right))) and right:
        return [*sending, (plane, _unravel(match[0], shares))]
    if match := only_match(shares, np.abs(shares)):
        return [(match[0], match[1:])]
    if own.size <= _MAX_PAIRED:
        pairs = np.where(np.tri(own.size, k=-1, dtype=bool), np.add.outer(own, own), np.nan)
        if match := only_match(pairs, np.add.outer(np.abs(own), np.abs(own))):
            return [(plane, _unravel(window, shares)) for window in sorted(match)]
    return None


def _box(excerpt: Excerpt, window: Shape) -> list[range]:
    return [ranges[number] for ranges, number in zip(excerpt.ranges, window, strict=True)]


def _unravel(flat: int, planes: Array) -> Shape:
    return tuple(int(at) for at in np.unravel_index(flat, planes.shape[1:]))
