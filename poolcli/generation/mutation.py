"""Makes new cases from those that passed, by changing one field.

A path is a small case that showed something new: an edge in the code, or a new combination of setting and window. Those
are its signs. A change, such as "a dilation on the last axis" or "4,096 channels", is next applied to the path that has
most signs which that change has not met yet. So each change reaches every routine of a library once, before any comes
to a second tail of the same routine.

Steps are small changes. They find the condition that a fast path's guard forgot, which no comparison hints at. Pushes
make one size large, and keep the others small.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias, TypeVar

from poolcli.generation import data, fields
from poolcli.generation.blueprint import SMALL_WORK, reduced, spans_input, work_of
from poolcli.generation.design import Design
from poolcli.generation.factors import WINDOW_NUMBERS, Factors, Size
from poolcli.generation.fields import Field
from poolcli.generation.sampler import Sampler

T = TypeVar("T")
Change: TypeAlias = Callable[[Factors], Factors | None]  # It gives None for a case that it does not apply to.

_AXES = (-1, -2, -3)


class Reach(NamedTuple):
    """How far a push goes: the size that it goes just past, and the most cells and taps of its case."""

    limit: int
    work: int


# A fault that starts at some size also occurs beyond it, so a few reaches stand for all sizes.
NEAR = Reach(2**8, 30_000)  # past vectors, tiles and 8-bit counters
FAR = Reach(2**12, 80_000)  # past scratch buffers, and the channels of real networks
EXTREME = Reach(2**16, 250_000)  # past 16-bit counters
_VECTOR = 16  # A pushed size keeps its remainder under this, to stay on its path. A batch gets the longest tail.
_LAYER_ELEMENTS = (2**18, 2**20, 2**20, 2**21)  # where kernels start to split their work


class Paths:
    """What each path showed is kept as a bit mask, with one bit for each sign."""

    def __init__(self) -> None:
        self.cases: list[Factors] = []
        self.signs: list[int] = []
        self._bits: dict[Hashable, int] = {}

    def are_known(self, signs: Iterable[Hashable]) -> bool:
        return all(sign in self._bits for sign in signs)

    def add(self, factors: Factors, signs: Iterable[Hashable]) -> None:
        self.cases.append(factors.alone)
        self.signs.append(sum(1 << self._bits.setdefault(sign, len(self._bits)) for sign in set(signs)))


class Mutations:
    """Applies some changes to the paths, each time in the pair that has the most signs that are new to its change."""

    def __init__(self, changes: Sequence[Change], paths: Paths) -> None:
        self._changes, self._paths = changes, paths
        self._covered = [0] * len(changes)
        self._unfit: set[tuple[int, int]] = set()  # a change, and a path that it does not apply to
        # Pairs, by the gain that each had when it was last looked at. Gains only fall, so the first is checked alone.
        self._queue: list[tuple[int, int, int]] = []
        self._queued_paths = 0

    def next(self, admit: Callable[[Factors], T | None]) -> T | None:
        """Once every change has covered all that it can, they start again."""
        if not self._queue:
            self._covered, self._queued_paths = [0] * len(self._changes), 0
        for pair in itertools.product(range(self._queued_paths, len(self._paths.cases)), range(len(self._changes))):
            if pair not in self._unfit:
                self._enqueue(*pair)
        self._queued_paths = len(self._paths.cases)
        while self._queue:
            negated, path, change = heapq.heappop(self._queue)
            if self._gain(path, change) < -negated:
                self._enqueue(path, change)
            elif (changed := self._changes[change](self._paths.cases[path])) and (admitted := admit(changed)):
                self._covered[change] |= self._paths.signs[path]
                return admitted
            else:
                self._unfit.add((path, change))
        return None

    def _gain(self, path: int, change: int) -> int:
        return (self._paths.signs[path] & ~self._covered[change]).bit_count()

    def _enqueue(self, path: int, change: int) -> None:
        if gain := self._gain(path, change):
            heapq.heappush(self._queue, (-gain, path, change))


class Mutator:
    def __init__(self, design: Design, rng: Sampler) -> None:
        self._design, self._rng = design, rng
        self._options = [
            partial(self._with_other_value, each) for each in fields.WITHIN_SETTING if each not in fields.OF_TENSORS
        ]
        self._nudges = [
            partial(self._nudged, Size(name, axis)) for name in (*WINDOW_NUMBERS, "output") for axis in _AXES
        ]

    def steps(self) -> list[Change]:
        changes: list[Change] = [*self._options, *self._nudges, partial(self._in_other_setting, "divisor")]
        changes += [partial(self._with_overhang, flag) for flag in (True, False)]
        changes += [self._resized, self._resized, *6 * [self._with_other_windows]]
        changes += [partial(self._deeper, *window) for window in ((1, 1, 0), (1, 2, 0), (2, 2, 0), (3, 1, 1))]
        changes += [partial(self._narrower_than_window, axis) for axis in _AXES[:2]]
        with_data = [partial(self._with_other_data, pattern) for pattern in data.SPECIAL_PATTERNS]
        return [*(partial(self._stepped, change) for change in changes), *with_data]

    def sequences(self) -> list[Change]:
        settings = [partial(self._in_other_setting, name) for name in ("kind", "layout", "dtype", "divisor")]
        differences: list[Sequence[Change]] = [self._options, self._nudges, [*settings, self._resized, Factors.changed]]
        return [*(partial(self._after_a_twin, each) for each in differences), self._around_a_twin, self._after_fewer]

    def pushes(self, reach: Reach) -> list[Change]:
        """Sizes without an axis stand for the product over all axes."""
        sizes = [Size("batch"), Size("channels"), *(Size("input", axis) for axis in (None, *_AXES))]
        chosen = [[size] for size in (*sizes, Size("kernel"), Size("output", -1))]
        if reach == NEAR:  # tiles cut two sizes at once
            chosen += [[Size("input", -1), Size("input", -2)]]
            chosen += [[Size("channels"), Size("input", -1)], [Size("kernel", -1)], [Size("kernel", -2)]]
            chosen += [[Size(name, -1)] for name in ("stride", "dilation", "padding")]
        return [partial(self._pushed, sizes, reach) for sizes in chosen]

    def layers(self) -> list[Change]:
        return [self._as_a_real_layer]

    def _stepped(self, change: Change, factors: Factors) -> Factors | None:
        changed = change(factors)
        return changed and self._with_telling_data(reduced(changed, SMALL_WORK // 4), change)

    def _with_other_data(self, pattern: str, factors: Factors) -> Factors | None:
        if pattern not in self._design.space.possible_values(fields.BY_NAME["data"], factors.setting):
            return None
        # A pattern has several forms, and each plane draws one.
        planes = reduced(factors.changed(batch=max(factors.batch, 8 // factors.channels)), SMALL_WORK // 2)
        return self._design.redrawn(planes, fields.OF_TENSORS, pattern).changed(data=pattern, mixes_data=None)

    def _with_telling_data(self, factors: Factors, key: Hashable) -> Factors:
        factors = self._design.redrawn(factors, fields.OF_TENSORS, None)
        patterns = data.telling_patterns(factors.kind, factors.dtype)
        pattern = self._rng.draw((key, patterns), (*patterns, None))
        return factors.changed(data=pattern) if pattern else factors

    def _with_other_value(self, field: Field, factors: Factors) -> Factors | None:
        """Most options matter only at a border, so cells may be left over there too."""
        possible = self._design.space.possible_values(field, factors.setting)
        if not (others := [value for value in possible if value != getattr(factors, field.name)]):
            return None
        if not spans_input(factors):
            spare = (self._rng.randrange(stride) for stride in factors.stride)
            factors = factors.changed(input=tuple(map(sum, zip(factors.input, spare, strict=True))))
        return field.ways_to(factors, self._rng.choice(others))[-1]

    def _with_overhang(self, counts_padding: bool, factors: Factors) -> Factors | None:
        """The divisor differs between dialects there, and with the flag."""
        if not factors.slides or max(factors.stride) == 1 or (factors.kind != "avg" and not counts_padding):
            return None
        sizes = list(factors.input)
        for axis in factors.axes:
            if (sizes[axis] - factors.input_for(axis, 1)) % factors.stride[axis] == 0:
                sizes[axis] += self._rng.randint(1, factors.stride[axis] - 1) if factors.stride[axis] > 1 else 0
        flag = None if factors.count_include_pad is None else counts_padding
        return factors.changed(input=tuple(sizes), ceil_mode=True, count_include_pad=flag)

    def _nudged(self, size: Size, factors: Factors) -> Factors | None:
        if size.name != "output":  # a library may take sliding windows for the global ones that they nearly are
            factors = factors.with_setting(factors.setting._replace(windows="sliding"))
        if size not in factors.window_sizes:
            return None
        number = factors.get(size)
        number += 1 if number == size.least else self._rng.choice((-1, 1))
        if size.name in ("dilation", "padding") and factors.get(size._replace(name="kernel")) == 1:
            return factors.widened(size.axis)
        return factors.with_size(size, number) if size.name == "padding" else factors.with_window(size, number)

    def _resized(self, factors: Factors) -> Factors:
        rng = self._rng
        for size in rng.sample(factors.shape_sizes, 2):
            number = rng.choice((factors.get(size) + 1, rng.randint(1, 9), rng.randint(1, 40)))
            factors = self._with_input(factors, size, number)
        return factors

    @staticmethod
    def _deeper(kernel: int, stride: int, padding: int, factors: Factors) -> Factors | None:
        """With a further axis under this window, which code for fewer axes may overlook."""
        if factors.dims == 3:
            return None
        deeper = factors.with_axes([None, *factors.axes])
        for name, number in {"input": 5, "kernel": kernel, "stride": stride, "padding": padding}.items():
            deeper = deeper.with_size(Size(name, -deeper.dims), number)
        return deeper

    @staticmethod
    def _narrower_than_window(axis: int, factors: Factors) -> Factors | None:
        """The only window on this axis overhangs it."""
        if not factors.slides or axis not in factors.axes or factors.input_for(axis, 1) < 2:
            return None
        wide = factors.with_size(Size("stride", axis), max(factors.stride[axis], 2)).changed(ceil_mode=True)
        return wide.with_size(Size("input", axis), wide.input_for(axis, 1) - 1)

    def _with_other_windows(self, factors: Factors) -> Factors | None:
        """A path that only a large shape leads to has cases of its own for the windows."""
        if max(factors.batch, factors.channels, *factors.input) < NEAR.limit // 2:
            return None
        other = self._design.case(self._rng.choice(self._design.first_goals(factors.setting)))
        shape = tuple(map(max, factors.input, other.input)) if other else ()
        return other and other.changed(batch=factors.batch, channels=factors.channels, input=shape)

    def _around_a_twin(self, factors: Factors) -> Factors:
        """The same request with other data comes between its forward and its other results."""
        factors = self._with_telling_data(factors, None)
        return factors.with_calls((), factors.changed(seed=factors.seed + 1, data="plain", backward=False))

    def _after_fewer(self, factors: Factors) -> Factors:
        """A buffer that was made for the first call is too small for the second."""
        larger = factors.changed(batch=1, channels=self._rng.randint(17, 40))
        larger = self._with_telling_data(reduced(larger, SMALL_WORK, keep=[Size("channels")]), None)
        return _in_sequence(larger.changed(channels=2), larger)

    def _after_a_twin(self, steps: Sequence[Change], factors: Factors) -> Factors | None:
        """After a call on the same shape, which differs in one of these steps. Padding lets most options matter."""
        factors = self._with_telling_data(reduced(factors, SMALL_WORK // 4), None)
        if factors.slides and not any(map(any, factors.padding)) and self._rng.draw("padded", (True, True, False)):
            factors = factors.changed(padding=tuple((size // 2,) * 2 for size in factors.kernel))
        twins = (self._rng.draw((factors.kind, steps[0]), steps)(factors) for _ in steps)
        if (twin := next(filter(None, twins), None)) is None:
            return None
        shape = tuple(map(max, factors.input, twin.input))
        first, second = self._rng.sample([factors, twin.changed(seed=factors.seed + 1)], 2)
        return _in_sequence(first.changed(input=shape), second.changed(input=shape))

    def _in_other_setting(self, name: str, factors: Factors) -> Factors | None:
        """With the likeliest other value."""
        others = (value for value in self._design.space.values(name) if value != getattr(factors.setting, name))
        return next((factors.with_setting(factors.setting._replace(**{name: value})) for value in others), None)

    def _pushed(self, sizes: Sequence[Size], reach: Reach, factors: Factors) -> Factors | None:
        rng, own = self._rng, {*factors.shape_sizes, *factors.window_sizes}
        for size in sizes:
            is_product = size.axis is None and size.name in ("input", "kernel")
            if (size._replace(axis=-2) if is_product else size) not in own:
                return None
            tail = _VECTOR - 1 if size.name == "batch" else (factors.get(size) - 1) % _VECTOR + 1
            number = reach.limit + _VECTOR * rng.randint(0, reach.limit // 100 + 1) + tail
            if len(sizes) > 1:
                number = rng.randint(65, 80)
            if is_product:
                number = math.ceil(number ** (1 / factors.dims)) + rng.randint(0, 2)
            factors = self._pushed_to(factors, size, number, reach)
        kept = [size._replace(name="input") if size.name == "output" else size for size in sizes]
        factors = reduced(factors, reach.work, keep=kept)
        return self._with_telling_data(factors, sizes[0]) if work_of(factors) <= 3 * reach.work else None

    def _pushed_to(self, factors: Factors, size: Size, number: int, reach: Reach) -> Factors:
        """What tied the size to the others stays, as far as it can, so that the case keeps to its path."""
        rng = self._rng
        if size.name in ("input", "kernel") and spans_input(factors):
            return self._with_input(factors, size._replace(name="input"), number)
        if size.name == "input" and factors.slides:
            # Counters and tiles count cells or windows, and there are fewer windows.
            by_windows = self._with_long_axes(factors, size, number, counts_windows=True)
            if work_of(reduced(by_windows, reach.work, keep=[size])) <= 2 * reach.work:
                return by_windows
            return self._with_long_axes(factors, size, number, counts_windows=False)
        if size.name == "output":
            factors = factors.changed(output=tuple(min(count, 2) for count in factors.output)).with_size(size, number)
            return factors.with_size(size._replace(name="input"), rng.randint(number + 1, 2 * number + 9))
        if size.name == "padding":
            return factors.with_window(size._replace(name="kernel"), number).with_window(size, number // 2)
        pushed = factors.with_window(size, number)
        if size.name == "kernel" and factors.get(size._replace(name="stride")) == factors.get(size):
            pushed = pushed.with_window(size._replace(name="stride"), number)
        if size.name == "kernel" and factors.get(size._replace(name="padding")) and rng.random() < 0.4:
            pushed = pushed.with_window(size._replace(name="padding"), rng.randint(1, number // 2))
        return pushed

    @staticmethod
    def _with_long_axes(factors: Factors, size: Size, number: int, counts_windows: bool) -> Factors:
        """As many cells as before are left over after the last window."""
        for axis in factors.axes if size.axis is None else [size.axis]:
            stride = factors.stride[axis]
            cells = factors.input_for(axis, number) if counts_windows else number
            factors = factors.with_size(Size("input", axis), cells + (factors.input[axis] - cells) % stride)
        return factors

    @staticmethod
    def _with_input(factors: Factors, size: Size, number: int) -> Factors:
        """A window that spans the input goes on doing so."""
        other = factors.with_size(size, number)
        return other.changed(kernel=other.input) if spans_input(factors) else other

    def _as_a_real_layer(self, factors: Factors) -> Factors:
        rng = self._rng
        side = rng.randint(*((200, 900), (14, 40), (6, 12))[factors.dims - 1])
        factors = self._with_input(factors, Size("input"), side)
        taps_per_cell = work_of(factors.changed(batch=1, channels=1)) / side**factors.dims
        elements = rng.draw("layer", _LAYER_ELEMENTS) * rng.uniform(1, 1.1) / max(taps_per_cell / 4, 1)
        planes = math.ceil(elements / side**factors.dims)
        channels = min(rng.choice((factors.channels, 64, 96, 256 + factors.channels, planes)), planes)
        return self._with_telling_data(factors.changed(channels=channels, batch=-(-planes // channels)), None)


def _in_sequence(first: Factors, second: Factors) -> Factors:
    """A cache that holds one entry must first forget the last case, which may have had this very shape."""
    other = first.changed(channels=first.channels + 1, input=tuple(size + 1 for size in first.input))
    return second.with_calls((other, first))
