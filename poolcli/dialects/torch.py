"""PyTorch."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.dialects.conditions import Condition, Request
from poolcli.dialects.dialect import Dialect, Except

# With one channel or one pixel a tensor is channels-last as well, and takes that path.
_PLANE_BY_PLANE = Condition(
    "adaptive, global, channels-first",
    lambda r: r.op.kernel is None and r.plan.planes_per_sample > 1 and any(axis.size > 1 for axis in r.plan.axes),
)


def _is_quantised(request: Request) -> bool:
    return request.plan.element.size == 1 and (request.op.scale, request.op.zero_point) != (None, None)


def _mixes_channels(request: Request) -> bool:
    """A single pixel is channels-last as well, so its larger result is written in that layout."""
    plan = request.plan
    is_enlarged = all(axis.size == 1 for axis in plan.axes) and any(axis.out > 1 for axis in plan.axes)
    return plan.requantises and plan.element.size == 1 and is_enlarged


def _call(p: Parameters) -> NativeCall:
    name = f"{p.kind}_pool{p.dims}d"
    if p.op.kernel is None and p.kind != "lp":
        return NativeCall.of(f"adaptive_{name}", output_size=p.output_size)
    numbers = {"kernel_size": p.kernel, "stride": p.stride}
    if p.kind == "lp":  # lp_pool1d multiplies by its kernel_size, so that must be a number
        sizes = {key: tuple(values) if p.dims > 1 else values[0] for key, values in numbers.items()}
        return NativeCall.of(name, norm_type=p.power, **sizes, ceil_mode=p.ceil_mode)
    flags = {"ceil_mode": p.ceil_mode, "count_include_pad": p.counts_padding, "divisor_override": p.op.divisor}
    return NativeCall.of(name, **numbers, padding=p.lo, dilation=p.dilation_if_any, **flags)


TORCH = Dialect(
    "torch",
    Rules(
        nan="propagate",
        divisor="padded",
        lp="scaled",
        scaling="reciprocal",
        round="half-even",
        gradient_sums="narrow",
        powers="narrow",
    ),
    exceptions=(
        Except(Condition("3-D adaptive", lambda r: r.dims == 3 and r.op.output_size is not None), {"sums": "narrow"}),
        Except(_PLANE_BY_PLANE, {"zero-point": "none", "scaling": "reciprocal-by-axis"}),
        Except(
            Condition("int64", lambda r: not r.floats and r.plan.element.size == 8),
            {"zero-point": "none", "scaling": "exact", "round": "toward-zero"},
        ),
    ),
    integer_averages=True,
    stride_is_kernel=True,
    limits=(
        c.kinds("max", "avg", "lp"),
        Condition("a channel axis and at most one batch axis", lambda r: r.rank - r.dims in (1, 2)),
        c.EVEN,
        Condition("padding of at most half the kernel", lambda r: r.every(lambda a: a.lo <= a.kernel // 2)),
        Condition("dilation for max", lambda r: r.kind == "max" or c.UNDILATED.holds(r)),
        Condition(
            "lp without padding or an output size", lambda r: r.kind != "lp" or not (r.padded or r.op.output_size)
        ),
        Condition(
            "a fixed divisor in 2-D and 3-D, with a kernel",
            lambda r: r.op.divisor is None or (r.dims > 1 and r.op.kernel is not None),
        ),
        Condition(
            "3-D avg and lp with an input at least as large as the kernel",
            lambda r: r.dims < 3 or r.kind == "max" or r.every(lambda a: a.size >= a.kernel),
        ),
        Condition(
            "floats for adaptive and global max, and floats or 8 bits for such averages",
            lambda r: r.op.kernel is not None or r.floats or (r.kind == "avg" and r.plan.element.size == 1),
        ),
        c.NO_NAMED_PADDING,
        c.types("floats", "int8", "uint8", "int16", "int32", "int64"),
        Condition(
            "integer averages of int64, or of 8-bit codes with a scale or a zero point",
            lambda r: not r.plan.requantises or r.dtype == "int64" or _is_quantised(r),
        ),
        Condition(
            "floats or 8-bit codes in 1-D max without indices",
            lambda r: r.floats or r.kind != "max" or r.dims > 1 or r.with_indices or _is_quantised(r),
        ),
        Condition(
            "types other than 16-bit floats in 3-D avg and lp with a kernel",
            lambda r: r.dims < 3 or r.kind == "max" or r.op.kernel is None or r.plan.element.size != 2,
        ),
    ),
    trusted=(
        Condition("wider floats in 3-D lp", lambda r: (r.kind, r.dims, r.plan.element.size) != ("lp", 3, 2)),
        Condition("quantised averages that do not enlarge a single pixel", lambda r: not _mixes_channels(r)),
        Condition("batched 3-D integer averages", lambda r: not r.plan.requantises or (r.dims, r.rank) != (3, 4)),
        Condition("gradients of windows that hold a cell", lambda r: c.FORWARD.holds(r) or c.NO_EMPTY_WINDOWS.holds(r)),
        Condition("lp gradients for powers above 1", lambda r: c.FORWARD.holds(r) or r.plan.power > 1),
    ),
    options=frozenset(
        {
            "dilation",
            "ceil_mode",
            "count_include_pad",
            "divisor",
            "power",
            "global_pool",
            "output_size",
            "indices",
            "zero_point",
            "scale",
        }
    ),
    call=_call,
    names={
        "kind": "`max_pool2d`, `avg_pool2d`, `lp_pool2d`",
        "kernel": "`kernel_size`",
        "stride": "`stride`",
        "padding": "`padding`",
        "dilation": "`dilation`",
        "ceil_mode": "`ceil_mode`",
        "count_include_pad": "`count_include_pad`",
        "divisor": "`divisor_override`",
        "power": "`norm_type`",
        "global_pool": "`output_size=1`",
        "output_size": "`output_size`",
        "indices": "`return_indices`",
        "zero_point": "`q_zero_point()`",
        "scale": "`q_scale()`",
    },
)
