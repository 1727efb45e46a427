"""Values and options as people write them: flags on the command line, keywords in Python."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from typing import Any

on_command_line = ContextVar("on_command_line", default=False)

_FLAGS = {"global_pool": "global", "rules": "rule"}


def option(name: str, *value: object) -> str:
    """An option, with or without a value, as whoever reads the message would give it."""
    if on_command_line.get():
        return " ".join(flags_for({name: value[0]})) if value else f"--{_flag(name)}"
    return f"{name}={value[0]!r}" if value else f"{name}="


def argument(name: str) -> str:
    """A tensor that the commands take by position."""
    return name.upper() if on_command_line.get() else name


def flags_for(options: Mapping[str, Any]) -> list[str]:
    """Keyword arguments as command-line flags."""
    flags = []
    for name, value in options.items():
        flag = _flag(name)
        if name == "rules":
            flags += [word for rule, choice in value.items() for word in (f"--{flag}", f"{rule}={choice}")]
        elif name == "clamp" and value is not None:
            flags += [f"--{flag}", spell_bounds(value)]
        elif isinstance(value, bool):
            flags.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            flags += [f"--{flag}", "none" if value is None else spell(value)]
    return flags


def command_line(words: Sequence[str]) -> str:
    """A line for a POSIX shell that survives being printed: control characters come from printf."""

    def quoted(word: str) -> str:
        if word.isprintable():
            return shlex.quote(word)
        parts = re.split(r"(\n)", word)  # a substitution would lose a final line break
        escaped = ("".join(f"\\{byte:03o}" for byte in os.fsencode(part)) for part in parts)
        return "".join(
            "'\n'" if part == "\n" else f"\"$(printf '{e}')\"" for part, e in zip(parts, escaped, strict=True)
        )

    return " ".join(map(quoted, words))


def path_word(path: object) -> str:
    """A path that no command takes for a flag."""
    return f"./{path}" if str(path).startswith("-") else str(path)


def spell(value: object) -> str:
    """An option's value as the command line takes it."""
    if not isinstance(value, tuple):
        return str(value)
    words = [_spell_item(item) for item in value]
    return ",".join(words) + ("," if len(words) == 1 else "")


def spell_bounds(bounds: Sequence[float]) -> str:
    return ":".join(str(bound).removesuffix(".0") for bound in bounds)


def spell_shape(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes)) or "a scalar"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def quote(value: object) -> str:
    try:
        text = " ".join(repr(value).split())
    except ValueError:  # Python will not print integers of thousands of digits
        text = "a huge number"
    return text if len(text) <= 60 else text[:57] + "..."


def _spell_item(item: object) -> str:
    if isinstance(item, tuple):
        return str(item[0]) if item[0] == item[1] else f"{item[0]}:{item[1]}"
    return "_" if item is None else str(item)


def _flag(name: str) -> str:
    return _FLAGS.get(name, name.replace("_", "-"))
