"""Translations must give what the source's framework recorded."""

from collections import Counter

import pytest

import poolcli
from poolcli.casefiles.fixtures import find_files, read_cases
from poolcli.core import dtypes
from poolcli.dialects import DIALECTS
from poolcli.translation import steps
from tests.support.command import ROOT
from tests.translation.following import assert_really_differs, assert_same, finite_windows, follow

RECORDED = [
    case for path in find_files([ROOT / "fixtures"]) for case in read_cases(path) if {"x", "y"} <= case.fields.keys()
]
# Integer averages with a fixed divisor, and with too many sums to try.
UNPROVEN = {("torch-quantised-0250", "onnx"), ("tflite-0232", "tosa")}


def replay(case, target):
    op, x, y = case.op(), case.tensor("x").whole(), case.tensor("y").whole()
    found, note = poolcli.translate(op, x.shape, target, dtype=x.dtype), f"{case.id} in {target}"
    if (case.id, target) in UNPROVEN:
        assert found.verdict == "none" and "could not be proven exact" in str(found), note
    elif found.verdict == "none":
        assert_really_differs(found, note)
    else:
        promised = finite_windows(x, op) if dtypes.is_float(x.dtype) else True
        kind = "sum" if case.path.stem == "dfdx_literals" else op.kind  # they were typed with fewer digits
        assert_same(follow(steps.as_json(found.steps), target, x), y, kind, promised, note)
    return "floats" if dtypes.is_float(x.dtype) else "integers", found.verdict


@pytest.mark.parametrize("target", DIALECTS)
def test_a_sample_of_the_fixtures(rng, target):
    for number in rng.choice(len(RECORDED), 10):
        replay(RECORDED[number], target)


@pytest.mark.parametrize("name", ["torch-quantised-0110", "torch-quantised-0242"], ids=["layout", "lone cells"])
def test_integer_averages_that_stay_one_call(name):
    assert replay(next(case for case in RECORDED if case.id == name), "torch") == ("integers", "call")


def test_a_tie_that_saturates_is_no_difference_and_a_rare_one_is_shown():
    by_id = {case.id: case for case in RECORDED}
    assert replay(by_id["onnx-quantised-0089"], "tosa") == ("integers", "call")
    assert replay(by_id["torch-quantised-0169"], "onnx") == ("integers", "none")


@pytest.mark.parametrize(("name", "target"), sorted(UNPROVEN))
def test_a_none_without_a_counterexample_says_so(name, target):
    assert replay(next(case for case in RECORDED if case.id == name), target) == ("integers", "none")


@pytest.mark.translations
@pytest.mark.parametrize("target", DIALECTS)
def test_every_fixture(target):
    print(target, sorted(Counter(replay(case, target) for case in RECORDED).items()))
