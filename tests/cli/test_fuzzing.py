import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from poolcli import PoolError
from tests.support.command import COMMAND, ROOT, environment, invoked, poolcli, refused

PROGRAM = (sys.executable, ROOT / "tests/support/programs.py")
PLAIN = ("--dtype", "float32", "--layout", "nchw", "--divisor", "none")
# A maximum over windows of one cell that starts from 0. It copies x.npy, whose header has 128 bytes.
ZEROS = """
#include <stdio.h>
#include <unistd.h>
int main(int count, char **words) {
    if (chdir(words[1])) return 1;
    FILE *x = fopen("x.npy", "rb"), *y = fopen("y.npy", "wb");
    char header[128];
    fwrite(header, 1, fread(header, 1, 128, x), y);
    for (float cell; fread(&cell, 4, 1, x); fwrite(&cell, 4, 1, y)) cell = cell < 0 ? 0 : cell;
    return fclose(y);
}
"""


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.*")}


def test_a_seed_gives_the_same_bytes_and_options_are_pinned(x):
    pinned = ("--dialect", "onnx", "-k", "3,2", "--kind", "avg", "--dtype", "float16")
    for folder, seed in (("a", 5), ("b", 5), ("c", 6)):
        invoked("cases", *pinned, "--count", 9, "--seed", seed, "-o", folder)
    assert contents("a") == contents("b") != contents("c")
    for path in Path("a").glob("*/case.json"):
        resolved = json.loads(path.read_text())["resolved"]
        y = np.load(path.parent / "expected/y.npy")
        assert (resolved["kind"], resolved["kernel"], y.dtype) == ("avg", [3, 2], np.float16)
        assert list(y.shape) == resolved["output_shape"]
    assert "dfdx accepts only" in refused("cases", "--kind", "lp", "-o", "d")


def test_a_wrong_program_is_shrunk_saved_explained_and_replayable(x):
    Path("pool.c").write_text(ZEROS)
    subprocess.run(["cc", "pool.c", "-o", "pool"], check=True)
    words = ("--dialect", "torch", "--kind", "max", "-k", "1,", "-s", 1, *PLAIN, "--count", 11, "-o", "./-my out")
    report = invoked("fuzz", *words, "--junit", "report.xml", "--json", "--", "./pool", status=1).json
    assert report["wrong"] > 0 and report["wrong"] + report["passed"] == 11
    assert "start=zero" in [explanation["cause"] for explanation in report["explanations"]]
    assert np.load("-my out/failure/x.npy").size <= 32
    assert ElementTree.parse("report.xml").find("testsuite").get("failures") == "1"
    env = environment(PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    replay = subprocess.run(report["failure"]["replay"], shell=True, env=env, capture_output=True, text=True)
    assert (replay.returncode, "start=zero" in replay.stdout) == (1, True)


def test_a_correct_program_passes(x):
    report = invoked(
        "fuzz", "--dialect", "torch", *PLAIN, "--windows", "sliding", "--count", 4, "--json", "--", *PROGRAM, "none"
    ).json
    assert report["passed"] + report["unsupported"] == 4
    assert os.listdir() == ["x.npy"]


@pytest.mark.parametrize(
    ("script", "outcome"),
    [("exit 77", "unsupported"), ("exit 3", "crashed"), ("kill -SEGV $$", "crashed"), ("exit 0", "crashed")],
)
def test_outcomes_are_counted_apart_and_none_of_these_passes(x, script, outcome):
    assert (
        invoked("fuzz", "--count", 3, "--shrink-time", 0.2, "--json", "--", "sh", "-c", script, status=1).json[outcome]
        == 3
    )


def test_a_timeout_ends_the_programs_children(x):
    script = "sleep 60 & echo $! >> children; wait"
    assert (
        poolcli(
            "fuzz", "--count", 1, "--timeout", 0.3, "--shrink-time", 0, "--json", "--", "sh", "-c", script, status=1
        ).json["timed_out"]
        == 1
    )
    children = Path("children").read_text().split()
    assert children and all(map(has_ended, children))


def test_a_closed_standard_output_gives_no_traceback(x):
    command = f"{shlex.join(COMMAND)} fuzz --count 1 -- sh -c 'exit 77' >&-"
    result = subprocess.run(command, shell=True, env=environment(), capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (2, "error: cannot write standard output: it is closed\n")


def test_golden_stops_after_five_timeouts(x):
    report = invoked("golden", "--dialect", "tosa", "--timeout", 0.02, "--json", "--", "sh", "-c", "sleep 9", status=1)
    assert (report.json["failed"], report.json["passed"]) == (5, 0)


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


def test_children_die_when_poolcli_is_killed(x):
    script = "sleep 60 & echo $! > child.tmp; mv child.tmp child; wait"
    with subprocess.Popen([*COMMAND, "fuzz", "--", "sh", "-c", script], env=environment()) as process:
        wait_until(Path("child").exists)
        process.kill()
    wait_until(lambda: has_ended(int(Path("child").read_text())))


def has_ended(process):
    try:
        return Path(f"/proc/{process}/stat").read_text().split()[2] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def wait_until(condition):
    deadline = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_head_and_the_tail_of_a_long_output_are_kept(x):
    script = "echo first; yes | head -c 5000000; echo last; exit 1"
    detail = invoked("fuzz", "--count", 1, "--shrink-time", 0, "--json", "--", "sh", "-c", script, status=1).json
    detail = detail["failure"]["detail"]
    assert detail.startswith("exit status 1\nfirst") and detail.endswith("last") and len(detail) < 10_000


@pytest.mark.parametrize("words", [("-o", "x.npy/out"), ("--junit", "missing/report.xml"), ("--keep", "x.npy")])
def test_places_to_write_are_checked_before_the_run(x, words):
    with pytest.raises(PoolError, match=words[1]):
        invoked("fuzz", *words, "--", "touch", "started")
    assert os.listdir() == ["x.npy"]


def test_a_used_folder_keeps_nothing_of_the_earlier_pack(x):
    invoked("cases", "--dialect", "torch", "--kind", "max", "--backward", "--count", 2, "-o", "used")
    for folder in ("used", "new"):
        invoked("cases", "--kind", "avg", "--count", 2, "-o", folder)
    assert contents("used") == contents("new")


def test_results_left_in_a_pack_are_judged_by_check_and_not_by_golden(x):
    invoked("cases", "--dialect", "torch", "--kind", "avg", "--finite", "--count", 3, "-o", "pack")
    for name in ("case-0000", "case-0001"):
        shutil.copy(f"pack/{name}/expected/y.npy", f"pack/{name}")
    assert "1 folder had no y.npy" in invoked("check", "pack", status=1).out
    assert invoked("check", "pack", "--min-passed", 2, "--json").json["passed"] == 2
    np.save("pack/case-0002/y.npy", np.load("pack/case-0002/expected/y.npy") * 1.7)
    (failure,) = invoked("check", "pack", "--json", status=1).json["failures"]
    assert (failure["id"], failure["explanations"][0]["cause"]) == ("case-0002", "scaled=1.7")
    out = invoked("golden", "pack", "--device", "numpy").out
    assert "tested poolcli itself" in out and "poolcli check FOLDER" in out


def test_golden_runs_a_program_on_fixtures(x):
    cases = [
        line for line in (ROOT / "fixtures/torch.jsonl").read_text().splitlines() if '"kind":"max","kernel"' in line
    ]
    Path("some.jsonl").write_text("\n".join(line for line in cases[:4] if "channels-last" not in line))
    assert invoked("golden", "some.jsonl", "--backward", "--json", "--", *PROGRAM, "none").json["passed"] > 1
    assert invoked("golden", "some.jsonl", "--json", "--", *PROGRAM, "starts-from-zero", status=1).json["failed"]
