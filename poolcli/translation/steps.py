"""The steps of a translation. Each can say what it does, and do it with NumPy and the reference."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import asdict, dataclass, is_dataclass, replace
from functools import reduce
from typing import Any, Literal, TypeAlias

import numpy as np

from poolcli.casefiles.fixtures import op_fields
from poolcli.compute.engine import Gradient, Job
from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType, Shape
from poolcli.core.plan import Plan
from poolcli.core.spelling import spell_bounds, spell_shape
from poolcli.dialects import DIALECTS
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.pool import Pool, edited
from poolcli.reference.backend import Reference
from poolcli.tensors.blocks import Source

# The cells before and after, for every axis of the tensor.
Sides: TypeAlias = tuple[tuple[int, int], ...]
_LISTED = 32  # A line of text lists this many factors. The JSON has them all.


@dataclass(frozen=True)
class Profile:
    """A value for each place along one axis, as runs, so that a long axis costs no more than its borders."""

    axis: int
    rank: int
    values: tuple[float, ...]
    counts: tuple[int, ...]

    @property
    def shape(self) -> Shape:
        return (sum(self.counts), *[1] * (self.rank - self.axis - 1))

    def array(self) -> Array:
        return np.repeat(self.values, self.counts).reshape(self.shape)

    def factors(self) -> str:
        runs = zip(self.values, self.counts, strict=True)
        words = [f"{value:.7g} ({count} times)" if count > 1 else f"{value:.7g}" for value, count in runs]
        if len(words) > _LISTED:
            words[_LISTED // 2 : -_LISTED // 2] = ["..."]
        return f"[{', '.join(words)}] along axis {self.axis}"

    def places(self) -> str:
        runs = zip(self.values, self.counts, np.cumsum(self.counts), strict=True)
        words = (f"{end - count}..{end - 1}" if count > 1 else f"{end - 1}" for marked, count, end in runs if marked)
        return f"{', '.join(words)} of axis {self.axis}"


class Step(ABC):
    @abstractmethod
    def forward(self, x: Array) -> Array: ...

    @abstractmethod
    def backward(self, x: Array, dy: Array) -> Array: ...


@dataclass(frozen=True)
class Call(Step):
    op: Pool
    plan: Plan

    @property
    def native(self) -> NativeCall:
        return DIALECTS[self.op.dialect].call(Parameters(self.op, self.plan))

    def forward(self, x: Array) -> Array:
        return Job(self.plan, Reference()).result("y", Source.of(x, "x"))

    def backward(self, x: Array, dy: Array) -> Array:
        return Job(self.plan, Reference()).result("dx", Source.of(x, "x"), Gradient(Source.of(dy, "dy")))

    def __str__(self) -> str:
        return str(self.native)


@dataclass(frozen=True)
class Pad(Step):
    sides: Sides
    value: float

    def forward(self, x: Array) -> Array:
        return np.pad(x, self.sides, constant_values=np.array(self.value, x.dtype))

    def backward(self, x: Array, dy: Array) -> Array:
        return Crop(self.sides).forward(dy)

    def __str__(self) -> str:
        return f"pad {_spell_sides(self.sides)} with {self.value}"


@dataclass(frozen=True)
class Crop(Step):
    sides: Sides

    def forward(self, x: Array) -> Array:
        return x[tuple(slice(lo, -hi or None) for lo, hi in self.sides)]

    def backward(self, x: Array, dy: Array) -> Array:
        return Pad(self.sides, 0).forward(dy)

    def __str__(self) -> str:
        return f"crop {_spell_sides(self.sides)}"


@dataclass(frozen=True)
class Negate(Step):
    """Integers are negated `bitwise`: the complement reverses their order too, and cannot overflow."""

    bitwise: bool

    def forward(self, x: Array) -> Array:
        return ~x if self.bitwise else -x

    def backward(self, x: Array, dy: Array) -> Array:
        return -dy

    def __str__(self) -> str:
        return "negate bitwise" if self.bitwise else "negate"


@dataclass(frozen=True)
class Multiply(Step):
    factor: float
    profiles: tuple[Profile, ...]

    def forward(self, x: Array) -> Array:
        factors = math.prod((profile.array() for profile in self.profiles), start=np.array(self.factor))
        return dtypes.convert(dtypes.numbers(x) * factors, x.dtype)

    def backward(self, x: Array, dy: Array) -> Array:
        return self.forward(dy)

    def __str__(self) -> str:
        words = [] if self.factor == 1 else [f"{self.factor:.7g}"]
        words += [profile.factors() for profile in self.profiles]
        return "multiply by " + " and by ".join(words)


@dataclass(frozen=True)
class Fill(Step):
    """Sets the outputs that any profile marks: all of them, or those whose relation to the value is `where`."""

    profiles: tuple[Profile, ...]
    value: float
    where: Literal["", "<", ">"] = ""

    def forward(self, x: Array) -> Array:
        return np.where(self._chosen(x), np.array(self.value, x.dtype), x)

    def backward(self, x: Array, dy: Array) -> Array:
        return np.where(self._chosen(x), np.zeros_like(dy), dy)

    def _chosen(self, x: Array) -> Array:
        marked = reduce(np.logical_or, (profile.array() != 0 for profile in self.profiles))
        return np.asarray(marked & {"": True, "<": x < self.value, ">": x > self.value}[self.where])

    def __str__(self) -> str:
        which = {"": "", "<": "negative ", ">": "positive "}[self.where]
        return f"set {which}outputs at {' and at '.join(p.places() for p in self.profiles)} to {self.value}"


@dataclass(frozen=True)
class Clamp(Step):
    bounds: tuple[float, float]

    def forward(self, x: Array) -> Array:
        return np.asarray(np.clip(x, *np.array(self.bounds, x.dtype)), x.dtype)

    def backward(self, x: Array, dy: Array) -> Array:
        return np.where(self.forward(x) == x, dy, np.zeros_like(dy))

    def __str__(self) -> str:
        return f"clamp to {spell_bounds(self.bounds)}"


@dataclass(frozen=True)
class Cast(Step):
    element: ElementType

    def forward(self, x: Array) -> Array:
        return x.astype(self.element.dtype)

    def backward(self, x: Array, dy: Array) -> Array:
        return dy.astype(x.dtype)

    def __str__(self) -> str:
        return f"cast to {self.element.name}"


@dataclass(frozen=True)
class Reshape(Step):
    shape: Shape

    def forward(self, x: Array) -> Array:
        return x.reshape(self.shape)

    def backward(self, x: Array, dy: Array) -> Array:
        return dy.reshape(x.shape)

    def __str__(self) -> str:
        return f"reshape to {spell_shape(self.shape)}"


@dataclass(frozen=True)
class Transpose(Step):
    order: tuple[int, ...]

    @classmethod
    def to(cls, layout: str, plan: Plan) -> "Transpose":
        """Moves the channel axis across the pooled ones."""
        rank, dims = len(plan.input_shape), len(plan.axes)
        batch, rest = range(rank - dims - 1), range(rank - dims - 1, rank)
        return cls((*batch, *rest[1:], rest[0]) if layout == "channels-last" else (*batch, rest[-1], *rest[:-1]))

    def forward(self, x: Array) -> Array:
        return x.transpose(self.order)

    def backward(self, x: Array, dy: Array) -> Array:
        return dy.transpose(np.argsort(self.order))

    def __str__(self) -> str:
        return f"transpose to the axes {', '.join(map(str, self.order))}"


def extra_steps(steps: Sequence[Step]) -> int:
    """Steps beyond one call. The layout is not one: a converter changes it once for the whole model."""
    return sum(not isinstance(step, Transpose) for step in steps) - 1


def calls_of(steps: Sequence[Step]) -> list[Call]:
    return [step for step in steps if isinstance(step, Call)]


def in_own_layout(steps: Sequence[Step]) -> list[Step]:
    """With transposes around each call that is not in its framework's default layout, which every build runs."""
    laid: list[Step] = []
    for step in steps:
        if (
            isinstance(step, Call)
            and step.plan.layout != (own := DIALECTS[step.op.dialect].layout)
            and in_other_layout(step.plan) != step.plan
        ):
            enter, leave = (Transpose.to(layout, step.plan) for layout in (own, step.plan.layout))
            laid += [enter, Call(edited(step.op, layout=own), in_other_layout(step.plan)), leave]
        else:
            laid.append(step)
    return laid


def in_other_layout(plan: Plan) -> Plan:
    """The same plan in the other layout."""
    if plan.trailing:
        return replace(plan, leading=plan.leading + plan.trailing, trailing=())
    return replace(plan, leading=plan.leading[:-1], trailing=plan.leading[-1:])


def forward(steps: Sequence[Step], x: Array) -> Array:
    with np.errstate(all="ignore"):
        return reduce(lambda tensor, step: step.forward(tensor), steps, x)


def backward(steps: Sequence[Step], x: Array, dy: Array) -> Array:
    first, *rest = steps
    with np.errstate(all="ignore"):
        return first.backward(x, backward(rest, first.forward(x), dy) if rest else dy)


def as_json(steps: Sequence[Step]) -> list[dict[str, Any]]:
    return [_step_json(step) for step in in_own_layout(steps)]


def _step_json(step: Step) -> dict[str, Any]:
    facts = {"step": "pool" if isinstance(step, Call) else type(step).__name__.lower(), "text": str(step)}
    if isinstance(step, Call):
        own = step.native
        call = {"function": own.function, "arguments": own.arguments, "input_shape": step.plan.input_shape}
        return facts | call | {"op": op_fields(step.op)["op"]}
    if isinstance(step, Cast):
        return facts | {"dtype": step.element.name}
    return facts | (asdict(step) if is_dataclass(step) else {})


def _spell_sides(sides: Sides) -> str:
    return ", ".join(f"axis {axis} by {lo}:{hi}" for axis, (lo, hi) in enumerate(sides) if lo or hi)
