"""PaddlePaddle."""

from poolcli.core.rules import Rules
from poolcli.dialects import conditions as c
from poolcli.dialects.calls import NativeCall, Parameters
from poolcli.dialects.conditions import Condition
from poolcli.dialects.dialect import Dialect


def _call(p: Parameters) -> NativeCall:
    name = f"{p.kind}_pool{p.dims}d"
    if p.op.kernel is None:
        return NativeCall.of(f"adaptive_{name}", output_size=p.output_size)
    padding = "SAME" if p.same else p.lo if p.lo == p.hi else [side for pair in p.sides for side in pair]
    flags = {"ceil_mode": p.ceil_mode, "exclusive": p.excludes_padding, "divisor_override": p.op.divisor}
    return NativeCall.of(name, norm_type=p.power, kernel_size=p.kernel, stride=p.stride, padding=padding, **flags)


PADDLE = Dialect(
    "paddle",
    Rules(last_window="keep", start="finite", nan="open", divisor="real", lp="plain", empty="nan"),
    stride_is_kernel=True,
    always_batched=True,
    limits=(
        c.kinds("max", "avg", "lp"),
        *(c.FLOATS, c.BATCHED, c.UNDILATED, c.NO_SAME_LOWER),
        Condition("floor mode under valid padding", lambda r: not (r.op.ceil_mode and r.op.padding == "valid")),
        Condition(
            "indices with equal padding on both sides, channels-first",
            lambda r: not r.with_indices or (c.EVEN.holds(r) and not r.plan.trailing),
        ),
        Condition("lp with a kernel, in 1-D and 2-D", lambda r: r.kind != "lp" or (r.dims < 3 and bool(r.op.kernel))),
        Condition("a fixed divisor in 2-D and 3-D", lambda r: r.op.divisor is None or r.dims > 1),
        Condition(
            "channels-first in 1-D max and avg, and for adaptive max",
            lambda r: not r.plan.trailing or r.kind == "lp" or (r.dims > 1 and (r.kind != "max" or bool(r.op.kernel))),
        ),
    ),
    trusted=(
        # A float64 search starts from float32's lowest number.
        Condition(
            "float32, float64 sums and float16 max",
            lambda r: r.dtype in ("float32", "float16" if r.kind == "max" else "float64"),
        ),
        Condition(
            "a fixed divisor on whole windows",
            lambda r: r.op.divisor is None or (not r.padded and r.every(lambda a: not a.overhangs)),
        ),
        Condition("counted padding that is even", lambda r: not r.op.count_include_pad or c.EVEN.holds(r)),
        Condition("gradients of windows that hold a cell", lambda r: c.FORWARD.holds(r) or c.NO_EMPTY_WINDOWS.holds(r)),
    ),
    options=frozenset({"ceil_mode", "count_include_pad", "divisor", "power", "output_size", "layout", "indices"}),
    call=_call,
    names={
        "kind": "`max_pool2d`, `avg_pool2d`, `lp_pool2d`",
        "kernel": "`kernel_size`",
        "stride": "`stride`",
        "padding": "`padding`",
        "ceil_mode": "`ceil_mode`",
        "count_include_pad": "not `exclusive`",
        "divisor": "`divisor_override`",
        "power": "`norm_type`",
        "output_size": "`output_size`",
        "layout": "`data_format`",
        "indices": "`return_mask`",
    },
)
