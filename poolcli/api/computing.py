"""Arrays in, arrays out."""

from collections.abc import Sequence
from typing import Any, Literal, cast, overload

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from poolcli.compute import backends, repeats, views
from poolcli.compute.engine import LOSSES, Gradient, Job, fitted_indices
from poolcli.core import dtypes, notation
from poolcli.core.dtypes import Array, Shape
from poolcli.core.tasks import Task
from poolcli.errors import PoolError
from poolcli.pool import Pool, require_pool
from poolcli.request.resolve import resolve, resolve_unpool
from poolcli.tensors.blocks import ArraySink, Source
from poolcli.tensors.frameworks import is_opencl_array, is_torch_tensor

Device = str | int | None


@overload
def forward(
    x: ArrayLike,
    op: Pool,
    *,
    return_indices: Literal[False] = ...,
    device: Device = ...,
    out: Array | None = ...,
    dtype: DTypeLike | None = ...,
) -> Array: ...
@overload
def forward(
    x: ArrayLike,
    op: Pool,
    *,
    return_indices: Literal[True],
    device: Device = ...,
    out: Array | None = ...,
    dtype: DTypeLike | None = ...,
) -> tuple[Array, Array]: ...
def forward(
    x: ArrayLike,
    op: Pool,
    *,
    return_indices: bool = False,
    device: Device = None,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
) -> Any:
    """Pool `x`. With `return_indices`, also give each window's winner, or -1 where no cell wins."""
    task: Task = "indices" if return_indices else "forward"
    repeat = None
    if type(x) is np.ndarray or type(x := _unwrapped(x, "x", dtype)) is np.ndarray:
        repeat = repeats.find(task, op, device, dtype, x.shape, x.strides, x.dtype)
        if (result := repeat.run((x,), out)) is not None:
            return result
    if is_opencl_array(x):
        from poolcli.compute.resident import Resident, outline

        resident, source = Resident(x, out), outline(x, "x")
        if _needs_host(source, dtype, device):
            return resident.by_way_of_the_host(
                forward, x=x, op=op, return_indices=return_indices, device=device, dtype=dtype
            )
        return resident.forward(resolve(require_pool(op), source.shape, source.dtype, task), return_indices)
    source = as_input(x, "x", dtype)
    plan = resolve(require_pool(op), source.shape, source.dtype, task)
    job = Job(plan, backends.select(device, source.dtype))
    if repeat and not repeat.is_known:
        repeat.learn(job, task, return_indices, (inputs := (np.asarray(x),)))
        if (result := repeat.run(inputs, out)) is not None:
            return result
    y = _Destination(plan.output_shape, x, out, [source])
    indices = ArraySink.new(plan.output_shape, dtypes.INDEX) if return_indices else None
    views.forward(job, source, y.sink, indices)
    return y.finished() if indices is None else (y.finished(), indices.array)


def backward(
    x: ArrayLike,
    dy: ArrayLike | None,
    op: Pool,
    *,
    indices: ArrayLike | None = None,
    device: Device = None,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
    loss: str | None = None,
    accumulate: ArrayLike | None = None,
) -> Any:
    """The gradient by `x`, from the gradient `dy` by the output or from a `loss`, added to `accumulate`.

    `indices` saves the search for winners.
    """
    repeat = None
    if type(x) is not np.ndarray:
        x, dy, indices = _unwrapped(x, "x", dtype), _unwrapped(dy, "dy"), _unwrapped(indices, "indices")
    first = x if indices is None else indices
    if type(x) is type(dy) is type(first) is np.ndarray and loss is None and accumulate is None:
        facts = (x.shape, x.dtype, dy.shape, dy.strides, dy.dtype, first.shape, first.strides, first.dtype)
        repeat = repeats.find("backward", op, device, dtype, indices is None, *facts)
        if (result := repeat.run((first, dy), out)) is not None:
            return result
    tensors = {"dy": dy, "indices": indices, "accumulate": accumulate}
    if is_opencl_array(x):
        from poolcli.compute.resident import Resident, outline

        resident, source = Resident(x, out), outline(x, "x")
        if _needs_host(source, dtype, device) or accumulate is not None or as_loss(loss) == "exp-mean":
            return resident.by_way_of_the_host(backward, x=x, op=op, **tensors, device=device, dtype=dtype, loss=loss)
        plan = resolve(require_pool(op), source.shape, source.dtype, "backward")
        outlines = {name: outline(tensor, name) for name, tensor in tensors.items() if tensor is not None}
        return resident.backward(plan.unclamped, Gradient(loss=as_loss(loss), **outlines).checked(plan), dy, indices)
    source, gradient = as_input(x, "x", dtype), Gradient(loss=as_loss(loss), **as_sources(**tensors))
    plan = resolve(require_pool(op), source.shape, source.dtype, "backward")
    job = Job(plan, backends.select(device, source.dtype))
    if repeat and not repeat.is_known and source.dtype == np.asarray(x).dtype:
        gradient.checked(plan)
        repeat.learn(job, "backward", indices is not None, (inputs := (np.asarray(first), np.asarray(dy))))
        if (result := repeat.run(inputs, out)) is not None:
            return result
    dx = _Destination(plan.input_shape, x, out, [source, gradient.dy, gradient.indices, gradient.accumulate])
    views.backward(job, source, gradient, dx.sink)
    return dx.finished()


def unpool(
    y: ArrayLike,
    indices: ArrayLike,
    op: Pool,
    shape: Sequence[int] | None = None,
    *,
    device: Device = None,
    out: Array | None = None,
    dtype: DTypeLike | None = None,
) -> Array:
    """Write `y` into zeros at the places that `indices` names."""
    repeat, target = None, None if shape is None else notation.shape(shape)
    if type(y) is not np.ndarray:
        y, indices = _unwrapped(y, "y", dtype), _unwrapped(indices, "indices")
    if type(y) is type(indices) is np.ndarray:
        facts = (target, y.shape, y.strides, y.dtype, indices.shape, indices.strides, indices.dtype)
        repeat = repeats.find("unpool", op, device, dtype, *facts)
        if (result := repeat.run((indices, y), out)) is not None:
            return cast(Array, result)
    source, winners = as_input(y, "y", dtype), Source.of(indices, "indices")
    plan = resolve_unpool(require_pool(op), source.shape, source.dtype, target)
    job = Job(plan, backends.select(device, source.dtype))
    if repeat and not repeat.is_known:
        fitted_indices(winners, source.shape)
        repeat.learn(job, "unpool", True, (inputs := (np.asarray(indices), np.asarray(y))))
        if (result := repeat.run(inputs, out)) is not None:
            return cast(Array, result)
    x = _Destination(plan.input_shape, y, out, [source, winners])
    job.unpool(source, winners, x.sink)
    return x.finished()


def mask(
    x: ArrayLike, op: Pool, *, device: Device = None, out: Array | None = None, dtype: DTypeLike | None = None
) -> Array:
    """The derivative mask: which cells of `x` reach the output, as the `mask` rule counts them."""
    source = as_input(x, "x", dtype)
    plan = resolve(require_pool(op), source.shape, source.dtype, "mask")
    result = _Destination(plan.input_shape, x, out, [source])
    Job(plan, backends.select(device, source.dtype)).mask(source, result.sink)
    return result.finished()


def queue(device: Device = None) -> Any:
    """The `pyopencl.CommandQueue` that poolcli uses, for arrays and kernels of your own. `auto` prefers a GPU."""
    from poolcli.opencl.selection import open_device

    if (name := backends.name_of(device)).lower() == "numpy":
        raise PoolError("the NumPy reference has no command queue; name an OpenCL device")
    return open_device(name, for_host_data=False).runtime.queue


def _unwrapped(value: Any, name: str, dtype: DTypeLike | None = None) -> Any:
    """The array behind a torch tensor, so that calls on such tensors repeat too. Anything else stays as it is."""
    return as_input(value, name, dtype).array if is_torch_tensor(value) else value


def _needs_host(x: Source, dtype: DTypeLike | None, device: Device) -> bool:
    """Kernels convert neither types nor byte orders."""
    wanted = x.dtype if dtype is None else dtypes.named(dtype)
    return x.array.dtype != wanted or str(device).lower() == "numpy"


def as_input(value: ArrayLike, name: str, dtype: DTypeLike | None) -> Source:
    return Source.of(value, name, None if dtype is None else dtypes.named(dtype))


def as_sources(**tensors: ArrayLike | None) -> dict[str, Source]:
    return {name: Source.of(tensor, name) for name, tensor in tensors.items() if tensor is not None}


def as_loss(name: str | None) -> str | None:
    return None if name is None else notation.choice("loss", name, LOSSES)


class _Destination:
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
                raise PoolError(f"out must be a writable {dtype.name} array of shape {shape}")
            overlaps = any(source and np.may_share_memory(out, source.array) for source in inputs)
            self._direct = out.flags.c_contiguous and out.flags.aligned and out.dtype == dtype and not overlaps
        self.sink = ArraySink(np.asarray(out)) if self._direct else ArraySink.new(shape, dtype)

    def finished(self) -> Array:
        result = self.sink.array
        like = self._like if self._out is None else self._out
        if dtypes.is_opaque(self._dtype) and getattr(like, "dtype", None) == dtypes.OPAQUE:  # it goes back as it came
            result = result.view(dtypes.OPAQUE)
        if self._out is None:
            return result
        if not self._direct:
            self._out[...] = result
        return self._out
