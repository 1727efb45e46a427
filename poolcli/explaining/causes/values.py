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
from poolcli.explaining.causes.cause import ALL_RESULTS, FOR_A_GUESS, Change, Evidence, Stage, cause, spell_number
from poolcli.judging import location
from poolcli.judging.blocks import FaultModel, Pooled
from poolcli.judging.tolerance import Comparison, finite
from poolcli.reference.backend import pooling
from poolcli.reference.overrides import Overrides

POISON = 0x7B  # the byte that outputs are filled with before a kernel runs


@cause("empty-window=NUMBER", meaning="fills windows without real cells with a number")
def empty_window(evidence: Evidence) -> Iterator[Change]:
    value = _constant(evidence, "y")
    if value is not None and any(axis.may_have_empty_windows for axis in evidence.plan.axes):
        spelled, model = spell_number(value), FaultModel(("y",), partial(_emptied, value))
        yield Change(
            f"empty-window={spelled}", f"a window without real cells gives {spelled}", model=model, is_fallback=True
        )
    elif evidence.output_shape != evidence.plan.output_shape and "y" in evidence.judge.results:
        last = evidence.judge.results["y"].array.flat[-1:]  # an extra window would be there
        for value in dtypes.numbers(last).tolist():
            spelled, model = spell_number(value), FaultModel(("y",), partial(_emptied, value))
            summary = f"a window without real cells gives {spelled}"
            yield Change(f"empty-window={spelled}", summary, model=model, is_fallback=True)


def _emptied(value: float, plan: Plan, piece: Piece, x: Array) -> Pooled:
    filled = Overrides(y=lambda windows, y: np.where(windows.count("real") == 0, _typed(value, y), y))
    return pooling(plan, piece, x, overrides=filled)


@cause("start=NUMBER", meaning="starts its search from a number")
def start(evidence: Evidence) -> Iterator[Change]:
    plan, value = evidence.plan, _constant(evidence, "y")
    ruled = (0, plan.element.lowest if plan.kind == "max" else plan.element.largest)
    if (
        plan.selects
        and value is not None
        and _stored(value, plan.element) not in ruled
        and _is_telling(evidence, value)
    ):
        spelled, model = spell_number(_stored(value, plan.element)), FaultModel(ALL_RESULTS, partial(_started, value))
        yield Change(f"start={spelled}", f"the search begins from {spelled}", model=model, is_fallback=True)
    if value is not None and _is_usual_start(evidence):
        spelled, sign = spell_number(value), 1 if plan.kind == "max" else -1
        name = "finite" if value == ruled[1] else spelled
        model = FaultModel(
            ("y",), afterwards=lambda c: c.accepting((c.actual == value) & (sign * c.expected < sign * value))
        )
        yield Change(
            f"start={name}", f"the search begins from {spelled}, in some windows", model=model, stage=Stage.LAST
        )


def _is_usual_start(evidence: Evidence) -> bool:
    """Whether the wrong outputs hold the type's extreme or least normal number, and that beats the right ones."""
    plan, value, samples = evidence.plan, _constant(evidence, "y"), evidence.samples("y")
    if not (plan.selects and plan.element.is_float) or value is None or samples is None:
        return False
    element, sign = plan.element, 1 if plan.kind == "max" else -1
    is_usual = value in (-sign * element.largest, element.smallest / element.roundoff / 2)
    return is_usual and bool((sign * samples.expected < sign * value).all())


def _started(value: float, plan: Plan, piece: Piece, x: Array) -> Pooled:
    better = np.maximum if plan.kind == "max" else np.minimum
    return pooling(plan, piece, x, overrides=Overrides(y=lambda _, y: better(y, _typed(value, y))))


@cause("clamp=LO:HI", meaning="is right but for a clamp, such as a fused ReLU6")
def clamp(evidence: Evidence) -> Iterator[Change]:
    samples, plan = evidence.samples("y"), evidence.plan
    if samples is None:
        return
    low, high = (
        np.unique(samples.actual[side])
        for side in (samples.actual > samples.expected, samples.actual < samples.expected)
    )
    read = [*low.tolist(), *high.tolist()]
    if len(low) > 1 or len(high) > 1 or not read or not all(_is_telling(evidence, value, len(read)) for value in read):
        return
    asked = evidence.op.clamp or (plan.bounds if evidence.op.activation else (-math.inf, math.inf))
    bounds = (read[0] if len(low) else asked[0], read[-1] if len(high) else asked[1])
    is_a_start = plan.selects and not len(high if plan.kind == "max" else low)
    if bounds[0] < bounds[1] and len(np.unique(evidence.values("y"))) > 1:
        spelled = ":".join(map(spell_number, bounds))
        change = Change(f"clamp={spelled}", f"the result is clamped to {spelled}", is_fallback=is_a_start)
        if "dx" in evidence.judge.results:  # the option is for forward only
            yield replace(change, edit_plan=lambda plan: replace(plan, clamp=bounds))
        else:
            yield replace(change, options={"clamp": bounds} | ({"activation": None} if evidence.op.activation else {}))


@cause("scaled=FACTOR", meaning="is right but for a factor")
def scaled(evidence: Evidence) -> Iterator[Change]:
    element, names = evidence.plan.element, [name for name in ("y", "dx") if evidence.samples(name)]
    samples = evidence.samples(names[0]) if names else None
    if samples is None or not element.is_float:
        return
    with np.errstate(all="ignore"):
        ratios = samples.actual.astype(np.float64) / samples.expected
        errors = samples.bound / np.abs(samples.expected) + 3 * element.roundoff
    usable = np.isfinite(ratios) & (ratios != 0)
    if not usable.all() or len(np.unique(samples.expected)) < 2 <= evidence.wrong(names[0]) < 4:
        return
    low, high = (ratios - np.abs(ratios) * errors).max(), (ratios + np.abs(ratios) * errors).min()
    factor = _shortest(min(low, high), max(low, high))
    if evidence.plan.selects and names == ["dx"] and math.isclose(factor * evidence.plan.taps, 1, rel_tol=1e-2):
        return  # a share of the window, which need not be a constant; a clue says so
    if evidence.wrong(names[0]) > 1 or (factor == float(f"{factor:.3g}") and errors.min() < 1e-5):
        model = FaultModel(tuple(names), afterwards=partial(_times, factor, element))
        summary = f"every value is {spell_number(factor)} times the right one"
        yield Change(
            f"scaled={spell_number(factor)}", summary, model=model, evidence_needed=FOR_A_GUESS, is_fallback=True
        )


def _shortest(low: float, high: float) -> float:
    middle = (low + high) / 2
    return next((n for digits in range(1, 17) if low <= (n := float(f"{middle:.{digits}g}")) <= high), float(middle))


def _times(factor: float, element: ElementType, found: Comparison) -> Comparison:
    expected = np.where(found.waived, found.expected, found.expected.astype(np.float64) * factor)
    rounding = 4 * element.roundoff * finite(np.abs(expected)) + element.smallest
    return replace(found, expected=expected, bound=found.bound * abs(factor) + rounding)


@cause("unwritten", meaning="leaves one constant (0, NaN, the poison) in every wrong element")
def unwritten(evidence: Evidence) -> Iterator[Change]:
    values = {name: value for name in evidence.failures if (value := _constant(evidence, name)) is not None}
    stages = [_unwritten_stage(evidence, name, value) for name, value in values.items()]
    if len(values) == len(evidence.failures) and all(stages) and not _is_usual_start(evidence):
        listed = " and ".join(dict.fromkeys(map(spell_number, values.values())))
        summary = f"every wrong element holds {listed}, as if it was never written"
        model = FaultModel(tuple(values), afterwards=partial(_left_as, list(values.values())))
        yield Change("unwritten", summary, model=model, stage=max(filter(None, stages)), is_fallback=True)


def _unwritten_stage(evidence: Evidence, name: str, value: float) -> Stage | None:
    """A constant that pooling itself can give tells only by the shape of the place that it fills."""
    result, wrong = evidence.judge.results[name], evidence.failures[name].wrong
    assert wrong is not None
    if _is_poison(evidence, name, value):
        return Stage.LISTED
    if name == "indices" and value == -1:
        return None
    theirs = dtypes.numbers(result.array)
    holds = location.by_axes(
        evidence.plan, name, np.isnan(theirs) if value != value else theirs == _typed(value, theirs)
    )
    if holds.all() and (holds.size > 1 or value == 0):
        return Stage.LISTED
    marks = location.profiles(wrong)
    is_tail = holds.reshape(-1)[wrong.reshape(-1).argmax() :].all()
    is_slab = any(not hit.all() and holds.compress(hit, axis).all() for axis, hit in enumerate(marks))
    count = evidence.wrong(name)
    if (is_tail or is_slab) and count >= (1 if value == 0 else 3) + 2 * (name == "dx" and evidence.plan.selects):
        return Stage.PARTIAL
    is_natural = name != "y" and (evidence.plan.selects or value != 0)
    return Stage.LAST if count >= 3 and not is_natural and not np.isin(value, evidence.values("x")) else None


def _left_as(values: list[float], found: Comparison) -> Comparison:
    actual = found.actual
    return found.accepting(
        np.any([np.isnan(actual) if v != v else actual == _typed(v, actual) for v in values], axis=0)
    )


def _constant(evidence: Evidence, name: str) -> float | None:
    """The value of the wrong elements, if they share one."""
    samples = evidence.samples(name)
    values = np.unique(samples.actual) if samples else np.zeros(0)
    return values[0].item() if len(values) == 1 else None


def _is_poison(evidence: Evidence, name: str, value: float) -> bool:
    if value != value:
        return bool(np.isfinite(evidence.values("x")).all()) and evidence.plan.kind != "lp"
    dtype = evidence.judge.results[name].dtype
    fill = set(dtypes.convert(np.array([value]), dtype).tobytes())
    return (
        len(fill) == 1
        and fill != {0}
        and fill != {0xFF}
        and dtype.itemsize > (fill != {POISON} or evidence.wrong(name) < 3)
    )


def _is_telling(evidence: Evidence, value: float, numbers: int = 1) -> bool:
    """A number that was read off one element fits it for nothing, unless it is one that people write."""
    limits = [
        abs(n)
        for t in dtypes.TYPES.values()
        for n in (t.lowest, t.largest, t.smallest / t.roundoff / 2 if t.is_float else 0)
    ]
    is_written = math.isclose(value, float(f"{value:.1g}"), rel_tol=1e-6) or any(
        math.isclose(abs(value), n, rel_tol=1e-6) for n in limits
    )
    plausible = math.isfinite(value) and not _is_poison(evidence, "y", value)
    return plausible and (evidence.wrong("y") > numbers or (evidence.plan.element.is_float and is_written))


def _typed(value: float, like: Array) -> Array:
    fits = like.dtype.kind == "f" or (
        isinstance(value, int) and like.dtype.kind != "O" and np.can_cast(np.min_scalar_type(value), like.dtype)
    )
    return np.array(value, like.dtype) if fits else np.array(value)


def _stored(value: float, element: ElementType) -> float:
    return float(dtypes.rounded(np.array(float(value)), element)) if element.is_float else value
