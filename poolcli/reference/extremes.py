"""Max and min pooling, by definition. Selection involves no arithmetic, so it is exact in every dtype."""

from functools import cached_property

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array
from poolcli.core.pieces import Piece
from poolcli.core.plan import Plan
from poolcli.core.tasks import stray_index
from poolcli.reference.overrides import NO_OVERRIDES, Overrides
from poolcli.reference.windows import Windows, windows_of


class Extremes:
    """`y`, `dy` and indices are (plane, window, channel)."""

    def __init__(
        self, plan: Plan, piece: Piece, x: Array, windows: Windows | None = None, overrides: Overrides = NO_OVERRIDES
    ) -> None:
        self.plan, self.piece, self.windows = plan, piece, windows or windows_of(plan, piece)
        self.worst, self._overrides = _limit(plan, "inf"), overrides
        self.cells = overrides.cells(self.windows, self.windows.gather(dtypes.numbers(x), self.worst))

    @cached_property
    def begins_from_zero(self) -> Array:
        rules, windows = self.plan.rules, self.windows
        touches_padding = windows.count("real") < windows.count("taps")
        by_pad = (touches_padding & (rules.pad != "ignore")) | (windows.on_rim & (rules.pad == "rim"))
        from_zero: Array = by_pad | (rules.start == "zero")
        return from_zero

    @cached_property
    def y(self) -> Array:
        rules = self.plan.rules
        keeps_nan, skips_nan = (np.maximum, np.fmax) if self.plan.kind == "max" else (np.minimum, np.fmin)
        better = keeps_nan if rules.nan_wins else skips_nan
        start = np.array(_limit(self.plan, rules.start), self.cells.dtype)
        begin = np.where(self.begins_from_zero, np.zeros_like(start), start)
        y: Array = better(begin, better.reduce(self.cells, axis=1))
        if rules.nan == "first":
            from_first_cell = ~self.begins_from_zero & (self.windows.count("real") > 0)
            y = np.where(from_first_cell, keeps_nan(self.cells[:, 0], skips_nan.reduce(self.cells, axis=1)), y)
        return self._overrides.y(self.windows, y)

    @property
    def output(self) -> Array:
        return self.y if self.plan.clamp is None else np.clip(self.y, *np.array(self.plan.clamp, self.y.dtype))

    @cached_property
    def hits(self) -> Array:
        hits: Array = (self.cells == self.y[:, None]) & self.windows.exists
        if self.plan.rules.nan_wins and np.isnan(self.y).any():
            hits |= _only(np.isnan(self.cells), "last")
        return self._overrides.hits(self.windows, hits)

    def tap_indices(self) -> Array:
        """The index that each tap would have as the winner."""
        plane, rule = np.array(self.piece.cells[0])[:, None, None, None], self.plan.rules.index
        counted = {"window": "place_in_window", "column": "place_by_columns"}.get(rule, "place_in_plane")
        place = getattr(self.windows, counted)[:, :, None]
        return np.broadcast_to(self.index_of(plane, np.arange(self.plan.channels), place), self.cells.shape)

    def index_of(self, plane: Array, channel: Array, place: Array) -> Array:
        """The index of a cell whose `place` is counted as the rule counts within a plane."""
        plan, rule = self.plan, self.plan.rules.index
        plane_size = np.prod([axis.size for axis in plan.axes])
        if rule in ("tensor", "column"):
            place = (plane * plan.channels + channel) * plane_size + place
        elif rule == "sample":
            place = (plane % plan.planes_per_sample * plane_size + place) * plan.channels + channel
        elif rule == "stored":
            place = (plane * plane_size + place) * plan.channels + channel
        return place

    def winners(self, ties: str) -> Array:
        """One hit of each window that has any."""
        if ties != "column":
            return _only(self.hits, "last" if ties == "last" else "first")
        order = np.where(self.hits, self.windows.place_by_columns[:, :, None], np.iinfo(np.int64).max)
        winners: Array = self.hits & (order == order.min(axis=1, keepdims=True))
        return winners

    def indices(self) -> Array:
        indices = np.where(self.winners(self.plan.rules.ties), self.tap_indices(), -1).max(axis=1)
        return self._overrides.indices(self.windows, indices)

    def named_by(self, indices: Array) -> Array:
        """The tap that each index names, if it names one of its own window."""
        named: Array = (self.tap_indices() == indices[:, None]) & self.windows.exists
        return named

    def takers(self, indices: Array | None = None) -> Array:
        """The taps that receive gradient."""
        if indices is None:
            return self.winners(self.plan.rules.ties) if self.plan.rules.one_winner else self.hits
        named = self.named_by(indices)
        if ((indices != -1) & ~named.any(axis=1)).any():
            raise stray_index(self.plan.rules.index)
        return named

    def gradients(self, dy: Array, indices: Array | None = None) -> Array:
        """What each tap adds to its cell."""
        takers = self.takers(indices)
        if self.plan.rules.ties == "split":
            dy = dy / np.maximum(takers.sum(axis=1), 1)
        return np.where(takers, dy[:, None], 0.0)

    def overwriting_mask(self) -> Array:
        """Windows are visited in order, so a cell shows its last overwrite and the hits after it."""
        windows, hits = self.windows, self.hits
        overwrites = np.broadcast_to(windows.on_rim, hits.shape)
        if self.plan.rules.mask == "first-hit":
            visited = hits.cumsum(axis=1) - hits == 0
            hits = hits & visited
            overwrites = (overwrites & visited) | hits
        turn = np.arange(hits.shape[2])[:, None]
        last_overwrite = windows.scatter(np.where(overwrites, turn, -1), np.maximum, -1)
        return windows.scatter(hits & (turn >= windows.gather(last_overwrite, 0)))


def _limit(plan: Plan, start: str) -> float:
    element = plan.element
    lowest, largest = (-np.inf, np.inf) if element.is_float and start != "finite" else (element.lowest, element.largest)
    return lowest if plan.kind == "max" else largest


def _only(marks: Array, which: str) -> Array:
    """Keeps the first or the last marked tap of each window."""
    taps = marks.shape[1]
    rank = np.arange(1, taps + 1, dtype=np.min_scalar_type(taps))[:, None, None]
    ranks = marks * (rank if which == "last" else rank[::-1])
    only: Array = marks & (ranks == ranks.max(axis=1, keepdims=True))
    return only
