"""Runs a subject on drawn cases, then shrinks and explains its first failure."""

import itertools
import re
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from poolcli.casefiles import fixtures, folders
from poolcli.casefiles.case import Case
from poolcli.core import notation
from poolcli.core.spelling import option, quote
from poolcli.errors import PoolError
from poolcli.explaining.search import Explainer, Fit
from poolcli.explaining.verdict import explained
from poolcli.fuzzing.confirm import Confirmer, best_supported, explains
from poolcli.fuzzing.finding import Finding
from poolcli.fuzzing.outcome import Outcome, judged
from poolcli.fuzzing.report import CaseRecord, FuzzReport
from poolcli.fuzzing.shrink import Shrinker
from poolcli.generation.coverage import Coverage
from poolcli.generation.design import Design
from poolcli.generation.space import CaseSpace
from poolcli.judging.tolerance import Tolerance
from poolcli.subjects.subject import Subject
from poolcli.tensors import writing
from poolcli.tensors.overwriting import Output, require_harmless

_MAX_TIMEOUTS = 5  # after which a run stops
_SHRINK_RUNS = {"wrong": 600, "crashed": 600, "timed_out": 6}
_WITNESSES, _WITNESS_WORK, _WITNESS_SEARCH = 6, 30_000, 120  # other failures: how many, how large, among how many
_FRESH_START_SIZE = 400


@dataclass(frozen=True)
class Campaign:
    subject: Subject
    space: CaseSpace
    tolerance: Tolerance = field(default_factory=Tolerance)
    count: int | None = None
    fail_fast: bool = False
    min_passed: int = 1
    shrink_time: float = 30
    output: Path | None = None  # the failure goes into a folder in it
    keep: Path | None = None  # a fixture file that it is appended to

    def __post_init__(self) -> None:
        notation.whole("min_passed", self.min_passed, 0)
        notation.whole("count", 1 if self.count is None else self.count, 1)
        if not notation.real(self.shrink_time) >= 0:
            raise PoolError(f"{option('shrink_time')} takes seconds, at least 0, not {quote(self.shrink_time)}")
        if self.keep:
            fixtures.require_recordable(self.keep)
            require_harmless([Output(option("keep"), self.keep, fixtures.takes_more_cases)])
        if folder := self._folder:
            writing.require_writable(folder, is_folder=True)
            if folder.exists() and not (folder / "case.json").exists() and any(folder.iterdir()):
                raise PoolError(f"{folder} holds other files; choose another folder with {option('output')}")

    def run(
        self, progress: Callable[[int], None] = lambda _: None, notify: Callable[[str], None] = lambda _: None
    ) -> FuzzReport:
        """`notify` hears of the first failure as soon as it is saved."""
        design, coverage = Design(self.space), Coverage(self.space)
        results: list[CaseRecord] = []
        witnesses: list[Outcome] = []
        finding, small, cautions = None, [], Counter[str]()
        for number, case in enumerate(cases := design.cases(self.count)):
            outcome = self._outcome(case)
            results.append(CaseRecord(case.name, outcome.kind, outcome.detail))
            coverage.add(case, outcome.kind, list(outcome.tensors))
            cautions.update(_general(outcome))
            progress(1)
            if outcome.failed and finding is None:
                finding = Finding(number, case.x.shape, outcome, self._folder, self.subject.words, self.tolerance)
                finding.save()
                notify(finding.headline)
            elif outcome.failed and finding and outcome.symptom == finding.outcome.symptom:
                witnesses += [outcome] * (case.work <= _WITNESS_WORK and len(witnesses) < _WITNESSES)
                small += [case] * (case.x.size <= _FRESH_START_SIZE)
            if (finding and self.fail_fast) or sum(r.outcome == "timed_out" for r in results) >= _MAX_TIMEOUTS:
                break
        coverage.is_whole = design.is_covered
        if finding:
            deadline = time.monotonic() + float(self.shrink_time)
            if self.fail_fast and finding.outcome.kind == "wrong":
                witnesses = list(itertools.islice(self._more_like(finding.outcome, cases, deadline), _WITNESSES))
                small = [witness.case for witness in witnesses]
            finding = replace(finding, outcome=self._shrunk(finding.outcome, witnesses, small, deadline))
            self._store(finding)
        is_stale = finding is None and self._folder and (self._folder / "case.json").exists()
        stale = self._folder if is_stale else None
        return FuzzReport(self.space.seed, results, finding, coverage, self.min_passed, dict(cautions), stale)

    @property
    def _folder(self) -> Path | None:
        return self.output and self.output / "failure"

    def _outcome(self, case: Case) -> Outcome:
        return judged(case, self.subject.answer(case), self.tolerance)

    def _more_like(self, first: Outcome, cases: Iterator[Case], deadline: float) -> Iterator[Outcome]:
        halfway = (time.monotonic() + deadline) / 2
        for case in itertools.takewhile(lambda _: time.monotonic() < halfway, itertools.islice(cases, _WITNESS_SEARCH)):
            if case.work <= _WITNESS_WORK and case.op.kind == first.case.op.kind:
                outcome = self._outcome(case)
                yield from [outcome] * (outcome.symptom == first.symptom)

    def _shrunk(self, first: Outcome, witnesses: list[Outcome], small: list[Case], deadline: float) -> Outcome:
        """A smaller case counts only if it fails in the same way, and for the same cause where one is known."""
        confirmer = Confirmer(self.space, self._outcome, deadline)
        fits = best_supported(confirmer.causes(first), witnesses)
        wanted, found = _names(fits), {first.case: first}
        barred: set[str] = set()

        def fails_alike(case: Case) -> bool:
            outcome = self._outcome(case)
            is_alike = outcome.symptom == first.symptom and not explains(outcome, barred)
            if is_alike and (not wanted or explains(outcome, wanted)):
                found[case] = outcome
            return case in found

        def shrink() -> Outcome:
            fresh_starts = sorted(small, key=lambda case: case.x.size) if wanted else []
            case = Shrinker(self.space, fails_alike, _SHRINK_RUNS[first.kind], deadline).shrink(
                first.case, fresh_starts
            )
            return found.get(case) or self._outcome(case)

        shrunk = shrink()
        if not wanted and shrunk is not first and (barred := _names(confirmer.causes(shrunk))):
            # The first failure may have been too large or too odd to read its cause off; else this is another fault.
            wanted = explains(first, barred)
            shrunk = shrunk if wanted else shrink()
        return self._told(shrunk, wanted, confirmer, witnesses)

    def _told(self, shrunk: Outcome, causes: set[str], confirmer: Confirmer, witnesses: list[Outcome]) -> Outcome:
        if shrunk.kind != "timed_out" and not self._outcome(shrunk.case).failed:
            detail = f"{shrunk.detail}\nThe case passed when run again: the fault comes and goes."
            return replace(shrunk, detail=detail, report=None)
        if shrunk.report is None or shrunk.evidence is None:
            return shrunk
        fits = Explainer(shrunk.evidence, causes).fits() if causes else []
        fits = [fit for fit in fits if fit.explanation.cause in causes]
        dialects = confirmer.dialects(shrunk, witnesses) if fits else []
        return replace(shrunk, report=explained(shrunk.report, shrunk.evidence, fits, dialects))

    def _store(self, finding: Finding) -> None:
        finding.save()
        if self.keep:
            folders.keep(self.keep, finding.outcome.case, finding.outcome.wrong_tensors)


def _names(fits: list[Fit]) -> set[str]:
    return {fit.explanation.cause for fit in fits}


def _general(outcome: Outcome) -> set[str]:
    """A passed case's cautions, without its own counts."""
    cautions = outcome.report.cautions if outcome.report is not None and outcome.kind == "passed" else []
    return {re.sub(r"\d+ elements", "some elements", caution) for caution in cautions}
