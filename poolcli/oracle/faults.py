"""Models of the faults that no option expresses."""

from collections.abc import Iterator

import numpy as np

from poolcli import dtypes
from poolcli.dtypes import Array, DType
from poolcli.reference.sums import Sums
from poolcli.reference.windows import Windows

OVERWRITTEN = "overwritten-gradient"
NARROW = "narrow-accumulator"

_MAX_STEPS = 2**17  # bfloat16 sums are stepped through in Python


def overwritten(windows: Windows, gradients: Array, takes: Array, theirs: Array) -> Array:
    """Each cell keeps one window's gradient instead of their sum.

    Which one depends on loop order, or on a race, so it is the one nearest to `theirs`.
    """
    distance = np.nan_to_num(np.abs(gradients - windows.gather(theirs, 0.0)), nan=np.finfo(np.float64).max)
    distance = np.where(takes, distance, np.inf)
    nearest = takes & (distance == windows.gather(windows.scatter(distance, np.minimum, np.inf), -1.0))
    kept = windows.scatter(np.where(nearest, gradients, -np.inf), np.maximum, -np.inf)
    return np.where(windows.scatter(nearest) > 0, kept, 0.0)


def narrow_outputs(pooled: Sums, dtype: DType) -> Iterator[Array]:
    """The outputs when the running sum is rounded to too narrow a type, for each usual way to loop."""
    names = {"float64": ["float32"], "float32": ["float16", "bfloat16"]}.get(dtypes.name_of(dtype))
    terms, row = pooled.terms, len(pooled.windows.axes[-1].place)
    for narrow in [dtypes.named(name) for name in names] if names else [dtype]:
        for start in (terms, _rounded(terms, narrow)) if names else (_rounded(terms, narrow),):
            yield pooled.finish(_running_sum(start, narrow))
        rows = terms.reshape(len(terms), -1, row, *terms.shape[2:]).swapaxes(1, 2)
        yield pooled.finish(_running_sum(_running_sum(rows, narrow), narrow))
        if pooled.plan.kind == "avg":
            yield _running_sum(_rounded(terms / pooled.divisor, narrow), narrow)


def _rounded(values: Array, dtype: DType) -> Array:
    return dtypes.numbers(dtypes.convert(values, dtype)).astype(np.float64)


def _running_sum(terms: Array, dtype: DType) -> Array:
    if dtype != dtypes.BFLOAT16 and np.array_equal(_rounded(terms, dtype), terms, equal_nan=True):
        return np.add.accumulate(terms.astype(dtype), axis=1)[:, -1].astype(np.float64)
    total = np.zeros_like(terms[:, 0])
    for step in range(min(terms.shape[1], _MAX_STEPS)):
        total = _rounded(total + terms[:, step], dtype)
    return total
