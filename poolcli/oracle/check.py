"""The verdict on someone's result, with its explanations."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from numpy.typing import ArrayLike

from poolcli import dtypes
from poolcli.dialects import DIALECTS
from poolcli.dtypes import Shape
from poolcli.engine import Gradient, fitted_indices
from poolcli.errors import PoolError
from poolcli.oracle.arrangements import misarranged
from poolcli.oracle.explain import Explainer, Explanation
from poolcli.oracle.judge import Judge, Tolerance
from poolcli.oracle.mismatch import Mismatch, examine
from poolcli.plan import Plan
from poolcli.pool import Pool, require_pool
from poolcli.tensors import Source


@dataclass(frozen=True)
class Report:
    """True if the check passed. Explanations come simplest first."""

    compared: dict[str, int]  # elements in each tensor
    loosely_judged: dict[str, int]  # elements whose rounding bound is so wide that a pass says little
    mismatches: list[Mismatch]
    explanations: list[Explanation]
    dialects: list[str]  # that would give the tensors on trial
    shape_hints: list[Explanation]  # where nothing explains the values, what gives at least the shape

    @property
    def passed(self) -> bool:
        return not self.mismatches

    def __bool__(self) -> bool:
        return self.passed


def check(
    x: ArrayLike,
    op: Pool,
    *,
    y: ArrayLike | None = None,
    dy: ArrayLike | None = None,
    dx: ArrayLike | None = None,
    indices: ArrayLike | None = None,
    any_tie: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
) -> Report:
    """Judge `y`, `indices`, or `dx` (with its `dy`) against the float64 reference, and explain a failure."""
    given = {"y": y, "indices": indices, "dx": dx}
    claims = {name: Source.of(tensor, name) for name, tensor in given.items() if tensor is not None}
    gradient = Gradient(None if dy is None else Source.of(dy, "dy"))
    return verdict(Judge(Source.of(x, "x"), claims, gradient, Tolerance(atol, rtol, any_tie)), require_pool(op))


def verdict(judge: Judge, op: Pool, *, explain: bool = True) -> Report:
    if not judge.claims:
        raise PoolError("there is nothing to check; give --y, --indices, or --dy with --dx")
    plan = judge.plan_for(op)
    if 0 in plan.output_shape:
        raise PoolError("the input is empty, so there is nothing to compare; check a tensor with elements")
    narrow_sums = DIALECTS[op.dialect].narrow_adaptive_3d and op.output_size is not None and len(plan.axes) == 3
    judge = replace(_validated(judge, plan), narrow_sums=narrow_sums)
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
        judge.gradient.checked(plan, judge.x.dtype)  # a dy of a shape that nothing accounts for is bad input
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
            raise PoolError("there is a gradient to send back, but none to check; add --dx")
    elif gradient.dy and not gradient.loss and _dy_is_on_trial(gradient.dy.shape, claims, plan):
        gradient = replace(gradient, dy=replace(gradient.dy, dtype=dtype))
    else:
        gradient = gradient.checked(plan, dtype)
    return replace(judge, claims=claims, gradient=gradient)


def _dy_is_on_trial(shape: Shape, claims: Mapping[str, Source], plan: Plan) -> bool:
    """A program with a wrong output shape takes its dy in that shape too, which is then the finding."""
    return shape != plan.output_shape and (shape == claims["y"].shape if "y" in claims else len(claims) == 1)
