"""Causes in the window's own numbers, solved for from the output's size where that tells."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.core.notation import NAMED_PADDINGS
from poolcli.core.options import rounds_up
from poolcli.core.pieces import Piece
from poolcli.core.plan import Axis, Plan
from poolcli.core.spelling import spell
from poolcli.core.window_counts import window_count
from poolcli.explaining.bits import GUESSED
from poolcli.explaining.causes.cause import ALL_RESULTS, Cause, Change, cause
from poolcli.explaining.causes.windows import with_window_counts
from poolcli.explaining.evidence import Evidence
from poolcli.judging.blocks import FaultModel, Pooled
from poolcli.reference.backend import pooling
from poolcli.reference.windows import Windows

_NEARBY = 8  # how far a number is looked for where the output's size says nothing
_MOST_TRIED = 150  # settings of each parameter

_STEPS = {"asked+1": 1, "asked-1": -1}


def _numbers(name: str, evidence: Evidence) -> Iterator[str]:
    """One more or less on every axis comes first, and then those that give the output's size, the nearest first."""
    counts, asked = evidence.window_counts, evidence.plan.window_numbers()[name]
    if evidence.op.kernel is None or counts is None or not _may_be_other_windows(evidence):
        return
    yield from (_spelled(np.add(asked, step).tolist()) for step in _STEPS.values())
    yield from _STEPS
    yield from ("same", "same-lower") if name == "padding" else ()
    yield from map(_spelled, _settings(evidence, name, asked, counts))


def _spelled(values: Sequence[Any]) -> str:
    return spell(tuple(tuple(value) if isinstance(value, list) else value for value in values)).rstrip(",")


def _setting(name: str, evidence: Evidence, text: str) -> Iterator[Change]:
    """One number for one axis is written with a comma, since it would otherwise stand for every axis."""
    value, words = text, text
    if text in _STEPS:
        value = _spelled(np.add(evidence.plan.window_numbers()[name], _STEPS[text]).tolist())
        words = f"one {'more' if _STEPS[text] > 0 else 'less'} than was asked for"
    if len(evidence.plan.axes) == 1 and text not in NAMED_PADDINGS:
        value += ","
    yield Change(f"{name}={text}", f"the {name} is {words}", {name: value})


WINDOW_NUMBERS = [
    Cause((f"{name}=...",), meaning, partial(_setting, name), GUESSED, partial(_numbers, name))
    for name, meaning in {
        "kernel": "uses another kernel, on any one axis too",
        "stride": "uses another stride",
        "dilation": "uses another dilation",
        "padding": "uses another padding, on any one side too, or a named one",
    }.items()
]


def _may_be_other_windows(evidence: Evidence) -> bool:
    """False spares hundreds of guesses. Other windows give maxima that are cells of x, and spoil every plane."""
    excerpt = evidence.excerpt("y")
    if excerpt is None or not evidence.plan.selects:
        return excerpt is None or excerpt.wrong.any(axis=(1, 2, 3)).mean() > 0.5
    return len(np.setdiff1d(excerpt.actual[excerpt.wrong], excerpt.x)) <= 3  # a start value and the clamp's two bounds


def _output_sizes(evidence: Evidence) -> list[str]:
    counts = evidence.window_counts
    return [_spelled(counts)] if counts and evidence.output_shape != evidence.plan.output_shape else []


@cause("output-size=...", meaning="has the right windows, but more or fewer of them", bits=GUESSED, reads=_output_sizes)
def output_size(evidence: Evidence, text: str) -> Iterator[Change]:
    counts = tuple(map(int, text.split(",")))
    if evidence.op.output_size:
        yield Change(f"output-size={text}", f"the output size is {text}", {"output_size": counts})
    elif evidence.op.kernel and len(counts) == len(evidence.plan.axes):
        summary = f"the windows are right, but the output size is {text}"
        yield Change(f"output-size={text}", summary, edit_plan=partial(with_window_counts, counts))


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


def _taps(evidence: Evidence) -> Iterator[str]:
    plan = evidence.plan
    sizes = [axis.kernel for axis in plan.volume]
    if plan.taps > 1 and evidence.output_shape == plan.output_shape and _may_be_other_windows(evidence):
        taps = np.ndindex(*sizes) if np.prod(sizes) <= _MOST_TRIED else ()
        yield from (*(_spelled(tap[3 - len(plan.axes) :]) for tap in taps), "first", "last")


@cause("dropped-tap=ROW,COLUMN", meaning="skips the same tap in every window", bits=GUESSED, reads=_taps)
def dropped_tap(evidence: Evidence, text: str) -> Iterator[Change]:
    sizes = [axis.kernel for axis in evidence.plan.volume]
    ends = {"first": [0, 0, 0], "last": [size - 1 for size in sizes]}
    tap = ends.get(text) or [0, 0, *map(int, text.split(","))][-3:]
    summary = (
        f"every window skips its {text} tap" if text in ends else f"every window skips its tap {text}, counting from 0"
    )
    if np.less(tap, sizes).all() and not any(axis.adaptive for axis in evidence.plan.axes):
        yield Change(f"dropped-tap={text}", summary, model=_without(tap))


def _without(tap: Sequence[int]) -> FaultModel:
    def pool(plan: Plan, piece: Piece, x: Array) -> Pooled:
        windows = Windows(plan.volume, piece.cells[1:], piece.windows[1:])
        windows.drop(tap)
        return pooling(plan, piece, x, windows)

    return FaultModel(ALL_RESULTS, pool)
