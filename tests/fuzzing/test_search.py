"""What a default run must not pass, and how it uses its jobs and its time."""

import json
import os
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest

import poolcli
from poolcli import PoolError
from poolcli.errors import PoolWarning
from poolcli.generation import fields
from tests.support.command import COMMAND, ROOT, environment, invoked

PLAIN = {"dtype": "float32", "layout": "nchw", "dims": 2, "windows": "sliding", "divisor": "none"}
QUICK = {"fail_fast": True, "shrink_time": 0}
FAULTS = str(ROOT / "tests/fuzzing/faults.c")
RECORDING = """
import hashlib, os, time
tables = []

def forward(x, case):
    if x.dtype != "float32":
        raise NotImplementedError
    if not tables:
        tables.append(1)
    time.sleep(float(os.environ.get("SLEEP", 0)))
    with open(os.environ["RECORD"], "a") as record:
        print(case.name, os.getpid(), case.op, hashlib.sha256(case.x.tobytes()).hexdigest(), sep="|", file=record)
    return -case.expected.y if "WRONG" in os.environ and case.ceil_mode else case.expected.y
"""


def right(x, case):
    return case.expected.y


def test_averages_that_are_taken_only_with_a_flag():
    def kernel(x, case, factor):
        if case.kind == "lp" or (case.kind == "avg" and not case.count_include_pad):
            raise NotImplementedError
        return case.expected.y * (factor if case.kind == "avg" else 1)

    wrong = poolcli.fuzz(lambda x, case: kernel(x, case, 2), dialect="onnx", **PLAIN, **QUICK)
    assert (wrong.verdict, wrong.failure.kind) == ("fail", "avg")
    report = poolcli.fuzz(lambda x, case: kernel(x, case, 1), dialect="onnx", **PLAIN, count=400)
    assert report and report.coverage.as_json()["always_unsupported"] == ["lp", "padding not counted"]


@pytest.mark.parametrize("padding", ["valid", "same-lower"])
def test_each_named_padding_meets_ceil_mode_or_is_listed(padding):
    def kernel(x, case):
        return case.expected.y + (case.op.padding == padding and case.ceil_mode)

    assert poolcli.fuzz(kernel, dialect="onnx", kind="max", **PLAIN, **QUICK).failure.op.padding == padding
    (short, *_) = poolcli.fuzz(right, dialect="onnx", kind="max", **PLAIN, count=1).coverage.as_json()["not_tried"]
    assert "ceil_mode=true, padding=same|same-lower|valid" in short


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 5))])
@pytest.mark.parametrize("layout", ["channels-first", "channels-last"])
def test_a_tap_that_is_lost_under_one_networks_window(seed, layout):
    def kernel(x, case):
        if (case.layout, case.kernel, case.stride, case.padding) != (layout, (5, 5), (1, 1), ((2, 2), (2, 2))):
            return case.expected.y
        planes = x if layout == "channels-first" else np.moveaxis(x, -1, 1)
        padded = np.pad(planes, [(0, 0), (0, 0), (2, 2), (2, 2)], constant_values=-np.inf)
        taps = np.lib.stride_tricks.sliding_window_view(padded, (5, 5), (2, 3)).reshape(*planes.shape, 25)
        y = np.delete(taps, 19, -1).max(-1)
        return y if layout == "channels-first" else np.moveaxis(y, 1, -1)

    pins = PLAIN | {"layout": None, "dilation": 1, "finite": True}
    assert poolcli.fuzz(kernel, dialect="torch", kind="max", seed=seed, **pins, **QUICK).failure.kernel == (5, 5)


@pytest.mark.slow
def test_a_program_gets_the_whole_design(x):
    pins = ("--kind", "max", "-k", "1,", "-s", 1, "-p", 0, "--dtype", "float32", "--layout", "nchw", "--no-backward")
    report = invoked("fuzz", "--dialect", "torch", *pins, "--json", "--", "sh", "-c", 'cp "$0/x.npy" "$0/y.npy"').json
    assert report["passed"] > 600


@pytest.mark.parametrize(("fault", "words"), [("TRUSTS_INDICES", "between"), ("OVERRUNS_SCRATCH", "block of its own")])
def test_faults_in_what_c_keeps_between_calls(fault, words):
    report = poolcli.fuzz(c=FAULTS, define=fault, dialect="torch", kind="max", jobs=1, **PLAIN, **QUICK)
    assert words in str(report.findings[0])


@pytest.mark.slow
def test_an_index_that_is_kept_in_a_float():
    def kernel(x, case):
        flat = x.reshape(*x.shape[:2], 1, -1)
        return flat.max(-1, keepdims=True), flat.argmax(-1, keepdims=True).astype(np.float32).astype(np.int64)

    report = poolcli.fuzz(kernel, dialect="torch", kind="max", finite=True, **PLAIN | {"windows": "global"}, **QUICK)
    assert report.failure.x.size > 2**24


@pytest.mark.slow
def test_a_seed_gives_the_same_cases_for_any_number_of_jobs(x, monkeypatch):
    Path("mine.py").write_text(RECORDING)
    runs = {}
    for jobs in (1, 3):
        monkeypatch.setenv("RECORD", f"{jobs}.txt")
        assert poolcli.fuzz("mine.py:forward", dialect="torch", layout="nchw", count=500, jobs=jobs)
        runs[jobs] = [line.split("|") for line in Path(f"{jobs}.txt").read_text().splitlines()]
        assert len({line.pop(1) for line in runs[jobs]}) == jobs
    assert sorted(runs[1]) == sorted(runs[3])


@pytest.mark.slow
def test_c_gives_the_same_report_for_any_number_of_jobs():
    one, three = (poolcli.fuzz(c=FAULTS, dialect="torch", count=1500, jobs=jobs).as_json() for jobs in (1, 3))
    assert one == three and one["unreached"]


def test_a_function_object_has_one_job():
    with pytest.warns(PoolWarning, match="one job"):
        assert poolcli.fuzz(right, count=2, jobs=2)


@pytest.mark.parametrize("limit", [{"jobs": 0}, {"time": 0}, {"time": "soon"}])
def test_bad_limits_are_refused(limit):
    with pytest.raises(PoolError, match=next(iter(limit))):
        poolcli.fuzz(right, **limit)


def test_time_ends_a_run_with_a_report_on_its_small_cases():
    sizes = []

    def slow(x, case):
        sizes.append(x.size)
        time.sleep(0.05)
        return case.expected.y

    report = poolcli.fuzz(slow, dialect="torch", kind="max", time=1, **PLAIN)
    assert report and 0 < report.cases <= 20 and "the run was short" in str(report) and max(sizes) < 10_000


@pytest.mark.slow
@pytest.mark.parametrize("jobs", [1, 2])
def test_ctrl_c_ends_a_run_with_its_report(x, jobs):
    Path("mine.py").write_text(RECORDING)
    command = [*COMMAND, "fuzz", "--dialect", "torch", "--python", "mine.py:forward", "--jobs", str(jobs), "--json"]
    env = environment(RECORD="record.txt", SLEEP=0.01, WRONG=1)
    heed = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731 - a background job inherits it ignored
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=heed) as run:
        assert b"first failure" in run.stderr.readline()
        run.send_signal(signal.SIGINT)
        report = json.loads(run.communicate()[0])
    assert (run.returncode, report["verdict"]) == (130, "fail") and report["passed"] and report["findings"]
    assert os.path.exists(report["findings"][0]["folder"])


def test_a_large_case_that_only_takes_too_long_is_no_finding():
    def looping(x, case):
        time.sleep(case.work * 2e-6)
        return case.expected.y

    report = poolcli.fuzz(looping, dialect="torch", kind="max", timeout=0.25, count=80, **PLAIN)
    assert report and report.counts["timed_out"] == 0 and "timeout= is too short" in str(report)


def test_a_hang_on_a_large_case_is_one():
    def hanging(x, case):
        time.sleep(9 * (case.work > 50_000))
        return case.expected.y

    assert poolcli.fuzz(hanging, dialect="torch", kind="max", timeout=2, **PLAIN, **QUICK).counts["timed_out"] == 1


def test_a_new_option_needs_only_its_record(monkeypatch):
    """`strict` stands in for one, since Pool has it and no record does."""
    record = fields.Field("strict", (False, True))
    monkeypatch.setattr(fields, "FIELDS", (*fields.FIELDS, record))
    monkeypatch.setattr(fields, "WITHIN_SETTING", (*fields.WITHIN_SETTING, record))
    monkeypatch.setitem(fields.BY_NAME, "strict", record)
    pins = {"dialect": "torch", "kind": "max", **PLAIN}

    (finding,) = poolcli.fuzz(
        lambda x, case: case.expected.y + case.op.strict, fail_fast=True, finite=True, **pins
    ).findings
    assert finding.when == ["strict=true"]
    assert not poolcli.fuzz(lambda x, case: case.expected.y + case.ceil_mode, fail_fast=True, **pins).failure.op.strict
    assert "strict=true" in poolcli.fuzz(right, count=1, **pins).coverage.as_json()["not_tried"][0]
    assert "strict=true" in poolcli.fuzz(right, count=20, **pins).coverage.as_json()["passed"]["features"]
