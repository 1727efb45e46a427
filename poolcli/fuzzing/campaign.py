"""One run of `fuzz`: survey the subject, search for failures, and sort them into faults."""

import math
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from time import monotonic
from typing import Any

from poolcli.casefiles import fixtures, folders
from poolcli.casefiles.case import Case
from poolcli.core import notation
from poolcli.core.spelling import counted, option, quote
from poolcli.errors import PoolError, PoolWarning
from poolcli.fuzzing import replay
from poolcli.fuzzing.finding import Finding, FindingFolders
from poolcli.fuzzing.log import Entry
from poolcli.fuzzing.outcome import Outcome, judged
from poolcli.fuzzing.report import FuzzReport
from poolcli.fuzzing.search import Limits, Search
from poolcli.fuzzing.triage import Fault, Triage
from poolcli.fuzzing.variants import Failing
from poolcli.generation.space import CaseSpace
from poolcli.judging.tolerance import Tolerance
from poolcli.subjects.runtimes import Runtime
from poolcli.subjects.subject import Subject
from poolcli.tensors.overwriting import Output, require_harmless

_MOST_JOBS = 256
_SEARCH_SHARE = 0.6  # of the time that the user allows, if there are failures to study in the rest


@dataclass(frozen=True)
class Campaign:
    space: CaseSpace
    tolerance: Tolerance = field(default_factory=Tolerance)
    count: int | None = None
    fail_fast: bool = False
    min_passed: int = 1
    shrink_time: float = 30
    output: Path | None = None  # each finding gets a folder in it
    keep: Path | None = None  # a fixture file that findings are appended to
    known: Path | None = None  # a fixture file of faults that do not fail the run
    jobs: int | None = None
    time: float | None = None  # seconds for the whole run
    _start: float = field(default_factory=monotonic, init=False)

    def __post_init__(self) -> None:
        """Refuses now whatever would be refused after the run."""
        notation.whole("min_passed", self.min_passed, 0)
        notation.whole("count", 1 if self.count is None else self.count, 1)
        if not notation.real(self.shrink_time) >= 0:
            raise PoolError(f"{option('shrink_time')} takes seconds, at least 0, not {quote(self.shrink_time)}")
        notation.whole("jobs", 1 if self.jobs is None else self.jobs, 1, _MOST_JOBS)
        if self.time is not None and not notation.real(self.time) > 0:
            raise PoolError(f"{option('time')} takes a positive number of seconds, not {quote(self.time)}")
        if self.keep:
            fixtures.require_recordable(self.keep)
            require_harmless([Output(option("keep"), self.keep, fixtures.takes_more_cases)])
        FindingFolders(self.output).require_usable()
        _ = self._known_cases
        self.space.require_cases()

    def run(
        self,
        subject: Subject,
        progress: Callable[[str, float], None] = lambda *_: None,
        notify: Callable[[str], None] = lambda _: None,
    ) -> FuzzReport:
        """`progress` hears what has been done, and its share. `notify` hears of the first failure once it is saved.

        After Ctrl-C it still gives a report, which says so.
        """
        places = FindingFolders(self.output)
        space = self.space if subject.has_backward else replace(self.space, backward=False)

        def finding_of(fault: Fault, folder: Path | None) -> Finding:
            return Finding(fault, folder, subject, self.tolerance)

        def report_first(entry: Entry, outcome: Outcome) -> None:
            finding = finding_of(
                Fault(entry, Failing(entry.blueprint, outcome), None, failures=[entry]), places.folder(0)
            )
            finding.save()
            notify(finding.headline)

        def tell_progress(search: Search) -> None:
            share = len(search.log) / self.count if self.count else search.schedule.progress
            progress(f"{counted(len(search.log), 'case')}, {len(search.failures)} failed", share)

        search = Search(subject, space, self.tolerance, self._limits(subject), tell_progress, report_first)
        is_interrupted = False
        try:
            search.run()
        except KeyboardInterrupt:
            is_interrupted = True
        triage = self._triage(subject, search)
        if not is_interrupted:
            progress(f"studying {counted(len(search.failures), 'failure')}", 1)
            try:
                faults = triage.sorted_out(search.failures, only_one=search.limits.fail_fast)
                known = [each for each in faults if any(triage.accounts_for(each, case) for case in self._known_cases)]
            except KeyboardInterrupt:
                is_interrupted = True
        if is_interrupted:
            faults, known = replace(triage, end=0).sorted_out(search.failures), []
        new = [fault for fault in faults if not any(fault is each for each in known)]
        findings = [finding_of(fault, places.folder(number)) for number, fault in enumerate(new)]
        for finding in findings:
            finding.save()
            if self.keep:
                folders.keep(self.keep, finding.case, finding.result.wrong_tensors)
        if search.failures:
            places.remove_from(len(findings))
        return FuzzReport.of(
            search,
            space,
            subject,
            findings=findings,
            known=[finding_of(fault, None) for fault in known],
            is_interrupted=is_interrupted,
            min_passed=self.min_passed,
            earlier_failure=None if findings else places.existing_first(),
            seconds=monotonic() - self._start,
        )

    def _limits(self, subject: Subject) -> Limits:
        jobs = self.jobs or subject.most_jobs or _cores()
        if not subject.can_be_copied and jobs > 1:
            if self.jobs:
                warnings.warn("a function in this process runs as one job; give it as FILE:NAME", PoolWarning, 2)
            jobs = 1
        seconds = math.inf if self.time is None else notation.real(self.time)
        return Limits(
            self.count,
            fail_fast=self.fail_fast and not self.known,  # whether a failure is known shows only at the end
            jobs=min(jobs, self.count or jobs),
            deadline=self._start + seconds,
            deadline_with_failures=self._start + seconds * _SEARCH_SHARE,
        )

    def _triage(self, subject: Subject, search: Search) -> Triage:
        return Triage(
            subject,
            search.survey.space,
            search.settings,
            lambda case: judged(case, subject.answer(case), self.tolerance),
            search.log,
            search.first_outcomes,
            seconds=min(float(self.shrink_time), (search.limits.deadline - monotonic()) / 3),
            end=search.limits.deadline,
        )

    @cached_property
    def _known_cases(self) -> list[Case]:
        """The file may not be there yet if this run is to keep its findings in it."""
        if self.known is None or (self.known == self.keep and not self.known.exists()):
            return []
        cases = []
        for fixture in (each for file in fixtures.find_files([self.known]) for each in fixtures.read_cases(file)):
            with fixture.naming_errors():
                cases.append(replay.case_of(fixture, backward=True)[0])
        return cases


def _cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def with_runtime_defaults(pins: dict[str, Any], runtime: Runtime | None) -> dict[str, Any]:
    """A runtime has a dialect and a layout, unless the user names others."""
    given = {name: value for name, value in pins.items() if value is not None}
    return given if runtime is None else {**runtime.defaults, **given}
