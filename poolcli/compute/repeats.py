"""Resolves a call of the library once, however often it is repeated.

What holds for a call with some options, shapes, strides and types holds for every later call with the same ones. So
those only allocate their results and run a routine. Whatever is unusual about a call, such as a bad index, sends it
down the full path. No array is ever kept.
"""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from poolcli.compute import views
from poolcli.compute.engine import Job
from poolcli.core import dtypes, pieces
from poolcli.core.dtypes import Array
from poolcli.core.tasks import Routine, Task
from poolcli.errors import BuildError
from poolcli.tensors import memory


def _reader_of_settings() -> Callable[[bytes], object]:
    """os.environ takes as long to say that a name is not set as a small call takes to run its kernel."""
    if os.name != "posix":
        return lambda name: os.environ.get(name.decode())
    getenv = ctypes.PyDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    return getenv


_setting = _reader_of_settings()


class Repeat:
    """One call. Its inputs are those that `Backend.routine` and `Backend.unpooling_routine` name."""

    _routine: Routine | None = None
    is_known = False

    def learn(self, job: Job, task: Task, has_indices: bool, inputs: Sequence[Array]) -> None:
        """Takes note of a job that has been checked for these arrays, and finds its routine if it has one."""
        plan, dtype, per_cell = job.plan, job.plan.element.dtype, task in ("backward", "unpool")
        self.is_known = True
        if inputs[-1].dtype != dtype or inputs[0].dtype != (dtypes.INDEX if per_cell and has_indices else dtype):
            return
        is_dense = inputs[0].flags.c_contiguous and inputs[-1].flags.c_contiguous
        is_view = not is_dense and task == "forward" and views.as_stored(plan, inputs[0]) is not None
        if not ((is_dense or is_view) and pieces.is_one(plan, job.backend.budget(plan))):
            return
        self._shape, self._dtype = plan.input_shape if per_cell else plan.output_shape, dtype
        self._new = memory.allocator(self._shape, dtype)
        self._new_indices = memory.allocator(self._shape, dtypes.INDEX) if task == "indices" else None
        stored = views.in_other_layout(plan) if is_view else plan.unclamped if per_cell else plan
        try:
            if task == "unpool":
                routine = job.backend.unpooling_routine(plan)
            else:
                routine = job.backend.routine(stored, per_cell, has_indices)
        except BuildError:  # The full path reports it, or falls back to the reference.
            return
        self._routine = views.routine(job, routine) if routine and is_view else routine

    def run(self, inputs: Sequence[Array], out: Any) -> Any:
        """What the call returns, or None if it must take the full path."""
        routine = self._routine
        if routine is None or not (inputs[0].flags.aligned and inputs[-1].flags.aligned):
            return None
        if out is not None and not self._writes_into(out, inputs):
            return None
        result = self._new() if out is None else out
        try:
            if self._new_indices is None:
                return result if routine((*inputs, result)) else None
            indices = self._new_indices()
            return (result, indices) if routine((*inputs, result, indices)) else None
        except BuildError:
            return None

    def _writes_into(self, out: Any, inputs: Sequence[Array]) -> bool:
        fits = type(out) is np.ndarray and out.shape == self._shape and out.dtype == self._dtype and out.flags.carray
        return fits and not (np.may_share_memory(out, inputs[0]) or np.may_share_memory(out, inputs[-1]))


def find(*facts: Any) -> Repeat:
    """The record of the call that has these options, shapes, strides and types."""
    try:
        return _remembered(_setting(b"POOLCLI_DEVICE"), _setting(b"POOLCLI_KERNELS"), *facts)
    except TypeError:  # The full path says what is wrong with an option that cannot be hashed.
        return Repeat()


@lru_cache(maxsize=1024, typed=True)
def _remembered(*facts: Any) -> Repeat:
    return Repeat()


if hasattr(os, "register_at_fork"):  # The full path knows what works after a fork.
    os.register_at_fork(after_in_child=_remembered.cache_clear)
