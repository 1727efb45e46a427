"""When a job gets a kernel built for its shape."""

import math
import os
import pickle
import subprocess
import sys

import numpy as np
import pytest

from poolcli import Pool
from poolcli.core import dtypes
from poolcli.core.options import options_of
from poolcli.opencl import choice
from poolcli.opencl.backend import OpenCLBackend
from poolcli.opencl.device import runtime as runtimes
from poolcli.opencl.selection import open_device
from poolcli.reference.backend import Reference
from poolcli.request.resolve import resolve
from tests.opencl.sampling import ROUNDS, slow
from tests.support.agreement import assert_agrees, run
from tests.support.randomness import FLOATS, pick, random_case, random_tensor
from tests.support.routines import Repeating

STEM = Pool("max", 3, 2, 1)


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Backends as in new processes, on a machine that has no record of any build."""
    monkeypatch.setattr(runtimes, "folder", lambda: tmp_path)
    device = open_device("cpu").runtime.device
    return lambda **settings: OpenCLBackend(runtimes.Runtime(device), **settings)


def kernels_of(backend, op, x, rng, calls):
    return [assert_agrees(backend, "forward", op, x, rng) or backend.kernels_run[0] for _ in range(calls)]


def test_a_job_is_built_for_when_it_repeats_and_later_processes_find_that(fresh, rng):
    x = rng.standard_normal((4, 16, 112, 112), np.float32)
    assert kernels_of(fresh(once=True), STEM, x, rng, 1) == ["general_forward"]
    assert kernels_of(fresh(), STEM, x, rng, 2) == ["general_forward", "cpu_rows_forward"]
    assert kernels_of(fresh(once=True), STEM, x, rng, 1) == ["cpu_rows_forward"]


def test_pieces_are_no_repeats(fresh, rng):
    backend, x = fresh(), rng.standard_normal((4, 16, 110, 110), np.float32)
    run(backend, "forward", STEM, x, piece_elements=x.size // 4)
    assert backend.kernels_run == ["general_forward"]


def test_a_smaller_job_must_repeat_more_often(fresh, rng):
    backend, x = fresh(), rng.standard_normal((1, 1, 110, 110), np.float32)
    assert kernels_of(backend, STEM, x, rng, 3) == ["general_forward", "general_forward", "cpu_rows_forward"]
    assert set(kernels_of(backend, STEM, x[..., :16, :16], rng, 100)) == {"general_forward"}


# The kernel that the job gets, its layout and window, and the task.
SMALL_SUMS = [
    ("cpu_rows_forward", "channels-first", "small", "forward"),
    ("cpu_scatter", None, "small", "routed"),
    ("cpu_runs_forward", "channels-first", "global", "forward"),
    ("cpu_channels_backward", "channels-last", "small", "backward"),
    slow("cpu_planes_forward", "channels-first", None, "forward"),
    slow("cpu_channels_route", "channels-last", "small", "routed"),
    slow("cpu_rows_forward", None, "wide", "forward"),
    slow("cpu_runs_forward", "channels-first", "adaptive", "forward"),
    slow("cpu_channels_forward", "channels-last", None, "forward"),
    slow("cpu_adaptive_forward", "channels-first", "adaptive", "forward"),
    slow("cpu_rows_backward", None, "small", "backward"),
    slow("cpu_rows_backward", None, "wide", "backward"),
    slow("cpu_runs_backward", "channels-first", "adaptive", "backward"),
    slow("cpu_scatter", None, "wide", "backward"),
]


@pytest.mark.parametrize(("kernel", "layout", "window", "task"), SMALL_SUMS)
def test_a_small_sum_keeps_its_bits_when_it_gets_its_own_kernel(
    kernels, rng, monkeypatch, kernel, layout, window, task
):
    monkeypatch.setattr(choice, "_TINY", 100)
    backend, runs = kernels("auto"), 0
    kinds = {"forward": ("avg", "sum", "lp"), "routed": ("max", "min"), "backward": ("avg", "sum", "max", "min")}[task]
    for _ in range(500 * ROUNDS):
        op, shape = random_case(rng, kinds, layout, window, **({"ties": "first"} if task == "routed" else {}))
        if kernel == "cpu_planes_forward":
            shape = (17, *shape[-op.dims :])
        dtype = dtypes.named(pick(rng, FLOATS))
        plan, backward = resolve(op, shape, dtype), task != "forward"
        if (backward and not plan.overlaps) or not 100 < choice.work(plan) < 2**14:
            continue
        own = Repeating(backend)
        if own.routine(plan, backward, task == "routed", 2**40)[0] is None or kernel not in backend.kernels_run:
            continue
        x = random_tensor(rng, shape, dtype.name) if plan.selects else rng.standard_normal(shape).astype(dtype)
        dy = rng.standard_normal(plan.output_shape).astype(dtype)
        indices = run(Reference(), "indices", op, x)[1] if task == "routed" else None
        first, later = (run(each, task, op, x, dy, indices)[0] for each in (kernels("auto"), own))
        assert first.tobytes() == later.tobytes(), f"{op} on {shape} {dtype.name}"
        if (runs := runs + own.routines_run) == ROUNDS:
            return
    pytest.fail(f"{kernel} ran {runs} times")


@pytest.mark.parametrize(
    ("task", "op", "shape"),
    [
        ("backward", Pool("avg", 7, 2, layout="nhwc", dialect="torch"), (8, 8, 8, 64)),  # one window: no overlap
        slow("forward", Pool("avg", 17, 1, 8, dims=3), (1, 2, 6, 6, 6)),  # many rows, of which few are real
    ],
)
def test_a_window_that_nearly_fills_its_plane_keeps_its_bits(kernels, rng, task, op, shape):
    x, dy = (rng.standard_normal(each, np.float32) for each in (shape, resolve(op, shape).output_shape))
    own = Repeating(kernels("auto"))
    first, later = (run(each, task, op, x, dy)[0] for each in (kernels("auto"), own))
    assert own.routines_run and first.tobytes() == later.tobytes()


def test_a_sum_keeps_its_bits_from_call_to_call(fresh, rng):
    x, op = rng.standard_normal((4, 16, 56, 56), np.float32), Pool("avg", 3, 1, 1)
    first_command, library = run(fresh(once=True), "backward", op, x, x), fresh()
    np.testing.assert_array_equal(run(library, "backward", op, x, x), run(library, "backward", op, x, x))
    np.testing.assert_array_equal(run(fresh(once=True), "backward", op, x, x), first_command)


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("task", "kind", "ties"),
    [
        ("indices", "max", "last"),
        slow("forward", "avg", "all"),
        slow("backward", "max", "split"),
        ("backward", "min", "first"),
    ],
)
def test_the_kernels_for_any_shape_agree_with_the_reference(kernels, rng, monkeypatch, task, kind, ties):
    monkeypatch.setattr(choice, "_SMALL", 0)
    monkeypatch.setattr(choice, "_QUICK", 0)
    monkeypatch.setattr(choice.Chooser, "first_specialised_call", lambda *_: math.inf)
    backend = kernels("auto")
    for _ in range(12):
        op, shape = random_case(rng, [kind], "channels-last", pick(rng, ("small", "vast")), dims=2)
        op = Pool(**options_of(op) | {"rules": {"ties": ties}, "dilation": 1})
        assert_agrees(backend, task, op, random_tensor(rng, shape, "float32"), rng)


def test_one_build_serves_wide_windows_on_every_shape(fresh, tmp_path):
    backend = fresh(once=True)
    for size, kernel in ((700, 101), (801, 90)):
        y = run(backend, "forward", Pool("sum", kernel, 1), np.ones((size, size), np.float32))[0]
        assert (y == kernel**2).all() and backend.kernels_run == ["cpu_sweeps_forward"]
    assert len(list((tmp_path / "built").iterdir())) == 1


def test_a_plan_from_another_process_finds_its_cached_kernels():
    code = "import pickle, sys, poolcli, poolcli.request.resolve as r; "
    code += "p = r.resolve(poolcli.Pool(kernel=2), (4, 4)); hash(p); "
    env = {**os.environ, "PYTHONHASHSEED": "1"}
    sent = subprocess.check_output([sys.executable, "-c", code + "pickle.dump(p, sys.stdout.buffer)"], env=env)
    assert pickle.loads(sent) in {resolve(Pool("max", 2), (4, 4))}
