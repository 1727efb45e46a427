"""Random choices without replacement."""

import random
from collections.abc import Hashable, Sequence
from typing import TypeVar

T = TypeVar("T")


class Sampler(random.Random):
    def __init__(self, seed: object) -> None:
        super().__init__(str(seed))
        self._remaining: dict[Hashable, list[int]] = {}

    def draw(self, key: Hashable, values: Sequence[T]) -> T:
        """Among the draws with one key, every value comes up before any comes again."""
        remaining = self._remaining.setdefault((key, len(values)), [])
        if not remaining:
            remaining.extend(self.sample(range(len(values)), len(values)))
        return values[remaining.pop()]
