"""TensorFlow Lite (LiteRT), which tflite-micro and CMSIS-NN match."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect

# The kernels take any bounds, but a model and `TfLitePoolParams` can only name an activation.
NAMED_CLAMP = Condition("a clamp that is a named activation", lambda r: r.op.clamp is None)


def _call(p: Parameters) -> NativeCall:
    activation = p.op.activation and p.op.activation.upper().replace("-1-1", "_N1_TO_1")
    return NativeCall.of(
        "MAX_POOL_2D" if p.kind == "max" else "AVERAGE_POOL_2D",
        filter_height=p.kernel[0],
        filter_width=p.kernel[1],
        **p.by_axis("stride", p.stride),
        padding="SAME" if p.same else "VALID",
        fused_activation_function=activation,
    )


TFLITE = Dialect(
    "tflite",
    Rules(start="finite", divisor="real"),
    layout="channels-last",
    always_batched=True,
    integer_averages=True,
    clamps_to_finite=True,
    unshown=("last-window", "ties", "index", "adaptive", "lp", "empty"),
    limits=(
        c.kinds("max", "avg"),
        c.types("float32", "int8", "uint8", "int16"),
        Condition("same or valid padding", lambda r: not r.explicit_padding and r.op.padding != "same-lower"),
        *(c.IN_2D, c.FORWARD, c.WITH_KERNEL, c.BATCHED, c.LAST_LAYOUT, c.FLOOR, c.UNDILATED),
        *(c.NO_INDICES, c.NO_DIVISOR, c.LEAVES_PADDING_OUT),
    ),
    trusted=(NAMED_CLAMP,),
    options=frozenset({"zero_point", "scale", "activation"}),
    call=_call,
    names={
        "kind": "`MAX_POOL_2D`, `AVERAGE_POOL_2D`",
        "kernel": "`filter_height`, `filter_width`",
        "stride": "`stride_h`, `stride_w`",
        "padding": "`SAME`, `VALID`",
        "zero_point": "`zero_point`",
        "scale": "`scale`",
        "activation": "`fused_activation_function`",
    },
)
