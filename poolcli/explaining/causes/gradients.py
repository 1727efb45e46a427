"""Causes in where the gradient goes."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, Shape
from poolcli.core.plan import Plan
from poolcli.explaining.bits import NUMBER, RARE, SOLVED
from poolcli.explaining.causes.cause import GIVEN, MISSED, OPEN, Change, Check, Claim, cause
from poolcli.explaining.causes.strides import spell_strides
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.tracing import addresses, sampling, sources
from poolcli.explaining.tracing.excerpt import Excerpt
from poolcli.explaining.tracing.sources import Place
from poolcli.explaining.tracing.windows import places_of
from poolcli.explaining.wording import axis_nouns, own_number
from poolcli.judging.blocks import FaultModel, GradientBlock
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Comparison
from poolcli.reference.extremes import Extremes

_MAX_ROUTED = 2**25  # elements of a dx that is worked out whole
_TRACED_CELLS = 256  # of a few planes
_UNTRACED = "were not traced"


@cause("ignored-dy", meaning="sends back ones instead of `dy`")
def ignored_dy(evidence: Evidence) -> Iterator[Change]:
    if "dx" in evidence.failures and evidence.judge.gradient.dy:
        yield Change("ignored-dy", "the gradient is that of a dy of ones", reread=_with_ones)


def _with_ones(judge: Judge, _: Plan) -> Judge:
    dy = judge.gradient.dy
    return replace(judge, gradient=replace(judge.gradient, dy=dy and replace(dy, array=np.ones_like(dy.array))))


@cause(
    "overwritten-gradient", meaning="stores a window's gradient where it should add it, in its losing cells too or not"
)
def overwritten_gradient(evidence: Evidence) -> Iterator[Change]:
    if "dx" not in evidence.judge.results:
        return
    name, summary = "overwritten-gradient", "overlapping windows overwrite a cell's gradient instead of adding to it"
    yield Change(name, summary, model=FaultModel(("dx",), gradient=_one_share))
    for order in (1, -1) if evidence.plan.selects else ():
        zeroing = "each window stores its gradient in its winner and zeros in its other cells, over its neighbours'"
        yield Change(name, zeroing, model=FaultModel(("dx",), gradient=partial(_last_window, order)))


def _one_share(block: GradientBlock) -> Array:
    """Which window's share stays depends on loop order, or on a race, so it is the one nearest to theirs."""
    pooled, windows, gradients, theirs = block.pooled, block.pooled.windows, block.gradients, block.actual
    takes = np.broadcast_to(pooled.takers() if isinstance(pooled, Extremes) else windows.exists, gradients.shape)
    distance = np.nan_to_num(np.abs(gradients - windows.gather(theirs, 0.0)), nan=np.finfo(np.float64).max)
    distance = np.where(takes, distance, np.inf)
    nearest = takes & (distance == windows.gather(windows.scatter(distance, np.minimum, np.inf), -1.0))
    kept = windows.scatter(np.where(nearest, gradients, -np.inf), np.maximum, -np.inf)
    return np.where(windows.scatter(nearest) > 0, kept, 0.0)


def _last_window(order: int, block: GradientBlock) -> Array:
    windows, gradients = block.pooled.windows, block.gradients
    turn = np.broadcast_to(order * np.arange(gradients.shape[2])[:, None], gradients.shape)
    is_last = turn == windows.gather(windows.scatter(turn, np.maximum, -np.inf), np.inf)
    return windows.scatter(np.where(is_last, gradients, 0.0))


@cause("gradient-lost", meaning="drops some or all of the gradient", bits=RARE)
def gradient_lost(evidence: Evidence) -> Iterator[Change]:
    if evidence.first_failing != "dx" or evidence.judge.gradient.accumulate or not evidence.samples("dx"):
        return
    check = Check(("dx",), _any_gradient)
    yield Change("gradient-lost", "no gradient arrives: dx is all 0", check=check, bits=1, claim=Claim.FITS)
    check = Check.of_wrong(("dx",), partial(_strays_otherwise, lambda *_: False), _UNTRACED)
    summary = "some windows' gradient never arrives"
    yield Change("gradient-lost", summary, check=check, bits=RARE, claim=Claim.DESCRIBES)


def _any_gradient(evidence: Evidence, _: Plan, name: str) -> Iterator[Array]:
    dx = evidence.judge.results[name].array
    yield np.broadcast_to(dtypes.numbers(dx).any(), dx.shape)


@cause("gradient-route", meaning="sends each window's gradient to other cells; the pattern is printed", bits=SOLVED)
def gradient_route(evidence: Evidence) -> Iterator[Change]:
    excerpt = evidence.excerpt("dx")
    if excerpt is None or evidence.first_failing != "dx" or evidence.judge.gradient.accumulate:
        return
    if evidence.plan.selects and math.prod(evidence.plan.input_shape) <= _MAX_ROUTED:
        for terms, coefficients, summary in _address_formulas(excerpt):
            check = Check(("dx",), partial(_misrouted, terms, coefficients, evidence.plan.input_shape))
            yield Change("gradient-route", summary, check=check, claim=Claim.FITS)
    # Where no formula gives the route, the narrowest statement that holds of every stray share is made.
    strays = [(window, cell) for cell, found in _strays(excerpt).items() for window in found or ()]
    for rank, (route, holds) in enumerate(_ROUTES.items() if strays else ()):
        check = Check.of_wrong(("dx",), partial(_strays_otherwise, holds), _UNTRACED)
        cost = rank if len(strays) * excerpt.bits >= SOLVED + NUMBER else math.inf
        summary = route.format(gap=_widest_gap(excerpt, strays))
        yield Change("gradient-route", summary, check=check, bits=cost, claim=Claim.DESCRIBES)


def _tap_terms(excerpt: Excerpt) -> Array:
    """For each window: 1, its coordinates, and its winner's tap on each pooled axis."""
    taps = excerpt.winner_taps[..., sampling.pooled_axes(excerpt.plan)]
    return sampling.with_ones(np.concatenate([excerpt.window_positions, taps], axis=-1))


def _address_formulas(excerpt: Excerpt) -> Iterator[tuple[Callable[[Excerpt], Array], Array, str]]:
    """Where a window's dy is found whole in dx, the cell's address is solved for as a sum of coordinates."""
    plan = excerpt.plan
    dense = np.array(addresses.dense_strides(excerpt.plan.input_shape))
    pooled = sampling.pooled_axes(excerpt.plan)
    dy = excerpt.dy.reshape(1, -1)
    found = places_of(dy, excerpt.actual.reshape(1, -1).astype(np.float64)).reshape(excerpt.dy.shape)
    traced = (found >= 0) & (places_of(dy, dy) >= 0).reshape(found.shape) & (excerpt.winners >= 0)
    plane, *place = np.unravel_index(found[traced], excerpt.actual.shape)
    targets = excerpt.positions(plane, place) @ dense
    by_winner = addresses.solved_coefficients(sampling.winner_terms(excerpt)[traced], targets, np.array([0, *dense]))
    if by_winner is not None:
        addressing = addresses.Addressing(plan.input_shape, tuple(by_winner[1:].tolist()), int(by_winner[0]))
        summary = f"each gradient goes {_spell_shift(plan, addressing.offset)} from its winner"
        if addressing.changed_axes:
            summary = f"each winner's address is wrong: {spell_strides(plan, addressing, 'dx', 'addressed')}"
        yield sampling.winner_terms, by_winner, summary
    if any(axis.adaptive for axis in plan.axes):
        return
    strides, dilations, before = np.array([(axis.stride, axis.dilation, axis.lo) for axis in plan.axes]).T
    steps = dense.copy()
    steps[pooled] *= strides
    usual = np.array([-before @ dense[pooled], *steps, *(dilations * dense[pooled])])
    by_tap = addresses.solved_coefficients(_tap_terms(excerpt)[traced], targets, usual)
    if by_tap is not None:
        yield _tap_terms, by_tap, _spell_formula(plan, by_tap, usual)
    # These gradients meet in so few cells that none is found whole.
    steps[pooled] = 0
    in_window = np.array(addresses.dense_strides([axis.kernel for axis in plan.axes])) * plan.channels
    summary = "the winner's number within its window is taken as a place in the plane"
    yield _tap_terms, np.array([0, *steps, *in_window]), summary


def _spell_shift(plan: Plan, offset: int) -> str:
    """An offset in dx as the nearest move along its axes, as in "+1 row and -2 columns"."""
    moves = []
    for noun, size, stride in zip(
        axis_nouns(plan), plan.input_shape, addresses.dense_strides(plan.input_shape), strict=True
    ):
        if size > 1 and (count := round(offset / stride)):
            moves.append(_spell_move(count, noun))
            offset -= count * stride
    return " and ".join(moves) or "nowhere"


def _spell_move(count: int, noun: str) -> str:
    return f"{count:+d} {noun}" if abs(count) == 1 else f"{count:+d} {noun}s"


def _spell_formula(plan: Plan, found: Array, usual: Array) -> str:
    nouns, shift = axis_nouns(plan), int(found[0] - usual[0])
    taps = slice(1 + len(nouns), None)
    if not found[taps].any() and np.array_equal(found[1 : taps.start], usual[1 : taps.start]):
        where = f"the cell {_spell_shift(plan, shift)} from its first tap" if shift else "its first tap"
        return f"each window's gradient goes to {where}, whichever cell won"
    steps = [
        f"each {noun} of windows" if axis in sampling.pooled_axes(plan) else f"each {noun}"
        for axis, noun in enumerate(nouns)
    ]
    steps += [f"each {nouns[axis]} within a window" for axis in sampling.pooled_axes(plan)]
    changes = zip(steps, found[1:].tolist(), usual[1:].tolist(), strict=True)
    clauses = [f"{step} adds {n}, not {right}{own_number(plan, n)}" for step, n, right in changes if n != right]
    if shift:
        clauses.append(f"it is off by {shift}")
    return f"in a winner's address, {'; '.join(clauses)}"


def _misrouted(
    terms: Callable[[Excerpt], Array], coefficients: Array, shape: Shape, evidence: Evidence, plan: Plan, name: str
) -> Iterator[Array]:
    """A gradient that is sent outside dx is dropped."""
    theirs = dtypes.numbers(evidence.judge.results[name].whole()).reshape(-1)
    if plan.input_shape != shape:
        yield np.ones(theirs.size, bool)
        return
    dx, magnitude, count = np.zeros((3, theirs.size))
    for excerpt in Excerpt.all(evidence.judge, plan, name):
        targets = terms(excerpt) @ coefficients
        sent = (excerpt.winners >= 0) & (targets >= 0) & (targets < theirs.size)
        for total, amounts in ((dx, excerpt.dy[sent]), (magnitude, np.abs(excerpt.dy[sent])), (count, 1)):
            np.add.at(total, targets[sent], amounts)
    rounding = evidence.judge.tolerance.bound(dx, count * plan.element.roundoff * magnitude)
    yield Comparison(theirs, dx, rounding).wrong(plan.element)


@lru_cache(maxsize=2)
def _strays(excerpt: Excerpt) -> dict[Place, list[Place] | None]:
    """For some wrong cells, the windows whose shares are there and should not be; None where that cannot be told."""
    strays: dict[Place, list[Place] | None] = {}
    for cell in excerpt.some_wrong(_TRACED_CELLS):
        found = sources.gradient_sources(excerpt, *cell)
        strays[cell] = found and list(Counter(found) - Counter(sources.sending_windows(excerpt, *cell)))
    return strays


def _strays_otherwise(holds: Callable[[Excerpt, Place, Place], bool], excerpt: Excerpt) -> Array:
    """Marks the cells with a stray share of which the statement does not hold. Most cells must be made of shares."""
    strays = _strays(excerpt)
    traced = {cell: found for cell, found in strays.items() if found is not None}
    nonzero = sum(excerpt.actual[plane][place] != 0 for plane, place in strays)
    marks = np.full(excerpt.wrong.shape, OPEN if 2 * (len(strays) - len(traced)) <= nonzero else MISSED)
    for cell, found in traced.items():
        marks[cell[0]][cell[1]] = GIVEN if all(holds(excerpt, window, cell) for window in found) else MISSED
    return marks


def _is_within(excerpt: Excerpt, window: Place, cell: Place) -> bool:
    return window[0] == cell[0] and window[1] in sources.windows_over(excerpt, cell[1])


def _goes_to_a_loser_too(excerpt: Excerpt, window: Place, cell: Place) -> bool:
    if not (excerpt.plan.selects and _is_within(excerpt, window, cell)):
        return False
    winners = sources.window_cells(excerpt, *window)
    return all(
        window in (sources.gradient_sources(excerpt, *winner) or [window]) and excerpt.actual[winner[0]][winner[1]]
        for winner in winners
    )


def _widest_gap(excerpt: Excerpt, strays: list[tuple[Place, Place]]) -> float:
    """By how much a cell with a stray share has lost to its window's winner."""
    pairs = (
        (won, cell) for window, cell in strays if excerpt.plan.selects for won in sources.window_cells(excerpt, *window)
    )
    return max((abs(float(excerpt.x[a[0]][a[1]]) - float(excerpt.x[b[0]][b[1]])) for a, b in pairs), default=0)


_ROUTES: dict[str, Callable[[Excerpt, Place, Place], bool]] = {
    "some windows send their gradient twice": lambda each, window, cell: window in sources.sending_windows(each, *cell),
    "gradient also goes to cells that lost their window, by up to {gap:.2g}": _goes_to_a_loser_too,
    "gradient goes to other cells of its window": _is_within,
    "gradient goes to other cells of its plane": lambda _, window, cell: window[0] == cell[0],
    "gradient goes to other channels or samples": lambda *_: True,
}
