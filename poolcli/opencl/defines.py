"""The kernels' names for element types, kinds and rules, made from their records."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from poolcli.core import subnormals
from poolcli.core.dtypes import TYPES, ElementType
from poolcli.core.plan import Plan
from poolcli.core.rules import CHOICES, KINDS, RULES, Rules

_C_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_KERNEL_RULES = [name for name, rule in RULES.items() if rule.acts_on == "values"]


def _macro(group: str, name: str) -> str:
    return f"{group}_{name}".upper().replace("-", "_")


CHOICE_NAMES = ("KIND", *(_macro("rule", name) for name in _KERNEL_RULES))
OPERATION_NAMES = (
    *CHOICE_NAMES,
    *("FIXED_DIVISOR", "POWER_BITS", "CLAMPS", "LOW_BITS", "HIGH_BITS", "INPUT_ZERO", "OUTPUT_ZERO"),
    *("SCALE_BITS", "OUTPUT_SCALE_BITS", "RATIO_TOP", "RATIO_BOTTOM"),
)


def operation(plan: Plan, real_bytes: int) -> tuple[int, ...]:
    """The values of OPERATION_NAMES, which no size changes."""
    facts = plan.kind, plan.rules, plan.element.name, plan.divisor, plan.power, plan.quantisation, plan.clamp
    # A clamp at -0 equals one at 0, so it is not remembered.
    return (_operation.__wrapped__ if plan.clamp and 0 in plan.clamp else _operation)(real_bytes, *facts)


@lru_cache(maxsize=256)
@subnormals.kept()
def _operation(real_bytes: int, kind: str, rules: Rules, element: str, *numbers: Any) -> tuple[int, ...]:
    """Floats travel as their bits."""
    plan = Plan(kind, (), (), (), rules, TYPES[element], *numbers)
    rules, given = replace(rules, nan="propagate") if rules.nan_wins else rules, plan.quantisation
    choices = (CHOICES[name].index(rules.choice(name)) for name in _KERNEL_RULES)
    power = int(np.array(plan.power).astype(f"f{real_bytes}").view(f"i{real_bytes}"))
    letter = "f" if plan.element.is_float else plan.element.dtype.kind
    bounds = np.array(plan.bounds, f"{letter}{real_bytes}").view(f"i{real_bytes}").tolist()
    scales = (given.scale, given.output_scale) if plan.requantises and rules.scales_in_floats else (1, 1)
    return (
        *(KINDS.index(kind), *choices, plan.divisor or 0, power, int(plan.clamp is not None), *bounds),
        *(plan.zero_points if plan.requantises else (0, 0)),
        *np.array(scales, np.float32).view(np.int32).tolist(),
        *(given.ratio.numerator, given.ratio.denominator),
    )


def enums() -> dict[str, str | int]:
    """KIND_MAX, TIES_LAST and so on, and the fields that hold the rules in plan.cl's Plan."""
    groups = {"kind": KINDS} | {name: CHOICES[name] for name in _KERNEL_RULES}
    values = {_macro(name, choice): number for name, group in groups.items() for number, choice in enumerate(group)}
    fields = ", ".join(name.replace("-", "_") for name in _KERNEL_RULES)
    return {**values, "RULE_FIELDS": fields, "RULE_VALUES": ", ".join(_macro("rule", name) for name in _KERNEL_RULES)}


def largest_sum(plan: Plan) -> int:
    """Bounds the sum of an integer average's window, with or without its zero point."""
    return int(plan.element.largest - plan.element.lowest) * plan.taps


def real_bytes(plan: Plan) -> int:
    """The size of the type that kernels compute in."""
    return 8 if plan.requantises and largest_sum(plan) >= 2**30 else max(plan.element.size, 4)


def dequantises(plan: Plan) -> bool:
    return plan.requantises and plan.rules.scaling == "dequantise"


def compact_bytes(plan: Plan) -> int:
    """As real_bytes, for a kernel that keeps no winners: integers then need only the size of their cells or sums."""
    if plan.element.is_float or (plan.requantises and largest_sum(plan) >= 2**15) or dequantises(plan):
        return real_bytes(plan)
    return 2 if plan.requantises else plan.element.size


class Types(NamedTuple):
    """What a program computes in. `real_bytes` is `widest` unless the program is compact."""

    element: str
    real_bytes: int
    widest: int
    requantises: bool
    dequantises: bool


def types_of(plan: Plan, compact: bool = False) -> Types:
    widest = real_bytes(plan)
    size = compact_bytes(plan) if compact else widest
    return Types(plan.element.name, size, widest, plan.requantises, compact and dequantises(plan))


def type_macros(types: Types) -> dict[str, str | int]:
    """The names that types.cl and rules.cl expect."""
    element = TYPES[types.element]
    common: dict[str, str | int] = {
        "CELL_BYTES": element.size,
        "REAL_BYTES": types.real_bytes,
        "INTEGER": _C_INTEGERS[types.widest],
        "SIGNED_REAL": _C_INTEGERS[types.real_bytes],
    }
    return common | (_float_types(element) if element.is_float else _integer_types(element, types))


def _float_types(element: ElementType) -> dict[str, str | int]:
    real, suffix = ("double", "") if element.size == 8 else ("float", "f")
    largest = element.largest.hex() + suffix
    return {
        "FLOATING": 1,
        element.name.upper(): 1,
        "CELL": "ushort" if element.size == 2 else real,
        "REAL": real,
        "LOWEST": "(-INFINITY)",
        "LOWEST_FINITE": f"(-{largest})",
        "HIGHEST": "INFINITY",
        "HIGHEST_FINITE": largest,
    }


def _integer_types(element: ElementType, types: Types) -> dict[str, str | int]:
    signed_real = _C_INTEGERS[types.real_bytes]
    sign = "" if element.lowest else "u"
    lowest, highest = f"(-{element.largest}L - 1)" if element.lowest else "0", f"{element.largest}UL"
    defines: dict[str, str | int] = {
        "CELL": sign + _C_INTEGERS[element.size],
        "REAL": sign + signed_real,
        "LOWEST": lowest,
        "LOWEST_FINITE": lowest,
        "HIGHEST": highest,
        "HIGHEST_FINITE": highest,
    }
    if not types.requantises:
        return defines
    defines["REQUANTISES"] = 1
    if element.size == 8:
        defines["CELLS_64"] = 1
    else:
        defines["REAL"] = signed_real  # A sum less its zero point has a sign.
    if signed_real == "short":
        defines["SHORT_SUMS"] = 1
    if types.dequantises:
        defines |= {"DEQUANTISES": 1, "REAL": "float"}
    return defines
