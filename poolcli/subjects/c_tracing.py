"""A second build of someone's C, which tells what it did on a case. It steers the search, and is never judged."""

import struct
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.errors import PoolError
from poolcli.subjects import c_lines
from poolcli.subjects.c_calls import STRAYED, calls_of, positions_of
from poolcli.subjects.compiling import Build
from poolcli.subjects.settings import Settings
from poolcli.subjects.subject import Trace, Unreached
from poolcli.subjects.worker import Failed, Worker


class TracedBuild:
    def __init__(self, build: Build, settings: Settings) -> None:
        self._build, self._settings = build, settings
        self._blocks = build.folder / "blocks"  # trace.h describes this file.
        # Threads would make the order of the comparisons differ from run to run.
        environment = {"POOLCLI_BLOCKS": str(self._blocks), "OMP_NUM_THREADS": "1"}
        self._worker = Worker(settings.runner, [build.program], lambda failure: failure.detail, None, environment)
        self._thread = ThreadPoolExecutor(1)
        self._is_usable: Future[bool] | None = None
        self._has_traced = False

    def begin(self) -> Future[bool]:
        """Starts building in the background, unless that has been done."""
        self._is_usable = self._is_usable or self._thread.submit(self._prepare)
        return self._is_usable

    def trace(self, case: Case, results: Collection[str]) -> Trace | None:
        if not self.begin().result():
            return None
        edges, comparisons = set[int](), set[tuple[int, int, int]]()
        self._has_traced = True
        try:
            if not self._worker.is_running:
                self._worker.start()
            for call in calls_of(case, results):
                request = call.request(positions_of(case)[:1], self._settings.align)
                reply = self._worker.call(call.function, request, self._settings.seconds)
                kind, status, _, edge_count, *numbers = struct.unpack(f"<{len(reply) // 8}q", reply)
                if kind == STRAYED:
                    self._worker.kill()
                    return None
                edges.update(numbers[:edge_count])
                compared = numbers[edge_count:]
                comparisons.update(zip(compared[0::3], compared[1::3], compared[2::3], strict=True))
                if status and call.is_judged and call.result == "y":
                    break
        except (Failed, PoolError):
            return None
        return Trace(frozenset(edges), frozenset(comparisons))

    def unreached(self) -> list[Unreached]:
        if not self._has_traced:
            return []
        marks = np.fromfile(self._blocks, np.uint8)
        blocks = set((np.flatnonzero(marks) - len(marks) // 2).tolist())
        return c_lines.unreached(self._build, blocks)

    def close(self) -> None:
        self._build.cancel()
        self._thread.shutdown()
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
