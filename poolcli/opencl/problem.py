"""One piece of a plan in the kernels' terms, and a way to launch a kernel on it."""

import enum
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from poolcli.core.pieces import Piece
from poolcli.core.plan import UNPOOLED, Axis, Plan
from poolcli.opencl import defines

LONG_SUM = 256  # cells in a window from which its sum is compensated
_INT_SAFE = 2**30
_LEAST_NONTEMPORAL = 2**22  # bytes

# Whether a job gets a kernel built for its shape even though one for any shape would be quick enough.
Specialising: TypeAlias = Literal["yes", "if cached", "no"]


class Winners(enum.IntEnum):
    """What forward stores beside each output, and backward reads."""

    NONE = 0
    PLACES = 1  # the winning cell's row-major number in its plane of the piece
    INDICES = 2  # the same cell in the user's convention
    WEIGHTS = 3  # what backward divides by, under ties=split and for lp


@dataclass(frozen=True)
class Limits:
    """What kernel choices need to know of a device."""

    units: int
    vector_bytes: int
    max_group: int
    cache_bytes: int

    def outgrow_cache(self, read: int, written: int) -> bool:
        """Whether so many bytes all but fill the last cache, so that what is written would not stay there."""
        return 3 * (read + written) >= 2 * self.cache_bytes and written >= min(_LEAST_NONTEMPORAL, self.cache_bytes)


@dataclass(frozen=True)
class Pass:
    """One of several runs of a kernel, each of which reads what the one before it left."""

    numbers: tuple[int, int, int, int]
    result_bytes: int  # 0 in the last
    scratch_bytes: int  # for each work item


@dataclass(frozen=True)
class Launch:
    """A kernel, the files and constants that it is built from, and how many work items run it."""

    kernel: str
    files: tuple[str, ...]
    items: int
    group: int
    defines: dict[str, int] = field(default_factory=dict)  # these win over the problem's own numbers
    specialised: bool = True  # the problem's numbers are compiled in as constants
    scratch_bytes: int = 0  # for each work item, as a last argument
    passes: tuple[Pass, ...] = ()
    divisible: bool = False  # any smaller number of items does the same work, to the same bits
    compact: bool = False  # integers are reduced in the narrowest type that holds them

    @property
    def parts(self) -> int:
        """Above 1, the kernel leaves this many partial results per window for general_merge."""
        return self.defines.get("PARTS", 1)


class Role(enum.Enum):
    """What a kernel does, which fixes its arguments."""

    FORWARD = enum.auto()
    MERGE = enum.auto()  # finishes windows that FORWARD reduced in parts
    ROUTE = enum.auto()  # backward from one winner for each window
    GATHER = enum.auto()  # backward where no single cell wins
    SPECIAL_CELLS = enum.auto()  # corrects GATHER at NaNs and at slopes that are not finite
    SHARES = enum.auto()  # the general backward's first step: each window's output, winner and share of dy
    BACKWARD = enum.auto()  # its second step: each cell sums the shares that it gets
    MASK = enum.auto()
    UNPOOL = enum.auto()


@dataclass(frozen=True)
class TunedKernel:
    """An entry of a family's table. The first one of a role that applies and has a launch takes a problem."""

    role: Role
    applies: Callable[["Problem"], bool]
    launch: Callable[["Problem", Limits], Launch | None]
    keeps_order: bool = False  # it can add in the order of the general kernels

    def takes(self, role: Role, problem: "Problem") -> bool:
        fits_floats = defines.dequantises(problem.plan) and problem.plan.element.size <= 2 and problem.real_bytes == 4
        can_add = problem.sums_in_any_order or (self.keeps_order and (problem.in_order or fits_floats))
        adds_nothing = role == Role.FORWARD and problem.plan.selects
        return role == self.role and (can_add or adds_nothing) and self.applies(problem)


@dataclass(frozen=True)
class PieceAxis:
    """An axis, and the cells and windows of it that the piece holds."""

    axis: Axis
    cells: range
    windows: range

    @property
    def origin(self) -> int:
        """The first window's first tap, counted from the first cell. It is negative in the padding."""
        return self.windows.start * self.axis.stride - self.axis.lo - self.cells.start

    @property
    def is_whole(self) -> bool:
        return (len(self.cells), len(self.windows)) == (self.axis.size, self.axis.out)

    @property
    def is_global(self) -> bool:
        return self.is_whole and self.axis == Axis(self.axis.size, 1, self.axis.size, self.axis.stride)

    @property
    def overlap(self) -> int:
        """The most windows that reach over one cell."""
        return -(-self.axis.span // self.axis.stride)

    @property
    def extent(self) -> int:
        """More than any coordinate that a kernel forms, spare lanes and rounding up included."""
        axis = self.axis
        steps = axis.stride + axis.dilation + 64 * min(axis.stride, 2**16)
        return len(self.cells) + abs(self.origin) + axis.span + axis.hi + steps

    def numbers(self) -> dict[str, int]:
        axis, first_window = self.axis, self.windows.start
        return {
            "CELLS": len(self.cells),
            "WINDOWS": len(self.windows),
            "KERNEL": axis.kernel,
            "STRIDE": axis.stride,
            "DILATION": axis.dilation,
            "ORIGIN": self.origin,
            "PADDING_END": min(axis.size - self.cells.start, max(len(self.cells), self.origin) + axis.span) + axis.hi,
            "RIM_END": max(axis.lo - first_window, 0),
            "RIM_START": min(max(axis.out - axis.hi - first_window, 0), len(self.windows)),
            "ADAPTIVE": int(axis.adaptive),
            "SIZE": axis.size,
            "OUT": axis.out,
            "FIRST_CELL": self.cells.start,
            "FIRST_WINDOW": first_window,
        }


@dataclass(frozen=True)
class Problem:
    """One piece of a plan, with all that the choice of its kernels depends on."""

    plan: Plan
    piece: Piece
    winners: Winners = Winners.NONE
    specialising: Specialising = "yes"
    in_order: bool = False  # Its floats must be added in the order of the general kernels, to the same bits.

    @cached_property
    def axes(self) -> tuple[PieceAxis, PieceAxis, PieceAxis]:
        """Depth, height and width. Global axes at the end are merged into one long row."""
        d, h, w = map(PieceAxis, self.plan.volume, self.piece.cells[1:], self.piece.windows[1:])
        unit = PieceAxis(UNPOOLED, range(1), range(1))
        for _ in range(0 if "column" in (self.plan.rules.ties, self.plan.rules.index) else 2):
            size = h.axis.size * w.axis.size
            if h.is_global and w.is_global and size < 2**31:
                d, h, w = unit, d, replace(w, axis=Axis(size, 1, size, size), cells=range(size))
        return d, h, w

    @property
    def planes(self) -> int:
        return len(self.piece.cells[0])

    @property
    def cell_count(self) -> int:
        return math.prod(map(len, self.piece.cells)) * self.plan.channels

    @property
    def window_count(self) -> int:
        return math.prod(map(len, self.piece.windows)) * self.plan.channels

    @property
    def real_bytes(self) -> int:
        return defines.real_bytes(self.plan)

    @property
    def sums_in_any_order(self) -> bool:
        """Whether a window may be summed in any order into one number, as the tuned kernels do."""
        plan = self.plan
        return not (self.in_order or defines.dequantises(plan) or (plan.requantises and plan.element.size == 8))

    @property
    def slides(self) -> bool:
        """Whether windows have a fixed size and stride on every axis."""
        return not any(along.axis.adaptive for along in self.axes)

    @property
    def fits_int(self) -> bool:
        """Whether 32 bits hold every offset, and every coordinate out to the far side of the padding."""
        extents = (along.extent for along in self.axes)
        return max(self.cell_count, self.window_count, *extents) <= _INT_SAFE

    @cached_property
    def numbers(self) -> dict[str, int]:
        """The upper-case names of plan.cl."""
        plan, (d, h, w) = self.plan, self.axes
        numbers = {
            f"{name}_{key}": n
            for name, along in zip("DHW", (d, h, w), strict=True)
            for key, n in along.numbers().items()
        }
        power = np.array(plan.power).astype(f"f{self.real_bytes}")
        full_rows, full_slices = len(w.cells) == w.axis.size, len(h.cells) == h.axis.size
        return numbers | {
            "PLANES": self.planes,
            "CHANNELS": plan.channels,
            "FIRST_PLANE": self.piece.cells[0].start,
            "PLANES_PER_SAMPLE": plan.planes_per_sample,
            **defines.choices(plan),
            **defines.quantisation(plan),
            "WINNERS": int(self.winners),
            "FIXED_DIVISOR": plan.divisor or 0,
            "LONG_SUMS": int(plan.taps >= LONG_SUM),
            "OVERHANGS": int(any(axis.overhangs for axis in plan.axes)),
            "CONTIGUOUS": int((full_rows or len(h.cells) == 1) and (len(d.cells) == 1 or (full_rows and full_slices))),
            "POWER_BITS": int(power.view(f"i{self.real_bytes}")),
        }

    def varying(self) -> set[str]:
        """The numbers that a specialised program still takes as arguments, so that pieces share it."""
        names = {"PLANES", "FIRST_PLANE", "PLANES_PER_SAMPLE"}
        moving = ("CELLS", "WINDOWS", "ORIGIN", "PADDING_END", "RIM_END", "RIM_START", "FIRST_CELL", "FIRST_WINDOW")
        for name, along in zip("DHW", self.axes, strict=True):
            if not along.is_whole:
                names.update(f"{name}_{key}" for key in moving)
        return names


def even_part(length: int, most: int) -> int:
    """The size of equal parts of at most `most`."""
    return -(-length // -(-length // most))
