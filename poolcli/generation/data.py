"""What the tensors of a case hold. Each pattern is for a kind of fault that ordinary data hides."""

import math
from collections.abc import Sequence

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, Shape
from poolcli.core.plan import Plan

SEARCH_PATTERNS = (
    "plain",
    "negative",
    "ties",
    "nearly tied",
    "huge",
    "ramps",
    "late peak",
    "NaN",
    "infinite",
    "positive",
)
SUM_PATTERNS = ("plain", "positive", "exact", "huge", "tiny", "NaN", "infinite")
INTEGER_PATTERNS = ("plain", "halves", "extreme", "negative", "ties", "ramps", "positive")
NOT_FINITE = ("NaN", "infinite")
# Each shows faults that no other does, so every path through a kernel should meet it.
SPECIAL_PATTERNS = ("negative", "ties", "nearly tied", "huge", "tiny", "NaN", "infinite", "halves", "extreme")


def patterns_for(kind: str, floats: bool, finite: bool) -> list[str]:
    patterns = (SEARCH_PATTERNS if kind in ("max", "min") else SUM_PATTERNS) if floats else INTEGER_PATTERNS
    return [pattern for pattern in patterns if not (finite and pattern in NOT_FINITE)]


def telling_patterns(kind: str, dtype: str) -> tuple[str, ...]:
    """Those on which one lost or misplaced cell shows, however large the window, as often as each is to be drawn."""
    if kind in ("max", "min"):
        return ("plain", "plain", "negative", "ramps", "ties")
    return ("exact", "exact", "positive", "plain") if dtypes.TYPES[dtype].is_float else ("extreme", "extreme", "plain")


def draw_x(rng: np.random.Generator, plan: Plan, pattern: str, others: Sequence[str] = ()) -> Array:
    """Vector tails lie in the last planes, which have the pattern. Some of the others take one of `others`."""
    count, sizes = plan.planes * plan.channels, tuple(axis.size for axis in plan.axes)
    draw = _floats if plan.element.is_float else _integers
    planes = draw(rng, plan, pattern, (count, *sizes))
    for number, other in enumerate(rng.permutation(len(others))[: count * 2 // 3]):
        part = planes[number : -1 : len(others) + 3]
        part[...] = draw(rng, plan, others[other], part.shape)
    arranged = np.moveaxis(planes.reshape(plan.planes, plan.channels, *sizes), 1, -1).reshape(plan.input_shape)
    return np.ascontiguousarray(dtypes.convert(arranged, plan.element.dtype))


def draw_dy(rng: np.random.Generator, plan: Plan, pattern: str = "plain") -> Array:
    """It needs the whole mantissa, and is never so small that losing it would not show."""
    dy = rng.choice([-1, 1, 1], plan.output_shape) * rng.uniform(0.25, 4, plan.output_shape)
    # Where a framework multiplies by a weight that may be 0, it has no one answer for such a gradient.
    is_only_added = plan.kind in ("avg", "sum") or (plan.selects and plan.rules.ties in ("first", "last", "column"))
    if pattern in NOT_FINITE and is_only_added and rng.random() < 0.5:
        dy.flat[rng.integers(dy.size, size=2)] = np.nan if pattern == "NaN" else np.inf
    return dtypes.convert(dy, plan.element.dtype)


def _floats(rng: np.random.Generator, plan: Plan, pattern: str, shape: Shape) -> Array:
    x = (_searched if plan.selects else _summed)(rng, plan, pattern, shape)
    if pattern in NOT_FINITE:
        some = min(0.3, 1 / plan.taps)
        shares = (
            (some / 2, some, 0.4)
            if pattern == "NaN"
            else (0.9 ** (1 / plan.taps), 1 - some / 2)
            if plan.selects
            else (some,)
        )
        # Code that compares bits can tell the two signs of NaN apart, and x86 makes the negative one.
        special = np.copysign(np.nan, rng.choice([-1, 1], _per_plane(shape))) if pattern == "NaN" else -np.inf
        x = np.where(rng.random(shape) < rng.choice(shares, _per_plane(shape)), special, x)
        x[(rng.random(shape) < some / 8) & (pattern == "infinite")] = np.inf
    return -x if plan.kind == "min" else x


def _searched(rng: np.random.Generator, plan: Plan, pattern: str, shape: Shape) -> Array:
    """For max. Most planes lie below 0, where a wrong start and a padding of zeros show."""
    element, each = plan.element, _per_plane(shape)
    if pattern == "ramps":  # the first or the last cell wins, however large the window
        return _ramps(rng, shape) + (rng.random(each) / 4 - 1)
    if pattern == "late peak":  # near the end, but before any tail that a vector loop leaves
        cells = math.prod(shape[1:])
        return np.roll(np.arange(-cells, 0.0), -min(cells // 8, 1000)).reshape(shape[1:]) - rng.random(each)
    noise, sign = rng.standard_normal(shape), rng.choice([-1, -1, 1], each)
    if pattern == "plain":
        return 3 * noise
    if pattern == "ties":
        levels = rng.integers(0, 3, shape) * rng.choice([0, 1, 1], each)
        return np.where(rng.random(each) < 0.3, np.maximum(noise, 0), sign * (levels + 1.0))
    if pattern == "nearly tied":  # equal in any narrower type, and for any epsilon
        steps = rng.integers(0, 8 if element.size == 2 else 512, shape) * 2 * element.roundoff
        return np.asarray(
            sign * (1 + steps) * rng.choice([1, 1, 64, 2.0**-10 if element.size == 2 else 2.0**-60], each)
        )
    if pattern == "huge":
        return np.asarray(np.where(rng.random(each) < 0.85, -1, 1) * element.largest * rng.uniform(0.02, 1, shape))
    return np.asarray((np.abs(noise) * 3 + 0.5) * {"negative": -1, "positive": 1}.get(pattern, sign))


def _summed(rng: np.random.Generator, plan: Plan, pattern: str, shape: Shape) -> Array:
    element, each, power = plan.element, _per_plane(shape), plan.power if plan.kind == "lp" else 1
    if pattern == "exact":
        return _exact(rng, plan, shape)
    if pattern == "huge":  # as large as no right kernel overflows on
        room = (element.wide if plan.kind == "avg" and plan.rules.sums == "wide" else element).largest
        taps = math.prod(axis.kernel for axis in plan.axes) * (1 if plan.kind != "lp" else 2**power)
        # Under a fixed divisor a result may be too large for its type. In float16 the sum behind it is still safe.
        may_overflow = not plan.divisor or room > taps * element.largest
        largest = min((room / 4 / taps) ** (1 / power), element.largest / (1 if may_overflow else taps))
        # A running sum loses the small values that follow one huge value.
        is_huge = (rng.random(each) < 0.6) | (rng.random(shape) < 0.3 / plan.taps)
        sizes = np.where(is_huge, largest, min(largest, 1))
        return np.asarray(sizes * rng.uniform(0.5, 1, shape) * rng.choice([1, -1 if plan.kind != "lp" else 1], each))
    if pattern == "tiny":
        return np.asarray(
            rng.uniform(0.5, 1, shape) * max(element.smallest / element.roundoff * 2**6, 1e-20) ** (1 / power)
        )
    return rng.uniform(1, 2, shape) if pattern == "positive" else 3 * rng.standard_normal(shape)


def _exact(rng: np.random.Generator, plan: Plan, shape: Shape) -> Array:
    """Whole numbers, whose partial sums stay small. Dense planes show one lost cell, and sparse ones a divisor."""
    dense = rng.integers(1, 4, shape) * rng.choice([-1.0, 1.0], shape)
    is_corner = np.ones(shape, bool)
    for axis in range(1, len(shape)):
        np.moveaxis(is_corner, axis, 0)[1:-1] = False
    sparse = np.abs(dense) * ((rng.random(shape) < 24 / plan.taps) | is_corner)
    is_dense = (np.arange(shape[0]) + rng.integers(2)).reshape(_per_plane(shape)) % 2 == 0
    return np.asarray(np.where(is_dense, dense, sparse))


def _integers(rng: np.random.Generator, plan: Plan, pattern: str, shape: Shape) -> Array:
    element, each = plan.element, _per_plane(shape)
    # 64-bit sums keep clear of the overflow that frameworks do not guard against.
    shift = plan.taps.bit_length() * (plan.requantises and element.size == 8)
    low, high = int(element.lowest) >> shift, int(element.largest) >> shift
    zero, dtype = plan.quantisation.zero_point, element.dtype

    def between(least: int, most: int, size: Shape = shape) -> Array:
        return rng.integers(min(max(least, low), high), min(max(most, low), high), size, dtype, endpoint=True)

    if pattern == "halves":  # any even number of neighbours averages to a half
        base = np.where(
            rng.random(each) < 0.5, between(zero - 9, min(zero + 8, high - 1), each), between(low, high - 1, each)
        )
        return np.asarray(base + (np.indices(shape).sum(axis=0) % 2).astype(dtype))
    if pattern == "extreme":  # saturates, and overflows a narrow sum
        return np.where(rng.random(each) < 0.5, between(high - 3, high), between(low, low + 3))
    if pattern == "negative":
        return between(low, zero - 1 if zero > low + 8 else low + 8)
    if pattern == "positive":
        return between(zero + 1, zero + 100)
    if pattern == "ramps":
        ramps = np.round(_ramps(rng, shape) / math.prod(shape[1:]) * -120).astype(dtype)
        return np.asarray(ramps + between(low, high - 120, each))
    return between(zero - 1, zero + 1) if pattern == "ties" else between(low, high)


def _ramps(rng: np.random.Generator, shape: Shape) -> Array:
    """Distinct numbers below 0 that rise in some planes, and fall in the others."""
    falling = -np.arange(1.0, math.prod(shape[1:]) + 1).reshape(shape[1:])
    return np.where(rng.random(_per_plane(shape)) < 0.55, np.flip(falling), falling)


def _per_plane(shape: Shape) -> Shape:
    return (shape[0], *[1] * (len(shape) - 1))
