"""TensorFlow."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect, Except

TENSORFLOW = Dialect(
    "tensorflow",
    Rules(start="finite", divisor="real", index="sample"),
    exceptions=(Except(c.IN_3D, {"ties": "all"}),),
    layout="channels-last",
    always_batched=True,
    limits=(
        c.kinds("max", "avg"),
        Condition(
            "explicit padding for 1-D and 2-D max", lambda r: not r.explicit_padding or (r.kind == "max" and r.dims < 3)
        ),
        Condition("averages that leave padding out", lambda r: r.op.count_include_pad is not True),
        *(c.BATCHED, c.UNDILATED, c.FLOOR, c.NO_ADAPTIVE, c.NO_DIVISOR, c.SMALL_PADDING),
    ),
    names={
        "kind": "`max_pool`, `avg_pool`",
        "kernel": "`ksize`",
        "stride": "`strides`",
        "padding": "`padding`",
        "global_pool": "`GlobalMaxPooling2D`, ...",
        "layout": "`data_format`",
        "indices": "`max_pool_with_argmax`",
    },
)
