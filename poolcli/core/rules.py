"""The points on which pooling implementations disagree: one record for each."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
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

    def affects(self, kind: str, result: str) -> bool:
        return kind in self.kinds and result in self.results


def _rule(meanings: Mapping[str, str], **reach: Any) -> Any:
    return field(default=next(iter(meanings)), metadata={"meanings": meanings, **reach})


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
    nan: Literal["skip", "propagate", "first"] = _rule(
        {
            "skip": "NaN never wins",
            "propagate": "NaN always wins",
            "first": "NaN survives only as a window's first cell",
        },
        kinds=EXTREMES,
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
    ties: Literal["first", "last", "all", "split"] = _rule(
        {
            "first": "the first of equal cells wins",
            "last": "the last of equal cells wins",
            "all": "each of equal cells takes the whole gradient",
            "split": "equal cells share the gradient",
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
    index: Literal["plane", "tensor", "sample", "window"] = _rule(
        {
            "plane": "indices count within one plane",
            "tensor": "indices count over the whole channels-first tensor",
            "sample": "indices count within one sample as stored",
            "window": "indices count within the window",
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
    lp: Literal["abs", "signed", "scaled"] = _rule(
        {
            "abs": "lp takes absolute values",
            "signed": "lp takes no absolute values, and an odd root keeps the sign",
            "scaled": "lp takes no absolute values, and scales the sum up to a whole window",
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
    sums: Literal["wide", "narrow"] = _rule(
        {
            "wide": "16-bit floats are summed in float32",
            "narrow": "16-bit floats may also be summed in their own type",
        },
        kinds=("avg",),
        results=("y",),
        acts_on="verdicts",
    )

    @property
    def one_winner(self) -> bool:
        return self.ties in ("first", "last")

    def choice(self, name: str) -> str:
        return str(getattr(self, name.replace("-", "_")))

    def by_name(self) -> dict[str, str]:
        return {name: self.choice(name) for name in CHOICES}

    def overridden(self, changes: Mapping[str, Any]) -> "Rules":
        return replace(self, **{name.replace("-", "_"): choice for name, choice in changes.items()})

    def affecting(self, kind: str, result: str) -> "Rules":
        """The same, with the default for every rule that cannot change this result once the windows are laid."""
        kept = (rule for rule in RULES.values() if rule.affects(kind, result) and rule.acts_on != "windows")
        return Rules().overridden({rule.name: self.choice(rule.name) for rule in kept})


RULES = {rule.name: rule for rule in (Rule(each.name.replace("_", "-"), **each.metadata) for each in fields(Rules))}
# The rules that decide an answer, which users may set.
CHOICES = {name: tuple(rule.meanings) for name, rule in RULES.items() if rule.acts_on != "verdicts"}
