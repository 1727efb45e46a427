"""Tests a hypothesis about what a program really computes, as cheaply as it can be refuted.

A hypothesis is one or two changes applied to the request: "the kernel is 2, and padding counts". It holds if the judge
passes the program's tensors under it, with the same bounds as for the request itself. Hundreds are tried, and nearly
all are wrong, so each is first screened on small pieces around three wrong elements. Only a survivor is compared on
the whole tensor. Hypotheses that differ only in rules that cannot matter here share one verdict.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poolcli.core import pieces
from poolcli.core.dtypes import Array
from poolcli.core.plan import Plan
from poolcli.core.spelling import flags_for
from poolcli.core.tasks import RESULTS
from poolcli.errors import PoolError
from poolcli.explaining.causes.cause import EVIDENCE_FOR_A_GUESS, Change, Check, Priority
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.plans import normal_form, plan_for
from poolcli.explaining.report import Explanation
from poolcli.judging import location
from poolcli.judging.blocks import FaultModel
from poolcli.judging.bounds import FEW_TERMS
from poolcli.judging.judge import Judge
from poolcli.pool import edited

_SCREEN_TAPS = 2**12  # around each sampled wrong element


@dataclass(frozen=True)
class Hypothesis:
    changes: tuple[Change, ...]
    plan: Plan
    explanation: Explanation

    @property
    def model(self) -> FaultModel | None:
        return next((change.model for change in self.changes if change.model), None)

    @property
    def is_a_guess(self) -> bool:
        """Whether it guesses at the request's numbers, of which many are tried."""
        return any(
            change.evidence_needed >= EVIDENCE_FOR_A_GUESS and change.options.keys() - {"divisor"}
            for change in self.changes
        )

    @property
    def reread(self) -> Callable[[Judge, Plan], Judge | None] | None:
        return next((change.reread for change in self.changes if change.reread), None)

    @property
    def check(self) -> Check | None:
        return next((change.check for change in self.changes if change.check), None)

    @property
    def priority(self) -> Priority:
        return min(change.priority for change in self.changes)

    @property
    def family(self) -> tuple[str, ...]:
        return tuple(change.family or change.cause for change in self.changes)


class HypothesisTester:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._judge = evidence, evidence.quick_judge
        self.screened = 0  # taps so far, since one window can be all of a huge plane
        self._verdicts: dict[object, bool] = {}
        self._hypotheses: dict[tuple[Change, ...], list[Hypothesis]] = {}
        self._reread: dict[object, Judge | None] = {}

    def hypotheses(self, changes: Sequence[Change]) -> list[Hypothesis]:
        """The changes applied to the request; none if it is then refused."""
        if (key := tuple(changes)) not in self._hypotheses:
            self._hypotheses[key] = list(self._applied(key))
        return self._hypotheses[key]

    def _applied(self, changes: Sequence[Change]) -> Iterator[Hypothesis]:
        asked = self._evidence.plan
        options = {name: value for change in changes for name, value in change.options.items()}
        options["rules"] = {k: v for change in changes for k, v in change.options.get("rules", {}).items()}
        plan = self._resolved(options | {"strict": False}) if any(change.options for change in changes) else asked
        if plan is None:
            return
        if self._evidence.op.strict and self._resolved(options) is None:
            options["strict"] = False
        for change in changes:
            plan = change.edit_plan(plan) if change.edit_plan else plan
        explanation = Explanation(
            " + ".join(change.cause for change in changes),
            ", and ".join(change.summary for change in changes),
            None if any(change.hooks for change in changes) else flags_for(options),
        )
        yield Hypothesis(tuple(changes), plan, explanation)
        # A kernel is often handed the right output size and misreads the other parameters.
        moves_windows = options.keys() & {"kernel", "stride", "padding", "dilation"}
        same_axes = (plan.leading, plan.trailing) == (asked.leading, asked.trailing)
        if moves_windows and same_axes and "ceil_mode" not in options and plan.output_shape != asked.output_shape:
            axes = tuple(replace(axis, out=kept.out) for axis, kept in zip(plan.axes, asked.axes, strict=True))
            summary = explanation.summary + ", though the output size is as requested"
            yield Hypothesis(tuple(changes), replace(plan, axes=axes), Explanation(explanation.cause, summary, None))

    def holds(self, hypothesis: Hypothesis, names: Iterable[str]) -> bool:
        """Whether the hypothesis gives these tensors. Nearly every one fails around the first few wrong elements."""
        names = sorted(names, key=lambda name: name not in self._evidence.failures)
        return all(self._matches(hypothesis, name, everywhere) for everywhere in (False, True) for name in names)

    def holds_where_wrong(self, hypothesis: Hypothesis, name: str) -> bool:
        """Whether it gives a few of the wrong elements, whatever it does elsewhere."""
        judge, offsets = self.judge_for(hypothesis, name), self._evidence.failures[name].offsets
        if judge is None or self._key(hypothesis, name) == self._key(None, name):
            return False
        if hypothesis.check:
            return not (self.misfits(hypothesis, name) & self._evidence.failures[name].wrong).any()
        for offset in offsets[:: max(len(offsets) // 8, 1)]:
            found = judge.compare(
                hypothesis.plan, name, self._around(hypothesis.plan, name, offset, 0), hypothesis.model
            )
            if found.wrong(hypothesis.plan.element).flat[offset % hypothesis.plan.channels]:
                return False
        return True

    def misfits(self, hypothesis: Hypothesis, name: str) -> Array:
        """Marks the elements that it does not give, with the axes of `location`. The shapes must allow it."""
        plan, judge = hypothesis.plan, self.judge_for(hypothesis, name)
        assert judge is not None
        if hypothesis.check and name in hypothesis.check.results:
            blocks = hypothesis.check.misfits(self._evidence, plan, name)
        else:
            parts = judge.pieces(plan, name)
            blocks = (judge.compare(plan, name, part, hypothesis.model).wrong(plan.element) for part in parts)
        return location.by_axes(self._evidence.plan, name, np.concatenate([block.reshape(-1) for block in blocks]))

    def is_idle(self, change: Change) -> bool:
        """Whether the change alone is refused, or cannot alter any of the tensors."""
        alone, names = self.hypotheses([change]), self._judge.results
        return all(self._key(each, name) == self._key(None, name) for each in alone for name in names)

    def judge_for(self, hypothesis: Hypothesis, name: str) -> Judge | None:
        """The judge, if the shapes allow the hypothesis."""
        judge: Judge | None = self._judge
        plan, asked = hypothesis.plan, self._evidence.plan
        if hypothesis.reread:
            key = (hypothesis.reread, plan.input_shape, plan.output_shape)
            if key not in self._reread:
                self._reread[key] = hypothesis.reread(self._judge, plan)
            judge = self._reread[key]
        if judge is None or not judge.fits(plan, name):
            return None
        # What accepts many answers explains none of them, unless the request itself is that lenient.
        return replace(judge, lenient=False) if plan.rules.leniencies - asked.rules.leniencies else judge

    def _resolved(self, options: dict[str, Any]) -> Plan | None:
        try:
            return plan_for(self._judge, edited(self._evidence.op, **options))
        except PoolError:
            return None

    def _key(self, hypothesis: Hypothesis | None, name: str) -> object:
        model = hypothesis.model if hypothesis and hypothesis.model and name in hypothesis.model.results else None
        check = hypothesis.check if hypothesis and hypothesis.check and name in hypothesis.check.results else None
        plan, reread = (hypothesis.plan, hypothesis.reread) if hypothesis else (self._evidence.plan, None)
        return normal_form(plan, name, self._evidence.is_finite), model, reread, check, name

    def _matches(self, hypothesis: Hypothesis, name: str, everywhere: bool) -> bool:
        judge, failure = self.judge_for(hypothesis, name), self._evidence.failures.get(name)
        if judge is None:
            return False
        key = self._key(hypothesis, name)
        if key == self._key(None, name):
            return failure is None
        if hypothesis.check and name in hypothesis.check.results:
            if key not in self._verdicts:
                blocks = hypothesis.check.misfits(self._evidence, hypothesis.plan, name)
                self._verdicts[key] = not any(block.any() for block in blocks)
            return self._verdicts[key]
        if (key, everywhere) not in self._verdicts:
            plan, mismatch = hypothesis.plan, failure and failure.mismatch
            offsets = (mismatch and mismatch.samples) or (0, math.prod(RESULTS[name].shape(plan)) - 1)
            near = dict.fromkeys(self._around(plan, name, offset, _SCREEN_TAPS) for offset in offsets)
            self.screened += 0 if everywhere else plan.taps * plan.channels
            worst = mismatch and mismatch.worst
            error = abs(worst.actual - worst.expected) if worst else 0
            parts = (part for part in judge.pieces(plan, name) if part not in near) if everywhere else near
            self._verdicts[key, everywhere] = all(_agrees(judge, hypothesis, name, part, error) for part in parts)
        return self._verdicts[key, everywhere]

    def _around(self, plan: Plan, name: str, offset: int, taps: int) -> pieces.Piece:
        everything = RESULTS[name].box(plan)
        plane, *place, _ = (int(at) for at in np.unravel_index(offset, pieces.block_shape(plan, everything)))
        radius = int((taps / (plan.taps * plan.channels)) ** (1 / len(plan.axes)) / 2)
        near = (part[max(at - radius, 0) : at + radius + 1] for at, part in zip(place, everything[1:], strict=True))
        return (pieces.backward_piece if name == "dx" else pieces.forward_piece)(plan, (range(plane, plane + 1), *near))


def _agrees(judge: Judge, hypothesis: Hypothesis, name: str, piece: pieces.Piece, error: float) -> bool:
    """A hypothesis whose tolerance would accept almost anything explains nothing."""
    found = judge.compare(hypothesis.plan, name, piece, hypothesis.model)
    if found.wrong(hypothesis.plan.element).any():
        return False
    if hypothesis.is_a_guess and hypothesis.plan.taps > FEW_TERMS and 0 < error < 20 * found.bound.min():
        return False
    return (
        hypothesis.plan.kind != "lp" or 2 * found.loose(0.25, error if math.isfinite(error) else 0) <= found.bound.size
    )
