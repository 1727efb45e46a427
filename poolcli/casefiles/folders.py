"""Case folders: what a program under test is given, and what `cases` exports."""

import json
from pathlib import Path
from typing import Any

from poolcli.casefiles import fixtures
from poolcli.casefiles.case import Case
from poolcli.errors import PoolError
from poolcli.tensors import writing
from poolcli.version import __version__

SOURCE = f"poolcli {__version__}, float64 reference"
_TENSOR_FILES = [f"{folder}{key}.npy" for folder in ("", "expected/") for key in ("dy", "y", "dx", "indices")]


def write_case(folder: Path, case: Case, *, answers: bool) -> None:
    """Takes the place of any case that was there, with its answers and results."""
    tensors = {"x": case.x} if case.dy is None else {"x": case.x, "dy": case.dy}
    files = {key: f"{key}.npy" for key in tensors}
    if answers:
        tensors |= case.expected
        files |= {key: f"expected/{key}.npy" for key in case.expected}
    with writing.naming_failures(folder):
        (folder / "expected" if answers else folder).mkdir(parents=True, exist_ok=True)
        for name in _TENSOR_FILES if (folder / "case.json").exists() else ():
            (folder / name).unlink(missing_ok=True)
    for key, tensor in tensors.items():
        writing.save(folder / files[key], tensor)
    fields: dict[str, Any] = {"format": fixtures.FORMAT, "id": case.name, "source": SOURCE}
    fields |= {"dialect": case.op.dialect, "op": case.options} | {key: {"npy": file} for key, file in files.items()}
    writing.write_bytes(folder / "case.json", json.dumps(fields | {"resolved": case.resolved}).encode() + b"\n")


def require_no_results(folder: Path) -> None:
    """Refuses a folder in which writing a case would delete a program's results, or a stranger's files."""
    at_risk = ["y.npy", "dx.npy", "indices.npy"]
    if not (folder / "case.json").exists():
        at_risk += ["x.npy", *_TENSOR_FILES]
    for name in at_risk:
        if (folder / name).exists():
            raise PoolError(
                f"writing the cases would destroy {folder / name}, which poolcli did not write; "
                "choose an empty folder, or remove that one first"
            )


def case_name(number: int) -> str:
    return f"case-{number:04d}"
