"""`make docs`: writes the docs' tables from the records. Each stands between two comments that name it."""

import contextlib
import re

import click

from poolcli import Pool, PoolError
from poolcli.cli import cli
from poolcli.core.dtypes import TYPES
from poolcli.core.rules import CHOICES, KINDS, LAYOUTS, RULES
from poolcli.core.spelling import flags_for
from poolcli.dialects import DIALECTS
from poolcli.dialects.dialect import ROW_GROUPS
from poolcli.dialects.known_differences import KnownDifference
from poolcli.explaining.causes import CAUSES
from poolcli.request.resolve import resolve
from tests.support.command import ROOT

BLOCK = re.compile(r"<!-- (\w+) -->\n(.*?)<!-- end -->", re.DOTALL)
NAME_GROUPS = (
    ("kind", "kernel", "stride", "padding"),
    ("dilation", "ceil_mode", "count_include_pad", "divisor", "power"),
    ("global_pool", "output_size", "layout", "indices"),
    ("zero_point", "scale", "output_zero_point", "output_scale", "activation"),
)


def table(headings, rows):
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, ["---"] * len(headings), *rows))


def rows(_):
    cells = {name: dialect.row() for name, dialect in DIALECTS.items()}
    groups = ((group, {name: [row[key] for key in group] for name, row in cells.items()}) for group in ROW_GROUPS)
    return "\n".join(
        table(["dialect", *group], [[name, *row] for name, row in shown.items() if set(row) != {"-"}])
        for group, shown in groups
    )


def causes(_):
    def spelled(names):
        return ", ".join(f"`{name}`" for name in names)

    return table(["cause", "the program..."], {(spelled(each.names), f"{each.meaning}."): None for each in CAUSES})


def examples(present):
    """The meanings come from the rules. The examples stay as they are written, and a test runs them."""
    written = {row[0]: row[2:] for line in present.splitlines() if (row := line[2:-2].split(" | "))}
    settings = ((f"`{name}={choice}`", RULES[name].meanings[choice]) for name in CHOICES for choice in CHOICES[name])
    lines = [[setting, f"{text[0].upper()}{text[1:]}.", *written.get(setting, "???")] for setting, text in settings]
    return table(["rule", "meaning", "x", "options", "result"], lines)


def names(_):
    def tables(options):
        cells = {name: [dialect.names.get(option, "-") for option in options] for name, dialect in DIALECTS.items()}
        flags = [f"`{flags_for({option: True})[0]}`" for option in options]
        return table(["dialect", *flags], [[name, *row] for name, row in cells.items() if set(row) != {"-"}])

    return "\n".join(map(tables, NAME_GROUPS))


def accepts(dialect, dtype="float32", **options):
    """Whether `strict` takes a plain pool with these options, of any kind that they leave open."""
    options = {"kernel": 2, "stride": 1, "dims": 2, "layout": DIALECTS[dialect].layout} | options
    for kind in [options.pop("kind")] if "kind" in options else KINDS:
        with contextlib.suppress(PoolError):
            op = Pool(kind, dialect=dialect, strict=True, **options)
            return bool(resolve(op, (4,) * (op.dims + 2), TYPES[dtype].dtype))
    return False


def limits(_):
    def row(dialect):
        def accepted(option, values):
            return ", ".join(str(value) for value in values if accepts(dialect, **{option: value}))

        layouts = accepted("layout", LAYOUTS).replace("channels-", "")
        paddings = accepted("padding", ("1", "0:1", "same", "same-lower"))
        return [dialect, accepted("kind", KINDS), accepted("dims", (1, 2, 3)), layouts, paddings]

    return table(["dialect", "`--kind`", "`--dims`", "channels", "`--padding`, besides 0"], map(row, DIALECTS))


def differences(_):
    """Dialects that share a record share its row."""
    owners = {}
    for name, dialect in DIALECTS.items():
        for each in dialect.known_differences:
            owners.setdefault(each, []).append(name)

    def in_translate(each):
        if each.affects is KnownDifference.affects:
            return "-"
        return "avoids" if each.avoided else "warns"

    lines = [[", ".join(names), str(each), in_translate(each)] for each, names in owners.items()]
    return table(["dialect", "difference", "`translate`"], lines)


def hazards(_):
    records = (each for dialect in DIALECTS.values() for each in dialect.known_differences if each.cause)
    return table(["cause", "where it occurs"], [[f"`{each.cause}`", each.text] for each in records])


def flags(_):
    """A flag that several commands share has one row."""
    takers = {}
    for name in cli.list_commands(None):
        command = cli.get_command(None, name)
        for parameter in command.params:
            if isinstance(parameter, click.Option) and parameter.help and not parameter.hidden:
                takers.setdefault((", ".join(parameter.opts + parameter.secondary_opts), parameter.help), []).append(
                    name
                )
    ordered = sorted(takers.items(), key=lambda each: each[0][0].partition("--")[2])
    return table(
        ["flag", "meaning", "commands"], [[f"`{flag}`", text, ", ".join(names)] for (flag, text), names in ordered]
    )


def regenerated(page):
    return BLOCK.sub(lambda block: f"<!-- {block[1]} -->\n{globals()[block[1]](block[2])}<!-- end -->", page)


if __name__ == "__main__":
    for path in ROOT.glob("docs/*.md"):
        path.write_text(regenerated(path.read_text()))
