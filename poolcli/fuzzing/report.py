"""A run's report: as a record, as text and as JSON."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from poolcli.casefiles.case import Case
from poolcli.core.spelling import counted, option
from poolcli.explaining.report import Explanation
from poolcli.fuzzing.finding import Finding
from poolcli.fuzzing.outcome import OUTCOMES
from poolcli.generation.coverage import Coverage


class CaseRecord(NamedTuple):
    name: str
    outcome: str
    detail: str


@dataclass(frozen=True, repr=False)
class FuzzReport:
    """True if the run passed; `str` gives what the command prints."""

    seed: int
    results: list[CaseRecord]
    finding: Finding | None
    coverage: Coverage
    min_passed: int
    cautions: dict[str, int]  # and the number of cases that had each
    stale: Path | None  # a failure that an earlier run saved

    @property
    def counts(self) -> dict[str, int]:
        return tally(self.results)

    @property
    def passed(self) -> bool:
        return self.finding is None and self.counts["passed"] >= max(self.min_passed, 1)

    @property
    def failure(self) -> Case | None:
        """The first, shrunk."""
        return self.finding.outcome.case if self.finding else None

    @property
    def explanations(self) -> list[Explanation]:
        report = self.finding.outcome.report if self.finding else None
        return [] if report is None else report.explanations

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return f"<FuzzReport: {spell_tally(self.counts)}>"

    def __str__(self) -> str:
        lines = [str(self.finding), ""] if self.finding else []
        lines += self.coverage.lines()
        lines += [f"Caution, in {counted(count, 'case')}: {caution}." for caution, count in self.cautions.items()]
        if self.stale:
            lines.append(f"The failure in {self.stale} is from an earlier run.")
        if not self.passed and not self.finding:
            lines.append(too_few(self.counts["passed"], self.min_passed))
        return "\n".join(
            [*lines, f"{counted(len(self.results), 'case')} (seed {self.seed}): {spell_tally(self.counts)}"]
        )

    def as_json(self) -> dict[str, Any]:
        failure = self.finding.as_json() if self.finding else None
        return {
            "verdict": "pass" if self else "fail",
            "seed": self.seed,
            "cases": len(self.results),
            **self.counts,
            "failure": failure,
            "explanations": failure["explanations"] if failure else [],
            "coverage": self.coverage.as_json(),
            "cautions": list(self.cautions),
            "earlier_failure": self.stale and str(self.stale),
        }


def tally(results: list[CaseRecord]) -> dict[str, int]:
    return {kind: sum(result.outcome == kind for result in results) for kind in OUTCOMES}


def spell_tally(counts: dict[str, int]) -> str:
    return ", ".join(f"{number} {kind.replace('_', ' ')}" for kind, number in counts.items())


def too_few(passed: int, least: int) -> str:
    if passed == 0:
        return "FAIL: the program supported no case; pin options that it supports"
    return f"FAIL: only {counted(passed, 'case')} passed, fewer than {option('min_passed', least)}"
