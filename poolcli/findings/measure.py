"""Measures which cells reach a wrong element of a live subject, and with what weights.

A sum is linear in x, and every gradient is linear in dy. So an input of ones on some cells and zeros elsewhere shows
whether any of those cells reaches the element. Halving the cells finds each one that does in a few runs: for the
weights [0, 0.5, 0.25, 0], the halves give 0.5 and 0.25, and one more run settles each half.
"""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.core import dtypes
from poolcli.explaining.tracing.trace import TracedElement
from poolcli.fuzzing.outcome import Outcome

_MAX_RUNS, _MAX_SECONDS = 512, 1.0


def measured(
    trace: list[TracedElement], case: Case, run: Callable[[Case], Outcome], deadline: float
) -> list[TracedElement]:
    """The trace, with its first element measured if the stored values did not tell its sources."""
    if not trace or trace[0].came_from is not None:
        return trace
    element, plan = trace[0], case.plan
    if not (element.tensor == "dx" or (plan.kind in ("avg", "sum") and plan.element.is_float)):
        return trace
    varied, inputs = ("dy", case.dy) if element.tensor == "dx" else ("x", case.x)
    assert inputs is not None
    deadline, runs = min(deadline, time.monotonic() + _MAX_SECONDS), iter(range(_MAX_RUNS))

    def response(cells: range) -> float:
        """NaN once the runs or the time are spent."""
        if next(runs, None) is None or time.monotonic() > deadline:
            return math.nan
        ones = np.zeros_like(inputs, order="C")
        ones.flat[cells.start : cells.stop] = 1
        result = run(replace(case, dy=ones) if varied == "dy" else replace(case, x=ones)).tensors.get(element.tensor)
        is_usable = result is not None and result.shape == case.expected[element.tensor].shape
        return float(result.array[element.at]) if result and is_usable else math.nan

    weights = _weights(response, range(inputs.size)) if response(range(0)) == 0 else {}
    # The weights must give the wrong value itself, or else the subject is not linear and they mean nothing.
    terms = dtypes.numbers(inputs).reshape(-1)[list(weights)].astype(np.float64) * list(weights.values())
    if not np.isfinite(terms).all():
        return trace
    theirs = run(case).tensors.get(element.tensor)
    rounding = 4 * (len(terms) + 1) * plan.element.roundoff * np.abs(terms).sum()
    if not (weights and theirs and abs(terms.sum() - float(theirs.array[element.at])) <= rounding):
        return trace
    came_from = [tuple(int(at) for at in np.unravel_index(cell, inputs.shape)) for cell in weights]
    return [replace(element, came_from=came_from, weights=list(weights.values())), *trace[1:]]


def _weights(response: Callable[[range], float], cells: range) -> dict[int, float]:
    total = response(cells)
    if total == 0:
        return {}
    if len(cells) == 1 or math.isnan(total):
        return {cells.start: total}
    return _weights(response, cells[: len(cells) // 2]) | _weights(response, cells[len(cells) // 2 :])
