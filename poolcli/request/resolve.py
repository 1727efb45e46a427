"""Turns a request and an input shape into a plan. Dialects end here."""

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from poolcli.core import dtypes, notation, subnormals
from poolcli.core.dtypes import DType, ElementType, Shape
from poolcli.core.options import QUANTISING, Options, axis_counts, rounds_up
from poolcli.core.plan import UNPOOLED, Axis, Plan
from poolcli.core.quantisation import clamp_of, quantisation_of
from poolcli.core.rules import Rules
from poolcli.core.spelling import option, spell_shape
from poolcli.core.tasks import Task
from poolcli.core.window_counts import SAME_PADDINGS, same_axis, window_count
from poolcli.dialects import DIALECTS
from poolcli.dialects.conditions import Request
from poolcli.errors import PoolError

# An output may have FREE_OUTPUT elements whatever the input, and MAX_GROWTH times the input's beyond that.
FREE_OUTPUT = 2**30
MAX_GROWTH = 64


@lru_cache(maxsize=256)
def resolve(op: Options, shape: Shape, dtype: DType | None = None, task: Task = "forward") -> Plan:
    """The plan for an input of this shape, or a refusal. Without a dtype it is for float32 or the likeliest codes."""
    outline = _outline(op, shape, dtype)
    plan = _plan(op, outline, tuple(_axis(op, outline, number) for number in range(len(outline.sizes))), task)
    _refuse_growth(plan.input_shape, plan.output_shape)
    _refuse_task(op, plan, task)
    return plan


def resolve_unpool(op: Options, pooled: Shape, dtype: DType, shape: Shape | None) -> Plan:
    """The plan whose output has the shape `pooled` and whose input is what unpooling gives."""
    outline = _outline(op, pooled, dtype)
    if shape is None:
        sizes = tuple(_unpooled_size(op, outline, number) for number in range(len(outline.sizes)))
        shape = (*outline.leading, *sizes, *outline.trailing)
    target = _outline(op, shape, dtype) if len(shape) == len(pooled) else None
    if target is None or (target.leading, target.trailing) != (outline.leading, outline.trailing):
        raise PoolError(
            f"cannot unpool {spell_shape(pooled)} to {spell_shape(shape)}; "
            "give the whole shape, with the same batch and channel axes"
        )
    axes = tuple(
        replace(_axis(op, target, number, need_windows=False), out=windows)
        for number, windows in enumerate(outline.sizes)
    )
    plan = _plan(op, target, axes, "unpool")
    if op.kernel is not None:
        _refuse_growth(pooled, shape, math.prod(axis.stride for axis in axes))
    _refuse_task(op, plan, "unpool")
    return plan


class _Outline(NamedTuple):
    """A shape, cut into its pooled `sizes` and the rest. `template` has all of a plan that no size changes."""

    leading: Shape
    sizes: Shape
    trailing: Shape
    template: Plan


def _outline(op: Options, shape: Shape, dtype: DType | None) -> _Outline:
    dims, channel_axes = _pooled_axes(op, len(shape))
    end = len(shape) - channel_axes
    if end < max(dims, 1):
        place = " before a channel axis" if channel_axes else ""
        raise PoolError(
            f"{spell_shape(shape)} has too few axes to pool {max(dims, 1)}"
            f"{place}; check the shape, {option('dims')} and {option('layout')}"
        )
    if not 1 <= dims <= 3:
        raise PoolError(
            f"{op.dialect} takes batch, channel and 1 to 3 pooled axes, but {spell_shape(shape)} "
            f"has rank {len(shape)}; say with {option('dims')} how many axes are pooled"
        )
    sizes = shape[end - dims : end]
    if 0 in sizes:
        raise PoolError(f"{spell_shape(shape)} has an empty pooled axis; only batch and channels may be empty")
    return _Outline(shape[: end - dims], sizes, shape[end:], _template(op, len(shape), dtype))


@lru_cache(maxsize=256)
def _pooled_axes(op: Options, rank: int) -> tuple[int, int]:
    """How many axes are pooled, and how many follow them."""
    dialect = DIALECTS[op.dialect]
    channel_axes = int((op.layout or dialect.layout) == "channels-last")
    usual = rank - 2 if dialect.always_batched else 3 if rank == 5 else min(2, rank - channel_axes)
    return next(iter(axis_counts(op).values()), usual), channel_axes


@lru_cache(maxsize=256)
@subnormals.kept()
def _template(op: Options, rank: int, dtype: DType | None) -> Plan:
    """The plan for a single cell. Its rules lay the windows at every size."""
    dialect, (dims, channel_axes) = DIALECTS[op.dialect], _pooled_axes(op, rank)
    element = _likely_element(op) if dtype is None else dtypes.element(dtype)
    quantisation = quantisation_of(op, element)
    clamp = clamp_of(op, element, quantisation)
    if dialect.clamps_to_finite and element.is_float and op.clamp is None:
        low, high = clamp or (-math.inf, math.inf)
        clamp = (max(low, element.lowest), min(high, element.largest))
    shape = (1,) * (rank - dims - channel_axes), (UNPOOLED,) * dims, (1,) * channel_axes
    plan = Plan(op.kind, *shape, dialect.rules, element, op.divisor, op.power or 2.0, quantisation, clamp)
    return replace(plan, rules=dialect.rules_for(Request(op, plan, "forward")))


def _likely_element(op: Options) -> ElementType:
    """For questions that name no type, such as that of the output's shape."""
    if all(getattr(op, name) is None for name in QUANTISING):
        return dtypes.TYPES["float32"]
    points = (op.zero_point or 0, op.output_zero_point or 0)
    codes = [dtypes.TYPES[name] for name in ("int8", "uint8", "int16", "int32", "uint32")]
    return next((code for code in codes if code.lowest <= min(points) <= max(points) <= code.largest), codes[-1])


def _plan(op: Options, outline: _Outline, axes: tuple[Axis, ...], task: Task) -> Plan:
    like, dialect = outline.template, DIALECTS[op.dialect]
    numbers = like.divisor, like.power, like.quantisation, like.clamp
    plan = Plan(op.kind, outline.leading, axes, outline.trailing, like.rules, like.element, *numbers)
    request = Request(op, plan, task)
    if (rules := dialect.rules_for(request)) is not like.rules:
        plan = Plan(op.kind, outline.leading, axes, outline.trailing, rules, like.element, *numbers)
    if request.takes_any_reading:
        plan = replace(plan, open_points=tuple(name for name, holds in dialect.open_points.items() if holds(request)))
    return plan


def _along(value: Any, number: int) -> Any:
    return value[number] if isinstance(value, tuple) else value


def _sides(op: Options, number: int) -> tuple[int, int]:
    return (0, 0) if op.padding in notation.NAMED_PADDINGS else notation.sides(_along(op.padding, number))


def sliding_axis(op: Options, size: int, number: int) -> Axis:
    """The window's own numbers; `out` is not yet known."""
    kernel = _along(op.kernel, number)
    stride = _along(op.stride, number) or (kernel if DIALECTS[op.dialect].stride_is_kernel else 1)
    return Axis(size, 0, kernel, stride, _along(op.dilation, number), *_sides(op, number))


def sliding_axes(op: Options) -> list[Axis]:
    """The own numbers of each axis, for a request that says how many it pools. No size is known yet."""
    return [sliding_axis(op, 0, number) for number in range(max(axis_counts(op).values()))]


def _axis(op: Options, outline: _Outline, number: int, need_windows: bool = True) -> Axis:
    size = outline.sizes[number]
    if op.global_pool:
        return Axis(size, 1, size)
    if op.output_size is not None:
        return adaptive_axis(size, _along(op.output_size, number) or size, outline.template.rules)
    axis = sliding_axis(op, size, number)
    if op.padding in SAME_PADDINGS:
        return same_axis(axis, str(op.padding))
    out = window_count(axis, rounds_up(op), outline.template.rules)
    if out < 1 and need_windows:
        dilated = f" (dilated to {axis.span})" if axis.span != axis.kernel else ""
        shape = (*outline.leading, *outline.sizes, *outline.trailing)
        raise PoolError(
            f"kernel {axis.kernel}{dilated} is larger than the padded input: axis "
            f"{len(outline.leading) + number} of {spell_shape(shape)} has {size} cells and padding "
            f"{axis.lo}:{axis.hi}; use a smaller kernel or more padding"
        )
    return Axis(size, out, axis.kernel, axis.stride, axis.dilation, axis.lo, axis.hi)


def adaptive_axis(size: int, out: int, rules: Rules) -> Axis:
    if rules.adaptive == "fixed" and out > size:
        raise PoolError(
            f"output size {out} is larger than the input's {size}, which adaptive=fixed cannot do; "
            f"choose a smaller one or add {option('rules', {'adaptive': 'variable'})}"
        )
    if rules.adaptive == "fixed" or size % out == 0:
        stride = size // out
        return Axis(size, out, size - (out - 1) * stride, stride)
    # Windows start at multiples of gcd/out past a cell's edge; the latest start makes the widest.
    widest = -(-(size + out - math.gcd(size, out)) // out)
    return Axis(size, out, widest, adaptive=True)


def _unpooled_size(op: Options, outline: _Outline, number: int) -> int:
    if op.kernel is None:
        raise PoolError(f"global and adaptive pooling do not tell the input's size; give it with {option('shape')}")
    windows = outline.sizes[number]
    axis = sliding_axis(op, windows, number)
    if op.padding in SAME_PADDINGS:
        return windows * axis.stride
    size = (windows - 1) * axis.stride + axis.span - axis.lo - axis.hi
    if size < 1:
        raise PoolError(f"this padding leaves {size} cells to unpool into; give the size with {option('shape')}")
    return size


def _refuse_growth(given: Shape, result: Shape, allowance: int = 1) -> None:
    limit = max(FREE_OUTPUT, MAX_GROWTH * min(allowance, 2**10) * math.prod(given))
    if math.prod(result) > limit:
        raise PoolError(
            f"the output would be {spell_shape(result)}, above the limit of {limit} elements for an input of "
            f"{spell_shape(given)}; check the padding and sizes"
        )


def _refuse_task(op: Options, plan: Plan, task: Task) -> None:
    if task in ("indices", "unpool") and not plan.selects:
        raise PoolError(f"{option('kind', plan.kind)} has no winning cells, so no indices; they need max or min")
    if not plan.element.is_float and (task in ("backward", "mask") or plan.kind in ("sum", "lp")):
        what = "a gradient" if task in ("backward", "mask") else option("kind", plan.kind)
        raise PoolError(
            f"{what} needs floats, but the input is {plan.element.name}; convert it with {option('dtype', 'float32')}"
        )
    if task in ("backward", "mask") and (op.clamp or op.activation):
        given = option("clamp" if op.clamp else "activation")
        raise PoolError(f"{given} is for forward only; drop it, and zero the gradient of clamped outputs yourself")
    if plan.requantises:
        _refuse_integer_average(op, plan)
    if op.strict:
        request = Request(op, plan, task)
        for limit in DIALECTS[op.dialect].all_limits:
            if not limit.holds(request):
                raise PoolError(
                    f"{op.dialect} accepts only {limit.text}; change the request or give {option('strict', False)}"
                )


def _refuse_integer_average(op: Options, plan: Plan) -> None:
    if not DIALECTS[op.dialect].integer_averages and "round" not in dict(op.rules):
        able = ", ".join(name for name, dialect in DIALECTS.items() if dialect.integer_averages)
        raise PoolError(
            f"{op.dialect} has no integer averages; choose from {able} with {option('dialect')}, "
            f"or convert the input with {option('dtype', 'float32')}"
        )
    scaling, exact = plan.rules.scaling, option("rules", {"scaling": "exact"})
    if scaling != "exact" and plan.element.size == 8:
        raise PoolError(f"scaling={scaling} is for integers of up to 32 bits, not {plan.element.name}; add {exact}")
    if scaling not in ("exact", "ratio", "dequantise") and plan.quantisation.ratio != 1:
        raise PoolError(f"scaling={scaling} has no output scale; drop {option('output_scale')}, or add {exact}")
    if math.prod(axis.kernel for axis in plan.axes) > notation.MAX_PARAMETER:
        raise PoolError(f"an integer average takes at most {notation.MAX_PARAMETER} taps; use a smaller window")
