"""Finds small inputs on which a translation, or the nearest call, departs from its source.

They only illustrate: the search has already decided the verdict. A request is first shrunk by whole strides, which
keeps both borders as they are, so that kernel 3 and stride 2 on 112 cells are shown on 4. Both sides then run on ramps,
NaN, infinities and ties, until their answers differ.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poolcli.casefiles.fixtures import encode, op_fields
from poolcli.core import dtypes
from poolcli.core.dtypes import Array, Shape
from poolcli.core.plan import Axis, Plan
from poolcli.core.spelling import spell_shape
from poolcli.dialects import DIALECTS
from poolcli.pool import Pool, edited
from poolcli.request.wording import describe
from poolcli.translation import integer_rounding, steps
from poolcli.translation.steps import Call, Step

_TRIES = 24
SHOWN = 128  # A tensor of up to this many elements is printed whole.


@dataclass(frozen=True, eq=False)
class Difference:
    """On `x`, `op` gives `source` and `steps` give `target`. Both are the `result`: y, or dx for a dy of ones."""

    cause: str
    summary: str
    op: Pool
    steps: tuple[Step, ...]
    result: str
    x: Array
    source: Array
    target: Array

    def as_json(self) -> dict[str, Any]:
        words = {"cause": self.cause, "summary": self.summary, "result": self.result, **op_fields(self.op)}
        tensors = {name: encode(getattr(self, name)) for name in ("x", "source", "target")}
        return words | {"steps": steps.as_json(self.steps)} | tensors

    def __str__(self) -> str:
        answers = ((self.op.dialect, self.source), (steps.calls_of(self.steps)[0].op.dialect, self.target))
        lines = [f"{self.cause}: {self.summary}", f"x ({spell_shape(self.x.shape)}) = {shown(self.x)}"]
        return "\n  ".join(lines + [f"{name}: {self.result} = {shown(answer)}" for name, answer in answers])


def shown(array: Array) -> str:
    def number(value: Any) -> str:
        return str(value).removesuffix(".0")

    values = np.atleast_1d(dtypes.numbers(array).squeeze())
    return " ".join(np.array2string(values, separator=", ", threshold=SHOWN, formatter={"all": number}).split())


def shrunk_size(axis: Axis, spare_windows: int) -> int:
    """Whole strides fewer cells, which leaves both borders as they are."""
    one_window = axis.span if spare_windows else axis.span - axis.lo - axis.hi
    least = max(one_window, 2) + spare_windows * axis.stride
    return axis.size - max(axis.size - least, 0) // axis.stride * axis.stride


def small_versions(op: Pool, plan: Plan) -> Iterator[tuple[Pool, Shape]]:
    """Ever larger versions of a request, up to one plane of it; then one with smaller numbers too."""

    def shape(sizes: Iterable[int]) -> Shape:
        return (*(min(size, 2) if plan.requantises else 1 for size in plan.leading), *sizes, *[1] * len(plan.trailing))

    for spare in range(3):
        if op.kernel is None:
            yield op, shape(min(axis.size, (spare + 1) * axis.out + axis.size % axis.out) for axis in plan.axes)
        else:
            yield op, shape(shrunk_size(axis, spare) for axis in plan.axes)
    yield op, shape(axis.size for axis in plan.axes)
    # Seven cells have no plain pool with five windows, so that obstacle stays.
    numbers: dict[str, Any] = {"output_size": [5 if axis.adaptive else 1 for axis in plan.axes]}
    if op.kernel is not None:
        numbers = {name: np.minimum(values, 3) for name, values in plan.window_numbers().items()}
        numbers["padding"] = np.minimum(numbers["padding"], 1)
    yield edited(op, **numbers | {"global_pool": False}), shape(min(axis.size, 7) for axis in plan.axes)


@dataclass(frozen=True)
class Examples:
    """A source and its translation, on a shape that is small enough to run."""

    source: Call
    translated: tuple[Step, ...]
    remark: str = ""

    def remaining_differences(self, with_ties: bool) -> Iterator[Difference]:
        """What an exact translation leaves open."""
        plan, ramp = self.source.plan, self._ramp()
        if not plan.element.is_float:
            return
        called = steps.calls_of(self.translated)[0]
        unsure = [call.op.dialect for call in (self.source, called) if plan.selects and call.plan.rules.nan == "open"]
        open_in = f"; in {unsure[0]} it also depends on the code path" if unsure else ""
        places = np.arange(ramp.size)
        marks = [*(places == place for place in range(min(ramp.size, _TRIES))), places == ramp.size - 1, places >= 0]
        with_nan = [np.where(marked, np.nan, ramp) for marked in marks]
        yield from self._first("nan", "windows that hold NaN" + open_in, "y", with_nan, always=bool(unsure))
        for value in (-math.inf, math.inf):
            loses = bool(unsure) and (value < 0) == (plan.kind == "max")
            summary = f"windows of {value}{open_in if loses else ''}"
            yield from self._first(str(value), summary, "y", [np.full(ramp.size, value)], always=loses)
        if with_ties and plan.selects and "ties" not in DIALECTS[called.op.dialect].unshown:
            ties = [np.ones(ramp.size), *(self._random(seed) % 2 for seed in range(4))]
            yield from self._first("ties", "equal cells take the gradient otherwise", "dx", ties)

    def counterexample(self, cause: str, summary: str, backward: bool) -> Iterator[Difference]:
        """One finite input that the nearest call gets wrong."""
        plan, ramp = self.source.plan, self._ramp()
        inputs = [ramp, ramp[::-1], *(self._random(seed) for seed in range(_TRIES))]
        if plan.element.is_float:
            inputs += [np.ones(ramp.size), np.zeros(ramp.size), np.full(ramp.size, 0.1)]
        else:
            element = plan.element
            # Float arithmetic may miss a tie on few inputs only.
            wide = (np.random.default_rng(seed) for seed in range(_TRIES * (1 + 2048 // max(ramp.size, 64))))
            inputs = [
                *inputs[:2],
                *integer_rounding.tie_inputs(plan, _TRIES),
                np.full(ramp.size, element.largest, element.dtype),
            ]
            inputs += [
                rng.integers(int(element.lowest), int(element.largest), ramp.size, element.dtype) for rng in wide
            ]
        found = list(self._first(cause, summary, "y", inputs))
        yield from found or (self._first(cause, summary, "dx", inputs) if backward else ())

    def _first(
        self, cause: str, summary: str, result: str, inputs: Sequence[Array], always: bool = False
    ) -> Iterator[Difference]:
        """The first input on which the answers differ; with `always`, the first of all if there is none."""
        plan, fallback = self.source.plan, list[Difference]()
        for values in inputs:
            x = values.astype(plan.element.dtype).reshape(plan.input_shape)
            own, other = (_answer(side, x, result) for side in ((self.source,), self.translated))
            found = Difference(cause, summary + self.remark, self.source.op, self.translated, result, x, own, other)
            if _differ(own, other, x):
                yield found
                return
            if always and not fallback:
                fallback = [found]
        yield from fallback

    def _ramp(self) -> Array:
        return np.arange(math.prod(self.source.plan.input_shape)) % 127 + 1

    def _random(self, seed: int) -> Array:
        return np.random.default_rng(seed).integers(-9, 10, math.prod(self.source.plan.input_shape))


def remark_on(source: Call, translated: Sequence[Step]) -> str:
    """Names the small version that an example is for, where that has other numbers than the request."""
    calls = " and ".join(map(str, steps.calls_of(translated)))
    return f" (shown for {describe(source.op, source.plan)} against {calls})"


def _answer(side: Sequence[Step], x: Array, result: str) -> Array:
    y = steps.forward(side, x)
    return y if result == "y" else steps.backward(side, x, np.ones_like(y))


def _differ(own: Array, other: Array, x: Array) -> bool:
    """By more than the rounding of sums."""
    if own.shape != other.shape:
        return True
    if not dtypes.is_float(x.dtype):
        return bool(own.tolist() != other.tolist())
    slack = 16 * dtypes.element(x.dtype).roundoff
    return not np.allclose(own.astype(np.float64), other.astype(np.float64), slack, slack, equal_nan=True)
