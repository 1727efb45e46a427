"""The one measure of evidence: the bits that it takes to write something down.

A wrong result can always be described by listing its wrong places and values. A cause is believed only if it is
shorter than that list. Three wrong averages of random floats take some 70 bits, so they can pay for a cause with a few
numbers in it. One wrong zero takes almost none, and pays only for a slip that needs no number.
"""

import math

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, ElementType
from poolcli.core.plan import Plan
from poolcli.explaining.wording import numbers_spelled
from poolcli.judging import location
from poolcli.judging.tolerance import Comparison, finite

# What it costs to name a cause, before its numbers. Each sort has about 2 to that power members.
KNOWN = 1  # a rule, or a slip that is often made
RARE = 2  # one that is made less often
NUMBER = 6  # one with a constant that is read off the result
GUESSED = 10  # one of many settings that are tried in turn
SOLVED = 14  # one whose table or strides are solved for

UNLIKELY = 10  # What happens by chance once in 2 to this power cases is taken to have a reason.
_CELL = 8  # the most that a copy of a cell is worth, since faults copy cells from nearby


def limits(element: ElementType) -> dict[str, float]:
    """The numbers of a type that programmers write by name. The smallest is C's FLT_MIN."""
    smallest = {"smallest": element.smallest / element.roundoff / 2} if element.is_float else {}
    return {"lowest": element.lowest, "largest": element.largest, **smallest}


def value_bits(plan: Plan, name: str, wrong: Comparison, inputs: Array) -> float:
    """How hard it is to hit one of these wrong values by chance. `inputs` are some values of x, or of dy for dx."""
    if (counts := np.isfinite(wrong.actual) & (wrong.actual != 0)).any():
        wrong = wrong.each(lambda array: array[counts])
    actual, expected = (finite(each.astype(np.float64)) for each in (wrong.actual, wrong.expected))
    if name == "indices" or not actual.size:
        return math.log2(plan.taps + 1)
    is_selected = plan.selects and name == "y"
    if is_selected and (shares := np.array([np.mean(inputs == value) for value in actual])).all():
        return float(np.minimum(-np.log2(shares), _CELL).mean())
    step = plan.element.roundoff * np.maximum(np.abs(actual), np.abs(expected)) + plan.element.smallest
    # Round numbers meet far more often than their type's precision suggests.
    if grid := next((grid for grid in (1.0, 0.25) if not (finite(inputs) % grid).any()), 0.0):
        is_round = (actual % grid == 0) & (actual != 0) if is_selected else True
        step = np.maximum(step, is_round * (grid / plan.taps if plan.kind == "avg" else grid))
    return float(np.median(np.log2(1 + np.abs(actual - expected) / np.maximum(step, wrong.bound))))


def number_bits(value: float) -> float:
    """A number costs its significant digits, unless it is a type's limit."""
    if value == 0 or not math.isfinite(value):
        return 0
    named = (limit for element in dtypes.TYPES.values() for limit in limits(element).values())
    if any(math.isclose(value, limit, rel_tol=2**-23) for limit in named):
        return RARE
    digits = next(n for n in range(1, 18) if n == 17 or value in numbers_spelled(f"{value:.{n}g}"))
    return digits * math.log2(10)


def place_bits(marks: Array) -> float:
    """Marks with the axes of `location` are listed within a region: all, a box, or some places of some planes."""
    regions = ([marks], location.profiles(marks), [marks.any(axis=(2, 3, 4)), marks.any(axis=(0, 1))])
    count = int(np.count_nonzero(marks))
    return min(
        sum(_line_bits(side.reshape(-1)) for side in sides) + choice_bits(math.prod(int(s.sum()) for s in sides), count)
        for sides in regions
    )


def choice_bits(count: int, chosen: int) -> float:
    return (math.lgamma(count + 1) - math.lgamma(chosen + 1) - math.lgamma(count - chosen + 1)) / math.log(2)


def _line_bits(marks: Array) -> float:
    """Either the marks are listed, or the ends of their runs."""
    ends = np.count_nonzero(marks[1:] != marks[:-1])
    return min(choice_bits(marks.size, int(np.count_nonzero(marks))), choice_bits(marks.size, int(ends)))


def are_uniform(ranks: Array, unlikely: float = UNLIKELY) -> bool:
    """Whether ranks between 0 and 1 have a mean that uniform ones may have by chance."""
    deviations = abs(ranks.mean() - 0.5) * math.sqrt(12 * len(ranks))
    return math.erfc(deviations / math.sqrt(2)) > 2**-unlikely
