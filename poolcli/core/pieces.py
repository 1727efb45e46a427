"""Cuts a job into pieces that fit in memory: groups of planes, or overlapping bands of one plane."""

import itertools
import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

from poolcli.core.dtypes import Shape
from poolcli.core.plan import Axis, Plan

Box: TypeAlias = tuple[range, ...]  # planes, depth, height, width

# Backward repeats the work on one slice of a band once per slice under a window; beyond this it keeps slices whole.
_MAX_REPEATS = 16


@dataclass(frozen=True)
class Piece:
    """Some windows and every cell under them. `owned` is the part of the result that it settles."""

    cells: Box
    windows: Box
    owned: Box

    @property
    def crop(self) -> tuple[slice, ...]:
        """Where the owned cells lie among the cells of a backward piece."""
        return tuple(
            slice(own.start - held.start, own.stop - held.start)
            for own, held in zip(self.owned, self.cells, strict=True)
        )


@dataclass(frozen=True)
class Budget:
    """A piece may cost `elements`: one for each cell and `per_window` for each window."""

    elements: int
    per_window: int = 1


def all_cells(plan: Plan) -> Box:
    return (range(plan.planes), *(range(axis.size) for axis in plan.volume))


def all_windows(plan: Plan) -> Box:
    return (range(plan.planes), *(range(axis.out) for axis in plan.volume))


def block_shape(plan: Plan, box: Box) -> Shape:
    return (*map(len, box), plan.channels)


def whole(plan: Plan) -> Piece:
    return Piece(all_cells(plan), all_windows(plan), all_windows(plan))


def forward_piece(plan: Plan, windows: Box) -> Piece:
    cells = (_needed(axis, part) for axis, part in zip(plan.volume, windows[1:], strict=True))
    return Piece((windows[0], *cells), windows, windows)


def backward_piece(plan: Plan, owned: Box) -> Piece:
    cells, windows = [owned[0]], [owned[0]]
    for axis, part in zip(plan.volume, owned[1:], strict=True):
        over = range(axis.out) if len(part) == axis.size else axis.windows_over(part)
        under = (over and axis.cells_under(over)) or part
        windows.append(over)
        cells.append(range(min(part.start, under.start), max(part.stop, under.stop)))
    return Piece(tuple(cells), tuple(windows), owned)


def is_one(plan: Plan, budget: Budget) -> bool:
    """Whether the job is exactly one piece, in either direction."""
    return 0 < math.prod(plan.input_shape) + math.prod(plan.output_shape) * budget.per_window <= budget.elements


def split(plan: Plan, budget: Budget, backward: bool) -> Iterator[Piece]:
    """Pieces whose owned parts follow one another in the result's C order."""
    if plan.planes == 0 or plan.channels == 0:
        return
    entire = _entire(plan, backward)
    if is_one(plan, budget):
        yield entire
        return
    result, make = entire.owned, backward_piece if backward else forward_piece

    def cost(level: int, count: int) -> int:
        counts = [1] * level + [count] + [len(part) for part in result[level + 1 :]]
        middle = tuple(part[(len(part) - n) // 2 :][:n] for part, n in zip(result, counts, strict=True))
        return _cost(plan, make(plan, middle), budget)

    for level, part in enumerate(result):
        count = bisect_right(range(1, len(part) + 1), budget.elements, key=lambda n: cost(level, n))
        reach = plan.volume[level - 1].span if level and backward else 1
        if count or level == 3 or reach > _MAX_REPEATS:
            break
    count = max(count, reach)
    for outer in itertools.product(*result[:level]):
        for start in range(0, len(part), count):
            singles = (range(at, at + 1) for at in outer)
            yield make(plan, (*singles, part[start : start + count], *result[level + 1 :]))


@lru_cache(maxsize=256)
def _entire(plan: Plan, backward: bool) -> Piece:
    return backward_piece(plan, all_cells(plan)) if backward else forward_piece(plan, all_windows(plan))


def _cost(plan: Plan, piece: Piece, budget: Budget) -> int:
    return (_count(piece.cells) + _count(piece.windows) * budget.per_window) * plan.channels


def _count(box: Box) -> int:
    return math.prod(map(len, box))


def _needed(axis: Axis, windows: range) -> range:
    if len(windows) == axis.out:
        return range(axis.size)  # unused cells cost less than a copy that leaves them out
    return axis.cells_under(windows) or range(1)  # windows of pure padding still need a buffer


def widened(plan: Plan, piece: Piece, backward: bool) -> Piece:
    """The same result, with all the cells that its windows could reach if they were moved or folded at the border."""

    def grown(axis: Axis, part: range) -> range:
        beyond = max(axis.lo, (axis.out - 1) * axis.stride + axis.span - axis.lo - axis.size, 0)
        margin = axis.size if axis.may_have_empty_windows else axis.span + beyond
        return range(max(part.start - margin, 0), min(part.stop + margin, axis.size))

    wider = backward_piece(plan, (piece.owned[0], *map(grown, plan.volume, piece.owned[1:]))) if backward else piece
    return Piece((piece.cells[0], *map(grown, plan.volume, wider.cells[1:])), wider.windows, piece.owned)
