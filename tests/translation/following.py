"""Follows a translation as a script would: from its JSON, with NumPy, and each call under `strict`."""

import json
from functools import reduce

import numpy as np

import poolcli
from poolcli import Pool
from poolcli.core import dtypes
from poolcli.pool import edited


def pooled(x, op):
    return poolcli.forward(x, op, device="numpy")


def follow(steps, dialect, x):
    with np.errstate(all="ignore"):
        return reduce(lambda tensor, step: _step(step, dialect, tensor), json.loads(json.dumps(steps)), x)


def _step(step, dialect, x):
    def spread(profile):
        return np.repeat(profile["values"], profile["counts"]).reshape(-1, *[1] * (x.ndim - profile["axis"] - 1))

    match step["step"]:
        case "pool":
            return pooled(x, Pool(**step["op"], dialect=dialect, strict=True))
        case "pad":
            return np.pad(x, step["sides"], constant_values=np.array(step["value"], x.dtype))
        case "crop":
            return x[tuple(slice(lo, size - hi) for (lo, hi), size in zip(step["sides"], x.shape, strict=True))]
        case "negate":
            return ~x if step["bitwise"] else -x
        case "multiply":
            product = reduce(np.multiply, map(spread, step["profiles"]), x.astype(np.float64) * step["factor"])
            return product.astype(x.dtype)
        case "fill":
            marked = reduce(np.add, map(spread, step["profiles"])) > 0
            return np.where(marked & {"": True, "<": x < 0, ">": x > 0}[step["where"]], x.dtype.type(step["value"]), x)
        case "clamp":
            return np.clip(x, *np.array(step["bounds"], x.dtype)).astype(x.dtype)
        case "cast":
            return x.astype(dtypes.named(step["dtype"]))
        case "reshape":
            return x.reshape(step["shape"])
        case "transpose":
            return x.transpose(step["order"])
    raise AssertionError(step)


def assert_same(found, expected, kind, where=True, note=""):
    """Selections and integers are equal; sums are as close as recorded ones must be."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype), note
    where, element = np.broadcast_to(where, found.shape), dtypes.element(found.dtype)
    if not element.is_float:
        return np.testing.assert_array_equal(found, expected, note)
    slack = 0 if kind in ("max", "min") else 2 * element.recorded_tolerance
    return np.testing.assert_allclose(
        *(y.astype(np.float64)[where] for y in (found, expected)), slack, slack, True, note
    )


def assert_really_differs(translation, note=""):
    """The counterexample's source is recomputed, and so is its target where it is for the nearest call itself."""
    if not translation.nearest:
        assert translation.reason == f"{translation.target.name} has no gradient for this", note
        return
    assert translation.differences, note
    (shown,) = translation.differences
    x, described = shown.x, shown.as_json()
    assert np.isfinite(x.astype(np.float64)).all(), note
    if shown.result == "y":
        own, other = pooled(x, shown.op), follow(described["steps"], translation.target.name, x)
        np.testing.assert_array_equal(other.astype(np.float64), shown.target.astype(np.float64), note)
    else:
        own = poolcli.backward(x, np.ones(shown.op.output_shape(x.shape), x.dtype), shown.op, device="numpy")
        other = shown.target
    np.testing.assert_array_equal(own.astype(np.float64), shown.source.astype(np.float64), note)
    wide = np.float64 if dtypes.is_float(x.dtype) else object
    assert own.shape != other.shape or not np.array_equal(own.astype(wide), other.astype(wide), wide is np.float64), (
        note
    )


def finite_windows(x, op):
    """Which outputs see finite cells only."""
    counting = edited(op, kind="sum", divisor=None, power=None, clamp=None, activation=None, strict=False)
    return pooled((~np.isfinite(x.astype(np.float64))).astype(np.float32), counting) == 0
