"""Runs the survey's probes and the schedule's cases on a subject, and keeps account of what came of them."""

import contextlib
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from poolcli.casefiles.case import Case
from poolcli.casefiles.folders import case_name
from poolcli.fuzzing.outcome import MAX_TIMEOUTS, OUTCOMES, Outcome, Symptom, judged
from poolcli.fuzzing.requested import Requested
from poolcli.fuzzing.survey import Survey
from poolcli.fuzzing.triage import Failure, Fault
from poolcli.fuzzing.unhandled import Unhandled
from poolcli.fuzzing.variants import Failing
from poolcli.generation.blueprint import Blueprint
from poolcli.generation.coverage import Coverage
from poolcli.generation.factors import Setting
from poolcli.generation.mutation import SMALL_WORK
from poolcli.generation.schedule import CASE_COST, Drawn, Schedule
from poolcli.generation.space import CaseSpace
from poolcli.judging.tolerance import Tolerance
from poolcli.subjects.subject import Subject

_PROGRAM_COST = 8 * CASE_COST  # of starting a process, and of its files
_TRACE_COST = 2  # for each cell and tap
_LONGEST_CALL = 1.0  # seconds that a case may be expected to take in the subject
_MOST_SUBJECT_SECONDS = 120.0  # after which a run without a count ends


class _Ended(Exception):
    """The run has reached its count, its timeouts, or the failure at which it was to stop."""


class Search:
    def __init__(
        self,
        subject: Subject,
        space: CaseSpace,
        tolerance: Tolerance,
        count: int | None = None,
        fail_fast: bool = False,
        progress: Callable[[int], None] = lambda _: None,
        report_first: Callable[[Fault], None] = lambda _: None,
    ) -> None:
        self._subject, self._tolerance, self._count, self._fail_fast = subject, tolerance, count, fail_fast
        self._progress, self._report_first = progress, report_first
        self._schedule = Schedule(space)
        self.survey = Survey(space, self._probe, subject)
        self.coverage = Coverage(space)
        self.requested = Requested(space.listed, subject.requested)
        self.history: list[Blueprint] = []
        self.failures: list[Failure] = []
        self.first_outcomes: dict[Symptom, tuple[Failure, Outcome]] = {}
        self.counts: dict[str, int] = dict.fromkeys(OUTCOMES, 0)
        self.unhandled = Unhandled()
        self._undecided: list[tuple[Failure, Outcome]] = []  # failed probes, which may be of an unhandled setting
        self._partly_judged = 0
        self._subject_seconds = 0.0
        self._timed = Counter[str]()  # the work and the seconds of the larger cases
        if subject.stateless:
            self._schedule.without_sequences()

    @property
    def statements(self) -> list[str]:
        """What was compared, where that was not everything."""
        return ["some windows were left out, since no answer is specified there"] if self._partly_judged else []

    @property
    def cut_short(self) -> str | None:
        """Why it had fewer cases than were asked for, and what to do about that."""
        if self.counts["timed_out"] >= MAX_TIMEOUTS:
            return f"the run stopped after {MAX_TIMEOUTS} timeouts; decline those cases, or fix the hang"
        if self._count and len(self.history) < self._count:
            return f"only {len(self.history)} of {self._count} cases could be drawn; pin fewer options"
        return None

    @property
    def settings(self) -> list[Setting]:
        """Those in which failures count."""
        taken = dict.fromkeys([*self._schedule.settings, *self.survey.open, *self.survey.broken])
        return [setting for setting in taken if not self.unhandled.excludes_setting(setting)]

    def run(self) -> None:
        with contextlib.suppress(_Ended):
            self._run_survey()
            if self._fail_fast and self.survey.unhandled:
                raise _Ended
            while (self._count or not self._is_spent()) and (drawn := self._schedule.next()):
                self._run_drawn(drawn)
            self.coverage.is_whole = self._subject_seconds <= _MOST_SUBJECT_SECONDS
        self.coverage.is_whole |= self._schedule.is_spent
        self.unhandled = self.survey.unhandled
        with contextlib.suppress(_Ended):
            self._decide(self.unhandled)

    def _is_spent(self) -> bool:
        return self._schedule.is_spent or self._subject_seconds > _MOST_SUBJECT_SECONDS

    def _run_survey(self) -> None:
        """The search starts as soon as one setting is open, so that even a short run has varied cases."""
        for setting in self.survey.settings():
            if setting in self.survey.open:
                self._schedule.narrow(self.survey.space)
                self._schedule.open(setting, has_backward=setting not in self.survey.forward_only)
                self._decide(self.survey.unhandled, open_only=True)
            if drawn := self._schedule.next():
                self._run_drawn(drawn)
        self._decide(self.survey.unhandled)
        # A setting that declined its probe may still take other windows, so it gets a few of the design's cases.
        self._schedule.retry([] if self._subject.stateless else self.survey.declined)
        if not self._schedule.settings:  # its comparisons, or sheer variety, may still lead to a case that it takes
            for setting in self.survey.broken or self.survey.declined:
                self._schedule.open(setting)

    def _decide(self, unhandled: Unhandled, open_only: bool = False) -> None:
        """Makes failures of the failed probes, but for those of an unhandled setting."""
        decided = [
            each for each in self._undecided if not open_only or each[0].blueprint.factors.setting in self.survey.open
        ]
        self._undecided = [each for each in self._undecided if not any(each is other for other in decided)]
        for failure, outcome in decided:
            if not unhandled.excludes(failure.blueprint.factors):
                self._note(failure, outcome)

    def _probe(self, blueprint: Blueprint, case: Case | None) -> Outcome:
        outcome = self._run(blueprint, case)
        if outcome.kind == "passed" or not self.survey.open:  # a refusal's comparisons tell what it would take
            self._schedule.learn_path(Drawn(blueprint, "survey"), outcome.kind, self._subject.trace(outcome.case))
        if outcome.failed and case is None:
            self._undecided.append((Failure(len(self.history) - 1, blueprint, outcome.symptom), outcome))
        self._end_if_due()
        return outcome

    def _run_drawn(self, drawn: Drawn) -> None:
        blueprint = drawn.blueprint
        outcome = self._run(blueprint)
        is_traced = not outcome.failed and drawn.wants_feedback
        feedback = self._subject.trace(outcome.case) if is_traced else None
        extra = (_PROGRAM_COST if self._subject.stateless else 0) + (_TRACE_COST * blueprint.work if feedback else 0)
        self._schedule.learn(drawn, outcome.kind, len(outcome.tensors) or 2 * outcome.failed, feedback, extra)
        if outcome.failed and not self._is_unhandled(blueprint):
            self._note(Failure(len(self.history) - 1, blueprint, outcome.symptom), outcome)
        self._end_if_due()

    def _is_unhandled(self, blueprint: Blueprint) -> bool:
        return blueprint.factors.setting not in self.survey.open and self.survey.unhandled.excludes(blueprint.factors)

    def _run(self, blueprint: Blueprint, case: Case | None = None) -> Outcome:
        name = case_name(len(self.history))
        case = blueprint.case(name) if case is None else replace(case, name=name)
        answer = self._subject.answer(case)
        outcome = judged(case, answer, self._tolerance)
        if outcome.kind == "unsupported" and outcome.tensors and not self.survey.space.backward:
            outcome = replace(outcome, kind="passed")  # only the gradient was declined
        self.history.append(blueprint)
        self.counts[outcome.kind] += 1
        self.coverage.add(blueprint, outcome.kind, list(outcome.tensors))
        if outcome.kind == "passed" or outcome.failed:
            self.requested.tested(blueprint.factors, outcome.tensors)
        if outcome.failed:  # so that none of its lines is said never to have run
            self._subject.trace(case)
        self._partly_judged += bool(outcome.kind == "passed" and outcome.report and outcome.report.unjudged)
        self._pace(blueprint, sum(answer.seconds.values()))
        self._progress(1)
        return outcome

    def _pace(self, blueprint: Blueprint, seconds: float) -> None:
        """A slow subject, such as a loop in Python, gets no case so large that it would time out."""
        self._subject_seconds += seconds
        if blueprint.work >= SMALL_WORK / 4 and seconds > 0:
            self._timed.update(work=blueprint.work, microseconds=round(seconds * 1e6))
            affordable = _LONGEST_CALL * 1e6 * self._timed["work"] / max(self._timed["microseconds"], 1)
            self._schedule.limit_work(affordable)

    def _note(self, failure: Failure, outcome: Outcome) -> None:
        self.failures.append(failure)
        self.first_outcomes.setdefault(failure.symptom, (failure, outcome))
        if len(self.failures) == 1:
            self._report_first(Fault(failure, Failing(failure.blueprint, outcome), None, failures=[failure]))

    def _end_if_due(self) -> None:
        has_enough = len(self.history) == self._count or self.counts["timed_out"] >= MAX_TIMEOUTS
        if has_enough or (self._fail_fast and self.failures):
            raise _Ended
