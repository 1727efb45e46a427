"""How far a correct implementation may be from the float64 reference, for each element.

With unit roundoff u, an addition is off by at most u times the partial sum that it makes. Everything here follows
from that.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType
from poolcli.reference.sums import Sums
from poolcli.reference.windows import Windows

FEW_TERMS = 32  # up to which every order is allowed for
_LANES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_OUTPUT_ROUNDINGS = 4  # the sum, and a division by each axis's size, may each be stored narrow
_POWER_ROUNDINGS = 6  # a power or root by library function, and the scaling around it


def forward(pooled: Sums, error: Array) -> Array:
    """What an `error` in each window's sum, and the steps after it, do to the output."""
    stored, y = pooled.plan.element, pooled.y
    if pooled.plan.kind != "lp":
        roundings = _OUTPUT_ROUNDINGS - (len(pooled.plan.axes) < 3)
        return np.asarray(error / np.abs(pooled.divisor) + growth(roundings, stored) * np.abs(y) + 3 * stored.smallest)
    size, power = np.abs(pooled.total) / pooled.divisor, pooled.plan.power
    error = (error + _power_error(pooled)) / pooled.divisor
    root = size ** (1 / power)
    spread = np.maximum((size + error) ** (1 / power) - root, root - np.maximum(size - error, 0) ** (1 / power))
    spread = np.where(error > size, spread + root + error ** (1 / power), spread)  # the sign is open
    # Rounding the exponent 1/p changes the root in proportion to its logarithm.
    steps = _POWER_ROUNDINGS + np.abs(np.log(np.maximum(root, stored.smallest)))
    return np.asarray(spread + growth(steps, stored) * root + stored.smallest)


def any_order(pooled: Sums) -> Array:
    """The error of a window's sum in float32 or wider, in the worst order there is: all terms of one sign first."""
    wide, count = pooled.plan.element.wide, pooled.windows.count("real")
    largest_partial = (pooled.magnitude + np.abs(pooled.total)) / 2
    return np.asarray(growth(count + 2, wide) * largest_partial + count * wide.smallest)


def pairwise(pooled: Sums) -> Array:
    """The error of a sum by halves, of terms that may have been scaled first."""
    wide, count = pooled.plan.element.wide, pooled.windows.count("real")
    return np.asarray(growth(np.log2(count + 1) + 3, wide) * pooled.magnitude + count * wide.smallest)


def usual_orders(pooled: Sums, chosen: Array, most: int | None = None) -> Array:
    """What the `chosen` windows' own partial sums add to that, in the worst of the orders that loops take."""
    terms, wide = np.moveaxis(pooled.terms, 1, -1)[chosen], pooled.plan.element.wide
    grid = terms.reshape(len(terms), *(len(axis.place) for axis in pooled.windows.axes))
    partials = np.max([_partials(lanes) for lanes in itertools.islice(_orders(grid), most)], axis=0)
    return np.asarray(partials * growth(terms.shape[1], wide) / terms.shape[1])


def _orders(grid: Array) -> Iterator[Array]:
    """Each as (window, step, lane)."""
    by_rows, by_columns = grid.reshape(len(grid), -1), grid.transpose(0, 3, 2, 1).reshape(len(grid), -1)
    for lanes in sorted({*_LANES, grid.shape[3]}):
        if lanes == 1 or 4 * lanes <= by_rows.shape[1]:
            yield np.pad(by_rows, [(0, 0), (0, -by_rows.shape[1] % lanes)]).reshape(len(grid), -1, lanes)
    yield by_columns[:, :, None]
    yield by_columns.reshape(len(grid), grid.shape[3], -1)  # each row apart


def _partials(lanes: Array) -> Array:
    """The sizes of all partial sums together, going forwards or backwards. Adding 0 makes no new one."""
    running = lanes.cumsum(axis=1)
    totals, adds = running[:, -1:], lanes != 0
    sizes = np.maximum(*((np.abs(part) * adds).sum(axis=(1, 2)) for part in (running, totals - running + lanes)))
    return np.asarray(sizes + _partials(totals.swapaxes(1, 2)) if lanes.shape[2] > 1 else sizes)


def _power_error(pooled: Sums) -> Array:
    """Lp's powers may be rounded to the stored type."""
    stored, magnitude = pooled.plan.element, pooled.magnitude
    underflow = 2 * pooled.windows.count("real") * stored.smallest * (magnitude > 0)
    return np.asarray(growth(_POWER_ROUNDINGS + pooled.plan.power, stored) * magnitude + underflow)


def sign_is_open(pooled: Sums) -> Array:
    """Lp sums that are within their own rounding of 0."""
    return np.asarray((np.abs(pooled.total) <= any_order(pooled) + _power_error(pooled)) & np.isfinite(pooled.total))


def overflows(pooled: Sums) -> tuple[Array, Array]:
    """Where a framework's sum of finite terms can reach infinity, and where minus infinity.

    Lp's powers may be kept in the stored type.
    """
    held_in = pooled.plan.element if pooled.plan.kind == "lp" else pooled.plan.element.wide
    limit = held_in.largest * (1 - 4 * held_in.roundoff) * np.minimum(np.abs(pooled.divisor), 1)
    if not (pooled.magnitude > limit).any():
        return (np.zeros(pooled.magnitude.shape, bool),) * 2
    terms = np.where(np.isfinite(pooled.cells), pooled.terms * np.sign(pooled.divisor), 0)
    return np.maximum(terms, 0).sum(axis=1) > limit, np.maximum(-terms, 0).sum(axis=1) > limit


def backward(windows: Windows, gradients: Array, stored: ElementType, roundings: float) -> tuple[Array, Array]:
    """For sums kept in float32 or wider, and in the stored type, as when frameworks add into the gradient itself.

    `roundings` is how often each term is rounded before it is added.
    """
    count, magnitude = windows.scatter(gradients != 0), windows.scatter(np.abs(gradients))
    additions = np.maximum(count - 1, 0)
    terms = growth(roundings, stored) * magnitude + count * roundings * stored.smallest
    wide = terms + growth(additions, stored.wide) * (magnitude + terms)
    if stored == stored.wide:
        return wide, wide
    wide += stored.roundoff * magnitude * (count > 1)
    # However many terms a narrow sum absorbs without growing, it keeps its first.
    most = magnitude * (1 - 0.5 / np.maximum(count, 1))
    return wide, np.maximum(wide, terms + np.minimum(growth(additions, stored) * (magnitude + terms), most))


def lp_backward(pooled: Sums, dy: Array) -> Array:
    """What an lp gradient inherits from the error of its norm. Where that could be 0, anything goes."""
    stored, power, norm = pooled.plan.element, pooled.plan.power, np.abs(pooled.y)
    near_zero = sign_is_open(pooled)
    if power == 1:  # a scaled sum passes through sign(), which may stop the gradient of 0 and of NaN
        stoppable = (near_zero | ~np.isfinite(pooled.total))[:, None] & (pooled.plan.rules.lp == "scaled")
        return pooled.windows.scatter(np.where(stoppable, np.abs(pooled.gradients(dy)), 0))
    error = forward(pooled, any_order(pooled))
    drift = np.where(norm > error, (norm / (norm - error)) ** (power - 1) - 1, 0)[:, None]
    underflow = stored.smallest * pooled.windows.count("taps") * power * np.abs(pooled.cells) ** (power - 1)
    per_tap = np.abs(pooled.gradients(dy)) * drift + underflow
    ill_posed = (near_zero & (pooled.magnitude > 0)) | np.logical_or(*overflows(pooled))
    return pooled.windows.scatter(np.where(ill_posed[:, None], np.inf, np.where(np.isfinite(per_tap), per_tap, 0)))


def growth(roundings: Array | float, element: ElementType) -> Array:
    """The relative error of so many roundings."""
    # The reference rounds too, which matters when the stored type is float64 itself.
    unit = element.roundoff + dtypes.TYPES["float64"].roundoff
    exponent = np.asarray(roundings * np.log1p(unit))
    return np.asarray(exponent * (1 + 2**-10) if exponent.max() < 2**-10 else np.expm1(np.minimum(exponent, 20)))
