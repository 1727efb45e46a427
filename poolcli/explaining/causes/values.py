"""Causes with a number that is read off the wrong values."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType
from poolcli.core.pieces import Piece
from poolcli.core.plan import Plan
from poolcli.explaining.causes.cause import ALL_RESULTS, EVIDENCE_FOR_A_GUESS, Change, Priority, Stage, cause
from poolcli.explaining.causes.memory import is_fill
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.wording import spell_number
from poolcli.judging.blocks import FaultModel, OutputBlock, Pooled
from poolcli.judging.tolerance import Comparison, finite
from poolcli.reference.backend import pooling
from poolcli.reference.overrides import Overrides
from poolcli.reference.requantised import Requantised
from poolcli.reference.sums import Sums
from poolcli.reference.windows import Windows

_BY_CHANCE = 2**8  # ways to choose the wrong elements, below which they may be the largest or least by accident


@cause("empty-window=NUMBER", meaning="fills windows without real cells with a number")
def empty_window(evidence: Evidence) -> Iterator[Change]:
    value = evidence.constant("y")
    if evidence.output_shape != evidence.plan.output_shape and "y" in evidence.judge.results:
        last = dtypes.numbers(evidence.judge.results["y"].array.flat[-1:])  # an extra window would be there
        value = last.item() if last.size else None
    elif not any(axis.may_have_empty_windows for axis in evidence.plan.axes):
        return
    if value is not None:
        filled = Overrides(y=lambda windows, y: np.where(windows.count("real") == 0, _typed(value, y), y))
        spelled, model = spell_number(value), FaultModel(("y",), partial(pooling, overrides=filled))
        summary = f"a window without real cells gives {spelled}"
        yield Change(f"empty-window={spelled}", summary, model=model, priority=Priority.FALLBACK)


@cause("pad=NUMBER", meaning="lets padding take part as that number")
def pad(evidence: Evidence) -> Iterator[Change]:
    plan = evidence.plan
    if not any(axis.lo or axis.hi or axis.overhangs for axis in plan.axes):
        return
    for counted in ("taps", "padded") if any(axis.overhangs for axis in plan.axes) else ("taps",):
        yield from _selected_pad(evidence, counted) if plan.selects else _summed_pad(evidence, counted)


def _selected_pad(evidence: Evidence, counted: str) -> Iterator[Change]:
    value, excerpt = evidence.constant("y"), evidence.excerpt("y")
    if value is None or excerpt is None or not (_is_telling(evidence, value) or math.isinf(value)):
        return
    value, windows = _stored(value, evidence.plan.element), excerpt.pooled.windows
    # Only windows without padding tell it from a start value.
    stage = Stage.LISTED if (windows.count("real") == windows.count("taps")).any() else Stage.FITTED
    model, spelled = FaultModel(ALL_RESULTS, partial(_started, value, counted)), spell_number(value)
    summary = f"padding takes part as {spelled}"
    yield Change(f"pad={spelled}", summary, model=model, stage=stage, priority=Priority.FALLBACK, family="pad")


def _summed_pad(evidence: Evidence, counted: str) -> Iterator[Change]:
    plan, excerpt = evidence.plan, evidence.excerpt("y")
    if excerpt is None or plan.kind == "lp" or evidence.wrong("y") < 3:
        return
    pooled = excerpt.pooled
    assert isinstance(pooled, Sums)
    zero, output_zero = plan.zero_points
    pads = np.broadcast_to(pooled.windows.count(counted) - pooled.windows.count("real"), pooled.total.shape)
    divisor = pooled.windows.count(counted) if plan.kind == "avg" and plan.divisor is None else pooled.divisor
    pads, totals, divisors = (
        excerpt.by_window(np.broadcast_to(a, pads.shape)).astype(np.float64) for a in (pads, pooled.total, divisor)
    )
    extra = (excerpt.actual - float(output_zero)) / float(plan.quantisation.ratio) * divisors - totals
    usable = (pads > 0) & np.isfinite(extra)
    if not usable.any() or pads[excerpt.wrong].min() == 0:
        return
    fitted = float((extra * pads)[usable].sum() / (pads**2)[usable].sum()) + zero
    rounded = [round(fitted)] if plan.requantises else [float(f"{fitted:.{digits}g}") for digits in (1, 2, 3, 4, 7)]
    for value in dict.fromkeys(rounded):
        if abs(value - zero) > 1e-5 * np.abs(finite(totals)).max() or plan.requantises:
            spelled, model = spell_number(value), FaultModel(("y",), partial(_padded_with, value - zero, counted))
            summary = f"padding takes part as {spelled}"
            yield Change(f"pad={spelled}", summary, model=model, evidence_needed=3, stage=Stage.FITTED, family="pad")


def _padded_with(value: float, counted: str, plan: Plan, piece: Piece, x: Array) -> Pooled:
    def padded(windows: Windows, total: Array) -> Array:
        return np.asarray(total + value * (windows.count(counted) - windows.count("real")).astype(np.int64))

    def divisor(windows: Windows, usual: Array) -> Array:
        return windows.count(counted) if plan.kind == "avg" and plan.divisor is None else usual

    return pooling(plan, piece, x, overrides=Overrides(total=padded, divisor=divisor))


@cause("start=NUMBER", meaning="starts its search from a number")
def start(evidence: Evidence) -> Iterator[Change]:
    plan, value, samples = evidence.plan, evidence.constant("y"), evidence.samples("y")
    if not plan.selects or value is None or samples is None:
        return
    element, sign = plan.element, 1 if plan.kind == "max" else -1
    value, extreme = _stored(value, element), element.lowest if plan.kind == "max" else element.largest
    spelled = spell_number(value)
    is_a_copy = evidence.is_flat("y") and value in evidence.values("x")
    if value not in (0, extreme) and _is_telling(evidence, value) and not is_a_copy:
        model = FaultModel(ALL_RESULTS, partial(_started, value, None))
        yield Change(f"start={spelled}", f"the search begins from {spelled}", model=model, priority=Priority.FALLBACK)
    if element.is_float and value in (extreme, element.smallest / element.roundoff / 2):
        model = FaultModel(
            ("y",), afterwards=lambda c: c.accepting((c.actual == value) & (sign * c.expected < sign * value))
        )
        name = "finite" if value == extreme else spelled
        yield Change(
            f"start={name}", f"the search begins from {spelled}, in some windows", model=model, stage=Stage.LAST
        )


def _started(value: float, counted: str | None, plan: Plan, piece: Piece, x: Array) -> Pooled:
    """The value takes part in every window, or in those with fewer real cells than `counted` ones."""
    better = np.maximum if plan.kind == "max" else np.minimum

    def with_value(windows: Windows, y: Array) -> Array:
        takes_part = counted is None or windows.count("real") < windows.count(counted)
        return np.where(takes_part, better(y, _typed(value, y)), y)

    return pooling(plan, piece, x, overrides=Overrides(y=with_value))


@cause("clamp=LO:HI", meaning="is right but for a clamp, such as a fused ReLU6, or applies one side of its clamp only")
def clamp(evidence: Evidence) -> Iterator[Change]:
    samples, plan, op = evidence.samples("y"), evidence.plan, evidence.op
    if samples is None:
        return
    asked = op.clamp or (plan.bounds if op.activation else (-math.inf, math.inf))
    if all(map(math.isfinite, asked)):
        yield _clamped(evidence, (-math.inf, asked[1]), "only the clamp's upper bound is applied")
        yield _clamped(evidence, (asked[0], math.inf), "only the clamp's lower bound is applied")
    low, high = (
        np.unique(samples.actual[side])
        for side in (samples.actual > samples.expected, samples.actual < samples.expected)
    )
    read = [*low.tolist(), *high.tolist()]
    if len(low) > 1 or len(high) > 1 or not read or not all(_is_telling(evidence, value, len(read)) for value in read):
        return
    bounds = (read[0] if len(low) else asked[0], read[-1] if len(high) else asked[1])
    is_a_start = plan.selects and not len(high if plan.kind == "max" else low) and not (op.clamp or op.activation)
    total, wrong = math.prod(plan.output_shape), evidence.wrong("y")
    is_by_chance = read == [0] and len(high) and math.comb(min(total, 64), min(wrong, total - wrong, 8)) < _BY_CHANCE
    if bounds[0] < bounds[1] and not (is_a_start or is_by_chance or evidence.is_flat("y")):
        yield _clamped(evidence, bounds)


def _clamped(evidence: Evidence, bounds: tuple[float, float], summary: str | None = None) -> Change:
    spelled = ":".join(spell_number(int(n) if float(n).is_integer() and abs(n) < 1e15 else n) for n in bounds)
    change = Change(f"clamp={spelled}", summary or f"the result is clamped to {spelled}", priority=Priority.FALLBACK)
    if "dx" in evidence.judge.results:  # the option is for forward only
        return replace(change, edit_plan=lambda plan: replace(plan, clamp=bounds))
    return replace(change, options={"clamp": bounds} | ({"activation": None} if evidence.op.activation else {}))


@cause("scaled=FACTOR", meaning="is right but for a factor")
def scaled(evidence: Evidence) -> Iterator[Change]:
    plan, names = evidence.plan, [name for name in ("y", "dx") if evidence.samples(name)]
    samples = evidence.samples(names[0]) if names else None
    if plan.requantises:
        yield from _rescaled(evidence)
    if samples is None or not plan.element.is_float:
        return
    ratios = samples.actual.astype(np.float64) / samples.expected
    errors = samples.bound / np.abs(samples.expected) + 3 * plan.element.roundoff
    usable = np.isfinite(ratios) & (ratios != 0)
    if not usable.all() or len(np.unique(samples.expected)) < 2 <= evidence.wrong(names[0]) < 4:
        return
    factor = _shortest((ratios - np.abs(ratios) * errors).max(), (ratios + np.abs(ratios) * errors).min())
    if evidence.wrong(names[0]) == 1 and not (factor == float(f"{factor:.3g}") and errors.min() < 1e-5):
        return
    spelled = spell_number(factor) if abs(factor - 1) > 1e-5 else repr(factor)
    name, summary = f"scaled={spelled}", f"every value is {spelled} times the right one"
    if share := _share_of_window(plan, factor, names):
        name, summary = "other-weights", f"{summary}, which is {share}"
    model = FaultModel(tuple(names), afterwards=partial(_times, factor, plan.element))
    yield Change(
        name, summary, model=model, evidence_needed=EVIDENCE_FOR_A_GUESS, priority=Priority.FALLBACK, family="scaled"
    )


def _share_of_window(plan: Plan, factor: float, names: list[str]) -> str | None:
    """A factor that comes from the window's size is no constant of the program."""
    size = math.prod(axis.kernel for axis in plan.axes)
    if plan.kind != "lp":
        is_share = size > 2 and plan.selects and names == ["dx"] and math.isclose(factor * size, 1, rel_tol=1e-3)
        return f"1 over the window's size of {size}" if is_share else None
    counts = {1, size - 1, size, size + 1, plan.taps} - {0}
    for top, bottom in ((top, bottom) for top in counts for bottom in counts if top != bottom):
        if factor != round(factor, 2) and math.isclose(abs(factor) ** plan.power, top / bottom, rel_tol=1e-4):
            return f"a sum of powers that is scaled by {top}/{bottom}, in a window of {size}"
    return None


def _rescaled(evidence: Evidence) -> Iterator[Change]:
    """Each rounded output confines the factor to an interval, and all of them together to a narrow one."""
    excerpt = evidence.excerpt("y")
    if excerpt is None or not isinstance(excerpt.pooled, Requantised) or evidence.wrong("y") < 4:
        return
    zero = evidence.plan.zero_points[1]
    means, theirs = excerpt.by_window(excerpt.pooled.unrounded) - zero, excerpt.actual.astype(np.float64)
    usable = (means != 0) & ~np.isin(theirs, evidence.plan.bounds)
    if len(np.unique(theirs[usable])) < 4:
        return
    ends = np.sort([(theirs[usable] - zero + side) / means[usable] for side in (-0.5, 0.5)], axis=0)
    low, high = ends[0].max(), ends[1].min()
    if low <= high and not low <= 1 <= high and not low <= 0 <= high:
        factor = _shortest(low, high)
        summary = f"every average is {spell_number(factor)} times the right one before it is rounded"
        model = FaultModel(("y",), output=partial(_rounded_times, low, high))
        yield Change(f"scaled={spell_number(factor)}", summary, model=model, stage=Stage.FITTED, family="scaled")


def _rounded_times(low: float, high: float, block: OutputBlock, _: Array) -> Array:
    """Any factor between `low` and `high` will do."""
    pooled = block.pooled
    assert isinstance(pooled, Requantised)
    zero = pooled.plan.zero_points[1]
    ends = np.sort([(pooled.unrounded - zero) * factor + zero for factor in (low, high)], axis=0)
    return np.asarray(
        np.clip(np.clip(block.actual, np.ceil(ends[0] - 0.5), np.floor(ends[1] + 0.5)), *pooled.plan.bounds)
    )


def _shortest(low: float, high: float) -> float:
    """The number with the fewest digits between these two, in either order."""
    middle, (low, high) = (low + high) / 2, sorted((low, high))
    return next((n for digits in range(1, 17) if low <= (n := float(f"{middle:.{digits}g}")) <= high), float(middle))


def _times(factor: float, element: ElementType, found: Comparison) -> Comparison:
    expected = np.where(found.waived, found.expected, found.expected.astype(np.float64) * factor)
    rounding = 4 * element.roundoff * finite(np.abs(expected)) + element.smallest
    return replace(found, expected=expected, bound=found.bound * abs(factor) + rounding)


@cause("offset=NUMBER", meaning="is right but for a number that is added, such as a zero point")
def offset(evidence: Evidence) -> Iterator[Change]:
    samples, plan = evidence.samples("y"), evidence.plan
    if samples is None or 2 * evidence.wrong("y") < math.prod(plan.output_shape):
        return
    usable = np.isfinite(samples.actual) & np.isfinite(samples.expected) & ~np.isin(samples.actual, plan.bounds)
    if len(np.unique(samples.actual[usable])) < 3:
        return
    gaps = samples.actual[usable].astype(np.float64) - samples.expected[usable]
    errors = samples.bound[usable] + 2 * plan.element.roundoff * np.abs(samples.actual[usable])
    added = _shortest((gaps - errors).max(), (gaps + errors).min())
    if added and (gaps - errors).max() <= (gaps + errors).min():
        spelled, model = spell_number(added), FaultModel(("y",), afterwards=partial(_plus, added, plan))
        summary = f"every value is the right one plus {spelled}"
        yield Change(
            f"offset={spelled}",
            summary,
            model=model,
            evidence_needed=4,
            stage=Stage.TRACED,
            priority=Priority.DECISIVE,
            family="offset",
        )


def _plus(added: float, plan: Plan, found: Comparison) -> Comparison:
    expected = np.clip(found.expected.astype(np.float64) + added, *plan.bounds)
    rounding = 2 * plan.element.roundoff * finite(np.abs(expected) + abs(added))
    return replace(found, expected=expected, bound=found.bound + rounding)


def _is_telling(evidence: Evidence, value: float, numbers: int = 1) -> bool:
    """A number that was read off one element fits it for nothing, unless it is one that people write."""
    limits = [abs(limit) for each in dtypes.TYPES.values() for limit in (each.lowest, each.largest)]
    limits += [each.smallest / each.roundoff / 2 for each in dtypes.TYPES.values() if each.is_float]
    is_written = any(math.isclose(abs(value), n, rel_tol=1e-6) for n in (abs(float(f"{value:.1g}")), *limits))
    is_plausible = math.isfinite(value) and not is_fill(evidence, "y", value)
    return is_plausible and (evidence.wrong("y") > numbers or (evidence.plan.element.is_float and is_written))


def _typed(value: float, like: Array) -> Array:
    fits = like.dtype.kind == "f" or (
        isinstance(value, int) and like.dtype.kind != "O" and np.can_cast(np.min_scalar_type(value), like.dtype)
    )
    return np.array(value, like.dtype) if fits else np.array(value)


def _stored(value: float, element: ElementType) -> float:
    return float(dtypes.rounded(np.array(float(value)), element)) if element.is_float else value
