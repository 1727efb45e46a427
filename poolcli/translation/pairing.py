"""Sets a target's windows beside the source's, one axis at a time, to see whether they hold the same cells.

Between the borders the gap between two rows of windows only grows or only shrinks, so two rows that agree on
every border window and at both ends of the middle agree everywhere. The work follows the padding, not the size:
for kernel 3, stride 1 and padding 1 on a billion cells, only the first three and the last four windows are compared.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.core.plan import Axis, Plan
from poolcli.errors import PoolError
from poolcli.translation.steps import Profile

_MAX_COMPARED = 2**22


class Windows:
    """The windows of an axis that have these `numbers`.

    For each, `start` is the place of its first tap, `taps` their number, and `real` the number inside the input.
    """

    def __init__(self, axis: Axis, numbers: Array) -> None:
        self.axis = axis
        if axis.adaptive:
            exact = numbers.astype(object)  # the products can pass 64 bits
            self.start = (exact * axis.size // axis.out).astype(np.int64)
            self.taps = (-(-(exact + 1) * axis.size // axis.out)).astype(np.int64) - self.start
        else:
            self.start, self.taps = numbers * axis.stride - axis.lo, np.full_like(numbers, axis.kernel)
        self.real = self.within(0, axis.size)[1]
        self.on_rim = (numbers < axis.lo) | (numbers >= axis.out - axis.hi)

    def within(self, begin: int, end: int) -> tuple[Array, Array]:
        """The first tap in this stretch, counted from its beginning, and the number of taps there."""
        skipped = self._before(begin)
        count = np.maximum(self._before(end) - skipped, 0)
        return (self.start + skipped * self.axis.dilation - begin) * (count > 0), count

    def counted(self, divisor_rule: str) -> Array:
        """The taps of each window that an average divides by."""
        if divisor_rule == "padded":
            return self._before(self.axis.size + self.axis.hi)
        return self.real if divisor_rule == "real" else self.taps

    def _before(self, place: int) -> Array:
        """The number of each window's taps that lie before this place."""
        return np.asarray(np.minimum(np.maximum(-((self.start - place) // self.axis.dilation), 0), self.taps))


@dataclass(frozen=True)
class Pairing:
    """A source axis, and a target axis that sees it with cells `added` (or, if negative, removed) on each side.

    `every_window` is for a middle that is not uniform, as when an adaptive average must become a sum.
    """

    source_axis: Axis
    target_axis: Axis
    added: tuple[int, int]
    every_window: bool

    @cached_property
    def numbers(self) -> Array:
        """The windows that are compared."""
        out, (lo, hi) = self.source_axis.out, self.added
        # A rim is as many windows wide as the padding is cells, which bounds those that touch the padding too.
        head = 2 + max(self.source_axis.lo, self.target_axis.lo + abs(lo))
        tail = 3 + max(self.source_axis.hi, self.target_axis.hi + abs(hi))
        whole = self.every_window or head + tail >= out
        if (out if whole else head + tail) > _MAX_COMPARED:
            raise PoolError(f"over {_MAX_COMPARED} windows of one axis differ in size; check the kernel and the sizes")
        return np.arange(out) if whole else np.concatenate([np.arange(head), np.arange(out - tail, out)])

    @cached_property
    def source(self) -> Windows:
        return Windows(self.source_axis, self.numbers)

    @cached_property
    def target(self) -> Windows:
        return Windows(self.target_axis, self.numbers)

    @cached_property
    def same_cells(self) -> bool:
        """Whether each of the source's windows has the same input cells as the target's of its number."""
        source, target, (lo, hi) = self.source_axis, self.target_axis, self.added
        if target.adaptive:
            return source == target
        if target.out < source.out:
            return False
        first, count = self.source.within(0, source.size)
        own_first, own_count = self.target.within(max(lo, 0), target.size - max(hi, 0))
        same_first = (own_first + max(-lo, 0) == first) | (count == 0)
        same_step = source.dilation == target.dilation or count.max() < 2
        return bool(same_step and (own_count == count).all() and same_first.all())

    def profile(self, values: Array, plan: Plan, number: int) -> Profile:
        """One value for each compared window, spread over all windows of the plan's pooled axis of this number."""
        starts = np.flatnonzero(np.concatenate([[True], values[1:] != values[:-1]]))
        counts = np.diff(self.numbers[starts], append=self.source_axis.out)
        runs = (tuple(values[starts].astype(float).tolist()), tuple(counts.tolist()))
        return Profile(len(plan.leading) + number, len(plan.input_shape), *runs)


@lru_cache(maxsize=64)
def paired(source: Axis, target: Axis, added: tuple[int, int] = (0, 0), every_window: bool = False) -> Pairing:
    return Pairing(source, target, added, every_window)
