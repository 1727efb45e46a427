"""Causes that are another request: a rule, a flag, or a misread parameter."""

import math
from collections.abc import Iterator

from poolcli.core.quantisation import Quantisation
from poolcli.core.rules import CHOICES, KINDS, RULES
from poolcli.explaining.bits import NUMBER, RARE, number_bits
from poolcli.explaining.causes.cause import Change, cause
from poolcli.explaining.evidence import Evidence


@cause("RULE=VALUE", meaning="follows another [rule](dialects.md#the-rules-by-example), as in `divisor=real`")
def other_rule(evidence: Evidence) -> Iterator[Change]:
    plan = evidence.plan
    for rule in sorted((RULES[name] for name in CHOICES), key=lambda rule: rule.rank):
        if any(rule.affects(plan.kind, result, plan.element.is_float) for result in evidence.judge.results):
            for choice, meaning in rule.meanings.items():
                if choice not in (plan.rules.choice(rule.name), "open"):
                    # A float scaling that falls on the right side of a few ties comes after the ways to round.
                    changed = {"rules": {rule.name: choice}}
                    yield Change(f"{rule.name}={choice}", meaning, changed, bits=rule.name == "scaling")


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


@cause("ignored-quantisation", meaning="takes the output's scale, its zero point or both to be the input's", bits=RARE)
def ignored_quantisation(evidence: Evidence) -> Iterator[Change]:
    given = evidence.plan.quantisation
    scale, zero_point = {"output_scale": evidence.op.scale or 1.0}, {"output_zero_point": given.zero_point}
    for words, options in (
        ("the output's scale is taken to be the input's", scale),
        ("the output's zero point is taken to be the input's", zero_point),
        ("the output's scale and zero point are taken to be the input's", scale | zero_point),
        ("the scales and zero points are ignored", scale | {"zero_point": 0, "output_zero_point": 0}),
    ):
        if given != Quantisation():
            yield Change("ignored-quantisation", words, options)


@cause("swapped-axes", meaning="has the kernel, stride, padding, dilation or output size, or all, in reverse order")
def swapped_axes(evidence: Evidence) -> Iterator[Change]:
    op = evidence.op
    numbers = evidence.plan.window_numbers() if op.kernel else {"output_size": op.output_size}
    uneven = {name: each[::-1] for name, each in numbers.items() if isinstance(each, tuple) and each != each[::-1]}
    for name, values in uneven.items():
        yield Change("swapped-axes", f"the {name.replace('_', ' ')}'s axes are reversed", {name: values})
    if uneven:
        yield Change("swapped-axes", "the axes of all window parameters are reversed", uneven)


@cause("kind=...", "power=...", "dims=...", meaning="computes another operation", bits=2 * RARE)
def other_operation(evidence: Evidence) -> Iterator[Change]:
    op, plan = evidence.op, evidence.plan
    unset = {name: None for name in ("divisor", "power") if getattr(op, name) is not None}
    for power in (1, 2, 3) if plan.kind == "lp" else ():
        yield Change(f"power={power}", f"the power is {power}", {"power": power})
    for kind in (kind for kind in KINDS if kind != plan.kind):
        yield Change(f"kind={kind}", f"the operation is {kind} pooling", {"kind": kind, **unset}, bits=1)
    for dims in {1, 2, 3} - {len(plan.axes)}:
        yield Change(f"dims={dims}", f"{dims} axes are pooled", {"dims": dims}, bits=NUMBER)


def _divisors(evidence: Evidence) -> Iterator[str]:
    """The one that would give the worst average."""
    mismatch = evidence.failures["y"].mismatch if "y" in evidence.failures else None
    worst, zero = mismatch and mismatch.worst, evidence.plan.zero_points[1]
    if worst and worst.window and worst.window.divisor is not None and worst.actual != zero:
        divisor = (worst.expected - zero) * worst.window.divisor / (worst.actual - zero)
        if math.isfinite(divisor):
            yield str(round(divisor))


@cause("divisor=N", meaning="divides every sum by one number", bits=2 * RARE, reads=_divisors)
def fixed_divisor(_: Evidence, text: str) -> Iterator[Change]:
    yield Change(
        f"divisor={text}", f"every sum is divided by {text}", {"divisor": int(text)}, bits=number_bits(int(text))
    )
