"""The order in which a CPU adds a problem's floats, which every kernel for it must keep."""

from poolcli.opencl.families import adaptive, planes, runs, sweeps
from poolcli.opencl.families.tiles import power_of_two
from poolcli.opencl.families.traits import (
    FEW_CHANNELS,
    FULL_LANES,
    MAX_TAPS,
    doublings,
    has_channels,
    is_read_once,
    keeps_rows,
    suits_rows,
)
from poolcli.opencl.problem import LONG_SUM, Limits, Order, Problem, Role, Summing, even_part

_SWEEP_STEPS = 32  # what sweeps cost for each vector of cells
_LEAST_SWEPT = 2**22  # cells and taps. A smaller job takes under a millisecond anyway, and is spared their build.
_COLUMNS_FROM = 5  # rows of windows over one row of cells
_SEGMENT = 8  # pixels of a large channels-last window that are reduced at a time
_LEAST_RUN_PART = 256  # cells of a row, where cores share one window
_LEAST_PIXELS = 32  # in such a share of a channels-last window
_LEAST_SHARED = 2**21  # bytes of channels-last cells from which cores share one window
_PIXEL_RUNS_FROM = 256  # pixels in a row, for a build of its own for this number of channels


def summing(role: Role, problem: Problem, limits: Limits) -> Summing:
    plan, (d, h, w) = problem.plan, problem.axes
    width, windows = w.axis.kernel, problem.window_count // plan.channels
    if role == Role.ROUTE or not problem.sums_in_any_order:
        return Summing(Order.PLAIN, min(width, MAX_TAPS), 1, False)
    if problem.work >= _LEAST_SWEPT and _is_wide(role, problem) and sweeps.fits(role, problem, limits):
        return Summing(Order.SWEEPS, 1, 1, False)
    if role == Role.GATHER:
        by_columns = d.overlap * h.overlap >= _COLUMNS_FROM and suits_rows(problem)
        return Summing(Order.COLUMNS if by_columns else Order.PLAIN, 1, 1, False)
    if _suits_runs(problem):
        parts = max(1, min(4 * limits.units // windows, width // _LEAST_RUN_PART))
        return Summing(Order.RUNS, 1, parts, plan.taps >= LONG_SUM)
    segment, parts = min(width, MAX_TAPS), 1
    if has_channels(problem) and not suits_rows(problem):
        segment = even_part(width, _SEGMENT) if is_read_once(problem) else segment
        if w.is_global and problem.cell_count * plan.element.size >= _LEAST_SHARED:
            parts = max(1, min(2 * limits.units // windows, width // _LEAST_PIXELS))
    segments = d.axis.kernel * h.axis.kernel * -(-width // segment)
    return Summing(Order.PLAIN, segment, parts, (parts > 1 or segments >= MAX_TAPS) and plan.taps >= LONG_SUM)


def _suits_runs(problem: Problem) -> bool:
    """Whether lanes should be the cells of one window."""
    w = problem.axes[2]
    if not runs.applies(problem) or suits_rows(problem):
        return False
    if has_channels(problem):
        return problem.plan.channels <= FEW_CHANNELS and w.axis.kernel >= _PIXEL_RUNS_FROM
    return not (adaptive.applies(problem) or planes.applies(problem))


def _is_wide(role: Role, problem: Problem) -> bool:
    """Whether the other kernels would take longer than sweeps. The factors are measured."""
    d, h, w = (min(along.overlap, along.axis.kernel, len(along.windows)) for along in problem.axes)
    if has_channels(problem) and not suits_rows(problem):
        steps = h + w if keeps_rows(problem) and role == Role.FORWARD else d * h * w / 2
        steps *= max(FULL_LANES / power_of_two(problem.plan.channels + 1) * 2, 1)
    elif suits_rows(problem) and problem.axes[1].axis.kernel <= MAX_TAPS:
        doubles = role == Role.FORWARD and not has_channels(problem) and doublings(problem, problem.axes[2])
        steps = d * (h + w) * (0.25 if doubles else 0.7)
    elif role == Role.FORWARD and runs.applies(problem):
        depth, height, width = (min(along.axis.kernel, len(along.cells)) for along in problem.axes)
        is_compensated = not problem.plan.selects and problem.plan.taps >= LONG_SUM
        per_window = depth * height * (-(-width // FULL_LANES) + 2) * (6 if is_compensated else 2) + 20
        steps = min(per_window * FULL_LANES * problem.window_count / problem.cell_count, d * h * w * 4)
    else:
        steps = d * h * w * 4
    return problem.slides and steps > _SWEEP_STEPS
