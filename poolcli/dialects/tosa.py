"""TOSA, as its reference model runs it."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect
from poolcli.dialects.known_differences import KnownDifference


def _call(p: Parameters) -> NativeCall:
    windows = {"kernel": p.kernel, "stride": p.stride, "pad": p.sides[0] + p.sides[1]}
    if p.kind == "max":
        return NativeCall.of("MAX_POOL2D", **windows, nan_mode="PROPAGATE")
    input_zp, output_zp = p.plan.zero_points
    acc_type = "INT32" if p.plan.requantises else "FP32"
    return NativeCall.of("AVG_POOL2D", **windows, input_zp=input_zp, output_zp=output_zp, acc_type=acc_type)


_KNOWN_DIFFERENCES = (
    KnownDifference(
        "TOSA leaves an integer average unpredictable if its sum passes 32 bits, as in int16 from 256x256 cells.",
        c.overflows_int32,
    ),
    KnownDifference(
        "TOSA's level 8K takes no kernel or stride above 8,192.",
        lambda r: r.some(lambda a: max(a.kernel, a.stride) > 8192),
        avoided=False,
    ),
)

TOSA = Dialect(
    "tosa",
    Rules(nan="propagate", divisor="real", zero_point="after", scaling="multiplier", round="half-up"),
    layout="channels-last",
    always_batched=True,
    integer_averages=True,
    unshown=("last-window", "ties", "index", "adaptive", "lp", "empty"),
    limits=(
        c.kinds("max", "avg"),
        c.types("float32", "float16", "bfloat16", "int8", "int16"),
        *(c.IN_2D, c.FORWARD, c.WITH_KERNEL, c.BATCHED, c.LAST_LAYOUT, c.FLOOR, c.UNDILATED),
        *(c.NO_NAMED_PADDING, c.SMALL_PADDING, c.NO_INDICES, c.NO_DIVISOR, c.LEAVES_PADDING_OUT),
        Condition(
            "windows that tile the padded input exactly",
            lambda r: r.every(lambda a: (a.size + a.lo + a.hi - a.kernel) % a.stride == 0),
        ),
        Condition(
            "zero points in int8 averages",
            lambda r: (r.kind, r.dtype) == ("avg", "int8") or not (r.op.zero_point or r.op.output_zero_point),
        ),
    ),
    options=frozenset({"zero_point", "output_zero_point"}),
    known_differences=_KNOWN_DIFFERENCES,
    call=_call,
    names={
        "kind": "`MAX_POOL2D`, `AVG_POOL2D`",
        "kernel": "`kernel`",
        "stride": "`stride`",
        "padding": "`pad`",
        "zero_point": "`input_zp`",
        "output_zero_point": "`output_zp`",
    },
)
