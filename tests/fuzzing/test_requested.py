"""What the user asks for by name is tested, or the run is inconclusive."""

import json
import time
from pathlib import Path

import pytest

import poolcli
from tests.support.command import invoked

PINS = {"dialect": "torch", "kind": "max", "dims": 2, "dtype": "float32", "layout": "nchw", "count": 25}
SUBJECT = """
def forward(x, case):
    if x.dtype != "float32" or case.kind not in ("max", "avg") or x.ndim != 4 or case.op.divisor == 5:
        raise NotImplementedError
    return case.expected.y

def declines(x, dy, case):
    raise NotImplementedError

def backward(x, dy, case):
    return case.expected.dx
"""
exec(SUBJECT, FUNCTIONS := {})
MINE = ("--python", "mine.py:forward", "--in-process")


def tensor(*values, dtype="float32"):
    return {"dtype": dtype, "shape": [1, 1, 1, len(values)], "data": values}


def stored(file, name="a", dtype="float32", **more):
    case = {"id": name, "source": "on paper", "dialect": "torch", "op": {"kind": "max", "kernel": [1, 2]}}
    with open(file, "a") as lines:
        print(json.dumps(case | {"x": tensor(1, 2, dtype=dtype), "y": tensor(2, dtype=dtype)} | more), file=lines)
    Path("mine.py").write_text(SUBJECT)


@pytest.mark.parametrize(
    ("asked", "untested"),
    [
        ({"dtype": "float32,float16"}, ["dtype=float16"]),
        ({"kind": "max,lp", "dims": [1, 2]}, ["kind=lp", "dims=1"]),
        ({"kind": "avg", "divisor": "none,2,5", "count": 60}, ["divisor=5"]),
        ({"kind": "max,avg", "count": 1}, ["kind=avg"]),
        ({"backward": FUNCTIONS["declines"]}, ["gradients"]),
        ({"backward": FUNCTIONS["backward"], "kind": "max,avg"}, []),
        ({"dtype": None}, []),
    ],
)
def test_fuzz(asked, untested):
    report = poolcli.fuzz(FUNCTIONS["forward"], **PINS | asked)
    assert (report.verdict, report.as_json()["untested"]) == ("inconclusive" if untested else "pass", untested)
    assert (f"INCONCLUSIVE: you asked for {', '.join(untested)}," in str(report)) == bool(untested)


def test_a_declined_gradient_is_not_called_untried():
    coverage = poolcli.fuzz(FUNCTIONS["forward"], backward=FUNCTIONS["declines"], **PINS).coverage.as_json()
    assert "gradients" in coverage["always_unsupported"] and "gradients" not in coverage["not_tried"]


def test_indices_that_a_runtime_never_gave():
    report = poolcli.fuzz(runtime="onnx-reference+indices", in_process=True, kind="avg", dtype="float32", count=2)
    assert (report.verdict, report.untested) == ("inconclusive", ["indices"])


@pytest.mark.slow
def test_a_run_that_a_known_hang_has_stopped(x):
    def hangs(x, case):
        time.sleep(9 * (max(case.dilation) > 1))
        return case.expected.y

    settings = PINS | {"count": 200, "timeout": 0.1, "shrink_time": 2}
    assert poolcli.fuzz(hangs, keep="kept.jsonl", **settings).verdict == "fail"
    report = poolcli.fuzz(hangs, known="kept.jsonl", **settings)
    assert report.verdict == "inconclusive" and "stopped after 5 timeouts" in str(report)


def test_identify(x):
    Path("mine.py").write_text(SUBJECT)
    words = ("identify", *MINE, "--python-backward", "mine.py:declines", "--kind", "max,lp", "--json")
    assert invoked(*words, status=4).json["untested"] == ["kind=lp", "gradients"]


def test_golden(x):
    stored("both.jsonl", dy=tensor(3), dx=tensor(0, 3))
    stored("both.jsonl", "b", "float16")
    stored("half.jsonl", "c", "float16")
    for words, untested in (
        ("both.jsonl --python-backward mine.py:backward", []),
        ("both.jsonl --python-backward mine.py:declines", ["gradients"]),
        ("both.jsonl half.jsonl", ["half.jsonl"]),
        ("both.jsonl --only a --only b", ["b"]),
    ):
        report = invoked("golden", *words.split(), *MINE, "--json", status=4 if untested else 0).json
        assert report["untested"] == untested


@pytest.mark.parametrize("tested", [("--device", "numpy"), MINE])
@pytest.mark.parametrize(
    ("more", "unused"),
    [
        ({"dy": tensor(3), "dX": tensor(9, 9)}, "'dy' and 'dX'"),
        ({"loss": "sum"}, "'loss'"),
        ({"dy": tensor(3), "gradient": tensor(9, 9)}, "'dy'"),
        ({"indicies": tensor(0, dtype="int64")}, "'indicies'"),
        ({"index": "page 3", "weights": tensor(1), "y2": tensor(1)}, None),
    ],
)
def test_a_misspelled_result(x, tested, more, unused):
    stored("cases.jsonl", **more)
    out = invoked("golden", "cases.jsonl", *tested, status=4 if unused else 0).out
    assert (f"nothing used its {unused};" in out) == bool(unused)
