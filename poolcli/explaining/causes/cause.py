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
FOR_A_GUESS = 2  # the evidence needed for a change that is one of many alike
_FIRST_VALUES = 2**16


class Stage(enum.IntEnum):
    """A later stage is tried only if the earlier ones explain nothing."""

    LISTED = enum.auto()  # one of a few known changes
    FITTED = enum.auto()  # a change whose numbers are solved for
    PARTIAL = enum.auto()  # a fault in a part of the tensor
    LAST = enum.auto()  # a description that says little


@dataclass(frozen=True, eq=False)
class Change:
    """One way in which a program may depart from the request.

    Attributes:
        cause: The name that is reported, such as `divisor=real`.
        summary: What the program does, as a clause.
        options: The options of `Pool` that express the change. The three hooks are for what no option expresses.
        model: Replaces steps of the reference.
        edit_plan: Changes the resolved plan.
        reread: Gives a judge with the tensors as the program took them, or None if their shapes rule that out.
        evidence_needed: The `Evidence.amount` below which the change could fit by accident, and is not tried.
        stage: When it is tried.
        is_fallback: It is reported only if no other change of its stage fits.
        family: Of the changes of one family that fit, such as several strides, only the first is reported.
    """

    cause: str
    summary: str
    options: Mapping[str, Any] = field(default_factory=dict)
    model: FaultModel | None = None
    edit_plan: Callable[[Plan], Plan] | None = None
    reread: Callable[[Judge, Plan], Judge | None] | None = None
    evidence_needed: int = 0
    stage: Stage = Stage.LISTED
    is_fallback: bool = False
    family: str | None = None

    @property
    def touches(self) -> set[str]:
        """The options, rules and hooks that it sets. Two changes that set the same one cannot be combined."""
        hooks = [name for name in ("model", "edit_plan", "reread") if getattr(self, name)]
        return {*self.options, *self.options.get("rules", ()), *hooks} - {"rules"}


@dataclass(frozen=True)
class Evidence:
    """A request, a program's tensors for it in `judge`, and in `failures` the comparisons of those that are wrong."""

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
        """The first values of x or of a result, flat."""
        return dtypes.numbers((self.judge.x if name == "x" else self.judge.results[name]).array.flat[:_FIRST_VALUES])

    @cached_property
    def output_shape(self) -> Shape:
        """The shape of the program's output, which may be wrong."""
        outputs = (self.judge.results.get("y"), self.judge.results.get("indices"), self.judge.gradient.dy)
        return next((tensor.shape for tensor in outputs if tensor), self.plan.output_shape)

    @cached_property
    def window_counts(self) -> Shape | None:
        """How many windows the program has along each pooled axis, if its other axes are right."""
        plan, start = self.plan, len(self.plan.leading)
        counts = self.output_shape[start : start + len(plan.axes)]
        fits = len(counts) == len(plan.axes) and (*plan.leading, *counts, *plan.trailing) == self.output_shape
        return counts if fits else None

    @cached_property
    def amount(self) -> float:
        """A score for how hard the wrong values are to hit by chance.

        Zeros fit nearly any hypothesis, and score nothing. Each other distinct value scores 1, or 2 if it is none of
        the input's, or 3 if it is no round number either. Many wrong elements, or a wrong shape, score a little more.
        """
        amount = 0.0
        for name, failure in self.failures.items():
            everything = self.values(name)
            values = np.unique(failure.samples.actual if failure.samples else everything[:16])
            values = values[np.isfinite(values) & (values != 0)]
            amount += len(values)
            if name == "y":
                computed = values[~np.isin(values, self.values("x"))]
                amount += len(computed) + np.count_nonzero(computed % 0.25)
            if len(np.unique(everything)) > 1:
                amount += min(np.log2(self.wrong(name) or 1), 3)
            if failure.samples is None:
                amount += 2
        return amount


@dataclass(frozen=True)
class Cause:
    """A kind of fault. `names` and `meaning`, which completes "the program ...", make its row in the docs."""

    names: tuple[str, ...]
    meaning: str
    propose: Callable[[Evidence], Iterable[Change]]


def cause(*names: str, meaning: str) -> Callable[[Callable[[Evidence], Iterable[Change]]], Cause]:
    """Makes a `Cause` of a function that proposes changes."""
    return lambda propose: Cause(names, meaning, propose)


def spell_number(value: float) -> str:
    """The number as it was probably typed, or else with all the digits of a float32."""
    if isinstance(value, int):
        return str(value)
    with np.errstate(over="ignore"):
        return short if np.float32(short := f"{value + 0:.6g}") == np.float32(value) else f"{value:.9g}"
