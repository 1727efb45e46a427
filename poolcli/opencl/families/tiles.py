"""What the launches of the CPU kernels share, as their sources share cpu_tiles.cl."""

import math
from typing import TypeAlias

from poolcli.opencl.defines import compact_bytes
from poolcli.opencl.problem import Launch, Limits, Problem

Box: TypeAlias = tuple[int, int, int]  # depth, height, width

TURNS_PER_CORE = 32  # work items per core: enough to even out, few enough to cost nothing
_MOST_AHEAD = 2**17  # bytes that may wait in the second-level cache
_FEW_TAPS = 3
_SHORT_ROW = 4  # vectors
PRIVATE_BYTES = 2**18  # well inside the smallest thread stacks


def tiled(kernel: str, file: str, problem: Problem, limits: Limits, grid: Box, tile: Box, **defines: int) -> Launch:
    tiles = problem.planes * math.prod(-(-size // length) for size, length in zip(grid, tile, strict=True))
    items = min(tiles, limits.units * TURNS_PER_CORE)
    results, (_, h, w) = problem.planes * math.prod(grid) * problem.plan.channels, problem.stretches
    has_few_taps = max(h.axis.kernel, w.axis.kernel) <= _FEW_TAPS
    numbers = {"STREAMS": streams(problem, limits, results), "FEW_TAPS": int(has_few_taps)} | defines
    row_step = h.axis.stride * w.axis.size * problem.plan.channels * problem.plan.element.size
    numbers["ROW_STEP"] = row_step if h.axis.kernel > 1 and row_step <= _MOST_AHEAD else 0
    numbers["SHORT_ROWS"] = int(tile[2] * problem.plan.channels <= _SHORT_ROW * defines["LANES"])
    return flat(kernel, file, problem, items, TILE_D=tile[0], TILE_H=tile[1], TILE_W=tile[2], **numbers)


def flat(kernel: str, file: str, problem: Problem, items: int, **defines: int) -> Launch:
    numbers = {"UNALIGNED": 1, "STREAMS": 0} | dict.fromkeys(("PARTS", "TILE_D", "TILE_H", "TILE_W"), 1) | defines
    compact = not problem.winners and numbers["PARTS"] == 1
    return Launch(kernel, ("cpu_memory.cl", "cpu_tiles.cl", "cpu_outlet.cl", file), items, 1, numbers, compact=compact)


def streams(problem: Problem, limits: Limits, results: int) -> int:
    size = problem.plan.element.size
    moved = (problem.cell_count + problem.window_count) * size + problem.window_count * 4 * bool(problem.winners)
    return int(limits.streams(moved - results * size, results * size))


def lanes_for(problem: Problem, limits: Limits, useful: int = 64, compact: bool = False) -> int:
    size = fold_bytes(problem) if compact else problem.real_bytes
    return max(2, min(limits.vector_bytes // size, 64 // size, power_of_two(useful)))


def fold_bytes(problem: Problem) -> int:
    return problem.real_bytes if problem.winners else compact_bytes(problem.plan)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()
