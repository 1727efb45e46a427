"""Resolves a call of the library once, however often it is repeated.

The first call with some options, shapes, strides and types takes the full path, which checks them all. What it
found holds for every later call with the same ones, so those only allocate their results and run a routine. Whatever
is unusual about a later call, such as a bad index, sends it down the full path again. No array is ever kept.
"""

import math
import os
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from poolcli.compute import views
from poolcli.compute.engine import Job
from poolcli.core import dtypes, pieces, subnormals
from poolcli.core.dtypes import Array
from poolcli.core.tasks import Routine
from poolcli.tensors import memory

# os.environ takes as long to say that a name is not set as a small call takes to run its kernel.
_setting = os.environ._data.get  # type: ignore[attr-defined]
_DEVICE, _KERNELS = map(os.environ.encodekey, ("POOLCLI_DEVICE", "POOLCLI_KERNELS"))


class Repeat:
    """One call. Its inputs are x in forward; in backward they are the indices or else x, and dy."""

    def __init__(self) -> None:
        self._job: Job | None = None
        self._routine: Routine | None = None
        self._calls = 1
        self._renew_at = math.inf  # the call at which the backend has another routine

    def learn(self, job: Job, backward: bool, has_indices: bool, inputs: Sequence[Array]) -> None:
        """Takes note of a job that the full path has just run on these arrays."""
        plan, dtype = job.plan, job.plan.element.dtype
        types = [dtypes.INDEX if backward and has_indices else dtype, dtype]
        if self._job or any(array.dtype != wanted for array, wanted in zip(inputs, types, strict=False)):
            return
        self._is_view = not (backward or has_indices) and views.as_stored(plan, inputs[0]) is not None
        is_dense = self._is_view or all(array.flags.c_contiguous for array in inputs)
        if is_dense and pieces.is_one(plan, job.backend.budget(plan)):
            self._backward, self._has_indices = backward, has_indices
            self._shape, self._dtype = plan.input_shape if backward else plan.output_shape, dtype
            self._new = memory.allocator(self._shape, dtype)
            self._new_indices = memory.allocator(self._shape, dtypes.INDEX) if has_indices and not backward else None
            self._job, self._renew_at = job, 2

    def run(self, inputs: Sequence[Array], out: Any) -> Any:
        """What the call returns, or None if it must take the full path."""
        self._calls += 1
        if self._calls >= self._renew_at:
            self._renew_routine()
        routine = self._routine
        if routine is None or not (inputs[0].flags.aligned and inputs[-1].flags.aligned):
            return None
        if out is not None and not self._writes_into(out, inputs):
            return None
        result = self._new() if out is None else out
        if self._new_indices is None:
            return result if routine((*inputs, result)) else None
        indices = self._new_indices()
        return (result, indices) if routine((*inputs, result, indices)) else None

    @subnormals.kept()
    def _renew_routine(self) -> None:
        job = self._job
        assert job is not None
        plan = views.in_other_layout(job.plan) if self._is_view else job.plan
        routine, renew_at = job.backend.routine(
            plan.unclamped if self._backward else plan, self._backward, self._has_indices, self._calls
        )
        self._routine = views.routine(job, routine) if routine and self._is_view else routine
        self._renew_at = renew_at

    def _writes_into(self, out: Any, inputs: Sequence[Array]) -> bool:
        fits = type(out) is np.ndarray and out.shape == self._shape and out.dtype == self._dtype and out.flags.carray
        return fits and not (np.may_share_memory(out, inputs[0]) or np.may_share_memory(out, inputs[-1]))


def find(*facts: Any) -> Repeat:
    """The record of the call that has these options, shapes, strides and types."""
    try:
        return _remembered(_setting(_DEVICE), _setting(_KERNELS), *facts)
    except TypeError:  # The full path says what is wrong with an option that cannot be hashed.
        return Repeat()


@lru_cache(maxsize=1024, typed=True)
def _remembered(*facts: Any) -> Repeat:
    return Repeat()


if hasattr(os, "register_at_fork"):  # The full path knows what works after a fork.
    os.register_at_fork(after_in_child=_remembered.cache_clear)
