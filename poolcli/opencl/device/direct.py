"""Runs a repeated schedule on PoCL's CPU devices, in a few microseconds beside the kernels' own time.

PoCL's usual device hands each kernel to a pool of sleeping threads, and the caller sleeps in turn. That takes as long
as pooling a megabyte, and the system often wakes two of the threads on one core. Its `basic` device runs a kernel in
the calling thread. Both take the addresses of host arrays as they are, so they can work on one job together.

So each step is timed once. A quick one stays in the calling thread, and a long one on the pool. One in between is
shared: with two cores it becomes two work items, of which the pool gets the second and the caller runs the first, made
larger by the time that the pool needs to wake. Whoever runs it, a step gives the same bits.

Nothing of a call is kept. Every address is set again before each launch.
"""

import ctypes
import os
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.opencl.device.driver import cl
from poolcli.opencl.device.runtime import Runtime
from poolcli.opencl.device.stack import this_thread
from poolcli.opencl.schedule import Schedule, Slot, Step
from poolcli.tensors import memory

_MOST_SECONDS = 0.02  # A kernel in the calling thread holds Python's lock, so other threads wait for it.
_WAKE_SECONDS = 12e-6  # until a thread of the pool has begun
_WAKE_SECONDS_PER_THREAD = 1.5e-6  # PoCL wakes them all, whatever the work
_LEAST_SHARE = 1.5  # times that delay, for a share to be worth a thread
_BYTES_A_SECOND = 30e9  # The timed runs find their data in the core's own cache, and later ones may not.
_SPIN_SECONDS = 300e-6
_RUNNING = cl.command_execution_status.RUNNING
_TIMED_RUNS = 6
_UNSET = bytes(4)
_BYTE = np.dtype(np.uint8)

Pointers: TypeAlias = Sequence[Any]  # of pyopencl.SVM
Runner: TypeAlias = Callable[[Pointers], None]


class DirectRun:
    """`is_quick` says that no step can take long, so that none has to be built for the pool to find that out."""

    def __init__(self, runtime: Runtime, schedule: Schedule, is_quick: bool) -> None:
        self._runtime, self._schedule, self._is_quick = runtime, schedule, is_quick
        self._runners: dict[bool, list[Runner]] = {}  # by whether the calling thread can run kernels
        self._new_scratch = [memory.allocator((size,), _BYTE) for size in schedule.scratch]
        self._flag = bytearray(_UNSET)
        self._flag_pointer = cl.SVM(np.frombuffer(self._flag, np.int32))

    def run(self, arrays: Sequence[Array]) -> bool:
        """Takes the schedule's tensors, contiguous and aligned. Says whether the flag stayed 0."""
        runtime = self._runtime
        if self._new_scratch:
            arrays = [*arrays, *(new() for new in self._new_scratch)]
        try:
            pointers: Pointers = [*map(cl.SVM, arrays), self._flag_pointer]
        except (ValueError, BufferError):  # pyopencl takes no array that is read-only, and none of bfloat16.
            pointers = [*map(_pointer_to_bytes, arrays), self._flag_pointer]
        with runtime.lock:
            self._flag[:] = _UNSET
            try:
                runners = self._runners.get(this_thread.can_run_kernels)
                if runners and not runtime.is_profiled:
                    for runner in runners:
                        runner(pointers)
                else:
                    self._run_slowly(pointers)
            except BaseException as error:
                runtime.abandon(error)
                raise
            return self._flag == _UNSET

    def _run_slowly(self, pointers: Pointers) -> None:
        """The first run, which builds the steps and finds who runs them, or one that is profiled."""
        can_run = this_thread.can_run_kernels
        if can_run not in self._runners:
            caller = self._runtime.in_calling_thread if can_run else None
            self._runners[can_run] = [self._best_runner(step, caller, pointers) for step in self._schedule.steps]
        start = time.perf_counter()
        for runner in self._runners[can_run]:
            runner(pointers)
        self._runtime.kernel_seconds += time.perf_counter() - start

    def _best_runner(self, step: Step, caller: Runtime | None, pointers: Pointers) -> Runner:
        """Timing runs the step, so the next one finds what it leaves. A step may run any number of times."""
        pool = self._runtime
        cores = min(pool.limits.units, step.items)
        if caller is None or not self._is_quick:
            on_pool = _Launch(pool, step, step.items)
            if caller is None or on_pool.seconds(pointers) * cores > _MOST_SECONDS:
                return on_pool.run
        alone = _Launch(caller, step, 1 if step.divisible else step.items)
        size = sum(pointers[each.number].size for each in step.arguments if isinstance(each, Slot))
        seconds = max(alone.seconds(pointers), size / _BYTES_A_SECOND)
        wake = _WAKE_SECONDS + _WAKE_SECONDS_PER_THREAD * pool.limits.units
        threads = min(cores, int(seconds / (_LEAST_SHARE * wake)))
        if threads < 2:
            return alone.run
        if not step.divisible:
            return _Launch(pool, step, step.items).run
        lead = round(256 * wake * threads / (seconds - wake))
        own, others = range(1), range(1, threads)
        return _Shared(_Launch(caller, step, threads, own, lead), _Launch(pool, step, threads, others, lead)).run


def _pointer_to_bytes(array: Array) -> Any:
    return cl.SVM(np.ctypeslib.as_array((ctypes.c_uint8 * array.nbytes).from_address(array.ctypes.data)))


class _Launch:
    """The `part` of a step's items that one device runs. It has its own kernel object, which keeps all values set."""

    def __init__(self, runtime: Runtime, step: Step, items: int, part: range | None = None, lead: int = 0) -> None:
        kernel, part = runtime.new_kernel(step.source, step.kernel), part or range(items)
        arguments = (step.first_argument(items, lead), *step.arguments)
        kernel.set_arguments([None if isinstance(each, Slot) else each for each in arguments])
        self._slots = [(position, each.number) for position, each in enumerate(arguments) if isinstance(each, Slot)]
        self._set_argument = kernel.handle.set_arg
        size = -(-len(part) // step.group) * step.group
        self._command = (runtime.queue, kernel.handle, (size,), (step.group,), (part.start,) if part.start else None)

    def start(self, pointers: Pointers) -> cl.Event:
        for position, slot in self._slots:
            self._set_argument(position, pointers[slot])
        return cl.enqueue_nd_range_kernel(*self._command)

    def run(self, pointers: Pointers) -> None:
        self.start(pointers).wait()

    def seconds(self, pointers: Pointers) -> float:
        """The first run also compiles."""
        times: list[float] = []
        while len(times) < _TIMED_RUNS and sum(times[1:]) <= _MOST_SECONDS:
            start = time.perf_counter()
            self.run(pointers)
            times.append(time.perf_counter() - start)
        return statistics.median(times[1:])


class _Shared:
    def __init__(self, own: _Launch, others: _Launch) -> None:
        self._own, self._others = own, others

    def run(self, pointers: Pointers) -> None:
        others = self._others.start(pointers)
        self._own.run(pointers)
        # The others end about now, and waking from a sleep would take longer. If they have not begun, they are probably
        # waiting for this core, which yielding does not always give them.
        deadline = time.perf_counter() + _SPIN_SECONDS
        while others.command_execution_status == _RUNNING and time.perf_counter() < deadline:
            os.sched_yield()
        others.wait()
