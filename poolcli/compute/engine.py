"""Runs a job piece by piece, from sources to sinks. The library and the command line both go through it."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from poolcli.compute.backends import Backend
from poolcli.core import dtypes, pieces, subnormals
from poolcli.core.dtypes import Array, DType, Shape
from poolcli.core.pieces import Piece, block_shape
from poolcli.core.plan import Plan
from poolcli.core.spelling import argument, option, spell_shape
from poolcli.core.tasks import RESULTS
from poolcli.errors import PoolError
from poolcli.tensors import memory
from poolcli.tensors.blocks import ArraySink, Sink, Source

LOSSES = ("sum", "mean", "exp-mean")


@dataclass(frozen=True)
class Gradient:
    """What flows back: `dy` or a loss that derives it, and optionally the winners and a tensor to add to."""

    dy: Source | None = None
    loss: str | None = None
    indices: Source | None = None
    accumulate: Source | None = None

    def checked(self, plan: Plan) -> "Gradient":
        """The same, with shapes verified and values read in the plan's type."""
        dtype = plan.element.dtype
        if (self.dy is None) == (self.loss is None):
            raise PoolError(
                f"backward needs the output's gradient; give either {argument('dy')} or {option('loss')}, not both"
            )
        if self.indices is not None and not plan.selects:
            raise PoolError(f"{option('kind', plan.kind)} has no winning cells; drop the indices")
        if self.indices is not None and not plan.rules.one_winner:
            raise PoolError(
                f"under ties={plan.rules.ties} several cells of a window take gradient, which indices cannot "
                f"express; drop the indices or add {option('rules', {'ties': 'first'})}"
            )
        return Gradient(
            loss=self.loss,
            dy=self.dy and fitted(self.dy, argument("dy"), plan.output_shape, "output", dtype),
            indices=self.indices and fitted_indices(self.indices, plan.output_shape),
            accumulate=self.accumulate
            and fitted(self.accumulate, "the tensor to accumulate into", plan.input_shape, "input", dtype),
        )

    def reads_x(self, plan: Plan) -> bool:
        return self.loss == "exp-mean" or (self.indices is None and plan.gradient_reads_x)

    def dy_block(self, plan: Plan, piece: Piece, y: Callable[[], Array]) -> Array:
        if self.dy is not None:
            return self.dy.block(plan, piece.windows)
        shape, dtype = block_shape(plan, piece.windows), plan.element.dtype
        scale = 1.0 if self.loss == "sum" else 1 / math.prod(plan.output_shape)
        if self.loss != "exp-mean":
            return np.full(shape, dtypes.convert(np.array([scale]), dtype))
        with np.errstate(over="ignore"):
            return dtypes.convert(np.exp(dtypes.numbers(y()), dtype=np.float64) * scale, dtype).reshape(shape)


@dataclass(frozen=True)
class Job:
    plan: Plan
    backend: Backend
    piece_elements: int | None = None
    progress: Callable[[int], None] | None = None  # told how many elements of the result were just finished

    def result(self, name: str, x: Source, gradient: Gradient | None = None) -> Array:
        """The `y`, `indices`, `dx` or `mask` of an input, as a new array."""
        plan, wanted = self.plan, RESULTS[name]
        sink = ArraySink.new(wanted.shape(plan), wanted.dtype(plan))
        if wanted.task == "backward":
            self.backward(x, gradient or Gradient(), sink)
        elif wanted.task == "indices":
            self.forward(x, ArraySink.new(plan.output_shape, x.dtype), sink)
        else:
            (self.mask if wanted.task == "mask" else self.forward)(x, sink)
        return sink.array

    @subnormals.kept()
    def forward(self, x: Source, y: Sink, indices: Sink | None = None) -> None:
        for piece in self._pieces(backward=False):
            cells, shape = x.block(self.plan, piece.cells), block_shape(self.plan, piece.windows)
            with y.block(shape) as values:
                if indices is None:
                    self.backend.forward(self.plan, piece, cells, values, None)
                else:
                    with indices.block(shape) as winners:
                        self.backend.forward(self.plan, piece, cells, values, winners)

    def backward(self, x: Source, gradient: Gradient, dx: Sink) -> None:
        plan, gradient = self.plan.unclamped, gradient.checked(self.plan)

        def compute(piece: Piece, cells: Array, result: Array) -> None:
            def y() -> Array:
                values = memory.empty(block_shape(plan, piece.windows), x.dtype)
                self.backend.forward(plan, piece, cells, values, None)
                return values

            indices = gradient.indices.block(plan, piece.windows) if gradient.indices else None
            self.backend.backward(plan, piece, cells, gradient.dy_block(plan, piece, y), indices, result)

        self._fill_cells(x, dx, compute, gradient.accumulate)

    def mask(self, x: Source, mask: Sink) -> None:
        if self.plan.rules.mask == "gradient" or not self.plan.selects:
            self.backward(x, Gradient(loss="sum"), mask)
        else:
            plan = self.plan.unclamped
            self._fill_cells(x, mask, lambda *blocks: self.backend.overwriting_mask(plan, *blocks))

    def unpool(self, y: Source, indices: Source, x: Sink) -> None:
        """An index may point anywhere, so this runs in one piece."""
        plan, piece = self.plan, pieces.whole(self.plan)
        indices = fitted_indices(indices, y.shape)
        if 0 in y.shape:
            return
        with x.block(block_shape(plan, piece.cells)) as result:
            self.backend.unpool(plan, y.block(plan, piece.windows), indices.block(plan, piece.windows), result)

    @subnormals.kept()
    def _fill_cells(
        self, x: Source, sink: Sink, compute: Callable[[Piece, Array, Array], None], add: Source | None = None
    ) -> None:
        for piece in self._pieces(backward=True):
            with sink.block(block_shape(self.plan, piece.owned)) as result:
                if not all(piece.windows):
                    result.view(np.uint8).fill(0)
                elif piece.cells == piece.owned:
                    compute(piece, x.block(self.plan, piece.cells), result)
                else:
                    band = memory.empty(block_shape(self.plan, piece.cells), x.dtype)
                    compute(piece, x.block(self.plan, piece.cells), band)
                    result[...] = band[piece.crop]
                if add is not None:
                    with np.errstate(over="ignore", invalid="ignore"):
                        total = dtypes.numbers(result) + dtypes.numbers(add.block(self.plan, piece.owned))
                    result[...] = dtypes.convert(total, x.dtype)

    def _pieces(self, backward: bool) -> Iterator[Piece]:
        for piece in pieces.split(self.plan, self.backend.budget(self.plan, self.piece_elements), backward):
            yield piece
            if self.progress:
                self.progress(math.prod(block_shape(self.plan, piece.owned)))


def fitted(source: Source, what: str, shape: Shape, whose: str, dtype: DType) -> Source:
    if source.shape != shape:
        raise PoolError(
            f"{what} has shape {spell_shape(source.shape)}, but the {whose} has {spell_shape(shape)}; "
            "give a tensor of that shape, or check the options"
        )
    return source if source.dtype == dtype else replace(source, dtype=dtype)


def fitted_indices(indices: Source, shape: Shape) -> Source:
    if dtypes.is_float(indices.dtype):
        raise PoolError(f"indices must be integers, not {indices.dtype.name}; check the files' order")
    return fitted(indices, "the tensor of indices", shape, "output", dtypes.INDEX)
