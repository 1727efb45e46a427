"""Arrays that show one layout of memory that is in the other, as PyTorch's channels-last tensors do."""

import math
from dataclasses import replace

import numpy as np

from poolcli.compute.backends import Backend
from poolcli.compute.engine import Gradient, Job
from poolcli.core.dtypes import Array
from poolcli.core.plan import Plan
from poolcli.tensors import memory
from poolcli.tensors.blocks import ArraySink, Source

_LEAST_BYTES = 2**20  # below which NumPy's own copy is as quick


def forward(job: Job, x: Source, y: ArraySink, indices: ArraySink | None) -> None:
    """Pools such an array as it is stored and transposes the results, which are mostly smaller."""
    plan, stored = job.plan, _as_stored(job.plan, x)
    if stored is None or (indices and plan.rules.index in ("sample", "stored")):  # These indices depend on the layout.
        job.forward(_packed(plan, x, job.backend), y, indices)
        return
    other, sinks = _in_other_layout(plan), [y, indices] if indices else [y]
    results = [ArraySink.new(other.output_shape, sink.array.dtype) for sink in sinks]
    replace(job, plan=other).forward(replace(x, array=stored), *results)
    for result, sink in zip(results, sinks, strict=True):
        _transpose(plan, result.array, sink.array, job.backend)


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
    """The tensor as a contiguous array in the other layout, if it is a large view of one."""
    array, first = tensor.array, -len(plan.axes) - 1
    if array.flags.c_contiguous or array.nbytes < _LEAST_BYTES or array.ndim < -first or array.dtype != tensor.dtype:
        return None
    stored = np.moveaxis(array, *((-1, first) if plan.trailing else (first, -1)))
    return stored if stored.flags.c_contiguous and stored.flags.aligned else None


def _in_other_layout(plan: Plan) -> Plan:
    if plan.trailing:
        return replace(plan, leading=(*plan.leading, *plan.trailing), trailing=())
    return replace(plan, leading=plan.leading[:-1], trailing=plan.leading[-1:])


def _transpose(plan: Plan, stored: Array, result: Array, backend: Backend) -> None:
    other = _in_other_layout(plan)
    samples = math.prod(plan.leading if plan.trailing else other.leading)
    shape = (samples, plan.channels, -1) if plan.trailing else (samples, -1, other.channels)
    matrices = stored.reshape(shape)
    backend.transpose(matrices, result.reshape(matrices.swapaxes(1, 2).shape))
