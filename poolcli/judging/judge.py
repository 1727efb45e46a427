"""Compares someone's tensors with the reference, piece by piece."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from poolcli.compute.engine import Gradient
from poolcli.core import dtypes, pieces
from poolcli.core.dtypes import Array
from poolcli.core.pieces import Piece
from poolcli.core.plan import Plan
from poolcli.core.tasks import RESULTS
from poolcli.judging import allowance
from poolcli.judging.faults import Fault
from poolcli.judging.scenes import Flow, Output
from poolcli.judging.tolerance import Comparison, Tolerance, finite
from poolcli.reference.backend import Reference, by_window, gradient_by_window, pooling
from poolcli.tensors.blocks import Source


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

    def fits(self, plan: Plan, name: str) -> bool:
        dy = self.gradient.dy
        dy_fits = name != "dx" or dy is None or dy.shape == plan.output_shape
        return dy_fits and self.claims[name].shape == RESULTS[name].shape(plan)

    def pieces(self, plan: Plan, name: str) -> Iterator[Piece]:
        budget = Reference().budget(plan)
        if name == "dx" and self.tolerance.any_tie and plan.selects:  # ties can link a whole plane
            plane = (math.prod(plan.input_shape) + math.prod(plan.output_shape) * plan.taps) // max(plan.planes, 1)
            budget = replace(budget, elements=max(budget.elements, plane))
        return pieces.split(plan, budget, backward=name == "dx")

    def compare(self, plan: Plan, name: str, piece: Piece, fault: Fault | None = None) -> Comparison:
        """Under a `fault`, what is expected is what a program with that fault gives."""
        actual = dtypes.numbers(self.claims[name].block(plan, piece.owned))
        with np.errstate(all="ignore"):
            if name == "dx":
                expected, bound = self._gradient(plan, piece, actual, fault)
            else:
                expected, bound = self._output(plan, name, piece, actual, fault)
            if name in self.answers:  # both sides may then be off
                expected, bound = dtypes.numbers(self.answers[name].block(plan, piece.owned)), 2 * bound
            if name != "indices":
                bound = self.tolerance.bound(expected, bound)
        return Comparison(actual, expected, np.broadcast_to(bound, actual.shape))

    def _output(self, plan: Plan, name: str, piece: Piece, actual: Array, fault: Fault | None) -> tuple[Array, Array]:
        scene = Output(pooling(plan, piece, self.x.block(plan, piece.cells)), by_window(actual))
        expected, bound = allowance.for_output(scene) if name == "y" else allowance.for_indices(scene, self.tolerance)
        if fault and fault.output and name == "y":
            expected = fault.output(scene, bound)
        return expected.reshape(actual.shape), bound.reshape(actual.shape if bound.ndim else ())

    def _gradient(self, plan: Plan, piece: Piece, actual: Array, fault: Fault | None) -> tuple[Array, Array]:
        added = self.gradient.accumulate
        earlier = dtypes.numbers(added.block(plan, piece.owned)).astype(np.float64) if added else np.zeros(())
        if not all(piece.windows):
            return np.zeros(actual.shape) + earlier, allowance.EXACT
        theirs = np.zeros(pieces.block_shape(plan, piece.cells))
        theirs[piece.crop] = actual - earlier
        pooled = pooling(plan, piece, self.x.block(plan, piece.cells))
        dy = gradient_by_window(self.gradient.dy_block(plan, piece, lambda: pooled.y))
        scene = Flow(pooled, dy, theirs, self.gradient.loss)
        expected, bound = allowance.for_gradient(scene, self.tolerance)
        if fault and fault.gradient:
            expected = fault.gradient(scene)
        expected, bound = expected[piece.crop] + earlier, bound[piece.crop]
        if added:
            bound = bound + 2 * plan.element.roundoff * finite(np.abs(earlier) + np.abs(expected))
        return expected, bound
