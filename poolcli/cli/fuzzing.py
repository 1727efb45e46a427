"""fuzz, identify, cases and header."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from poolcli.cli import junit, options, output, subjects
from poolcli.cli.options import PATH, command, option
from poolcli.cli.subjects import Named
from poolcli.core.spelling import counted
from poolcli.errors import PoolError
from poolcli.judging.tolerance import Tolerance
from poolcli.tensors import writing

if TYPE_CHECKING:  # --help loads this module, so each command imports its own work
    from poolcli.suites.generate import Design

_BOARD_BYTES = 2**16
_UNTIL_THE_PROGRAM = {"allow_interspersed_args": False}
_program = click.argument("program", metavar="[-- COMMAND...]", nargs=-1)


@command(
    "fuzz --dialect torch --dims 2 --backward --c my_pool.c",
    "fuzz --dialect torch --kind max --python my_pool.py:forward --tensors torch --backward",
    "fuzz --dialect onnx --kind avg --dtype float16 -- ./my_pool",
    context_settings=_UNTIL_THE_PROGRAM,
)
@_program
@option(
    "-o",
    "--output",
    "folder",
    type=PATH,
    metavar="DIR",
    default="poolcli-fuzz",
    help="The shrunk case goes to DIR/failure. Default: poolcli-fuzz.",
)
@option("--keep", type=PATH, metavar="FILE.jsonl", help="Also append it to this fixture file, for `golden`.")
@option("--fail-fast", is_flag=True, help="Stop counting at the first failure.")
@option("--shrink-time", type=float, default=30.0, metavar="T", help="Seconds for shrinking. Default: 30.")
@subjects.min_passed
@options.stack(options.junit, options.as_json, options.quiet)
@subjects.subject(backward_help="Test the gradient too.")
@subjects.count
@subjects.drawing
@options.tolerance
def fuzz(
    named: Named,
    pins: dict[str, Any],
    folder: str,
    keep: str | None,
    fail_fast: bool,
    shrink_time: float,
    min_passed: int | None,
    junit_path: str | None,
    as_json: bool,
    quiet: bool,
    count: int | None,
    **tolerance: Any,
) -> int:
    """Find the smallest input that breaks your pooling code, and say why.

    Operation options that you give are pinned; the others vary, within what the dialect accepts.

    A COMMAND gets a case folder as its last argument. It reads case.json and x.npy there and writes y.npy (and
    dx.npy; indices.npy is checked if written), or exits 77 for "unsupported".
    """
    from poolcli.fuzzing.campaign import Campaign
    from poolcli.suites.recipe import Recipe

    options.require_apart({"--junit": junit_path, "--keep": keep}, as_json, kept=[*named.sources, named.library])
    if junit_path:
        writing.require_writable(junit_path)
    recipe, limits = Recipe.of(backward=named.backward, **pins), (count, fail_fast, min_passed or 1, shrink_time)
    with named.opened() as subject, output.progress("fuzzing", count or 0, not quiet) as advance:
        campaign = Campaign(
            subject, recipe, Tolerance(**tolerance), *limits, Path(folder), Path(keep) if keep else None
        )
        report = campaign.run(advance, output.note)
    if as_json:
        output.print_json(report.as_json())
    else:
        output.say(str(report))
    if junit_path:
        results = [
            junit.TestResult("fuzz", name, junit.PROBLEMS.get(outcome), why) for name, outcome, why in report.results
        ]
        if report.finding:
            results[report.finding.number] = results[report.finding.number]._replace(message=str(report.finding))
        elif not report:
            results.append(junit.TestResult("fuzz", "enough-passes", "failure", str(report)))
        junit.write(junit_path, results)
    return 0 if report else 1


@command(
    "identify --dims 2 --python my_pool.py:forward --tensors torch --backward",
    "identify --dtype int8 --layout nhwc --c my_pool.c",
    context_settings=_UNTIL_THE_PROGRAM,
)
@_program
@options.as_json
@subjects.subject(backward_help="Probe the gradient too, which shows what becomes of ties.")
@subjects.drawing
def identify(named: Named, pins: dict[str, Any], as_json: bool) -> None:
    """Find out which rules your code follows, and which dialects fit them.

    The code works from a case's options by its own conventions, and may give any shape.
    """
    from poolcli.fuzzing.identify import Identifier
    from poolcli.suites.recipe import Recipe

    recipe = Recipe.of(backward=named.backward, **pins)
    with named.opened() as subject:
        identity = Identifier(subject, recipe).identity()
    if as_json:
        output.print_json(identity.as_json())
    else:
        output.say(str(identity))


@command(
    "cases --dialect onnx --kind avg --dims 2 -o pack/",
    "cases --dialect tflite --dtype int8 --format c --max-bytes 16K -o vectors.h",
)
@option("-o", "--output", "path", type=PATH, metavar="PATH", required=True, help="The folder to fill, or the header.")
@option(
    "--format", "form", type=options.one_of(["folders", "c"]), default="folders", help="c is one header for a board."
)
@option("--max-bytes", metavar="SIZE", callback=options.byte_count, help="What it may take there. Default: 64K.")
@option("--backward", is_flag=True, help="Add dy.npy and the expected dx.npy.")
@options.stack(options.as_json, options.quiet)
@subjects.count
@subjects.drawing
def cases(
    path: str,
    form: str,
    max_bytes: int | None,
    backward: bool,
    as_json: bool,
    quiet: bool,
    count: int | None,
    pins: dict[str, Any],
) -> None:
    """Export seeded cases with their answers.

    Operation options that you give are pinned; the others vary, within what the dialect accepts.
    """
    from poolcli.suites import board
    from poolcli.suites.generate import Design
    from poolcli.suites.recipe import Recipe

    if backward if form == "c" else max_bytes:
        raise PoolError("--max-bytes is for --format c, and --backward for folders; drop one of them")
    options.require_apart({"-o": path}, as_json)
    writing.require_writable(path, is_folder=form != "c")
    design = Design(Recipe.of(backward=backward, **pins))
    if form == "c":
        chosen = board.chosen(design.cases(), max_bytes or _BOARD_BYTES, count)
        writing.write_bytes(path, board.header(chosen).encode())
        names = [case.name for case in chosen]
    else:
        names = _write_folders(Path(path), design, count, quiet)
    if as_json:
        place = "file" if form == "c" else "folder"
        output.print_json({place: path, "count": len(names), "seed": pins["seed"], "cases": names})
    elif not quiet:
        (output.note if path == "-" else output.say)(f"wrote {counted(len(names), 'case')} to {path}")


def _write_folders(folder: Path, design: "Design", count: int | None, quiet: bool) -> list[str]:
    from poolcli.suites.folders import case_name, write_case

    names, earlier = [], {path.parent.name for path in folder.glob("case-*/case.json")}
    if earlier and (stale := sorted(earlier - set(map(case_name, range(count or sum(1 for _ in design.cases())))))):
        raise PoolError(f"{folder} holds {stale[0]} of a larger pack, which would be mixed in; choose an empty folder")
    with output.progress("writing", count or 0, not quiet) as advance:
        for case in design.cases(count):
            write_case(folder / case.name, case, answers=True)
            names.append(case.name)
            advance(1)
    return names


@command("header > poolcli.h")
@options.as_json
def header(as_json: bool) -> None:
    """Print poolcli.h, which declares the functions that --c and --lib call."""
    from poolcli.suites.c_case import HEADER

    if as_json:
        output.print_json({"header": HEADER.read_text()})
    else:
        output.say(HEADER.read_text().rstrip("\n"))
