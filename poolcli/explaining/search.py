"""Searches for the smallest change to the request that reproduces someone's tensors.

Every cause proposes changes, and they are tried in stages, from the likeliest to those that say least. The first stage
in which anything fits gives the answer. An average with padding that is wrong only on the border is settled by the
first, where `divisor=real` fits; `divisor=real + ceil-mode` is never tried. The more changes there are of a sort, the
more evidence one of them needs, so that a result with one wrong zero does not get whichever fits by accident.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.dialects import DIALECTS
from poolcli.explaining.causes import CAUSES, arrangements
from poolcli.explaining.causes.cause import FOR_A_GUESS, Change, Evidence, Stage
from poolcli.explaining.hypotheses import Hypothesis, HypothesisTester
from poolcli.explaining.report import Explanation
from poolcli.judging import location
from poolcli.judging.comparing import compare_tensor

_FOR_A_PAIR = 3  # the evidence that a pair needs, beyond that of its two changes
_STAGE_TAPS = 2**22  # after which a stage leaves out its guesses and pairs
_SHOWN_HINTS = 6


@dataclass(frozen=True)
class Fit:
    """A hypothesis that gives the tensors in `names`: all of each, unless `partly`."""

    hypothesis: Hypothesis
    names: tuple[str, ...]
    explanation: Explanation
    partly: bool = False


class Explainer:
    def __init__(self, evidence: Evidence, only: Iterable[str] | None = None) -> None:
        """`only` limits the search to the changes that these reported causes mention."""
        self._evidence, self._tester = evidence, HypothesisTester(evidence)
        self._results, self._failing = tuple(evidence.judge.results), tuple(evidence.failures)
        passes = {name == "dx" for name in self._failing}  # outputs and indices come from one search
        self._faulty = tuple(name for name in self._results if (name == "dx") in passes)
        self._only = None if only is None else tuple(only)

    @cached_property
    def _changes(self) -> list[Change]:
        proposed = (change for cause in CAUSES for change in cause.propose(self._evidence))
        return [change for change in proposed if self._is_wanted(change)]

    def _is_wanted(self, change: Change) -> bool:
        return self._only is None or any(change.cause in wanted for wanted in self._only)

    def fits(self) -> list[Fit]:
        """Those of the first stage that has any."""
        return next(filter(None, (stage() for stage in self._stages())), [])

    def dialects(self) -> list[Fit]:
        changes = (Change(f"dialect={name}", f"this is what {name} gives", {"dialect": name}) for name in DIALECTS)
        named = (change for change in changes if self._is_wanted(change))
        hypotheses = (hypothesis for change in named for hypothesis in self._tester.hypotheses([change]))
        return [Fit(t, self._results, t.explanation) for t in hypotheses if self._tester.holds(t, self._results)]

    def upholds(self, fit: Fit) -> bool:
        """Whether a fit that was found on other data for the same request gives these tensors too."""
        names = [name for name in self._results if name in fit.names]
        hypotheses = self._tester.hypotheses(fit.hypothesis.changes)
        if fit.partly:
            return all(self._tester.holds_where_wrong(fit.hypothesis, name) for name in names if name in self._failing)
        return any(
            self._tester.holds(hypothesis, names) for hypothesis in hypotheses if hypothesis.plan == fit.hypothesis.plan
        )

    def shape_hints(self) -> list[Explanation]:
        """Changes that give the tensors' shapes, whatever their values."""
        changes = [change for change in self._changes if change.options]
        for groups in (([change] for change in changes), self._pairs()):
            hypotheses = (hypothesis for group in groups for hypothesis in self._tester.hypotheses(group))
            fitting = (t for t in hypotheses if all(self._tester.judge_for(t, name) for name in self._results))
            firsts = {t.family: t.explanation for t in list(fitting)[::-1] if t.explanation.flags}
            if firsts:
                return list(firsts.values())[::-1][:_SHOWN_HINTS]
        return []

    def _stages(self) -> Iterator[Callable[[], list[Fit]]]:
        yield lambda: self._whole([change] for change in self._at(Stage.LISTED))
        yield lambda: self._whole(pair for pair in self._pairs() if all(map(_is_convention, pair)))
        yield lambda: self._whole([change] for change in self._at(Stage.FITTED))
        yield lambda: self._whole([change] for change in self._at(Stage.PARTIAL)) + self._partly()
        yield self._rearranged
        yield lambda: self._whole(self._pairs())
        yield lambda: self.dialects() if self._evidence.amount >= FOR_A_GUESS else []
        yield lambda: self._whole([change] for change in self._at(Stage.LAST))

    def _at(self, stage: Stage, extra: int = 0) -> list[Change]:
        return [c for c in self._changes if c.stage == stage and c.evidence_needed + extra <= self._evidence.amount]

    def _pairs(self) -> Iterator[tuple[Change, Change]]:
        """One of the two is a plain option or rule that changes something by itself, or the shape."""
        changes = [change for change in self._at(Stage.LISTED, _FOR_A_PAIR) if change.cause != "unwritten"]
        for pair in itertools.combinations(changes, 2):
            needed = _FOR_A_PAIR + pair[0].evidence_needed + pair[1].evidence_needed
            has_plain = any(change.options and not change.evidence_needed for change in pair)
            is_listed = has_plain or all(change.options for change in pair)
            if is_listed and needed <= self._evidence.amount and not pair[0].touches & pair[1].touches:
                yield pair

    def _whole(self, groups: Iterable[Iterable[Change]]) -> list[Fit]:
        fits: dict[object, Fit] = {}
        limit = self._tester.screened + _STAGE_TAPS
        for hypothesis in (hypothesis for group in groups for hypothesis in self._tester.hypotheses(tuple(group))):
            family = hypothesis.family
            if self._tester.screened > limit and (len(hypothesis.changes) > 1 or hypothesis.is_a_guess):
                continue
            if family in fits and len(fits[family].names) == len(self._results):
                continue
            if not self._tester.holds(hypothesis, self._faulty):
                continue
            if self._tester.holds(hypothesis, self._results):
                fits[family] = Fit(hypothesis, self._results, hypothesis.explanation)
            else:  # such as a divisor that only backward gets wrong
                summary = f"{hypothesis.explanation.summary}, in {' and '.join(self._faulty)} only"
                fits.setdefault(
                    family, Fit(hypothesis, self._faulty, Explanation(hypothesis.explanation.cause, summary, None))
                )
        return self._ranked(fits.values())

    def _ranked(self, fits: Iterable[Fit]) -> list[Fit]:
        """Drops repeats, and fallbacks that are not needed. An output that is one constant may always be unwritten."""
        distinct: dict[object, Fit] = {}
        for fit in fits:
            distinct.setdefault((fit.hypothesis.plan, fit.hypothesis.model, fit.hypothesis.reread), fit)
        found = list(distinct.values())
        firm = [fit for fit in found if not any(change.is_fallback for change in fit.hypothesis.changes)] or found[:1]
        is_constant = all(len(np.unique(self._evidence.values(name))) == 1 for name in self._failing)
        firm += [fit for fit in found if fit not in firm and fit.explanation.cause == "unwritten" and is_constant]
        return sorted(firm, key=lambda fit: len(fit.names) < len(self._results))

    def _partly(self) -> list[Fit]:
        """Causes that give all of some channels, samples or rows, while the others are right."""
        failures, fits = self._evidence.failures, {}
        if any(failure.wrong is None for failure in failures.values()):
            return []
        for change in self._at(Stage.LISTED, extra=1 if sum(map(self._evidence.wrong, failures)) < 2 else 0):
            moves_windows = bool(change.options.keys() - {"rules", "kind", "divisor", "power", "clamp"})
            for hypothesis in (
                () if change.edit_plan or change.cause == "unwritten" else self._tester.hypotheses([change])
            ):
                if hypothesis.explanation.cause in fits or not all(
                    self._tester.holds_where_wrong(hypothesis, n) for n in failures
                ):
                    continue
                places = [self._part(hypothesis, name, moves_windows or bool(change.model)) for name in failures]
                if all(places):
                    explanation = Explanation(change.cause, f"{change.summary}, {places[0]}", None)
                    fits[change.cause] = Fit(hypothesis, self._failing, explanation, partly=True)
        return self._ranked(list(fits.values()))

    def _part(self, hypothesis: Hypothesis, name: str, needs_many: bool) -> str | None:
        judge, wrong = self._tester.judge_for(hypothesis, name), self._evidence.failures[name].wrong
        assert judge is not None and wrong is not None
        if self._evidence.wrong(name) < (4 if needs_many or hypothesis.changes[0].evidence_needed else 1):
            return None
        misfits = compare_tensor(judge, hypothesis.plan, name, hypothesis.model).wrong
        return None if misfits is None else _apart(wrong, misfits)

    def _rearranged(self) -> list[Fit]:
        """An arrangement, and whatever then explains the values."""
        evidence = self._evidence
        for change in arrangements.rearranged.propose(evidence):
            (hypothesis,) = self._tester.hypotheses([change])
            judges = [self._tester.judge_for(hypothesis, name) for name in self._failing]
            was_misshapen = all(evidence.failures[name].wrong is None for name in self._failing)
            if not (all(judges) and was_misshapen and judges[0]):
                continue
            examined = {name: compare_tensor(judges[0], evidence.plan, name) for name in self._failing}
            failures = {name: found for name, found in examined.items() if found.mismatch}
            inner = Explainer(replace(evidence, judge=judges[0], failures=failures), self._only)
            if fits := next(filter(None, (stage() for stage in itertools.islice(inner._stages(), 3))), None):
                return [self._joined(fit, change) for fit in fits]
        return []

    def _joined(self, fit: Fit, arrangement: Change) -> Fit:
        found = fit.explanation
        both = Explanation(f"{found.cause} + {arrangement.cause}", f"{found.summary}, and {arrangement.summary}", None)
        return replace(
            fit, hypothesis=replace(fit.hypothesis, changes=(*fit.hypothesis.changes, arrangement)), explanation=both
        )


def _is_convention(change: Change) -> bool:
    """Frameworks differ in these, so two of them are likelier than a number that was solved for."""
    return bool(change.options) and change.options.keys() <= {"rules", "ceil_mode"}


def _apart(wrong: Array, misfits: Array) -> str | None:
    """Where `wrong` lies, if a division along one axis, or of the plane, keeps it apart from `misfits`."""
    along = zip(location.AXES, location.profiles(wrong), location.profiles(misfits), strict=True)
    for noun, hit, missed in along:
        if not (hit & missed).any():
            return location.places(noun, hit) or f"only in some {noun}s"
    in_plane = wrong.any(axis=(0, 1)) & misfits.any(axis=(0, 1))
    if not in_plane.any() and np.count_nonzero(wrong) >= 2 * np.count_nonzero(wrong.any(axis=(0, 1))) + 2:
        return ", ".join(location.describe(wrong)) or "only in some places of the plane"
    return None
