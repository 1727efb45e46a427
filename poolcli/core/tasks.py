"""The tensors that pooling gives, and the task that makes each."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from poolcli.core import dtypes, pieces
from poolcli.core.dtypes import Array, DType, Shape
from poolcli.core.pieces import Box
from poolcli.core.plan import Plan
from poolcli.core.spelling import option, spell_shape
from poolcli.errors import PoolError

Task: TypeAlias = Literal["forward", "indices", "backward", "mask", "unpool"]

# Runs one job on its inputs and results, all contiguous and aligned. False says that it met something that only the
# full path handles, and that the results are not to be used.
Routine: TypeAlias = Callable[[Sequence[Array]], bool]


@dataclass(frozen=True)
class ResultKind:
    name: str
    task: Task
    per_cell: bool  # it has the input's shape, not the output's

    def shape(self, plan: Plan) -> Shape:
        return plan.input_shape if self.per_cell else plan.output_shape

    def box(self, plan: Plan) -> Box:
        return pieces.all_cells(plan) if self.per_cell else pieces.all_windows(plan)

    def dtype(self, plan: Plan) -> DType:
        return dtypes.INDEX if self.task == "indices" else plan.element.dtype


RESULTS = {
    result.name: result
    for result in (
        ResultKind("y", "forward", per_cell=False),
        ResultKind("indices", "indices", per_cell=False),
        ResultKind("dx", "backward", per_cell=True),
        ResultKind("mask", "mask", per_cell=True),
        ResultKind("unpooled", "unpool", per_cell=True),
    )
}


def stray_index(convention: str) -> PoolError:
    return PoolError(
        f"an index names no cell of its own window under index={convention}; "
        "pass the indices that forward gives with the same options"
    )


def require_in_range(plan: Plan, indices: Array) -> None:
    for index in (int(indices.min()), int(indices.max())):
        if not -1 <= index < plan.index_range:
            raise PoolError(
                f"index {index} is outside 0 to {plan.index_range - 1}, the range of index={plan.rules.index} "
                f"for {spell_shape(plan.input_shape)}; check {option('dialect')}, "
                f"or give the input's shape with {option('shape')}"
            )


def index_beyond_window() -> PoolError:
    return PoolError(
        "an index names no real cell of its window under index=window; "
        f"pass the indices that forward gives, and the shape of its input with {option('shape')}"
    )
