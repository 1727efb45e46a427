"""TensorFlow."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect, Except

_WIDE_UNSIGNED = ("uint32", "uint64")


def _call(p: Parameters) -> NativeCall:
    if p.op.global_pool:
        name = "tf.reduce_max" if p.kind == "max" else "tf.reduce_mean"
        return NativeCall.of(name, axis=list(range(1, p.dims + 1)), keepdims=True)
    padding = "SAME" if p.same else [[0, 0], *p.sides, [0, 0]] if any(p.lo + p.hi) else "VALID"
    return NativeCall.of(f"tf.nn.{p.kind}_pool{p.dims}d", ksize=p.kernel, strides=p.stride, padding=padding)


TENSORFLOW = Dialect(
    "tensorflow",
    Rules(start="finite", divisor="real", index="sample"),
    exceptions=(
        Except(c.IN_3D, {"ties": "all"}),
        # Keras's global layers are reductions.
        Except(Condition("global", lambda r: r.op.global_pool), {"ties": "split", "nan": "propagate", "start": "inf"}),
    ),
    layout="channels-last",
    always_batched=True,
    limits=(
        c.kinds("max", "avg"),
        Condition(
            "named padding, except in 1-D and 2-D max",
            lambda r: not r.explicit_padding or (r.kind == "max" and r.dims < 3),
        ),
        c.LEAVES_PADDING_OUT,
        *(c.BATCHED, c.UNDILATED, c.FLOOR, c.NO_ADAPTIVE, c.NO_DIVISOR, c.SMALL_PADDING, c.NO_SAME_LOWER),
        Condition(
            "indices in 1-D and 2-D, under named padding",
            lambda r: not r.with_indices or (r.dims < 3 and not r.explicit_padding),
        ),
    ),
    trusted=(
        Condition("types other than uint32 and uint64", lambda r: r.op.global_pool or r.dtype not in _WIDE_UNSIGNED),
        Condition(
            "float32 and bfloat16 in 3-D",
            lambda r: r.op.global_pool or r.dims < 3 or r.dtype in ("float32", "bfloat16"),
        ),
    ),
    options=frozenset({"global_pool", "layout", "indices"}),
    call=_call,
    names={
        "kind": "`max_pool`, `avg_pool`",
        "kernel": "`ksize`",
        "stride": "`strides`",
        "padding": "`padding`",
        "global_pool": "`GlobalMaxPooling2D`, ...",
        "layout": "`data_format`",
        "indices": "`max_pool_with_argmax`",
    },
)
