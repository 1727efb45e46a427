"""What sums come to when their running total is kept in too narrow a type."""

from collections.abc import Iterator

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType, rounded
from poolcli.reference.sums import Sums

_MAX_STEPS = 2**12  # sums of wider terms are stepped through in Python


def narrow_outputs(pooled: Sums, theirs: Array | None = None) -> Iterator[Array]:
    """For each usual way to loop; the plain loop comes first. Types that cannot have made `theirs` are left out."""
    element, terms, row = pooled.plan.element, pooled.terms, len(pooled.windows.axes[-1].place)
    rows = terms.reshape(len(terms), -1, row, *terms.shape[2:]).swapaxes(1, 2)
    for narrow in [dtypes.TYPES[name] for name in element.narrower] or [element]:
        if theirs is not None and not _could_make(narrow, pooled, theirs):
            continue
        yield pooled.finish(_running_sum(rounded(terms, narrow), narrow))
        if element.narrower:
            yield pooled.finish(_running_sum(terms, narrow))
        yield pooled.finish(_running_sum(_running_sum(rows, narrow), narrow))
        if pooled.plan.kind == "avg":
            yield _running_sum(rounded(terms / pooled.divisor, narrow), narrow)


def _could_make(narrow: ElementType, pooled: Sums, theirs: Array) -> bool:
    """Some output, or the sum behind it, must then be a number of that type."""
    totals, slack = np.stack([theirs, theirs * pooled.divisor]), 8 * pooled.plan.element.roundoff
    return pooled.plan.kind == "lp" or bool(np.isclose(rounded(totals, narrow), totals, slack, 0, True).any())


def _running_sum(terms: Array, narrow: ElementType) -> Array:
    if terms.shape[1] > _MAX_STEPS or np.array_equal(rounded(terms, narrow), terms, equal_nan=True):
        return np.add.accumulate(dtypes.convert(terms, narrow.dtype), axis=1)[:, -1].astype(np.float64)
    total = np.zeros_like(terms[:, 0])
    for step in range(terms.shape[1]):
        total = rounded(total + terms[:, step], narrow)
    return total
