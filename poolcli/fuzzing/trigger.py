"""When a fault strikes: a record that cases can be held against, as terms and in words."""

import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from poolcli.generation import data
from poolcli.generation.blueprint import Blueprint
from poolcli.generation.factors import Factors, Size
from poolcli.generation.steering import quantities

# The factors that are no sizes, each with its value in a case. They are in the order in which they are told.
CHOICES: Mapping[str, Callable[[Factors], Hashable]] = {
    "kind": lambda factors: factors.kind,
    "dims": lambda factors: factors.dims,
    "dtype": lambda factors: factors.dtype,
    "layout": lambda factors: factors.layout,
    "direction": lambda factors: "backward" if factors.backward else "forward",
    "windows": lambda factors: factors.windows,
    "divisor": lambda factors: factors.divisor is not None,
    "ceil_mode": lambda factors: factors.ceil_mode,
    "count_include_pad": lambda factors: factors.count_include_pad,
    "padding": lambda factors: factors.named_padding,
    "clamp": lambda factors: any(name in ("clamp", "activation") for name, _ in factors.codes),
    "data": lambda factors: factors.data,
    "alignment": lambda factors: factors.placement.offset > 0,
    "view": lambda factors: factors.placement.view,
}


class Condition(NamedTuple):
    """On one size. `%` is a remainder of `number` under the `modulus`, and `!%` any remainder but 0."""

    size: Size
    relation: Literal["=", ">=", "<=", "%", "!%"]
    number: int
    modulus: int = 1

    def allows(self, value: int) -> bool:
        return {
            "=": value == self.number,
            ">=": value >= self.number,
            "<=": value <= self.number,
            "%": value % self.modulus == self.number,
            "!%": value % self.modulus != 0,
        }[self.relation]

    def __str__(self) -> str:
        relation = {"%": f"%{self.modulus}=", "!%": f"%{self.modulus}!="}.get(self.relation, self.relation)
        return f"{self.size}{relation}{self.number}"


class Product(NamedTuple):
    """A threshold on a product of sizes, such as the number of planes."""

    name: str
    least: int
    sizes: frozenset[Size]  # whose own thresholds only reflect it


@dataclass(frozen=True)
class Trigger:
    failing: Mapping[str, tuple[Hashable, ...]] = field(default_factory=dict)  # values of the CHOICES
    passing: Mapping[str, tuple[Hashable, ...]] = field(default_factory=dict)
    conditions: tuple[Condition, ...] = ()
    product: Product | None = None
    on_any_axis: bool = False  # it strikes just as well with the axes in another order
    after_call: bool = False
    element_size: int = 4

    def covers(self, blueprint: Blueprint) -> bool:
        factors = blueprint.factors
        if not all(self._allows(name, factors) for name in self.passing):
            return False
        conditions = self.conditions
        if product := self.product:
            if not any(each.name == product.name and each.value >= product.least for each in quantities(blueprint)):
                return False
            conditions = tuple(each for each in conditions if each.size not in product.sizes)
        padded = _with_three_axes(blueprint)
        orders = itertools.permutations(padded.axes) if self.on_any_axis else [padded.axes]
        arranged = (padded.with_axes(list(order)) for order in orders)
        return any(all(each.allows(one.get(each.size)) for each in conditions) for one in arranged)

    def widened(self, blueprint: Blueprint) -> "Trigger":
        """Without what this other case of the same fault contradicts."""
        padded = _with_three_axes(blueprint)
        passing = {name: values for name, values in self.passing.items() if self._allows(name, blueprint.factors)}
        widened = replace(self, passing=passing)
        if widened.covers(blueprint):
            return widened
        held = tuple(each for each in self.conditions if each.allows(padded.get(each.size)))
        return replace(widened, conditions=held, product=None)

    @property
    def terms(self) -> list[str]:
        """A choice under which it strikes with several values has no term, though the words name them."""
        choices = (self._term(name, values[0]) for name, values in self._needed() if len(values) == 1)
        return [*choices, *map(str, self.conditions), *(["after-call"] if self.after_call else [])]

    def __str__(self) -> str:
        phrases = [self._choice_in_words(name, values) for name, values in self._needed()]
        hidden = self.product.sizes if self.product else frozenset()
        phrases += [_condition_in_words(each) for each in self.conditions if each.size not in hidden]
        if self.product:
            phrases.append(f"from {self.product.least:,} {self.product.name}")
        if self.after_call:
            phrases.append("after an earlier call")
        has_axes = any(each.size.axis and each.size not in hidden for each in self.conditions)
        ending = " (or the same on another axis)" if self.on_any_axis and has_axes else ""
        return f"only {', '.join(phrases)}{ending}" if phrases else "whatever the setting and the sizes"

    def _needed(self) -> Iterator[tuple[str, tuple[Hashable, ...]]]:
        needs_sliding = any(each.size.name != "input" and each.size.axis for each in self.conditions)
        for name in CHOICES:
            values = self.failing.get(name, ())
            is_implied = values == (None,) or (values == ("sliding",) and needs_sliding)
            if name in self.passing and not is_implied:
                yield name, values

    def _allows(self, name: str, factors: Factors) -> bool:
        if CHOICES[name](factors) not in self.passing[name]:
            return True
        if name != "data" or not factors.mixes_data:
            return False
        return factors.mixes_data == "all" or any(each not in data.NOT_FINITE for each in self.failing[name])

    def _term(self, name: str, value: Hashable) -> str:
        if name == "divisor":
            return "divisor>=1" if value else "divisor=none"
        if name == "alignment":
            return f"alignment<={self.element_size}" if value else "alignment>=64"
        return f"{name}={str(value).lower() if isinstance(value, bool) else value}"

    def _choice_in_words(self, name: str, values: tuple[Hashable, ...]) -> str:
        listed = " or ".join(f"{value}-D" if name == "dims" else str(value) for value in values)
        having = "with" if values[0] else "without"
        return {
            "kind": f"for {listed}",
            "dims": f"in {listed}",
            "dtype": f"in {listed}",
            "layout": listed,
            "direction": listed,
            "windows": f"under {listed} windows",
            "divisor": f"{having} a fixed divisor",
            "clamp": f"{having} a clamp",
            "data": f"on {listed} data",
            "alignment": f"with {'unaligned' if values[0] else 'aligned'} buffers",
            "view": f"on a {listed} view",
        }.get(name, "with " + " or ".join(self._term(name, value) for value in values))


def _with_three_axes(blueprint: Blueprint) -> Factors:
    factors = blueprint.factors
    bare = replace(factors, earlier=(), interposed=None)
    return bare.with_axes([axis if axis >= -factors.dims else None for axis in (-3, -2, -1)])


def _condition_in_words(condition: Condition) -> str:
    size, relation, number, modulus = condition
    if size.name == "channels" and relation in (">=", "<="):
        return f"{'from' if relation == '>=' else 'up to'} {number:,} channels"
    if relation in ("%", "!%"):
        remainder = "no multiple" if relation == "!%" else f"{number} past a multiple" if number else "a multiple"
        return f"where {size} is {remainder} of {modulus}"
    return f"with {size} {relation} {number:,}"
