"""The kernels' names for element types, kinds and rules, made from their records."""

from dataclasses import replace

import numpy as np

from poolcli.core.dtypes import ElementType
from poolcli.core.plan import Plan
from poolcli.core.rules import CHOICES, KINDS, RULES

_C_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_KERNEL_RULES = [name for name, rule in RULES.items() if rule.acts_on == "values"]


def choices(plan: Plan) -> dict[str, int]:
    rules = replace(plan.rules, nan="propagate") if plan.rules.nan_wins else plan.rules
    numbers = {_macro("rule", name): CHOICES[name].index(rules.choice(name)) for name in _KERNEL_RULES}
    return numbers | {"KIND": KINDS.index(plan.kind)}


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


def quantisation(plan: Plan) -> dict[str, int]:
    """The numbers of requantise.cl, and the clamp. Floats travel as their bits."""
    given = plan.quantisation
    zero_point, output_zero_point = plan.zero_points if plan.requantises else (0, 0)
    kind = "f" if plan.element.is_float else plan.element.dtype.kind
    low, high = np.array(plan.bounds, f"{kind}{real_bytes(plan)}").view(f"i{real_bytes(plan)}").tolist()
    scales = (given.scale, given.output_scale) if plan.requantises and plan.rules.scales_in_floats else (1, 1)
    scale, output_scale = np.array(scales, np.float32).view(np.int32).tolist()
    return {
        "CLAMPS": int(plan.clamp is not None),
        "LOW_BITS": low,
        "HIGH_BITS": high,
        "INPUT_ZERO": zero_point,
        "OUTPUT_ZERO": output_zero_point,
        "SCALE_BITS": scale,
        "OUTPUT_SCALE_BITS": output_scale,
        "RATIO_TOP": given.ratio.numerator,
        "RATIO_BOTTOM": given.ratio.denominator,
        "SUM_BITS": largest_sum(plan).bit_length() if plan.requantises else 0,
    }


def dequantises(plan: Plan) -> bool:
    return plan.requantises and plan.rules.scaling == "dequantise"


def compact_bytes(plan: Plan) -> int:
    """As real_bytes, for a kernel that keeps no winners: integers then need only the size of their cells or sums."""
    if plan.element.is_float or (plan.requantises and largest_sum(plan) >= 2**15) or dequantises(plan):
        return real_bytes(plan)
    return 2 if plan.requantises else plan.element.size


def types(plan: Plan, compact: bool = False) -> dict[str, str | int]:
    """The names that types.cl and rules.cl expect."""
    size = compact_bytes(plan) if compact else real_bytes(plan)
    common: dict[str, str | int] = {
        "CELL_BYTES": plan.element.size,
        "REAL_BYTES": size,
        "INTEGER": _C_INTEGERS[real_bytes(plan)],
        "SIGNED_REAL": _C_INTEGERS[size],
    }
    return common | (_float_types(plan.element) if plan.element.is_float else _integer_types(plan, size, compact))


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


def _integer_types(plan: Plan, size: int, compact: bool) -> dict[str, str | int]:
    element, signed_real = plan.element, _C_INTEGERS[size]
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
    if not plan.requantises:
        return defines
    defines["REQUANTISES"] = 1
    if element.size == 8:
        defines["CELLS_64"] = 1
    else:
        defines["REAL"] = signed_real  # A sum less its zero point has a sign.
    if signed_real == "short":
        defines["SHORT_SUMS"] = 1
    if compact and dequantises(plan):
        defines |= {"DEQUANTISES": 1, "REAL": "float"}
    return defines


def _macro(group: str, name: str) -> str:
    return f"{group}_{name}".upper().replace("-", "_")
