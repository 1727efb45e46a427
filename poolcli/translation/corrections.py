"""What must follow a call that has the right cells in its windows, so that it gives the right values.

Sums differ at most by their divisors, which a multiplication puts right. Over [1, 2, 3] with kernel 3 and padding 1,
an average that counts padding divides by 3, 3, 3, and one that leaves it out by 2, 3, 2. So the first, multiplied by
[1.5, 1, 1.5], is the second. A max or min differs at most where a zero takes part or a window is empty, and those
outputs are set afterwards. Integer averages cannot be corrected: they round alike, or they do not.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.core.plan import Plan
from poolcli.translation import integer_rounding
from poolcli.translation.pairing import Pairing, Windows, paired
from poolcli.translation.steps import Fill, Multiply, Profile, Step


def operation(plan: Plan) -> str:
    """What a plan makes of a window's cells, but for a factor. Plans that agree on this can be translated."""
    if plan.selects:
        return "selection"
    if plan.kind != "lp" or _sees_nothing(plan):
        return "sum"
    rule, power = plan.rules.lp, plan.power
    if rule == "abs" or power % 2 == 0:
        return f"norm {power}"
    if rule == "signed" and power % 2 == 1:
        return "sum" if power == 1 or plan.taps == 1 else f"signed root {power}"
    return "sum" if power == 1 else f"root {power}"


def same_gradient(source: Plan, target: Plan) -> bool:
    """Whether two plans with the same windows and values also have the same gradient."""
    if not source.selects and _sees_nothing(source):
        return True
    if source.selects:
        long_axes = sum(min(axis.kernel, axis.size) > 1 for axis in source.axes)
        ties = {source.rules.ties, target.rules.ties}
        return len(ties) == 1 or long_axes == 0 or (long_axes == 1 and ties == {"first", "column"})
    at_zero = {plan.kind == "lp" and plan.power > 1 and plan.rules.lp == "plain" for plan in (source, target)}
    roots = {plan.kind == "lp" and plan.power > 1 for plan in (source, target)}
    return len(at_zero) == len(roots) == 1


def search_start(plan: Plan) -> float:
    """What a max or min gives where no cell wins and no zero takes part."""
    element = plan.element
    infinite = element.is_float and plan.rules.start == "inf"
    lowest, largest = (-math.inf, math.inf) if infinite else (element.lowest, element.largest)
    return lowest if plan.kind == "max" else largest


def corrections(source: Plan, target: Plan, pairings: Sequence[Pairing], fill: float | None) -> list[Step] | None:
    """None if no steps will do. `fill` is the value with which the input was padded, if it was."""
    if source.selects:
        return _for_extremes(source, target, pairings, fill)
    if source.requantises:
        return [] if integer_rounding.rounds_alike(source, target, pairings) else None
    return _for_sums(source, target, pairings)


def _sees_nothing(plan: Plan) -> bool:
    """Whether every window is empty."""
    return any(axis.may_have_empty_windows and not paired(axis, axis).source.real.any() for axis in plan.axes)


def _for_extremes(source: Plan, target: Plan, pairings: Sequence[Pairing], fill: float | None) -> list[Step] | None:
    wanted = [_from_zero(source, pair.source) for pair in pairings]
    given = [
        _from_zero(target, pair.target) | ((fill == 0) & (pair.target.real > pair.source.real)) for pair in pairings
    ]
    if not source.element.lowest and source.kind == "max":  # no unsigned number is below zero
        wanted = given
    if not _covers(wanted, given):
        return None
    steps: list[Step] = []
    if not _covers(given, wanted):
        steps.append(Fill(_marks(source, pairings, wanted), 0, "<" if source.kind == "max" else ">"))
    empty = [pair.source.real == 0 for pair in pairings]
    if any(marks.any() for marks in empty) and not _covers(wanted, empty):
        start, better = search_start(source), max if source.kind == "max" else min
        found = search_start(target) if fill is None else better(search_start(target), fill)
        # Runtimes differ over a window of nothing but infinite padding, so none is relied on.
        if found != start or math.isinf(fill or 0):
            steps.append(Fill(_marks(source, pairings, empty), start))
    return steps


def _from_zero(plan: Plan, windows: Windows) -> Array:
    """Marks the windows in which a zero takes part."""
    rules = plan.rules
    by_padding = ((windows.real < windows.taps) & (rules.pad != "ignore")) | (windows.on_rim & (rules.pad == "rim"))
    return np.asarray(by_padding | (rules.start == "zero"))


def _for_sums(source: Plan, target: Plan, pairings: Sequence[Pairing]) -> list[Step] | None:
    wanted = [_undefined(source, pair.source) for pair in pairings]
    given = [_undefined(target, pair.target) for pair in pairings]
    if not _covers(wanted, given):
        return None
    steps: list[Step] = []
    if all(pair.source.real.any() for pair in pairings) and (multiply := _multiply(source, target, pairings)):
        factors = [abs(value) for profile in multiply.profiles for value in profile.values] + [abs(multiply.factor)]
        if max(max(factors), 1 / min(factors)) > source.element.largest / 4:  # the type cannot hold the factor
            return None
        steps.append(multiply)
    if not _covers(given, wanted):
        steps.append(Fill(_marks(source, pairings, wanted), math.nan))
    return steps


def _multiply(source: Plan, target: Plan, pairings: Sequence[Pairing]) -> Multiply | None:
    """The target's divisors over the source's. Both are products over the axes, so their ratio is too."""
    root = 1 / source.power if source.kind == "lp" else 1.0
    factor, profiles = Fraction(target.divisor or 1, source.divisor or 1), []
    for number, pair in enumerate(pairings):
        (own, own_unit), (other, other_unit) = _divisors(source, pair.source), _divisors(target, pair.target)
        top, bottom, used = other * own_unit, own * other_unit, pair.source.real > 0
        first, ratios = int(used.argmax()), top / bottom
        if (ratios[used] == ratios[first]).all():
            factor *= Fraction(int(top[first]), int(bottom[first]))
        else:
            profiles.append(pair.profile(ratios**root, source, number))
    return Multiply(float(factor) ** root, tuple(profiles)) if profiles or factor != 1 else None


def _divisors(plan: Plan, windows: Windows) -> tuple[Array, Array]:
    """This axis's share of each window's divisor, as a fraction."""
    ones = np.ones_like(windows.taps)
    if plan.kind == "avg" and plan.divisor is None:
        return np.maximum(windows.counted(plan.rules.divisor), 1), ones
    if plan.kind == "lp" and plan.rules.lp == "scaled":
        return np.maximum(windows.real, 1), windows.taps
    return ones, ones


def _undefined(plan: Plan, windows: Windows) -> Array:
    """Marks the windows that give NaN because their divisor is 0."""
    gives_nan = plan.kind == "avg" and plan.divisor is None and plan.rules.empty == "nan"
    return np.asarray((windows.counted(plan.rules.divisor) == 0) & gives_nan)


def _covers(outer: Sequence[Array], inner: Sequence[Array]) -> bool:
    """A window is marked if it is along any axis. Whether `outer` marks all that `inner` does."""
    return any(marks.all() for marks in outer) or all((a | ~b).all() for a, b in zip(outer, inner, strict=True))


def _marks(plan: Plan, pairings: Sequence[Pairing], marks: Sequence[Array]) -> tuple[Profile, ...]:
    return tuple(pairings[number].profile(each, plan, number) for number, each in enumerate(marks) if each.any())
