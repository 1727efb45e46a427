"""Chooses and shapes the GPU kernels. Each function gives None where the general kernels must do."""

import math

from poolcli.opencl.problem import Launch, Limits, Problem

_GROUP = 128
_MAX_UNROLLED = 512  # loads in one work item
_TEAMS_FROM = 32  # cells in a window
_CELLS_PER_MEMBER = 8
_ENOUGH_ITEMS_PER_UNIT = 2048


def forward(problem: Problem, limits: Limits) -> Launch | None:
    d, h, w = problem.stretches
    taps = d.axis.kernel * h.axis.kernel * w.axis.kernel
    overlapping = h.overlap > 2 or w.overlap > 2
    if not problem.slides or taps > _MAX_UNROLLED or (taps >= _TEAMS_FROM and not overlapping):
        return _teams(problem, limits) if problem.plan.taps >= _TEAMS_FROM else None
    lanes = _lanes(problem)
    down, across = _patch(problem, len(h.windows), len(w.windows), False)
    while (
        d.axis.kernel * ((down - 1) * h.axis.stride + h.axis.span) * ((across - 1) * w.axis.stride + w.axis.span)
        > _MAX_UNROLLED
    ):
        if down == across == 1:
            return None
        down, across = (down, across // 2) if across > down else (down // 2, across)
    patches = len(d.windows) * -(-len(h.windows) // down) * -(-len(w.windows) // across)
    items = problem.planes * patches * problem.plan.channels // lanes
    return Launch(
        "gpu_patches", ("gpu_patches.cl",), items, _group(limits), {"LANES": lanes, "DOWN": down, "ACROSS": across}
    )


def gather(problem: Problem, limits: Limits) -> Launch | None:
    """Backward for sums and for ties=all."""
    return _blocks("gpu_blocks_backward", problem, limits)


def route(problem: Problem, limits: Limits) -> Launch | None:
    """Backward from winners."""
    return _blocks("gpu_blocks_route", problem, limits)


def _teams(problem: Problem, limits: Limits) -> Launch:
    group = _group(limits, 256)
    abreast = min(32, group, _power_of_two_below(problem.plan.channels))
    team = _power_of_two_below(max(1, problem.plan.taps // _CELLS_PER_MEMBER))
    if abreast >= 8:  # reads are coalesced already, so teams only help to fill the device
        team = min(team, _power_of_two_below(max(1, limits.units * _ENOUGH_ITEMS_PER_UNIT // problem.window_count)))
    else:
        team = max(team, 8)
    team = min(team, group // abreast)
    defines = {"LANES": 1, "GROUP": group, "TEAM": team, "ABREAST": abreast}
    return Launch("gpu_teams", ("gpu_teams.cl",), -(-problem.window_count // abreast) * abreast * team, group, defines)


def _blocks(kernel: str, problem: Problem, limits: Limits) -> Launch | None:
    d, h, w = problem.stretches
    if not problem.slides or max(h.axis.stride, w.axis.stride) > 4 or h.overlap * w.overlap > _MAX_UNROLLED // 2:
        return None
    lanes = _lanes(problem)
    rows, columns = ((len(s.cells) - 1 - s.origin) // s.axis.stride - -s.origin // s.axis.stride + 1 for s in (h, w))
    down, across = _patch(problem, rows, columns, True)
    blocks = len(d.cells) * -(-rows // down) * -(-columns // across)
    items = problem.planes * blocks * problem.plan.channels // lanes
    return Launch(kernel, ("gpu_blocks.cl",), items, _group(limits), {"LANES": lanes, "DOWN": down, "ACROSS": across})


FORCE = None


def _patch(problem: Problem, rows: int, columns: int, backward: bool) -> tuple[int, int]:
    down, across = FORCE or (4, 1 if rows > 1 else 2)
    return _strip(rows, down), _strip(columns, across)


def _lanes(problem: Problem) -> int:
    """Vectors of channels, where they are sure to be aligned."""
    return math.gcd(problem.plan.channels, 16 // problem.real_bytes)


def _strip(rows: int, most: int) -> int:
    """Equal strips of at most `most` rows."""
    return -(-rows // -(-rows // most))


def _group(limits: Limits, wanted: int = 0) -> int:
    return min(wanted or _GROUP, _power_of_two_below(limits.max_group))


def _power_of_two_below(most: int) -> int:
    return 1 << (most.bit_length() - 1)
