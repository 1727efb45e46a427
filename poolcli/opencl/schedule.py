"""The kernels of one job in the order in which they run, with their arguments but without any memory."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Slot:
    """Stands for memory among a kernel's arguments: the job's tensors are numbered first, then its scratch."""

    number: int


@dataclass(frozen=True)
class Step:
    """One run of a kernel. Its first argument is made of `numbers`, as plan.cl's Numbers."""

    source: str
    kernel: str
    items: int
    group: int
    numbers: tuple[int, ...]
    arguments: tuple[Any, ...]  # each a Slot, a value, or None
    divisible: bool = False  # any smaller number of items does the same work, to the same bits

    def first_argument(self, items: int, lead: int = 0) -> bytes:
        """For so many items, of which the first does `lead` 256ths more work than each of the others."""
        return np.array([*self.numbers, items, lead], np.int64).tobytes()


@dataclass(frozen=True)
class Schedule:
    steps: tuple[Step, ...]
    scratch: tuple[int, ...] = ()  # sizes in bytes
    flags: bool = False  # The last slot is an int that starts as 0, and that a kernel may set.

    @cached_property
    def kernels(self) -> list[str]:
        return list(dict.fromkeys(step.kernel for step in self.steps))
