"""The launches of the kernels whose lanes run along the rows of one window."""

from dataclasses import replace

from poolcli.opencl.families.tiles import ITEMS_PER_CORE, ROW_ELEMENTS, band, flat, grid_of, lanes_for, tiled
from poolcli.opencl.families.traits import FEW_CHANNELS
from poolcli.opencl.problem import Launch, Limits, Problem

_LEAST_PART = 256  # cells of a row, where cores share one window


def forward(problem: Problem, limits: Limits) -> Launch:
    windows, width = problem.window_count // problem.plan.channels, problem.axes[2].axis.kernel
    parts = max(1, min(4 * limits.units // windows, width // _LEAST_PART))
    lanes = lanes_for(problem, limits, width, compact=parts == 1)
    items = min(windows, limits.units * ITEMS_PER_CORE) * parts
    return flat("cpu_runs_forward", "cpu_runs_forward.cl", problem, items, LANES=lanes, PARTS=parts)


def in_fixed_order(problem: Problem, limits: Limits) -> Launch:
    """A launch that adds in the same order whether or not it is built for the problem's shape."""
    items = min(problem.window_count // problem.plan.channels, limits.units * ITEMS_PER_CORE)
    launch = flat("cpu_runs_forward", "cpu_runs_forward.cl", problem, items, LANES=lanes_for(problem, limits))
    if problem.specialising == "yes":
        return launch
    fixed = {name: problem.numbers[name] for name in ("CHANNELS", "WINNERS")}
    return replace(launch, defines=launch.defines | fixed, specialised=False)


def backward(problem: Problem, limits: Limits) -> Launch:
    grid = grid_of(problem, cells=True)
    tile, lanes = band(grid, ROW_ELEMENTS), lanes_for(problem, limits, grid[2])
    return tiled("cpu_runs_backward", "cpu_runs_backward.cl", problem, limits, grid, tile, LANES=lanes)


def applies(problem: Problem) -> bool:
    return problem.axes[2].axis.dilation == 1


def applies_to_pixels(problem: Problem) -> bool:
    """Too few channels to fill a vector, in windows that are wide enough to."""
    channels = problem.plan.channels
    return 1 < channels <= FEW_CHANNELS and applies(problem) and problem.axes[2].axis.kernel >= 6 * channels
