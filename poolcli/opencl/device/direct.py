"""Runs a repeated schedule on PoCL's CPU devices, in a few microseconds beside the kernels' own time.

PoCL's usual device hands each kernel to a pool of sleeping threads, and the caller sleeps in turn. That takes as long
as pooling a megabyte, and the system often wakes two of the threads on one core. Its `basic` device runs a kernel in
the calling thread. Both take the addresses of host arrays as they are, so they can work on one job together.

So each step is timed once in the calling thread. A quick one stays there. A longer one is shared: with two cores it
becomes two work items, of which the pool gets the second and the caller runs the first, made larger by the time that
the pool needs to wake. Whoever runs it, a step gives the same bits.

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
from poolcli.opencl.schedule import Schedule, Slot, Step
from poolcli.tensors import memory

_MOST_BYTES = 2**27  # Beyond this the pool's delay hardly shows, and it needs no second build.
_MOST_SECONDS = 0.01  # A kernel in the calling thread holds Python's lock, so other threads wait for it.
_WAKE_SECONDS = 12e-6  # until a thread of the pool has begun
_WAKE_SECONDS_PER_THREAD = 1.5e-6  # PoCL wakes them all, whatever the work
_BYTES_A_SECOND = 30e9  # The timed runs find their data in the core's own cache, and later ones may not.
_SPIN_SECONDS = 300e-6
_TIMED_RUNS = 6
_UNSET = bytes(4)
_BYTE = np.dtype(np.uint8)

Pointers: TypeAlias = Sequence[Any]  # of pyopencl.SVM


class DirectRun:
    def __init__(self, runtime: Runtime, schedule: Schedule) -> None:
        self._runtime, self._schedule = runtime, schedule
        self._steps: list[Callable[[Pointers], Any]] = []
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
                if self._steps and not runtime.is_profiled:
                    for step in self._steps:
                        step(pointers)
                else:
                    self._run_slowly(pointers)
            except BaseException as error:
                runtime.abandon(error)
                raise
            return self._flag == _UNSET

    def _run_slowly(self, pointers: Pointers) -> None:
        """The first run, which builds and places the steps, or one that is timed."""
        if not self._steps:
            self._steps = [self._placed(step, pointers) for step in self._schedule.steps]
        start = time.perf_counter()
        for step in self._steps:
            step(pointers)
        self._runtime.kernel_seconds += time.perf_counter() - start

    def _placed(self, step: Step, pointers: Pointers) -> Callable[[Pointers], Any]:
        """Runs the step, since the next one reads what it leaves. A step may run any number of times."""
        pool, caller = self._runtime, self._runtime.in_calling_thread
        size = sum(pointers[each.number].size for each in step.arguments if isinstance(each, Slot))
        if caller is not None and size <= _MOST_BYTES:
            items = 1 if step.divisible else step.items
            alone = _Launch(caller, step, step.given_to(items), range(items))
            seconds = max(alone.seconds(pointers), size / _BYTES_A_SECOND)
            wake = _WAKE_SECONDS + _WAKE_SECONDS_PER_THREAD * pool.limits.units
            threads = min(pool.limits.units, step.items, int(seconds / wake / 1.5))
            if threads < 2 and seconds < _MOST_SECONDS:
                return alone.run
            if step.divisible and seconds < _MOST_SECONDS * threads:
                given = step.given_to(threads, lead=round(256 * wake * threads / (seconds - wake)))
                return _Shared(
                    _Launch(caller, step, given, range(1)), _Launch(pool, step, given, range(1, threads))
                ).run
        on_pool = _Launch(pool, step, step.given, range(step.items))
        if step is not self._schedule.steps[-1]:
            on_pool.run(pointers)
        return on_pool.run


def _pointer_to_bytes(array: Array) -> Any:
    return cl.SVM(np.ctypeslib.as_array((ctypes.c_uint8 * array.nbytes).from_address(array.ctypes.data)))


class _Launch:
    """Some work items of a step on one device. It has a kernel object of its own, which keeps all values set."""

    def __init__(self, runtime: Runtime, step: Step, given: bytes, items: range) -> None:
        kernel = runtime.new_kernel(step.source, step.kernel)
        arguments = (given, *step.arguments)
        kernel.set_arguments([None if isinstance(each, Slot) else each for each in arguments])
        self._slots = [(position, each.number) for position, each in enumerate(arguments) if isinstance(each, Slot)]
        self._set_argument = kernel.handle.set_arg
        size = -(-len(items) // step.group) * step.group
        self._command = (runtime.queue, kernel.handle, (size,), (step.group,), (items.start,) if items.start else None)

    def start(self, pointers: Pointers) -> cl.Event:
        for position, slot in self._slots:
            self._set_argument(position, pointers[slot])
        return cl.enqueue_nd_range_kernel(*self._command)

    def run(self, pointers: Pointers) -> None:
        self.start(pointers).wait()

    def seconds(self, pointers: Pointers) -> float:
        """The first run also compiles."""
        times: list[float] = []
        while len(times) < _TIMED_RUNS and sum(times[1:]) < 4 * _MOST_SECONDS:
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
        # The others end about now, and waking from a sleep would take longer.
        deadline = time.perf_counter() + _SPIN_SECONDS
        while others.command_execution_status > 0 and time.perf_counter() < deadline:
            os.sched_yield()
        others.wait()
