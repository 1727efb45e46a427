import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import poolcli
from poolcli import Pool
from poolcli.compute.engine import Gradient
from poolcli.core import dtypes
from poolcli.explaining.verdict import verdict
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Tolerance
from poolcli.tensors.blocks import Source
from tests.support.sums import ORDERS

GLOBAL = Pool("avg", global_pool=True, dialect="torch")
NARROW = [np.float16, ml_dtypes.bfloat16]


@pytest.mark.parametrize("order", ORDERS)
def test_every_usual_order_passes_on_a_large_plane(rng, order):
    alternating = np.where(np.arange(96) % 2, 1e4, -1e4) + rng.random((100, 96))
    for plane in (rng.standard_normal((224, 224)), rng.random((90, 131)), np.full((64, 300), 0.1), alternating):
        x = plane.astype(np.float32)
        assert poolcli.check(x, GLOBAL, y=ORDERS[order](x).reshape(1, 1))


def test_a_large_average_that_is_slightly_wrong_fails(rng):
    x = rng.standard_normal((3, 224, 224), np.float32)
    assert not poolcli.check(x, GLOBAL, y=x.mean((1, 2), keepdims=True) * 1.05)
    assert not poolcli.check(x, GLOBAL, y=x[:, :-1].sum((1, 2), keepdims=True) / 224**2)


def test_a_mean_that_cancels_is_judged_by_the_size_of_its_terms(rng):
    x = rng.standard_normal((512, 512), np.float32)
    x -= x.mean() - np.float32(1e-4)
    verdicts = [poolcli.check(x, GLOBAL, y=np.float32([[y]])).verdict for y in (1.005e-4, 1.05e-4, 0)]
    assert verdicts == ["pass", "inconclusive", "fail"]


def test_infinity_of_the_wrong_sign_never_passes():
    x, op = np.float32([3e38, 3e38]), Pool("avg", 2)
    assert [poolcli.check(sign * x, op, y=np.float32([np.inf])).passed for sign in (1, -1)] == [True, False]
    assert not poolcli.check(np.float16([300, 300]), Pool("lp", 2), y=np.float16([-np.inf]))


def routed(x, dy, kernel, choose, stores=False):
    """Sends each window's gradient, in the type of x, to the tie that `choose` picks. Padding keeps the size."""
    reach = kernel // 2
    padded = np.pad(x.astype(np.float32), reach, constant_values=-np.inf)
    dx = np.zeros(padded.shape, x.dtype)
    for at in np.ndindex(dy.shape):
        window = sliding_window_view(padded, (kernel, kernel))[at]
        cell = tuple(at + choose(np.argwhere(window == window.max())))
        dx[cell] = dy[at] if stores else dx[cell] + dy[at]
    return dx[reach:-reach, reach:-reach]


def passes(x, op, dy, dx):
    """Under any_tie, without the search for a cause."""
    x, dy, dx = (Source.of(tensor, "tensor") for tensor in (x, dy, dx))
    return verdict(Judge(x, {"dx": dx}, Gradient(dy), Tolerance(any_tie=True)), op, explain=False).passed


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("signed", [False, True])
def test_any_tie_on_a_flat_narrow_plane(rng, dtype, signed):
    x, op = np.ones((32, 32), dtype), Pool("max", 9, 1, 4, dialect="torch")
    dy = (rng.standard_normal(x.shape) if signed else np.full(x.shape, 1 / 3)).astype(dtype)
    choices = (lambda ties: ties[0], lambda ties: ties[-1], lambda ties: ties[rng.integers(len(ties))])
    for choose in choices:
        assert poolcli.check(x, op, dy=dy, dx=routed(x, dy, 9, choose), any_tie=True)
        assert not passes(x, op, dy, routed(x, dy, 9, choose, stores=True))
    assert not passes(x, op, dy, np.zeros_like(x))


def test_any_tie_holds_a_gradient_to_the_given_indices():
    given = {"x": np.float32([5, 5, 5]), "op": Pool("max", 3, dialect="torch"), "dy": np.float32([2]), "any_tie": True}
    assert poolcli.check(**given, indices=[1], dx=np.float32([0, 2, 0]))
    assert not poolcli.check(**given, indices=[1], dx=np.float32([2, 0, 0]))


def test_any_tie_follows_ties_across_pieces(rng):
    x, op = np.ones((200, 200), np.float32), Pool("max", 9, 1, 4, dialect="torch")
    dy = rng.standard_normal(x.shape, np.float32)  # each window's own centre is a legal choice
    assert poolcli.check(x, op, dy=dy, dx=dy, any_tie=True)
    assert not passes(x, op, dy, np.where(np.arange(200) == 77, 0, dy))


def test_open_windows_are_left_out_and_the_others_judged():
    x, op = np.float32([[[1, np.nan, 3, 4]]]), Pool("max", [2], 2, dialect="openvino")
    report = poolcli.check(x, op, y=np.float32([[[1, 4]]]))
    assert (report.unjudged, "PASS y: 1 of 2" in str(report)) == ({"y": 1}, True)
    assert not poolcli.check(x, op, y=np.float32([[[1, 3]]]))


@pytest.mark.parametrize("rule", ["half-up", "half-even", "toward-zero", "floor"])
def test_tflites_rounding_is_told_from_the_others(rng, rule):
    x = rng.integers(-128, 128, (1, 8, 8, 4)).astype(np.int8)
    mean = x.reshape(1, 4, 2, 4, 2, 4).mean(axis=(2, 4))
    ways = {
        "half-up": np.floor(mean + 0.5),
        "half-even": np.rint(mean),
        "toward-zero": np.trunc(mean),
        "floor": np.floor(mean),
    }
    op = Pool("avg", 2, 2, dialect="tflite")
    assert poolcli.check(x, op, y=np.trunc(mean + np.copysign(0.5, mean)).astype(np.int8))
    assert [one.cause for one in poolcli.check(x, op, y=ways[rule].astype(np.int8)).explanations] == [f"round={rule}"]


def test_rounding_to_bfloat16_by_hand_is_that_of_ml_dtypes(rng):
    bits = np.concatenate([rng.integers(0, 2**32, 2**16), np.arange(2**16) << 16 | 0x8000]).astype(np.uint32)
    values, element = bits.view(np.float32), dtypes.TYPES["bfloat16"]
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(dtypes.rounded(values, element), values.astype(element.dtype).astype(np.float64))
