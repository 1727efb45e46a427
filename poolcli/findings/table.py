"""Every case that passed or failed, in the search or in a later experiment, indexed by its traits.

A set of cases is an integer with one bit for each, so a question about thousands of them is a few operations.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property

from poolcli.casefiles.case import Case
from poolcli.findings.terms import Term, Values, data_of, traits_of
from poolcli.fuzzing.outcome import Symptom
from poolcli.generation.blueprint import Blueprint


class Row:
    def __init__(self, position: int, blueprint: Blueprint, symptom: Symptom, number: int | None) -> None:
        self.bit, self.blueprint, self.symptom = 1 << position, blueprint, symptom
        self.number = number  # in the search, if it is one of its cases

    @cached_property
    def traits(self) -> dict[str, Values]:
        return traits_of(self.blueprint)

    @cached_property
    def data(self) -> Values:
        return data_of(self.blueprint.case("case"))

    def values(self, trait: str) -> Values | None:
        return self.data if trait == "data" else self.traits.get(trait)

    def meets(self, terms: Iterable[Term]) -> bool:
        return all((values := self.values(term.trait)) is not None and term.allows(values) for term in terms)


class Table:
    def __init__(self) -> None:
        self._rows: list[Row] = []
        self.passed = self.failed = 0
        self.of_search = 0
        self.with_calls = 0  # the cases that come with other calls
        self._columns: dict[str, dict[Values | None, int]] = defaultdict(lambda: defaultdict(int))
        self._indexed: dict[str, int] = defaultdict(int)  # how many rows each column has

    def add(self, blueprint: Blueprint, symptom: Symptom, number: int | None = None, case: Case | None = None) -> Row:
        """`case` has its tensors, where they may not be those that the blueprint draws."""
        row = Row(len(self._rows), blueprint, symptom, number)
        if case:
            row.data = data_of(case)
        self._rows.append(row)
        self.passed |= row.bit * (symptom.kind == "passed")
        self.failed |= row.bit * symptom.failed
        self.of_search |= row.bit * (number is not None)
        self.with_calls |= row.bit * blueprint.factors.has_calls
        return row

    def rows(self, cases: int) -> Iterator[Row]:
        return (row for row, digit in zip(self._rows, reversed(f"{cases:b}"), strict=False) if digit == "1")

    def of_number(self, number: int) -> Row:
        return next(row for row in self._rows if row.number == number)

    def column(self, trait: str) -> dict[Values | None, int]:
        """The cases that have each value. Those under None lack the trait."""
        column = self._columns[trait]
        for row in self._rows[self._indexed[trait] :]:
            column[row.values(trait)] |= row.bit
        self._indexed[trait] = len(self._rows)
        return column

    def breaking(self, terms: Iterable[Term]) -> int:
        """The cases that break any of the terms. One that lacks a trait breaks no term on it."""
        cases = 0
        for term in terms:
            for values, having in self.column(term.trait).items():
                if values is not None and not term.allows(values):
                    cases |= having
        return cases

    def failure_rate(self, cases: int) -> float:
        return (cases & self.failed).bit_count() / max((cases & (self.failed | self.passed)).bit_count(), 1)
