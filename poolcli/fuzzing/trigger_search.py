"""Finds when a fault strikes, by changing one factor at a time on its shrunk case.

A choice matters if some other value of it passes. For a size, a few numbers around its own are tried, and the simplest
conditions that agree with all of them are kept. If 9 channels fail, and so do 10 to 15 and 17, while 1, 8, 16 and 64
pass, that is `channels>=9` and `channels%8!=0`.
"""

import itertools
from collections.abc import Hashable, Iterable

from poolcli.core import dtypes
from poolcli.fuzzing.trigger import Condition, Product, Trigger
from poolcli.fuzzing.variants import Failing, Variants
from poolcli.generation import fields
from poolcli.generation.blueprint import SMALL_WORK
from poolcli.generation.derived import quantities
from poolcli.generation.factors import Factors, Size
from poolcli.generation.fields import Field
from poolcli.generation.mutation import FAR

_MODULI = (2, 4, 8, 16, 32, 64, 3, 5, 6, 7)
_FRESH_DRAWS = 2  # beside the shrunk case's own data, before a variant counts as passing
_PATTERN_DRAWS = 8
_LEAST_PRODUCT = 16  # the size from which a threshold may be one on a product


def trigger_of(variants: Variants, shrunk: Failing) -> Trigger:
    return _Search(variants, shrunk).trigger()


class _Search:
    def __init__(self, variants: Variants, shrunk: Failing) -> None:
        self._variants, self._shrunk, self._factors = variants, shrunk, shrunk.factors
        self._most_work = max(4 * shrunk.blueprint.work, FAR.work)

    def trigger(self) -> Trigger:
        factors, failing, passing = self._factors, {}, {}
        for field in fields.FIELDS:
            if results := self._results_of(field):
                failing[field.name] = tuple(level for level, fails in results.items() if fails)
                if not all(results.values()):
                    passing[field.name] = tuple(level for level, fails in results.items() if not fails)
        sizes = [*factors.shape_sizes, *factors.window_sizes]
        conditions = tuple(condition for size in sizes for condition in self._conditions_on(size))
        has_axes = factors.dims > 1 and any(each.size.axis for each in conditions)
        turned = factors.with_axes([*factors.axes[1:], factors.axes[0]])
        return Trigger(
            failing,
            passing,
            conditions,
            self._product(conditions),
            on_any_axis=bool(has_axes and turned != factors and self._fails([turned], carries_data=False)),
            after_call=bool(factors.earlier or factors.interposed),
            element=dtypes.TYPES[factors.dtype],
        )

    def _results_of(self, field: Field) -> dict[Hashable, bool]:
        """Whether the shrunk case fails at each level of a field. An option that is left out is no condition."""
        factors, space = self._factors, self._variants.space
        if field.level is None or field.level_in(factors) is None:
            return {}
        results = {field.level_in(factors): True}
        is_of_setting = field not in fields.WITHIN_SETTING
        values = space.values(field.name) if is_of_setting else space.drawn_values(field, factors.setting)
        if field.name == "divisor":  # its level is part of the setting
            values = field.values_in(factors)
        for value in dict.fromkeys(values):
            level = field.level(value)
            if level in results or (field.name == "data" and results.get("plain")):
                continue
            admitted = filter(None, map(self._variants.admit, field.ways_to(factors, value)))
            other = next((each.factors for each in admitted if field.level_in(each.factors) == level), None)
            if other and field in fields.OF_DATA:
                other = other.changed(mixes_data=None)
            if other and (fails := self._fails([other], carries_data=field not in fields.OF_DATA)) is not None:
                results[level] = fails
        return results

    def _fails(self, ways: Iterable[Factors], carries_data: bool = True) -> bool | None:
        """Whether any of these ways to make one change fails. None if none of them can be run."""
        has_passed = False
        for factors in dict.fromkeys(ways):
            if (blueprint := self._variants.admit(factors)) and blueprint.work <= self._most_work:
                like, fresh = (self._shrunk, _FRESH_DRAWS) if carries_data else (None, _PATTERN_DRAWS)
                if found := self._variants.tried(blueprint, like, fresh):
                    return True
                has_passed |= found is False
        return False if has_passed else None

    def _fails_at(self, size: Size, number: int) -> bool | None:
        factors = self._factors
        ways = [factors.with_size(size, number), factors.with_window(size, number)]
        is_one_window = factors.windows == "sliding" and factors.kernel == factors.input
        if size.name == "input" and is_one_window and number > factors.get(size):
            ways.append(ways[0].changed(kernel=ways[0].input))
        admitted = (blueprint.factors for blueprint in map(self._variants.admit, ways) if blueprint)
        return self._fails(way for way in admitted if way.get(size) == number)

    def _conditions_on(self, size: Size) -> list[Condition]:
        own = self._factors.get(size)
        results = {own: True}

        def try_out(*numbers: int) -> None:
            for number in numbers:
                if (
                    number >= size.least
                    and number not in results
                    and (fails := self._fails_at(size, number)) is not None
                ):
                    results[number] = fails

        def above(modulus: int) -> int:
            return (own // modulus + 1) * modulus

        is_shape = size in self._factors.shape_sizes
        try_out(own - 1, size.least, own + 1, above(64) if is_shape else own + 3)
        if not all(fails for number, fails in results.items() if number > own):
            span = 9 if is_shape and self._shrunk.blueprint.work <= SMALL_WORK else 4
            try_out(*range(own + 2, own + span), 2 * own, 2 * own + 1)
            if is_shape:
                try_out(*(each for modulus in (8, 16, 32, 64) for each in (above(modulus), own + modulus)))
        for direction in (-1, 1):  # each end of the failing range is found by bisection
            while True:
                inside = direction * max(direction * number for number, fails in results.items() if fails)
                outside = min(
                    (n for n in results if direction * (n - inside) > 0), key=lambda n: abs(n - inside), default=inside
                )
                is_range = all(
                    fails for number, fails in results.items() if min(own, inside) <= number <= max(own, inside)
                )
                if abs(outside - inside) <= 1 or not is_range:
                    break
                try_out(middle := (inside + outside) // 2)
                if middle not in results:
                    break
        return _simplest_conditions(size, results)

    def _product(self, conditions: tuple[Condition, ...]) -> Product | None:
        """If halving the size with the highest threshold and doubling another still fails, their product matters."""
        factors, thresholds = self._factors, [each for each in conditions if each.relation == ">="]
        highest = max(thresholds, key=lambda each: each.number, default=None)
        if highest is None or highest.number < _LEAST_PRODUCT or self._variants.is_spent:
            return None
        halved = self._with(factors, highest.size, highest.number // 2 + 1)
        trials = []
        for size in [*factors.shape_sizes, *(each for each in factors.window_sizes if each.name == "kernel")]:
            if size != highest.size and (
                blueprint := self._variants.admit(self._with(halved, size, 2 * factors.get(size)))
            ):
                trials.append((size, blueprint, self._fails([blueprint.factors])))
        sizes = frozenset([highest.size, *(size for size, _, fails in trials if fails)])
        for own in quantities(factors, self._shrunk.blueprint.plan) if len(sizes) > 1 else ():
            reached = [
                any(q.name == own.name and q.value >= own.value for q in quantities(b.factors, b.plan))
                for _, b, _ in trials
            ]
            if len(own.drivers) > 1 and all(t[2] in (None, has) for t, has in zip(trials, reached, strict=True)):
                return Product(own.name, own.value, sizes)
        return None

    def _with(self, factors: Factors, size: Size, number: int) -> Factors:
        return factors.with_window(size, number)


def _simplest_conditions(size: Size, results: dict[int, bool]) -> list[Condition]:
    """Where nothing fits exactly, the range outside which all passed."""
    failing = [number for number, fails in results.items() if fails]
    least, most = min(failing), max(failing)
    lower = [Condition(size, ">=", least)] if min(results) < least else []
    upper = [Condition(size, "<=", most)] if max(results) > most else []
    remainders = [Condition(size, "!%", 0, modulus) for modulus in _MODULI if modulus > 2]
    remainders = [Condition(size, "%", least % modulus, modulus) for modulus in _MODULI] + remainders
    exact = [[Condition(size, "=", least)]] if len(failing) == 1 and upper else []
    periodic = ([*bound, each] for bound, each in itertools.product(([], lower), remainders))
    for conditions in itertools.chain([[], lower], exact, [upper, lower + upper], periodic):
        if all(all(each.allows(number) for each in conditions) == fails for number, fails in results.items()):
            return conditions
    return lower
