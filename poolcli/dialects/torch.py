"""PyTorch."""

import math

from poolcli.core.plan import Axis
from poolcli.core.rules import Rules
from poolcli.core.window_counts import overshoot
from poolcli.dialects import conditions as c
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.dialects.conditions import Condition, Request
from poolcli.dialects.dialect import Dialect, Except
from poolcli.dialects.known_differences import KnownDifference

# With one channel or one pixel a tensor is channels-last as well, and takes that path.
_PLANE_BY_PLANE = Condition(
    "adaptive, global, channels-first",
    lambda r: r.op.kernel is None and r.plan.planes_per_sample > 1 and any(axis.size > 1 for axis in r.plan.axes),
)
HALF_PADDING = Condition("padding of at most half the kernel", lambda r: r.every(lambda a: a.lo <= a.kernel // 2))
LARGE_VOLUME = Condition(
    "3-D avg and lp with an input at least as large as the kernel",
    lambda r: r.dims < 3 or r.kind == "max" or r.every(lambda a: a.size >= a.kernel),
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


def _has_own_divisor(r: Request) -> bool:
    leaves_padding_out = r.padded and r.op.count_include_pad is False
    return r.plan.requantises and _is_quantised(r) and (leaves_padding_out or r.op.divisor is not None)


def _skips_its_checks(r: Request, axis: Axis) -> bool:
    """The quantised average refuses only a stride of 0, and an output size that comes out negative."""
    room = (axis.stride - 1) * r.op.ceil_mode - c.shortfall(axis)
    return r.plan.requantises and _is_quantised(r) and axis.stride != 0 and room // axis.stride >= -1


def _sums_narrowly(r: Request) -> bool:
    return r.kind == "avg" and r.floats and r.plan.element.size == 2 and r.plan.rules.sums == "narrow"


def _overflows_divisor(r: Request) -> bool:
    divisor = r.op.divisor or math.prod(axis.kernel for axis in r.plan.axes)
    calls_avg_pool = r.kind == "lp" or (r.kind == "avg" and r.op.kernel is not None)
    return r.backward and calls_avg_pool and abs(divisor) > r.plan.element.largest


def _skips_cells(axis: Axis) -> bool:
    return overshoot(axis) < 0 or (axis.out > 1 and axis.stride > axis.kernel)


_KNOWN_DIFFERENCES = (
    KnownDifference(
        "PyTorch's quantised average mixes up the channels when it enlarges a single pixel.",
        _mixes_channels,
    ),
    KnownDifference(
        "PyTorch's quantised `avg_pool3d` fails without a batch axis.",
        lambda r: r.plan.requantises and _is_quantised(r) and r.op.kernel is not None and (r.dims, r.rank) == (3, 4),
    ),
    KnownDifference(
        "PyTorch's qnnpack engine ignores `count_include_pad=False` and `divisor_override` in a quantised average.",
        _has_own_divisor,
        avoided=False,
    ),
    KnownDifference(
        "PyTorch sums a 3-D adaptive average of 16-bit floats in that type. `check` allows for it.",
        _sums_narrowly,
    ),
    KnownDifference(
        "PyTorch gives an empty window an index, and sends that window's gradient there.",
        lambda r: r.backward and r.has_empty_windows,
    ),
    KnownDifference(
        "In float16, PyTorch gives a gradient of 0 where the divisor is above 65,504.",
        _overflows_divisor,
    ),
    KnownDifference(
        "PyTorch's lp gradient is 0 for `p = 1` on a sum of 0, and not finite at a cell of 0 for a smaller power. "
        "`check` allows for the former.",
        lambda r: r.backward and r.kind == "lp" and r.plan.power <= 1,
    ),
    KnownDifference(
        "Under a fractional power, PyTorch gives a NaN gradient to a negative cell even if no window holds it. "
        "`check` allows for it.",
        lambda r: r.backward and r.kind == "lp" and r.plan.power % 1 != 0 and r.some(_skips_cells),
    ),
    KnownDifference("PyTorch takes an infinite lp power."),
    KnownDifference(
        "With a dilation of 2147483647, PyTorch's `max_pool1d` can give outputs although no window fits. "
        "`fuzz --runtime torch` reports that."
    ),
    KnownDifference(
        "On channels-last memory, PyTorch's `max_pool3d` can give an index in the wrong slice to a window whose cells "
        "all hold the lowest value, such as -inf. `fuzz --runtime torch` reports that."
    ),
    KnownDifference(
        "On CUDA and channels-last memory, PyTorch 2.11 was seen to shift the gradient of a 3x3 average with stride 1 "
        "and padding 1, as if the windows started at the first cell. `check` reports it as `unshifted-padding`."
    ),
)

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
    open_points={"empty-index": lambda r: r.has_empty_windows and not r.names("index")},
    integer_averages=True,
    stride_is_kernel=True,
    tolerates=dict.fromkeys(("kernel", "stride", "window"), _skips_its_checks),
    limits=(
        c.kinds("max", "avg", "lp"),
        Condition("a channel axis and at most one batch axis", lambda r: r.rank - r.dims in (1, 2)),
        c.EVEN,
        HALF_PADDING,
        Condition("dilation for max", lambda r: r.kind == "max" or c.UNDILATED.holds(r)),
        Condition(
            "lp without padding or an output size", lambda r: r.kind != "lp" or not (r.padded or r.op.output_size)
        ),
        Condition(
            "a fixed divisor in 2-D and 3-D, with a kernel",
            lambda r: r.op.divisor is None or (r.dims > 1 and r.op.kernel is not None),
        ),
        LARGE_VOLUME,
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
            "types other than 16-bit floats in 3-D lp, and in 3-D avg with a kernel",
            lambda r: (
                r.dims < 3 or r.kind == "max" or r.plan.element.size != 2 or (r.kind, r.op.kernel) == ("avg", None)
            ),
        ),
    ),
    known_differences=_KNOWN_DIFFERENCES,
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
