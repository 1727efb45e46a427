"""Explains a live subject's failure, with evidence that is made for the purpose.

A small case fits many causes by chance: -0.5 for -1 is a divisor of 2, a factor, a clamp and a start value. So there is
one invariant: a cause is reported only if it reproduces the failure, the subject's results on fresh data under the same
windows, and every other failure of the fault that is given. The search goes on until it finds such a cause, or none.
"""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.core import dtypes, subnormals
from poolcli.core.dtypes import Array
from poolcli.explaining import bits
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.fitting import Fit
from poolcli.explaining.report import Explanation, Report
from poolcli.explaining.search import Explainer, part_bits
from poolcli.explaining.verdict import explained
from poolcli.findings.measure import measured
from poolcli.fuzzing.outcome import Outcome, judged
from poolcli.generation import data
from poolcli.subjects.subject import POISON_BYTES, Answer
from poolcli.tensors.blocks import Source

Run = Callable[[Case], Outcome]

_LEAST_RUNS, _MOST_RUNS = 4, 32  # on fresh data
_ENOUGH_WORK = 2**16  # cells and taps, in all of them together
_MISREAD_VIEW = Explanation("input-strides", "the result is right if x is contiguous, and wrong for this view", None)


@subnormals.kept()
def explain_live(failure: Outcome, run: Run, witnesses: Sequence[Outcome], deadline: float) -> Report:
    """The full report on a wrong result, with only the causes that reproduce all that is known of its fault.

    Args:
        failure: An outcome whose kind is "wrong", shrunk or not.
        run: Runs the subject on a case, and judges what it gives.
        witnesses: Other failures of the same fault. A cause must reproduce each one that has a wrong tensor.
        deadline: The `time.monotonic()` past which only the fewest fresh runs are made.
    """
    report, evidence = failure.report, failure.evidence
    assert report is not None and evidence is not None
    if not evidence.failures:
        return report
    others = [each for each in witnesses if each.case is not failure.case and _is_wrong(each)]
    if failure.case.earlier or failure.case.interposed:
        failure = run(replace(failure.case, earlier=(), interposed=None))
        if not _is_wrong(failure):
            return explained(report, evidence, [], [])
    if all(_needs_its_view(each.case, run) for each in (failure, *others)):
        return explained(report, evidence, [_MISREAD_VIEW], [])

    @cache
    def with_fresh_runs(number: int) -> Explainer:
        return _explainer(others[number], run, deadline)

    def confirmed(fit: Fit) -> Fit | None:
        cause, like, is_partial = fit.explanation.cause, fit.hypothesis.changes, False
        for number, witness in enumerate(alone):
            found = witness.fit_of(cause, like)
            if found is None and not fit.explanation.predicts:  # its data may say too little to solve for numbers
                found = with_fresh_runs(number).fit_of(cause, like)
            if found is None:
                return None
            is_partial |= found.is_partial
        if is_partial and not fit.is_partial:
            noted = fit.noting(", though in other failures only in some places", part_bits(like))
            return replace(noted, explanation=replace(noted.explanation, flags=fit.explanation.flags))
        return fit

    alone = [Explainer([each.evidence]) for each in others if each.evidence]
    explainer = _explainer(failure, run, deadline, others)
    causes, dialects = [fit.explanation for fit in explainer.fits(confirmed)], explainer.dialects()
    for witness in alone:
        dialects = witness.dialects(dialects)
    report = explained(report, evidence, causes, dialects)
    return report if causes else replace(report, trace=measured(report.trace, failure.case, run, deadline))


@subnormals.kept()
def explains(failure: Outcome, causes: Iterable[str]) -> set[str]:
    """Which of these reported causes reproduce a failure, whatever its windows. The subject is not run.

    A cause must give every wrong element. It may spoil right ones only where these lie apart, as in other channels.
    """
    wanted = set(causes)
    found = {each.cause for each in failure.report.explanations} if failure.report is not None else set()
    if failure.evidence is None or not failure.evidence.failures:
        return wanted & found
    if failure.case.placement.view != "dense":  # only another run could tell
        found.add(_MISREAD_VIEW.cause)
    explainer = Explainer([failure.evidence])
    for cause in wanted - found:
        fit = explainer.fit_of(cause)
        # Padding of zeros looks like a start from 0 on the border, so a simple cause that holds everywhere comes first.
        if fit and not (fit.is_partial and explainer.fits(_if_strict, most=bits.GUESSED - 1)):
            found.add(cause)
    return wanted & found


def _if_strict(fit: Fit) -> Fit | None:
    return fit if fit.explanation.predicts and not fit.is_partial else None


def _is_wrong(outcome: Outcome) -> bool:
    return bool(outcome.evidence and outcome.evidence.failures)


def _needs_its_view(case: Case, run: Run) -> bool:
    dense = replace(case, placement=replace(case.placement, view="dense"))
    return case.placement.view != "dense" and run(dense).kind == "passed"


def _explainer(failure: Outcome, run: Run, deadline: float, witnesses: Sequence[Outcome] = ()) -> Explainer:
    """For a failure and its fresh runs. Changes are read off it, off all runs together, and off the richest."""
    assert failure.evidence is not None
    outcomes = [failure]
    for case in _variants(failure.case, failure.evidence):
        is_enough = len(outcomes) * case.work > _ENOUGH_WORK or time.monotonic() > deadline
        if len(outcomes) > (_LEAST_RUNS if is_enough else _MOST_RUNS):
            break
        if (outcome := run(case)).evidence:
            outcomes.append(outcome)
    runs = [each.evidence for each in outcomes if each.evidence]
    richest = max(runs, key=lambda each: sum(map(each.distinct, each.failures)))
    readings = [runs[0], *filter(None, [_stacked(outcomes)]), *([richest] if richest is not runs[0] else [])]
    return Explainer(runs, readings, [each.evidence for each in witnesses if each.evidence])


def _variants(case: Case, evidence: Evidence) -> Iterator[Case]:
    """The same windows on data that could refute a cause, the most telling first.

    Data that is not finite, or is extreme, could add a second fault. So it comes only to a case that has some.
    """
    plan, name, rng = case.plan, evidence.first_failing, np.random.default_rng(case.x.size)
    case = replace(case, earlier=(), interposed=None, plane_groups=None)
    finite_poison = replace(case, placement=replace(case.placement, poison="finite"))

    def on(x: Array) -> Case:
        return replace(finite_poison, x=x, dy=None if case.dy is None else data.draw_dy(rng, plan))

    if evidence.poison == POISON_BYTES["nan"]:  # what is never written follows the poison
        yield finite_poison
    elif evidence.poison is not None and evidence.constant(name) == evidence.held(name):
        yield replace(case, placement=replace(case.placement, poison="nan"))
    yield from _beyond_the_constant(finite_poison, evidence, rng)
    usual = [each for each in data.patterns_for(plan.kind, plan.element.is_float, True) if each not in ("huge", "tiny")]
    for pattern in (usual * _MOST_RUNS)[:_MOST_RUNS]:
        yield on(data.draw_x(rng, plan, pattern))
        yield on(
            rng.permutation(case.x.reshape(-1)).reshape(case.x.shape)
        )  # keeps the ties or NaN that the fault needs
        if case.pattern != "given":
            yield on(data.draw_x(rng, plan, case.pattern))


def _beyond_the_constant(case: Case, evidence: Evidence, rng: np.random.Generator) -> Iterator[Case]:
    """Only data as large as a constant shows whether it is pooled with the constant, or replaced by it."""
    name, plan = evidence.first_failing, case.plan
    value = evidence.constant(name)
    if value is None or not plan.element.is_float or name == "indices":
        return
    if np.isnan(value) and evidence.poison is not None:
        value = replace(evidence, poison=POISON_BYTES["finite"]).held(name) or 0
    # Sums are kept clear of overflow, and still large enough to show beside the constant.
    scale = value if plan.selects and name == "y" else min(value, plan.element.largest / 32 / plan.taps, key=abs)
    if not 0 < abs(scale) < plan.element.largest / 1.06 or plan.kind == "lp":
        return
    shape = plan.output_shape if name == "dx" else plan.input_shape
    values = dtypes.convert(rng.uniform(1.01, 1.06, shape) * scale, case.x.dtype)
    yield replace(case, dy=values) if name == "dx" else replace(case, x=values)


def _stacked(runs: list[Outcome]) -> Evidence | None:
    """The runs as one batch, in which the planes that each say little can be read together."""
    first, evidence = runs[0], runs[0].evidence
    assert evidence is not None
    shapes = {name: tensor.shape for name, tensor in first.tensors.items() if name != "indices"}
    has_samples = first.case.plan.leading and all(shape[:1] == first.case.x.shape[:1] for shape in shapes.values())
    if first.case.work > _ENOUGH_WORK or not has_samples or "indices" in evidence.failures:
        return None
    runs = [each for each in runs if shapes.items() <= {name: t.shape for name, t in each.tensors.items()}.items()]
    x = np.concatenate([each.case.x for each in runs])
    dy = None if first.case.dy is None else np.concatenate([each.case.dy for each in runs if each.case.dy is not None])
    tensors = {name: Source.of(np.concatenate([each.tensors[name].whole() for each in runs]), name) for name in shapes}
    found = judged(Case(first.case.op, x, dy), Answer(tensors), evidence.judge.tolerance).evidence
    poison = None if evidence.poison is None else POISON_BYTES["finite"]
    return replace(found, poison=poison) if found and found.failures else None
