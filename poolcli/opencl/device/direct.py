"""Runs a schedule on PoCL's CPU devices, in a few microseconds beside the kernels' own time.

PoCL's usual device hands each kernel to a pool of sleeping threads, and the caller sleeps in turn. That takes as long
as pooling a megabyte. Its `basic` device runs a kernel in the calling thread. Both take the addresses of host arrays as
they are, so they can work on one job together.

A quick step stays in the calling thread, and a long one on the pool. One in between is launched on both, and they claim
its stretches one by one (cpu_items.cl). If the pool wakes too late to get any, the caller does not wait for it. Whoever
runs it, a step gives the same bits.

Nothing of a call is kept. Every address is set again before each launch.
"""

import ctypes
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.opencl.device import pocl
from poolcli.opencl.device.driver import cl
from poolcli.opencl.device.runtime import Runtime
from poolcli.opencl.device.stack import this_thread
from poolcli.opencl.schedule import Schedule, Slot, Step
from poolcli.tensors import memory

_MOST_SECONDS = 0.02  # A kernel in the calling thread holds Python's lock, so other threads wait for it.
_SHARE_SECONDS = 8e-6  # of work for each thread, below which launching on both devices costs more than it saves
_STRETCHES = 6  # for each thread, so that all end at about the same time
_UNSET, _NULL = bytes(4), bytes(ctypes.sizeof(ctypes.c_void_p))
_BYTE = np.dtype(np.uint8)

Pointers: TypeAlias = Sequence[Any]  # of pyopencl.SVM
Runner: TypeAlias = Callable[[Pointers], None]


class DirectRun:
    def __init__(self, runtime: Runtime, schedule: Schedule) -> None:
        self._runtime, self._schedule = runtime, schedule
        self._runners: dict[bool, list[Runner]] = {}  # by whether the calling thread can run kernels
        self._new_scratch = [memory.allocator((size,), _BYTE) for size in schedule.scratch]

    def run(self, arrays: Sequence[Array]) -> bool:
        """Takes the schedule's tensors, contiguous and aligned. Says whether the flag stayed 0."""
        runtime = self._runtime
        if self._new_scratch:
            arrays = [*arrays, *(new() for new in self._new_scratch)]
        try:
            pointers: Pointers = [*map(cl.SVM, arrays), runtime.flag_pointer]
        except (ValueError, BufferError):  # pyopencl takes no array that is read-only, and none of bfloat16.
            pointers = [*map(_pointer_to_bytes, arrays), runtime.flag_pointer]
        with runtime.lock:
            runtime.flag[:] = _UNSET
            try:
                runners = self._runners.get(this_thread.can_run_kernels) or self._find_runners(pointers)
                start = time.perf_counter() if runtime.is_profiled else 0
                for runner in runners:
                    runner(pointers)
                if start:
                    runtime.kernel_seconds += time.perf_counter() - start
            except BaseException as error:
                runtime.abandon(error)
                raise
            return runtime.flag == _UNSET

    def _find_runners(self, pointers: Pointers) -> list[Runner]:
        pool, can_run = self._runtime, this_thread.can_run_kernels
        caller = pool.in_calling_thread if can_run else None
        self._runners[can_run] = runners = [_runner(pool, caller, step, pointers) for step in self._schedule.steps]
        return runners


def _runner(pool: Runtime, caller: Runtime | None, step: Step, pointers: Pointers) -> Runner:
    if caller:
        is_short = step.seconds <= _MOST_SECONDS
        threads = int(min(pool.limits.units, step.items, step.seconds / _SHARE_SECONDS))
        is_shared = is_short and threads > 1 and step.divisible
        # A helper that nobody waits for must not be compiling as the process ends. Nor should a later size wait.
        if is_shared or (step.divisible and step.is_for_any_shape):
            _compile_for_both(pool, caller, step, pointers)
        if is_shared:
            return _Shared(pool, caller, step, threads).run
        if is_short and threads < 2:
            count = 1 if step.divisible else step.items
            return _Launch(caller, step, count, count).run
    return _Launch(pool, step, step.items, step.items).run


def _compile_for_both(pool: Runtime, caller: Runtime, step: Step, pointers: Pointers) -> None:
    """PoCL compiles as it first launches a kernel. These launches find their only stretch claimed, and do nothing."""
    if any(each.direct_kernel(step.source, step.kernel).values is None for each in (pool, caller)):
        claims = (ctypes.c_int32 * 3)(1)
        on_pool, on_caller = (_Launch(each, step, 1, 1, 0, ctypes.addressof(claims)) for each in (pool, caller))
        compiling = on_pool.start(pointers)
        on_caller.run(pointers)
        compiling.wait()
        pool.helpers()


def _pointer_to_bytes(array: Array) -> Any:
    return cl.SVM(np.ctypeslib.as_array((ctypes.c_uint8 * array.nbytes).from_address(array.ctypes.data)))


class _Launch:
    """A step on one device, whose work is divided into `items`, with so many `workers`."""

    def __init__(
        self, runtime: Runtime, step: Step, items: int, workers: int, first_worker: int = 0, claims: int = 0
    ) -> None:
        grid = step.grid(workers)
        self._kernel = runtime.direct_kernel(step.source, step.kernel, grid)
        self._slots: list[tuple[int, int]] = []
        self._values = [(0, step.first_argument(items, first_worker, claims))]
        for position, argument in enumerate(step.arguments, 1):
            if isinstance(argument, Slot):
                self._slots.append((position, argument.number))
            else:
                self._values.append((position, _NULL if argument is None else argument.tobytes()))
        self._set_argument = self._kernel.handle.set_arg
        self._command = (runtime.queue, self._kernel.handle, (grid,), (step.group,))

    def start(self, pointers: Pointers) -> cl.Event:
        if self._kernel.values is not self._values:
            self._kernel.set_values(self._values)
        for position, slot in self._slots:
            self._set_argument(position, pointers[slot])
        return cl.enqueue_nd_range_kernel(*self._command)

    def run(self, pointers: Pointers) -> None:
        if self._kernel.values is None:
            with pocl.uninterrupted():
                self.start(pointers).wait()
        else:
            self.start(pointers).wait()


class _Shared:
    def __init__(self, pool: Runtime, caller: Runtime, step: Step, threads: int) -> None:
        self._helpers, self._helper_count = pool.helpers(), threads - 1
        self._items = min(step.items, _STRETCHES * threads)
        self._own = _Launch(caller, step, self._items, 1, 0, self._helpers.claims)
        self._others = _Launch(pool, step, self._items, threads - 1, 1, self._helpers.claims)
        self._new_alone = partial(_Launch, caller, step, 1, 1)

    def run(self, pointers: Pointers) -> None:
        if self._helpers.begin(partial(self._others.start, pointers), self._helper_count):
            self._own.run(pointers)
            self._helpers.end(self._items)
        else:
            self._new_alone().run(pointers)
