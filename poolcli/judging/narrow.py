"""What results come to when running totals or powers are kept in a 16-bit type."""

import math
from collections.abc import Iterator

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType, rounded
from poolcli.judging import bounds
from poolcli.reference.sums import Sums
from poolcli.reference.windows import Windows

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


def averages(pooled: Sums) -> Iterator[Array]:
    """A plain loop in the input's type, whose sum is divided at once, or by one axis's size after another."""
    element = pooled.plan.element
    y = _running_sum(pooled.terms, element)
    yield pooled.finish(y)
    for sizes in pooled.windows.count_by_axis(pooled.counts):
        y = rounded(y / rounded(sizes.astype(np.float64), element), element)
    yield y


def gradient_sums(windows: Windows, gradients: Array, element: ElementType) -> Iterator[Array]:
    """`dx` when each window adds into it in turn, from the first window or from the last."""
    shape = windows.scatter(gradients).shape
    size = math.prod(shape)
    cells = windows.gather(np.arange(size).reshape(shape), size).swapaxes(1, 2).reshape(-1)
    terms = dtypes.convert(gradients, element.dtype).swapaxes(1, 2).reshape(-1)
    for direction in (1, -1):
        totals = np.zeros(size + 1, element.dtype)
        np.add.at(totals, cells[::direction], terms[::direction])
        yield totals[:-1].astype(np.float64).reshape(shape)


def lp_outputs(pooled: Sums) -> Iterator[tuple[Array, Array]]:
    """Lp as separate operations that each store their result: a power, an average, a product and a root.

    Each value comes with a bound, for the last digit in which one library's power differs from another's.
    """
    element, power, count = pooled.plan.element, pooled.plan.power, pooled.windows.count
    real, terms = np.maximum(count("real"), 1), rounded(pooled.terms, element)
    taps = real / pooled.divisor
    total = rounded(rounded(terms.sum(axis=1) / real, element) * taps, element)
    may_survive = (np.abs(pooled.terms) > element.smallest / 4).any(axis=1)
    error = bounds.growth(2 + power, element) * np.abs(terms).sum(axis=1) / pooled.divisor
    bound = bounds.root_error(np.abs(total), error + 2 * taps * element.smallest * may_survive, power, element)
    y = pooled.finish(total * pooled.divisor)
    yield y, bound
    yield np.sign(y) * np.abs(y) ** (power * rounded(np.array(1 / power), element)), bound  # the exponent is stored too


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
