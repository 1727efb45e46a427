"""The launches of the kernels whose lanes are neighbours in a row."""

from poolcli.opencl.families.tiles import (
    PRIVATE_BYTES,
    ROW_ELEMENTS,
    TILE_ELEMENTS,
    accumulator_bytes,
    band,
    grid_of,
    lanes_for,
    power_of_two,
    spread,
    tiled,
)
from poolcli.opencl.families.traits import (
    DOUBLING_FROM,
    FEW_CHANNELS,
    FULL_LANES,
    MAX_TAPS,
    adds_in_order,
    has_channels,
    has_few_taps,
)
from poolcli.opencl.problem import LONG_SUM, Launch, Limits, PieceAxis, Problem, Winners

_RING_BYTES = 2**15  # about a first-level cache
_MAX_STRIDE = 8  # rows kernels unroll over the stride and the taps
_RUN_FROM = 6  # cells in a window's row from which lanes are better spent along it
_MOST_UNROLLED = 16  # rows of a plane; more would gain less than their build costs
_COLLAPSE_FROM = 5  # rows of windows over one row of cells


def applies(problem: Problem) -> bool:
    """Whether lanes should be neighbouring windows, rather than the cells of one."""
    w = problem.axes[2]
    if not problem.slides or w.axis.stride > _MAX_STRIDE or max(w.axis.kernel * w.axis.stride, w.overlap) > MAX_TAPS:
        return False
    if has_channels(problem):
        return problem.plan.channels <= FEW_CHANNELS and w.axis.stride <= 4 and w.axis.out > 1
    return w.axis.dilation > 1 or w.axis.kernel < _RUN_FROM or (w.axis.stride <= 4 and w.axis.out >= 4)


def forward(problem: Problem, limits: Limits) -> Launch | None:
    grid, (d, h, w), channels = grid_of(problem, cells=False), problem.axes, problem.plan.channels
    lanes, in_order = lanes_for(problem, limits, grid[2] * channels, compact=True), adds_in_order(problem)
    # Masked taps would disturb a compensated sum.
    if (pixels := lanes // channels) < 2 or (problem.in_order and problem.plan.taps >= LONG_SUM):
        return None
    rows = d.axis.kernel * h.axis.kernel
    is_free_sum = not (problem.plan.selects or in_order) and 1 < rows < LONG_SUM
    columns_first = is_free_sum and w.axis.stride > 1 and h.overlap <= 2
    has_ring = h.overlap > 1 and len(h.windows) > 1 and h.axis.kernel <= MAX_TAPS and not (in_order or columns_first)
    ring = power_of_two(h.axis.span) if has_ring else 0
    across = doublings(problem, w) if w.axis.stride == channels == 1 else 0
    down = doublings(problem, h)
    column_bytes = d.axis.kernel * ring * (down + 1) * accumulator_bytes(problem) * (2 if problem.winners else 1)
    if 0 < column_bytes * lanes <= PRIVATE_BYTES:
        tile = band(grid, max(1, _RING_BYTES // column_bytes // lanes) * pixels, least_rows=8 * h.overlap)
    else:
        ring, tile = 0, band(grid, TILE_ELEMENTS)
    tile = spread(problem, limits, grid, tile, axis=1, least=4 * h.overlap)
    long_sums = int(rows >= LONG_SUM and not in_order)  # each row is summed apart
    defines = {"LANES": lanes, "RING": ring, "W_ORIGIN": w.origin, "LONG_SUMS": long_sums}
    defines |= {"W_DOUBLINGS": across, "H_DOUBLINGS": down, "IN_ORDER": int(in_order)}
    defines["COLUMNS_FIRST"] = int(columns_first)
    is_small = grid[1] <= min(tile[1], _MOST_UNROLLED) and grid[2] <= pixels and d.axis.kernel == 1
    defines["SMALL_PLANE"] = int(is_small and ring > 0 and not (down or problem.winners))
    return tiled("cpu_rows_forward", "cpu_rows_forward.cl", problem, limits, grid, tile, **defines)


def doublings(problem: Problem, along: PieceAxis) -> int:
    """How often cpu_rows_forward.cl doubles its segments along an axis; 0 where that does not pay."""
    pays = problem.plan.selects and problem.winners != Winners.WEIGHTS and along.axis.dilation == 1
    pays = pays and along.overlap >= DOUBLING_FROM
    return (along.axis.kernel - 1).bit_length() - 1 if pays else 0


def backward(problem: Problem, limits: Limits, by_place: bool = False) -> Launch | None:
    grid, (d, h, w), channels = grid_of(problem, cells=True), problem.axes, problem.plan.channels
    lanes = lanes_for(problem, limits, grid[2] * channels)
    if (pixels := lanes // channels) < 2:
        return None
    block = pixels * w.axis.stride
    width = min(grid[2], ROW_ELEMENTS // channels // block * block)
    rows = min(grid[1], max(TILE_ELEMENTS // 4 // width // channels, 4 * h.axis.span))
    rows = spread(problem, limits, grid, (1, rows, width), axis=1, least=4 * h.axis.span)[1]
    staged_rows = min(len(h.windows), (rows - 1) // h.axis.stride + h.overlap + 1)
    column_bytes = 2 * d.overlap * staged_rows * channels * problem.real_bytes
    while column_bytes * (width // w.axis.stride + w.overlap + 4 * pixels) > PRIVATE_BYTES:
        if width <= block:
            return None
        width = max(1, width // 2 // block) * block
    defines = {"LANES": lanes, "STAGE_D": d.overlap, "STAGE_H": staged_rows, "W_ORIGIN": w.origin}
    defines["COLLAPSE"] = int(d.overlap * h.overlap >= _COLLAPSE_FROM and not (problem.in_order or by_place))
    defines["BY_PLACE"] = int(by_place)
    kernel = "cpu_rows_route" if by_place else "cpu_rows_backward"
    return tiled(kernel, "cpu_rows_backward.cl", problem, limits, grid, (1, rows, width), **defines)


def routes(problem: Problem) -> bool:
    return has_few_taps(problem) and applies(problem)


def route(problem: Problem, limits: Limits) -> Launch | None:
    """It beats scattering where its lanes are well filled. With short vectors, rows must also be simple to gather."""
    d, h, w = problem.axes
    is_filled = w.axis.out * problem.plan.channels >= FULL_LANES * 3 // 4
    is_simple = h.overlap == 1 and w.axis.stride <= 2
    # Each slice of a deeper window would check its index again.
    gains = d.axis.kernel == 1 and is_filled and (is_simple or lanes_for(problem, limits) >= FULL_LANES)
    return backward(problem, limits, by_place=True) if gains else None
