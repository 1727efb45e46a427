"""The launches of the kernels whose lanes are channels."""

import math
from dataclasses import replace

from poolcli.opencl.families.tiles import (
    TILE_ELEMENTS,
    Box,
    band,
    grid_of,
    lanes_for,
    power_of_two,
    spread,
    tiled,
)
from poolcli.opencl.families.traits import FEW_CHANNELS, MAX_TAPS, has_channels, has_few_taps
from poolcli.opencl.problem import Launch, Limits, Problem, even_part

_READ_ONCE_FROM = 32  # cells in a channels-last window
_RING_FROM = 4  # windows over one channels-last cell from which rows are worth keeping
_MOST_OVERLAPPING = 4  # taps of overlapping windows that route faster than they scatter
_LINE_BYTES = 64
_BATCH = 8  # pixels of a large window that are reduced at a time
_LEAST_SHARED = 2**21  # bytes of channels-last cells from which cores share one window
_LEAST_PIXELS = 32  # in such a share


def overlaps_deeply(problem: Problem) -> bool:
    d, h, w = problem.axes
    deep = problem.slides and h.overlap >= _RING_FROM and len(h.windows) > 1 and w.axis.kernel > 1
    return has_channels(problem) and deep and d.axis.kernel == 1 and h.axis.span <= MAX_TAPS


def with_ring(problem: Problem, limits: Limits) -> Launch:
    grid, h = grid_of(problem, cells=False), problem.axes[1]
    tile, ring = (1, min(grid[1], 8 * h.overlap), min(grid[2], 32)), power_of_two(h.axis.span)
    return _launch("cpu_channels_ring", problem, limits, grid, most_vectors=4, tile=tile, RING=ring)


def forward(problem: Problem, limits: Limits) -> Launch:
    grid = grid_of(problem, cells=False)
    # A large window that is read once is best read as it lies, though its accumulators then outgrow the registers.
    is_read_once = problem.plan.taps >= _READ_ONCE_FROM and all(
        along.overlap == 1 or along.axis.adaptive for along in problem.axes
    )
    most_vectors = 128 if is_read_once else 4 if problem.winners else 8
    windows, width = problem.window_count // problem.plan.channels, problem.axes[2].axis.kernel
    is_long = problem.cell_count * problem.plan.element.size >= _LEAST_SHARED and problem.sums_in_any_order
    parts = max(1, min(2 * limits.units // windows, width // _LEAST_PIXELS)) if is_long else 1
    batch = even_part(width, _BATCH) if is_read_once and width >= _BATCH // 2 else 0
    launch = _launch("cpu_channels_forward", problem, limits, grid, most_vectors, PARTS=parts, BATCH=batch)
    return launch if parts == 1 else replace(launch, items=windows * parts)


def backward(problem: Problem, limits: Limits) -> Launch:
    return _launch("cpu_channels_backward", problem, limits, grid_of(problem, cells=True), most_vectors=4)


def route(problem: Problem, limits: Limits) -> Launch:
    return _launch("cpu_channels_route", problem, limits, grid_of(problem, cells=True), most_vectors=4, BY_PLACE=1)


def routes(problem: Problem) -> bool:
    overlaps_little = not problem.plan.overlaps or problem.plan.taps <= _MOST_OVERLAPPING
    return has_few_taps(problem) and problem.plan.channels > FEW_CHANNELS and overlaps_little


def _launch(
    kernel: str, problem: Problem, limits: Limits, grid: Box, most_vectors: int, tile: Box | None = None, **defines: int
) -> Launch:
    """`most_vectors` is how many vectors of channels the kernel works on at once."""
    channels = problem.plan.channels
    defines = {"PARTS": 1, "BATCH": 0} | defines
    lanes = min(lanes_for(problem, limits, channels, compact=defines["PARTS"] == 1), power_of_two(channels + 1) // 2)
    block = even_part(-(-channels // lanes), most_vectors)
    weight = max(channels, problem.cell_count // (problem.planes * math.prod(grid)))
    tile = tile or band(grid, max(1, 16 * TILE_ELEMENTS // weight), weight=weight)
    tile = spread(problem, limits, grid, tile, axis=2)
    if channels * problem.plan.element.size % _LINE_BYTES:  # Non-temporal stores must not share a cache line.
        defines["NONTEMPORAL"] = 0
    return tiled(kernel, "cpu_channels.cl", problem, limits, grid, tile, LANES=lanes, BLOCK=block, **defines)
