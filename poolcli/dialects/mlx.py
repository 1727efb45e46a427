"""MLX."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.dialect import Dialect

MLX = Dialect(
    "mlx",
    Rules(nan="open", ties="split"),
    stride_is_kernel=True,
    layout="channels-last",
    always_batched=True,
    flag_divisors=("real", "kernel"),
    unshown=("last-window", "index", "adaptive", "lp", "empty"),
    limits=(
        c.kinds("max", "avg"),
        *(c.WITH_KERNEL, c.LAST_LAYOUT, c.EVEN, c.NO_NAMED_PADDING, c.FLOOR, c.UNDILATED),
        *(c.NO_INDICES, c.NO_DIVISOR, c.COUNTS_PADDING),
    ),
    names={"kind": "`MaxPool2d`, `AvgPool2d`", "kernel": "`kernel_size`", "stride": "`stride`", "padding": "`padding`"},
)
