"""OpenVINO, on its CPU plugin."""

from poolcli.core.options import rounds_up
from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect, Except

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
