"""No failure is lost, and `--known` excuses only the stored fault."""

import json
from pathlib import Path

import numpy as np
import pytest

import poolcli
from poolcli import PoolError

PLAIN = {"dialect": "torch", "dtype": "float32", "layout": "nchw", "dims": 2, "windows": "sliding", "divisor": "none"}
SHORT = PLAIN | {"count": 80, "finite": True, "shape": [(1, 3), None, (1, 9), (1, 9)]}


def dividing_by_the_kernel(x, case):
    op = poolcli.Pool(
        "avg",
        case.kernel,
        case.stride,
        case.padding,
        ceil_mode=case.ceil_mode,
        dialect="torch",
        rules={"divisor": "kernel"},
    )
    return poolcli.forward(x, op, device="numpy")


def crashing_from(channels, factor=1):
    def subject(x, case):
        if x.shape[1] >= channels:
            raise MemoryError
        return case.expected.y * factor

    return subject


def without_what_was_found(path):
    """As an earlier release stored it."""
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert all(line.pop("fault") for line in lines)
    path.write_text("\n".join(map(json.dumps, lines)))


@pytest.mark.parametrize("has_record", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_stored_cause_does_not_excuse_other_values(tmp_path, has_record):
    kept, pins = tmp_path / "kept.jsonl", SHORT | {"kind": "avg"}
    assert len(poolcli.fuzz(dividing_by_the_kernel, **pins, keep=kept).findings) == 1
    if not has_record:
        without_what_was_found(kept)
    report = poolcli.fuzz(dividing_by_the_kernel, **pins, known=kept, seed=1)
    assert report and len(report.known) == 1

    def worse(x, case):
        return np.full(case.output_shape, 12345, x.dtype) if case.ceil_mode else dividing_by_the_kernel(x, case)

    assert not poolcli.fuzz(worse, **pins, known=kept, shrink_time=0 if has_record else 30)


@pytest.mark.parametrize("has_record", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_stored_crash_does_not_excuse_one_on_fewer_channels(tmp_path, has_record):
    kept, pins = tmp_path / "kept.jsonl", SHORT | {"kind": "max"}
    assert poolcli.fuzz(crashing_from(24), **pins, keep=kept).findings[0].when == ["channels>=24"]
    if not has_record:
        without_what_was_found(kept)
    assert poolcli.fuzz(crashing_from(24), **pins, known=kept, seed=1)
    assert poolcli.fuzz(crashing_from(8), **pins, known=kept).findings[0].case.x.shape[1] == 8


def test_the_folder_of_known_faults_stays_as_it_is(tmp_path):
    pins = SHORT | {"kind": "max", "output": tmp_path, "count": 30}
    poolcli.fuzz(crashing_from(24), **pins)
    stored = (tmp_path / "failure/case.json").read_bytes()
    report = poolcli.fuzz(crashing_from(24, factor=-1), **pins, known=tmp_path, shrink_time=0)
    assert (len(report.known), [each.folder.name for each in report.findings]) == (1, ["failure-2"])
    assert (tmp_path / "failure/case.json").read_bytes() == stored


@pytest.mark.parametrize("fault", [[], {"when": [["size", ">=", [1]]], "causes": [], "symptoms": []}, {"when": [3]}])
def test_a_damaged_record_is_refused(tmp_path, fault):
    case = {"id": "a", "source": "test", "dialect": "torch", "op": {"kernel": 1}, "fault": fault}
    Path(kept := tmp_path / "kept.jsonl").write_text(
        json.dumps(case | {"x": {"dtype": "float32", "shape": [1, 1, 1], "data": [1]}})
    )
    with pytest.raises(PoolError, match=r'line 1: its "fault"'):
        poolcli.fuzz(crashing_from(1), known=kept)


def in_tail(x):
    raise IndexError


def in_border(x):
    raise IndexError


def with_four_faults(x, case):
    if x.shape[1] == 9:
        in_tail(x)
    if x.shape[0] == 3:
        in_border(x)
    y = np.nan_to_num(case.expected.y, nan=7, posinf=np.inf, neginf=-np.inf)
    return y / 2 if max(case.dilation) > 1 else y


@pytest.mark.parametrize("shrink_time", [0, pytest.param(30, marks=pytest.mark.slow)])
def test_every_failure_is_in_a_finding_and_nan_comes_last(shrink_time):
    report = poolcli.fuzz(with_four_faults, **PLAIN, kind="max", count=150, shrink_time=shrink_time)
    first, second, halved, last = report.findings
    assert {first.where[0].function, second.where[0].function} == {"in_tail", "in_border"}
    assert np.isfinite(halved.case.x).all() and np.isnan(last.case.x).any()
    assert sum(each.cases for each in report.findings) == report.counts["wrong"] + report.counts["crashed"]
    assert "Passed on" not in str(report)
    assert last.when == (["data=nan"] if shrink_time else [])


def test_an_earlier_call_that_fails_by_itself_is_no_condition():
    def subject(x, case):
        if x.shape[1] == 3:
            raise IndexError
        return case.expected.y

    assert [each.when for each in poolcli.fuzz(subject, **PLAIN, kind="max", count=400).findings] == [["channels=3"]]
