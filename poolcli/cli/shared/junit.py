"""Test results as JUnit XML."""

from collections.abc import Iterable
from pathlib import PurePath
from typing import NamedTuple

from poolcli.cli.shared.output import printable
from poolcli.tensors import writing
from poolcli.tensors.overwriting import Output, starts_with


class TestResult(NamedTuple):
    suite: str
    name: str
    problem: str | None = None  # "failure", "error" or "skipped"
    message: str = ""
    seconds: float = 0.0


def output(path: str | None) -> Output:
    return Output("--junit", path, starts_with(b"<?xml version='1.0' encoding='utf-8'?>\n<testsuites"))


def write(path: str, results: Iterable[TestResult]) -> None:
    from xml.etree import ElementTree

    suites: dict[str, list[TestResult]] = {}
    for result in results:
        suites.setdefault(printable(result.suite), []).append(result)
    root = ElementTree.Element("testsuites")
    for name, members in suites.items():
        problems = [result.problem for result in members]
        counts = {plural: str(problems.count(plural.removesuffix("s"))) for plural in ("failures", "errors", "skipped")}
        suite = ElementTree.SubElement(root, "testsuite", {"name": name, "tests": str(len(members)), **counts})
        suite.set("time", f"{sum(result.seconds for result in members):.3f}")
        # CI servers take what follows a class name's last dot for the class.
        class_name = PurePath(name).name.removesuffix(".jsonl").replace(".", "_")
        for result in members:
            case = ElementTree.SubElement(suite, "testcase", classname=class_name, name=printable(result.name))
            case.set("time", f"{result.seconds:.3f}")
            if result.problem:
                text = printable(result.message)
                ElementTree.SubElement(case, result.problem, message=text.partition("\n")[0]).text = text
    writing.write_bytes(path, ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
