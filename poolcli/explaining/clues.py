"""What a person would look for next, where no cause fits."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from poolcli.core import dtypes, pieces
from poolcli.core.spelling import spell_shape
from poolcli.core.tasks import RESULTS
from poolcli.explaining.causes.cause import Evidence, spell_number
from poolcli.judging import accepted
from poolcli.judging.tolerance import finite
from poolcli.reference.extremes import Extremes

_LISTED = 3
_LOOKUPS = 2**26  # comparisons, in the search for wrong values among the input's


def clues(evidence: Evidence) -> list[str]:
    finders = (_padded, _foreign, _astray, _unindexed, _shared, _totals, _slight)
    return [clue for name in evidence.failures for finder in finders for clue in finder(evidence, name)]


def _padded(evidence: Evidence, name: str) -> Iterator[str]:
    result, shape = evidence.judge.results[name], RESULTS[name].shape(evidence.plan)
    if result.shape == shape or len(result.shape) != len(shape) or min(np.subtract(result.shape, shape)) < 0:
        return
    for share, place in ((0, "start"), (0.5, "middle"), (1, "end")):
        starts = [int((found - size) * share) for found, size in zip(result.shape, shape, strict=True)]
        part = result.array[tuple(slice(start, start + size) for start, size in zip(starts, shape, strict=True))]
        if replace(evidence.judge, results={name: replace(result, array=part)}, answers={}).passes(evidence.plan, name):
            yield f"{name} is right but padded: the {spell_shape(shape)} elements at its {place} match"
            return


def _foreign(evidence: Evidence, name: str) -> Iterator[str]:
    samples, plan = evidence.samples(name), evidence.plan
    if name != "y" or not plan.selects or samples is None:
        return
    values = np.unique(samples.actual)[: max(_LISTED, min(32, _LOOKUPS // evidence.judge.x.array.size))]
    for piece in pieces.split(plan, pieces.Budget(2**19), backward=True):
        cells = dtypes.numbers(evidence.judge.x.block(plan, piece.owned))
        values = values[[not (cells == value if value == value else np.isnan(cells)).any() for value in values]]
    if len(values):
        listed = ", ".join(spell_number(dtypes.plain(value)) for value in values[:_LISTED])
        yield f"y holds values that occur nowhere in the input, such as {listed}: stray reads, or memory never written"
    else:
        yield "the wrong values that were looked up all occur in the input: windows or planes may be misplaced"


def _astray(evidence: Evidence, name: str) -> Iterator[str]:
    judge, plan = evidence.judge, evidence.plan
    if name != "dx" or not plan.selects or evidence.samples(name) is None or judge.gradient.accumulate:
        return
    astray = lost = 0
    for piece in filter(lambda piece: all(piece.windows), judge.pieces(plan, name)):
        pooled = Extremes(plan, piece, judge.x.block(plan, piece.cells))
        ties, wins = (pooled.windows.scatter(t)[piece.crop] > 0 for t in (accepted.eligible(pooled), pooled.takers()))
        theirs = dtypes.numbers(judge.results[name].block(plan, piece.owned))
        astray += int(np.count_nonzero((theirs != 0) & ~ties))
        lost += int(np.count_nonzero((theirs == 0) & wins))
    if astray:
        yield f"dx has gradient in {astray} cells that won no window"
    if lost:
        yield f"dx is 0 in {lost} cells that won a window"
    if not astray and not lost:
        yield "dx has its gradient in cells that won a window, but in other amounts"


def _shared(evidence: Evidence, name: str) -> Iterator[str]:
    samples, taps = evidence.samples(name), evidence.plan.taps
    if (
        name == "dx"
        and evidence.plan.selects
        and samples
        and np.allclose(samples.actual * taps, samples.expected, 1e-2)
    ):
        yield f"dx is the right one over {taps}, the window's size: an average's divisor, or a share among ties"


def _unindexed(evidence: Evidence, name: str) -> Iterator[str]:
    samples = evidence.samples(name)
    if name == "indices" and samples is not None:
        outside = np.unique(samples.actual[(samples.actual < 0) | (samples.actual >= evidence.plan.index_range)])
        if len(outside):
            listed = ", ".join(map(str, outside[:_LISTED]))
            yield f"some windows that have a winner get the index {listed}, which names no cell"


def _totals(evidence: Evidence, name: str) -> Iterator[str]:
    judge, plan = evidence.judge, evidence.plan
    if name != "dx" or evidence.samples(name) is None:
        return
    theirs = right = size = 0.0
    for piece in judge.pieces(plan, name):
        found = judge.compare(plan, name, piece)
        theirs += finite(found.actual.astype(np.float64)).sum()
        right, size = right + finite(found.expected).sum(), size + finite(np.abs(found.expected)).sum()
    if abs(theirs - right) > 16 * plan.element.roundoff * size:
        yield f"dx adds up to {theirs:.6g} instead of {right:.6g}: gradient is lost or made up"
    else:
        yield "dx adds up to the right total: its gradient is only misplaced"


def _slight(evidence: Evidence, name: str) -> Iterator[str]:
    mismatch = evidence.failures[name].mismatch
    worst = mismatch and mismatch.worst
    if not worst or name == "indices":
        return
    error = abs(worst.actual - worst.expected)
    if evidence.plan.requantises and error == 1:
        yield f"{name} is never off by more than 1: look at the rounding"
    elif evidence.plan.element.is_float and error < 1e-3 * abs(worst.expected):
        yield f"{name} is off by at most {error:.2g}: look for a narrow type or an approximate reciprocal"
