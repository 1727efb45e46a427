"""golden, and check on a folder: stored cases, file by file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from poolcli.casefiles import fixtures
from poolcli.casefiles.fixtures import Fixture
from poolcli.cli.shared import drawing, junit, options, output, subjects
from poolcli.cli.shared.options import PATH, command, option
from poolcli.cli.shared.subjects import Named
from poolcli.compute import backends
from poolcli.core.spelling import command_line, counted, flags_for, path_word
from poolcli.dialects import DIALECTS
from poolcli.errors import PoolError, UnsupportedType
from poolcli.fuzzing.golden import Failure, run_case
from poolcli.judging.tolerance import Tolerance
from poolcli.resources import shipped
from poolcli.tensors import writing
from poolcli.tensors.overwriting import require_harmless

if TYPE_CHECKING:
    from poolcli.casefiles.case import Case
    from poolcli.subjects.subject import Answer

_SHOWN_FAILURES = 20
_EXPLAINED_FAILURES = 3


@dataclass(frozen=True)
class _Verdict:
    case: Fixture
    problems: list[Failure] = field(default_factory=list)
    skipped: str | None = None  # why
    cautions: list[str] = field(default_factory=list)
    explanations: list[Any] = field(default_factory=list)

    @property
    def state(self) -> str:
        return "failed" if self.problems else "skipped" if self.skipped else "passed"


@command(
    "golden",
    "golden regressions.jsonl pack/ --c my_pool.c --junit golden.xml",
    "golden --dialect torch -- ./my_pool",
    cls=subjects.TakesProgram,
)
@click.argument("paths", metavar="[FILE_OR_FOLDER]...", type=PATH, nargs=-1)
@option("--only", metavar="ID", multiple=True, help="Run only the case with this id; repeats.")
@option("--dialect", type=options.one_of(DIALECTS), metavar="NAME", help="Run only the cases of this dialect.")
@option("--strict", is_flag=True, help="Fail value cases that their framework would refuse.")
@drawing.min_passed
@options.stack(options.device, options.junit, options.as_json, options.quiet)
@subjects.subject(backward_help="Test your code's gradient too, where a case has one.")
@options.tolerance
def golden(
    paths: tuple[str, ...],
    only: tuple[str, ...],
    dialect: str | None,
    strict: bool,
    min_passed: int | None,
    device: str | None,
    junit_path: str | None,
    as_json: bool,
    quiet: bool,
    named: Named,
    **given: Any,
) -> int:
    """Run golden cases, the shipped ones or yours: on your code, or else on poolcli's own kernels."""
    tolerance, files = Tolerance(**given), fixtures.find_files([Path(path) for path in paths] or [shipped("fixtures")])
    everything = [case for file in files for case in fixtures.read_cases(file)]
    inputs = [*files, *(file for case in everything for file in case.files)]
    require_harmless([junit.output(junit_path)], inputs, prints_json=as_json)
    if junit_path:
        writing.require_writable(junit_path)
    cases = [c for c in everything if (not only or c.id in only) and dialect in (None, c.fields["dialect"])]
    if unknown := set(only) - {case.id for case in cases}:
        raise PoolError(f"no case has the id {', '.join(sorted(unknown))}; check --only and the files")
    if not cases:
        kind = f"{dialect} " if dialect else ""
        raise PoolError(f"there are no {kind}cases in {', '.join(paths)}; a fixture file has one JSON case per line")
    if named:
        flags = flags_for({name: value for name, value in given.items() if value is not None and value is not False})
        with named.opened() as subject:
            verdicts = _run(cases, _Replayer(lambda _, case: subject.answer(case), named.backward, tolerance), quiet)
        flags, tested = [*flags, *["--backward"] * named.backward, *subject.words], "your code"
    elif tolerance != Tolerance() or named.backward:
        raise PoolError(f"--backward and the tolerance are for your code; give {subjects.WAYS}")
    else:
        backend = backends.select(device, fall_back=False)
        verdicts = _run(cases, partial(_on_device, backend, strict), quiet)
        flags, tested = (["--device", device] if device else []) + ["--strict"] * strict, backend.name

    def replay(case: Fixture) -> str:
        return command_line(["poolcli", "golden", path_word(case.path), "--only", case.id, *flags])

    facts = {"subject": "yours"} if named else {"subject": "poolcli", "device": tested}
    notes = [f"This tested poolcli itself. To test your code, add {subjects.WAYS}."] * (not named)
    if not named and any((file.parent / "y.npy").exists() for file in files if file.name == "case.json"):
        notes.append("The y.npy files in the case folders were not read; `poolcli check FOLDER` judges them.")
    status = _tell(verdicts, replay, min_passed or 1, facts if as_json else None, f" on {tested}", notes, bool(paths))
    if junit_path:
        junit.write(junit_path, map(_for_junit, verdicts))
    return status


def check_folders(folder: Path, tolerance: Tolerance, min_passed: int | None, as_json: bool, quiet: bool) -> int:
    """A folder without a result may be unsupported, or the program may have died, so it passes only if told."""
    from poolcli.subjects.program import left_in
    from poolcli.subjects.subject import Answer

    def left(fixture: Fixture, case: "Case") -> Answer:
        is_there = (fixture.path.parent / "y.npy").exists()
        return left_in(fixture.path.parent, case) if is_there else Answer(trouble="unsupported")

    cases = [case for file in sorted(folder.rglob("case.json")) for case in fixtures.read_cases(file)]
    if not cases:
        raise PoolError(f"{folder} has no case.json file; give a folder that `poolcli cases` or `fuzz` wrote")
    verdicts = _run(cases, _Replayer(left, True, tolerance), quiet)
    skipped = sum(verdict.state == "skipped" for verdict in verdicts)
    notes = [f"{counted(skipped, 'folder')} had no y.npy; --min-passed N says how many cases must pass."] * bool(
        skipped
    )
    least = len(cases) if min_passed is None else max(min_passed, 1)
    if quiet and not as_json and all(verdict.state == "passed" and not verdict.cautions for verdict in verdicts):
        return int(len(cases) < least)

    def replay(case: Fixture) -> str:
        return command_line(["poolcli", "check", path_word(case.path.parent)])

    return _tell(verdicts, replay, least, {} if as_json else None, "", notes, by_path=True)


@dataclass
class _Replayer:
    answer: "Callable[[Fixture, Case], Answer]"
    backward: bool
    tolerance: Tolerance
    _explained: int = 0

    def __call__(self, case: Fixture) -> _Verdict:
        from poolcli.fuzzing import replay

        outcome = replay.replayed(case, partial(self.answer, case), self.backward, self.tolerance)
        if outcome is None or outcome.kind == "unsupported":
            return _Verdict(case, skipped="unsupported" if outcome else "it has nothing to run")
        if not outcome.failed:
            return _Verdict(case, cautions=outcome.report.cautions if outcome.report else [])
        self._explained += 1
        report = replay.with_explanation(outcome).report if self._explained <= _EXPLAINED_FAILURES else None
        if report is None:
            return _Verdict(case, [Failure(outcome.detail)])
        return _Verdict(case, [Failure(str(report), report.mismatches[0].tensor)], explanations=report.explanations)


def _on_device(backend: backends.Backend, strict: bool, case: Fixture) -> _Verdict:
    try:
        return _Verdict(case, run_case(case, backend, strict=strict))
    except UnsupportedType as error:
        return _Verdict(case, skipped=str(error).partition(";")[0])


def _run(cases: list[Fixture], run: Callable[[Fixture], _Verdict], quiet: bool) -> list[_Verdict]:
    verdicts = []
    with output.progress("golden", len(cases), not quiet) as advance:
        for case in cases:
            verdicts.append(run(case))
            advance(1)
    return verdicts


def _tell(
    verdicts: list[_Verdict],
    replay: Callable[[Fixture], str],
    least: int,
    json_facts: dict[str, str] | None,
    on: str,
    notes: Iterable[str],
    by_path: bool,
) -> int:
    rows: dict[str, dict[str, Any]] = {}
    for verdict in verdicts:
        name = _group(verdict.case.path) if by_path else verdict.case.path.name
        row = rows.setdefault(name, {"file": name, "cases": 0, "passed": 0, "failed": 0, "skipped": 0})
        row["cases"] += 1
        row[verdict.state] += 1
    totals = {key: sum(row[key] for row in rows.values()) for key in ("cases", "passed", "failed", "skipped")}
    failures = [_failure(verdict, replay(verdict.case)) for verdict in verdicts if verdict.problems]
    cautions = [f"{verdict.case.id}: {caution}" for verdict in verdicts for caution in verdict.cautions]
    passed = not failures and totals["passed"] >= least
    if json_facts is not None:
        summary = {"verdict": "pass" if passed else "fail", **json_facts, **totals}
        output.print_json(summary | {"files": list(rows.values()), "failures": failures, "cautions": cautions})
        return int(not passed)
    for failure in failures[:_SHOWN_FAILURES]:
        problems = (f"  {line}".rstrip() for problem in failure["problems"] for line in problem.message.split("\n"))
        heading = f"FAIL {failure['id']} ({failure['file']}, line {failure['line']})"
        output.say(heading, *problems, f"  replay: {failure['replay']}", "")
    if len(failures) > _SHOWN_FAILURES:
        output.say(f"... and {len(failures) - _SHOWN_FAILURES} more; --json lists them all", "")
    columns = ["file", "cases", "passed", "failed", *["skipped"] * bool(totals["skipped"])]
    output.table(columns, [[row[column] for column in columns] for row in rows.values()], numeric=True)
    lines = [f"Caution, in {counted(len(cautions), 'result')} such as {caution}." for caution in cautions[:1]]
    reasons = ", ".join(dict.fromkeys(verdict.skipped for verdict in verdicts if verdict.skipped))
    lines += [f"Skipped: {reasons}."] * bool(reasons and on) + [*notes]
    lines += [f"FAIL: fewer than {counted(least, 'case')} passed"] * (not passed and not failures)
    skipped = f", {totals['skipped']} skipped" * bool(totals["skipped"])
    output.say(*lines, f"{totals['passed']} passed, {totals['failed']} failed{skipped}{on}")
    return int(not passed)


def _group(path: Path) -> str:
    """A pack of case folders is one row of the summary."""
    return str(path.parent.parent if path.name == "case.json" else path)


def _failure(verdict: _Verdict, replay: str) -> dict[str, Any]:
    case = verdict.case
    place = {"id": case.id, "file": str(case.path), "line": case.line}
    return place | {"problems": verdict.problems, "explanations": verdict.explanations, "replay": replay}


def _for_junit(verdict: _Verdict) -> junit.TestResult:
    problem = {"failed": "failure", "skipped": "skipped"}.get(verdict.state)
    message = verdict.skipped or "\n".join(failure.message for failure in verdict.problems)
    return junit.TestResult(_group(verdict.case.path), verdict.case.id, problem, message)
