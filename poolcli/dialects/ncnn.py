"""ncnn."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect, Except

NCNN = Dialect(
    "ncnn",
    Rules(last_window="keep", start="finite", nan="open", divisor="real", empty="nan"),
    exceptions=(Except(Condition("same", lambda r: r.named_padding), {"divisor": "kernel"}),),
    flag_divisors=("real", "kernel"),
    unshown=("ties", "index", "lp"),
    limits=(c.kinds("max", "avg"), c.FIRST_LAYOUT, c.FORWARD, c.UNDILATED, c.NO_INDICES, c.NO_DIVISOR),
    trusted=(
        c.NO_NEGATIVE_PADDING,
        Condition("same-lower in 1-D and 2-D", lambda r: r.dims < 3 or c.NO_SAME_LOWER.holds(r)),
    ),
    names={
        "kind": "`pooling_type`",
        "kernel": "`kernel_w`, `kernel_h`, `kernel_d`",
        "stride": "`stride_w`, ...",
        "padding": "`pad_left`, ...; `pad_mode` 2 and 3",
        "ceil_mode": "`pad_mode` 0, its default",
        "count_include_pad": "`avgpool_count_include_pad`",
        "global_pool": "`global_pooling`",
        "output_size": "`adaptive_pooling`",
    },
)
