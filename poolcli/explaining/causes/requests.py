"""Causes that are another request: a rule, a flag, or a misread parameter."""

import math
from collections.abc import Iterator

from poolcli.core.rules import CHOICES, KINDS, RULES
from poolcli.explaining.causes.cause import EVIDENCE_FOR_A_GUESS, Change, Priority, cause
from poolcli.explaining.evidence import Evidence


@cause("RULE=VALUE", meaning="follows another [rule](dialects.md#the-rules-by-example), as in `divisor=real`")
def other_rule(evidence: Evidence) -> Iterator[Change]:
    plan = evidence.plan
    for rule in sorted((RULES[name] for name in CHOICES), key=lambda rule: rule.rank):
        if any(rule.affects(plan.kind, result, plan.element.is_float) for result in evidence.judge.results):
            for choice, meaning in rule.meanings.items():
                if choice not in (plan.rules.choice(rule.name), "open"):
                    # A float scaling that falls on the right side of a few ties is no finding.
                    changed = {"rules": {rule.name: choice}}
                    priority = Priority.FALLBACK if rule.name == "scaling" else Priority.NORMAL
                    yield Change(f"{rule.name}={choice}", meaning, changed, priority=priority)


@cause("ceil-mode", "no-ceil-mode", meaning="rounds the output size the other way")
def ceil_mode(evidence: Evidence) -> Iterator[Change]:
    if evidence.op.kernel is not None and evidence.op.ceil_mode:
        yield Change("no-ceil-mode", "the output size is rounded down", {"ceil_mode": False})
    elif evidence.op.kernel is not None:
        yield Change("ceil-mode", "the output size is rounded up", {"ceil_mode": True})


@cause("default-stride", meaning="steps by the kernel, or by 1")
def default_stride(evidence: Evidence) -> Iterator[Change]:
    if evidence.op.kernel is not None:
        yield Change("default-stride", "the stride is the kernel size", {"stride": evidence.op.kernel})
        yield Change("default-stride", "the stride is 1", {"stride": 1})


@cause("ignored-dilation", "ignored-divisor", "ignored-clamp", meaning="drops an option")
def ignored_option(evidence: Evidence) -> Iterator[Change]:
    op = evidence.op
    if op.dilation != 1:
        yield Change("ignored-dilation", "the dilation is ignored", {"dilation": 1})
    if op.divisor is not None:
        yield Change("ignored-divisor", "the fixed divisor is ignored", {"divisor": None})
    if op.clamp or op.activation:
        yield Change("ignored-clamp", "the clamp is ignored", {"clamp" if op.clamp else "activation": None})


@cause("swapped-axes", meaning="has the kernel, stride, padding, dilation or output size, or all, in reverse order")
def swapped_axes(evidence: Evidence) -> Iterator[Change]:
    op = evidence.op
    numbers = evidence.plan.window_numbers() if op.kernel else {"output_size": op.output_size}
    uneven = {name: each[::-1] for name, each in numbers.items() if isinstance(each, tuple) and each != each[::-1]}
    if len(uneven) > 1:
        yield Change("swapped-axes", "the axes of all window parameters are reversed", uneven)
    for name, values in uneven.items():
        yield Change("swapped-axes", f"the {name.replace('_', ' ')}'s axes are reversed", {name: values})


@cause("kind=...", "power=...", "divisor=N", "dims=...", meaning="computes another operation")
def other_operation(evidence: Evidence) -> Iterator[Change]:
    op, plan = evidence.op, evidence.plan
    unset = {name: None for name in ("divisor", "power") if getattr(op, name) is not None}
    for kind in KINDS:
        if kind != plan.kind:
            yield Change(
                f"kind={kind}",
                f"the operation is {kind} pooling",
                {"kind": kind, **unset},
                evidence_needed=1,
                priority=Priority.FALLBACK,
            )
    divisor = _divisor(evidence)
    if divisor not in (None, 0, 1, op.divisor, op.divisor or math.prod(axis.kernel for axis in plan.axes)):
        yield Change(
            f"divisor={divisor}",
            f"every sum is divided by {divisor}",
            {"divisor": divisor},
            evidence_needed=EVIDENCE_FOR_A_GUESS,
            priority=Priority.FALLBACK,
        )
    for power in (1, 2, 3) if plan.kind == "lp" else ():
        yield Change(f"power={power}", f"the power is {power}", {"power": power}, evidence_needed=1)
    for dims in {1, 2, 3} - {len(plan.axes)}:
        yield Change(
            f"dims={dims}",
            f"{dims} axes are pooled",
            {"dims": dims},
            evidence_needed=EVIDENCE_FOR_A_GUESS,
            family="dims",
        )


def _divisor(evidence: Evidence) -> int | None:
    """The fixed divisor that would give the worst average. One rounded output would fit some divisor by chance."""
    mismatch = evidence.failures["y"].mismatch if "y" in evidence.failures else None
    worst = mismatch and mismatch.worst
    if not mismatch or not worst or worst.window is None or worst.window.divisor is None:
        return None
    zero = evidence.plan.zero_points[1]
    guess = (worst.expected - zero) * worst.window.divisor / (worst.actual - zero) if worst.actual != zero else math.inf
    is_telling = mismatch.total >= 4 or 0 < 200 * worst.allowed * abs(guess) < abs(worst.actual)
    return round(guess) if math.isfinite(guess) and is_telling else None
