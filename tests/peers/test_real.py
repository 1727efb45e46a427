"""`make test-torch` and `make test-quantised`: real frameworks must pass, and be named."""

import ml_dtypes
import numpy as np
import pytest

import poolcli
from poolcli import Pool
from poolcli.testing import assert_matches, assert_pools
from tests.peers import subjects
from tests.support.sums import ORDERS

TORCH = {"dialect": "torch", "tensors": "torch"}
FLOATS = ["float32", "float16", "bfloat16", "float64"]


@pytest.mark.torch
@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("pins", [{}, {"windows": "global,adaptive", "kind": "max,avg"}, {"divisor": 3, "count": 200}])
def test_pytorch_passes(dtype, pins):
    report = assert_pools(subjects.torch_pool, **TORCH, **pins, dtype=dtype, backward=True)
    assert report.counts["passed"] > 0.9 * len(report.results)


@pytest.mark.torch
@pytest.mark.parametrize(
    ("dtype", "shape", "options", "scale"),
    [
        ("bfloat16", (4, 64, 7, 3, 4), {"kind": "avg", "output_size": (1, 4, 5)}, 1),
        ("float16", (2, 8, 12, 12), {"kind": "lp", "kernel": 3, "power": 3}, 30),
        ("float32", (2, 8, 11, 11), {"kind": "lp", "kernel": 2, "stride": 3, "power": 1.5}, 1),
    ],
)
def test_pytorchs_oddities_pass(rng, dtype, shape, options, scale):
    import torch

    op = Pool(dialect="torch", **options)
    for _ in range(20):
        x = torch.tensor(rng.standard_normal(shape) * scale).to(getattr(torch, dtype)).requires_grad_()
        y = subjects.torch_pool(x, poolcli.Case(op, np.zeros(shape, np.float32)))
        dy = torch.tensor(rng.standard_normal(y.shape)).to(x.dtype)
        assert_matches(x, op, y=y, dy=dy, dx=torch.autograd.grad(y, x, dy)[0])


@pytest.mark.torch
@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_large_windows_pass_in_every_order(rng, dtype):
    import torch

    for number in range(30):
        shape = rng.integers(16, 700, 2)
        x = (rng.standard_normal(shape) + 3, rng.standard_normal(shape), np.full(shape, 0.1))[number % 3].astype(dtype)
        wide = torch.tensor(x.astype(np.float32))
        theirs = [wide.mean(), torch.nn.functional.avg_pool2d(wide[None], x.shape)]
        for y in [*theirs, *(order(wide.numpy()) for order in ORDERS.values())]:
            assert_matches(x, Pool("avg", global_pool=True), y=np.asarray(y).astype(dtype).reshape(1, 1))


@pytest.mark.torch
def test_pytorch_and_onnxruntime_are_identified():
    found = poolcli.identify(subjects.torch_pool, tensors="torch", backward=True)
    assert (found.dialects, found.rules["lp"], found.rules["adaptive"]) == (["torch"], "scaled", "variable")
    found = poolcli.identify(subjects.onnxruntime_pool)
    assert (found.dialects, found.rules["index"]) == (["onnx"], "tensor")


@pytest.mark.quantised
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "float32"])
def test_litert_passes(dtype):
    assert_pools(subjects.litert_pool, dialect="tflite", dtype=dtype, min_passed=500)


@pytest.mark.quantised
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_qlinear_average_pool_passes(dtype):
    pins = {"dialect": "onnx", "kind": "avg", "windows": "sliding,global"}
    assert_pools(subjects.qlinear_average_pool, **pins, dtype=dtype, min_passed=500)
