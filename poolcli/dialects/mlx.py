"""MLX."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect


def _call(p: Parameters) -> NativeCall:
    return NativeCall.of(f"{p.kind.title()}Pool{p.dims}d", kernel_size=p.kernel, stride=p.stride, padding=p.lo)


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
    trusted=(
        # It has float64 only on the CPU, and narrows such arrays as it takes them.
        c.other_types("float64"),
        # The padding is -inf cast to the type, which for integers may be 0.
        Condition("floats where there is padding", lambda r: r.floats or not r.padded),
    ),
    call=_call,
    names={"kind": "`MaxPool2d`, `AvgPool2d`", "kernel": "`kernel_size`", "stride": "`stride`", "padding": "`padding`"},
)
