"""Tests any executable through case folders."""

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from poolcli import dtypes
from poolcli.engine import Gradient
from poolcli.errors import PoolError
from poolcli.files import reading, writing
from poolcli.oracle.check import Report, verdict
from poolcli.oracle.folders import write_case
from poolcli.oracle.generate import Recipe, Trial
from poolcli.oracle.judge import Judge, Tolerance
from poolcli.oracle.shrink import Shrinker
from poolcli.tensors import Source

OUTCOMES = ("passed", "wrong", "crashed", "timed_out", "unsupported")
UNSUPPORTED_STATUS = 77
_MAX_TIMEOUTS = 5  # after which a run stops
_SHRINK_RUNS = {"wrong": 400, "crashed": 400, "timed_out": 6}
_LOG_TAIL = 2000
_START_MENDS: dict[int | None, str] = {
    errno.ENOEXEC: "start a script with a #! line, or name its interpreter first",
    errno.EACCES: "make it executable, or name its interpreter first",
}


@dataclass(frozen=True)
class Outcome:
    kind: str
    detail: str = ""
    report: Report | None = None

    @property
    def failed(self) -> bool:
        return self.kind in _SHRINK_RUNS


@dataclass(frozen=True)
class Finding:
    """The first failure, shrunk and saved."""

    number: int
    original_shape: tuple[int, ...]
    trial: Trial
    outcome: Outcome
    folder: Path


@dataclass(frozen=True)
class Program:
    command: Sequence[str]
    timeout: float
    tolerance: Tolerance = field(default_factory=Tolerance)

    def run(self, trial: Trial, name: str, explain: bool = False, keep_in: Path | None = None) -> Outcome:
        """Runs one case in a new folder. One that is kept also gets the answers."""
        with tempfile.TemporaryDirectory(prefix="poolcli-case-", ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch)
            write_case(folder, name, trial, answers=False)
            outcome = self._execute(folder) or self._judge(trial, folder, explain)
            if keep_in is not None:
                with writing.naming_failures(keep_in):
                    shutil.rmtree(keep_in, ignore_errors=True)
                    shutil.copytree(folder, keep_in, symlinks=True)
                write_case(keep_in, name, trial, answers=True)
        return outcome

    def _execute(self, folder: Path) -> Outcome | None:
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
                return Outcome("timed_out", f"no result in {self.timeout:g} seconds")
            finally:
                _end_group(child)
            log.seek(max(log.seek(0, os.SEEK_END) - _LOG_TAIL, 0))
            said = log.read().decode(errors="replace").strip()
        if status in (0, UNSUPPORTED_STATUS):
            return Outcome("unsupported") if status else None
        ending = f"exit status {status}" if status > 0 else f"signal {-status} ({signal.strsignal(-status)})"
        return Outcome("crashed", f"{ending}\n{said}".strip())

    def _judge(self, trial: Trial, folder: Path, explain: bool) -> Outcome:
        names = ["y"] + ["indices"] * (trial.plan.selects and (folder / "indices.npy").exists())
        names += ["dx"] * (trial.dy is not None)
        try:
            claims = {name: _result(folder, name, trial) for name in names}
            gradient = Gradient(None if trial.dy is None else Source.of(trial.dy, "dy"))
            report = verdict(
                Judge(Source.of(trial.x, "x"), claims, gradient, self.tolerance), trial.op, explain=explain
            )
        except PoolError as error:
            return Outcome("crashed", str(error).replace(f"{folder}{os.sep}", ""))
        problems = ", ".join(f"{m.wrong} of {m.total} elements of {m.tensor} differ" for m in report.mismatches)
        return Outcome("passed" if report else "wrong", problems, report)


def fuzz(
    program: Program, recipe: Recipe, count: int, fail_fast: bool, progress: Callable[[int], None]
) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for number in range(count):
        outcomes.append(program.run(recipe.trial(number), case_name(number)))
        progress(1)
        timeouts = sum(outcome.kind == "timed_out" for outcome in outcomes)
        if timeouts >= _MAX_TIMEOUTS or (fail_fast and outcomes[-1].failed):
            break
    return outcomes


def shrink_first_failure(program: Program, recipe: Recipe, outcomes: list[Outcome], folder: Path) -> Finding | None:
    number = next((number for number, outcome in enumerate(outcomes) if outcome.failed), None)
    if number is None:
        return None
    original, first, name = recipe.trial(number), outcomes[number], case_name(number)
    shrinker = Shrinker(recipe, lambda trial: program.run(trial, name).kind == first.kind, _SHRINK_RUNS[first.kind])
    trial = shrinker.shrink(original)
    outcome = program.run(trial, name, explain=True, keep_in=folder)
    if outcome.report is not None and len(outcome.report.explanations) > 1:
        outcome = replace(outcome, report=_confirmed(outcome.report, program.run(original, name, explain=True).report))
    if not outcome.failed:
        outcome = Outcome(
            first.kind, f"{first.detail}\nThe saved case passed when run again: the fault comes and goes."
        )
    return Finding(number, original.x.shape, trial, outcome, folder)


def _confirmed(shrunk: Report, original: Report | None) -> Report:
    """A tiny case fits some explanations by chance; the true one fits the original case too."""
    causes = {one.cause for one in original.explanations} if original is not None else set()
    return replace(
        shrunk, explanations=[one for one in shrunk.explanations if one.cause in causes] or shrunk.explanations
    )


def case_name(number: int) -> str:
    return f"case-{number:04d}"


def _result(folder: Path, name: str, trial: Trial) -> Source:
    if not (folder / f"{name}.npy").is_file():
        raise PoolError(f"the program ended with status 0 but wrote no {name}.npy")
    stored = reading.open_tensor(str(folder / f"{name}.npy"))
    as_bfloat16 = name != "indices" and trial.x.dtype == dtypes.BFLOAT16 and stored.array.dtype.str[1:] in ("V2", "u2")
    return stored.source(read_as=dtypes.BFLOAT16 if as_bfloat16 else None)


def _end_group(child: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        if hasattr(os, "killpg"):
            os.killpg(child.pid, signal.SIGKILL)
        child.kill()
    child.wait()
