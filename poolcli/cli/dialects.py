"""`poolcli dialects`."""

import re
import textwrap
from collections.abc import Iterable, Iterator

import click

from poolcli.cli.shared import options, output
from poolcli.cli.shared.options import command
from poolcli.core.rules import RULES, SETTABLE
from poolcli.core.spelling import flags_for
from poolcli.dialects import DIALECTS
from poolcli.dialects.dialect import ROW_GROUPS, Dialect


@command("dialects", "dialects tflite", "forward x.npy -k 2 --dialect torch --rule ties=all")
@click.argument("name", metavar="[NAME]", type=options.one_of(DIALECTS), required=False)
@options.as_json
def dialects(name: str | None, as_json: bool) -> None:
    """Show each framework's rules and the values that --rule takes, or all about one."""
    chosen = {name: DIALECTS[name]} if name else DIALECTS
    rows = {name: dialect.row() for name, dialect in chosen.items()}
    if as_json:
        limits = {name: [limit.text for limit in dialect.all_limits] for name, dialect in chosen.items()}
        names = {name: dialect.names for name, dialect in chosen.items()}
        output.print_json({"dialects": rows, "choices": SETTABLE, "strict": limits, "names": names})
    elif name:
        output.say(*_wrapped(_description(DIALECTS[name])))
    else:
        for group in ROW_GROUPS:
            cells = {name: [re.sub(";.*", "*", row[rule]) for rule in group] for name, row in rows.items()}
            shown = [[name, *row] for name, row in cells.items() if set(row) != {"-"}]
            output.table(["dialect", *(rule.removeprefix("default ") for rule in group)], shown)
            output.say("")
        legend = "* has exceptions, which `poolcli dialects NAME` tells. - cannot be shown."
        output.say(legend, "", *_wrapped(f"--rule {name}={'|'.join(choices)}" for name, choices in SETTABLE.items()))


def _description(dialect: Dialect) -> Iterator[str]:
    yield f"{dialect.name}:"
    for rule, cell in dialect.row().items():
        choice, _, exceptions = cell.partition("; ")
        if rule in RULES and choice != "-":
            yield f"  {rule}={choice}: {RULES[rule].meanings[choice]}"
            yield from (f"    except {exception}" for exception in exceptions.split("; ") if exception)
        else:
            yield f"  {rule}: {'cannot be shown' if cell == '-' else cell}"
    if "count_include_pad" in dialect.options:
        yield "  --no-count-include-pad is divisor={}, and --count-include-pad divisor={}".format(
            *dialect.flag_divisors
        )
    if dialect.clamps_to_finite:
        yield "  without a clamp, floats are clamped to their finite range"
    yield from ("", "Its names:")
    yield from (f"  {flags_for({key: True})[0]}: {own.replace('`', '')}" for key, own in dialect.names.items())
    yield from ("", "Under --strict it accepts only:", *(f"  {limit.text}" for limit in dialect.all_limits))


def _wrapped(lines: Iterable[str]) -> list[str]:
    return [textwrap.fill(line, 80, subsequent_indent="      ", break_on_hyphens=False) for line in lines]
