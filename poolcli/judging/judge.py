"""Compares someone's tensors with the reference, piece by piece."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from poolcli.compute.engine import Gradient
from poolcli.core import dtypes, pieces
from poolcli.core.dtypes import Array, ElementType
from poolcli.core.pieces import Box, Piece
from poolcli.core.plan import Plan
from poolcli.core.tasks import RESULTS
from poolcli.judging import accepted, plain_faults, ties
from poolcli.judging.blocks import FaultModel, GradientBlock, OutputBlock, Pooled
from poolcli.judging.readings import other_readings
from poolcli.judging.text_rounding import TextRounding
from poolcli.judging.tolerance import EXACT, Comparison, Tolerance, finite
from poolcli.reference.backend import Reference, by_window, gradient_by_window, pooling
from poolcli.tensors.blocks import Source

_FAULTLESS = FaultModel(results=())


@dataclass(frozen=True)
class Judge:
    """`results` maps "y", "indices" and "dx" to the tensors under test.

    `answers` may hold a device's results, or recorded ones, which then stand in for the reference's values.
    """

    x: Source
    results: Mapping[str, Source]
    gradient: Gradient = field(default_factory=Gradient)
    tolerance: Tolerance = field(default_factory=Tolerance)
    answers: Mapping[str, Source] = field(default_factory=dict)
    lenient: bool = True  # False allows nothing for the dialect's imprecision, or for what it leaves open
    thorough: bool = True  # False spares the work that only a report or a rare routing needs
    _balances: dict[tuple[Plan, range, FaultModel], Array] = field(default_factory=dict, init=False, repr=False)
    _last_pooled: dict[tuple[Plan, Box, Box], Pooled] = field(default_factory=dict, init=False, repr=False)

    def fits(self, plan: Plan, name: str) -> bool:
        dy = self.gradient.dy
        dy_fits = name != "dx" or dy is None or dy.shape == plan.output_shape
        return dy_fits and self.results[name].shape == RESULTS[name].shape(plan)

    def pieces(self, plan: Plan, name: str) -> Iterator[Piece]:
        return pieces.split(plan, Reference().budget(plan), backward=name == "dx")

    def passes(self, plan: Plan, name: str) -> bool:
        parts = (self.compare(plan, name, piece) for piece in self.pieces(plan, name))
        return self.fits(plan, name) and not any(part.wrong(plan.element).any() for part in parts)

    def wrong(self, plan: Plan, name: str) -> Array:
        """Marks the wrong elements of a tensor that fits, flat."""
        parts = (self.compare(plan, name, piece) for piece in self.pieces(plan, name))
        return np.concatenate([part.wrong(plan.element).reshape(-1) for part in parts])

    def reading(self, plan: Plan) -> Plan:
        """The reading that the results follow. Another one counts only if it makes some elements right, none wrong."""
        others = other_readings(plan) if self.lenient else []
        names, by_reference = [name for name in self.results if self.fits(plan, name)], replace(self, answers={})
        # An answer that departs from the reference is what the results must match, whatever is open.
        answers = replace(by_reference, results=self.answers)
        if not others or not all(answers.passes(plan, name) for name in names if name in self.answers):
            return plan
        marks = [np.concatenate([by_reference.wrong(each, name) for name in names]) for each in (plan, *others)]
        best, fewest = plan, marks[0]
        for other, wrong in zip(others, marks[1:], strict=True):
            if (wrong < fewest).any() and not (wrong > fewest).any():
                best, fewest = other, wrong
        return best

    def compare(self, plan: Plan, name: str, piece: Piece, model: FaultModel | None = None) -> Comparison:
        """Under a `model`, what is expected is what a program with that fault gives."""
        model = model if model and name in model.results else _FAULTLESS
        piece = pieces.widened(plan, piece, name == "dx") if model.strays else piece
        with np.errstate(all="ignore"):
            found = self._gradient(plan, piece, model) if name == "dx" else self._output(plan, name, piece, model)
            if name in self.answers:  # both sides may then be off
                answer = dtypes.numbers(self.answers[name].block(plan, piece.owned))
                expected = np.where(found.waived, found.expected, answer)
                found = replace(found, expected=expected, bound=2 * found.bound, accuracy=2 * found.accuracy)
            if rounding := self.text_rounding(name):
                found = self._as_printed(plan, name, piece, model, found, rounding)
            if name != "indices" and self.tolerance.output_dtype:
                found = _stored_as(found, dtypes.TYPES[self.tolerance.output_dtype])
            if model.afterwards:
                found = model.afterwards(found)
            bound = found.bound if name == "indices" else self.tolerance.bound(found.expected, found.bound)
        return replace(found, bound=np.broadcast_to(bound, found.actual.shape))

    def plain_fault(self, plan: Plan, name: str, piece: Piece, found: Comparison) -> str | None:
        """For a piece without a wrong element: the plain fault that it cannot be told from, if there is one."""
        if name == "indices" or not self.tolerance.is_derived or not all(piece.windows):
            return None
        with np.errstate(all="ignore"):
            if not found.inexact(plan.element).any() and (found.actual.any() or not found.waived.any()):
                return None
            if name == "dx":
                return plain_faults.in_gradient(
                    plan, lambda: self._gradient_block(plan, piece, _FAULTLESS).dx[piece.crop], found
                )
            pooled = self._pooled(plan, piece, _FAULTLESS)
            return plain_faults.in_output(pooled, found.each(by_window), bool(self.text_rounding(name)))

    def text_rounding(self, name: str) -> TextRounding | None:
        return TextRounding.of(self.x, name, self.results[name], self.gradient, self.tolerance)

    def _as_printed(
        self, plan: Plan, name: str, piece: Piece, model: FaultModel, found: Comparison, rounding: TextRounding
    ) -> Comparison:
        if name == "dx":
            block = self._gradient_block(plan, piece, model) if all(piece.windows) else None
            indices = self._indices(plan, piece) if block else None
            return rounding.for_gradient(found, block, self._earlier(plan, piece), indices)
        pooled = self._pooled(plan, piece, model)
        return rounding.for_output(found, pooled) if name == "y" else rounding.for_indices(found, pooled)

    def _pooled(self, plan: Plan, piece: Piece, model: FaultModel) -> Pooled:
        """The last one is kept, since `y`, the indices and `dx` of a small tensor all start from it."""
        if model.pooling:
            return model.pooling(plan, piece, self.x.block(plan, piece.cells))
        if (key := (plan, piece.cells, piece.windows)) not in self._last_pooled:
            self._last_pooled.clear()
            self._last_pooled[key] = pooling(plan, piece, self.x.block(plan, piece.cells))
        return self._last_pooled[key]

    def _indices(self, plan: Plan, piece: Piece) -> Array | None:
        indexed = "indices" in self.results and self.fits(plan, "indices")
        return by_window(self._result_block(plan, "indices", piece.windows)) if indexed else None

    def _result_block(self, plan: Plan, name: str, box: Box) -> Array:
        return dtypes.numbers(self.results[name].block(plan, box))

    def _output(self, plan: Plan, name: str, piece: Piece, model: FaultModel) -> Comparison:
        actual = self._result_block(plan, name, piece.owned)
        block = OutputBlock(self._pooled(plan, piece, model), by_window(actual))
        if name == "indices":
            found = accepted.for_indices(block, self.tolerance.any_tie, self.lenient)
        else:
            found = accepted.for_output(block.pooled, self.lenient, block.actual, self.thorough).compare(block.actual)
            found = replace(found, expected=model.output(block, found.bound)) if model.output else found
        return found.each(lambda array: np.broadcast_to(array, block.actual.shape).reshape(actual.shape))

    def _gradient(self, plan: Plan, piece: Piece, model: FaultModel) -> Comparison:
        actual, earlier = self._result_block(plan, "dx", piece.owned), self._earlier(plan, piece)
        if all(piece.windows):
            block = self._gradient_block(plan, piece, model)
            found = accepted.for_gradient(block, self.lenient).compare(block.actual)
            if model.gradient:
                found = replace(found, expected=np.where(found.unjudged, found.expected, model.gradient(block)))
            if self.tolerance.any_tie and plan.selects and not model.gradient:
                found = self._rerouted(plan, piece, model, block, found)
            found = found.each(lambda array: array[piece.crop])
        else:
            found = Comparison(actual - earlier, np.zeros(actual.shape), EXACT)
        if plan.kind == "lp":
            found = accepted.with_idle_powers(found, plan, dtypes.numbers(self.x.block(plan, piece.owned)))
        found = replace(found, actual=actual, expected=found.expected + earlier)
        if not self.gradient.accumulate:
            return found
        rounding = 2 * plan.element.roundoff * finite(np.abs(earlier) + np.abs(found.expected))
        return replace(found, bound=found.bound + rounding, accuracy=found.accuracy + rounding)

    def _earlier(self, plan: Plan, piece: Piece) -> Array:
        added = self.gradient.accumulate
        return dtypes.numbers(added.block(plan, piece.owned)).astype(np.float64) if added else np.zeros(())

    def _gradient_block(self, plan: Plan, piece: Piece, model: FaultModel) -> GradientBlock:
        theirs = np.zeros(pieces.block_shape(plan, piece.cells))
        theirs[piece.crop] = self._result_block(plan, "dx", piece.owned) - self._earlier(plan, piece)
        pooled = self._pooled(plan, piece, model)
        dy = gradient_by_window(self.gradient.dy_block(plan, piece, lambda: pooled.y))
        return GradientBlock(pooled, dy, theirs, piece.crop, self.gradient.loss)

    def _rerouted(
        self, plan: Plan, piece: Piece, model: FaultModel, block: GradientBlock, own: Comparison
    ) -> Comparison:
        """Accepts each plane that follows a usual routing or the indices, and else each cell of a legal one."""
        is_whole, rounding = piece.owned[1:] == pieces.all_cells(plan)[1:], self.text_rounding("dx")
        tolerance = rounding.tolerance(block, is_whole) if rounding else self.tolerance

        def routed(gradients: Array) -> Comparison:
            return accepted.for_gradient(block, self.lenient, gradients).compare(block.actual)

        def held_to_tolerance(found: Comparison) -> Comparison:
            return replace(found, bound=tolerance.bound(found.expected, found.bound)).accepting(own.waived)

        indices = self._indices(plan, piece)
        indexed = indices is not None
        routings = ties.usual_routings(block, indices)
        found, settled = own, np.zeros((), bool)
        if indexed and plan.rules.one_winner:
            found = routed(next(routings))
        settled = ties.accepting_planes(found, held_to_tolerance(found), block, settled)[1]
        while not settled.all() and (routing := next(routings, None)) is not None:
            other = held_to_tolerance(routed(routing))
            found, settled = ties.accepting_planes(found, other, block, settled)
        if settled.all() or indexed or not (is_whole or self.thorough):
            return found
        legal = ties.within_reach(block, tolerance)
        legal[piece.crop] &= self._balanced(plan, piece, model, block if is_whole else None, tolerance)
        return found.accepting(legal & ~settled)

    def _balanced(
        self, plan: Plan, piece: Piece, model: FaultModel, whole: GradientBlock | None, tolerance: Tolerance
    ) -> Array:
        """Ties can link a whole plane, so a plane that comes in bands is gone through once more."""
        planes = piece.owned[0]
        if whole:
            return ties.balanced(plan, planes, [(piece, whole)], tolerance)
        if (plan, planes, model) not in self._balances:
            bands = (band for band in self.pieces(plan, "dx") if band.owned[0] == planes and all(band.windows))
            blocks = ((band, self._gradient_block(plan, band, model)) for band in bands)
            self._balances.clear()
            self._balances[plan, planes, model] = ties.balanced(plan, planes, blocks, tolerance)
        return self._balances[plan, planes, model][(slice(None), *(slice(p.start, p.stop) for p in piece.owned[1:]))]


def _stored_as(found: Comparison, element: ElementType) -> Comparison:
    """Accepts the right values after one more rounding, to the type that the user asked for."""
    if not element.is_float:
        return found
    expected = found.expected.astype(np.float64)
    low, high = (dtypes.rounded(expected + side * found.bound, element) for side in (-1, 1))
    return found.accepting((low <= found.actual) & (found.actual <= high))
