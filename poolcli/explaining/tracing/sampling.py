"""Picks the values that strides are solved from, and says which elements each is made of."""

import itertools
import math

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array
from poolcli.core.plan import Plan
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.tracing import sources
from poolcli.explaining.tracing.addresses import Samples
from poolcli.explaining.tracing.excerpt import Excerpt, spread

_ALL_UP_TO = 1024  # elements; of a larger tensor a grid is taken
_MAX_TAPS = 2**21  # of all samples together
_CELLS_OF_DX = 192


def pooled_axes(plan: Plan) -> list[int]:
    return list(range(len(plan.leading), len(plan.leading) + len(plan.axes)))


def with_ones(coordinates: Array) -> Array:
    """The features of an address: a 1 for the offset, then the coordinates."""
    return np.concatenate([np.ones_like(coordinates[..., :1]), coordinates], axis=-1)


def winner_terms(excerpt: Excerpt) -> Array:
    return with_ones(excerpt.winner_positions)


def of_input(evidence: Evidence, excerpt: Excerpt) -> Samples | None:
    """Outputs, as what their windows read from x."""
    plan, marks = evidence.plan, evidence.marks("y")
    positions, x = _positions(plan, marks), dtypes.numbers(evidence.judge.x.whole()).reshape(-1)
    values = dtypes.numbers(evidence.judge.results["y"].array[tuple(positions.T)])
    windows = np.pad(positions[:, pooled_axes(plan)], [(0, 0), (3 - len(plan.axes), 0)])
    ranges = [
        np.array([(r.start, len(r), r.step) for r in along])[at]
        for along, at in zip(excerpt.ranges, windows.T, strict=True)
    ]
    usable = np.isfinite(values) & np.all([each[:, 1] > 0 for each in ranges], axis=0)
    is_wrong = marks[tuple(positions.T)]
    if not (usable & is_wrong).any() or len(positions) * plan.taps > _MAX_TAPS:
        return None
    if plan.selects and not _occur(spread(values[is_wrong], 8), x):
        return None
    # A window's taps are numbered on each axis, and those past its end repeat its last.
    ranks = np.indices([each[:, 1].max() for each in ranges]).reshape(3, -1)
    along = list(zip(ranges, ranks, strict=True))
    exists = np.all([rank < each[:, 1:2] for each, rank in along], axis=0)[usable]
    cells = [each[:, :1] + np.minimum(rank, each[:, 1:2] - 1) * each[:, 2:] for each, rank in along]
    taps = np.repeat(positions[:, None], ranks.shape[1], axis=1)
    taps[:, :, pooled_axes(plan)] = np.stack(cells[3 - len(plan.axes) :], axis=-1)
    values = values[usable]
    divisors = excerpt.divisors[tuple(windows[usable].T)]
    summation = sources.summation_of(excerpt)

    def gives(number: int, read: Array) -> Array:
        if plan.selects:
            found = np.clip(read.max(axis=1) if plan.kind == "max" else read.min(axis=1), *plan.bounds)
        else:
            found = summation.result(summation.terms(read) @ exists[number], divisors[number])
        return np.asarray(np.abs(found - float(values[number])) <= summation.tolerance)

    return Samples(x, plan.input_shape, taps[usable], gives, values, is_wrong[usable])


def of_dy(excerpt: Excerpt) -> Samples | None:
    """Cells of dx, as what their windows read from dy."""
    dy, plan = excerpt.judge.gradient.dy, excerpt.plan
    if dy is None or plan.kind == "lp" or excerpt.actual[excerpt.expected == 0].any():
        return None
    cells = spread(np.argwhere((excerpt.actual != 0) & np.isfinite(excerpt.actual)), _CELLS_OF_DX).tolist()
    senders = {
        tuple(at): windows for at in cells if (windows := sources.sending_windows(excerpt, at[0], tuple(at[1:])))
    }
    if not senders:
        return None
    most = max(map(len, senders.values()))
    taps = [[excerpt.position(*windows[min(n, len(windows) - 1)]) for n in range(most)] for windows in senders.values()]
    weights = [np.array([1 / excerpt.divisors[window] for _, window in windows]) for windows in senders.values()]
    places, tolerance = tuple(np.transpose(list(senders))), sources.summation_of(excerpt).tolerance
    values = excerpt.actual[places]

    def gives(number: int, read: Array) -> Array:
        found = read[:, : len(weights[number])].astype(np.float64) @ weights[number]
        return np.asarray(np.abs(found - values[number]) <= tolerance + 4 * plan.element.roundoff * np.abs(found))

    return Samples(
        dtypes.numbers(dy.whole()).reshape(-1), dy.shape, np.array(taps), gives, values, excerpt.wrong[places]
    )


def of_result(evidence: Evidence, excerpt: Excerpt, buffer: Array, values: Array) -> Samples:
    """Elements of one flat result, as copies of those in another."""
    marks, tolerance = evidence.marks(excerpt.name), sources.summation_of(excerpt).tolerance
    positions = _positions(evidence.plan, marks)
    chosen = values.reshape(marks.shape)[tuple(positions.T)].astype(np.float64)
    is_wrong = marks[tuple(positions.T)] & (chosen != 0)

    def gives(number: int, read: Array) -> Array:
        return np.asarray(np.abs(read[:, 0] - chosen[number]) <= tolerance)

    return Samples(buffer, marks.shape, positions[:, None], gives, chosen, is_wrong)


def holds_right_values(evidence: Evidence, excerpt: Excerpt) -> bool:
    """Whether the wrong elements may be right ones from elsewhere. It spares a pass over the whole tensor."""
    samples = evidence.samples(excerpt.name)
    assert samples is not None
    theirs = dtypes.numbers(evidence.judge.results[excerpt.name].array)
    tolerance = sources.summation_of(excerpt).tolerance
    lost = spread(samples.expected[np.isfinite(samples.expected)], 6).astype(theirs.dtype)
    if any(((theirs >= value - tolerance) & (theirs <= value + tolerance)).any() for value in lost.tolist()):
        return True
    return any((np.abs(excerpt.expected - value) <= tolerance).any() for value in spread(samples.actual, 16).tolist())


def _occur(values: Array, x: Array) -> bool:
    return any((x == value).any() for value in values)


def _positions(plan: Plan, marks: Array) -> Array:
    """All of a small tensor's; else a grid that has the ends of each axis and of its wrong elements."""
    if marks.size <= _ALL_UP_TO:
        return np.argwhere(np.ones(marks.shape, bool))
    along, in_a_plane = [], math.ceil(9 ** (1 / len(plan.axes)))
    for axis, size in enumerate(marks.shape):
        count = in_a_plane if axis in pooled_axes(plan) else 2
        wrong = np.flatnonzero(np.moveaxis(marks, axis, 0).any(axis=tuple(range(1, marks.ndim))))
        along.append(sorted({*range(min(size, 2)), *spread(np.arange(size), count), *spread(wrong, count)}))
    return np.array(list(itertools.product(*along)))
