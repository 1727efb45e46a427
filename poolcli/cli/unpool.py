"""`poolcli unpool`."""

from typing import Any

import click

from poolcli.cli.shared.computing import Run, running
from poolcli.cli.shared.options import PATH, command, option
from poolcli.core import notation
from poolcli.request.resolve import resolve_unpool


@command("unpool y.npy i.npy -k 2 --dialect torch --shape 1,1,5,5 -o x.npy")
@click.argument("y_path", metavar="Y", type=PATH)
@click.argument("indices_path", metavar="I", type=PATH)
@option("--shape", "target", metavar="SHAPE", help="The result's whole shape. Default: the least that gives Y.")
@running
def unpool(y_path: str, indices_path: str, target: str | None, **settings: Any) -> int:
    """Write Y into zeros at the places that the indices I name."""
    run = Run(**settings)
    y = run.reader.input(y_path)
    indices = run.reader.indices(indices_path, y.shape)
    assert indices is not None
    plan = resolve_unpool(run.op, y.shape, y.dtype, None if target is None else notation.shape(target))
    with run.job(plan, y, plan.input_shape, {"unpooled": run.path}) as (job, sinks):
        job.unpool(y, indices, *sinks)
    return run.conclude({})
