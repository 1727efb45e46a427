"""Causes that only further runs of a live subject can confirm or refute."""

import time
from dataclasses import replace

import numpy as np
import pytest

from poolcli import Pool
from poolcli.casefiles.case import Case, Placement
from poolcli.findings.confirm import explain_live, explains
from poolcli.fuzzing.outcome import judged
from poolcli.judging.tolerance import Tolerance
from poolcli.subjects.subject import Answer
from poolcli.tensors.blocks import Source

POISONS = {"finite": 0x7B, "nan": 0xFF}


def causes(report):
    return [explanation.cause for explanation in report.explanations]


def live(compute, case, witnesses=()):
    """`compute` fills poisoned outputs, as a C function does."""

    def run(case):
        poison = POISONS[case.placement.poison]
        outputs = {name: np.empty_like(case.expected[name]) for name in ("y", "dx") if name in case.expected}
        for output in outputs.values():
            output.view(np.uint8).fill(poison)
        compute(case, **outputs)
        tensors = {name: Source.of(output, name) for name, output in outputs.items()}
        return judged(case, Answer(tensors, poison=poison), Tolerance())

    failure = run(case)
    assert failure.kind == "wrong"
    report = explain_live(failure, run, [run(each) for each in witnesses], time.monotonic() + 30)
    return report, failure


def case_of(rng, op, shape, backward=False, **more):
    dy = rng.standard_normal(op.output_shape(shape), np.float32) if backward else None
    return Case(op, rng.standard_normal(shape, np.float32), dy, **more)


@pytest.mark.parametrize("poison", POISONS)
@pytest.mark.parametrize(("last", "cause"), [(None, ["unwritten"]), (0, []), (np.nan, [])])
def test_the_poison_decides_what_is_unwritten(rng, poison, last, cause):
    def compute(case, y):
        y[..., :-1] = case.expected.y[..., :-1]
        if last is not None:
            y[..., -1] = last

    case = case_of(rng, Pool("max", 2, dialect="torch"), (2, 1, 2, 4), placement=Placement(poison=poison))
    report, failure = live(compute, case)
    assert causes(report) == cause
    if poison == "finite":
        assert explains(failure, ["unwritten", "kind=min"]) == {*cause}


@pytest.mark.parametrize(("adds", "cause"), [(True, "not-cleared"), (False, "unwritten")])
def test_a_gradient_that_vanishes_in_the_poison_is_told_from_none(rng, adds, cause):
    def compute(case, y, dx):
        y[...] = case.expected.y
        if adds:
            dx += case.expected.dx

    assert causes(live(compute, case_of(rng, Pool("max", 2, dialect="torch"), (1, 1, 2, 2), True))[0]) == [cause]


@pytest.mark.parametrize(("kind", "poison"), [("max", "finite"), ("min", "nan"), ("sum", "finite")])
def test_a_window_that_starts_from_its_output_was_written(rng, kind, poison):
    def compute(case, y):
        {"max": np.maximum, "min": np.minimum, "sum": np.add}[kind](y, case.expected.y, out=y)

    case = case_of(rng, Pool(kind, 2, 2, rules={"nan": "propagate"}), (1, 1, 2, 4), placement=Placement(poison=poison))
    assert causes(live(compute, case)[0]) == ["not-cleared"]


def test_a_failure_that_needs_an_earlier_call_gets_no_cause(rng):
    def compute(case, y):
        y[...] = case.x if case.earlier else case.expected.y

    case = case_of(rng, Pool("max", 1, clamp=(-0.5, 0.5), dialect="torch"), (1, 1, 3, 3))
    assert causes(live(compute, replace(case, earlier=(case,)))[0]) == []


def test_a_failure_that_needs_a_view_is_one_of_strides(rng):
    def compute(case, y):
        y[...] = case.expected.y if case.placement.view == "dense" else rng.standard_normal(y.shape)

    case = case_of(rng, Pool("max", 2, dialect="torch"), (1, 1, 4, 4), placement=Placement(view="strided"))
    assert causes(live(compute, case)[0]) == ["input-strides"]


def test_other_windows_decide_between_causes_that_one_case_cannot(rng):
    def drops_a_tap(case, y):
        y[...] = 0
        (rows, columns), (down, across) = case.kernel, case.stride
        for i, j in np.ndindex(y.shape[2:]):
            window = case.x[..., i * down :, j * across :][..., :rows, :columns]
            y[..., i, j] = window.reshape(*y.shape[:2], -1)[..., :-1].max(axis=-1)

    small, *others = (case_of(rng, Pool("max", k, dialect="torch"), (1, 3, 6, 6)) for k in ((1, 2), 2, (2, 3)))
    assert causes(live(drops_a_tap, small, others)[0]) == ["dropped-tap=last"]


def test_a_factor_that_changes_with_the_window_is_no_constant(rng):
    def compute(case, y):
        y[...] = case.expected.y * np.float32(np.log(case.kernel[0]))

    small, other = (case_of(rng, Pool("max", kernel, dialect="torch"), (1, 2, 12)) for kernel in ([2], [3]))
    assert causes(live(compute, small, [other])[0]) == ["other-weights"]


def test_runs_that_each_say_little_are_read_together(rng):
    def short_last_window(case, y):
        y[...] = case.expected.y
        y[..., -1] = case.x[..., -2]

    case = Case(Pool("max", [2], dialect="torch"), np.float32([[[1, 2, 3, 4]]]))
    (explanation,) = live(short_last_window, case)[0].explanations
    assert explanation.summary == "the last window covers columns 2, not 2..3"


def test_an_averages_cells_and_weights_are_measured(rng):
    def compute(case, y):
        y[...] = case.expected.y
        y[0, 0, 1] = 0.7 * case.x[0, 1, 5] + 0.2 * case.x[0, 0, 2]

    report, _ = live(compute, case_of(rng, Pool("avg", [2], dialect="torch"), (1, 2, 6)))
    assert (causes(report), report.trace[0].came_from) == ([], [(0, 0, 2), (0, 1, 5)])
    assert report.trace[0].weights == pytest.approx([0.2, 0.7])


def test_nan_that_only_the_next_cell_replaces_is_not_skipped():
    def compute(case, y):
        y[...] = -np.inf
        for tap in range(case.kernel[0]):
            cells = case.x[..., tap :: case.kernel[0]]
            y[...] = np.where(y > cells, y, cells)

    small = Case(Pool("max", [2], dialect="torch"), np.float32([[[np.nan, 1]]]))
    other = Case(Pool("max", [3], dialect="torch"), np.float32([[[5, np.nan, 1]]]))
    assert causes(live(compute, small)[0]) == causes(live(compute, small, [other])[0]) == ["nan-handling"]
    assert explains(live(compute, other)[1], ["nan=skip", "nan-handling"]) == {"nan-handling"}


def test_ties_in_the_order_of_lanes_are_not_by_columns(rng):
    def compute(case, y, dx):
        """Two lanes take the even and the odd cells of a global window, and the first lane wins a tie."""
        y[...], dx[...] = case.expected.y, 0
        order = np.r_[0 : case.x.size : 2, 1 : case.x.size : 2]
        dx.flat[order[case.x.flat[order].argmax()]] = case.dy.item()

    def case(rows):
        return Case(Pool("max", global_pool=True, dialect="torch"), np.float32([[rows]]), np.float32([[[[1.3]]]]))

    assert causes(live(compute, case([[0, 1], [1, 0]]))[0]) == ["ties=column"]
    assert "ties=column" not in causes(live(compute, case([[0, 1], [1, 0]]), [case([[0, 1, 1], [0, 0, 0]])])[0])


def test_a_cause_must_reproduce_every_witness(rng):
    def compute(case, y):
        y[...] = case.expected.y * np.float32(2) if case.kernel[0] < 5 else rng.standard_normal(y.shape)

    small, *others = (case_of(rng, Pool("max", [k], dialect="torch"), (1, 2, 12)) for k in (1, 2, 3, 4, 5))
    assert causes(live(compute, small, others[:-1])[0]) == ["scaled=2"]
    assert causes(live(compute, small, others)[0]) == []


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_a_value_that_equals_the_poison_was_written(rng, dtype):
    def compute(case, y):
        y[...] = case.expected.y
        y[..., -1:].view(np.uint8).fill(POISONS["finite"])

    case = Case(Pool("max", [2], dialect="torch"), rng.integers(-9, 9, (1, 1, 4)).astype(dtype))
    assert causes(live(compute, case)[0]) == []


def test_zeros_that_move_with_the_data_were_written():
    def run(case):
        y = np.where(case.x[..., ::2] > case.x[..., 1::2], np.float32(0), case.expected.y)
        return judged(case, Answer({"y": Source.of(y, "y")}), Tolerance())

    failure = run(Case(Pool("avg", [2], dialect="torch"), np.float32([[[2.3, 1.1]]])))
    assert causes(explain_live(failure, run, [], time.monotonic() + 30)) == []


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_a_constant_in_place_of_the_result_is_no_start_and_no_clamp(rng, kind):
    def compute(case, y):
        y[...] = case.expected.y
        y[..., -1] = 12345

    assert causes(live(compute, case_of(rng, Pool(kind, [2], dialect="torch"), (1, 2, 4)))[0]) == []
