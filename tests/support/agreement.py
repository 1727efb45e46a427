"""Runs one case on a backend and on the reference, and insists that they agree."""

import math

import numpy as np

from poolcli.compute.engine import Gradient, Job
from poolcli.core import dtypes
from poolcli.reference.backend import Reference
from poolcli.request.resolve import resolve
from poolcli.tensors.blocks import ArraySink, Source

GUARD = 256  # bytes on each side of an output
POISON = 0x5A
SUM_ERROR = {"float64": 1e-12, "float32": 2e-5}  # of the type in which sums are kept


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


def unrounded(task, op, x, dy):
    """The reference's result in float64, under the rules and limits of the input's own type."""
    plan = resolve(op, x.shape, x.dtype)
    wide = Source.of(x, "x", np.dtype(np.float64))
    result = ArraySink.new(plan.output_shape if task == "forward" else x.shape, wide.dtype)
    job = Job(plan, Reference())
    if dy is None:
        (job.forward if task == "forward" else job.mask)(wide, result)
    else:
        job.backward(wide, Gradient(Source.of(dy, "dy")), result)
    return result.array


def assert_agrees(backend, task, op, x, rng, piece_elements=None):
    """`task` is forward, indices, backward, routed (backward from indices) or mask."""
    if op.kind == "lp":  # whole numbers cancel exactly; a root would magnify any rounding there
        x = dtypes.convert(np.round(dtypes.numbers(x)), x.dtype)
    dy = indices = None
    if task in ("backward", "routed"):
        dy = dtypes.convert(rng.integers(-4, 5, op.output_shape(x.shape)), x.dtype)
    if task == "routed":
        indices = run(Reference(), "indices", op, x)[1]
    actual = run(backend, task, op, x, dy, indices, piece_elements)
    exact = (op.kind in ("max", "min") or x.dtype.kind in "iu") and task in ("forward", "indices")
    expected = run(Reference(), task, op, x, dy) if exact else [unrounded(task, op, x, dy)]
    story = f"{task} {op} on {x.shape} {x.dtype.name} in pieces of {piece_elements}"
    for ours, theirs in zip(actual, expected, strict=True):
        if exact:
            np.testing.assert_array_equal(ours, theirs, story)
        else:
            assert_rounded_to_nearest(ours, theirs, x.dtype, story)


def assert_rounded_to_nearest(ours, exact, dtype, story):
    """A sum may have its rounding errors, but a narrow result must be the nearest number to that sum."""
    element = dtypes.element(dtype)
    with np.errstate(all="ignore"):
        error = np.where(np.isfinite(exact), SUM_ERROR[element.wide.name] * (1 + np.abs(exact)), 0)
        low, high = (dtypes.rounded(exact + side * error, element) for side in (-1, 1))
    right = ((low <= ours) & (ours <= high)) | (np.isnan(ours) & np.isnan(exact))
    assert right.all(), f"{story}: {ours[~right][:4]} for {exact[~right][:4]}"


def blocks_of_two(x):
    """The 2x2 windows of stride 2 as a last axis: an answer that owes nothing to poolcli."""
    *leading, height, width = x.shape
    return np.moveaxis(x.reshape(*leading, height // 2, 2, width // 2, 2), -3, -2).reshape(
        *leading, height // 2, width // 2, 4
    )
