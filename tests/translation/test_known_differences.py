"""`translate` keeps clear of what real frameworks get wrong.

The calls in WRONG and RIGHT were run in the framework itself, in the version that fixtures/README.md names. Jittor was
1.3.11 and TensorFlow 2.22.1 without oneDNN. What concerns dfdx and TOSA is from their source and specification.
"""

import numpy as np
import pytest

import poolcli
from poolcli import Pool, PoolError
from poolcli.core import dtypes
from poolcli.pool import edited
from tests.translation.following import follow, pooled
from tests.translation.test_random import check

CEIL = {"ceil_mode": True}
REAL_CELLS = {"count_include_pad": False}
# What it does, the dialect, the pool in that dialect, the shape, the type, and whether the gradient counts.
WRONG = [
    ("steps by 2", "etl", Pool("max", 3, 3), (1, 1, 6, 6), "float32", False),
    ("steps by 2 at rank 5", "etl", Pool("max", (2, 3), (2, 3)), (2, 1, 1, 6, 6), "float32", False),
    ("steps by 2", "etl-cudnn", Pool("max", 3, 3), (1, 1, 6, 6), "float32", False),
    ("crashes", "etl", Pool("avg", 7, 7, 3), (1, 8, 7, 7), "float32", False),
    ("does not compile", "etl", Pool("avg", 2, 2, dims=3), (1, 1, 4, 4, 4), "float32", True),
    ("refuses", "jittor", Pool("max", (4, 2), 2), (1, 1, 4, 6), "float32", False),
    ("refuses despite padding", "jittor", Pool("avg", 3, 1, 1), (1, 1, 3, 3), "float32", False),
    ("shifts", "tensorflow", Pool("max", 1, 3, "same"), (1, 1, 1, 3, 1), "float32", False),
    ("spreads the gradient", "tensorflow", Pool("avg", (6, 2), (3, 2), "same"), (2, 5, 4, 2), "float32", True),
    ("gives NaN", "mxnet", Pool("avg", 1, 1, 1, **REAL_CELLS), (1, 1, 3, 3, 3), "float32", False),
    ("gives 0", "openvino", Pool("avg", 1, 4, **CEIL, **REAL_CELLS), (1, 1, 2, 2), "float32", False),
    ("gives 0", "openvino", Pool("max", 1, 1, (0, 2)), (1, 1, 4, 1), "int16", False),
    ("gives 0", "paddle", Pool("avg", 1, 1, 2, **REAL_CELLS), (2, 1, 5), "float32", False),
    ("refuses", "paddle", Pool("max", output_size=(5, 2)), (1, 8, 7, 1), "float16", False),
    ("adds a window", "ncnn", Pool("max", [2], 2, **CEIL), (1, 1), "float32", False),
    ("drops axes", "ncnn", Pool("avg", global_pool=True), (1, 2, 3, 3), "float32", False),
    ("drops axes", "dfdx", Pool("max", global_pool=True), (1, 2, 3, 3), "float32", False),
    ("refuses", "mlx", Pool("max", (3, 3), 1), (5, 5, 2), "float32", False),
    ("drops windows", "tinygrad", Pool("max", [1], 1, [(0, 3)], **CEIL), (1, 3, 9), "float32", False),
    ("gives a gradient of 0", "torch", Pool("avg", 256, 256), (1, 1, 256, 256), "float16", True),
]
RIGHT = [
    ("etl", Pool("max", 3, 3), (2, 6, 6)),
    ("etl", Pool("max", 2, 2), (1, 1, 6, 6)),
    ("etl", Pool("max", 3, 3), (1, 1, 3, 3)),
    ("etl", Pool("avg", 3, 3), (1, 1, 6, 6)),
    ("etl", Pool("avg", 3, 3, 1), (1, 1, 1, 1)),
    ("etl", Pool("max", (3, 2), (3, 1)), (1, 1, 6, 6)),
    ("jittor", Pool("min", 3, 1), (1, 1, 4, 4)),
    ("tensorflow", Pool("max", 2, 3, "same"), (1, 3, 3, 3, 1)),
    ("tensorflow", Pool("max", 1, 3, "same"), (1, 3, 3, 1)),
    ("ncnn", Pool("max", [1], 3, "same"), (1, 3)),
]


def in_dialect(dialect, op):
    return edited(op, dialect=dialect)


def calls(found):
    return [step for step in found.as_json()["steps"] if step["step"] == "pool"]


def is_unchanged(found):
    """Whether the translation makes the very call that it was asked for."""
    source = found.source
    return any(
        (call["text"], call["input_shape"]) == (str(source), source.plan.input_shape) and found.verdict == "call"
        for call in calls(found)
    )


@pytest.mark.parametrize(
    ("dialect", "op", "shape", "dtype", "backward"),
    [row[1:] for row in WRONG],
    ids=[f"{row[1]} {row[0]}" for row in WRONG],
)
def test_a_wrong_call_is_replaced(rng, dialect, op, shape, dtype, backward):
    flagged = {"count_include_pad": True} if dialect in ("torch", "jittor") and op.kind == "avg" else {}
    found = check(rng, edited(op, dialect=dialect, **flagged), shape, dialect, dtype, backward)
    assert found.verdict != "none" and not is_unchanged(found)


@pytest.mark.parametrize(("dialect", "op", "shape"), RIGHT)
def test_a_right_call_beside_a_wrong_one_stays(dialect, op, shape):
    found = poolcli.translate(in_dialect(dialect, op), shape, dialect)
    assert is_unchanged(found) and "Caution" not in str(found)


def test_etl_gets_a_rank_3_tensor():
    x = np.arange(36, dtype=np.float32).reshape(1, 1, 6, 6)
    found = poolcli.translate(Pool("max", 3, dialect="torch"), x.shape, "etl")
    assert [call["input_shape"] for call in calls(found)] == [(1, 6, 6)]
    assert follow(found.as_json()["steps"], "etl", x).ravel().tolist() == [14, 17, 32, 35]


@pytest.mark.parametrize(
    ("op", "target", "dtype", "call"),
    [
        (Pool("avg", 2, **CEIL), "jittor", "float32", "stride=(2, 2), padding=0, ceil_mode=True"),
        (Pool("avg", global_pool=True), "jittor", "float32", "AdaptiveAvgPool2d(output_size=(1, 1))"),
        (Pool("max", 5), "tosa", "float32", 'pad=[0, 0, 0, 0], nan_mode="PROPAGATE")'),
        (Pool("max", 5), "tosa", "int8", 'pad=[0, 0, 0, 0], nan_mode="PROPAGATE")'),
        (Pool("avg", 5), "tosa", "float16", 'input_zp=0, output_zp=0, acc_type="FP32")'),
        (Pool("avg", 1, zero_point=3), "tosa", "int8", 'input_zp=3, output_zp=3, acc_type="INT32")'),
        (Pool("max", output_size=3), "openvino", "float32", 'index_element_type="i32")'),
    ],
)
def test_a_call_has_the_arguments_that_the_framework_needs(op, target, dtype, call):
    found = poolcli.translate(in_dialect("torch", op), (1, 2, 5, 5), target, dtype=dtype)
    assert found.verdict == "call" and call in found.brief()


@pytest.mark.parametrize(
    ("op", "shape", "dtype", "backward", "words"),
    [
        (Pool("avg", 256, dialect="tflite"), (1, 256, 256, 1), "int16", False, "32 bits"),
        (Pool("avg", 256, dialect="tosa"), (1, 256, 256, 1), "int16", False, "32 bits"),
        (Pool("max", 2, dialect="tensorflow"), (1, 4, 4, 4, 1), "float32", True, "within 1e-5"),
    ],
)
def test_a_none_names_the_difference_that_is_in_the_way(op, shape, dtype, backward, words):
    found = poolcli.translate(op, shape, op.dialect, dtype=dtype, backward=backward)
    assert found.verdict == "none" and words in found.reason


def test_a_sum_that_just_fits_32_bits_is_one_call():
    op = Pool("avg", (255, 257), dialect="tflite")
    assert poolcli.translate(op, (1, 255, 257, 1), "tflite", dtype="int16").verdict == "call"


def test_what_remains_is_a_caution_in_every_form():
    found = poolcli.translate(Pool("avg", 2, dialect="torch"), (1, 1, 4, 4), "onnx", dtype="float64")
    (caution,) = found.as_json()["cautions"]
    assert "onnxruntime's CPU provider" in caution and caution in str(found) and caution in found.brief()


def test_a_source_that_its_own_framework_gets_wrong_is_a_caution():
    found = poolcli.translate(Pool("max", 3, dialect="etl"), (1, 1, 6, 6), "torch")
    assert found.verdict == "call" and "Caution: ETL uses stride 2" in str(found)


@pytest.mark.parametrize(
    ("dialect", "dtype", "dims"),
    [
        ("tosa", "float64", 2),
        ("mxnet", "bfloat16", 2),
        ("dfdx", "bfloat16", 2),
        ("ncnn", "uint64", 2),
        ("ncnn", "float64", 2),
        ("etl", "float16", 2),
        ("paddle", "bfloat16", 2),
        ("tensorflow", "uint32", 2),
        ("tensorflow", "float64", 3),
    ],
)
def test_strict_refuses_a_type_that_the_framework_lacks(dialect, dtype, dims):
    op, shape = Pool("max", 2, dims=dims, dialect=dialect, strict=True), (2,) * (dims + 2)
    pooled(np.ones(shape, np.float32), op)
    with pytest.raises(PoolError, match=f"{dialect} accepts only"):
        pooled(np.ones(shape, dtypes.named(dtype)), op)


def test_a_none_has_a_nearest_call_although_no_kernel_fits(rng):
    found = check(rng, Pool("lp", [3], 3, dialect="torch"), (2, 2, 8), "jittor", "float32")
    assert found.verdict == "none" and found.nearest
