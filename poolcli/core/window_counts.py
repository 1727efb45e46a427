"""How many windows an axis has, and the padding that `same` gives it."""

from dataclasses import replace

from poolcli.core.plan import Axis
from poolcli.core.rules import Rules

SAME_PADDINGS = ("same", "same-lower")


def window_count(axis: Axis, ceil_mode: bool, rules: Rules) -> int:
    room = axis.size + axis.lo + axis.hi - axis.span
    out = (-(-room // axis.stride) if ceil_mode else room // axis.stride) + 1
    starts_past_input = (out - 1) * axis.stride >= axis.size + axis.lo
    return out - 1 if ceil_mode and rules.last_window == "drop" and starts_past_input else out


def overshoot(axis: Axis) -> int:
    """How far the last window ends past the input; negative if it stops short."""
    return (axis.out - 1) * axis.stride + axis.span - axis.lo - axis.size


def side_for_floor_mode(axis: Axis) -> int:
    """The trailing side with which floor mode has the windows of ceil mode under last-window=drop, at every size.

    Rounding up adds stride - 1 cells. A side of less than the span lets no window start past the input.
    """
    return max(min(axis.hi + axis.stride - 1, axis.span - 1), axis.hi - 1)


def same_axis(axis: Axis, padding: str, *, dilated: bool = True, negative: bool = False) -> Axis:
    """The axis with ceil(size / stride) windows, and the sides that "same" or "same-lower" gives it.

    The keywords give onnxruntime's two departures. Without `dilated` the sides are those of the plain kernel. With
    `negative` they may be less than 0, and are then halved toward zero, as C divides.
    """
    out = -(-axis.size // axis.stride)
    total = (out - 1) * axis.stride + (axis.span if dilated else axis.kernel) - axis.size
    if not negative:
        total = max(total, 0)
    halved = total + 1 if padding == "same-lower" else total
    lo = halved // 2 if halved >= 0 else -(-halved // 2)
    return replace(axis, out=out, lo=lo, hi=total - lo)
