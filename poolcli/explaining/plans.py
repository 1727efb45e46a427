"""The plan that a result is judged by, and what of a plan matters to one tensor."""

from dataclasses import replace
from functools import lru_cache

from poolcli.core.plan import Plan
from poolcli.core.tasks import RESULTS
from poolcli.judging.judge import Judge
from poolcli.pool import Pool
from poolcli.request.resolve import resolve


def plan_for(judge: Judge, op: Pool) -> Plan:
    """Refuses an operation that cannot give one of the tensors on trial."""
    return [resolve(op, judge.x.shape, judge.x.dtype, RESULTS[name].task) for name in judge.results][-1]


@lru_cache(maxsize=256)
def normal_form(plan: Plan, name: str, is_finite: bool) -> Plan:
    """The plan without the rules that cannot matter to this tensor, so that equal hypotheses are tried once."""
    rules = plan.rules.affecting(plan.kind, name, plan.element.is_float)
    same: dict[str, str] = {}
    overhangs, has_empty = (any(getattr(a, key) for a in plan.axes) for key in ("overhangs", "may_have_empty_windows"))
    if not overhangs and not any(axis.lo or axis.hi for axis in plan.axes):
        same |= {"divisor": "kernel", "pad": "ignore"}
    elif rules.divisor == "padded" and not overhangs:
        same["divisor"] = "kernel"
    if name == "indices" and not rules.one_winner:
        same["ties"] = "first"
    if not has_empty:
        same["empty"] = "zero"
    if is_finite and not (has_empty and rules.nan == "open"):
        same["nan"] = "skip"
    if is_finite and rules.start != "zero" and not has_empty:
        same["start"] = "inf"
    idle_clamp = name != "y" or (
        is_finite and plan.selects and plan.clamp == (plan.element.lowest, plan.element.largest) and not has_empty
    )
    return replace(plan, rules=rules.overridden(same), clamp=None if idle_clamp else plan.clamp)
