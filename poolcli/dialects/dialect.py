"""The record that says all about one framework."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from poolcli.core.rules import CHOICES, Rules
from poolcli.dialects.conditions import Condition, Request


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
        return cells
