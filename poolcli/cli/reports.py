"""A check's report as text and as JSON, and test results as JUnit XML."""

import dataclasses
import shlex
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from poolcli.cli.output import printable
from poolcli.files import writing
from poolcli.notation import spell_shape
from poolcli.oracle.check import Report
from poolcli.oracle.explain import Explanation
from poolcli.oracle.mismatch import Mismatch, Window


def as_json(report: Report) -> dict[str, Any]:
    fields = dataclasses.asdict(report)
    for mismatch in fields["mismatches"]:
        del mismatch["samples"]
    return {"verdict": "pass" if report else "fail", **fields}


def as_text(report: Report) -> Iterator[str]:
    failing = {mismatch.tensor: mismatch for mismatch in report.mismatches}
    for name, count in report.compared.items():
        yield from (_mismatch(failing[name]) if name in failing else [f"PASS {name}: all {count} elements match"])
    for name, count in report.loosely_judged.items():
        yield (
            f"Caution: for {count} elements of {name}, rounding alone could change much of the value, so a match says "
            "little; use smaller windows or positive data, or set --rtol and --atol"
        )
    if report:
        return
    yield ""
    if report.explanations:
        yield "Explanation:" if len(report.explanations) == 1 else "Each of these explains it:"
        yield from _explanations(report.explanations)
    else:
        yield "No explanation: no change of one or two rules or parameters gives your result."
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
        yield f"FAIL {name}: the shape is {found}, expected {expected}"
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


class TestResult(NamedTuple):
    suite: str
    name: str
    problem: str | None = None  # "failure", "error" or "skipped"
    message: str = ""


def write_junit(path: str, results: Iterable[TestResult]) -> None:
    from xml.etree import ElementTree

    suites: dict[str, list[TestResult]] = {}
    for result in results:
        suites.setdefault(printable(result.suite), []).append(result)
    root = ElementTree.Element("testsuites")
    for name, members in suites.items():
        problems = [result.problem for result in members]
        counts = {plural: str(problems.count(plural.removesuffix("s"))) for plural in ("failures", "errors", "skipped")}
        suite = ElementTree.SubElement(root, "testsuite", {"name": name, "tests": str(len(members)), **counts})
        for result in members:
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=printable(result.name))
            if result.problem:
                text = printable(result.message)
                ElementTree.SubElement(case, result.problem, message=text.partition("\n")[0]).text = text
    writing.write_bytes(path, ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
