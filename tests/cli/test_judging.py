import json
import shlex
import shutil
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from poolcli import PoolError
from tests.support.command import COMMAND, ROOT, environment, invoked, poolcli, refused

LITERALS = (ROOT / "fixtures/dfdx_literals.jsonl").read_text().splitlines()


@pytest.mark.parametrize(
    ("asked", "theirs"),
    [
        ("--kind avg -k 3 -p 1 --count-include-pad --dialect torch", "--no-count-include-pad"),
        ("-k 3 -s 2 --strict", "--ceil-mode --no-strict"),
        ("-k 3, -p 0:2", "-p 2:0"),
        ("--kind avg -k 2 --divisor 3", "--divisor none"),
    ],
)
def test_appending_an_explanations_flags_makes_the_check_pass(x, asked, theirs):
    poolcli("forward", "x.npy", *asked.split(), *theirs.split(), "-o", "y.npy", "--device", "numpy")
    command = ("check", "x.npy", "--y", "y.npy", "--json", *asked.split())
    report = poolcli(*command, status=1).json
    assert report["verdict"] == "fail"
    assert poolcli(*command, *report["explanations"][0]["flags"]).json["verdict"] == "pass"


def test_a_changed_value_is_pointed_at_and_can_be_replayed(x):
    case = json.loads(LITERALS[0]) | {"id": "[red]<it's>\x1b"}
    case["y"]["data"][2] = 1.25
    Path("my cases.jsonl").write_text(f"{LITERALS[1]}\n{json.dumps(case)}\n")
    out = poolcli("golden", "my cases.jsonl", "--junit", "report.xml", status=1).out
    assert "[red]<it's>\\x1b (my cases.jsonl, line 2)" in out
    assert "y[0, 0, 2]: expected 1.25, got 1.2" in out
    suite = ElementTree.parse("report.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("2", "1")
    replay = out.partition("replay: poolcli")[2].splitlines()[0]
    again = subprocess.run(shlex.join(COMMAND) + replay, shell=True, env=environment(), capture_output=True, text=True)
    assert "0 passed, 1 failed" in again.stdout


def test_a_fault_planted_in_a_kernel_is_caught(x):
    for folder in ("poolcli", "kernels_cl", "fixtures"):
        shutil.copytree(ROOT / folder, Path("copy", folder))
    rules = Path("copy/kernels_cl/rules.cl")
    rules.write_text(rules.read_text().replace("a < b : a > b", "a > b : a > b"))
    report = poolcli("golden", "copy/fixtures/dfdx_literals.jsonl", "--json", env={"PYTHONPATH": "copy"}, status=1).json
    min_cases = [case["id"] for case in map(json.loads, LITERALS) if case["op"]["kind"] == "min"]
    assert [failure["id"] for failure in report["failures"]] == min_cases


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_fixture_files_from_windows(x, encoding):
    Path("cases.jsonl").write_bytes("\r\n\r\n".join(LITERALS).encode(encoding))
    assert poolcli("golden", "cases.jsonl", "--json").json["passed"] == 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "format 2"),
        ({"op": {"kernal": 2}}, "unknown key 'kernal'"),
        ({"y": None, "dx": None}, "nothing to compare"),
    ],
)
def test_a_bad_case_is_named_by_file_and_line(x, change, message):
    case = {key: value for key, value in (json.loads(LITERALS[0]) | change).items() if value is not None}
    Path("cases.jsonl").write_text(f"{LITERALS[0]}\n\n{json.dumps(case)}")
    line = refused("golden", "cases.jsonl")
    assert "cases.jsonl, line 3" in line and message in line


def test_comparing_nothing_is_no_success(x):
    Path("empty.jsonl").touch()
    assert "no cases" in refused("golden", "empty.jsonl")
    assert "nothing to check" in poolcli("check", "x.npy", "-k", 2, "--json", status=2).json["error"]


def test_a_failure_shows_its_map_and_worst_window(x):
    np.save("ones.npy", np.ones((4, 4), np.float32))
    out = poolcli("check", "ones.npy", "--kind", "avg", "-k", 3, "-p", 1, "--y", "ones.npy", status=1).out
    for words in (
        "12 of 16 elements differ, only on the border",
        "#..#",
        "4 real cells, divisor 9",
        "--rule divisor=real",
    ):
        assert words in out


def test_junit_spares_a_fixtures_tensor_and_names_its_class(x):
    case = json.loads(LITERALS[0])
    Path("my.cases.jsonl").write_text(json.dumps(case | {"unread": {"npy": "x.npy"}}))
    with pytest.raises(PoolError, match="would overwrite"):
        invoked("golden", "my.cases.jsonl", "--junit", "x.npy")
    invoked("golden", Path("my.cases.jsonl").absolute(), "--junit", "report.xml")
    assert ElementTree.parse("report.xml").find("*/testcase").get("classname") == "my_cases"


def test_fixture_values_are_read_by_what_they_mean(x):
    case = json.loads(LITERALS[0])
    refusal = {
        "id": "a",
        "source": "test",
        "dialect": "torch",
        "shape": [1, 4, 4],
        "dtype": "float32",
        "refused": "why",
    }
    for fields, words in (
        (case | {"atol": True}, "atol must be"),
        (refusal | {"op": {"kernel": "two"}}, "whole numbers"),
    ):
        Path("cases.jsonl").write_text(json.dumps(fields))
        with pytest.raises(PoolError, match=words):
            invoked("golden", "cases.jsonl")
    Path("cases.jsonl").write_text(json.dumps(case | {"op": case["op"] | {"kernel": 2.0}}))
    assert invoked("golden", "cases.jsonl", "--json").json["passed"] == 1
