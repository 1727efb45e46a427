"""Describes how one tensor differs: how much, where, and in the worst window."""

import math
from dataclasses import dataclass, replace

import numpy as np

from poolcli.core import dtypes, pieces
from poolcli.core.dtypes import Array, Shape
from poolcli.core.plan import Plan
from poolcli.core.tasks import RESULTS
from poolcli.judging import location
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Comparison
from poolcli.reference.sums import Sums

_SHOWN_CELLS = 8  # per axis of the worst window


@dataclass(frozen=True)
class Window:
    """`cells` are the real cells in rows; of a large window, the first few on each axis."""

    position: Shape
    cells: list[list[float]]
    real_cells: int
    divisor: float | None


@dataclass(frozen=True)
class Element:
    position: Shape
    expected: float
    actual: float
    allowed: float
    window: Window | None = None


@dataclass(frozen=True)
class Mismatch:
    """`worst` is None when the shape is wrong, and then every element counts as wrong."""

    tensor: str
    shape: Shape
    expected_shape: Shape
    wrong: int
    total: int
    worst: Element | None = None
    where: tuple[str, ...] = ()
    map: tuple[str, ...] = ()
    samples: tuple[int, ...] = ()  # flat offsets of a few wrong elements


def described(judge: Judge, plan: Plan, name: str, wrong: Array, worst: Element) -> Mismatch:
    """`wrong` marks the elements, with the axes of `location`."""
    shape, worst = judge.results[name].shape, replace(worst, window=_window(judge, plan, name, worst.position))
    where, picture = location.describe(wrong), location.picture(wrong)
    return Mismatch(name, shape, shape, int(np.count_nonzero(wrong)), wrong.size, worst, where, picture)


def misshapen(judge: Judge, plan: Plan, name: str) -> Mismatch:
    shape, expected = judge.results[name].shape, RESULTS[name].shape(plan)
    total, pooled = math.prod(shape), list(location.AXES[5 - len(plan.axes) :])
    nouns = ["sample"] * len(plan.leading) + pooled + ["channel"] * len(plan.trailing)
    if plan.leading and not plan.trailing:
        nouns[len(plan.leading) - 1] = "channel"
    sizes = zip(nouns, shape, expected, strict=False)
    where = [f"{found} {noun}{'s' * (found != 1)} for {wanted}" for noun, found, wanted in sizes if found != wanted]
    if len(shape) != len(expected):
        where = [f"rank {len(shape)} for {len(expected)}, {total} elements for {math.prod(expected)}"]
    return Mismatch(name, shape, expected, total, total, where=tuple(where))


def worst_of(comparison: Comparison, wrong: Array, shape: Shape, offset: int = 0) -> tuple[float, Element]:
    """The wrong element that is furthest off; the block starts at `offset` in a tensor of `shape`."""
    with np.errstate(all="ignore"):
        error = np.abs(comparison.actual.astype(np.float64) - comparison.expected)
    error = np.where(wrong, np.where(np.isnan(error), np.inf, error), -1)
    at = int(error.argmax())
    position = tuple(int(n) for n in np.unravel_index(offset + at, shape))
    values = (dtypes.plain(array.flat[at]) for array in (comparison.expected, comparison.actual, comparison.bound))
    expected, actual, allowed = values
    return float(error.flat[at]), Element(position, expected, actual, allowed)


def _window(judge: Judge, plan: Plan, name: str, position: Shape) -> Window | None:
    """The window of an output, or the first window over a cell."""
    leading, dims = len(plan.leading), len(plan.axes)
    place = (0,) * (3 - dims) + position[leading : leading + dims]
    box = [range(at, at + 1) for at in place]
    if name == "dx":
        box = [axis.windows_over(part)[:1] for axis, part in zip(plan.volume, box, strict=True)]
        if not all(box):
            return None
    plane = int(np.ravel_multi_index(position[:leading], plan.leading)) if leading else 0
    piece = pieces.forward_piece(plan, (range(plane, plane + 1), *box))
    x = judge.x.block(plan, piece.cells)[..., position[-1] if plan.trailing else 0, None]
    sums = Sums(plan, piece, x)
    counts = [int(axis.real[0]) for axis in sums.windows.axes]
    cells = sums.windows.gather(dtypes.numbers(x), 0).reshape([max(count, 1) for count in counts])
    shown: Array | list[Array] = (
        cells[:2, :_SHOWN_CELLS, :_SHOWN_CELLS].reshape(-1, min(cells.shape[2], _SHOWN_CELLS)) if all(counts) else []
    )
    number = (*position[:leading], *(part.start for part in box[3 - dims :]), *position[leading + dims :])
    divisor = float(sums.divisor[0, 0]) if plan.kind == "avg" else None
    return Window(number, [[dtypes.plain(cell) for cell in row] for row in shown], math.prod(counts), divisor)
