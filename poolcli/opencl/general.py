"""Launches of the general kernels, which take any problem."""

from poolcli.opencl.problem import Launch, Limits, Problem

_FILES = ("general.cl",)


def launch(kernel: str, problem: Problem, limits: Limits, specialised: bool, repeat: int = 1) -> Launch:
    """One of general.cl's kernels over the problem's windows or cells."""
    count = problem.cell_count if kernel in ("general_backward", "general_mask") else problem.window_count
    if kernel == "general_unpool":
        count = problem.planes
    group = min(256 if repeat > 1 else 64, limits.max_group)
    defines = {"LANES": 1, "GROUP": group, "REPEAT": repeat}
    return Launch(kernel, _FILES, -(-count // repeat), group, defines, specialised)
