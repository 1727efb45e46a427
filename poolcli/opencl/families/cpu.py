"""The CPU kernels, in the order in which they are tried."""

from functools import partial

from poolcli.opencl.families import adaptive, channels, planes, rows, runs, scatter, sweeps
from poolcli.opencl.families.tiles import power_of_two
from poolcli.opencl.families.traits import FULL_LANES, MAX_TAPS, has_channels
from poolcli.opencl.problem import LONG_SUM, Problem, Role, TunedKernel

_SWEEP_STEPS = 32  # what sweeps cost for each vector of cells


def _is_wide(role: Role, problem: Problem) -> bool:
    """Whether the other kernels would take longer than sweeps. The factors are measured."""
    d, h, w = (min(along.overlap, along.axis.kernel, len(along.windows)) for along in problem.axes)
    if has_channels(problem) and not rows.applies(problem):
        steps = h + w if channels.overlaps_deeply(problem) and role == Role.FORWARD else d * h * w / 2
        steps *= max(FULL_LANES / power_of_two(problem.plan.channels + 1) * 2, 1)
    elif rows.applies(problem) and problem.axes[1].axis.kernel <= MAX_TAPS:
        doubles = role == Role.FORWARD and not has_channels(problem) and rows.doublings(problem, problem.axes[2])
        steps = d * (h + w) * (0.25 if doubles else 0.7)
    elif role == Role.FORWARD and runs.applies(problem):
        depth, height, width = (min(along.axis.kernel, len(along.cells)) for along in problem.axes)
        is_compensated = not problem.plan.selects and problem.plan.taps >= LONG_SUM
        per_window = depth * height * (-(-width // FULL_LANES) + 2) * (6 if is_compensated else 2) + 20
        steps = min(per_window * FULL_LANES * problem.window_count / problem.cell_count, d * h * w * 4)
    else:
        steps = d * h * w * 4
    return problem.slides and steps > _SWEEP_STEPS


KERNELS = (
    TunedKernel(Role.FORWARD, planes.applies, planes.forward, keeps_order=True),
    *(TunedKernel(role, partial(_is_wide, role), partial(sweeps.launch, role)) for role in (Role.FORWARD, Role.GATHER)),
    TunedKernel(Role.FORWARD, adaptive.applies, adaptive.forward, keeps_order=True),
    TunedKernel(Role.FORWARD, rows.applies, rows.forward, keeps_order=True),
    TunedKernel(Role.FORWARD, runs.applies_to_pixels, runs.forward),
    TunedKernel(Role.FORWARD, channels.overlaps_deeply, channels.with_ring),
    TunedKernel(Role.FORWARD, has_channels, channels.forward, keeps_order=True),
    TunedKernel(Role.FORWARD, runs.applies, runs.forward),
    TunedKernel(Role.GATHER, rows.applies, rows.backward, keeps_order=True),
    TunedKernel(Role.GATHER, has_channels, channels.backward, keeps_order=True),
    TunedKernel(Role.GATHER, runs.applies, runs.backward, keeps_order=True),
    TunedKernel(Role.ROUTE, rows.routes, rows.route, keeps_order=True),
    TunedKernel(Role.ROUTE, channels.routes, channels.route, keeps_order=True),
    TunedKernel(Role.ROUTE, lambda _: True, scatter.launch, keeps_order=True),
)
