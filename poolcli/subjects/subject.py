"""Someone's code, however it is reached: a case in, tensors out."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from poolcli.casefiles.case import Case
from poolcli.core.spelling import command_line
from poolcli.subjects.runtimes import Runtime
from poolcli.tensors.blocks import Source

UNSUPPORTED_STATUS = 77
# The byte that fills a buffer before a call. All ones is NaN in every float type, and 0x7B is a huge finite number.
POISON_BYTES = {"finite": 0x7B, "nan": 0xFF}


@dataclass(frozen=True)
class Answer:
    """The tensors that a subject gave, and why any are missing."""

    tensors: Mapping[str, Source] = field(default_factory=dict)
    trouble: Literal["unsupported", "crashed", "timed_out"] | None = None
    detail: str = ""
    seconds: Mapping[str, float] = field(default_factory=dict)  # The time in its own code, for "y" and "dx".
    headline: str = ""  # The trouble in one line.
    origin: Hashable = None  # It is equal for two crashes that the same fault caused, whatever their cases.
    poison: int | None = None  # The byte that the outputs were filled with, if poolcli provided them.
    # C functions are called again with their buffers elsewhere. These repeats gave other bits, and need judging too.
    repeats: "tuple[Answer, ...]" = ()


@dataclass(frozen=True)
class Trace:
    """What a subject's code did on one case. The numbers are the same in every run."""

    edges: frozenset[int]  # Each names two blocks, or two lines, that ran one after the other.
    comparisons: frozenset[tuple[int, int, int]]  # Each is a place in the code, and the two integers compared there.


class Unreached(NamedTuple):
    file: str
    lines: list[int]


class LinesUnknown(Exception):
    """Says why a subject with source code cannot tell which of its lines ran."""


@dataclass(frozen=True)
class Replay:
    """How a command line names a subject, with all that its behaviour depends on."""

    flags: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    program: tuple[str, ...] = ()

    def line(self, words: Sequence[str]) -> str:
        """The shell line that runs a command, such as `poolcli golden FOLDER`, on the subject."""
        variables = [f"{name}={command_line([value])}" for name, value in self.environment.items()]
        program = ["--", *self.program] if self.program else []
        return " ".join([*variables, command_line([*words, *self.flags, *program])])


class Subject(Protocol):
    @property
    def has_backward(self) -> bool:
        """Whether it may give a gradient. It can still decline each one."""

    @property
    def requested(self) -> Sequence[str]:
        """The optional results that the user asked for by name, and that a run must therefore test."""

    @property
    def stateless(self) -> bool:
        """Whether no call can affect a later one."""

    @property
    def replay(self) -> Replay | None:
        """None if no command line can name it."""

    @property
    def runtime(self) -> Runtime | None:
        """The runtime, if it is one."""

    @property
    def files(self) -> Sequence[str]:
        """Its own files, which no output may overwrite."""

    def answer(self, case: Case) -> Answer:
        """Calls it on `case.earlier`, then forward, and then backward if the case has `dy`.

        If only the gradient is declined, the trouble is "unsupported", and the forward tensors are there.
        """

    def restart(self) -> None:
        """Makes it forget all earlier calls, if it has a process of its own."""

    def trace(self, case: Case) -> Trace | None:
        """Feedback that steers a search. None if the subject gives none, or if it crashed or hung on this case."""

    def unreached(self) -> list[Unreached]:
        """The lines of its source that no traced case ran. May raise LinesUnknown."""

    @property
    def untraced(self) -> int:
        """How many of its answers `unreached` leaves out: large cases, whose traces were not asked for."""


def crashed(headline: str, origin: Hashable, *more: str) -> Answer:
    """`more` are the lines that follow the headline in the report."""
    detail = "\n".join(part for part in (headline, *more) if part)
    return Answer(trouble="crashed", detail=detail, headline=headline, origin=origin)


def timed_out(seconds: float, output: str = "") -> Answer:
    headline = f"no result in {seconds:g} seconds"
    return Answer(trouble="timed_out", detail=f"{headline}\n{output}".strip(), headline=headline, origin="timed out")


def strayed(function: str, buffer: str, size: int, offset: int, wrote: bool, output: str = "") -> Answer:
    """An access to byte `offset` of a buffer with `size` bytes, which lies outside it, or changed an input."""
    if 0 <= offset < size:
        headline, place = f"{function} changed its input {buffer}", f"It wrote to byte {offset}."
        return crashed(headline, (function, "changed", buffer), place, output)
    access, side = "wrote" if wrote else "read", "before the start" if offset < 0 else "past the end"
    place = f"That was at byte {offset}, and {buffer} has {size}."
    return crashed(f"{function} {access} {side} of {buffer}", (function, access, side, buffer), place, output)
