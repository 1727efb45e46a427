"""TOSA, as its reference model runs it."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect


def _call(p: Parameters) -> NativeCall:
    points = dict(zip(("input_zp", "output_zp"), p.plan.zero_points, strict=True)) if p.plan.requantises else {}
    return NativeCall.of(
        f"{p.kind.upper()}_POOL2D", kernel=p.kernel, stride=p.stride, pad=p.sides[0] + p.sides[1], **points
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
        c.types("floats", "int8", "int16"),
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
    trusted=(c.other_types("float64"),),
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
