"""Finds the store that wrote a wrong element, or a byte of a margin.

A second worker of the judged program repeats the calls, with a watchpoint on those bytes (watch.h). Its stack counts
only if the repetition ends as the judged call did: with the same bits in the element, or with the same stray write.
"""

import contextlib
import os
from collections.abc import Iterator, Sequence
from operator import attrgetter
from typing import TypeAlias

from poolcli.errors import PoolError
from poolcli.subjects.c_calls import HEAP, RESULT, UNWATCHED, PlacedCall, Watched
from poolcli.subjects.c_replies import Returned, Stray, Strayed, called
from poolcli.subjects.settings import Settings
from poolcli.subjects.subject import RawFrame
from poolcli.subjects.worker import Failed, Worker

RawStack: TypeAlias = tuple[RawFrame, ...]

# These make glibc's memset and memcpy use plain stores. x86's `rep` would take a step for each byte, and qemu gives a
# wrong program counter for a fault in AArch64's `dc zva`, which the memset for that processor does without.
_PLAIN_STORES = (
    *(f"glibc.cpu.x86_rep_{name}_threshold={2**31 - 1}" for name in ("stosb", "movsb")),
    "glibc.cpu.name=kunpeng920",
)


class StoreFinder:
    """Its worker starts when it is first needed."""

    def __init__(self, command: Sequence[str], settings: Settings) -> None:
        self._settings = settings
        tunables = ":".join(filter(None, [os.environ.get("GLIBC_TUNABLES"), *_PLAIN_STORES]))
        self._worker = Worker(settings.runner, command, attrgetter("detail"), None, {"GLIBC_TUNABLES": tunables})

    def to_element(
        self, calls: Sequence[PlacedCall], name: str, index: int, results: Sequence[Returned], most_stores: int
    ) -> Iterator[RawStack]:
        """A stack for each value that the element has among the `results` of the judged call for that tensor."""
        if not results or not 0 <= index < results[0].tensor.array.size:
            return
        last = next(number for number, (call, _) in enumerate(calls) if call.is_judged and call.result == name)
        for result in {_bits(result, index): result for result in reversed(results)}.values():
            yield self._to_element(calls[: last + 1], index, result, most_stores)

    def to_margin(self, calls: Sequence[PlacedCall], stray: Stray) -> RawStack:
        """For a write that was noticed only after it had happened, in the last of the calls."""
        placements = range(len(calls[-1][1]) if stray.buffer == RESULT else 1)
        for placement in placements:
            self.close()  # A heap block must be allocated anew to be watched.
            try:
                self._repeat(calls, Watched(stray.buffer, stray.offset, 1, placement, stray.size))
            except Strayed as failure:
                if failure.stray == stray and failure.answer.raw_stack:
                    return failure.answer.raw_stack
            except (Failed, PoolError):
                break
        return ()

    def close(self) -> None:
        self._worker.kill()

    def _to_element(self, calls: Sequence[PlacedCall], index: int, judged: Returned, most_stores: int) -> RawStack:
        bits = _bits(judged, index)
        with contextlib.suppress(Failed, PoolError):
            watched = Watched(RESULT, index * len(bits), len(bits), judged.placement, most_stores=most_stores)
            results = self._repeat(calls, watched)
            if any(result.placement == judged.placement and _bits(result, index) == bits for result in results):
                return self._worker.output.raw_stack
        return ()

    def _repeat(self, calls: Sequence[PlacedCall], watched: Watched) -> list[Returned]:
        """Gives the results of the last call."""
        if not self._worker.is_running:
            self._worker.start()
        for call, positions in calls[:-1]:  # One of these may allocate the block.
            called(self._worker, call, positions, self._settings, watched if watched.buffer == HEAP else UNWATCHED)
        return called(self._worker, *calls[-1], self._settings, watched)


def _bits(result: Returned, index: int) -> bytes:
    return result.tensor.array.reshape(-1)[index : index + 1].tobytes()
