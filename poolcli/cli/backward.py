"""`poolcli backward`."""

from typing import Any

import click

from poolcli.cli.shared import options
from poolcli.cli.shared.computing import Run, running, verifying
from poolcli.cli.shared.options import PATH, command, option
from poolcli.compute.engine import Gradient
from poolcli.errors import PoolError


@command("backward x.npy dy.npy -k 3 -s 2 -p 1 -o dx.npy", "backward x.npy -k 2 --loss exp-mean")
@click.argument("x_path", metavar="X", type=PATH)
@click.argument("dy_path", metavar="[DY]", type=PATH, required=False)
@options.loss
@option("--indices", type=PATH, metavar="FILE", help="Winners from forward, which saves searching for them.")
@option("--accumulate", type=PATH, metavar="FILE", help="Add the gradient to this tensor; the sum is the result.")
@running
@verifying
def backward(
    x_path: str, dy_path: str | None, loss: str | None, indices: str | None, accumulate: str | None, **settings: Any
) -> int:
    """Compute the gradient by X, from DY or from --loss."""
    run = Run(**settings)
    if accumulate and run.record:
        raise PoolError("a fixture cannot hold an accumulated gradient; drop --record or --accumulate")
    reader = run.reader
    x = reader.input(x_path)
    plan = run.reader.plan(run.op, x, "backward")
    expected, earlier = (reader.companion(path, x.shape, x.dtype) for path in (run.expect, accumulate))
    dy = reader.companion(dy_path, plan.output_shape, x.dtype)
    gradient = Gradient(dy, loss, reader.indices(indices, plan.output_shape), earlier).checked(plan)
    with run.job(plan, x, x.shape, {"dx": run.path}, accumulate) as (job, sinks):
        job.backward(x, gradient, *sinks)
    return run.conclude({"x": x, "dy": gradient.dy} if gradient.dy else {"x": x}, expected, gradient)
