import inspect
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import poolcli
from poolcli import Pool, PoolError
from poolcli.core import dtypes
from poolcli.dialects import DIALECTS
from poolcli.opencl.backend import OpenCLBackend
from poolcli.opencl.selection import open_device
from poolcli.reference.backend import Reference
from tests.opencl.sampling import chequered
from tests.support.agreement import assert_agrees, blocks_of_two, run
from tests.support.command import ROOT
from tests.support.randomness import pick, random_case, random_tensor

HALVE = Pool("max", 2, 2, dialect="torch")
INDICES = [("plane",), ("tensor",), ("window",), ("column",)]
on_both = pytest.mark.parametrize("device", ["cpu", "numpy"])


def test_the_public_surface():
    """Programs are written against these, so entries may be added but never removed or moved."""
    parameters = {
        "forward": "x op return_indices device out dtype",
        "backward": "x dy op indices device out dtype loss accumulate",
        "unpool": "y indices op shape device out dtype",
        "mask": "x op device out dtype",
        "check": "x op y dy dx indices any_tie atol rtol dtype loss output_dtype",
        "Pool": "kind kernel stride padding dilation ceil_mode count_include_pad divisor power global_pool "
        "output_size dims layout dialect rules strict zero_point output_zero_point scale output_scale clamp activation",
    }
    assert {name: " ".join(inspect.signature(getattr(poolcli, name)).parameters) for name in parameters} == parameters
    others = {"Case", "cases", "fuzz", "identify", "testing", "translate", "audit"}
    others |= {"DeviceError", "Explanation", "PoolError", "PoolWarning", "Report", "__version__"}
    assert set(poolcli.__all__) >= {*parameters, *others}


def test_backends_never_hear_of_dialects():
    files = [*ROOT.glob("kernels_cl/*"), *ROOT.glob("poolcli/opencl/**/*.py"), *ROOT.glob("poolcli/reference/*.py")]
    assert len(files) > 20
    assert [file.name for file in files if re.search("|".join(DIALECTS), file.read_text(), re.IGNORECASE)] == []


@on_both
@pytest.mark.parametrize("kind", ["max", "min", "avg", "sum", "lp"])
def test_gradients_match_finite_differences(rng, device, kind):
    for _ in range(6):
        op, shape = random_case(rng, [kind], lp="abs", start="zero")  # the start keeps empty windows finite
        size = int(np.prod(shape))
        x = (rng.permutation(size).reshape(shape) - size // 2 + 0.5) / size  # no ties, and no zeros
        dy, direction = rng.standard_normal(op.output_shape(shape)), rng.uniform(-1, 1, shape)
        ahead, behind = (poolcli.forward(x + step * direction, op, device=device) for step in (1e-7, -1e-7))
        slope = (poolcli.backward(x, dy, op, device=device) * direction).sum()
        assert slope == pytest.approx(((ahead - behind) * dy).sum() / 2e-7, rel=1e-4, abs=1e-5), op


@pytest.mark.parametrize("task", ["indices", "backward", "mask"])
def test_the_reference_gives_the_same_in_pieces(rng, task):
    for _ in range(60):
        op, shape = random_case(rng, ["max", "min"])
        x = random_tensor(rng, shape, "float32")
        assert_agrees(Reference(), task, op, x, rng, piece_elements=x.size + 50)


@on_both
@pytest.mark.parametrize("name", ["float16", "bfloat16"])
def test_narrow_floats_are_summed_wide_both_ways(device, name):
    ones = dtypes.convert(np.ones((1, 64, 64)), dtypes.named(name))
    assert dtypes.numbers(poolcli.forward(ones, Pool("avg", global_pool=True), device=device)) == 1
    over_one_cell = Pool("sum", 64, 1, 63)
    assert dtypes.numbers(poolcli.backward(ones[:, :1, :1], ones, over_one_cell, device=device)) == 4096


@on_both
def test_int64_is_exact(device):
    x = np.array([2**62, 2**62 + 1, -(2**63), -(2**63) + 1])
    assert poolcli.forward(x, HALVE, device=device).tolist() == [2**62 + 1, -(2**63) + 1]
    with pytest.raises(PoolError, match="dtype='float32'"):
        poolcli.forward(x, Pool("sum", 2), device=device)


@on_both
def test_an_empty_batch(device):
    x = np.zeros((0, 3, 4, 4), np.float16)
    y, indices = poolcli.forward(x, HALVE, return_indices=True, device=device)
    assert (y.shape, y.dtype, indices.shape) == ((0, 3, 2, 2), np.float16, (0, 3, 2, 2))
    assert (
        poolcli.backward(x, y, HALVE, device=device).shape
        == poolcli.unpool(y, indices, HALVE, device=device).shape
        == x.shape
    )


@pytest.mark.parametrize("device", [pytest.param("cpu", marks=pytest.mark.oclgrind), "numpy"])
def test_unpool_inverts_every_index_convention(rng, device):
    for _ in range(60):
        op, shape = random_case(rng, ["max"], ties="first", start="inf", pad="ignore")
        x = rng.permutation(int(np.prod(shape))).reshape(shape).astype(np.float32) + 1
        y, indices = poolcli.forward(x, op, return_indices=True, device=device)
        np.testing.assert_array_equal(
            poolcli.unpool(y, indices, op, shape, device=device), np.where(np.isin(x, y), x, 0)
        )


@on_both
def test_unpool_keeps_the_last_write_and_refuses_strays(device):
    assert poolcli.unpool([7.0, 8.0], [3, 3], HALVE, device=device).tolist() == [0, 0, 0, 8]
    with pytest.raises(PoolError, match="outside 0 to 3"):
        poolcli.unpool([7.0, 8.0], [0, 4], HALVE, device=device)


@pytest.mark.parametrize(
    ("family", "index"),
    [
        *((family, index) for family in ("numpy", "general") for (index,) in INDICES),
        *chequered([("cpu",), ("gpu",)], INDICES),
    ],
)
@pytest.mark.oclgrind
def test_backward_refuses_an_index_outside_its_window(kernels, x, family, index):
    backend = Reference() if family == "numpy" else kernels(family)
    op = Pool("max", 3, 2, 1, dialect="torch", rules={"index": index})
    y, indices = run(Reference(), "indices", op, x)
    for stray in (-2, 47, 2**32 + indices[0, 0, 0, 0], -(2**63), 2**63 - 1):
        wrong = indices.copy()
        wrong[0, 0, 0, 0] = stray
        with pytest.raises(PoolError, match="no cell of its own window"):
            run(backend, "backward", op, x, y, wrong)


def test_indices_cannot_express_shared_gradients(x):
    y, indices = poolcli.forward(x, Pool("max", 2), return_indices=True)
    with pytest.raises(PoolError, match="'ties': 'first'"):
        poolcli.backward(x, y, Pool("max", 2), indices=indices)


@on_both
def test_awkward_arrays_give_the_same_and_stay_unchanged(x, device):
    read_only = x.copy()
    read_only.flags.writeable = False
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    strided = np.repeat(x[::-1], 2, axis=-1)[::-1, ..., ::2]
    for array in (
        read_only,
        unaligned,
        strided,
        np.asfortranarray(x),
        x.astype(">f4"),
        np.load("x.npy", mmap_mode="r"),
    ):
        np.testing.assert_array_equal(poolcli.forward(array, HALVE, device=device), blocks_of_two(x).max(-1))
        np.testing.assert_array_equal(array, x)


def test_out_may_be_strided_or_the_input_itself(x):
    out = np.zeros((2, 3, 3, 8), np.float32)[..., ::2]
    assert poolcli.forward(x, HALVE, out=out) is out
    np.testing.assert_array_equal(out, blocks_of_two(x).max(-1))
    expected = np.maximum(x, np.concatenate([x[..., :1], x[..., :-1]], axis=-1))
    np.testing.assert_array_equal(poolcli.forward(x, Pool("max", [2], padding=[[1, 0]]), out=x), expected)
    with pytest.raises(PoolError, match="out must be"):
        poolcli.forward(x, HALVE, out=np.zeros((2, 3, 3, 4)))


def test_memory_is_never_reused_while_a_view_of_it_lives(rng):
    x = rng.standard_normal((16, 256, 256), np.float32)
    view = poolcli.forward(x, HALVE, device="numpy")[3:, ::2].T
    for _ in range(3):
        poolcli.forward(-x, HALVE, device="numpy")
    np.testing.assert_array_equal(view.T, blocks_of_two(x).max(-1)[3:, ::2])


@pytest.mark.slow
def test_backward_gives_the_same_bits_every_time(rng):
    x, dy = rng.standard_normal((2, 8, 16, 64, 64), np.float32)
    op = Pool("max", 5, 1, 2, dialect="torch")
    assert len({poolcli.backward(x, dy, op).tobytes() for _ in range(5)}) == 1


def test_threads_do_not_disturb_each_other(rng):
    tensors = [rng.standard_normal((pick(rng, (1, 40)), 128, 128), np.float32) for _ in range(40)]
    with ThreadPoolExecutor(8) as threads:
        for x, y in zip(tensors, threads.map(lambda x: poolcli.forward(x, HALVE), tensors), strict=True):
            np.testing.assert_array_equal(y, blocks_of_two(x).max(-1))


def test_a_device_without_fp64_says_so(monkeypatch):
    runtime = open_device("cpu").runtime
    monkeypatch.setattr(runtime, "has_fp64", False)
    with pytest.raises(poolcli.DeviceError, match="dtype='float32'"):
        run(OpenCLBackend(runtime), "forward", HALVE, np.ones((4, 4)))


@pytest.mark.huge
@pytest.mark.parametrize("shape", [(2**31 + 2**20,), (2**15 + 16, 2**16), (2**13 + 4, 512, 512)])
def test_the_far_end_of_a_tensor_beyond_32_bits(shape):
    x = np.zeros(shape, np.uint8)
    x.flat[-2] = 200
    op = Pool("max", 4, 4, dims=min(len(shape), 2), dialect="onnx")
    y, indices = poolcli.forward(x, op, return_indices=True, device="cpu")
    assert (y.flat[-1], indices.flat[-1], y.flat[-2], np.count_nonzero(y)) == (200, x.size - 2, 0, 1)


@pytest.mark.parametrize("device", ["cpu", "numpy"])
def test_unpool_refuses_a_window_index_past_the_real_cells_of_its_window(device):
    op, y = Pool("max", [3], 1, 1, rules={"index": "window"}), np.arange(1.0, 5, dtype=np.float32)
    assert poolcli.unpool(y, np.array([0, 2, 2, 0]), op, device=device).tolist() == [1, 0, 4, 3]
    with pytest.raises(PoolError, match="no real cell of its window"):
        poolcli.unpool(y, np.array([2, 2, 2, 0]), op, device=device)
