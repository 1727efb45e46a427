"""Each kind of cause, planted with random parameters in a pooling that is written here in plain loops."""

import itertools
import os
from dataclasses import dataclass, replace

import ml_dtypes
import numpy as np
import pytest

import poolcli
from tests.support.randomness import pick

ROUNDS = 2 * int(os.environ.get("POOLCLI_TEST_ROUNDS", 1))


@dataclass(frozen=True)
class Layer:
    """2-D, channels-first, with ONNX's rules."""

    kind: str
    x: np.ndarray
    kernel: tuple
    stride: tuple
    padding: tuple
    dilation: tuple = (1, 1)

    @property
    def op(self):
        return poolcli.Pool(self.kind, self.kernel, self.stride, self.padding, self.dilation, dialect="onnx")

    def taps(self, axis):
        size, (lo, hi), step = self.x.shape[2 + axis], self.padding[axis], self.dilation[axis]
        starts = range(-lo, size + hi - (self.kernel[axis] - 1) * step, self.stride[axis])
        return [[start + tap * step for tap in range(self.kernel[axis])] for start in starts]

    def windows(self, moved=lambda taps, size: taps, dropped=None):
        """For each output position, the rows and the columns of its real cells."""
        height, width = self.x.shape[2:]
        for (i, rows), (j, columns) in itertools.product(enumerate(self.taps(0)), enumerate(self.taps(1))):
            taps = itertools.product(enumerate(moved(rows, height)), enumerate(moved(columns, width)))
            cells = [(r, c) for (m, r), (n, c) in taps if 0 <= r < height and 0 <= c < width and (m, n) != dropped]
            yield (i, j), np.array(cells, int).reshape(-1, 2).T

    def y(self, empty=None, divisor=lambda at, count: count, **walk):
        y = np.empty((*self.x.shape[:2], len(self.taps(0)), len(self.taps(1))))
        for at, (rows, columns) in self.windows(**walk):
            cells = self.x[:, :, rows, columns].astype(np.float64)
            if self.kind == "max":
                y[(..., *at)] = cells.max(axis=-1, initial=-np.inf)
            else:
                y[(..., *at)] = cells.sum(axis=-1) / max(divisor(at, len(rows)), 1)
            if empty is not None and not len(rows):
                y[(..., *at)] = empty
        return y.astype(np.float32)

    def dx(self, dy, stores=False):
        dx = np.zeros_like(self.x)
        for at, (rows, columns) in self.windows():
            cells = self.x[:, :, rows, columns]
            takes = cells == cells.max(axis=-1, keepdims=True) if self.kind == "max" else 1 / len(rows)
            dx[:, :, rows, columns] = dx[:, :, rows, columns] * (not stores) + takes * dy[(..., *at, None)]
        return dx

    def dy(self, rng):
        return rng.standard_normal(self.y().shape, np.float32)


def draw(rng, kind=None, padded=False):
    kernel = tuple(rng.integers(3 if padded else 2, 5, 2).tolist())
    padding = tuple((side, side) for side in (int(rng.integers(padded, k)) for k in kernel))
    x = rng.standard_normal((rng.integers(1, 3), rng.integers(2, 6), *rng.integers(9, 14, 2)), np.float32) * 3
    return Layer(kind or pick(rng, ("max", "avg")), x, kernel, tuple(rng.integers(1, 3, 2).tolist()), padding)


def number(rng, low, high):
    return round(rng.uniform(low, high), 3)


def unwritten(rng):
    layer = draw(rng)
    y, value = layer.y(), pick(rng, (0, np.nan, np.frombuffer(b"\xcd" * 4, np.float32)[0]))
    y[pick(rng, (np.s_[:], np.s_[..., -1], np.s_[:, -1], np.s_[..., -2:, :], rng.random(y.shape) < 0.2))] = value
    return layer, {"y": y}, "unwritten"


def start(rng):
    layer, value = draw(rng, "max"), number(rng, 1, 4)
    return layer, {"y": np.maximum(layer.y(), np.float32(value))}, f"start={value:g}"


def empty_window(rng):
    layer, value = draw(rng), number(rng, -9, 9)
    layer = replace(layer, padding=((layer.kernel[0], 0), layer.padding[1]))
    return layer, {"y": layer.y(empty=value)}, f"empty-window={value:g}"


def scaled(rng):
    layer, factor = draw(rng), round(rng.uniform(1.05, 3) * pick(rng, (1, -1, 0.1)), 3)
    if rng.random() < 0.5:
        return layer, {"y": layer.y() * np.float32(factor)}, f"scaled={factor:g}"
    return layer, {"dy": (dy := layer.dy(rng)), "dx": layer.dx(dy) * np.float32(factor)}, f"scaled={factor:g}"


def clamp(rng):
    layer = draw(rng)
    low, high = np.quantile(layer.y(), [0.2, 0.8]).round(2).tolist()
    return layer, {"y": np.clip(layer.y(), low, high)}, f"clamp={low:g}:{high:g}"


def one_parameter(rng):
    layer, name, axis = draw(rng, padded=True), pick(rng, ("kernel", "stride", "dilation", "padding")), rng.integers(2)
    values = list(getattr(layer, name))
    values[axis] = (
        (values[axis][0] + 3, values[axis][1]) if name == "padding" else values[axis] + 2 - (name == "dilation")
    )
    theirs = replace(layer, **{name: tuple(values)})
    spelled = (
        [f"{v[0]}:{v[1]}" if v[0] != v[1] else str(v[0]) for v in values] if name == "padding" else map(str, values)
    )
    return layer, {"y": theirs.y()}, f"{name}={','.join(spelled)}"


def dropped_tap(rng):
    layer = replace(draw(rng), padding=((0, 0), (0, 0)), kernel=tuple(rng.integers(3, 8, 2).tolist()))
    tap = tuple(int(rng.integers(size)) for size in layer.kernel)
    return layer, {"y": layer.y(dropped=tap, divisor=lambda at, count: count + 1)}, f"dropped-tap={tap[0]},{tap[1]}"


def filled_padding(rng):
    layer, mode = draw(rng, "avg", padded=True), pick(rng, ("edge", "reflect"))
    theirs = replace(layer, x=np.pad(layer.x, [(0, 0), (0, 0), *layer.padding], mode), padding=((0, 0), (0, 0)))
    return layer, {"y": theirs.y()}, {"edge": "edge-padding", "reflect": "reflected-padding"}[mode]


def clamped_start(rng):
    layer = replace(draw(rng, "max"), padding=((1, 1), (1, 1)), dilation=(2, 2))
    return layer, {"y": layer.y(moved=lambda taps, size: range(max(taps[0], 0), taps[-1] + 1, 2))}, "clamped-start"


def border_divisor(rng):
    layer, extra = draw(rng, "avg", padded=True), int(rng.integers(1, 3))
    return layer, {"y": layer.y(divisor=lambda at, count: count + extra * (at[0] == 0))}, "border-divisor"


def one_based_indices(rng):
    layer = draw(rng, "max")
    order = np.argsort(layer.x, axis=None)
    return layer, {"indices": order[np.searchsorted(layer.x.flat[order], layer.y())] + 1}, "one-based-indices"


def ignored_dy(rng):
    layer = draw(rng)
    return layer, {"dy": (dy := layer.dy(rng)), "dx": layer.dx(np.ones_like(dy))}, "ignored-dy"


def transposed_dy(rng):
    layer = draw(rng)
    return layer, {"dy": (dy := layer.dy(rng)), "dx": layer.dx(dy.swapaxes(2, 3).reshape(dy.shape))}, "transposed-dy"


def zeroed_losers(rng):
    layer = replace(draw(rng, "max"), stride=(1, 1))
    return layer, {"dy": (dy := layer.dy(rng)), "dx": layer.dx(dy, stores=True)}, "overwritten-gradient"


def narrow_type(rng):
    layer, narrow = draw(rng), pick(rng, (np.float16, ml_dtypes.bfloat16))
    y = replace(layer, x=layer.x.astype(narrow)).y() if rng.random() < 0.5 else layer.y().astype(narrow)
    return layer, {"y": y.astype(np.float32)}, "narrow-type"


def in_some_channels(rng):
    layer = draw(rng, "avg", padded=True)
    y = layer.y()
    y[:, -1] = layer.y(divisor=lambda at, count: np.prod(layer.kernel))[:, -1]
    return layer, {"y": y}, "divisor=kernel"


def transposed_and_scaled(rng):
    layer = draw(rng, "max")
    layer = replace(layer, x=layer.x[:, :2])
    return layer, {"y": np.moveaxis(layer.y(), 1, -1) * np.float32(0.25)}, "scaled=0.25 + transposed"


PLANTS = [
    *(unwritten, start, empty_window, scaled, clamp, one_parameter, dropped_tap, filled_padding, clamped_start),
    *(border_divisor, one_based_indices, ignored_dy, transposed_dy, zeroed_losers, narrow_type),
    *(in_some_channels, transposed_and_scaled),
]


def first_cause(report):
    return report.explanations[0].cause if report.explanations else None


@pytest.mark.parametrize("plant", PLANTS)
def test_a_planted_cause_comes_first(rng, plant):
    misses = []
    for _ in range(ROUNDS):
        layer, results, cause = plant(rng)
        report = poolcli.check(layer.x, layer.op, **results)
        assert first_cause(report) in (cause, None), (cause, layer.op, str(report))
        if not report.explanations:
            misses.append((cause, layer.op, str(report)))
    assert len(misses) <= ROUNDS // 20, misses[:2]


def test_a_wrapped_sum_comes_first(rng):
    for _ in range(ROUNDS):
        side = int(rng.integers(19, 30))
        x = rng.integers(100, 128, (1, side, side, 4)).astype(np.int8)
        total = x.sum(axis=(1, 2), keepdims=True, dtype=np.int16).astype(int)
        y = np.sign(total) * ((2 * np.abs(total) + side**2) // (2 * side**2))
        assert (
            first_cause(poolcli.check(x, poolcli.Pool("avg", side, dialect="tflite"), y=y.astype(np.int8))) == "wrapped"
        )


@pytest.mark.parametrize(
    ("wrong", "words"),
    [(np.s_[..., 3::8], "only in columns 3 of every 8"), (np.s_[1:3], "only in samples 1 to 2")],
)
def test_the_place_of_an_unexplained_fault_is_told(rng, wrong, words):
    x = rng.standard_normal((5, 2, 3, 40), np.float32)
    y = x.copy()
    y[wrong] += rng.standard_normal(y[wrong].shape)
    assert words in str(poolcli.check(x, poolcli.Pool("max", 1), y=y))
