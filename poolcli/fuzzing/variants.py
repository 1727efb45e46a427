"""Runs variants of a failing case, as shrinking and the search for its trigger both need."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.core import dtypes
from poolcli.core.dtypes import Array, Shape
from poolcli.fuzzing.outcome import Outcome
from poolcli.generation.blueprint import Blueprint
from poolcli.generation.factors import Factors, Setting
from poolcli.generation.mutation import SMALL_WORK
from poolcli.generation.space import CaseSpace


@dataclass(frozen=True)
class Failing:
    """A failure, with the factors that it was made from. Its data may no longer be what they would draw."""

    blueprint: Blueprint
    outcome: Outcome

    @property
    def factors(self) -> Factors:
        return self.blueprint.factors


@dataclass
class Variants:
    space: CaseSpace
    settings: Collection[Setting]  # that the subject supports
    run: Callable[[Case], Outcome]
    is_alike: Callable[[Blueprint, Outcome], bool]  # whether a failure is the one under study
    runs_left: int
    deadline: float

    @property
    def is_spent(self) -> bool:
        return self.runs_left <= 0 or time.monotonic() >= self.deadline

    def admit(self, factors: Factors) -> Blueprint | None:
        return self.space.admit(factors) if factors.setting in self.settings else None

    def tried(self, blueprint: Blueprint, like: Failing | None, fresh: int = 0) -> Failing | bool | None:
        """The failure if there is one, False if it passes, and None if the subject does not say.

        It is tried on the data of `like`, cut or repeated to fit, and then on so many `fresh` draws.
        """
        has_passed = False
        for case in _cases(blueprint, like, fresh if blueprint.work <= SMALL_WORK else min(fresh, 1)):
            if (found := self.tried_on(blueprint, case)) is not False:
                return found or (False if has_passed else None)
            has_passed = True
        return False if has_passed else None

    def tried_on(self, blueprint: Blueprint, case: Case) -> Failing | bool | None:
        if self.is_spent:
            return None
        self.runs_left -= 1
        outcome = self.run(case)
        if outcome.failed:
            return Failing(blueprint, outcome) if self.is_alike(blueprint, outcome) else None
        return False if outcome.kind == "passed" else None


def _cases(blueprint: Blueprint, like: Failing | None, fresh: int) -> Iterator[Case]:
    name, plan = like.outcome.case.name if like else "case", blueprint.plan
    if like and _carries_over(like.blueprint, blueprint):
        old = like.outcome.case
        for from_end in (False, True)[: 1 + (old.x.size > np.prod(plan.input_shape))]:
            x, dy = _fitted(old.x, like.blueprint, blueprint, plan.input_shape, from_end), None
            if blueprint.factors.backward:
                given = np.ones(old.plan.output_shape) if old.dy is None else old.dy
                dy = _fitted(given, like.blueprint, blueprint, plan.output_shape, from_end)
            yield blueprint.case_with(name, x, dy)
        if like.factors.kind == blueprint.factors.kind and blueprint.work > SMALL_WORK:
            return
    for number in range(max(fresh, 1 if like and not _carries_over(like.blueprint, blueprint) else 0)):
        factors = replace(blueprint.factors, seed=blueprint.factors.seed + number)
        yield replace(blueprint, factors=factors).case(name)


def _carries_over(old: Blueprint, new: Blueprint) -> bool:
    """Data suits another dtype only if that is a float, as the old one was. Sums need data that does not overflow."""
    are_floats = old.plan.element.is_float and new.plan.element.is_float
    is_ordinary = old.factors.data not in ("huge", "tiny") and not old.factors.mixes_data
    is_same = (old.factors.dtype, old.plan.selects) == (new.factors.dtype, new.plan.selects)
    return is_same or (are_floats and is_ordinary)


def _fitted(tensor: Array, old: Blueprint, new: Blueprint, shape: Shape, from_end: bool) -> Array:
    """The start or the end of each axis, repeated where the new axis is longer."""
    tensor = np.moveaxis(tensor, -1, 1) if old.plan.trailing else tensor
    sizes = (shape[0], shape[-1], *shape[1:-1]) if new.plan.trailing else shape
    while tensor.ndim != len(sizes):
        tensor = tensor[:, :, -from_end] if tensor.ndim > len(sizes) else tensor[:, :, None]
    for axis, size in enumerate(sizes):
        if size != tensor.shape[axis]:
            start = tensor.shape[axis] - size if from_end else 0
            tensor = tensor.take(np.arange(start, start + size), axis, mode="wrap")
    return new.in_layout(dtypes.convert(tensor, new.plan.element.dtype))
