"""Flax, on JAX."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.dialect import Dialect

FLAX = Dialect(
    "flax",
    Rules(nan="open", empty="nan"),
    layout="channels-last",
    always_batched=True,
    flag_divisors=("real", "kernel"),
    unshown=("last-window", "index", "adaptive", "lp"),
    limits=(
        c.kinds("max", "min", "avg"),
        *(c.WITH_KERNEL, c.LAST_LAYOUT, c.FLOOR, c.UNDILATED, c.NO_INDICES, c.NO_DIVISOR),
    ),
    names={
        "kind": "`max_pool`, `min_pool`, `avg_pool`",
        "kernel": "`window_shape`",
        "stride": "`strides`",
        "padding": "`padding`",
        "count_include_pad": "`count_include_pad`",
    },
)
