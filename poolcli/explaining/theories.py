"""Puts a theory of what the program really computes to the test, as cheaply as it can be refuted."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from poolcli.core import dtypes, pieces
from poolcli.core.plan import Plan
from poolcli.core.spelling import flags_for
from poolcli.core.tasks import RESULTS
from poolcli.errors import PoolError
from poolcli.explaining.causes.cause import GUESS, Change, Evidence
from poolcli.explaining.report import Explanation
from poolcli.judging.blocks import FaultModel
from poolcli.judging.bounds import FEW_TERMS
from poolcli.judging.judge import Judge
from poolcli.pool import Pool, edited
from poolcli.request.resolve import resolve

_SCREEN_TAPS = 2**12  # around each sampled wrong element


@dataclass(frozen=True)
class Theory:
    changes: tuple[Change, ...]
    plan: Plan
    explanation: Explanation

    @property
    def model(self) -> FaultModel | None:
        return next((change.model for change in self.changes if change.model), None)

    @property
    def is_a_guess(self) -> bool:
        """At the request's numbers, of which many are tried."""
        return any(change.doubt >= GUESS and change.options.keys() - {"divisor"} for change in self.changes)

    @property
    def view(self) -> Change | None:
        return next((change for change in self.changes if change.view), None)


def plan_for(judge: Judge, op: Pool) -> Plan:
    """Refuses an operation that cannot give one of the tensors on trial."""
    return [resolve(op, judge.x.shape, judge.x.dtype, RESULTS[name].task) for name in judge.results][-1]


def normal_form(plan: Plan, name: str, is_finite: bool) -> Plan:
    """The plan without the rules that cannot matter to this tensor, so that equal theories are tried once."""
    rules = plan.rules.affecting(plan.kind, name, plan.element.is_float)
    same: dict[str, str] = {}
    overhangs, has_empty = (any(getattr(a, key) for a in plan.axes) for key in ("overhangs", "may_have_empty_windows"))
    if not overhangs and not any(axis.lo or axis.hi for axis in plan.axes):
        same |= {"divisor": "kernel", "pad": "ignore"}
    elif rules.divisor == "padded" and not overhangs:
        same["divisor"] = "kernel"
    if name == "indices" and not rules.one_winner:
        same["ties"] = "first"
    if not has_empty:
        same["empty"] = "zero"
    if is_finite and not (has_empty and rules.nan == "open"):
        same["nan"] = "skip"
    if is_finite and rules.start != "zero" and not has_empty:
        same["start"] = "inf"
    idle_clamp = name != "y" or (
        is_finite and plan.selects and plan.clamp == (plan.element.lowest, plan.element.largest) and not has_empty
    )
    return replace(plan, rules=rules.overridden(same), clamp=None if idle_clamp else plan.clamp)


class Trial:
    def __init__(self, evidence: Evidence) -> None:
        self._evidence, self._judge = evidence, replace(evidence.judge, answers={}, thorough=False)
        self.screened = 0  # taps so far, since one window can be all of a huge plane
        self._verdicts: dict[object, bool] = {}
        self._views: dict[object, Judge | None] = {}

    def theories(self, changes: Sequence[Change]) -> Iterator[Theory]:
        asked = self._evidence.plan
        options = {name: value for change in changes for name, value in change.options.items()}
        options["rules"] = {k: v for change in changes for k, v in change.options.get("rules", {}).items()}
        plan = self._resolved(options | {"strict": False})
        if plan is None:
            return
        if self._evidence.op.strict and self._resolved(options) is None:
            options["strict"] = False
        for change in changes:
            plan = change.replan(plan) if change.replan else plan
        explanation = Explanation(
            " + ".join(change.cause for change in changes),
            ", and ".join(change.summary for change in changes),
            None if any(change.model or change.replan or change.view for change in changes) else flags_for(options),
        )
        yield Theory(tuple(changes), plan, explanation)
        # A kernel is often handed the right output size and misreads the other parameters.
        moves_windows = options.keys() & {"kernel", "stride", "padding", "dilation"}
        same_axes = (plan.leading, plan.trailing) == (asked.leading, asked.trailing)
        if moves_windows and same_axes and "ceil_mode" not in options and plan.output_shape != asked.output_shape:
            axes = tuple(replace(axis, out=kept.out) for axis, kept in zip(plan.axes, asked.axes, strict=True))
            summary = explanation.summary + ", though the output size is as requested"
            yield Theory(tuple(changes), replace(plan, axes=axes), Explanation(explanation.cause, summary, None))

    def holds(self, theory: Theory, names: Iterable[str]) -> bool:
        """Whether the theory gives these tensors. Nearly every one fails around the first few wrong elements."""
        names = sorted(names, key=lambda name: name not in self._evidence.failures)
        return all(self._matches(theory, name, everywhere) for everywhere in (False, True) for name in names)

    def holds_where_wrong(self, theory: Theory, name: str) -> bool:
        """Whether it gives a few of the wrong elements, whatever it does elsewhere."""
        judge, offsets = self.judge_for(theory, name), self._evidence.failures[name].offsets
        if judge is None or self._key(theory, name) == self._key(None, name):
            return False
        for offset in offsets[:: max(len(offsets) // 8, 1)]:
            found = judge.compare(theory.plan, name, self._around(theory.plan, name, offset, 0), theory.model)
            if found.wrong(theory.plan.element).flat[offset % theory.plan.channels]:
                return False
        return True

    def judge_for(self, theory: Theory, name: str) -> Judge | None:
        """The judge, if the shapes allow the theory."""
        judge: Judge | None = self._judge
        plan, asked = theory.plan, self._evidence.plan
        if theory.view and theory.view.view:
            key = (theory.view, plan.input_shape, plan.output_shape)
            if key not in self._views:
                self._views[key] = theory.view.view(self._judge, plan)
            judge = self._views[key]
        if judge is None or not judge.fits(plan, name):
            return None
        # What accepts many answers explains none of them, unless the request itself is that lenient.
        return replace(judge, lenient=False) if _leniency(plan) - _leniency(asked) else judge

    def _resolved(self, options: dict[str, Any]) -> Plan | None:
        try:
            return plan_for(self._judge, edited(self._evidence.op, **options))
        except PoolError:
            return None

    def _key(self, theory: Theory | None, name: str) -> object:
        model = theory.model if theory and theory.model and name in theory.model.results else None
        plan = theory.plan if theory else self._evidence.plan
        return normal_form(plan, name, self._is_finite), model, theory and theory.view, name

    def _matches(self, theory: Theory, name: str, everywhere: bool) -> bool:
        judge, failure = self.judge_for(theory, name), self._evidence.failures.get(name)
        if judge is None:
            return False
        key = self._key(theory, name)
        if key == self._key(None, name):
            return failure is None
        if (key, everywhere) not in self._verdicts:
            plan, mismatch = theory.plan, failure and failure.mismatch
            offsets = (mismatch and mismatch.samples) or (0, math.prod(RESULTS[name].shape(plan)) - 1)
            near = dict.fromkeys(self._around(plan, name, offset, _SCREEN_TAPS) for offset in offsets)
            self.screened += 0 if everywhere else plan.taps * plan.channels
            worst = mismatch and mismatch.worst
            error = abs(worst.actual - worst.expected) if worst else 0
            parts = (part for part in judge.pieces(plan, name) if part not in near) if everywhere else near
            self._verdicts[key, everywhere] = all(_agrees(judge, theory, name, part, error) for part in parts)
        return self._verdicts[key, everywhere]

    def _around(self, plan: Plan, name: str, offset: int, taps: int) -> pieces.Piece:
        everything = RESULTS[name].box(plan)
        plane, *place, _ = (int(at) for at in np.unravel_index(offset, pieces.block_shape(plan, everything)))
        radius = int((taps / (plan.taps * plan.channels)) ** (1 / len(plan.axes)) / 2)
        near = (part[max(at - radius, 0) : at + radius + 1] for at, part in zip(place, everything[1:], strict=True))
        return (pieces.backward_piece if name == "dx" else pieces.forward_piece)(plan, (range(plane, plane + 1), *near))

    @cached_property
    def _is_finite(self) -> bool:
        x, plan = self._judge.x, self._evidence.plan
        blocks = (x.block(plan, piece.owned) for piece in pieces.split(plan, pieces.Budget(2**22), backward=True))
        return all(np.isfinite(dtypes.numbers(block)).all() for block in blocks)


def _agrees(judge: Judge, theory: Theory, name: str, piece: pieces.Piece, error: float) -> bool:
    """A theory whose tolerance would accept almost anything explains nothing."""
    found = judge.compare(theory.plan, name, piece, theory.model)
    if found.wrong(theory.plan.element).any():
        return False
    if theory.is_a_guess and theory.plan.taps > FEW_TERMS and 0 < error < 20 * found.bound.min():
        return False
    return theory.plan.kind != "lp" or 2 * found.loose(0.25, error if math.isfinite(error) else 0) <= found.bound.size


def _leniency(plan: Plan) -> set[str]:
    rules = plan.rules
    grants = {"nan": rules.nan == "open", "scaling": plan.requantises and rules.scales_in_floats}
    return {name for name, granted in grants.items() if granted}
