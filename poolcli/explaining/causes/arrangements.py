"""Causes in which the values are right, but lie in another shape or order."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from poolcli.core.dtypes import Array, Shape
from poolcli.core.plan import Plan
from poolcli.core.tasks import RESULTS
from poolcli.explaining.bits import NUMBER
from poolcli.explaining.causes.cause import Change, cause
from poolcli.explaining.evidence import Evidence
from poolcli.judging.judge import Judge
from poolcli.tensors.blocks import Source


@cause("reshaped", "transposed", meaning="has the right values in another shape, or with the channel axis moved")
def rearranged(evidence: Evidence) -> Iterator[Change]:
    plan, names = evidence.plan, tuple(evidence.failures)
    if any(evidence.judge.results[name].shape != RESULTS[name].shape(plan) for name in names):
        summary = "the values are in order, and only the shape differs"
        yield Change("reshaped", summary, reread=partial(_undone, names, _reshape))
    summary = f"the result's channel axis comes {'first' if plan.trailing else 'last'}"
    yield Change("transposed", summary, reread=partial(_undone, names, _move_channels))


def _undone(
    names: tuple[str, ...], undo: Callable[[Array, Shape, Plan], Array | None], judge: Judge, plan: Plan
) -> Judge | None:
    results = dict(judge.results)
    for name in names:
        shape, array = RESULTS[name].shape(plan), results[name].array
        if array.size != math.prod(shape) or (restored := undo(array, shape, plan)) is None:
            return None
        results[name] = replace(results[name], array=restored)
    return replace(judge, results=results)


def _reshape(array: Array, shape: Shape, _: Plan) -> Array:
    return array.reshape(shape)


def _move_channels(array: Array, shape: Shape, plan: Plan) -> Array | None:
    """Moves the channel axis back, whether the shape shows the move or only the values' order does."""
    first = -len(plan.axes) - 1
    found, wanted = (first, -1) if plan.trailing else (-1, first)
    if len(shape) < -first:
        return None
    moved = np.moveaxis(np.broadcast_to(0, shape), wanted, found).shape
    is_more_than_a_reshape = shape[wanted] > 1 and any(axis.out > 1 for axis in plan.axes)
    if array.shape == moved or (is_more_than_a_reshape and (array.shape == shape or array.ndim == 1)):
        return np.moveaxis(array.reshape(moved), found, wanted)
    return None


@cause("layout=...", meaning="takes the tensor to be in the other layout, or only indexes its memory so")
def other_layout(evidence: Evidence) -> Iterator[Change]:
    plan = evidence.plan
    layout = "channels-first" if plan.trailing else "channels-last"
    yield Change(f"layout={layout}", f"the tensor is taken to be {layout}", {"layout": layout})
    if plan.channels * plan.planes_per_sample > 1 and not evidence.judge.gradient.accumulate:
        summary = f"the shapes are right, but memory is indexed as {layout}"
        yield Change(f"layout={layout}", summary, edit_plan=_other_layout, reread=partial(_same_bytes, plan))


def _other_layout(plan: Plan) -> Plan:
    if plan.trailing:
        return replace(plan, leading=plan.leading + plan.trailing, trailing=())
    return replace(plan, leading=plan.leading[:-1], trailing=plan.leading[-1:])


@cause("swapped-sizes", meaning="takes the tensor's height for its width, and its width for its height", bits=NUMBER)
def swapped_sizes(evidence: Evidence) -> Iterator[Change]:
    plan = evidence.plan
    if _reversed_axes(plan).input_shape != plan.input_shape and not evidence.judge.gradient.accumulate:
        summary = "the sizes of x and its windows are taken in reverse order"
        reread = partial(_same_bytes, plan)
        yield Change("swapped-sizes", summary, edit_plan=_reversed_axes, reread=reread)


def _reversed_axes(plan: Plan) -> Plan:
    return replace(plan, axes=plan.axes[::-1])


def _same_bytes(asked: Plan, judge: Judge, plan: Plan) -> Judge | None:
    """The tensors in the shapes of another plan, if they have those or the ones that were asked for."""
    is_as_large = math.prod(plan.output_shape) == math.prod(asked.output_shape)
    for name in judge.results:
        if not (judge.fits(plan, name) or (is_as_large and judge.fits(asked, name))):
            return None
    dy = judge.gradient.dy if "dx" in judge.results else None
    return replace(
        judge,
        x=_reshaped(judge.x, plan.input_shape),
        results={name: _reshaped(result, RESULTS[name].shape(plan)) for name, result in judge.results.items()},
        gradient=replace(judge.gradient, dy=dy and _reshaped(dy, plan.output_shape)),
    )


def _reshaped(source: Source, shape: Shape) -> Source:
    return replace(source, array=source.array.reshape(shape))


@cause("one-based-indices", meaning="counts its indices from 1")
def one_based(evidence: Evidence) -> Iterator[Change]:
    if "indices" in evidence.judge.results:
        yield Change("one-based-indices", "the indices count from 1", reread=_counted_from_zero)


def _counted_from_zero(judge: Judge, _: Plan) -> Judge:
    indices = judge.results["indices"]
    lowered = np.maximum(indices.array.astype(np.int64) - 1, -1)
    return replace(judge, results={**judge.results, "indices": replace(indices, array=lowered)})
