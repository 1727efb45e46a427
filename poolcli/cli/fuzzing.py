"""cases and fuzz."""

import math
import shlex
from pathlib import Path
from typing import Any

import click

from poolcli import dtypes
from poolcli.cli import options, output, reports
from poolcli.cli.options import PATH, command, option
from poolcli.dtypes import DType
from poolcli.errors import PoolError
from poolcli.files.writing import naming_failures
from poolcli.notation import spell_shape
from poolcli.oracle import fuzz as fuzzer
from poolcli.oracle.folders import write_case
from poolcli.oracle.generate import Recipe
from poolcli.oracle.judge import Tolerance
from poolcli.pool import flags_for, options_of

_JUNIT_PROBLEMS = {"wrong": "failure", "crashed": "error", "timed_out": "error", "unsupported": "skipped"}

_drawing = options.stack(
    option("--backward", is_flag=True, help="Add dy.npy, and expect dx.npy."),
    option("--count", type=click.IntRange(min=1), default=200, metavar="N", help="How many cases. Default: 200."),
    option("--seed", type=click.IntRange(min=0), default=0, metavar="S", help="The same seed gives the same cases."),
    options.drawn_dtype,
    option("--finite", is_flag=True, help="Leave NaN and infinity out of the inputs."),
    options.ignored_device,
    *(options.as_json, options.quiet, options.operation),
)


@command("cases --dialect onnx --kind avg --dims 2 -o pack/", "golden pack/")
@option("-o", "--output", "folder", type=PATH, metavar="DIR", required=True, help="The folder to fill.")
@_drawing
def cases(folder: str, count: int, as_json: bool, quiet: bool, given: dict[str, Any], **drawing: Any) -> None:
    """Export seeded case folders with their answers.

    Operation options that you give are pinned; the others vary, within what the dialect accepts.
    """
    recipe = Recipe(given, **drawing)
    names = [fuzzer.case_name(number) for number in range(count)]
    if stale := sorted({path.parent.name for path in Path(folder).glob("case-*/case.json")} - set(names)):
        raise PoolError(f"{folder} holds {stale[0]} of a larger pack, which would be mixed in; choose an empty folder")
    with output.progress("writing", count, not quiet) as advance:
        for number, name in enumerate(names):
            write_case(Path(folder, name), name, recipe.trial(number), answers=True)
            advance(1)
    if as_json:
        output.print_json({"folder": folder, "count": count, "seed": recipe.seed, "cases": names})
    elif not quiet:
        output.say(f"wrote {_cases(count)} to {folder}")


@command(
    "fuzz --dialect torch --dims 2 --backward -- ./my_pool",
    "fuzz --dialect onnx --kind avg --dtype float16 -- python my_pool.py",
    context_settings={"allow_interspersed_args": False},
)
@click.argument("program", metavar="-- COMMAND...", nargs=-1, required=True)
@option(
    "-o",
    "--output",
    "folder",
    type=PATH,
    metavar="DIR",
    default="poolcli-fuzz",
    help="The shrunk case goes to DIR/failure. Default: poolcli-fuzz.",
)
@option("--timeout", type=float, default=10.0, metavar="T", help="Seconds for each case. Default: 10.")
@option("--fail-fast", is_flag=True, help="Stop counting at the first failure.")
@options.junit
@_drawing
@options.tolerance
def fuzz(
    program: tuple[str, ...],
    folder: str,
    timeout: float,
    fail_fast: bool,
    junit: str | None,
    count: int,
    as_json: bool,
    quiet: bool,
    given: dict[str, Any],
    backward: bool,
    seed: int,
    dtype: DType,
    finite: bool,
    **tolerance: Any,
) -> int:
    """Find the smallest input that breaks a pooling program.

    COMMAND gets a case folder as its last argument. It reads case.json and x.npy there and writes y.npy (and
    dx.npy; indices.npy is checked if written), or exits 77 for "unsupported". Operation options that you
    give are pinned; the others vary, within what the dialect accepts.
    """
    if not 0 < timeout < math.inf:
        raise PoolError(f"--timeout must be a positive number of seconds, not {timeout}")
    options.require_apart({"--junit": junit}, as_json)
    recipe = Recipe(given, dtype, backward, finite, seed)
    tested = fuzzer.Program(program, timeout, Tolerance(**tolerance))
    failure_folder = Path(folder, "failure")
    with naming_failures(folder):
        if failure_folder.exists() and not (failure_folder / "case.json").exists() and any(failure_folder.iterdir()):
            raise PoolError(f"{failure_folder} holds other files and would be replaced; choose another folder with -o")
    with output.progress("fuzzing", count, not quiet) as advance:
        outcomes = fuzzer.fuzz(tested, recipe, count, fail_fast, advance)
    counts = {kind: sum(outcome.kind == kind for outcome in outcomes) for kind in fuzzer.OUTCOMES}
    with output.progress("shrinking", 0, not quiet):
        finding = fuzzer.shrink_first_failure(tested, recipe, outcomes, failure_folder)
    passed = finding is None and counts["passed"] > 0
    story = _story(finding, tested) if finding else []
    if junit:
        details = {finding.number: "\n".join(story)} if finding else {}
        results = (
            reports.TestResult("fuzz", fuzzer.case_name(n), _JUNIT_PROBLEMS.get(o.kind), details.get(n, o.detail))
            for n, o in enumerate(outcomes)
        )
        reports.write_junit(junit, results)
    if as_json:
        failure = finding and _as_json(finding, tested)
        summary = {"verdict": "pass" if passed else "fail", "seed": seed, "cases": len(outcomes), **counts}
        output.print_json(summary | {"failure": failure, "explanations": failure["explanations"] if failure else []})
    else:
        tally = ", ".join(f"{number} {kind.replace('_', ' ')}" for kind, number in counts.items())
        nothing = ["FAIL: the program supported no case; pin options that it supports"] * (not passed and not finding)
        output.say(*story, *nothing, f"{_cases(len(outcomes))} (seed {seed}): {tally}")
    return 0 if passed else 1


def _cases(count: int) -> str:
    return "1 case" if count == 1 else f"{count} cases"


def _replay(finding: fuzzer.Finding, program: fuzzer.Program) -> str:
    """Runs the program on the saved case, then checks what it wrote."""
    folder, trial, report = finding.folder, finding.trial, finding.outcome.report
    names = [*report.compared] if report is not None else ["y"] + ["dx"] * (trial.dy is not None)
    check = ["poolcli", "check", str(folder / "x.npy"), *flags_for(options_of(trial.op))]
    check += [word for name in names + ["dy"] * ("dx" in names) for word in (f"--{name}", str(folder / f"{name}.npy"))]
    check += flags_for(
        {name: value for name, value in vars(program.tolerance).items() if value is not None and value is not False}
    )
    check += ["--read-as", "bfloat16"] * (trial.x.dtype == dtypes.BFLOAT16)
    return f"{shlex.join([*program.command, str(folder)])} && {shlex.join(check)}"


def _story(finding: fuzzer.Finding, program: fuzzer.Program) -> list[str]:
    trial, outcome = finding.trial, finding.outcome
    return [
        f"{fuzzer.case_name(finding.number)}: {outcome.kind.replace('_', ' ')}; "
        f"shrunk from {spell_shape(finding.original_shape)} to {spell_shape(trial.x.shape)}",
        output.describe(trial.op, trial.plan),
        "",
        *(reports.as_text(outcome.report) if outcome.report is not None else [outcome.detail]),
        "",
        f"Saved in {finding.folder}. Replay it with:",
        f"  {_replay(finding, program)}",
        "",
    ]


def _as_json(finding: fuzzer.Finding, program: fuzzer.Program) -> dict[str, Any]:
    outcome = finding.outcome
    report = {"explanations": []} if outcome.report is None else reports.as_json(outcome.report)
    case = {"case": finding.number, "outcome": outcome.kind, "detail": outcome.detail, "folder": str(finding.folder)}
    return case | {"resolved": finding.trial.plan.as_json(), "replay": _replay(finding, program)} | report
