"""Facts about an unexplained result that its trace does not show."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from poolcli.core import dtypes, pieces
from poolcli.core.spelling import spell_shape
from poolcli.core.tasks import RESULTS
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.wording import spell_number

_LISTED = 3


def clues(evidence: Evidence) -> list[str]:
    return [clue for name in evidence.failures for find in (_padded, _foreign) for clue in find(evidence, name)]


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
    values = list(dict.fromkeys(samples.actual[np.isfinite(samples.actual)]))[:_LISTED]
    for piece in pieces.split(plan, pieces.Budget(2**19), backward=True):
        cells = dtypes.numbers(evidence.judge.x.block(plan, piece.owned))
        values = [value for value in values if not (cells == value).any()]
    if values:
        listed = ", ".join(spell_number(dtypes.plain(value)) for value in values)
        yield f"y holds values that occur nowhere in the input, such as {listed}"
