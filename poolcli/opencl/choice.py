"""Which kernel takes a problem, and whether it is worth building one for the problem's shape.

A build takes about a second, so there are three tiers. The general kernels take every number as an argument, and one
build serves all jobs of a type. The "portable" ones are built for a set of rules, and keep wide windows cheap on any
shape. A tuned kernel is built for one shape. So a 3x3 max over 4x16x112x112 runs on the general kernel at its first
call, and on cpu_rows_forward once it repeats. The smaller a job, the more often it must repeat.

Kernels add in different orders, but a result must keep its bits from call to call. So a large job that adds floats is
built for at its first call. A small one later gets a kernel that adds in the general kernels' order. That order is too
slow for wide windows, so those begin on cpu_runs_forward, built for any shape, and stay with it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, TypeAlias

from poolcli.core.pieces import Piece
from poolcli.core.plan import Plan
from poolcli.opencl import defines
from poolcli.opencl.device.runtime import source_of
from poolcli.opencl.families import cpu, general, gpu, runs, sweeps
from poolcli.opencl.problem import Launch, Limits, Problem, Role, Specialising, Winners

Family: TypeAlias = Literal["auto", "general", "cpu", "gpu"]

_COMMON = ("types.cl", "plan.cl", "power.cl", "requantise.cl", "rules.cl", "indices.cl")
_TUNED = {"cpu": cpu.KERNELS, "gpu": gpu.KERNELS}
_SMALL = 2**18  # cells and taps, below which the general kernels take about a millisecond
_BUILT_AT_ONCE = 2**16  # A job of half as many cells and taps is built for at its 4th call, of a quarter at its 16th.
_TINY = 2**13  # below which any order of adding is quick
_QUICK = 2**26  # for each compute unit: the general kernels take about a tenth of a second, and a build takes one
_MOST_PORTABLE = 2**24  # cells


@dataclass(frozen=True)
class Chooser:
    family: Family
    is_cpu: bool
    is_built: Callable[[str], bool]  # tells whether the driver is known to have a source in its cache
    once: bool = False  # no job repeats

    @property
    def tuned_family(self) -> str:
        return self.family if self.family in _TUNED else "cpu" if self.is_cpu else "gpu"

    def problem(self, plan: Plan, piece: Piece, backward: bool, has_indices: bool, call: int) -> Problem:
        """A piece of a job at its call number `call`."""
        winners = Winners.INDICES if has_indices else Winners.PLACES if backward else Winners.NONE
        small, adds = self._is_small(plan), _adds_floats(plan, backward)
        specialising: Specialising = "no" if small or adds else "if cached"
        if call >= self.first_specialised_call(plan, backward):
            specialising = "yes"
        return Problem(plan, piece, winners, specialising, in_order=small and adds)

    def first_specialised_call(self, plan: Plan, backward: bool) -> float:
        """The number of the call from which a job has its own kernels."""
        if self.family != "auto":
            return 1
        if not self._is_small(plan):
            if not _adds_floats(plan, backward):
                return 2
            return math.inf if self.once else 1
        if self.once or _has_powers(plan, backward) or not self.is_cpu:  # A GPU spends a small job on its transfers.
            return math.inf
        return max(2, math.ceil((_BUILT_AT_ONCE / work(plan)) ** 2))

    def launch(self, role: Role, problem: Problem, limits: Limits) -> Launch | None:
        plan, plain = problem.plan, general.launch(role, problem, limits, False, self.tuned_family == "gpu")
        if self.family == "general" or not problem.fits_int:
            return plain
        specialising = problem.specialising
        if role == Role.FORWARD and self._is_small_sum_of_runs(problem, limits):
            return runs.in_fixed_order(problem, limits)
        if self._is_small(plan) and specialising != "yes":
            return plain
        tuned = self._tuned(role, problem, limits)
        if specialising == "yes" or self.family != "auto":
            return tuned
        if specialising == "if cached" and tuned and self.is_built(self.source(tuned, problem)):
            return tuned
        if work(plan) <= _QUICK * limits.units:
            return plain
        is_portable = self.is_cpu and math.prod(plan.input_shape) <= _MOST_PORTABLE and problem.sums_in_any_order
        portable = general.route if role == Role.ROUTE else partial(sweeps.portable, role)
        return (portable(problem, limits) if is_portable else None) or tuned

    def source(self, launch: Launch, problem: Problem) -> str:
        varying = problem.varying() if launch.specialised else problem.numbers
        numbers = {
            name: f"given.number[{position}]" if name in varying else _literal(number)
            for position, (name, number) in enumerate(problem.numbers.items())
        }
        coord = "int" if launch.specialised and self.tuned_family == "gpu" else "long"
        macros = (
            defines.types(problem.plan, launch.compact)
            | defines.enums()
            | {f"WINNERS_{way.name}": way.value for way in Winners}
            | numbers
            | {name: f"({n})" if n < 0 else n for name, n in launch.defines.items()}
            | {"NUMBERS": len(numbers), "COORD": coord}
        )
        return source_of(macros, _COMMON + launch.files)

    def _is_small(self, plan: Plan) -> bool:
        return self.family == "auto" and is_small(plan)

    def _is_small_sum_of_runs(self, problem: Problem, limits: Limits) -> bool:
        plan = problem.plan
        if not (problem.in_order and self.is_cpu) or plan.selects or _has_powers(plan, False) or work(plan) < _TINY:
            return False
        launch = self._tuned(Role.FORWARD, replace(problem, in_order=False), limits)
        return launch is not None and launch.kernel == "cpu_runs_forward"

    def _tuned(self, role: Role, problem: Problem, limits: Limits) -> Launch | None:
        launches = (each.launch(problem, limits) for each in _TUNED[self.tuned_family] if each.takes(role, problem))
        return next(filter(None, launches), None) or general.launch(
            role, problem, limits, True, self.tuned_family == "gpu"
        )


def work(plan: Plan) -> int:
    """The job's size: its input cells, and the taps of all its windows."""
    return math.prod(plan.input_shape) + math.prod(plan.output_shape) * plan.taps


def is_small(plan: Plan) -> bool:
    return work(plan) < _SMALL


def _adds_floats(plan: Plan, backward: bool) -> bool:
    if backward:
        return plan.kind == "lp" or plan.overlaps
    return plan.element.is_float and not plan.selects


def _has_powers(plan: Plan, backward: bool) -> bool:
    """Whether a job has steps that vectors round otherwise than the general kernels do, in whatever order they add."""
    return plan.kind == "lp" and (backward or plan.power not in (1, 2))


def _literal(number: int) -> str:
    """C has no literal for the lowest long."""
    return f"({number + 1} - 1)" if number == -(2**63) else f"({number})"
