"""Pooling on an OpenCL device: finds the schedule of each piece, and runs it."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import lru_cache, partial

from poolcli.core.dtypes import Array, DType
from poolcli.core.pieces import Budget, Piece
from poolcli.core.plan import Plan
from poolcli.core.spelling import option
from poolcli.core.tasks import Routine, index_beyond_window, require_in_range, stray_index
from poolcli.errors import DeviceError, UnsupportedType
from poolcli.opencl.choice import Chooser, Family
from poolcli.opencl.device.direct import DirectRun
from poolcli.opencl.device.runtime import Runtime
from poolcli.opencl.device.session import Session
from poolcli.opencl.problem import Launch, Limits, Problem, Role, Winners
from poolcli.opencl.schedule import Schedule
from poolcli.opencl.scheduling import Scheduler
from poolcli.opencl.tiers import TieredRoutine, Use
from poolcli.opencl.transpose import transposing

_MAX_PIECE = 2**30
_LEAST_TRANSPOSED = 2**20  # bytes, below which NumPy's own copy is as quick


class OpenCLBackend:
    """A `family` other than auto is used whatever the device and the job. `once` says that no job repeats."""

    def __init__(self, runtime: Runtime, family: Family = "auto", once: bool = False) -> None:
        self.runtime, self.name = runtime, runtime.name
        self._chooser = Chooser(family, runtime.is_cpu, once)
        self._is_in_place = runtime.is_cpu and self._chooser.tuned_family == "cpu"
        self._budget = min(_MAX_PIECE, runtime.max_buffer // 8)
        self._schedule: Callable[..., Schedule] = lru_cache(maxsize=64)(self._write_schedule)
        self._use: Callable[[Plan, bool], Use] = lru_cache(maxsize=1024)(self._new_use)
        self._schedules: list[Schedule] = []

    @property
    def kernels_run(self) -> list[str]:
        """By the latest session, or by the latest routine that was made."""
        return [kernel for schedule in self._schedules for kernel in schedule.kernels]

    def budget(self, plan: Plan, elements: int | None = None) -> Budget:
        return Budget(min(elements or self._budget, self._budget), per_window=3)

    def forward(self, plan: Plan, piece: Piece, x: Array, y: Array, indices: Array | None) -> None:
        def run(specialised: bool) -> None:
            schedule = self._schedule(Scheduler.forward, plan, piece, _winners(False, indices is not None), specialised)
            with self.session(x) as session:
                results = [y] if indices is None else [y, indices]
                self._run(session, schedule, session.read(x), *map(session.write, results))

        self._use(plan, False).run(run)

    def backward(self, plan: Plan, piece: Piece, x: Array, dy: Array, indices: Array | None, dx: Array) -> None:
        def run(specialised: bool) -> None:
            problem = plan, piece, _winners(True, indices is not None), specialised
            with self.session(x) as session:
                x_or_indices = x if indices is None and plan.gradient_reads_x else indices
                buffers = (session.read(x_or_indices), session.read(dy), session.write(dx))
                flag = self._run(session, self._schedule(Scheduler.backward, *problem), *buffers)
                if x_or_indices is not None and session.value_of(flag):
                    if indices is not None:
                        raise stray_index(plan.rules.index)
                    self._run(session, self._schedule(Scheduler.special_cells, *problem), *buffers)

        self._use(plan, True).run(run)

    def overwriting_mask(self, plan: Plan, piece: Piece, x: Array, mask: Array) -> None:
        first_hits = replace(plan, rules=replace(plan.rules, ties="first"))

        def run(specialised: bool) -> None:
            schedule = self._schedule(Scheduler.overwriting_mask, first_hits, piece, Winners.PLACES, specialised)
            with self.session(x) as session:
                self._run(session, schedule, session.read(x), session.write(mask))

        self._use(plan, True).run(run)

    def unpool(self, plan: Plan, y: Array, indices: Array, x: Array) -> None:
        """Planes go side by side, unless an index turns out to name a cell of another plane."""
        with self.session(x) as session:
            buffers = (session.read(indices), session.read(y), session.write(x))
            for planes_together in (1, plan.planes):
                if not session.value_of(self._run(session, self._unpooling(plan, planes_together), *buffers)):
                    return
            require_in_range(plan, indices)
            raise index_beyond_window()

    def transpose(self, x: Array, result: Array) -> None:
        if not self.runtime.is_cpu or not _LEAST_TRANSPOSED <= x.nbytes <= self.runtime.max_buffer:
            result[...] = x.swapaxes(1, 2)
            return
        with self.runtime.session(in_place=True) as session:
            session.run(transposing(x.shape, x.itemsize, self.runtime.limits), session.read(x), session.write(result))

    def routine(self, plan: Plan, backward: bool, has_indices: bool, specialised: bool = False) -> Routine | None:
        task, winners = Scheduler.backward if backward else Scheduler.forward, _winners(backward, has_indices)

        def made(specialised: bool) -> Routine:
            self._schedules = [self._write_schedule(task, plan, None, winners, specialised)]
            return self.routine_of(self._schedules[0], 2 if backward else 1)

        use = self._new_use(plan, backward)
        if use.seconds_left <= 0 or (specialised and use.seconds_left < math.inf):
            return made(True)
        return TieredRoutine(use, made).run

    def unpooling_routine(self, plan: Plan) -> Routine | None:
        return self.routine_of(self._unpooling(plan, 1), 2)

    def transposing_routine(self, shape: tuple[int, ...], dtype: DType) -> Routine | None:
        if not self.runtime.is_cpu:
            return None
        return self.routine_of(transposing(shape, dtype.itemsize, self.runtime.limits), 1)

    def routine_of(self, schedule: Schedule, input_count: int) -> Routine:
        """Runs a schedule on its inputs and then its results, all of them host arrays."""
        if self._is_in_place and self.runtime.takes_pointers:
            return DirectRun(self.runtime, schedule).run
        return partial(self._run_on_arrays, schedule, input_count)

    def session(self, x: Array) -> AbstractContextManager[Session]:
        """Lends the device for one run of kernels on this block."""
        self.require(x.dtype)
        if x.nbytes > self.runtime.max_buffer or math.prod(x.shape[1:-1]) >= 2**31:
            raise DeviceError(
                f"{x.nbytes / 1e9:.1f} GB must be on {self.name} at once (one window, or a tensor to unpool), "
                f"which is more than it takes; pool in two stages, or use {option('device', 'numpy')}"
            )
        self._schedules = []
        return self.runtime.session(self._is_in_place)

    def require(self, dtype: DType | None) -> None:
        if dtype == "float64" and not self.runtime.has_fp64:
            raise UnsupportedType(
                f"{self.name} has no float64 (fp64); add {option('dtype', 'float32')} "
                f"or choose another {option('device')}"
            )

    def launch_for(self, role: Role, problem: Problem, limits: Limits) -> Launch | None:
        return self._chooser.launch(role, problem, limits)

    def _unpooling(self, plan: Plan, planes_together: int) -> Schedule:
        return self._schedule(Scheduler.unpool, plan, None, Winners.NONE, False, planes_together)

    def _new_use(self, plan: Plan, backward: bool) -> Use:
        return Use(self._chooser.seconds_until_built(plan, backward))

    def _run(self, session: Session, schedule: Schedule, *buffers: object) -> object:
        self._schedules.append(schedule)
        return session.run(schedule, *buffers)

    def _run_on_arrays(self, schedule: Schedule, input_count: int, arrays: Sequence[Array]) -> bool:
        with self.runtime.session(self._is_in_place) as session:
            buffers = [*map(session.read, arrays[:input_count]), *map(session.write, arrays[input_count:])]
            flag = session.run(schedule, *buffers)
            return not (flag and session.value_of(flag))

    def _write_schedule(
        self,
        task: Callable[..., Schedule],
        plan: Plan,
        piece: Piece | None,
        winners: Winners,
        specialised: bool,
        *more: int,
    ) -> Schedule:
        return task(Scheduler(self._choose), Problem(plan, piece, winners, specialised), *more)

    def _choose(self, role: Role, problem: Problem) -> tuple[Launch, str] | None:
        limits = self.runtime.limits
        while launch := self._chooser.launch(role, problem, limits):
            source = self._chooser.source(launch, problem)
            if launch.group == 1:
                return launch, source
            with self.runtime.exclusive():
                most = self.runtime.kernel(source, launch.kernel).max_group(self.runtime.device)
            if launch.group <= most:
                return launch, source
            limits = replace(limits, max_group=most)
        return None


def _winners(backward: bool, has_indices: bool) -> Winners:
    return Winners.INDICES if has_indices else Winners.PLACES if backward else Winners.NONE
