"""Explains a live subject's failure, with evidence that is made for the purpose.

A small case fits many causes by chance: -0.5 for -1 is a divisor of 2, a factor, a clamp and a start value. So the
subject is run on fresh data under the same windows, and a cause counts only if it gives all those results too. Where
one run says too little, the runs are stacked into one batch and read together. Other failures of the same fault, which
have other windows, then decide between the causes that are left.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.core import dtypes, subnormals
from poolcli.explaining.causes.cause import Stage
from poolcli.explaining.causes.memory import poison_value
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.report import Explanation, Report
from poolcli.explaining.search import Explainer, Fit
from poolcli.explaining.verdict import explained
from poolcli.fuzzing.measure import measured
from poolcli.fuzzing.outcome import Outcome, judged
from poolcli.generation import data
from poolcli.subjects.subject import Answer
from poolcli.tensors.blocks import Source

_LARGE = 2**22  # cells and taps, from which one fresh case must do
_STACKED_WORK = 2**16  # of a case whose runs are read together
_WITNESSES = 3
_MISREAD_VIEW = Explanation("input-strides", "x is read rightly only if it is contiguous, and this is a view", None)


@subnormals.kept()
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
    report, evidence = failure.report, failure.evidence
    assert report is not None and evidence is not None
    if not evidence.failures:
        return report
    alone = failure
    if failure.case.earlier or failure.case.interposed:
        alone = run(replace(failure.case, earlier=(), interposed=None))
        if not _is_wrong(alone):
            return explained(report, evidence, [], [])
    if alone.case.placement.poison != "finite":  # NaN could also come from the arithmetic
        again = _placed(alone, run, poison="finite")
        if again.kind == "passed":
            return explained(report, evidence, _fits(alone, {"not-cleared"}), [])
        alone = again if _is_wrong(again) else alone
    if alone.case.placement.view != "dense" and _placed(alone, run, view="dense").kind == "passed":
        report = explained(report, evidence, [], [])
        return replace(report, explanations=[*report.explanations, _MISREAD_VIEW], clues=[])
    runs = [alone, *_fresh_runs(alone, run, deadline)]
    others = [each for each in witnesses if each.case is not failure.case and _is_wrong(each)][:_WITNESSES]
    explainers = [Explainer(each.evidence) for each in runs if each.evidence]

    def is_upheld(fit: Fit) -> bool:
        return all(explainer.upholds(fit) for explainer in explainers)

    fits = _best_supported(_confirmed(runs, is_upheld, deadline), alone, is_upheld, others)
    dialects = [*Explainer(evidence, accept=is_upheld).dialects()] if fits else []
    for witness in (each.evidence for each in others if each.evidence):
        dialects = [name for name in dialects if name in Explainer(witness, [f"dialect={name}"]).dialects()]
    report = explained(report, evidence, fits, dialects)
    return report if fits else replace(report, trace=measured(report.trace, alone.case, run, deadline))


@subnormals.kept()
def explains(failure: Outcome, causes: Iterable[str]) -> set[str]:
    """Which of these reported causes give a failure, whatever its windows. The subject is not run."""
    wanted = set(causes)
    own = {each.cause for each in failure.report.explanations} if failure.report is not None else set()
    if failure.case.placement.view != "dense" and _is_wrong(failure):  # only another run could tell
        own.add(_MISREAD_VIEW.cause)
    return wanted & (own | {fit.explanation.cause for fit in _fits(failure, wanted - own)})


def _fits(failure: Outcome, only: set[str]) -> list[Fit]:
    evidence = failure.evidence
    return Explainer(evidence, only).fits() if evidence and evidence.failures and only else []


def _is_wrong(outcome: Outcome) -> bool:
    return bool(outcome.evidence and outcome.evidence.failures)


def _placed(failure: Outcome, run: Callable[[Case], Outcome], **changes: Any) -> Outcome:
    return run(replace(failure.case, placement=replace(failure.case.placement, **changes)))


def _fresh_runs(failure: Outcome, run: Callable[[Case], Outcome], deadline: float) -> Iterator[Outcome]:
    needed = 1 if failure.case.work > _LARGE else 2
    for number, variant in enumerate(_variants(failure)):
        if number >= needed and (needed == 1 or time.monotonic() > deadline):
            return
        if (outcome := run(variant)).evidence:
            yield outcome


def _variants(failure: Outcome) -> Iterator[Case]:
    """Data that is not finite could add a second fault, so it comes only to a case that has some."""
    case, evidence = failure.case, failure.evidence
    plan, rng = case.plan, np.random.default_rng(case.x.size)
    if evidence and plan.element.is_float:
        yield from _near_the_poison(case, evidence, rng)
    usual = data.patterns_for(plan.kind, plan.element.is_float, finite=True)
    own = [] if case.pattern == "given" else [case.pattern, case.pattern]
    for pattern in ["plain", *own, *(each for each in usual if each not in ("huge", "tiny")), "plain", "plain"]:
        yield replace(case, x=data.draw_x(rng, plan, pattern), dy=None if case.dy is None else data.draw_dy(rng, plan))


def _near_the_poison(case: Case, evidence: Evidence, rng: np.random.Generator) -> Iterator[Case]:
    """Only values as large as the poison show whether they are pooled with it or never written."""
    name, plan = evidence.first_failing, case.plan
    poison = poison_value(evidence, name)
    if poison is None or not np.isfinite(poison) or poison not in evidence.values(name):
        return
    if name == "dx":
        yield replace(case, dy=dtypes.convert(rng.uniform(1, 2, plan.output_shape) * (poison / 128), case.x.dtype))
    elif name == "y" and plan.kind != "lp":
        scale = poison if plan.selects else poison / 32 / plan.taps
        yield replace(case, x=dtypes.convert(rng.uniform(1.01, 1.06, plan.input_shape) * scale, case.x.dtype))


def _confirmed(runs: list[Outcome], is_upheld: Callable[[Fit], bool], deadline: float) -> list[Fit]:
    """A cause that gives a rule is preferred to one that only says what happened, wherever it is read off."""
    vague: list[Fit] = []
    for evidence in _readings(runs):
        is_stacked = evidence.plan.input_shape != runs[0].case.plan.input_shape  # its places are not the failure's
        fits = [fit for fit in Explainer(evidence, accept=is_upheld).fits() if not (is_stacked and fit.partly)]
        if fits and not _is_vague(fits[0]):
            return fits
        vague = vague or fits
        if time.monotonic() > deadline:
            break
    return vague


def _is_vague(fit: Fit) -> bool:
    return fit.hypothesis.changes[0].stage == Stage.LAST


def _readings(runs: list[Outcome]) -> Iterator[Evidence]:
    """The failure itself; then all runs as one batch, or else the fresh run that says most."""
    wrong = [each.evidence for each in runs if each.evidence and each.evidence.failures]
    yield wrong[0]
    if len(wrong) > 1:
        yield _stacked(runs) or max(wrong[1:], key=lambda evidence: evidence.amount)


def _stacked(runs: list[Outcome]) -> Evidence | None:
    """Only single samples are stacked, since a fault may depend on a sample's place in its batch."""
    first, evidence = runs[0], runs[0].evidence
    assert evidence is not None
    if first.case.work > _STACKED_WORK or first.case.plan.leading[:1] != (1,) or "indices" in evidence.failures:
        return None
    names = [name for name in first.tensors if name != "indices"]
    runs = [
        each
        for each in runs
        if all(n in each.tensors and each.tensors[n].shape == first.tensors[n].shape for n in names)
    ]
    if not all(first.tensors[name].shape[:1] == (1,) for name in names):
        return None
    x = np.concatenate([each.case.x for each in runs])
    dy = None if first.case.dy is None else np.concatenate([each.case.dy for each in runs if each.case.dy is not None])
    tensors = {name: Source.of(np.concatenate([each.tensors[name].whole() for each in runs]), name) for name in names}
    found = judged(Case(first.case.op, x, dy), Answer(tensors), evidence.judge.tolerance).evidence
    return replace(found, poison=evidence.poison) if found and found.failures else None


def _best_supported(
    fits: list[Fit], failure: Outcome, is_upheld: Callable[[Fit], bool], witnesses: list[Outcome]
) -> list[Fit]:
    """Of the causes that these windows cannot tell apart, those that give most of the other failures."""
    evidence = failure.evidence
    if not (fits and witnesses and evidence):
        return fits
    scores = [sum(bool(explains(other, [fit.explanation.cause])) for other in witnesses) for fit in fits]
    if max(scores):
        return [fit for fit, score in zip(fits, scores, strict=True) if score == max(scores)]
    family = fits[0].hypothesis.family
    if kin := [each for other in witnesses for each in _fits(other, set(family)) if each.hypothesis.family == family]:
        return [_varying(fits[0], kin[0])] if family == ("scaled",) else fits
    rivals = Explainer(witnesses[0].evidence or evidence).fits()
    families = {name for rival in rivals if not _is_vague(rival) for name in rival.hypothesis.family}
    # A window of one cell is the same under every kind, so a cause that no other failure bears out may be chance.
    unsupported = fits if len(witnesses) < _WITNESSES else []
    return (Explainer(evidence, families, is_upheld).fits() if families else []) or unsupported


def _varying(fit: Fit, other: Fit) -> Fit:
    summary = (
        f"{fit.explanation.summary}, by a factor that changes with the window: another gives {other.explanation.cause}"
    )
    return replace(fit, explanation=Explanation("other-weights", summary, None))
