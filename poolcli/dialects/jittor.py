"""Jittor."""

from poolcli.core.options import rounds_up
from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect, Except
from poolcli.dialects.known_differences import KnownDifference

# Padding that the flag leaves out counts as none.
_UNPADDED_CEIL = Condition(
    "unpadded ceil", lambda r: rounds_up(r.op) and (r.op.count_include_pad is False or not r.padded)
)


def _call(p: Parameters) -> NativeCall:
    op = {"max": "maximum", "min": "minimum", "avg": "mean", "sum": "add"}[p.kind]
    if p.op.output_size is not None:
        return NativeCall.of(f"Adaptive{p.kind.title()}Pool2d", output_size=tuple(p.output_size))
    # Jittor tests `padding != 0`, which is true of every tuple.
    padding = tuple(p.lo) if any(p.lo) else 0
    numbers = {"kernel_size": tuple(p.kernel), "stride": tuple(p.stride), "padding": padding}
    return NativeCall.of("Pool", **numbers, ceil_mode=p.ceil_mode, count_include_pad=p.counts_padding, op=op)


_KNOWN_DIFFERENCES = (
    KnownDifference(
        "From version 1.3.10, Jittor's `Pool` refuses a kernel that is not smaller than the unpadded input.",
        lambda r: r.op.output_size is None and any(a.kernel >= a.size for a in r.plan.axes),
    ),
    KnownDifference(
        "Jittor narrows 64-bit arrays to 32 bits as it takes them.",
        lambda r: r.plan.element.size == 8,
    ),
    KnownDifference(
        "Jittor takes the padding `(0, 0)` for padding, so that an average in ceil mode divides by the whole kernel. "
        "The dialect follows `padding=0`, and `translate` writes that."
    ),
    KnownDifference(
        "Jittor 1.2.3.14 keeps indices in uint8, with 255 for none. It miscounts them when the kernel is not square, "
        "and unpools padded windows into the wrong cells. poolcli gives what is evidently meant. Later versions count "
        "indices in the plane, which is `--rule index=plane`."
    ),
    KnownDifference("What Jittor does with NaN depends on its compiler."),
)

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
        c.other_types("float16", "bfloat16"),
        *(c.EVEN, c.UNDILATED, c.NO_DIVISOR),
        Condition("indices for max", lambda r: not r.with_indices or r.kind == "max"),
        Condition("adaptive max and avg", lambda r: r.op.output_size is None or r.kind in ("max", "avg")),
        Condition("unpooling with stride = kernel", lambda r: r.task != "unpool" or r.tiled),
    ),
    options=frozenset({"ceil_mode", "count_include_pad", "output_size", "indices"}),
    known_differences=_KNOWN_DIFFERENCES,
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
