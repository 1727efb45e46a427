"""`poolcli mask`."""

from typing import Any

import click

from poolcli.cli.shared.computing import Run, running
from poolcli.cli.shared.options import PATH, command


@command("mask x.npy -k 2 --dialect etl -o mask.npy")
@click.argument("x_path", metavar="X", type=PATH)
@running
def mask(x_path: str, **settings: Any) -> int:
    """Compute ETL's derivative mask; elsewhere, backward of ones."""
    run = Run(**settings)
    x = run.reader.input(x_path)
    with run.job(run.reader.plan(run.op, x, "mask"), x, x.shape, {"mask": run.path}) as (job, sinks):
        job.mask(x, *sinks)
    return run.conclude({})
