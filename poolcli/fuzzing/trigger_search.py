"""Finds when a fault strikes, by changing one factor at a time on its shrunk case.

A choice matters if some other value of it passes. For a size, a few numbers around its own are tried, and the simplest
conditions that agree with all of them are kept. If 9 channels fail, and so do 10 to 15 and 17, while 1, 8, 16 and 64
pass, that is `channels>=9` and `channels%8!=0`.
"""

import itertools
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace

from poolcli.casefiles.case import VIEWS
from poolcli.core import dtypes
from poolcli.fuzzing.trigger import CHOICES, Condition, Product, Trigger
from poolcli.fuzzing.variants import Failing, Variants
from poolcli.generation import data
from poolcli.generation.factors import Factors, Setting, Size
from poolcli.generation.mutation import FAR, SMALL_WORK
from poolcli.generation.steering import quantities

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
        for name, value_of in CHOICES.items():
            results: dict[Hashable, bool] = {value_of(factors): True}
            for other in self._others(name):
                if value_of(other) not in results and (fails := self._fails_with(name, other)) is not None:
                    results[value_of(other)] = fails
                if name == "data" and results.get("plain"):
                    break
            failing[name] = tuple(value for value, fails in results.items() if fails)
            if not all(results.values()):
                passing[name] = tuple(value for value, fails in results.items() if not fails)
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
            element_size=dtypes.TYPES[factors.dtype].size,
        )

    def _others(self, name: str) -> Iterator[Factors]:
        """The shrunk case with each other value of one choice."""
        factors, placement = self._factors, self._factors.placement
        if name in Setting._fields:
            for value in self._variants.space.values(name):
                yield factors.with_setting(factors.setting._replace(**{name: value}))
        elif name == "direction" and factors.backward:
            yield factors.changed(backward=False)
        elif name == "ceil_mode":
            yield factors.changed(ceil_mode=not factors.ceil_mode)
        elif name == "count_include_pad" and factors.count_include_pad is not None:
            yield factors.changed(count_include_pad=not factors.count_include_pad)
        elif name == "padding" and factors.named_padding:
            sides = tuple((axis.lo, axis.hi) for axis in self._shrunk.blueprint.plan.axes)
            numbered = factors.changed(named_padding=None, padding=sides)
            yield numbered if self._variants.admit(numbered) else factors.changed(named_padding=None)
        elif name == "clamp":
            yield factors.changed(codes=tuple(code for code in factors.codes if code[0] not in ("clamp", "activation")))
        elif name == "data":
            patterns = data.patterns_for(factors.kind, self._shrunk.blueprint.plan.element.is_float, finite=False)
            yield from (factors.changed(data=pattern, mixes_data=None) for pattern in patterns)
        elif name == "alignment" and placement.offset:
            yield factors.changed(placement=replace(placement, offset=0))
        elif name == "view" and placement.view != "dense":
            yield from (factors.changed(placement=replace(placement, view=view)) for view in VIEWS)

    def _fails_with(self, name: str, other: Factors) -> bool | None:
        blueprint = self._variants.admit(other)
        if not blueprint or CHOICES[name](blueprint.factors) != CHOICES[name](other):
            return None
        return self._fails([other], carries_data=name != "data")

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
        for own in quantities(self._shrunk.blueprint) if len(sizes) > 1 else ():
            reached = [any(q.name == own.name and q.value >= own.value for q in quantities(b)) for _, b, _ in trials]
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
