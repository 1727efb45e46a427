"""Case folders: what a program under test is given, and what `cases` exports."""

import contextlib
import json
from pathlib import Path
from typing import Any

from poolcli import api, dtypes
from poolcli.errors import PoolError
from poolcli.files import writing
from poolcli.notation import NAMED_PADDINGS
from poolcli.oracle import fixtures
from poolcli.oracle.generate import Trial
from poolcli.pool import edited
from poolcli.version import __version__


def write_case(folder: Path, name: str, trial: Trial, *, answers: bool) -> None:
    op, plan = trial.op, trial.plan
    tensors = {"x": trial.x} if trial.dy is None else {"x": trial.x, "dy": trial.dy}
    files = {key: f"{key}.npy" for key in tensors}
    if answers:
        expected = {"y": api.forward(trial.x, op, device="numpy")}
        with contextlib.suppress(PoolError):  # sums have no indices, and nor do some frameworks
            expected["indices"] = api.forward(trial.x, edited(op, strict=True), device="numpy", return_indices=True)[1]
        if trial.dy is not None:
            expected["dx"] = api.backward(trial.x, trial.dy, op, device="numpy")
        tensors |= expected
        files |= {key: f"expected/{key}.npy" for key in expected}
    with writing.naming_failures(folder):
        (folder / "expected" if answers else folder).mkdir(parents=True, exist_ok=True)
    for key, tensor in tensors.items():
        writing.save(folder / files[key], tensor)
    resolved = plan.as_json()
    resolved["dtype"] = dtypes.name_of(trial.x.dtype)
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
