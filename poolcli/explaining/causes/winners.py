"""Causes in the search for a window's winner, and in what NaN does to it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import TypeAlias

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array
from poolcli.core.pieces import Piece
from poolcli.core.plan import Plan
from poolcli.explaining.causes.cause import ALL_RESULTS, Change, Check, Priority, Stage, cause
from poolcli.explaining.evidence import Evidence
from poolcli.explaining.tracing import sources
from poolcli.judging.blocks import FaultModel, Pooled
from poolcli.reference.extremes import Extremes
from poolcli.reference.overrides import Overrides

# Takes cells as (plane, tap, window, channel), and 1 for max or -1 for min. The first tap with the top score wins.
Scores: TypeAlias = Callable[[Array, int], Array]


@cause(
    "other-winner",
    meaning="compares cells wrongly: by magnitude, as integers, with the wrong sign, or with a stale best",
)
def other_winner(evidence: Evidence) -> Iterator[Change]:
    """Where only the gradient shows it, it is a `gradient-route`."""
    if not evidence.plan.selects or not evidence.may_be_other_windows:
        return
    is_a_route = evidence.first_failing == "dx"
    for winner, scores in _wrong_searches(evidence.plan, with_fixed=evidence.first_failing != "y"):
        yield Change(
            "gradient-route" if is_a_route else "other-winner",
            f"each window's gradient goes to {winner}" if is_a_route else f"each window's winner is {winner}",
            model=FaultModel(ALL_RESULTS, partial(_won_by, scores)),
            evidence_needed=3,
            priority=Priority.FALLBACK,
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


@cause("no-winner", meaning="finds no winner where no cell beats the start, as in a window of -inf")
def no_winner(evidence: Evidence) -> Iterator[Change]:
    """Any other start value would do the same to such windows, so it is no evidence for one."""
    if not evidence.plan.selects or "y" in evidence.failures:
        return
    index = evidence.constant("indices")
    effects = {"indices": f"the index {index}", "dx": "no gradient"}
    if index is not None or "indices" not in evidence.failures:
        name = "no-winner" if index is not None else "gradient-lost"
        summary = (
            f"a window in which no cell beats the start gets {' and '.join(effects[n] for n in evidence.failures)}"
        )
        model = FaultModel(("indices", "dx"), partial(_unwon, -1 if index is None else int(index)))
        yield Change(name, summary, model=model, priority=Priority.DECISIVE)


def _unwon(index: int, plan: Plan, piece: Piece, x: Array) -> Pooled:
    right = Extremes(plan, piece, x)
    hits = right.hits & (right.y != right.worst)[:, None]
    overrides = Overrides(hits=lambda *_: hits, indices=lambda _, indices: np.where(indices < 0, index, indices))
    return Extremes(plan, piece, x, right.windows, overrides)


@cause(
    "nan-handling",
    "spread-nan",
    meaning="is wrong only in windows that hold NaN, by no one rule; or lets NaN or infinity spoil other windows",
    stage=Stage.LAST,
)
def stray_nan(evidence: Evidence) -> Iterator[Change]:
    name = evidence.first_failing
    if evidence.is_finite or name == "dx":
        return
    summary = "only windows that hold NaN are wrong: it is dropped or kept by no one rule, as when its place decides"
    yield Change("nan-handling", summary, check=Check.that(name, partial(_only_with_nan, name)))
    summary = "NaN appears in windows that hold none, beside NaN or infinity in x, as from a running sum or a mask of 0"
    yield Change("spread-nan", summary, check=Check.that("y", _has_spread_nan))


def _only_with_nan(name: str, evidence: Evidence) -> bool:
    """Whether each wrong window holds NaN, and gives one of its cells, the start, or for a sum a finite number."""
    excerpt = evidence.excerpt(name)
    if excerpt is None:
        return False
    pooled = excerpt.pooled
    if not excerpt.by_window(np.isnan(pooled.cells).max(axis=1))[excerpt.wrong].all():
        return False
    if name == "indices" or not isinstance(pooled, Extremes):
        return evidence.wrong(name) > 1 or name == "indices"
    finite = (at for at in excerpt.some_wrong(32) if np.isfinite(excerpt.actual[at[0]][at[1]]))
    return all(
        excerpt.actual[plane][window] in sources.window_values(excerpt, plane, window) for plane, window in finite
    )


def _has_spread_nan(evidence: Evidence) -> bool:
    excerpt = evidence.excerpt("y")
    if excerpt is None or np.isfinite(excerpt.actual[excerpt.wrong]).any():
        return False
    is_spoiled = ~np.isfinite(excerpt.x).min(axis=(1, 2, 3))
    return bool(
        is_spoiled[excerpt.wrong.any(axis=(1, 2, 3))].all() and np.isfinite(excerpt.expected[excerpt.wrong]).any()
    )
