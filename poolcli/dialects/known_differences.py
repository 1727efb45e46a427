"""The record of one point on which a real framework departs from its dialect.

The docs list every record. `translate` writes no call that one affects, and `audit` reports those that have a cause.
"""

from collections.abc import Callable
from dataclasses import dataclass

from poolcli.core.options import Options
from poolcli.core.plan import Plan
from poolcli.dialects.conditions import Request

OtherReading = Callable[[Options, Plan], Plan | None]


def _nothing(request: Request) -> bool:
    return False


@dataclass(frozen=True)
class KnownDifference:
    """A bug of a framework, or a point on which its builds or versions disagree.

    text: What the framework does, in full sentences. With a `cause` it is one clause, which follows that name.
    affects: Whether a request may then fail, or give another y or dx on finite input. A difference that shows only in
        indices, masks, NaN or infinities affects no request.
    avoided: Whether `translate` keeps clear of it. If the recorded build is right and no other call would help, it
        only warns.
    cause: Its name as a hazard of a model's node.
    other_reading: The plan that a runtime may follow instead, from which `audit` makes an example.
    """

    text: str
    affects: Callable[[Request], bool] = _nothing
    avoided: bool = True
    cause: str | None = None
    other_reading: OtherReading | None = None

    @classmethod
    def of_reading(cls, cause: str, text: str, other_reading: OtherReading) -> "KnownDifference":
        """It affects the pools with a kernel that have another reading."""

        def affects(request: Request) -> bool:
            return request.op.kernel is not None and other_reading(request.op, request.plan) is not None

        return cls(text, affects, cause=cause, other_reading=other_reading)

    def __str__(self) -> str:
        return f"Hazard `{self.cause}`: {self.text}." if self.cause else self.text
