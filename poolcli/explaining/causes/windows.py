"""Causes in which each window is pooled rightly, but over other cells or with other weights."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from poolcli.core.dtypes import Array, Shape
from poolcli.core.pieces import Piece
from poolcli.core.plan import Axis, Plan
from poolcli.explaining.causes.cause import ALL_RESULTS, EVIDENCE_FOR_A_GUESS, Change, Check, Priority, Stage, cause
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.tracing.excerpt import Excerpt, in_whole_planes, spread, window_ranges
from poolcli.explaining.tracing.trace import spell_range
from poolcli.explaining.tracing.windows import AxisFit, Spacing, WindowFit, fitted_windows, respaced
from poolcli.explaining.wording import own_number
from poolcli.judging import location
from poolcli.judging.blocks import FaultModel, Pooled
from poolcli.reference.backend import pooling
from poolcli.reference.overrides import Overrides
from poolcli.reference.sums import Sums
from poolcli.reference.windows import AxisWindows, Windows

_LISTED = 4  # windows of one axis, and divisors
_MAX_WEIGHTS = 125
_TRIED_FITS = 4


@cause(
    "other-windows", meaning="is right for other cells than each window's; both ranges are printed", stage=Stage.TRACED
)
def other_windows(evidence: Evidence) -> Iterator[Change]:
    name, plan, counts = evidence.first_failing, evidence.plan, evidence.window_counts
    if counts is None or not evidence.may_be_other_windows:
        return
    excerpt, resize = evidence.excerpt(name), None
    if evidence.output_shape != plan.output_shape:
        resize = partial(with_window_counts, counts)
        excerpt = Excerpt.of(evidence.judge, resize(plan), name)
    if excerpt is None:
        return
    fits = (fitted_windows(excerpt) if resize else evidence.window_fits)[:_TRIED_FITS]
    if (
        name == "dx" and not plan.selects and evidence.amount > EVIDENCE_FOR_A_GUESS
    ):  # its divisors hide an average's windows
        fits += respaced(excerpt.plan)
    for fit in fits:
        summary = _spell_windows(excerpt.plan, fit)
        if resize:
            summary += f"; the output size is {','.join(map(str, counts))}"
        check = _pooled_as(ALL_RESULTS, partial(_in_windows, fit))
        yield Change("other-windows", summary, edit_plan=resize, check=check)


def with_window_counts(counts: Shape, plan: Plan) -> Plan:
    return replace(plan, axes=tuple(replace(axis, out=count) for axis, count in zip(plan.axes, counts, strict=True)))


def _pooled_as(results: tuple[str, ...], pool: Callable[[Plan, Piece, Array], Pooled]) -> Check:
    """For a fault with a table for each window of one plane."""

    def misfits(evidence: Evidence, plan: Plan, name: str) -> Iterator[Array]:
        judge, model = evidence.quick_judge, FaultModel(results, pool)
        return (judge.compare(plan, name, piece, model).wrong(plan.element) for piece in in_whole_planes(plan, name))

    return Check(results, misfits, may_hold_partly=True)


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
        return f"windows slide with a kernel of {formula.kernel} and a stride of {formula.stride}"
    changed = (name for name in words if getattr(formula, name) != getattr(axis, name))
    return " and ".join(f"the {words[name]} is {getattr(formula, name)} for {getattr(axis, name)}" for name in changed)


@cause(
    "border-divisor",
    meaning="has the right sums, and whole divisors that no rule gives; they are printed",
    stage=Stage.FITTED,
)
def border_divisor(evidence: Evidence) -> Iterator[Change]:
    plan, name = evidence.plan, evidence.first_failing
    excerpt, samples = evidence.excerpt(name), evidence.samples(name)
    if plan.kind != "avg" or plan.requantises or excerpt is None or samples is None:
        return
    right, theirs = excerpt.expected, excerpt.actual.astype(np.float64)
    if name == "dx":
        if plan.overlaps:
            return
        starts = np.ix_(
            *(
                [min(cells.start, size - 1) for cells in ranges]
                for ranges, size in zip(excerpt.ranges, right.shape[1:], strict=True)
            )
        )
        right, theirs = right[(slice(None), *starts)], theirs[(slice(None), *starts)]
    fitted = excerpt.divisors * np.nansum(right**2, axis=0) / np.nansum(right * theirs, axis=0)
    divisors = np.where(np.isfinite(fitted), np.round(fitted), excerpt.divisors)
    changed = divisors != excerpt.divisors
    pairs = sorted(set(zip(excerpt.divisors[changed].tolist(), divisors[changed].tolist(), strict=True)))
    # Each divisor is read off one output. Its neighbours must lie well outside the tolerance, unless more confirm it.
    spacing = (samples.bound / np.maximum(np.abs(samples.expected), 1e-300)).min() * divisors.max()
    is_telling = spacing < (0.25 if evidence.wrong(name) > np.count_nonzero(changed) else 0.002) and excerpt.bits > 4
    if pairs and is_telling and 1 <= divisors.min() <= divisors.max() <= 4 * math.prod(a.span for a in plan.axes):
        listed = ", ".join(f"{found:g} for {right:g}" for right, found in pairs[: 2 * _LISTED])
        if len(pairs) > 2 * _LISTED:
            listed += ", ..."
        overrides = Overrides(divisor=lambda *_: divisors.reshape(-1, 1))
        yield Change(
            "border-divisor",
            f"the sums are right, but some windows divide by {listed}",
            check=_pooled_as(("y", "dx"), partial(pooling, overrides=overrides)),
            evidence_needed=EVIDENCE_FOR_A_GUESS,
            priority=Priority.FALLBACK,
        )


@cause("other-weights", meaning="weights a window's cells otherwise; the weights are printed", stage=Stage.TRACED)
def other_weights(evidence: Evidence) -> Iterator[Change]:
    """Every output is one equation in the taps' weights."""
    plan, excerpt = evidence.plan, evidence.excerpt("y")
    kernel = [axis.kernel for axis in plan.axes]
    if (
        excerpt is None
        or plan.kind not in ("avg", "sum")
        or plan.requantises
        or not 1 < math.prod(kernel) <= _MAX_WEIGHTS
    ):
        return
    pooled = excerpt.pooled
    assert isinstance(pooled, Sums)
    if excerpt.wrong.mean() < 0.5 or excerpt.bits < 6:
        return
    shares = (
        np.where(pooled.windows.place_in_kernel[:, :, None] == tap, pooled.cells, 0) for tap in range(math.prod(kernel))
    )
    terms = np.stack([excerpt.by_window(share.sum(axis=1) / pooled.divisor).reshape(-1) for share in shares], axis=1)
    theirs = excerpt.actual.reshape(-1).astype(np.float64)
    rows = spread(np.flatnonzero(np.isfinite(terms).all(axis=1) & np.isfinite(theirs)), 16 * math.prod(kernel))
    if len(rows) < math.prod(kernel) + 3:
        return
    weights, _, rank, _ = np.linalg.lstsq(terms[rows], theirs[rows], rcond=None)
    for digits in (1, 3, 12) if rank == len(weights) else ():
        rounded = np.asarray(np.round(weights, digits) + 0.0)
        if np.ptp(rounded) > 1e-2:
            listed = " / ".join(" ".join(f"{w:.4g}" for w in row) for row in rounded.reshape(-1, kernel[-1]))
            model = FaultModel(("y",), partial(pooling, overrides=Overrides(cells=partial(_weighted, rounded))))
            yield Change("other-weights", f"the taps count {listed} times, row by row", model=model)


def _weighted(weights: Array, windows: Windows, cells: Array) -> Array:
    return np.asarray(cells * np.take(weights, windows.place_in_kernel, mode="clip")[:, :, None])
