"""Follows the lines that a Python subject runs in the user's own files.

The edges of a trace are the lines that ran. Pairs of lines would tell a first call from later ones wherever code sets
itself up lazily, and a run would then depend on its number of jobs.

Python does not show the operands of a comparison, so the integer constants of each function that ran stand in for them:
`if channels > 1024` counts as comparing 1024 with 1024 in that function.

Tracing slows the code, so each call has a budget, after which it runs untraced. Any function may then have run any of
its lines, unseen. So from then on only the outermost function's lines can be called unreached, and only those that lie
before the loop or the statement that it was in.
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

_BUDGET = 200_000  # Each function call spends 1 of this, in a library too.
_LINE_COST = 10
_NOT_THE_USERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")),
    *site.getsitepackages(),
    site.getusersitepackages(),
    str(Path(__file__).parents[1]),
)


Line = tuple[str, int]  # This is a file, and a line's number.


class Observed(NamedTuple):
    """An answer, with what tracing saw. The lines are only those that it had not told of before."""

    answer: Answer
    trace: Trace | None = None
    found_lines: frozenset[Line] = frozenset()
    run_lines: frozenset[Line] = frozenset()
    # If tracing was cut short, these are the lines of the functions that poolcli calls itself.
    outermost_lines: frozenset[Line] | None = None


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
        self._told_found, self._told_run, self._outermost_lines = set[Line](), set[Line](), set[Line]()
        self.begin(False)

    @staticmethod
    @cache
    def is_users(file: str) -> bool:
        return not file.startswith(("<", *(folder + os.sep for folder in _NOT_THE_USERS)))

    def begin(self, is_on: bool) -> None:
        """Starts a case. A debugger or a coverage tool that is already tracing is left alone."""
        self._is_on = is_on and sys.gettrace() is None
        self._edges, self._entered = set[int](), dict[int, _Code]()
        self._budget = 0
        self._was_cut_short = False
        self._outermost: FrameType | None = None

    def call(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
        if not self._is_on:
            return function(*arguments)
        self._budget = _BUDGET
        sys.settrace(self._on_call)
        try:
            return function(*arguments)
        finally:
            sys.settrace(None)
            self._outermost = None

    def end(self, answer: Answer) -> Observed:
        codes = self._entered.values()
        found = {(code.file, line) for code in codes for line in code.lines} - self._told_found
        run = {(code.file, line) for code in codes for line in code.run_lines} - self._told_run
        self._told_found |= found
        self._told_run |= run
        trace = None
        if codes and answer.trouble not in ("crashed", "timed_out"):
            comparisons = frozenset().union(*(code.comparisons for code in codes))
            trace = Trace(frozenset(self._edges), comparisons, self._was_cut_short)
        outermost = frozenset(self._outermost_lines) if self._was_cut_short else None
        return Observed(answer, trace, frozenset(found), frozenset(run), outermost)

    def _on_call(self, frame: FrameType, event: str, argument: Any) -> Any:
        if not self._spend(1) or not self.is_users(frame.f_code.co_filename):
            return None
        code = self._known(frame.f_code)
        self._entered[id(code)] = code
        if self._outermost is None:
            self._outermost = frame
            self._outermost_lines.update((code.file, line) for line in code.lines)

        def on_line(frame: FrameType, event: str, argument: Any) -> Any:
            if event == "line":
                code.run_lines.add(frame.f_lineno)
                self._edges.add(code.base + frame.f_lineno)
                self._spend(_LINE_COST)
            return on_line

        return on_line

    def _known(self, code: CodeType) -> _Code:
        key = code.co_filename, code  # Code objects from two files can be equal.
        if key not in self._codes:
            self._codes[key] = _examined(code)
        return self._codes[key]

    def _spend(self, cost: int) -> bool:
        """Stops tracing once the budget is spent. Gives whether tracing goes on."""
        self._budget -= cost
        if self._budget > 0:
            return True
        sys.settrace(None)
        self._was_cut_short = True
        if frame := self._outermost:
            self._known(frame.f_code).run_lines.update(_lines_ahead(frame.f_code, frame.f_lasti))
        return False


class LineCoverage:
    """Adds up the lines of many observations. It knows only the functions that were entered."""

    def __init__(self) -> None:
        self._found, self._run = set[Line](), set[Line]()
        self._outermost: frozenset[Line] | None = None

    def add(self, observed: Observed) -> None:
        self._found |= observed.found_lines
        self._run |= observed.run_lines
        if observed.outermost_lines is not None:
            self._outermost = observed.outermost_lines

    def unreached(self) -> list[Unreached]:
        watched = self._found if self._outermost is None else self._outermost
        lines = defaultdict(list)
        for file, line in sorted(watched - self._run):
            lines[file].append(line)
        return [Unreached(_shortened(file), numbers) for file, numbers in lines.items()]


def _examined(code: CodeType) -> _Code:
    base = zlib.crc32(os.fsencode(os.path.basename(code.co_filename))) >> 1
    lines = frozenset(line for _, _, line in code.co_lines() if line and line != code.co_firstlineno)
    place = base + code.co_firstlineno
    # From Python 3.14 on, an integer up to 255 is part of an instruction, and not among the constants.
    small = [each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_SMALL_INT"]
    comparisons = frozenset((place, number, number) for number in _integers([*code.co_consts, *small]))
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
