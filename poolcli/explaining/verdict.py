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
from poolcli.explaining.causes.cause import Evidence
from poolcli.explaining.clues import clues
from poolcli.explaining.report import Report
from poolcli.explaining.search import Explainer, Fit
from poolcli.explaining.theories import plan_for
from poolcli.judging.comparing import compare_tensor
from poolcli.judging.judge import Judge
from poolcli.pool import Pool
from poolcli.tensors.blocks import Source

_DOUBTS = {
    "loose": "for {count} elements of {name}, rounding alone could change much of the value, so a match says little; "
    "use smaller windows or positive data, or set a tolerance",
    "narrow": "{count} elements of {name} match only because sums may be kept in {dtype}; "
    "summed in float32 they would come out otherwise",
    "unjudged": "{count} elements of {name} were left out, because the framework leaves windows with NaN, "
    "only the losing infinity or no cells to its code path",
}


def verdict(judge: Judge, op: Pool, *, explain: bool = True) -> Report:
    report, evidence = examined(judge, op)
    if report or not explain:
        return report
    explainer = Explainer(evidence)
    return explained(report, evidence, explainer.fits(), explainer.dialects())


def examined(judge: Judge, op: Pool) -> tuple[Report, Evidence]:
    """The verdict alone, and what explanations are sought from."""
    if not judge.results:
        raise PoolError(
            f"there is nothing to check; give {option('y')}, {option('indices')}, or {option('dy')} with {option('dx')}"
        )
    plan = plan_for(judge, op)
    if 0 in plan.output_shape:
        raise PoolError("the input is empty, so there is nothing to compare; check a tensor with elements")
    dtype = judge.x.dtype.name
    cautions = [
        f"{name} is {result.dtype.name}, but the input is {dtype}; its values were judged all the same"
        for name, result in judge.results.items()
        if name != "indices" and result.dtype != judge.x.dtype
    ]
    judge = _validated(judge, plan)
    for name in judge.results:
        if printing := judge.text_rounding(name):
            cautions += [text for text in printing.cautions(plan, name, judge.gradient.loss) if text not in cautions]
    found = {name: compare_tensor(judge, plan, name) for name in judge.results}
    counts = {doubt: {name: e.doubts[doubt] for name, e in found.items() if e.doubts[doubt]} for doubt in _DOUBTS}
    for doubt, text in _DOUBTS.items():
        cautions += [text.format(count=count, name=name, dtype=dtype) for name, count in counts[doubt].items()]
    compared = {name: math.prod(result.shape) for name, result in judge.results.items()}
    mismatches = [each.mismatch for each in found.values() if each.mismatch]
    report = Report(compared, counts["loose"], mismatches, [], [], [], cautions, [], counts["unjudged"])
    return report, Evidence(judge, op, plan, {name: each for name, each in found.items() if each.mismatch})


def explained(report: Report, evidence: Evidence, fits: list[Fit], dialects: list[Fit]) -> Report:
    names = [fit.explanation.cause.removeprefix("dialect=") for fit in dialects]
    report = replace(report, explanations=[fit.explanation for fit in fits], dialects=names)
    if fits:
        return report
    is_misshapen = any(mismatch.worst is None for mismatch in report.mismatches)
    hints = Explainer(evidence).shape_hints() if is_misshapen else []
    if [*evidence.judge.results] == ["dx"] and all(hint.cause.count("=") for hint in hints):
        evidence.judge.gradient.checked(evidence.plan)  # a dy of a shape that no usual slip gives is bad input
    return replace(report, shape_hints=hints, clues=clues(evidence))


def _validated(judge: Judge, plan: Plan) -> Judge:
    results, gradient, dtype = dict(judge.results), judge.gradient, judge.x.dtype
    if "indices" in results:
        results["indices"] = fitted_indices(results["indices"], results["indices"].shape)
    for name, result in results.items():
        # A wider copy of a selected cell, such as a decimal literal, stands for the nearest value of the dtype.
        if name != "indices" and dtypes.is_float(dtype) and result.dtype.itemsize > dtype.itemsize:
            results[name] = replace(result, dtype=dtype)
    if "dx" not in results:
        if gradient.dy or gradient.loss:
            raise PoolError(f"there is a gradient to send back, but none to check; add {option('dx')}")
    elif gradient.dy and not gradient.loss and _dy_is_on_trial(gradient.dy.shape, results, plan):
        gradient = replace(gradient, dy=replace(gradient.dy, dtype=dtype))
    else:
        gradient = gradient.checked(plan)
    return replace(judge, results=results, gradient=gradient)


def _dy_is_on_trial(shape: Shape, results: Mapping[str, Source], plan: Plan) -> bool:
    """A program with a wrong output shape takes its dy in that shape too, which is then the finding."""
    return shape != plan.output_shape and (shape == results["y"].shape if "y" in results else len(results) == 1)
