"""The functions of poolcli.h as a subject, from source files or a shared library."""

import contextlib
import os
import struct
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.core.spelling import option
from poolcli.core.tasks import RESULTS
from poolcli.errors import PoolError
from poolcli.subjects.c_calls import FUNCTIONS, STRAYED, Call, Position, calls_of, positions_of
from poolcli.subjects.c_tracing import Answered, PlacedCall, TracedBuild
from poolcli.subjects.compiling import Build, is_compiled
from poolcli.subjects.settings import Settings
from poolcli.subjects.subject import (
    UNSUPPORTED_STATUS,
    Answer,
    Replay,
    Trace,
    Unreached,
    crashed,
    strayed,
)
from poolcli.subjects.worker import Failed, Worker
from poolcli.tensors.blocks import Source

_NUMBER, _TRIPLE = struct.Struct("<q"), struct.Struct("<3q")


class _Returned(NamedTuple):
    """What one call that did not decline gave. Calls with equal results share one tensor."""

    tensor: Source
    seconds: float
    poison: int


@contextlib.contextmanager
def opened_library(
    sources: Sequence[str], library: str | None, flags: Sequence[str], settings: Settings, replay: Replay
) -> Iterator["Library"]:
    """The subject in these source files, built with these -I and -D flags, or else the one in a shared library."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="poolcli-c-")))
        tracing = None
        if settings.traced and not all(map(is_compiled, sources)):
            tracing = TracedBuild(Build(folder / "traced", sources, flags, traced=True), settings)
            stack.callback(tracing.close)
        build = Build(folder / "judged", sources, flags)
        build.run()
        stack.callback(build.keep_coverage_data)
        command = [build.program, os.path.abspath(library)] if library else [build.program]
        subject = Library(command, [library] if library else sources, settings, replay, tracing)
        stack.callback(subject.restart)
        subject.require("y")
        if settings.backward:
            subject.require("dx")
        yield subject
        subject.finish()


class Library:
    stateless = False
    runtime = None

    def __init__(
        self, command: list[str], files: Sequence[str], settings: Settings, replay: Replay, tracing: TracedBuild | None
    ) -> None:
        self.files, self.replay, self.requested = files, replay, settings.requested
        self._command, self._settings, self._tracing = command, settings, tracing
        self._worker = Worker(settings.runner, command, self._refusal)
        self._has_crashed = False
        self._failure_at_exit: Answer | None = None
        self._results = self._start()
        self.has_backward = "dx" in self._results and settings.backward is not False

    def require(self, result: str) -> None:
        if result not in self._results:
            raise PoolError(
                f"{', '.join(self.files)} has no function {FUNCTIONS[result]}; "
                "define it as `poolcli header` declares it, not static, and with C linkage"
            )

    def answer(self, case: Case) -> Answer:
        if not self._worker.is_running:
            self._start()
        made: list[PlacedCall] = []
        answer = self._answer(case, made)
        has_crashed = answer.trouble in ("crashed", "timed_out")
        self._has_crashed |= has_crashed
        if self._tracing:
            self._tracing.follow(Answered(case, made, has_crashed, is_declined=not answer.tensors))
        return answer

    def restart(self) -> None:
        self._failure_at_exit = self._worker.stop() or self._failure_at_exit

    def finish(self) -> None:
        """A failure that came only as a worker ended belongs to no case, but the run must not pass."""
        self.restart()
        if self._failure_at_exit and not self._has_crashed:
            raise PoolError(f"this happened after the last case; fix it:\n{self._failure_at_exit.detail}")

    def trace(self, case: Case) -> Trace | None:
        return self._tracing.trace(case, self._results) if self._tracing else None

    def unreached(self) -> list[Unreached]:
        return self._tracing.unreached() if self._tracing else []

    @property
    def untraced(self) -> int:
        return self._tracing.untraced if self._tracing else 0

    def _start(self) -> list[str]:
        """Gives the results that it has functions for."""
        present = _TRIPLE.unpack(self._worker.start())
        return [name for name, is_there in zip(FUNCTIONS, present, strict=True) if is_there]

    def _refusal(self, failure: Answer) -> str:
        cause = str(self._worker.output).removeprefix(f"{self._command[-1]}: ") or failure.headline
        mend = f"it must be whole, and built for this machine or for the emulator that {option('run_with')} names"
        return f"cannot load {', '.join(self.files)}: {cause}; {mend}"

    def _answer(self, case: Case, made: list[PlacedCall]) -> Answer:
        """Adds each call to `made`."""
        positions, returned = positions_of(case), dict[str, list[_Returned]]()
        for call in calls_of(case, self._results):
            made.append((call, positions if call.is_judged else positions[:1]))
            try:
                results = self._call(*made[-1])
            except Failed as failure:
                return replace(failure.answer, tensors=_gathered(returned).tensors)
            if call.is_judged and results:
                returned[call.result] = results
            elif call.is_judged and call.result == "y":
                return Answer(trouble="unsupported")
        is_whole = case.dy is None or "dx" in returned
        return _gathered(returned) if is_whole else replace(_gathered(returned), trouble="unsupported")

    def _call(self, call: Call, positions: list[Position]) -> list[_Returned]:
        worker, function, plan = self._worker, call.function, call.case.plan
        reply = worker.call(function, call.request(positions, self._settings.align), self._settings.seconds)
        if _NUMBER.unpack_from(reply)[0] == STRAYED:
            worker.kill()
            number, offset, wrote = _TRIPLE.unpack_from(reply, _NUMBER.size)
            buffer, size = list(call.sizes.items())[number]
            report = worker.output.report
            raise Failed(strayed(function, buffer, size, offset, bool(wrote), report.text if report else ""))
        worker.raise_if_reported(function)

        shape, dtype = RESULTS[call.result].shape(plan), RESULTS[call.result].dtype(plan)
        results, at = list[_Returned](), _NUMBER.size
        for position in positions:
            status, nanoseconds, is_new = _TRIPLE.unpack_from(reply, at)
            at += _TRIPLE.size
            if status == UNSUPPORTED_STATUS:
                continue
            if status:
                raise Failed(crashed(f"{function} returned {status}", (function, status), str(worker.output)))
            tensor = Source(np.ndarray(shape, dtype, reply, at), dtype) if is_new else results[0].tensor
            if is_new:
                at += tensor.array.nbytes + -tensor.array.nbytes % _NUMBER.size
            results.append(_Returned(tensor, nanoseconds / 1e9, position.poison))
        return results


def _gathered(returned: dict[str, list[_Returned]]) -> Answer:
    """Each function's first result, and a repeat for each result that differs from that."""
    if not returned:
        return Answer()
    tensors = {name: results[0].tensor for name, results in returned.items()}
    repeats = tuple(
        Answer(tensors | {name: result.tensor}, poison=result.poison)
        for name, results in returned.items()
        for result in results
        if result.tensor is not tensors[name]
    )
    seconds = {name: min(result.seconds for result in results) for name, results in returned.items()}
    return Answer(tensors, seconds=seconds, poison=returned["y"][0].poison, repeats=repeats)
