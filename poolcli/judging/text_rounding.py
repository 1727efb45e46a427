"""What the rounding of printed tensors leaves open. Each bound here is the worst case that the digits allow."""

from dataclasses import dataclass, replace

import numpy as np

from poolcli.compute.engine import Gradient
from poolcli.core import dtypes
from poolcli.core.dtypes import Array
from poolcli.core.plan import Plan
from poolcli.judging.blocks import GradientBlock, Pooled
from poolcli.judging.tolerance import NOWHERE, Comparison, Tolerance, finite
from poolcli.reference.backend import by_window
from poolcli.reference.extremes import Extremes
from poolcli.reference.sums import Sums
from poolcli.tensors.blocks import Source
from poolcli.tensors.text.digits import Digits


@dataclass(frozen=True)
class _Widened(Tolerance):
    slack: Array | float = 0.0

    def bound(self, expected: Array, derived: Array) -> Array:
        return derived + self.slack


@dataclass(frozen=True)
class TextRounding:
    """The digits of the tensors behind one comparison; None for one that is exact."""

    x: Digits | None
    result: Digits | None
    dy: Digits | None = None
    accumulated: Digits | None = None

    @classmethod
    def of(
        cls, x: Source, name: str, result: Source, gradient: Gradient, tolerance: Tolerance
    ) -> "TextRounding | None":
        """None if nothing was rounded, or if the user's own tolerance rules."""
        if not (tolerance.is_derived and dtypes.is_float(x.dtype)):
            return None
        sources = (x, result, gradient.dy, gradient.accumulate) if name == "dx" else (x, result)
        found = [_digits(source, x) for source in sources]
        return cls(*found) if any(found) else None

    def statements(self, plan: Plan, name: str, loss: str | None) -> list[str]:
        """What was compared, in words."""
        x_matters = name == "y" or plan.kind == "lp" or (name == "dx" and loss == "exp-mean")
        rounded = {"x": self.x if x_matters else None, name: self.result, "dy": self.dy}
        rounded["the earlier gradient"] = self.accumulated
        said = [
            f"{tensor} was printed with {digits}, and stands for any values that print so"
            for tensor, digits in rounded.items()
            if digits
        ]
        if self.x and plan.selects and name != "y":
            said.append(f"x was printed with {self.x}, so of cells with the same digits any may win")
        return said

    def for_output(self, found: Comparison, pooled: Pooled) -> Comparison:
        inherited = self._output_error(pooled).reshape(found.actual.shape)
        is_copy = NOWHERE
        if isinstance(pooled, Extremes):
            is_copy = (pooled.hits.any(axis=1) & (pooled.output == pooled.y)).reshape(found.actual.shape)
        return replace(found, bound=found.bound + self._together(found, self.x, inherited, is_copy))

    def for_indices(self, found: Comparison, pooled: Pooled) -> Comparison:
        assert isinstance(pooled, Extremes)
        may_win = (pooled.named_by(by_window(found.actual)) & self._contested(pooled)).any(axis=1)
        return found.accepting(np.reshape(may_win, found.actual.shape))

    def for_gradient(
        self, found: Comparison, block: GradientBlock | None, earlier: Array, indices: Array | None
    ) -> Comparison:
        """`block` is None for cells under no window."""
        carried = _radius(self.accumulated, earlier)
        if block is None:
            return replace(found, bound=found.bound + carried + _radius(self.result, found.actual))
        pooled, windows = block.pooled, block.pooled.windows
        inherited, is_copy = windows.scatter(self._tap_errors(block))[block.owned] + carried, NOWHERE
        if isinstance(pooled, Extremes) and pooled.plan.rules.ties != "split" and not (block.loss or earlier.ndim):
            is_copy = windows.scatter(pooled.takers())[block.owned] == 1
        widened = replace(found, bound=found.bound + self._together(found, self.dy, inherited, is_copy))
        if not (isinstance(pooled, Extremes) and (contested := self._contested(pooled)).any()):
            return widened
        slack = self._routing_error(block)[block.owned] + carried
        return widened.accepting(_rerouted(block, contested, found.bound + slack, indices))

    def tolerance(self, block: GradientBlock, by_cell: bool) -> Tolerance:
        """For any routing among ties: by cell of the block, or one figure that serves other blocks too."""
        slack = self._routing_error(block)
        return _Widened(any_tie=True, slack=slack if by_cell else float(slack.max()))

    def _routing_error(self, block: GradientBlock) -> Array:
        assert isinstance(block.pooled, Extremes)
        taps = np.where(block.pooled.hits, self._dy_error(block)[:, None], 0.0)
        return np.asarray(block.pooled.windows.scatter(taps) + _radius(self.result, block.actual))

    def _together(self, found: Comparison, origin: Digits | None, inherited: Array, is_copy: Array) -> Array:
        """Two prints of one number agree to the coarser's digits, and wholly if they have as many."""
        own = _radius(self.result, found.actual)
        if not (origin and self.result and is_copy.any()):
            return np.asarray(inherited + own)
        alike = origin.half_unit(found.expected) == self.result.half_unit(found.expected)
        spacing = 2 * self.result.element.roundoff * finite(np.abs(found.expected))
        coarser = np.minimum(np.maximum(inherited, own) + spacing, inherited + own)
        return np.where(is_copy, np.where(alike, 0.0, coarser), inherited + own)

    def _contested(self, pooled: Extremes) -> Array:
        """The taps that tie only as far as their digits show. Rounding keeps every other order."""
        if self.x is None:
            return np.zeros(pooled.hits.shape, bool)
        is_rounded = (self.x.radius(pooled.y) > 0) & ~((pooled.y == 0) & self.x.zeros_are_real)
        return np.asarray(pooled.hits & (is_rounded & (pooled.hits.sum(axis=1) > 1))[:, None])

    def _output_error(self, pooled: Pooled) -> Array:
        if isinstance(pooled, Extremes):
            radius = np.where(pooled.hits.any(axis=1), _radius(self.x, pooled.y), 0.0)
            low, high = pooled.y - radius, pooled.y + radius
        else:
            low, high = self._output_range(pooled)
        y, low, high = (np.clip(each.astype(np.float64), *pooled.plan.bounds) for each in (pooled.y, low, high))
        return finite(np.fmax(np.abs(high - y), np.abs(y - low)))

    def _output_range(self, pooled: Sums) -> tuple[Array, Array]:
        errors = np.where(pooled.windows.exists, _radius(self.x, pooled.cells), 0.0)
        least = np.full(pooled.total.shape, -np.inf)
        if pooled.plan.kind == "lp":
            size, power = np.abs(pooled.cells), pooled.plan.power
            errors = np.maximum((size + errors) ** power - size**power, size**power - np.abs(size - errors) ** power)
            least = np.where(np.isnan(pooled.finish(-np.ones_like(least))), 0.0, least)  # no root below it
        error = errors.sum(axis=1)
        return pooled.finish(np.maximum(pooled.total - error, least)), pooled.finish(pooled.total + error)

    def _dy_error(self, block: GradientBlock) -> Array:
        if block.loss == "exp-mean":
            return finite(np.abs(block.dy) * np.expm1(self._output_error(block.pooled)))
        return _radius(self.dy, block.dy)

    def _tap_errors(self, block: GradientBlock) -> Array:
        pooled, dy_error = block.pooled, self._dy_error(block)
        errors = finite(np.abs(pooled.gradients(dy_error)))
        if not (self.x and isinstance(pooled, Sums) and pooled.plan.kind == "lp"):
            return errors
        share = ((np.abs(block.dy) + dy_error) / np.abs(pooled.divisor))[:, None]
        drift = share * self._slope_errors(pooled, self.x)
        return np.asarray(errors + np.where(pooled.windows.exists & ~np.isnan(drift), drift, 0.0))

    def _slope_errors(self, pooled: Sums, x: Digits) -> Array:
        """An lp slope is (cell / norm) ** (power - 1), and both of those may be off."""
        size, radius, power = np.abs(pooled.cells), x.radius(pooled.cells), pooled.plan.power
        norm, norm_error = np.abs(pooled.y)[:, None], self._output_error(pooled)[:, None]
        most = (size + radius) / np.maximum(norm - norm_error, 0)
        is_a_norm = (pooled.terms >= 0).all(axis=1, keepdims=True)
        most = np.where(is_a_norm, np.minimum(most, pooled.divisor ** (1 / power)), most)
        least = np.maximum(size - radius, 0) / (norm + norm_error)
        high, low, slope = most ** (power - 1), least ** (power - 1), finite(np.abs(pooled.slopes(pooled.y)))
        may_flip = (size < radius) & (power != 1 or pooled.plan.rules.lp == "abs")
        drift = np.maximum(np.abs(high - slope), np.abs(slope - low))
        return np.asarray(np.where(may_flip, slope + high, drift))


def _rerouted(block: GradientBlock, contested: Array, bound: Array, indices: Array | None) -> Array:
    """Of the cells that this block judges, those that hold what they would if other `contested` taps had won."""
    pooled, owned = block.pooled, block.owned
    assert isinstance(pooled, Extremes)
    rules, scatter, is_open = pooled.plan.rules, pooled.windows.scatter, contested.any(axis=1, keepdims=True)
    offered, actual = np.where(contested, block.dy[:, None], 0.0), block.actual[owned]
    count, settled = scatter(contested)[owned], scatter(np.where(is_open, 0.0, block.gradients))[owned]
    magnitude = scatter(np.abs(offered) + np.abs(block.gradients))[owned]
    bound = bound + finite(pooled.plan.element.roundoff * magnitude * scatter(pooled.hits)[owned])
    if indices is not None and rules.one_winner:
        named = scatter(np.where(pooled.named_by(indices), offered, 0.0))[owned]
        return np.asarray((count > 0) & (np.abs(actual - settled - named) <= bound))
    least, most = (settled + scatter(side(offered, 0))[owned] for side in (np.minimum, np.maximum))
    legal = (count > 0) & (least - bound <= actual) & (actual <= most + bound)
    if rules.ties != "split":  # a window gives a cell all or nothing
        legal &= (count > 1) | (np.abs(actual - least) <= bound) | (np.abs(actual - most) <= bound)
    if actual.shape != block.actual.shape:  # a band, whose gradient may have gone to the next
        return np.asarray(legal)
    if rules.one_winner or rules.ties == "split":  # nothing may be lost or doubled
        surplus, allowed = (np.where(count > 0, each, 0).sum(axis=(1, 2, 3)) for each in (actual - block.dx, bound))
        return np.asarray(legal & (np.abs(surplus) <= allowed)[:, None, None, None])
    is_idle = (count == 1) & (np.abs(actual - settled) <= bound) & (most - least > 2 * bound)
    has_no_taker = (pooled.windows.gather(is_idle, True) | ~contested).all(axis=1, keepdims=True)
    return np.asarray(legal & (scatter(contested & has_no_taker) == 0))


def _digits(source: Source | None, x: Source) -> Digits | None:
    """A value that is judged in a narrower type than it was read in is rounded once more."""
    if source is None or source.digits is None:
        return None
    element = max(source.digits.element, dtypes.element(x.dtype), key=lambda each: each.roundoff)
    return replace(source.digits, element=element)


def _radius(digits: Digits | None, values: Array) -> Array:
    return digits.radius(values) if digits else np.zeros(values.shape)
