"""The reference as a backend."""

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, DType, Shape
from poolcli.core.pieces import Budget, Piece
from poolcli.core.plan import Plan
from poolcli.core.tasks import index_beyond_window, require_in_range
from poolcli.reference.extremes import Extremes
from poolcli.reference.overrides import NO_OVERRIDES, Overrides
from poolcli.reference.requantised import Requantised
from poolcli.reference.sums import Sums
from poolcli.reference.windows import AxisWindows, Windows


def pooling(
    plan: Plan, piece: Piece, x: Array, windows: Windows | None = None, overrides: Overrides = NO_OVERRIDES
) -> Extremes | Sums:
    """The reference's working for one piece, whose cells are `x`.

    A model of a faulty program gives other `windows` than the plan's, or `overrides` for some steps.
    """
    if plan.selects:
        return Extremes(plan, piece, x, windows, overrides)
    return (Requantised if plan.requantises else Sums)(plan, piece, x, windows, overrides)


def by_window(block: Array) -> Array:
    """A block of outputs as (plane, window, channel)."""
    return block.reshape(block.shape[0], -1, block.shape[-1])


def gradient_by_window(block: Array) -> Array:
    return by_window(dtypes.numbers(block).astype(np.float64))


class Reference:
    """NaN and infinity are results here, not accidents, so NumPy is kept quiet."""

    name = "numpy"

    def budget(self, plan: Plan, elements: int | None = None) -> Budget:
        return Budget(min(elements or 2**20, 2**20), per_window=plan.taps)

    def forward(self, plan: Plan, piece: Piece, x: Array, y: Array, indices: Array | None) -> None:
        with np.errstate(all="ignore"):
            pooled = pooling(plan, piece, x)
            _store(y, pooled.output)
            if indices is not None and isinstance(pooled, Extremes):
                _store(indices, pooled.indices())

    def backward(self, plan: Plan, piece: Piece, x: Array, dy: Array, indices: Array | None, dx: Array) -> None:
        with np.errstate(all="ignore"):
            pooled = pooling(plan, piece, x)
            if indices is not None and isinstance(pooled, Extremes):
                gradients = pooled.gradients(gradient_by_window(dy), by_window(indices))
            else:
                gradients = pooled.gradients(gradient_by_window(dy))
            _store(dx, pooled.windows.scatter(gradients))

    def overwriting_mask(self, plan: Plan, piece: Piece, x: Array, mask: Array) -> None:
        with np.errstate(all="ignore"):
            _store(mask, Extremes(plan, piece, x).overwriting_mask())

    def transpose(self, x: Array, result: Array) -> None:
        result[...] = x.swapaxes(1, 2)

    def routine(self, plan: Plan, backward: bool, has_indices: bool, specialised: bool = False) -> None:
        return None

    def unpooling_routine(self, plan: Plan) -> None:
        return None

    def transposing_routine(self, shape: Shape, dtype: DType) -> None:
        return None

    def unpool(self, plan: Plan, y: Array, indices: Array, x: Array) -> None:
        require_in_range(plan, indices)
        named = indices >= 0
        plane, *window, channel = np.nonzero(named)
        index, rule = indices[named], plan.rules.index
        sizes = x.shape[1:-1]
        if rule == "window":
            ranks = np.unravel_index(index, [axis.kernel for axis in plan.volume])
            cell = []
            for axis, number, rank in zip(plan.volume, window, ranks, strict=True):
                along = AxisWindows(axis, range(axis.out))
                if (rank >= along.real[number]).any():
                    raise index_beyond_window()
                cell.append(along.first[number] + rank * axis.dilation)
        elif rule == "tensor":
            plane, channel, *cell = np.unravel_index(index, (plan.planes, plan.channels, *sizes))
        elif rule == "column":
            plane, channel, *cell = np.unravel_index(index, (plan.planes, plan.channels, *sizes[::-1]))
            cell.reverse()
        elif rule == "stored":
            plane, *cell, channel = np.unravel_index(index, x.shape)
        elif rule == "sample":
            within, *cell, channel = np.unravel_index(index, (plan.planes_per_sample, *sizes, plan.channels))
            plane = plane - plane % plan.planes_per_sample + within
        else:
            cell = list(np.unravel_index(index, sizes))
        target = np.ravel_multi_index((plane, *cell, channel), x.shape)
        places, last_write = np.unique(target[::-1], return_index=True)
        x.view(np.uint8).fill(0)
        x.reshape(-1)[places] = y[named][::-1][last_write]


def _store(block: Array, values: Array) -> None:
    block[...] = dtypes.convert(values, block.dtype).reshape(block.shape)
