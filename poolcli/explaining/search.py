"""Searches for the smallest change to the request that reproduces someone's tensors.

Every cause proposes changes, and they are tried in steps, from the likeliest to those that say least. The first step
in which anything fits gives the answer. An average with padding that is wrong only on the border is settled by the
first, where `divisor=real` fits; `divisor=real + ceil-mode` is never tried. The more changes there are of a sort, the
more evidence one of them needs, so that a result with one wrong zero does not get whichever fits by accident.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.dialects import DIALECTS
from poolcli.explaining.causes import CAUSES, arrangements
from poolcli.explaining.causes.cause import EVIDENCE_FOR_A_GUESS, Cause, Change, Priority, Stage
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.hypotheses import Hypothesis, HypothesisTester
from poolcli.explaining.report import Explanation
from poolcli.judging import location
from poolcli.judging.comparing import compare_tensor

_FOR_A_PAIR = 3  # the evidence that a pair needs, beyond that of its two changes
_STEP_TAPS = 2**22  # after which a step leaves out its guesses and pairs
_BY_CHANCE = 2**6  # ways to divide some elements, below which their places may lie apart by accident
_SHOWN_HINTS = 6


@dataclass(frozen=True)
class Fit:
    """A hypothesis that gives the tensors in `names`: all of each, unless it holds only `partly`."""

    hypothesis: Hypothesis
    names: tuple[str, ...]
    explanation: Explanation
    partly: bool = False


class Explainer:
    """Finds what explains one piece of evidence.

    Args:
        evidence: The tensors, of which some are wrong.
        only: Limits the search to the changes that these reported causes mention, or that belong to these families.
        accept: A further test that a fit must pass, such as other runs of the same program.
    """

    def __init__(
        self, evidence: Evidence, only: Iterable[str] | None = None, accept: Callable[[Fit], bool] = lambda _: True
    ) -> None:
        self._evidence, self._tester, self._accept = evidence, HypothesisTester(evidence), accept
        self._results, self._failing = tuple(evidence.judge.results), tuple(evidence.failures)
        passes = {name == "dx" for name in self._failing}  # outputs and indices come from one search
        self._faulty = tuple(name for name in self._results if (name == "dx") in passes)
        self._only = None if only is None else tuple(only)
        self._proposed: dict[Cause, list[Change]] = {}

    @np.errstate(all="ignore")
    def fits(self) -> list[Fit]:
        return self._first_of([*self._simple_steps(), *self._further_steps()])

    def dialects(self) -> dict[str, Fit]:
        """Those that give all the tensors, by name."""
        found = {}
        for name in DIALECTS:
            change = Change(f"dialect={name}", f"this is what {name} gives", {"dialect": name})
            for hypothesis in self._tester.hypotheses([change]) if self._is_wanted(change.cause) else ():
                fit = Fit(hypothesis, self._results, hypothesis.explanation)
                if self._tester.holds(hypothesis, self._results) and self._accept(fit):
                    found[name] = fit
        return found

    @np.errstate(all="ignore")
    def upholds(self, fit: Fit) -> bool:
        """Whether a fit that was found on other data for the same windows gives these tensors too."""
        names = [name for name in self._results if name in fit.names]
        alike = (h for h in self._tester.hypotheses(fit.hypothesis.changes) if h.plan.axes == fit.hypothesis.plan.axes)
        if fit.partly:
            failing = [name for name in names if name in self._failing]
            return any(all(self._tester.holds_where_wrong(each, name) for name in failing) for each in alike)
        return any(self._tester.holds(each, names) for each in alike)

    @np.errstate(all="ignore")
    def shape_hints(self) -> list[Hypothesis]:
        """Changes that give the tensors' shapes, whatever their values."""
        changes = [
            change for stage in (Stage.LISTED, Stage.FITTED) for change in self._changes(stage) if change.options
        ]
        for groups in (([change] for change in changes), self._pairs()):
            firsts: dict[object, Hypothesis] = {}
            for hypothesis in (each for group in groups for each in self._tester.hypotheses(group)):
                if hypothesis.explanation.flags and all(self._tester.judge_for(hypothesis, n) for n in self._results):
                    firsts.setdefault(hypothesis.family, hypothesis)
            if firsts:
                return list(firsts.values())[:_SHOWN_HINTS]
        return []

    def _simple_steps(self) -> Iterator[Callable[[], list[Fit]]]:
        yield lambda: self._singles(Stage.LISTED)
        yield lambda: self._whole(pair for pair in self._pairs() if all(map(_is_convention, pair)))
        yield lambda: self._singles(Stage.FITTED)
        yield lambda: self._partly(change for change in self._at(Stage.LISTED) if not change.moves_windows)
        yield lambda: self._singles(Stage.TRACED)

    def _further_steps(self) -> Iterator[Callable[[], list[Fit]]]:
        yield lambda: self._partly(change for change in self._at(Stage.LISTED) if change.moves_windows)
        yield lambda: self._partly(self._at(Stage.TRACED))
        yield self._rearranged
        yield lambda: self._whole(self._pairs())
        yield lambda: list(self.dialects().values()) if self._evidence.amount >= EVIDENCE_FOR_A_GUESS else []
        yield lambda: self._singles(Stage.LAST)
        yield self._of_one_tensor

    @staticmethod
    def _first_of(steps: Iterable[Callable[[], list[Fit]]]) -> list[Fit]:
        return next(filter(None, (step() for step in steps)), [])

    def _is_wanted(self, *words: str | None) -> bool:
        return self._only is None or any(word and word in wanted for word in words for wanted in self._only)

    def _changes(self, stage: Stage) -> Iterator[Change]:
        for cause in CAUSES:
            is_costly = cause.stage >= Stage.TRACED
            if cause.stage <= stage and (not is_costly or self._is_wanted(*cause.names)):
                if cause not in self._proposed:
                    self._proposed[cause] = [
                        replace(c, stage=max(c.stage, cause.stage)) for c in cause.propose(self._evidence)
                    ]
                yield from (c for c in self._proposed[cause] if c.stage == stage and self._is_wanted(c.cause, c.family))

    def _at(self, stage: Stage, extra: int = 0) -> Iterator[Change]:
        """The changes of a stage for which there is enough evidence, with `extra` to spare."""
        for change in self._changes(stage):
            is_possible = not change.moves_windows or self._evidence.may_be_other_windows
            if is_possible and change.evidence_needed + extra <= self._evidence.amount:
                yield change

    def _singles(self, stage: Stage) -> list[Fit]:
        return self._whole([change] for change in self._at(stage))

    def _pairs(self) -> Iterator[tuple[Change, Change]]:
        """Both are options, or one of the two is a rule or an option that needs no evidence."""
        changes = [change for change in self._at(Stage.LISTED, _FOR_A_PAIR) if not change.check]
        if all(failure.wrong is not None for failure in self._evidence.failures.values()):
            # With the right shape, the trace finds other windows better than guesses do.
            changes = [change for change in changes if not (change.moves_windows and change.evidence_needed)]
        idle = set(filter(self._tester.is_idle, changes))
        for pair in itertools.combinations(changes, 2):
            needed = _FOR_A_PAIR + pair[0].evidence_needed + pair[1].evidence_needed
            has_plain = any(change.options and not change.evidence_needed for change in pair)
            is_listed = has_plain or all(change.options for change in pair)
            matters = all(one not in idle or _may_wake(other, one) for one, other in (pair, pair[::-1]))
            if is_listed and matters and needed <= self._evidence.amount and not pair[0].touches & pair[1].touches:
                yield pair

    def _whole(self, groups: Iterable[Iterable[Change]]) -> list[Fit]:
        fits: dict[object, Fit] = {}
        limit = self._tester.screened + _STEP_TAPS
        for hypothesis in (hypothesis for group in groups for hypothesis in self._tester.hypotheses(tuple(group))):
            if self._tester.screened > limit and (len(hypothesis.changes) > 1 or hypothesis.is_a_guess):
                continue
            earlier = fits.get(hypothesis.family)
            if (earlier and earlier.names == self._results) or not self._tester.holds(hypothesis, self._faulty):
                continue
            fit = Fit(hypothesis, self._results, hypothesis.explanation)
            if not self._tester.holds(hypothesis, self._results):  # such as a divisor that only backward gets wrong
                fit = _qualified(replace(fit, names=self._faulty), f"in {' and '.join(self._faulty)} only")
            if (earlier is None or fit.names == self._results) and self._accept(fit):
                fits[hypothesis.family] = fit
        return self._ranked(fits.values())

    def _ranked(self, fits: Iterable[Fit]) -> list[Fit]:
        """Those of the highest priority, without repeats."""
        distinct: dict[object, Fit] = {}
        for fit in fits:
            each = fit.hypothesis
            distinct.setdefault((each.plan, each.model, each.reread, each.check), fit)
        highest = max((fit.hypothesis.priority for fit in distinct.values()), default=None)
        found = [fit for fit in distinct.values() if fit.hypothesis.priority == highest]
        return found[:1] if highest == Priority.FALLBACK else sorted(found, key=lambda fit: fit.names != self._results)

    def _partly(self, changes: Iterable[Change]) -> list[Fit]:
        """The likeliest cause that gives all of some channels, samples or rows, while the others are right."""
        evidence, fits = self._evidence, dict[object, Fit]()
        if any(failure.wrong is None for failure in evidence.failures.values()):
            return []
        wrong = min(map(evidence.wrong, self._failing))
        for change in changes:
            if change.edit_plan or (change.check and not change.check.may_hold_partly):
                continue
            if wrong < _fewest_for_a_part(change, evidence):
                continue
            for hypothesis in self._tester.hypotheses([change]):
                if hypothesis.family not in fits and (place := self._part(hypothesis)):
                    fit = _qualified(
                        Fit(hypothesis, self._failing, Explanation(change.cause, change.summary, None), True), place
                    )
                    if self._accept(fit):
                        fits[hypothesis.family] = fit
        return self._ranked(fits.values())[:1]

    def _part(self, hypothesis: Hypothesis) -> str | None:
        if not all(self._tester.holds_where_wrong(hypothesis, name) for name in self._failing):
            return None
        places = [
            _apart(
                location.by_axes(self._evidence.plan, name, self._evidence.marks(name)),
                self._tester.misfits(hypothesis, name),
            )
            for name in self._failing
        ]
        return places[0] if all(places) else None

    def _rearranged(self) -> list[Fit]:
        """An arrangement, and whatever then explains the values."""
        evidence = self._evidence
        if any(failure.wrong is not None for failure in evidence.failures.values()):
            return []
        for change in arrangements.rearranged.propose(evidence):
            (hypothesis,) = self._tester.hypotheses([change])
            judges = [self._tester.judge_for(hypothesis, name) for name in self._failing]
            if not (all(judges) and judges[0]):
                continue
            compared = {name: compare_tensor(judges[0], evidence.plan, name) for name in self._failing}
            if failures := {name: found for name, found in compared.items() if found.mismatch}:
                inner = Explainer(replace(evidence, judge=judges[0], failures=failures), self._only)
                fits = self._first_of(itertools.islice(inner._simple_steps(), 3))
                if joined := [_joined(fit, change) for fit in fits if not fit.hypothesis.check]:
                    return list(filter(self._accept, joined))
        return []

    def _of_one_tensor(self) -> list[Fit]:
        """Where several tensors are wrong in ways that no one cause gives, the first is explained alone."""
        evidence, name = self._evidence, self._evidence.first_failing
        if len(self._failing) < 2:
            return []
        judge = replace(evidence.judge, results={name: evidence.judge.results[name]})
        inner = Explainer(
            replace(evidence, judge=judge, failures={name: evidence.failures[name]}), self._only, self._accept
        )
        fits = self._first_of([*inner._simple_steps(), lambda: inner._singles(Stage.LAST)])
        return [_qualified(fit, f"as far as {name} goes") for fit in fits]


def _fewest_for_a_part(change: Change, evidence: Evidence) -> float:
    """How many wrong elements it takes. Other windows or another operation can give some places any one constant."""
    if change.moves_windows or change.reread or "kind" in change.options:
        return 4 if evidence.constant(evidence.first_failing) is None else math.inf
    if change.model or change.evidence_needed:
        return 4
    return 1 if evidence.amount >= 1 and not change.check else 2


def _qualified(fit: Fit, words: str) -> Fit:
    """No flags express a cause that holds for only a part of the result."""
    return replace(fit, explanation=Explanation(fit.explanation.cause, f"{fit.explanation.summary}, {words}", None))


def _joined(fit: Fit, arrangement: Change) -> Fit:
    found, hypothesis = fit.explanation, replace(fit.hypothesis, changes=(*fit.hypothesis.changes, arrangement))
    both = Explanation(f"{found.cause} + {arrangement.cause}", f"{found.summary}, and {arrangement.summary}", None)
    return replace(fit, hypothesis=hypothesis, explanation=both)


def _may_wake(change: Change, idle: Change) -> bool:
    """Whether a rule or ceil mode that does nothing alone may matter after a change of the windows or of the kind."""
    is_far_reaching = change.moves_windows or bool(change.touches & {"ceil_mode", "last-window", "kind", "edit_plan"})
    return is_far_reaching and _is_convention(idle)


def _is_convention(change: Change) -> bool:
    """Frameworks differ in these, so two of them are likelier than a number that was solved for."""
    return bool(change.options) and change.options.keys() <= {"rules", "ceil_mode"}


def _apart(wrong: Array, misfits: Array) -> str | None:
    """Where `wrong` lies, if a division along one axis, or of the plane, keeps it apart from `misfits`.

    Few elements fall into different channels by accident, so scattered places need many, or a whole run at one end.
    """
    counts = [min(int(np.count_nonzero(marks)), 32) for marks in (wrong, misfits)]
    if not all(counts):
        return None
    for noun, hit, missed in zip(location.AXES, location.profiles(wrong), location.profiles(misfits), strict=True):
        if not (hit & missed).any():
            is_one_run = np.count_nonzero(np.diff(hit[hit | missed])) == 1
            places = [min(int(marked.sum()), 32) for marked in (hit, missed)]
            is_dense = np.count_nonzero(wrong) >= 4 * hit.sum()
            if (
                is_one_run
                or is_dense
                or math.comb(sum(counts), counts[0]) >= _BY_CHANCE * math.comb(sum(places), places[0])
            ):
                return location.places(noun, hit) or f"only in some {noun}s"
    in_plane = wrong.any(axis=(0, 1)) & misfits.any(axis=(0, 1))
    if not in_plane.any() and np.count_nonzero(wrong) >= 2 * np.count_nonzero(wrong.any(axis=(0, 1))) + 2:
        return ", ".join(location.describe(wrong)) or "only in some places of the plane"
    return None
