"""`make test-torch` and `make test-quantised`: real frameworks must pass, and be named."""

import ml_dtypes
import numpy as np
import pytest

import poolcli
from poolcli import Pool
from poolcli.testing import assert_matches, assert_pools
from tests.peers import subjects
from tests.support.sums import ORDERS

FLOATS = ["float32", "float16", "bfloat16", "float64"]


@pytest.mark.torch
def test_pytorch_has_only_its_real_faults():
    """docs/dialects.md lists them."""
    report = poolcli.fuzz(runtime="torch", in_process=True)
    assert report.counts["passed"] > 5000 and not report.unhandled, str(report)
    assert report.counts["inconclusive"] <= report.cases / 200
    assert [(each.case.kind, each.case.dims, each.result.wrong_tensors[0]) for each in report.findings] == [
        ("max", 1, "y"),
        ("max", 3, "indices"),
    ], str(report)


@pytest.mark.torch
def test_onnxruntime_passes_on_nan_which_onnx_leaves_open():
    pins = {"dialect": "onnx", "kind": "max", "dtype": "float32", "padding": 0, "count": 400}
    report = assert_pools(subjects.onnxruntime_pool, **pins, layout="nchw", views=False)
    assert report.cautions and "NaN" in report.coverage.as_json()["passed"]["data"]


def assert_passes(report):
    assert report and report.counts["passed"] > 500, str(report)
    assert report.counts["inconclusive"] <= report.cases / 200, str(report)


@pytest.mark.torch
@pytest.mark.parametrize("dtype", FLOATS)
def test_pytorch_is_never_inconclusive_on_ordinary_data(rng, dtype):
    import torch

    pins = {"dialect": "torch", "dtype": dtype, "windows": "sliding,global,adaptive", "kind": "max,avg,lp"}
    for case in poolcli.cases(**pins, count=400):
        if case.kind == "lp" and case.op.kernel is None:
            continue
        values = rng.standard_normal(case.x.shape)
        x = torch.tensor(np.abs(values) + 0.1 if case.kind == "lp" else values).to(getattr(torch, dtype))
        y = subjects.torch_pool(x.requires_grad_(), case)
        y = y[0] if isinstance(y, tuple) else y
        dy = torch.tensor(rng.standard_normal(y.shape)).to(x.dtype)
        if np.prod(case.kernel) < 2**12:  # beyond that, PyTorch's 16-bit divisors and powers overflow
            assert_matches(x, case.op, y=y, dy=dy, dx=torch.autograd.grad(y, x, dy)[0])


@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_pytorchs_16_bit_lp_never_fails(rng, dtype):
    import torch

    for _ in range(400):
        kernel, power = int(rng.choice([1, 2, 3, 7, 17])), float(rng.choice([1, 1.5, 2, 2.3, 3, 4, 8]))
        stride, shape = int(rng.choice([1, 2, kernel])), (1, 3, *rng.integers(kernel, 3 * kernel + 4, 2))
        normal = rng.standard_normal(shape)
        values = [normal, np.exp(2 * normal), np.full(shape, normal.max())][rng.integers(3)]
        x = torch.tensor(values * 10.0 ** rng.integers(-2, 3)).to(getattr(torch, dtype)).requires_grad_()
        y = torch.nn.functional.lp_pool2d(x, power, kernel, stride)
        dy = torch.tensor(rng.standard_normal(y.shape) ** rng.integers(2)).to(x.dtype)
        op = Pool("lp", kernel, stride, power=power, dialect="torch")
        report = poolcli.check(x, op, y=y, dy=dy, dx=torch.autograd.grad(y, x, dy)[0])
        assert report.verdict != "fail", str(report)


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
        for turn, y in enumerate([*theirs, *(order(wide.numpy()) for order in ORDERS.values())]):
            report = poolcli.check(x, Pool("avg", global_pool=True), y=np.asarray(y).astype(dtype).reshape(1, 1))
            # On a constant plane the roundings all go one way, and in a rare order they add up to just one cell.
            may_be_doubted = number % 3 == 2 and turn >= len(theirs)
            assert report.passed or (may_be_doubted and report.verdict == "inconclusive"), str(report)


@pytest.mark.torch
def test_pytorch_and_onnxruntime_are_identified():
    found = poolcli.identify(subjects.torch_pool, tensors="torch", backward=True)
    assert (found.dialects, found.rules["lp"], found.rules["adaptive"]) == (["torch"], "scaled", "variable")
    found = poolcli.identify(subjects.onnxruntime_pool)
    assert (found.dialects, found.rules["index"]) == (["onnx"], "tensor")


@pytest.mark.quantised
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "float32"])
def test_litert_passes(dtype):
    assert_passes(poolcli.fuzz(subjects.litert_pool, dialect="tflite", dtype=dtype, views=False))


@pytest.mark.quantised
@pytest.mark.parametrize("dtype", ["int8", "uint8"])
def test_qlinear_average_pool_passes(dtype):
    pins = {"dialect": "onnx", "kind": "avg", "windows": "sliding,global", "layout": "nchw"}
    assert_passes(poolcli.fuzz(subjects.qlinear_average_pool, **pins, dtype=dtype, views=False))
