"""The CPU kernels, in the order in which they are tried."""

import math
from dataclasses import replace
from functools import partial

from poolcli.opencl.defines import dequantises
from poolcli.opencl.families import scatter, sweeps
from poolcli.opencl.families.tiles import (
    ITEMS_PER_CORE,
    PRIVATE_BYTES,
    Box,
    accumulator_bytes,
    flat,
    lanes_for,
    power_of_two,
    spread,
    tiled,
)
from poolcli.opencl.problem import LONG_SUM, Launch, Limits, PieceAxis, Problem, Role, TunedKernel, Winners, even_part

_TILE_ELEMENTS = 2**14
_ROW_ELEMENTS = 2**11  # of a backward tile
_RING_BYTES = 2**15  # about a first-level cache
_MAX_STRIDE = 8  # rows kernels unroll over the stride and the taps
_MAX_TAPS = 64
_RUN_FROM = 6  # cells in a window's row from which lanes are better spent along it
_READ_ONCE_FROM = 32  # cells in a channels-last window
_RING_FROM = 4  # windows over one channels-last cell from which rows are worth keeping
_DOUBLING_FROM = 7  # windows over one cell
_COLLAPSE_FROM = 5  # rows of windows over one row of cells
_SWEEP_STEPS = 32  # what sweeps cost for each vector of cells
_FULL_LANES = 16
_LINE_BYTES = 64
_MOST_ADAPTIVE_TAPS = 16  # cells in a window
_MOST_NEARBY = 12  # vectors
_FEW_CHANNELS = 8
_MOST_PLANE = 1024  # cells; three buffers of as many vectors lie on the stack
_MOST_UNROLLED = 256  # taps along a row of windows
_MOST_GATHERED = 9  # taps of a window with one winner
_BUNCH = 8  # pixels of a large window that are reduced at a time
_LEAST_SHARED = 2**21  # bytes of channels-last cells from which cores share one window
_LEAST_PIXELS = 32  # in such a share
_LEAST_PART = 256  # cells of a row, where cores share one window


def _runs_forward(problem: Problem, limits: Limits) -> Launch:
    windows, width = problem.window_count // problem.plan.channels, problem.axes[2].axis.kernel
    parts = max(1, min(4 * limits.units // windows, width // _LEAST_PART))
    lanes = lanes_for(problem, limits, width, compact=parts == 1)
    items = min(windows, limits.units * ITEMS_PER_CORE) * parts
    return flat("cpu_runs_forward", "cpu_runs_forward.cl", problem, items, LANES=lanes, PARTS=parts)


def runs_in_fixed_order(problem: Problem, limits: Limits) -> Launch | None:
    """cpu_runs_forward, if that is the problem's kernel, with an order of adding that no constant of a build sets."""
    first = next((each for each in KERNELS if each.takes(Role.FORWARD, problem) and each.keeps_order), None)
    is_wide = _has_runs_of_pixels(problem) if _has_channels(problem) else _has_runs(problem) and first is None
    if not is_wide or _along_rows(problem) or (problem.plan.kind == "lp" and problem.plan.power not in (1, 2)):
        return None
    items = min(problem.window_count // problem.plan.channels, limits.units * ITEMS_PER_CORE)
    return flat("cpu_runs_forward", "cpu_runs_forward.cl", problem, items, LANES=lanes_for(problem, limits))


def runs_for_any_shape(launch: Launch, problem: Problem) -> Launch:
    fixed = {name: problem.numbers[name] for name in ("CHANNELS", "WINNERS")}
    return replace(launch, defines=launch.defines | fixed, specialised=False)


def _runs_backward(problem: Problem, limits: Limits) -> Launch:
    grid = _grid(problem, cells=True)
    tile, lanes = _band(grid, _ROW_ELEMENTS), lanes_for(problem, limits, grid[2])
    return tiled("cpu_runs_backward", "cpu_runs_backward.cl", problem, limits, grid, tile, LANES=lanes)


def _has_small_planes(problem: Problem) -> bool:
    """Whether transposing planes costs less than the idle lanes and the shuffles that it saves."""
    plan, w = problem.plan, problem.axes[2]
    if problem.winners or _has_channels(problem) or not plan.element.is_float or plan.taps >= LONG_SUM:
        return False
    cells, windows = problem.cell_count // problem.planes, problem.window_count // problem.planes
    fits = max(cells, windows) <= _MOST_PLANE and w.axis.out * min(w.axis.kernel, w.axis.size) <= _MOST_UNROLLED
    longest_row = _FULL_LANES if w.overlap >= _DOUBLING_FROM else _FULL_LANES // 2 if w.overlap > 1 else 3
    gains = not problem.slides or (w.axis.out <= longest_row and w.axis.size <= _FULL_LANES)
    return fits and gains and windows > 1 and all(along.is_whole for along in problem.axes)


def _planes_forward(problem: Problem, limits: Limits) -> Launch | None:
    (d, h, w), lanes = problem.axes, lanes_for(problem, limits)
    lanes = min(lanes, power_of_two(problem.cell_count // problem.planes + 1) // 2)
    if not 2 <= lanes <= problem.planes or d.axis.size * h.axis.size * w.axis.out > _MOST_PLANE:
        return None
    shares_rows = d.overlap * h.overlap > 2 and problem.slides and not _adds_in_order(problem)
    items = min(problem.planes // lanes, limits.units * ITEMS_PER_CORE)
    return flat("cpu_planes_forward", "cpu_planes.cl", problem, items, LANES=lanes, SHARES_ROWS=int(shares_rows))


def _has_small_uneven_windows(problem: Problem) -> bool:
    taps = math.prod(along.axis.kernel for along in problem.axes)
    return problem.axes[2].axis.adaptive and not _has_channels(problem) and taps <= _MOST_ADAPTIVE_TAPS


def _adaptive_forward(problem: Problem, limits: Limits) -> Launch:
    lanes, w = lanes_for(problem, limits), problem.axes[2].axis
    # The cells under a vector of windows lie along one row if rows are long, and else over several.
    under = w.size / w.out if w.out >= 4 * lanes else (1 + w.out / lanes) * problem.cell_count / problem.window_count
    nearby = math.ceil(under + 1 if under < 2 else under)
    if under > _MOST_NEARBY or problem.real_bytes != 4:
        nearby = 0
    items = limits.units * ITEMS_PER_CORE
    launch = flat("cpu_adaptive_forward", "cpu_adaptive.cl", problem, items, LANES=lanes, NEARBY=nearby)
    return replace(launch, compact=dequantises(problem.plan))  # Narrower lanes are slow to permute.


def _along_rows(problem: Problem) -> bool:
    """Whether lanes should be neighbouring windows, rather than the cells of one."""
    w = problem.axes[2]
    if not problem.slides or w.axis.stride > _MAX_STRIDE or max(w.axis.kernel * w.axis.stride, w.overlap) > _MAX_TAPS:
        return False
    if _has_channels(problem):
        return problem.plan.channels <= _FEW_CHANNELS and w.axis.stride <= 4 and w.axis.out > 1
    return w.axis.dilation > 1 or w.axis.kernel < _RUN_FROM or (w.axis.stride <= 4 and w.axis.out >= 4)


def _rows_forward(problem: Problem, limits: Limits) -> Launch | None:
    grid, (d, h, w), channels = _grid(problem, cells=False), problem.axes, problem.plan.channels
    lanes, in_order = lanes_for(problem, limits, grid[2] * channels, compact=True), _adds_in_order(problem)
    # Masked taps would disturb a compensated sum.
    if (pixels := lanes // channels) < 2 or (problem.in_order and problem.plan.taps >= LONG_SUM):
        return None
    rows = d.axis.kernel * h.axis.kernel
    is_free_sum = not (problem.plan.selects or in_order) and 1 < rows < LONG_SUM
    columns_first = is_free_sum and w.axis.stride > 1 and h.overlap <= 2
    has_ring = h.overlap > 1 and len(h.windows) > 1 and h.axis.kernel <= _MAX_TAPS and not (in_order or columns_first)
    ring = power_of_two(h.axis.span) if has_ring else 0
    across = _doublings(problem, w) if w.axis.stride == channels == 1 else 0
    down = _doublings(problem, h)
    column_bytes = d.axis.kernel * ring * (down + 1) * accumulator_bytes(problem) * (2 if problem.winners else 1)
    if 0 < column_bytes * lanes <= PRIVATE_BYTES:
        tile = _band(grid, max(1, _RING_BYTES // column_bytes // lanes) * pixels, least_rows=8 * h.overlap)
    else:
        ring, tile = 0, _band(grid, _TILE_ELEMENTS)
    tile = spread(problem, limits, grid, tile, axis=1, least=4 * h.overlap)
    long_sums = int(rows >= LONG_SUM)  # each row is summed apart
    defines = {"LANES": lanes, "RING": ring, "W_ORIGIN": w.origin, "LONG_SUMS": long_sums}
    defines |= {"W_DOUBLINGS": across, "H_DOUBLINGS": down, "IN_ORDER": int(in_order)}
    defines["COLUMNS_FIRST"] = int(columns_first)
    return tiled("cpu_rows_forward", "cpu_rows_forward.cl", problem, limits, grid, tile, **defines)


def _adds_in_order(problem: Problem) -> bool:
    return not (problem.sums_in_any_order or problem.plan.selects)


def _doublings(problem: Problem, along: PieceAxis) -> int:
    """How often cpu_rows_forward.cl doubles its segments along an axis; 0 where that does not pay."""
    pays = problem.plan.selects and problem.winners != Winners.WEIGHTS and along.axis.dilation == 1
    pays = pays and along.overlap >= _DOUBLING_FROM
    return (along.axis.kernel - 1).bit_length() - 1 if pays else 0


def _rows_backward(problem: Problem, limits: Limits, by_place: bool = False) -> Launch | None:
    grid, (d, h, w), channels = _grid(problem, cells=True), problem.axes, problem.plan.channels
    lanes = lanes_for(problem, limits, grid[2] * channels)
    if (pixels := lanes // channels) < 2:
        return None
    block = pixels * w.axis.stride
    width = min(grid[2], _ROW_ELEMENTS // channels // block * block)
    rows = min(grid[1], max(_TILE_ELEMENTS // 4 // width // channels, 4 * h.axis.span))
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


def _is_wide(role: Role, problem: Problem) -> bool:
    """Whether the other kernels would take longer than sweeps. The factors are measured."""
    d, h, w = (min(along.overlap, along.axis.kernel, len(along.windows)) for along in problem.axes)
    if _has_channels(problem) and not _along_rows(problem):
        steps = h + w if _overlaps_deeply(problem) and role == Role.FORWARD else d * h * w / 2
        steps *= max(_FULL_LANES / power_of_two(problem.plan.channels + 1) * 2, 1)
    elif _along_rows(problem) and problem.axes[1].axis.kernel <= _MAX_TAPS:
        doubles = role == Role.FORWARD and not _has_channels(problem) and _doublings(problem, problem.axes[2])
        steps = d * (h + w) * (0.25 if doubles else 0.7)
    elif role == Role.FORWARD and _has_runs(problem):
        depth, height, width = (min(along.axis.kernel, len(along.cells)) for along in problem.axes)
        is_compensated = not problem.plan.selects and problem.plan.taps >= LONG_SUM
        per_window = depth * height * (-(-width // _FULL_LANES) + 2) * (6 if is_compensated else 2) + 20
        steps = min(per_window * _FULL_LANES * problem.window_count / problem.cell_count, d * h * w * 4)
    else:
        steps = d * h * w * 4
    return problem.slides and steps > _SWEEP_STEPS


def _has_channels(problem: Problem) -> bool:
    return problem.plan.channels > 1


def _overlaps_deeply(problem: Problem) -> bool:
    d, h, w = problem.axes
    deep = problem.slides and h.overlap >= _RING_FROM and len(h.windows) > 1 and w.axis.kernel > 1
    return _has_channels(problem) and deep and d.axis.kernel == 1 and h.axis.span <= _MAX_TAPS


def _has_runs(problem: Problem) -> bool:
    return problem.axes[2].axis.dilation == 1


def _has_runs_of_pixels(problem: Problem) -> bool:
    """Too few channels to fill a vector, in windows that are wide enough to."""
    channels = problem.plan.channels
    return 1 < channels <= _FEW_CHANNELS and _has_runs(problem) and problem.axes[2].axis.kernel >= 6 * channels


def _channels_ring(problem: Problem, limits: Limits) -> Launch:
    grid, h = _grid(problem, cells=False), problem.axes[1]
    tile, ring = (1, min(grid[1], 8 * h.overlap), min(grid[2], 32)), power_of_two(h.axis.span)
    return _channels("cpu_channels_ring", problem, limits, grid, most_vectors=4, tile=tile, RING=ring)


def _channels_forward(problem: Problem, limits: Limits) -> Launch:
    grid = _grid(problem, cells=False)
    # A large window that is read once is best read in order, though its accumulators then outgrow the registers.
    is_read_once = problem.plan.taps >= _READ_ONCE_FROM and all(
        along.overlap == 1 or along.axis.adaptive for along in problem.axes
    )
    most_vectors = 128 if is_read_once else 4 if problem.winners else 8
    windows, width = problem.window_count // problem.plan.channels, problem.axes[2].axis.kernel
    is_long = problem.cell_count * problem.plan.element.size >= _LEAST_SHARED and problem.sums_in_any_order
    parts = max(1, min(2 * limits.units // windows, width // _LEAST_PIXELS)) if is_long else 1
    bunch = even_part(width, _BUNCH) if is_read_once and width >= _BUNCH // 2 else 0
    launch = _channels("cpu_channels_forward", problem, limits, grid, most_vectors, PARTS=parts, BUNCH=bunch)
    return launch if parts == 1 else replace(launch, items=windows * parts)


def _channels_backward(problem: Problem, limits: Limits) -> Launch:
    return _channels("cpu_channels_backward", problem, limits, _grid(problem, cells=True), most_vectors=4)


def _channels_route(problem: Problem, limits: Limits) -> Launch:
    return _channels("cpu_channels_route", problem, limits, _grid(problem, cells=True), 4, BY_PLACE=1)


def _has_few_taps(problem: Problem) -> bool:
    """Whether cells may look for their winners. Only the windows over some cell then have their index checked."""
    axes = problem.plan.axes
    is_small = math.prod(axis.kernel for axis in axes) <= _MOST_GATHERED
    return problem.slides and is_small and not any(axis.may_have_empty_windows for axis in axes)


def _routes_along_rows(problem: Problem) -> bool:
    return _has_few_taps(problem) and _along_rows(problem)


def _rows_route(problem: Problem, limits: Limits) -> Launch | None:
    """It beats scattering where its lanes are well filled, and for overlapping windows only where they are many."""
    row = problem.axes[2].axis.out * problem.plan.channels
    if problem.plan.overlaps:
        gains = lanes_for(problem, limits) >= _FULL_LANES and row >= _FULL_LANES * 3 // 4
    else:
        gains = row >= _FULL_LANES // 2
    return _rows_backward(problem, limits, by_place=True) if gains else None


def _routes_channels(problem: Problem) -> bool:
    overlaps_little = all(along.overlap <= 2 for along in problem.axes)
    return _has_few_taps(problem) and problem.plan.channels > _FEW_CHANNELS and overlaps_little


def _channels(
    kernel: str, problem: Problem, limits: Limits, grid: Box, most_vectors: int, tile: Box | None = None, **defines: int
) -> Launch:
    """`most_vectors` is how many vectors of channels the kernel works on at once."""
    channels = problem.plan.channels
    defines = {"PARTS": 1, "BUNCH": 0} | defines
    lanes = min(lanes_for(problem, limits, channels, compact=defines["PARTS"] == 1), power_of_two(channels + 1) // 2)
    block = even_part(-(-channels // lanes), most_vectors)
    weight = max(channels, problem.cell_count // (problem.planes * math.prod(grid)))
    tile = tile or _band(grid, max(1, 16 * _TILE_ELEMENTS // weight), weight=weight)
    tile = spread(problem, limits, grid, tile, axis=2)
    if (
        channels * problem.plan.element.size % _LINE_BYTES
    ):  # Pixels share cache lines, which non-temporal stores must not.
        defines["NONTEMPORAL"] = 0
    return tiled(kernel, "cpu_channels.cl", problem, limits, grid, tile, LANES=lanes, BLOCK=block, **defines)


def _grid(problem: Problem, cells: bool) -> Box:
    depth, height, width = (len(along.cells if cells else along.windows) for along in problem.axes)
    return depth, height, width


def _band(grid: Box, width: int, least_rows: int = 1, weight: int = 1) -> Box:
    """A tile of one slice; `weight` is the number of elements behind each entry of the grid."""
    width = min(grid[2], width)
    return 1, min(grid[1], max(least_rows, _TILE_ELEMENTS // (width * weight))), width


KERNELS = (
    TunedKernel(Role.FORWARD, _has_small_planes, _planes_forward, keeps_order=True),
    *(TunedKernel(role, partial(_is_wide, role), partial(sweeps.launch, role)) for role in (Role.FORWARD, Role.GATHER)),
    TunedKernel(Role.FORWARD, _has_small_uneven_windows, _adaptive_forward, keeps_order=True),
    TunedKernel(Role.FORWARD, _along_rows, _rows_forward, keeps_order=True),
    TunedKernel(Role.FORWARD, _has_runs_of_pixels, _runs_forward),
    TunedKernel(Role.FORWARD, _overlaps_deeply, _channels_ring),
    TunedKernel(Role.FORWARD, _has_channels, _channels_forward, keeps_order=True),
    TunedKernel(Role.FORWARD, _has_runs, _runs_forward),
    TunedKernel(Role.GATHER, _along_rows, _rows_backward, keeps_order=True),
    TunedKernel(Role.GATHER, _has_channels, _channels_backward, keeps_order=True),
    TunedKernel(Role.GATHER, _has_runs, _runs_backward, keeps_order=True),
    TunedKernel(Role.ROUTE, _routes_along_rows, _rows_route, keeps_order=True),
    TunedKernel(Role.ROUTE, _routes_channels, _channels_route, keeps_order=True),
    TunedKernel(Role.ROUTE, lambda _: True, scatter.launch, keeps_order=True),
)
