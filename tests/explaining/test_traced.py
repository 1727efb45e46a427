"""Faults in addresses, window bounds and routes, planted on random shapes in the pooling of `layer.py`.

Each fault of `tests/recorded/faults.jsonl` that needs the trace has a function here that makes it afresh.
`POOLCLI_TEST_ROUNDS` draws more of each.
"""

import os
from dataclasses import replace

import numpy as np
import pytest

import poolcli
from poolcli import Pool
from tests.explaining.layer import Layer, adaptive, dense, draw, noise, sliding, spaced, strided
from tests.support.randomness import pick

ROUNDS = int(os.environ.get("POOLCLI_TEST_ROUNDS", 1))


def read_as_dense(x, axis, unit):
    padding = [(0, -size % unit if number == axis else 0) for number, size in enumerate(x.shape)]
    return np.pad(x, padding).reshape(-1)[: x.size].reshape(x.shape)


def last(array):
    return np.ascontiguousarray(np.moveaxis(array, 1, -1))


def first(array):
    return np.moveaxis(array, -1, 1)


def channels_last(layer, y):
    return replace(layer, op=poolcli.pool.edited(layer.op, layout="channels-last"), x=last(layer.x)), {"y": last(y)}


def last_window_is_short(rng):
    layer = draw(rng, kernel=3, channels=4, height=9)
    return layer, {"y": replace(layer, columns=[*layer.columns[:-1], layer.columns[-1][:-1]]).y()}, "other-windows"


def mean_of_two_runs(rng):
    layer = draw(rng, "max")
    other = rng.standard_normal(layer.x.shape, np.float32)
    return layer, {"y": (replace(layer, x=layer.x + other).y() + replace(layer, x=layer.x - other).y()) / 2}, None


def one_output_is_zero(rng):
    layer = draw(rng, "max", 2, 2, x=noise(rng) + 4)
    y = layer.y()
    y.flat[rng.integers(y.size)] = 0
    return layer, {"y": y}, "unwritten"


def padded_rows_read_as_dense(rng):
    x = noise(rng, 1, 8, *rng.integers(3, 8, 2))
    layer = Layer(Pool("avg", global_pool=True, dialect="torch"), x, *([range(size)] for size in x.shape[2:]))
    return *channels_last(layer, replace(layer, x=first(read_as_dense(last(x), 2, 8))).y()), "input-strides"


def adaptive_extents_swapped(rng):
    layer = adaptive(
        rng, "max", 2, x := noise(rng, channels=4, height=(height := rng.integers(6, 9)), width=height + 2)
    )
    rows, columns = spaced(height, 2, extent=x.shape[3]), spaced(x.shape[3], 2, extent=height)
    return layer, {"y": replace(layer, rows=rows, columns=columns).y()}, "other-windows"


def batch_size_is_stale(rng):
    layer = draw(rng, batch=4)
    return layer, {"y": layer.y()[:3]}, None


def indices_use_padded_width(rng):
    layer = draw(rng, "max", padding=1)
    rows, columns = layer.winners()
    return layer, {"indices": rows * (layer.x.shape[3] + 2) + columns}, "index-strides"


def indices_count_by_columns(rng):
    layer = draw(rng, "max")
    rows, columns = layer.winners()
    return layer, {"indices": columns * layer.x.shape[2] + rows}, "index-strides"


def running_maximum_not_updated(rng):
    layer = draw(rng, "max")
    places = layer.places(choose=lambda cells: ((cells > cells[..., :1]) * np.arange(cells.shape[-1])).argmax(axis=-1))
    return layer, {"dy": (dy := layer.dy(rng)), "dx": layer.routed(dy, places)}, "gradient-route"


def quarter_of_outputs_written(rng):
    layer = draw(rng, "max", 2, 2)
    y = layer.y()
    y.flat[y.size // 4 :] = 0
    return layer, {"y": y}, "unwritten"


def backward_guesses_its_kernel(rng):
    x = noise(rng, height=pick(rng, (9, 11)))
    layer = Layer(Pool("avg", (5, 2), (2, 1), dialect="torch"), x, sliding(x.shape[2], 5, 2), sliding(x.shape[3], 2, 1))
    guessed = [
        sliding(n, n // len(w), n // len(w))[: len(w)]
        for n, w in zip(x.shape[2:], (layer.rows, layer.columns), strict=True)
    ]
    return layer, {"dy": (dy := layer.dy(rng)), "dx": Layer(layer.op, x, *guessed).dx(dy)}, "other-windows"


def coarse_multiplier(rng):
    x = rng.integers(60, 127, (1, 12, 5, int(rng.integers(5, 9)))).astype(np.int8)
    layer = Layer(Pool("avg", (3, 4), (1, 2), dialect="tflite"), x, sliding(5, 3, 1), sliding(x.shape[3], 4, 2))
    sums = np.round(layer.y().astype(np.float64) * 12).astype(int)
    return *channels_last(layer, ((sums * 21 + 128) >> 8).astype(np.int8)), "scaled="


def adaptive_end_rounded_down(rng):
    layer = adaptive(rng, "avg", 3, noise(rng, height=pick(rng, (7, 8, 10)), width=pick(rng, (7, 10, 11))))
    theirs = Layer(layer.op, layer.x, *(spaced(size, 3, np.floor) for size in layer.x.shape[2:]))
    results = {"y": theirs.y()} if rng.random() < 0.5 else {"dy": (dy := layer.dy(rng)), "dx": theirs.dx(dy)}
    return layer, results, "other-windows"


def sample_stride_rounded_up(rng):
    layer = adaptive(rng, "avg", 3, noise(rng, batch=3))
    strides = dense(y := layer.y())
    return layer, {"y": strided(rng, y, [-(-strides[0] // 32) * 32, *strides[1:]])}, "output-strides"


def storage_offset_ignored(rng):
    layer = draw(rng, batch=3)
    x = strided(rng, layer.x, dense(layer.x), -layer.x[0].size)
    return *channels_last(layer, replace(layer, x=x).y()), "input-strides"


def strided_output_written_densely(rng):
    layer = draw(rng, "avg", 2, 2)
    y = layer.y()
    return layer, {"y": np.append(y, np.zeros_like(y))[::2].reshape(y.shape)}, "output-strides"


def channel_tail_misplaced(rng):
    layer = draw(rng, channels=rng.integers(9, 15))
    y = layer.y()
    y[:, 8:] = y[:, : y.shape[1] - 8]
    return *channels_last(layer, y), "input-strides"


def bounds_checked_for_first_lane(rng):
    layer = draw(rng, "max", 5, 1, 2, width=rng.integers(17, 25))
    columns = [range(max(cells.start, j), cells.stop) if j < 8 else cells for j, cells in enumerate(layer.columns)]
    return layer, {"y": replace(layer, columns=columns).y()}, "other-windows"


def result_never_copied_back(rng):
    layer = draw(rng)
    return layer, {"y": layer.dy(rng)}, None


def padding_is_a_finite_number(rng):
    layer = draw(rng, "max", 3, 2, 1, x=noise(rng) * 30 - 200)
    padded = np.pad(layer.x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=-127.5)
    return layer, {"y": draw(rng, "max", 3, 2, x=padded).y()}, "pad=-127.5"


def average_pads_with_a_number(rng):
    layer = draw(rng, "avg", 3, 2, 1)
    padded = np.pad(layer.x, [(0, 0), (0, 0), (1, 1), (1, 1)], constant_values=1.5)
    return layer, {"y": draw(rng, "avg", 3, 2, x=padded).y()}, "pad=1.5"


def dx_not_cleared(rng):
    layer = draw(rng, "max", 2, 2)
    dy, junk = 2 * layer.dy(rng), rng.standard_normal(layer.x.shape, np.float32)
    return layer, {"dy": dy, "dx": layer.dx(dy) + junk}, "not-cleared"


def indices_read_in_wrong_layout(rng):
    layer = draw(rng, "max")
    dy = layer.dy(rng)
    return layer, {"dy": dy, "dx": layer.routed(dy, last(layer.places()).reshape(dy.shape))}, "gradient-route"


def window_index_used_as_plane_index(rng):
    layer = draw(rng, "max", 2, 2)
    (rows, columns), dy = layer.winners() % 2, layer.dy(rng)
    return layer, {"dy": dy, "dx": layer.routed(dy, 2 * rows + columns)}, "gradient-route"


def gradient_to_first_cell(rng):
    layer = draw(rng, "max")
    places = layer.places(choose=lambda cells: np.zeros(cells.shape[:2], int))
    return layer, {"dy": (dy := layer.dy(rng)), "dx": layer.routed(dy, places)}, "gradient-route"


def backward_stops_after_one_window(rng):
    layer = draw(rng, "max", 2, 2)
    dy = layer.dy(rng)
    dx = replace(layer, rows=layer.rows[:1], columns=layer.columns[:1]).dx(dy[:, :, :1, :1])
    return layer, {"dy": dy, "dx": dx}, "unwritten"


def row_stride_is_height(rng):
    layer = draw(rng)
    x = strided(rng, layer.x, [*dense(layer.x)[:2], layer.x.shape[2], 1])
    return layer, {"y": replace(layer, x=x).y()}, "input-strides"


def every_sample_reads_the_first(rng):
    layer = draw(rng, batch=rng.integers(2, 5))
    return layer, {"y": layer.y()[[0] * len(layer.x)]}, "input-strides"


def aligned_rows_read_as_dense(rng):
    layer = draw(rng, width=pick(rng, (6, 7, 9, 10)))
    return layer, {"y": replace(layer, x=read_as_dense(layer.x, 3, 4)).y()}, "input-strides"


def clamp_has_no_lower_bound(rng):
    layer = draw(rng, "max", 2, 2, x=(noise(rng) * 31).astype(np.int8))
    layer = replace(layer, op=Pool("max", 2, 2, clamp=(40, 100), dialect="tflite"))
    return *channels_last(layer, np.minimum(layer.y(), 100).astype(np.int8)), "clamp=-inf:100"


def winner_compared_with_rounded_y(rng):
    layer = draw(rng)
    return layer, {"dy": layer.dy(rng), "dx": np.zeros_like(layer.x)}, "gradient-lost"


def some_gradient_is_dropped(rng):
    layer = draw(rng)
    dy = layer.dy(rng)
    return layer, {"dy": dy, "dx": layer.dx(dy * (rng.random(dy.shape) < 0.7))}, "gradient-lost"


def middle_column_counts_twice(rng):
    layer = draw(rng, "avg", 3)
    columns = [[*cells, cells[1]] for cells in layer.columns]
    return layer, {"y": replace(layer, columns=columns).y()}, "other-weights"


def rows_within_a_window_step_by_the_height(rng):
    layer = draw(rng, "max", 2, 2)
    lower = strided(rng, layer.x, dense(layer.x), layer.x.shape[2])
    tops = replace(layer, rows=[cells[:1] for cells in layer.rows])
    return layer, {"y": np.maximum(tops.y(), replace(tops, x=lower).y())}, "input-strides"


def inner_rows_lose_a_column_at_a_seam(rng):
    layer = draw(rng, "avg", 3, 1)
    y = layer.y()
    y[:, :, 1:, 2] = replace(layer, columns=[range(3, 5)]).y()[:, :, 1:, 0]
    return layer, {"y": y}, "other-windows"


def height_and_width_exchanged(rng):
    layer = draw(rng, kernel=2, stride=2)
    x = layer.x.reshape(*layer.x.shape[:2], *layer.x.shape[:1:-1])
    return layer, {"y": Layer(layer.op, x, layer.columns, layer.rows).y()}, "swapped-sizes"


def maximum_by_magnitude(rng):
    layer = draw(rng, "max")
    places = layer.places(choose=lambda cells: np.abs(cells).argmax(axis=-1))
    return (
        layer,
        {"y": layer.x.reshape(*layer.x.shape[:2], -1)[(*np.indices(places.shape)[:2], places)]},
        "other-winner",
    )


def search_starts_from_old_output(rng):
    layer = draw(rng, "max", batch=2, channels=4)
    return layer, {"y": np.maximum(layer.y(), 3 * layer.dy(rng))}, "not-cleared"


def maximum_is_a_little_high(rng):
    layer = draw(rng, "max", batch=2)
    return layer, {"y": layer.y() + np.maximum(layer.dy(rng), 0) / 4}, None


def fixed_divisor_by_rescaling(rng):
    layer, divisor = draw(rng, "avg", 3, 2, 1), int(rng.integers(2, 8))
    op = Pool("avg", 3, 2, 1, divisor=divisor, dialect="torch")
    return replace(layer, op=op), {"y": layer.y() * np.float32(9 / divisor)}, "border-divisor"


def reshape_backwards(rng):
    count, kernel = rng.integers(2, 5, 2).tolist()
    x = noise(rng, height=count * kernel, width=count * kernel)
    layer = (
        adaptive(rng, pick(rng, ("max", "avg")), count, x)
        if rng.random() < 0.5
        else draw(rng, None, kernel, kernel, x=x)
    )
    interleaved = [range(start, count * kernel, count) for start in range(count)]
    theirs, dy = replace(layer, rows=pick(rng, (interleaved, layer.rows)), columns=interleaved), layer.dy(rng)
    return layer, {"y": theirs.y()} if rng.random() < 0.7 else {"dy": dy, "dx": theirs.dx(dy)}, "other-windows"


def partial_channel_block_overlaps(rng):
    layer = draw(rng, None, 2, 2, batch=1, channels=pick(rng, (12, 20)))
    x, tail = layer.x.copy(), last(layer.x[:, -4:]).reshape(-1)
    blocked = np.append(tail, rng.uniform(-4, 4, tail.size)).reshape(1, *x.shape[2:], 8)
    x[:, -4:] = first(blocked[..., :4])
    y = replace(layer, x=x).y()
    return *(channels_last(layer, y) if rng.random() < 0.5 else (layer, {"y": y})), "input-strides"


def result_stored_as_another_type(rng):
    layer, stored = draw(rng, "max"), pick(rng, ("float64", "float16", "int64"))
    name, right = ("indices", layer.places().astype(np.int32)) if stored == "int64" else ("y", layer.y())
    raw = np.append(right.astype(stored).reshape(-1).view(np.uint8), np.zeros(right.nbytes, np.uint8))
    return layer, {name: raw[: right.nbytes].view(right.dtype).reshape(right.shape)}, f"dtype={stored}"


def quantisation_ignored(rng):
    layer = draw(rng, "avg", 3, x=(noise(rng) * 25).astype(np.int8))
    op = Pool(
        "avg", 3, layer.op.stride, dialect="onnx", zero_point=-5, output_zero_point=3, scale=0.1, output_scale=0.07
    )
    mean = layer.y().astype(np.float64)
    y = np.round(pick(rng, (mean, mean + 8, (mean + 5) / 0.7 - 5))).clip(-128, 127).astype(np.int8)
    return replace(layer, op=op), {"y": y}, "ignored-quantisation"


def nan_becomes_a_number(rng):
    layer, number = draw(rng, batch=2), pick(rng, (0, -1, 65504))
    layer.x[rng.random(layer.x.shape) < 0.1] = np.nan
    return layer, {"y": np.nan_to_num(layer.y(), nan=number)}, f"nan={number}"


def zeros_where_the_value_is_small(rng):
    layer = draw(rng, "avg", batch=2)
    return layer, {"y": np.where(np.abs(layer.y()) < 0.3, np.float32(0), layer.y())}, None


def another_cell_of_the_window_wins(rng):
    layer = draw(rng, "max", 3)
    places = layer.places(
        choose=lambda cells: np.where(
            rng.random(cells.shape[:2]) < 0.03, cells.argsort()[..., -3], cells.argmax(axis=-1)
        )
    )
    places[0, 0, 0, 0] = layer.places(choose=lambda cells: cells.argmin(axis=-1))[0, 0, 0, 0]
    return layer, {"y": layer.x.reshape(*layer.x.shape[:2], -1)[(*np.indices(places.shape)[:2], places)]}, None


FAULTS = [
    *(last_window_is_short, mean_of_two_runs, one_output_is_zero, padded_rows_read_as_dense, adaptive_extents_swapped),
    *(batch_size_is_stale, indices_use_padded_width, running_maximum_not_updated, quarter_of_outputs_written),
    *(backward_guesses_its_kernel, coarse_multiplier, adaptive_end_rounded_down, sample_stride_rounded_up),
    *(storage_offset_ignored, strided_output_written_densely, channel_tail_misplaced, bounds_checked_for_first_lane),
    *(result_never_copied_back, padding_is_a_finite_number, dx_not_cleared, indices_read_in_wrong_layout),
    *(window_index_used_as_plane_index, gradient_to_first_cell, backward_stops_after_one_window, row_stride_is_height),
    *(every_sample_reads_the_first, aligned_rows_read_as_dense, clamp_has_no_lower_bound),
    *(winner_compared_with_rounded_y, indices_count_by_columns, average_pads_with_a_number, some_gradient_is_dropped),
    *(middle_column_counts_twice, maximum_by_magnitude, rows_within_a_window_step_by_the_height),
    *(inner_rows_lose_a_column_at_a_seam, height_and_width_exchanged),
    *(search_starts_from_old_output, maximum_is_a_little_high, fixed_divisor_by_rescaling, reshape_backwards),
    *(partial_channel_block_overlaps, result_stored_as_another_type, quantisation_ignored, nan_becomes_a_number),
    *(zeros_where_the_value_is_small, another_cell_of_the_window_wins),
]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gets_its_cause_and_no_other(rng, fault):
    for _ in range(ROUNDS):
        layer, results, cause = fault(rng)
        report = poolcli.check(layer.x, layer.op, **results)
        named = [each.cause.startswith(cause or "?") for each in report.explanations]
        assert (report.passed, named) == (False, [True] if cause else []), f"{layer.op} {layer.x.shape}\n{report}"
