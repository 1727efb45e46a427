"""Tries a cause on cases that it was not read off, since a small case fits many by chance."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.explaining.report import Report
from poolcli.explaining.search import Explainer, Fit
from poolcli.explaining.verdict import explained
from poolcli.fuzzing.outcome import Outcome
from poolcli.generation import data

_READINGS = 3  # failures with the same windows that causes are read off
_LARGE = 2**22  # cells and taps, from which one fresh case must do


@dataclass(frozen=True)
class Confirmer:
    space: object
    run: Callable[[Case], Outcome]
    deadline: float  # past it, no more is tried than a confirmation needs

    def causes(self, failure: Outcome) -> list[Fit]:
        """Those that give this failure, and also what the subject gives on fresh data under the same windows."""
        if failure.evidence is None:
            return []
        fresh = self._fresh(failure.case)
        sources = [outcome for outcome in (failure, *fresh) if outcome.kind == "wrong" and outcome.evidence]
        for source in sources[: 1 if time.monotonic() > self.deadline else _READINGS]:
            assert source.evidence is not None
            if fits := _upheld(Explainer(source.evidence).fits(), [failure, *fresh]):
                return fits
        return []

    def dialects(self, failure: Outcome, others: Iterable[Outcome]) -> list[Fit]:
        if failure.evidence is None:
            return []
        fits = _upheld(Explainer(failure.evidence).dialects(), self._fresh(failure.case))
        witnesses = [other.evidence for other in others if other.evidence]
        return [f for f in fits if all(Explainer(each, [f.explanation.cause]).dialects() for each in witnesses)]

    def _fresh(self, case: Case) -> list[Outcome]:
        outcomes: list[Outcome] = []
        for variant in itertools.islice(self._variants(case), 1 if case.work > _LARGE else None):
            if len(outcomes) >= 2 and time.monotonic() > self.deadline:
                break
            outcomes.append(self.run(variant))
        return [outcome for outcome in outcomes if outcome.evidence]

    def _variants(self, case: Case) -> Iterator[Case]:
        """Data that is not finite could add a second fault, so it comes only to a case that has some."""
        plan, rng = case.plan, np.random.default_rng(case.x.size)
        patterns = [
            pattern
            for pattern in data.patterns_for(plan.kind, plan.element.is_float, finite=True)
            if pattern not in ("huge", "tiny")
        ]
        for pattern in ["plain", *[case.pattern] * 2 * (case.pattern != "given"), *patterns]:
            dy = None if case.dy is None else data.draw_dy(rng, plan)
            yield replace(case, x=data.draw_x(rng, plan, pattern), dy=dy)


def explain_live(
    failure: Outcome, run: Callable[[Case], Outcome], witnesses: Sequence[Outcome], deadline: float
) -> Report:
    """The full report on a wrong result, with only the causes that the subject bears out on other data.

    Args:
        failure: An outcome whose kind is "wrong", shrunk or not.
        run: Runs the subject on a case, and judges what it gives.
        witnesses: Other failures that are taken for the same fault. They decide between causes that fit equally.
        deadline: The `time.monotonic()` past which only the runs that a confirmation needs are made.
    """
    assert failure.report is not None and failure.evidence is not None
    confirmer = Confirmer(None, run, deadline)
    fits = best_supported(confirmer.causes(failure), witnesses)
    return explained(failure.report, failure.evidence, fits, confirmer.dialects(failure, witnesses) if fits else [])


def explains(failure: Outcome, causes: Iterable[str]) -> set[str]:
    """Which of these causes give a failure, whatever its windows."""
    wanted = set(causes)
    fits = Explainer(failure.evidence, wanted).fits() if failure.evidence and wanted else []
    return wanted & {fit.explanation.cause for fit in fits}


def best_supported(fits: list[Fit], others: Iterable[Outcome]) -> list[Fit]:
    """Of causes that these windows cannot tell apart, those that give most of the other failures."""
    witnesses = list(others) if len(fits) > 1 else []
    scores = [sum(bool(explains(other, [fit.explanation.cause])) for other in witnesses) for fit in fits]
    return [fit for fit, score in zip(fits, scores, strict=True) if score == max(scores)]


def _upheld(fits: list[Fit], outcomes: list[Outcome]) -> list[Fit]:
    explainers = [Explainer(outcome.evidence) for outcome in outcomes if outcome.evidence]
    return [fit for fit in fits if all(explainer.upholds(fit) for explainer in explainers)]
