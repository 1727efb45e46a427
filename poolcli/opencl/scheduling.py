"""Which kernels make up each task, and what they pass to one another."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from poolcli.opencl.problem import Launch, Problem, Role, Winners
from poolcli.opencl.schedule import Schedule, Slot, Step

# Gives the launch that takes a role in a problem, and its source; None where only other roles can do the job.
Chosen: TypeAlias = tuple[Launch, str]
Choose: TypeAlias = Callable[[Role, Problem], Chosen | None]

FLAG = Slot(-1)


class Scheduler:
    """Writes one schedule. Each public method is a task, and names the tensors in its first slots."""

    def __init__(self, choose: Choose) -> None:
        self._choose = choose
        self._steps: list[Step] = []
        self._scratch_sizes: list[int] = []
        self._tensor_count = 0

    def forward(self, problem: Problem) -> Schedule:
        """x, y, and the indices if the problem has winners."""
        x, y, *indices = self._tensors(3 if problem.winners else 2)
        self._forward(problem, x, y, indices[0] if indices else None)
        return self._finished()

    def backward(self, problem: Problem) -> Schedule:
        """The indices if the problem has them and else x, then dy and dx.

        The flag is set by an index outside its window, or else by a cell that `special_cells` must correct.
        """
        plan, has_indices = problem.plan, problem.winners == Winners.INDICES
        first, dy, dx = self._tensors(3)
        x, indices = (None, first) if has_indices else (first if plan.gradient_reads_x else None, None)
        has_winner = plan.selects and plan.rules.one_winner
        is_weighted = plan.rules.ties == "split" if plan.selects else plan.kind == "lp"
        shared = None if has_winner else problem.storing(Winners.WEIGHTS if is_weighted else Winners.NONE)
        if has_winner and (route := self._choose(Role.ROUTE, problem)):
            self._add_chosen(route, problem, indices or self._places(problem, x), dy, dx, FLAG)
        elif shared and (gather := self._choose(Role.GATHER, shared)):
            self._gather(gather, shared, x, dy, dx)
        else:
            self._add(Role.BACKWARD, problem, x, *self._shares(problem, x, dy, indices, FLAG), dx)
        return self._finished(flags=True)

    def special_cells(self, problem: Problem) -> Schedule:
        """x, dy, and the dx that `backward` has left."""
        x, dy, dx = self._tensors(3)
        self._add(Role.SPECIAL_CELLS, problem, x, dy, self._places(problem, x) if problem.plan.selects else None, dx)
        return self._finished()

    def overwriting_mask(self, problem: Problem) -> Schedule:
        """x and the mask."""
        x, mask = self._tensors(2)
        self._add(Role.MASK, problem, x, *self._shares(problem, x, None, None, None), mask)
        return self._finished()

    def unpool(self, problem: Problem, planes_together: int) -> Schedule:
        """The indices, y and x. The flag is set by an index that names no cell of the planes that go together."""
        self._add(Role.UNPOOL, problem, *self._tensors(3), FLAG, np.int64(planes_together))
        return self._finished(flags=True)

    def _forward(self, problem: Problem, x: Slot | None, y: Slot | None, winners: Slot | None) -> None:
        chosen = self._choose(Role.FORWARD, problem)
        assert chosen is not None
        parts = chosen[0].parts
        if parts == 1:
            self._add_chosen(chosen, problem, x, y, winners)
            return
        partial = self._per_window(problem, problem.real_bytes * parts, 4 * parts)
        self._add_chosen(chosen, problem, x, *partial)
        self._add(Role.MERGE, problem, x, *partial, y, winners, np.int32(parts))

    def _gather(self, chosen: Chosen, problem: Problem, x: Slot | None, dy: Slot, dx: Slot) -> None:
        weights = self._scratch(problem.window_count * problem.real_bytes) if problem.winners else None
        y = self._scratch(problem.window_count * problem.plan.element.size) if x else None
        if x:
            self._forward(problem, x, y, weights)
        self._add_chosen(chosen, problem, x, y, dy, weights, dx, FLAG)

    def _places(self, problem: Problem, x: Slot | None) -> Slot:
        places, y = self._per_window(problem, 4, problem.plan.element.size)
        self._forward(problem, x, y, places)
        return places

    def _shares(self, problem: Problem, *inputs: Slot | None) -> list[Slot]:
        """Each window's output, winner and share of the gradient, from x, dy, the indices and a flag."""
        found = self._per_window(problem, problem.real_bytes, 4, problem.real_bytes)
        self._add(Role.SHARES, problem, *inputs[:-1], *found, inputs[-1])
        return found

    def _add(self, role: Role, problem: Problem, *arguments: Any) -> None:
        chosen = self._choose(role, problem)
        assert chosen is not None
        self._add_chosen(chosen, problem, *arguments)

    def _add_chosen(self, chosen: Chosen, problem: Problem, *arguments: Any) -> None:
        (launch, source), earlier = chosen, None
        if launch.scratch_bytes:
            arguments += (self._scratch(launch.scratch_bytes * launch.items),)
        numbers = problem.values(launch.summing)
        placing = launch.divisible, launch.seconds, not launch.specialised
        step = Step(source, launch.kernel, launch.items, launch.group, numbers, arguments, *placing)
        if not launch.passes:
            self._steps.append(step)
        for each in launch.passes:
            result = self._scratch(each.result_bytes) if each.result_bytes else None
            scratch, numbers_of_pass = self._scratch(each.scratch_bytes * launch.items), np.array(each.numbers, "i4")
            self._steps.append(step._replace(arguments=(*arguments, earlier, result, scratch, numbers_of_pass)))
            earlier = result

    def _tensors(self, count: int) -> list[Slot]:
        self._tensor_count = count
        return [Slot(number) for number in range(count)]

    def _per_window(self, problem: Problem, *sizes: int) -> list[Slot]:
        return [self._scratch(size * problem.window_count) for size in sizes]

    def _scratch(self, size: int) -> Slot:
        self._scratch_sizes.append(size)
        return Slot(self._tensor_count + len(self._scratch_sizes) - 1)

    def _finished(self, flags: bool = False) -> Schedule:
        return Schedule(tuple(self._steps), tuple(self._scratch_sizes), flags)
