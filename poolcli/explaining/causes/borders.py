"""Causes at the border: where the padding goes, what it holds, and what it counts for."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from poolcli.core import dtypes, pieces
from poolcli.core.dtypes import Array
from poolcli.core.notation import NAMED_PADDINGS
from poolcli.core.pieces import Piece
from poolcli.core.plan import Axis, Plan
from poolcli.explaining.causes.cause import ALL_RESULTS, FOR_A_GUESS, Change, Evidence, Stage, cause
from poolcli.judging.blocks import FaultModel, Pooled
from poolcli.judging.tolerance import finite
from poolcli.reference.backend import by_window, pooling
from poolcli.reference.overrides import Overrides
from poolcli.reference.sums import Sums
from poolcli.reference.windows import AxisWindows, Windows

_MAX_KERNEL = 2**10  # whose padded taps are laid out
_SOLVED_TAPS = 2**22  # that border divisors are read off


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
    odd_first = op.padding == "same-lower"
    totals = [max((a.out - 1) * a.stride + a.kernel - a.size, 0) for a in axes]
    for wholes in (totals, [a.lo + a.hi for a in axes]):  # the output's size follows the padding, or is kept
        starts = [(total + odd_first) // 2 for total in totals]
        sides = tuple((start, whole - start) for start, whole in zip(starts, wholes, strict=True))
        options = {"padding": sides} | ({"ceil_mode": False} if op.ceil_mode else {})
        if any(axis.dilation > 1 for axis in axes):
            yield Change("undilated-padding", "same padding is worked out without the dilation", options)
    for halve in (lambda total: int((total + odd_first) / 2), lambda total: (total + odd_first) // 2):
        summary = "same padding goes below 0, so the first cells are skipped"
        yield Change("negative-padding", summary, edit_plan=partial(_unclipped, halve))


def _unclipped(halve: Callable[[int], int], plan: Plan) -> Plan:
    totals = [(axis.out - 1) * axis.stride + axis.span - axis.size for axis in plan.axes]
    axes = (replace(a, lo=halve(total)) if total < 0 else a for a, total in zip(plan.axes, totals, strict=True))
    return replace(plan, axes=tuple(axes))


@cause(
    "edge-padding",
    "reflected-padding",
    meaning="fills the padding with the edge cell, or with the cells mirrored at it",
)
def filled_padding(evidence: Evidence) -> Iterator[Change]:
    fills: list[tuple[str, str, Callable[[Array, int], Array]]] = [
        ("edge-padding", "repeats the edge cell", lambda at, size: np.clip(at, 0, size - 1)),
        ("reflected-padding", "mirrors the cells next to the edge", lambda at, size: _folded(at, size - 1, 0)),
        ("reflected-padding", "mirrors the cells, the edge included", lambda at, size: _folded(at, size, 1)),
    ]
    axes = evidence.plan.axes
    if _has_border(evidence.plan):
        for name, summary, fill in fills:
            for fills_overhang in {False, any(axis.overhangs for axis in axes)}:
                yield Change(name, f"the padding {summary}", model=_laid(partial(_filled, fill, fills_overhang)))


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


@cause("border-divisor", meaning="has the right sums, and whole divisors that no rule gives; they are printed")
def border_divisor(evidence: Evidence) -> Iterator[Change]:
    plan, judge, samples = evidence.plan, evidence.judge, evidence.samples("y")
    per_plane = int(np.prod(plan.output_shape)) // plan.planes * plan.taps
    if plan.kind != "avg" or plan.requantises or samples is None or per_plane > _SOLVED_TAPS:
        return
    piece = pieces.forward_piece(
        plan, (range(min(plan.planes, 8, _SOLVED_TAPS // per_plane)), *pieces.all_windows(plan)[1:])
    )
    sums = Sums(plan, piece, judge.x.block(plan, piece.cells))
    theirs = by_window(dtypes.numbers(judge.results["y"].block(plan, piece.windows))).astype(np.float64)
    with np.errstate(all="ignore"):
        fitted = finite(sums.total**2).sum(axis=(0, 2)) / finite(sums.total * theirs).sum(axis=(0, 2))
    divisors = np.where(np.isfinite(fitted), np.round(fitted), sums.divisor[:, 0])
    changed = divisors != sums.divisor[:, 0]
    pairs = sorted(set(zip(sums.divisor[changed, 0].tolist(), divisors[changed].tolist(), strict=True)))
    # Each divisor is read off one output. Its neighbours must lie well outside the tolerance, unless more confirm it.
    spacing = (samples.bound / np.maximum(np.abs(samples.expected), 1e-300)).min() * divisors.max()
    is_telling = spacing < (0.25 if evidence.wrong("y") > len(pairs) else 0.002)
    if pairs and is_telling and 1 <= divisors.min() <= divisors.max() <= 4 * np.prod([a.span for a in plan.axes]):
        listed = ", ".join(f"{found:g} for {right:g}" for right, found in pairs[:8])
        if len(pairs) > 8:
            listed += ", ..."
        model = FaultModel(("y", "dx"), partial(_divided_by, divisors.reshape([axis.out for axis in plan.volume])))
        summary = f"the sums are right, but some windows divide by {listed}"
        yield Change(
            "border-divisor", summary, model=model, evidence_needed=FOR_A_GUESS, stage=Stage.FITTED, is_fallback=True
        )


def _divided_by(divisors: Array, plan: Plan, piece: Piece, x: Array) -> Pooled:
    of_piece = divisors[np.ix_(*piece.windows[1:])].reshape(-1, 1)
    return pooling(plan, piece, x, overrides=Overrides(divisor=lambda *_: of_piece))
