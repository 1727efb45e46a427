"""ONNX, as onnxruntime runs it."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect

ONNX = Dialect(
    "onnx",
    Rules(divisor="real", index="tensor"),
    always_batched=True,
    limits=(
        c.kinds("max", "avg", "lp"),
        Condition("floats, int8 and uint8", lambda r: r.floats or r.plan.element.name in ("int8", "uint8")),
        *(c.BATCHED, c.NO_ADAPTIVE, c.NO_DIVISOR, c.SMALL_PADDING),
    ),
    names={
        "kind": "`MaxPool`, `AveragePool`, `LpPool`",
        "kernel": "`kernel_shape`",
        "stride": "`strides`",
        "padding": "`pads`, `auto_pad`",
        "dilation": "`dilations`",
        "ceil_mode": "`ceil_mode`",
        "count_include_pad": "`count_include_pad`",
        "power": "`p`",
        "global_pool": "`GlobalMaxPool`, ...",
        "indices": "`Indices`",
    },
)
