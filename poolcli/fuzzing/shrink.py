"""Makes a failing case smaller for as long as it keeps failing."""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.core import dtypes
from poolcli.core.dtypes import Array
from poolcli.core.options import options_of
from poolcli.generation.space import CaseSpace
from poolcli.pool import Pool

_SMALL = 32  # input elements
_PLAIN = 1000  # whole numbers up to this are easy to read


class Shrinker:
    """`fails` runs the subject, so it is called at most `budget` times, until a deadline, and never twice alike."""

    def __init__(self, space: CaseSpace, fails: Callable[[Case], bool], budget: int, deadline: float) -> None:
        self._space, self._fails, self._budget, self._deadline = space, fails, budget, deadline
        self._seen: set[tuple[object, ...]] = set()

    def shrink(self, case: Case, fresh_starts: Iterable[Case] = ()) -> Case:
        case = self._descend(case, self._smaller)
        if case.x.size > _SMALL:  # stuck: every single step hides the fault, so try another way down
            other = next((t for t in fresh_starts if t.x.size < 4 * case.x.size and self._still_fails(t)), case)
            case = min(case, replace(self._descend(other, self._smaller), name=case.name), key=lambda t: t.x.size)
        return self._descend(case, _plainer_values)

    def _descend(self, case: Case, steps: Callable[[Case], Iterator[Case]]) -> Case:
        self._seen.add(_identity(case))
        while smaller := next(filter(self._still_fails, itertools.takewhile(self._may_go_on, steps(case))), None):
            case = smaller
        return case

    def _may_go_on(self, _: Case) -> bool:
        return self._budget > 0 and time.monotonic() < self._deadline

    def _still_fails(self, case: Case) -> bool:
        identity = _identity(case)
        if not self._may_go_on(case) or identity in self._seen:
            return False
        self._seen.add(identity)
        self._budget -= 1
        return self._fails(case)

    def _smaller(self, case: Case) -> Iterator[Case]:
        space, steps = self._space, (_fewer_planes, _fewer_axes, _crops, _simpler, _unquantised)
        for changes, x in itertools.chain.from_iterable(step(case) for step in steps):
            options = {**options_of(case.op), **changes}
            if x.size and not changes.keys() & space.pinned.keys() and space.accepts(options, x.shape):
                shape = space.plan_for(options, x.shape).output_shape
                dy = None if case.dy is None else np.resize(case.dy, shape)
                yield replace(case, op=Pool(**options), x=x.copy(), dy=dy)


Step = tuple[Mapping[str, Any], Array]


def _identity(case: Case) -> tuple[object, ...]:
    return case.plan, case.op.ceil_mode, hash(case.x.tobytes()), case.dy is None or hash(case.dy.tobytes())


def _cut(x: Array, axis: int, part: slice) -> Array:
    return x[(*[slice(None)] * axis, part)]


def _pooled_axes(case: Case) -> range:
    start = len(case.plan.leading)
    return range(start, start + len(case.plan.axes))


def _fewer_planes(case: Case) -> Iterator[Step]:
    for axis, size in enumerate(case.x.shape):
        if axis not in _pooled_axes(case) and size > 1:
            # Whole vectors go too, which keeps a tail as it is.
            for count in dict.fromkeys(n for n in (1, size // 2, size % 8 + 8, size - 8, size - 1) if 0 < n < size):
                yield {}, _cut(case.x, axis, slice(count))
                yield {}, _cut(case.x, axis, slice(-count, None))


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
        strides = (geometry.out - 1, geometry.out // 2, geometry.out // 8, 8, 1)
        for cells in dict.fromkeys([*(count * geometry.stride for count in strides), geometry.size // 2, 1]):
            if 0 < cells < geometry.size:
                yield {}, _cut(case.x, axis, slice(-cells))
                yield {}, _cut(case.x, axis, slice(cells, None))


def _simpler(case: Case) -> Iterator[Step]:
    """Lowers one parameter, on all axes or on one, with and without the cells that this frees."""
    if case.op.kernel is None:
        outs = [axis.out for axis in case.plan.axes]
        for number, out in enumerate(outs if case.op.output_size else ()):
            for fewer in {out // 2, out - 1} - {0}:
                yield {"output_size": [*outs[:number], fewer, *outs[number + 1 :]]}, case.x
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


def _unquantised(case: Case) -> Iterator[Step]:
    for name in ("activation", "output_scale", "output_zero_point", "zero_point"):
        if getattr(case.op, name):
            yield {name: None}, case.x


def _plainer_values(case: Case) -> Iterator[Case]:
    """Small whole numbers, as far as possible in the same order and with the same signs."""
    if not dtypes.is_float(case.x.dtype):
        return
    x = dtypes.numbers(case.x).astype(np.float64)
    finite = np.where(np.isfinite(x), x, 1.0)
    ranks = np.sign(finite) * (np.unique(np.abs(finite), return_inverse=True)[1].reshape(x.shape) + 1)
    plainer = [finite]
    if (finite != np.round(finite)).any() or np.abs(finite).max() > _PLAIN:
        plainer += [
            np.where(np.isfinite(x), values, x) for values in ([ranks] if x.size <= _SMALL else []) + [np.round(finite)]
        ]
    for values in plainer:
        yield replace(case, x=dtypes.convert(values, case.x.dtype))
    if case.dy is not None and not (dtypes.numbers(case.dy) == 1).all():
        counting = np.arange(case.dy.size).reshape(case.dy.shape) % 9 + 1.0
        for values in (np.ones_like(counting), counting):
            yield replace(case, dy=dtypes.convert(values, case.dy.dtype))
