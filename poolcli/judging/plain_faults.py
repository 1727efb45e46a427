"""Whether a result that is within its bounds is also clearly the right one.

A bound can be so wide that it covers a plain fault. Printed with two decimals, the average of 0.11 and 0.12 may read
0.12, and so does their maximum. A float32 sum of 656,100 cells may be further off than one of its 810 rows is worth.
A match then proves nothing, and the verdict is inconclusive.

So this works out what the plain faults would give: zeros, a lost row, another divisor, another kind. It measures how
far the result and each fault lie beyond what an accurate kernel gives. There is doubt if the result is half as far
out as some fault. A slight fault, such as one lost cell, is too easily equalled by rounding for that: it raises
doubt only if it fits the result twice as well as the right answer does. A result that a real float32 loop gives is
right, however far out it is.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType
from poolcli.core.plan import Plan
from poolcli.judging import bounds
from poolcli.judging.blocks import Pooled
from poolcli.judging.tolerance import Comparison, finite
from poolcli.reference.requantised import Requantised
from poolcli.reference.sums import Sums

ZEROS = "all zeros"
_USUAL_ROUNDINGS = 4  # of a result to its own type, which no right kernel needs to avoid


@dataclass(frozen=True)
class Doubt:
    """Why a tensor that is not wrong does not pass either."""

    tensor: str
    fault: str | None  # the plain fault that would match as well; None if nothing in the tensor could be judged
    advice: str


class PlainFault(NamedTuple):
    name: str
    values: Array
    is_slight: bool = False


def in_output(pooled: Pooled, found: Comparison, is_printed: bool) -> str | None:
    """The plain fault that this block of `y` cannot be told from, if there is one."""
    plan = pooled.plan
    if not found.actual.any() and _stored(pooled.output, plan.element).any():
        return ZEROS
    is_long_sum = isinstance(pooled, Sums) and plan.element.is_float and plan.taps > bounds.FEW_TERMS
    if isinstance(pooled, Sums) and is_long_sum:
        found = _or_a_real_loop(pooled, found)
    # Each long sum is a test of its own, so that one wrong plane among right ones shows.
    return _first_alike(found, plan.element, lambda: _faulty_outputs(pooled), each_apart=is_long_sum and not is_printed)


def in_gradient(plan: Plan, exact: Callable[[], Array], found: Comparison) -> str | None:
    """Likewise for a block of `dx`, whose `exact` value is worked out only if it is needed."""
    if not found.actual.any() and _stored(exact(), plan.element).any():
        return ZEROS
    return _first_alike(found, plan.element, lambda: _faulty_gradients(plan, found.expected), each_apart=False)


def _first_alike(
    found: Comparison, element: ElementType, faults: Callable[[], Iterator[PlainFault]], each_apart: bool
) -> str | None:
    expected = found.expected.astype(np.float64)
    counts = np.isfinite(expected) & np.isfinite(found.actual) & ~found.unjudged

    def beyond(values: Array, centre: Array) -> Array:
        """How far `values` lie outside what an accurate kernel gives for `centre`."""
        low, high = (_stored(centre + side * found.accuracy, element) for side in (-1, 1))
        distance = np.nan_to_num(np.maximum(np.maximum(low - values, values - high), 0), nan=np.inf)
        return np.where(counts, distance, 0.0)

    def total(distance: Array) -> float:
        """In units of each element's bound, so that large and small elements count alike."""
        return float(finite(distance / found.bound).sum())

    error = beyond(found.actual, expected)
    if not error.any():
        return None
    rounding = _USUAL_ROUNDINGS * (element.roundoff * finite(np.abs(expected)) + element.smallest * element.is_float)
    for fault in faults():
        gap, misfit = beyond(_stored(fault.values, element), expected), beyond(found.actual, fault.values)
        if each_apart:
            is_alike = (2 * misfit <= error) & (gap > 0) if fault.is_slight else 2 * error >= gap
            if (is_alike & (error > rounding) & (np.abs(fault.values - expected) > rounding)).any():
                return fault.name
        if not gap.any() or (gap > 2 * found.bound).any():  # it makes no difference here, or it would have shown
            continue
        is_slight = fault.is_slight or (gap <= rounding).all()
        if 2 * total(misfit) <= total(error) if is_slight else 2 * total(error) >= total(gap):
            return fault.name
    return None


def _or_a_real_loop(pooled: Sums, found: Comparison) -> Comparison:
    """Takes for the right answer what a float32 loop gives, in the elements where the result is just that."""
    element = pooled.plan.element
    inexact = found.inexact(element)
    totals = np.array(pooled.total)
    for sums in bounds.loop_totals(pooled, inexact) if inexact.any() else ():
        totals[inexact] = sums
        y = np.clip(pooled.finish(totals), *pooled.plan.bounds)
        # The match must be close, or one of the many loops would fit by chance. Only lp's powers differ by library.
        accuracy = found.accuracy if pooled.plan.kind == "lp" else finite(bounds.growth(3, element.wide) * np.abs(y))
        looped = replace(found, expected=y, accuracy=accuracy)
        found = replace(found, expected=np.where(inexact & ~looped.inexact(element), looped.expected, found.expected))
        if not found.inexact(element).any():
            break
    return found


def _faulty_outputs(pooled: Pooled) -> Iterator[PlainFault]:
    plan, windows = pooled.plan, pooled.windows
    cells, real = pooled.cells.astype(np.float64), np.maximum(windows.count("real"), 1)

    def output(value: Array) -> Array:
        if isinstance(pooled, Requantised):
            value = value * float(plan.quantisation.ratio) + plan.zero_points[1]
        return np.clip(value, *plan.bounds)

    yield PlainFault(ZEROS, np.zeros(pooled.output.shape))
    total = np.where(windows.exists, cells, 0).sum(axis=1)
    by_kind = {
        "max": np.where(windows.exists, cells, -np.inf).max(axis=1),
        "min": np.where(windows.exists, cells, np.inf).min(axis=1),
        "avg": total / real,
        "sum": total,
    }
    yield from (PlainFault(f"{kind} pooling", output(y)) for kind, y in by_kind.items() if kind != plan.kind)
    if not isinstance(pooled, Sums):
        return
    terms, total = pooled.terms.astype(np.float64), pooled.total.astype(np.float64)
    taps, row = terms.shape[1], _row_length(plan)
    rests = [
        ("a lost row", total - terms[:, -row:].sum(axis=1), row),
        ("a lost row", total - terms[:, :row].sum(axis=1), row),
        ("a lost column", total - terms[:, row - 1 :: row].sum(axis=1), taps // row),
    ]
    if plan.element.is_float and taps > row:  # a plain loop's own error may be larger than the row
        rests.append(("a lost row", terms[:, :-row].astype(plan.element.wide.dtype).cumsum(axis=1)[:, -1], row))
    for name, rest, lost in rests:
        yield PlainFault(name, output(pooled.finish(rest)))
        if plan.kind == "avg" and lost < taps:  # the divisor may leave the row out as well
            yield PlainFault(name, output(pooled.finish(rest / np.float64(1 - lost / taps))), is_slight=True)
    yield PlainFault("a lost cell", output(pooled.finish(total - terms[:, -1])), is_slight=True)
    if plan.kind == "avg":
        for count in ("real", "padded", "taps"):
            yield PlainFault("another divisor", output(total / np.maximum(windows.count(count), 1)))
    yield from (fault._replace(values=output(pooled.finish(fault.values))) for fault in _other_divisors(plan, total))


def _faulty_gradients(plan: Plan, dx: Array) -> Iterator[PlainFault]:
    yield PlainFault(ZEROS, np.zeros(dx.shape))
    if plan.kind != "lp":
        # A framework that works in the gradient's own type rounds the divisor to it, which is no fault.
        is_rounded = plan.rules.gradient_sums == "narrow"
        yield from _other_divisors(plan, dx, least=2 * plan.element.roundoff if is_rounded else 0)


def _other_divisors(plan: Plan, values: Array, least: float = 0) -> Iterator[PlainFault]:
    """A divisor that counts one row, or one cell, too many or too few, if that is over the `least` share of it."""
    row = _row_length(plan)
    for miscount in (row, -row, 1, -1):
        if plan.taps + miscount > 0 and abs(miscount) > least * plan.taps:
            yield PlainFault("another divisor", values * plan.taps / (plan.taps + miscount), abs(miscount) < row)


def _row_length(plan: Plan) -> int:
    """A window that is one long row, or one long column, counts as a square."""
    row = min(plan.axes[-1].kernel, plan.axes[-1].size)
    return row if 1 < row < plan.taps else math.isqrt(plan.taps)


def _stored(values: Array, element: ElementType) -> Array:
    """Rounded as a result of this type would be."""
    return (
        dtypes.rounded(values.astype(np.float64), element) if element.is_float else np.rint(values.astype(np.float64))
    )
