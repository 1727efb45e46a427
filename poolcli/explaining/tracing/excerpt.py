"""A few whole planes of a wrong tensor, with their input, small enough to be searched freely."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poolcli.core import dtypes, pieces
from poolcli.core.dtypes import Array, Shape
from poolcli.core.pieces import Piece
from poolcli.core.plan import Axis, Plan
from poolcli.core.tasks import RESULTS
from poolcli.explaining.bits import value_bits
from poolcli.judging.blocks import Pooled
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Comparison
from poolcli.reference.backend import pooling
from poolcli.reference.extremes import Extremes
from poolcli.reference.sums import Sums
from poolcli.reference.windows import AxisWindows

_EXCERPT_WORK = 2**17  # cells and taps, unless one plane has more
_MAX_PLANE_WORK = 2**23  # beyond which nothing is traced
_PIECE_WORK = 2**20


@dataclass(frozen=True, eq=False)
class Excerpt:
    """Arrays are (plane, depth, height, width) in either layout: each channel counts as a plane of its own."""

    judge: Judge
    plan: Plan
    name: str
    piece: Piece
    actual: Array
    expected: Array
    bound: Array
    wrong: Array

    @classmethod
    def of(cls, judge: Judge, plan: Plan, name: str, offset: int = 0) -> "Excerpt | None":
        """The planes around the element at this flat offset, or None if one plane is too large."""
        if _plane_work(plan) > _MAX_PLANE_WORK or not judge.fits(plan, name):
            return None
        count = min(max(_EXCERPT_WORK // _plane_work(plan), 1), plan.planes)
        first = min(offset * plan.planes // math.prod(RESULTS[name].shape(plan)), plan.planes - count)
        return cls._of_piece(judge, plan, name, _whole_planes(plan, name, range(first, first + count)))

    @classmethod
    def all(cls, judge: Judge, plan: Plan, name: str) -> Iterator["Excerpt"]:
        return (cls._of_piece(judge, plan, name, piece) for piece in in_whole_planes(plan, name))

    @classmethod
    def _of_piece(cls, judge: Judge, plan: Plan, name: str, piece: Piece) -> "Excerpt":
        found = replace(judge, answers={}, thorough=False).compare(plan, name, piece)
        arrays = (found.actual, found.expected, found.bound, found.wrong(plan.element))
        return cls(judge, plan, name, piece, *(by_plane(np.broadcast_to(a, found.actual.shape)) for a in arrays))

    @cached_property
    def block(self) -> Array:
        """The cells, as the reference takes them."""
        return self.judge.x.block(self.plan, self.piece.cells)

    @cached_property
    def x(self) -> Array:
        return by_plane(dtypes.numbers(self.block))

    @cached_property
    def pooled(self) -> Pooled:
        return pooling(self.plan, self.piece, self.block)

    @cached_property
    def dy(self) -> Array:
        block = self.judge.gradient.dy_block(self.plan, self.piece, lambda: self.pooled.y)
        return by_plane(dtypes.numbers(block)).astype(np.float64)

    @cached_property
    def divisors(self) -> Array:
        """What each window is divided by, as (depth, height, width)."""
        counts = [axis.out for axis in self.plan.volume]
        return self.pooled.divisor.reshape(counts) if isinstance(self.pooled, Sums) else np.ones(counts)

    @cached_property
    def winners(self) -> Array:
        """The flat place in its plane of each window's right winner, or -1."""
        assert isinstance(self.pooled, Extremes)
        taps = self.pooled.winners(self.plan.rules.ties)
        return self.by_window(np.where(taps, self.pooled.windows.place_in_plane[:, :, None], -1).max(axis=1))

    @cached_property
    def ranges(self) -> list[list[range]]:
        """The real cells of each window, for each of the three axes."""
        return [window_ranges(axis) for axis in self.plan.volume]

    def by_window(self, values: Array) -> Array:
        """One of the reference's (plane, window, channel) arrays, arranged like this excerpt's."""
        return by_plane(values.reshape(pieces.block_shape(self.plan, self.piece.windows)))

    def in_c_order(self, values: Array) -> Array:
        """One of this excerpt's arrays, arranged like its part of the user's tensor."""
        return np.moveaxis(values.reshape(-1, self.plan.channels, *values.shape[1:]), 1, -1)

    def positions(self, planes: Array, places: Sequence[Array]) -> Array:
        """The coordinates in the user's tensor of places in these planes, along a new last axis."""
        outer, channel = np.divmod(planes, self.plan.channels)
        leading = unravelled(np.asarray(outer + self.piece.owned[0].start), self.plan.leading)
        trailing = (channel,) if self.plan.trailing else ()
        return np.stack([*leading, *places[3 - len(self.plan.axes) :], *trailing], axis=-1)

    def position(self, plane: int, place: Shape) -> Shape:
        return tuple(self.positions(np.array(plane), list(np.array(place))).tolist())

    @cached_property
    def window_positions(self) -> Array:
        grid = np.indices(self.winners.shape)
        return self.positions(grid[0], list(grid[1:]))

    @cached_property
    def winner_positions(self) -> Array:
        """The coordinates in x of each window's right winner."""
        places = unravelled(np.maximum(self.winners, 0), self.x.shape[1:])
        return self.positions(np.indices(self.winners.shape)[0], places)

    @cached_property
    def winner_taps(self) -> Array:
        """Each winner's tap within its kernel, padding included, along each pooled axis; 0 along the others."""
        taps = np.zeros_like(self.winner_positions)
        for number, axis in enumerate(self.plan.axes, len(self.plan.leading)):
            starts = AxisWindows(axis, range(axis.out)).start[self.window_positions[..., number]]
            taps[..., number] = (self.winner_positions[..., number] - starts) // axis.dilation
        return taps

    def some_wrong(self, count: int) -> list[tuple[int, Shape]]:
        """The planes and places of wrong elements from all over the excerpt."""
        offsets = spread(np.flatnonzero(self.wrong), count)
        found = np.transpose(np.unravel_index(offsets, self.wrong.shape)).tolist()
        return [(plane, tuple(place)) for plane, *place in found]

    @cached_property
    def bits(self) -> float:
        """What it is worth to give one wrong value exactly."""
        places = spread(np.flatnonzero(self.wrong), 16)
        wrong = Comparison(*(array.flat[places] for array in (self.actual, self.expected, self.bound)))
        return value_bits(self.plan, self.name, wrong, (self.dy if self.name == "dx" else self.x).flat[:4096])


def unravelled(flat: Array, shape: Shape) -> list[Array]:
    """As `np.unravel_index`, which in some versions of NumPy is wrong for a large array whose last axis has size 1."""
    return [at.reshape(flat.shape) for at in np.unravel_index(flat.reshape(-1), shape)] if shape else []


def by_plane(block: Array) -> Array:
    """A (plane, depth, height, width, channel) block with its channels among its planes."""
    return np.moveaxis(block, -1, 1).reshape(-1, *block.shape[1:-1])


def window_ranges(axis: Axis) -> list[range]:
    windows = AxisWindows(axis, range(axis.out))
    ends = zip(windows.first.tolist(), windows.real.tolist(), strict=True)
    return [range(first, first + (count - 1) * axis.dilation + 1, axis.dilation) for first, count in ends]


def spread(items: Array, count: int) -> Array:
    """At most `count` of the items, evenly spaced, with the first and the last."""
    return items if len(items) <= count else items[np.linspace(0, len(items) - 1, count).astype(int)]


def in_whole_planes(plan: Plan, name: str) -> Iterator[Piece]:
    """Pieces in which a faulty window may reach any cell of its plane."""
    step = max(_PIECE_WORK // _plane_work(plan), 1)
    return (_whole_planes(plan, name, range(plan.planes)[at : at + step]) for at in range(0, plan.planes, step))


def _whole_planes(plan: Plan, name: str, planes: range) -> Piece:
    cells, windows = ((planes, *box[1:]) for box in (pieces.all_cells(plan), pieces.all_windows(plan)))
    return Piece(cells, windows, cells if name == "dx" else windows)


def _plane_work(plan: Plan) -> int:
    cells, windows = (math.prod(getattr(axis, what) for axis in plan.axes) for what in ("size", "out"))
    return (cells + windows * plan.taps) * plan.channels
