"""A check's report: as a record, as text and as JSON."""

import shlex
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from poolcli.core.spelling import spell_shape
from poolcli.judging.mismatch import Mismatch, Window


@dataclass(frozen=True)
class Explanation:
    """Appending `flags` to the command makes it pass; they are None for a fault that no option expresses."""

    cause: str
    summary: str
    flags: list[str] | None


@dataclass(frozen=True)
class Report:
    """True if the check passed. Explanations come simplest first; `str` gives what the command prints."""

    compared: dict[str, int]  # elements in each tensor
    loosely_judged: dict[str, int]  # elements whose rounding bound is so wide that a pass says little
    mismatches: list[Mismatch]
    explanations: list[Explanation]
    dialects: list[str]  # that would give the tensors on trial
    shape_hints: list[Explanation]  # where nothing explains the values, what gives at least the shape
    cautions: list[str] = field(default_factory=list)  # what a match does not prove
    clues: list[str] = field(default_factory=list)  # where nothing explains the result
    unjudged: dict[str, int] = field(default_factory=dict)  # elements that the rules leave open

    @property
    def passed(self) -> bool:
        return not self.mismatches

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        return "\n".join(_lines(self))

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        for mismatch in fields["mismatches"]:
            del mismatch["samples"]
        return {"verdict": "pass" if self else "fail", **fields}


def _lines(report: Report) -> Iterator[str]:
    failing = {mismatch.tensor: mismatch for mismatch in report.mismatches}
    for name, count in report.compared.items():
        judged = f"{count - report.unjudged[name]} of {count}" if name in report.unjudged else f"all {count}"
        yield from (_mismatch(failing[name]) if name in failing else [f"PASS {name}: {judged} elements match"])
    yield from (f"Caution: {caution}." for caution in report.cautions)
    if report:
        return
    yield ""
    if report.explanations:
        yield "Explanation:" if len(report.explanations) == 1 else "Each of these explains it:"
        yield from _explanations(report.explanations)
    else:
        yield "No explanation: no change of one or two rules or parameters gives your result."
    yield from (f"Clue: {clue}." for clue in report.clues)
    if report.shape_hints:
        yield "These give your shape, but not your values:"
        yield from _explanations(report.shape_hints)
    if report.dialects:
        yield f"Dialects that give your result: {', '.join(report.dialects)}"


def _explanations(explanations: list[Explanation]) -> Iterator[str]:
    for explanation in explanations:
        yield f"  {explanation.cause}: {explanation.summary}"
        if explanation.flags:
            yield f"    reproduce with: {shlex.join(explanation.flags)}"


def _mismatch(mismatch: Mismatch) -> Iterator[str]:
    name, worst = mismatch.tensor, mismatch.worst
    if worst is None and mismatch.shape == mismatch.expected_shape:
        yield f"FAIL {name}: it comes from a dy of the wrong shape"
        return
    if worst is None:
        found, expected = spell_shape(mismatch.shape), spell_shape(mismatch.expected_shape)
        yield f"FAIL {name}: the shape is {found}, expected {expected} ({', '.join(mismatch.where)})"
        return
    yield ", ".join([f"FAIL {name}: {mismatch.wrong} of {mismatch.total} elements differ", *mismatch.where])
    yield "  where (# is wrong; rows by columns, all planes together):"
    yield from (f"    {row}" for row in mismatch.map)
    allowed = f"allowed error {worst.allowed:.2g}" if worst.allowed else "must be exact"
    yield f"  worst: {name}{list(worst.position)} is {worst.actual:.9g}, expected {worst.expected:.9g} ({allowed})"
    if worst.window:
        yield from _window(worst.window)


def _window(window: Window) -> Iterator[str]:
    divisor = "" if window.divisor is None else f", divisor {window.divisor:.12g}"
    cut = " (the first are shown)" if sum(map(len, window.cells)) < window.real_cells else ""
    cells = "1 real cell" if window.real_cells == 1 else f"{window.real_cells} real cells"
    yield f"  window {list(window.position)}: {cells}{cut}{divisor}"
    width = max((len(str(cell)) for row in window.cells for cell in row), default=0)
    yield from ("    " + "  ".join(str(cell).rjust(width) for cell in row) for row in window.cells)
