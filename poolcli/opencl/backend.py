"""Pooling on an OpenCL device: finds the schedule of each piece, and runs it."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from poolcli.core.dtypes import Array, DType
from poolcli.core.pieces import Budget, Piece, whole
from poolcli.core.plan import Plan
from poolcli.core.spelling import option
from poolcli.core.tasks import Routine, index_beyond_shape, require_in_range, stray_index
from poolcli.errors import DeviceError, UnsupportedType
from poolcli.opencl.choice import Chooser, Family, is_small
from poolcli.opencl.device.direct import DirectRun
from poolcli.opencl.device.runtime import Runtime
from poolcli.opencl.device.session import Session
from poolcli.opencl.problem import Launch, Limits, Problem, Role
from poolcli.opencl.schedule import Schedule
from poolcli.opencl.scheduling import Scheduler
from poolcli.opencl.transpose import transposing

_MAX_PIECE = 2**30
_LEAST_CALLS = 64  # that repay the build of a routine
_LEAST_TRANSPOSED = 2**20  # bytes, below which NumPy's own copy is as quick


@dataclass
class Calls:
    """How often one job has been run."""

    begun: int = 0


class OpenCLBackend:
    """A `family` other than auto is used whatever the device and the job's size. `once` says that no job repeats."""

    def __init__(self, runtime: Runtime, family: Family = "auto", once: bool = False) -> None:
        self.runtime, self.name = runtime, runtime.name
        self._chooser = Chooser(family, runtime.is_cpu, runtime.has_built, once)
        self._chosen: Callable[[Role, Problem], tuple[Launch, str] | None] = lru_cache(maxsize=16)(self._choose)
        self._schedule: Callable[..., Schedule] = lru_cache(maxsize=64)(self._write_schedule)
        self._calls: Callable[[Plan, bool], Calls] = lru_cache(maxsize=1024)(lambda *_: Calls())
        self.kernels_run: list[str] = []  # by the latest session, or by the latest routine that was made

    def budget(self, plan: Plan, elements: int | None = None) -> Budget:
        return Budget(min(elements or _MAX_PIECE, _MAX_PIECE, self.runtime.max_buffer // 8), per_window=3)

    def forward(self, plan: Plan, piece: Piece, x: Array, y: Array, indices: Array | None) -> None:
        problem = self._counted(plan, piece, backward=False, has_indices=indices is not None)
        with self.session(x) as session:
            results = [y] if indices is None else [y, indices]
            self._run(
                session, self._schedule(Scheduler.forward, problem), session.read(x), *map(session.write, results)
            )

    def backward(self, plan: Plan, piece: Piece, x: Array, dy: Array, indices: Array | None, dx: Array) -> None:
        problem = self._counted(plan, piece, backward=True, has_indices=indices is not None)
        with self.session(x) as session:
            x_or_indices = x if indices is None and plan.gradient_reads_x else indices
            buffers = (session.read(x_or_indices), session.read(dy), session.write(dx))
            flag = self._run(session, self._schedule(Scheduler.backward, problem), *buffers)
            if x_or_indices is not None and session.value_of(flag):
                if indices is not None:
                    raise stray_index(plan.rules.index)
                self._run(session, self._schedule(Scheduler.special_cells, problem), *buffers)

    def overwriting_mask(self, plan: Plan, piece: Piece, x: Array, mask: Array) -> None:
        first_hits = replace(plan, rules=replace(plan.rules, ties="first"))
        problem = self._counted(first_hits, piece, backward=True, has_indices=False)
        with self.session(x) as session:
            self._run(
                session, self._schedule(Scheduler.overwriting_mask, problem), session.read(x), session.write(mask)
            )

    def unpool(self, plan: Plan, y: Array, indices: Array, x: Array) -> None:
        """Planes go side by side, unless an index turns out to name a cell of another plane."""
        with self.session(x) as session:
            buffers = (session.read(y), session.read(indices), session.write(x), has_bad_index := session.flag())
            for planes_together in (1, plan.planes):
                schedule = self._schedule(Scheduler.unpool, Problem(plan, whole(plan)), planes_together)
                if not session.value_of(self._run(session, schedule, *buffers)):
                    break
            if session.value_of(has_bad_index):
                require_in_range(plan, indices)
                raise index_beyond_shape()

    def transpose(self, x: Array, result: Array) -> None:
        if not self.runtime.is_cpu or not _LEAST_TRANSPOSED <= x.nbytes <= self.runtime.max_buffer:
            result[...] = x.swapaxes(1, 2)
            return
        with self.runtime.session(in_place=True) as session:
            session.run(transposing(x.shape, x.itemsize, self.runtime.limits), session.read(x), session.write(result))

    def routine(self, plan: Plan, backward: bool, has_indices: bool, call: int) -> tuple[Routine | None, float]:
        problem = self._chooser.problem(plan, whole(plan), backward, has_indices, call)
        build_at = self._chooser.first_specialised_call(plan, backward)
        if call < build_at <= _LEAST_CALLS:
            return None, build_at
        with self.runtime.exclusive():
            schedule = self._schedule(Scheduler.backward if backward else Scheduler.forward, problem)
        self.kernels_run = list(schedule.kernels)
        routine = self.routine_of(schedule, 2 if backward else 1, is_small(plan))
        return routine, build_at if call < build_at else math.inf

    def transposing_routine(self, shape: tuple[int, ...], dtype: DType) -> Routine | None:
        if not self.runtime.is_cpu:
            return None
        return self.routine_of(transposing(shape, dtype.itemsize, self.runtime.limits), 1)

    def routine_of(self, schedule: Schedule, input_count: int, is_quick: bool = False) -> Routine:
        """Runs a schedule on its inputs and then its results, all of them host arrays."""
        if self._is_in_place and self.runtime.takes_pointers:
            return DirectRun(self.runtime, schedule, is_quick).run
        return partial(self._run_on_arrays, schedule, input_count)

    def session(self, x: Array) -> AbstractContextManager[Session]:
        """Lends the device for one run of kernels on this block."""
        self.require(x.dtype)
        if x.nbytes > self.runtime.max_buffer or math.prod(x.shape[1:-1]) >= 2**31:
            raise DeviceError(
                f"{x.nbytes / 1e9:.1f} GB must be on {self.name} at once (one window, or a tensor to unpool), "
                f"which is more than it takes; pool in two stages, or use {option('device', 'numpy')}"
            )
        self.kernels_run = []
        return self.runtime.session(self._is_in_place)

    def require(self, dtype: DType | None) -> None:
        if dtype == "float64" and not self.runtime.has_fp64:
            raise UnsupportedType(
                f"{self.name} has no float64 (fp64); add {option('dtype', 'float32')} "
                f"or choose another {option('device')}"
            )

    def launch_for(self, role: Role, problem: Problem, limits: Limits) -> Launch | None:
        return self._chooser.launch(role, problem, limits)

    @property
    def _is_in_place(self) -> bool:
        return self.runtime.is_cpu and self._chooser.tuned_family == "cpu"

    def _counted(self, plan: Plan, piece: Piece, backward: bool, has_indices: bool) -> Problem:
        calls = self._calls(plan, backward)
        if piece.is_first:
            calls.begun += 1
        return self._chooser.problem(plan, piece, backward, has_indices, calls.begun)

    def _run(self, session: Session, schedule: Schedule, *buffers: object) -> object:
        self.kernels_run += schedule.kernels
        return session.run(schedule, *buffers)

    def _run_on_arrays(self, schedule: Schedule, input_count: int, arrays: Sequence[Array]) -> bool:
        with self.runtime.session(self._is_in_place) as session:
            buffers = [*map(session.read, arrays[:input_count]), *map(session.write, arrays[input_count:])]
            flag = session.run(schedule, *buffers)
            return not (flag and session.value_of(flag))

    def _write_schedule(self, task: Callable[..., Schedule], *arguments: object) -> Schedule:
        return task(Scheduler(self._chosen), *arguments)

    def _choose(self, role: Role, problem: Problem) -> tuple[Launch, str] | None:
        limits = self.runtime.limits
        while launch := self._chooser.launch(role, problem, limits):
            source = self._chooser.source(launch, problem)
            most = self.runtime.kernel(source, launch.kernel).max_group if launch.group > 1 else 1
            if launch.group <= most:
                return launch, source
            limits = replace(limits, max_group=most)
        return None
