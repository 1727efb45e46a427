"""Which lines of a traced build never ran, from its disassembly and the blocks that did.

`objdump -dl` gives the source line of each instruction. In a traced build each basic block calls the tracer:

    pool.c:7    call __sanitizer_cov_trace_pc      a block, named by the address after this call
    pool.c:7    cmp ...; jle 4011f0
    pool.c:8    call __sanitizer_cov_trace_pc      another block, which never ran
    pool.c:9    4011f0: nop                        a jump target without a call

The code is cut at each call and at each jump target. A piece is known not to have run if its block did not, or if no
block of its function did. A line is unreached if that holds for all its instructions, so no line that ran is named.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from poolcli.subjects.compiling import Build
from poolcli.subjects.subject import LinesUnknown, Unreached

_TRACER = "__sanitizer_cov_trace_pc"
_FUNCTION = re.compile(r"([0-9a-f]+) <(.+)>:")
_SOURCE_LINE = re.compile(r"(/.*):(\d+)(?: \(discriminator \d+\))?")
_INSTRUCTION = re.compile(r" *([0-9a-f]+):\t(.*)")
_TARGET = re.compile(r"\b([0-9a-f]+) <([^>]+)>")


class _Instruction(NamedTuple):
    address: int
    line: tuple[str, int] | None
    target: int | None  # The address that it jumps to, calls or mentions.


def unreached(build: Build, blocks: Collection[int]) -> list[Unreached]:
    """For the sources, and the headers in their folders. `blocks` are distances from the tracer, as in trace.h."""
    functions, tracer = _functions(build.c.run_tool("objdump", "-dl", "--no-show-raw-insn", build.program))
    if tracer is None:
        raise LinesUnknown("GNU objdump for this machine is missing, or found no symbols")
    ran = {tracer + block for block in blocks}
    may_have_run: dict[tuple[str, int], bool] = defaultdict(bool)
    for function in functions:
        for instruction, is_possible in _reach(function, tracer, ran):
            if instruction.line:
                may_have_run[instruction.line] |= is_possible

    lines = defaultdict(set)
    names = {file: _users_name(file, build.sources) for file in {file for file, _ in may_have_run}}
    if not any(names.values()):
        raise LinesUnknown("the debug information names none of your files")
    reached = {(names[file], number) for (file, number), is_possible in may_have_run.items() if is_possible}
    for file, number in may_have_run:
        if (name := names[file]) and number and (name, number) not in reached:
            lines[name].add(number)
    return [Unreached(name, sorted(numbers)) for name, numbers in sorted(lines.items())]


def _functions(disassembly: str) -> tuple[list[list[_Instruction]], int | None]:
    """Also gives the tracer's address."""
    functions: list[list[_Instruction]] = []
    tracer, line = None, None
    for text in disassembly.splitlines():
        if match := _INSTRUCTION.fullmatch(text):
            target = _TARGET.search(match[2])
            functions[-1].append(_Instruction(int(match[1], 16), line, int(target[1], 16) if target else None))
        elif match := _SOURCE_LINE.fullmatch(text):
            line = match[1], int(match[2])
        elif (match := _FUNCTION.fullmatch(text)) and not match[2].startswith((".L", "$")):  # Those are labels.
            functions.append([])
            line = None
            tracer = int(match[1], 16) if match[2] == _TRACER else tracer
    return functions, tracer


def _reach(function: list[_Instruction], tracer: int, ran: Collection[int]) -> Iterator[tuple[_Instruction, bool]]:
    """Each instruction, and whether it may have run."""
    calls = {call.address: after.address in ran for call, after in pairwise(function) if call.target == tracer}
    was_entered = any(calls.values()) or not calls  # Nothing is known of a function that is not traced.
    targets = {instruction.target for instruction in function}
    is_possible = was_entered
    for instruction in function:
        if instruction.address in calls:
            is_possible = calls[instruction.address]
        elif instruction.address in targets:
            is_possible = was_entered
        yield instruction, is_possible


def _users_name(file: str, sources: Sequence[str]) -> str | None:
    """The file as the user would spell it, or None if it is not the user's."""
    path = Path(file).resolve()
    spellings = {Path(source).resolve(): source for source in sources}
    if path in spellings:
        return spellings[path]
    beside = (os.path.dirname(source) for known, source in spellings.items() if known.parent == path.parent)
    return next((os.path.join(folder, path.name) for folder in beside), None)
