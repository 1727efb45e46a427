"""What came of one case."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from poolcli.casefiles.case import Case
from poolcli.errors import PoolError
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.report import Report, spell_doubt
from poolcli.explaining.verdict import examined
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Tolerance
from poolcli.subjects.subject import Answer
from poolcli.tensors.blocks import Source

OUTCOMES = ("passed", "wrong", "crashed", "timed_out", "unsupported", "inconclusive")
MAX_TIMEOUTS = 5  # after which a run stops


@dataclass(frozen=True)
class Outcome:
    case: Case
    kind: str
    detail: str = ""
    tensors: Mapping[str, Source] = field(default_factory=dict)
    report: Report | None = None
    evidence: Evidence | None = None

    @property
    def failed(self) -> bool:
        return self.kind in ("wrong", "crashed", "timed_out")

    @property
    def wrong_tensors(self) -> list[str]:
        """For a crash, all that the case asks for."""
        if self.kind == "wrong" and self.report is not None:
            return list(dict.fromkeys([*(each.tensor for each in self.report.mismatches), *self.report.wrong_types]))
        return ["y"] if self.case.dy is None else ["y", "dx"]

    @property
    def symptom(self) -> tuple[object, ...]:
        """Failures with different symptoms are taken for different faults."""
        if self.report is not None and self.kind == "wrong":
            return (
                self.kind,
                self.wrong_tensors[0],
                [each.worst is None for each in self.report.mismatches[:1]] == [True],
            )
        lines = self.detail.splitlines() or [""]
        is_traceback = lines[0].startswith("Traceback")
        places = [line for line in lines if line.startswith("  File ")]
        return self.kind, places[-1] if is_traceback and places else lines[0]


def judged(case: Case, answer: Answer, tolerance: Tolerance, answers: Mapping[str, Source] | None = None) -> Outcome:
    """What a subject gave before it met something unsupported is judged too."""
    outcome = Outcome(case, answer.trouble or "passed", answer.detail, answer.tensors)
    if outcome.failed or not answer.tensors:
        return outcome
    gradient = case.gradient if "dx" in answer.tensors else replace(case.gradient, dy=None)
    try:
        report, evidence = examined(
            Judge(Source.of(case.x, "x"), answer.tensors, gradient, tolerance, answers or {}), case.op
        )
    except PoolError as error:
        return replace(outcome, kind="crashed", detail=str(error))
    problems = [f"{m.wrong} of {m.total} elements of {m.tensor} differ" for m in report.mismatches]
    problems += [f"{name} is {dtype}" for name, dtype in report.wrong_types.items()]
    kind = {"pass": outcome.kind, "fail": "wrong", "inconclusive": "inconclusive"}[report.verdict]
    return Outcome(case, kind, ", ".join(problems or map(spell_doubt, report.doubts)), answer.tensors, report, evidence)
