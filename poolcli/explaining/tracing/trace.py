"""The trace of a report: a few wrong elements, each with the cells that should have reached it and those that did."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from poolcli.core.dtypes import Shape
from poolcli.core.spelling import counted
from poolcli.explaining.tracing import sources
from poolcli.explaining.tracing.excerpt import Excerpt
from poolcli.explaining.tracing.sources import Place

_TRIED, _KEPT = 6, 3  # wrong elements of each tensor
_MAX_TAPS = 2**12  # of a sum whose cells are listed
_PICTURE_ROWS, _PICTURE_COLUMNS = 8, 24
_SPELLED = 4  # positions that form no box


@dataclass(frozen=True)
class TracedElement:
    """A wrong element of `tensor`. Its sources are positions in x, or in dy for a gradient.

    `came_from` is None where the value does not tell. `weights` go with it, where a live subject's were measured.
    """

    tensor: str
    at: Shape
    expected_from: list[Shape]
    came_from: list[Shape] | None
    weights: list[float] | None = None


@np.errstate(all="ignore")
def trace(excerpt: Excerpt) -> list[TracedElement]:
    """Those that could be traced come first."""
    if excerpt.plan.taps > _MAX_TAPS and not excerpt.plan.selects:
        return []
    expected: Callable[[Excerpt, int, Shape], list[Place]] = sources.window_cells
    found: Callable[[Excerpt, int, Shape], list[Place] | None]
    if excerpt.name == "dx":
        expected, found = sources.sending_windows, sources.gradient_sources
    elif excerpt.name == "indices":
        found = sources.indexed_cell
    else:
        found = sources.selected_cell if excerpt.plan.selects else sources.summed_cells
    elements = []
    for at in excerpt.some_wrong(_TRIED):
        right, theirs = [excerpt.position(*place) for place in expected(excerpt, *at)], found(excerpt, *at)
        came_from = None if theirs is None else [excerpt.position(*place) for place in theirs]
        elements.append(TracedElement(excerpt.name, excerpt.position(*at), right, came_from))
    return sorted(elements, key=lambda element: (element.came_from is None, not element.came_from))[:_KEPT]


def trace_lines(elements: list[TracedElement]) -> Iterator[str]:
    """The elements whose sources are known and say something, and a picture of the first that has one."""
    telling = [e for e in elements if e.came_from is not None and (e.came_from != e.expected_from or e.weights)]
    if telling:
        yield "Trace:"
    is_drawn = False
    for element in telling:
        source = "dy" if element.tensor == "dx" else "x"
        theirs, right = (_spelled(source, each) for each in (element.came_from or [], element.expected_from))
        line = f"  {element.tensor}{list(element.at)} came from {theirs}"
        if element.weights:
            line += f" with the weights {', '.join(f'{weight:.6g}' for weight in dict.fromkeys(element.weights))}"
        yield line if theirs == right else f"{line}, not from {right}"
        if not is_drawn and theirs != right and (picture := _picture(element.expected_from, element.came_from or [])):
            is_drawn = True
            yield from (f"    {row}" for row in picture)


def _spelled(tensor: str, positions: list[Shape]) -> str:
    """A box is spelled by its ranges, as in x[0, 1, 2..4, 6..7]."""
    if not positions:
        return "nothing"
    along = [sorted(set(axis)) for axis in zip(*positions, strict=True)]
    if np.prod([len(places) for places in along]) == len(positions) and all(map(_is_even, along)):
        return f"{tensor}[{', '.join(spell_range(_as_range(places)) for places in along)}]"
    listed = " + ".join(f"{tensor}{list(position)}" for position in positions[:_SPELLED])
    return listed if len(positions) <= _SPELLED else f"{listed} and {counted(len(positions) - _SPELLED, 'other')}"


def spell_range(cells: range) -> str:
    """With its last cell, as in 6..8."""
    if len(cells) < 2:
        return str(cells[0]) if cells else "none"
    return f"{cells[0]}..{cells[-1]}" if cells.step == 1 else f"{cells[0]}..{cells[-1]} by {cells.step}"


def _is_even(places: list[int]) -> bool:
    return list(_as_range(places)) == places


def _as_range(places: list[int]) -> range:
    return range(places[0], places[-1] + 1, places[1] - places[0] if len(places) > 1 else 1)


def _picture(right: list[Shape], theirs: list[Shape]) -> list[str]:
    """Both sets side by side, if they lie within a small rectangle."""
    if not (right and theirs):
        return []
    everything = np.array(right + theirs)
    first, sizes = everything.min(axis=0), np.ptp(everything, axis=0) + 1
    varying = np.flatnonzero(sizes > 1)
    if len(varying) != 2 or sizes[varying[0]] > _PICTURE_ROWS or sizes[varying[1]] > _PICTURE_COLUMNS:
        return []
    columns = []
    for heading, positions in (("expected", right), ("yours", theirs)):
        grid = np.full(sizes[varying], ".")
        grid[tuple((np.array(positions) - first)[:, varying].T)] = "#"
        columns.append([heading, *map("".join, grid)])
    width = max(map(len, columns[0]))
    return [f"{left.ljust(width)}  {rest}" for left, rest in zip(*columns, strict=True)]
