"""The verdict on someone's result, with its explanations."""

import math
from collections.abc import Mapping
from dataclasses import replace

from poolcli.compute.engine import fitted_indices
from poolcli.core import dtypes
from poolcli.core.dtypes import Shape
from poolcli.core.plan import Plan
from poolcli.core.spelling import option
from poolcli.errors import PoolError
from poolcli.explaining.arrangements import misarranged
from poolcli.explaining.report import Report
from poolcli.explaining.search import Explainer, plan_for
from poolcli.judging.judge import Judge
from poolcli.judging.mismatch import examine
from poolcli.pool import Pool
from poolcli.tensors.blocks import Source


def verdict(judge: Judge, op: Pool, *, explain: bool = True) -> Report:
    if not judge.claims:
        raise PoolError(
            f"there is nothing to check; give {option('y')}, {option('indices')}, or {option('dy')} with {option('dx')}"
        )
    plan = plan_for(judge, op)
    if 0 in plan.output_shape:
        raise PoolError("the input is empty, so there is nothing to compare; check a tensor with elements")
    judge = _validated(judge, plan)
    compared = {name: math.prod(claim.shape) for name, claim in judge.claims.items()}
    examined = {name: examine(judge, plan, name) for name in judge.claims}
    mismatches = [mismatch for mismatch, _ in examined.values() if mismatch]
    report = Report(compared, {name: loose for name, (_, loose) in examined.items() if loose}, mismatches, [], [], [])
    if not mismatches or not explain:
        return report
    explainer = Explainer(judge, op, plan, mismatches)
    explanations, hints = explainer.explanations(), []
    if not explanations and any(mismatch.worst is None for mismatch in mismatches):
        explanations = misarranged(judge, plan, [mismatch.tensor for mismatch in mismatches])
        hints = [] if explanations else explainer.shape_hints()
    if [*judge.claims] == ["dx"] and not (explanations or hints):
        judge.gradient.checked(plan)  # a dy of a shape that nothing accounts for is bad input
    return replace(report, explanations=explanations, dialects=explainer.dialects(), shape_hints=hints)


def _validated(judge: Judge, plan: Plan) -> Judge:
    claims, gradient, dtype = dict(judge.claims), judge.gradient, judge.x.dtype
    if "indices" in claims:
        claims["indices"] = fitted_indices(claims["indices"], claims["indices"].shape)
    for name, claim in claims.items():
        # A wider copy of a selected cell, such as a decimal literal, stands for the nearest value of the dtype.
        if name != "indices" and dtypes.is_float(dtype) and claim.dtype.itemsize > dtype.itemsize:
            claims[name] = replace(claim, dtype=dtype)
    if "dx" not in claims:
        if gradient.dy or gradient.loss:
            raise PoolError(f"there is a gradient to send back, but none to check; add {option('dx')}")
    elif gradient.dy and not gradient.loss and _dy_is_on_trial(gradient.dy.shape, claims, plan):
        gradient = replace(gradient, dy=replace(gradient.dy, dtype=dtype))
    else:
        gradient = gradient.checked(plan)
    return replace(judge, claims=claims, gradient=gradient)


def _dy_is_on_trial(shape: Shape, claims: Mapping[str, Source], plan: Plan) -> bool:
    """A program with a wrong output shape takes its dy in that shape too, which is then the finding."""
    return shape != plan.output_shape and (shape == claims["y"].shape if "y" in claims else len(claims) == 1)
