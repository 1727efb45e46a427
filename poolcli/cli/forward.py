"""`poolcli forward`."""

from typing import Any

import click

from poolcli.cli.shared.computing import Run, running, verifying
from poolcli.cli.shared.options import PATH, command, option


@command(
    "forward x.npy -k 3 -s 2 -p 1 --dialect torch -o y.npy --indices i.npy",
    "forward x.npy -k 2 -s 2 -o - | poolcli forward - --kind avg --global",
)
@click.argument("x_path", metavar="X", type=PATH)
@option("--indices", type=PATH, metavar="FILE", help="Also write each window's winner (int64; -1 where none wins).")
@running
@verifying
def forward(x_path: str, indices: str | None, **settings: Any) -> int:
    """Pool the tensor in X.

    X is a .npy file, FILE.npz:NAME, or - for standard input; printed text in .txt or .json; a raw .bin or .raw;
    FILE.safetensors:NAME; or an ONNX tensor in .pb.
    """
    run = Run(**settings)
    x = run.reader.input(x_path)
    plan = run.reader.plan(run.op, x, "forward" if indices is None else "indices")
    expected = run.reader.companion(run.expect, plan.output_shape, x.dtype)
    paths = {"y": run.path} if indices is None else {"y": run.path, "indices": indices}
    with run.job(plan, x, plan.output_shape, paths) as (job, sinks):
        job.forward(x, *sinks)
    return run.conclude({"x": x}, expected)
