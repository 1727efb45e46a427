"""Pooling on an OpenCL device: picks the kernels for each piece and runs them."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np

from poolcli.core.dtypes import Array, DType
from poolcli.core.pieces import Budget, Piece, whole
from poolcli.core.plan import Plan
from poolcli.core.spelling import option
from poolcli.core.tasks import index_beyond_shape, require_in_range, stray_index
from poolcli.errors import DeviceError, UnsupportedType
from poolcli.opencl.choice import Chooser, Family
from poolcli.opencl.device.runtime import Runtime
from poolcli.opencl.device.session import Kernel, Session
from poolcli.opencl.problem import Launch, Limits, Problem, Role, Specialising, Winners
from poolcli.opencl.transpose import transpose

_MAX_PIECE = 2**30
_int32 = lru_cache(maxsize=64)(np.int32)  # A kernel's argument is set again only if it is another object.


@dataclass(frozen=True)
class BuiltLaunch:
    """A built kernel, ready for its buffers."""

    launch: Launch
    kernel: Kernel
    numbers: bytes

    def run(self, session: Session, *buffers: Any) -> None:
        launch, arguments, earlier = self.launch, (self.numbers, *buffers), None
        if launch.scratch_bytes:
            arguments += (session.scratch(launch.scratch_bytes * launch.items),)
        if not launch.passes:
            session.launch(self.kernel, launch.items, launch.group, arguments)
        for each in launch.passes:
            result = session.scratch(each.result_bytes) if each.result_bytes else None
            own = (
                earlier,
                result,
                session.scratch(each.scratch_bytes * launch.items),
                np.array(each.numbers, np.int32),
            )
            session.launch(self.kernel, launch.items, launch.group, (*arguments, *own))
            earlier = result


@dataclass
class Calls:
    """How often one job has been run."""

    begun: int = 0


class OpenCLBackend:
    """A `family` other than auto is used whatever the device and the job's size. `once` says that no job repeats."""

    def __init__(self, runtime: Runtime, family: Family = "auto", once: bool = False) -> None:
        self.runtime, self.name = runtime, runtime.name
        self._chooser, self._once = Chooser(family, runtime.is_cpu, runtime.has_built), once
        self._built: Callable[[Role, Problem], BuiltLaunch | None] = lru_cache(maxsize=64)(self._prepare)
        self._calls: Callable[[Plan, bool], Calls] = lru_cache(maxsize=1024)(lambda *_: Calls())
        self.kernels_run: list[str] = []  # by the latest call

    def budget(self, plan: Plan, elements: int | None = None) -> Budget:
        return Budget(min(elements or _MAX_PIECE, _MAX_PIECE, self.runtime.max_buffer // 8), per_window=3)

    def forward(self, plan: Plan, piece: Piece, x: Array, y: Array, indices: Array | None) -> None:
        winners = Winners.NONE if indices is None else Winners.INDICES
        problem = Problem(plan, piece, winners, self._specialising(plan, piece, backward=False))
        with self.session(x) as session:
            self._forward(session, problem, session.read(x), session.write(y), session.write(indices))

    def backward(self, plan: Plan, piece: Piece, x: Array, dy: Array, indices: Array | None, dx: Array) -> None:
        rules, has_winner = plan.rules, plan.selects and plan.rules.one_winner
        specialising = self._specialising(plan, piece, backward=True)
        by_winner = Problem(plan, piece, Winners.PLACES if indices is None else Winners.INDICES, specialising)
        is_weighted = rules.ties == "split" if plan.selects else plan.kind == "lp"
        shared = Problem(plan, piece, Winners.WEIGHTS if is_weighted else Winners.NONE, specialising)
        bad_index_found = np.zeros(1, np.int32)
        with self.session(x) as session:
            cells = session.read(x) if indices is None and plan.gradient_reads_x else None
            upstream, winners, result = session.read(dy), session.read(indices), session.write(dx)
            flag = session.flag(None if indices is None else bad_index_found)
            if has_winner and self._built(Role.ROUTE, by_winner):
                winners = self._places(session, by_winner, cells) if winners is None else winners
                self._run(session, Role.ROUTE, by_winner, winners, upstream, result, flag)
            elif not has_winner and self._built(Role.GATHER, shared):
                self._gather(session, shared, cells, upstream, result, flag)
            else:
                shares = self._shares(session, by_winner, cells, upstream, winners, flag)
                self._run(session, Role.BACKWARD, by_winner, cells, *shares, result)
        if bad_index_found[0]:
            raise stray_index(rules.index)

    def overwriting_mask(self, plan: Plan, piece: Piece, x: Array, mask: Array) -> None:
        first_hits = replace(plan, rules=replace(plan.rules, ties="first"))
        problem = Problem(first_hits, piece, Winners.PLACES, self._specialising(first_hits, piece, backward=True))
        with self.session(x) as session:
            cells = session.read(x)
            shares = self._shares(session, problem, cells, None, None, None)
            self._run(session, Role.MASK, problem, cells, *shares, session.write(mask))

    def unpool(self, plan: Plan, y: Array, indices: Array, x: Array) -> None:
        """Planes go side by side, unless an index turns out to name a cell of another plane."""
        with self.session(x) as session:
            buffers = (session.read(y), session.read(indices), session.write(x), has_bad_index := session.flag())
            for planes_together in (1, plan.planes):
                crosses_planes = session.flag()
                self._run(
                    session,
                    Role.UNPOOL,
                    Problem(plan, whole(plan)),
                    *buffers,
                    crosses_planes,
                    np.int64(planes_together),
                )
                if not session.value_of(crosses_planes):
                    break
            if session.value_of(has_bad_index):
                require_in_range(plan, indices)
                raise index_beyond_shape()

    def transpose(self, x: Array, result: Array) -> None:
        transpose(self.runtime, x, result)

    def session(self, x: Array) -> AbstractContextManager[Session]:
        """Lends the device for one run of kernels on this block."""
        self.require(x.dtype)
        if x.nbytes > self.runtime.max_buffer or math.prod(x.shape[1:-1]) >= 2**31:
            raise DeviceError(
                f"{x.nbytes / 1e9:.1f} GB must be on {self.name} at once (one window, or a tensor to unpool), "
                f"which is more than it takes; pool in two stages, or use {option('device', 'numpy')}"
            )
        self.kernels_run = []
        return self.runtime.session(in_place=self.runtime.is_cpu and self._chooser.tuned_family == "cpu")

    def require(self, dtype: DType | None) -> None:
        if dtype == np.float64 and not self.runtime.has_fp64:
            raise UnsupportedType(
                f"{self.name} has no float64 (fp64); add {option('dtype', 'float32')} "
                f"or choose another {option('device')}"
            )

    def _specialising(self, plan: Plan, piece: Piece, backward: bool) -> Specialising:
        """Kernels add in different orders. So that results keep their bits, a job that adds never changes kernels."""
        backward_adds, forward_adds = plan.kind == "lp" or plan.overlaps, plan.element.is_float and not plan.selects
        if backward_adds if backward else forward_adds:
            return "no" if self._once else "yes"
        calls = self._calls(plan, backward)
        if piece.is_first:
            calls.begun += 1
        return "yes" if calls.begun > 1 else "if cached"

    def _gather(self, session: Session, problem: Problem, x: Any, dy: Any, dx: Any, has_special: Any) -> None:
        plan, count = problem.plan, problem.window_count
        weights = session.scratch(count * problem.real_bytes) if problem.winners else None
        y = None if x is None else session.scratch(count * plan.element.size)
        if x is not None:
            self._forward(session, problem, x, y, weights)
        self._run(session, Role.GATHER, problem, x, y, dy, weights, dx, has_special)
        if x is not None and session.value_of(has_special):
            problem = replace(problem, winners=Winners.PLACES)
            self._run(
                session,
                Role.SPECIAL_CELLS,
                problem,
                x,
                dy,
                self._places(session, problem, x) if plan.selects else None,
                dx,
            )

    def _places(self, session: Session, problem: Problem, x: Any) -> Any:
        places, y = (session.scratch(size * problem.window_count) for size in (4, problem.plan.element.size))
        self._forward(session, problem, x, y, places)
        return places

    def _forward(self, session: Session, problem: Problem, x: Any, y: Any, winners: Any) -> None:
        built = self._built(Role.FORWARD, problem)
        assert built is not None
        parts = built.launch.parts
        if parts == 1:
            self._run(session, Role.FORWARD, problem, x, y, winners)
            return
        partial = [session.scratch(size * problem.window_count * parts) for size in (problem.real_bytes, 4)]
        self._run(session, Role.FORWARD, problem, x, *partial)
        self._run(session, Role.MERGE, problem, x, *partial, y, winners, _int32(parts))

    def _shares(
        self, session: Session, problem: Problem, x: Any, dy: Any, indices: Any, has_bad_index: Any
    ) -> list[Any]:
        """Each window's output, winner and share of the gradient."""
        found = [session.scratch(size * problem.window_count) for size in (problem.real_bytes, 4, problem.real_bytes)]
        self._run(session, Role.SHARES, problem, x, dy, indices, *found, has_bad_index)
        return found

    def _run(self, session: Session, role: Role, problem: Problem, *buffers: Any) -> None:
        built = self._built(role, problem)
        assert built is not None
        self.kernels_run.append(built.launch.kernel)
        built.run(session, *buffers)

    def launch_for(self, role: Role, problem: Problem, limits: Limits) -> Launch | None:
        return self._chooser.launch(role, problem, limits)

    def _prepare(self, role: Role, problem: Problem) -> BuiltLaunch | None:
        limits = self.runtime.limits
        while launch := self._chooser.launch(role, problem, limits):
            kernel = self.runtime.kernel(self._chooser.source(launch, problem), launch.kernel)
            if launch.group <= kernel.max_group:
                return BuiltLaunch(launch, kernel, np.array(list(problem.numbers.values()), np.int64).tobytes())
            limits = replace(limits, max_group=kernel.max_group)
        return None
