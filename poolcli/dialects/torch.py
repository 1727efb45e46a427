"""PyTorch."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect, Except

TORCH = Dialect(
    "torch",
    Rules(nan="propagate", divisor="padded", lp="scaled"),
    exceptions=(
        Except(Condition("3-D adaptive", lambda r: r.dims == 3 and r.op.output_size is not None), {"sums": "narrow"}),
    ),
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
        Condition("floats for adaptive and global pooling", lambda r: r.op.kernel is not None or r.floats),
    ),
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
    },
)
