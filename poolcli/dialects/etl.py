"""ETL, the C++ library, without and with cuDNN."""

from dataclasses import replace

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect, Except


def _call(p: Parameters) -> NativeCall:
    groups = {"c": p.kernel, "s": p.stride, "p": p.lo}
    numbers = {f"{letter}{n}": value for letter, values in groups.items() for n, value in enumerate(values, 1)}
    return NativeCall.of(f"{p.kind}_pool_{p.dims}d", **numbers)


ETL = Dialect(
    "etl",
    Rules(nan="first", pad="rim", ties="all", mask="tally"),
    stride_is_kernel=True,
    limits=(
        c.kinds("max", "avg"),
        Condition("2-D and 3-D pooling", lambda r: r.dims > 1),
        c.WITH_KERNEL,
        *(c.FLOOR, c.EVEN, c.UNDILATED, c.NO_INDICES, c.NO_DIVISOR, c.COUNTS_PADDING),
        Condition(
            "3-D backward and mask with stride = kernel and no padding",
            lambda r: r.dims < 3 or r.task not in ("backward", "mask") or (r.tiled and not r.padded),
        ),
        Condition(
            "backward where size + 2 * padding - kernel is a multiple of the stride",
            lambda r: r.task != "backward" or r.every(lambda a: (a.size + 2 * a.lo - a.kernel) % a.stride == 0),
        ),
    ),
    trusted=(c.other_types("float16", "bfloat16"),),
    call=_call,
    names={
        "kind": "`max_pool_2d`, `avg_pool_2d`",
        "kernel": "`c1, c2`",
        "stride": "`s1, s2`",
        "padding": "`p1, p2`",
    },
)
ETL_CUDNN = replace(
    ETL,
    name="etl-cudnn",
    exceptions=(Except(c.IN_2D, {"mask": "first-hit"}),),
    trusted=(c.types("float64", "float32"),),
)
