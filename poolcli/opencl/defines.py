"""The kernels' names for element types, kinds and rules, made from their records."""

from dataclasses import replace

import numpy as np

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
    """Of an integer average's window, with or without its zero point."""
    return int(plan.element.largest - plan.element.lowest) * plan.taps


def real_bytes(plan: Plan) -> int:
    """The size of the type that kernels compute in."""
    return 8 if plan.requantises and largest_sum(plan) >= 2**30 else max(plan.element.size, 4)


def quantisation(plan: Plan) -> dict[str, int]:
    """The numbers of requantise.cl, and the clamp. Floats travel as their bits."""
    given, (zero_point, output_zero_point) = plan.quantisation, plan.zero_points
    kind = "f" if plan.element.is_float else "i" if plan.element.lowest else "u"
    low, high = np.array(plan.bounds, f"{kind}{real_bytes(plan)}").view(f"i{real_bytes(plan)}").tolist()
    scales = (given.scale, given.output_scale) if plan.requantises and plan.rules.scales_in_floats else (1, 1)
    scale, output_scale = np.array(scales, np.float32).view(np.int32).tolist()
    return {
        "CLAMPS": int(plan.clamp is not None),
        "LOW_BITS": low,
        "HIGH_BITS": high,
        "INPUT_ZERO": zero_point * plan.requantises,
        "OUTPUT_ZERO": output_zero_point * plan.requantises,
        "SCALE_BITS": scale,
        "OUTPUT_SCALE_BITS": output_scale,
        "RATIO_TOP": given.ratio.numerator,
        "RATIO_BOTTOM": given.ratio.denominator,
        "SUM_BITS": largest_sum(plan).bit_length() if plan.requantises else 0,
    }


def dequantises(plan: Plan) -> bool:
    return plan.requantises and plan.rules.scaling == "dequantise"


def compact_bytes(plan: Plan) -> int:
    """The same, where only values are folded: integers then need no more than their cells or their sums do."""
    if plan.element.is_float or (plan.requantises and largest_sum(plan) >= 2**15) or dequantises(plan):
        return real_bytes(plan)
    return 2 if plan.requantises else plan.element.size


def types(plan: Plan, compact: bool = False) -> dict[str, str | int]:
    """The names that types.cl and rules.cl expect."""
    element, whole = plan.element, _C_INTEGERS[real_bytes(plan)]
    folded_bytes = compact_bytes(plan) if compact else real_bytes(plan)
    folded, sizes = _C_INTEGERS[folded_bytes], {"CELL_BYTES": element.size, "REAL_BYTES": folded_bytes}
    if not element.is_float:
        sign = "" if element.lowest else "u"
        lowest, highest = f"(-{element.largest}L - 1)" if element.lowest else 0, f"{element.largest}UL"
        defines: dict[str, str | int] = {"CELL": sign + _C_INTEGERS[element.size], "REAL": sign + folded}
        if plan.requantises:  # sums less their zero point have a sign
            defines |= {"REQUANTISES": 1} | ({"CELLS_64": 1} if element.size == 8 else {"REAL": folded})
        defines |= {"SHORT_SUMS": 1} if plan.requantises and folded == "short" else {}
        defines |= {"DEQUANTISES": 1, "REAL": "float"} if compact and dequantises(plan) else {}
        defines |= {"LOWEST": lowest, "LOWEST_FINITE": lowest, "HIGHEST": highest, "HIGHEST_FINITE": highest}
        return defines | {"WHOLE": whole, "SIGNED_REAL": folded, **sizes}
    real = "double" if element.size == 8 else "float"
    largest = element.largest.hex() + "f" * (real == "float")
    return {
        **sizes,
        "FLOATING": 1,
        element.name.upper(): 1,
        "CELL": "ushort" if element.size == 2 else real,
        "REAL": real,
        "WHOLE": whole,
        "SIGNED_REAL": whole,
        "LOWEST": "(-INFINITY)",
        "LOWEST_FINITE": f"(-{largest})",
        "HIGHEST": "INFINITY",
        "HIGHEST_FINITE": largest,
    }


def _macro(group: str, name: str) -> str:
    return f"{group}_{name}".upper().replace("-", "_")
