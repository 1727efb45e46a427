"""The calls that a case makes to the functions of poolcli.h, and the requests that host.c takes for them."""

import math
import struct
from collections.abc import Collection, Iterator
from typing import NamedTuple

from poolcli.casefiles import c_case
from poolcli.casefiles.case import Case
from poolcli.core.tasks import RESULTS
from poolcli.subjects.subject import POISON_BYTES

FUNCTIONS = {"y": "pool_forward", "dx": "pool_backward", "indices": "pool_indices"}  # They are in host.c's order.
RETURNED, STRAYED = 0, 1  # One of these is the first number of a reply.
_AT_END = -1
_MOST_PLACEMENTS = 3
_REQUEST = struct.Struct(f"<{10 + 2 * _MOST_PLACEMENTS}q")


class Position(NamedTuple):
    """Where the buffers of one call lie, and the byte that fills its output."""

    offset: int
    poison: int


class Call(NamedTuple):
    result: str
    case: Case
    is_judged: bool

    @property
    def function(self) -> str:
        return FUNCTIONS[self.result]

    @property
    def sizes(self) -> dict[str, int]:
        """The bytes of each buffer, in host.c's order."""
        kind, plan, dy = RESULTS[self.result], self.case.plan, self.case.dy
        dy_bytes = dy.size * plan.element.size if self.result == "dx" and dy is not None else 0
        result_bytes = math.prod(kind.shape(plan)) * kind.dtype(plan).itemsize
        return {"x": self.case.x.nbytes, "dy": dy_bytes, self.result: result_bytes}

    def request(self, positions: list[Position], alignment: int, wants_trace: bool = False) -> list[bytes]:
        case, sizes = self.case, self.sizes
        widths = (case.x.itemsize, case.x.itemsize, RESULTS[self.result].dtype(case.plan).itemsize)
        listed = [number for position in positions for number in position]
        listed += [0] * (2 * _MOST_PLACEMENTS - len(listed))
        function = list(FUNCTIONS).index(self.result)
        head = _REQUEST.pack(function, alignment, *sizes.values(), *widths, wants_trace, len(positions), *listed)
        dy = case.dy.astype(case.x.dtype, copy=False).tobytes() if sizes["dy"] and case.dy is not None else b""
        return [head, c_case.packed(case), case.x.tobytes(), dy]


def calls_of(case: Case, results: Collection[str], is_judged: bool = True) -> Iterator[Call]:
    """In order. `results` are those that the subject has functions for."""
    for earlier in case.earlier:
        yield from calls_of(earlier, results, is_judged=False)
    yield Call("y", case, is_judged)
    if case.plan.selects and "indices" in results:
        yield Call("indices", case, is_judged)
    if case.dy is not None and "dx" in results:
        if case.interposed is not None:
            yield Call("y", case.interposed, is_judged=False)
        yield Call("dx", case, is_judged)


def positions_of(case: Case) -> list[Position]:
    """The case's own placement comes first. Between them, they touch both guards and use both poisons."""
    offset, own = case.placement.offset, POISON_BYTES[case.placement.poison]
    (other,) = set(POISON_BYTES.values()) - {own}
    positions = [Position(offset, own), Position(_AT_END, other)]
    return [*positions, Position(0, own)] if offset else positions
