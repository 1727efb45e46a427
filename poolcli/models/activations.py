"""Runs a whole model on a runtime, to get the tensors that reach its pools.

That happens in a new process, which runs this module, so that a runtime that dies does not take the audit with it.
"""

import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.core.spelling import option
from poolcli.errors import PoolError
from poolcli.models.model import Model
from poolcli.subjects import runtimes
from poolcli.subjects.runtimes import Runtime


def reaching(model: Model, runtime: Runtime, inputs: Mapping[str, Array]) -> dict[int, Array]:
    """Each pool's input, by its place. A subgraph's values cannot be had, so its pools are left out."""
    if runtime.model_format != model.format:
        raise PoolError(f"{runtime.name} cannot run a whole .{model.format} model; drop {option('input')}")
    pools = [pool for pool in model.pools if pool.op and all(each.startswith("function ") for each in pool.within)]
    wanted = list(dict.fromkeys(pool.inputs[0] for pool in pools if pool.inputs[0] not in inputs))
    tensors = {**inputs, **(_run_apart(model, runtime, inputs, wanted) if wanted else {})}
    return {pool.place: tensors[pool.inputs[0]] for pool in pools}


def _run_apart(model: Model, runtime: Runtime, inputs: Mapping[str, Array], wanted: list[str]) -> dict[str, Array]:
    with tempfile.TemporaryDirectory(prefix="poolcli-") as name:
        folder, path = Path(name), model.path.absolute()
        if model.format == "onnx":
            from poolcli.models import onnx_saving

            path = onnx_saving.with_outputs(model, wanted, folder / "model")
        np.savez(folder / "request.npz", *inputs.values(), inputs=list(inputs), wanted=wanted)
        command = [sys.executable, "-m", __name__, runtime.spec, str(path), name]
        ended = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
        if ended.returncode:
            said = ended.stderr.strip().rpartition("\n")[2] if ended.returncode > 0 else "it crashed"
            raise PoolError(f"{runtime.name} cannot run {model.path}: {said}; check the model, and its inputs' shapes")
        with np.load(folder / "results.npz") as results:
            return dict(zip(wanted, results.values(), strict=True))


def _main(spec: str, path: str, folder: str) -> None:
    with np.load(Path(folder, "request.npz")) as request:
        inputs = {name: request[f"arr_{number}"] for number, name in enumerate(request["inputs"].tolist())}
        try:
            results = runtimes.named(spec).run_model(path, inputs, request["wanted"].tolist())
        except Exception as error:
            sys.exit(" ".join(str(error).split())[-300:])
    np.savez(Path(folder, "results.npz"), *results)


if __name__ == "__main__":
    _main(*sys.argv[1:])
