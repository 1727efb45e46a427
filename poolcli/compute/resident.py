"""Forward and backward on arrays that lie on an OpenCL device, and stay there."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from poolcli.compute.engine import Gradient
from poolcli.core import dtypes, pieces
from poolcli.core.dtypes import Array, DType, Shape
from poolcli.core.plan import Plan
from poolcli.errors import PoolError
from poolcli.opencl.arrays import DeviceArray, DeviceMemory
from poolcli.tensors.blocks import Source
from poolcli.tensors.frameworks import is_opencl_array


def outline(value: Any, name: str) -> Source:
    """A tensor's shape and type alone, for the checks that host arrays get."""
    return Source.of(np.broadcast_to(np.zeros((), value.dtype), value.shape) if is_opencl_array(value) else value, name)


class Resident:
    def __init__(self, x: DeviceArray, out: DeviceArray | None) -> None:
        self._x, self._out, self._memory = x, out, DeviceMemory(x)
        if out is not None and not is_opencl_array(out):
            raise PoolError("x lies on a device, so out must be a pyopencl array too")

    def forward(self, plan: Plan, with_indices: bool) -> DeviceArray:
        y, piece = self._result(plan.output_shape, [self._x]), pieces.whole(plan)
        indices = self._memory.new(plan.output_shape, dtypes.INDEX) if with_indices else None
        if y.size:
            x = self._memory.readable(self._x, "x").reshape(pieces.block_shape(plan, piece.cells))
            self._memory.backend.forward(plan, piece, x, y, indices)
        return (self._delivered(y), indices) if with_indices else self._delivered(y)

    def backward(self, plan: Plan, gradient: Gradient, dy: Any, indices: Any) -> DeviceArray:
        """`gradient` holds the outlines of `dy` and `indices`, which may be host arrays too."""
        dx, piece = self._result(plan.input_shape, [self._x, dy, indices]), pieces.whole(plan)
        if dx.size:
            x = self._memory.readable(self._x, "x").reshape(pieces.block_shape(plan, piece.cells))
            if gradient.dy:
                upstream = self._taken(dy, "dy", plan.element.dtype)
            else:
                share = np.array([1 if gradient.loss == "sum" else 1 / math.prod(plan.output_shape)], np.float64)
                upstream = self._memory.filled(plan.output_shape, dtypes.convert(share, plan.element.dtype))
            winners = None if indices is None else self._taken(indices, "indices", dtypes.INDEX)
            self._memory.backend.backward(plan, piece, x, upstream, winners, dx)
        return self._delivered(dx)

    def by_way_of_the_host(self, function: Callable[..., Any], **arguments: Any) -> DeviceArray:
        """For what no kernel does: conversions, `accumulate`, the loss exp-mean, and the reference."""
        place = self._memory
        fetched = {name: place.download(v, name) if is_opencl_array(v) else v for name, v in arguments.items()}
        results = function(**fetched)
        first, *rest = map(place.upload, results if isinstance(results, tuple) else [results])
        self._require_out(first.shape, first.dtype)
        return (self._delivered(first), *rest) if rest else self._delivered(first)

    def _taken(self, value: Any, name: str, dtype: DType) -> DeviceArray:
        if is_opencl_array(value) and outline(value, name).array.dtype == dtype:
            return self._memory.readable(value, name)
        host: Array = self._memory.download(value, name) if is_opencl_array(value) else value
        return self._memory.upload(Source.of(host, name, dtype).whole())

    def _result(self, shape: Shape, inputs: list[Any]) -> DeviceArray:
        out = self._out
        self._require_out(shape, self._x.dtype)
        if (
            out is None
            or out.offset
            or any(is_opencl_array(each) and each.base_data == out.base_data for each in inputs)
        ):
            return self._memory.new(shape, self._x.dtype)
        return out

    def _require_out(self, shape: Shape, dtype: DType) -> None:
        if self._out is not None:
            if (self._out.shape, self._out.dtype) != (shape, dtype):
                raise PoolError(f"out must be a {dtype.name} array of shape {shape}")
            self._memory.await_dense(self._out, "out")

    def _delivered(self, result: DeviceArray) -> DeviceArray:
        return result if self._out is None or self._out is result else self._memory.copy(result, self._out)
