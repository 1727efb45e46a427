"""Python subjects, and what a run does with their failures."""

import json
import time

import numpy as np
import pytest

import poolcli
from poolcli import PoolError
from poolcli.testing import assert_matches, assert_pools
from tests.support.command import invoked

PINS = {"dialect": "torch", "kind": "max", "dims": 2, "count": 30}


def right(x, case):
    return case.expected.y


def causes(report):
    return [explanation.cause for explanation in report.explanations]


def test_a_pass_says_what_it_covered():
    def without_dilation(x, case):
        if max(case.dilation) > 1:
            raise NotImplementedError
        return case.expected["y"], case.expected.indices

    lines = str(assert_pools(without_dilation, **PINS | {"count": 150})).splitlines()
    assert lines[0].startswith("Passed on float32, channels-first, forward, indices: max, 2-D")
    assert lines[-3] == "Always unsupported: dilation"
    assert "gradients (backward=True)" in lines[-2] and "windows='global,adaptive'" in lines[-2]


def test_too_few_passes_fail():
    assert not poolcli.fuzz(right, **PINS, min_passed=31)
    with pytest.raises(AssertionError, match="supported no case"):
        assert_pools(lambda x, case: (_ for _ in ()).throw(NotImplementedError), **PINS)


@pytest.mark.parametrize("kind", ["max", "avg"])
def test_zeros_are_unwritten_and_nothing_else(kind):
    report = poolcli.fuzz(lambda x, case: np.zeros(case.output_shape, x.dtype), **PINS | {"kind": kind})
    assert (causes(report), report.failure.x.size) == (["unwritten"], 1)


def test_noise_gets_no_cause(rng):
    report = poolcli.fuzz(lambda x, case: rng.choice(x.reshape(-1), case.output_shape), **PINS, shrink_time=2)
    assert (report.passed, causes(report)) == (False, [])


@pytest.mark.parametrize("other_fault", [lambda y: 1 / 0, np.zeros_like])
def test_shrinking_does_not_slip_to_another_fault(other_fault):
    def two_faults(x, case):
        return other_fault(case.expected.y) if x.size < 12 else case.expected.y / 2

    report = poolcli.fuzz(two_faults, **PINS, finite=True)
    assert (causes(report), 12 <= report.failure.x.size <= 32) == (["scaled=0.5"], True)


def test_a_raising_function_is_a_crash_with_its_own_traceback():
    report = poolcli.fuzz(lambda x, case: x[99, 99], **PINS)
    assert report.counts["crashed"] == 30
    assert (
        "test_function.py" in str(report) and "IndexError" in str(report) and "subjects/function.py" not in str(report)
    )


def test_a_changed_input_is_reported():
    def in_place(x, case):
        x[...] = 0
        return case.expected.y

    assert "changed its input x" in str(poolcli.fuzz(in_place, **PINS))


def test_a_hang_is_a_finding():
    report = poolcli.fuzz(lambda x, case: time.sleep(9), **PINS, timeout=0.01, shrink_time=0)
    assert (report.counts["timed_out"], len(report.results)) == (5, 5)


def test_the_first_failure_is_saved_before_anything_else_happens(tmp_path):
    def wrong_then_interrupted(x, case):
        if (tmp_path / "failure/y.npy").exists():
            raise KeyboardInterrupt
        return case.expected.y + 1

    with pytest.raises(KeyboardInterrupt):
        poolcli.fuzz(wrong_then_interrupted, **PINS, finite=True, output=tmp_path)
    assert json.loads((tmp_path / "failure/case.json").read_text())["resolved"]["kind"] == "max"
    assert "is from an earlier run" in str(poolcli.fuzz(right, **PINS, output=tmp_path))


def test_a_kept_failure_fails_under_golden_until_it_is_mended(x, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def wrong(x, case):\n    print('noise')\n    return case.expected.y.clip(0)\n"
        "def right(x, case):\n    return case.expected.y\n"
    )
    for _ in range(2):
        words = ("--dialect", "torch", "--kind", "max", "--fail-fast", "--keep", "kept.jsonl", "--json")
        report = invoked("fuzz", *words, "--python", "mine.py:wrong", status=1).json
    assert report["failure"]["replay"] == "poolcli golden poolcli-fuzz/failure --python mine.py:wrong"
    assert invoked("golden", "kept.jsonl", "--python", "mine.py:wrong", "--json", status=1).json["failed"] == 1
    assert invoked("golden", "kept.jsonl", "--python", "mine.py:right", "--json").json["passed"] == 1


def test_assert_matches(x):
    assert_matches(x, poolcli.Pool("max", 1), y=x)
    with pytest.raises(AssertionError, match="scaled=2"):
        assert_matches(x, poolcli.Pool("max", 1), y=2 * x)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"backward": True}, "NumPy has no autograd"),
        ({"kernal": 2}, "unknown option 'kernal'"),
        ({"shape": [1, 2, 3]}, "has 3 axes"),
        ({"shape": [1, 2, (9, 3), None]}, "no range"),
        ({"kind": ["max", "sum"]}, "torch accepts only the kinds"),
        ({"kernel": 2, "windows": "global"}, "contradict"),
        ({"shrink_time": -1}, "at least 0"),
    ],
)
def test_bad_settings_are_refused(settings, words):
    with pytest.raises(PoolError, match=words):
        poolcli.fuzz(right, **PINS | settings)
