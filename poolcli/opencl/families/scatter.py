"""The launch of cpu_scatter.cl: how far a window's taps lie from its mark, and the ring that this needs."""

import math
from dataclasses import replace
from fractions import Fraction

from poolcli.opencl.families.tiles import PRIVATE_BYTES, TURNS_PER_CORE, flat, lanes_for, power_of_two, streams
from poolcli.opencl.problem import Launch, Limits, Problem

_SCRATCH_BYTES = 2**25  # for each core
_BATCH_CELLS = 2**9  # written at a time: few enough for writing to go on beside the next batch
_MOST_BATCH = 384  # windows
_RINGS_PER_STRETCH = 16  # since the windows within a ring of its ends are read twice
_UNLIMITED = 2**30
_ZERO = Fraction()


def launch(problem: Problem, limits: Limits) -> Launch:
    cells, lanes, size = problem.cell_count, lanes_for(problem, limits), problem.real_bytes
    ratio = Fraction(cells, problem.window_count)
    batch = min(math.ceil(_BATCH_CELLS / ratio / 16) * 16, _MOST_BATCH)
    behind, ahead = _rounded_up(*reach(problem))
    held = behind + ahead + math.ceil(batch * ratio) + 2 * lanes
    # A stretch that is no longer than the ring fits whatever the windows are, but may read each of them many times.
    rereads_much = 16 * held > ratio * PRIVATE_BYTES // size
    most = min(_SCRATCH_BYTES // size, power_of_two(-(-cells // limits.units))) if rereads_much else 0
    ring = min(power_of_two(held), max(most, PRIVATE_BYTES // size))
    in_scratch = ring * size > PRIVATE_BYTES
    stretches = cells // (_RINGS_PER_STRETCH * min(held, ring))
    turns = 1 if in_scratch else min(max(stretches // limits.units, 1), TURNS_PER_CORE)
    numbers = {
        "LANES": lanes,
        "BATCH": batch,
        "BEHIND": behind,
        "AHEAD": ahead,
        "RING": ring,
        "LONGEST": _UNLIMITED if ring >= held else ring,
        "IN_SCRATCH": int(in_scratch),
        "OVERLAPS": int(problem.plan.overlaps),
        "STREAMS": streams(problem, limits, cells),
    }
    found = flat("cpu_scatter", "cpu_scatter.cl", problem, limits.units * turns, **numbers)
    return replace(found, scratch_bytes=(ring + lanes) * size * in_scratch)


def reach(problem: Problem) -> tuple[int, int]:
    """How far before and after cell `number * cells / windows` a tap of window `number` can lie, in memory order."""
    ratio, channels = Fraction(problem.cell_count, problem.window_count), problem.plan.channels
    behind, ahead = (max(sign * (ratio - 1), _ZERO) * (channels - 1) for sign in (1, -1))
    cell_step, mark_step = channels, channels * ratio
    for stretch in problem.stretches[::-1]:
        axis, last_window = stretch.axis, len(stretch.windows) - 1
        stride = Fraction(axis.size, axis.out) if axis.adaptive else Fraction(axis.stride)
        origin = stretch.windows.start * stride - axis.lo - stretch.cells.start
        drift = last_window * (stride * cell_step - mark_step)  # of the last window, against the first
        before = (axis.adaptive - origin) * cell_step + max(-drift, _ZERO)  # an adaptive window's start is rounded down
        after = (origin + axis.span - 1) * cell_step + max(drift, _ZERO)
        behind += min(before, last_window * mark_step)
        ahead += min(after, Fraction((len(stretch.cells) - 1) * cell_step))
        cell_step, mark_step = cell_step * len(stretch.cells), mark_step * len(stretch.windows)
    return max(math.ceil(behind), 0) + 1, max(math.ceil(ahead), 0) + 1


def _rounded_up(behind: int, ahead: int) -> tuple[int, int]:
    """So that the pieces of a job share a build."""
    unit = max(power_of_two(behind + ahead) // 16, 16)
    return -(-behind // unit) * unit, -(-ahead // unit) * unit
