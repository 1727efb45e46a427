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
from collections.abc import Iterable
from typing import NamedTuple

from poolcli.generation.blueprint import SMALL_WORK, Blueprint, reduced
from poolcli.generation.derived import Quantity, quantities
from poolcli.generation.factors import Factors, Size

_MOST_CONSTANTS = 4  # different values that an operand may take and still count as constant
_LARGEST_TARGET = 2**22
_SMALLEST_NOTABLE = 8  # smaller constants are among the design's sizes anyway


class _Proposal(NamedTuple):
    operand: tuple[int, int]  # the place in the code, and the side
    parent: Blueprint
    quantity: Quantity
    driver: Size
    target: int
    is_exact: bool  # The target is the operand itself, and no neighbour of it.


class Steering:
    def __init__(self) -> None:
        self._values: dict[tuple[int, int], set[int]] = defaultdict(set)  # of each operand, up to a few
        self._names: dict[tuple[int, int], set[str]] = {}  # the quantities that have always matched it
        self._proposed: set[object] = set()
        self._queue: list[tuple[int, int, _Proposal]] = []
        self._order = itertools.count()

    def learn(self, blueprint: Blueprint, comparisons: Iterable[tuple[int, int, int]]) -> None:
        """Takes note of one trace."""
        by_value: dict[int, list[Quantity]] = defaultdict(list)
        for quantity in dict.fromkeys(quantities(blueprint.factors, blueprint.plan)):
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
        for (site, side), seen in pairs.items():
            is_constant, names = self._is_constant((site, 1 - side)), self._names[site, side]
            for own, other in seen if is_constant or (names and len(seen) == 1 and self._names[site, 1 - side]) else ():
                for quantity in by_value.get(own, ()):
                    if quantity.name in names:
                        self._propose((site, side), blueprint, quantity, other)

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
                proposal = _Proposal(operand, parent, quantity, driver, other + step, is_exact=not step)
                heapq.heappush(self._queue, (rank, next(self._order), proposal))


def _steered(proposal: _Proposal) -> Factors:
    factors, driver, plan = proposal.parent.factors, proposal.driver, proposal.parent.plan
    now = plan.axes[driver.axis].out if driver.name == "output" and driver.axis else factors.get(driver)
    number = proposal.target if now == proposal.quantity.value else -(-proposal.target * now // proposal.quantity.value)
    if driver.name == "output" and driver.axis and factors.slides:
        driver = Size("input", driver.axis)
        number = max(factors.get(driver) + (number - now) * factors.stride[driver.axis or -1], 1)
    steered = factors.with_window(driver, number)
    if proposal.is_exact and number * proposal.quantity.value != proposal.target * now:
        steered = _with_exact_product(steered, proposal)
    if driver.name == "input" and factors.slides and factors.kernel == factors.input:
        steered = steered.changed(kernel=steered.input)
    is_single = len(proposal.quantity.drivers) == 1
    return reduced(steered, 4 * SMALL_WORK, keep=[driver]) if is_single else steered


def _with_exact_product(factors: Factors, proposal: _Proposal) -> Factors:
    """The other sizes become divisors of the target, if the quantity is no more than their product."""
    drivers, rest = proposal.quantity.drivers, proposal.target
    if math.prod(map(proposal.parent.factors.get, drivers)) != proposal.quantity.value:
        return factors
    for size in (each for each in drivers if each != proposal.driver):
        divisor = max(number for number in range(1, factors.get(size) + 1) if rest % number == 0)
        factors, rest = factors.with_window(size, divisor), rest // divisor
    return factors.with_window(proposal.driver, max(rest, 1))
