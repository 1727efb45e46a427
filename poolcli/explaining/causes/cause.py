"""A cause, and the changes that it proposes."""

import enum
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.core.plan import Plan
from poolcli.explaining.evidence import Evidence
from poolcli.judging.blocks import FaultModel
from poolcli.judging.judge import Judge

ALL_RESULTS = ("y", "indices", "dx")
EVIDENCE_FOR_A_GUESS = 2  # the evidence needed for a change that is one of many alike


class Stage(enum.IntEnum):
    """A later stage is tried only if the earlier ones explain nothing."""

    LISTED = enum.auto()  # one of a few known changes
    FITTED = enum.auto()  # a change whose numbers are solved for
    TRACED = enum.auto()  # a description of which cells reached which result
    LAST = enum.auto()  # a description that says what happened, but gives no rule for it


class Priority(enum.IntEnum):
    """Of the changes of one stage that fit, only those of the highest priority are reported."""

    FALLBACK = enum.auto()  # used if nothing higher fits; only the first is reported
    NORMAL = enum.auto()
    DECISIVE = enum.auto()


@dataclass(frozen=True, eq=False)
class Check:
    """A change's own test of the tensors in `results`, for a fault that reaches beyond the cells around a window.

    `misfits` takes the evidence, the plan and a tensor's name. It marks the elements that the fault does not give, in
    blocks that follow one another in C order.
    """

    results: tuple[str, ...]
    misfits: Callable[[Evidence, Plan, str], Iterable[Array]]
    may_hold_partly: bool = False  # it predicts every element, so that it can be tested on some channels alone

    @classmethod
    def that(cls, name: str, holds: Callable[[Evidence], object]) -> "Check":
        """For a statement about a whole wrong tensor."""

        def misfits(evidence: Evidence, *_: object) -> Iterable[Array]:
            is_refuted = name in evidence.failures and not holds(evidence)
            return [np.broadcast_to(is_refuted, evidence.judge.results[name].shape)]

        return cls((name,), misfits)


@dataclass(frozen=True, eq=False)
class Change:
    """One way in which a program may depart from the request.

    Attributes:
        cause: The name that is reported, such as `divisor=real`.
        summary: What the program does, as a clause.
        options: The options of `Pool` that express the change. The four hooks are for what no option expresses.
        model: Replaces steps of the reference.
        edit_plan: Changes the resolved plan.
        reread: Gives a judge with the tensors as the program took them, or None if their shapes rule that out.
        check: Takes the judge's place.
        evidence_needed: The `Evidence.amount` below which the change could fit by accident, and is not tried.
        stage: When it is tried, if that is later than its cause's stage.
        priority: Whether it is reported beside others that fit.
        family: Of the changes of one family that fit, such as several strides, only the first is reported.
    """

    cause: str
    summary: str
    options: Mapping[str, Any] = field(default_factory=dict)
    model: FaultModel | None = None
    edit_plan: Callable[[Plan], Plan] | None = None
    reread: Callable[[Judge, Plan], Judge | None] | None = None
    check: Check | None = None
    evidence_needed: int = 0
    stage: Stage = Stage.LISTED
    priority: Priority = Priority.NORMAL
    family: str | None = None

    @property
    def hooks(self) -> set[str]:
        return {name for name in ("model", "edit_plan", "reread", "check") if getattr(self, name)}

    @property
    def touches(self) -> set[str]:
        """The options, rules and hooks that it sets. Two changes that set the same one cannot be combined."""
        return {*self.options, *self.options.get("rules", ()), *self.hooks} - {"rules"}

    @property
    def moves_windows(self) -> bool:
        return bool(self.options.keys() & {"kernel", "stride", "padding", "dilation", "dims", "layout", "output_size"})


@dataclass(frozen=True)
class Cause:
    """A kind of fault. `names` and `meaning`, which completes "the program ...", make its row in the docs.

    `propose` is not called before `stage`, and its changes are tried no earlier.
    """

    names: tuple[str, ...]
    meaning: str
    propose: Callable[[Evidence], Iterable[Change]]
    stage: Stage


def cause(
    *names: str, meaning: str, stage: Stage = Stage.LISTED
) -> Callable[[Callable[[Evidence], Iterable[Change]]], Cause]:
    """Makes a `Cause` of a function that proposes changes."""
    return lambda propose: Cause(names, meaning, propose, stage)
