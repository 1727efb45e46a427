"""Whether a hypothesis reproduces the runs of one case, and what must be said beside it.

It must give the wrong elements of each run's first wrong tensor. Whatever it leaves over is said in its summary, and
is added to its cost: tensors or places in which the program is right after all, and wrong elements that it leaves open.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.explaining import bits
from poolcli.explaining.causes.cause import GIVEN, OPEN
from poolcli.explaining.evidence import Evidence, listing_bits
from poolcli.explaining.hypotheses import Hypothesis, HypothesisTester
from poolcli.explaining.report import Explanation
from poolcli.judging import location


@dataclass(frozen=True)
class Fit:
    """`left_over` is the cost of what the hypothesis does not give. `is_partial` if it holds in some places only."""

    hypothesis: Hypothesis
    explanation: Explanation
    left_over: float = 0
    is_partial: bool = False

    def noting(self, remark: str, left_over: float = 0) -> "Fit":
        """No flags express a cause that needs a remark."""
        explanation = replace(self.explanation, summary=self.explanation.summary + remark, flags=None)
        return replace(self, explanation=explanation, left_over=self.left_over + left_over)


def fitted(hypothesis: Hypothesis, testers: Sequence[HypothesisTester], partly: bool = False) -> Fit | None:
    """How it fits these runs, of which the first has failed. If it may hold `partly`, it may spoil right elements."""
    runs, fit = [tester.evidence for tester in testers], Fit(hypothesis, hypothesis.explanation)
    needed = {run.first_failing for run in runs if run.failures}
    given, spoiled, others = list[str](), list[str](), list[str]()
    for name in sorted(runs[0].judge.results, key=lambda name: name not in needed):
        having = [tester for tester in testers if name in tester.evidence.judge.results]
        is_wrong = any(name in run.failures for run in runs)
        if found := _in_tensor(fit, having, name, partly and is_wrong):
            fit, given = found, [*given, name]
        elif name in needed:
            return None
        else:
            (others if is_wrong else spoiled).append(name)
    if spoiled:  # such as a divisor that only backward gets wrong
        fit = fit.noting(f", in {' and '.join(given)} only", bits.RARE)
    for name in others:
        fit = fit.noting(f"; it does not account for {name}", 0 if hypothesis.describes else listing_bits(runs, name))
    return fit


def _in_tensor(fit: Fit, testers: Sequence[HypothesisTester], name: str, partly: bool) -> Fit | None:
    marked: list[tuple[Evidence, Array]] = []
    for tester in testers:
        if (marks := tester.marks(fit.hypothesis, name, partly)) is None:
            return None
        marked.append((tester.evidence, marks))
    if not any(marks.any() for _, marks in marked):
        return fit
    plan, shape = testers[0].evidence.plan, testers[0].evidence.judge.results[name].shape
    if not all(run.judge.fits(plan, name) for run, _ in marked):
        return None
    runs = [run for run, _ in marked]
    wrong = np.stack([run.marks(name) for run in runs])
    all_marks = np.stack([np.broadcast_to(marks, math.prod(shape)).reshape(shape) for _, marks in marked])
    given, spared = wrong & (all_marks == GIVEN), ~wrong & (all_marks != GIVEN)
    if not given.any():
        return None
    if spared.any():
        place = _apart(*(location.by_axes(plan, name, marks.max(axis=0)) for marks in (wrong, spared)))
        if place is None:
            return None
        fit = fit if fit.is_partial else replace(fit.noting(f", {place}"), is_partial=True)
    if (is_open := wrong & (all_marks == OPEN)).any():
        # Values that are given beside open ones could be any others of the input, shuffled, whatever their digits.
        most = math.log2(math.prod(plan.input_shape))
        pairs = zip(runs, given, strict=True)
        saved = sum(run.distinct(name, marks) * min(run.value_bits(name), most) for run, marks in pairs if marks.any())
        remark = _spell_open(fit.hypothesis, runs[0], name, is_open[0])
        fit = fit.noting(remark, 0 if fit.hypothesis.describes else listing_bits(runs, name) - saved)
    return fit


def _spell_open(hypothesis: Hypothesis, run: Evidence, name: str, is_open: Array) -> str:
    if not is_open.any():
        return ""
    gap = (hypothesis.check and hypothesis.check.gap) or "would have no specified answer"
    places = ", ".join(location.describe(location.by_axes(run.plan, name, is_open)))
    count = f"{np.count_nonzero(is_open)} of the {run.wrong(name)} wrong elements of {name}"
    return f"; it does not account for {count}, which {gap}" + (f" ({places})" if places else "")


def _apart(wrong: Array, spared: Array) -> str | None:
    """Where `wrong` lies, if a division along one axis, or of the plane, keeps it apart from `spared`.

    Few elements fall into different channels by accident. So the division must be one cut, or else much shorter than
    a list of the elements on each side.
    """
    listed = bits.choice_bits(int(np.count_nonzero(wrong | spared)), int(np.count_nonzero(wrong)))
    hits, misses = ([*location.profiles(marks), marks.max(axis=(0, 1))] for marks in (wrong, spared))
    for noun, hit, missed in zip((*location.AXES, None), hits, misses, strict=True):
        if (hit & missed).any():
            continue
        sides = hit[hit | missed]
        is_one_cut = noun is not None and np.count_nonzero(np.diff(sides)) == 1
        if is_one_cut or bits.choice_bits(len(sides), int(sides.sum())) + bits.NUMBER <= listed:
            words = location.places(noun, hit) if noun else ", ".join(location.describe(wrong))
            return words or f"only in some {noun or 'place'}s"
    return None
