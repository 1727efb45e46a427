"""Causes in the search for a window's winner, and in what NaN does to it."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array
from poolcli.core.pieces import Piece
from poolcli.core.plan import Plan
from poolcli.explaining.bits import NUMBER
from poolcli.explaining.causes.cause import ALL_RESULTS, Change, Check, Claim, cause
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.tracing.excerpt import Excerpt, by_plane
from poolcli.judging.blocks import FaultModel, Pooled
from poolcli.reference.backend import by_window
from poolcli.reference.extremes import Extremes
from poolcli.reference.overrides import Overrides

# Takes cells as (plane, tap, window, channel), and 1 for max or -1 for min. The first tap with the top score wins.
Scores: TypeAlias = Callable[[Array, int], Array]


@cause(
    "other-winner",
    "gradient-route",
    meaning="compares cells wrongly: by magnitude, as integers, or with a stale best; a route if only `dx` shows it",
    bits=NUMBER,
)
def other_winner(evidence: Evidence) -> Iterator[Change]:
    """Where only the gradient shows it, it is a `gradient-route`."""
    if not evidence.plan.selects:
        return
    is_a_route = evidence.first_failing == "dx"
    for winner, scores in _wrong_searches(evidence.plan, with_fixed=evidence.first_failing != "y"):
        yield Change(
            "gradient-route" if is_a_route else "other-winner",
            f"each window's gradient goes to {winner}" if is_a_route else f"each window's winner is {winner}",
            model=FaultModel(ALL_RESULTS, partial(_won_by, scores)),
            claim=Claim.FITS if is_a_route else Claim.PREDICTS,
        )


def _wrong_searches(plan: Plan, with_fixed: bool) -> Iterator[tuple[str, Scores]]:
    element = plan.element
    if with_fixed:
        yield "its first cell", lambda cells, _: -_ranks(cells)
        yield "its last cell", lambda cells, _: _ranks(cells)
    if element.is_float:
        yield "its best cell with their bits compared as integers", lambda cells, sign: sign * _bits(cells, "i")
        yield "its best cell with their fractions cut off", lambda cells, sign: sign * np.trunc(cells)
    else:
        kind, word = ("u", "unsigned") if element.lowest else ("i", "signed")
        yield f"its best cell with all taken as {word}", lambda cells, sign: sign * _bits(cells, kind)
    yield "its best cell by magnitude", lambda cells, sign: sign * np.abs(cells.astype(np.float64))
    for narrow in (dtypes.TYPES[name] for name in element.narrower):
        yield f"its best cell with all rounded to {narrow.name}", partial(_rounded, narrow)
    yield "the last cell that beats its first", lambda cells, sign: _ranks(cells) * _beats(cells, cells[:, :1], sign)
    yield (
        "the last cell that beats the one before",
        lambda cells, sign: _ranks(cells) * _beats(cells, np.roll(cells, 1, 1), sign),
    )


def _ranks(cells: Array) -> Array:
    return np.broadcast_to(np.arange(cells.shape[1])[:, None, None], cells.shape)


def _bits(cells: Array, kind: str) -> Array:
    return cells.view(f"{kind}{cells.itemsize}").astype(np.float64)


def _rounded(narrow: dtypes.ElementType, cells: Array, sign: int) -> Array:
    return sign * dtypes.rounded(cells, narrow)


def _beats(cells: Array, rivals: Array, sign: int) -> Array:
    return np.asarray(cells > rivals if sign > 0 else cells < rivals)


def _won_by(scores: Scores, plan: Plan, piece: Piece, x: Array) -> Pooled:
    right = Extremes(plan, piece, x)
    windows, cells = right.windows, right.cells
    best = np.where(windows.exists, scores(cells, 1 if plan.kind == "max" else -1), -np.inf).argmax(axis=1)[:, None]
    y, hits = np.take_along_axis(cells, best, axis=1)[:, 0], (_ranks(cells) == best) & windows.exists
    return Extremes(plan, piece, x, windows, Overrides(y=lambda *_: y, hits=lambda *_: hits))


@cause("no-winner", meaning="finds no winner where no cell beats the start, as in a window of -inf", bits=0)
def no_winner(evidence: Evidence) -> Iterator[Change]:
    """Any other start value would do the same to such windows, so it costs less than they do."""
    if not evidence.plan.selects or "y" in evidence.failures:
        return
    index = evidence.constant("indices")
    if index is not None or "indices" not in evidence.failures:
        effect = "no gradient" if index is None else f"the index {index}"
        model = FaultModel(("indices", "dx"), partial(_unwon, -1 if index is None else int(index)))
        yield Change("no-winner", f"a window in which no cell beats the start gets {effect}", model=model)


def _unwon(index: int, plan: Plan, piece: Piece, x: Array) -> Pooled:
    right = Extremes(plan, piece, x)
    hits = right.hits & (right.y != right.worst)[:, None]
    overrides = Overrides(hits=lambda *_: hits, indices=lambda _, indices: np.where(indices < 0, index, indices))
    return Extremes(plan, piece, x, right.windows, overrides)


@cause(
    "nan-handling",
    "spread-nan",
    meaning="is wrong only in windows that hold NaN, by no one rule; or lets NaN or infinity spoil other windows",
    bits=NUMBER,
)
def stray_nan(evidence: Evidence) -> Iterator[Change]:
    summary = "only windows that hold or give NaN are wrong, and no one rule for NaN gives them"
    is_telling = evidence.plan.selects or evidence.wrong(evidence.first_failing) > 1  # one sum may be anything
    check = Check.of_wrong(ALL_RESULTS, _lacks_nan)
    yield Change("nan-handling", summary, check=check, bits=0 if is_telling else math.inf, claim=Claim.DESCRIBES)
    summary = "NaN appears in windows that hold none, beside NaN or infinity in x, as from a running sum or a mask of 0"
    samples = evidence.samples("y")
    if samples and np.isfinite(samples.expected).any():
        yield Change("spread-nan", summary, check=Check.of_wrong(("y",), _lacks_spread_nan), claim=Claim.DESCRIBES)


def _lacks_nan(excerpt: Excerpt) -> Array:
    """A search that meets NaN must still give one of its cells, or the start."""
    pooled = excerpt.pooled
    if not excerpt.plan.element.is_float:
        return excerpt.wrong
    meets_nan = np.isnan(pooled.cells).any(axis=1) | np.isnan(pooled.y)
    if excerpt.name == "dx":
        return np.asarray(by_plane(pooled.windows.scatter(meets_nan[:, None] & pooled.windows.exists)) == 0)
    if excerpt.name == "y" and excerpt.plan.selects:
        theirs = by_window(excerpt.in_c_order(excerpt.actual))
        meets_nan &= ~(np.abs(theirs) < excerpt.plan.element.largest) | (pooled.cells == theirs[:, None]).any(axis=1)
    return excerpt.by_window(~meets_nan)


def _lacks_spread_nan(excerpt: Excerpt) -> Array:
    is_clean = np.isfinite(excerpt.x).all(axis=(1, 2, 3), keepdims=True)
    holds_nan = excerpt.by_window(np.isnan(excerpt.pooled.cells.astype(np.float64)).max(axis=1))
    return np.asarray(~np.isnan(excerpt.actual) | is_clean | holds_nan)
