"""Runs one case on a backend and on the reference, and insists that they agree."""

import math

import numpy as np

from poolcli import dtypes
from poolcli.engine import Gradient, Job
from poolcli.reference import Reference
from poolcli.resolve import resolve
from poolcli.tensors import ArraySink, Source

GUARD = 256  # bytes on each side of an output
POISON = 0x5A
TOLERANCE = {"float64": 1e-12, "float32": 2e-5, "float16": 2e-3, "bfloat16": 2e-2}


class Poisoned(ArraySink):
    """An output full of a value that no test produces, between guard bytes."""

    def __init__(self, shape, dtype):
        self._bytes = np.full(math.prod(shape) * dtype.itemsize + 2 * GUARD, POISON, np.uint8)
        super().__init__(self._bytes[GUARD:-GUARD].view(dtype).reshape(shape))

    def values(self):
        assert (self._bytes[:GUARD] == POISON).all() and (self._bytes[-GUARD:] == POISON).all()
        return dtypes.numbers(self.array)


def run(backend, task, op, x, dy=None, indices=None, piece_elements=None):
    plan = resolve(op, x.shape, x.dtype)
    job, source = Job(plan, backend, piece_elements), Source.of(x, "x")
    result = Poisoned(plan.output_shape if task in ("forward", "indices") else x.shape, x.dtype)
    if task == "indices":
        winners = Poisoned(plan.output_shape, dtypes.INDEX)
        job.forward(source, result, winners)
        return result.values(), winners.values()
    if task == "forward":
        job.forward(source, result)
    elif task == "mask":
        job.mask(source, result)
    else:
        winners = None if indices is None else Source.of(indices, "indices")
        job.backward(source, Gradient(Source.of(dy, "dy"), indices=winners), result)
    return (result.values(),)


def assert_agrees(backend, task, op, x, rng, piece_elements=None):
    """`task` is forward, indices, backward, routed (backward from indices) or mask."""
    if op.kind == "lp":  # whole numbers cancel exactly; a root would magnify any rounding there
        x = dtypes.convert(np.round(dtypes.numbers(x)), x.dtype)
    dy = indices = None
    if task in ("backward", "routed"):
        dy = dtypes.convert(rng.integers(-4, 5, op.output_shape(x.shape)), x.dtype)
    if task == "routed":
        indices = run(Reference(), "indices", op, x)[1]
    expected = run(Reference(), task, op, x, dy)
    actual = run(backend, task, op, x, dy, indices, piece_elements)
    exact = op.kind in ("max", "min") and (dy is None or dict(op.rules).get("ties") != "split") and task != "mask"
    story = f"{task} {op} on {x.shape} {dtypes.name_of(x.dtype)} in pieces of {piece_elements}"
    for ours, theirs in zip(actual, expected, strict=True):
        if exact:
            np.testing.assert_array_equal(ours, theirs, story)
        else:
            tolerance = TOLERANCE[dtypes.name_of(x.dtype)]
            np.testing.assert_allclose(ours, theirs, tolerance, tolerance, err_msg=story)


def blocks_of_two(x):
    """The 2x2 windows of stride 2 as a last axis: an answer that owes nothing to poolcli."""
    *leading, height, width = x.shape
    return np.moveaxis(x.reshape(*leading, height // 2, 2, width // 2, 2), -3, -2).reshape(
        *leading, height // 2, width // 2, 4
    )
