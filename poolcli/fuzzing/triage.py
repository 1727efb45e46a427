"""Sorts a run's failures into distinct faults, each shrunk, explained, and with its trigger.

The smallest failure that no known fault accounts for is studied next. A fault accounts for a failure if the symptom is
the same, the failure meets its trigger, and its cause gives the wrong values too. A newly studied failure can still
turn out to be a known fault in another form, and then widens that fault's trigger.
"""

import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from poolcli.casefiles.case import Case
from poolcli.explaining.report import Report
from poolcli.explaining.verdict import with_causes
from poolcli.fuzzing.confirm import explain_live, explains
from poolcli.fuzzing.outcome import Outcome, Symptom
from poolcli.fuzzing.shrink import Shrinker
from poolcli.fuzzing.trigger import Trigger
from poolcli.fuzzing.trigger_search import trigger_of
from poolcli.fuzzing.variants import Failing, Variants
from poolcli.generation.blueprint import Blueprint
from poolcli.generation.data import NOT_FINITE
from poolcli.generation.factors import Factors, Setting
from poolcli.generation.mutation import SMALL_WORK
from poolcli.generation.space import CaseSpace
from poolcli.subjects.subject import Subject

_MOST_STUDIES = 20
_RUNS = {"wrong": 900, "crashed": 900, "timed_out": 6}  # for shrinking, and as many again for the trigger
_CAUSE_CHECKS = 20  # failures that each fault's cause is checked against
_SECOND_LOOKS = 3  # at failures that meet a fault's trigger, but not its cause
_WITNESSES = 6
_EXPLAINED_WORK = 4 * SMALL_WORK  # up to which causes guide the shrinking
_SUSPECT_CALLS = 8


@dataclass(frozen=True)
class Failure:
    """A failed case of the run. Its tensors can be drawn again."""

    number: int
    blueprint: Blueprint
    symptom: Symptom


@dataclass
class Fault:
    original: Failure  # that was shrunk
    shrunk: Failing
    trigger: Trigger | None  # None if there was no time to find it, or the fault comes and goes
    causes: set[str] = field(default_factory=set)
    failures: list[Failure] = field(default_factory=list)
    other_forms: list[tuple[Symptom, Trigger]] = field(default_factory=list)
    comes_and_goes: bool = False
    checks: int = 0
    second_looks: int = 0

    def may_cause(self, blueprint: Blueprint, symptom: Symptom) -> bool:
        if self.comes_and_goes or (self.trigger and self.trigger.after_call):
            return False  # only a run in a new process can tell
        forms = [(self.shrunk.outcome.symptom, self.trigger), *self.other_forms]
        return any(own == symptom and (trigger is None or trigger.covers(blueprint)) for own, trigger in forms)


@dataclass
class Triage:
    subject: Subject
    space: CaseSpace
    settings: Collection[Setting]
    run: Callable[[Case], Outcome]
    history: Sequence[Blueprint]  # every case of the run, by its number
    first_outcomes: dict[Symptom, tuple[Failure, Outcome]]
    seconds: float  # for each fault
    faults: list[Fault] = field(default_factory=list)

    def sorted_out(self, failures: list[Failure], only_one: bool = False) -> list[Fault]:
        """In the order in which the run met them."""
        pending, studies = sorted(failures, key=_plainness), Counter[object]()
        deadline = time.monotonic() + 3 * self.seconds
        while pending := [failure for failure in pending if not self._is_accounted_for(failure)]:
            # Kinds of failure take turns, so that one fault in many forms leaves time for the others.
            failure = min(pending, key=lambda each: studies[_group(each)])
            pending.remove(failure)
            has_time = (
                studies.total() < _MOST_STUDIES and time.monotonic() < deadline and not (only_one and self.faults)
            )
            similar = [each for each in self.faults if any(failure.symptom == own.symptom for own in each.failures)]
            if similar and not has_time:
                similar[0].failures += [failure, *(each for each in pending if each.symptom == failure.symptom)]
                pending = [each for each in pending if each.symptom != failure.symptom]
                continue
            studies[_group(failure)] += self._study(failure, self.seconds if has_time else 0)
        for fault in self.faults:
            self._choose_among_causes(fault)
        return sorted(self.faults, key=lambda fault: min(failure.number for failure in fault.failures))

    def afresh(self, case: Case) -> Outcome:
        """As in a new process. One that cannot be restarted gets a call on another shape instead."""
        self.subject.restart()
        if self.subject.replay is None and (other := self.space.admit(_other_shape(Factors.of(case)))):
            self.subject.answer(other.case(case.name))
        return self.run(case)

    def accounts_for(self, fault: Fault, case: Case) -> bool:
        """Whether this stored case still fails, and through this fault."""
        outcome, factors = self.afresh(case), Factors.of(case)
        blueprint = Blueprint(factors, case.op, case.plan, finite=False)
        if not outcome.failed or fault.trigger is None:
            return outcome.symptom == fault.shrunk.outcome.symptom and case.plan == fault.shrunk.outcome.case.plan
        if fault.trigger.after_call:
            return bool(case.earlier or case.interposed) and outcome.kind == fault.shrunk.outcome.kind
        has_its_cause = not fault.causes or bool(explains(outcome, fault.causes))
        return fault.may_cause(blueprint, outcome.symptom) and has_its_cause

    def _is_accounted_for(self, failure: Failure) -> bool:
        for fault in self.faults:
            if fault.may_cause(failure.blueprint, failure.symptom) and not self._has_another_cause(fault, failure):
                fault.failures.append(failure)
                return True
        return False

    def _has_another_cause(self, fault: Fault, failure: Failure) -> bool:
        is_checked = fault.causes and fault.checks < _CAUSE_CHECKS and fault.second_looks < _SECOND_LOOKS
        if not is_checked or failure.blueprint.work > SMALL_WORK or failure.number % 3:
            return False
        fault.checks += 1
        outcome = self.run(self._case_of(failure))
        return outcome.kind == "wrong" and not explains(outcome, fault.causes)

    def _study(self, failure: Failure, seconds: float) -> int:
        """Adds the failure to a known fault or to a new one, and gives how many studies that took: 0 or 1."""
        deadline, failing = time.monotonic() + seconds, self._reproduced(failure)
        needs_calls = failing is None or bool(failing.factors.earlier or failing.factors.interposed)
        for fault in self.faults if needs_calls else ():
            if fault.comes_and_goes if failing is None else fault.trigger and fault.trigger.after_call:
                fault.failures.append(failure)
                return 0
        if failing is None:
            first, outcome = self.first_outcomes[failure.symptom]
            self.faults.append(
                Fault(first, Failing(first.blueprint, outcome), None, failures=[failure], comes_and_goes=True)
            )
            return 1
        covering = [fault for fault in self.faults if fault.may_cause(failure.blueprint, failure.symptom)]
        for fault in covering:
            fault.second_looks += 1
        has_state = needs_calls or any(fault.trigger and fault.trigger.after_call for fault in self.faults)
        barred = {cause for fault in covering for cause in fault.causes}
        shrunk = self._shrunk(failing, barred, has_state, deadline)
        causes = _causes_in(shrunk.outcome.report)
        new = Fault(failure, shrunk, None, causes, [failure])
        if not (known := next((fault for fault in self.faults if _is_covered_by(new, fault)), None)):
            if seconds and shrunk.outcome.kind != "timed_out":
                is_alike = partial(self._is_only_this, shrunk.outcome, causes)
                new.trigger = trigger_of(
                    self._variants(shrunk, is_alike, has_state, time.monotonic() + seconds), shrunk
                )
            elif needs_calls:
                new.trigger = Trigger(after_call=True)
            known = next((fault for fault in self.faults if _is_another_form(new, fault)), None)
        if known is None:
            self.faults.append(new)
            return 1
        known.failures.append(failure)
        if new.trigger and known.trigger:
            known.other_forms += [(known.shrunk.outcome.symptom, known.trigger), (shrunk.outcome.symptom, new.trigger)]
            known.trigger = known.trigger.widened(shrunk.blueprint)
        return 1

    def _case_of(self, failure: Failure) -> Case:
        return failure.blueprint.case(f"case-{failure.number:04d}")

    def _reproduced(self, failure: Failure) -> Failing | None:
        """In a new process, after the fewest earlier calls that it needs. None if it does not fail again."""
        case, factors = self._case_of(failure), failure.blueprint.factors
        if failure.symptom.kind == "timed_out":  # each try would take as long again
            first, outcome = self.first_outcomes[failure.symptom]
            return Failing(first.blueprint, outcome)

        def after(earlier: Sequence[Factors], interposed: Factors | None = None) -> Failing | None:
            blueprint = self.space.admit(replace(factors, earlier=tuple(earlier), interposed=interposed))
            if blueprint is None:
                return None
            outcome = self.afresh(blueprint.case_with(case.name, case.x, case.dy))
            return Failing(blueprint, outcome) if outcome.failed else None

        if found := after(()) or (factors.interposed and after((), factors.interposed)):
            return found
        for calls in self._suspect_calls(failure):
            if found := after(calls):
                for call in calls[:-1] if len(calls) > 1 else ():
                    found = after([each for each in found.factors.earlier if each != call]) or found
                return (len(found.factors.earlier) > 1 and after(found.factors.earlier[:-1])) or found
        return None

    def _suspect_calls(self, failure: Failure) -> Iterator[list[Factors]]:
        """Its own earlier calls, the last ones, those on the same shape, and the very first."""
        before, shape = self.history[: failure.number], failure.blueprint.plan.input_shape

        def calls(blueprints: Sequence[Blueprint]) -> list[Factors]:
            made = (call for each in blueprints for call in (*each.factors.earlier, each.factors))
            return [replace(call, earlier=(), interposed=None) for call in made]

        same_shape = [each for each in before if each.plan.input_shape == shape]
        groups = (before[-1:], same_shape[:1], same_shape[-_SUSPECT_CALLS:], before[:1], before[-_SUSPECT_CALLS:])
        own = list(failure.blueprint.factors.earlier)
        yield from filter(None, [own, *(calls(group) + own for group in groups)])

    def _shrunk(self, failing: Failing, barred: set[str], has_state: bool, deadline: float) -> Failing:
        """A smaller case counts only if it fails in the same way, and for the same cause where one is known."""
        wanted, outcome = set(), failing.outcome
        if outcome.report is not None and outcome.evidence and failing.blueprint.work <= _EXPLAINED_WORK:
            wanted = _causes_in(with_causes(outcome.report, outcome.evidence))

        def is_alike(_: Blueprint, outcome: Outcome) -> bool:
            if outcome.symptom != failing.outcome.symptom or (barred and explains(outcome, barred)):
                return False
            return not wanted or bool(explains(outcome, wanted))

        shrunk = Shrinker(self._variants(failing, is_alike, has_state, deadline), failing).shrunk()
        is_real = has_state or shrunk is failing or shrunk.outcome.kind == "timed_out"
        if not (is_real or self.afresh(shrunk.outcome.case).failed):  # it slipped to what the variants left behind
            return self._shrunk(failing, barred, True, deadline)
        explained = self._explained(shrunk, has_state, [], deadline)
        if wanted and not _causes_in(explained.outcome.report):  # they fitted by chance, and held the shrinking back
            wanted.clear()
            smaller = Shrinker(self._variants(shrunk, is_alike, has_state, deadline), shrunk).shrunk()
            return explained if smaller is shrunk else self._explained(smaller, has_state, [], deadline)
        return explained

    def _explained(self, failing: Failing, has_state: bool, witnesses: list[Outcome], deadline: float) -> Failing:
        if failing.outcome.kind != "wrong":
            return failing
        report = explain_live(failing.outcome, self.afresh if has_state else self.run, witnesses, deadline)
        return replace(failing, outcome=replace(failing.outcome, report=report))

    def _variants(
        self, failing: Failing, is_alike: Callable[[Blueprint, Outcome], bool], has_state: bool, deadline: float
    ) -> Variants:
        run = self.afresh if has_state else self.run
        return Variants(self.space, self.settings, run, is_alike, _RUNS[failing.outcome.kind], deadline)

    def _is_only_this(self, own: Outcome, causes: set[str], blueprint: Blueprint, outcome: Outcome) -> bool:
        """A variant that meets another fault says nothing about this one."""
        if outcome.symptom != own.symptom:
            return False
        others = (fault for fault in self.faults if not _names(fault.causes) & _names(causes))
        if any(fault.may_cause(blueprint, outcome.symptom) for fault in others):
            return bool(causes and explains(outcome, causes))
        return True

    def _choose_among_causes(self, fault: Fault) -> None:
        """One small case can fit several causes, or one by chance. The fault's other failures decide."""
        report = fault.shrunk.outcome.report
        if report is None or not fault.causes or len(fault.failures) < 2:
            return
        small = [each for each in fault.failures if each.blueprint.work <= SMALL_WORK and not each.blueprint.earlier]
        others = (self.run(self._case_of(each)) for each in small[:: len(small) // _WITNESSES + 1])
        witnesses = [other for other in others if other.symptom == fault.shrunk.outcome.symptom]
        if len(fault.causes) == 1 and not report.dialects and any(explains(each, fault.causes) for each in witnesses):
            return
        unexplained = replace(fault.shrunk, outcome=self.afresh(fault.shrunk.outcome.case))
        if unexplained.outcome.kind == "wrong":
            fault.shrunk = self._explained(unexplained, False, witnesses, time.monotonic() + self.seconds)


def _causes_in(report: Report | None) -> set[str]:
    """But for a wrong type, which has no bearing on the values."""
    explanations = [] if report is None else report.explanations[len(set(report.wrong_types.values())) :]
    return {each.cause for each in explanations}


def _plainness(failure: Failure) -> tuple[bool, int]:
    """A case with NaN or infinity can meet two faults at once, so it waits until the others are known."""
    factors = failure.blueprint.factors
    return factors.data in NOT_FINITE or factors.mixes_data == "all", failure.blueprint.work


def _group(failure: Failure) -> object:
    factors = failure.blueprint.factors
    return failure.symptom, factors.kind, factors.layout, failure.blueprint.work > SMALL_WORK


def _other_shape(factors: Factors) -> Factors:
    return replace(factors, channels=factors.channels + 1, earlier=(), interposed=None)


def _names(causes: set[str]) -> set[str]:
    """Without their numbers, which differ from dtype to dtype."""
    return {cause.partition("=")[0] for cause in causes}


def _have_other_causes(new: Fault, known: Fault) -> bool:
    return bool(new.causes and known.causes and not _names(new.causes) & _names(known.causes))


def _is_covered_by(new: Fault, known: Fault) -> bool:
    shrunk = new.shrunk
    is_alone = not (shrunk.factors.earlier or shrunk.factors.interposed)
    return is_alone and known.may_cause(shrunk.blueprint, shrunk.outcome.symptom) and not _have_other_causes(new, known)


def _is_another_form(new: Fault, known: Fault) -> bool:
    """The two strike in the same code, as far as the choices tell, and agree in their cause or their sizes."""
    one, other = new.trigger, known.trigger
    if one is None or other is None or one.after_call != other.after_call or _have_other_causes(new, known):
        return False
    if any(not {*one.failing[name]} & {*other.failing[name]} for name in ("kind", "layout")):
        return False
    if one.covers(known.shrunk.blueprint) and new.shrunk.outcome.kind == known.shrunk.outcome.kind and not known.causes:
        return True
    if new.causes & known.causes - _VAGUE_CAUSES:
        return True
    if new.shrunk.outcome.symptom != known.shrunk.outcome.symptom:
        return False
    if one.product and other.product:
        return one.product.name == other.product.name
    sizes, other_sizes = ({each.size.name for each in trigger.conditions} for trigger in (one, other))
    choices, other_choices = ({name for name in trigger.passing if name not in _INCIDENTAL} for trigger in (one, other))
    is_same_code = all({*one.failing[name]} & {*other.failing[name]} for name in choices | other_choices)
    is_crash = new.shrunk.outcome.kind == "crashed"
    return (
        is_same_code and choices == other_choices and (sizes == other_sizes or (is_crash and bool(sizes & other_sizes)))
    )


_VAGUE_CAUSES = {"unwritten", "other-windows", "input-strides", "output-strides", "gradient-route", "gradient-lost"}
_INCIDENTAL = ("dims", "windows", "data", "dtype")  # choices in which two small forms of one fault often differ
