"""Solves for the strides and the offset with which a program addressed a tensor.

An element's address is `offset + coordinates @ strides`. Where the addresses are known, as indices are, that is a
linear system. Where only values are, as for the averages of cells that were read from elsewhere, candidates are scored
by how many sampled values they give. That search goes axis by axis: first the offset and the strides within one plane,
on that plane's values alone, and then the stride of each outer axis, on the planes that differ only in it. For an x of
2x6x8 read with rows 6 apart, the first step finds 6 among a few thousand pairs, and the second keeps 48.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from poolcli.core.dtypes import Array, Shape
from poolcli.explaining.bits import GUESSED, NUMBER
from poolcli.explaining.tracing.excerpt import spread, unravelled

_SEARCH_READS = 2**16  # for one sample, over all candidates of a step
_FIRST_SAMPLES, _SURVIVORS, _SAMPLES, _BEAM = 3, 256, 24, 8
_MAX_PITCH = 64  # cells that pad a stored row


def dense_strides(shape: Sequence[int]) -> Shape:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


@dataclass(frozen=True)
class Addressing:
    """Where the elements of a tensor of this shape lie in a buffer that is as large as the tensor."""

    shape: Shape
    strides: Shape
    offset: int = 0

    @property
    def changed_axes(self) -> list[int]:
        dense = dense_strides(self.shape)
        return [axis for axis, size in enumerate(self.shape) if size > 1 and self.strides[axis] != dense[axis]]

    @property
    def bits(self) -> float:
        """What it costs to describe."""
        return float(_bits(np.array([[self.offset, *self.strides]]), self.shape)[0])

    def addresses(self, *terms: Array) -> Array:
        """Of the elements whose dense addresses are the sum of these terms, one for some axes each; or -1."""
        found = np.array(self.offset)
        for term in terms:
            found = found + sum(at * step for at, step in zip(unravelled(term, self.shape), self.strides, strict=True))
        return np.where((found >= 0) & (found < math.prod(self.shape)), found, -1)

    def elements(self, addresses: Array) -> Array:
        """The dense address of the element at each address, or -1 in a gap. Elements must not overlap."""
        rest, found, dense = addresses - self.offset, np.zeros_like(addresses), dense_strides(self.shape)
        for axis in sorted((a for a, size in enumerate(self.shape) if size > 1), key=lambda a: -self.strides[a]):
            at, rest = np.divmod(rest, self.strides[axis])
            found = np.where((found >= 0) & (at >= 0) & (at < self.shape[axis]), found + at * dense[axis], -1)
        return np.where(rest == 0, found, -1)


@dataclass(frozen=True)
class Samples:
    """Some values, each made of a few elements of a buffer.

    Attributes:
        buffer: The flat values that are addressed.
        shape: The shape of the tensor that it should hold.
        taps: The coordinates of each value's elements, as (value, tap, axis). A short window repeats a tap.
        gives: Takes a value's number and what candidates read for it, as (candidate, tap); says which are right.
        values: The values themselves.
        is_wrong: For each value, whether the dense strides fail to give it.
    """

    buffer: Array
    shape: Shape
    taps: Array
    gives: Callable[[int, Array], Array]
    values: Array
    is_wrong: Array

    def scores(self, candidates: Array, values: Array) -> Array:
        """A candidate is an offset and strides. It scores 1 for a value, and a little if it reads outside for it."""
        scores = np.zeros(len(candidates))
        for value in values.tolist():
            addresses = candidates[:, :1] + candidates[:, 1:] @ self.taps[value].T
            inside = ((addresses >= 0) & (addresses < len(self.buffer))).all(axis=1)
            scores += np.where(inside, self.gives(value, self.buffer.take(addresses, mode="clip")), 1 / 64)
        return scores

    def best(self, candidates: Array, values: Array) -> Array:
        """A few of the best candidates; of equal ones, the simplest."""
        for count, kept in ((_FIRST_SAMPLES, _SURVIVORS), (_SAMPLES, _BEAM)):
            scores = self.scores(candidates, spread(values, count))
            close = np.flatnonzero(scores >= np.sort(scores)[-kept:][0])
            order = np.lexsort((_bits(candidates[close], self.shape), -scores[close]))
            candidates = candidates[close[order[:kept]]]
            if count == _FIRST_SAMPLES:
                candidates = np.unique(candidates, axis=0)
        return candidates

    def hits(self, sources: Callable[[Array], Array]) -> int:
        """Counts the distinct wrong values that are given if each address is replaced by its source; -1 reads as 0."""
        values = spread(np.flatnonzero(self.is_wrong), 2 * _SAMPLES)
        addresses = sources(self.taps[values] @ np.array(dense_strides(self.shape)))
        reads, given, misses = np.where(addresses < 0, 0, self.buffer[addresses]), set(), 0
        for number, read, has_gap in zip(values.tolist(), reads, addresses.min(axis=1) < 0, strict=True):
            if self.gives(number, read[None])[0]:
                given.add(self.values[number])
            elif not has_gap and (misses := misses + 1) > len(given) + _FIRST_SAMPLES:
                break
        return len(given - {0})


@np.errstate(all="ignore")
def solved_addressings(samples: Samples, inner: Sequence[int]) -> list[Addressing]:
    """Candidates that give some wrong values. `inner` are the axes within a plane.

    The search starts from the first plane, and again from the last wrong one with only the wrong values, since a fault
    may spoil some planes only, or send the first outside the buffer.
    """
    everything, wrong = np.arange(len(samples.taps)), np.flatnonzero(samples.is_wrong)
    if not len(wrong):
        return []
    rows = [*_searched(samples, inner, everything, 0)[:2], *_searched(samples, inner, wrong, wrong[-1])[:2]]
    rows += list(samples.best(np.array([[0, *each.strides] for each in permutations(samples.shape)]), everything)[:1])
    found = dict.fromkeys(Addressing(samples.shape, tuple(row[1:].tolist()), int(row[0])) for row in rows)
    return [addressing for addressing in found if addressing.offset or addressing.changed_axes]


@dataclass(frozen=True)
class Skew:
    """A stride that is off by `extra` in finding each window's first cell alone, or else within each window alone."""

    axis: int
    moves_origins: bool
    extra: int


@np.errstate(all="ignore")
def solved_skews(samples: Samples, inner: Sequence[int]) -> Iterator[Skew]:
    """Those that give most of the wrong values."""
    wrong, dense = spread(np.flatnonzero(samples.is_wrong), _SAMPLES), np.array(dense_strides(samples.shape))
    origins = np.broadcast_to(samples.taps[:, :1], samples.taps.shape)
    for axis, moves_origins in itertools.product(inner, (True, False)):
        steps = (origins if moves_origins else samples.taps - origins)[..., axis]
        skewed = replace(samples, taps=np.stack([samples.taps @ dense, steps], axis=-1))
        extras = _values_near(dense[axis], 0, samples.shape, _SEARCH_READS // 8 // samples.taps.shape[1]) - dense[axis]
        candidates = np.column_stack([np.zeros_like(extras), np.ones_like(extras), extras])
        candidates = candidates[skewed.scores(candidates, spread(wrong, 3)) >= 2]
        if len(candidates) and (scores := skewed.scores(candidates, wrong)).max() >= 0.75 * len(wrong):
            yield Skew(axis, moves_origins, int(candidates[scores.argmax(), 2]))


def _searched(samples: Samples, inner: Sequence[int], values: Array, anchor: int) -> Array:
    shape, places = samples.shape, samples.taps[values, 0]
    start, unsolved = samples.taps[anchor, 0], [axis for axis in range(len(shape)) if axis not in inner]
    budget = max(_SEARCH_READS // samples.taps.shape[1], 64)

    def in_line() -> Array:
        return np.asarray((places[:, unsolved] == start[unsolved]).all(axis=1))

    beam = samples.best(np.concatenate(list(_within_a_plane(shape, inner, budget))), values[in_line()])
    while unsolved:
        axis = unsolved.pop()
        along = values[in_line() & (places[:, axis] != start[axis])]
        if len(along):
            options = _values_near(dense_strides(shape)[axis], 0, shape, budget // _BEAM)
            candidates = np.repeat(beam, len(options) + 1, axis=0)
            following = beam[:, axis + 2] * shape[axis + 1] if axis + 1 < len(shape) else beam[:, axis + 1]
            strides = np.column_stack([np.tile(options, (len(beam), 1)), following]).reshape(-1)
            candidates[:, 0] -= start[axis] * (strides - candidates[:, axis + 1])  # the first plane stays where it is
            candidates[:, axis + 1] = strides
            beam = samples.best(candidates, np.union1d(spread(along, _SAMPLES - 6), spread(values[in_line()], 6)))
    return beam


def _within_a_plane(shape: Shape, inner: Sequence[int], budget: int) -> Iterator[Array]:
    """Candidates in which up to three numbers are free, and the other strides are dense, or follow from those."""
    dense = np.array([0, *dense_strides(shape)])
    columns = [0, *(axis + 1 for axis in inner if shape[axis] > 1)]
    choices = [free for count in (1, 2, 3) for free in itertools.combinations(columns, count)]
    for free in choices:
        count = int((2 * budget / len(choices)) ** (1 / len(free)))
        options = [_values_near(dense[c], 0 if c else -math.prod(shape), shape, count) for c in free]
        candidates = np.tile(dense, (math.prod(map(len, options)), 1))
        candidates[:, free] = np.stack(np.meshgrid(*options), axis=-1).reshape(-1, len(free))
        yield candidates
        if following := [c for c in columns[:0:-1] if c not in free and c < max(free)]:
            candidates = candidates.copy()
            for column in following:
                candidates[:, column] = candidates[:, column + 1] * shape[column]
            yield candidates


def _values_near(dense: int, least: int, shape: Shape, count: int) -> Array:
    """The nearest numbers, and if there is room, the tensor's own and their small multiples."""
    most = math.prod(shape)
    first = max(min(dense - count // 2, most - count), least)
    values = np.arange(first, min(first + count, most) + 1)
    if count > 32:
        own = np.outer(own_numbers(shape), (1, -1, 2, -2)).reshape(-1)
        values = np.union1d(values, own[own >= least])
    return values


@lru_cache(maxsize=4)
def own_numbers(shape: Shape) -> list[int]:
    """The products of a tensor's sizes, and 0."""
    subsets = (sizes for count in range(len(shape) + 1) for sizes in itertools.combinations(shape[-5:], count))
    return sorted({0, *map(math.prod, subsets)})


def _bits(candidates: Array, shape: Shape) -> Array:
    """A stride that is dense, or that follows from the next one, is free. One of the tensor's own numbers is cheap."""
    dense, sizes = np.array([0, *dense_strides(shape)]), np.array(shape)
    bits = np.where(np.isin(np.abs(candidates), own_numbers(shape)), NUMBER, GUESSED)
    bits = bits + np.log2(1 + np.abs(candidates - dense)) / 16
    bits[:, 1:-1][candidates[:, 1:-1] == candidates[:, 2:] * sizes[1:]] = 0.5
    return np.asarray(np.where(candidates == dense, 0, bits).sum(axis=1))


def permutations(shape: Shape) -> Iterator[Addressing]:
    """The tensor stored densely with its axes in every order."""
    kept = list(range(len(shape) - 5))
    for moved in itertools.permutations(range(len(kept), len(shape))):
        order = [*kept, *moved]
        strides = dense_strides([shape[axis] for axis in order])
        yield Addressing(shape, tuple(strides[order.index(axis)] for axis in range(len(shape))))


@lru_cache(maxsize=4)
def storages(shape: Shape) -> list[Addressing]:
    """Ways to store a tensor that a program may overlook: its axes in another order, one of them padded, or a step."""
    dense = Addressing(shape, dense_strides(shape))
    found = [*permutations(shape), replace(dense, strides=tuple(2 * stride for stride in dense.strides))]
    for axis in range(1, len(shape)):
        pitches = {shape[axis] + extra for extra in range(1, 5)}
        pitches |= {-(-shape[axis] // unit) * unit for unit in (4, 8, 16, 32, _MAX_PITCH)} | {2 * shape[axis]}
        for pitch in sorted(pitches):
            padded = dense_strides((*shape[:axis], pitch, *shape[axis + 1 :]))
            for outer in range(axis):  # the outer axes may still be addressed rightly
                if all(size == 1 for size in shape[:outer]) or dense.strides[outer - 1] > padded[outer]:
                    found.append(replace(dense, strides=(*dense.strides[:outer], *padded[outer:])))
    distinct = {tuple((axis, each.strides[axis]) for axis in each.changed_axes): each for each in found[::-1]}
    return [each for each in list(distinct.values())[::-1] if each.changed_axes]


def solved_coefficients(features: Array, targets: Array, usual: Array, spare: int = 2) -> Array | None:
    """Whole numbers with `features @ coefficients == targets`, of which as few as possible are not the `usual` ones.

    There must be `spare` more distinct equations than changed numbers, so that the fit is no accident.
    """
    rows = np.unique(np.column_stack([features, targets - features @ usual]), axis=0)
    features, rest = spread(rows, 256)[:, :-1], spread(rows, 256)[:, -1]
    if not len(rows) or np.abs(features @ np.linalg.lstsq(features, rest, rcond=None)[0] - rest).max() > 0.25:
        return None
    columns = np.flatnonzero(features.any(axis=0))[::-1].tolist()
    for count in range(min(len(columns), len(rows) - spare) + 1):
        for chosen in map(list, itertools.combinations(columns, count)):
            change = np.zeros_like(usual)
            change[chosen] = np.round(np.linalg.lstsq(features[:, chosen], rest, rcond=None)[0])
            if np.array_equal(features @ change, rest):
                return np.asarray(usual + change)
    return None
