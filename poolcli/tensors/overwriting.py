"""The one check, made before any work, that no output destroys an input or a file that poolcli did not write."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from poolcli.errors import PoolError
from poolcli.tensors import header, reading, writing


@dataclass(frozen=True)
class Output:
    """A file that a command is about to write."""

    flag: str  # the option that names it
    path: str | Path | None  # None if it is not asked for
    is_own: Callable[[Path], bool]  # whether an existing file is of the kind that this output writes
    in_place_of: Sequence[str | None] = ()  # the inputs that it may replace, if they are of that kind too


def require_harmless(
    outputs: Iterable[Output], inputs: Iterable[str | Path | None] = (), *, prints_json: bool = False
) -> None:
    """Refuses outputs that would overwrite an input, each other, the JSON report or a stranger's file."""
    taken = {"-": "--json"} if prints_json else {}
    read = [_file_of(path) for path in inputs if path]
    for output in outputs:
        if not output.path:
            continue
        place = writing.place_of(output.path)
        if (other := taken.setdefault(place, output.flag)) != output.flag:
            raise PoolError(f"{other} and {output.flag} would write to the same place; give each its own file")
        if place == "-" or not os.path.isfile(place):
            continue
        given_up = [_file_of(path) for path in output.in_place_of if path]
        if _occurrences(place, read) > _occurrences(place, given_up):
            raise PoolError(f"{output.flag} would overwrite {output.path}, which is an input; choose another file")
        with writing.naming_failures(output.path):
            is_replaceable = os.path.getsize(place) == 0 or output.is_own(Path(place))
        if not is_replaceable:
            raise PoolError(
                f"{output.flag} would overwrite {output.path}, which poolcli did not write; "
                "choose another file, or remove that one first"
            )


def starts_with(*signatures: bytes) -> Callable[[Path], bool]:
    """A test for `Output.is_own`."""

    def test(path: Path) -> bool:
        with open(path, "rb") as file:
            return file.read(max(map(len, signatures))).startswith(signatures)

    return test


is_npy = starts_with(header.MAGIC)


def _file_of(tensor: str | Path) -> str:
    return reading.split_member(str(tensor))[0]


def _occurrences(place: str, files: list[str]) -> int:
    return sum(file != "-" and os.path.exists(file) and os.path.samefile(place, file) for file in files)
