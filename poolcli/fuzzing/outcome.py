"""What came of one case."""

from dataclasses import dataclass

from poolcli.errors import PoolError
from poolcli.explaining.report import Report
from poolcli.explaining.verdict import verdict
from poolcli.fuzzing.subject import Answer
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Tolerance
from poolcli.suites.case import Case
from poolcli.tensors.blocks import Source

OUTCOMES = ("passed", "wrong", "crashed", "timed_out", "unsupported")


@dataclass(frozen=True)
class Outcome:
    kind: str
    detail: str = ""
    report: Report | None = None

    @property
    def failed(self) -> bool:
        return self.kind not in ("passed", "unsupported")


def judged(case: Case, answer: Answer, tolerance: Tolerance, *, explain: bool = False) -> Outcome:
    if answer.trouble:
        return Outcome(answer.trouble, answer.detail)
    try:
        report = verdict(
            Judge(Source.of(case.x, "x"), answer.tensors, case.gradient, tolerance), case.op, explain=explain
        )
    except PoolError as error:
        return Outcome("crashed", str(error))
    problems = ", ".join(f"{m.wrong} of {m.total} elements of {m.tensor} differ" for m in report.mismatches)
    return Outcome("passed" if report else "wrong", problems, report)
