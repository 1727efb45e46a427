"""Someone's code on stored cases: fixtures, packs, and the results left in case folders."""

import math
from collections.abc import Callable
from dataclasses import replace

from poolcli.casefiles.case import Case
from poolcli.casefiles.fixtures import Fixture
from poolcli.compute.engine import Job
from poolcli.core import pieces
from poolcli.errors import PoolError
from poolcli.explaining.search import Explainer
from poolcli.explaining.verdict import explained
from poolcli.fuzzing.outcome import Outcome, judged
from poolcli.judging.tolerance import Tolerance
from poolcli.pool import edited
from poolcli.reference.backend import Reference
from poolcli.request.resolve import resolve
from poolcli.subjects.subject import Answer
from poolcli.tensors.blocks import Source


def replayed(
    fixture: Fixture, answer: Callable[[Case], Answer], backward: bool, tolerance: Tolerance
) -> Outcome | None:
    """None for a case without a tensor to run on.

    The tolerance is the one that `check` derives. The recorded values count wherever they are not the reference's.
    """
    if "x" not in fixture.fields or not fixture.fields.keys() & {"y", "indices", "dx", "resolved"}:
        return None
    with fixture.naming_errors():
        case, records = _case_of(fixture, backward and bool(fixture.fields.keys() & {"dy", "loss"}))
        if tolerance.is_derived:
            tolerance = replace(tolerance, atol=fixture.fields.get("atol"), rtol=fixture.fields.get("rtol"))
        own = judged(case, Answer(records), tolerance).report
    differing = {mismatch.tensor for mismatch in own.mismatches} if own is not None else set()
    for name in differing:
        if records[name].shape != case.expected.get(name, case.expected["y"]).shape:
            raise PoolError(
                f"{fixture.path}, line {fixture.line}: its {name} does not have its op's shape; mend the case"
            )
    return judged(case, answer(case), tolerance, {name: records[name] for name in differing})


def with_explanation(outcome: Outcome) -> Outcome:
    if outcome.kind != "wrong" or outcome.report is None or outcome.evidence is None:
        return outcome
    explainer = Explainer(outcome.evidence)
    return replace(outcome, report=explained(outcome.report, outcome.evidence, explainer.fits(), explainer.dialects()))


def _case_of(fixture: Fixture, backward: bool) -> tuple[Case, dict[str, Source]]:
    """With one batch axis and one channel axis, as subjects are promised."""
    op, x = fixture.op(), fixture.tensor("x")
    plan = resolve(op, x.shape, x.dtype)
    leading = (plan.planes,) if plan.trailing else (plan.planes // plan.planes_per_sample, plan.planes_per_sample)

    def framed(tensor: Source) -> Source:
        pooled = tensor.shape[len(plan.leading) :]
        fits = math.prod(leading) * math.prod(pooled) == tensor.array.size
        return replace(tensor, array=tensor.array.reshape(*leading, *pooled)) if fits else tensor

    dy = None
    if backward:
        job = Job(plan, Reference())
        block = fixture.gradient().checked(plan).dy_block(plan, pieces.whole(plan), lambda: job.result("y", x))
        dy = framed(Source.of(block.reshape(plan.output_shape), "dy")).whole()
    names = [name for name in ("y", "indices", "dx") if name in fixture.fields and (backward or name != "dx")]
    case = Case(edited(op, dims=len(plan.axes)), framed(x).whole(), dy, fixture.id)
    return case, {name: framed(fixture.tensor(name)) for name in names}
