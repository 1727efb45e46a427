"""Causes at the border: where the padding goes, what it holds, and what it counts for."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.core.notation import NAMED_PADDINGS
from poolcli.core.pieces import Piece
from poolcli.core.plan import Axis, Plan
from poolcli.core.window_counts import same_axis
from poolcli.explaining.bits import RARE
from poolcli.explaining.causes.cause import ALL_RESULTS, Change, cause
from poolcli.explaining.evidence import Evidence
from poolcli.judging.blocks import FaultModel, Pooled
from poolcli.reference.backend import pooling
from poolcli.reference.windows import AxisWindows, Windows

_MAX_KERNEL = 2**10  # whose padded taps are laid out


@cause(
    "swapped-padding-sides",
    "ignored-padding",
    "mirrored-padding",
    "unshifted-padding",
    meaning="swaps the padding's sides, drops it, uses one side's on both, or puts it all at the end",
)
def misplaced_padding(evidence: Evidence) -> Iterator[Change]:
    asked = evidence.plan.window_numbers()["padding"]
    for name, summary, sides in (
        ("swapped-padding-sides", "the padding's two sides are swapped", [(hi, lo) for lo, hi in asked]),
        ("ignored-padding", "the padding is ignored", [(0, 0) for _ in asked]),
        ("mirrored-padding", "the leading padding is used on both sides", [(lo, lo) for lo, _ in asked]),
        ("mirrored-padding", "the trailing padding is used on both sides", [(hi, hi) for _, hi in asked]),
        ("unshifted-padding", "windows start at the first cell, not in the padding", [(0, sum(p)) for p in asked]),
    ):
        if tuple(sides) != asked:
            yield Change(name, summary, {"padding": tuple(sides)})


@cause(
    "undilated-padding",
    "negative-padding",
    "ceil-under-named-padding",
    meaning="works `same` out without the dilation, lets it go below 0, or rounds up under a named padding",
)
def named_padding(evidence: Evidence) -> Iterator[Change]:
    op, axes = evidence.op, evidence.plan.axes
    if op.padding not in NAMED_PADDINGS or op.kernel is None:
        return
    if op.ceil_mode:
        summary = "ceil mode applies although the padding is named"
        yield Change("ceil-under-named-padding", summary, {"padding": tuple((a.lo, a.hi) for a in axes)})
    if op.padding == "valid":
        return
    named = str(op.padding)
    undilated = [same_axis(axis, named, dilated=False) for axis in axes]
    kept = tuple((new.lo, old.lo + old.hi - new.lo) for new, old in zip(undilated, axes, strict=True))
    if any(axis.dilation > 1 for axis in axes):
        for sides in (tuple((axis.lo, axis.hi) for axis in undilated), kept):  # the output's size follows, or is kept
            options = {"padding": sides} | ({"ceil_mode": False} if op.ceil_mode else {})
            yield Change("undilated-padding", "same padding is worked out without the dilation", options)
    for rounds_down in (False, True):
        summary = "same padding goes below 0, so the first cells are skipped"
        yield Change("negative-padding", summary, edit_plan=partial(_unclipped, named, rounds_down))


def _unclipped(named: str, rounds_down: bool, plan: Plan) -> Plan:
    """A negative total is halved toward zero, as C divides, or else down."""
    axes = []
    for axis in plan.axes:
        same = same_axis(axis, named, negative=True)
        total = same.lo + same.hi
        lo = (total + 1 if named == "same-lower" else total) // 2 if rounds_down else same.lo
        axes.append(replace(axis, lo=lo) if total < 0 else axis)
    return replace(plan, axes=tuple(axes))


@cause(
    "edge-padding",
    "reflected-padding",
    meaning="fills the padding with the edge cell, or with the cells mirrored at it",
    bits=RARE,
)
def filled_padding(evidence: Evidence) -> Iterator[Change]:
    fills: list[tuple[str, str, Callable[[Array, int], Array]]] = [
        ("edge-padding", "repeats the edge cell", lambda at, size: np.clip(at, 0, size - 1)),
        ("reflected-padding", "mirrors the cells next to the edge", lambda at, size: _folded(at, size - 1, 0)),
        ("reflected-padding", "mirrors the cells, the edge included", lambda at, size: _folded(at, size, 1)),
    ]
    axes = evidence.plan.axes
    if _has_border(evidence.plan):
        for rank, (name, summary, fill) in enumerate(fills):
            for fills_overhang in {False, any(axis.overhangs for axis in axes)}:
                model = _laid(partial(_filled, fill, fills_overhang))
                yield Change(name, f"the padding {summary}", model=model, bits=rank / 2)


@cause("clamped-start", meaning="moves a window that starts in the padding to the first cell")
def clamped_start(evidence: Evidence) -> Iterator[Change]:
    if _has_border(evidence.plan):
        summary = "a window's start is clamped to the first cell"
        yield Change("clamped-start", f"{summary}, off the dilation's grid", model=_laid(partial(_clamped, False)))
        yield Change("clamped-start", f"{summary}, and its end moves along", model=_laid(partial(_clamped, True)))


def _has_border(plan: Plan) -> bool:
    return any(a.lo or a.hi or a.overhangs for a in plan.axes) and max(a.kernel for a in plan.axes) <= _MAX_KERNEL


def _laid(lay: Callable[[Axis, range], AxisWindows]) -> FaultModel:
    def pool(plan: Plan, piece: Piece, x: Array) -> Pooled:
        return pooling(plan, piece, x, Windows(plan.volume, piece.cells[1:], piece.windows[1:], lay))

    return FaultModel(ALL_RESULTS, pool, strays=True)


def _folded(place: Array, turn: int, repeats_edge: int) -> Array:
    within = place % max(2 * turn, 1)
    return np.where(within + repeats_edge > turn, 2 * turn - repeats_edge - within, within)


def _filled(fill: Callable[[Array, int], Array], fills_overhang: bool, axis: Axis, part: range) -> AxisWindows:
    windows = AxisWindows(axis, part)
    place = windows.start + np.arange(axis.kernel)[:, None] * axis.dilation
    windows.move(fill(place, axis.size), (place < axis.size + axis.hi) | fills_overhang)
    windows.padded = windows.real
    return windows


def _clamped(end_moves: bool, axis: Axis, part: range) -> AxisWindows:
    windows = AxisWindows(axis, part)
    start = np.maximum(windows.start, 0)
    place = start + np.arange(axis.kernel)[:, None] * axis.dilation
    return windows.move(place, place < np.minimum((start if end_moves else windows.start) + axis.span, axis.size))
