"""How far a correct implementation may be from the float64 reference, for each element.

A sum of n terms, added in any order with unit roundoff u, is off by at most ((1 + u)^n - 1) times the largest
partial sum there can be. Everything here follows from that.
"""

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType
from poolcli.reference.sums import Sums
from poolcli.reference.windows import Windows

_OUTPUT_ROUNDINGS = 3  # the sum, and a division by each of two factors, may each be stored narrow
_POWER_ROUNDINGS = 6  # a power or root by library function, and the scaling around it


def forward(pooled: Sums) -> Array:
    """Sums are taken to be accumulated in float32 or wider."""
    stored, y = pooled.plan.element, pooled.y
    error = sum_error(pooled)
    if pooled.plan.kind != "lp":
        bound: Array = error / np.abs(pooled.divisor) + _growth(_OUTPUT_ROUNDINGS, stored) * np.abs(y)
        return bound + _OUTPUT_ROUNDINGS * stored.smallest
    size, power = np.abs(pooled.total) / pooled.divisor, pooled.plan.power
    error = error / pooled.divisor
    root = size ** (1 / power)
    spread = np.maximum((size + error) ** (1 / power) - root, root - np.maximum(size - error, 0) ** (1 / power))
    spread = np.where(error > size, spread + root + error ** (1 / power), spread)  # the sign is open
    # Rounding the exponent 1/p changes the root in proportion to its logarithm.
    roundings = _POWER_ROUNDINGS + np.abs(np.log(np.maximum(root, stored.smallest)))
    return np.asarray(spread + _growth(roundings, stored) * root + stored.smallest)


def sum_error(pooled: Sums) -> Array:
    """The most by which a window's sum can be off. Lp's powers may be rounded to the stored type."""
    stored, wide = pooled.plan.element, pooled.plan.element.wide
    count, magnitude = pooled.windows.count("real"), pooled.magnitude
    largest_partial = (magnitude + np.abs(pooled.total)) / 2  # all the terms of one sign
    error: Array = _growth(count + 2, wide) * largest_partial + count * wide.smallest
    if pooled.plan.kind == "lp":
        error += _growth(_POWER_ROUNDINGS + pooled.plan.power, stored) * magnitude
        error += 2 * count * stored.smallest * (magnitude > 0)
    return error


def may_overflow(pooled: Sums) -> Array:
    """Windows of finite cells whose sum a framework cannot hold. Lp's powers may be kept in the stored type."""
    held_in = pooled.plan.element if pooled.plan.kind == "lp" else pooled.plan.element.wide
    too_large: Array = pooled.magnitude / np.minimum(np.abs(pooled.divisor), 1) > held_in.largest
    return too_large & np.isfinite(pooled.cells).all(axis=1) if too_large.any() else too_large


def group_share(windows: Windows, taps: Array, dy: Array, stored: ElementType, roundings: float) -> Array:
    """Each cell's part of the error in the total of a group of ties, in which every window counts once."""
    count = windows.scatter(taps)
    shares = np.where(taps, np.abs(dy)[:, None] / np.maximum(taps.sum(axis=1, keepdims=True), 1), 0)
    return np.asarray(_growth(count.max() + roundings, stored) * windows.scatter(shares) + count * stored.smallest)


def backward(windows: Windows, gradients: Array, stored: ElementType, roundings: float) -> Array:
    """`roundings` is how often each term is rounded before it is added.

    Frameworks add into the gradient tensor itself, so here sums may be kept in the stored type.
    """
    count = windows.scatter(gradients != 0)
    steps = np.maximum(count - 1, 0) + roundings
    bound: Array = _growth(steps, stored) * windows.scatter(np.abs(gradients)) + count * roundings * stored.smallest
    return bound


def lp_backward(pooled: Sums, dy: Array) -> Array:
    """What an lp gradient inherits from the error of its norm. Where that could be 0, anything goes."""
    stored, power, norm = pooled.plan.element, pooled.plan.power, np.abs(pooled.y)
    near_zero = (np.abs(pooled.total) <= sum_error(pooled)) & np.isfinite(pooled.total)
    if power == 1:  # a scaled sum of 0 passes through sign(), which may stop the gradient
        stoppable = near_zero[:, None] & (pooled.plan.rules.lp == "scaled")
        return pooled.windows.scatter(np.where(stoppable, np.abs(pooled.gradients(dy)), 0))
    error = forward(pooled)
    drift = np.where(norm > error, (norm / (norm - error)) ** (power - 1) - 1, 0)[:, None]
    underflow = stored.smallest * pooled.windows.count("taps") * power * np.abs(pooled.cells) ** (power - 1)
    per_tap = np.abs(pooled.gradients(dy)) * drift + underflow
    ill_posed = (near_zero & (pooled.magnitude > 0)) | may_overflow(pooled)
    return pooled.windows.scatter(np.where(ill_posed[:, None], np.inf, np.where(np.isfinite(per_tap), per_tap, 0)))


def _growth(roundings: Array | float, element: ElementType) -> Array:
    # The reference rounds too, which matters when the stored type is float64 itself.
    unit = element.roundoff + dtypes.TYPES["float64"].roundoff
    return np.asarray(np.expm1(np.minimum(roundings * np.log1p(unit), 20)))
