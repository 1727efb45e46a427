"""Follows the lines that a Python subject runs in the user's own files.

An edge is two lines that ran one after the other. Python does not show the operands of a comparison, so the integer
constants of each function that ran stand in for them: `if channels > 1024` yields (place, 1024, 1024).

Tracing slows each line, so it stops after a fixed number of lines in one call. From then on, each line that a function
could still get to counts as having run. So a line that ran is never called unreached.
"""

import dis
import os
import site
import sys
import sysconfig
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from poolcli.subjects.subject import Answer, Trace, Unreached

_MOST_LINES = 20_000
_NOT_THE_USERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)


class Observed(NamedTuple):
    """An answer, with what tracing saw. The lines, as (file, number), are only those that it had not told of before."""

    answer: Answer
    trace: Trace | None = None
    found_lines: frozenset[tuple[str, int]] = frozenset()
    run_lines: frozenset[tuple[str, int]] = frozenset()


class _Code(NamedTuple):
    """What is worked out once for each of the user's functions."""

    file: str
    base: int  # A line's number plus this names the line, alike in every run.
    lines: frozenset[int]
    comparisons: frozenset[tuple[int, int, int]]
    run_lines: set[int]


class LineTracer:
    def __init__(self) -> None:
        self._codes: dict[tuple[str, CodeType], _Code] = {}
        self._told_found, self._told_run = set[tuple[str, int]](), set[tuple[str, int]]()
        self.begin(False)

    @staticmethod
    @cache
    def is_users(file: str) -> bool:
        return not file.startswith(("<frozen", *(folder + os.sep for folder in _NOT_THE_USERS)))

    def begin(self, is_on: bool) -> None:
        """Starts a case. A debugger or a coverage tool that is already tracing is left alone."""
        self._is_on = is_on and sys.gettrace() is None
        self._edges, self._entered = set[int](), dict[int, _Code]()
        self._previous = self._lines_left = 0

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if not self._is_on:
            return function(*arguments)
        self._lines_left = _MOST_LINES
        sys.settrace(self._on_call)
        try:
            return function(*arguments)
        finally:
            sys.settrace(None)

    def end(self, answer: Answer) -> Observed:
        if not self._entered:
            return Observed(answer)
        codes = self._entered.values()
        found = {(code.file, line) for code in codes for line in code.lines} - self._told_found
        run = {(code.file, line) for code in codes for line in code.run_lines} - self._told_run
        self._told_found |= found
        self._told_run |= run
        trace = Trace(frozenset(self._edges), frozenset().union(*(code.comparisons for code in codes)))
        has_failed = answer.trouble in ("crashed", "timed_out")
        return Observed(answer, None if has_failed else trace, frozenset(found), frozenset(run))

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        file = frame.f_code.co_filename
        if not self.is_users(file):
            return None
        if (code := self._codes.get((file, frame.f_code))) is None:
            code = self._codes[file, frame.f_code] = _examined(frame.f_code)
        self._entered[id(code)] = code

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            if event != "line":
                return on_line
            if not self._lines_left:
                code.run_lines.update(_lines_ahead(frame.f_code, frame.f_lasti))
                frame.f_trace = None
                return None
            self._lines_left -= 1
            code.run_lines.add(frame.f_lineno)
            here = code.base + frame.f_lineno
            self._edges.add(self._previous << 32 | here)
            self._previous = here
            return on_line

        return on_line


class LineCoverage:
    """Adds up the lines of many observations. It knows only the functions that were entered."""

    def __init__(self) -> None:
        self._found, self._run = set[tuple[str, int]](), set[tuple[str, int]]()

    def add(self, observed: Observed) -> None:
        self._found |= observed.found_lines
        self._run |= observed.run_lines

    def unreached(self) -> list[Unreached]:
        lines = defaultdict(list)
        for file, line in sorted(self._found - self._run):
            lines[file].append(line)
        return [Unreached(_shortened(file), numbers) for file, numbers in lines.items() if os.path.isfile(file)]


def _examined(code: CodeType) -> _Code:
    base = zlib.crc32(os.fsencode(os.path.basename(code.co_filename))) >> 1
    lines = frozenset(line for _, _, line in code.co_lines() if line and line != code.co_firstlineno)
    place = base + code.co_firstlineno
    comparisons = frozenset((place, number, number) for number in _integers(code.co_consts))
    return _Code(code.co_filename, base, lines, comparisons, set())


@lru_cache(maxsize=1024)
def _lines_ahead(code: CodeType, offset: int) -> frozenset[int]:
    """The lines from this instruction on, and those before it that a loop leads back to."""
    for instruction in reversed(list(dis.get_instructions(code))):
        if instruction.opcode in (*dis.hasjrel, *dis.hasjabs) and instruction.offset >= offset:
            offset = min(offset, instruction.argval)
    return frozenset(line for _, stop, line in code.co_lines() if line and stop > offset)


def _integers(constants: Iterable[Any]) -> Iterator[int]:
    for constant in constants:
        if isinstance(constant, tuple | frozenset):
            yield from _integers(constant)
        elif type(constant) is int and abs(constant) < 2**31:
            yield constant


def _shortened(file: str) -> str:
    path = Path(file)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else file
