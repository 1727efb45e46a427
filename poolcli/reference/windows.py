"""Lays every window of a piece out as an explicit list of its real cells.

Windows are worked out for each axis alone, and then crossed. A kernel of 3 with stride 2 and padding 1 on 4 cells has
the windows (0, 1) and (1, 2, 3). They are kept as one table, `place` = [[0, 1], [1, 2], [2, 3]], with a column for each
window, and `exists` says that the first window has no third cell. Pooling is then one `take` and one reduction.
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache, reduce
from typing import Any

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.core.pieces import Box, Piece
from poolcli.core.plan import UNPOOLED, Axis, Plan


class AxisWindows:
    """Counts for each window along one axis, and the places of its real cells as (cell, window)."""

    def __init__(self, axis: Axis, windows: range) -> None:
        number = np.arange(windows.start, windows.stop)
        if axis.adaptive:
            start = number * axis.size // axis.out
            self.taps = -(-(number + 1) * axis.size // axis.out) - start
        else:
            start = number * axis.stride - axis.lo
            self.taps = np.full_like(number, axis.kernel)

        def taps_before(place: int) -> Array:
            counts: Array = np.minimum(np.maximum(-((start - place) // axis.dilation), 0), self.taps)
            return counts

        self.start, skipped = start, taps_before(0)
        self.real = taps_before(axis.size) - skipped
        self.padded = taps_before(axis.size + axis.hi)
        self.on_rim = (number < axis.lo) | (number >= axis.out - axis.hi)
        self.first = start + skipped * axis.dilation
        rank = np.arange(max(1, self.real.max()))[:, None]
        self.place = self.first + rank * axis.dilation
        self.exists = rank < self.real

    def move(self, place: Array, exists: Array) -> "AxisWindows":
        """Puts the windows on other cells, as a faulty program does. Both tables are (cell, window)."""
        self.place, self.exists, self.real = place, exists, exists.sum(axis=0)
        return self


_UNPOOLED_WINDOWS = AxisWindows(UNPOOLED, range(1))


def _laid(axis: Axis, windows: range) -> AxisWindows:
    return _UNPOOLED_WINDOWS if axis == UNPOOLED else AxisWindows(axis, windows)


class Windows:
    """Gathered arrays are (plane, tap, window, channel); taps and windows are flat, in row-major order.

    A window with fewer real cells than others points its spare taps at one extra, imaginary cell.
    """

    def __init__(
        self,
        volume: tuple[Axis, ...],
        cells: Box,
        windows: Box,
        lay: Callable[[Axis, range], AxisWindows] | None = None,
    ) -> None:
        self._volume, self._held = volume, cells
        self.axes = [(lay or _laid)(axis, part) for axis, part in zip(volume, windows, strict=True)]
        self.cell_count = math.prod(map(len, cells))
        self.exists = _combine(np.logical_and, [axis.exists for axis in self.axes])[:, :, None]
        offsets = [axis.place - part.start for axis, part in zip(self.axes, cells, strict=True)]
        self._cell = np.where(self.exists[:, :, 0], _flat(offsets, [len(part) for part in cells]), self.cell_count)

    def drop(self, tap: Sequence[int]) -> None:
        """Leaves out the tap with this number along each axis, padding included."""
        dropped = self.place_in_kernel == np.ravel_multi_index(tap, [axis.kernel for axis in self._volume])
        self.exists = self.exists & ~dropped[:, :, None]
        self._cell = np.where(dropped, self.cell_count, self._cell)

    def count(self, what: str) -> Array:
        """Per window, as (window, 1): its "taps", its "padded" taps or its "real" cells."""
        return _combine(np.multiply, [getattr(axis, what)[None].astype(np.float64) for axis in self.axes]).T

    def count_by_axis(self, what: str) -> list[Array]:
        """The three factors of `count`."""
        grids = np.meshgrid(*(getattr(axis, what) for axis in self.axes), indexing="ij")
        return [grid.reshape(-1, 1) for grid in grids]

    @cached_property
    def on_rim(self) -> Array:
        return _combine(np.logical_or, [axis.on_rim[None] for axis in self.axes]).T

    @cached_property
    def place_in_plane(self) -> Array:
        return _flat([axis.place for axis in self.axes], [axis.size for axis in self._volume])

    @cached_property
    def place_by_columns(self) -> Array:
        steps = np.cumprod([1, *(axis.size for axis in self._volume[:-1])])
        return _combine(np.add, [axis.place * step for axis, step in zip(self.axes, steps, strict=True)])

    @cached_property
    def place_in_window(self) -> Array:
        ranks = [np.indices(axis.place.shape)[0] for axis in self.axes]
        return _flat(ranks, [axis.kernel for axis in self._volume])

    @cached_property
    def place_in_kernel(self) -> Array:
        """Unlike `place_in_window`, it counts the taps that lie in the padding."""
        taps = [(each.place - each.start) // axis.dilation for each, axis in zip(self.axes, self._volume, strict=True)]
        return _flat(taps, [axis.kernel for axis in self._volume])

    def gather(self, x: Array, spare: Any) -> Array:
        planes, channels = x.shape[0], x.shape[-1]
        cells = np.empty((planes, self.cell_count + 1, channels), x.dtype)
        cells[:, :-1], cells[:, -1] = x.reshape(planes, -1, channels), spare
        return cells.take(self._cell, axis=1)

    def scatter(self, taps: Array, combine: np.ufunc = np.add, start: float = 0.0) -> Array:
        """The reverse of `gather`: every cell combines the taps that lie on it."""
        planes, channels = taps.shape[0], taps.shape[-1]
        cells = np.full((planes, self.cell_count + 1, channels), start, np.float64)
        is_one = planes == channels == 1
        target = self._cell if is_one else np.arange(cells.size).reshape(cells.shape).take(self._cell, axis=1)
        combine.at(cells.reshape(-1), target.reshape(-1), taps.astype(np.float64, copy=False).reshape(-1))
        return cells[:, :-1].reshape(planes, *map(len, self._held), channels)


def windows_of(plan: Plan, piece: Piece) -> Windows:
    return _remembered(plan.volume, piece.cells[1:], piece.windows[1:])


_remembered = lru_cache(maxsize=2)(Windows)


def _combine(operation: np.ufunc, tables: list[Array]) -> Array:
    """Joins per-axis (tap, window) tables into one table over all taps and all windows."""

    def join(outer: Array, inner: Array) -> Array:
        joined: Array = operation(outer[:, None, :, None], inner[None, :, None, :])
        return joined.reshape(len(outer) * len(inner), -1)

    return reduce(join, tables)


def _flat(coordinates: list[Array], sizes: list[int]) -> Array:
    return _combine(np.add, [part * math.prod(sizes[axis + 1 :]) for axis, part in enumerate(coordinates)])
