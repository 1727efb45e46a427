"""`any_tie`: the gradients that some routing among equal cells could give."""

from collections.abc import Iterable, Iterator

import numpy as np

from poolcli.core import pieces
from poolcli.core.dtypes import Array
from poolcli.core.pieces import Piece
from poolcli.core.plan import Plan
from poolcli.judging import accepted, bounds
from poolcli.judging.blocks import GradientBlock
from poolcli.judging.tolerance import Comparison, Tolerance, finite
from poolcli.reference.extremes import Extremes


def usual_routings(block: GradientBlock, indices: Array | None) -> Iterator[Array]:
    """What each tap adds under the other tie rules; or, given indices, under those alone."""
    pooled = _extremes(block)
    if indices is not None:
        named = pooled.named_by(indices) & accepted.eligible(pooled)
        yield np.where(np.where(named.any(axis=1, keepdims=True), named, pooled.takers()), block.dy[:, None], 0.0)
        return
    for ties in ("first", "last", "column"):
        yield np.where(pooled.winners(ties), block.dy[:, None], 0.0)
    yield np.where(pooled.hits, block.dy[:, None], 0.0)
    yield np.where(pooled.hits, (block.dy / np.maximum(pooled.hits.sum(axis=1), 1))[:, None], 0.0)


def within_reach(block: GradientBlock, tolerance: Tolerance) -> Array:
    """The cells that hold no more and no less than their windows can give."""
    pooled = _extremes(block)
    windows, taps = pooled.windows, accepted.eligible(pooled)
    offered = np.where(taps, block.dy[:, None], 0.0)
    only_taker = taps.sum(axis=1, keepdims=True) == 1
    least = windows.scatter(np.where(only_taker, offered, np.minimum(offered, 0)))
    most = windows.scatter(np.where(only_taker, offered, np.maximum(offered, 0)))
    slack = tolerance.bound(block.dx, accepted.for_gradient(block, gradients=offered).bound)
    return np.asarray((least - slack <= block.actual) & (block.actual <= most + slack))


def balanced(plan: Plan, planes: range, blocks: Iterable[tuple[Piece, GradientBlock]], tolerance: Tolerance) -> Array:
    """The cells of these planes whose group of ties, linked by any chain of windows, holds its windows' gradient.

    Only three numbers are kept for each cell, so the pieces may be small.
    """
    shape = pieces.block_shape(plan, (planes, *pieces.all_cells(plan)[1:]))
    leaders, surplus, slack = np.arange(np.prod(shape)), np.zeros(shape), np.zeros(shape)
    for piece, block in blocks:
        pooled, owned = _extremes(block), _slices(planes, piece.owned)
        taps = accepted.eligible(pooled)
        due = pooled.windows.scatter(np.where(taps, (block.dy / np.maximum(taps.sum(axis=1), 1))[:, None], 0.0))
        surplus[owned] = np.where(block.actual == due, 0, block.actual - due)[block.owned]
        slack[owned] = tolerance.bound(due, finite(_rounding(block, taps)))[block.owned]
        places = np.mgrid[(*_slices(planes, piece.cells), slice(plan.channels))]
        _link(leaders, np.asarray(np.ravel_multi_index(tuple(places), shape)), pooled, taps)
    group = _leaders_of(leaders, np.arange(leaders.size))
    excess, allowed = (np.bincount(group, values.reshape(-1)) for values in (surplus, slack))
    return np.asarray((np.abs(excess) <= allowed)[group].reshape(shape))


def accepting_planes(
    found: Comparison, other: Comparison, block: GradientBlock, settled: Array
) -> tuple[Comparison, Array]:
    """Takes `other` for each plane that is not `settled` yet and that it fits throughout."""
    fits = ~other.wrong(block.pooled.plan.element)[block.owned].any(axis=(1, 2, 3), keepdims=True) & ~settled
    taken = np.broadcast_to(fits, found.actual.shape)
    return found.accepting(taken), settled | fits


def _rounding(block: GradientBlock, taps: Array) -> Array:
    """Each cell's part of the error in its group's total.

    The worst case, every window adding to every cell, would hide a lost gradient in the narrow types. So this goes
    by what the cell holds: one window's gradient or nothing has no error, but for terms too small to have changed it.
    """
    windows, element = block.pooled.windows, block.pooled.plan.element
    sizes, held = np.where(taps, np.abs(block.dy)[:, None], 0.0), np.abs(block.actual)
    count, sharers = windows.scatter(taps), np.maximum(taps.sum(axis=1, keepdims=True), 1)
    at_tap = windows.gather(block.actual, 0.0)
    is_a_sum = (held > 0) & (windows.scatter(taps & (at_tap == block.dy[:, None])) == 0)
    largest = windows.scatter(sizes, np.maximum)
    additions = np.minimum(count, 1 + held * count / windows.scatter(sizes))
    summed = (2 * element.roundoff * (held + np.minimum(largest, held * count)) + element.smallest) * additions
    absorbed = np.where(sizes <= element.roundoff * np.abs(at_tap), sizes * np.minimum(4 / sharers, 1), 0)
    in_wide = bounds.growth(count + 4, element.wide) * windows.scatter(sizes / sharers)
    return np.asarray(np.where(is_a_sum, summed, windows.scatter(absorbed)) + in_wide)


def _link(leaders: Array, cells: Array, pooled: Extremes, taps: Array) -> None:
    """Joins the groups of all cells that tie in one window."""
    while True:
        groups = pooled.windows.gather(_leaders_of(leaders, cells), 0)
        lowest = np.broadcast_to(np.where(taps, groups, leaders.size).min(axis=1, keepdims=True), groups.shape)
        apart = taps & (groups != lowest)
        if not apart.any():
            return
        np.minimum.at(leaders, groups[apart], lowest[apart])


def _leaders_of(leaders: Array, cells: Array) -> Array:
    while not np.array_equal(further := leaders[leaders[cells]], leaders[cells]):
        leaders[cells] = further  # which halves every chain
    return np.asarray(further)


def _slices(planes: range, box: pieces.Box) -> tuple[slice, ...]:
    first = box[0].start - planes.start
    return (slice(first, first + len(box[0])), *(slice(part.start, part.stop) for part in box[1:]))


def _extremes(block: GradientBlock) -> Extremes:
    assert isinstance(block.pooled, Extremes)
    return block.pooled
