from fractions import Fraction

import numpy as np
import pytest

import poolcli
from poolcli import Pool, PoolError
from tests.support.randomness import pick

ROUNDINGS = {
    "floor": lambda v: v // 1,
    "toward-zero": int,
    "half-even": round,
    "half-up": lambda v: (v + Fraction(1, 2)) // 1,
    "half-away": lambda v: int(v + Fraction(1 if v > 0 else -1, 2)),
}


@pytest.mark.parametrize("device", ["cpu", "numpy"])
@pytest.mark.parametrize("dtype", ["int8", "uint32", "int64", "uint64"])
def test_no_sum_overflows(rng, device, dtype):
    limits = np.iinfo(dtype)
    for _ in range(40):
        near = np.array([limits.min, limits.min + 1, limits.max - 1, limits.max, 0, 3], dtype)
        x, rule, divisor = rng.choice(near, (9, 6)), pick(rng, list(ROUNDINGS)), pick(rng, (6, 6, 4, -4, 1))
        scales = {"scale": 0.3, "output_scale": 0.7} if limits.bits < 64 and rng.random() < 0.5 else {}
        ratio = Fraction(float(np.float32(0.3))) / Fraction(float(np.float32(0.7))) if scales else 1
        exact = [ROUNDINGS[rule](Fraction(sum(row), divisor) * ratio) for row in x.tolist()]
        op = Pool("avg", [6], divisor=divisor, rules={"round": rule}, **scales)
        assert poolcli.forward(x, op, device=device)[:, 0].tolist() == [
            min(max(v, limits.min), limits.max) for v in exact
        ]


@pytest.mark.parametrize(
    ("options", "dtype", "bounds"),
    [
        ({"activation": "relu6", "scale": 0.05, "zero_point": -100}, "int8", [-100, 20]),
        ({"activation": "relu-1-1", "scale": 0.4}, "int8", [-3, 3]),
        ({"activation": "relu", "zero_point": 7}, "int8", [7, 127]),
        ({"clamp": "-2.5:"}, "float32", [-2.5, 127]),
    ],
)
def test_the_clamp(options, dtype, bounds):
    assert poolcli.forward(np.array([-128, 127], dtype), Pool("max", 1, **options)).tolist() == bounds


@pytest.mark.parametrize(
    ("options", "dtype", "words"),
    [
        ({"zero_point": 128}, "int8", "outside int8"),
        ({"output_zero_point": -1}, "uint8", "outside uint8"),
        ({"scale": 0}, "int8", "positive, finite"),
        ({"output_scale": 1e39}, "int8", "positive, finite"),
        ({"scale": "nan"}, "int8", "finite number"),
        ({"zero_point": 1}, "float32", "is for integers"),
        ({"clamp": (6, 0)}, "int8", "upside down"),
        ({"clamp": (0, 5.5)}, "int8", "whole numbers"),
        ({"clamp": (0, 6), "activation": "relu"}, "int8", "contradict"),
        ({"kind": "max", "output_scale": 2}, "int8", "does not requantise"),
        ({"dialect": "flax"}, "int8", "flax has no integer averages; choose from torch, onnx, tflite, tosa"),
    ],
)
def test_bad_input(options, dtype, words):
    with pytest.raises(PoolError, match=words):
        poolcli.forward(
            np.ones((1, 2, 2, 1), dtype), Pool(**{"kind": "avg", "kernel": 2, "dialect": "tflite", **options})
        )


def test_integers_have_no_gradient():
    with pytest.raises(PoolError, match="a gradient needs floats"):
        poolcli.backward(np.ones((1, 2, 2, 1), np.int8), [[[[1]]]], Pool("avg", 2, dialect="tflite"))
