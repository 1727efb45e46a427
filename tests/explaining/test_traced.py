"""Faults in addresses, window bounds and routes, planted on random shapes in a pooling that is written here.

Each fault of `tests/recorded/faults.jsonl` that needs the trace has a function here that makes it afresh.
`POOLCLI_TEST_ROUNDS` draws more of each.
"""

import itertools
import os
import re
from dataclasses import dataclass, replace

import numpy as np
import pytest

import poolcli
from poolcli import Pool
from tests.support.randomness import pick

ROUNDS = int(os.environ.get("POOLCLI_TEST_ROUNDS", 1))


@dataclass(frozen=True)
class Layer:
    """2-D and channels-first, with PyTorch's rules, but an average counts only real cells."""

    op: Pool
    x: np.ndarray
    rows: list
    columns: list

    def windows(self):
        for (i, rows), (j, columns) in itertools.product(enumerate(self.rows), enumerate(self.columns)):
            yield i, j, np.array(list(itertools.product(rows, columns)), int).reshape(-1, 2).T

    def y(self):
        y = np.empty((*self.x.shape[:2], len(self.rows), len(self.columns)), np.float32)
        for i, j, (rows, columns) in self.windows():
            cells = self.x[:, :, rows, columns].astype(np.float64)
            y[:, :, i, j] = cells.max(axis=-1) if self.op.kind == "max" else cells.mean(axis=-1)
        return y

    def winners(self, choose=lambda cells: cells.argmax(axis=-1)):
        """The row and the column of each window's."""
        found = np.empty((2, *self.y().shape), int)
        for i, j, cells in self.windows():
            found[..., i, j] = cells[:, choose(self.x[:, :, cells[0], cells[1]])]
        return found

    def routed(self, dy, places):
        """dx, if each window's gradient goes to that flat place of its plane."""
        dx = np.zeros((*self.x.shape[:2], self.x[0, 0].size), np.float32)
        np.add.at(dx, (*np.indices(dy.shape)[:2], places), dy)
        return dx.reshape(self.x.shape)

    def places(self, **search):
        return np.ravel_multi_index(tuple(self.winners(**search)), self.x.shape[2:])

    def dx(self, dy):
        if self.op.kind == "max":
            return self.routed(dy, self.places())
        dx = np.zeros_like(self.x)
        for i, j, (rows, columns) in self.windows():
            dx[:, :, rows, columns] += dy[:, :, i, j, None] / len(rows)
        return dx

    def dy(self, rng):
        return rng.standard_normal(self.y().shape, np.float32)


def sliding(size, kernel, stride, padding=0):
    starts = range(-padding, size + padding - kernel + 1, stride)
    return [range(max(start, 0), min(start + kernel, size)) for start in starts]


def spaced(size, count, end=np.ceil, extent=None):
    extent = extent or size
    return [range(i * extent // count, min(int(end((i + 1) * extent / count)), size)) for i in range(count)]


def noise(rng, batch=None, channels=None, height=None, width=None):
    sizes = [batch or rng.integers(1, 4), channels or rng.integers(2, 5), height or rng.integers(6, 11)]
    return rng.uniform(-4, 4, (*sizes, width or sizes[2] + rng.integers(1, 4))).astype(np.float32)


def draw(rng, kind=None, kernel=None, stride=None, padding=0, x=None, **sizes):
    kind, kernel = kind or pick(rng, ("max", "avg")), kernel or int(rng.integers(2, 4))
    x, stride = noise(rng, **sizes) if x is None else x, stride or int(rng.integers(1, kernel + 1))
    op = Pool(kind, kernel, stride, padding, dialect="torch", count_include_pad=False if kind == "avg" else None)
    return Layer(op, x, *(sliding(size, kernel, stride, padding) for size in x.shape[2:]))


def adaptive(rng, kind, count, x):
    return Layer(Pool(kind, output_size=count, dialect="torch"), x, *(spaced(size, count) for size in x.shape[2:]))


def strided(rng, array, strides, offset=0):
    """The array's memory read with other strides. Beyond its ends lies junk."""
    addresses = offset + np.tensordot(strides, np.indices(array.shape), 1)
    junk = rng.uniform(-4, 4, array.shape).astype(array.dtype)
    return np.where((addresses >= 0) & (addresses < array.size), array.take(addresses, mode="clip"), junk)


def dense(array):
    return [int(np.prod(array.shape[axis + 1 :])) for axis in range(array.ndim)]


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
]


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_gets_its_cause_and_no_other(rng, fault):
    for _ in range(ROUNDS):
        layer, results, cause = fault(rng)
        report = poolcli.check(layer.x, layer.op, **results)
        named = [each.cause.startswith(cause or "?") for each in report.explanations]
        assert (report.passed, named) == (False, [True] if cause else []), f"{layer.op} {layer.x.shape}\n{report}"


def other_strides(rng, array):
    """One or two of the strides changed, each with the words that tell it."""
    strides, nouns = dense(array), ("samples", "channels", "rows")
    axes = rng.choice(3, rng.integers(1, 3), replace=False)
    for axis in axes:
        strides[axis] += pick(rng, (-3, -2, -1, 1, 2, 3, 5) if axis < 2 else (-2, -1, 1, 2))
    return strides, [rf"{nouns[axis]}[a-z ]* {strides[axis]} apart" for axis in axes]


def input_strides(rng):
    layer = draw(rng, batch=2)
    (strides, words), offset = other_strides(rng, layer.x), pick(rng, (0, 0, 0, 3))
    x = strided(rng, layer.x, strides, offset)
    return layer, {"y": replace(layer, x=x).y()}, "input-strides", [*words, "offset 3" if offset else ""]


def output_strides(rng):
    layer = draw(rng, batch=2, stride=pick(rng, (1, 2)), height=9)
    y = layer.y()
    (strides, words), buffer = other_strides(rng, y), np.zeros(3 * y.size, np.float32)
    buffer[np.tensordot(strides, np.indices(y.shape), 1)] = y
    return layer, {"y": buffer[: y.size].reshape(y.shape)}, "output-strides", words


def index_strides(rng):
    layer, offset = draw(rng, "max"), int(rng.integers(2, 9))
    (rows, columns), stride = layer.winners(), layer.x.shape[3] + int(rng.integers(1, 9))
    words = [rf"rows[a-z ]* {stride} apart", f"offset {offset}"]
    return layer, {"indices": offset + stride * rows + columns}, "index-strides", words


def window_bounds(rng):
    layer, name = draw(rng, kernel=3, batch=2, channels=4), pick(rng, ("rows", "columns"))
    windows = list(getattr(layer, name))
    number, (start, stop) = rng.integers(len(windows)), pick(rng, ((0, -1), (1, 0), (-1, 0), (0, 1), (1, 1), (0, -2)))
    moved = range(max(windows[number].start + start, 0), min(windows[number].stop + stop, windows[-1].stop))
    if moved == windows[number]:
        return window_bounds(rng)
    windows[number], theirs, dy = moved, replace(layer, **{name: windows}), layer.dy(rng)
    results = {"y": theirs.y()} if rng.random() < 0.7 else {"dy": dy, "dx": theirs.dx(dy)}
    spelled = rf"{moved[0]}\.\.{moved[-1]}" if len(moved) > 1 else moved[0]
    return layer, results, "other-windows", [f"covers {name} {spelled}, not"]


def routes(rng):
    layer, (down, across) = draw(rng, "max", 3), pick(rng, ((0, 1), (1, 0), (1, 2), (2, 1), (1, 1)))
    dy, width = layer.dy(rng), layer.x.shape[3]
    if rng.random() < 0.5:  # a fixed tap of each window
        places = layer.places(choose=lambda cells: np.full(cells.shape[:2], 3 * down + across))
        dx = layer.routed(dy, places)
    else:  # a fixed step from each winner
        dx = np.append(np.zeros(down * width + across, np.float32), layer.dx(dy))[: layer.x.size].reshape(layer.x.shape)
    words = [rf"\+{count} {noun}" for count, noun in ((down, "row"), (across, "column")) if count]
    return layer, {"dy": dy, "dx": dx}, "gradient-route", words


@pytest.mark.parametrize("rounds", [4 * ROUNDS, pytest.param(12, marks=pytest.mark.slow)])
def test_planted_numbers_are_recovered(rng, rounds):
    misses, plants = [], [input_strides, output_strides, index_strides, window_bounds, routes] * rounds
    for plant in plants:
        layer, results, cause, words = plant(rng)
        report = poolcli.check(layer.x, layer.op, **results)
        told = [each.summary for each in report.explanations[:1] if each.cause == cause]
        if not (told and all(re.search(word, told[0]) for word in words)):
            misses.append(f"{plant.__name__}: {layer.op} {layer.x.shape} {words} {report.explanations}")
    print(f"recovered {len(plants) - len(misses)} of {len(plants)}", *misses, sep="\n")
    assert len(misses) <= len(plants) // 20


def test_strides_are_found_in_a_tensor_that_is_judged_in_pieces(rng):
    x = rng.standard_normal((3, 12, 128, 128), np.float32)
    y = x[[0, 0, 0]].reshape(3, 12, 64, 2, 64, 2).max(axis=(3, 5))
    (explanation,) = poolcli.check(x, Pool("max", 2, dialect="torch"), y=y).explanations
    assert explanation.summary == "samples of x are read 0 apart, not 196608"


def junk(rng):
    """Noise in place of a few elements or of all; of y, the indices or dx."""
    layer = draw(rng, padding=int(rng.integers(2)), batch=1, channels=2, height=6)
    dy, name = layer.dy(rng), pick(rng, ("y", "y", "dx", "indices" if layer.op.kind == "max" else "y"))
    result = {"y": layer.y, "dx": lambda: layer.dx(dy), "indices": layer.places}[name]()
    count = pick(rng, (1, 2, 5, result.size))
    values = rng.standard_normal(count) * pick(rng, (1, 30))
    if name == "indices":
        values = (result.flat[:count] + rng.integers(1, 30, count)) % layer.x[0, 0].size
    result.flat[rng.permutation(result.size)[:count]] = values
    return layer, {name: result} | ({"dy": dy} if name == "dx" else {})


@pytest.mark.parametrize("rounds", [8 * ROUNDS, pytest.param(50, marks=pytest.mark.slow)])
def test_junk_gets_no_cause(rng, rounds):
    for _ in range(rounds):
        layer, results = junk(rng)
        report = poolcli.check(layer.x, layer.op, **results)
        assert (report.explanations, report.dialects) == ([], []), f"{layer.op}\n{report}"


def test_the_trace_names_the_cells_and_draws_them():
    x = np.float32(2) ** np.arange(16, dtype=np.float32).reshape(1, 4, 4) * np.float32(1.1)
    y = x.reshape(1, 2, 2, 2, 2).mean(axis=(2, 4))
    y[0, 0, 0] = x[0, 1:3, 0:2].mean()
    report = poolcli.check(x, Pool("avg", 2, dialect="torch"), y=y)
    (element,) = report.as_json()["trace"]
    assert element["at"] == (0, 0, 0)
    assert element["expected_from"] == [(0, 0, 0), (0, 0, 1), (0, 1, 0), (0, 1, 1)]
    assert element["came_from"] == [(0, 1, 0), (0, 1, 1), (0, 2, 0), (0, 2, 1)]
    assert str(report).splitlines()[-5:] == [
        "  y[0, 0, 0] came from x[0, 1..2, 0..1], not from x[0, 0..1, 0..1]",
        "    expected  yours",
        "    ##        ..",
        "    ##        ##",
        "    ..        ##",
    ]


def test_a_maximum_an_index_and_a_gradient_name_their_sources():
    x, op = np.float32([[1.5, 4.25, 2.75, 3.125]]), Pool("max", 2, dims=1, dialect="torch")
    report = poolcli.check(
        x,
        op,
        y=np.float32([[4.25, 1.5]]),
        indices=[[1, 2]],
        dy=np.float32([[0.3, 0.7]]),
        dx=np.float32([[0, 0.3, 0.7, 0]]),
    )
    assert [(each.tensor, each.at, each.expected_from, each.came_from) for each in report.trace] == [
        ("y", (0, 1), [(0, 3)], [(0, 0)]),
        ("indices", (0, 1), [(0, 3)], [(0, 2)]),
        ("dx", (0, 2), [], [(0, 1)]),
        ("dx", (0, 3), [(0, 1)], []),
    ]
