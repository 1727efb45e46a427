"""Case folders: what a program under test is given, and what `cases` exports."""

import json
from pathlib import Path
from typing import Any

from poolcli.core.notation import NAMED_PADDINGS
from poolcli.suites import fixtures
from poolcli.suites.case import Case
from poolcli.tensors import writing
from poolcli.version import __version__


def write_case(folder: Path, name: str, case: Case, *, answers: bool) -> None:
    op, plan = case.op, case.plan
    tensors = {"x": case.x} if case.dy is None else {"x": case.x, "dy": case.dy}
    files = {key: f"{key}.npy" for key in tensors}
    if answers:
        tensors |= case.expected
        files |= {key: f"expected/{key}.npy" for key in case.expected}
    with writing.naming_failures(folder):
        (folder / "expected" if answers else folder).mkdir(parents=True, exist_ok=True)
    for key, tensor in tensors.items():
        writing.save(folder / files[key], tensor)
    resolved = plan.as_json()
    resolved["dtype"] = case.x.dtype.name
    fields: dict[str, Any] = {
        "format": fixtures.FORMAT,
        "id": name,
        "source": f"poolcli {__version__}, float64 reference",
    }
    fields |= fixtures.op_fields(op) | {key: {"npy": file} for key, file in files.items()} | {"resolved": resolved}
    if op.kernel is not None:  # one entry per axis throughout, which is the least work to parse
        sides = resolved["padding"]
        padding = [lo for lo, _ in sides] if all(lo == hi for lo, hi in sides) else sides
        fields["op"] |= plan.window_numbers()
        fields["op"] |= {"padding": op.padding if op.padding in NAMED_PADDINGS else padding, "ceil_mode": op.ceil_mode}
    writing.write_bytes(folder / "case.json", json.dumps(fields).encode() + b"\n")


def case_name(number: int) -> str:
    return f"case-{number:04d}"
