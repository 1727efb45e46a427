"""Searches for the smallest change to the request that reproduces someone's tensors."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poolcli.core import dtypes, pieces
from poolcli.core.dtypes import Shape
from poolcli.core.plan import Plan
from poolcli.core.spelling import flags_for
from poolcli.core.tasks import RESULTS
from poolcli.dialects import DIALECTS
from poolcli.errors import PoolError
from poolcli.explaining.changes import MISREAD_LAYOUT, Change, single_changes
from poolcli.explaining.report import Explanation
from poolcli.judging import faults
from poolcli.judging.faults import Fault
from poolcli.judging.judge import Judge
from poolcli.judging.mismatch import Mismatch
from poolcli.pool import Pool, edited
from poolcli.request.resolve import resolve
from poolcli.tensors.blocks import Source

_Key = tuple[Plan, Fault | None, str]  # a plan, a fault and the tensor judged
_SCREEN_TAPS = 2**13  # around each sampled wrong element


@dataclass(frozen=True)
class _Theory:
    """What the program may really compute."""

    plan: Plan
    fault: Fault | None
    explanation: Explanation


def plan_for(judge: Judge, op: Pool) -> Plan:
    """Refuses an operation that cannot give one of the tensors on trial."""
    return [resolve(op, judge.x.shape, judge.x.dtype, RESULTS[name].task) for name in judge.claims][-1]


class Explainer:
    def __init__(self, judge: Judge, op: Pool, plan: Plan, mismatches: Sequence[Mismatch]) -> None:
        self._judge, self._op, self._plan = replace(judge, answers={}), op, plan
        self._mismatches = {mismatch.tensor: mismatch for mismatch in mismatches}
        self._verdicts: dict[_Key, bool] = {
            (self._essence(plan, name), None, name): name not in self._mismatches for name in judge.claims
        }
        self._changes = single_changes(op, plan, judge.claims, self._divisor_guess())

    def explanations(self) -> list[Explanation]:
        """Those of one change, or else of two, or else whole dialects."""
        names, failing = list(self._judge.claims), list(self._mismatches)
        for size in (1, 2):
            theories = [
                theory
                for changes in itertools.combinations(self._changes, size)
                if size == 1 or not changes[0].touches & changes[1].touches
                for theory in self._theories(changes)
            ]
            found = self._fitting(theories, names)
            only = f", in {' and '.join(failing)} only"  # such as a divisor that only backward gets wrong
            partial = [one for one in self._fitting(theories, failing) if one.cause not in {f.cause for f in found}]
            if found or partial:
                return found + [replace(one, summary=one.summary + only, flags=None) for one in partial]
        return [theory.explanation for _, theory in self._dialects]

    def dialects(self) -> list[str]:
        return [name for name, _ in self._dialects]

    def shape_hints(self) -> list[Explanation]:
        """Changes that give the tensors' shapes, whatever their values."""
        theories = (theory for change in self._changes for theory in self._theories([change]))
        return [
            theory.explanation
            for theory in theories
            if theory.explanation.flags and all(self._judge.fits(theory.plan, name) for name in self._judge.claims)
        ]

    @cached_property
    def _dialects(self) -> list[tuple[str, _Theory]]:
        return [
            (name, theory)
            for name in DIALECTS
            for theory in self._theories([Change(f"dialect={name}", f"this is what {name} gives", {"dialect": name})])
            if theory.explanation.flags and all(self._holds(theory, claim) for claim in self._judge.claims)
        ]

    def _fitting(self, theories: Iterable[_Theory], names: list[str]) -> list[Explanation]:
        names = sorted(names, key=lambda name: name not in self._mismatches)
        fitting: dict[object, Explanation] = {}
        for theory in theories:
            identity = (theory.plan, theory.fault)
            plausible = identity not in fitting and all(self._screens(theory, name) for name in names)
            if plausible and all(self._holds(theory, name) for name in names):
                fitting[identity] = theory.explanation
        return sorted(fitting.values(), key=lambda explanation: explanation.flags is None)

    def _theories(self, changes: Sequence[Change]) -> Iterator[_Theory]:
        options = {name: value for change in changes for name, value in change.options.items()}
        options["rules"] = {
            rule: choice for change in changes for rule, choice in change.options.get("rules", {}).items()
        }
        fault = next((change.fault for change in changes if change.fault), None)
        plan = self._resolved(options | {"strict": False})
        if plan is None:
            return
        if self._op.strict and self._resolved(options) is None:
            options["strict"] = False
        explanation = Explanation(
            " + ".join(change.cause for change in changes),
            ", and ".join(change.summary for change in changes),
            None if fault else flags_for(options),
        )
        if fault == MISREAD_LAYOUT and plan.trailing:
            plan = replace(plan, leading=plan.leading + plan.trailing, trailing=())
        elif fault == MISREAD_LAYOUT:
            plan = replace(plan, leading=plan.leading[:-1], trailing=plan.leading[-1:])
        yield _Theory(plan, fault, explanation)
        # A kernel is often handed the right output size and misreads the other parameters.
        moves_windows = options.keys() & {"kernel", "stride", "padding", "dilation"}
        same_axes = (plan.leading, plan.trailing) == (self._plan.leading, self._plan.trailing)
        if moves_windows and same_axes and "ceil_mode" not in options and plan.output_shape != self._plan.output_shape:
            axes = tuple(replace(axis, out=asked.out) for axis, asked in zip(plan.axes, self._plan.axes, strict=True))
            summary = explanation.summary + ", though the output size is as requested"
            yield _Theory(replace(plan, axes=axes), fault, Explanation(explanation.cause, summary, None))

    def _resolved(self, options: dict[str, object]) -> Plan | None:
        try:
            return plan_for(self._judge, edited(self._op, **options))
        except PoolError:
            return None

    def _judge_for(self, theory: _Theory, name: str) -> Judge | None:
        """The judge, if the shapes allow the theory. A misread layout sees the same bytes in other shapes."""
        judge, plan = self._judge, theory.plan
        if theory.fault != MISREAD_LAYOUT:
            return judge if judge.fits(plan, name) else None
        if not judge.fits(self._plan, name) or plan.channels * plan.planes_per_sample == 1:
            return None
        if math.prod(plan.output_shape) != math.prod(self._plan.output_shape) or judge.gradient.accumulate:
            return None
        dy = judge.gradient.dy if name == "dx" else None
        return replace(
            judge,
            x=_reshaped(judge.x, plan.input_shape),
            claims={name: _reshaped(judge.claims[name], RESULTS[name].shape(plan))},
            gradient=replace(judge.gradient, dy=dy and _reshaped(dy, plan.output_shape)),
        )

    def _key(self, theory: _Theory, name: str) -> _Key:
        unaffected = theory.fault == (faults.NARROW if name == "dx" else faults.OVERWRITTEN)
        return self._essence(theory.plan, name), None if unaffected else theory.fault, name

    def _screens(self, theory: _Theory, name: str) -> bool:
        """A quick look around a few wrong elements, which is where nearly every theory fails."""
        judge, key = self._judge_for(theory, name), self._key(theory, name)
        if judge is None or key in self._verdicts:
            return judge is not None and self._verdicts[key]
        samples = self._mismatches[name].samples if name in self._mismatches else (0,)
        if name == "dx" and judge.tolerance.any_tie:
            boxes = [(self._around(theory.plan, name, at)[0], *pieces.all_cells(theory.plan)[1:]) for at in samples]
        else:
            boxes = [self._around(theory.plan, name, at) for at in samples]
        make = pieces.backward_piece if name == "dx" else pieces.forward_piece
        if self._matches(judge, theory, name, (make(theory.plan, box) for box in dict.fromkeys(boxes))):
            return True
        self._verdicts[key] = False
        return False

    def _holds(self, theory: _Theory, name: str) -> bool:
        judge, key = self._judge_for(theory, name), self._key(theory, name)
        if judge is None or not self._screens(theory, name):
            return False
        if key not in self._verdicts:
            self._verdicts[key] = self._matches(judge, theory, name, judge.pieces(theory.plan, name))
        return self._verdicts[key]

    def _matches(self, judge: Judge, theory: _Theory, name: str, parts: Iterable[pieces.Piece]) -> bool:
        """A theory whose tolerance would accept almost anything explains nothing."""
        worst = self._mismatches[name].worst if name in self._mismatches else None
        error = abs(worst.actual - worst.expected) if worst else 0
        for part in parts:
            found = judge.compare(theory.plan, name, part, theory.fault)
            if found.wrong(theory.plan.element).any():
                return False
            if theory.plan.kind == "lp" and 2 * found.loose(error if math.isfinite(error) else 0) > found.bound.size:
                return False
        return True

    def _around(self, plan: Plan, name: str, offset: int) -> pieces.Box:
        everything = RESULTS[name].box(plan)
        plane, *place, _ = (int(at) for at in np.unravel_index(offset, pieces.block_shape(plan, everything)))
        radius = int((_SCREEN_TAPS / (plan.taps * plan.channels)) ** (1 / len(plan.axes)) / 2)
        near = (part[max(at - radius, 0) : at + radius + 1] for at, part in zip(place, everything[1:], strict=True))
        return (range(plane, plane + 1), *near)

    def _essence(self, plan: Plan, name: str) -> Plan:
        """The plan without the rules that cannot matter to this tensor, so that equal theories are tried once."""
        rules, same = plan.rules.affecting(plan.kind, name), {}
        if rules.divisor == "padded" and not any(axis.overhangs for axis in plan.axes):
            same["divisor"] = "kernel"
        if name == "indices" and rules.ties != "last":
            same["ties"] = "first"
        if plan.selects and self._is_finite:
            same["nan"] = "skip"
            if rules.start != "zero" and not any(axis.may_have_empty_windows for axis in plan.axes):
                same["start"] = "inf"
        return replace(plan, rules=rules.overridden(same))

    @cached_property
    def _is_finite(self) -> bool:
        x, plan = self._judge.x, self._plan
        blocks = (x.block(plan, piece.owned) for piece in pieces.split(plan, pieces.Budget(2**22), backward=True))
        return all(np.isfinite(dtypes.numbers(block)).all() for block in blocks)

    def _divisor_guess(self) -> int | None:
        """The fixed divisor that would give the worst average. A few outputs would fit some divisor by chance."""
        mismatch = self._mismatches.get("y")
        worst = mismatch.worst if mismatch and mismatch.total >= 4 else None
        if worst is None or worst.window is None or worst.window.divisor is None or worst.actual == 0:
            return None
        guess = worst.expected * worst.window.divisor / worst.actual
        return round(guess) if math.isfinite(guess) else None


def _reshaped(source: Source, shape: Shape) -> Source:
    return replace(source, array=source.array.reshape(shape))
