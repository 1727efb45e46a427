"""The calls that a case makes to the functions of poolcli.h, and the requests that host.c takes for them."""

import math
import struct
from collections.abc import Collection, Iterator
from typing import NamedTuple, TypeAlias

from poolcli.casefiles import c_case
from poolcli.casefiles.case import Case
from poolcli.core.tasks import RESULTS
from poolcli.subjects.subject import MOST_STORES, POISON_BYTES

FUNCTIONS = {"y": "pool_forward", "dx": "pool_backward", "indices": "pool_indices"}  # They are in host.c's order.
RETURNED, STRAYED = 0, 1  # One of these is the first number of a reply.
RESULT, HEAP = 2, 3  # These follow x and dy among host.c's buffers.
_AT_END = -1
_MOST_PLACEMENTS = 3
_REQUEST = struct.Struct(f"<{16 + 2 * _MOST_PLACEMENTS}q")


class Position(NamedTuple):
    """Where the buffers of one call lie, and the byte that fills its output."""

    offset: int
    poison: int


class Watched(NamedTuple):
    """The bytes whose last store is wanted: in the result of one placement, or in each heap block of one size."""

    buffer: int = RESULT
    offset: int = 0
    size: int = 0
    placement: int = 0
    block_size: int = 0
    most_stores: int = MOST_STORES


UNWATCHED = Watched()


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

    def request(
        self, positions: list[Position], alignment: int, wants_comparisons: bool = False, watched: Watched = UNWATCHED
    ) -> list[bytes]:
        case, sizes = self.case, self.sizes
        widths = (case.x.itemsize, case.x.itemsize, RESULTS[self.result].dtype(case.plan).itemsize)
        listed = [number for position in positions for number in position]
        listed += [0] * (2 * _MOST_PLACEMENTS - len(listed))
        function = list(FUNCTIONS).index(self.result)
        head = _REQUEST.pack(
            function, alignment, *sizes.values(), *widths, wants_comparisons, len(positions), *listed, *watched
        )
        dy = case.dy.astype(case.x.dtype, copy=False).tobytes() if sizes["dy"] and case.dy is not None else b""
        return [head, c_case.packed(case), case.x.tobytes(), dy]


PlacedCall: TypeAlias = tuple[Call, list[Position]]


def calls_of(case: Case, results: Collection[str], is_judged: bool = True) -> Iterator[Call]:
    """In order. `results` are those that the subject has functions for."""
    for earlier in case.earlier:
        yield from calls_of(earlier, results, is_judged=False)
    yield Call("y", case, is_judged)
    for result, is_due in (("indices", case.plan.selects), ("dx", case.dy is not None)):
        if is_due and result in results:
            if case.interposed is not None:  # Each function that may leave something for this one is called on it.
                yield from calls_of(case.interposed, results, is_judged=False)
            yield Call(result, case, is_judged)


def positions_of(case: Case) -> list[Position]:
    """The case's own placement comes first. Between them, they touch both guards and use both poisons."""
    offset, own = case.placement.offset, POISON_BYTES[case.placement.poison]
    (other,) = set(POISON_BYTES.values()) - {own}
    positions = [Position(offset, own), Position(_AT_END, other)]
    return [*positions, Position(0, own)] if offset else positions
