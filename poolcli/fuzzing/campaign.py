"""One run of `fuzz`: survey the subject, search for failures, and sort them into faults."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from poolcli.casefiles import fixtures, folders
from poolcli.casefiles.case import Case
from poolcli.core import notation
from poolcli.core.spelling import option, quote
from poolcli.errors import PoolError
from poolcli.fuzzing import replay
from poolcli.fuzzing.finding import Finding, FindingFolders
from poolcli.fuzzing.outcome import judged
from poolcli.fuzzing.report import FuzzReport
from poolcli.fuzzing.search import Search
from poolcli.fuzzing.triage import Fault, Triage
from poolcli.generation.space import CaseSpace
from poolcli.judging.tolerance import Tolerance
from poolcli.subjects.runtimes import Runtime
from poolcli.subjects.subject import LinesUnknown, Subject
from poolcli.tensors.overwriting import Output, require_harmless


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

    def __post_init__(self) -> None:
        """Refuses now whatever would be refused after the run."""
        notation.whole("min_passed", self.min_passed, 0)
        notation.whole("count", 1 if self.count is None else self.count, 1)
        if not notation.real(self.shrink_time) >= 0:
            raise PoolError(f"{option('shrink_time')} takes seconds, at least 0, not {quote(self.shrink_time)}")
        if self.keep:
            fixtures.require_recordable(self.keep)
            require_harmless([Output(option("keep"), self.keep, fixtures.takes_more_cases)])
        FindingFolders(self.output).require_usable()
        self._known_cases()
        self.space.require_cases()

    def run(
        self,
        subject: Subject,
        progress: Callable[[int], None] = lambda _: None,
        notify: Callable[[str], None] = lambda _: None,
    ) -> FuzzReport:
        """`notify` hears of the first failure as soon as it is saved."""
        start, places = time.perf_counter(), FindingFolders(self.output)
        space = self.space if subject.has_backward else replace(self.space, backward=False)

        def finding_of(fault: Fault, folder: Path | None) -> Finding:
            return Finding(fault, folder, subject, self.tolerance)

        def report_first(fault: Fault) -> None:
            finding = finding_of(fault, places.folder(0))
            finding.save()
            notify(finding.headline)

        stops_early = self.fail_fast and not self.known  # whether a failure is known shows only at the end
        search = Search(subject, space, self.tolerance, self.count, stops_early, progress, report_first)
        search.run()
        untraced = subject.untraced
        triage = Triage(
            subject,
            search.survey.space,
            search.settings,
            lambda case: judged(case, subject.answer(case), self.tolerance),
            search.history,
            search.first_outcomes,
            float(self.shrink_time),
        )
        faults = triage.sorted_out(search.failures, only_one=stops_early)
        stored = self._known_cases()
        known = [fault for fault in faults if any(triage.accounts_for(fault, case) for case in stored)]
        new = [fault for fault in faults if not any(fault is each for each in known)]
        findings = [finding_of(fault, places.folder(number)) for number, fault in enumerate(new)]
        for finding in findings:
            finding.save()
            if self.keep:
                folders.keep(self.keep, finding.case, finding.result.wrong_tensors)
        if search.failures:
            places.remove_from(len(findings))
        unreached, lines_unknown = [], None
        try:
            unreached = subject.unreached()
        except LinesUnknown as reason:
            lines_unknown = str(reason)
        return FuzzReport(
            seed=space.seed,
            counts=search.counts,
            findings=findings,
            known=[finding_of(fault, None) for fault in known],
            unhandled_settings=search.unhandled,
            coverage=search.coverage,
            untested=search.requested.untested,
            cut_short=search.cut_short,
            unreached=unreached,
            untraced=untraced,
            lines_unknown=lines_unknown,
            cautions=search.statements,
            min_passed=self.min_passed,
            earlier_failure=None if findings else places.existing_first(),
            seconds=time.perf_counter() - start,
        )

    def _known_cases(self) -> list[Case]:
        """The file may not be there yet if this run is to keep its findings in it."""
        if self.known is None or (self.known == self.keep and not self.known.exists()):
            return []
        cases = []
        for fixture in (each for file in fixtures.find_files([self.known]) for each in fixtures.read_cases(file)):
            with fixture.naming_errors():
                cases.append(replay.case_of(fixture, backward=True)[0])
        return cases


def with_runtime_defaults(pins: dict[str, Any], runtime: Runtime | None) -> dict[str, Any]:
    """A runtime has a dialect and a layout, unless the user names others."""
    given = {name: value for name, value in pins.items() if value is not None}
    return given if runtime is None else {**runtime.defaults, **given}
