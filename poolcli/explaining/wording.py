"""Numbers and axes, as explanations spell them."""

import math

import numpy as np

from poolcli.core.plan import Plan
from poolcli.judging import location

_EXTENTS = ("depth", "height", "width")


def spell_number(value: float) -> str:
    """The number as it was probably typed, or else with all the digits of its float32 or float64."""
    if isinstance(value, int):
        return str(value)
    short = f"{value + 0:.6g}"
    with np.errstate(over="ignore"):
        if float(np.float32(value)) == value:
            return short if np.float32(short) == np.float32(value) else f"{value:.9g}"
    return short if float(short) == value else repr(float(value))


def numbers_spelled(text: str) -> list[float]:
    """What `spell_number` may have been given: the number itself, or the nearest float32. None for other words."""
    try:
        number = int(text) if text.lstrip("-").isdigit() else float(text)
    except ValueError:
        return []
    with np.errstate(over="ignore"):
        return list(dict.fromkeys([number, float(np.float32(number))]))


def axis_nouns(plan: Plan) -> list[str]:
    """What each axis of the user's tensors counts: "sample", "channel", "row" and so on."""
    leading = ["sample" for _ in plan.leading]
    if leading and not plan.trailing:
        leading[-1] = "channel"
    return [*leading, *location.AXES[5 - len(plan.axes) :], *("channel" for _ in plan.trailing)]


def own_number(plan: Plan, value: int, instead_of: int = 0) -> str:
    """A remark such as " (6 is the height)" if a fitted number is one of the case's own, or else nothing."""
    if abs(value) > 2:
        for name, number in _own_numbers(plan).items():
            if abs(value) == number:
                return f" ({number} is {name})"
    for unit in (32, 16, 8, 4, 64, 128):
        if instead_of > 1 and value == -(-instead_of // unit) * unit:
            return f" ({value} is {instead_of} rounded up to a multiple of {unit})"
    return ""


def _own_numbers(plan: Plan) -> dict[str, int]:
    axes = dict(zip(_EXTENTS[3 - len(plan.axes) :], plan.axes, strict=True))
    channels = plan.channels * plan.planes_per_sample
    cells, windows = (math.prod(getattr(axis, what) for axis in plan.axes) for what in ("size", "out"))
    return {
        **{f"the {name}": axis.size for name, axis in axes.items()},
        "the number of channels": channels,
        "one plane of x": cells,
        "one sample of x": cells * channels,
        **{f"the output's {name}": axis.out for name, axis in axes.items()},
        **{f"the padded {name}": axis.size + axis.lo + axis.hi for name, axis in axes.items()},
        "one plane of y": windows,
        "one sample of y": windows * channels,
        **{f"the {name} times the channels": axis.size * plan.channels for name, axis in axes.items()},
        **{f"the {name} squared": axis.size**2 for name, axis in axes.items()},
        **{f"the output's {name} times the stride": axis.out * axis.stride for name, axis in axes.items()},
        **{f"the kernel's {name}": axis.kernel for name, axis in axes.items()},
        "the batch size": plan.planes // plan.planes_per_sample,
    }
