"""Moves a job from the kernels for any shape to its own, once its time has paid for their build."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from poolcli.core.dtypes import Array
from poolcli.core.tasks import Routine
from poolcli.errors import BuildError

T = TypeVar("T")

_LAUNCH_SECONDS = 3e-6  # of each call, which no kernel can shorten


class Use:
    """How much longer a job must run before it gets kernels of its own."""

    def __init__(self, seconds_left: float) -> None:
        self.seconds_left, self._has_run = seconds_left, False

    def run(self, job: Callable[..., T], *arguments: Any) -> T:
        """`job` is first told whether to specialise. If that fails, it stays with the kernels that have worked."""
        if self.seconds_left <= 0:
            try:
                return job(True, *arguments)
            except BuildError:
                self.seconds_left = math.inf
        start = time.perf_counter()
        result = job(False, *arguments)
        seconds = time.perf_counter() - start
        if self._has_run:  # The first run may have waited for a build.
            self.seconds_left -= seconds - _LAUNCH_SECONDS
        self._has_run = True
        return result


class TieredRoutine:
    """`made` gives the routine of a tier, and is told whether to specialise."""

    def __init__(self, use: Use, made: Callable[[bool], Routine]) -> None:
        self._use, self._made, self._first_tier = use, made, made(False)
        self._second_tier: Routine | None = None

    def run(self, arrays: Sequence[Array]) -> bool:
        return self._second_tier(arrays) if self._second_tier else self._use.run(self._run_in_tier, arrays)

    def _run_in_tier(self, specialised: bool, arrays: Sequence[Array]) -> bool:
        if not specialised:
            return self._first_tier(arrays)
        routine = self._made(True)
        succeeded = routine(arrays)  # This builds it, and so may still fail.
        self._second_tier = routine
        return succeeded
