"""An executable as a subject, through case folders."""

import contextlib
import errno
import os
import signal
import subprocess
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from poolcli.core import dtypes
from poolcli.errors import PoolError
from poolcli.fuzzing.subject import Answer
from poolcli.suites.case import Case
from poolcli.suites.folders import write_case
from poolcli.tensors import reading
from poolcli.tensors.blocks import Source

UNSUPPORTED_STATUS = 77
_LOG_TAIL = 2000
_START_MENDS: dict[int | None, str] = {
    errno.ENOEXEC: "start a script with a #! line, or name its interpreter first",
    errno.EACCES: "make it executable, or name its interpreter first",
}


@dataclass(frozen=True)
class Program:
    command: Sequence[str]
    timeout: float

    def answer(self, case: Case, name: str) -> Answer:
        with tempfile.TemporaryDirectory(prefix="poolcli-case-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch)
            write_case(folder, name, case, answers=False)
            return self._execute(folder) or left_in(folder, case)

    def rerun(self, folder: Path) -> list[str]:
        return [*self.command, str(folder)]

    def _execute(self, folder: Path) -> Answer | None:
        """None if the program ended well."""
        with tempfile.TemporaryFile() as log:  # a pipe would be held open by the program's children
            try:
                child = subprocess.Popen(
                    [*self.command, str(folder)],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,
                )
            except OSError as error:
                mend = _START_MENDS.get(error.errno, "give the program and its arguments as separate words after --")
                raise PoolError(f"cannot run {self.command[0]}: {error.strerror}; {mend}") from None
            try:
                status = child.wait(self.timeout)
            except subprocess.TimeoutExpired:
                return Answer(trouble="timed_out", detail=f"no result in {self.timeout:g} seconds")
            finally:
                _end_group(child)
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL, 0))
            said = log.read().decode(errors="replace").strip()
        if status in (0, UNSUPPORTED_STATUS):
            return Answer(trouble="unsupported") if status else None
        ending = f"exit status {status}" if status > 0 else f"signal {-status} ({signal.strsignal(-status)})"
        return Answer(trouble="crashed", detail=f"{ending}\n{said}".strip())


def left_in(folder: Path, case: Case) -> Answer:
    """The results that a program wrote into a case folder."""
    names = ["y"] + ["indices"] * (case.plan.selects and (folder / "indices.npy").exists())
    try:
        return Answer({name: _result(folder, name, case) for name in names + ["dx"] * (case.dy is not None)})
    except PoolError as error:
        return Answer(trouble="crashed", detail=str(error).replace(f"{folder}{os.sep}", ""))


def _result(folder: Path, name: str, case: Case) -> Source:
    if not (folder / f"{name}.npy").is_file():
        raise PoolError(f"the program ended with status 0 but wrote no {name}.npy")
    stored = reading.open_tensor(str(folder / f"{name}.npy"))
    as_bits = name != "indices" and dtypes.is_opaque(case.x.dtype) and stored.array.dtype.str[1:] in ("V2", "u2")
    return stored.source(read_as=case.x.dtype if as_bits else None)


def _end_group(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()
    child.wait()
