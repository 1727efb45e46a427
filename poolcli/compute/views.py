"""Arrays that show one layout of memory that is in the other, as PyTorch's channels-last tensors do."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from poolcli.compute.backends import Backend
from poolcli.compute.engine import Gradient, Job
from poolcli.core.dtypes import Array, Shape
from poolcli.core.plan import Plan
from poolcli.core.tasks import Routine
from poolcli.tensors import memory
from poolcli.tensors.blocks import ArraySink, Source


def forward(job: Job, x: Source, y: ArraySink, indices: ArraySink | None) -> None:
    """Pools such an array as it is stored and transposes the results, which are mostly smaller."""
    plan, stored = job.plan, _as_stored(job.plan, x)
    if stored is None or (indices and plan.rules.index in ("sample", "stored")):  # These indices depend on the layout.
        job.forward(_packed(plan, x, job.backend), y, indices)
        return
    other, sinks = in_other_layout(plan), [y, indices] if indices else [y]
    results = [ArraySink.new(other.output_shape, sink.array.dtype) for sink in sinks]
    replace(job, plan=other).forward(replace(x, array=stored), *results)
    for result, sink in zip(results, sinks, strict=True):
        _transpose(plan, result.array, sink.array, job.backend)


def routine(job: Job, in_stored_layout: Routine) -> Routine | None:
    """As `forward`, for a repeated call without indices."""
    plan, dtype = job.plan, job.plan.element.dtype
    order, shape = _stored_order(plan), _as_matrices(plan, math.prod(plan.output_shape))
    if 1 in shape[1:]:  # as after a global pool, the result is the same in either layout
        return lambda arrays: in_stored_layout((arrays[0].transpose(order), arrays[1]))
    transpose, new = job.backend.transposing_routine(shape, dtype), memory.allocator(shape, dtype)
    if transpose is None:
        return None

    def run(arrays: Sequence[Array]) -> bool:
        pooled = new()
        return in_stored_layout((arrays[0].transpose(order), pooled)) and transpose((pooled, arrays[1]))

    return run


def backward(job: Job, x: Source, gradient: Gradient, dx: ArraySink) -> None:
    plan, backend = job.plan, job.backend
    if x.array.flags.c_contiguous or gradient.reads_x(plan):
        x = _packed(plan, x, backend)
    else:  # its values do not matter, and zeros cost nothing until they are touched
        x = Source(np.zeros(x.shape, x.dtype), x.dtype)
    tensors = (gradient.dy, gradient.indices, gradient.accumulate)
    dy, indices, accumulate = (tensor and _packed(plan, tensor, backend) for tensor in tensors)
    job.backward(x, Gradient(dy, gradient.loss, indices, accumulate), dx)


def _packed(plan: Plan, tensor: Source, backend: Backend) -> Source:
    """Copies such an array into the plan's layout, and leaves any other as it is."""
    if (stored := _as_stored(plan, tensor)) is None:
        return tensor
    copy = memory.empty(tensor.shape, stored.dtype)
    _transpose(plan, stored, copy, backend)
    return replace(tensor, array=copy)


def _as_stored(plan: Plan, tensor: Source) -> Array | None:
    return as_stored(plan, tensor.array) if tensor.array.dtype == tensor.dtype else None


def as_stored(plan: Plan, array: Array) -> Array | None:
    """The array as a contiguous one in the other layout, if it is a view of such."""
    if array.flags.c_contiguous or array.ndim <= len(plan.axes):
        return None
    stored = array.transpose(_stored_order(plan))
    return stored if stored.flags.c_contiguous and stored.flags.aligned else None


def in_other_layout(plan: Plan) -> Plan:
    if plan.trailing:
        return replace(plan, leading=(*plan.leading, *plan.trailing), trailing=())
    return replace(plan, leading=plan.leading[:-1], trailing=plan.leading[-1:])


def _stored_order(plan: Plan) -> list[int]:
    order, first = list(range(len(plan.input_shape))), len(plan.leading)
    if plan.trailing:
        order.insert(first, order.pop())
    else:
        order.append(order.pop(first - 1))
    return order


def _as_matrices(plan: Plan, size: int) -> Shape:
    """The shape in which so many elements in the other layout are matrices to transpose."""
    other = in_other_layout(plan)
    samples, channels = math.prod(plan.leading if plan.trailing else other.leading), plan.channels * other.channels
    pixels = size // samples // channels
    return (samples, channels, pixels) if plan.trailing else (samples, pixels, channels)


def _transpose(plan: Plan, stored: Array, result: Array, backend: Backend) -> None:
    matrices = stored.reshape(_as_matrices(plan, stored.size))
    backend.transpose(matrices, result.reshape(matrices.swapaxes(1, 2).shape))
