"""Transfers by way of pinned memory, which a GPU reads and writes several times as fast as ordinary pages."""

from collections.abc import Iterator
from typing import cast

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.opencl.device.driver import cl

_SLOTS = 2  # the host copies one while the device transfers the other
_SLOT_BYTES = 2**22


class Staging:
    """Arrays are flat bytes."""

    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue, both_ways = queue, cast(cl.map_flags, cl.map_flags.READ | cl.map_flags.WRITE)
        self._pinned = cl.Buffer(queue.context, cl.mem_flags.ALLOC_HOST_PTR, _SLOTS * _SLOT_BYTES)
        self._slots = cl.enqueue_map_buffer(
            queue, self._pinned, both_ways, 0, (_SLOTS, _SLOT_BYTES), np.dtype(np.uint8)
        )[0]

    def upload(self, buffer: cl.Buffer, array: Array) -> None:
        transfers: list[cl.Event] = []
        for start, part, slot in self._parts(array):
            if len(transfers) == _SLOTS:
                transfers.pop(0).wait()
            slot[...] = part
            transfers.append(cl.enqueue_copy(self._queue, buffer, slot, dst_offset=start, is_blocking=False))
            self._queue.flush()
        cl.wait_for_events(transfers)

    def download(self, array: Array, buffer: cl.Buffer) -> None:
        transfers: list[tuple[cl.Event, Array, Array]] = []
        for start, part, slot in self._parts(array):
            if len(transfers) == _SLOTS:
                _collect(*transfers.pop(0))
            transfers.append(
                (cl.enqueue_copy(self._queue, slot, buffer, src_offset=start, is_blocking=False), part, slot)
            )
            self._queue.flush()
        for transfer in transfers:
            _collect(*transfer)

    def _parts(self, array: Array) -> Iterator[tuple[int, Array, Array]]:
        for number, start in enumerate(range(0, array.size, _SLOT_BYTES)):
            part = array[start : start + _SLOT_BYTES]
            yield start, part, self._slots[number % _SLOTS, : part.size]


def _collect(transfer: cl.Event, part: Array, slot: Array) -> None:
    transfer.wait()
    part[...] = slot
