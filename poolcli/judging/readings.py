"""The other ways to read a request, where its dialect leaves a point open and the rule `reading=any` is given.

ONNX does not say whether the overhang of ceil mode counts in a divisor. So the average of [1, 2, 3] with a kernel and
a stride of 2 may be [1.5, 3] or [1.5, 1.5]. Each reading is a plan. It is judged as strictly as the dialect's own, and
all results of a call must follow the same one: a gradient that divides by 2 beside a `y` that divides by 1 is wrong.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from poolcli.core.plan import Axis, OpenPoint, Plan
from poolcli.core.window_counts import overshoot


def other_readings(plan: Plan) -> list[Plan]:
    """Every combination of the answers to the open points, but for the dialect's own."""
    plans = [plan]
    for point, read in _READINGS.items():
        if point in plan.open_points:
            plans += [other for each in plans for other in read(each)]
    return list(dict.fromkeys(plans))[1:]


def _averages(plan: Plan, *changes: dict[str, str]) -> list[Plan]:
    return [replace(plan, rules=plan.rules.overridden(each)) for each in changes if plan.kind == "avg"]


def _negative_padding(plan: Plan) -> list[Plan]:
    """The cells that no window needs are taken evenly from both ends, and an odd one from either."""

    def cropped(axis: Axis, odd: int) -> Axis:
        total = overshoot(axis)
        return replace(axis, lo=(total + odd) // 2, hi=(total + 1 - odd) // 2) if total < 0 else axis

    return [replace(plan, axes=tuple(cropped(axis, odd) for axis in plan.axes)) for odd in (0, 1)]


def _infinities(plan: Plan) -> list[Plan]:
    """An activation keeps its own bounds."""
    low, high = (end * math.inf if abs(end) == plan.element.largest else end for end in plan.bounds)
    return [replace(plan, rules=replace(plan.rules, start="inf"), clamp=(low, high))]


# The empty windows of a max are judged one by one, in `accepted.py`.
_READINGS: dict[OpenPoint, Callable[[Plan], list[Plan]]] = {
    "overhang": lambda plan: _averages(plan, {"divisor": "padded"}, {"divisor": "kernel"}),
    "negative-padding": _negative_padding,
    "empty-value": lambda plan: _averages(plan, {"empty": "nan"}),
    "infinities": _infinities,
}
