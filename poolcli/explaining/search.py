"""Searches for the shortest description of what a program does that reproduces its tensors.

Every candidate has one score: the bits of its changes, and of whatever it leaves over. The cheapest is always tested
next, and the search ends once nothing that is left can beat the best fit. An average with padding that is wrong only on
the border is settled by `divisor=real` for one bit, so no strides are ever solved for. A candidate that costs more than
a list of the errors could fit by accident, and is never tried. A change that only describes the errors saves nothing on
that list, and so comes after all others.
"""

import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from poolcli.dialects import DIALECTS
from poolcli.explaining import bits
from poolcli.explaining.causes import CAUSES, arrangements, changes_named
from poolcli.explaining.causes.cause import Cause, Change, Claim
from poolcli.explaining.evidence import Evidence, listing_bits
from poolcli.explaining.fitting import Fit, fitted
from poolcli.explaining.hypotheses import Hypothesis, HypothesisTester, hypotheses
from poolcli.judging.comparing import compare_tensor

_FAILURE = bits.KNOWN + bits.RARE  # what any failure is worth, so that the usual slips are always tried
_CONVENTIONS, _PAIR = 4, 32  # to join two rules, in which frameworks differ, and any other two changes
_MOST_TAPS = 2**23  # screened, after which guesses and pairs are left out
_SHOWN_HINTS = 6


@dataclass(frozen=True)
class _Candidate:
    changes: tuple[Change, ...]
    partly: bool = False


_Priced = tuple[float, "_Candidate | Callable[[], Iterable[_Priced]]"]  # a function gives candidates that cost no less


class Explainer:
    """Finds what explains the runs of one case.

    Args:
        runs: A failure, and then any runs of the same program on other data under the same windows.
        readings: What changes are read off. By default it is the failure.
        witnesses: Failures under other windows. They suggest values, but are not tested here.
    """

    def __init__(
        self, runs: Sequence[Evidence], readings: Sequence[Evidence] = (), witnesses: Sequence[Evidence] = ()
    ) -> None:
        self._evidence, self._runs, self._testers = runs[0], runs, [HypothesisTester(run) for run in runs]
        self._readings, self._witnesses = readings or runs[:1], witnesses
        self._proposed: dict[Cause, list[Change]] = {}
        self._hypotheses: dict[tuple[Change, ...], list[Hypothesis]] = {}

    @np.errstate(all="ignore")
    def fits(self, confirmed: Callable[[Fit], Fit | None] = lambda fit: fit, most: float = math.inf) -> list[Fit]:
        """Those with the best score, if that is at most `most`. `confirmed` may refuse a fit, or add to its cost."""
        turns, best, found = itertools.count(), most, dict[object, Fit]()
        starts: list[_Priced] = [(cause.bits, partial(self._singles, cause)) for cause in CAUSES]
        starts += [(_CONVENTIONS, partial(self._pairs, True)), (_PAIR, partial(self._pairs, False))]
        queue = sorted((cost, next(turns), item) for cost, item in starts)
        while queue and queue[0][0] <= best:
            cost, _, item = heapq.heappop(queue)
            if not isinstance(item, _Candidate):
                for price, other in item():
                    heapq.heappush(queue, (price, next(turns), other))
                continue
            for fit in self._tested(item, cost):
                if cost + fit.left_over <= best and (kept := confirmed(fit)) and cost + kept.left_over <= best:
                    found = found if cost + kept.left_over == best else {}
                    best, each = cost + kept.left_over, kept.hypothesis
                    found.setdefault((each.plan, each.model, each.reread, each.check), kept)
        by_name = {fit.explanation.cause: fit for fit in reversed(found.values())}
        return [fit for fit in found.values() if fit is by_name[fit.explanation.cause]]

    @np.errstate(all="ignore")
    def fit_of(self, cause: str, like: Sequence[Change] = ()) -> Fit | None:
        """How a cause that was found on another case fits this one.

        A name can stand for a few changes, such as both default strides. Those that it was found as are in `like`.
        """
        summaries = {change.cause: change.summary for change in like if change.claim is Claim.PREDICTS}
        choices: list[list[Change | None]] = []
        for name in cause.split(" + "):
            named = (change for reading in self._readings for change in changes_named(name, reading))
            same = [change for change in named if summaries.get(name, change.summary) == change.summary]
            choices.append([*same] or [None])  # one of a pair may have nothing to change here
        groups = [tuple(filter(None, group)) for group in itertools.product(*choices) if any(group)]
        for partly, group in itertools.product((False, True), groups):
            for fit in filter(None, (fitted(each, self._testers, partly) for each in self._applied(group))):
                # Numbers that are solved for anew would fit any small case, unless it pays or fresh runs bear them out.
                solved = sum(change.bits for change in group if change.claim is Claim.FITS)
                if not solved or len(self._runs) > 1 or solved + fit.left_over <= self._worth:
                    return fit
        return None

    @np.errstate(all="ignore")
    def dialects(self, among: Iterable[str] = DIALECTS) -> list[str]:
        """Those that give all the tensors."""

        def gives(hypothesis: Hypothesis) -> bool:
            fit = fitted(hypothesis, self._testers)
            return fit is not None and fit.explanation is hypothesis.explanation

        return [name for name in among if any(map(gives, self._applied((Change(name, "", {"dialect": name}),))))]

    @np.errstate(all="ignore")
    def shape_hints(self) -> list[Hypothesis]:
        """Changes that give the tensors' shapes, whatever their values."""
        singles = [(change,) for change in self._up_to(bits.GUESSED, math.inf) if change.options]
        pairs = (pair for pair in itertools.combinations(self._up_to(bits.RARE, bits.RARE), 2) if self._may_join(*pair))
        for groups in (singles, pairs):
            firsts: dict[object, Hypothesis] = {}
            for each in (hypothesis for group in groups for hypothesis in self._applied(group)):
                judges = (self._testers[0].judge_for(each, name) for name in self._evidence.judge.results)
                if each.explanation.flags and all(judges):
                    firsts.setdefault(tuple(change.guess or change.cause for change in each.changes), each)
            if firsts:
                return list(firsts.values())[:_SHOWN_HINTS]
        return []

    @cached_property
    def _worth(self) -> float:
        """The most that a cause may cost."""
        names = {name for run in self._runs for name in run.failures}
        return _FAILURE + sum(listing_bits([r for r in self._runs if name in r.judge.results], name) for name in names)

    @cached_property
    def _worth_to_a_solver(self) -> float:
        """Other windows or strides can put a constant in any pattern, so its places are no evidence for them."""
        wrong = [(run, name) for run in self._runs for name in run.failures]
        if any(run.constant(name) is None for run, name in wrong):
            return self._worth
        return _FAILURE + sum(run.distinct(name) * run.value_bits(name) for run, name in wrong)

    @cached_property
    def _is_filled(self) -> bool:
        """Any start, padding or clamp gives a part in which no right value is ever seen, so none is tested by it."""
        return all(run.is_filled(self._evidence.first_failing) for run in self._runs)

    def _applied(self, changes: tuple[Change, ...]) -> list[Hypothesis]:
        if changes not in self._hypotheses:
            self._hypotheses[changes] = list(hypotheses(changes, self._evidence))
        return self._hypotheses[changes]

    def _tested(self, candidate: _Candidate, cost: float) -> Iterator[Fit]:
        is_one_of_many = len(candidate.changes) > 1 or candidate.changes[0].guess
        if is_one_of_many and self._testers[0].screened > _MOST_TAPS:
            return
        if candidate.partly and self._is_filled:
            return
        for hypothesis in self._applied(candidate.changes):
            fit = fitted(hypothesis, self._testers, candidate.partly)
            if fit is None or fit.is_partial != candidate.partly:
                continue
            if hypothesis.describes or cost + fit.left_over <= self._worth:
                yield fit

    def _changes(self, cause: Cause) -> list[Change]:
        """With their whole cost. Of the values that are guessed, the n-th costs the bits of n."""
        if cause not in self._proposed:
            found: list[Change] = []
            if cause.reads:
                is_guessed = cause.bits >= bits.GUESSED
                sources = (*self._readings, *(() if is_guessed else self._witnesses))
                values = dict.fromkeys(value for source in sources for value in cause.reads(source))
                for rank, value in enumerate(values, 1):
                    guess, extra = cause.names[0] if is_guessed else None, math.log2(rank)
                    changes = cause.propose(self._evidence, value)
                    found += [replace(change, bits=change.bits + extra, guess=guess) for change in changes]
            else:
                found += cause.propose(self._evidence)
                further = (change for reading in self._readings[1:] for change in cause.propose(reading))
                found += [change for change in further if change.claim is not Claim.PREDICTS]
            self._proposed[cause] = [replace(change, bits=cause.bits + change.bits) for change in found]
        return self._proposed[cause]

    def _singles(self, cause: Cause) -> Iterator[_Priced]:
        for change in self._changes(cause):
            if change.claim is Claim.DESCRIBES:
                if math.isfinite(change.bits):
                    yield self._worth + change.bits, _Candidate((change,))
                continue
            for cost, partly in ((change.bits, False), (change.bits + part_bits([change]), True)):
                if cost <= (self._worth_to_a_solver if cause.bits >= bits.GUESSED else self._worth):
                    yield cost, _Candidate((change,), partly)

    def _up_to(self, cause_bits: float, change_bits: float) -> list[Change]:
        changes = (change for cause in CAUSES if cause.bits <= cause_bits for change in self._changes(cause))
        return [change for change in changes if change.bits <= change_bits and change.claim is Claim.PREDICTS]

    def _pairs(self, of_conventions: bool) -> Iterator[_Priced]:
        pairs: Iterable[tuple[Change, Change]]
        if of_conventions:
            joint, pairs = (
                _CONVENTIONS,
                itertools.combinations(filter(_is_convention, self._up_to(bits.KNOWN, bits.KNOWN)), 2),
            )
        else:
            joint, pairs = _PAIR, self._other_pairs()
        for one, other in pairs if joint <= self._worth else ():
            if (cost := joint + one.bits + other.bits) <= self._worth and self._may_join(one, other):
                yield cost, _Candidate((one, other))

    def _other_pairs(self) -> Iterator[tuple[Change, Change]]:
        """One of the two is a usual slip. With the right shape, the trace finds other windows better than guesses."""
        evidence = self._evidence
        is_misshapen = any(failure.wrong is None for failure in evidence.failures.values())
        changes = self._up_to(bits.GUESSED if is_misshapen else bits.GUESSED - 1, math.inf)
        changes = [change for change in changes if not change.guess or change.bits <= bits.GUESSED + 1]
        for pair in itertools.combinations(changes, 2):
            if any(change.options and change.bits <= bits.KNOWN for change in pair):
                yield pair
        for arrangement in self._changes(arrangements.rearranged) if is_misshapen else ():
            # Numbers can be read off the values only once these are in their places.
            judge = arrangement.reread and arrangement.reread(evidence.quick_judge, evidence.plan)
            found = {name: compare_tensor(judge, evidence.plan, name) for name in evidence.failures} if judge else {}
            if judge and (failures := {name: each for name, each in found.items() if each.mismatch}):
                inner = Explainer([replace(evidence, judge=judge, failures=failures)])
                yield from ((change, arrangement) for change in inner._up_to(bits.GUESSED - 1, math.inf))

    def _may_join(self, one: Change, other: Change) -> bool:
        """A rule or ceil mode that does nothing alone may still matter after a change of the windows or of the kind."""
        if one.touches & other.touches or one.check or other.check:
            return False
        for change, partner in ((one, other), (other, one)):
            if all(map(self._testers[0].is_idle, self._applied((change,)))):
                reaches = partner.moves_windows or partner.touches & {"ceil_mode", "last-window", "kind", "edit_plan"}
                if not (reaches and _is_convention(change)):
                    return False
        return True


def part_bits(changes: Iterable[Change]) -> float:
    """What it adds to hold in some places only. The more choice a change has, the sooner it fits a part by chance."""
    return 2 * bits.RARE + sum(change.bits + bits.NUMBER * change.moves_windows for change in changes)


def _is_convention(change: Change) -> bool:
    return bool(change.options) and change.options.keys() <= {"rules", "ceil_mode"}
