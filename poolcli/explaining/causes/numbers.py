"""Causes in the window's own numbers, solved for from the output's size where that tells."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.core.options import rounds_up
from poolcli.core.pieces import Piece, forward_piece
from poolcli.core.plan import Axis, Plan
from poolcli.core.spelling import spell
from poolcli.core.window_counts import window_count
from poolcli.explaining.causes.cause import ALL_RESULTS, EVIDENCE_FOR_A_GUESS, Change, Stage, cause
from poolcli.explaining.causes.windows import with_window_counts
from poolcli.explaining.evidence import Evidence
from poolcli.judging.blocks import FaultModel, Pooled
from poolcli.reference.backend import pooling
from poolcli.reference.windows import Windows

_NEARBY = 8  # how far a number is looked for where the output's size says nothing
_MOST_TRIED = 150  # settings of each parameter
_FEW_TAPS = 27


_NAMES = ("kernel=", "stride=", "padding=", "dilation=")
_MEANING = "uses other numbers, on any one axis or side too, or a named padding"


@cause(*_NAMES, meaning=_MEANING)
def off_by_one(evidence: Evidence) -> Iterator[Change]:
    for name, asked in evidence.plan.window_numbers().items() if evidence.op.kernel else ():
        for step in (1, -1):
            values = [np.add(value, step).tolist() for value in asked]
            if not _is_a_route(evidence, name, values):
                yield _setting(name, values, Stage.LISTED)


def _is_a_route(evidence: Evidence, name: str, values: Sequence[Any]) -> bool:
    """A kernel of 1 in backward alone is better told as a gradient that goes to each window's first cell."""
    return evidence.plan.selects and evidence.first_failing != "y" and name == "kernel" and set(values) == {1}


@cause(*_NAMES, meaning=_MEANING, stage=Stage.FITTED)
def other_numbers(evidence: Evidence) -> Iterator[Change]:
    counts = evidence.window_counts
    if evidence.op.kernel is None or not evidence.may_be_other_windows:
        return
    for named in ("same", "same-lower"):
        summary = f"the padding is {named}"
        yield Change(f"padding={named}", summary, {"padding": named}, evidence_needed=1)
    for name, asked in evidence.plan.window_numbers().items() if counts else ():
        for values in (*_settings(evidence, name, asked, counts or ()), *_traced_settings(evidence, name)):
            if not _is_a_route(evidence, name, values):
                yield _setting(name, values, Stage.FITTED)


def _traced_settings(evidence: Evidence, name: str) -> Iterator[list[Any]]:
    """A program that is handed the output's size keeps it, so only the trace tells its numbers."""
    asked = evidence.plan.window_numbers()
    for fit in evidence.window_fits[:1] if evidence.first_failing != "dx" else ():
        axes = [each.formula or axis for each, axis in zip(fit.axes, evidence.plan.volume, strict=True)]
        sliding = tuple(axis for axis in axes[3 - len(evidence.plan.axes) :] if isinstance(axis, Axis))
        found = replace(evidence.plan, axes=sliding).window_numbers()
        if [each for each in asked if found[each] != asked[each]] == [name]:
            yield list(found[name])


@cause("output-size=", meaning="has the right windows, but more or fewer of them", stage=Stage.FITTED)
def output_size(evidence: Evidence) -> Iterator[Change]:
    counts = evidence.window_counts
    if counts is None or evidence.output_shape == evidence.plan.output_shape:
        return
    spelled = ",".join(map(str, counts))
    if evidence.op.output_size:
        yield Change(f"output-size={spelled}", f"the output size is {spelled}", {"output_size": counts})
    elif evidence.op.kernel:
        summary = f"the windows are right, but the output size is {spelled}"
        resize = partial(with_window_counts, counts)
        yield Change(
            f"output-size={spelled}",
            summary,
            edit_plan=resize,
            evidence_needed=EVIDENCE_FOR_A_GUESS,
            family="output-size",
        )


def _setting(name: str, values: Sequence[Any], stage: Stage) -> Change:
    numbers = tuple(tuple(value) if name == "padding" else value for value in values)
    spelled = spell(numbers).rstrip(",")
    return Change(
        f"{name}={spelled}",
        f"the {name} is {spelled}",
        {name: numbers},
        evidence_needed=EVIDENCE_FOR_A_GUESS,
        stage=stage,
        family=name,
    )


def _settings(evidence: Evidence, name: str, asked: tuple[Any, ...], counts: Sequence[int]) -> list[tuple[Any, ...]]:
    """Those that give these window counts, the nearest first."""
    plan, ceil_mode = evidence.plan, rounds_up(evidence.op)

    def giving(axis: Axis, count: int) -> list[Any]:
        options = _values(axis, name, far=count != axis.out)
        return [value for value in options if window_count(_with(axis, name, value), ceil_mode, plan.rules) == count]

    def distance(values: tuple[Any, ...]) -> tuple[int, int]:
        gaps = np.abs(np.subtract(values, asked))
        return int(np.count_nonzero(gaps)), int(gaps.sum())

    per_axis = [giving(axis, count)[: 2 * _NEARBY] for axis, count in zip(plan.axes, counts, strict=True)]
    found = sorted(itertools.product(*per_axis), key=distance)[:_MOST_TRIED]
    if name == "padding" and evidence.output_shape == plan.output_shape:  # the trailing side alone moves no window
        found = [values for values in found if [lo for lo, _ in values] != [lo for lo, _ in asked]]
    return [values for values in found if values != asked]


def _values(axis: Axis, name: str, far: bool) -> list[Any]:
    reach = min(axis.size + axis.span, 512) if far else _NEARBY
    if name != "padding":
        asked = getattr(axis, name)
        return sorted(range(max(asked - reach, 1), asked + reach + 1), key=lambda value: abs(value - asked))
    sides = (range(max(side - _NEARBY, 0), side + _NEARBY // (1 if far else 2) + 1) for side in (axis.lo, axis.hi))
    return sorted(itertools.product(*sides), key=lambda pair: abs(pair[0] - axis.lo) + abs(pair[1] - axis.hi))


def _with(axis: Axis, name: str, value: Any) -> Axis:
    return replace(axis, lo=value[0], hi=value[1]) if name == "padding" else replace(axis, **{name: value})


@cause("dropped-tap=ROW,COLUMN", meaning="skips the same tap in every window", stage=Stage.FITTED)
def dropped_tap(evidence: Evidence) -> Iterator[Change]:
    plan = evidence.plan
    sizes = [axis.kernel for axis in plan.volume]
    if plan.taps < 2 or evidence.output_shape != plan.output_shape or any(axis.adaptive for axis in plan.axes):
        return
    if not evidence.may_be_other_windows:
        return
    for tap in np.ndindex(*sizes) if np.prod(sizes) <= _FEW_TAPS else _suspects(evidence):
        spelled = ",".join(map(str, tap[3 - len(plan.axes) :]))
        summary = f"every window skips its tap {spelled}, counting from 0"
        yield Change(
            f"dropped-tap={spelled}",
            summary,
            model=_without(tap),
            evidence_needed=EVIDENCE_FOR_A_GUESS,
            family="dropped-tap",
        )


def _suspects(evidence: Evidence) -> list[tuple[int, ...]]:
    """The taps of the worst window whose loss would come nearest to its output, and the last."""
    plan, taps = evidence.plan, [tuple(axis.kernel - 1 for axis in evidence.plan.volume)]
    mismatch = evidence.failures["y"].mismatch if "y" in evidence.failures else None
    if not mismatch or not (worst := mismatch.worst):
        return taps
    shape = (plan.planes, *(axis.out for axis in plan.volume), plan.channels)
    *box, channel = (int(at) for at in np.unravel_index(mismatch.samples[0], shape))
    piece = forward_piece(plan, tuple(range(at, at + 1) for at in box))
    pooled = pooling(plan, piece, evidence.judge.x.block(plan, piece.cells)[..., channel, None])
    divisor = worst.window.divisor if worst.window and worst.window.divisor else 1
    lost = worst.expected if plan.selects else (worst.expected - worst.actual) * divisor
    nearest = np.argsort(np.abs(pooled.cells.reshape(-1).astype(np.float64) - lost))[:_NEARBY]
    axes = pooled.windows.axes
    for ranks in zip(*np.unravel_index(nearest, [len(along.place) for along in axes]), strict=True):
        steps = zip(axes, ranks, plan.volume, strict=True)
        taps.append(tuple(int(along.place[rank, 0] - along.start[0]) // axis.dilation for along, rank, axis in steps))
    return list(dict.fromkeys(taps))


def _without(tap: Sequence[int]) -> FaultModel:
    def pool(plan: Plan, piece: Piece, x: Array) -> Pooled:
        windows = Windows(plan.volume, piece.cells[1:], piece.windows[1:])
        windows.drop(tap)
        return pooling(plan, piece, x, windows)

    return FaultModel(ALL_RESULTS, pool)
