"""Describes how one tensor differs: how much, where, and in the worst window."""

import math
from dataclasses import dataclass, replace

import numpy as np

from poolcli.core import dtypes, pieces
from poolcli.core.dtypes import Array, Shape
from poolcli.core.plan import Plan
from poolcli.core.tasks import RESULTS
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Comparison
from poolcli.reference.sums import Sums

_MAP_ROWS, _MAP_COLUMNS = 12, 48
_SHOWN_CELLS = 8  # per axis of the worst window
_LOOSE_FROM = 64  # cells in a window
_AXIS_NAMES = ("slice", "row", "column")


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


def examine(judge: Judge, plan: Plan, name: str) -> tuple[Mismatch | None, int]:
    """What is wrong with a tensor, and how many of its elements rounding leaves too open to judge well."""
    shape, expected_shape = judge.claims[name].shape, RESULTS[name].shape(plan)
    total = math.prod(shape)
    if not judge.fits(plan, name):
        return Mismatch(name, shape, expected_shape, total, total, samples=(0, total - 1) if total else ()), 0
    wrong, done, loose, worst, worst_excess = np.zeros(total, bool), 0, 0, None, -1.0
    can_be_loose = judge.tolerance.is_derived and (plan.kind == "lp" or plan.taps >= _LOOSE_FROM)
    for piece in judge.pieces(plan, name):
        comparison = judge.compare(plan, name, piece)
        found = comparison.wrong(plan.element)
        if found.any():
            wrong[done : done + found.size] = found.reshape(-1)
            excess, element = worst_of(comparison, found, shape, done)
            if excess > worst_excess:
                worst, worst_excess = element, excess
        done += found.size
        loose += comparison.loose() if can_be_loose else 0
    return None if worst is None else _described(judge, plan, name, wrong, worst), loose


def _described(judge: Judge, plan: Plan, name: str, wrong: Array, worst: Element) -> Mismatch:
    shape, total = judge.claims[name].shape, wrong.size
    samples = (
        int(np.ravel_multi_index(worst.position, shape)),
        int(wrong.argmax()),
        total - 1 - int(wrong[::-1].argmax()),
    )
    worst = replace(worst, window=_window(judge, plan, name, worst.position))
    blocks = wrong.reshape(pieces.block_shape(plan, RESULTS[name].box(plan)))
    over_space = np.asarray(blocks.any(axis=(0, 4)))
    where = (*_where_in_space(over_space), *_where_in_batch(plan, blocks))
    return Mismatch(name, shape, shape, int(np.count_nonzero(wrong)), total, worst, where, _map(over_space), samples)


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


def _where_in_space(wrong: Array) -> list[str]:
    notes = []
    for axis, name in enumerate(_AXIS_NAMES):
        size = wrong.shape[axis]
        hit = np.flatnonzero(wrong.any(axis=tuple(other for other in range(3) if other != axis)))
        if size > 1 and len(hit) == 1:
            notes.append(
                f"only in {({0: f'the first {name}', size - 1: f'the last {name}'}).get(hit[0], f'{name} {hit[0]}')}"
            )
        elif size > 1 and hit[0] > 0 and len(hit) == size - hit[0]:
            notes.append(f"only in the last {len(hit)} {name}s")
    inside = wrong[tuple(slice(1, -1) if size > 1 else slice(None) for size in wrong.shape)]
    return notes or (["only on the border"] if inside.size and not inside.any() else [])


def _where_in_batch(plan: Plan, blocks: Array) -> list[str]:
    wrong = blocks.any(axis=(1, 2, 3)).reshape(-1, plan.planes_per_sample * plan.channels)
    notes = []
    for name, axis in (("sample", 1), ("channel", 0)):
        hit = np.asarray(wrong.any(axis=axis))
        if hit.size > 1 and hit.sum() == 1:
            notes.append(f"only in {name} {hit.argmax()}")
        elif hit.size > 2 and not hit[0] and hit[1:].all():
            notes.append(f"in every {name} but the first")
    return notes


def _map(wrong: Array) -> tuple[str, ...]:
    """Rows by columns, over all planes and slices, shrunk to fit a terminal."""
    picture = np.asarray(wrong.any(axis=0))
    for axis, most in enumerate((_MAP_ROWS, _MAP_COLUMNS)):
        size = picture.shape[axis]
        picture = np.logical_or.reduceat(picture, np.arange(min(size, most)) * size // min(size, most), axis=axis)
    return tuple("".join("#" if cell else "." for cell in row) for row in picture)
