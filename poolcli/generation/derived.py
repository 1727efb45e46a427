"""The fields that can be read from a case, but not set: products of its sizes, and how its windows meet the input."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from poolcli.core.plan import Axis, Plan
from poolcli.generation import fields
from poolcli.generation.factors import Factors, Size

_MOST_CHECKED_WINDOWS = 256


class Geometry(NamedTuple):
    """Something that holds of one axis. The design has cases for each, in every setting with such `windows`."""

    name: str
    windows: str
    holds: Callable[[Axis, bool], bool]  # of an axis, and whether its output size is rounded up


def _last_window_starts_past_input(axis: Axis, rounds_up: bool) -> bool:
    """Whether it is dropped or kept."""
    last = -(-(axis.size + axis.lo + axis.hi - axis.span) // axis.stride)
    return rounds_up and last * axis.stride >= axis.size + axis.lo


def _has_inexact_bound(dtype: Any, scales_first: bool, is_end: bool, axis: Axis, _: bool) -> bool:
    return axis.out <= _MOST_CHECKED_WINDOWS and _bound_differs(dtype, scales_first, is_end, axis.size, axis.out)


@lru_cache(maxsize=2**16)
def _bound_differs(dtype: Any, scales_first: bool, is_end: bool, size: int, out: int) -> bool:
    """Whether floats round a window's start or end, which is number * size / out, to another cell."""
    numbers = np.arange(out) + is_end
    floats = numbers.astype(dtype)
    bounds = floats * (dtype(size) / dtype(out)) if scales_first else floats / dtype(out) * dtype(size)
    exact = -(-numbers * size // out) if is_end else numbers * size // out
    return bool(((np.ceil(bounds) if is_end else np.floor(bounds)) != exact).any())


# Dialects differ on the first few, so those come first.
GEOMETRIES = (
    Geometry("a last window past the input", "sliding", _last_window_starts_past_input),
    Geometry("overhangs", "sliding", lambda axis, _: axis.overhangs),
    Geometry("padding", "sliding", lambda axis, _: axis.lo + axis.hi > 0),
    Geometry("overhangs past padding", "sliding", lambda axis, _: axis.overhangs and axis.hi > 0),
    Geometry("uneven padding", "sliding", lambda axis, _: axis.lo != axis.hi),
    Geometry("dilation", "sliding", lambda axis, _: axis.dilation > 1),
    Geometry("dilation into padding", "sliding", lambda axis, _: axis.lo % axis.dilation > 0),
    Geometry("empty windows", "sliding", lambda axis, _: axis.may_have_empty_windows),
    Geometry("stride above the kernel", "sliding", lambda axis, _: axis.stride > axis.span and axis.out > 1),
    Geometry("kernel above the input", "sliding", lambda axis, _: axis.size < axis.span <= axis.size + axis.lo),
    Geometry("kernel above the padded input", "sliding", lambda axis, _: axis.span > axis.size + axis.lo + axis.hi),
    Geometry("uneven windows", "adaptive", lambda axis, _: axis.size % axis.out > 0 and axis.out < axis.size),
    Geometry("even windows", "adaptive", lambda axis, _: axis.size % axis.out == 0 and axis.out > 1),
    Geometry("output above the input", "adaptive", lambda axis, _: axis.out > axis.size),
    *(
        Geometry("bounds that floats round", "adaptive", partial(_has_inexact_bound, dtype, scales_first, is_end))
        for dtype in (np.float32, np.float64)
        for scales_first in (True, False)
        for is_end in (False, True)
    ),
)


def has(geometry: Geometry, factors: Factors, plan: Plan) -> bool:
    rounds_up = factors.ceil_mode and not factors.named_padding
    return geometry.windows == factors.windows and any(geometry.holds(axis, rounds_up) for axis in plan.axes)


def features(factors: Factors, plan: Plan) -> list[str]:
    """What a kernel may support or not, beside the dtype and the layout."""
    found = [feature for field in fields.FIELDS if (feature := field.feature_in(factors))]
    found += [geometry.name for geometry in GEOMETRIES if has(geometry, factors, plan)]
    if factors.slides and factors.kernel == factors.input:
        found.append("kernel = input")
    if len({*zip(factors.kernel, factors.stride, strict=True)}) > 1 and factors.slides:
        found.append("unequal axes")
    return list(dict.fromkeys(found))


def numbers(factors: Factors, plan: Plan) -> dict[str, list[int]]:
    """The sizes whose spans a report gives."""
    windows = {name: list(getattr(factors, name)) for name in ("kernel", "stride", "dilation")}
    windows["padding"] = [side for axis in plan.axes for side in (axis.lo, axis.hi)]
    return {
        **(windows if factors.slides else {}),
        "batch": [factors.batch],
        "channels": [factors.channels],
        "outputs per axis": [axis.out for axis in plan.axes],
        "cells per window": [plan.taps],
        "elements": [math.prod(plan.input_shape)],
    }


class Quantity(NamedTuple):
    """A number that a kernel may work out from a case. It grows in proportion to each of its `drivers`."""

    name: str
    value: int
    drivers: tuple[Size, ...]


def quantities(factors: Factors, plan: Plan) -> Iterator[Quantity]:
    for size in (*factors.shape_sizes, *factors.window_sizes):
        yield Quantity(size.name, factors.get(size), (size,))
    inputs = tuple(Size("input", axis) for axis in reversed(factors.axes))
    kernels = tuple(Size("kernel", axis) for axis in reversed(factors.axes)) if factors.slides else inputs
    outputs = tuple(Size("output", axis) for axis in reversed(factors.axes))
    for axis, output, kernel in zip(reversed(plan.axes), outputs, kernels, strict=True):
        yield Quantity("output", axis.out, (output,))
        yield Quantity("kernel", axis.kernel, (kernel,))
    planes, each_plane = factors.batch * factors.channels, (Size("channels"), Size("batch"))
    cells, windows = math.prod(factors.input), math.prod(axis.out for axis in plan.axes)
    products = (
        Quantity("planes", planes, each_plane),
        Quantity("cells in a window", math.prod(axis.kernel for axis in plan.axes), kernels),
        Quantity("cells in a plane", cells, inputs),
        Quantity("windows in a plane", windows, outputs),
        Quantity("elements in a row", factors.input[-1] * factors.channels, (inputs[0], Size("channels"))),
        Quantity("elements in a sample", cells * factors.channels, (Size("channels"), inputs[0])),
        Quantity("elements", cells * planes, (*each_plane, inputs[0])),
        Quantity("outputs", windows * planes, (*each_plane, outputs[0])),
    )
    yield from products
    yield from (Quantity(f"bytes of {name}", value * plan.element.size, sizes) for name, value, sizes in products[2:])
