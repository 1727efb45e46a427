"""Exit 0 means right: results that are wrong, or that the evidence cannot judge, never pass."""

import json
import os
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import poolcli
from poolcli import Pool
from poolcli.compute.engine import Gradient
from poolcli.core import dtypes
from poolcli.explaining.verdict import verdict
from poolcli.judging.judge import Judge
from poolcli.tensors.blocks import Source
from poolcli.testing import assert_matches
from tests.support.command import HALVE, invoked
from tests.support.randomness import pick
from tests.support.sums import ORDERS

ROUNDS = int(os.environ.get("POOLCLI_TEST_ROUNDS", 1))


def verdict_on(x, op, dy=None, **results):
    """Without the search for a cause."""
    sources = {name: Source.of(result, name) for name, result in results.items()}
    gradient = Gradient(None if dy is None else Source.of(dy, "dy"))
    return verdict(Judge(Source.of(x, "x"), sources, gradient), op, explain=False).verdict


def test_a_result_of_another_type_fails_unless_it_is_asked_for(x):
    codes, op = np.int32([[1, 7, 2**24 + 1, 3]]), Pool("max", [2], 2)
    report = poolcli.check(codes, op, y=np.float32([[7, 2**24 + 1]]))
    assert (report.verdict, report.explanations[0].cause) == ("fail", "dtype=float32")
    assert poolcli.check(codes, op, y=np.float32([[7, 2**24 + 1]]), output_dtype="float32")
    assert not poolcli.check(codes, op, y=np.float32([[7, 2**24 + 2]]), output_dtype="float32")
    assert not poolcli.check(codes, op, y=np.int32([[7, 2**24 + 1]]), output_dtype="float32")
    assert poolcli.check(codes, op, y=[[7, 2**24 + 1]])
    np.save("y.npy", x.astype(np.float64))
    flags = invoked("check", "x.npy", "-k", 1, "--y", "y.npy", "--json", status=1).json["explanations"][0]["flags"]
    invoked("check", "x.npy", "-k", 1, "--y", "y.npy", *flags)


@pytest.mark.parametrize(
    ("dialect", "passing"), [("torch", {280, 256}), ("dfdx", {280}), ("onnx", {280}), ("flax", {280})]
)
def test_a_narrow_gradient_sum_passes_only_as_its_framework_gives_it(dialect, passing):
    x = np.zeros((1, 1, 1, 1), ml_dtypes.bfloat16)
    op = Pool("max", (14, 20), 1, (13, 19), dialect=dialect, layout="nchw")
    dy, totals = np.ones((1, 1, 14, 20), x.dtype), (280, 270, 256, 200, 1, 0)
    assert {
        total for total in totals if verdict_on(x, op, dy, dx=np.full(x.shape, total, x.dtype)) == "pass"
    } == passing


@pytest.mark.parametrize("divisor", [810 * 810, 809 * 810])
@pytest.mark.parametrize("order", ["row-major", "pairwise"])
def test_a_huge_average_without_its_last_row(order, divisor):
    x, op = np.random.default_rng(4).random((2, 810, 810), np.float32), Pool("avg", global_pool=True, dims=2)
    y = np.float32([ORDERS[order](plane) for plane in x]).reshape(2, 1, 1)
    assert verdict_on(x, op, y=y) == "pass"
    y[1] = ORDERS[order](x[1, :-1]) * np.float32(809 * 810 / divisor)
    assert verdict_on(x, op, y=y) != "pass"


@pytest.mark.parametrize(
    ("value", "power", "narrow", "under_torch"), [(300, 2, np.inf, "pass"), (0.01, 4, 0, "inconclusive")]
)
def test_powers_overflow_and_underflow_their_type_only_under_torch(value, power, narrow, under_torch):
    x = np.full((1, 1, 4), value, np.float16)
    onnx, torch = (Pool("lp", 2, 2, power=power, dims=1, dialect=name) for name in ("onnx", "torch"))
    assert [verdict_on(x, op, y=np.full((1, 1, 2), narrow, x.dtype)) for op in (onnx, torch)] == ["fail", under_torch]
    for op in (onnx, torch):
        assert verdict_on(x, op, y=np.full((1, 1, 2), value * 2 ** (1 / power), x.dtype)) == "pass"
        assert verdict_on(x, op, y=np.full((1, 1, 2), value / 2, x.dtype)) == "fail"


@pytest.mark.parametrize("dialect", ["torch", "onnx"])
@pytest.mark.parametrize("power", [1, 1.5, 2, 3])
@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float16])
def test_a_16_bit_lp_result_that_is_a_few_digits_off_fails(rng, dialect, power, dtype):
    """In bfloat16, twelve roundings are 4.7%."""
    x, dy = ((rng.random(shape) + 0.5).astype(dtype) for shape in ((2, 3, 7, 7), (2, 3, 1, 1)))
    y = (x.astype(float) ** power).sum(axis=(2, 3), keepdims=True) ** (1 / power)
    dx = dy.astype(float) * (x.astype(float) / y) ** (power - 1)
    op, off = Pool("lp", 7, power=power, dialect=dialect), 12 * float(ml_dtypes.finfo(dtype).eps) / 2
    for scale, expected in ((1, "pass"), (1 + off, "fail"), (1 - off, "fail")):
        assert verdict_on(x, op, y=(y * scale).astype(dtype)) == expected
        assert verdict_on(x, op, dy, dx=(dx * scale).astype(dtype)) == expected
    stored_steps = dy * ((x / y.astype(dtype)).astype(float) ** (power - 1)).astype(dtype)
    assert verdict_on(x, op, dy, dx=stored_steps) == "pass"


def test_too_few_digits_are_inconclusive_everywhere(x):
    Path("x.txt").write_text("[0.11, 0.12, 0.13, 0.14]")
    Path("maxima.txt").write_text("[0.12, 0.14]")
    Path("means.txt").write_text("[0.115, 0.135]")
    flags = ("x.txt", "--kind", "avg", *HALVE)
    out = invoked("check", *flags, "--y", "maxima.txt", "-q", status=4).out
    assert "cannot be told from max pooling; print more digits" in out
    expecting = ("forward", *flags, "--device", "numpy", "--record", "kept.jsonl", "--json", "--expect", "maxima.txt")
    assert invoked(*expecting, status=4).json["verdict"] == "inconclusive" and not Path("kept.jsonl").exists()
    invoked("check", *flags, "--y", "maxima.txt", "--atol", 0, status=1)
    invoked("check", *flags, "--y", "means.txt")


@pytest.mark.parametrize("dialect", ["ncnn", "onnx"])
def test_a_result_of_which_nothing_is_judged_is_inconclusive(dialect):
    x, op = np.float32([[[np.nan, 1, 2, np.nan, 5]]]), Pool("max", [2], 2, dialect=dialect)
    with pytest.raises(AssertionError, match="INCONCLUSIVE y: no window"):
        assert_matches(x, op, y=np.float32([[[1, 2]]]))
    assert verdict_on(x, op, np.float32([[[1, 1]]]), dx=np.float32([[[9, 9, 9, 9, 0]]])) == "inconclusive"
    assert verdict_on(x, op, np.float32([[[1, 1]]]), dx=np.float32([[[9, 9, 9, 9, 9]]])) == "fail"


def test_onnx_leaves_nan_open_unless_a_rule_is_named():
    x = np.float32([[[np.nan, 1, 2, 3, -np.inf, -np.inf]]])
    op, strict = Pool("max", [2], 2, dialect="onnx"), Pool("max", [2], 2, dialect="onnx", rules={"nan": "skip"})
    for first, last in ((np.nan, -np.inf), (1, np.finfo(np.float32).min)):
        assert verdict_on(x, op, y=np.float32([[[first, 3, last]]])) == "pass"
    assert verdict_on(x, op, y=np.float32([[[1, 3, 0]]])) == "fail"
    assert verdict_on(x, op, y=np.float32([[[1, 2, -np.inf]]])) == "fail"
    assert verdict_on(x, strict, y=np.float32([[[np.nan, 3, -np.inf]]])) == "fail"


def test_a_fixture_is_held_to_the_derived_bounds(x):
    def tensor(*data):
        return {"dtype": "bfloat16", "shape": [len(data)], "data": data}

    case = {"id": "a", "source": "test", "dialect": "torch", "op": {"kind": "avg", "kernel": 2}}
    for y, status in (((0.03, 0.02), 0), ((0, 0), 1)):
        Path("a.jsonl").write_text(json.dumps(case | {"x": tensor(0.04, 0.02, 0.01, 0.03), "y": tensor(*y)}))
        invoked("golden", "a.jsonl", "--device", "numpy", status=status)


def planted_faults(x, kind):
    """What global pooling of each plane gives: the right answer first, in float64."""
    wide = x.astype(np.float64)
    rows, cells = x.shape[2], x[0, 0].size
    pool = {
        "max": lambda part: part.max(axis=(2, 3)),
        "min": lambda part: part.min(axis=(2, 3)),
        "sum": lambda part: part.sum(axis=(2, 3)),
        "avg": lambda part: part.sum(axis=(2, 3)) / cells,
        "lp": lambda part: np.sqrt((part**2).sum(axis=(2, 3))),
    }[kind]
    right = pool(wide)
    return right, {"zeros": 0 * right, "row": pool(wide[:, :, :-1]), "divisor": right * rows / (rows + 1)}


@pytest.mark.parametrize("dtype", dtypes.TYPES)
def test_no_gross_fault_passes(rng, dtype):
    element, tried = dtypes.TYPES[dtype], 0
    for side in [2, 3, 7, 20, 64, 200] * ROUNDS + [810] * (ROUNDS > 1):
        for kind in ("max", "min", "avg", "sum", "lp") if element.is_float else ("max", "min", "avg"):
            shape = (1, pick(rng, (1, 2)), side, side)
            if element.is_float:
                values = rng.standard_normal(shape) + pick(rng, (0, 3))
                x = dtypes.convert(values / (side if kind == "sum" else 1), element.dtype)
            else:
                x = rng.integers(max(element.lowest, -100), 100, shape).astype(dtype)
            dialects = ("torch", "onnx", "dfdx") if element.is_float else ("tflite",)
            op = Pool(kind, global_pool=True, dims=2, layout="nchw", dialect=pick(rng, dialects))

            def stored(y, x=x):
                y = y if element.is_float else np.trunc(y + np.copysign(0.5, y))
                return dtypes.convert(y, x.dtype)[..., None, None]

            right, faults = planted_faults(x, kind)
            assert verdict_on(x, op, y=stored(right)) == "pass", (op, side)
            for name, y in faults.items():
                if (stored(y) != stored(right)).any():
                    tried += 1
                    assert verdict_on(x, op, y=stored(y)) != "pass", (op, side, name)
    assert tried > 20


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_no_gross_fault_in_a_gradient_passes(rng, dtype):
    for side in (2, 7, 40, 120):
        x, op = np.zeros((1, 8, side, side), dtypes.named(dtype)), Pool("avg", global_pool=True, dialect="torch")
        dy = dtypes.convert(rng.uniform(8, 64, (1, 8, 1, 1)), x.dtype)
        right = np.broadcast_to(dy.astype(np.float64) / side**2, x.shape)
        assert verdict_on(x, op, dy, dx=right.astype(x.dtype)) == "pass"
        for dx in (0 * right, right * side / (side + 1), right * (np.arange(side) < side - 1)[:, None]):
            assert verdict_on(x, op, dy, dx=dx.astype(x.dtype)) != "pass"
