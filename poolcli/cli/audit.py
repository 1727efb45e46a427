"""`poolcli audit`."""

import click

from poolcli import api
from poolcli.cli.shared import options, output
from poolcli.cli.shared.options import PATH, command, option
from poolcli.core import notation
from poolcli.core.dtypes import Shape
from poolcli.core.spelling import quote
from poolcli.dialects import DIALECTS
from poolcli.errors import PoolError

_DIALECT = options.one_of(DIALECTS)


@command("audit model.onnx", "audit model.onnx --to tflite --to torch --shape input=1,3,224,224")
@click.argument("path", metavar="MODEL", type=PATH)
@option("--to", type=_DIALECT, metavar="DIALECT", multiple=True, help="Also translate each node; repeats.")
@option("--shape", "shapes", metavar="NAME=SHAPE", multiple=True, help="The sizes of an input or other value; repeats.")
@options.as_json
def audit(path: str, to: tuple[str, ...], shapes: tuple[str, ...], as_json: bool) -> int:
    """List the pooling nodes of an ONNX MODEL, and where runtimes differ on them.

    Exits with 1 if a node has a hazard, and else with 2 if one could not be judged.
    """
    found = api.audit(path, to=to, shape=dict(map(_named_shape, shapes)))
    if as_json:
        output.print_json(found.as_json())
    else:
        output.say(str(found))
    for problem in found.problems:
        output.note(f"error: {problem}")
    return 1 if found.hazards else 2 if found.problems else 0


def _named_shape(setting: str) -> tuple[str, Shape]:
    name, _, sizes = setting.rpartition("=")
    if not name:
        raise PoolError(f"--shape takes NAME=SHAPE, as in input=1,3,224,224, not {quote(setting)}")
    return name, notation.shape(sizes)
