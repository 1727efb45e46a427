"""The options that say which cases are drawn."""

import functools
from typing import Any

import click

from poolcli.cli.shared import options
from poolcli.cli.shared.options import Function, option

_drawn = functools.partial(option, section="Cases")


def pins(function: Function) -> Function:
    """Adds the options that pin cases, and passes them with the operation's as one mapping, `pins`."""

    @functools.wraps(function)
    def gather(given: dict[str, Any], **arguments: Any) -> Any:
        pins = {name: arguments.pop(name) for name in ("seed", "dtype", "finite", "windows", "shape")}
        return function(pins=given | {name: value for name, value in pins.items() if value != ()}, **arguments)

    return options.stack(
        _drawn(
            "--seed", type=click.IntRange(min=0), default=0, metavar="S", help="The same seed gives the same cases."
        ),
        _drawn("--dtype", metavar="NAME", multiple=True, help="The tensors' type. A list; repeats."),
        _drawn("--finite", is_flag=True, help="Leave NaN and infinity out of the inputs."),
        _drawn("--windows", metavar="NAME", multiple=True, help="sliding, global or adaptive. A list; repeats."),
        _drawn("--shape", metavar="SIZES", help="A size, a range or _ for each axis, as in 1..4,64,_,8..512."),
        functools.partial(options.operation, takes_lists=True),
    )(gather)


count = _drawn(
    "--count", type=click.IntRange(min=1), metavar="N", help="How many. Default: it depends on how much varies."
)
min_passed = option(
    "--min-passed", type=click.IntRange(min=0), metavar="N", help="Fail if fewer cases pass. Default: 1."
)
