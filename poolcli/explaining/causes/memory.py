"""Causes in which a result shows what its memory held before the call."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, DType
from poolcli.core.plan import Plan
from poolcli.explaining import bits
from poolcli.explaining.causes.cause import ALL_RESULTS, Change, Check, Claim, cause
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.tracing.excerpt import Excerpt, spread
from poolcli.explaining.wording import spell_number
from poolcli.judging import location
from poolcli.judging.blocks import FaultModel
from poolcli.judging.tolerance import Comparison
from poolcli.reference.backend import pooling
from poolcli.reference.overrides import Overrides

_FILLS = (0x7B, 0xA5, 0xAA, 0xAB, 0xBE, 0xCC, 0xCD, 0xDD, 0xFD)  # poolcli's own poison, and those of debug allocators
_RANKED = 256  # wrong elements


def is_fill(value: float, dtype: DType) -> bool:
    """Whether a number is one byte repeated, and so hardly the result of any arithmetic."""
    fill = set(dtypes.convert(np.array([value]), dtype).tobytes())
    return len(fill) == 1 and not fill <= {0, 0xFF} and (dtype.itemsize > 2 or fill <= set(_FILLS))


def _lacking(evidence: Evidence, name: str, value: float) -> Array:
    theirs = dtypes.numbers(evidence.judge.results[name].array)
    return np.asarray(~np.isnan(theirs) if math.isnan(value) else theirs != value)


@cause("unwritten", meaning="never writes some elements, which still hold the poison, 0 or NaN", bits=bits.RARE)
def unwritten(evidence: Evidence) -> Iterator[Change]:
    values = {name: value for name in evidence.failures if (value := evidence.constant(name)) is not None}
    if evidence.first_failing in values and evidence.poison is not None:
        summary = "every wrong element still holds the poison that it held before the call"
        yield Change("unwritten", summary, check=Check(ALL_RESULTS, partial(_written, evidence)), claim=Claim.FITS)
    elif evidence.first_failing in values and all(_may_be_fresh(evidence, *each) for each in values.items()):
        listed = " and ".join(dict.fromkeys(map(spell_number, values.values())))
        is_surprising = sum(evidence.wrong(name) * evidence.value_bits(name) for name in values) >= bits.UNLIKELY
        yield Change(
            "unwritten",
            f"every wrong element holds {listed}, as if it was never written",
            check=Check(tuple(values), partial(_written, evidence)),
            bits=0 if is_surprising else math.inf,
            claim=Claim.DESCRIBES,
        )


def _written(first: Evidence, evidence: Evidence, _: Plan, name: str) -> Iterable[Array]:
    """What is never written follows the poison. Without one, it must at least stay the same on other data."""
    places, held = evidence.marks(name), evidence.held(name)
    if first.samples(name) and (held is None or evidence.judge.x.array is first.judge.x.array):
        earlier = first.marks(name)
        places = places | (earlier if earlier.shape == places.shape else earlier.any(axis=0))
    return [places & _lacking(evidence, name, (first.constant(name) or 0) if held is None else held)]


def _may_be_fresh(evidence: Evidence, name: str, value: float) -> bool:
    """Whether a constant is one that new memory holds, and there is no sign that the program worked it out."""
    plan, wrong = evidence.plan, evidence.failures[name].wrong
    if math.isnan(value):
        can_overflow = np.abs(evidence.values("x")).max() > plan.element.largest / plan.taps
        return evidence.is_finite and plan.kind != "lp" and not can_overflow
    if value != 0:
        return is_fill(value, evidence.judge.results[name].dtype)
    if name == "y":
        return (excerpt := evidence.excerpt(name)) is None or not _follows_the_values(excerpt)
    # Zero is an ordinary index, and programs write it to clear dx. So it must lie beyond all that was written.
    written = location.by_axes(plan, name, _lacking(evidence, name, 0))
    if wrong is None or not written.any():
        return evidence.first_failing != "dx"
    box = np.ix_(*(range(np.flatnonzero(hit)[0], np.flatnonzero(hit)[-1] + 1) for hit in location.profiles(written)))
    return evidence.wrong(name) > 2 and bool(not wrong[box].any() or np.flatnonzero(written)[-1] < wrong.argmax())


def _follows_the_values(excerpt: Excerpt) -> bool:
    """Whether the right values tell which elements are 0: NaN, the subnormal ones, or all on one side of a limit."""
    expected, least = excerpt.expected.astype(np.float64), bits.limits(excerpt.plan.element).get("smallest", 0)
    lost, kept = expected[excerpt.wrong], expected[~excerpt.wrong & (expected != 0) & np.isfinite(expected)]
    if (~np.isfinite(lost) | (np.abs(lost) < least)).all():
        return True
    if bits.choice_bits(len(lost) + len(kept), len(lost)) < bits.NUMBER:
        return False
    return any(measure(lost).max() < measure(kept).min() for measure in (np.positive, np.negative, np.abs))


@cause("skipped-windows", meaning="writes some windows' start value, without having read their cells", bits=bits.NUMBER)
def skipped_windows(evidence: Evidence) -> Iterator[Change]:
    """Where no cell beats the value, the cells may have been read, and it is then only a start in some windows."""
    plan, value, samples = evidence.plan, evidence.constant("y"), evidence.samples("y")
    if value is None or samples is None or not (plan.selects and plan.element.is_float):
        return
    sign, spelled = 1 if plan.kind == "max" else -1, spell_number(value)
    starts = {
        -sign * math.inf: None,
        -sign * plan.element.largest: "finite",
        bits.limits(plan.element)["smallest"]: spelled,
    }
    if value not in starts:
        return
    name, summary = "skipped-windows", f"every wrong element holds the start value {spelled}"
    check = Check.of_wrong(("y",), lambda excerpt: excerpt.actual != value)
    if (sign * samples.expected < sign * value).all():
        name, summary = f"start={starts[value]}", f"the search begins from {spelled}, in some windows"
        check = Check.of_wrong(("y",), lambda each: (each.actual != value) | (sign * each.expected > sign * value))
    yield Change(name, summary, check=check, claim=Claim.DESCRIBES)


@cause("not-cleared", meaning="starts from what its output held, or leaves that in the cells of `dx` without gradient")
def not_cleared(evidence: Evidence) -> Iterator[Change]:
    name, plan, change = evidence.first_failing, evidence.plan, partial(Change, "not-cleared", claim=Claim.FITS)
    samples = evidence.samples(name)
    if samples is None or name == "indices":
        return
    if evidence.poison is not None:
        summary = "each window starts from what y held" if name == "y" else "the gradient is added to what dx held"
        for is_divided in (False, True) if name == "y" and not plan.selects else (False,):
            if is_divided or name == "dx" or plan.kind != "lp":
                yield change(summary, check=Check((name,), partial(_on_poison, partial(_starting, plan, is_divided))))
        check = Check(ALL_RESULTS, partial(_on_poison, lambda *_: None))
        yield change("NaN that the output held before the call gets into the result", check=check, bits=0.5)
        return
    held = float((samples.actual.astype(np.float64) - samples.expected)[np.abs(samples.expected).argmin()])
    if name == "dx" and math.isfinite(held) and evidence.constant(name) is None:
        summary = f"the gradient is added to {held:.6g}, as if dx was not zeroed"
        yield change(
            summary, model=_starting(plan, False, name, held), bits=bits.NUMBER + evidence.number_bits(held, name)
        )
    if (name == "dx" or plan.selects) and (excerpt := evidence.excerpt(name)) and not _lacks_junk(excerpt).any():
        summary = "every wrong value beats its window and is unrelated to x, as if the search began from what y held"
        if name == "dx":
            summary = "the gradient is there, but among other values, as if dx was not zeroed"
        is_shown = (_lies_on_junk if name == "dx" else _loses_to_junk)(excerpt)
        check = Check.of_wrong((name,), _lacks_junk)
        yield change(summary, check=check, bits=bits.NUMBER if is_shown else math.inf, claim=Claim.DESCRIBES)


def _on_poison(
    model_for: Callable[[str, float], FaultModel | None], evidence: Evidence, plan: Plan, name: str
) -> Iterable[Array]:
    """Programs differ in what they make of NaN, so an element that held it may be right, or else NaN."""
    held, judge = evidence.held(name) or 0, evidence.quick_judge
    if math.isnan(held):
        return [evidence.marks(name) & _lacking(evidence, name, held)]
    model = model_for(name, held)
    return (judge.compare(plan, name, piece, model).wrong(plan.element) for piece in judge.pieces(plan, name))


def _starting(plan: Plan, is_divided: bool, name: str, held: float) -> FaultModel:
    """A program whose every element starts from a number. A sum may be divided before or after it is added."""

    def added(found: Comparison) -> Comparison:
        rounding = (plan.taps + 1) * plan.element.roundoff * (abs(held) + np.abs(found.expected))
        return replace(found, expected=found.expected + np.float64(held), bound=found.bound + rounding)

    better = np.maximum if plan.kind == "max" else np.minimum
    if name == "y" and plan.selects:
        return FaultModel((name,), partial(pooling, overrides=Overrides(y=lambda _, y: better(y, held))))
    if is_divided:
        return FaultModel((name,), partial(pooling, overrides=Overrides(total=lambda _, total: total + held)))
    return FaultModel((name,), afterwards=added)


def _lacks_junk(excerpt: Excerpt) -> Array:
    """The wrong elements that old contents cannot be behind: copies of an input, and maxima that are too low."""
    theirs, sign = excerpt.actual, 1 if excerpt.plan.kind == "max" else -1
    if excerpt.name == "dx":
        return excerpt.wrong & (~np.isfinite(theirs) | np.isin(theirs, excerpt.dy))
    is_copy = np.isin(theirs, excerpt.x) & excerpt.plan.element.is_float  # every small integer is some cell
    return np.asarray(excerpt.wrong & (is_copy | ~(sign * (theirs - excerpt.expected.astype(np.float64)) > 0)))


def _loses_to_junk(excerpt: Excerpt) -> bool:
    """Old contents know nothing of the windows.

    So they lie anywhere, and a wrong value is as likely to be in any window that it could have won. A result that is
    only somewhat too high is always in one of those with the highest right values.
    """
    sign = 1 if excerpt.plan.kind == "max" else -1
    theirs, right = (sign * each.reshape(-1).astype(np.float64) for each in (excerpt.actual, excerpt.expected))
    places, ranks = np.flatnonzero(excerpt.wrong), []
    for place in spread(places, _RANKED):
        rivals = right[(right < theirs[place]) & (theirs <= theirs[place])]
        ranks.append(_ranks(right[place : place + 1], rivals)[0])
    is_scattered = bits.place_bits(excerpt.wrong[None]) + bits.UNLIKELY >= bits.choice_bits(len(theirs), len(places))
    is_varied = len(np.unique(theirs[places])) >= bits.UNLIKELY  # each is too high, which is one bit
    return is_scattered and is_varied and bits.are_uniform(np.array(ranks), bits.NUMBER)


def _lies_on_junk(excerpt: Excerpt) -> bool:
    """Cells that get no gradient show the junk. The others are right, or look like it only without their gradient."""
    idle, theirs = excerpt.expected == 0, excerpt.actual.astype(np.float64)
    if np.count_nonzero(idle) < bits.UNLIKELY or idle.all() or not excerpt.wrong[idle].all():
        return False
    junk, right = theirs[idle], excerpt.expected[~idle]

    def is_junk(values: Array) -> bool:
        """Whether they lean neither toward the gradient nor away from it, and are spread as widely as the junk."""
        ranks = _ranks(values, junk)
        leanings = np.where(right > 0, ranks, 1 - ranks)
        return all(bits.are_uniform(spread(each, len(junk) // 2)) for each in (leanings, np.abs(2 * ranks - 1)))

    return not excerpt.wrong[~idle].any() or (is_junk(theirs[~idle] - right) and not is_junk(theirs[~idle]))


def _ranks(values: Array, among: Array) -> Array:
    """The share of the others that lies below each value. Equal ones count half."""
    among = np.sort(among)
    return (np.searchsorted(among, values, "left") + np.searchsorted(among, values, "right")) / (2 * len(among))
