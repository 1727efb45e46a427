"""Launches of the general kernels, which take any problem."""

from poolcli.opencl.problem import Launch, Limits, Problem, Role, Winners

_FILES = ("general.cl",)


def launch(role: Role, problem: Problem, limits: Limits, specialised: bool, on_gpu: bool) -> Launch | None:
    """One of general.cl's kernels over the problem's windows or cells."""
    if role in (Role.GATHER, Role.ROUTE):  # shortcuts that only tuned kernels take
        return None
    count = problem.cell_count if role in (Role.BACKWARD, Role.MASK, Role.SPECIAL_CELLS) else problem.window_count
    if role == Role.UNPOOL:
        return _unpool(problem, min(64 if on_gpu else 1, limits.max_group))
    repeat = 4 if specialised and on_gpu else 1
    group = min(256 if repeat > 1 else 64, limits.max_group)
    defines = {"LANES": 1, "GROUP": group, "REPEAT": repeat}
    return Launch(f"general_{role.name.lower()}", _FILES, -(-count // repeat), group, defines, specialised)


def route(problem: Problem, limits: Limits) -> Launch | None:
    """Backward on a CPU for any shape, from the winners that forward has found."""
    if problem.winners != Winners.PLACES:
        return None
    scratch = problem.cell_count // problem.planes * problem.real_bytes
    defines = {"LANES": 1, "GROUP": min(64, limits.max_group), "REPEAT": 1}  # as for the others, to share their build
    items = min(limits.units, problem.planes)
    return Launch("general_route", _FILES, items, 1, defines, specialised=False, scratch_bytes=scratch)


def _unpool(problem: Problem, group: int) -> Launch:
    """It is built once for each index convention and layout."""
    defines = {"LANES": 1, "RULE_INDEX": problem.numbers["RULE_INDEX"]}
    if problem.plan.channels == 1:
        defines["CHANNELS"] = 1
    return Launch("general_unpool", ("unpool.cl",), problem.planes, group, defines, specialised=False)
