"""Causes in which each window is pooled rightly, but over other cells or with another divisor."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from poolcli.core.dtypes import Array, Shape
from poolcli.core.pieces import Piece
from poolcli.core.plan import Axis, Plan
from poolcli.explaining.bits import GUESSED, RARE, SOLVED, place_bits
from poolcli.explaining.causes.cause import ALL_RESULTS, Change, Check, Claim, cause, marks_of
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.tracing.excerpt import Excerpt, in_whole_planes, window_ranges
from poolcli.explaining.tracing.trace import spell_range
from poolcli.explaining.tracing.windows import AxisFit, Spacing, WindowFit, fitted_windows, usual_windows
from poolcli.explaining.wording import own_number
from poolcli.judging import location
from poolcli.judging.blocks import FaultModel, Pooled
from poolcli.reference.backend import pooling
from poolcli.reference.overrides import Overrides
from poolcli.reference.requantised import Requantised
from poolcli.reference.sums import Sums
from poolcli.reference.windows import AxisWindows, Windows

_LISTED = 4  # windows of one axis, and divisors
_MOST_DIVISORS = 256
_TRIED_FITS = 4


@cause("other-windows", meaning="is right for other cells than each window's; both ranges are printed", bits=SOLVED)
def other_windows(evidence: Evidence) -> Iterator[Change]:
    name, plan, counts = evidence.first_failing, evidence.plan, evidence.window_counts
    excerpt, resize = evidence.excerpt(name), None
    if counts and evidence.output_shape != plan.output_shape:
        resize = partial(with_window_counts, counts)
        excerpt = Excerpt.of(evidence.judge, resize(plan), name)
    if excerpt is None:
        return
    for fit in (*fitted_windows(excerpt)[:_TRIED_FITS], *usual_windows(excerpt.plan)):
        summary = _spell_windows(excerpt.plan, fit)
        if resize:
            summary += f"; the output size is {','.join(map(str, counts or ()))}"
        check = _pooled_as(ALL_RESULTS, partial(_in_windows, fit))
        yield Change("other-windows", summary, edit_plan=resize, check=check, bits=fit.bits, claim=Claim.FITS)


def with_window_counts(counts: Shape, plan: Plan) -> Plan:
    return replace(plan, axes=tuple(replace(axis, out=count) for axis, count in zip(plan.axes, counts, strict=True)))


def _pooled_as(results: tuple[str, ...], pool: Callable[[Plan, Piece, Array], Pooled]) -> Check:
    """For a fault with a table for each window of one plane."""

    def misfits(evidence: Evidence, plan: Plan, name: str) -> Iterator[Array]:
        judge, model = evidence.quick_judge, FaultModel(results, pool)
        return (marks_of(judge.compare(plan, name, piece, model), plan) for piece in in_whole_planes(plan, name))

    return Check(results, misfits)


def _in_windows(fit: WindowFit, plan: Plan, piece: Piece, x: Array) -> Pooled:
    tables = iter(fit.axes)

    def lay_out(axis: Axis, windows: range) -> AxisWindows:
        start, count, step = np.array([(r.start, len(r), r.step) for r in next(tables).ranges]).T
        rank = np.arange(max(count.max(), 1))[:, None]
        return AxisWindows(axis, windows).move(start + rank * step, rank < count)

    def divisor(windows: Windows, _: Array) -> Array:
        if fit.divisor == "asked":
            return Sums(plan, piece, x).divisor
        counts = np.maximum(windows.count("real"), 1)
        return counts if fit.divisor == "count" else np.full_like(counts, fit.divisor)

    windows = Windows(plan.volume, piece.cells[1:], piece.windows[1:], lay_out)
    return pooling(plan, piece, x, windows, Overrides(divisor=divisor))


def _spell_windows(plan: Plan, fit: WindowFit) -> str:
    along = zip(location.AXES[2:], plan.volume, fit.axes, strict=True)
    clauses = [_spell_axis(plan, noun, axis, found) for noun, axis, found in along if found.numbers]
    if plan.kind != "avg":
        return "; ".join(clauses)
    if fit.divisor == "count":
        clauses.append("each sum is divided by its own count")
    elif fit.divisor != "asked":
        clauses.append(f"each sum is divided by {fit.divisor:g}")
    return "; ".join(clauses)


def _spell_axis(plan: Plan, noun: str, axis: Axis, fit: AxisFit) -> str:
    asked = window_ranges(axis)
    moved = [number for number in range(axis.out) if fit.ranges[number] != asked[number]]
    line = {"column": " of each row", "row": " of each column"}.get(noun, " in depth") if len(plan.axes) > 1 else ""

    def covers(number: int) -> str:
        return f"covers {noun}s {spell_range(fit.ranges[number])}, not {spell_range(asked[number])}"

    ends = {0: "the first window", axis.out - 1: "the last window"} if axis.out > 1 else {}
    first = f"{ends.get(moved[0], f'window {moved[0]}')}{line} {covers(moved[0])}"
    if fit.formula and len(moved) > 1:
        return f"{_spell_formula(plan, axis, fit.formula)}, so {first}"
    listed = ", ".join([first, *(f"window {number} {covers(number)}" for number in moved[1:_LISTED])])
    if len(moved) > _LISTED:
        listed += f", and {len(moved) - _LISTED} more differ"
    return listed if fit.is_certain else f"{listed}, as far as these values show"


def _spell_formula(plan: Plan, axis: Axis, formula: Axis | Spacing) -> str:
    if isinstance(formula, Spacing):
        extent = f"{formula.extent}{own_number(plan, formula.extent)}"
        return f"windows divide a length of {extent}, with starts rounded {formula.start} and ends {formula.end}"
    words = {"kernel": "kernel", "stride": "stride", "dilation": "dilation", "lo": "leading padding"}
    if axis.adaptive:
        dilation = f", dilated by {formula.dilation}," if formula.dilation > 1 else ""
        return f"windows slide with a kernel of {formula.kernel}{dilation} and a stride of {formula.stride}"
    changed = (name for name in words if getattr(formula, name) != getattr(axis, name))
    return " and ".join(f"the {words[name]} is {getattr(formula, name)} for {getattr(axis, name)}" for name in changed)


@cause("border-divisor", meaning="has the right sums, and divisors that no rule gives; they are printed", bits=GUESSED)
def border_divisor(evidence: Evidence) -> Iterator[Change]:
    """Each window's divisor is fitted over all planes, and taken as a whole number or else as a simple fraction."""
    plan, name = evidence.plan, evidence.first_failing
    excerpt = evidence.excerpt(name) if plan.kind == "avg" and not (name == "dx" and plan.overlaps) else None
    if excerpt is None:
        return
    right, theirs, wrong = excerpt.expected, excerpt.actual.astype(np.float64), excerpt.wrong
    if isinstance(excerpt.pooled, Requantised):
        right, theirs = (each - plan.zero_points[1] for each in (excerpt.by_window(excerpt.pooled.unrounded), theirs))
    if name == "dx":  # any one cell of a window shows its divisor
        sides = zip(excerpt.ranges, right.shape[1:], strict=True)
        starts = (slice(None), *np.ix_(*([min(cells.start, size - 1) for cells in ranges] for ranges, size in sides)))
        right, theirs, wrong = right[starts], theirs[starts], wrong[starts]
    changed, usable = wrong.max(axis=0), np.isfinite(right * theirs)
    fitted = (excerpt.divisors * (right**2).sum(axis=0, where=usable) / (right * theirs).sum(axis=0, where=usable))[
        changed
    ]
    taps = math.prod(axis.kernel for axis in plan.axes)
    if not (changed.any() and (np.abs(np.log(np.abs(fitted) / taps)) < SOLVED).all()):
        return
    values, which = np.unique(fitted.astype(np.float16), return_inverse=True)
    means = np.bincount(which, fitted) / np.bincount(which)
    for most in ((1,) if plan.requantises else (1, taps)) if len(values) <= _MOST_DIVISORS else ():
        fractions = [Fraction(mean).limit_denominator(most) or Fraction(1) for mean in means.tolist()]
        divisors = excerpt.divisors.copy()
        divisors[changed] = np.array(fractions, np.float64)[which]
        pairs = sorted(set(zip(excerpt.divisors[changed].tolist(), (fractions[at] for at in which), strict=True)))
        listed = [f"{found} for {right:g}" for right, found in pairs[: 2 * _LISTED]] + ["..."] * (
            len(pairs) > 2 * _LISTED
        )
        cost = sum(RARE + math.log2(abs(found.numerator) * found.denominator) for _, found in pairs)
        yield Change(
            "border-divisor",
            f"the sums are right, but some windows divide by {', '.join(listed)}",
            check=_pooled_as(
                ("y", "dx"), partial(pooling, overrides=Overrides(divisor=partial(_divided_by, divisors)))
            ),
            bits=cost + place_bits(changed[None, None]),
            claim=Claim.FITS,
        )


def _divided_by(divisors: Array, *_: object) -> Array:
    return divisors.reshape(-1, 1)
