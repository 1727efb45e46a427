"""`poolcli shape`."""

from typing import Any

import click

from poolcli.cli.shared import options, output
from poolcli.cli.shared.options import command
from poolcli.core import notation
from poolcli.pool import Pool
from poolcli.request.resolve import resolve


@command("shape 5,3,10,10 -k 3 -s 2 -p 1", "shape 1,7,7,8 -k 2 -s 2 -p same --dialect tensorflow --json")
@click.argument("sizes", metavar="SHAPE")
@options.as_json
@options.operation
def shape(sizes: str, as_json: bool, given: dict[str, Any]) -> None:
    """Print the output shape for an input SHAPE."""
    plan = resolve(Pool(**given), notation.shape(sizes))
    if as_json:
        resolved = plan.as_json()
        for name in ("kernel", "stride"):  # adaptive windows have no one size or step
            resolved[name] = [None if axis.adaptive else getattr(axis, name) for axis in plan.axes]
        output.print_json({"shape": plan.input_shape, "output_shape": plan.output_shape, "resolved": resolved})
    else:
        output.say(",".join(map(str, plan.output_shape)))
