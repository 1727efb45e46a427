"""Average, sum and lp pooling, by definition, in float64."""

from functools import cached_property

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array
from poolcli.core.pieces import Piece
from poolcli.core.plan import Plan
from poolcli.reference.overrides import NO_OVERRIDES, Overrides
from poolcli.reference.windows import Windows, windows_of


class Sums:
    """`y` and `dy` are (plane, window, channel)."""

    def __init__(
        self, plan: Plan, piece: Piece, x: Array, windows: Windows | None = None, overrides: Overrides = NO_OVERRIDES
    ) -> None:
        self.plan, self.windows, self._x = plan, windows or windows_of(plan, piece), x
        self._overrides = overrides

    @cached_property
    def cells(self) -> Array:
        return self._overrides.cells(self.windows, self._gathered())

    def _gathered(self) -> Array:
        return self.windows.gather(dtypes.numbers(self._x).astype(np.float64), 0.0)

    @cached_property
    def terms(self) -> Array:
        if self.plan.kind != "lp":
            return self.cells
        terms: Array = (np.abs(self.cells) if self.plan.rules.lp == "abs" else self.cells) ** self.plan.power
        return terms

    @cached_property
    def divisor(self) -> Array:
        """What each window's sum is divided by, as (window, 1)."""
        return self._overrides.divisor(self.windows, self._divisor_by_rule())

    def _divisor_by_rule(self) -> Array:
        plan, count = self.plan, self.windows.count
        real = np.maximum(count("real"), 1)
        if plan.kind == "avg" and plan.divisor is None:
            return np.maximum(count(self.counts), 1)
        if plan.kind == "lp" and plan.rules.lp == "scaled":
            return real / count("taps")
        return np.full_like(real, plan.divisor or 1)

    @property
    def counts(self) -> str:
        """What the divisor counts, as `Windows.count` calls it."""
        return {"kernel": "taps", "padded": "padded", "real": "real"}[self.plan.rules.divisor]

    def finish(self, total: Array) -> Array:
        """The outputs that these window sums give."""
        mean: Array = total / self.divisor
        power = self.plan.power
        if self.plan.kind == "avg" and self.plan.rules.empty == "nan" and self.plan.divisor is None:
            return np.where(self.windows.count(self.counts) == 0, np.nan, mean)
        if self.plan.kind != "lp" or power == 1:
            return mean
        root: Array = np.abs(mean) ** (1 / power)
        keeps_sign = self.plan.rules.lp == "signed" and power % 2 == 1
        # As pow has it, minus infinity is the one negative number with a root.
        return np.where(mean < 0, -root if keeps_sign else np.where(np.isinf(mean), root, np.nan), root)

    @cached_property
    def total(self) -> Array:
        return self._overrides.total(self.windows, self.terms.sum(axis=1))

    @cached_property
    def magnitude(self) -> Array:
        magnitude: Array = np.abs(self.terms).sum(axis=1)
        return magnitude

    @cached_property
    def y(self) -> Array:
        return self._overrides.y(self.windows, self.finish(self.total))

    @property
    def output(self) -> Array:
        return self.y if self.plan.clamp is None else np.clip(self.y, *self.plan.clamp)

    def gradients(self, dy: Array) -> Array:
        """What each tap adds to its cell."""
        share = (dy / self.divisor)[:, None]
        if self.plan.kind == "lp":
            share = share * self.slopes(self.y)
        return np.where(self.windows.exists, share, 0.0)

    def slopes(self, y: Array) -> Array:
        """The derivative of the lp norm `y` by each of its cells, before the divisor."""
        cells, exponent = self.cells, self.plan.power - 1
        if self.plan.rules.lp == "plain":
            return np.asarray((cells / y[:, None]) ** exponent)
        rise = np.sign(cells) * np.abs(cells) ** exponent if self.plan.rules.lp == "abs" else cells**exponent
        return np.where((y == 0)[:, None] & (exponent > 0), 0.0, rise / y[:, None] ** exponent)
