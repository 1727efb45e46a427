"""Where in a tensor some marked elements lie, in words and as a map."""

import numpy as np

from poolcli.core import pieces
from poolcli.core.dtypes import Array, Shape
from poolcli.core.plan import Plan
from poolcli.core.tasks import RESULTS

AXES = ("sample", "channel", "slice", "row", "column")
_MAP_ROWS, _MAP_COLUMNS = 12, 48
_LISTED_RUNS = 4
_MAX_PERIOD = 256
_CONFIRMING_PLACES = 12  # that must repeat earlier ones, so that scattered marks show no period by chance


def by_axes(plan: Plan, name: str, marks: Array) -> Array:
    """A tensor of marks with the five AXES."""
    blocks = marks.reshape(pieces.block_shape(plan, RESULTS[name].box(plan)))
    if plan.trailing:
        return np.moveaxis(blocks, -1, 1)
    return blocks.reshape(-1, plan.planes_per_sample, *blocks.shape[1:-1])


def profiles(marks: Array) -> list[Array]:
    """For each axis, the places that have any mark."""
    planes, space = np.asarray(marks.any(axis=(2, 3, 4))), np.asarray(marks.any(axis=(0, 1)))
    others: list[tuple[Array, Shape]] = [
        (planes, (1,)),
        (planes, (0,)),
        (space, (1, 2)),
        (space, (0, 2)),
        (space, (0, 1)),
    ]
    return [np.asarray(part.any(axis=axes)) for part, axes in others]


def describe(marks: Array) -> tuple[str, ...]:
    notes = [places(noun, marked) for noun, marked in zip(AXES, profiles(marks), strict=True)]
    in_space = [note for note in notes[2:] if note]
    space = np.asarray(marks.any(axis=(0, 1)))
    inside = space[tuple(slice(1, -1) if size > 1 else slice(None) for size in space.shape)]
    if inside.size and not inside.any() and not any("the " in note for note in in_space):
        in_space = ["only on the border"]
    return (*in_space, *(note for note in notes[:2] if note))


def places(noun: str, marked: Array) -> str | None:
    """Which places along one axis are marked, unless it is all of them or too scattered to tell."""
    hit, size, is_spatial = np.flatnonzero(marked), marked.size, noun in AXES[2:]
    if len(hit) == size:
        return None
    if len(hit) == 1:
        ends = {0: f"the first {noun}", size - 1: f"the last {noun}"} if is_spatial else {}
        return f"only in {ends.get(hit[0], f'{noun} {hit[0]}')}"
    if hit[0] == 1 and len(hit) == size - 1 and not is_spatial:
        return f"in every {noun} but the first"
    if len(hit) == size - hit[0]:
        numbers = "" if is_spatial else f" ({hit[0]} to {size - 1})"
        return f"only in the last {len(hit)} {noun}s{numbers}"
    runs = np.split(hit, np.flatnonzero(np.diff(hit) > 1) + 1)
    if len(runs) > 2 and (period := _period(marked, hit)):
        phases = np.unique(hit % period)
        if len(phases) <= _LISTED_RUNS:
            return f"only in {noun}s {', '.join(map(str, phases))} of every {period} (a period of {period})"
        return f"with a period of {period} {noun}s"
    if len(runs) > _LISTED_RUNS:
        return None if is_spatial else f"in {len(hit)} of {size} {noun}s, from {hit[0]} to {hit[-1]}"
    return f"only in {noun}s " + ", ".join(f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)


def _period(marked: Array, hit: Array) -> int | None:
    """It counts from the first mark, since the seams between tiles leave none at the start."""
    rest = marked[hit[0] :]
    longest = min(len(rest) // 3, len(rest) - _CONFIRMING_PLACES, _MAX_PERIOD)
    return next((period for period in range(2, longest + 1) if np.array_equal(rest[period:], rest[:-period])), None)


def picture(marks: Array) -> tuple[str, ...]:
    """Rows by columns, over all planes and slices, shrunk to fit a terminal."""
    cells = np.asarray(marks.any(axis=(0, 1)).any(axis=0))
    for axis, most in enumerate((_MAP_ROWS, _MAP_COLUMNS)):
        size = cells.shape[axis]
        cells = np.logical_or.reduceat(cells, np.arange(min(size, most)) * size // min(size, most), axis=axis)
    return tuple("".join("#" if cell else "." for cell in row) for row in cells)
