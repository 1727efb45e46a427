"""What each framework itself refuses, for `strict`. A limit's text completes "X accepts only ..."."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypeAlias

from poolcli import dtypes
from poolcli.dtypes import DType
from poolcli.notation import NAMED_PADDINGS
from poolcli.plan import Axis, Plan

if TYPE_CHECKING:
    from poolcli.pool import Pool

Task: TypeAlias = Literal["forward", "indices", "backward", "mask", "unpool"]


@dataclass(frozen=True)
class Request:
    op: Pool
    plan: Plan
    dtype: DType | None  # None when only a shape is asked for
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
        return self.dtype is None or dtypes.is_float(self.dtype)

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
class Limit:
    text: str
    holds: Callable[[Request], bool]


def _kinds(*kinds: str) -> Limit:
    return Limit(f"the kinds {', '.join(kinds)}", lambda r: r.kind in kinds)


_FLOATS = Limit("floats", lambda r: r.floats)
_FLOOR = Limit("floor mode", lambda r: not r.op.ceil_mode)
_EVEN = Limit("equal padding on both sides", lambda r: r.every(lambda a: a.lo == a.hi))
_UNDILATED = Limit("dilation 1", lambda r: r.every(lambda a: a.dilation == 1))
_BATCHED = Limit("one batch axis and one channel axis", lambda r: r.rank == r.dims + 2)
_NO_INDICES = Limit("pooling without indices", lambda r: r.task not in ("indices", "unpool"))
_NO_ADAPTIVE = Limit("pooling without an output size", lambda r: r.op.output_size is None)
_NO_DIVISOR = Limit("averages without a fixed divisor", lambda r: r.op.divisor is None)
_COUNTS_PADDING = Limit("averages that count padding", lambda r: r.op.count_include_pad is not False)
_SMALL_PADDING = Limit(
    "explicit padding smaller than the kernel",
    lambda r: not r.explicit_padding or r.every(lambda a: max(a.lo, a.hi) < a.kernel),
)

DFDX = (
    _kinds("max", "min", "avg"),
    Limit("2-D pooling on rank 3 or 4", lambda r: r.dims == 2 and r.rank in (3, 4)),
    Limit(
        "one kernel, stride, padding and dilation for both axes",
        lambda r: r.op.kernel is None or len({(a.kernel, a.stride, a.lo, a.dilation) for a in r.plan.axes}) == 1,
    ),
    *(_EVEN, _FLOOR, _FLOATS, _NO_INDICES, _NO_ADAPTIVE, _NO_DIVISOR, _COUNTS_PADDING),
)
ETL = (
    _kinds("max", "avg"),
    Limit("2-D and 3-D pooling", lambda r: r.dims > 1),
    Limit("pooling with a kernel", lambda r: r.op.kernel is not None),
    *(_FLOOR, _EVEN, _UNDILATED, _NO_INDICES, _NO_DIVISOR, _COUNTS_PADDING),
    Limit(
        "3-D backward and mask with stride = kernel and no padding",
        lambda r: r.dims < 3 or r.task not in ("backward", "mask") or (r.tiled and not r.padded),
    ),
    Limit(
        "backward where size + 2 * padding - kernel is a multiple of the stride",
        lambda r: r.task != "backward" or r.every(lambda a: (a.size + 2 * a.lo - a.kernel) % a.stride == 0),
    ),
)
JITTOR = (
    _kinds("max", "min", "avg", "sum"),
    Limit("2-D pooling on rank 4", lambda r: r.dims == 2 and r.rank == 4),
    *(_EVEN, _UNDILATED, _NO_DIVISOR),
    Limit("indices for max", lambda r: r.task not in ("indices", "unpool") or r.kind == "max"),
    Limit("adaptive max and avg", lambda r: r.op.output_size is None or r.kind in ("max", "avg")),
    Limit("unpooling with stride = kernel", lambda r: r.task != "unpool" or r.tiled),
)
MXNET = (
    _kinds("max", "avg", "sum", "lp"),
    Limit("the powers 1, 2 and 3", lambda r: r.plan.power in (1, 2, 3)),
    Limit("a kernel within the padded input", lambda r: r.every(lambda a: a.kernel <= a.size + a.lo + a.hi)),
    *(_BATCHED, _EVEN, _UNDILATED, _NO_INDICES, _NO_ADAPTIVE, _NO_DIVISOR, _FLOATS),
)
TORCH = (
    _kinds("max", "avg", "lp"),
    Limit("a channel axis and at most one batch axis", lambda r: r.rank - r.dims in (1, 2)),
    _EVEN,
    Limit("padding of at most half the kernel", lambda r: r.every(lambda a: a.lo <= a.kernel // 2)),
    Limit("dilation for max", lambda r: r.kind == "max" or _UNDILATED.holds(r)),
    Limit("lp without padding or an output size", lambda r: r.kind != "lp" or not (r.padded or r.op.output_size)),
    Limit(
        "a fixed divisor in 2-D and 3-D, with a kernel",
        lambda r: r.op.divisor is None or (r.dims > 1 and r.op.kernel is not None),
    ),
    Limit(
        "3-D avg and lp with an input at least as large as the kernel",
        lambda r: r.dims < 3 or r.kind == "max" or r.every(lambda a: a.size >= a.kernel),
    ),
    Limit("floats for adaptive and global pooling", lambda r: r.op.kernel is not None or r.floats),
)
ONNX = (
    _kinds("max", "avg", "lp"),
    Limit("floats, int8 and uint8", lambda r: r.floats or r.dtype in ("int8", "uint8")),
    *(_BATCHED, _NO_ADAPTIVE, _NO_DIVISOR, _SMALL_PADDING),
)
TENSORFLOW = (
    _kinds("max", "avg"),
    Limit("explicit padding for 1-D and 2-D max", lambda r: not r.explicit_padding or (r.kind == "max" and r.dims < 3)),
    Limit("averages that leave padding out", lambda r: r.op.count_include_pad is not True),
    *(_BATCHED, _UNDILATED, _FLOOR, _NO_ADAPTIVE, _NO_DIVISOR, _SMALL_PADDING),
)
