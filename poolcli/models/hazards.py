"""The points on which runtimes read an ONNX pooling node differently, and whether a node's result rests on one."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from poolcli.core.dtypes import TYPES, DType, Shape
from poolcli.core.options import QUANTISING, rounds_up
from poolcli.core.plan import Axis, Plan
from poolcli.core.rules import Rules
from poolcli.core.spelling import spell_shape
from poolcli.core.window_counts import window_count
from poolcli.dialects import conditions
from poolcli.dialects.conditions import Request
from poolcli.errors import PoolError
from poolcli.pool import Pool, edited
from poolcli.request.resolve import resolve
from poolcli.translation.differences import shown, shrunk_size
from poolcli.translation.pairing import paired
from poolcli.translation.search import simplest
from poolcli.translation.steps import Call, in_own_layout
from poolcli.translation.target import Target

# Floor mode and padding in numbers leave a runtime nothing to decide.
_PLAIN = Target("onnx")
_MAX_EXAMPLE = 2**20  # taps
_SAME = ("same", "same-lower")


@dataclass(frozen=True)
class Hazard:
    """`answers` are those of the onnx dialect and of the other reading, for `x` along the axis at fault."""

    cause: str
    summary: str
    x: str | None = None
    answers: tuple[str, str] | None = None
    mend: str | None = None

    def __str__(self) -> str:
        lines = [f"{self.cause}: {self.summary}"]
        if self.answers:
            lines.append(f"along one axis, {self.x} gives {self.answers[0]} in the onnx dialect, or {self.answers[1]}")
        return "\n  ".join(lines + [f"to avoid it, and keep the onnx dialect's answer: {self.mend}"] * bool(self.mend))


@dataclass(frozen=True)
class Point:
    cause: str
    summary: str
    other_reading: Callable[[Pool, Plan], Plan | None]  # None where the result does not rest on it


def hazards_of(op: Pool, shape: Shape, dtype: DType) -> list[Hazard]:
    try:
        plan = resolve(op, shape, dtype)
    except PoolError:
        if op.kernel is None or all(axis.span <= axis.size + axis.lo + axis.hi for axis in _given(op, shape, dtype)):
            raise
        summary = "the kernel is larger than the padded input: runtimes refuse it, or give one window, or none"
        return [Hazard("kernel-over-input", summary + "; use a smaller kernel_shape, or more pads")]
    return list(_hazards(op, plan))


def onnxruntime_outputs(op: Pool, shape: Shape, dtype: DType) -> list[int]:
    """The number of windows along each axis."""
    if op.kernel is None:
        return [axis.out for axis in resolve(op, shape, dtype).axes]
    if op.padding in _SAME:
        return [_padded_by_kernel(op, axis).out for axis in resolve(op, shape, dtype).axes]
    return [_counted(op, axis).out for axis in _given(op, shape, dtype)]


def _given(op: Pool, shape: Shape, dtype: DType) -> list[Axis]:
    """The axes with the node's own pads. Named padding lays them first, as it takes any kernel."""
    laid = resolve(edited(op, padding="same"), shape, dtype).axes
    sides = op.padding if isinstance(op.padding, tuple) else [(0, 0)] * len(laid)
    return [replace(axis, lo=lo, hi=hi) for axis, (lo, hi) in zip(laid, sides, strict=True)]


def _hazards(op: Pool, plan: Plan) -> Iterator[Hazard]:
    for point in _POINTS if op.kernel is not None else ():
        if (other := point.other_reading(op, plan)) is None:
            continue
        summary, shapes = point.summary, [spell_shape(each.output_shape) for each in (plan, other)]
        if shapes[0] != shapes[1]:
            summary += f" (the output is {shapes[0]} or {shapes[1]})"
        yield Hazard(point.cause, summary, *_example(op, plan, point), _mend(op, plan))
    if not conditions.SMALL_PADDING.holds(Request(op, plan, "forward")):
        summary = "the pads are as large as the kernel, which onnxruntime refuses and others run"
        yield Hazard("large-padding", summary, mend=_mend(op, plan))


def _mend(op: Pool, plan: Plan) -> str | None:
    steps = simplest(op, plan, _PLAIN)
    return "; then ".join(map(str, in_own_layout(steps))) if steps else None


def _example(op: Pool, plan: Plan, point: Point) -> tuple[str | None, tuple[str, str] | None]:
    """Both answers on the shortest line that shows them."""
    found: tuple[str | None, tuple[str, str] | None] = None, None
    for spare, axis in ((spare, axis) for spare in range(3) for axis in plan.axes):
        size, padding = shrunk_size(axis, spare), op.padding if isinstance(op.padding, str) else [(axis.lo, axis.hi)]
        numbers = {"kernel": [axis.kernel], "stride": [axis.stride], "dilation": [axis.dilation], "padding": padding}
        line = edited(op, layout=None, **numbers, **dict.fromkeys(QUANTISING))
        try:
            own = resolve(line, (1, 1, size), TYPES["float32"].dtype)
        except PoolError:
            continue
        if size + own.axes[0].out * own.taps <= _MAX_EXAMPLE and (other := point.other_reading(line, own)):
            x = np.arange(1, size + 1, dtype=np.float32).reshape(own.input_shape)
            first, second = (
                shown(Call(line, each).forward(x)) if each.axes[0].out > 0 else "[]" for each in (own, other)
            )
            if first != second:
                return shown(x), (first, second)
            found = found if found[0] else (shown(x), (first, "an error"))
    return found


def _relaid(plan: Plan, lay: Callable[[Axis], Axis]) -> Plan | None:
    axes = tuple(map(lay, plan.axes))
    return None if axes == plan.axes else replace(plan, axes=axes)


def _counted(op: Pool, axis: Axis) -> Axis:
    """onnxruntime's count: ceil mode holds under any padding, and floor mode truncates towards zero."""
    room = axis.size + axis.lo + axis.hi - axis.span
    out = window_count(axis, op.ceil_mode or room < 0, Rules())
    return replace(axis, out=max(out, 0))


def _padded_for(op: Pool, axis: Axis, span: int) -> Axis:
    """SAME for windows of this span, as C divides, and with no floor at zero."""
    total = (axis.out - 1) * axis.stride + span - axis.size
    lo = math.trunc((total + (op.padding == "same-lower")) / 2)
    return _counted(op, replace(axis, lo=lo, hi=total - lo))


def _padded_by_kernel(op: Pool, axis: Axis) -> Axis:
    return _padded_for(op, axis, axis.kernel)


def _counted_overhang(op: Pool, plan: Plan) -> Plan | None:
    if not (op.count_include_pad and any(axis.overhangs for axis in plan.axes)):
        return None
    return replace(plan, rules=replace(plan.rules, divisor="padded" if plan.rules.divisor == "kernel" else "kernel"))


def _rounded_up(axis: Axis) -> Axis:
    return replace(axis, out=window_count(axis, True, Rules(last_window="keep")))


def _kept_window(op: Pool, plan: Plan) -> Plan | None:
    return _relaid(plan, _rounded_up) if rounds_up(op) else None


def _ceil_under_name(op: Pool, plan: Plan) -> Plan | None:
    return _relaid(plan, _rounded_up) if op.ceil_mode and not rounds_up(op) else None


def _undilated_same(op: Pool, plan: Plan) -> Plan | None:
    def lay(axis: Axis) -> Axis:
        return axis if axis.span == axis.kernel else _padded_by_kernel(op, axis)

    return _relaid(plan, lay) if op.padding in _SAME else None


def _negative_same(op: Pool, plan: Plan) -> Plan | None:
    other = _relaid(plan, lambda axis: _padded_for(op, axis, axis.span)) if op.padding in _SAME else None
    can_fail = plan.kind != "lp" and not plan.requantises  # even where no window moves
    return other if other and (can_fail or any(axis.lo < 0 for axis in other.axes)) else None


def _empty_window(op: Pool, plan: Plan) -> Plan | None:
    counts_cells = plan.kind == "max" or (plan.kind == "avg" and plan.rules.divisor == "real")
    doubtful = (axis for axis in plan.axes if axis.may_have_empty_windows)
    if not (counts_cells and any((paired(axis, axis).source.real == 0).any() for axis in doubtful)):
        return None
    return replace(plan, rules=replace(plan.rules, start="finite", empty="nan"))


_POINTS = (
    Point(
        "divisor=kernel",
        "under count_include_pad the last window overhangs the padding: onnxruntime's AveragePool leaves the "
        "overhang out of the divisor, its QLinearAveragePool and onnx.reference count it",
        _counted_overhang,
    ),
    Point(
        "last-window=keep",
        "in ceil mode the last window starts past the input: onnxruntime drops it, while shape inference before "
        "opset 22, OpenVINO, ncnn and Paddle keep it",
        _kept_window,
    ),
    Point(
        "ceil-under-named-padding",
        "ceil_mode is set under auto_pad: the specification ignores it, while onnxruntime, OpenVINO and shape "
        "inference can round up",
        _ceil_under_name,
    ),
    Point(
        "same-without-dilation",
        "SAME meets a dilation: the specification pads for the dilated kernel, onnxruntime for the plain one",
        _undilated_same,
    ),
    Point(
        "negative-padding",
        "SAME with a stride above the kernel needs less than no padding: some runtimes pad nothing, while "
        "onnxruntime shifts the windows or fails",
        _negative_same,
    ),
    Point("empty-window", "a window holds no cell, and the specification gives it no value", _empty_window),
)
