"""A cause is found from one small failure and some witnesses, and then reproduces that fault's failures alone."""

import os
import time
from functools import cache

import numpy as np
import pytest

from poolcli import Pool, PoolError
from poolcli.casefiles.case import Case
from poolcli.findings.confirm import explain_live, explains
from poolcli.fuzzing.outcome import judged
from poolcli.generation import data
from poolcli.judging.tolerance import Tolerance
from poolcli.subjects.subject import Answer
from poolcli.tensors.blocks import Source
from tests.support.randomness import pick

SEED = int(os.environ.get("POOLCLI_TEST_SEED", 0))
FAILURES = 24


def pooled(case, reduce, dilated=True):
    """`reduce` gets the case, a window's real cells as (plane, cell), and its number of taps."""
    x = np.moveaxis(case.x, -1, 1) if case.plan.trailing else case.x
    axes, planes = case.plan.axes, x.reshape(-1, *x.shape[2:])
    y = np.empty((len(planes), *(axis.out for axis in axes)), x.dtype)
    for at in np.ndindex(y.shape[1:]):
        taps = [
            number * axis.stride - axis.lo + np.arange(axis.kernel) * (axis.dilation if dilated else 1)
            for number, axis in zip(at, axes, strict=True)
        ]
        real = [each[(each >= 0) & (each < axis.size)] for each, axis in zip(taps, axes, strict=True)]
        cells = planes[(slice(None), *np.ix_(*real))].reshape(len(planes), -1)
        with np.errstate(all="ignore"):
            y[(slice(None), *at)] = reduce(cells, np.prod([len(each) for each in taps]))
    y = y.reshape(*x.shape[:2], *y.shape[1:])
    return np.ascontiguousarray(np.moveaxis(y, 1, -1)) if case.plan.trailing else y


def largest(cells, start=-np.inf):
    return cells.astype(np.float64).max(axis=1, initial=start)


def total(cells):
    return cells.sum(axis=1, dtype=np.float64)


def forgets_nan(cells, _):
    """As `best = best > cell ? best : cell`, which gives 1 for [5, nan, 1]."""
    best = np.full(len(cells), -np.inf)
    for cell in cells.T:
        best = np.where(best > cell, best, cell)
    return best


def last_channels(wrong):
    """The fault lies in the channels that are left over from blocks of two."""

    def compute(case):
        y, axis = case.expected.y.copy(), -1 if case.plan.trailing else 1
        if y.shape[axis] % 2:
            np.moveaxis(y, axis, 0)[-1] = np.moveaxis(wrong(case), axis, 0)[-1]
        return y

    return compute


def by(reduce, **more):
    return lambda case: pooled(case, reduce, **more)


def row_stride_is_height(case):
    x = case.x
    if case.plan.trailing or x.ndim < 4 or x.shape[2] > x.shape[3]:
        return case.expected.y
    misread = np.lib.stride_tricks.as_strided(x, strides=(*x.strides[:2], x.shape[2] * x.itemsize, x.itemsize))
    return Case(case.op, misread.copy()).expected.y


def ignores_last_column(case):
    x = case.x.copy()
    np.moveaxis(x, -2 if case.plan.trailing else -1, 0)[-1] = -np.inf
    return Case(case.op, x).expected.y


# For each fault: the kind, what it computes, and its cause.
FAULTS = {
    "starts from 0": ("max", by(lambda cells, _: largest(cells, 0)), "start=zero"),
    "pads with 0": ("max", by(lambda cells, taps: largest(cells, 0 if cells.shape[1] < taps else -np.inf)), "pad=zero"),
    "starts from -2.5": ("max", by(lambda cells, _: largest(cells, -2.5)), "start=-2.5"),
    "pads with -1": ("max", by(lambda cells, taps: largest(cells, -1 if cells.shape[1] < taps else -np.inf)), "pad=-1"),
    "starts from min()": ("max", by(lambda cells, _: largest(cells, np.finfo(cells.dtype).tiny)), "start=smallest"),
    "forgets the dilation": ("max", by(lambda cells, _: largest(cells), dilated=False), "ignored-dilation"),
    "forgets NaN": ("max", by(forgets_nan), "nan-handling"),
    "skips NaN": ("max", by(lambda cells, _: np.fmax.reduce(cells, axis=1, initial=-np.inf)), "nan=skip"),
    "divides by the kernel": ("avg", by(lambda cells, taps: total(cells) / taps), "divisor=kernel"),
    "divides by 4": ("avg", by(lambda cells, _: total(cells) / 4), "divisor=4"),
    "divides by one more": ("avg", by(lambda cells, _: total(cells) / (cells.shape[1] + 1)), "border-divisor"),
    "scales": ("avg", lambda case: case.expected.y * case.x.dtype.type(1.5), "scaled=1.5"),
    "adds": ("max", lambda case: case.expected.y + case.x.dtype.type(3), "offset=3"),
    "applies a ReLU": ("avg", lambda case: np.maximum(case.expected.y, 0), "clamp=0:inf"),
    "sums in its tail": ("avg", last_channels(by(lambda cells, _: total(cells))), "kind=sum"),
    "starts from 0 in its tail": ("max", last_channels(by(lambda cells, _: largest(cells, 0))), "start=zero"),
    "steps by the height": ("avg", row_stride_is_height, "input-strides"),
    "ignores the last column": ("max", ignores_last_column, "other-windows"),
}
SOLVED = ("border-divisor", "input-strides", "other-windows")  # one failure may say too little to solve them anew


def random_case(rng, kind):
    dims, dtype = int(rng.integers(1, 3)), pick(rng, ("float32", "float32", "float16", "float64"))
    kernel, stride, dilation = (rng.integers(1, most, dims).tolist() for most in (5, 4, 3))
    padding, layout = [int(rng.integers(size // 2 + 1)) for size in kernel], pick(rng, ("nchw", "nhwc"))
    more = {"count_include_pad": False} if kind == "avg" else {"dilation": dilation}
    op = Pool(kind, kernel, stride, padding, ceil_mode=rng.random() < 0.3, layout=layout, dialect="torch", **more)
    sizes, channels = rng.integers(1, 8, dims).tolist(), int(rng.integers(1, 4))
    shape = (int(rng.integers(1, 3)), *([channels, *sizes] if layout == "nchw" else [*sizes, channels]))
    try:
        plan = Case(op, np.zeros(shape, dtype)).plan
    except PoolError:
        return random_case(rng, kind)
    pattern = pick(rng, [each for each in data.patterns_for(kind, True, kind == "avg") if each not in ("huge", "tiny")])
    return Case(op, data.draw_x(rng, plan, pattern), pattern=pattern)


def runner(compute):
    return lambda case: judged(case, Answer({"y": Source.of(compute(case), "y")}), Tolerance())


@cache
def failures_of(fault):
    """The smallest comes first."""
    rng, (kind, compute, _) = np.random.default_rng([SEED, *fault.encode()]), FAULTS[fault]
    failures = []
    while len(failures) < FAILURES:
        if (outcome := runner(compute)(random_case(rng, kind))).kind == "wrong":
            failures.append(outcome)
    return sorted(failures, key=lambda outcome: outcome.case.work)


@pytest.mark.parametrize("fault", FAULTS)
def test_the_cause_that_fits_all_witnesses_is_found(fault):
    (smallest, *others), (_, compute, cause) = failures_of(fault), FAULTS[fault]
    report = explain_live(smallest, runner(compute), others[::3], time.monotonic() + 30)
    assert [each.cause for each in report.explanations][:1] == [cause], f"{smallest.case}\n{report}"


@pytest.mark.parametrize("fault", [fault for fault in FAULTS if FAULTS[fault][2] not in SOLVED])
def test_a_true_cause_reproduces_every_failure_of_its_fault(fault):
    assert [each.case for each in failures_of(fault) if not explains(each, [FAULTS[fault][2]])] == []


@pytest.mark.parametrize("fault", FAULTS)
def test_a_cause_reproduces_another_faults_failure_only_if_its_own_fault_gives_those_values(fault):
    """Two faults can give the very same result, as any two do that differ only away from the border."""
    rivals = {cause: runner(compute) for name, (_, compute, cause) in FAULTS.items() if "tail" not in name}
    rivals = {cause: run for cause, run in rivals.items() if cause not in (*SOLVED, "nan-handling")}
    for failure in failures_of(fault)[::2]:
        wrong = failure.evidence.marks("y")
        for cause in explains(failure, rivals) - {FAULTS[fault][2]}:
            theirs, ours = (each.tensors["y"].array[wrong] for each in (rivals[cause](failure.case), failure))
            assert np.allclose(theirs, ours, rtol=1e-2, atol=1e-6, equal_nan=True), (cause, failure.case)


def test_a_name_that_is_no_cause_reproduces_nothing():
    names = ["dialect=tosa", "divisor=many", "clamp=1", "clamp=a:b", "dropped-tap=", "kernel=?", "scaled=1.0", ""]
    assert explains(failures_of("scales")[-1], names) == set()
