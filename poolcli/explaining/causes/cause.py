"""A cause, and the changes that it proposes."""

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.core.plan import Plan
from poolcli.explaining.bits import KNOWN
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.tracing.excerpt import Excerpt
from poolcli.judging.blocks import FaultModel
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Comparison

ALL_RESULTS = ("y", "indices", "dx")
# What a change makes of an element: it gives it, gives something else, or does not say. False and True serve too.
GIVEN, MISSED, OPEN = np.uint8(0), np.uint8(1), np.uint8(2)


def marks_of(found: Comparison, plan: Plan) -> Array:
    return np.where(found.unjudged, OPEN, found.wrong(plan.element))


class Claim(enum.Enum):
    """How much a change says about other cases."""

    PREDICTS = enum.auto()  # its name is enough to work out the wrong values of any case
    FITS = enum.auto()  # it gives the wrong values, with numbers that are solved for anew under other windows
    DESCRIBES = enum.auto()  # it says what the wrong elements have in common


@dataclass(frozen=True, eq=False)
class Check:
    """A change's own test of the tensors in `results`, for a fault that reaches beyond the cells around a window.

    Attributes:
        results: The tensors that the fault affects.
        marks: Takes the evidence, the plan and a tensor's name. It marks each element as given, missed or open, in
            blocks that follow one another in C order.
        gap: Why some elements are open. It completes "the wrong elements that ...".
    """

    results: tuple[str, ...]
    marks: Callable[[Evidence, Plan, str], Iterable[Array]]
    gap: str = ""

    @classmethod
    def of_wrong(cls, results: tuple[str, ...], marks: Callable[[Excerpt], Array | bool], gap: str = "") -> "Check":
        """For a statement about each wrong element. It is tested a few whole planes at a time."""

        def blocks(evidence: Evidence, plan: Plan, name: str) -> Iterator[Array]:
            if evidence.excerpt(name) is None:
                yield evidence.marks(name)
                return
            for excerpt in Excerpt.all(evidence.judge, plan, name):
                yield excerpt.in_c_order(np.where(excerpt.wrong, excerpt.wrong.any() and marks(excerpt), GIVEN))

        return cls(results, blocks, gap)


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
        bits: What it costs to write down. A cause proposes it with the bits of its numbers, and the search adds those
            of the cause. It is infinite for a description that this case says too little to suggest.
        claim: How much it says about other cases.
        guess: The cause's first name, if the change is one of many settings that are tried in turn. The search sets it.
    """

    cause: str
    summary: str
    options: Mapping[str, Any] = field(default_factory=dict)
    model: FaultModel | None = None
    edit_plan: Callable[[Plan], Plan] | None = None
    reread: Callable[[Judge, Plan], Judge | None] | None = None
    check: Check | None = None
    bits: float = 0
    claim: Claim = Claim.PREDICTS
    guess: str | None = None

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


Reader: TypeAlias = Callable[[Evidence], Iterable[str]]


@dataclass(frozen=True)
class Cause:
    """A kind of fault.

    Attributes:
        names: Its names in the docs.
        meaning: Completes "the program ..." there.
        propose: Takes the evidence, and gives changes. A cause that `reads` values takes one of them too.
        bits: The least that one of its changes costs. `propose` is not called while cheaper changes are left.
        reads: For a cause named NAME=VALUE, the values to try, the likeliest first. They are text, so that what is
            tested on another case is exactly what was printed.
    """

    names: tuple[str, ...]
    meaning: str
    propose: Callable[..., Iterable[Change]]
    bits: float
    reads: Reader | None


def cause(
    *names: str, meaning: str, bits: float = KNOWN, reads: Reader | None = None
) -> Callable[[Callable[..., Iterable[Change]]], Cause]:
    """Makes a `Cause` of a function that proposes changes."""
    return lambda propose: Cause(names, meaning, propose, bits, reads)
