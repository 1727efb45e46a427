"""The library's functions: arrays in, arrays out."""

from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import ArrayLike

from poolcli import backends, dtypes, notation
from poolcli.dtypes import Array, Shape
from poolcli.engine import Gradient, Job
from poolcli.errors import PoolError
from poolcli.pool import Pool, require_pool
from poolcli.resolve import resolve, resolve_unpool
from poolcli.tensors import ArraySink, Source

Device = str | int | None


@overload
def forward(
    x: ArrayLike, op: Pool, *, return_indices: Literal[False] = ..., device: Device = ..., out: Array | None = ...
) -> Array: ...
@overload
def forward(
    x: ArrayLike, op: Pool, *, return_indices: Literal[True], device: Device = ..., out: Array | None = ...
) -> tuple[Array, Array]: ...
def forward(
    x: ArrayLike, op: Pool, *, return_indices: bool = False, device: Device = None, out: Array | None = None
) -> Array | tuple[Array, Array]:
    """Pool `x`. With `return_indices`, also give each window's winner, or -1 where no cell wins."""
    source = Source.of(x, "x")
    plan = resolve(require_pool(op), source.shape, source.dtype, "indices" if return_indices else "forward")
    y = _Result(plan.output_shape, x, out, [source])
    indices = ArraySink.new(plan.output_shape, dtypes.INDEX) if return_indices else None
    Job(plan, backends.select(device, source.dtype)).forward(source, y.sink, indices)
    return y.finished() if indices is None else (y.finished(), indices.array)


def backward(
    x: ArrayLike,
    dy: ArrayLike,
    op: Pool,
    *,
    indices: ArrayLike | None = None,
    device: Device = None,
    out: Array | None = None,
) -> Array:
    """The gradient by `x`, given the gradient `dy` by the output. `indices` saves the search for winners."""
    source, upstream = Source.of(x, "x"), Source.of(dy, "dy")
    winners = None if indices is None else Source.of(indices, "indices")
    plan = resolve(require_pool(op), source.shape, source.dtype, "backward")
    dx = _Result(plan.input_shape, x, out, [source, upstream, winners])
    Job(plan, backends.select(device, source.dtype)).backward(source, Gradient(upstream, indices=winners), dx.sink)
    return dx.finished()


def unpool(
    y: ArrayLike,
    indices: ArrayLike,
    op: Pool,
    shape: Sequence[int] | None = None,
    *,
    device: Device = None,
    out: Array | None = None,
) -> Array:
    """Write `y` into zeros at the places that `indices` names."""
    source, winners = Source.of(y, "y"), Source.of(indices, "indices")
    target = None if shape is None else notation.shape(shape)
    plan = resolve_unpool(require_pool(op), source.shape, source.dtype, target)
    x = _Result(plan.input_shape, y, out, [source, winners])
    Job(plan, backends.select(device, source.dtype)).unpool(source, winners, x.sink)
    return x.finished()


def mask(x: ArrayLike, op: Pool, *, device: Device = None, out: Array | None = None) -> Array:
    """The derivative mask: which cells of `x` reach the output, as the `mask` rule counts them."""
    source = Source.of(x, "x")
    plan = resolve(require_pool(op), source.shape, source.dtype, "mask")
    result = _Result(plan.input_shape, x, out, [source])
    Job(plan, backends.select(device, source.dtype)).mask(source, result.sink)
    return result.finished()


class _Result:
    """A new array, or the caller's `out`, which is written directly where that is safe."""

    def __init__(self, shape: Shape, like: Any, out: Array | None, inputs: list[Source | None]) -> None:
        assert inputs[0] is not None
        self._dtype = dtype = inputs[0].dtype
        self._like, self._out, self._direct = like, out, False
        if out is not None:
            if not (
                isinstance(out, np.ndarray)
                and out.flags.writeable
                and (out.shape, dtypes.native(out.dtype, "out")) == (shape, dtype)
            ):
                raise PoolError(f"out must be a writable {dtypes.name_of(dtype)} array of shape {shape}")
            overlaps = any(source and np.may_share_memory(out, source.array) for source in inputs)
            self._direct = out.flags.c_contiguous and out.flags.aligned and out.dtype == dtype and not overlaps
        self.sink = ArraySink(np.asarray(out)) if self._direct else ArraySink.new(shape, dtype)

    def finished(self) -> Array:
        result = self.sink.array
        if self._dtype == dtypes.BFLOAT16:  # hand ml_dtypes' bfloat16 back as it came
            result = result.view(np.asarray(self._like if self._out is None else self._out).dtype)
        if self._out is None:
            return result
        if not self._direct:
            self._out[...] = result
        return self._out
