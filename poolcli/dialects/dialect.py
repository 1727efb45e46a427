"""The record that says all about one framework."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

from poolcli.core.rules import CHOICES, EXTREMES, RULES, Rules
from poolcli.dialects.conditions import WITHOUT, Condition, Request

_FOR_EXTREMES = [name for name in CHOICES if RULES[name].kinds == EXTREMES]
_FOR_INTEGERS = [name for name in CHOICES if RULES[name].types == "integers"]
# The cells of a row, in tables that are narrow enough to read.
ROW_GROUPS = (
    ["default stride", "default layout", *(name for name in CHOICES if name not in _FOR_EXTREMES + _FOR_INTEGERS)],
    _FOR_EXTREMES,
    _FOR_INTEGERS,
)


class Except(NamedTuple):
    """Rules that differ in some situation."""

    where: Condition
    rules: Mapping[str, str]


@dataclass(frozen=True)
class Dialect:
    name: str
    rules: Rules
    exceptions: tuple[Except, ...] = ()
    limits: tuple[Condition, ...] = ()  # what the framework itself accepts
    names: Mapping[str, str] = field(default_factory=dict)  # its own words for poolcli's options, in Markdown
    stride_is_kernel: bool = False  # else the default stride is 1
    layout: str = "channels-first"
    always_batched: bool = False  # tensors have batch and channel axes, so the rank tells the pooled axes
    flag_divisors: tuple[str, str] = ("real", "padded")  # under count_include_pad false and true
    integer_averages: bool = False
    clamps_to_finite: bool = False  # floats, where no clamp is given
    unshown: tuple[str, ...] = ()  # rules that the framework has no way to show
    trusted: tuple[Condition, ...] = ()  # outside these it is known to depart from its rules; translations stay inside
    other_last_windows: tuple[Literal["drop", "keep"], ...] = ()  # what a second ceil mode of its own does
    unsteady: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # choices that vary with its code path

    @cached_property
    def all_limits(self) -> tuple[Condition, ...]:
        """Its own, and the refusal of each quantising option that it has no name for."""
        unnamed = (limit for option, limit in WITHOUT.items() if option not in self.names)
        return (*self.limits, *dict.fromkeys(unnamed))

    def rules_for(self, request: Request) -> Rules:
        """The row, then the framework's flag, then its exceptions; the user's own rules have the last word."""
        changes, flag = {}, request.op.count_include_pad
        if flag is not None:
            changes["divisor"] = self.flag_divisors[flag]
        for exception in self.exceptions:
            if exception.where.holds(request):
                changes |= exception.rules
        return self.rules.overridden(changes | dict(request.op.rules))

    def row(self) -> dict[str, str]:
        """The rules as people read them."""
        cells = {
            "default stride": "kernel" if self.stride_is_kernel else "1",
            "default layout": self.layout.removeprefix("channels-"),
        }
        cells |= self.rules.by_name()
        for exception in self.exceptions:
            for rule in exception.rules.keys() & CHOICES:
                cells[rule] += f"; {exception.where.text}: {exception.rules[rule]}"
        return cells | dict.fromkeys([*self.unshown, *_FOR_INTEGERS * (not self.integer_averages)], "-")
