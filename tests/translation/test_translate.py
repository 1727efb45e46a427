"""The library and the command, on cases that converters get wrong."""

import ast
import math
import runpy
import sys
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import poolcli
from poolcli import Pool, PoolError
from tests.support.command import invoked
from tests.translation.following import assert_really_differs, assert_same, follow, pooled
from tests.translation.test_random import check

SHAPE = (1, 2, 8, 8)
STEM = Pool("max", 3, 2, 1, dialect="torch")
TORCH = ("--dialect", "torch")


def steps_of(found):
    return [step["step"] for step in found.as_json()["steps"] if step["step"] != "transpose"]


@pytest.mark.parametrize(
    ("op", "size", "target", "words"),
    [
        (STEM, 8, "onnx", "MaxPool(kernel_shape=[3, 3], strides=[2, 2], pads=[1, 1, 1, 1])"),
        (STEM, 7, "tflite", 'filter_height=3, filter_width=3, stride_h=2, stride_w=2, padding="SAME"'),
        (STEM, 8, "tensorflow", "padding=[[0, 0], [1, 1], [1, 1], [0, 0]]"),
        (Pool("max", 3, 2, ceil_mode=True, dialect="torch"), 8, "tflite", 'padding="SAME"'),
        (Pool("max", 2, 2, "same", dialect="onnx"), 7, "torch", "ceil_mode=True"),
        (Pool("avg", output_size=3, dialect="torch"), 10, "onnx", "kernel_shape=[4, 4], strides=[3, 3]"),
        (Pool("sum", 2, dialect="mxnet"), 8, "torch", "divisor_override=1"),
        (Pool("max", 2, clamp=(0, 6)), 8, "tflite", 'fused_activation_function="RELU6"'),
    ],
)
def test_one_call_in_the_targets_words(op, size, target, words):
    found = poolcli.translate(op, (1, 2, size, size), target)
    assert (found.verdict, found.op.dialect) == ("call", target) and words in str(found)
    assert "of this shape" in str(found)


@pytest.mark.parametrize(
    ("op", "target", "steps"),
    [
        (STEM, "tflite", ["pad", "pool"]),
        (Pool("avg", 3, 2, 1, dialect="torch"), "tensorflow", ["pad", "pool"]),
        (Pool("min", 2), "torch", ["negate", "pool", "negate"]),
        (Pool("sum", 2), "onnx", ["pool", "multiply"]),
        (Pool("avg", 3, 1, 1, dialect="onnx"), "mlx", ["pool", "multiply"]),
        (Pool("max", 3, 3), "tosa", ["crop", "pool"]),
    ],
)
def test_short_recipes(op, target, steps):
    found = poolcli.translate(op, SHAPE, target)
    assert (found.verdict, steps_of(found)) == ("recipe", steps)


@pytest.mark.parametrize(
    ("op", "target", "more", "cause"),
    [
        (Pool("avg", output_size=7, dialect="torch"), "onnx", {"shape": (1, 2, 801, 801)}, "adaptive"),
        (Pool("max", output_size=5000, dialect="torch"), "onnx", {"shape": (1, 1, 7001, 7001)}, "adaptive"),
        (Pool("avg", 2, dilation=2, dialect="onnx"), "torch", {}, "dilation"),
        (Pool("lp", 2, dialect="onnx"), "tensorflow", {}, "lp"),
        (Pool("max", 2), "torch", {"backward": True}, "ties"),
        (Pool("avg", 2, dialect="tflite", zero_point=10), "tosa", {"dtype": "int8"}, "integer-rounding"),
    ],
)
def test_none_comes_with_a_tiny_counterexample(tmp_path, op, target, more, cause):
    found = poolcli.translate(op, to=target, **{"shape": SHAPE} | more)
    assert (found.verdict, found.op, found.differences[0].cause) == ("none", None, cause)
    assert found.differences[0].x.size <= 128
    assert_really_differs(found)
    with pytest.raises(PoolError):
        found.emit(tmp_path / "pool")


def test_what_still_differs():
    nan, infinite = poolcli.translate(STEM, SHAPE, "tensorflow").differences
    assert nan.cause == "nan" and np.isnan(nan.source).any() and not np.isnan(nan.target).any()
    assert (infinite.source == -math.inf).all() and (infinite.target == np.finfo(np.float32).min).all()
    ties = poolcli.translate(Pool("max", 2), SHAPE, "torch").differences[-1]
    assert (ties.cause, ties.source.ravel().tolist(), ties.target.ravel().tolist()) == ("ties", [1] * 4, [1, 0, 0, 0])
    assert poolcli.translate(STEM, SHAPE, "torch").differences == []


@pytest.mark.parametrize(("dtype", "dialect", "target"), [("int16", "torch", "onnx"), ("float16", "mxnet", "tflite")])
def test_an_empty_window_keeps_its_own_types_extreme_through_a_cast(dtype, dialect, target):
    x = np.ones((1, 1, 1, 1), dtype)
    found = poolcli.translate(Pool("max", 1, 1, [0, (1, 0)], dialect=dialect), x.shape, target, dtype=dtype)
    assert follow(found.as_json()["steps"], target, x).ravel().tolist() == [{"int16": -32768}.get(dtype, -65504), 1]


def test_an_integer_average_of_single_cells_is_a_copy():
    x = np.arange(9, dtype=np.int8).reshape(1, 3, 3, 1)
    found = poolcli.translate(Pool("avg", 1, 2, dialect="tflite", zero_point=5), x.shape, "tensorflow", dtype="int8")
    assert follow(found.as_json()["steps"], "tensorflow", x).ravel().tolist() == [0, 2, 6, 8]


@pytest.mark.parametrize(
    ("op", "target", "backward"),
    [
        (Pool("max", 3, 3, "same", dims=1, dialect="etl"), "dfdx", False),
        (Pool("lp", 1, 9, [(1, 3)], power=3), "mlx", True),
    ],
    ids=["a rim on a line, in squares", "no window holds a cell"],
)
def test_degenerate_requests_have_a_translation(rng, op, target, backward):
    assert check(rng, op, (2, 2, 5), target, "float32", backward).verdict != "none"


def test_the_nearest_square_call_for_a_line(rng):
    op = Pool("max", [3], 3, [(3, 0)], ceil_mode=True, dialect="tinygrad")
    assert check(rng, op, (2, 2, 5), "dfdx", "float32", backward=True).verdict == "none"


def test_the_work_does_not_grow_with_the_shape():
    found = poolcli.translate(Pool("avg", 3, 1, 1, dialect="onnx"), (1, 1, 10**9), "mlx")
    assert "[1.5, 1 (999999998 times), 1.5]" in str(found)


@pytest.mark.parametrize(
    "op",
    [
        Pool("min", 3, 2, 1, layout="channels-last"),
        Pool("avg", 3, 2, ceil_mode=True, dialect="ncnn", count_include_pad=True, clamp=(-0.2, 0.2)),
        Pool("max", 3, 1, 1, dialect="etl"),
    ],
)
def test_emitted_models_run_in_the_sources_layout(rng, tmp_path, op):
    x = rng.standard_normal((1, 6, 8, 8), np.float32)
    poolcli.translate(op, x.shape, "onnx").emit(tmp_path / "pool.onnx")
    onnx.checker.check_model(tmp_path / "pool.onnx", full_check=True)
    assert_same(ReferenceEvaluator(str(tmp_path / "pool.onnx")).run(None, {"x": x})[0], pooled(x, op), op.kind)


@pytest.mark.parametrize("target", ["torch", "tensorflow"])
def test_the_command_emits_python(tmp_path, target):
    path = tmp_path / "pool.py"
    answer = invoked("translate", "1,2,8,8", "-k", 3, "--kind", "min", "--to", target, "--emit", path, "--json").json
    assert (answer["verdict"], answer["op"]["kind"]) == ("recipe", "max")
    function = ast.parse(path.read_text()).body[-1]
    assert (function.name, [argument.arg for argument in function.args.args]) == ("pool", ["x"])


def test_emit_replaces_only_its_own_unedited_files(tmp_path):
    for name, target in (("pool.py", "torch"), ("pool.onnx", "onnx")):
        path, found = tmp_path / name, poolcli.translate(STEM, SHAPE, target)
        found.emit(path)
        found.emit(path)
        path.write_bytes(edited := path.read_bytes().replace(b"8x8", b"9x9"))
        with pytest.raises(PoolError, match="which poolcli did not write"):
            found.emit(path)
        assert path.read_bytes() == edited


@pytest.mark.parametrize("target", ["torch", "tensorflow"])
def test_emitted_python_refuses_another_shape(tmp_path, monkeypatch, target):
    """The framework is a stand-in that can only take a tensor."""
    framework = SimpleNamespace(as_tensor=np.asarray, convert_to_tensor=np.asarray, nn=SimpleNamespace(functional=None))
    for name in (target, "torch.nn", "torch.nn.functional"):
        monkeypatch.setitem(sys.modules, name, framework)
    poolcli.translate(STEM, SHAPE, target).emit(tmp_path / "pool.py")
    with pytest.raises(ValueError, match=r"for the shape \(1, 2, 8, 8\), not \(1, 2, 9, 8\)"):
        runpy.run_path(str(tmp_path / "pool.py"))["pool"](np.zeros((1, 2, 9, 8)))


def test_an_overhanging_average_reaches_onnx_in_floor_mode(tmp_path):
    op, x = Pool("avg", 3, 2, 1, ceil_mode=True, dims=1, dialect="torch"), np.full((1, 1, 4), 6, np.float32)
    poolcli.translate(op, x.shape, "onnx").emit(tmp_path / "pool.onnx")
    assert poolcli.audit(tmp_path / "pool.onnx").hazards == []
    np.testing.assert_allclose(ReferenceEvaluator(str(tmp_path / "pool.onnx")).run(None, {"x": x})[0], [[[4, 6, 3]]])


@pytest.mark.parametrize(
    ("target", "dtype", "steps"),
    [
        *(("openvino", dtype, []) for dtype in ("int32", "int64", "float64")),
        ("flax", "int64", []),
        ("paddle", "float64", []),
        ("tosa", "float64", []),
        ("ncnn", "int32", []),
        ("mlx", "int8", ["pad", "pool"]),
        ("paddle", "int8", ["cast", "pool", "cast"]),
        ("mxnet", "bfloat16", ["cast", "pool", "cast"]),
    ],
)
def test_nothing_is_promised_in_a_type_that_the_target_gets_wrong(target, dtype, steps):
    found = poolcli.translate(STEM, (1, 1, 6, 6), target, dtype=dtype)
    assert steps_of(found) == steps
    assert steps or found.reason == f"{target} does not pool {dtype} this way"


def test_tflite_has_only_named_activations():
    found = poolcli.translate(Pool("max", 2, clamp=(-2, 3), dialect="tflite"), SHAPE, "tflite")
    assert steps_of(found) == ["pool", "clamp"] and "activation_m" not in str(found)


def test_none_exits_with_1_and_writes_nothing(tmp_path):
    words = ("1,2,8,8", "--output-size", 5, *TORCH, "--to", "onnx", "--emit", tmp_path / "pool.onnx")
    assert invoked("translate", *words, "--json", status=1).json["op"] is None
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"to": "keras"}, "tensorflow"),
        ({"shape": (1, 1, 0, 4)}, "empty pooled axis"),
        ({"op": "max"}, "must be a poolcli.Pool"),
        ({"dtype": "int8", "backward": True}, "needs floats"),
    ],
)
def test_bad_requests(changes, words):
    with pytest.raises(PoolError, match=words):
        poolcli.translate(**{"op": STEM, "shape": SHAPE, "to": "onnx"} | changes)


def test_code_is_for_three_targets():
    with pytest.raises(PoolError, match="torch, tensorflow, onnx"):
        invoked("translate", "1,2,8,8", "-k", 2, "--to", "ncnn", "--emit", "pool.py")
