"""One distinct fault as the user sees it: its story, its folder, and the line that replays it."""

import contextlib
import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from poolcli.casefiles import folders, owned_files
from poolcli.casefiles.case import Case
from poolcli.core import dtypes
from poolcli.core.options import options_of
from poolcli.core.spelling import command_line, counted, flags_for, option, path_word, spell_shape
from poolcli.errors import PoolError
from poolcli.explaining.report import Explanation
from poolcli.fuzzing.outcome import Outcome
from poolcli.fuzzing.triage import Fault
from poolcli.judging.tolerance import Tolerance
from poolcli.request.wording import describe
from poolcli.subjects.subject import Subject
from poolcli.tensors import writing

_SHOWN_ELEMENTS = 64


@dataclass(frozen=True, repr=False)
class Finding:
    fault: Fault
    folder: Path | None
    subject: Subject
    tolerance: Tolerance

    @property
    def result(self) -> Outcome:
        return self.fault.shrunk.outcome

    @property
    def case(self) -> Case:
        """The shrunk case."""
        return self.result.case

    @property
    def outcome(self) -> str:
        """One of "wrong", "crashed" and "timed out"."""
        return self.result.kind.replace("_", " ")

    @property
    def cases(self) -> int:
        """How many of the run's cases failed through this fault."""
        return len(self.fault.failures)

    @property
    def when(self) -> list[str]:
        return self.fault.trigger.terms if self.fault.trigger else []

    @property
    def explanations(self) -> list[Explanation]:
        return self.result.report.explanations if self.result.report is not None else []

    @property
    def replay(self) -> str | None:
        """Runs the subject on the saved case, and judges what it gives."""
        replay, case = self.subject.replay, self.case
        if not (self.folder and replay):
            return None
        folder, tolerance = path_word(self.folder), flags_for(self.tolerance.given)
        if not replay.program:
            return replay.line(["poolcli", "golden", folder, *tolerance])
        names = [*self.result.tensors] or self.result.wrong_tensors
        files = {name: os.path.join(folder, f"{name}.npy") for name in (["dy", *names] if "dx" in names else names)}
        check = ["poolcli", "check", os.path.join(folder, "x.npy"), *flags_for(options_of(case.op) | files), *tolerance]
        if dtypes.is_opaque(case.x.dtype):
            check += ["--read-as", case.plan.element.name]
        return f"{command_line([*replay.program, folder])} && {command_line(check)}"

    @property
    def headline(self) -> str:
        """For the moment of the first failure, before it is shrunk."""
        saved = f"; saved in {self.folder}" if self.folder else ""
        return (
            f"first failure: {self.case.name}, {_request(self.case)}{saved}\n  {self.outcome}: {self.result.headline}"
        )

    def save(self) -> None:
        if self.folder:
            runtime = self.subject.runtime
            folders.write_case(
                self.folder,
                self.case,
                answers=True,
                failed=self.result.wrong_tensors,
                results={name: tensor.whole() for name, tensor in self.result.tensors.items()},
                models=runtime.model_files(self.case) if runtime else None,
            )

    def as_json(self) -> dict[str, Any]:
        report = {"explanations": []} if self.result.report is None else self.result.report.as_json()
        return report | {
            "outcome": self.outcome,
            "cases": self.cases,
            "when": self.when,
            "case": self.fault.original.number,
            "detail": self.result.detail,
            "resolved": self.case.resolved,
            "folder": self.folder and str(self.folder),
            "replay": self.replay,
        }

    def __repr__(self) -> str:
        return f"<Finding: {self.outcome} on {_request(self.case)}>"

    def __str__(self) -> str:
        result, case, original = self.result, self.case, self.fault.original.blueprint.plan.input_shape
        lines = [
            f"{self.outcome} in {counted(self.cases, 'case')}; shrunk from {spell_shape(original)} to",
            _request(case),
        ]
        lines += [f"  after {_request(call)}" for call in case.earlier]
        if case.interposed:
            lines.append(f"  with this between its forward and its backward: {_request(case.interposed)}")
        if self.fault.comes_and_goes:
            lines.append("The case passed when run again: the fault comes and goes.")
        elif self.fault.trigger:
            lines.append(f"It strikes {self.fault.trigger}.")
        lines += ["", str(result.report) if result.kind == "wrong" and not self.fault.comes_and_goes else result.detail]
        if case.x.size <= _SHOWN_ELEMENTS and not (self.folder and result.kind == "wrong"):
            tensors = {"x": case.x} if case.dy is None else {"x": case.x, "dy": case.dy}
            lines += ["", f"op = {case.op!r}", *(f"{name} = {_literal(array)}" for name, array in tensors.items())]
        if self.folder:
            lines += ["", f"Saved in {self.folder}." + (f" Replay it with:\n  {self.replay}" if self.replay else "")]
        return "\n".join(lines)


@dataclass(frozen=True)
class FindingFolders:
    """`failure`, `failure-2` and so on, in the folder that the user named, if any."""

    parent: Path | None

    def folder(self, number: int) -> Path | None:
        return self.parent and self.parent / (f"failure-{number + 1}" if number else "failure")

    def existing_first(self) -> Path | None:
        first = self.folder(0)
        return first if first and (first / "case.json").exists() else None

    def require_usable(self) -> None:
        if self.parent is None:
            return
        writing.require_writable(self.parent / "failure", is_folder=True)
        for folder in [self.parent / "failure", *self.parent.glob("failure-[0-9]*")]:
            has_a_case = any((folder / name).exists() for name in ("case.json", "x.npy"))
            if folder.is_file() or (has_a_case and not owned_files.find(folder)):
                raise PoolError(f"poolcli did not write {folder}; choose another folder with {option('output')}")

    def remove_from(self, first: int) -> None:
        """An earlier run's further findings would seem to be this one's. Files that the user added stay."""
        for number in itertools.count(first):
            folder = self.folder(number)
            if not (folder and (folder / "case.json").exists()):
                return
            owned_files.remove(folder)
            with contextlib.suppress(OSError):
                folder.rmdir()


def _request(case: Case) -> str:
    return f"{describe(case.op, case.plan)} on {spell_shape(case.x.shape)} {case.plan.element.name}"


def _literal(array: dtypes.Array) -> str:
    return str(np.reshape([dtypes.plain(value) for value in dtypes.numbers(array).flat], array.shape).tolist())
