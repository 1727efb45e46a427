"""`poolcli cases`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from poolcli.cli.shared import drawing, options, output
from poolcli.cli.shared.options import PATH, command, option
from poolcli.core.spelling import counted
from poolcli.errors import PoolError
from poolcli.tensors import writing
from poolcli.tensors.overwriting import Output, require_harmless

if TYPE_CHECKING:  # --help loads this module, so each command imports its own work
    from poolcli.generation.space import CaseSpace


_BOARD_BYTES = 2**16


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
@drawing.count
@drawing.pins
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

    Operation options that you give are pinned; the others vary, within what the dialect accepts. Unless they
    are given, the dtype is float32, the layout is the dialect's, the windows slide, and there is no fixed divisor.
    """
    from poolcli.casefiles import board
    from poolcli.generation import for_boards
    from poolcli.generation.schedule import drawn_cases
    from poolcli.generation.space import CaseSpace

    if backward if form == "c" else max_bytes:
        raise PoolError("--max-bytes is for --format c, and --backward for folders; drop one of them")
    writing.require_writable(path, is_folder=form != "c")
    require_harmless([Output("-o", path, board.is_header)], prints_json=as_json)
    space = CaseSpace.of(backward=backward, **pins)
    if form == "c" and len(space.values("dtype")) > 1:
        raise PoolError("a header holds one type; give one --dtype, and write a header for each")
    if form == "c":
        chosen = for_boards.chosen(drawn_cases(space), max_bytes or _BOARD_BYTES, count)
        writing.write_bytes(path, board.header(chosen).encode())
        names = [case.name for case in chosen]
    else:
        names = _write_folders(Path(path), space, count, quiet)
    if as_json:
        place = "file" if form == "c" else "folder"
        output.print_json({place: path, "count": len(names), "seed": pins["seed"], "cases": names})
    elif not quiet:
        (output.note if path == "-" else output.say)(f"wrote {counted(len(names), 'case')} to {path}")


def _write_folders(folder: Path, space: "CaseSpace", count: int | None, quiet: bool) -> list[str]:
    from poolcli.casefiles.folders import case_name, require_no_results, write_case
    from poolcli.generation.schedule import drawn_cases

    names, earlier = [], {path.parent.name for path in folder.glob("case-*/case.json")}
    if earlier and (stale := sorted(earlier - set(map(case_name, range(count or sum(1 for _ in drawn_cases(space))))))):
        raise PoolError(f"{folder} holds {stale[0]} of a larger pack, which would be mixed in; choose an empty folder")
    for case_folder in sorted(folder.glob("case-*")):
        require_no_results(case_folder)
    with output.progress("writing", count or 0, not quiet) as advance:
        for case in drawn_cases(space, count):
            write_case(folder / case.name, case, answers=True)
            names.append(case.name)
            advance(1)
    return names
