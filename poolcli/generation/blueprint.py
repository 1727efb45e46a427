"""A case that is settled but for its tensors, which are drawn only when it is run."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.core.dtypes import Array
from poolcli.core.plan import Plan
from poolcli.generation import data
from poolcli.generation.factors import Factors
from poolcli.pool import Pool

# A large tensor repeats this many planes in a random order, so that the reference need only pool those.
DISTINCT_PLANES = 9
_LEAST_REPEATING_WORK = 10_000


@dataclass(frozen=True, eq=False)
class Blueprint:
    factors: Factors
    op: Pool
    plan: Plan
    finite: bool
    earlier: "tuple[Blueprint, ...]" = ()
    interposed: "Blueprint | None" = None

    @cached_property
    def work(self) -> int:
        """Cells and taps."""
        return math.prod(self.plan.input_shape) + math.prod(self.plan.output_shape) * self.plan.taps

    @property
    def reference_work(self) -> int:
        """The cells and taps of its distinct planes."""
        return self.work * DISTINCT_PLANES // self._planes if self._repeats_planes else self.work

    def case(self, name: str) -> Case:
        """The same blueprint always gives the same tensors."""
        factors, plan, rng = self.factors, self.plan, np.random.default_rng(self.factors.seed)
        others: list[str] = []
        if factors.mixes_data:
            others = data.patterns_for(plan.kind, plan.element.is_float, self.finite or factors.mixes_data == "finite")
        drawn = replace(plan, leading=(1, DISTINCT_PLANES), trailing=()) if self._repeats_planes else plan
        x = data.draw_x(rng, drawn, factors.data, others)
        dy = data.draw_dy(rng, drawn, factors.data) if factors.backward else None
        if not self._repeats_planes:
            return self.case_with(name, x, dy)
        # Neighbours always differ, and so do most planes that lie a power of two apart.
        order = rng.integers(1, DISTINCT_PLANES, self._planes).cumsum() % DISTINCT_PLANES
        order = order.reshape(factors.batch, factors.channels)
        x, dy = self.in_layout(x[0][order]), None if dy is None else self.in_layout(dy[0][order])
        return replace(self.case_with(name, x, dy), plane_groups=order.reshape(-1))

    def case_with(self, name: str, x: Array, dy: Array | None) -> Case:
        earlier = tuple(call.case(name) for call in self.earlier)
        interposed = self.interposed.case(name) if self.interposed else None
        case = Case(self.op, x, dy, name, self.factors.data, self.factors.placement, earlier, interposed)
        vars(case)["plan"] = self.plan  # the cached property, which need not be worked out again
        return case

    def in_layout(self, channels_first: Array) -> Array:
        return np.ascontiguousarray(np.moveaxis(channels_first, 1, -1) if self.plan.trailing else channels_first)

    @property
    def _planes(self) -> int:
        return self.factors.batch * self.factors.channels

    @property
    def _repeats_planes(self) -> bool:
        return self._planes > DISTINCT_PLANES + 2 and self.work > _LEAST_REPEATING_WORK
