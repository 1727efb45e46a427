"""When a job gets a kernel built for its shape."""

import itertools
import math
import os
import pickle
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from poolcli import Pool
from poolcli.core import dtypes
from poolcli.opencl import choice, tiers
from poolcli.opencl.backend import OpenCLBackend
from poolcli.opencl.families import orders
from poolcli.opencl.selection import open_device
from poolcli.reference.backend import Reference
from poolcli.request.resolve import resolve
from tests.opencl.sampling import ROUNDS, slow
from tests.support.agreement import assert_agrees, run
from tests.support.randomness import FLOATS, pick, random_case, random_tensor
from tests.support.routines import Repeating

STEM = Pool("max", 3, 2, 1)


@pytest.fixture
def fresh():
    """Backends as in new processes. They note the source of each program that they ask for."""
    runtime = open_device("cpu").runtime

    def backend(**settings):
        made = OpenCLBackend(runtime, **settings)
        made.sources, choose = set(), made._choose
        made._choose = lambda *task: (chosen := choose(*task)) and (made.sources.add(chosen[1]) or chosen)
        return made

    return backend


@pytest.fixture
def clock(monkeypatch):
    """Each run seems to take 0.3 of a build."""
    monkeypatch.setattr(
        tiers, "time", SimpleNamespace(perf_counter=itertools.count(0, 0.3 * choice.BUILD_SECONDS).__next__)
    )


def test_one_build_serves_every_size_window_and_layout(fresh, rng):
    backend = fresh()
    for _ in range(60):
        op, shape = random_case(rng, ["max", "min", "avg", "sum", "lp"])
        assert_agrees(Repeating(backend, False), "forward", op, random_tensor(rng, shape, "float32"), rng)
    assert len(backend.sources) == 1


def test_a_job_is_built_for_once_its_time_has_paid_for_that(fresh, rng, clock):
    backend, x = fresh(), rng.standard_normal((2, 3, 40, 40), np.float32)
    kernels = [assert_agrees(backend, "forward", STEM, x, rng) or backend.kernels_run[0] for _ in range(6)]
    assert kernels == ["cpu_any_forward"] * 5 + ["cpu_rows_forward"]


def test_so_is_a_routine(fresh, rng, clock):
    backend, x = fresh(), rng.standard_normal((2, 3, 40, 40), np.float32)
    routine, kernels, y = backend.routine(resolve(STEM, x.shape), False, False), [], np.empty((2, 3, 20, 20), "f4")
    for _ in range(7):
        y.fill(0)
        assert routine((x, y)) and np.array_equal(y, run(Reference(), "forward", STEM, x)[0])
        kernels += backend.kernels_run
    assert kernels == ["cpu_any_forward"] * 5 + ["cpu_rows_forward"] * 2


def test_a_gpu_keeps_a_sum_in_one_tier():
    on_gpu, average = choice.Chooser("auto", is_cpu=False), Pool("avg", 3)
    assert on_gpu.seconds_until_built(resolve(average, (8, 8)), False) == math.inf
    assert on_gpu.seconds_until_built(resolve(average, (800, 800)), False) == 0
    assert on_gpu.seconds_until_built(resolve(STEM, (800, 800)), False) == choice.BUILD_SECONDS


# The kernel that the job gets, its layout and window, and the task.
SUMS = [
    ("cpu_rows_forward", "channels-first", "small", "forward"),
    ("cpu_scatter", None, "small", "routed"),
    ("cpu_runs_forward", "channels-first", "global", "forward"),
    ("cpu_channels_backward", "channels-last", "small", "backward"),
    slow("cpu_planes_forward", "channels-first", None, "forward"),
    slow("cpu_channels_route", "channels-last", "small", "routed"),
    slow("cpu_rows_route", "channels-first", "small", "routed"),
    slow("cpu_rows_forward", None, "wide", "forward"),
    slow("cpu_runs_forward", "channels-first", "adaptive", "forward"),
    slow("cpu_channels_forward", "channels-last", None, "forward"),
    slow("cpu_channels_forward", "channels-last", "global", "forward"),
    slow("cpu_channels_ring", "channels-last", "wide", "forward"),
    slow("cpu_adaptive_forward", "channels-first", "adaptive", "forward"),
    slow("cpu_any_forward", None, "vast", "forward"),
    slow("cpu_rows_backward", None, "small", "backward"),
    slow("cpu_rows_backward", None, "wide", "backward"),
    slow("cpu_runs_backward", "channels-first", "adaptive", "backward"),
    slow("cpu_scatter", None, "wide", "backward"),
    slow("cpu_sweeps_forward", None, "vast", "forward"),
    slow("cpu_sweeps_backward", None, "vast", "backward"),
]


def assert_same_bits(backend, task, op, x, rng):
    dy = rng.standard_normal(resolve(op, x.shape, x.dtype).output_shape).astype(x.dtype)
    indices = run(Reference(), "indices", op, x)[1] if task == "routed" else None
    first, later = (run(Repeating(backend, is_late), task, op, x, dy, indices)[0] for is_late in (False, True))
    assert first.tobytes() == later.tobytes(), f"{op} on {x.shape} {x.dtype.name}"


@pytest.mark.parametrize(("kernel", "layout", "window", "task"), SUMS)
def test_a_sum_keeps_its_bits_when_it_gets_its_own_kernel(kernels, rng, monkeypatch, kernel, layout, window, task):
    if "sweeps" in kernel:
        monkeypatch.setattr(orders, "_LEAST_SWEPT", 0)
    backend, runs = kernels("auto"), 0
    kinds = {"forward": ("avg", "sum", "lp"), "routed": ("max", "min")}.get(task, ("avg", "sum", "max", "lp"))
    for _ in range(1000 * ROUNDS):
        op, shape = random_case(rng, kinds, layout, window, **({"ties": "first"} if task == "routed" else {}))
        if kernel == "cpu_planes_forward":
            shape = (17, *shape[-op.dims :])
        dtype = dtypes.named(pick(rng, FLOATS))
        plan, backward = resolve(op, shape, dtype), task != "forward"
        backend.routine(plan, backward, task == "routed", specialised=True)
        if kernel in backend.kernels_run and (plan.overlaps or not backward):
            x = random_tensor(rng, shape, dtype.name) if plan.selects else rng.standard_normal(shape).astype(dtype)
            assert_same_bits(backend, task, op, x, rng)
            if (runs := runs + 1) == ROUNDS:
                return
    pytest.fail(f"{kernel} ran {runs} times")


@pytest.mark.parametrize(
    ("task", "op", "shape"),
    [
        ("forward", Pool("avg", global_pool=True, layout="nhwc"), (1, 67, 67, 130)),  # Cores share the window.
        slow("forward", Pool("avg", global_pool=True), (1, 2, 301, 303)),
        slow("forward", Pool("avg", global_pool=True, layout="nhwc"), (2, 101, 103, 3)),
        slow("forward", Pool("avg", output_size=2), (3, 45, 47)),  # compensated, with short rows
        slow("forward", Pool("avg", [70, 5], 1, [30, 2]), (2, 80, 37)),
        slow("forward", Pool("avg", 17, 1, 8, dims=3), (1, 2, 6, 6, 6)),  # many rows, of which few are real
        slow("backward", Pool("avg", 7, 2, layout="nhwc", dialect="torch"), (8, 8, 8, 64)),  # one window: no overlap
    ],
)
def test_a_large_window_keeps_its_bits(kernels, rng, task, op, shape):
    x = rng.standard_normal(shape, np.float32)
    assert_same_bits(kernels("auto"), task, op, x, rng)
    assert_agrees(kernels("auto"), task, op, x, rng)


def test_one_build_serves_wide_windows_on_every_shape(fresh):
    backend = fresh(once=True)
    for size, kernel in ((700, 101), (801, 90)):
        y = run(backend, "forward", Pool("sum", kernel, 1), np.ones((size, size), np.float32))[0]
        assert (y == kernel**2).all() and backend.kernels_run == ["cpu_sweeps_forward"]
    assert len(backend.sources) == 1


def test_a_plan_from_another_process_finds_its_cached_kernels():
    code = "import pickle, sys, poolcli, poolcli.request.resolve as r; "
    code += "p = r.resolve(poolcli.Pool(kernel=2), (4, 4)); hash(p); "
    env = {**os.environ, "PYTHONHASHSEED": "1"}
    sent = subprocess.check_output([sys.executable, "-c", code + "pickle.dump(p, sys.stdout.buffer)"], env=env)
    assert pickle.loads(sent) in {resolve(Pool("max", 2), (4, 4))}
