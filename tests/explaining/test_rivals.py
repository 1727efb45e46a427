"""Results that a false cause would fit: it must lose to the true one, or else none is given."""

import numpy as np
import pytest

import poolcli
from poolcli import Pool
from tests.explaining.layer import draw


def causes(report):
    return [explanation.cause for explanation in report.explanations]


def test_nan_from_a_running_sum_was_written(rng):
    x = rng.standard_normal((2, 20), np.float32)
    x[:, 5] = np.nan
    totals = np.pad(np.cumsum(x, axis=1, dtype=np.float64), [(0, 0), (1, 0)])
    y = ((totals[:, 3:] - totals[:, :-3]) / 3).astype(np.float32)
    assert causes(poolcli.check(x, Pool("avg", 3, 1, dims=1, dialect="torch"), y=y)) == ["spread-nan"]


def test_a_bound_in_some_windows_was_written(rng):
    layer = draw(rng, "avg", 2, 2)
    y = layer.y()
    y = np.where((y > 0.5) & (rng.random(y.shape) < 0.7), np.float32(0.5), y)
    assert "unwritten" not in causes(poolcli.check(layer.x, layer.op, y=y))


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_one_right_value_everywhere_was_written(rng, kind):
    layer = draw(rng, kind)
    y = np.full_like(layer.y(), layer.y().max())
    assert causes(poolcli.check(layer.x, layer.op, y=y)) == []


def test_a_tail_of_zeros_is_no_clamp():
    x, y = np.float32([-1.25, -3.5, 2.75, 1.5, 3.25, 0.75]), np.float32([-1.25, 0, 0])
    assert causes(poolcli.check(x, Pool("max", 2, dialect="torch"), y=y)) == ["unwritten"]


def test_a_saturating_sum_is_no_clamp(rng):
    x = (rng.integers(-100, 100, (1, 1, 1, 12)) + rng.integers(-20, 20, (1, 25, 26, 12))).astype(np.int8)
    total = x.sum(axis=(1, 2), keepdims=True).clip(-(2**15), 2**15 - 1)
    y = (np.sign(total) * ((np.abs(total) + 325) // 650)).astype(np.int8)
    assert causes(poolcli.check(x, Pool("avg", (25, 26), dialect="tflite"), y=y)) == ["saturated"]


def test_a_start_value_is_no_clamp(rng):
    layer = draw(rng, "max", 2, 2)
    layer.x[:, :, :2, :2] = -np.inf
    y = np.maximum(layer.y(), np.float32(-3.4e38))
    assert causes(poolcli.check(layer.x, layer.op, y=y)) == ["start=-3.4e+38"]


def test_an_overhang_that_one_axis_counts_is_no_padding(rng):
    x = rng.standard_normal((1, 2, 6, 6), np.float32)
    y = np.pad(x, [(0, 0), (0, 0), (0, 2), (0, 2)]).reshape(1, 2, 2, 4, 2, 4).sum(axis=(3, 5)) / np.float32([16, 8])
    assert causes(poolcli.check(x, Pool("avg", 4, ceil_mode=True, dialect="torch"), y=y)) == ["border-divisor"]


def test_a_float32_reciprocal_is_no_factor_of_1(rng):
    x = rng.standard_normal((2, 9))
    y = x.reshape(2, 3, 3).sum(axis=-1) * float(np.float32(1 / 3))
    assert causes(poolcli.check(x, Pool("avg", 3, dims=1, dialect="torch"), y=y)) == ["narrow-type"]


def test_a_share_of_the_window_is_no_constant_factor(rng):
    x = rng.uniform(1, 2, (2, 12)).astype(np.float32)
    y = np.sqrt((x.reshape(2, 3, 4) ** 2).sum(axis=-1) * np.float32(5 / 4))
    assert causes(poolcli.check(x, Pool("lp", 4, 4, dims=1, dialect="onnx"), y=y)) == ["other-weights"]


def test_no_index_in_a_window_of_minus_infinity_is_no_start_from_zero():
    x = np.float32([1.5, 2.5, -np.inf, -np.inf, 4.5, 3.5])
    assert causes(poolcli.check(x, Pool("max", 2, dialect="torch"), indices=[1, -1, 4])) == ["no-winner"]


def test_nan_that_is_dropped_by_its_place_is_named(rng):
    x = rng.standard_normal((4, 30), np.float32)
    x[rng.random(x.shape) < 0.2] = np.nan
    y = x[:, 0::3]
    for tap in (1, 2):
        y = np.where(y > x[:, tap::3], y, x[:, tap::3])
    assert causes(poolcli.check(x, Pool("max", 3, dims=1, dialect="torch"), y=y)) == ["nan-handling"]


def test_a_constant_that_a_rule_gives_was_written():
    op, x = Pool("avg", [2], ceil_mode=True, dialect="torch"), np.float32([[1, 2, 3, 4, 5]])
    assert causes(poolcli.check(x, op, dy=np.ones((1, 3), np.float32), dx=np.full_like(x, 0.5))) == ["divisor=kernel"]


def test_a_mean_of_ones_that_is_too_small_was_written():
    x, op = np.ones((1, 3, 5, 5), np.float32), Pool("avg", 5, dialect="torch")
    assert causes(poolcli.check(x, op, y=np.full((1, 3, 1, 1), 0.76, np.float32))) == []


@pytest.mark.parametrize("shape", [(1, 2), (1, 4), (4, 16)])
def test_an_error_just_past_the_bound_is_no_factor_of_1(rng, shape):
    x, op = rng.uniform(1, 2, shape).astype(np.float32), Pool("max", 2, dims=1, dialect="torch")
    y = np.nextafter(x.reshape(len(x), -1, 2).max(axis=-1), np.float32(9))
    assert causes(poolcli.check(x, op, y=y)) == []


def test_a_cell_of_x_is_no_padding():
    x, op = np.float32([[-1, -2, -1, -3]]), Pool("max", [2], [4], [1], [2], dialect="torch")
    found = causes(poolcli.check(x, op, y=np.float32([[-1]])))
    assert found[0] == "ignored-dilation" and "pad=-1" not in found


def test_a_dialect_is_no_cause(rng):
    x, dy = rng.integers(0, 2, (1, 2, 6, 6)).astype(np.float32), rng.standard_normal((1, 2, 3, 3), np.float32)
    x[0, 0, 0, 0] = np.nan
    theirs = Pool("max", 2, 2, dialect="dfdx")
    y, dx = poolcli.forward(x, theirs, device="numpy"), poolcli.backward(x, dy, theirs, device="numpy")
    report = poolcli.check(x, Pool("max", 2, 2, dialect="torch"), y=y, dy=dy, dx=dx)
    assert "dfdx" in report.dialects and not any("dialect" in cause for cause in causes(report))


def test_a_cause_says_which_wrong_elements_it_leaves_out(rng):
    layer = draw(rng, "avg", 2, 2, batch=2, channels=2, height=8, width=8)
    y = np.concatenate([layer.y()[1:], layer.dy(rng)[:1]])
    (explanation,) = poolcli.check(layer.x, layer.op, y=y).explanations
    assert explanation.summary.endswith(
        "does not account for 32 of the 64 wrong elements of y, which would be read from outside x (only in sample 1)"
    )


def test_a_cause_says_which_wrong_tensor_it_leaves_out(rng):
    layer = draw(rng, "max")
    report = poolcli.check(
        layer.x, layer.op, y=2 * layer.y(), dy=layer.dy(rng), dx=rng.random(layer.x.shape, np.float32)
    )
    assert report.explanations[0].summary == "every value is 2 times the right one; it does not account for dx"


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_a_column_of_one_constant_is_no_start_and_no_clamp(rng, kind):
    layer = draw(rng, kind)
    y = layer.y()
    y[..., -1] = 77
    assert causes(poolcli.check(layer.x, layer.op, y=y)) == []


def test_one_output_of_noise_is_no_number(rng):
    x, op = rng.standard_normal((1, 4), np.float32), Pool("avg", 4, dims=1, dialect="torch")
    assert [causes(poolcli.check(x, op, y=y)) for y in rng.standard_normal((8, 1, 1), np.float32)] == [[]] * 8


def test_a_whole_number_among_whole_numbers_is_no_start():
    x, op = np.float32([[3, 8, 1, 5]]), Pool("max", 4, dims=1, dialect="torch")
    assert causes(poolcli.check(x, op, y=np.float32([[9]]))) == []
