"""`make docs`: writes the docs' tables from the records. Each stands between two comments that name it."""

import re

from poolcli.core.rules import CHOICES, RULES
from poolcli.core.spelling import flags_for
from poolcli.dialects import DIALECTS
from poolcli.dialects.dialect import ROW_GROUPS
from poolcli.explaining.causes import CAUSES
from tests.support.command import ROOT

BLOCK = re.compile(r"<!-- (\w+) -->\n(.*?)<!-- end -->", re.DOTALL)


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

    return table(["cause", "the program..."], [[spelled(cause.names), f"{cause.meaning}."] for cause in CAUSES])


def examples(present):
    """The meanings come from the rules. The examples stay as they are written, and a test runs them."""
    written = {row[0]: row[2:] for line in present.splitlines() if (row := line[2:-2].split(" | "))}
    settings = ((f"`{name}={choice}`", RULES[name].meanings[choice]) for name in CHOICES for choice in CHOICES[name])
    lines = [[setting, f"{text[0].upper()}{text[1:]}.", *written.get(setting, "???")] for setting, text in settings]
    return table(["rule", "meaning", "x", "options", "result"], lines)


def names(_):
    def words(dialect):
        return "; ".join(f"`{flags_for({option: True})[0]}` is {own}" for option, own in dialect.names.items())

    return table(["dialect", "its names"], [[name, words(dialect)] for name, dialect in DIALECTS.items()])


def limits(_):
    texts = {name: "; ".join(limit.text for limit in dialect.all_limits) for name, dialect in DIALECTS.items()}
    return "".join(f"- **{name}**: {text}.\n" for name, text in texts.items())


def regenerated(page):
    return BLOCK.sub(lambda block: f"<!-- {block[1]} -->\n{globals()[block[1]](block[2])}<!-- end -->", page)


if __name__ == "__main__":
    for path in ROOT.glob("docs/*.md"):
        path.write_text(regenerated(path.read_text()))
