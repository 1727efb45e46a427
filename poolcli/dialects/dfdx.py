"""dfdx, the Rust library."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect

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
        *(c.EVEN, c.FLOOR, c.FLOATS, c.NO_INDICES, c.NO_ADAPTIVE, c.NO_DIVISOR, c.COUNTS_PADDING),
    ),
    names={
        "kind": "`Pool2DKind`",
        "kernel": "`kernel`",
        "stride": "`stride`",
        "padding": "`padding`",
        "dilation": "`dilation`",
        "global_pool": "`MaxPoolGlobal`, ...",
    },
)
