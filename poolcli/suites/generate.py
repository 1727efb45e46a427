"""Seeded cases that the dialect accepts, aimed at the faults that pooling kernels really have."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from poolcli.core import dtypes, notation
from poolcli.core.dtypes import Array, DType, Shape
from poolcli.core.options import axis_counts
from poolcli.core.plan import Axis, Plan
from poolcli.core.spelling import option
from poolcli.dialects import DIALECTS
from poolcli.errors import PoolError
from poolcli.pool import Pool
from poolcli.request.resolve import resolve
from poolcli.suites.case import Case

T = TypeVar("T")

_VECTOR_TAILS = (3, 5, 17, 33, 48)
_ATTEMPTS = 200
_WINDOW_OPTIONS = ("kernel", "global_pool", "output_size")
# Case n has aim n modulo their number, so that even a short run meets each.
_AIMS = ("plain", "border", "ties", "negative", "tails", "border", "special", "dilation", "ties", "tails", "large")


@dataclass(frozen=True)
class Recipe:
    """What every case of a run shares. `pinned` holds the options that the user gave."""

    pinned: Mapping[str, Any]
    dtype: DType
    backward: bool = False
    finite: bool = False
    seed: int = 0

    def __post_init__(self) -> None:
        if self.backward and not dtypes.is_float(self.dtype):
            mend = f"drop {option('backward')} or choose another {option('dtype')}"
            raise PoolError(f"a gradient needs floats, not {self.dtype}; {mend}")

    def plan_for(self, options: Mapping[str, Any], shape: Shape) -> Plan:
        op = Pool(**{**options, "strict": self.pinned.get("strict", True)})
        return resolve(op, shape, self.dtype, "backward" if self.backward else "forward")

    def accepts(self, options: Mapping[str, Any], shape: Shape) -> bool:
        try:
            self.plan_for(options, shape)
        except PoolError:
            return False
        return True

    def case(self, number: int, *, tiny: bool = False) -> Case:
        rng = np.random.default_rng([self.seed, number])
        refusals: list[str] = []
        for _ in range(_ATTEMPTS):
            aim = _AIMS[number % len(_AIMS)]
            try:
                return _Draft(self, rng, "border" if tiny and aim in ("large", "tails") else aim, tiny).finish()
            except PoolError as error:
                refusals.append(str(error))
        cause = max(refusals, key=refusals.count)
        raise PoolError(f"no case fits these options: {cause}")


class _Draft:
    """Starts from the plainest case, and keeps each complication that the dialect accepts."""

    def __init__(self, recipe: Recipe, rng: np.random.Generator, aim: str, tiny: bool) -> None:
        self._recipe, self._rng, self._aim, self._tiny = recipe, rng, aim, tiny
        pinned = recipe.pinned
        window = {} if any(pinned.get(name) for name in _WINDOW_OPTIONS) else {"kernel": 2}
        said = Pool(**{**window, **pinned, "kind": "lp" if "power" in pinned else "avg", "divisor": None})
        self._dims = next(iter(axis_counts(said).values()), 0) or self._pick((1, 2, 2, 2, 3))
        self._channels_last = (said.layout or DIALECTS[said.dialect].layout) == "channels-last"
        self._options: dict[str, Any] = {"kind": self._kind(), "dims": self._dims, **window, **pinned}
        self._windows = [self._number(1, 2 if tiny else 4 if self._dims < 3 else 3) for _ in range(self._dims)]
        self._batch, self._channels = (1, self._number(1, 2)) if tiny else (self._number(1, 2), self._number(1, 3))

    def finish(self) -> Case:
        if self._aim == "tails":
            self._windows[-1], self._channels = self._pick(_VECTOR_TAILS), self._pick((1, 2, *_VECTOR_TAILS))
        if "kernel" in self._options:
            self._draw_windows()
        self._draw_flags()
        shape = self._shape(self._options)
        ragged = self._shape(self._options, [self._number(0, 3) for _ in range(self._dims)])
        shape = ragged if self._recipe.accepts(self._options, ragged) else shape
        plan, dtype = self._recipe.plan_for(self._options, shape), self._recipe.dtype
        dy = self._rng.integers(1, 17, plan.output_shape) * self._rng.choice([-0.25, 0.25, 0.25], plan.output_shape)
        options = {name: value for name, value in self._options.items() if name != "strict"}
        return Case(options, self._values(shape), dtypes.convert(dy, dtype) if self._recipe.backward else None)

    def _kind(self) -> str:
        pinned = self._recipe.pinned
        if "power" in pinned or "divisor" in pinned:
            return "lp" if "power" in pinned else "avg"
        if self._aim in ("ties", "negative", "special"):
            return self._pick(("max", "max", "max", "max", "min", "avg"))
        return self._pick(("avg", "avg", "avg", "max", "sum", "lp") + ("max", "min") * (self._aim != "large"))

    def _draw_windows(self) -> None:
        aim, dims = self._aim, self._dims
        if aim == "large":  # past the 2048 equal terms at which a float16 sum stops growing
            self._windows, self._batch, self._channels = [self._number(1, 2)] * dims, 1, 1
            self._try_per_axis("kernel", [math.ceil(self._number(2500, 5000) ** (1 / dims))] * dims)
        else:
            self._try_per_axis("kernel", self._distinct(2 if self._chance(0.8) else 1, 3 if self._tiny else 4))
        self._try("stride", self._options["kernel"])
        self._try_per_axis("stride", self._distinct(1, 3))
        if self._chance({"dilation": 1.0, "large": 0.0}.get(aim, 0.15)):
            self._try_per_axis("dilation", self._distinct(1, 3))
        if self._chance(0.5 if aim in ("plain", "ties", "tails", "special") else 0.85):
            self._draw_padding()
        self._try("ceil_mode", self._chance(0.7 if aim == "border" else 0.3))

    def _draw_padding(self) -> None:
        """From the simplest form to the richest, so that the richest that is accepted stays."""
        self._try("padding", 1)
        self._try_per_axis("padding", self._distinct(0, 2))
        uneven = [tuple(self._rng.permutation(3)[:2].tolist()) for _ in range(self._dims)]
        if self._chance(0.4):
            self._try("padding", uneven)
        lopsided = {**self._options, "kernel": 2, "stride": 1, "dilation": 1, "padding": "same"}
        if self._chance(0.3) and self._recipe.accepts(lopsided, self._shape(lopsided)):
            self._try("padding", "same")

    def _draw_flags(self) -> None:
        if self._options["kind"] == "lp":
            self._try("power", self._pick((1, 2, 2, 3)))
        if self._options["kind"] == "avg" and "kernel" in self._options:
            choices = [{**self._options, "count_include_pad": flag} for flag in (True, False)]
            if all(self._recipe.accepts(options, self._shape(options)) for options in choices):
                self._try("count_include_pad", self._chance(0.5))

    def _try_per_axis(self, name: str, values: list[int]) -> None:
        self._try(name, [values[-1]] * self._dims)
        self._try(name, values)

    def _try(self, name: str, value: object) -> None:
        """A pinned option stays. A case that is not acceptable yet takes any change."""
        options = {**self._options, name: value}
        accepts = self._recipe.accepts
        if name not in self._recipe.pinned and (
            accepts(options, self._shape(options)) or not accepts(self._options, self._shape(self._options))
        ):
            self._options = options

    def _shape(self, options: Mapping[str, Any], extra: Sequence[int] = (0, 0, 0)) -> Shape:
        """The shape that the drawn number of windows fills exactly, plus `extra` cells."""
        op = Pool(**{**options, "strict": False})
        if op.kernel is None:
            large = math.ceil(3000 ** (1 / self._dims)) if self._aim == "large" else 0
            sizes = [2 * count + large + more for count, more in zip(self._windows, extra, strict=False)]
        else:
            axes = resolve(op, (notation.MAX_PARAMETER,) * (self._dims + self._channels_last)).axes
            sizes = [_filled_size(axis, count) for axis, count in zip(axes, self._windows, strict=True)]
            sizes = [size + more for size, more in zip(sizes, extra, strict=False)]
        if math.prod(sizes) > 2**24:
            raise PoolError("one window would need an input of over 16 million cells; pin a smaller one")
        return (self._batch, *sizes, self._channels) if self._channels_last else (self._batch, self._channels, *sizes)

    def _values(self, shape: Shape) -> Array:
        rng, aim, dtype = self._rng, self._aim, self._recipe.dtype
        x = np.round(rng.standard_normal(shape) * 3, 2)
        if aim == "ties":
            x = self._pick((np.ones(shape), np.maximum(x, 0), rng.integers(-1, 2, shape).astype(float)))
        elif aim == "large":
            x = np.abs(x) / 8 + 1
        elif aim == "negative" or self._chance(0.25):
            x = (np.abs(x) + 1) * (1 if self._options["kind"] == "min" else -1)
        if not dtypes.is_float(dtype):
            limits = np.iinfo(dtype)
            near_limit = np.array(limits.max, dtype) - np.abs(x).astype(dtype)
            return near_limit if aim == "special" else np.round(x - min(x.min(), 0) * (limits.min == 0)).astype(dtype)
        if aim == "special" and not self._recipe.finite:
            worst = np.inf if self._options["kind"] == "min" else -np.inf
            special, share = self._pick(((np.nan, 0.15), (np.nan, 0.4), (worst, 0.8), (worst, 1.0), (-worst, 0.15)))
            x[rng.random(shape) < share] = special
        return dtypes.convert(x, dtype)

    def _distinct(self, least: int, most: int) -> list[int]:
        """A different number for each axis, as far as the range allows."""
        numbers = self._rng.permutation(np.arange(least, most + 1)).tolist()
        return [numbers[axis % len(numbers)] for axis in range(self._dims)]

    def _number(self, least: int, most: int) -> int:
        return int(self._rng.integers(least, most + 1))

    def _chance(self, probability: float) -> bool:
        return bool(self._rng.random() < probability)

    def _pick(self, choices: Sequence[T]) -> T:
        return choices[self._number(0, len(choices) - 1)]


def _filled_size(axis: Axis, windows: int) -> int:
    """No smaller than the dilation: what a window that steps over the whole input gives is left open."""
    size = (windows - 1) * axis.stride + axis.span - axis.lo - axis.hi
    return size + -(-max(axis.dilation - size, 0) // axis.stride) * axis.stride
