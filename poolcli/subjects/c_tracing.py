"""A second build of someone's C, which tells what it did on a case. It steers the search, and is never judged.

It also repeats the calls of the judged build, to learn which lines they run. That is about twenty times as slow, so a
large case is repeated only if it crashed, or if its trace is asked for. All this work is done in one background thread,
in order, while the case is being judged.
"""

import struct
from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.errors import PoolError
from poolcli.subjects import c_lines
from poolcli.subjects.c_calls import STRAYED, Call, Position, calls_of, positions_of
from poolcli.subjects.compiling import Build
from poolcli.subjects.settings import Settings
from poolcli.subjects.subject import LinesUnknown, Trace, Unreached
from poolcli.subjects.worker import Failed, Worker

_MOST_REPEATED_WORK = 2**16  # cells and taps, which take a few milliseconds

PlacedCall: TypeAlias = tuple[Call, list[Position]]


class Answered(NamedTuple):
    """The calls that the judged build made for a case."""

    case: Case
    calls: Sequence[PlacedCall]
    has_crashed: bool  # or hung, in the last call
    is_declined: bool


class TracedBuild:
    def __init__(self, build: Build, settings: Settings) -> None:
        self._build, self._settings = build, settings
        self._blocks = build.folder / "blocks"  # trace.h describes this file.
        # Threads would make the order of the comparisons differ from run to run.
        environment = {"POOLCLI_BLOCKS": str(self._blocks), "OMP_NUM_THREADS": "1"}
        self._worker = Worker(settings.runner, [build.program], lambda failure: failure.detail, None, environment)
        self._thread = ThreadPoolExecutor(1)
        self._is_usable = self._thread.submit(self._prepare)
        self._repeating: Future[None] | None = None
        self._last: Answered | None = None
        self._is_last_repeated = self._missed_lines = False
        self.untraced = 0  # cases that were not repeated

    def follow(self, answered: Answered) -> None:
        """Takes each case that the judged build has answered."""
        self._last = answered
        self._is_last_repeated = False
        self.untraced += 1
        if answered.has_crashed or answered.is_declined or answered.case.work <= _MOST_REPEATED_WORK:
            self._repeat(answered)

    def trace(self, case: Case, results: Collection[str]) -> Trace | None:
        if self._last and self._last.case is case:
            if not self._is_last_repeated:
                self._repeat(self._last)
            if self._last.has_crashed:
                return None
        return self._thread.submit(self._trace, case, results).result()

    def unreached(self) -> list[Unreached]:
        if self._repeating:
            self._repeating.result()
        if not self._is_usable.result():
            raise LinesUnknown("your code cannot be built or loaded with -O0 -fsanitize-coverage")
        if self._missed_lines:
            raise LinesUnknown("the build with -O0 -fsanitize-coverage crashed or ran out of time on a case")
        marks = np.fromfile(self._blocks, np.uint8)
        blocks = set((np.flatnonzero(marks) - len(marks) // 2).tolist())
        return c_lines.unreached(self._build, blocks)

    def close(self) -> None:
        self._missed_lines = True  # This ends the marking.
        self._build.cancel()
        self._worker.interrupt()
        self._thread.shutdown(cancel_futures=True)
        self._worker.kill()

    def _prepare(self) -> bool:
        """Code that cannot be built or loaded in this way is tested without feedback."""
        try:
            self._build.run()
            with open(self._blocks, "wb") as marks:  # No block is further from the middle than the program is long.
                marks.truncate(2 * Path(self._build.program).stat().st_size)
            self._worker.start()
        except PoolError:
            return False
        return True

    def _repeat(self, answered: Answered) -> None:
        if self._repeating:  # Cases can be large, so they must not pile up.
            self._repeating.result()
        self._repeating = self._thread.submit(self._mark, answered)
        self._is_last_repeated = True
        self.untraced -= 1

    def _mark(self, answered: Answered) -> None:
        for number, (call, positions) in enumerate(answered.calls, 1):
            if not self._missed_lines and self._call(call, positions, wants_trace=False) is None:
                self._missed_lines |= not (answered.has_crashed and number == len(answered.calls))

    def _trace(self, case: Case, results: Collection[str]) -> Trace | None:
        edges, comparisons = set[int](), set[tuple[int, int, int]]()
        for call in calls_of(case, results):
            if (reply := self._call(call, positions_of(case)[:1], wants_trace=True)) is None:
                return None
            status, _, edge_count, *numbers = reply
            edges.update(numbers[:edge_count])
            compared = numbers[edge_count:]
            comparisons.update(zip(compared[0::3], compared[1::3], compared[2::3], strict=True))
            if status and call.is_judged and call.result == "y":
                break
        return Trace(frozenset(edges), frozenset(comparisons))

    def _call(self, call: Call, positions: list[Position], wants_trace: bool) -> list[int] | None:
        """The numbers of the reply, or None if the function did not return."""
        if not self._is_usable.result():
            return None
        try:
            if not self._worker.is_running:
                self._worker.start()
            request = call.request(positions, self._settings.align, wants_trace)
            reply = self._worker.call(call.function, request, self._settings.seconds)
        except (Failed, PoolError):
            return None
        kind, *numbers = struct.unpack(f"<{len(reply) // 8}q", reply)
        if kind == STRAYED:
            self._worker.kill()
            return None
        return numbers
