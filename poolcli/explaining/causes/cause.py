"""A cause, the changes that it proposes, and the evidence that it reads them off."""

import enum
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, Shape
from poolcli.core.plan import Plan
from poolcli.judging.blocks import FaultModel
from poolcli.judging.comparing import TensorComparison
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Comparison
from poolcli.pool import Pool

ALL_RESULTS = ("y", "indices", "dx")
GUESS = 2  # the doubt of a change that is one of many alike
_GLANCE = 2**16  # elements


class Stage(enum.IntEnum):
    """A later stage is tried only if the earlier ones explain nothing."""

    PLAIN = enum.auto()
    SOLVED = enum.auto()
    PARTLY = enum.auto()
    PAIRS = enum.auto()
    LAST = enum.auto()


@dataclass(frozen=True, eq=False)
class Change:
    """`options` edit the request. The other three express what no option does."""

    cause: str
    summary: str
    options: Mapping[str, Any] = field(default_factory=dict)
    model: FaultModel | None = None
    replan: Callable[[Plan], Plan] | None = None
    view: Callable[[Judge, Plan], Judge | None] | None = None  # the same tensors, read as the new plan needs them
    doubt: int = 0  # the strength of evidence from which a fit is no accident
    stage: Stage = Stage.PLAIN
    yields: bool = False  # to any other change of its stage that fits

    @property
    def touches(self) -> set[str]:
        """Two changes that touch the same thing cannot be combined."""
        hooks = [name for name in ("model", "replan", "view") if getattr(self, name)]
        return {*self.options, *self.options.get("rules", ()), *hooks} - {"rules"}


@dataclass(frozen=True)
class Evidence:
    """`failures` has the tensors that are wrong."""

    judge: Judge
    op: Pool
    plan: Plan
    failures: Mapping[str, TensorComparison]

    def samples(self, name: str) -> Comparison | None:
        return self.failures[name].samples if name in self.failures else None

    def wrong(self, name: str) -> int:
        mismatch = self.failures[name].mismatch if name in self.failures else None
        return mismatch.wrong if mismatch else 0

    def values(self, name: str) -> Array:
        """The first of a tensor's."""
        return dtypes.numbers((self.judge.x if name == "x" else self.judge.results[name]).array.flat[:_GLANCE])

    @cached_property
    def output_shape(self) -> Shape:
        """As the program has it."""
        outputs = (self.judge.results.get("y"), self.judge.results.get("indices"), self.judge.gradient.dy)
        return next((tensor.shape for tensor in outputs if tensor), self.plan.output_shape)

    @cached_property
    def window_counts(self) -> Shape | None:
        """Along each pooled axis, if the program's other axes are right."""
        plan, start = self.plan, len(self.plan.leading)
        counts = self.output_shape[start : start + len(plan.axes)]
        fits = len(counts) == len(plan.axes) and (*plan.leading, *counts, *plan.trailing) == self.output_shape
        return counts if fits else None

    @cached_property
    def strength(self) -> float:
        """How hard the wrong values are to hit by chance. Zeros fit nearly anything, and an input's value much."""
        strength = 0.0
        for name, failure in self.failures.items():
            everything = self.values(name)
            values = np.unique(failure.samples.actual if failure.samples else everything[:16])
            values = values[np.isfinite(values) & (values != 0)]
            computed = ~np.isin(values, self.values("x")) & (name == "y")
            strength += len(values) + computed.sum() + (computed & (values % 0.25 != 0)).sum()
            strength += min(np.log2(self.wrong(name) or 1), 3) * (len(np.unique(everything)) > 1)
            strength += 2 * (failure.samples is None)
        return strength


@dataclass(frozen=True)
class Cause:
    names: str  # as the docs list them
    meaning: str  # completes "the program ..."
    propose: Callable[[Evidence], Iterable[Change]]


def cause(names: str, meaning: str) -> Callable[[Callable[[Evidence], Iterable[Change]]], Cause]:
    return lambda propose: Cause(names, meaning, propose)


def spell_number(value: float) -> str:
    """As it was probably typed, or else with all the digits of a float32."""
    if isinstance(value, int):
        return str(value)
    with np.errstate(over="ignore"):
        return short if np.float32(short := f"{value + 0:.6g}") == np.float32(value) else f"{value:.9g}"
