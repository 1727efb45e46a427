"""ETL, the C++ library, without and with cuDNN."""

from dataclasses import replace

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.dialects.conditions import Condition, Request
from poolcli.dialects.dialect import Dialect, Except
from poolcli.dialects.known_differences import KnownDifference


def _call(p: Parameters) -> NativeCall:
    groups = {"c": p.kernel, "s": p.stride, "p": p.lo}
    numbers = {f"{letter}{n}": value for letter, values in groups.items() for n, value in enumerate(values, 1)}
    return NativeCall.of(f"{p.kind}_pool_{p.dims}d", **numbers)


def _steps_by_two(r: Request) -> bool:
    takes_the_shortcut = r.kind == "max" and r.dims == 2 and r.rank >= 4 and r.tiled and not r.padded
    return takes_the_shortcut and r.some(lambda a: a.stride != 2 and a.out > 1)


_KNOWN_DIFFERENCES = (
    KnownDifference(
        "ETL uses stride 2 in an unpadded 2-D max of rank 4 or more whose stride equals its kernel. The form with "
        "template arguments is right.",
        _steps_by_two,
    ),
    KnownDifference(
        "ETL reads and writes out of bounds when an axis has more cells of padding on a side than it has windows.",
        lambda r: r.some(lambda a: a.lo > a.out),
    ),
    KnownDifference(
        "ETL's backward does not compile for a rank of 5 or more.",
        lambda r: r.backward and r.rank >= 5,
    ),
    KnownDifference("In ETL, a NaN at the bottom left of a 2x2 window hides the last cell."),
    KnownDifference("ETL leaves the mask unwritten in cells that no window visits. Here they are 0."),
)

ETL = Dialect(
    "etl",
    Rules(nan="first", pad="rim", ties="all", mask="tally"),
    stride_is_kernel=True,
    limits=(
        c.kinds("max", "avg"),
        Condition("2-D and 3-D pooling", lambda r: r.dims > 1),
        c.other_types("float16", "bfloat16"),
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
    known_differences=_KNOWN_DIFFERENCES,
    call=_call,
    names={
        "kind": "`max_pool_2d`, `avg_pool_2d`",
        "kernel": "`c1, c2`",
        "stride": "`s1, s2`",
        "padding": "`p1, p2`",
    },
)
ETL_CUDNN = replace(ETL, name="etl-cudnn", exceptions=(Except(c.IN_2D, {"mask": "first-hit"}),))
