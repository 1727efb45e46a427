"""`poolcli fuzz`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from poolcli.cli.shared import drawing, junit, options, output, subjects
from poolcli.cli.shared.options import PATH, command, option
from poolcli.cli.shared.subjects import Named
from poolcli.judging.tolerance import Tolerance
from poolcli.tensors import writing
from poolcli.tensors.overwriting import Output, require_harmless

if TYPE_CHECKING:  # --help loads this module, so each command imports its own work
    pass


@command(
    "fuzz --dialect torch --dims 2 --backward --c my_pool.c",
    "fuzz --dialect torch --kind max --python my_pool.py:forward --tensors torch --backward",
    "fuzz --dialect onnx --kind avg --dtype float16 -- ./my_pool",
    cls=subjects.TakesProgram,
)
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
@drawing.min_passed
@options.stack(options.junit, options.as_json, options.quiet)
@subjects.subject(backward_help="Test the gradient too.")
@drawing.count
@drawing.pins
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
    from poolcli.casefiles.fixtures import takes_more_cases
    from poolcli.fuzzing.campaign import Campaign
    from poolcli.generation.space import CaseSpace

    require_harmless([junit.output(junit_path), Output("--keep", keep, takes_more_cases)], prints_json=as_json)
    if junit_path:
        writing.require_writable(junit_path)
    space, limits = CaseSpace.of(backward=named.backward, **pins), (count, fail_fast, min_passed or 1, shrink_time)
    with named.opened() as subject, output.progress("fuzzing", count or 0, not quiet) as advance:
        campaign = Campaign(subject, space, Tolerance(**tolerance), *limits, Path(folder), Path(keep) if keep else None)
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
