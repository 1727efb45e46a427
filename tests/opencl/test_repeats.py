"""A call that is resolved once gives what a first call would, whatever has happened to its arrays."""

import gc
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import poolcli
from poolcli import Pool, PoolError
from poolcli.compute import engine, repeats
from poolcli.core import dtypes
from poolcli.opencl.device import direct
from poolcli.opencl.selection import open_device
from tests.support.agreement import blocks_of_two
from tests.support.command import environment
from tests.support.routines import PLACES, place_steps

HALVE = Pool("max", 2, 2, dialect="torch")
TINY, LAYER = (2, 3, 6, 8), (1, 64, 32, 32)


@pytest.fixture(autouse=True)
def full_paths(monkeypatch):
    """Counts the calls that take the full path, from a clean slate."""
    repeats._remembered.cache_clear()
    taken, pieces = [], engine.Job._pieces
    monkeypatch.setattr(engine.Job, "_pieces", lambda job, backward: taken.append(job) or pieces(job, backward))
    yield taken
    repeats._remembered.cache_clear()


def halved(x):
    return blocks_of_two(x).max(-1)


def warm(function):
    return [function() for _ in range(3)][-1]


@pytest.mark.parametrize("place", PLACES)
def test_arrays_that_change_or_are_freed_never_give_a_stale_result(rng, monkeypatch, full_paths, place):
    place_steps(monkeypatch, place)
    x, results = np.zeros(LAYER, np.float32), []
    for turn in range(12):
        if turn % 2:
            x = np.empty_like(x)  # Its memory is soon that of an earlier one.
        x[...] = rng.standard_normal(LAYER)
        results.append((poolcli.forward(x, HALVE), halved(x)))
    for y, expected in results:
        np.testing.assert_array_equal(y, expected)
    assert not full_paths


def test_no_array_is_kept():
    x = np.ones(TINY, np.float32)
    y = warm(lambda: poolcli.forward(x, HALVE))  # noqa: F821
    references = [weakref.ref(x), weakref.ref(y)]
    del x, y
    gc.collect()
    assert [reference() for reference in references] == [None, None]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int8"])
def test_a_repeat_takes_read_only_and_misaligned_arrays(rng, dtype):
    dtype = dtypes.named(dtype)
    x = rng.integers(-99, 99, TINY).astype(dtype)
    frozen, shifted = np.frombuffer(x.tobytes(), dtype), np.frombuffer(b"-" + x.tobytes(), dtype, offset=1)
    for array in (x, x, frozen.reshape(TINY), shifted.reshape(TINY), x[..., ::-1].copy()[..., ::-1]):
        y = poolcli.forward(array, HALVE)
        assert y.dtype == dtype
        np.testing.assert_array_equal(y, halved(x))


def test_calls_that_differ_in_one_respect_are_kept_apart(rng):
    x = rng.integers(-99, 99, (2, 3, 8, 8)).astype(np.float32)
    for _ in range(3):
        for array in (x, x.swapaxes(2, 3), x.astype(">f4"), x.astype(np.int32)):
            np.testing.assert_array_equal(poolcli.forward(array, HALVE), halved(array))
        assert poolcli.forward(x, HALVE, dtype="int8").dtype == np.int8
        np.testing.assert_array_equal(poolcli.forward(x, Pool("min", 2, 2)), -halved(-x))
        y, indices = poolcli.forward(x, HALVE, return_indices=True)
        np.testing.assert_array_equal(
            np.take_along_axis(x.reshape(2, 3, 64), indices.reshape(2, 3, 16), 2).flat, y.flat
        )


def test_out_is_written_directly_only_where_that_is_safe(x, full_paths):
    op, out = Pool("max", [2], padding=[[1, 0]]), np.empty_like(x)
    expected = np.maximum(x, np.concatenate([x[..., :1], x[..., :-1]], axis=-1))
    warm(lambda: poolcli.forward(x, op))
    assert poolcli.forward(x, op, out=out) is out and not full_paths
    for other in (
        out,
        poolcli.forward(x, op, out=np.empty(x.shape, x.dtype, order="F")),
        poolcli.forward(x, op, out=x),
    ):
        np.testing.assert_array_equal(other, expected)
    out.flags.writeable = False
    for wrong in (out, np.empty(x.shape), np.empty(x.size, x.dtype)):
        with pytest.raises(PoolError, match="out must be"):
            poolcli.forward(x, op, out=wrong)


def test_a_bad_index_in_a_later_call_is_refused_and_forgotten(x, full_paths):
    y, indices = poolcli.forward(x, HALVE, return_indices=True, device="numpy")
    expected = np.where(x == y.repeat(2, 2).repeat(2, 3), x, 0)
    warm(lambda: poolcli.backward(x, y, HALVE, indices=indices))
    with pytest.raises(PoolError, match="names no cell"):
        poolcli.backward(x, y, HALVE, indices=indices[..., ::-1].copy())
    full_paths.clear()
    np.testing.assert_array_equal(poolcli.backward(x, y, HALVE, indices=indices), expected)
    assert not full_paths


@pytest.mark.parametrize("place", PLACES)
def test_unpooling_repeats_and_takes_the_full_path_for_unusual_indices(rng, monkeypatch, place):
    place_steps(monkeypatch, place)
    op, x = Pool("max", 2, 2, rules={"index": "tensor"}), rng.standard_normal(LAYER, np.float32)
    y, indices = poolcli.forward(x, op, return_indices=True, device="numpy")
    expected = np.where(x == y.repeat(2, 2).repeat(2, 3), x, 0)
    with monkeypatch.context() as patch:
        patch.delattr(engine.Job, "unpool")
        np.testing.assert_array_equal(warm(lambda: poolcli.unpool(y, indices, op)), expected)
    in_other_planes = x.size - 1 - indices
    np.testing.assert_array_equal(poolcli.unpool(y, in_other_planes, op).ravel(), expected.ravel()[::-1])
    with pytest.raises(PoolError, match="is outside 0 to"):
        poolcli.unpool(y, indices + x.size, op)
    assert poolcli.unpool(y, indices, op, (1, 64, 33, 32)).shape == (1, 64, 33, 32)


def test_a_nan_in_a_later_call_takes_its_gradient(rng, monkeypatch):
    monkeypatch.setenv("POOLCLI_KERNELS", "cpu")
    op, x = Pool("max", 2, 2, rules={"ties": "all", "nan": "propagate"}), rng.standard_normal(TINY, np.float32)
    dy = np.ones((2, 3, 3, 4), np.float32)
    warm(lambda: poolcli.backward(x, dy, op))
    x[1, 1, 2:4, 2:4] = [[0, 1], [np.nan, 2]]
    assert poolcli.backward(x, dy, op)[1, 1, 2:4, 2:4].tolist() == [[0, 0], [1, 0]]


@pytest.mark.parametrize(("shape", "options"), [((2, 19, 6, 70), {"kernel": 2}), (TINY, {"global_pool": True})])
@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_a_view_of_the_other_layout_repeats_too(rng, full_paths, shape, options, layout):
    op = Pool("max", layout=layout, dialect="torch", **options)
    for _ in range(7):
        x = rng.standard_normal(shape, np.float32)
        expected, last = halved(x) if op.kernel else x.max((2, 3), keepdims=True), np.moveaxis(x, 1, -1)
        y = poolcli.forward(np.moveaxis(last.copy(), -1, 1) if layout == "nchw" else last, op)
        assert y.flags.c_contiguous
        np.testing.assert_array_equal(y if layout == "nchw" else np.moveaxis(y, -1, 1), expected)
    assert not full_paths


def test_the_settings_are_read_at_every_call(x, monkeypatch):
    warm(lambda: poolcli.forward(x, HALVE))
    for name in ("POOLCLI_DEVICE", "POOLCLI_KERNELS"):
        with monkeypatch.context() as changed, pytest.raises(PoolError, match="unheard-of"):
            changed.setenv(name, "unheard-of")
            poolcli.forward(x, HALVE)


@pytest.mark.parametrize("place", PLACES)
def test_threads_that_repeat_one_call_do_not_disturb_each_other(rng, monkeypatch, place):
    place_steps(monkeypatch, place)
    tensors = [rng.standard_normal(LAYER, np.float32) for _ in range(8)]

    def wrong_results(x):
        expected = halved(x)
        return sum(not np.array_equal(poolcli.forward(x, HALVE), expected) for _ in range(150))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as threads:
            assert list(threads.map(wrong_results, tensors)) == [0] * 8
    finally:
        sys.setswitchinterval(interval)


SMALL_STACK = """
import threading, numpy as np, poolcli
x, op = np.ones((1, 16, 32, 32), np.float32), poolcli.Pool("avg", output_size=31)
def pool():
    print(*{poolcli.forward(x, op).mean() for _ in range(4)})
pool()
threading.stack_size(2**17)
threading.Thread(target=pool).start()
"""


def test_a_thread_with_a_small_stack_leaves_its_kernels_to_the_driver():
    assert subprocess.check_output([sys.executable, "-c", SMALL_STACK], env=environment()).split() == [b"1.0"] * 2


def test_a_long_job_never_runs_in_the_calling_thread(rng, monkeypatch):
    runtime, devices, start = open_device("auto").runtime, set(), direct._Launch.start
    if not runtime.takes_pointers:
        pytest.skip("needs PoCL")
    monkeypatch.setattr(direct, "_MOST_SECONDS", 0)
    monkeypatch.setattr(direct._Launch, "start", lambda *given: devices.add(given[0]._command[0]) or start(*given))
    x = rng.standard_normal((1, 64, 64, 64), np.float32)
    poolcli.forward(x[:, :1], HALVE)  # The first use compiles for both devices.
    devices.clear()
    np.testing.assert_array_equal(warm(lambda: poolcli.forward(x, HALVE)), halved(x))
    assert devices == {runtime.queue}


def test_a_result_takes_nothing_from_the_dtype_of_an_earlier_call():
    marked = np.ones(TINY, np.dtype(np.float32, metadata={"unit": "volt"}))
    warm(lambda: poolcli.forward(marked, HALVE))
    assert poolcli.forward(np.ones(TINY, np.float32), HALVE).dtype.metadata is None
