"""Someone's code, however it is reached: a case in, tensors out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, Protocol

from poolcli.suites.case import Case
from poolcli.tensors.blocks import Source


@dataclass(frozen=True)
class Answer:
    """The tensors that a subject gave, or why there are none."""

    tensors: Mapping[str, Source] = field(default_factory=dict)
    trouble: Literal["unsupported", "crashed", "timed_out"] | None = None
    detail: str = ""


class Subject(Protocol):
    def answer(self, case: Case, name: str) -> Answer: ...

    def rerun(self, folder: Path) -> list[str]:
        """The command that runs it on a saved case."""
