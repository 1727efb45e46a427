"""An executable as a subject, through case folders."""

import errno
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from poolcli.casefiles.case import Case
from poolcli.casefiles.folders import write_case
from poolcli.core import dtypes
from poolcli.errors import PoolError
from poolcli.subjects.children import Child
from poolcli.subjects.subject import UNSUPPORTED_STATUS, Answer, timed_out
from poolcli.tensors import reading
from poolcli.tensors.blocks import Source

_START_MENDS: dict[int | None, str] = {
    errno.ENOEXEC: "start a script with a #! line, or name its interpreter first",
    errno.EACCES: "make it executable, or name its interpreter first",
}


@dataclass(frozen=True)
class Program:
    command: Sequence[str]
    timeout: float

    @property
    def words(self) -> list[str]:
        return ["--", *self.command]

    def answer(self, case: Case) -> Answer:
        with tempfile.TemporaryDirectory(prefix="poolcli-case-", ignore_cleanup_errors=True) as scratch:
            write_case(Path(scratch), case, answers=False)
            return self._execute(scratch) or left_in(Path(scratch), case)

    def _execute(self, folder: str) -> Answer | None:
        """None if the program ended well."""
        try:
            child = Child([*self.command, folder])
        except OSError as error:
            mend = _START_MENDS.get(error.errno, "give the program and its arguments as separate words after --")
            raise PoolError(f"cannot run {self.command[0]}: {error.strerror}; {mend}") from None
        try:
            status = child.wait(self.timeout)
        finally:
            child.end()
        if status is None:
            late = timed_out(self.timeout)
            return replace(late, detail=f"{late.detail}\n{child.output}".strip())
        if status in (0, UNSUPPORTED_STATUS):
            return Answer(trouble="unsupported") if status else None
        return Answer(trouble="crashed", detail=child.last_words)


def left_in(folder: Path, case: Case) -> Answer:
    """The results that a program wrote into a case folder."""
    names = ["y"] + ["indices"] * (case.plan.selects and (folder / "indices.npy").exists())
    try:
        return Answer({name: _result(folder, name, case) for name in names + ["dx"] * (case.dy is not None)})
    except PoolError as error:
        return Answer(trouble="crashed", detail=str(error).replace(f"{folder}{os.sep}", ""))


def _result(folder: Path, name: str, case: Case) -> Source:
    if not (folder / f"{name}.npy").is_file():
        raise PoolError(f"the program wrote no {name}.npy")
    stored = reading.open_tensor(str(folder / f"{name}.npy"))
    as_bits = name != "indices" and dtypes.is_opaque(case.x.dtype) and stored.array.dtype.str[1:] in ("V2", "u2")
    return stored.source(read_as=case.x.dtype if as_bits else None)
