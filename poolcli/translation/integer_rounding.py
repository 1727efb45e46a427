"""Decides whether two integer averages round alike.

A window's result follows from the sum of its cells and from its size, so every possible sum is tried for each size of
window. Two int8 cells have 511 sums. The sum 5 gives 3 if halves round away from zero and 2 if they round to even,
so those two rules differ.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from poolcli.compute.engine import Job
from poolcli.core import dtypes
from poolcli.core.dtypes import Array
from poolcli.core.plan import Axis, Plan
from poolcli.reference.backend import Reference
from poolcli.tensors.blocks import Source
from poolcli.translation.pairing import Pairing, paired

# Past this many sums for one size of window, or this many sizes, only equal rules count as equal.
_MAX_SUMS = 2**22
_MAX_SIZES = 2**10


def rounds_alike(source: Plan, target: Plan, pairings: Sequence[Pairing]) -> bool:
    by_axis = [_window_sizes(source, target, pair) for pair in pairings]
    if source.divisor != target.divisor or any(own != other for sizes in by_axis for _, _, own, other in sizes):
        return False
    if (source.quantisation.ratio, source.quantisation.zero_point) != (
        target.quantisation.ratio,
        target.quantisation.zero_point,
    ):
        return False
    padded = any(any(pair.added) for pair in pairings)
    if _arithmetic(source) == _arithmetic(target) and not (padded and source.rules.zero_point == "none"):
        return True
    return math.prod(map(len, by_axis)) <= _MAX_SIZES and all(
        _agree(source, target, *zip(*window, strict=True)) for window in itertools.product(*by_axis)
    )


def copies(plan: Plan) -> bool:
    """Whether every output of an integer average is the one cell in its window."""
    if not plan.requantises or (plan.divisor or 1) != 1:
        return False
    by_axis = [paired(axis, axis).source for axis in plan.axes]
    lone = all(
        (windows.real == 1).all() and (plan.divisor or windows.counted(plan.rules.divisor).max() == 1)
        for windows in by_axis
    )
    lossless = plan.rules.scaling == "exact" or (plan.element.size <= 2 and plan.rules.round.startswith("half"))
    return lone and lossless and plan.quantisation.ratio == 1 and len(set(plan.zero_points)) == 1


def tie_inputs(plan: Plan, count: int) -> Iterator[Array]:
    """Flat inputs that differ by one code in ever more cells, and so pass through the ties of every window."""
    element, cells = plan.element, math.prod(plan.input_shape)
    levels = (plan.quantisation.zero_point, plan.quantisation.zero_point - 1, 1, 2, element.lowest, element.largest - 1)
    for share, level in itertools.product(range(count), dict.fromkeys(levels)):
        if element.lowest <= level < element.largest:
            raised = np.random.default_rng(share).random(cells) < 0.5 if share else np.arange(cells) % 2 == 1
            yield np.where(raised, *np.array([level + 1, level], element.dtype))


def _window_sizes(source: Plan, target: Plan, pair: Pairing) -> set[tuple[int, ...]]:
    """For each sort of window, both sides' real cells and then both sides' counts."""
    sides = ((source, pair.source), (target, pair.target))
    counts = [
        np.ones_like(windows.taps) if plan.divisor else np.maximum(windows.counted(plan.rules.divisor), 1)
        for plan, windows in sides
    ]
    return set(map(tuple, np.stack([pair.source.real, pair.target.real, *counts], axis=1).tolist()))


def _arithmetic(plan: Plan) -> tuple[object, ...]:
    return plan.rules.scaling, plan.rules.round, plan.rules.zero_point, plan.quantisation


@lru_cache(maxsize=64)
def _agree(
    source: Plan, target: Plan, real: Sequence[int], padded: Sequence[int], counts: Sequence[int], _: Sequence[int]
) -> bool:
    cells, element = math.prod(real), source.element
    if element.size > 2 or cells * (element.largest - element.lowest) > _MAX_SUMS:
        return False
    sums = np.arange(cells * int(element.lowest), cells * int(element.largest) + 1)
    padding = (math.prod(padded) - cells) * source.quantisation.zero_point
    own, other = _results(source, sums, cells, counts), _results(target, sums + padding, math.prod(padded), counts)
    return own is not None and other is not None and np.array_equal(own, other)


def _results(plan: Plan, sums: Array, cells: int, counts: Sequence[int]) -> Array | None:
    """The code for each sum, from a wide cell that holds all of it. None if the order of the cells can matter."""
    centred, given = sums - cells * plan.zero_points[0], plan.quantisation
    if plan.rules.scaling == "dequantise" and math.frexp(given.scale)[0] != 0.5:
        steps = float(given.ratio) / (plan.divisor or math.prod(counts))
        largest = abs(steps) * np.abs(centred).max() + abs(given.output_zero_point)
        value = centred * steps + plan.zero_points[1]
        is_unsaturated = (plan.element.lowest < value) & (value < plan.element.largest)
        if (is_unsaturated & (np.abs(value % 1 - 0.5) <= (cells + 4) * largest * 2.0**-24)).any() and cells > 1:
            return None
    lone = replace(
        plan,
        leading=(len(sums),),
        axes=tuple(Axis(1, 1, count, hi=count - 1) for count in counts),
        trailing=(),
        element=dtypes.TYPES["int32"],
        rules=replace(plan.rules, divisor="kernel"),
        clamp=(plan.element.lowest, plan.element.largest),
    )
    x = (centred + plan.zero_points[0]).astype(np.int32).reshape(lone.input_shape)
    return Job(lone, Reference()).result("y", Source.of(x, "x"))
