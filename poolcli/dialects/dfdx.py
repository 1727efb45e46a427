"""dfdx, the Rust library."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect
from poolcli.dialects.known_differences import KnownDifference


def _call(p: Parameters) -> NativeCall:
    if p.op.kernel is None:
        return NativeCall.of(f"{p.kind.title()}PoolGlobal")
    numbers = {"kernel": p.kernel[0], "stride": p.stride[0], "padding": p.lo[0], "dilation": p.dilation[0]}
    return NativeCall.of("pool2d", Pool2DKind=p.kind.title(), **numbers)


_KNOWN_DIFFERENCES = (
    KnownDifference(
        "dfdx's global layers drop the pooled axes. Here they stay, with size 1.",
        lambda r: r.op.global_pool,
    ),
)

DFDX = Dialect(
    "dfdx",
    Rules(ties="all"),
    limits=(
        c.kinds("max", "min", "avg"),
        Condition("2-D pooling on rank 3 or 4", lambda r: r.dims == 2 and r.rank in (3, 4)),
        Condition(
            "one kernel, stride, padding and dilation for both axes",
            lambda r: r.op.kernel is None or len({(a.kernel, a.stride, a.lo, a.dilation) for a in r.plan.axes}) == 1,
        ),
        c.types("float64", "float32", "float16"),
        *(c.EVEN, c.FLOOR, c.NO_INDICES, c.NO_ADAPTIVE, c.NO_DIVISOR, c.COUNTS_PADDING),
    ),
    options=frozenset({"dilation", "global_pool"}),
    known_differences=_KNOWN_DIFFERENCES,
    call=_call,
    names={
        "kind": "`Pool2DKind`",
        "kernel": "`kernel`",
        "stride": "`stride`",
        "padding": "`padding`",
        "dilation": "`dilation`",
        "global_pool": "`MaxPoolGlobal`, ...",
    },
)
