import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from poolcli.dialects import DIALECTS
from tests.support.command import ROOT, environment, poolcli, refused

PROGRAM = (sys.executable, ROOT / "tests/support/programs.py")


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.*")}


@pytest.mark.parametrize("dialect", DIALECTS)
def test_packs_are_valid_for_their_dialect_and_pass_on_the_device(x, dialect):
    poolcli("cases", "--dialect", dialect, "--backward", "--count", 44, "-o", "pack")
    assert poolcli("golden", "pack", "--strict", "--json").json["passed"] == 44


def test_a_seed_gives_the_same_bytes_and_options_are_pinned(x):
    pinned = ("--dialect", "onnx", "-k", "3,2", "--kind", "avg", "--dtype", "float16")
    for folder, seed in (("a", 5), ("b", 5), ("c", 6)):
        poolcli("cases", *pinned, "--count", 9, "--seed", seed, "-o", folder)
    assert contents("a") == contents("b") != contents("c")
    for path in Path("a").glob("*/case.json"):
        resolved = json.loads(path.read_text())["resolved"]
        y = np.load(path.parent / "expected/y.npy")
        assert (resolved["kind"], resolved["kernel"], y.dtype) == ("avg", [3, 2], np.float16)
        assert list(y.shape) == resolved["output_shape"]
    assert "dfdx accepts only" in refused("cases", "--kind", "lp", "-o", "d")


def test_a_wrong_program_is_shrunk_saved_explained_and_replayable(x):
    words = ("--dialect", "torch", "--kind", "max", "--count", 11, "-o", "my out", "--junit", "report.xml", "--json")
    report = poolcli("fuzz", *words, "--", *PROGRAM, "starts-from-zero", status=1).json
    assert report["wrong"] > 0 and report["wrong"] + report["passed"] == 11
    assert "start=zero" in [explanation["cause"] for explanation in report["explanations"]]
    assert np.load("my out/failure/x.npy").size <= 32
    assert ElementTree.parse("report.xml").find("testsuite").get("failures") == str(report["wrong"])
    env = environment(PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    replay = subprocess.run(report["failure"]["replay"], shell=True, env=env, capture_output=True, text=True)
    assert (replay.returncode, "start=zero" in replay.stdout) == (1, True)


def test_a_correct_program_passes(x):
    report = poolcli("fuzz", "--dialect", "torch", "--backward", "--count", 8, "--json", "--", *PROGRAM, "none").json
    assert report["passed"] + report["unsupported"] == 8
    assert os.listdir() == ["x.npy"]


@pytest.mark.parametrize(
    ("script", "outcome"),
    [("exit 77", "unsupported"), ("exit 3", "crashed"), ("kill -SEGV $$", "crashed"), ("exit 0", "crashed")],
)
def test_outcomes_are_counted_apart_and_none_of_these_passes(x, script, outcome):
    assert poolcli("fuzz", "--count", 3, "--json", "--", "sh", "-c", script, status=1).json[outcome] == 3


def test_a_timeout_ends_the_programs_children(x):
    script = "sleep 60 & echo $! >> children; wait"
    assert (
        poolcli("fuzz", "--count", 1, "--timeout", 0.3, "--json", "--", "sh", "-c", script, status=1).json["timed_out"]
        == 1
    )
    states = [Path(f"/proc/{child}/stat") for child in Path("children").read_text().split()]
    assert states and all(not state.exists() or state.read_text().split()[2] == "Z" for state in states)


def test_the_command_gets_no_shell(x):
    assert "cannot run" in refused("fuzz", "--", "touch gotcha; true")
    assert os.listdir() == ["x.npy"]


def test_a_script_that_cannot_start_gets_its_own_mend(x):
    Path("pool.py").write_text("print()")
    assert "make it executable" in refused("fuzz", "--", "./pool.py")
    Path("pool.py").chmod(0o755)
    assert "#! line" in refused("fuzz", "--", "./pool.py")


def test_integer_gradients_are_refused(x):
    assert "drop --backward" in refused("fuzz", "--dtype", "int8", "--backward", "--", "true")
