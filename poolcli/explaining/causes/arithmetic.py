"""Causes in how numbers are kept and added."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType
from poolcli.core.pieces import Piece
from poolcli.core.plan import Plan
from poolcli.explaining.causes.cause import Change, Evidence, cause
from poolcli.judging.blocks import FaultModel, GradientBlock, OutputBlock, Pooled
from poolcli.judging.judge import Judge
from poolcli.judging.narrow import narrow_outputs
from poolcli.judging.tolerance import Comparison, finite
from poolcli.reference.backend import pooling
from poolcli.reference.extremes import Extremes
from poolcli.reference.overrides import Overrides
from poolcli.reference.sums import Sums
from poolcli.reference.windows import Windows


@cause(
    "overwritten-gradient", meaning="stores a window's gradient where it should add it, in its losing cells too or not"
)
def overwritten_gradient(evidence: Evidence) -> Iterator[Change]:
    if "dx" not in evidence.judge.results:
        return
    name, summary = "overwritten-gradient", "overlapping windows overwrite a cell's gradient instead of adding to it"
    yield Change(name, summary, model=FaultModel(("dx",), gradient=_one_share))
    for order in (1, -1) if evidence.plan.selects else ():
        zeroing = "each window stores its gradient in its winner and zeros in its other cells, over its neighbours'"
        yield Change(name, zeroing, model=FaultModel(("dx",), gradient=partial(_last_window, order)))


def _one_share(block: GradientBlock) -> Array:
    """Which window's share stays depends on loop order, or on a race, so it is the one nearest to theirs."""
    pooled, windows, gradients, theirs = block.pooled, block.pooled.windows, block.gradients, block.actual
    takes = np.broadcast_to(pooled.takers() if isinstance(pooled, Extremes) else windows.exists, gradients.shape)
    distance = np.nan_to_num(np.abs(gradients - windows.gather(theirs, 0.0)), nan=np.finfo(np.float64).max)
    distance = np.where(takes, distance, np.inf)
    nearest = takes & (distance == windows.gather(windows.scatter(distance, np.minimum, np.inf), -1.0))
    kept = windows.scatter(np.where(nearest, gradients, -np.inf), np.maximum, -np.inf)
    return np.where(windows.scatter(nearest) > 0, kept, 0.0)


def _last_window(order: int, block: GradientBlock) -> Array:
    windows, gradients = block.pooled.windows, block.gradients
    turn = np.broadcast_to(order * np.arange(gradients.shape[2])[:, None], gradients.shape)
    is_last = turn == windows.gather(windows.scatter(turn, np.maximum, -np.inf), np.inf)
    return windows.scatter(np.where(is_last, gradients, 0.0))


@cause("narrow-type", meaning="rounds its input or result to float16 or bfloat16")
def narrow_type(evidence: Evidence) -> Iterator[Change]:
    element = evidence.plan.element
    for narrow in (dtypes.TYPES[name] for name in ("float32", "float16", "bfloat16")):
        if element.is_float and narrow != element and narrow.size <= element.size:
            stored, read = partial(_stored_in, narrow), partial(_read_as, narrow)
            for what, change in (
                ("input is", Change("", "", reread=read)),
                ("result is", Change("", "", model=FaultModel(("y", "dx"), afterwards=stored))),
                (
                    "input and the result are",
                    Change("", "", model=FaultModel(("y", "dx"), afterwards=stored), reread=read),
                ),
            ):
                summary = f"the {what} rounded to {narrow.name}"
                yield replace(
                    change, cause="narrow-type", summary=summary, evidence_needed=1, is_fallback=bool(change.model)
                )


def _read_as(narrow: ElementType, judge: Judge, _: Plan) -> Judge:
    dy = judge.gradient.dy
    gradient = replace(judge.gradient, dy=dy and replace(dy, by_way_of=narrow))
    return replace(judge, x=replace(judge.x, by_way_of=narrow), gradient=gradient)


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


def _summed_narrow(block: OutputBlock, bound: Array) -> Array:
    pooled, best, fewest = block.pooled, block.pooled.y, np.inf
    for y in narrow_outputs(pooled, block.actual) if isinstance(pooled, Sums) else ():
        wrong = Comparison(block.actual, y, bound).wrong(pooled.plan.element).sum()
        if y.any() and wrong < fewest:  # zeros have likelier causes
            best, fewest = y, wrong
        if fewest == 0:
            break
    return best


@cause("wrapped", meaning="lets an integer sum or result overflow")
def wrapped(evidence: Evidence) -> Iterator[Change]:
    element = evidence.plan.element
    if not evidence.plan.requantises:
        return
    summary = f"a result beyond {element.name} wraps around instead of saturating"
    yield Change("wrapped", summary, model=FaultModel(("y",), partial(_wrapped_result, element)))
    for held_in in (each for each in dtypes.TYPES.values() if not each.is_float and each.size >= element.size):
        for of_codes in {False, bool(evidence.plan.zero_points[0])}:
            model = FaultModel(("y",), partial(_wrapped_sum, held_in, of_codes))
            is_likely = bool(held_in.lowest) == bool(element.lowest)
            yield Change(
                "wrapped",
                f"the sum overflows {held_in.name}",
                model=model,
                evidence_needed=1,
                is_fallback=not is_likely,
            )


def _wrapped_result(element: ElementType, plan: Plan, piece: Piece, x: Array) -> Pooled:
    return pooling(plan, piece, x, overrides=Overrides(y=lambda _, y: _wrap(y, element)))


def _wrapped_sum(held_in: ElementType, of_codes: bool, plan: Plan, piece: Piece, x: Array) -> Pooled:
    """`of_codes` says that the zero point is taken off only after the sum."""

    def wrapped_total(windows: Windows, total: Array) -> Array:
        offset = windows.count("real").astype(np.int64) * (plan.zero_points[0] if of_codes else 0)
        return np.asarray(_wrap(total + offset, held_in) - offset)

    return pooling(plan, piece, x, overrides=Overrides(total=wrapped_total))


def _wrap(numbers: Array, element: ElementType) -> Array:
    exact = numbers.astype(object) if element.size == 8 else numbers
    return np.asarray((exact - element.lowest) % 2 ** (8 * element.size) + element.lowest)


@cause("one-based-indices", meaning="counts its indices from 1")
def one_based(evidence: Evidence) -> Iterator[Change]:
    if "indices" in evidence.judge.results:
        yield Change("one-based-indices", "the indices count from 1", reread=_counted_from_zero)


def _counted_from_zero(judge: Judge, _: Plan) -> Judge:
    indices = judge.results["indices"]
    lowered = np.maximum(indices.array.astype(np.int64) - 1, -1)
    return replace(judge, results={**judge.results, "indices": replace(indices, array=lowered)})
