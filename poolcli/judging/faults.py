"""Models of the faults that no option expresses."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType, rounded
from poolcli.judging.scenes import Flow, Output
from poolcli.judging.tolerance import Comparison
from poolcli.reference.extremes import Extremes
from poolcli.reference.sums import Sums

_MAX_STEPS = 2**17  # sums of wider terms are stepped through in Python


@dataclass(frozen=True)
class Fault:
    """Its models give what a program with the fault makes; a result without a model is not affected."""

    cause: str
    summary: str
    output: Callable[[Output, Array], Array] | None = None  # of a scene and its bound
    gradient: Callable[[Flow], Array] | None = None


def _overwritten(scene: Flow) -> Array:
    """Each cell keeps one window's gradient instead of their sum.

    Which one depends on loop order, or on a race, so it is the one nearest to theirs.
    """
    pooled, windows, gradients, theirs = scene.pooled, scene.pooled.windows, scene.gradients, scene.actual
    takes = np.broadcast_to(pooled.takers() if isinstance(pooled, Extremes) else windows.exists, gradients.shape)
    distance = np.nan_to_num(np.abs(gradients - windows.gather(theirs, 0.0)), nan=np.finfo(np.float64).max)
    distance = np.where(takes, distance, np.inf)
    nearest = takes & (distance == windows.gather(windows.scatter(distance, np.minimum, np.inf), -1.0))
    kept = windows.scatter(np.where(nearest, gradients, -np.inf), np.maximum, -np.inf)
    return np.where(windows.scatter(nearest) > 0, kept, 0.0)


def _narrow(scene: Output, bound: Array) -> Array:
    pooled = scene.pooled
    options = narrow_outputs(pooled) if isinstance(pooled, Sums) else ()
    return min(
        (y for y in options if y.any()),  # zeros have likelier causes
        default=pooled.y,
        key=lambda y: Comparison(scene.actual, y, bound).wrong(pooled.plan.element).sum(),
    )


def narrow_outputs(pooled: Sums) -> Iterator[Array]:
    """The outputs when the running sum is rounded to too narrow a type, for each usual way to loop."""
    element, terms, row = pooled.plan.element, pooled.terms, len(pooled.windows.axes[-1].place)
    for narrow in [dtypes.TYPES[name] for name in element.narrower] or [element]:
        for start in (terms, rounded(terms, narrow)) if element.narrower else (rounded(terms, narrow),):
            yield pooled.finish(_running_sum(start, narrow))
        rows = terms.reshape(len(terms), -1, row, *terms.shape[2:]).swapaxes(1, 2)
        yield pooled.finish(_running_sum(_running_sum(rows, narrow), narrow))
        if pooled.plan.kind == "avg":
            yield _running_sum(rounded(terms / pooled.divisor, narrow), narrow)


def _running_sum(terms: Array, narrow: ElementType) -> Array:
    if np.array_equal(rounded(terms, narrow), terms, equal_nan=True):
        return np.add.accumulate(terms.astype(narrow.dtype), axis=1)[:, -1].astype(np.float64)
    total = np.zeros_like(terms[:, 0])
    for step in range(min(terms.shape[1], _MAX_STEPS)):
        total = rounded(total + terms[:, step], narrow)
    return total


OVERWRITTEN = Fault(
    "overwritten-gradient",
    "overlapping windows overwrite a cell's gradient instead of adding to it",
    gradient=_overwritten,
)
NARROW = Fault("narrow-accumulator", "the running sum is kept in too narrow a type", output=_narrow)
