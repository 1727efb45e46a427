"""The cases that lie one step from a case which took a path of its own.

A fast path has a guard, and a guard can forget a condition. The copy for 1x1 windows may overlook a divisor, or a
kernel on the depth axis. No comparison hints at a test that is not there, so every single step away is tried.
"""

from collections import deque
from collections.abc import Iterator, Sequence

from poolcli.generation.factors import Factors, Setting, Size
from poolcli.generation.sampler import Sampler


class Neighbours:
    def __init__(self, rng: Sampler, settings: Sequence[Setting]) -> None:
        """`settings` are those that the subject supports. The list may still grow."""
        self._rng, self._settings = rng, settings
        self._turns: deque[Iterator[Factors]] = deque()

    def add(self, factors: Factors) -> None:
        self._turns.append(self._shuffled(factors))

    def next(self) -> Factors | None:
        """The paths take turns."""
        while self._turns:
            steps = self._turns.popleft()
            if factors := next(steps, None):
                self._turns.append(steps)
                return factors
        return None

    def _shuffled(self, factors: Factors) -> Iterator[Factors]:
        steps = [each for each in dict.fromkeys(_steps_from(factors)) if each.setting in self._settings]
        yield from self._rng.sample(steps, len(steps))


def _steps_from(factors: Factors) -> Iterator[Factors]:
    yield factors.changed(divisor=None if factors.divisor else 3)
    if factors.windows != "sliding":
        factors = factors.with_setting(factors.setting._replace(windows="sliding"))
    else:
        yield factors.changed(ceil_mode=not factors.ceil_mode)
    if factors.count_include_pad is not None and any(map(any, factors.padding)):
        yield factors.changed(count_include_pad=not factors.count_include_pad)
    for axis in factors.axes:
        yield from _steps_along(factors, axis)
    if factors.dims < 3:
        deeper = factors.with_axes([None, *factors.axes])
        outer = -deeper.dims
        deeper = deeper.with_size(Size("input", outer), 5)
        yield deeper.widened(outer)
        yield deeper.with_size(Size("kernel", outer), 2).with_size(Size("stride", outer), 2)


def _steps_along(factors: Factors, axis: int) -> Iterator[Factors]:
    cells, stride, padding = (Size(name, axis) for name in ("input", "stride", "padding"))
    yield factors.with_size(cells, factors.get(cells) + 1)
    yield factors.with_window(stride, factors.get(stride) + 1)
    yield factors.widened(axis)
    if factors.kernel[axis] > 1:
        yield factors.with_window(Size("dilation", axis), 2 if factors.dilation[axis] == 1 else 1)
        yield factors.with_size(padding, 0 if factors.get(padding) else 1)
