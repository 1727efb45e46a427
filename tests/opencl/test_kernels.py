"""Every kernel against the reference. `make oclgrind` runs the tuned ones under the race detector."""

import math
from itertools import islice

import numpy as np
import pytest

from poolcli import Pool
from poolcli.compute.engine import Job
from poolcli.core.options import options_of
from poolcli.core.pieces import Budget, split, whole
from poolcli.core.rules import CHOICES
from poolcli.opencl import choice
from poolcli.opencl.families import orders
from poolcli.opencl.problem import Problem, Role, Winners
from poolcli.reference.backend import Reference
from poolcli.request.resolve import resolve
from poolcli.tensors.blocks import ArraySink, Source
from tests.opencl.sampling import GENERAL_ROUNDS, ROUNDS, chequered, slow
from tests.support import agreement
from tests.support.agreement import assert_agrees, run
from tests.support.randomness import FLOATS, INTEGERS, pick, random_case, random_tensor
from tests.support.routines import PLACES, Repeating, place_steps

EXTREMES, SUMS, ALL = ("max", "min"), ("avg", "sum"), ("max", "min", "avg", "sum", "lp")
FIRST, LAST = "channels-first", "channels-last"

FORWARD_TASKS = [("forward", ALL), ("indices", EXTREMES)]

# The kernel that must run, its family, and the layout and window that get it chosen; then the task, kinds and ties.
VARIANTS = [
    *chequered(
        [
            ("cpu_rows_forward", "cpu", FIRST, "small"),
            ("cpu_rows_forward", "cpu", FIRST, "wide"),
            ("cpu_rows_forward", "cpu", LAST, "small"),
            ("cpu_runs_forward", "cpu", FIRST, None),
            ("cpu_runs_forward", "cpu", LAST, "global"),
            ("cpu_channels_forward", "cpu", LAST, None),
            ("cpu_channels_ring", "cpu", LAST, "wide"),
            ("cpu_adaptive_forward", "cpu", FIRST, "adaptive"),
            ("cpu_sweeps_forward", "cpu", None, "vast"),
            ("gpu_patches", "gpu", None, "small"),
            ("gpu_teams", "gpu", None, None),
            ("general_forward", "gpu", None, "adaptive"),
        ],
        [(task, kinds, None) for task, kinds in FORWARD_TASKS],
    ),
    *chequered(
        [
            ("cpu_rows_backward", "cpu", FIRST, None),
            ("cpu_rows_backward", "cpu", FIRST, "wide"),
            ("cpu_rows_backward", "cpu", LAST, "small"),
            ("cpu_runs_backward", "cpu", FIRST, None),
            ("cpu_channels_backward", "cpu", LAST, None),
            ("cpu_sweeps_backward", "cpu", None, "vast"),
        ],
        [("backward", SUMS, "all"), ("backward", EXTREMES, "all"), ("backward", ("lp", *EXTREMES), "split")],
    ),
    *chequered(
        [("gpu_blocks_backward", "gpu", None, None)], [("backward", EXTREMES, "all"), ("backward", SUMS, "all")]
    ),
    *chequered(
        [
            (kernel, family, layout, None)
            for kernel, family in [("cpu_scatter", "cpu"), ("gpu_blocks_route", "gpu")]
            for layout in (FIRST, LAST)
        ],
        [("backward", EXTREMES, "last"), ("routed", EXTREMES, "first")],
    ),
    *chequered(
        [
            ("cpu_rows_route", "cpu", FIRST, "small"),
            ("cpu_channels_route", "cpu", LAST, "small"),
            ("cpu_rows_route", "cpu", LAST, "small"),
        ],
        [("routed", EXTREMES, "first"), ("backward", EXTREMES, "last")],
    ),
    ("cpu_planes_forward", "cpu", FIRST, "small", "forward", ALL, None),
    slow("cpu_planes_forward", "cpu", FIRST, "wide", "forward", ALL, None),
    slow("cpu_planes_forward", "cpu", FIRST, "adaptive", "forward", ALL, None),
    slow("general_backward", "gpu", None, None, "backward", ("lp", "max"), "split"),
    slow("general_mask", "cpu", None, None, "mask", EXTREMES, None),
]


def random_dtype(rng, op, task):
    takes_integers = op.kind in EXTREMES and task in ("forward", "indices")
    return pick(rng, INTEGERS if takes_integers and rng.random() < 0.3 else FLOATS)


@pytest.mark.parametrize(("kernel", "family", "layout", "window", "task", "kinds", "ties"), VARIANTS)
@pytest.mark.oclgrind
def test_tuned_kernel_agrees_with_the_reference(
    kernels, rng, monkeypatch, kernel, family, layout, window, task, kinds, ties
):
    if "sweeps" in kernel:
        monkeypatch.setattr(orders, "_LEAST_SWEPT", 0)
    monkeypatch.setattr(orders, "_PIXEL_RUNS_FROM", 12)
    rules = {"ties": ties} if ties else {}
    if task == "mask":
        rules["mask"] = "tally"
    runs = 0
    for _ in range(1000 * ROUNDS):
        op, shape = random_case(rng, kinds, layout, window, **rules)
        if kernel == "cpu_planes_forward":
            shape = (pick(rng, (16, 21, 53)), *shape[-op.dims :])
        x = random_tensor(rng, shape, random_dtype(rng, op, task))
        # With no cache, stores are non-temporal.
        backend = kernels(family, cache_bytes=pick(rng, (0, 2**25)), vector_bytes=pick(rng, (32, 64)))
        if chooses(kernel, op, x, backend, task):
            place_steps(monkeypatch, pick(rng, list(PLACES)))
            pieces = pick(rng, (None, None, few_pieces(op, x, task)))
            assert_agrees(Repeating(backend) if pieces is None else backend, task, op, x, rng, piece_elements=pieces)
            runs += kernel in backend.kernels_run
        if runs == ROUNDS:
            return
    pytest.fail(f"{kernel} ran {runs} times")


def few_pieces(op, x, task):
    """A budget that cuts the job up, though not so finely that the pieces' builds add up."""
    plan, elements = resolve(op, x.shape, x.dtype), x.size
    while list(islice(split(plan, Budget(elements, per_window=3), task not in ("forward", "indices")), 12, 13)):
        elements += elements // 2 + 1
    return elements


def chooses(kernel, op, x, backend, task):
    """Spares the build of cases that would go to another kernel."""
    plan = resolve(op, x.shape, x.dtype)
    problem = Problem(plan, whole(plan), Winners.INDICES if task == "indices" else Winners.NONE)
    launches = [backend.launch_for(role, problem, backend.runtime.limits) for role in Role]
    return kernel in [launch.kernel for launch in launches if launch]


@pytest.mark.parametrize("task", ["forward", "indices", "backward", "routed", "mask"])
@pytest.mark.oclgrind
def test_general_kernels_agree_with_the_reference_whole_and_in_pieces(kernels, rng, task):
    backend = kernels("general")
    for _ in range(GENERAL_ROUNDS):
        draw = {"ties": pick(rng, ("first", "last"))} if task == "routed" else {}
        op, shape = random_case(rng, EXTREMES if task in ("indices", "routed") else ALL, **draw)
        x = random_tensor(rng, shape, random_dtype(rng, op, task))
        assert_agrees(backend, task, op, x, rng, piece_elements=pick(rng, (None, x.size, x.size // 7 + 20)))


@pytest.mark.parametrize("task", ["forward", "indices", "backward", "routed"])
@pytest.mark.parametrize(("vector_bytes", "dtype"), [(64, "float32"), slow(64, None), slow(32, "float32")])
@pytest.mark.oclgrind
def test_kernels_for_any_shape_agree_with_the_reference(kernels, rng, monkeypatch, task, vector_bytes, dtype):
    monkeypatch.setattr(choice, "BUILD_SECONDS", math.inf)
    backend = kernels("auto", vector_bytes=vector_bytes, units=3)
    for _ in range(2 * GENERAL_ROUNDS):
        draw = {"ties": pick(rng, ("first", "last"))} if task == "routed" else {}
        op, shape = random_case(rng, EXTREMES if task in ("indices", "routed") else ALL, **draw)
        if op.layout == FIRST and math.prod(shape[-op.dims :]) < 200 and rng.random() < 0.3:
            shape = (pick(rng, (13, 50)), *shape[-op.dims :])  # Several planes go together.
        x = random_tensor(rng, shape, dtype or random_dtype(rng, op, task))
        place_steps(monkeypatch, pick(rng, list(PLACES)))
        pieces = pick(rng, (None, None, x.size, x.size // 7 + 20))
        assert_agrees(backend if pieces else Repeating(backend, False), task, op, x, rng, piece_elements=pieces)
        assert {kernel for kernel in backend.kernels_run if "cpu_any" not in kernel} <= {"general_special_cells"}


@pytest.mark.oclgrind
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    ("shape", "layout"), [((1, 9, 3, 700), FIRST), ((5, 3, 40, 35), LAST), ((50, 1, 1, 1700), FIRST)]
)
def test_long_rows_of_many_planes_are_divided_by_columns(kernels, rng, monkeypatch, place, shape, layout):
    place_steps(monkeypatch, place)
    backend = Repeating(kernels("auto", vector_bytes=64, units=3), False)
    op = Pool("max", (min(2, shape[-2]), 3), (1, 2), layout=layout)
    assert_agrees(backend, "indices", op, random_tensor(rng, shape, "float32"), rng)
    assert backend.kernels_run == ["cpu_any_forward"]


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("task", "kind", "ties"),
    [("indices", "max", "last"), slow("forward", "avg", "all"), slow("backward", "max", "split")],
)
def test_sweeps_for_any_shape_agree_with_the_reference(kernels, rng, monkeypatch, task, kind, ties):
    monkeypatch.setattr(orders, "_LEAST_SWEPT", 0)
    backend, kernels_run = kernels("auto"), set()
    for _ in range(12):
        op, shape = random_case(rng, [kind], LAST, "vast", dims=2)
        op = Pool(**options_of(op) | {"rules": {"ties": ties}, "dilation": 1})
        assert_agrees(backend, task, op, random_tensor(rng, shape, "float32"), rng)
        kernels_run.update(backend.kernels_run)
    assert any("sweeps" in kernel for kernel in kernels_run)


@pytest.mark.parametrize(
    ("family", "options"),
    chequered(
        [("cpu",), ("gpu",)], [({"kernel": [2, 1], "dilation": [1, 2**31 - 1]},), ({"kernel": 2, "stride": 2**31 - 1},)]
    ),
)
@pytest.mark.oclgrind
def test_steps_at_the_limit_agree_with_the_reference(kernels, rng, family, options):
    x, op = rng.standard_normal((1, 6, 6), np.float32), Pool("avg", count_include_pad=False, **options)
    for task in ("forward", "backward"):
        assert_agrees(kernels(family), task, op, x, rng)


def test_a_piece_of_nothing_but_padding_still_counts_it(kernels):
    op = Pool("avg", [1], 3, [(0, 4)], rules={"divisor": "padded", "empty": "nan"})
    (y,) = run(kernels("general"), "forward", op, np.ones(11, np.float32), piece_elements=4)
    assert y.tolist() == [1, 1, 1, 1, 0]


# Large enough for several tiles across, down and deep, which small random shapes never have.
TILED = [
    ((1, 1, 40, 4200), {"kernel": 3, "stride": 2, "padding": 1}),
    ((2, 90_000), {"kernel": [4], "stride": 3, "padding": 2, "ceil_mode": True}),
    ((1, 1, 9, 100, 90), {"kernel": 3, "stride": [2, 1, 1], "padding": 1}),
    ((1, 1, 70, 2100), {"kernel": [6, 3], "stride": 1, "padding": [2, 1]}),
    ((1, 1, 300, 2500), {"output_size": [7, 11]}),
    ((1, 6, 900, 100), {"kernel": 3, "stride": 2, "padding": 1, "layout": LAST}),
    ((7, 41, 4, 5), {"kernel": 3, "stride": 1, "padding": 1, "rules": {"index": "tensor"}}),
    ((1, 40, 90, 70), {"kernel": [37, 2], "stride": 1, "padding": [18, 0], "layout": LAST}),
    ((1, 30, 900, 3), {"kernel": 3, "stride": 2, "padding": 1, "layout": LAST}),
    ((2, 3, 5000), {"kernel": [2, 150], "stride": [1, 2], "padding": [1, 70]}),
]


@pytest.mark.parametrize(
    ("shape", "options", "task", "dialect"), chequered(TILED, [("backward", "etl"), ("routed", "torch")])
)
def test_cpu_tiles_join_without_seams(kernels, rng, shape, options, task, dialect):
    x = rng.integers(-9, 9, shape).astype(np.float32)
    for family in ("cpu", "auto"):
        assert_agrees(kernels(family), task, Pool("max", dialect=dialect, **options), x, rng)


@pytest.mark.parametrize("kind", ["max", slow("avg")])
@pytest.mark.oclgrind
def test_an_unrolled_plane_agrees_with_the_reference(kernels, rng, kind):
    x = rng.integers(-30, 9, (5, 12, 13)).astype(np.float32)
    x[3, 7, 2] = np.nan
    op, backend = Pool(kind, [5, 2], [2, 1], 1, rules={"nan": "propagate"}), kernels("cpu", units=1, vector_bytes=64)
    plan = resolve(op, x.shape)
    launch = backend.launch_for(Role.FORWARD, Problem(plan, whole(plan), Winners.NONE), backend.runtime.limits)
    assert launch.defines["SMALL_PLANE"]
    assert_agrees(backend, "forward", op, x, rng)


@pytest.mark.parametrize(
    ("nan", "task"), chequered([("skip",), ("propagate",), ("first",)], [("forward",), ("indices",)])
)
@pytest.mark.oclgrind
def test_doubled_windows_agree_with_the_reference_with_and_without_nan(kernels, rng, task, nan):
    x = rng.integers(-30, 9, (3, 19, 37)).astype(np.float32)
    x[1, rng.integers(19, size=3), rng.integers(37, size=3)] = np.nan
    op = Pool(
        pick(rng, EXTREMES), rng.integers(7, 20, 2), 1, "same", rules={"nan": nan, "ties": pick(rng, ("first", "last"))}
    )
    assert_agrees(kernels("cpu"), task, op, x, rng)


@pytest.mark.parametrize(("family", "task", "kinds"), chequered([("cpu",), ("gpu",)], FORWARD_TASKS))
@pytest.mark.oclgrind
def test_a_few_long_windows_reduced_in_parts_agree_with_the_reference(kernels, rng, family, task, kinds):
    backend = kernels(family)
    for _ in range(ROUNDS):
        op, _ = random_case(rng, kinds, FIRST, "global")
        x = random_tensor(rng, (2, *[1] * (op.dims - 1), rng.integers(8200, 9000)), random_dtype(rng, op, task))
        assert_agrees(backend, task, op, x, rng)
        assert backend.kernels_run[-1] == "general_merge"


@pytest.mark.parametrize(
    ("task", "kind", "dtype"),
    [("forward", "avg", "float32"), slow("indices", "max", "float16"), slow("forward", "min", "uint8")],
)
@pytest.mark.oclgrind
def test_cores_share_one_long_window_of_many_channels(kernels, rng, monkeypatch, task, kind, dtype):
    monkeypatch.setattr(orders, "_LEAST_SHARED", 0)
    backend, op = kernels("cpu", units=2), Pool(kind, global_pool=True, layout=LAST, dialect="torch")
    assert_agrees(backend, task, op, random_tensor(rng, (1, 17, 19, 21), dtype), rng)
    assert backend.kernels_run == ["cpu_channels_forward", "general_merge"]


@pytest.mark.slow
@pytest.mark.oclgrind
def test_ties_are_counted_across_the_parts_of_a_window(kernels, rng):
    backend, op = kernels("cpu"), Pool("max", global_pool=True, dims=1, layout=LAST, rules={"ties": "split"})
    assert_agrees(backend, "backward", op, rng.integers(0, 3, (1, 2085, 2)).astype(np.float32), rng)
    assert "general_merge" in backend.kernels_run


@pytest.mark.oclgrind
@pytest.mark.parametrize(("index", "layout"), chequered([(index,) for index in CHOICES["index"]], [(FIRST,), (LAST,)]))
@pytest.mark.parametrize("family", ["cpu", slow("gpu")])
def test_unpooling_agrees_with_the_reference_wherever_indices_point(kernels, rng, index, layout, family):
    op, shape = Pool("max", 2, 2, layout=layout, rules={"index": index}), (2, 4, 6, 4)
    plan = resolve(op, shape)
    y, indices = rng.random(plan.output_shape, np.float32), rng.integers(-1, plan.index_range, plan.output_shape)
    results = [ArraySink.new(shape, y.dtype) for _ in range(2)]
    for backend, result in zip((kernels(family), Reference()), results, strict=True):
        Job(plan, backend).unpool(Source.of(y, "y"), Source.of(indices, "indices"), result)
    np.testing.assert_array_equal(*(result.array for result in results))


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("task", "dtype", "shape", "layout"),
    [
        ("indices", "float16", (3, 37, 43), FIRST),
        slow("backward", "float64", (3, 23, 21), FIRST),
        ("forward", "float32", (9, 7, 32), LAST),
    ],
)
def test_nontemporal_stores_reach_memory_of_any_alignment(kernels, rng, monkeypatch, task, dtype, shape, layout):
    backend, op = kernels("cpu", cache_bytes=0), Pool("max", 3, 1, 1, layout=layout, dialect="torch")
    for guard in range(256, 256 + 64, 8):
        monkeypatch.setattr(agreement, "GUARD", guard)
        assert_agrees(backend, task, op, random_tensor(rng, shape, dtype), rng)
