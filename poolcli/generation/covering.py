"""Covering designs: rows of levels in which every wanted combination occurs."""

import itertools
import random
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Row: TypeAlias = dict[str, Any]
Combination: TypeAlias = tuple[tuple[str, ...], tuple[Hashable, ...]]  # some factors, and a level of each


class Sampler(random.Random):
    """Chooses as from a deck of cards, so that every value comes up before any comes again."""

    def __init__(self, seed: object) -> None:
        super().__init__(str(seed))
        self.player: Hashable = None  # each has decks of its own
        self._decks: dict[Hashable, list[int]] = {}

    def draw(self, values: Sequence[T]) -> T:
        deck = self._decks.setdefault((self.player, repr(values)), [])
        deck += () if deck else self.sample(range(len(values)), len(values))
        return values[deck.pop()]


def cover(
    factors: Mapping[str, Sequence[Hashable]],
    wanted: Sequence[Combination],
    allows: Callable[[Row, Row], bool],
    shows: Callable[[Row, tuple[str, ...]], bool],
    rng: random.Random,
) -> Iterator[Row]:
    """Each row starts from a combination that is still missing, and takes the levels that add most.

    `allows` is given that start and a row that is not whole yet. Combinations that it bars are left out.
    `shows` tells whether a row counts for a group of factors; it does not where one of its levels could hide a fault.
    """
    missing, groups = set(wanted), dict.fromkeys(group for group, _ in wanted)
    with_factor = {name: [group for group in groups if name in group] for name in factors}

    def gain(row: Row, ready: list[tuple[str, ...]]) -> int:
        return len(missing.intersection(combinations(row, ready)))

    for combination in rng.sample(wanted, len(wanted)):
        if combination not in missing:
            continue
        start = dict(zip(*combination, strict=True))
        row = dict(start)
        for name in [name for name in factors if name not in row] if allows(start, row) else ():
            ready = [group for group in with_factor[name] if all(each in row or each == name for each in group)]
            options = [row | {name: level} for level in rng.sample(factors[name], len(factors[name]))]
            options.sort(key=lambda option: (not shows(option, combination[0]), -gain(option, ready)))
            row = next((option for option in options if allows(start, option)), row)
        if len(row) == len(factors):
            missing.difference_update(combinations(row, [group for group in groups if shows(row, group)]))
            yield row


def combinations(row: Row, groups: Sequence[tuple[str, ...]]) -> list[Combination]:
    return [(group, tuple(map(row.__getitem__, group))) for group in groups]


def crossing(**levels: Sequence[Hashable]) -> list[Combination]:
    return [(tuple(levels), values) for values in itertools.product(*levels.values())]
