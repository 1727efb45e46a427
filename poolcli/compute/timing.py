"""Times one operation on one device, beside the time in which the device can move the same bytes."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from poolcli.compute.backends import Backend
from poolcli.compute.engine import Gradient, Job
from poolcli.core import dtypes
from poolcli.core.dtypes import Array, DType, Shape
from poolcli.core.plan import Plan
from poolcli.reference.backend import Reference
from poolcli.tensors import memory
from poolcli.tensors.blocks import Source

_PATTERN = 1_000_003  # random values repeat after this many


@dataclass(frozen=True)
class Timing:
    """Medians, from array to array. The reference has no kernels and no streaming limit."""

    bytes_moved: int
    seconds: float
    kernel_seconds: float | None = None
    stream_seconds: float | None = None
    stream_kernel_seconds: float | None = None
    kernels: tuple[str, ...] = ()


def measure(plan: Plan, backend: Backend, *, backward: bool, repeat: int) -> Timing:
    job, dtype = Job(plan, backend), plan.element.dtype
    x, dy = _random(plan.input_shape, dtype), _random(plan.output_shape, dtype)

    def run() -> None:
        job.result("dx" if backward else "y", Source.of(x, "x"), Gradient(Source.of(dy, "dy")))

    read, written = (x, dy.nbytes) if not backward else (dy, x.nbytes)
    if backward and plan.kind not in ("avg", "sum"):
        read = _random((x.size + dy.size,), dtype)
    if isinstance(backend, Reference):
        return Timing(read.nbytes + written, medians(run, lambda: 0.0, repeat)[0])

    from poolcli.opencl.backend import OpenCLBackend
    from poolcli.opencl.stream import stream

    assert isinstance(backend, OpenCLBackend)
    runtime = backend.runtime
    ours = medians(run, lambda: runtime.kernel_seconds, repeat)
    limit = medians(lambda: stream(backend, read, written), lambda: runtime.kernel_seconds, repeat)
    return Timing(read.nbytes + written, *ours, *limit, tuple(backend.kernels_run))


def _random(shape: Shape, dtype: DType) -> Array:
    pattern = dtypes.convert(np.random.default_rng(0).random(min(_PATTERN, math.prod(shape))) * 100, dtype)
    flat = memory.empty((math.prod(shape),), dtype)
    for start in range(0, flat.size, pattern.size):
        flat[start : start + pattern.size] = pattern[: flat.size - start]
    return flat.reshape(shape)


def medians(run: Callable[[], None], kernel_clock: Callable[[], float], repeat: int) -> tuple[float, float]:
    """The median seconds of `repeat` warm runs: on the wall clock, and on `kernel_clock`."""
    for _ in range(2):  # a repeated job gets its own kernels
        run()
    wall, kernels = [], []
    for _ in range(repeat):
        start, kernels_start = time.perf_counter(), kernel_clock()
        run()
        wall.append(time.perf_counter() - start)
        kernels.append(kernel_clock() - kernels_start)
    return statistics.median(wall), statistics.median(kernels)
