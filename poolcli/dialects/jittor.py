"""Jittor."""

from poolcli.core.options import rounds_up
from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect, Except

# Padding that the flag leaves out counts as none.
_UNPADDED_CEIL = Condition(
    "unpadded ceil", lambda r: rounds_up(r.op) and (r.op.count_include_pad is False or not r.padded)
)


def _call(p: Parameters) -> NativeCall:
    op = {"max": "maximum", "min": "minimum", "avg": "mean", "sum": "add"}[p.kind]
    if p.op.output_size is not None:
        return NativeCall.of(f"Adaptive{p.kind.title()}Pool2d", output_size=tuple(p.output_size))
    numbers = {"kernel_size": tuple(p.kernel), "stride": tuple(p.stride), "padding": tuple(p.lo)}
    return NativeCall.of("Pool", **numbers, ceil_mode=p.ceil_mode, count_include_pad=p.counts_padding, op=op)


JITTOR = Dialect(
    "jittor",
    Rules(last_window="keep", start="finite", index="window", adaptive="fixed"),
    exceptions=(
        Except(c.NO_KERNEL, {"ties": "all"}),
        Except(_UNPADDED_CEIL, {"divisor": "real"}),
    ),
    stride_is_kernel=True,
    flag_divisors=("kernel", "kernel"),
    limits=(
        c.kinds("max", "min", "avg", "sum"),
        Condition("2-D pooling on rank 4", lambda r: r.dims == 2 and r.rank == 4),
        *(c.EVEN, c.UNDILATED, c.NO_DIVISOR),
        Condition("indices for max", lambda r: not r.with_indices or r.kind == "max"),
        Condition("adaptive max and avg", lambda r: r.op.output_size is None or r.kind in ("max", "avg")),
        Condition("unpooling with stride = kernel", lambda r: r.task != "unpool" or r.tiled),
    ),
    options=frozenset({"ceil_mode", "count_include_pad", "output_size", "indices"}),
    trusted=(
        # It has no 16-bit floats, and narrows 64-bit arrays as it takes them.
        c.other_types("float16", "bfloat16", "float64", "int64", "uint64"),
    ),
    call=_call,
    names={
        "kind": "`op`",
        "kernel": "`kernel_size`",
        "stride": "`stride`",
        "padding": "`padding`",
        "ceil_mode": "`ceil_mode`",
        "count_include_pad": "`count_include_pad`",
        "output_size": "`output_size`",
        "indices": "`return_indices`",
    },
)
