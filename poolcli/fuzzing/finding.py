"""A failure's story, and the line that replays it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from poolcli.casefiles.folders import write_case
from poolcli.core import dtypes
from poolcli.core.dtypes import Shape
from poolcli.core.options import options_of
from poolcli.core.spelling import command_line, flags_for, path_word, spell_shape
from poolcli.fuzzing.outcome import Outcome
from poolcli.judging.tolerance import Tolerance
from poolcli.request.wording import describe
from poolcli.tensors import writing

_SHOWN_ELEMENTS = 64


@dataclass(frozen=True)
class Finding:
    """A failure, saved in `folder` if there is one. `words` name the subject."""

    number: int
    original_shape: Shape
    outcome: Outcome
    folder: Path | None
    words: list[str]
    tolerance: Tolerance

    def save(self) -> None:
        if self.folder:
            write_case(self.folder, self.outcome.case, answers=True, failed=self.outcome.wrong_tensors)
            for key, tensor in self.outcome.tensors.items():
                writing.save(self.folder / f"{key}.npy", tensor.whole())

    @property
    def replay(self) -> str | None:
        """Runs the subject on the saved case, and judges what it gives."""
        if not (self.folder and self.words):
            return None
        folder, case, report = path_word(self.folder), self.outcome.case, self.outcome.report
        tolerance = flags_for({name: v for name, v in vars(self.tolerance).items() if v is not None and v is not False})
        if self.words[0] != "--":
            backward = ["--backward"] * (case.dy is not None)
            return command_line(["poolcli", "golden", folder, *self.words, *backward, *tolerance])
        names = [*report.compared] if report is not None else ["y"] + ["dx"] * (case.dy is not None)
        check = ["poolcli", "check", os.path.join(folder, "x.npy"), *flags_for(options_of(case.op))]
        check += flags_for({name: os.path.join(folder, f"{name}.npy") for name in names + ["dy"] * ("dx" in names)})
        check += tolerance + ["--read-as", case.plan.element.name] * dtypes.is_opaque(case.x.dtype)
        return f"{command_line([*self.words[1:], folder])} && {command_line(check)}"

    @property
    def headline(self) -> str:
        """For the moment of the failure, before it is shrunk."""
        outcome, saved = self.outcome, f"; saved in {self.folder}" * bool(self.folder)
        lines = outcome.detail.splitlines() or [""]
        gist = lines[-1] if lines[0].startswith("Traceback") else lines[0]
        request = f"{describe(outcome.case.op, outcome.case.plan)} on {spell_shape(outcome.case.x.shape)}"
        return f"first failure: {outcome.case.name}, {request}{saved}\n  {outcome.kind.replace('_', ' ')}: {gist}"

    def __str__(self) -> str:
        outcome, case = self.outcome, self.outcome.case
        lines = [
            f"{case.name}: {outcome.kind.replace('_', ' ')}; "
            f"shrunk from {spell_shape(self.original_shape)} to {spell_shape(case.x.shape)}",
            describe(case.op, case.plan),
            "",
            outcome.detail if outcome.report is None or outcome.kind != "wrong" else str(outcome.report),
        ]
        if self.folder:
            lines += ["", f"Saved in {self.folder}." + f" Replay it with:\n  {self.replay}" * bool(self.replay)]
        elif case.x.size <= _SHOWN_ELEMENTS:
            tensors = {"x": case.x} if case.dy is None else {"x": case.x, "dy": case.dy}
            lines += ["", f"op = {case.op!r}", *(f"{name} = {_literal(array)}" for name, array in tensors.items())]
        return "\n".join(lines)

    def as_json(self) -> dict[str, Any]:
        outcome = self.outcome
        report = {"explanations": []} if outcome.report is None else outcome.report.as_json()
        folder = self.folder and str(self.folder)
        case = {"case": self.number, "outcome": outcome.kind, "detail": outcome.detail, "folder": folder}
        return case | {"resolved": outcome.case.plan.as_json(), "replay": self.replay} | report


def _literal(array: dtypes.Array) -> str:
    return str(np.reshape([dtypes.plain(value) for value in dtypes.numbers(array).flat], array.shape).tolist())
