"""The points on which pooling implementations disagree: one record for each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from functools import lru_cache
from typing import Any, Literal

EXTREMES = ("max", "min")
KINDS = (*EXTREMES, "avg", "sum", "lp")
LAYOUTS = ("channels-first", "channels-last")


@dataclass(frozen=True)
class Rule:
    name: str
    meanings: Mapping[str, str]  # of each choice; the first is the default
    kinds: tuple[str, ...] = KINDS  # of pooling that it affects
    results: tuple[str, ...] = ("y", "indices", "dx", "mask")  # that it affects
    acts_on: Literal["values", "windows", "verdicts"] = "values"  # only the first reach the kernels
    rank: int = 1  # where several rules explain a result, the lowest is likeliest
    types: Literal["all", "floats", "integers"] = "all"  # that it affects

    def affects(self, kind: str, result: str, floats: bool) -> bool:
        return kind in self.kinds and result in self.results and self.types != ("integers" if floats else "floats")


def _rule(meanings: Mapping[str, str], **reach: Any) -> Any:
    return field(default=next(iter(meanings)), metadata={"meanings": meanings, **reach})


_INTEGER_AVERAGES = {"kinds": ("avg",), "results": ("y",), "types": "integers"}


@dataclass(frozen=True)
class Rules:
    """One choice for every rule."""

    last_window: Literal["drop", "keep"] = _rule(
        {
            "drop": "in ceil mode, a last window that starts past the input is dropped",
            "keep": "in ceil mode, a last window that starts past the input is kept",
        },
        acts_on="windows",
        rank=2,
    )
    start: Literal["inf", "finite", "zero"] = _rule(
        {
            "inf": "the search begins from infinity",
            "finite": "the search begins from the dtype's extreme finite value",
            "zero": "the search begins from 0",
        },
        kinds=EXTREMES,
    )
    nan: Literal["skip", "propagate", "first", "open"] = _rule(
        {
            "skip": "NaN never wins",
            "propagate": "NaN always wins",
            "first": "NaN survives only as a window's first cell",
            "open": "as propagate, but windows with NaN or only the losing infinity are not judged",
        },
        kinds=EXTREMES,
        types="floats",
    )
    pad: Literal["ignore", "zero", "rim"] = _rule(
        {
            "ignore": "padding never wins",
            "zero": "padding takes part as zeros",
            "rim": "every window on the output's rim begins from 0",
        },
        kinds=EXTREMES,
        rank=0,
    )
    ties: Literal["first", "last", "all", "split", "column"] = _rule(
        {
            "first": "the first of equal cells wins",
            "last": "the last of equal cells wins",
            "all": "each of equal cells takes the whole gradient",
            "split": "equal cells share the gradient",
            "column": "the first of equal cells in column-major order wins",
        },
        kinds=EXTREMES,
        results=("indices", "dx", "mask"),
    )
    divisor: Literal["kernel", "padded", "real"] = _rule(
        {
            "kernel": "the average divides by the whole kernel, ceil overhang included",
            "padded": "the average counts padding, but not the ceil overhang",
            "real": "the average counts only real cells",
        },
        kinds=("avg",),
    )
    index: Literal["plane", "tensor", "sample", "window", "stored", "column"] = _rule(
        {
            "plane": "indices count within one plane",
            "tensor": "indices count over the whole channels-first tensor",
            "sample": "indices count within one sample as stored",
            "window": "indices count within the window",
            "stored": "indices count over the whole tensor as stored",
            "column": "indices count over the whole channels-first tensor, column-major within a plane",
        },
        kinds=EXTREMES,
        results=("indices",),
    )
    adaptive: Literal["variable", "fixed"] = _rule(
        {
            "variable": "adaptive windows run from floor(i*n/m) to ceil((i+1)*n/m)",
            "fixed": "adaptive windows have one stride and one kernel",
        },
        acts_on="windows",
        rank=2,
    )
    lp: Literal["abs", "signed", "scaled", "plain"] = _rule(
        {
            "abs": "lp takes absolute values",
            "signed": "lp takes no absolute values, and an odd root keeps the sign",
            "scaled": "lp takes no absolute values, and scales the sum up to a whole window",
            "plain": "lp takes no absolute values, and its gradient divides by the norm even where that is 0",
        },
        kinds=("lp",),
    )
    mask: Literal["gradient", "tally", "first-hit"] = _rule(
        {
            "gradient": "the mask is backward of ones",
            "tally": "each window adds 1 to its hits, but one on the rim overwrites its cells with 1 or 0",
            "first-hit": "as tally, but a window stops at its first hit, and sets it to 1",
        },
        kinds=EXTREMES,
        results=("mask",),
    )
    empty: Literal["zero", "nan"] = _rule(
        {"zero": "an average whose divisor is 0 gives 0", "nan": "an average whose divisor is 0 gives NaN"},
        kinds=("avg",),
        results=("y",),
        rank=3,
        types="floats",
    )
    round: Literal["half-away", "half-up", "half-even", "toward-zero", "floor"] = _rule(
        {
            "half-away": "an integer average rounds halves away from zero",
            "half-up": "an integer average rounds halves up",
            "half-even": "an integer average rounds halves to even",
            "toward-zero": "an integer average is truncated toward zero",
            "floor": "an integer average is rounded down",
        },
        rank=0,
        **_INTEGER_AVERAGES,
    )
    zero_point: Literal["before", "after", "none"] = _rule(
        {
            "before": "the output's zero point is added before rounding",
            "after": "the output's zero point is added after rounding",
            "none": "both zero points are taken as 0",
        },
        **_INTEGER_AVERAGES,
    )
    scaling: Literal["exact", "multiplier", "reciprocal", "reciprocal-by-axis", "ratio", "dequantise"] = _rule(
        {
            "exact": "the integer sum is divided exactly",
            "multiplier": "the integer sum is multiplied by a 31-bit fixed-point reciprocal",
            "reciprocal": "the integer sum is multiplied by the divisor's float32 reciprocal",
            "reciprocal-by-axis": "the integer sum is multiplied by 1 divided by each axis's size in turn, in float32",
            "ratio": "the integer sum is multiplied by one float32 factor of the scales and the divisor",
            "dequantise": "cells are dequantised and averaged in float32, and quantised again",
        },
        rank=2,
        **_INTEGER_AVERAGES,
    )
    sums: Literal["wide", "narrow"] = _rule(
        {
            "wide": "16-bit floats are summed in float32",
            "narrow": "16-bit floats may also be summed in their own type",
        },
        kinds=("avg",),
        results=("y",),
        acts_on="verdicts",
    )
    gradient_sums: Literal["wide", "narrow"] = _rule(
        {
            "wide": "16-bit gradients that meet in a cell are summed in float32",
            "narrow": "16-bit gradients may also be added into dx itself, window by window",
        },
        results=("dx",),
        acts_on="verdicts",
    )
    powers: Literal["wide", "narrow"] = _rule(
        {
            "wide": "lp's powers of 16-bit floats are kept in float32",
            "narrow": "lp's powers of 16-bit floats may also be stored in their own type",
        },
        kinds=("lp",),
        acts_on="verdicts",
    )
    specified: Literal["everything", "numbers"] = _rule(
        {
            "everything": "every window has one right answer",
            "numbers": "a search that meets NaN has no specified answer, and one may start from a finite number",
        },
        kinds=EXTREMES,
        acts_on="verdicts",
    )
    reading: Literal["own", "any"] = _rule(
        {
            "own": "where the specification leaves a point open, only the dialect's own answer is right",
            "any": "where the specification leaves a point open, any reasonable answer is right",
        },
        acts_on="verdicts",
    )

    @property
    def one_winner(self) -> bool:
        return self.ties in ("first", "last", "column")

    @property
    def nan_wins(self) -> bool:
        return self.nan in ("propagate", "open")

    @property
    def scales_in_floats(self) -> bool:
        return self.scaling not in ("exact", "multiplier")

    @property
    def leniencies(self) -> frozenset[str]:
        """The rules under which a result may be something else than the one answer."""
        granted = {name for name, rule in RULES.items() if rule.acts_on == "verdicts"}
        granted = {name for name in granted if self.choice(name) != Rules().choice(name)}
        if self.nan == "open":
            granted.add("nan")
        if self.scales_in_floats:
            granted.add("scaling")
        return frozenset(granted)

    def choice(self, name: str) -> str:
        return str(getattr(self, name.replace("-", "_")))

    def by_name(self) -> dict[str, str]:
        return {name: self.choice(name) for name in CHOICES}

    def overridden(self, changes: Mapping[str, Any]) -> "Rules":
        return _overridden(self, tuple(changes.items())) if changes else self

    def affecting(self, kind: str, result: str, floats: bool) -> "Rules":
        """The same, with the default for every rule that cannot change this result once the windows are laid."""
        kept = (rule for rule in RULES.values() if rule.affects(kind, result, floats) and rule.acts_on != "windows")
        return Rules().overridden({rule.name: self.choice(rule.name) for rule in kept})


@lru_cache(maxsize=1024)
def _overridden(rules: Rules, changes: tuple[tuple[str, Any], ...]) -> Rules:
    return replace(rules, **{name.replace("-", "_"): choice for name, choice in changes})


RULES = {rule.name: rule for rule in (Rule(each.name.replace("_", "-"), **each.metadata) for each in fields(Rules))}
# The rules that decide an answer.
CHOICES = {name: tuple(rule.meanings) for name, rule in RULES.items() if rule.acts_on != "verdicts"}
# The rules that users may set.
SETTABLE = CHOICES | {"reading": tuple(RULES["reading"].meanings)}
ANY_READING = {"reading": "any"}
