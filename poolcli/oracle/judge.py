"""Compares someone's tensors with the reference, piece by piece."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from poolcli import dtypes, notation, pieces, reference
from poolcli.dtypes import Array, DType, Shape
from poolcli.engine import Gradient
from poolcli.errors import PoolError
from poolcli.oracle import bounds, faults, ties
from poolcli.pieces import Box, Piece
from poolcli.plan import Plan
from poolcli.pool import Pool
from poolcli.reference import Extremes, Reference, Sums, by_window
from poolcli.resolve import resolve
from poolcli.strict import Task
from poolcli.tensors import Source

TASKS: dict[str, Task] = {"y": "forward", "indices": "indices", "dx": "backward"}


@dataclass(frozen=True)
class Tolerance:
    """`atol` and `rtol` replace the derived bounds."""

    atol: float | None = None
    rtol: float | None = None
    any_tie: bool = False

    def __post_init__(self) -> None:
        for name, value in (("atol", self.atol), ("rtol", self.rtol)):
            if value is not None and not (isinstance(value, int | float | np.number) and 0 <= value < 1e308):
                raise PoolError(f"{name} must be a finite number of at least 0, not {notation.quote(value)}")

    @property
    def is_derived(self) -> bool:
        return self.atol is None and self.rtol is None

    def bound(self, expected: Array, derived: Array) -> Array:
        if self.is_derived:
            return derived
        return (self.atol or 0) + (self.rtol or 0) * _finite(np.abs(expected.astype(np.float64)))


@dataclass(frozen=True)
class Comparison:
    """Blocks of one shape. An infinite bound marks an element that rounding leaves undetermined."""

    actual: Array
    expected: Array
    bound: Array

    def wrong(self, dtype: DType) -> Array:
        actual, expected = self.actual, self.expected
        if actual.dtype.kind == "f" and expected.dtype.kind in "iu":  # float64 would round a large integer
            expected = expected.astype(np.longdouble)
        wrong: Array = actual != expected
        if not wrong.any():
            return wrong
        with np.errstate(all="ignore"):
            right = (np.isnan(actual) & np.isnan(expected)) | np.isinf(self.bound)
            right |= (self.bound > 0) & (np.abs(actual.astype(np.float64) - expected) <= self.bound)
            if dtypes.is_float(dtype):  # a sum too large for the dtype is stored as infinity
                overflows = np.abs(expected) > dtypes.format_of(dtype).largest
                right |= overflows & (actual == np.copysign(np.inf, expected))
        return wrong & ~right

    def loose(self, scale: float = 0.0) -> int:
        """How many elements have a bound that is no small part of `scale` or of the largest value."""
        return int(
            np.count_nonzero(self.bound > max(scale, _finite(np.abs(self.expected.astype(np.float64))).max()) / 4)
        )


@dataclass(frozen=True)
class Judge:
    """`claims` maps "y", "indices" and "dx" to the tensors on trial.

    `answers` may hold a device's results, which then stand in for the reference's values.
    """

    x: Source
    claims: Mapping[str, Source]
    gradient: Gradient = field(default_factory=Gradient)
    tolerance: Tolerance = field(default_factory=Tolerance)
    answers: Mapping[str, Source] = field(default_factory=dict)
    narrow_sums: bool = False  # an average may also be what summing in a 16-bit dtype gives

    def plan_for(self, op: Pool) -> Plan:
        """Refuses an operation that cannot give one of the tensors on trial."""
        return [resolve(op, self.x.shape, self.x.dtype, TASKS[name]) for name in self.claims][-1]

    def box_for(self, plan: Plan, name: str) -> Box:
        return pieces.all_cells(plan) if name == "dx" else pieces.all_windows(plan)

    def shape_for(self, plan: Plan, name: str) -> Shape:
        return plan.input_shape if name == "dx" else plan.output_shape

    def fits(self, plan: Plan, name: str) -> bool:
        dy = self.gradient.dy
        dy_fits = name != "dx" or dy is None or dy.shape == plan.output_shape
        return dy_fits and self.claims[name].shape == self.shape_for(plan, name)

    def pieces(self, plan: Plan, name: str) -> Iterator[Piece]:
        budget = Reference().budget(plan)
        if name == "dx" and self.tolerance.any_tie and plan.selects:  # ties can link a whole plane
            plane = (math.prod(plan.input_shape) + math.prod(plan.output_shape) * plan.taps) // max(plan.planes, 1)
            budget = replace(budget, elements=max(budget.elements, plane))
        return pieces.split(plan, budget, backward=name == "dx")

    def compare(self, plan: Plan, name: str, piece: Piece, fault: str | None = None) -> Comparison:
        claim = self.claims[name]
        actual = dtypes.numbers(claim.block(plan, piece.owned))
        with np.errstate(all="ignore"):
            if name == "dx":
                expected, bound = self._gradient(plan, piece, actual, fault)
            else:
                pooled = reference.pooling(plan, piece, self.x.block(plan, piece.cells))
                expected, bound = self._output(pooled, name, by_window(actual), fault)
                expected, bound = (expected.reshape(actual.shape), bound.reshape(actual.shape if bound.ndim else ()))
            if name in self.answers:  # both sides may then be off
                expected, bound = dtypes.numbers(self.answers[name].block(plan, piece.owned)), 2 * bound
            if name != "indices":
                bound = self.tolerance.bound(expected, bound)
        return Comparison(actual, expected, np.broadcast_to(bound, actual.shape))

    def _output(self, pooled: Extremes | Sums, name: str, actual: Array, fault: str | None) -> tuple[Array, Array]:
        if isinstance(pooled, Extremes):
            expected = pooled.y if name == "y" else pooled.indices()
            if name == "indices" and self.tolerance.any_tie:
                expected = np.where((pooled.named_by(actual) & ties.eligible(pooled)).any(axis=1), actual, expected)
            return expected, np.zeros(())
        dtype, expected = self.x.dtype, pooled.y
        bound = _finite(bounds.forward(pooled, dtype))
        expected = np.where(bounds.may_overflow(pooled, dtype) & np.isinf(actual), actual, expected)
        if self.narrow_sums and pooled.plan.kind == "avg" and dtype.itemsize == 2:
            narrow = next(faults.narrow_outputs(pooled, dtype))
            expected = np.where(np.abs(actual - narrow) < np.abs(actual - expected), narrow, expected)
            expected = np.where(actual == narrow, narrow, expected)
        if pooled.plan.kind == "lp":
            bound = np.where((actual < 0) & (pooled.terms >= 0).all(axis=1), 0, bound)
        if pooled.plan.kind == "lp" and np.isnan(pooled.finish(-np.ones_like(expected))).all():
            open_sign = (np.abs(pooled.total) < bounds.sum_error(pooled, dtype)) & (pooled.terms < 0).any(axis=1)
            expected = np.where(open_sign, np.where(np.isnan(actual), np.nan, np.nan_to_num(expected)), expected)
        if fault == faults.NARROW:
            options = (y for y in faults.narrow_outputs(pooled, dtype) if y.any())  # zeros have likelier causes
            expected = min(options, default=expected, key=lambda y: Comparison(actual, y, bound).wrong(dtype).sum())
        return expected, bound

    def _gradient(self, plan: Plan, piece: Piece, actual: Array, fault: str | None) -> tuple[Array, Array]:
        dtype = self.x.dtype
        added = self.gradient.accumulate
        earlier = dtypes.numbers(added.block(plan, piece.owned)).astype(np.float64) if added else np.zeros(())
        if not all(piece.windows):
            return np.zeros(actual.shape) + earlier, np.zeros(())
        theirs = np.zeros(pieces.block_shape(plan, piece.cells))
        theirs[piece.crop] = actual - earlier
        pooled = reference.pooling(plan, piece, self.x.block(plan, piece.cells))
        windows, roundings = pooled.windows, self._roundings(plan)
        dy = reference.gradient_by_window(self.gradient.dy_block(plan, piece, dtype, lambda: pooled.y))
        gradients = pooled.gradients(dy)
        expected = windows.scatter(gradients)
        if isinstance(pooled, Extremes) and self.tolerance.any_tie:
            taps = ties.eligible(pooled)
            bound = _finite(bounds.backward(windows, np.where(taps, dy[:, None], 0.0), dtype, roundings + 2))
            in_group = _finite(bounds.group_share(windows, taps, dy, dtype, roundings + 2))
            slacks = (self.tolerance.bound(expected, derived) for derived in (bound, in_group))
            expected = ties.nearest_routing(pooled, dy, theirs, expected, *slacks)
        else:
            bound = _finite(bounds.backward(windows, gradients, dtype, roundings))
        if isinstance(pooled, Sums) and plan.kind == "lp":
            bound = bound + bounds.lp_backward(pooled, dy, dtype)
        if fault == faults.OVERWRITTEN:
            takes = pooled.takers() if isinstance(pooled, Extremes) else windows.exists
            expected = faults.overwritten(windows, gradients, np.broadcast_to(takes, gradients.shape), theirs)
        expected, bound = expected[piece.crop] + earlier, bound[piece.crop]
        if added:
            bound = bound + 2 * dtypes.format_of(dtype).roundoff * _finite(np.abs(earlier) + np.abs(expected))
        return expected, bound

    def _roundings(self, plan: Plan) -> float:
        """How often one window's share of the gradient is rounded on its way to a cell."""
        own = {"avg": 3, "lp": 10 + plan.power}.get(plan.kind, 2 if plan.selects and plan.rules.ties == "split" else 0)
        return own + {"mean": 2, "exp-mean": 16}.get(self.gradient.loss or "", 0)


def _finite(bound: Array) -> Array:
    """Windows with NaN or infinity have no tolerance: those must match."""
    return np.where(np.isfinite(bound), bound, 0.0)
