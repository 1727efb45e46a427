"""The files in a case folder that poolcli wrote, which are the only ones that it removes.

`case.json` lists them under "written", each with its checksum. A file that someone has added or changed is theirs.
"""

import contextlib
import hashlib
import itertools
import os
from pathlib import Path

from poolcli.casefiles import fixtures
from poolcli.errors import PoolError
from poolcli.tensors import writing


def find(folder: Path) -> list[Path]:
    """Empty unless poolcli wrote the folder's case."""
    try:
        (case,) = fixtures.read_cases(folder / "case.json")
    except (PoolError, ValueError):
        return []
    if not str(case.fields["source"]).startswith("poolcli "):
        return []
    if isinstance(written := case.fields.get("written"), dict):
        files = [folder / name for name, checksum in written.items() if _has_checksum(folder / name, checksum)]
    else:  # The key is optional in format 1, and the case still names its tensors.
        files = case.files
    return [*(file for file in files if file.resolve().is_relative_to(folder.resolve())), case.path]


def write(path: Path, content: bytes) -> str:
    """Gives the checksum. A file that is in the way gets a number after its name, as in y.npy.1."""
    with writing.naming_failures(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        if os.path.lexists(path):
            numbered = (f"{path}.{number}" for number in itertools.count(1))
            path.rename(next(name for name in numbered if not os.path.lexists(name)))
    writing.write_bytes(path, content)
    return hashlib.sha256(content).hexdigest()


def remove(folder: Path) -> None:
    """Also removes the folders inside that this leaves empty."""
    for file in find(folder):
        with writing.naming_failures(file):
            file.unlink(missing_ok=True)
        if file.parent != folder:
            with contextlib.suppress(OSError):
                file.parent.rmdir()


def _has_checksum(path: Path, checksum: object) -> bool:
    with writing.naming_failures(path):
        return path.is_file() and hashlib.sha256(path.read_bytes()).hexdigest() == checksum
