"""The passes of cpu_sweeps.cl, whose cost hardly depends on the size of a window."""

import math
from dataclasses import replace

from poolcli.opencl import defines
from poolcli.opencl.problem import Launch, Limits, Pass, Problem, Role, even_part

_LINE_BYTES = 2**13  # staged along the last axis: well inside a first-level cache
_STRIP_BYTES = 2**17  # staged across rows: inside a second-level one
_HALO_SHARE = 4  # a stretch is at least this many windows' spans long
_MOST_STAGED = 2**24
_TURNS_PER_CORE = 4


def launch(role: Role, problem: Problem, limits: Limits) -> Launch | None:
    backward, lanes = role == Role.GATHER, min(16, limits.vector_bytes // problem.real_bytes)
    stretches = list(problem.stretches[::-1][: len(problem.plan.axes)])
    sizes = [(len(s.windows), len(s.cells))[:: 1 if backward else -1] for s in problem.stretches[::-1]]
    arrays = 1 + (problem.plan.selects and (backward or bool(problem.winners)))
    passes, inner = [], problem.plan.channels
    for number, (stretch, (_, results)) in enumerate(zip(stretches, sizes, strict=False)):
        span, stride = stretch.axis.span, 1 if backward else stretch.axis.stride
        budget = (_LINE_BYTES if inner <= lanes else _STRIP_BYTES) // problem.real_bytes // arrays
        length = min((results - 1) * stride + 1, _HALO_SHARE * span) + span
        width = inner if inner <= lanes else min(inner, max(budget // length // lanes, 1) * lanes)
        stretch_results = even_part(results, max(max(budget // width, length) - span, 0) // stride + 1)
        capacity = -(-((stretch_results - 1) * stride + span) * width // lanes) * lanes + 3 * lanes
        inner *= results
        folds = problem.planes * inner * math.prod(sources for sources, _ in sizes[number + 1 :])
        if capacity > _MOST_STAGED or folds > 4 * max(problem.cell_count, problem.window_count) or folds > 2**30:
            return None
        kept = 0 if number == len(stretches) - 1 else (arrays * folds + lanes) * problem.real_bytes
        passes.append(
            Pass((number, stretch_results, width, capacity), kept, 2 * arrays * capacity * problem.real_bytes)
        )
    numbers = {"LANES": lanes, "UNALIGNED": 1, "BACKWARD": int(backward), "PASSES": len(passes), "LONG_SUMS": 0}
    numbers |= dict.fromkeys(("KNOWS_SHAPE", "PARTS", "TILE_D", "TILE_H", "TILE_W"), 1)
    kernel = f"cpu_sweeps_{'backward' if backward else 'forward'}"
    items = limits.units * _TURNS_PER_CORE
    return Launch(kernel, ("cpu_memory.cl", "cpu_tiles.cl", "cpu_sweeps.cl"), items, 1, numbers, passes=tuple(passes))


def portable(role: Role, problem: Problem, limits: Limits) -> Launch | None:
    """The same, built for the rules alone, so that one build serves every shape."""
    found = launch(role, problem, limits) if problem.slides and role in (Role.FORWARD, Role.GATHER) else None
    if found is None:
        return None
    fixed = [*defines.choices(problem.plan), "WINNERS", "CLAMPS", "D_ADAPTIVE", "H_ADAPTIVE", "W_ADAPTIVE"]
    fixed += [name for name in ("CHANNELS", "D_DILATION", "H_DILATION", "W_DILATION") if problem.numbers[name] == 1]
    return replace(
        found,
        defines={name: problem.numbers[name] for name in fixed} | found.defines | {"KNOWS_SHAPE": 0},
        specialised=False,
    )
