"""Someone's code, however it is reached: a case in, tensors out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

from poolcli.casefiles.case import Case
from poolcli.tensors.blocks import Source

UNSUPPORTED_STATUS = 77


@dataclass(frozen=True)
class Answer:
    """The tensors that a subject gave, and why any are missing."""

    tensors: Mapping[str, Source] = field(default_factory=dict)
    trouble: Literal["unsupported", "crashed", "timed_out"] | None = None
    detail: str = ""
    seconds: Mapping[str, float] = field(default_factory=dict)  # in its own code, for "y" and "dx"


class Subject(Protocol):
    @property
    def words(self) -> list[str]:
        """How a command line names it, if it can."""

    def answer(self, case: Case) -> Answer: ...


def timed_out(seconds: float) -> Answer:
    return Answer(trouble="timed_out", detail=f"no result in {seconds:g} seconds")
