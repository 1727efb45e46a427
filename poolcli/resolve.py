"""Turns a request and an input shape into a plan. Dialects end here."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from poolcli import dtypes, notation
from poolcli.dialects import DIALECTS
from poolcli.dtypes import DType, Shape
from poolcli.errors import PoolError
from poolcli.notation import spell_shape
from poolcli.plan import Axis, Plan
from poolcli.rules import Rules
from poolcli.strict import Request, Task

if TYPE_CHECKING:
    from poolcli.pool import Pool

# An output may have FREE_OUTPUT elements whatever the input, and MAX_GROWTH times the input's beyond that.
FREE_OUTPUT = 2**30
MAX_GROWTH = 64


@lru_cache(maxsize=256)
def resolve(op: Pool, shape: Shape, dtype: DType | None = None, task: Task = "forward") -> Plan:
    """The plan for an input of this shape, or a refusal."""
    frame = _frame(op, shape)
    axes = tuple(_axis(op, frame, number) for number in range(len(frame.axes)))
    plan = replace(frame, axes=axes)
    _refuse_growth(plan.input_shape, plan.output_shape)
    _refuse_task(op, plan, dtype, task)
    return plan


def resolve_unpool(op: Pool, pooled: Shape, dtype: DType, shape: Shape | None) -> Plan:
    """The plan whose output has the shape `pooled` and whose input is what unpooling gives."""
    frame = _frame(op, pooled)
    if shape is None:
        sizes = tuple(_unpooled_size(op, frame, number) for number in range(len(frame.axes)))
        shape = (*frame.leading, *sizes, *frame.trailing)
    target = _frame(op, shape) if len(shape) == len(pooled) else None
    if target is None or (target.leading, target.trailing) != (frame.leading, frame.trailing):
        raise PoolError(
            f"cannot unpool {spell_shape(pooled)} to {spell_shape(shape)}; "
            "give the whole shape, with the same batch and channel axes"
        )
    axes = tuple(
        replace(_axis(op, target, number, need_windows=False), out=axis.size) for number, axis in enumerate(frame.axes)
    )
    plan = replace(target, axes=axes)
    if op.kernel is not None:
        _refuse_growth(pooled, shape, math.prod(axis.stride for axis in axes))
    _refuse_task(op, plan, dtype, "unpool")
    return plan


def axis_counts(op: Pool) -> dict[str, int]:
    """The number of pooled axes, according to each option that says it."""
    options = {name: getattr(op, name) for name in ("kernel", "stride", "padding", "dilation", "output_size")}
    counts = {name: len(value) for name, value in options.items() if isinstance(value, tuple)}
    return counts | ({"dims": op.dims} if op.dims else {})


def _frame(op: Pool, shape: Shape) -> Plan:
    """Which axes are pooled, and by which rules; every window is still a single cell."""
    dialect = DIALECTS[op.dialect]
    channel_axes = int((op.layout or dialect.layout) == "channels-last")
    end = len(shape) - channel_axes
    usual = len(shape) - 2 if dialect.always_batched else 3 if len(shape) == 5 else min(2, end)
    dims = next(iter(axis_counts(op).values()), usual)
    if end < max(dims, 1):
        raise PoolError(
            f"{spell_shape(shape)} has too few axes to pool {max(dims, 1)}"
            f"{' before a channel axis' * channel_axes}; check the shape, --dims and --layout"
        )
    if not 1 <= dims <= 3:
        raise PoolError(
            f"{op.dialect} takes batch, channel and 1 to 3 pooled axes, but {spell_shape(shape)} "
            f"has rank {len(shape)}; say with --dims how many axes are pooled"
        )
    sizes = shape[end - dims : end]
    if 0 in sizes:
        raise PoolError(f"{spell_shape(shape)} has an empty pooled axis; only batch and channels may be empty")
    axes = tuple(Axis(size, size, 1) for size in sizes)
    return Plan(op.kind, shape[: end - dims], axes, shape[end:], _rules(op, dims), op.divisor, op.power or 2.0)


def _rules(op: Pool, dims: int) -> Rules:
    dialect = DIALECTS[op.dialect]
    situations = {f"{dims}-D", "global" if op.global_pool else "adaptive" if op.kernel is None else "sliding"}
    rules = dialect.rules
    for exception in dialect.exceptions:
        if situations.intersection(exception.where):
            rules = rules.overridden({exception.rule: exception.choice})
    padded = op.padding != "valid" and (
        op.padding in notation.NAMED_PADDINGS or any(any(_sides(op, number)) for number in range(dims))
    )
    ceil_mode = op.ceil_mode and op.padding not in notation.NAMED_PADDINGS
    divisor = dialect.divisor_for(op.count_include_pad, ceil_mode, padded)
    return rules.overridden({"divisor": divisor, **dict(op.rules)})


def _along(value: Any, number: int) -> Any:
    return value[number] if isinstance(value, tuple) else value


def _sides(op: Pool, number: int) -> tuple[int, int]:
    return (0, 0) if op.padding in notation.NAMED_PADDINGS else notation.sides(_along(op.padding, number))


def _sliding(op: Pool, size: int, number: int) -> Axis:
    """The window's own numbers; `out` is not yet known."""
    kernel = _along(op.kernel, number)
    stride = _along(op.stride, number) or (kernel if DIALECTS[op.dialect].stride_is_kernel else 1)
    return Axis(size, 0, kernel, stride, _along(op.dilation, number), *_sides(op, number))


def _axis(op: Pool, frame: Plan, number: int, need_windows: bool = True) -> Axis:
    size = frame.axes[number].size
    if op.global_pool:
        return Axis(size, 1, size)
    if op.output_size is not None:
        return _adaptive(size, _along(op.output_size, number) or size, frame.rules)
    axis = _sliding(op, size, number)
    if op.padding in ("same", "same-lower"):
        out = -(-size // axis.stride)
        total = max((out - 1) * axis.stride + axis.span - size, 0)
        lo = total // 2 if op.padding == "same" else total - total // 2
        return replace(axis, out=out, lo=lo, hi=total - lo)
    room = size + axis.lo + axis.hi - axis.span
    ceil_mode = op.ceil_mode and op.padding != "valid"
    out = (-(-room // axis.stride) if ceil_mode else room // axis.stride) + 1
    if ceil_mode and frame.rules.last_window == "drop" and (out - 1) * axis.stride >= size + axis.lo:
        out -= 1
    if out < 1 and need_windows:
        dilated = f" (dilated to {axis.span})" if axis.span != axis.kernel else ""
        raise PoolError(
            f"kernel {axis.kernel}{dilated} is larger than the padded input: axis "
            f"{len(frame.leading) + number} of {spell_shape(frame.input_shape)} has {size} cells and padding "
            f"{axis.lo}:{axis.hi}; use a smaller kernel or more padding"
        )
    return replace(axis, out=out)


def _adaptive(size: int, out: int, rules: Rules) -> Axis:
    if rules.adaptive == "fixed" and out > size:
        raise PoolError(
            f"output size {out} is larger than the input's {size}, which adaptive=fixed cannot do; "
            "choose a smaller one or add --rule adaptive=variable"
        )
    if rules.adaptive == "fixed" or size % out == 0:
        stride = size // out
        return Axis(size, out, size - (out - 1) * stride, stride)
    # Windows start at multiples of gcd/out past a cell's edge; the latest start makes the widest.
    widest = -(-(size + out - math.gcd(size, out)) // out)
    return Axis(size, out, widest, adaptive=True)


def _unpooled_size(op: Pool, frame: Plan, number: int) -> int:
    if op.kernel is None:
        raise PoolError("global and adaptive pooling do not tell the input's size; give it with --shape")
    windows = frame.axes[number].size
    axis = _sliding(op, windows, number)
    if op.padding in ("same", "same-lower"):
        return windows * axis.stride
    size = (windows - 1) * axis.stride + axis.span - axis.lo - axis.hi
    if size < 1:
        raise PoolError(f"this padding leaves {size} cells to unpool into; give the size with --shape")
    return size


def _refuse_growth(given: Shape, result: Shape, allowance: int = 1) -> None:
    limit = max(FREE_OUTPUT, MAX_GROWTH * min(allowance, 2**10) * math.prod(given))
    if math.prod(result) > limit:
        raise PoolError(
            f"the output would be {spell_shape(result)}, above the limit of {limit} elements for an input of "
            f"{spell_shape(given)}; check the padding and sizes"
        )


def _refuse_task(op: Pool, plan: Plan, dtype: DType | None, task: Task) -> None:
    if task in ("indices", "unpool") and not plan.selects:
        raise PoolError(f"--kind {plan.kind} has no winning cells, so no indices; they need max or min")
    if dtype is not None and not dtypes.is_float(dtype) and (task in ("backward", "mask") or not plan.selects):
        what = "a gradient" if plan.selects else f"--kind {plan.kind}"
        raise PoolError(f"{what} needs floats, but the input is {dtype}; convert it with --dtype float32")
    if op.strict:
        request = Request(op, plan, dtype, task)
        for limit in DIALECTS[op.dialect].limits:
            if not limit.holds(request):
                raise PoolError(f"{op.dialect} accepts only {limit.text}; change the request or drop --strict")
