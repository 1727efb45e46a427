"""The ring of totals behind backward from winners."""

import itertools

import numpy as np
import pytest

from poolcli import Pool, PoolError
from poolcli.core import pieces
from poolcli.opencl.families import scatter
from poolcli.opencl.problem import Problem, Role, Winners
from poolcli.reference.backend import Reference
from poolcli.request.resolve import resolve
from tests.support.agreement import assert_agrees, run
from tests.support.randomness import pick, random_case


def taps_of(axis, window):
    if axis.adaptive:
        return range(window * axis.size // axis.out, -(-(window + 1) * axis.size // axis.out))
    return [window * axis.stride - axis.lo + tap * axis.dilation for tap in range(axis.kernel)]


def distances_from_anchors(plan, piece):
    """Of each window's first and last cell, in the first plane of a piece."""
    cells, windows = ((*map(len, box[1:]), plan.channels) for box in (piece.cells, piece.windows))
    held = [
        [[tap - part.start for tap in taps_of(axis, window) if tap in part] for window in over]
        for axis, part, over in zip(plan.volume, piece.cells[1:], piece.windows[1:], strict=True)
    ]
    for number, taps in enumerate(itertools.product(*held, [[channel] for channel in range(plan.channels)])):
        for end in (0, -1) if all(taps) else ():
            yield np.ravel_multi_index([each[end] for each in taps], cells) - number * np.prod(cells) / np.prod(windows)


def test_no_tap_lies_beyond_the_reach_of_its_window(rng):
    tried = 0
    while tried < 300:
        op, shape = random_case(rng, ["max"])
        plan = resolve(op, shape)
        budget = pieces.Budget(pick(rng, (2**30, np.prod(shape) // 3 + 9)))
        piece = pick(rng, list(itertools.islice(pieces.split(plan, budget, backward=True), 20)))
        problem = Problem(plan, piece)
        if 0 < problem.window_count < 300 * problem.planes:
            behind, ahead = scatter.reach(problem)
            assert all(-behind <= distance <= ahead for distance in distances_from_anchors(plan, piece)), (op, shape)
            tried += 1


WAYS = {  # with 1,024 private totals
    "ring": ((7, 33, 21), {"kernel": 3, "stride": 2, "padding": 1}),
    "segments": ((2, 50, 70), {"global_pool": True}),
    "scratch": ((1, 30, 150), {"kernel": [9, 2], "stride": 1, "padding": [4, 0]}),
    "in place": ((5, 31, 23), {"kernel": 5, "stride": 3, "padding": 1}),
}


def way_of(launch):
    if launch.defines["IN_PLACE"]:
        return "in place"
    if launch.scratch_bytes:
        return "scratch"
    return "segments" if launch.defines["LONGEST"] == launch.defines["RING"] else "ring"


@pytest.mark.oclgrind
@pytest.mark.parametrize("way", WAYS)
def test_each_way_of_holding_totals_routes_every_window_and_checks_it(kernels, rng, monkeypatch, way):
    monkeypatch.setattr(scatter, "PRIVATE_BYTES", 4096)
    shape, options = WAYS[way]
    backend = kernels("cpu", units=2, cache_bytes=0 if way in ("ring", "segments") else 2**25)
    op = Pool("max", dialect="torch", rules={"index": "sample"}, **options)
    x, plan = rng.integers(0, 9, shape).astype(np.float32), resolve(op, shape)
    launch = backend.launch_for(Role.ROUTE, Problem(plan, pieces.whole(plan), Winners.INDICES), backend.runtime.limits)
    assert way_of(launch) == way
    assert_agrees(backend, "routed", op, x, rng)
    y, indices = run(Reference(), "indices", op, x)
    for window, wrong in [(0, x.size - 1), (y.size // 2, 2**32 + indices.flat[y.size // 2]), (-1, 0), (-1, -2)]:
        spoilt = indices.copy()
        spoilt.flat[window] = wrong
        with pytest.raises(PoolError, match="window"):
            run(backend, "routed", op, x, y, spoilt)


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("kernel", "shape", "options"),
    [
        ("cpu_rows_route", (3, 5, 37), {"kernel": 2}),
        ("cpu_rows_route", (2, 4, 13, 3), {"kernel": 2, "ceil_mode": True, "layout": "nhwc"}),
        ("cpu_channels_route", (1, 4, 3, 19), {"kernel": 2, "stride": 1, "padding": 1, "layout": "nhwc"}),
    ],
)
def test_cells_that_look_for_their_winners_check_every_index(kernels, rng, kernel, shape, options):
    backend, op, x = kernels("cpu"), Pool("max", dialect="torch", **options), rng.standard_normal(shape, np.float32)
    y, indices = run(Reference(), "indices", op, x)
    last = indices.max()
    for window in range(0, y.size, 1 if "Oclgrind" not in backend.name else 17):
        spoilt, own = indices.copy(), indices.flat[window]
        spoilt.flat[window] = pick(rng, (2**32 + own, -2, x.size, own + last + 9))
        with pytest.raises(PoolError, match="window"):
            run(backend, "routed", op, x, y, spoilt)
    indices.flat[::3] = -1
    np.testing.assert_array_equal(*(run(each, "routed", op, x, y, indices) for each in (backend, Reference())))
    assert backend.kernels_run == [kernel]


@pytest.mark.slow
def test_sums_keep_their_bits_however_many_cores_share_the_work(kernels, rng):
    x, op = rng.standard_normal((40, 31, 29), np.float32), Pool("max", 5, 1, 2, dialect="torch")
    indices = run(Reference(), "indices", op, x)[1]
    np.testing.assert_array_equal(*(run(kernels("cpu", units=units), "routed", op, x, x, indices) for units in (1, 7)))
