"""Tests on a request that several dialects share: as limits for `strict`, or as the situations of exceptions."""

from collections.abc import Callable
from dataclasses import dataclass

from poolcli.core.notation import NAMED_PADDINGS
from poolcli.core.options import Options
from poolcli.core.plan import Axis, Plan
from poolcli.core.tasks import Task


@dataclass(frozen=True)
class Request:
    op: Options
    plan: Plan
    task: Task

    @property
    def kind(self) -> str:
        return self.op.kind

    @property
    def dims(self) -> int:
        return len(self.plan.axes)

    @property
    def rank(self) -> int:
        return len(self.plan.input_shape)

    @property
    def floats(self) -> bool:
        return self.plan.element.is_float

    @property
    def explicit_padding(self) -> bool:
        return self.op.padding not in NAMED_PADDINGS and self.padded

    @property
    def padded(self) -> bool:
        return any(axis.lo or axis.hi for axis in self.plan.axes)

    @property
    def tiled(self) -> bool:
        return self.every(lambda axis: axis.stride == axis.kernel)

    def every(self, test: Callable[[Axis], bool]) -> bool:
        """Whether all axes pass; global and adaptive windows are not the user's numbers, so they do."""
        return self.op.kernel is None or all(map(test, self.plan.axes))


@dataclass(frozen=True)
class Condition:
    """As a limit, its text completes "X accepts only ..."."""

    text: str
    holds: Callable[[Request], bool]


def kinds(*names: str) -> Condition:
    return Condition(f"the kinds {', '.join(names)}", lambda r: r.kind in names)


FLOATS = Condition("floats", lambda r: r.floats)
FLOOR = Condition("floor mode", lambda r: not r.op.ceil_mode)
EVEN = Condition("equal padding on both sides", lambda r: r.every(lambda a: a.lo == a.hi))
UNDILATED = Condition("dilation 1", lambda r: r.every(lambda a: a.dilation == 1))
BATCHED = Condition("one batch axis and one channel axis", lambda r: r.rank == r.dims + 2)
NO_INDICES = Condition("pooling without indices", lambda r: r.task not in ("indices", "unpool"))
NO_ADAPTIVE = Condition("pooling without an output size", lambda r: r.op.output_size is None)
NO_DIVISOR = Condition("averages without a fixed divisor", lambda r: r.op.divisor is None)
COUNTS_PADDING = Condition("averages that count padding", lambda r: r.op.count_include_pad is not False)
SMALL_PADDING = Condition(
    "explicit padding smaller than the kernel",
    lambda r: not r.explicit_padding or r.every(lambda a: max(a.lo, a.hi) < a.kernel),
)

IN_2D = Condition("2-D", lambda r: r.dims == 2)
IN_3D = Condition("3-D", lambda r: r.dims == 3)
