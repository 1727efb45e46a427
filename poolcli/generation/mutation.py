"""Makes new cases from one that took some path through a kernel, by changing one thing and keeping the rest small."""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from poolcli.core import dtypes
from poolcli.core.rules import EXTREMES
from poolcli.generation.blueprint import DISTINCT_PLANES
from poolcli.generation.design import Design
from poolcli.generation.factors import Factors, Setting, Size
from poolcli.generation.sampler import Sampler


class Reach(NamedTuple):
    """How far a push goes: the powers of two that its sizes lie around, and the most cells and taps of its case."""

    exponents: tuple[int, ...]
    work: int


# A fault that starts at some size also strikes beyond it, so most pushes go to the top of their reach.
NEAR = Reach((5, 6, 7, 8, 8), 40_000)  # past vectors, tiles and 8-bit counters
FAR = Reach((10, 12, 12, 12), 100_000)  # past scratch buffers, and the channels of real networks
EXTREME = Reach((15, 16, 16, 16), 300_000)  # past 16-bit counters
SMALL_WORK = 16_000  # up to which a case costs little more than the smallest
MOST_WORK = 1_600_000  # that the reference may need for one case
_HUGE_ELEMENTS = (2**18, 2**20, 2**20, 2**22)

# The data on which one lost or misplaced cell shows, however large the window.
_TELLING_IN_SEARCHES = ("plain", "negative", "ramps", "ramps", "ties")
_TELLING_IN_SUMS = ("exact", "exact", "positive", "plain")
_TELLING_IN_INTEGER_SUMS = ("extreme", "extreme", "positive", "plain")  # where a narrow total overflows, too


class Mutator:
    def __init__(self, design: Design, rng: Sampler, settings: Sequence[Setting]) -> None:
        """`settings` are those that the subject supports. The list may still grow."""
        self._design, self._rng, self._settings = design, rng, settings

    def varied(self, factors: Factors, path: Hashable) -> Factors:
        """With other data, and mostly one small change more."""
        changes = (None, self._resized, self._resized, self._nudged, self._moved, *[self._with_other_windows] * 3)
        change = self._rng.draw((path, "change"), changes)
        varied = self._design.with_data(change(factors) if change else factors, self._drawing(path))
        return reduced(varied, SMALL_WORK)

    def pushed(self, factors: Factors, path: Hashable, reach: Reach, constants: Sequence[int] = ()) -> Factors:
        """With one size far out, or two that tiles may cut together. `constants` are sizes that its code compares."""
        rng, sizes = self._rng, [[size] for size in factors.shape_sizes]
        sizes.append([Size("input", -1)])  # the axis that is cut into vectors and strips
        if factors.dims > 1:
            sizes.append([Size("input")])
        if factors.windows == "sliding":
            sizes += [[Size("kernel")], [Size("kernel", rng.choice(factors.axes))]]
        if factors.windows == "adaptive":  # their bounds come from products and quotients of the two sizes
            sizes += [[Size("output", axis)] for axis in (-1, -1, rng.choice(factors.axes))]
        if reach == NEAR:
            sizes.append([Size("channels"), Size("input", rng.choice(factors.axes))])
            if factors.window_sizes:
                sizes.append([rng.choice(factors.window_sizes)])
        chosen = rng.draw((path, reach), sizes)
        for size in chosen:
            fitting = [constant for constant in constants if 2 ** (reach.exponents[0] - 2) <= constant <= reach.work]
            base = rng.choice(fitting) if fitting and rng.random() < 0.3 else 2 ** rng.choice(reach.exponents)
            number = base + rng.choice((-1, 0, 0, 1, 1, 2, *(rng.randint(3, max(base // 4, 9)) for _ in range(6))))
            if size.axis is None and size.name in ("input", "kernel") and factors.dims > 1:
                is_each = reach == NEAR and size.name == "input"  # else it is the product that goes so far
                number = min(number, 70) if is_each else math.ceil(number ** (1 / factors.dims)) + rng.randint(0, 2)
            factors = self._pushed_to(factors, size, number)
        kept = [size._replace(name="input") if size.name == "output" else size for size in chosen]
        factors = self.with_telling_data(reduced(factors, reach.work, keep=kept), path)
        return factors.changed(backward=reach == NEAR or rng.random() < 0.6)  # the gradient doubles the cost

    def huge(self, factors: Factors, path: Hashable) -> Factors:
        """A layer of a real network's size, where kernels start to split their work."""
        rng = self._rng
        side = rng.randint(*((200, 900), (14, 40), (6, 12))[factors.dims - 1])
        factors = factors.with_size(Size("input"), side)
        if _spans_input(factors):
            factors = factors.changed(kernel=factors.input)
        elements = (
            rng.draw("huge", _HUGE_ELEMENTS) * rng.uniform(1, 1.1) / max(_work(factors, 1) / side**factors.dims / 4, 1)
        )
        planes = math.ceil(elements / side**factors.dims)
        channels = min(rng.choice((factors.channels, 64, 96, 256 + factors.channels, planes)), planes)
        return self.with_telling_data(factors.changed(channels=channels, batch=-(-planes // channels)), path)

    def after_a_twin(self, factors: Factors, path: Hashable) -> Factors:
        """After a call on the same shape with one other setting, or with one between its forward and its backward."""
        rng, factors = self._rng, self._design.with_data(factors, self._drawing(path))
        kernel, padding = factors.kernel[-1], factors.get(Size("padding"))
        if not padding and kernel > 1 and rng.random() < 0.6:  # more settings matter where there is a border
            factors = factors.with_size(Size("padding"), padding := kernel // 2)
        twins = [factors.widened(), factors.changed(ceil_mode=not factors.ceil_mode), self._moved(factors), factors]
        twins += [factors.with_size(size, factors.get(size) + 1) for size in factors.window_sizes if size.axis == -1]
        twins += [
            self._nudged(factors),
            self._resized(factors),
            self._design.with_numbers(factors, self._drawing(path)),
        ]
        if factors.count_include_pad is not None and padding:
            twins += 2 * [factors.changed(count_include_pad=not factors.count_include_pad)]
        twin = rng.draw((factors.kind, factors.layout, "twin"), twins).changed(seed=rng.getrandbits(48), data="plain")
        if rng.random() < 0.25:
            return factors.changed(interposed=rng.choice((twin, factors)).changed(seed=twin.seed, backward=False))
        first, second = rng.sample((factors, twin), 2)
        # A cache that holds one entry must first forget the last case, which may have had this very shape.
        return second.changed(earlier=(first.changed(channels=first.channels + 1, input=_grown(first)), first))

    def _drawing(self, path: Hashable) -> Callable[[str, Sequence[Any]], Any]:
        return lambda name, levels: self._rng.draw((path, name), levels)

    def with_telling_data(self, factors: Factors, path: Hashable) -> Factors:
        factors = self._design.with_data(factors, self._drawing(path))
        if self._rng.random() < 0.25:
            return factors
        in_sums = _TELLING_IN_SUMS if dtypes.TYPES[factors.dtype].is_float else _TELLING_IN_INTEGER_SUMS
        patterns = _TELLING_IN_SEARCHES if factors.kind in EXTREMES else in_sums
        return factors.changed(data=self._rng.choice(patterns))

    def _pushed_to(self, factors: Factors, size: Size, number: int) -> Factors:
        """What tied the size to the others stays, as far as it can, so that the case keeps to its path."""
        rng = self._rng
        if size.name in ("input", "kernel") and _spans_input(factors):
            return factors.with_size(size._replace(name="input"), number).with_size(
                size._replace(name="kernel"), number
            )
        if size.name == "input" and factors.windows == "sliding":
            for axis in factors.axes if size.axis is None else [size.axis]:
                stride = factors.stride[axis]
                cells = number * (stride if stride <= 4 and rng.random() < 0.6 else 1)  # tiles count cells or windows
                rest = (factors.input[axis] - cells) % stride if rng.random() < 0.7 else 0
                factors = factors.with_size(Size("input", axis), cells + rest)
            return factors
        if size.name == "output":
            counts = [min(count, 2) for count in factors.output]
            factors = factors.changed(output=tuple(counts)).with_size(size, number)
            return factors.with_size(size._replace(name="input"), rng.randint(number + 1, 2 * number + 9))
        if size.name == "padding":
            return factors.with_window(size._replace(name="kernel"), number).with_window(size, number // 2)
        pushed = factors.with_window(size, number)
        if size.name == "kernel" and factors.get(size._replace(name="stride")) == factors.get(size):
            pushed = pushed.with_window(size._replace(name="stride"), number)
        if size.name == "kernel" and factors.get(size._replace(name="padding")) and rng.random() < 0.4:
            pushed = pushed.with_window(size._replace(name="padding"), rng.randint(1, number // 2))
        return pushed

    def _resized(self, factors: Factors) -> Factors:
        size = self._rng.choice(factors.shape_sizes)
        number = self._rng.choice((factors.get(size) + 1, self._rng.randint(1, 9), self._rng.randint(1, 40)))
        other = factors.with_size(size, number)
        return other.changed(kernel=other.input) if _spans_input(factors) else other

    def _nudged(self, factors: Factors) -> Factors:
        """One number of the window is one off, or a flag is the other way."""
        rng = self._rng
        if not factors.window_sizes or rng.random() < 0.3:
            return self._design.with_numbers(factors.changed(ceil_mode=rng.random() < 0.5), self._drawing(None))
        size = rng.choice(factors.window_sizes)
        return factors.with_size(size, max(factors.get(size) + rng.choice((-1, 1)), size.least))

    def _with_other_windows(self, factors: Factors) -> Factors:
        """A path that the shape leads to has cases of its own for the windows."""
        other, _ = self._design.draw(factors.setting)
        shape = tuple(map(max, factors.input, other.input))
        return other.changed(batch=factors.batch, channels=factors.channels, input=shape)

    def _moved(self, factors: Factors) -> Factors:
        """To a setting that differs in one respect."""
        own = factors.setting
        near = [each for each in self._settings if sum(a != b for a, b in zip(each, own, strict=True)) == 1]
        if not near:
            return factors
        return self._design.with_numbers(factors.with_setting(self._rng.choice(near)), self._drawing(None))


def reduced(factors: Factors, most_work: int, keep: Sequence[Size] = ()) -> Factors:
    """Lowers the largest of the other sizes until the case is small enough, keeping their remainders where it can."""
    kept = {Size(size.name, axis) for size in keep for axis in ([size.axis] if size.axis else [None, *factors.axes])}
    free = [size for size in factors.shape_sizes if size not in kept and not (size.axis and _spans_input(factors))]
    # Planes are all alike to a kernel that has the channels first, so there they are the first to go.
    weights = {"batch": 8, "channels": 4 if factors.layout == "channels-first" else 0.3, "input": 1}
    while free and _work(factors) > most_work:
        room = {size: (factors.get(size) - _least(factors, size)) // _unit(factors, size) for size in free}
        size = max(free, key=lambda size: room[size] * weights[size.name])
        if room[size] <= 0:
            break
        step = 2 ** max(room[size].bit_length() - 2, 0)
        factors = factors.with_size(size, factors.get(size) - step * _unit(factors, size))
    return factors


def _work(factors: Factors, planes: int | None = None) -> int:
    """About as many cells and taps as the reference will go through."""
    cells = taps = math.prod(factors.input)
    if factors.windows == "sliding":
        counts = (max(factors.input[a] - factors.input_for(a, 1), 0) // factors.stride[a] + 1 for a in factors.axes)
        taps = math.prod(counts) * math.prod(map(min, factors.kernel, factors.input))
    elif factors.windows == "adaptive":
        taps = math.prod(size + 2 * count for size, count in zip(factors.input, factors.output, strict=True))
    planes = planes or factors.batch * factors.channels
    return (cells + taps) * min(planes, DISTINCT_PLANES + planes // 8)


def _spans_input(factors: Factors) -> bool:
    return factors.windows == "sliding" and factors.kernel == factors.input and max(factors.input) > 3


def _least(factors: Factors, size: Size) -> int:
    return max(factors.input_for(size.axis, 1), 1) if size.axis and factors.windows == "sliding" else 1


def _unit(factors: Factors, size: Size) -> int:
    return factors.stride[size.axis] if size.axis and factors.windows == "sliding" else 1


def _grown(factors: Factors) -> tuple[int, ...]:
    return tuple(size + stride for size, stride in zip(factors.input, factors.stride, strict=True))
