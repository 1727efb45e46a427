"""Writes an ONNX pool in floor mode with its pads in numbers, which leaves a runtime nothing to decide.

The overhang of ceil mode becomes a trailing pad. An average must not count that one, so where it counts its own
padding, a Pad node takes that over. Kernel 3, stride 2 and padding 1 in ceil mode, with count_include_pad, become a Pad
by 1:1 and an AveragePool with pads of 0:1 that it leaves out. This holds at every size of the input.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

from poolcli.core.dtypes import DType, Shape
from poolcli.core.options import rounds_up
from poolcli.core.plan import Axis, Plan
from poolcli.core.window_counts import SAME_PADDINGS, overshoot, same_axis, side_for_floor_mode
from poolcli.errors import PoolError
from poolcli.pool import Pool, edited
from poolcli.request.resolve import resolve
from poolcli.translation import steps
from poolcli.translation.corrections import corrections, search_start
from poolcli.translation.pairing import paired
from poolcli.translation.search import simplest
from poolcli.translation.steps import Call, Crop, Fill, Multiply, Pad, Step
from poolcli.translation.target import Target


def float_meaning(op: Pool, dtype: DType) -> Pool:
    """onnxruntime's quantised average counts the overhang, which the float model that it was made from does not."""
    is_quantised_average = op.dialect == "onnx" and op.kind == "avg" and dtype.kind in "iu"
    return edited(op, rules={"divisor": "padded"}) if is_quantised_average and op.count_include_pad else op


@lru_cache(maxsize=1024)
def portable_steps(op: Pool, shape: Shape, dtype: DType, every_size: bool) -> tuple[Step, ...] | None:
    """One call of the node's own operator, and steps around it that hold for any batch. None if there are none.

    With `every_size` the steps hold for other pooled sizes too, and `shape` is only an example.
    """
    meant = float_meaning(op, dtype)
    plan = resolve(meant, shape, dtype)
    found = _in_floor_mode(op, plan, every_size)
    if found is None or not _is_exact(found, plan):
        found = None if every_size else _searched(meant, plan)
    return tuple(found) if found else None


def _in_floor_mode(op: Pool, plan: Plan, every_size: bool) -> list[Step] | None:
    if every_size:
        axes = [_at_every_size(op, axis) for axis in plan.axes]
    elif any(axis.may_have_empty_windows for axis in plan.axes):
        return None
    else:
        axes = [(axis.lo, min(axis.hi, max(overshoot(axis), 0)), max(overshoot(axis), 0)) for axis in plan.axes]
    sides = [each for each in axes if each is not None]
    if len(sides) < len(axes):
        return None
    whole, none = [(lo, hi) for lo, _, hi in sides], [(0, 0)] * len(sides)
    counts_padding = op.kind == "avg" and bool(op.count_include_pad)
    overhangs = any(own < hi for _, own, hi in sides)
    if counts_padding and overhangs:
        return _padded(op, plan, [(lo, own) for lo, own, _ in sides], [(0, hi - own) for _, own, hi in sides])
    if alone := _padded(op, plan, none, whole, counts_padding):
        return alone
    # onnxruntime refuses pads as large as the kernel. A Pad can stand in, unless an average must leave them out.
    return _padded(op, plan, whole, none) if op.kind != "avg" or counts_padding else None


def _at_every_size(op: Pool, axis: Axis) -> tuple[int, int, int] | None:
    """The leading side, the node's own trailing side, and the trailing side that floor mode needs."""
    if op.padding not in SAME_PADDINGS:
        hi = side_for_floor_mode(axis) if rounds_up(op) else axis.hi
        return axis.lo, min(axis.hi, hi), hi
    # SAME pads most where the size is one more than a multiple of the stride, and least at a multiple.
    most, least = (same_axis(replace(axis, size=size), str(op.padding)) for size in (1, axis.stride))
    return (most.lo, most.hi, most.hi) if most.lo == least.lo else None


def _padded(
    op: Pool, plan: Plan, before: Sequence[tuple[int, int]], own: Sequence[tuple[int, int]], counted: bool = False
) -> list[Step] | None:
    """A Pad by `before`, unless that is nothing, and then the pool with its `own` pads."""
    if any(max(sides) >= axis.kernel for sides, axis in zip(own, plan.axes, strict=True)):
        return None
    called = edited(op, padding=own, ceil_mode=False, count_include_pad=counted if op.kind == "avg" else None)
    sides = (*[(0, 0)] * len(plan.leading), *before, *[(0, 0)] * len(plan.trailing))
    shape = tuple(size + sum(each) for size, each in zip(plan.input_shape, sides, strict=True))
    call = Call(called, resolve(called, shape, plan.element.dtype))
    fill = search_start(plan) if plan.selects else plan.quantisation.zero_point
    return [call] if shape == plan.input_shape else [Pad(sides, fill), call]


def _searched(op: Pool, plan: Plan) -> list[Step] | None:
    """For empty windows and large pads, which need steps that fit one size."""
    try:
        found = simplest(op, plan, Target("onnx")) or []
    except PoolError:
        return None
    calls = [call for call in steps.calls_of(found) if call.op.kernel and call.plan.layout == plan.layout]
    others = [step for step in found if isinstance(step, Pad | Crop | Multiply | Fill)]
    is_same_operator = [(call.op.kind, call.plan.quantisation) for call in calls] == [(op.kind, plan.quantisation)]
    return found if is_same_operator and len(others) == len(found) - 1 else None


def _is_exact(found: Sequence[Step], source: Plan) -> bool:
    """Compares the cells and divisors of the windows axis by axis, as the search does, so any size is quick."""
    (call,) = steps.calls_of(found)
    pad = found[0] if isinstance(found[0], Pad) else None
    added = pad.sides[len(source.leading) :] if pad else [(0, 0)] * len(source.axes)
    fill = pad.value if pad else None
    pairings = [paired(*each) for each in zip(source.axes, call.plan.axes, added, strict=False)]
    try:
        if call.plan.output_shape != source.output_shape or not all(pair.same_cells for pair in pairings):
            return False
    except PoolError:  # There is too much padding to compare.
        return False
    missing = corrections(source, call.plan, pairings, fill)
    # A window that holds only the Pad's cells has their value already.
    return missing is not None and all(isinstance(step, Fill) and step.value == fill for step in missing)
