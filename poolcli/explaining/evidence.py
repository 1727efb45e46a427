"""What causes are read off: a request, a program's tensors for it, and how those differ from the right ones."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from poolcli.core import dtypes, pieces
from poolcli.core.dtypes import Array, Shape
from poolcli.core.plan import Plan
from poolcli.explaining import bits
from poolcli.explaining.tracing.excerpt import Excerpt, spread
from poolcli.judging import location
from poolcli.judging.comparing import TensorComparison
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import EXACT, Comparison
from poolcli.pool import Pool

_FIRST_VALUES = 2**16


@dataclass(frozen=True)
class Evidence:
    """`failures` has the tensors that are wrong. `poison` is the byte that the outputs held at first, if known."""

    judge: Judge
    op: Pool
    plan: Plan
    failures: Mapping[str, TensorComparison]
    poison: int | None = None
    _excerpts: dict[str, Excerpt | None] = field(default_factory=dict, init=False, repr=False, compare=False)
    _value_bits: dict[str, float] = field(default_factory=dict, init=False, repr=False, compare=False)

    def samples(self, name: str) -> Comparison | None:
        """Some wrong elements of a tensor, if it is wrong and has the right shape."""
        return self.failures[name].samples if name in self.failures else None

    def wrong(self, name: str) -> int:
        mismatch = self.failures[name].mismatch if name in self.failures else None
        return mismatch.wrong if mismatch else 0

    def marks(self, name: str) -> Array:
        """Which elements of a tensor of the right shape are wrong, in that shape."""
        marks = self.failures[name].wrong if name in self.failures else None
        shape = self.judge.results[name].shape
        if marks is None:
            return np.zeros(shape, bool)
        return (np.moveaxis(marks, 1, -1) if self.plan.trailing else marks).reshape(shape)

    def values(self, name: str) -> Array:
        """The first values of x or of a result, flat."""
        return dtypes.numbers((self.judge.x if name == "x" else self.judge.results[name]).array.flat[:_FIRST_VALUES])

    def constant(self, name: str) -> float | None:
        """The value of the wrong elements, if they share one."""
        samples = self.samples(name)
        values = np.unique(samples.actual) if samples else np.zeros(0)
        return values[0].item() if len(values) == 1 else None

    def held(self, name: str) -> float | None:
        """What each element of a result held before the call, if that is known."""
        dtype = self.judge.results[name].dtype
        if self.poison is None:
            return None
        held: float = dtypes.numbers(np.full(dtype.itemsize, self.poison, np.uint8).view(dtype)).item()
        return held

    def is_flat(self, name: str) -> bool:
        """Whether a result holds one value throughout, right or wrong."""
        return len(np.unique(self.values(name))) == 1 and self.constant(name) is not None

    def is_filled(self, name: str) -> bool:
        """Whether the wrong elements are one constant that fills some channels, rows or the like."""
        wrong = self.failures[name].wrong if self.constant(name) is not None else None
        return wrong is not None and any(hit.mean() == wrong.mean() for hit in location.profiles(wrong))

    def excerpt(self, name: str) -> Excerpt | None:
        """The planes from the first wrong element on, if the tensor is wrong and can be traced."""
        if name not in self._excerpts and self.samples(name):
            self._excerpts[name] = Excerpt.of(self.judge, self.plan, name, self.failures[name].offsets[0])
        return self._excerpts.get(name)

    def compared(self, name: str) -> Comparison:
        """All of a tensor of the right shape beside the right values, flat."""
        parts = [self.quick_judge.compare(self.plan, name, piece) for piece in self.judge.pieces(self.plan, name)]
        arrays = ([getattr(part, what).reshape(-1) for part in parts] for what in ("actual", "expected", "bound"))
        return Comparison(*map(np.concatenate, arrays))

    @cached_property
    def quick_judge(self) -> Judge:
        """It compares with the reference itself, and spares the work that only a report needs."""
        return replace(self.judge, answers={}, thorough=False)

    @property
    def first_failing(self) -> str:
        """y comes before the indices, and they before dx, since a fault in one spoils the next."""
        return next(name for name in ("y", "indices", "dx") if name in self.failures)

    @cached_property
    def is_finite(self) -> bool:
        """Whether all of x is."""
        parts = pieces.split(self.plan, pieces.Budget(2**22), backward=True)
        return all(np.isfinite(dtypes.numbers(self.judge.x.block(self.plan, part.owned))).all() for part in parts)

    @cached_property
    def output_shape(self) -> Shape:
        """The shape of the program's output, which may be wrong."""
        outputs = (self.judge.results.get("y"), self.judge.results.get("indices"), self.judge.gradient.dy)
        return next((tensor.shape for tensor in outputs if tensor), self.plan.output_shape)

    @cached_property
    def window_counts(self) -> Shape | None:
        """How many windows the program has along each pooled axis, if its other axes are right."""
        plan, start = self.plan, len(self.plan.leading)
        counts = self.output_shape[start : start + len(plan.axes)]
        fits = len(counts) == len(plan.axes) and (*plan.leading, *counts, *plan.trailing) == self.output_shape
        return counts if fits and all(counts) else None

    def value_bits(self, name: str) -> float:
        """What one wrong value of a tensor is worth. In a tensor of the wrong shape, every value is wrong."""
        if name not in self._value_bits:
            dy, first = self.judge.gradient.dy, spread(self.values(name), 16)
            inputs = dtypes.numbers(dy.array.flat[:_FIRST_VALUES]) if name == "dx" and dy else self.values("x")
            wrong = self.samples(name) or Comparison(first, np.zeros(()), EXACT)
            self._value_bits[name] = bits.value_bits(self.plan, name, wrong, inputs)
        return self._value_bits[name]

    def distinct(self, name: str, marks: Array | None = None) -> int:
        """How many values the wrong or the marked elements hold. Zero, NaN and infinity are too common to count."""
        values = self.values(name)
        if marks is not None or self.samples(name):
            places = np.flatnonzero(self.marks(name) if marks is None else marks)[:_FIRST_VALUES]
            values = dtypes.numbers(self.judge.results[name].array.flat[places])
        return len(np.unique(values[np.isfinite(values) & (values != 0)]))

    def number_bits(self, value: float, name: str = "y") -> float:
        """What a cause pays for a number that is read off a wrong value: all of its worth, unless it is far shorter."""
        typed, worth = bits.number_bits(value), self.value_bits(name) if name in self.failures else math.inf
        return typed if not typed or typed + bits.NUMBER <= worth else worth


def listing_bits(runs: Sequence[Evidence], name: str) -> float:
    """What it takes to list the errors of one tensor, in runs under the same windows. No cause may cost more."""
    failing = [run for run in runs if name in run.failures]
    values = sum(run.distinct(name) * run.value_bits(name) for run in failing)
    if any(run.samples(name) is None for run in failing):
        return values + bits.NUMBER  # for the shape
    if not failing or all(run.is_flat(name) for run in runs):  # its one value then says it all
        return values
    marks = [location.by_axes(run.plan, name, run.marks(name)) for run in runs if run.judge.fits(run.plan, name)]
    return values + bits.place_bits(np.concatenate(marks))
