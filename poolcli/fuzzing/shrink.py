"""Makes a failing case smaller for as long as it keeps failing."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array
from poolcli.suites.case import Case
from poolcli.suites.generate import Recipe

_SMALL = 32  # input elements
_FRESH_STARTS = 60


class Shrinker:
    """`fails` runs the program, so it is called at most `budget` times and never twice on one case."""

    def __init__(self, recipe: Recipe, fails: Callable[[Case], bool], budget: int) -> None:
        self._recipe, self._fails, self._budget = recipe, fails, budget
        self._seen: set[tuple[object, ...]] = set()

    def shrink(self, case: Case) -> Case:
        case = self._descend(case, self._smaller)
        if case.x.size > _SMALL:  # stuck: every single step hides the fault, so try another way down
            fresh = (self._recipe.case(number, tiny=True) for number in range(_FRESH_STARTS))
            other = next((t for t in fresh if t.x.size < 2 * case.x.size and self._still_fails(t)), case)
            case = min(case, self._descend(other, self._smaller), key=lambda t: t.x.size)
        return self._descend(case, _plainer_values)

    def _descend(self, case: Case, steps: Callable[[Case], Iterator[Case]]) -> Case:
        self._seen.add(_identity(case))
        while smaller := next(filter(self._still_fails, steps(case)), None):
            case = smaller
        return case

    def _still_fails(self, case: Case) -> bool:
        identity = _identity(case)
        if self._budget <= 0 or identity in self._seen:
            return False
        self._seen.add(identity)
        self._budget -= 1
        return self._fails(case)

    def _smaller(self, case: Case) -> Iterator[Case]:
        for changes, x in itertools.chain(_fewer_planes(case), _fewer_axes(case), _crops(case), _simpler(case)):
            options = {**case.options, **changes}
            if x.size and not changes.keys() & self._recipe.pinned.keys() and self._recipe.accepts(options, x.shape):
                shape = self._recipe.plan_for(options, x.shape).output_shape
                yield Case(options, x.copy(), None if case.dy is None else np.resize(case.dy, shape))


Step = tuple[Mapping[str, Any], Array]


def _identity(case: Case) -> tuple[object, ...]:
    return case.plan, case.op.ceil_mode, case.x.tobytes(), b"" if case.dy is None else case.dy.tobytes()


def _cut(x: Array, axis: int, part: slice) -> Array:
    return x[(*[slice(None)] * axis, part)]


def _pooled_axes(case: Case) -> range:
    start = len(case.plan.leading)
    return range(start, start + len(case.plan.axes))


def _fewer_planes(case: Case) -> Iterator[Step]:
    for axis, size in enumerate(case.x.shape):
        if axis not in _pooled_axes(case) and size > 1:
            for part in (slice(1), slice(size // 2), slice(size // 2, None), slice(size - 1)):
                yield {}, _cut(case.x, axis, part)


def _fewer_axes(case: Case) -> Iterator[Step]:
    """Leaves one axis a single cell under a single tap."""
    if case.op.kernel is None:
        return
    numbers, trivial = case.plan.window_numbers(), {"kernel": 1, "stride": 1, "dilation": 1, "padding": (0, 0)}
    for number, axis in enumerate(_pooled_axes(case)):
        changes = {
            name: [*values[:number], trivial[name], *values[number + 1 :]]
            for name, values in numbers.items()
            if values[number] != trivial[name]
        }
        if case.x.shape[axis] > 1:
            for part in (slice(1), slice(-1, None)):
                yield changes, _cut(case.x, axis, part)


def _crops(case: Case) -> Iterator[Step]:
    """Whole strides come first, because they keep the last window's overhang as it is."""
    for axis, geometry in zip(_pooled_axes(case), case.plan.axes, strict=True):
        strides = (geometry.out - 1, geometry.out // 2, 1)
        for cells in dict.fromkeys([*(count * geometry.stride for count in strides), geometry.size // 2, 1]):
            if 0 < cells < geometry.size:
                yield {}, _cut(case.x, axis, slice(-cells))
                yield {}, _cut(case.x, axis, slice(cells, None))


def _simpler(case: Case) -> Iterator[Step]:
    """Lowers one parameter, on all axes or on one, with and without the cells that this frees."""
    if case.op.kernel is None:
        return
    if case.op.ceil_mode:
        yield {"ceil_mode": False}, case.x
    axes, dims = _pooled_axes(case), len(case.plan.axes)
    lowerings: dict[str, list[Callable[[Any], Any]]] = {
        "dilation": [lambda d: 1, lambda d: max(d - 1, 1)],
        "padding": [
            lambda p: (0, 0),
            lambda p: (max(p[0] - 1, 0), max(p[1] - 1, 0)),
            lambda p: (0, p[1]),
            lambda p: (p[0], 0),
        ],
        "kernel": [lambda k: (k + 1) // 2, lambda k: max(k - 1 - k // 8, 1)],
        "stride": [lambda s: 1, lambda s: max(s - 1, 1)],
    }
    for (name, values), chosen in itertools.product(
        case.plan.window_numbers().items(), [range(dims), *([n] for n in range(dims))]
    ):
        for lower in lowerings[name]:
            lowered = tuple(lower(value) if number in chosen else value for number, value in enumerate(values))
            if lowered != values:
                x = case.x
                for axis, geometry, value in zip(axes, case.plan.axes, lowered, strict=True):
                    if name != "padding":
                        after = replace(geometry, **{name: value})
                        freed = geometry.span - after.span + (geometry.out - 1) * (geometry.stride - after.stride)
                        x = _cut(x, axis, slice(max(geometry.size - freed, 1)))
                yield {name: lowered}, x
                yield {name: lowered}, case.x


def _plainer_values(case: Case) -> Iterator[Case]:
    """Small whole numbers, as far as possible in the same order and with the same signs."""
    if not dtypes.is_float(case.x.dtype):
        return
    x = dtypes.numbers(case.x).astype(np.float64)
    finite = np.where(np.isfinite(x), x, 1.0)
    ranks = np.sign(finite) * (np.unique(np.abs(finite), return_inverse=True)[1].reshape(x.shape) + 1)
    plainer = [finite]
    if (finite != np.round(finite)).any():
        plainer += [
            np.where(np.isfinite(x), values, x) for values in ([ranks] if x.size <= _SMALL else []) + [np.round(finite)]
        ]
    for values in plainer:
        yield replace(case, x=dtypes.convert(values, case.x.dtype))
    if case.dy is not None and not (dtypes.numbers(case.dy) == 1).all():
        counting = np.arange(case.dy.size).reshape(case.dy.shape) % 9 + 1.0
        for values in (np.ones_like(counting), counting):
            yield replace(case, dy=dtypes.convert(values, case.dy.dtype))
