"""check and golden."""

import shlex
from pathlib import Path
from typing import Any

import click

from poolcli.cli import junit, options, output
from poolcli.cli.options import PATH, Reader, command, option
from poolcli.compute import backends
from poolcli.compute.engine import Gradient
from poolcli.errors import PoolError
from poolcli.explaining.verdict import verdict
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Tolerance
from poolcli.pool import Pool
from poolcli.resources import shipped
from poolcli.suites import fixtures
from poolcli.suites.golden import Failure, run_case

_SHOWN_FAILURES = 20


@command(
    "check x.npy -k 3 -s 2 -p 1 --kind avg --dialect torch --y mine.npy",
    "check x.npy -k 2 --dialect torch --dy dy.npy --dx mine.npy --any-tie",
)
@click.argument("x_path", metavar="X", type=PATH)
@option("--y", type=PATH, metavar="FILE", help="Your output.")
@option("--indices", type=PATH, metavar="FILE", help="Your indices.")
@option("--dx", type=PATH, metavar="FILE", help="Your gradient by X; needs --dy or --loss.")
@option("--dy", type=PATH, metavar="FILE", help="The output's gradient that you started from.")
@options.loss
@options.as_json
@option("-q", "--quiet", is_flag=True, help="Print nothing when the check passes.")
@options.ignored_device
@options.tolerance
@options.operation
@options.reading
def check(
    x_path: str,
    y: str | None,
    indices: str | None,
    dx: str | None,
    dy: str | None,
    loss: str | None,
    as_json: bool,
    quiet: bool,
    given: dict[str, Any],
    reader: Reader,
    **tolerance: Any,
) -> int:
    """Judge your result for the input X, and say why it differs.

    The judge is the float64 NumPy reference, with a tolerance derived for each element.
    """
    op, x = Pool(**given), reader.input(x_path)
    tensors = {"y": reader.companion(y), "indices": reader.indices(indices), "dx": reader.companion(dx)}
    claims = {name: tensor for name, tensor in tensors.items() if tensor is not None}
    report = verdict(Judge(x, claims, Gradient(reader.companion(dy), loss), Tolerance(**tolerance)), op)
    if as_json:
        output.print_json(report.as_json())
    elif not (quiet and report):
        output.say(str(report))
    return 0 if report else 1


@command("golden", "golden my_cases.jsonl pack/ --device gpu --junit golden.xml")
@click.argument("paths", metavar="[FILE_OR_FOLDER]...", type=PATH, nargs=-1)
@option("--only", metavar="ID", multiple=True, help="Run only the case with this id; repeats.")
@option("--strict", is_flag=True, help="Fail value cases that their framework would refuse.")
@options.device
@options.junit
@options.as_json
@options.quiet
def golden(
    paths: tuple[str, ...],
    only: tuple[str, ...],
    strict: bool,
    device: str | None,
    junit_path: str | None,
    as_json: bool,
    quiet: bool,
) -> int:
    """Run golden cases on a device: the shipped ones, or yours."""
    files = fixtures.find_files([Path(path) for path in paths] or [shipped("fixtures")])
    options.require_apart({"--junit": junit_path}, as_json, kept=files)
    cases = [case for file in files for case in fixtures.read_cases(file) if not only or case.id in only]
    if unknown := set(only) - {case.id for case in cases}:
        raise PoolError(f"no case has the id {', '.join(sorted(unknown))}; check --only and the files")
    if not cases:
        raise PoolError(f"there are no cases in {', '.join(paths)}; a fixture file has one JSON case per line")
    backend = backends.select(device, fall_back=False)
    results: list[tuple[fixtures.Fixture, list[Failure]]] = []
    with output.progress("golden", len(cases), not quiet) as advance:
        for case in cases:
            results.append((case, run_case(case, backend, strict=strict)))
            advance(1)

    flags = (["--device", device] if device else []) + ["--strict"] * strict
    failures = [_failure(case, found, flags) for case, found in results if found]
    rows: dict[str, dict[str, Any]] = {}
    for case, found in results:
        name = _group(case.path) if paths else case.path.name
        row = rows.setdefault(name, {"file": name, "cases": 0, "passed": 0, "failed": 0})
        row["cases"] += 1
        row["failed" if found else "passed"] += 1
    if junit_path:
        tests = (
            junit.TestResult(str(case.path), case.id, "failure" if found else None, "\n".join(f.message for f in found))
            for case, found in results
        )
        junit.write(junit_path, tests)
    passed = len(cases) - len(failures)
    if as_json:
        totals = {"cases": len(cases), "passed": passed, "failed": len(failures)}
        summary = {"verdict": "fail" if failures else "pass", "device": backend.name, **totals}
        output.print_json(summary | {"files": list(rows.values()), "failures": failures})
    else:
        for failure in failures[:_SHOWN_FAILURES]:
            problems = (f"  {problem.message}" for problem in failure["problems"])
            heading = f"FAIL {failure['id']} ({failure['file']}, line {failure['line']})"
            output.say(heading, *problems, f"  replay: {failure['replay']}", "")
        if len(failures) > _SHOWN_FAILURES:
            output.say(f"... and {len(failures) - _SHOWN_FAILURES} more; --json lists them all", "")
        output.table(["file", "cases", "passed", "failed"], [list(row.values()) for row in rows.values()], numeric=True)
        output.say(f"{passed} passed, {len(failures)} failed on {backend.name}")
    return 1 if failures else 0


def _group(path: Path) -> str:
    """A pack of case folders is one row of the summary."""
    return str(path.parent.parent if path.name == "case.json" else path)


def _failure(case: fixtures.Fixture, problems: list[Failure], flags: list[str]) -> dict[str, Any]:
    replay = shlex.join(["poolcli", "golden", str(case.path), "--only", case.id, *flags])
    return {"id": case.id, "file": str(case.path), "line": case.line, "problems": problems, "replay": replay}
