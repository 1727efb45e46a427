"""Runs a subject on drawn cases, and shrinks its first failure."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from poolcli.explaining.report import Report
from poolcli.fuzzing.finding import Finding
from poolcli.fuzzing.outcome import Outcome, judged
from poolcli.fuzzing.shrink import Shrinker
from poolcli.fuzzing.subject import Subject
from poolcli.judging.tolerance import Tolerance
from poolcli.suites.case import Case
from poolcli.suites.folders import case_name, write_case
from poolcli.suites.generate import Recipe
from poolcli.tensors import writing

_MAX_TIMEOUTS = 5  # after which a run stops
_SHRINK_RUNS = {"wrong": 400, "crashed": 400, "timed_out": 6}


@dataclass(frozen=True)
class Campaign:
    subject: Subject
    recipe: Recipe
    tolerance: Tolerance = field(default_factory=Tolerance)

    def run(self, count: int, fail_fast: bool, progress: Callable[[int], None]) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for number in range(count):
            outcomes.append(self._outcome(self.recipe.case(number), case_name(number)))
            progress(1)
            timeouts = sum(outcome.kind == "timed_out" for outcome in outcomes)
            if timeouts >= _MAX_TIMEOUTS or (fail_fast and outcomes[-1].failed):
                break
        return outcomes

    def shrink_first_failure(self, outcomes: list[Outcome], folder: Path) -> Finding | None:
        number = next((number for number, outcome in enumerate(outcomes) if outcome.failed), None)
        if number is None:
            return None
        original, first, name = self.recipe.case(number), outcomes[number], case_name(number)
        shrinker = Shrinker(
            self.recipe, lambda case: self._outcome(case, name).kind == first.kind, _SHRINK_RUNS[first.kind]
        )
        case = shrinker.shrink(original)
        answer = self.subject.answer(case, name)
        outcome = judged(case, answer, self.tolerance, explain=True)
        shutil.rmtree(folder, ignore_errors=True)
        write_case(folder, name, case, answers=True)
        for key, tensor in answer.tensors.items():
            writing.save(folder / f"{key}.npy", tensor.whole())
        if outcome.report is not None and len(outcome.report.explanations) > 1:
            outcome = replace(outcome, report=_confirmed(outcome.report, self._outcome(original, name, True).report))
        if not outcome.failed:
            outcome = Outcome(
                first.kind, f"{first.detail}\nThe saved case passed when run again: the fault comes and goes."
            )
        return Finding(number, original.x.shape, case, outcome, folder, self.subject.rerun(folder), self.tolerance)

    def _outcome(self, case: Case, name: str, explain: bool = False) -> Outcome:
        return judged(case, self.subject.answer(case, name), self.tolerance, explain=explain)


def _confirmed(shrunk: Report, original: Report | None) -> Report:
    """A tiny case fits some explanations by chance; the true one fits the original case too."""
    causes = {one.cause for one in original.explanations} if original is not None else set()
    return replace(
        shrunk, explanations=[one for one in shrunk.explanations if one.cause in causes] or shrunk.explanations
    )
