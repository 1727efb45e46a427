"""The points on which pooling implementations disagree, and the choices on each."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

KINDS = ("max", "min", "avg", "sum", "lp")
LAYOUTS = ("channels-first", "channels-last")

# The kernels number each choice by its place here.
CHOICES: dict[str, tuple[str, ...]] = {
    "last-window": ("drop", "keep"),
    "start": ("inf", "finite", "zero"),
    "nan": ("skip", "propagate", "first"),
    "pad": ("ignore", "zero", "rim"),
    "ties": ("first", "last", "all", "split"),
    "divisor": ("kernel", "padded", "real"),
    "index": ("plane", "tensor", "sample", "window"),
    "adaptive": ("variable", "fixed"),
    "lp": ("abs", "signed", "scaled"),
    "mask": ("gradient", "tally", "first-hit"),
}


@dataclass(frozen=True)
class Rules:
    """One choice for every rule."""

    last_window: str = "drop"
    start: str = "inf"
    nan: str = "skip"
    pad: str = "ignore"
    ties: str = "first"
    divisor: str = "kernel"
    index: str = "plane"
    adaptive: str = "variable"
    lp: str = "abs"
    mask: str = "gradient"

    @property
    def one_winner(self) -> bool:
        return self.ties in ("first", "last")

    def by_name(self) -> dict[str, str]:
        return {name: getattr(self, name.replace("-", "_")) for name in CHOICES}

    def overridden(self, changes: Mapping[str, str]) -> "Rules":
        return replace(self, **{name.replace("-", "_"): choice for name, choice in changes.items()})
