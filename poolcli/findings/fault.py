"""A group of failures that are taken for one fault, and when two such groups are the same fault."""

from dataclasses import dataclass

from poolcli.explaining.report import Explanation
from poolcli.findings.condition import fitted
from poolcli.findings.confirm import explains
from poolcli.findings.experiments import FailedCase
from poolcli.findings.table import Row, Table
from poolcli.findings.terms import Term
from poolcli.fuzzing.outcome import Symptom


@dataclass(eq=False)
class Fault:
    original: Row
    shrunk: FailedCase
    failures: int  # in the table, from the search and from experiments
    symptoms: set[Symptom]
    unshrunk: FailedCase | None = None  # if it was studied
    terms: list[Term] | None = None  # None if its condition was not sought
    guess: list[Term] | None = None  # It has further terms if there was no time to test them.
    comes_and_goes: bool = False
    is_stored: bool = False  # Its terms come from `--known`, and were not tested in this run.
    is_settled: bool = True  # Its condition has been tested since it last changed.

    @property
    def needs_calls(self) -> bool:
        return self.shrunk.factors.has_calls and self.shrunk.row.number is None

    @property
    def explanations(self) -> list[Explanation]:
        """But for a wrong type, which has no bearing on the values."""
        report = self.shrunk.outcome.report
        return [] if report is None else report.explanations[len(set(report.wrong_types.values())) :]

    @property
    def predicting_causes(self) -> set[str]:
        return {each.cause for each in self.explanations if each.predicts}

    def accounts_for(self, row: Row) -> bool:
        return row.symptom in self.symptoms and row.meets(self.terms or ())


def is_part_of(part: Fault, whole: Fault, table: Table) -> bool:
    """Whether one place, one cause or one condition accounts for both."""
    own, other = whole.shrunk.outcome, part.shrunk.outcome
    if whole.comes_and_goes or part.comes_and_goes or (own.kind, whole.needs_calls) != (other.kind, part.needs_calls):
        return False
    if whole.needs_calls:  # What an earlier call left behind may show in any routine.
        return True
    if own.kind != "wrong":
        is_same_access = bool(own.where) and own.where == other.where
        return is_same_access or (own.symptom.resembles(other.symptom) and _fit_one_condition(part, whole, table))
    forms = [other, part.unshrunk.outcome] if part.unshrunk else [other]  # A small case alone fits many causes.
    if whole.predicting_causes and all(explains(each, whole.predicting_causes) for each in forms):
        return True
    if whole.predicting_causes or part.predicting_causes:
        # A cause that gives only some of one routine's wrong values has fitted them by chance.
        is_same_place = bool(own.where) and own.symptom == other.symptom
        is_one_without = part.terms is not None and not (whole.predicting_causes and part.predicting_causes)
        return is_same_place and is_one_without and _fit_one_condition(part, whole, table)
    described = [each.cause for each in whole.explanations]
    if described and not all(explains(each, described) for each in forms):
        return False
    if own.symptom.resembles(other.symptom):
        return bool(described and own.where) or _fit_one_condition(part, whole, table)
    # A fault in a shared helper spoils what several routines store.
    is_within = (
        whole.terms and own.symptom.harm == other.symptom.harm and not part.failures & table.breaking(whole.terms)
    )
    is_telling = described or part.terms == whole.terms or table.failure_rate(~table.breaking(whole.terms or ())) >= 0.5
    return bool(is_within and is_telling)


def _fit_one_condition(part: Fault, whole: Fault, table: Table) -> bool:
    """Whether the cases that a condition for both must newly allow fail at least half as often as the others."""
    inside = ~table.breaking(whole.terms or ())
    added = ~table.breaking(fitted(table, whole.failures | part.failures, table.passed)) & ~inside
    return not added & table.passed or 2 * table.failure_rate(added) >= table.failure_rate(inside)
