"""The single changes that could explain a wrong result, likeliest first."""

import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from poolcli.core.plan import Plan
from poolcli.core.rules import CHOICES, KINDS, LAYOUTS, RULES
from poolcli.core.spelling import spell
from poolcli.judging import faults
from poolcli.judging.faults import Fault
from poolcli.pool import Pool

MISREAD_LAYOUT = Fault("misread-layout", "memory is indexed in the other layout")


@dataclass(frozen=True)
class Change:
    """`options` edit the request. A `fault` is something that no option expresses."""

    cause: str
    summary: str
    options: dict[str, Any] = field(default_factory=dict)
    fault: Fault | None = None

    @property
    def touches(self) -> set[str]:
        """Two changes that touch the same thing cannot be combined."""
        touched = {*self.options, *self.options.get("rules", ())} - {"rules"}
        return touched | {"fault"} if self.fault else touched


def single_changes(op: Pool, plan: Plan, results: Collection[str], divisor_guess: int | None) -> list[Change]:
    changes = [*_rules(plan, results)]
    if op.kernel is not None:
        changes += _sliding(op, plan)
    if isinstance(op.output_size, tuple):
        changes.append(
            Change("swapped-axes", "the output size's axes are reversed", {"output_size": op.output_size[::-1]})
        )
    other_layout = LAYOUTS[plan.layout == LAYOUTS[0]]
    changes += [
        Change(f"layout={other_layout}", f"the tensor is taken to be {other_layout}", {"layout": other_layout}),
        Change(
            f"layout={other_layout}",
            f"the shapes are right, but memory is indexed as {other_layout}",
            fault=MISREAD_LAYOUT,
        ),
    ]
    models = [faults.OVERWRITTEN] + [faults.NARROW] * (not plan.selects)
    changes += [Change(fault.cause, fault.summary, fault=fault) for fault in models]
    changes += _arithmetic(op, plan, divisor_guess)
    if op.kernel is not None:
        changes += _off_by_one(plan)
    changes += [
        Change(f"dims={dims}", f"{dims} axes are pooled", {"dims": dims})
        for dims in (1, 2, 3)
        if dims != len(plan.axes)
    ]
    return changes


def _rules(plan: Plan, results: Collection[str]) -> Iterator[Change]:
    for rule in sorted((RULES[name] for name in CHOICES), key=lambda rule: rule.rank):
        if any(rule.affects(plan.kind, result) for result in results):
            for choice, meaning in rule.meanings.items():
                if choice != plan.rules.choice(rule.name):
                    yield Change(f"{rule.name}={choice}", meaning, {"rules": {rule.name: choice}})


def _sliding(op: Pool, plan: Plan) -> Iterator[Change]:
    numbers = plan.window_numbers()
    padding = numbers["padding"]
    rounding = "down" if op.ceil_mode else "up"
    yield Change(
        "no-" * op.ceil_mode + "ceil-mode", f"the output size is rounded {rounding}", {"ceil_mode": not op.ceil_mode}
    )
    yield Change("default-stride", "the stride is the kernel size", {"stride": numbers["kernel"]})
    yield Change("default-stride", "the stride is 1", {"stride": 1})
    yield Change("ignored-dilation", "the dilation is ignored", {"dilation": 1})
    uneven = {name: values[::-1] for name, values in numbers.items() if values != values[::-1]}
    if len(uneven) > 1:
        yield Change("swapped-axes", "the axes of all window parameters are reversed", uneven)
    for name, values in uneven.items():
        yield Change("swapped-axes", f"the {name}'s axes are reversed", {name: values})
    paddings = [
        ("swapped-padding-sides", "the padding's two sides are swapped", [(hi, lo) for lo, hi in padding]),
        ("ignored-padding", "the padding is ignored", [(0, 0) for _ in padding]),
        ("mirrored-padding", "the leading padding is used on both sides", [(lo, lo) for lo, _ in padding]),
        ("mirrored-padding", "the trailing padding is used on both sides", [(hi, hi) for _, hi in padding]),
        (
            "unshifted-padding",
            "windows start at the first cell, not in the padding",
            [(0, lo + hi) for lo, hi in padding],
        ),
    ]
    if op.padding in ("same", "same-lower"):
        totals = [max((axis.out - 1) * axis.stride + axis.kernel - axis.size, 0) for axis in plan.axes]
        starts = [(total + (op.padding == "same-lower")) // 2 for total in totals]
        undilated = [(start, lo + hi - start) for start, (lo, hi) in zip(starts, padding, strict=True)]
        paddings.append(("undilated-padding", "same padding is worked out without the dilation", undilated))
    for cause, summary, sides in paddings:
        if tuple(sides) != padding:
            yield Change(cause, summary, {"padding": tuple(sides)})


def _arithmetic(op: Pool, plan: Plan, divisor_guess: int | None) -> Iterator[Change]:
    if op.divisor is not None:
        yield Change("ignored-divisor", "the fixed divisor is ignored", {"divisor": None})
    unset = {name: None for name in ("divisor", "power") if getattr(op, name) is not None}
    for kind in KINDS:
        if kind != plan.kind:
            yield Change(f"kind={kind}", f"the operation is {kind} pooling", {"kind": kind, **unset})
    if divisor_guess not in (None, 0, 1, op.divisor, op.divisor or math.prod(axis.kernel for axis in plan.axes)):
        yield Change(f"divisor={divisor_guess}", f"every sum is divided by {divisor_guess}", {"divisor": divisor_guess})
    for power in (1, 2, 3) if plan.kind == "lp" else ():
        yield Change(f"power={power}", f"the power is {power}", {"power": power})


def _off_by_one(plan: Plan) -> Iterator[Change]:
    for name, values in plan.window_numbers().items():
        for step in (1, -1):
            moved = tuple((v[0] + step, v[1] + step) if name == "padding" else v + step for v in values)
            spelled = spell(moved).rstrip(",")
            yield Change(f"{name}={spelled}", f"the {name} is {spelled}", {name: moved})
