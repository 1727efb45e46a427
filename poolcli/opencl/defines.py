"""The kernels' names for element types, kinds and rules, made from their records."""

from poolcli.core.dtypes import ElementType
from poolcli.core.plan import Plan
from poolcli.core.rules import CHOICES, KINDS, RULES

_C_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}
_KERNEL_RULES = [name for name, rule in RULES.items() if rule.acts_on == "values"]


def choices(plan: Plan) -> dict[str, int]:
    numbers = {_macro("rule", name): CHOICES[name].index(plan.rules.choice(name)) for name in _KERNEL_RULES}
    return numbers | {"KIND": KINDS.index(plan.kind)}


def enums() -> dict[str, str | int]:
    """KIND_MAX, TIES_LAST and so on, and the fields that hold the rules in plan.cl's Plan."""
    groups = {"kind": KINDS} | {name: CHOICES[name] for name in _KERNEL_RULES}
    values = {_macro(name, choice): number for name, group in groups.items() for number, choice in enumerate(group)}
    fields = ", ".join(name.replace("-", "_") for name in _KERNEL_RULES)
    return {**values, "RULE_FIELDS": fields, "RULE_VALUES": ", ".join(_macro("rule", name) for name in _KERNEL_RULES)}


def types(element: ElementType) -> dict[str, str | int]:
    """The names that types.cl and rules.cl expect."""
    whole = "long" if element.size == 8 else "int"
    if not element.is_float:
        sign = "" if element.lowest else "u"
        lowest, highest = f"(-{element.largest}L - 1)" if element.lowest else 0, f"{element.largest}UL"
        defines: dict[str, str | int] = {"CELL": sign + _C_INTEGERS[element.size], "REAL": sign + whole}
        defines |= {"LOWEST": lowest, "LOWEST_FINITE": lowest, "HIGHEST": highest, "HIGHEST_FINITE": highest}
        return defines | {"WHOLE": whole}
    real = "double" if element.size == 8 else "float"
    largest = element.largest.hex() + "f" * (real == "float")
    return {
        "FLOATING": 1,
        element.name.upper(): 1,
        "CELL": "ushort" if element.size == 2 else real,
        "REAL": real,
        "WHOLE": whole,
        "LOWEST": "(-INFINITY)",
        "LOWEST_FINITE": f"(-{largest})",
        "HIGHEST": "INFINITY",
        "HIGHEST_FINITE": largest,
    }


def _macro(group: str, name: str) -> str:
    return f"{group}_{name}".upper().replace("-", "_")
