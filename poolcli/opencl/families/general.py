"""Launches of the general kernels, which take any problem."""

from poolcli.opencl.families.any_shape import moving_seconds
from poolcli.opencl.families.tiles import ITEMS_PER_CORE
from poolcli.opencl.problem import Launch, Limits, Problem, Role

_FILES = ("general.cl",)
_TAP_SECONDS, _WRITE_SECONDS = 5e-9, 0.5e-9


def launch(role: Role, problem: Problem, limits: Limits, specialised: bool, on_gpu: bool) -> Launch | None:
    """One of general.cl's kernels over the problem's windows or cells."""
    if role in (Role.GATHER, Role.ROUTE):  # shortcuts that only tuned kernels take
        return None
    count = problem.cell_count if role in (Role.BACKWARD, Role.MASK, Role.SPECIAL_CELLS) else problem.window_count
    if role == Role.UNPOOL:
        return _unpool(problem, limits, on_gpu)
    seconds = problem.work * _TAP_SECONDS
    repeat = 4 if specialised and on_gpu else 1
    group = min(256 if repeat > 1 else 64, limits.max_group)
    defines = {"LANES": 1, "GROUP": group, "REPEAT": repeat}
    return Launch(
        f"general_{role.name.lower()}", _FILES, -(-count // repeat), group, defines, specialised, seconds=seconds
    )


def _unpool(problem: Problem, limits: Limits, on_gpu: bool) -> Launch:
    """It is built once for each index convention and layout."""
    defines = {"LANES": 1, "ON_GPU": int(on_gpu), "RULE_INDEX": problem.numbers["RULE_INDEX"]}
    if problem.plan.channels == 1:
        defines["CHANNELS"] = 1
    launch = Launch("general_unpool", ("unpool.cl",), problem.planes, 1, defines, specialised=False)
    if on_gpu:
        return launch._replace(group=min(64, limits.max_group))
    seconds = problem.window_count * _WRITE_SECONDS + moving_seconds(problem)
    items = min(problem.planes, ITEMS_PER_CORE * limits.units)
    return launch._replace(files=("cpu_items.cl", *launch.files), items=items, divisible=True, seconds=seconds)
