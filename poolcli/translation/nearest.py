"""Where nothing is exact: the call that a converter would most likely write."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from poolcli.core.dtypes import TYPES
from poolcli.core.options import Options
from poolcli.core.plan import UNPOOLED, Axis, Plan
from poolcli.translation import geometry
from poolcli.translation.adapters import adapters
from poolcli.translation.geometry import WindowMode
from poolcli.translation.steps import Call, Cast, Reshape, Step
from poolcli.translation.target import Settings, Target


def nearest(op: Options, plan: Plan, target: Target) -> list[Step]:
    """One call, with what its input needs to be accepted. Empty if the target takes nothing like it."""
    flat = replace(plan, leading=(*plan.leading, plan.axes[0].size), axes=plan.axes[1:])  # the depth as a batch axis
    for source in (plan, flat) if len(plan.axes) == 3 else (plan,):
        for adapter in adapters(source, list(dict.fromkeys([plan.element, TYPES["float32"]]))):
            added = len(adapter.plan.axes) > len(source.axes)  # an axis of one cell, which must stay so
            calls = [call for call in _calls(op, adapter.plan, target) if not added or call.plan.axes[0].out == 1]
            if calls:
                call = min(calls, key=lambda call: _distance(adapter.plan, call.plan))
                outs = [axis.out for axis in call.plan.axes][-len(source.axes) :]
                shape = (*source.leading, *outs, *source.trailing)
                after = [Reshape(shape) if isinstance(step, Reshape) else step for step in adapter.after]
                # Casting floats back to integers would add a rounding that is not the target's.
                kept = [step for step in after if plan.element.is_float or not isinstance(step, Cast)]
                return [*adapter.before, call, *kept]
    return []


def _calls(op: Options, plan: Plan, target: Target) -> Iterator[Call]:
    kinds: list[Settings] = [*target.settings(op, plan), {"kind": "max" if plan.selects else "avg"}]
    if plan.requantises:
        kinds.insert(-1, {"kind": "avg", "zero_point": op.zero_point, "scale": op.scale or 1.0})
    own = [_plain(axis) for axis in plan.axes]
    dense = [geometry.undilated(axis) for axis in own]
    square = [replace(own[-1], size=axis.size, hi=own[-1].lo) for axis in own]
    even = [replace(axis, hi=axis.lo) for axis in dense]
    unpadded = [replace(axis, kernel=min(axis.kernel, axis.size), lo=0, hi=0) for axis in dense]
    cells = [replace(UNPOOLED, size=axis.size, out=axis.size) for axis in own]
    for settings in kinds:
        yield from target.whole(plan, settings) if op.kernel is None else ()
        for axes, mode in itertools.product((own, dense, even, square, unpadded), target.modes(op)):
            yield from filter(None, [target.sliding(plan, axes, mode, settings)])
        # The last resort copies each cell. Some targets can do that only with an adaptive pool.
        if copy := target.sliding(plan, cells, WindowMode(), settings):
            yield copy
        else:
            yield from target.whole(replace(plan, axes=tuple(cells)), settings)


def _plain(axis: Axis) -> Axis:
    """Converters give an adaptive axis one stride, and the kernel that then reaches the end."""
    if not axis.adaptive:
        return axis
    if axis.out > axis.size:
        return geometry.sliding(axis)
    stride = axis.size // axis.out
    return Axis(axis.size, axis.out, axis.size - (axis.out - 1) * stride, stride)


def _distance(source: Plan, called: Plan) -> tuple[int, ...]:
    pairs = list(zip(source.axes, called.axes, strict=True))
    return (
        sum(own.out != other.out for own, other in pairs),
        source.kind != called.kind,
        sum(abs(own.span - other.span) + abs(own.lo - other.lo) for own, other in pairs),
        sum(own.dilation != other.dilation for own, other in pairs),
    )
