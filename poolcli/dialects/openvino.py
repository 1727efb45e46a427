"""OpenVINO, on its CPU plugin."""

from poolcli.core.options import rounds_up
from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect, Except


def _call(p: Parameters) -> NativeCall:
    name = f"{p.kind.title()}Pool"
    if p.op.kernel is None:
        return NativeCall.of(f"Adaptive{name}", output_shape=p.output_size)
    auto_pad = "same_upper" if p.same == "same" else "same_lower"
    padding = {"auto_pad": auto_pad} if p.same else {"pads_begin": p.lo, "pads_end": p.hi}
    rounding = p.ceil_mode and ("ceil_torch" if p.plan.rules.last_window == "drop" else "ceil")
    flags = {"dilations": p.dilation_if_any, "rounding_type": rounding, "exclude_pad": p.excludes_padding}
    return NativeCall.of(name, kernel=p.kernel, strides=p.stride, **padding, **flags)


OPENVINO = Dialect(
    "openvino",
    Rules(last_window="keep", start="finite", nan="open", divisor="real", index="tensor", empty="nan"),
    exceptions=(
        Except(c.NO_KERNEL, {"index": "plane"}),
        Except(Condition("unpadded ceil", lambda r: rounds_up(r.op) and not r.padded), {"divisor": "real"}),
    ),
    always_batched=True,
    flag_divisors=("real", "kernel"),
    unshown=("lp",),
    limits=(
        c.kinds("max", "avg"),
        *(c.BATCHED, c.FIRST_LAYOUT, c.FORWARD, c.NO_DIVISOR, c.KERNEL_FITS),
        Condition(
            "padding smaller than the kernel in averages that leave it out",
            lambda r: r.kind != "avg" or bool(r.op.count_include_pad) or c.SMALL_PADDING.holds(r),
        ),
    ),
    other_last_windows=("drop",),
    options=frozenset({"dilation", "ceil_mode", "count_include_pad", "output_size", "indices"}),
    trusted=(
        # Its CPU plugin pools these in float32.
        c.other_types("float64", "int32", "uint32", "int64", "uint64"),
    ),
    call=_call,
    names={
        "kind": "`MaxPool`, `AvgPool`",
        "kernel": "`kernel`",
        "stride": "`strides`",
        "padding": "`pads_begin`, `pads_end`, `auto_pad`",
        "dilation": "`dilations`",
        "ceil_mode": "`rounding_type` (`ceil_torch` is `last-window=drop`)",
        "count_include_pad": "not `exclude_pad`",
        "output_size": "`AdaptiveMaxPool`, `AdaptiveAvgPool`",
        "indices": "the second output",
    },
)
