"""Integer averages, by definition: an exact sum, one scaling and one rounding."""

from functools import cached_property

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.reference.sums import Sums

_SAFE = 2**62  # larger numbers are worked with as Python's integers


class Requantised(Sums):
    def _gathered(self) -> Array:
        """Codes less the zero point, which is what a counted pad stands for."""
        x, (zero_point, _) = self._x, self.plan.zero_points
        largest = max(-int(x.min()), int(x.max())) + abs(zero_point)
        return self.windows.gather(x.astype(np.int64 if largest * self.plan.taps < _SAFE else object) - zero_point, 0)

    @cached_property
    def y(self) -> Array:
        """Before it saturates."""
        rules, (_, zero_point) = self.plan.rules, self.plan.zero_points
        early = zero_point if rules.zero_point == "before" else 0
        if rules.scales_in_floats:
            value = np.clip(self._in_floats() + np.float32(early), -(2.0**40), 2.0**40).astype(np.float64)
            whole = np.floor(value)
            rounded = _rounded(whole.astype(np.int64), value - whole, np.ones(()), rules.round)
        else:
            top, bottom = self._fraction()
            rounded = _rounded(top // bottom + early, top % bottom, bottom, rules.round)
        return self._overrides.y(self.windows, rounded + (zero_point - early))

    @property
    def output(self) -> Array:
        low, high = self.plan.bounds
        y = self.y.astype(object) if high > np.iinfo(np.int64).max else self.y
        return np.asarray(np.minimum(np.maximum(y, low), high)).astype(self.plan.element.dtype)

    @property
    def unrounded(self) -> Array:
        """The true value in the output's codes, to float64's precision."""
        mean = self.total.astype(np.float64) / self.divisor
        return np.asarray(mean * float(self.plan.quantisation.ratio) + self.plan.zero_points[1])

    def _fraction(self) -> tuple[Array, Array]:
        """The scaled sum, over a positive denominator."""
        counts = np.abs(self.divisor).astype(np.int64)
        if self.plan.rules.scaling == "multiplier":
            shift = np.frexp(counts - 1)[1].astype(np.int64)  # ceil(log2 n)
            factor, bottom = ((2**30 + 1) << shift) // counts, 1 << (30 + shift)
        else:
            ratio = self.plan.quantisation.ratio
            factor, bottom = np.array([[ratio.numerator]]), counts.astype(object) * ratio.denominator
        largest = max(int(np.abs(self.total).max()) * int(factor.max()), int(bottom.max()))
        kind = np.int64 if largest < _SAFE else object
        signed = factor * np.sign(self.divisor).astype(np.int64)
        return self.total.astype(kind) * signed.astype(kind), bottom.astype(kind)

    def _in_floats(self) -> Array:
        """Every step rounds to float32."""
        plan, one = self.plan, np.float32(1)
        scale, output_scale = np.float32(plan.quantisation.scale), np.float32(plan.quantisation.output_scale)
        count = self.divisor.astype(np.float32)
        if plan.rules.scaling == "dequantise":
            total = np.add.accumulate(scale * self.cells.astype(np.float32), axis=1)[:, -1]
            return np.asarray(np.nan_to_num(total / count / output_scale))
        factor = scale / (output_scale * count) if plan.rules.scaling == "ratio" else one / count
        if plan.rules.scaling == "reciprocal-by-axis" and plan.divisor is None:
            factor = np.ones_like(count)
            for sizes in self.windows.count_by_axis(self.counts):
                factor = factor / np.maximum(sizes, 1).astype(np.float32)
        return np.asarray(self.total.astype(np.float32) * factor)


def _rounded(floor: Array, rest: Array, unit: Array, rule: str) -> Array:
    """The number is floor + rest / unit."""
    if rule == "floor":
        return floor
    if rule == "toward-zero":
        return np.asarray(floor + ((rest > 0) & (floor < 0)))
    tie_goes_up = {"half-up": True, "half-away": floor >= 0, "half-even": floor % 2 == 1}[rule]
    return np.asarray(floor + ((2 * rest > unit) | ((2 * rest == unit) & tie_goes_up)))
