"""Lets the code under test say which cases to try next, by the operands of its comparisons.

Suppose that a kernel tests `channels > 1024`, and runs on 3 channels. The trace shows 3 compared with 1024. The case
has a 3, so the same case is proposed with 1023, 1024 and 1025 channels. Other numbers of the case may be 3 as well,
so each place in the code keeps only the quantities that have matched its operand on every trace so far.

The other operand is worth trying if it is a constant, or another quantity of the case. A loop's counter is neither.
"""

import heapq
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from poolcli.generation.blueprint import Blueprint
from poolcli.generation.factors import Factors, Size
from poolcli.generation.mutation import SMALL_WORK, reduced

_MOST_CONSTANTS = 4  # different values that an operand may take and still count as constant
_LARGEST_TARGET = 2**22
_SMALLEST_NOTABLE = 8  # smaller constants are among the design's sizes anyway


class Quantity(NamedTuple):
    """A number that a kernel may work out from a case. It grows in proportion to each of its `drivers`."""

    name: str
    value: int
    drivers: tuple[Size, ...]


def quantities(blueprint: Blueprint) -> Iterator[Quantity]:
    factors, plan = blueprint.factors, blueprint.plan
    for size in (*factors.shape_sizes, *factors.window_sizes):
        yield Quantity(size.name, factors.get(size), (size,))
    inputs = tuple(Size("input", axis) for axis in reversed(factors.axes))
    kernels = tuple(Size("kernel", axis) for axis in reversed(factors.axes)) if factors.windows == "sliding" else inputs
    outputs = tuple(Size("output", axis) for axis in reversed(factors.axes))
    for axis, output, kernel in zip(reversed(plan.axes), outputs, kernels, strict=True):
        yield Quantity("output", axis.out, (output,))
        yield Quantity("kernel", axis.kernel, (kernel,))
    planes, each_plane = factors.batch * factors.channels, (Size("channels"), Size("batch"))
    cells, windows = math.prod(factors.input), math.prod(axis.out for axis in plan.axes)
    products = (
        Quantity("planes", planes, each_plane),
        Quantity("cells in a window", math.prod(axis.kernel for axis in plan.axes), kernels),
        Quantity("cells in a plane", cells, inputs),
        Quantity("windows in a plane", windows, outputs),
        Quantity("elements in a row", factors.input[-1] * factors.channels, (inputs[0], Size("channels"))),
        Quantity("elements in a sample", cells * factors.channels, (Size("channels"), inputs[0])),
        Quantity("elements", cells * planes, (*each_plane, inputs[0])),
        Quantity("outputs", windows * planes, (*each_plane, outputs[0])),
    )
    yield from products
    yield from (Quantity(f"bytes of {name}", value * plan.element.size, sizes) for name, value, sizes in products[2:])


class _Proposal(NamedTuple):
    operand: tuple[int, int]  # the place in the code, and the side
    parent: Blueprint
    quantity: Quantity
    driver: Size
    target: int


class Steering:
    def __init__(self) -> None:
        self._values: dict[tuple[int, int], set[int]] = defaultdict(set)  # of each operand, up to a few
        self._names: dict[tuple[int, int], set[str]] = {}  # the quantities that have always matched it
        self._proposed: set[object] = set()
        self._queue: list[tuple[int, int, _Proposal]] = []
        self._order = itertools.count()

    def learn(self, blueprint: Blueprint, comparisons: Iterable[tuple[int, int, int]]) -> list[int]:
        """Takes note of one trace, and gives the notable constants in it."""
        by_value: dict[int, list[Quantity]] = defaultdict(list)
        for quantity in dict.fromkeys(quantities(blueprint)):
            by_value[quantity.value].append(quantity)
        pairs: dict[tuple[int, int], list[tuple[int, int]]] = defaultdict(list)
        for site, left, right in sorted(comparisons):
            pairs[site, 0].append((left, right))
            pairs[site, 1].append((right, left))
        for operand, seen in pairs.items():
            if len(values := self._values[operand]) <= _MOST_CONSTANTS:
                values.update(own for own, _ in seen)
            if self._names.get(operand, True):
                matching = {quantity.name for own, _ in seen for quantity in by_value.get(own, ())}
                self._names[operand] = self._names.get(operand, matching) & matching
        constants = set()
        for (site, side), seen in pairs.items():
            is_constant, names = self._is_constant((site, 1 - side)), self._names[site, side]
            for own, other in seen if is_constant or (names and len(seen) == 1 and self._names[site, 1 - side]) else ():
                if is_constant and _SMALLEST_NOTABLE <= other <= _LARGEST_TARGET:
                    constants.add(other)
                for quantity in by_value.get(own, ()):
                    if quantity.name in names:
                        self._propose((site, side), blueprint, quantity, other)
        return sorted(constants)

    def proposal(self) -> Factors | None:
        """The most promising that is left."""
        while self._queue:
            proposal = heapq.heappop(self._queue)[-1]
            names = self._names[proposal.operand]
            if proposal.quantity.name in names:
                return _steered(proposal)
        return None

    def _is_constant(self, operand: tuple[int, int]) -> bool:
        return len(self._values[operand]) <= _MOST_CONSTANTS

    def _propose(self, operand: tuple[int, int], parent: Blueprint, quantity: Quantity, other: int) -> None:
        factors, is_constant = parent.factors, self._is_constant((operand[0], 1 - operand[1]))
        key = (operand, quantity.name, quantity.drivers, other if is_constant else None, factors.kind, factors.layout)
        if key in self._proposed or not 0 <= other <= _LARGEST_TARGET:
            return
        self._proposed.add(key)
        for (turn, driver), step in itertools.product(enumerate(quantity.drivers), (0, 1, -1)):
            if other + step != quantity.value and other + step >= driver.least:
                # An operand that only one quantity has matched is the surest, and a notable constant the rarest.
                rank = (
                    len(self._names[operand])
                    + turn
                    + 2 * (step != 0)
                    - 4 * (is_constant and other >= _SMALLEST_NOTABLE)
                )
                proposal = _Proposal(operand, parent, quantity, driver, other + step)
                heapq.heappush(self._queue, (rank, next(self._order), proposal))


def _steered(proposal: _Proposal) -> Factors:
    factors, driver, plan = proposal.parent.factors, proposal.driver, proposal.parent.plan
    now = plan.axes[driver.axis].out if driver.name == "output" and driver.axis else factors.get(driver)
    number = proposal.target if now == proposal.quantity.value else -(-proposal.target * now // proposal.quantity.value)
    if driver.name == "output" and driver.axis and factors.windows == "sliding":
        driver = Size("input", driver.axis)
        number = max(factors.get(driver) + (number - now) * factors.stride[driver.axis or -1], 1)
    steered = factors.with_window(driver, number)
    if driver.name == "input" and factors.windows == "sliding" and factors.kernel == factors.input:
        steered = steered.changed(kernel=steered.input)
    is_single = len(proposal.quantity.drivers) == 1
    return reduced(steered, 4 * SMALL_WORK, keep=[driver]) if is_single else steered
