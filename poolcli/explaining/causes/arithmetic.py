"""Causes in how numbers are kept and added."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType
from poolcli.core.plan import Plan
from poolcli.explaining.bits import NUMBER, RARE
from poolcli.explaining.causes.cause import MISSED, OPEN, Change, Check, Claim, cause
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.tracing.excerpt import Excerpt
from poolcli.judging.blocks import FaultModel, OutputBlock
from poolcli.judging.judge import Judge
from poolcli.judging.narrow import narrow_outputs
from poolcli.judging.tolerance import Comparison, finite
from poolcli.reference.backend import pooling
from poolcli.reference.overrides import Overrides
from poolcli.reference.sums import Sums
from poolcli.reference.windows import Windows


@cause("narrow-type", meaning="rounds its input, its result or an average's reciprocal to a narrower type", bits=RARE)
def narrow_type(evidence: Evidence) -> Iterator[Change]:
    element = evidence.plan.element
    for narrow in (dtypes.TYPES[name] for name in ("float32", "float16", "bfloat16")):
        if element.is_float and narrow != element and narrow.size <= element.size:
            change = partial(Change, "narrow-type")
            stored, read = FaultModel(("y", "dx"), afterwards=partial(_stored_in, narrow)), partial(_read_as, narrow)
            yield change(f"the input is rounded to {narrow.name}", reread=read)
            yield change(f"the result is rounded to {narrow.name}", model=stored)
            yield change(f"the input and the result are rounded to {narrow.name}", model=stored, reread=read)
            if evidence.first_failing == "dx":
                yield change(f"dy is rounded to {narrow.name}", reread=partial(_dy_read_as, narrow))
            if evidence.plan.kind == "avg":
                overrides = Overrides(divisor=partial(_by_reciprocal, narrow))
                model = FaultModel(("y", "dx"), partial(pooling, overrides=overrides))
                yield change(f"the divisor's reciprocal is rounded to {narrow.name}", model=model)


def _by_reciprocal(narrow: ElementType, _: Windows, divisor: Array) -> Array:
    return 1 / dtypes.rounded(1 / divisor, narrow)


def _read_as(narrow: ElementType, judge: Judge, plan: Plan) -> Judge:
    return replace(_dy_read_as(narrow, judge, plan), x=replace(judge.x, by_way_of=narrow))


def _dy_read_as(narrow: ElementType, judge: Judge, _: Plan) -> Judge:
    dy = judge.gradient.dy
    return replace(judge, gradient=replace(judge.gradient, dy=dy and replace(dy, by_way_of=narrow)))


def _stored_in(narrow: ElementType, found: Comparison) -> Comparison:
    expected, actual = (array.astype(np.float64) for array in (found.expected, found.actual))
    low, high = (dtypes.rounded(expected + side * finite(found.bound), narrow) for side in (-1, 1))
    fits = (low <= actual) & (actual <= high) & (actual == dtypes.rounded(actual, narrow))
    return replace(found, expected=np.where(fits, actual, dtypes.rounded(expected, narrow)), bound=np.zeros(()))


@cause("narrow-accumulator", meaning="keeps a running sum in too narrow a type")
def narrow_accumulator(evidence: Evidence) -> Iterator[Change]:
    if not evidence.plan.selects and evidence.plan.element.is_float and evidence.plan.taps > 1:
        summary = "the running sum is kept in too narrow a type"
        yield Change("narrow-accumulator", summary, model=FaultModel(("y",), output=_summed_narrow))
        for narrow in (dtypes.TYPES[name] for name in evidence.plan.element.narrower if evidence.plan.kind != "lp"):
            is_telling = not np.array_equal(dtypes.rounded(evidence.values("x"), narrow), evidence.values("x"))
            yield Change(
                "narrow-accumulator",
                f"each wrong sum is a {narrow.name}, and no further off than summing in that type can bring it",
                check=Check.of_wrong(("y",), partial(_lacks_narrow_sum, narrow)),
                bits=NUMBER if is_telling else math.inf,
                claim=Claim.DESCRIBES,
            )


def _lacks_narrow_sum(narrow: ElementType, excerpt: Excerpt) -> Array:
    """For orders of summing that are not modelled."""
    pooled = excerpt.pooled
    assert isinstance(pooled, Sums)
    sums, right = (values * excerpt.divisors for values in (excerpt.actual, excerpt.expected))
    reach = excerpt.by_window(pooled.magnitude) * narrow.roundoff * np.sqrt(pooled.plan.taps)
    is_narrow = np.isclose(dtypes.rounded(sums, narrow), sums, rtol=4 * pooled.plan.element.roundoff, atol=0)
    return np.asarray(~(is_narrow & (sums != 0) & (np.abs(sums - right) < reach)))


def _summed_narrow(block: OutputBlock, bound: Array) -> Array:
    pooled, best, fewest = block.pooled, block.pooled.y, np.inf
    for y in narrow_outputs(pooled, block.actual) if isinstance(pooled, Sums) else ():
        wrong = Comparison(block.actual, y, bound).wrong(pooled.plan.element).sum()
        if y.any() and wrong < fewest:  # zeros have likelier causes
            best, fewest = y, wrong
        if fewest == 0:
            break
    return best


@cause("dtype=NAME", meaning="has the right values, but stores them as another type than they are read as", bits=NUMBER)
def other_type(evidence: Evidence) -> Iterator[Change]:
    name, plan, judge = evidence.first_failing, evidence.plan, evidence.quick_judge
    if evidence.samples(name) is None or not judge.results[name].names_type:
        return
    result, first = judge.results[name], judge.compare(plan, name, next(judge.pieces(plan, name))).each(np.ravel)
    for element in (
        each
        for each in dtypes.TYPES.values()
        if each.name != result.array.dtype.name and each.size < result.array.nbytes
    ):
        if not (_held_as(element, result.array.flat[:64], first) == MISSED).any():
            check = Check((name,), partial(_mistyped, element), "lie past those values")
            yield Change(f"dtype={element.name}", f"{name} holds the bytes of {element.name} values", check=check)


def _mistyped(element: ElementType, evidence: Evidence, _: Plan, name: str) -> Iterator[Array]:
    yield _held_as(element, evidence.judge.results[name].array.ravel(), evidence.compared(name))


def _held_as(element: ElementType, theirs: Array, right: Comparison) -> Array:
    """Marks their elements by whether the bytes in them, read as another type, are the first right values."""
    count = min(right.expected.size, theirs.nbytes // element.size)
    raw = theirs.view(np.uint8)[: count * element.size]
    # A bfloat16 is the upper half of a float32, which spares the slow import of its own type.
    values = (
        dtypes.numbers(raw.view(element.dtype)) if element.in_numpy else (raw.view("u2").astype("u4") << 16).view("f4")
    )
    expected = right.expected[:count]
    bound = right.bound[:count] + element.roundoff * finite(np.abs(expected.astype(np.float64)))
    by_byte = np.full(theirs.nbytes, OPEN)
    by_byte[: count * element.size] = np.repeat(Comparison(values, expected, bound).wrong(element), element.size)
    return np.asarray(by_byte.reshape(len(theirs), -1).max(axis=1))


@cause(
    "wrapped", "saturated", meaning="lets an integer sum, result or index overflow, or stops a sum at its type's limit"
)
def overflowed(evidence: Evidence) -> Iterator[Change]:
    plan, element = evidence.plan, evidence.plan.element
    integers = [each for each in dtypes.TYPES.values() if not each.is_float]
    for held_in in (each for each in integers if "indices" in evidence.failures and each.largest < plan.index_range):
        model = FaultModel(("indices",), afterwards=partial(_indices_in, held_in))
        yield Change("wrapped", f"the indices overflow {held_in.name}", model=model)
    if not plan.requantises:
        return
    wrapping = Overrides(y=lambda _, y: _wrap(y, element))
    yield Change("wrapped", f"a result beyond {element.name} wraps around instead of saturating", model=_with(wrapping))
    integers.sort(key=lambda each: bool(each.lowest) != bool(element.lowest))
    for held_in in (each for each in integers if each.size >= element.size):
        is_alike = bool(held_in.lowest) == bool(element.lowest)
        change = partial(Change, bits=RARE + (not is_alike))
        if held_in.size == element.size and not is_alike:
            misread = replace(wrapping, cells=partial(_cells_as, held_in, plan.zero_points[0]))
            yield change("wrapped", f"the cells are read as {held_in.name}", model=_with(misread))
        for zero_point in {0, plan.zero_points[0]}:
            for name, verb, limit in (
                ("wrapped", "overflows", _wrap),
                ("saturated", "stops at the limit of", _saturate),
            ):
                overrides = Overrides(total=partial(_total_in, limit, held_in, zero_point))
                yield change(name, f"the sum {verb} {held_in.name}", model=_with(overrides))


def _indices_in(held_in: ElementType, found: Comparison) -> Comparison:
    return replace(found, expected=_wrap(found.expected, held_in))


def _with(overrides: Overrides) -> FaultModel:
    return FaultModel(("y",), partial(pooling, overrides=overrides))


def _cells_as(held_in: ElementType, zero_point: int, windows: Windows, cells: Array) -> Array:
    return np.where(windows.exists, _wrap(cells + zero_point, held_in) - zero_point, 0)


def _total_in(
    limit: Callable[[Array, ElementType], Array], held_in: ElementType, zero_point: int, windows: Windows, total: Array
) -> Array:
    """The `zero_point` is taken off only after the sum."""
    offset = windows.count("real").astype(np.int64) * zero_point
    return np.asarray(limit(total + offset, held_in) - offset)


def _saturate(numbers: Array, element: ElementType) -> Array:
    exact = numbers.astype(object) if element.size == 8 else numbers
    return np.asarray(np.minimum(np.maximum(exact, element.lowest), element.largest))


def _wrap(numbers: Array, element: ElementType) -> Array:
    exact = numbers.astype(object) if element.size == 8 else numbers
    return np.asarray((exact - element.lowest) % 2 ** (8 * element.size) + element.lowest)
