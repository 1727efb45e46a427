"""Explains tensors whose values are right but lie in another shape or order."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from poolcli.core.dtypes import Array, Shape
from poolcli.core.plan import Plan
from poolcli.core.tasks import RESULTS
from poolcli.explaining.report import Explanation
from poolcli.judging.judge import Judge


def misarranged(judge: Judge, plan: Plan, failing: list[str]) -> list[Explanation]:
    for explanation, undo in _arrangements(plan):
        claims = dict(judge.claims)
        for name in failing:
            claims[name] = replace(claims[name], array=undo(claims[name].array, RESULTS[name].shape(plan)))
        mended = replace(judge, claims=claims, answers={})
        if all(mended.fits(plan, name) and _passes(mended, plan, name) for name in failing):
            return [explanation]
    return []


def _arrangements(plan: Plan) -> Iterator[tuple[Explanation, Callable[[Array, Shape], Array]]]:
    """Each with a function that takes a tensor back to the expected shape, if it can."""
    yield (
        Explanation("reshaped", "the values are right and in order, and only the shape differs", None),
        lambda array, shape: array.reshape(shape) if array.size == math.prod(shape) else array,
    )
    first = -len(plan.axes) - 1
    found, wanted, side = (first, -1, "first") if plan.trailing else (-1, first, "last")
    yield (
        Explanation("transposed", f"the values are right, but the channel axis comes {side}", None),
        lambda array, _: np.moveaxis(array, found, wanted) if array.ndim >= -first else array,
    )


def _passes(judge: Judge, plan: Plan, name: str) -> bool:
    return not any(judge.compare(plan, name, piece).wrong(plan.element).any() for piece in judge.pieces(plan, name))
