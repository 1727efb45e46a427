"""Causes in which a result shows what its memory held before the call."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType
from poolcli.explaining.causes.cause import Change, Check, Priority, Stage, cause
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.wording import spell_number
from poolcli.judging import location
from poolcli.judging.blocks import FaultModel
from poolcli.judging.tolerance import Comparison, finite
from poolcli.reference.backend import pooling
from poolcli.reference.overrides import Overrides

_FILLS = (0x7B, 0xA5, 0xAA, 0xAB, 0xBE, 0xCC, 0xCD, 0xDD, 0xFD)  # poolcli's own poison, and those of debug allocators


def poison_value(evidence: Evidence, name: str) -> float | None:
    """What each element of a result held before the call, if that is known."""
    dtype = evidence.judge.results[name].dtype
    if evidence.poison is None:
        return None
    held: float = dtypes.numbers(np.full(dtype.itemsize, evidence.poison, np.uint8).view(dtype)).item()
    return held


def is_fill(evidence: Evidence, name: str, value: float) -> bool:
    """Whether a number is one byte repeated, and so hardly the result of any arithmetic."""
    dtype = evidence.judge.results[name].dtype
    fill = set(dtypes.convert(np.array([value]), dtype).tobytes())
    if len(fill) != 1 or fill <= {0, 0xFF}:
        return False
    return dtype.itemsize > 2 or (fill <= set(_FILLS) and (dtype.itemsize == 2 or evidence.wrong(name) >= 3))


@cause("unwritten", meaning="never writes some elements, which still hold one constant: the poison, 0 or NaN")
def unwritten(evidence: Evidence) -> Iterator[Change]:
    values = {name: value for name in evidence.failures if (value := evidence.constant(name)) is not None}
    stages = [_unwritten_stage(evidence, name, value) for name, value in values.items()]
    if len(values) < len(evidence.failures) or not all(stages):
        return
    listed = " and ".join(dict.fromkeys(map(spell_number, values.values())))
    summary, priority = f"every wrong element holds {listed}, as if it was never written", Priority.FALLBACK
    if evidence.poison is not None:
        summary = "every wrong element still holds the poison that it held before the call"
    if evidence.poison is not None or not any(evidence.values(name).any() for name in values):
        priority = Priority.NORMAL
    check = Check(tuple(values), lambda other, _, name: [_written(other, name, values[name])])
    yield Change("unwritten", summary, check=check, stage=max(filter(None, stages)), priority=priority)


def _holding(evidence: Evidence, name: str, value: float) -> Array:
    theirs = dtypes.numbers(evidence.judge.results[name].array)
    return np.asarray(np.isnan(theirs) if math.isnan(value) else theirs == value)


def _written(evidence: Evidence, name: str, value: float) -> Array:
    return np.asarray(evidence.marks(name) & ~_holding(evidence, name, value))


def _unwritten_stage(evidence: Evidence, name: str, value: float) -> Stage | None:
    """When a constant is to be taken for memory that was never written, if at all. A known poison alone decides."""
    if (poison := poison_value(evidence, name)) is not None:
        return Stage.LISTED if np.array_equal(value, poison, equal_nan=True) else None
    if math.isnan(value):
        can_overflow = np.abs(evidence.values("x")).max() > evidence.plan.element.largest / evidence.plan.taps
        return Stage.LISTED if evidence.is_finite and evidence.plan.kind != "lp" and not can_overflow else None
    if is_fill(evidence, name, value):
        return Stage.LISTED
    holds, wrong = location.by_axes(evidence.plan, name, _holding(evidence, name, value)), evidence.failures[name].wrong
    assert wrong is not None
    if name == "dx" and value == 0:
        if holds.all():
            return Stage.LISTED if len(evidence.failures) > 1 else None
        return Stage.FITTED if evidence.wrong(name) >= 3 and _lies_beyond(wrong, ~holds) else None
    if holds.all() and value == 0:
        return Stage.LISTED
    if name != "indices" and value != 0 and (holds & ~wrong).any():  # a right value was copied
        return None
    if holds.all() and holds.size > 1 and value not in _start_values(evidence):
        return Stage.LISTED
    if (name == "indices" and value == -1) or _is_a_bound(evidence, name, value):
        return None
    is_slab = any(
        not hit.all() and holds.compress(hit, axis).all() for axis, hit in enumerate(location.profiles(wrong))
    )
    is_tail = _holding(evidence, name, value).reshape(-1)[evidence.marks(name).argmax() :].all()
    if (is_tail or is_slab) and evidence.wrong(name) >= (1 if value == 0 else 3):
        return Stage.FITTED
    return Stage.LAST if name == "y" and _is_foreign(evidence, value) else None


def _start_values(evidence: Evidence) -> tuple[float, ...]:
    element = evidence.plan.element
    return {"max": (-math.inf, element.lowest), "min": (math.inf, element.largest)}.get(evidence.plan.kind, ())


def _lies_beyond(wrong: Array, written: Array) -> bool:
    """Whether the wrong elements all lie outside the box around the written ones, or after the last of them."""
    box = np.ix_(*(range(np.flatnonzero(hit)[0], np.flatnonzero(hit)[-1] + 1) for hit in location.profiles(written)))
    return bool(not wrong[box].any() or np.flatnonzero(written)[-1] < wrong.argmax())


def _is_a_bound(evidence: Evidence, name: str, value: float) -> bool:
    """Whether a start value, a padding or a clamp could as well have put the constant there."""
    samples, plan = evidence.samples(name), evidence.plan
    assert samples is not None
    if name != "y":
        return False
    if value != 0 and (
        math.isinf(value) or abs(value) >= plan.element.largest or value in (plan.element.lowest, *plan.bounds)
    ):
        return True
    if value != 0 and np.isin(value, evidence.values("x")):
        return True
    raised, lowered, theirs = (samples.expected < value).all(), (samples.expected > value).all(), evidence.values("y")
    if plan.selects and (raised if plan.kind == "max" else lowered):
        return value != 0 or evidence.wrong(name) >= 3 or not (theirs * samples.expected[0] > 0).any()
    return bool((raised and theirs.min() >= value) or (lowered and value != 0 and theirs.max() <= value))


def _is_foreign(evidence: Evidence, value: float) -> bool:
    """Whether a scattered constant in y is beyond what pooling gives; 0 must be no cell, and no flushed result."""
    samples, plan = evidence.samples("y"), evidence.plan
    assert samples is not None
    if value != 0:
        return evidence.wrong("y") >= 3 and not evidence.values("x").min() <= value <= evidence.values("x").max()
    small = 4 if plan.requantises else 1e-3 * finite(np.abs(evidence.values("y").astype(np.float64))).max()
    is_a_cell = plan.selects and np.isin(0, evidence.values("x"))
    return bool(not is_a_cell and finite(np.abs(samples.expected.astype(np.float64))).max() > max(small, 1e-30))


@cause("skipped-windows", meaning="writes some windows' start value, without having read their cells", stage=Stage.LAST)
def skipped_windows(evidence: Evidence) -> Iterator[Change]:
    plan, value = evidence.plan, evidence.constant("y")
    is_an_empty_sum = value == 0 and not plan.selects and evidence.poison is not None
    if value is not None and plan.element.is_float and (is_an_empty_sum or value in _start_values(evidence)):
        summary = f"every wrong element holds the start value {spell_number(value)}, as if its window had no cells"
        check = Check(("y",), lambda other, _, name: [_written(other, name, value)])
        yield Change("skipped-windows", summary, check=check, priority=Priority.FALLBACK)


@cause("not-cleared", meaning="adds to what its output held, or leaves that in the cells of `dx` that get no gradient")
def not_cleared(evidence: Evidence) -> Iterator[Change]:
    samples = evidence.samples("dx")
    name = evidence.first_failing
    if math.isnan(poison_value(evidence, name) or 0) and math.isnan(evidence.constant(name) or 0):
        check = Check(tuple(evidence.failures), lambda other, _, name: [_written(other, name, math.nan)])
        summary = "NaN that the output held before the call gets into the result"
        yield Change("not-cleared", summary, check=check, priority=Priority.FALLBACK)
    if name == "y":
        yield from _pooled_with_poison(evidence)
    if samples is None or name != "dx":
        return
    residues = samples.actual.astype(np.float64) - samples.expected
    held = poison_value(evidence, "dx")
    if held is None and len(np.unique(samples.expected)) > 1 and evidence.constant("dx") is None:
        held = float(residues[np.abs(samples.expected).argmin()])
    if held is not None and math.isfinite(held):
        what = "the poison that dx held" if evidence.poison is not None else f"{held:.6g}, as if dx was not zeroed"
        model = FaultModel(("dx",), afterwards=partial(_added_to, held, evidence.plan.element, evidence.plan.taps))
        if evidence.poison is not None or evidence.wrong("dx") >= max(evidence.marks("dx").size / 8, 4):
            yield Change("not-cleared", f"the gradient is added to {what}", model=model, priority=Priority.FALLBACK)
    if evidence.poison is None:
        summary = "the gradient is there, but on top of other values, as if dx was not zeroed"
        yield Change(
            "not-cleared", summary, check=Check.that("dx", _lies_on_junk), stage=Stage.LAST, priority=Priority.FALLBACK
        )


def _pooled_with_poison(evidence: Evidence) -> Iterator[Change]:
    """On ordinary data this looks unwritten, so it must also give a run on values as large as the poison."""
    plan, poison = evidence.plan, poison_value(evidence, "y")
    if poison is None or not (math.isfinite(poison) and plan.element.is_float) or plan.kind in ("min", "lp"):
        return
    steps = [Overrides(y=lambda _, y: np.maximum(y, poison) if plan.selects else y + poison)]
    if plan.kind == "avg":
        steps.append(Overrides(total=lambda _, total: total + poison))
    for overrides in steps:
        model = FaultModel(("y",), partial(pooling, overrides=overrides))
        yield Change("not-cleared", "each window starts from what y held", model=model, priority=Priority.DECISIVE)


def _added_to(held: float, element: ElementType, additions: int, found: Comparison) -> Comparison:
    bound = found.bound + (additions + 1) * element.roundoff * (abs(held) + np.abs(found.expected))
    return found.accepting(~replace(found, expected=found.expected + held, bound=bound).wrong(element))


def _lies_on_junk(evidence: Evidence) -> bool:
    """Cells that get no gradient show the junk. The others must be right, or hold their gradient on top of the like."""
    excerpt = evidence.excerpt("dx")
    if excerpt is None or not np.isfinite(excerpt.actual).all():
        return False
    idle, theirs = excerpt.expected == 0, excerpt.actual.astype(np.float64)
    if np.count_nonzero(idle) < 4 or idle.all() or excerpt.wrong[idle].mean() < 0.9:
        return False
    if not excerpt.wrong[~idle].any():
        return not np.isin(theirs[idle], excerpt.dy).any()
    right, centre, spread = excerpt.expected[~idle], theirs[idle].mean(), theirs[idle].std()
    residues = theirs[~idle] - right - centre
    # How much likelier the values are with the gradient in them than without it, as a logarithm.
    gain = ((residues + right) ** 2 - residues**2).sum() / (2 * spread**2)
    is_alike = 1 / 2.5 < np.sqrt(np.mean(residues**2)) / spread < 2.5 and spread > 1e-3 * np.abs(right).mean()
    slope_error = abs(residues @ right) / (spread * np.linalg.norm(right))
    return bool(gain > 9 and is_alike and slope_error < 4)
