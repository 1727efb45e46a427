"""Which kernel takes a problem, and whether it is worth building one for the problem's shape.

A build takes about a second, so there are three tiers. The general kernels take every number as an argument, and one
build serves all jobs of a type. The "portable" ones are built for a set of rules, and keep wide windows cheap on any
shape. A tuned kernel is built for one shape. So a 3x3 max over 4x16x112x112 runs on the general kernel at its first
call, and on cpu_rows_forward once it repeats.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, TypeAlias

from poolcli.core.plan import Plan
from poolcli.opencl import defines
from poolcli.opencl.device.runtime import source_of
from poolcli.opencl.families import cpu, general, gpu, sweeps
from poolcli.opencl.problem import Launch, Limits, Problem, Role, Winners

Family: TypeAlias = Literal["auto", "general", "cpu", "gpu"]

_COMMON = ("types.cl", "plan.cl", "power.cl", "requantise.cl", "rules.cl", "indices.cl")
_TUNED = {"cpu": cpu.KERNELS, "gpu": gpu.KERNELS}
_SMALL = 2**18  # cells and taps, below which a call's own overhead outweighs any kernel
_QUICK = 2**26  # for each compute unit: the general kernels take about a tenth of a second, and a build takes one
_MOST_PORTABLE = 2**24  # cells


@dataclass(frozen=True)
class Chooser:
    family: Family
    is_cpu: bool
    is_built: Callable[[str], bool]  # tells whether the driver is known to have a source in its cache

    @property
    def tuned_family(self) -> str:
        return self.family if self.family in _TUNED else "cpu" if self.is_cpu else "gpu"

    def launch(self, role: Role, problem: Problem, limits: Limits) -> Launch | None:
        plan, plain = problem.plan, general.launch(role, problem, limits, False, self.tuned_family == "gpu")
        if self.family == "general" or not problem.fits_int or (self.family == "auto" and work(plan) < _SMALL):
            return plain
        tuned, specialising = self._tuned(role, problem, limits), problem.specialising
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

    def _tuned(self, role: Role, problem: Problem, limits: Limits) -> Launch | None:
        launches = (each.launch(problem, limits) for each in _TUNED[self.tuned_family] if each.takes(role, problem))
        return next(filter(None, launches), None) or general.launch(
            role, problem, limits, True, self.tuned_family == "gpu"
        )


def work(plan: Plan) -> int:
    """The job's size: its input cells, and the taps of all its windows."""
    return math.prod(plan.input_shape) + math.prod(plan.output_shape) * plan.taps


def _literal(number: int) -> str:
    """C has no literal for the lowest long."""
    return f"({number + 1} - 1)" if number == -(2**63) else f"({number})"
