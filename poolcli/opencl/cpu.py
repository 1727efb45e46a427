"""Chooses and shapes the CPU kernels. Each function gives None where the general kernels must do."""

import math
from typing import TypeAlias

from poolcli.opencl.problem import Launch, Limits, Problem, Winners

Tile: TypeAlias = tuple[int, int, int]

_TURNS_PER_CORE = 32  # work items per core: enough to even out, few enough to cost nothing
_TILE_ELEMENTS = 2**14
_ROW_BYTES = 2**13
_PRIVATE_BYTES = 2**18  # well inside the smallest thread stacks
_MAX_STRIDE = 8  # rows kernels unroll over the stride and the taps of a row
_MAX_TAPS = 64
_RUN_FROM = 6  # cells in a window's row from which lanes are better spent along it


def forward(problem: Problem, limits: Limits) -> Launch | None:
    grid = _grid(problem, cells=False)
    if problem.plan.channels > 1:
        return _channels("cpu_channels_forward", problem, limits, grid)
    d, h, w = problem.stretches
    lanes = _lanes(problem, limits, grid[2])
    if not _along_rows(problem):
        return _runs("cpu_runs_forward", problem, limits, grid)
    ring = _power_of_two(h.axis.span) if h.overlap > 1 else 0
    column_bytes = d.axis.kernel * ring * problem.real_bytes * (2 if problem.winners else 1)
    if column_bytes * lanes > _PRIVATE_BYTES:
        ring = column_bytes = 0
    width = max(lanes, (_ROW_BYTES * 4 // column_bytes if ring else _TILE_ELEMENTS) // lanes * lanes)
    tile = _band(grid, width, least_rows=8 * h.overlap if ring else 1)
    defines = {"LANES": lanes, "RING": ring, "W_ORIGIN": w.origin}
    return _launch("cpu_rows_forward", "cpu_rows_forward.cl", problem, limits, grid, tile, defines)


def gather(problem: Problem, limits: Limits) -> Launch | None:
    """Backward for sums and for ties=all."""
    grid = _grid(problem, cells=True)
    if problem.plan.channels > 1:
        return _channels("cpu_channels_backward", problem, limits, grid)
    if not _along_rows(problem):
        return _runs("cpu_runs_backward", problem, limits, grid)
    d, h, w = problem.stretches
    lanes = _lanes(problem, limits, grid[2])
    block = lanes * w.axis.stride
    width = min(grid[2], max(1, _ROW_BYTES // 4 // block) * block)
    rows = min(grid[1], max(_TILE_ELEMENTS // 4 // width, 4 * h.axis.span))
    stage_h = min(len(h.windows), (rows - 1) // h.axis.stride + h.overlap + 1)
    while (
        2 * d.overlap * stage_h * (width // w.axis.stride + w.overlap + 3 * lanes) * problem.real_bytes > _PRIVATE_BYTES
    ):
        if width <= block:
            return None
        width = max(1, width // 2 // block) * block
    defines = {"LANES": lanes, "STAGE_D": d.overlap, "STAGE_H": stage_h, "W_ORIGIN": w.origin}
    return _launch("cpu_rows_backward", "cpu_rows_backward.cl", problem, limits, grid, (1, rows, width), defines)


def route(problem: Problem, limits: Limits) -> Launch | None:
    """Backward from winners."""
    grid, channels = _grid(problem, cells=True), problem.plan.channels
    pixels = _PRIVATE_BYTES // problem.real_bytes // channels
    if pixels == 0:
        return None
    width = min(grid[2], pixels)
    height = min(grid[1], pixels // width)
    tile = (min(grid[0], pixels // width // height) if height == grid[1] else 1, height, width)
    lanes = _lanes(problem, limits, channels if channels > 1 else len(problem.stretches[2].windows), least=4)
    return _launch("cpu_scatter", "cpu_scatter.cl", problem, limits, grid, tile, {"LANES": lanes})


def _along_rows(problem: Problem) -> bool:
    """Whether lanes should be neighbouring windows, rather than the cells of one."""
    width = problem.stretches[2]
    axis = width.axis
    if not problem.slides or axis.stride > _MAX_STRIDE or max(axis.kernel, width.overlap) > _MAX_TAPS:
        return False
    return axis.dilation > 1 or axis.kernel < _RUN_FROM or (axis.stride <= 4 and axis.out >= 4)


def _runs(kernel: str, problem: Problem, limits: Limits, grid: Tile) -> Launch | None:
    axis = problem.stretches[2].axis
    if axis.dilation > 1:
        return None
    if kernel == "cpu_runs_backward":
        lanes, tile = _lanes(problem, limits, grid[2]), _band(grid, _ROW_BYTES // 4)
    else:
        lanes, tile = (
            _lanes(problem, limits, axis.kernel),
            _band(grid, _TILE_ELEMENTS, weight=problem.plan.taps),
        )
    return _launch(kernel, "cpu_runs.cl", problem, limits, grid, tile, {"LANES": lanes})


def _channels(kernel: str, problem: Problem, limits: Limits, grid: Tile) -> Launch:
    channels = problem.plan.channels
    lanes = min(_lanes(problem, limits, channels), _power_of_two(channels + 1) // 2)
    vectors = -(-channels // lanes)
    most = 4 if problem.winners != Winners.NONE or kernel == "cpu_channels_backward" else 8
    block = -(-vectors // -(-vectors // most))
    weight = channels * max(1, problem.cell_count // (problem.planes * math.prod(grid) * channels))
    tile = _band(grid, max(1, 16 * _TILE_ELEMENTS // weight), weight=weight)
    return _launch(kernel, "cpu_channels.cl", problem, limits, grid, tile, {"LANES": lanes, "BLOCK": block})


def _grid(problem: Problem, cells: bool) -> Tile:
    depth, height, width = (len(s.cells if cells else s.windows) for s in problem.stretches)
    return depth, height, width


def _band(grid: Tile, width: int, least_rows: int = 1, weight: int = 1) -> Tile:
    width = min(grid[2], width)
    return 1, min(grid[1], max(least_rows, _TILE_ELEMENTS // (width * weight))), width


def _lanes(problem: Problem, limits: Limits, useful: int, least: int = 2) -> int:
    return max(least, min(16, limits.vector_bytes // problem.real_bytes, _power_of_two(useful)))


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def _launch(
    kernel: str, file: str, problem: Problem, limits: Limits, grid: Tile, tile: Tile, defines: dict[str, int]
) -> Launch:
    tiles = problem.planes * math.prod(-(-size // length) for size, length in zip(grid, tile, strict=True))
    defines = defines | dict(zip(("TILE_D", "TILE_H", "TILE_W"), tile, strict=True)) | {"UNALIGNED": 1}
    return Launch(kernel, ("cpu_tiles.cl", file), min(tiles, limits.units * _TURNS_PER_CORE), 1, defines)
