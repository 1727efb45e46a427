"""The covering design: small cases in which each level of each factor meets each setting and family of windows.

Kernels have separate code for a setting and a family, such as float32 channels-last max under 3x3/2. So each such
pair draws the other factors without replacement. If the channels had the levels 1, 3 and 8, the pair's first three
cases would have one each, in any order. How the windows meet the border is drawn as one factor, so that the padding,
ceil mode, the cells left over and a flat input occur in every combination.

Large sizes are left to `mutation.py`, which pushes these cases out one size at a time.
"""

import itertools
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from typing import Any, NamedTuple

from poolcli.casefiles.case import POISONS, VIEWS, Placement
from poolcli.core import dtypes
from poolcli.core.quantisation import ACTIVATIONS
from poolcli.generation import data
from poolcli.generation.factors import Factors, Setting
from poolcli.generation.sampler import Sampler
from poolcli.generation.space import CaseSpace
from poolcli.generation.window_families import FAMILIES, Family, Window

Draw = Callable[[str, Sequence[Any]], Any]  # a level of the named factor, without replacement

_BATCHES = (1, 1, 1, 2, 2, 3, 5)
_CHANNELS = (1, 2, 3, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 24, 32, 35, 64, 72)
_COLUMNS = (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 23, 33, 41)  # of windows
_ROWS = (1, 2, 2, 3, 3, 4, 5, 7, 9)
_OFFSETS = (0, 0, 1, 2, 3)


class _Border(NamedTuple):
    named_padding: str | None
    ceil_mode: bool
    spare: tuple[bool, bool]  # whether cells are left after the last window: on the other axes, and on the last
    flat: int | None  # the axis that has one cell under one tap


class Design:
    def __init__(self, space: CaseSpace, rng: Sampler) -> None:
        self._space, self._rng = space, rng
        self._borders = cache(self._borders_of)

    def draw(self, setting: Setting) -> tuple[Factors, Hashable]:
        """A case, and what stands for its path through a kernel that gives no feedback."""
        rng, factors = self._rng, Factors.plainest(setting)
        family = rng.draw(setting, _weighted_families(setting.dims)) if setting.windows == "sliding" else None

        def draw(name: str, levels: Sequence[Any]) -> Any:
            return rng.draw((setting, family, name), levels)

        counts = [*(draw("rows", _ROWS) for _ in range(setting.dims - 1)), draw("columns", _COLUMNS)]
        factors = factors.changed(batch=draw("batch", _BATCHES), channels=draw("channels", _CHANNELS))
        if family:
            factors = self._sliding(factors, family, counts, draw)
        else:
            sizes = _head(counts, draw)
            outputs = (
                rng.choice((1, 2, 3, 6, 7, max(size // 2, 1), *rng.choices(range(1, size + 3), k=2), 2 * size + 1))
                for size in sizes
            )
            factors = factors.changed(input=sizes, output=tuple(outputs))
        path = (setting, family, factors.kernel if family and family.weight < 4 and setting.dims == 2 else None)
        return self.with_data(self.with_numbers(factors, draw), draw), path

    def with_data(self, factors: Factors, draw: Draw) -> Factors:
        """With other data, in buffers that lie otherwise."""
        rng = self._rng
        patterns = data.patterns_for(factors.kind, dtypes.TYPES[factors.dtype].is_float, self._space.finite)
        placement = Placement(draw("offset", _OFFSETS), rng.choice(POISONS), draw("view", ("dense", "dense", *VIEWS)))
        return factors.changed(
            data=draw("data", patterns),
            mixes_data=draw("mix", (None, "finite", "all", "all")),
            seed=rng.getrandbits(48),
            placement=placement,
            backward=True,
        )

    def with_numbers(self, factors: Factors, draw: Draw) -> Factors:
        """With other values for the flag, the divisor, the power and the quantisation, as far as it has them."""
        has_flag = "count_include_pad" in self._space.dialect.options
        return factors.changed(
            count_include_pad=draw("flag", (True, False)) if has_flag else None,
            divisor=factors.divisor and draw("divisor", (3, 1, 2, 7, 50)),
            power=draw("power", (1, 2, 2, 3)) if factors.kind == "lp" else None,
            codes=self._codes(factors, draw),
        )

    def _sliding(self, factors: Factors, family: Family, counts: list[int], draw: Draw) -> Factors:
        border: _Border = draw("border", self._borders(factors.setting))
        factors = with_window(factors, family.draw(self._rng, factors.dims))
        factors = factors.changed(named_padding=border.named_padding, ceil_mode=border.ceil_mode)
        if family.spans_input:
            sizes = _head(counts, draw)
            return factors.changed(input=sizes, kernel=sizes, named_padding=None)
        if any(name in self._space.pinned for name in Window._fields):  # the input must suit the pinned windows
            factors = pinned.factors if (pinned := self._space.admit(factors)) else factors
        inputs = []
        for axis, count in zip(factors.axes, counts, strict=True):
            stride = factors.stride[axis]
            spare = self._rng.randint(1, max(stride - 1, 1)) if border.spare[axis == -1] else 0
            is_a_window = spare > 0 and border.ceil_mode  # it may be the only one, and longer than the axis
            size = factors.input_for(axis, count) + spare - (stride if is_a_window else 0)
            inputs.append(size if size > 0 else 1 + (size - 1) % stride)
        factors = factors.changed(input=tuple(inputs))
        return factors.with_axes([None if axis == border.flat else axis for axis in factors.axes])

    def _borders_of(self, setting: Setting) -> list[_Border]:
        """A named padding and ceil mode are drawn only if the dialect and the pins allow them."""
        plain = with_window(Factors.plainest(setting), Window(3, 2)).changed(input=(9,) * setting.dims)

        plain = found.factors if (found := self._space.admit_nearest(plain)) else plain

        def allows(name: str, value: object) -> bool:
            other = self._space.admit(plain.changed(**{name: value}))
            return other is not None and getattr(other.factors, name) == value

        paddings = [None, "same"] if allows("named_padding", "same") else [None]
        modes = [False, True] if allows("ceil_mode", True) else [False]
        both = (False, True)
        shapes: list[tuple[Any, int | None]] = [(spare, None) for spare in 2 * [*itertools.product(both, both)]]
        if setting.dims > 1:
            shapes += [((spare, spare), flat) for spare in both for flat in (-setting.dims, -1)]
        return [_Border(padding, mode, *shape) for padding in paddings for mode in modes for shape in shapes]

    def _codes(self, factors: Factors, draw: Draw) -> tuple[tuple[str, Any], ...]:
        """Only what the framework has an option for."""
        element, known, rng = dtypes.TYPES[factors.dtype], self._space.dialect.options, self._rng
        codes: dict[str, Any] = {}
        level = draw("codes", ("plain", "odd", "extreme", "rescaled", "clamped"))
        if not element.is_float and element.size < 8 and (factors.kind == "avg" or "activation" in known):
            low, high = max(int(element.lowest), -128), min(int(element.largest), 255)
            points = [rng.randrange(low, high) | 1, rng.randrange(low, high)]
            if level == "extreme":
                points = rng.choices((low, high), k=2)
            if level == "plain" or element.size > 1:  # 16-bit codes are symmetric
                points = [0, 0]
            scale = rng.choice((0.0625, round(rng.uniform(0.02, 0.2), 4))) / 256 ** (element.size - 1)
            codes = {"zero_point": points[0], "scale": scale}
            if level in ("rescaled", "extreme") and factors.kind == "avg":
                codes |= {"output_zero_point": points[1], "output_scale": scale * rng.choice((0.3, 0.5, 1.7, 2))}
        if level == "clamped":
            codes["activation"] = rng.choice(list(ACTIVATIONS))
        return tuple((name, value) for name, value in codes.items() if name in known)


def _head(counts: list[int], draw: Draw) -> tuple[int, ...]:
    """The plane under a global or adaptive pool, which is often one of a few small squares."""
    side = draw("head", (7, 8, 14, None, None, None))
    return tuple(side or count for count in counts)


def with_window(factors: Factors, window: Window) -> Factors:
    def per_axis(value: Any) -> list[Any]:
        return [value] * factors.dims if isinstance(value, int) else list(value)

    numbers: dict[str, Any] = {name: tuple(per_axis(getattr(window, name))) for name in Window._fields}
    numbers["padding"] = tuple((sides, sides) if isinstance(sides, int) else sides for sides in numbers["padding"])
    return factors.changed(**numbers)


@cache
def _weighted_families(dims: int) -> list[Family]:
    return [family for family in FAMILIES[dims] for _ in range(family.weight)]
