"""`poolcli translate`."""

from typing import Any

import click

from poolcli import api
from poolcli.cli.shared import options, output
from poolcli.cli.shared.options import PATH, command, option
from poolcli.core import notation
from poolcli.core.dtypes import DType
from poolcli.dialects import DIALECTS
from poolcli.pool import Pool

_DIALECT = options.one_of(DIALECTS)


@command(
    "translate 1,64,112,112 -k 3 -s 2 -p 1 --kind avg --dialect torch --to tensorflow --emit pool.py",
    "translate 1,7,7,8 -k 2 -s 2 -p same --dialect tensorflow --to torch --backward",
)
@click.argument("sizes", metavar="SHAPE")
@option("--to", type=_DIALECT, metavar="DIALECT", required=True, help="The dialect to write it in.")
@option("--backward", is_flag=True, help="The gradient must be the same too, ties included.")
@option("--emit", type=PATH, metavar="FILE", help="Write it as Python (torch, tensorflow) or as a model (onnx).")
@options.dtype_option("--dtype", help="The tensor's type. Default: float32, or int8 with a scale or a zero point.")
@options.as_json
@options.operation
def translate(
    sizes: str, to: str, backward: bool, emit: str | None, dtype: DType | None, as_json: bool, given: dict[str, Any]
) -> int:
    """Write a pool in another framework's words, for an input SHAPE.

    The answer is one call, a short recipe, or "none" with the nearest call, which exits with 1.
    """
    from poolcli.tensors.writing import place_of
    from poolcli.translation.translation import require_emittable

    if emit is not None:
        require_emittable(to, emit, as_json)
    found = api.translate(Pool(**given), notation.shape(sizes), to, dtype=dtype, backward=backward)
    if emit is not None and found.steps:
        found.emit(emit)
    elif emit is not None:
        output.note("nothing is written, as no translation is exact")
    if as_json:
        output.print_json(found.as_json())
    else:
        (output.note if emit and place_of(emit) == "-" else output.say)(str(found))
    return 0 if found.steps else 1
