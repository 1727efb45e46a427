"""How far a correct implementation may be from the float64 reference, for each element.

Everything follows from one fact: with unit roundoff u, an addition is off by at most u times the partial sum that it
makes. Adding 1, 2 and 3 in turn makes the partial sums 3 and 6, so the total is off by at most 9u.

A small window is allowed the worst order there is. For a large one that would allow nearly anything, so it is allowed
what its own partial sums reach in the orders that loops really take. `forward` then carries the error of the sum
through the division or the root, and through the rounding of the result.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType
from poolcli.judging.tolerance import finite
from poolcli.reference.sums import Sums
from poolcli.reference.windows import Windows

FEW_TERMS = 32  # up to which every order is allowed for
_LANES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_OUTPUT_ROUNDINGS = 4  # the sum, and a division by each axis's size, may each be stored narrow
_POWER_ROUNDINGS = 6  # a power or root by library function, and the scaling around it


def forward(pooled: Sums, error: Array, stored: ElementType | None = None) -> Array:
    """What an `error` in each window's sum, and the steps after it, do to the output.

    By default the result is `stored` in the input's type. Lp's powers are kept in float32 or wider.
    """
    plan = pooled.plan
    stored, powers_in = stored or plan.element, plan.element.wide
    roundings = _OUTPUT_ROUNDINGS - (len(plan.axes) < 3)
    if plan.kind != "lp":
        rounding = growth(roundings, stored) * np.abs(pooled.y) + 3 * stored.smallest
        return np.asarray(error / np.abs(pooled.divisor) + rounding)
    size = np.abs(pooled.total) / pooled.divisor
    spread = root_error(size, (error + power_error(pooled, powers_in)) / pooled.divisor, plan.power, powers_in)
    return np.asarray(spread + growth(roundings, stored) * size ** (1 / plan.power) + stored.smallest)


def root_error(size: Array, error: Array, power: float, taken_in: ElementType) -> Array:
    """How far the root of a sum of this `size` moves, if the sum is off by `error`."""
    root = size ** (1 / power)
    spread = np.maximum((size + error) ** (1 / power) - root, root - np.maximum(size - error, 0) ** (1 / power))
    spread = np.where(error > size, spread + root + error ** (1 / power), spread)  # the sign is open
    # Rounding the exponent 1/p changes the root in proportion to its logarithm.
    steps = _POWER_ROUNDINGS + np.abs(np.log(np.maximum(root, taken_in.smallest)))
    return np.asarray(spread + growth(finite(steps), taken_in) * root)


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
    grid, wide = _grid(pooled, chosen), pooled.plan.element.wide
    partials = np.max([_partials(lanes) for lanes in itertools.islice(_orders(grid), most)], axis=0)
    return np.asarray(partials * growth(grid[0].size, wide) / grid[0].size)


def loop_totals(pooled: Sums, chosen: Array) -> Iterator[Array]:
    """The sums of the `chosen` windows as those loops really compute them, roundings and all."""
    grid, wide = _grid(pooled, chosen), pooled.plan.element.wide.dtype
    divisor = np.broadcast_to(pooled.divisor, chosen.shape)[chosen]
    shares = [np.ones_like(divisor), 1 / divisor] if pooled.plan.kind == "avg" else [np.ones_like(divisor)]
    for lanes, share, direction in itertools.product(list(_orders(grid)), shares, (1, -1)):
        terms = lanes[:, ::direction].astype(wide) * share.astype(wide)[:, None, None]
        yield terms.cumsum(axis=1)[:, -1].cumsum(axis=1)[:, -1] / share


def _grid(pooled: Sums, chosen: Array) -> Array:
    """The terms of the chosen windows, as (window, depth, height, width)."""
    terms = np.moveaxis(pooled.terms, 1, -1)[chosen]
    return np.asarray(terms.reshape(len(terms), *(len(axis.place) for axis in pooled.windows.axes)))


def _orders(grid: Array) -> Iterator[Array]:
    """The orders in which loops add, each as (window, step, lane). The lanes are added up last."""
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


def power_error(pooled: Sums, powers_in: ElementType) -> Array:
    """What the rounding of lp's powers adds to their sum."""
    underflow = 2 * pooled.windows.count("real") * powers_in.smallest * (pooled.magnitude > 0)
    return np.asarray(growth(_POWER_ROUNDINGS + pooled.plan.power, powers_in) * pooled.magnitude + underflow)


def sign_is_open(pooled: Sums, powers_in: ElementType) -> Array:
    """Lp sums that are within their own rounding of 0."""
    error = any_order(pooled) + power_error(pooled, powers_in)
    return np.asarray((np.abs(pooled.total) <= error) & np.isfinite(pooled.total))


def overflows(pooled: Sums, held_in: ElementType) -> tuple[Array, Array]:
    """Where a sum of finite terms in this type can reach infinity, and where minus infinity."""
    limit = held_in.largest * (1 - 4 * held_in.roundoff) * np.minimum(np.abs(pooled.divisor), 1)
    if not (pooled.magnitude > limit).any():
        return (np.zeros(pooled.magnitude.shape, bool),) * 2
    terms = np.where(np.isfinite(pooled.cells), pooled.terms * np.sign(pooled.divisor), 0)
    return np.maximum(terms, 0).sum(axis=1) > limit, np.maximum(-terms, 0).sum(axis=1) > limit


def backward(windows: Windows, gradients: Array, stored: ElementType, roundings: float) -> tuple[Array, Array]:
    """For gradients that are summed in float32 or wider: the bound, and the part of it that is not due to `stored`.

    `roundings` is how often each term is rounded before it is added.
    """
    count, magnitude = windows.scatter(gradients != 0), windows.scatter(np.abs(gradients))
    summing = growth(np.maximum(count - 1, 0), stored.wide)

    def rounded_in(element: ElementType) -> Array:
        terms = growth(roundings, element) * magnitude + count * roundings * element.smallest
        return np.asarray(terms + summing * (magnitude + terms))

    in_wide = rounded_in(stored.wide)
    if stored == stored.wide:
        return in_wide, in_wide
    return rounded_in(stored) + stored.roundoff * magnitude * (count > 1), in_wide


def lp_backward(pooled: Sums, dy: Array) -> Array:
    """What an lp gradient inherits from the error of a norm that is worked out in float32 or wider."""
    element, power, norm = pooled.plan.element, pooled.plan.power, np.abs(pooled.y)
    error = forward(pooled, any_order(pooled), element.wide) + element.smallest
    drift = np.where(norm > error, (norm / (norm - error)) ** (power - 1) - 1, 0)[:, None]
    underflow = element.wide.smallest * pooled.windows.count("taps") * power * np.abs(pooled.cells) ** (power - 1)
    return pooled.windows.scatter(finite(np.abs(pooled.gradients(dy)) * drift + underflow))


def open_lp_gradient(pooled: Sums, dy: Array, powers_in: ElementType) -> Array:
    """The bound where a norm could be 0 or could overflow. It is infinite where that settles nothing."""
    near_zero = sign_is_open(pooled, powers_in)
    if pooled.plan.power == 1:  # a scaled sum passes through sign(), which may stop the gradient of 0 and of NaN
        stoppable = (near_zero | ~np.isfinite(pooled.total))[:, None] & (pooled.plan.rules.lp == "scaled")
        return pooled.windows.scatter(np.where(stoppable, np.abs(pooled.gradients(dy)), 0))
    ill_posed = (near_zero & (pooled.magnitude > 0)) | np.logical_or(*overflows(pooled, powers_in))
    return pooled.windows.scatter(np.where(ill_posed[:, None], np.inf, np.zeros(pooled.cells.shape)))


def growth(roundings: Array | float, element: ElementType) -> Array:
    """The relative error of so many roundings."""
    # The reference rounds too, which matters when the stored type is float64 itself.
    unit = element.roundoff + dtypes.TYPES["float64"].roundoff
    exponent = np.asarray(roundings * np.log1p(unit))
    return np.asarray(exponent * (1 + 2**-10) if exponent.max() < 2**-10 else np.expm1(np.minimum(exponent, 20)))
