"""The kernels of one job in the order in which they run, with their arguments but without any memory."""

import math
import struct
from typing import Any, NamedTuple

BYTES_A_SECOND = 40e9  # that one core reads or writes beyond its own caches


class Slot(NamedTuple):
    """Stands for memory among a kernel's arguments: the job's tensors are numbered first, then its scratch."""

    number: int


class Step(NamedTuple):
    """One run of a kernel. Its first argument is made of `numbers`, as plan.cl's Numbers."""

    source: str
    kernel: str
    items: int
    group: int
    numbers: tuple[int, ...]
    arguments: tuple[Any, ...]  # each a Slot, a value, or None
    divisible: bool = False  # any smaller number of items does the same work, to the same bits
    seconds: float = math.inf  # a guess of its time on one core
    is_for_any_shape: bool = False

    def grid(self, workers: int) -> int:
        """The size of a launch, in whole groups."""
        return -(-workers // self.group) * self.group

    def first_argument(self, items: int, first_worker: int = 0, claims: int = 0) -> bytes:
        """The last three are described in cpu_items.cl."""
        return struct.pack(f"{len(self.numbers) + 3}q", *self.numbers, items, first_worker, claims)


class Schedule(NamedTuple):
    steps: tuple[Step, ...]
    scratch: tuple[int, ...] = ()  # sizes in bytes
    flags: bool = False  # The last slot is an int that starts as 0, and that a kernel may set.

    @property
    def kernels(self) -> list[str]:
        return list(dict.fromkeys(step.kernel for step in self.steps))
