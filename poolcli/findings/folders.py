"""The folders that a run leaves: `failure`, `failure-2` and so on, and one for each unhandled setting."""

import contextlib
import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from poolcli.casefiles import owned_files
from poolcli.core.spelling import option
from poolcli.errors import PoolError
from poolcli.tensors import writing

_NAME = re.compile(r"failure(-\d+)?|unhandled-[\w-]+")


@dataclass(frozen=True)
class FindingFolders:
    parent: Path | None  # None if nothing is to be saved
    known: Collection[Path] = ()  # They hold the cases of `--known`, and stay as they are.

    def of_finding(self, number: int) -> Path | None:
        return self._free("failure", number)

    def of_term(self, term: str) -> Path | None:
        return self._free("unhandled-" + re.sub(r"\W+", "-", term.replace("!=", " not ")).strip("-"), 0)

    def existing_first(self) -> Path | None:
        first = self.of_finding(0)
        return first if first and (first / "case.json").exists() else None

    def require_usable(self) -> None:
        if self.parent:
            writing.require_writable(self.parent / "failure", is_folder=True)
        for folder in self._existing():
            has_a_case = any((folder / name).exists() for name in ("case.json", "x.npy"))
            if folder.is_file() or (has_a_case and not owned_files.find(folder)):
                raise PoolError(f"poolcli did not write {folder}; choose another folder with {option('output')}")

    def remove_others(self, kept: Collection[Path | None]) -> None:
        """An earlier run's further findings would seem to be this one's. Files that the user added stay."""
        for folder in self._existing():
            if folder not in kept:
                owned_files.remove(folder)
                with contextlib.suppress(OSError):
                    folder.rmdir()

    def _existing(self) -> list[Path]:
        inside = sorted(self.parent.glob("*")) if self.parent else []
        return [each for each in inside if _NAME.fullmatch(each.name) and each.resolve() not in self.known]

    def _free(self, name: str, number: int) -> Path | None:
        if (parent := self.parent) is None:
            return None
        folders = (parent / (f"{name}-{each}" if each > 1 else name) for each in itertools.count(1))
        return next(itertools.islice((each for each in folders if each.resolve() not in self.known), number, None))
