"""The GPU kernels, in the order in which they are tried."""

import math
from functools import partial

from poolcli.opencl.problem import Launch, Limits, PieceAxis, Problem, Role, TunedKernel, even_part

_GROUP = 256
_MAX_UNROLLED = 512  # loads in one work item
_MAX_BLOCK_STRIDE = 4
_TEAMS_FROM = 32  # cells in a window
_CELLS_PER_MEMBER = 16
_MAX_PARTS = 512
_ENOUGH_ITEMS_PER_UNIT = 2048


def _unrolls(problem: Problem) -> bool:
    d, h, w = problem.axes
    taps, reuse = math.prod(along.axis.kernel for along in (d, h, w)), max(h.overlap, w.overlap)
    return problem.slides and taps <= _MAX_UNROLLED and (taps < _TEAMS_FROM or reuse > 2)


def _patches_forward(problem: Problem, limits: Limits) -> Launch | None:
    d, h, w = problem.axes
    if len(h.windows) == 1:  # a single row has only its width to keep loads in flight
        down, across = 1, 4
    else:  # the deeper the overlap, the more reduced rows a tall patch saves
        down, across = 24 if h.overlap > 3 else 8 if h.overlap > 2 else 2, 1
    down, across = even_part(len(h.windows), down), even_part(len(w.windows), across)
    while d.axis.kernel * _cells_under(h, down) * _cells_under(w, across) > _MAX_UNROLLED:
        if down == across == 1:
            return None
        down, across = (down, across // 2) if across > down else (down // 2, across)
    grid = (len(d.windows), len(h.windows), len(w.windows))
    return _patches("gpu_patches", "gpu_patches.cl", problem, limits, grid, down, across)


def _tiles_in_blocks(problem: Problem) -> bool:
    _, h, w = problem.axes
    small = max(h.axis.stride, w.axis.stride) <= _MAX_BLOCK_STRIDE and h.axis.span * w.axis.span <= _MAX_UNROLLED // 2
    return problem.slides and small


def _takes_whole_shares(problem: Problem) -> bool:
    plan = problem.plan
    return _tiles_in_blocks(problem) and not problem.winners and not (plan.selects and plan.rules.nan_wins)


def _checks_every_index(problem: Problem) -> bool:
    """No work item would look at a window that has no cells in depth."""
    return _tiles_in_blocks(problem) and not problem.axes[0].axis.may_have_empty_windows


def _teams(problem: Problem, limits: Limits) -> Launch:
    group = _power_of_two_below(min(_GROUP, limits.max_group))
    spacing = min(32, group, _power_of_two_below(problem.plan.channels))
    team = _power_of_two_below(max(1, problem.plan.taps // _CELLS_PER_MEMBER))
    if spacing >= 8:  # reads are coalesced already, so teams only help to fill the device
        team = min(team, _power_of_two_below(max(1, limits.units * _ENOUGH_ITEMS_PER_UNIT // problem.window_count)))
    else:
        team = max(team, 8)
    team = min(team, group // spacing)
    groups = -(-problem.window_count // (group // team))
    room = limits.units * _ENOUGH_ITEMS_PER_UNIT // (groups * group)
    parts = max(1, min(room, _MAX_PARTS, problem.plan.taps // (team * _CELLS_PER_MEMBER)))
    defines = {"LANES": 1, "GROUP": group, "TEAM": team, "SPACING": spacing, "PARTS": parts}
    return Launch("gpu_teams", ("gpu_teams.cl",), groups * group * parts, group, defines)


def _blocks(kernel: str, problem: Problem, limits: Limits) -> Launch:
    d, h, w = problem.axes
    grid = (len(d.cells), _stride_count(h), _stride_count(w))
    if grid[1] == 1:
        down, across = 1, 2
    else:  # large blocks read fewer windows per cell, and small ones store better
        down, across = (4, 2) if h.overlap > 3 else (8, 1) if h.overlap > 2 else (1, 1)
    return _patches(
        kernel, "gpu_blocks.cl", problem, limits, grid, even_part(grid[1], down), even_part(grid[2], across)
    )


def _patches(
    kernel: str, file: str, problem: Problem, limits: Limits, grid: tuple[int, int, int], down: int, across: int
) -> Launch:
    """One work item for each patch of the grid and each vector of channels."""
    channels = problem.plan.channels
    lanes = math.gcd(channels, 16 // problem.real_bytes)  # vectors that are sure to be aligned
    items = problem.planes * grid[0] * -(-grid[1] // down) * -(-grid[2] // across) * channels // lanes
    return Launch(
        kernel, (file,), items, min(_GROUP, limits.max_group), {"LANES": lanes, "DOWN": down, "ACROSS": across}
    )


def _cells_under(along: PieceAxis, windows: int) -> int:
    return (windows - 1) * along.axis.stride + along.axis.span


def _stride_count(along: PieceAxis) -> int:
    """As stride_count in gpu_blocks.cl."""
    first, last = ((cell - along.origin) // along.axis.stride for cell in (0, len(along.cells) - 1))
    return max(last + 1, len(along.windows)) - min(first, 0)


def _power_of_two_below(most: int) -> int:
    return 1 << (most.bit_length() - 1)


KERNELS = (
    TunedKernel(Role.FORWARD, _unrolls, _patches_forward),
    TunedKernel(Role.FORWARD, lambda problem: problem.plan.taps >= _TEAMS_FROM, _teams),
    TunedKernel(Role.GATHER, _takes_whole_shares, partial(_blocks, "gpu_blocks_backward")),
    TunedKernel(Role.ROUTE, _checks_every_index, partial(_blocks, "gpu_blocks_route")),
)
