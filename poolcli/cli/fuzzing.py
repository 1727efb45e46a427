"""cases and fuzz."""

import math
from pathlib import Path
from typing import Any

import click

from poolcli.cli import junit, options, output
from poolcli.cli.options import PATH, command, option
from poolcli.core.dtypes import DType
from poolcli.errors import PoolError
from poolcli.fuzzing.campaign import Campaign
from poolcli.fuzzing.outcome import OUTCOMES
from poolcli.fuzzing.process import Program
from poolcli.judging.tolerance import Tolerance
from poolcli.suites.folders import case_name, write_case
from poolcli.suites.generate import Recipe
from poolcli.tensors.writing import naming_failures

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
    names = [case_name(number) for number in range(count)]
    if stale := sorted({path.parent.name for path in Path(folder).glob("case-*/case.json")} - set(names)):
        raise PoolError(f"{folder} holds {stale[0]} of a larger pack, which would be mixed in; choose an empty folder")
    with output.progress("writing", count, not quiet) as advance:
        for number, name in enumerate(names):
            write_case(Path(folder, name), name, recipe.case(number), answers=True)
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
    junit_path: str | None,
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
    options.require_apart({"--junit": junit_path}, as_json)
    recipe = Recipe(given, dtype, backward, finite, seed)
    tested = Campaign(Program(program, timeout), recipe, Tolerance(**tolerance))
    failure_folder = Path(folder, "failure")
    with naming_failures(folder):
        if failure_folder.exists() and not (failure_folder / "case.json").exists() and any(failure_folder.iterdir()):
            raise PoolError(f"{failure_folder} holds other files and would be replaced; choose another folder with -o")
    with output.progress("fuzzing", count, not quiet) as advance:
        outcomes = tested.run(count, fail_fast, advance)
    counts = {kind: sum(outcome.kind == kind for outcome in outcomes) for kind in OUTCOMES}
    with output.progress("shrinking", 0, not quiet):
        finding = tested.shrink_first_failure(outcomes, failure_folder)
    passed = finding is None and counts["passed"] > 0
    story = [str(finding), ""] if finding else []
    if junit_path:
        details = {finding.number: "\n".join(story)} if finding else {}
        results = (
            junit.TestResult("fuzz", case_name(n), _JUNIT_PROBLEMS.get(o.kind), details.get(n, o.detail))
            for n, o in enumerate(outcomes)
        )
        junit.write(junit_path, results)
    if as_json:
        failure = finding and finding.as_json()
        summary = {"verdict": "pass" if passed else "fail", "seed": seed, "cases": len(outcomes), **counts}
        output.print_json(summary | {"failure": failure, "explanations": failure["explanations"] if failure else []})
    else:
        tally = ", ".join(f"{number} {kind.replace('_', ' ')}" for kind, number in counts.items())
        nothing = ["FAIL: the program supported no case; pin options that it supports"] * (not passed and not finding)
        output.say(*story, *nothing, f"{_cases(len(outcomes))} (seed {seed}): {tally}")
    return 0 if passed else 1


def _cases(count: int) -> str:
    return "1 case" if count == 1 else f"{count} cases"
