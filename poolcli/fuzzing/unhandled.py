"""Settings that a subject neither declines nor handles, and how to leave them out."""

import itertools
from dataclasses import dataclass, field
from typing import Any, Literal

from poolcli.core.spelling import command_line, flags_for, on_command_line, option
from poolcli.generation.factors import Factors, Setting, Size


@dataclass(frozen=True)
class Unhandled:
    values: dict[str, list[Any]] = field(default_factory=dict)  # for a field of a Setting
    fixed: dict[str, Any] = field(default_factory=dict)  # the only value of a window's option that works
    handled: dict[str, list[Any]] = field(default_factory=dict)
    language: Literal["python", "c", "program"] = "python"

    def __bool__(self) -> bool:
        return bool(self.values or self.fixed)

    def terms_of(self, factors: Factors) -> list[str]:
        """Those that a case meets."""
        setting = factors.setting._asdict()
        met = [setting[name] == value for name, values in self.values.items() for value in values]
        met += [factors.slides and window_option(factors, name) != value for name, value in self.fixed.items()]
        return list(itertools.compress(self.terms, met))

    def excludes_setting(self, setting: Setting) -> bool:
        return any(getattr(setting, name) in values for name, values in self.values.items())

    def __str__(self) -> str:
        if on_command_line.get():
            pins = command_line(self.pins)
        else:
            pins = ", ".join(option(name, value) for name, value in self.keywords.items())
        declining = "raise NotImplementedError" if self.language == "python" else "exit with 77"
        if self.language == "c" and not self.fixed:
            tests = " || ".join(_test_in_c(name, self.handled[name]) for name in self.values)
            declining = f"if ({tests}) return POOLCLI_UNSUPPORTED;"
        elif self.language == "c":
            declining = "return POOLCLI_UNSUPPORTED"
        return (
            f"Unhandled: {', '.join(self.terms)}. Your code neither declines these nor gets them right.\n"
            f"  Leave them out with: {pins}\n"
            f"  Or decline them: {declining}"
        )

    @property
    def terms(self) -> list[str]:
        values = [f"{name}={_spelled(name, value)}" for name, values in self.values.items() for value in values]
        return values + [f"{name}!={str(value).lower()}" for name, value in self.fixed.items()]

    @property
    def keywords(self) -> dict[str, Any]:
        lists = {name: ",".join(_spelled(name, value) for value in self.handled[name]) for name in self.values}
        if self.fixed:  # a kernel says already that the windows slide
            lists.pop("windows", None)
        return lists | self.fixed

    @property
    def pins(self) -> list[str]:
        return flags_for(self.keywords)


def window_option(factors: Factors, name: str) -> Any:
    """A probe has the same numbers on every axis."""
    if name == "ceil_mode":
        return factors.ceil_mode
    if name == "padding" and factors.named_padding:
        return factors.named_padding
    numbers = {factors.get(Size(name, axis)) for axis in factors.axes}
    return numbers.pop() if len(numbers) == 1 else getattr(factors, name)


def _spelled(name: str, value: Any) -> str:
    return ("3" if value else "none") if name == "divisor" else str(value)


def _test_in_c(name: str, handled: list[Any]) -> str:
    """True for every other value."""
    if name == "layout":
        return "c->channels_last" if handled == ["channels-first"] else "!c->channels_last"
    if name == "divisor":
        return "!c->divisor" if handled == [True] else "c->divisor"
    tests = [f"c->{name} != {value if name == 'dims' else f'POOLCLI_{value.upper()}'}" for value in handled]
    return tests[0] if len(tests) == 1 else f"({' && '.join(tests)})"
