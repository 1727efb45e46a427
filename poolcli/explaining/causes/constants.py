"""Causes with a constant that is read off the wrong values."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType
from poolcli.core.pieces import Piece
from poolcli.core.plan import Plan
from poolcli.explaining.bits import KNOWN, NUMBER, RARE, limits
from poolcli.explaining.causes.cause import ALL_RESULTS, Change, cause
from poolcli.explaining.causes.memory import is_fill
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.wording import numbers_spelled, spell_number
from poolcli.judging.blocks import FaultModel, Pooled
from poolcli.judging.tolerance import Comparison
from poolcli.reference.backend import pooling
from poolcli.reference.overrides import Overrides
from poolcli.reference.sums import Sums
from poolcli.reference.windows import Windows


def _constants(evidence: Evidence) -> Iterator[str]:
    """The one value of y's wrong elements: as a number, and by its name if it is a limit of the type."""
    value, y = evidence.constant("y"), evidence.judge.results.get("y")
    if y and y.array.size and y.shape != evidence.plan.output_shape:
        value = dtypes.numbers(y.array.flat[-1:]).item()  # an extra window would be there
    if y and value is not None and not (y.dtype.itemsize > 1 and is_fill(value, y.dtype)):
        yield spell_number(value)
        yield from (name for name, limit in limits(evidence.plan.element).items() if limit == value)


def _numbers(text: str, element: ElementType) -> list[float]:
    """What a printed constant comes to in this type."""
    numbers = [limits(element)[text]] if text in limits(element) else numbers_spelled(text)
    if element.is_float:
        return list(dict.fromkeys(dtypes.rounded(np.array(numbers, np.float64), element).tolist()))
    return [int(min(max(number, element.lowest), element.largest)) for number in numbers[:1] if not math.isnan(number)]


def _worded(text: str) -> str:
    names = {"lowest": "lowest", "largest": "largest", "smallest": "smallest positive normal"}
    return f"the type's {names[text]} number" if text in names else text


@cause("empty-window=NUMBER", meaning="fills windows without real cells with a number", bits=RARE, reads=_constants)
def empty_window(evidence: Evidence, text: str) -> Iterator[Change]:
    plan = evidence.plan
    if evidence.output_shape != plan.output_shape or any(axis.may_have_empty_windows for axis in plan.axes):
        for value in _numbers(text, plan.element):
            model = FaultModel(("y",), partial(pooling, overrides=Overrides(y=partial(_filled, value))))
            summary = f"a window without real cells gives {_worded(text)}"
            yield Change(f"empty-window={text}", summary, model=model, bits=evidence.number_bits(value))


def _filled(value: float, windows: Windows, y: Array) -> Array:
    return np.where(windows.count("real") == 0, np.array(value, y.dtype), y)


@cause("start=NUMBER", meaning="starts its search from a number", bits=NUMBER, reads=_constants)
def start(evidence: Evidence, text: str) -> Iterator[Change]:
    for value in _numbers(text, evidence.plan.element) if evidence.plan.selects and text != "nan" else ():
        model, summary = FaultModel(ALL_RESULTS, partial(_started, value, None)), "the search begins from"
        yield Change(f"start={text}", f"{summary} {_worded(text)}", model=model, bits=evidence.number_bits(value))


def _started(value: float, counted: str | None, plan: Plan, piece: Piece, x: Array) -> Pooled:
    """The value takes part in every window, or in those with fewer real cells than `counted` ones."""
    better = np.maximum if plan.kind == "max" else np.minimum

    def with_value(windows: Windows, y: Array) -> Array:
        takes_part = counted is None or windows.count("real") < windows.count(counted)
        return np.where(takes_part, better(y, np.array(value, y.dtype)), y)

    return pooling(plan, piece, x, overrides=Overrides(y=with_value))


def _paddings(plan: Plan) -> tuple[str, ...]:
    """What may count as padding: all taps, or only those that ceil mode does not add."""
    if plan.kind == "lp" or not any(axis.lo or axis.hi or axis.overhangs for axis in plan.axes):
        return ()
    return ("taps", "padded") if any(axis.overhangs for axis in plan.axes) else ("taps",)


def _pads(evidence: Evidence) -> Iterator[str]:
    """A maximum shows the number itself. In a sum it is fitted to what each window has too much."""
    plan = evidence.plan
    if plan.selects:
        yield from _constants(evidence)
    if plan.selects or not _paddings(plan) or not (excerpt := evidence.excerpt("y")):
        return
    for counted in _paddings(plan):
        count, right = excerpt.pooled.windows.count, _padded_with(0, counted, plan, excerpt.piece, excerpt.block)
        pads, divisors, totals = (
            excerpt.by_window(np.broadcast_to(each, right.total.shape)).astype(np.float64)
            for each in (count(counted) - count("real"), right.divisor, right.total)
        )
        extra = (excerpt.actual - float(plan.zero_points[1])) / float(plan.quantisation.ratio) * divisors - totals
        if (usable := (pads > 0) & np.isfinite(extra)).any() and pads[excerpt.wrong].all():
            value = float((extra * pads)[usable].sum() / (pads**2)[usable].sum()) + plan.zero_points[0]
            yield from [str(round(value))] if plan.requantises else (f"{value:.{n}g}" for n in (1, 2, 3, 4, 7))


@cause("pad=NUMBER", meaning="lets padding take part as that number", bits=NUMBER, reads=_pads)
def pad(evidence: Evidence, text: str) -> Iterator[Change]:
    plan = evidence.plan
    for value in _numbers(text, plan.element) if text != "nan" else ():
        for counted in _paddings(plan):
            model = FaultModel(ALL_RESULTS, partial(_started, value, counted))
            if not plan.selects:
                model = FaultModel(("y",), partial(_padded_with, value - plan.zero_points[0], counted))
            summary = f"padding takes part as {_worded(text)}"
            yield Change(f"pad={text}", summary, model=model, bits=evidence.number_bits(value))


def _padded_with(value: float, counted: str, plan: Plan, piece: Piece, x: Array) -> Sums:
    def padded(windows: Windows, total: Array) -> Array:
        return np.asarray(total + value * (windows.count(counted) - windows.count("real")).astype(np.int64))

    def divisor(windows: Windows, usual: Array) -> Array:
        return windows.count(counted) if plan.kind == "avg" and plan.divisor is None else usual

    pooled = pooling(plan, piece, x, overrides=Overrides(total=padded, divisor=divisor))
    assert isinstance(pooled, Sums)
    return pooled


@cause("nan=NUMBER", meaning="gives a number wherever the result should be NaN", bits=NUMBER, reads=_constants)
def nan_as(evidence: Evidence, text: str) -> Iterator[Change]:
    for value in _numbers(text, evidence.plan.element) if evidence.plan.element.is_float else ():
        model = FaultModel(("y",), afterwards=partial(_without_nan, value))
        summary = f"every result that should be NaN is {_worded(text)}"
        yield Change(f"nan={text}", summary, model=model, bits=evidence.number_bits(value))


def _without_nan(value: float, found: Comparison) -> Comparison:
    return replace(found, expected=np.where(np.isnan(found.expected), value, found.expected))


def _asked_bounds(evidence: Evidence) -> tuple[float, float]:
    return evidence.op.clamp or evidence.plan.clamp or (-math.inf, math.inf)


def _bounds(evidence: Evidence) -> Iterator[str]:
    """One side of the request's clamp; or the one value that is too high, and the one that is too low."""

    def spelled(*bounds: float) -> str:
        return ":".join(spell_number(int(n) if float(n).is_integer() and abs(n) < 1e15 else n) for n in bounds)

    samples, (low, high) = evidence.samples("y"), _asked_bounds(evidence)
    if samples is None:
        return
    if math.isfinite(low) and math.isfinite(high):
        yield from (spelled(-math.inf, high), spelled(low, math.inf), "-inf:asked", "asked:inf")
    sides = (samples.actual > samples.expected, samples.actual < samples.expected)
    raised, lowered = (np.unique(samples.actual[side]).tolist() for side in sides)
    read, dtype = [*raised, *lowered], evidence.judge.results["y"].dtype
    if read and len(raised) <= 1 >= len(lowered) and not any(dtype.itemsize > 1 and is_fill(n, dtype) for n in read):
        yield spelled(*(raised or [low]), *(lowered or [high]))


@cause(
    "clamp=LO:HI",
    meaning="is right but for a clamp, such as a fused ReLU6, or applies one side of its clamp only",
    bits=RARE,
    reads=_bounds,
)
def clamp(evidence: Evidence, text: str) -> Iterator[Change]:
    asked, words = _asked_bounds(evidence), text.split(":")
    low, high = (own if word == "asked" else numbers_spelled(word)[0] for word, own in zip(words, asked, strict=True))
    read = [bound for bound, own in zip((low, high), asked, strict=True) if bound != own and math.isfinite(bound)]
    cost = NUMBER - KNOWN + sum(map(evidence.number_bits, read)) if read else 0  # a bit more than a start value
    summary = f"the result is clamped to {text}"
    if "asked" in words:
        summary = f"only the clamp's {'lower' if words[0] == 'asked' else 'upper'} bound is applied"
    if low < high and "dx" in evidence.judge.results:  # the option is for forward only
        yield Change(f"clamp={text}", summary, edit_plan=lambda plan: replace(plan, clamp=(low, high)), bits=cost)
    elif low < high:
        options = {"clamp": (low, high)} | ({"activation": None} if evidence.op.activation else {})
        yield Change(f"clamp={text}", summary, options, bits=cost)
