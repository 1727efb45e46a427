"""Seeded random operations and tensors that reach the corners of every rule."""

import math
import os

import numpy as np

from poolcli import Pool, PoolError
from poolcli.core import dtypes
from poolcli.core.rules import CHOICES
from poolcli.pool import edited
from poolcli.request.resolve import resolve

FLOATS = ("float32", "float32", "float32", "float64", "float16", "bfloat16")
INTEGERS = [name for name, element in dtypes.TYPES.items() if not element.is_float]
AROUND_VECTORS = (1, 2, 3, 5, 7, 8, 9, 15, 16, 17, 31, 33, 48, 70)
MOST_WORK = float(os.environ.get("POOLCLI_TEST_WORK", "inf"))  # cells and taps in one case; a simulator needs few


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def random_tensor(rng, shape, dtype):
    dtype = dtypes.named(dtype)
    if not dtypes.is_float(dtype):
        limits = np.iinfo(dtype)
        values = [limits.min, limits.min + 1, limits.max - 1, limits.max, 0, 1, 2]
        spread = rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return rng.choice(np.array(values, dtype), shape) if rng.random() < 0.5 else spread
    flavour = pick(rng, ("normal", "ties", "negative", "special"))
    x = rng.standard_normal(shape) if flavour == "normal" else rng.integers(-2, 3, shape).astype(float)
    if flavour == "negative":
        x -= 3
    if flavour == "special":
        special = rng.random(shape) < pick(rng, (0.03, 0.3, 0.9))
        x[special] = rng.choice([np.nan, -np.inf, -np.inf, np.inf], special.sum())
    return dtypes.convert(x, dtype)


def random_case(rng, kinds=("max", "min", "avg", "sum", "lp"), layout=None, window=None, dims=None, **rules):
    """An operation and an input shape that it accepts."""
    ranks = (1, 2, 2, 3) if dims is None else (dims,)
    while True:
        dims = pick(rng, ranks)
        sizes = [*rng.integers(1, 8 if dims == 3 else 14, dims - 1), pick(rng, AROUND_VECTORS)]
        options = _random_window(rng, dims, window or pick(rng, ("small", "small", "wide", "adaptive", "global")))
        options["kind"] = pick(rng, kinds)
        if options["kind"] == "lp":
            options["power"] = pick(rng, (1, 2, 3, 2.5))
        if options["kind"] == "avg" and rng.random() < 0.2:
            options["divisor"] = pick(rng, (3, -2))
        options["layout"] = layout or pick(rng, ("channels-first", "channels-last"))
        options["rules"] = {name: pick(rng, choices) for name, choices in CHOICES.items()} | rules
        leading = rng.integers(1, 4, rng.integers(0, 3))
        channels = [pick(rng, AROUND_VECTORS)] if options["layout"] == "channels-last" else []
        shape = tuple(int(size) for size in (*leading, *sizes, *channels))
        op = Pool(dims=dims, **options)
        try:
            plan = resolve(op, shape)
        except PoolError:
            continue
        if math.prod(shape) + math.prod(plan.output_shape) * plan.taps <= MOST_WORK:
            return op, shape


def quantised(rng, op, dtype, **rules):
    """The same average for integers, with random codes and whatever its scaling takes."""
    limits, scaling = np.iinfo(dtype), rules.get("scaling", dict(op.rules)["scaling"])
    if limits.bits == 64:
        return edited(op, rules={"scaling": "exact"})
    points = rng.integers(limits.min, limits.max, 2, endpoint=True).tolist()
    ratio = pick(rng, (1, 1, 0.5, 1.7)) if scaling in ("exact", "ratio", "dequantise") else 1
    clamp = pick(rng, (None, (limits.min + 3, limits.max // 2)))
    codes = {"zero_point": points[0], "output_zero_point": pick(rng, points), "scale": 0.1, "output_scale": 0.1 * ratio}
    return edited(op, clamp=clamp, rules=rules, **codes)


def _random_window(rng, dims, window):
    if window == "global":
        return {"global_pool": True}
    if window == "adaptive":
        return {"output_size": [pick(rng, (None, 1, 2, 3, 5, 9)) for _ in range(dims)]}
    kernel, stride = rng.integers(1, 5, dims), rng.integers(1, 4, dims)
    if window == "wide":
        kernel[-2:] = rng.integers(5, 14, min(dims, 2))
        stride[-1] = pick(rng, (1, 2, 5, 9))
    if window == "vast":
        kernel, stride = rng.integers(1, (200, 40, 9)[dims - 1], dims), rng.choice([1, 1, 1, 2, 3], dims)
        padding = [rng.integers(0, size + 1, 2) for size in kernel]
        return {"kernel": kernel, "stride": stride, "dilation": pick(rng, (1, 1, 2)), "padding": padding}
    return {
        "kernel": kernel,
        "stride": stride,
        "dilation": rng.integers(1, 4, dims) if rng.random() < 0.3 else 1,
        "padding": pick(rng, (0, "same", "same-lower", *[rng.integers(0, 5, (dims, 2))] * 3)),
        "ceil_mode": rng.random() < 0.4,
    }
