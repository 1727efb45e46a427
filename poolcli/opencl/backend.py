"""Pooling on an OpenCL device: picks the kernels for each piece and runs them."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Literal, TypeAlias

import numpy as np

from poolcli.core.dtypes import Array, DType
from poolcli.core.pieces import Budget, Piece, whole
from poolcli.core.plan import Plan
from poolcli.core.spelling import option
from poolcli.core.tasks import index_beyond_shape, stray_index
from poolcli.errors import DeviceError, UnsupportedType
from poolcli.opencl import defines
from poolcli.opencl.device.driver import cl
from poolcli.opencl.device.runtime import Runtime, Session, source_of
from poolcli.opencl.families import cpu, general, gpu
from poolcli.opencl.problem import Launch, Limits, Problem, Role, Winners

Style: TypeAlias = Literal["auto", "general", "cpu", "gpu"]

_COMMON = ("types.cl", "plan.cl", "requantise.cl", "rules.cl", "indices.cl")
_TUNED_FROM = 2**18  # cells and taps in a job that repay a build of its own
_MAX_PIECE = 2**30
_TUNED = {"cpu": cpu.FAMILIES, "gpu": gpu.FAMILIES}


@dataclass(frozen=True)
class Step:
    """A built kernel, ready for its buffers."""

    launch: Launch
    kernel: cl.Kernel
    numbers: bytes

    def run(self, session: Session, *buffers: Any) -> None:
        session.launch(self.kernel, self.launch.items, self.launch.group, (self.numbers, *buffers))


class OpenCLBackend:
    """`style` forces one family of kernels, whatever the device and the job's size."""

    def __init__(self, runtime: Runtime, style: Style = "auto") -> None:
        self.runtime, self.name = runtime, runtime.name
        self._style = style
        self._family = style if style in _TUNED else "cpu" if runtime.is_cpu else "gpu"
        self._step: Callable[[Role, Problem], Step | None] = lru_cache(maxsize=64)(self._prepare)
        self.kernels_run: list[str] = []  # by the latest call

    def budget(self, plan: Plan, elements: int | None = None) -> Budget:
        return Budget(min(elements or _MAX_PIECE, _MAX_PIECE, self.runtime.max_buffer // 8), per_window=3)

    def forward(self, plan: Plan, piece: Piece, x: Array, y: Array, indices: Array | None) -> None:
        problem = Problem(plan, piece, Winners.NONE if indices is None else Winners.INDICES)
        with self.session(x) as session:
            self._forward(session, problem, session.read(x), session.write(y), session.write(indices))

    def backward(self, plan: Plan, piece: Piece, x: Array, dy: Array, indices: Array | None, dx: Array) -> None:
        problem, rules = Problem(plan, piece), plan.rules
        stray = None if indices is None else np.zeros(1, np.int32)
        by_winner = replace(problem, winners=Winners.PLACES if indices is None else Winners.INDICES)
        takes_whole_share = (rules.ties == "all" and not rules.nan_wins) if plan.selects else plan.kind != "lp"
        with self.session(x) as session:
            cells = session.read(x) if indices is None and plan.kind not in ("avg", "sum") else None
            upstream, winners, flag = (session.read(dy), session.read(indices), session.write(stray, upload=True))
            if plan.selects and rules.one_winner and self._step(Role.ROUTE, by_winner):
                if winners is None:
                    winners = session.scratch(4 * dy.size)
                    self._forward(session, by_winner, cells, session.scratch(dy.nbytes), winners)
                self._run(session, Role.ROUTE, by_winner, winners, upstream, session.write(dx), flag)
            elif takes_whole_share and self._step(Role.GATHER, problem):
                y = session.scratch(dy.nbytes) if plan.selects else None
                if plan.selects:
                    self._forward(session, problem, cells, y, None)
                self._run(session, Role.GATHER, problem, cells, y, upstream, session.write(dx))
            else:
                shares = self._shares(session, by_winner, cells, upstream, winners, flag)
                self._run(session, Role.BACKWARD, by_winner, cells, *shares, session.write(dx))
        if stray is not None and stray[0]:
            raise stray_index(rules.index)

    def overwriting_mask(self, plan: Plan, piece: Piece, x: Array, mask: Array) -> None:
        first_hits = replace(plan, rules=replace(plan.rules, ties="first"))
        problem = Problem(first_hits, piece, Winners.PLACES)
        with self.session(x) as session:
            cells = session.read(x)
            shares = self._shares(session, problem, cells, None, None, None)
            self._run(session, Role.MASK, problem, cells, *shares, session.write(mask))

    def unpool(self, plan: Plan, y: Array, indices: Array, x: Array) -> None:
        stray = np.zeros(1, np.int32)
        with self.session(x) as session:
            buffers = (session.read(y), session.read(indices), session.write(x), session.write(stray, upload=True))
            self._run(session, Role.UNPOOL, Problem(plan, whole(plan)), *buffers)
        if stray[0]:
            raise index_beyond_shape()

    def session(self, x: Array) -> AbstractContextManager[Session]:
        """The device, for one run of kernels on this block."""
        self.require(x.dtype)
        if x.nbytes > self.runtime.max_buffer or x[0].size // x.shape[-1] >= 2**31:
            raise DeviceError(
                f"{x.nbytes / 1e9:.1f} GB must be on {self.name} at once (one window, or a tensor to unpool), "
                f"which is more than it takes; pool in two stages, or use {option('device', 'numpy')}"
            )
        self.kernels_run = []
        return self.runtime.session(in_place=self.runtime.is_cpu and self._family == "cpu")

    def require(self, dtype: DType | None) -> None:
        if dtype == np.float64 and not self.runtime.has_fp64:
            raise UnsupportedType(
                f"{self.name} has no float64 (fp64); add {option('dtype', 'float32')} "
                f"or choose another {option('device')}"
            )

    def _forward(self, session: Session, problem: Problem, x: Any, y: Any, winners: Any) -> None:
        step = self._step(Role.FORWARD, problem)
        assert step is not None
        parts = step.launch.parts
        if parts == 1:
            self._run(session, Role.FORWARD, problem, x, y, winners)
            return
        folds = [session.scratch(size * problem.window_count * parts) for size in (problem.real_bytes, 4)]
        self._run(session, Role.FORWARD, problem, x, *folds)
        self._run(session, Role.MERGE, problem, x, *folds, y, winners, np.int32(parts))

    def _shares(self, session: Session, problem: Problem, x: Any, dy: Any, indices: Any, stray: Any) -> list[Any]:
        """Each window's output, winner and share of the gradient."""
        found = [session.scratch(size * problem.window_count) for size in (problem.real_bytes, 4, problem.real_bytes)]
        self._run(session, Role.SHARES, problem, x, dy, indices, *found, stray)
        return found

    def _run(self, session: Session, role: Role, problem: Problem, *buffers: Any) -> None:
        step = self._step(role, problem)
        assert step is not None
        self.kernels_run.append(step.launch.kernel)
        step.run(session, *buffers)

    def launch_for(self, role: Role, problem: Problem, limits: Limits) -> Launch | None:
        """A tuned kernel where one applies and the job repays its build, else a general one."""
        plan = problem.plan
        work = math.prod(plan.input_shape) + math.prod(plan.output_shape) * plan.taps
        tuned = problem.fits_int and (self._style in _TUNED or (self._style == "auto" and work >= _TUNED_FROM))
        families = (family for family in _TUNED[self._family] if family.role == role and family.applies(problem))
        family = next(families, None) if tuned and not problem.adds_in_order else None
        launch = family.launch(problem, limits) if family else None
        return launch or general.launch(role, problem, limits, tuned, on_gpu=self._family == "gpu")

    def _prepare(self, role: Role, problem: Problem) -> Step | None:
        limits = self.runtime.limits
        while launch := self.launch_for(role, problem, limits):
            kernel = self.runtime.kernel(_source(launch, problem, self._family), launch.kernel)
            allowed = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.runtime.device)
            if launch.group <= allowed:
                return Step(launch, kernel, np.array(list(problem.numbers.values()), np.int64).tobytes())
            limits = replace(limits, max_group=allowed)  # a kernel's registers can allow less than the device does
        return None


def _source(launch: Launch, problem: Problem, family: str) -> str:
    varying = problem.varying() if launch.specialised else problem.numbers
    numbers = {
        name: f"given.number[{position}]" if name in varying else _literal(number)
        for position, (name, number) in enumerate(problem.numbers.items())
    }
    coord = "int" if launch.specialised and family == "gpu" else "long"
    macros = (
        defines.types(problem.plan)
        | defines.enums()
        | numbers
        | {name: f"({n})" if n < 0 else n for name, n in launch.defines.items()}
        | {"NUMBERS": len(numbers), "COORD": coord}
    )
    return source_of(macros, _COMMON + launch.files)


def _literal(number: int) -> str:
    return f"({number + 1} - 1)" if number == -(2**63) else f"({number})"
