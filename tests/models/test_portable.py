"""A rewriting is proven at any size, and one for every size holds at each."""

import itertools

import numpy as np
import pytest

import poolcli
from poolcli import Pool
from poolcli.models import portable
from poolcli.translation import steps
from tests.translation.following import pooled

FLOAT = np.dtype("float32")
HALVE = Pool("avg", 2, 2, ceil_mode=True, count_include_pad=True, dialect="onnx")


def rewritten(op, shape, every_size):
    """Past the cache, so that a planted fault neither hides nor stays."""
    return portable.portable_steps.__wrapped__(op, shape, FLOAT, every_size)


@pytest.mark.parametrize("size", [7, 4097, 10**6 + 1])
def test_a_rewriting_at_any_size(size):
    (call,) = rewritten(HALVE, (1, 1, size, size), every_size=False)
    assert str(call) == "AveragePool(kernel_shape=[2, 2], strides=[2, 2], pads=[0, 0, 1, 1], count_include_pad=0)"


@pytest.mark.parametrize("size", [7, 4097, 10**6 + 1])
@pytest.mark.parametrize("sides", [(0, 0, 0), (1, 1, 1), (0, 1, 1)], ids=["a lost window", "a shift", "a divisor"])
def test_a_wrong_rewriting_is_refused_at_any_size(monkeypatch, size, sides):
    monkeypatch.setattr(portable, "_at_every_size", lambda op, axis: sides)
    assert rewritten(HALVE, (1, 1, size, size), every_size=True) is None


@pytest.mark.parametrize(("kind", "counted"), [("max", None), ("avg", False), ("avg", True), ("lp", None)])
def test_a_rewriting_for_every_size_holds_at_each(rng, kind, counted):
    tried = 0
    for kernel, stride, padding in itertools.product((2, 3), (1, 2, 3), ("same", [(1, 1)], [(0, 3)])):
        op = Pool(kind, [kernel], stride, padding, ceil_mode=True, count_include_pad=counted, dialect="onnx")
        if found := rewritten(op, (1, 1, 13), every_size=True):
            (call,), tried = steps.calls_of(found), tried + 1
            for size in range(kernel, kernel + stride + 1):
                x = rng.standard_normal((1, 1, size), np.float32)
                y = poolcli.forward(steps.forward(found[:-1], x), call.op, device="numpy")
                np.testing.assert_allclose(y, pooled(x, op), 1e-5, 1e-6, err_msg=f"{op} {size}")
    assert tried >= 10
