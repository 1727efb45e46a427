"""`poolcli header`."""

from poolcli.cli.shared import options, output
from poolcli.cli.shared.options import command


@command("header > poolcli.h")
@options.as_json
def header(as_json: bool) -> None:
    """Print poolcli.h, which declares the functions that --c and --lib call."""
    from poolcli.casefiles.c_case import HEADER

    if as_json:
        output.print_json({"header": HEADER.read_text()})
    else:
        output.say(HEADER.read_text().rstrip("\n"))
