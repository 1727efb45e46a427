"""What causes are read off: a request, a program's tensors for it, and how those differ from the right ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from poolcli.core import dtypes, pieces
from poolcli.core.dtypes import Array, Shape
from poolcli.core.plan import Plan
from poolcli.explaining.tracing.excerpt import Excerpt
from poolcli.explaining.tracing.windows import WindowFit, fitted_windows
from poolcli.judging.comparing import TensorComparison
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Comparison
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

    def is_flat(self, name: str) -> bool:
        """Whether a result holds one value throughout, right or wrong."""
        return len(np.unique(self.values(name))) == 1 and self.constant(name) is not None

    def excerpt(self, name: str) -> Excerpt | None:
        """The planes from the first wrong element on, if the tensor is wrong and can be traced."""
        if name not in self._excerpts and self.samples(name):
            self._excerpts[name] = Excerpt.of(self.judge, self.plan, name, self.failures[name].offsets[0])
        return self._excerpts.get(name)

    @cached_property
    def window_fits(self) -> list[WindowFit]:
        """The windows that the first wrong tensor may come from, the simplest first."""
        excerpt = self.excerpt(self.first_failing)
        return fitted_windows(excerpt) if excerpt else []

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

    @cached_property
    def may_be_other_windows(self) -> bool:
        """False spares the search among kernels, strides and paddings, which is most of the work.

        Other windows still give maxima that are cells of x, and they change the same sums in every plane.
        """
        excerpt = self.excerpt("y")
        if excerpt is None:
            return True
        if self.wrong("y") >= 4 and self.is_flat("y"):  # only windows that miss the input would give that
            return False
        if self.plan.selects:
            wrong = np.unique(excerpt.actual[excerpt.wrong])
            foreign = len(np.setdiff1d(wrong, excerpt.x))  # a start value, a pad and a clamp may add three
            return foreign <= 1 or foreign <= min(3, len(wrong) - 1)
        nonzero = np.count_nonzero(excerpt.x) / excerpt.x.size
        return bool(excerpt.bits < 10 or excerpt.wrong.mean(axis=0).max() >= 0.6 * nonzero)

    @cached_property
    def amount(self) -> float:
        """A score for how hard the wrong values are to hit by chance.

        Zeros fit nearly any hypothesis, and score nothing. Each other distinct value scores 1, or 2 if it is none of
        the input's, or 3 if it is no round number either. Many wrong elements, or a wrong shape, score a little more.
        """
        amount = 0.0
        for name, failure in self.failures.items():
            everything = self.values(name)
            values = np.unique(failure.samples.actual if failure.samples else everything[:16])
            values = values[np.isfinite(values) & (values != 0)]
            amount += len(values)
            if name == "y":
                computed = values[~np.isin(values, self.values("x"))]
                amount += len(computed) + np.count_nonzero(computed % 0.25)
            if len(np.unique(everything)) > 1:
                amount += min(np.log2(self.wrong(name) or 1), 3)
            if failure.samples is None:
                amount += 2
        return amount
