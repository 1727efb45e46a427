"""What several CPU kernels ask of a problem."""

import math

from poolcli.opencl.problem import Problem

MAX_TAPS = 64
DOUBLING_FROM = 7  # windows over one cell
FULL_LANES = 16
FEW_CHANNELS = 8
_MOST_GATHERED = 9  # taps of a window with one winner


def adds_in_order(problem: Problem) -> bool:
    return not (problem.sums_in_any_order or problem.plan.selects)


def has_channels(problem: Problem) -> bool:
    return problem.plan.channels > 1


def has_few_taps(problem: Problem) -> bool:
    """Whether cells may look for their winners. Only the windows over some cell then have their index checked."""
    axes = problem.plan.axes
    is_small = math.prod(axis.kernel for axis in axes) <= _MOST_GATHERED
    return problem.slides and is_small and not any(axis.may_have_empty_windows for axis in axes)
