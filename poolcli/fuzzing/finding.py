"""A failure's story, and the line that replays it."""

import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from poolcli.core import dtypes
from poolcli.core.dtypes import Shape
from poolcli.core.options import options_of
from poolcli.core.spelling import flags_for, spell_shape
from poolcli.fuzzing.outcome import Outcome
from poolcli.judging.tolerance import Tolerance
from poolcli.request.wording import describe
from poolcli.suites.case import Case
from poolcli.suites.folders import case_name


@dataclass(frozen=True)
class Finding:
    """The first failure, shrunk and saved."""

    number: int
    original_shape: Shape
    case: Case
    outcome: Outcome
    folder: Path
    rerun: list[str]
    tolerance: Tolerance

    @property
    def replay(self) -> str:
        """Runs the program on the saved case, then checks what it wrote."""
        folder, case, report = self.folder, self.case, self.outcome.report
        names = [*report.compared] if report is not None else ["y"] + ["dx"] * (case.dy is not None)
        check = ["poolcli", "check", str(folder / "x.npy"), *flags_for(options_of(case.op))]
        check += flags_for({name: folder / f"{name}.npy" for name in names + ["dy"] * ("dx" in names)})
        check += flags_for(
            {name: value for name, value in vars(self.tolerance).items() if value is not None and value is not False}
        )
        check += ["--read-as", case.plan.element.name] * dtypes.is_opaque(case.x.dtype)
        return f"{shlex.join(self.rerun)} && {shlex.join(check)}"

    def __str__(self) -> str:
        case, outcome = self.case, self.outcome
        lines = (
            f"{case_name(self.number)}: {outcome.kind.replace('_', ' ')}; "
            f"shrunk from {spell_shape(self.original_shape)} to {spell_shape(case.x.shape)}",
            describe(case.op, case.plan),
            "",
            outcome.detail if outcome.report is None else str(outcome.report),
            "",
            f"Saved in {self.folder}. Replay it with:",
            f"  {self.replay}",
        )
        return "\n".join(lines)

    def as_json(self) -> dict[str, Any]:
        outcome = self.outcome
        report = {"explanations": []} if outcome.report is None else outcome.report.as_json()
        case = {"case": self.number, "outcome": outcome.kind, "detail": outcome.detail, "folder": str(self.folder)}
        return case | {"resolved": self.case.plan.as_json(), "replay": self.replay} | report
