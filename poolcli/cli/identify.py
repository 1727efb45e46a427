"""`poolcli identify`."""

from typing import Any

from poolcli.cli.shared import drawing, options, output, subjects
from poolcli.cli.shared.options import command
from poolcli.cli.shared.subjects import Named
from poolcli.judging.verdicts import EXIT_CODES


@command(
    "identify --dims 2 --python my_pool.py:forward --tensors torch --backward",
    "identify --dtype int8 --layout nhwc --c my_pool.c",
    cls=subjects.TakesProgram,
)
@options.as_json
@subjects.subject(backward_help="Probe the gradient too, which shows what becomes of ties.")
@drawing.pins
def identify(named: Named, pins: dict[str, Any], as_json: bool) -> int:
    """Find out which rules your code follows, and which dialects fit them.

    The code works from a case's options by its own conventions, and may give any shape.
    """
    from poolcli.findings.campaign import with_runtime_defaults
    from poolcli.fuzzing.identify import Identifier
    from poolcli.generation.space import CaseSpace

    space = CaseSpace.of(backward=named.backward, **with_runtime_defaults(pins, named.runtime))
    with named.opened() as subject:
        identity = Identifier(subject, space).identity()
    if as_json:
        output.print_json(identity.as_json())
    else:
        output.say(str(identity))
    return EXIT_CODES["inconclusive" if identity.untested else "pass"]
