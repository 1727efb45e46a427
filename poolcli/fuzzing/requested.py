"""What the user asked for by name. A run that leaves any of it untested is inconclusive."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from poolcli.generation.factors import Factors

_RESULT_WORDS = {"dx": "gradients", "indices": "indices"}


class Requested:
    """`listed` has the user's values for the fields of a setting, and `results` names tensors such as "dx"."""

    def __init__(self, listed: Mapping[str, Sequence[Any]], results: Sequence[str]) -> None:
        self._values = [(name, value) for name, values in listed.items() for value in values]
        self._results = list(results)

    def tested(self, factors: Factors, results: Iterable[str]) -> None:
        """Takes a case that was judged, with the results that the subject gave for it."""
        self._values = [(name, value) for name, value in self._values if getattr(factors, name) != value]
        self.compared(results)

    def compared(self, results: Iterable[str]) -> None:
        given = set(results)
        self._results = [name for name in self._results if name not in given]

    @property
    def untested(self) -> list[str]:
        values = [f"{name}={str(value).lower()}" for name, value in self._values]
        return values + [_RESULT_WORDS[name] for name in self._results]


def untested_line(untested: Sequence[str]) -> str:
    return (
        f"INCONCLUSIVE: you asked for {', '.join(untested)}, but no such case was judged; "
        "support what you ask for, or leave it out"
    )
