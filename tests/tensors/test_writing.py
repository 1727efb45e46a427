"""Nothing is lost, however a run ends."""

import os
import resource
import signal
import subprocess
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from tests.support.agreement import blocks_of_two
from tests.support.command import COMMAND, HALVE, environment, invoked, refused
from tests.support.refusals import refusal


def bytes_written(process):
    return int(dict(line.split(": ") for line in Path(f"/proc/{process.pid}/io").read_text().splitlines())["wchar"])


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_the_earlier_file_whole(x, ending):
    np.save("slow.npy", np.zeros((100_000, 8, 8), np.float32))
    np.save("y.npy", [7])
    command = [*COMMAND, "forward", "slow.npy", *HALVE, "-o", "y.npy", "--chunk-size", "1K", "--device", "numpy"]
    heed_sigint = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a background job inherits it ignored
    env = environment(PYTHONDONTWRITEBYTECODE=1)
    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, preexec_fn=heed_sigint) as process:
        while process.poll() is None and bytes_written(process) < 1000:
            time.sleep(0.005)
        process.send_signal(ending)
        assert b"Traceback" not in process.communicate()[1]
    assert process.returncode in (128 + ending, -signal.SIGKILL)
    assert np.load("y.npy").tolist() == [7]
    assert {name for name in os.listdir() if ending != signal.SIGKILL or name[0] != "."} == {
        "x.npy",
        "slow.npy",
        "y.npy",
    }


def test_a_failed_write_replaces_neither_output(x):
    np.save("y.npy", [7])
    arguments = ("forward", "x.npy", *HALVE, "-o", "y.npy", "--indices", "i.npy", "--device", "numpy")
    line = refused(*arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500)))
    assert "cannot write i.npy" in line
    assert (np.load("y.npy").tolist(), sorted(os.listdir())) == ([7], ["x.npy", "y.npy"])


def test_a_full_disk(x):
    assert "No space left" in refusal("forward", "x.npy", *HALVE, "-o", "/dev/full")
    with open("/dev/full", "wb") as full:
        assert "No space left" in refused("shape", "4,4", *HALVE, stdout=full)


@pytest.mark.parametrize("output", [("-o", "-"), ("-q",)])
def test_a_closed_pipe(x, output):
    reader, writer = os.pipe()
    os.close(reader)
    assert "closed the pipe" in refused("forward", "x.npy", *HALVE, *output, "--device", "numpy", stdout=writer)
    os.close(writer)


def test_unusable_output_paths(x):
    assert "No such file" in refusal("forward", "x.npy", *HALVE, "-o", "missing/y.npy")
    assert "Is a directory" in refusal("forward", "x.npy", *HALVE, "-o", ".")
    assert "same place" in refusal("forward", "x.npy", *HALVE, "-o", "y.npy", "--indices", "./y.npy")


def test_outputs_that_would_clash_are_refused_before_anything_is_written(x):
    invoked("forward", "x.npy", *HALVE, "-o", "y.npy", "--record", "cases.jsonl")
    before = {name: Path(name).read_bytes() for name in os.listdir()}
    forward = ("forward", "x.npy", "-k", 3)
    assert "would overwrite" in refusal(*forward, "-o", "y.npy", "--expect", "y.npy")
    assert "same place" in refusal(*forward, "-o", "new.jsonl", "--record", "new.jsonl")
    assert "would overwrite" in refusal(*forward, "-o", "cases.jsonl")
    assert "--json and -o" in refused(*forward, "-o", "/dev/stdout", "--json")
    assert "cannot record" in refusal(*forward, "-o", "y.npy", "--record", "missing/cases.jsonl")
    assert "which is an input" in refusal(*forward, "-o", "y.npy", "--record", "x.npy")
    assert "would overwrite" in refusal("golden", ".", "--junit", "cases.jsonl")
    assert "--json and --junit" in refusal("golden", "cases.jsonl", "--junit", "-", "--json")
    assert {name: Path(name).read_bytes() for name in os.listdir()} == before


def test_the_output_may_replace_the_input_through_a_link_and_keeps_its_mode(x):
    os.chmod("x.npy", 0o640)
    os.symlink("x.npy", "link.npy")
    invoked("forward", "x.npy", *HALVE, "-o", "link.npy", "--chunk-size", 200)
    np.testing.assert_array_equal(np.load("x.npy"), blocks_of_two(x).max(-1))
    assert os.path.islink("link.npy") and os.stat("x.npy").st_mode & 0o777 == 0o640


@pytest.mark.parametrize("device", ["numpy", pytest.param("auto", marks=pytest.mark.slow)])
def test_parallel_runs_share_an_output_a_record_and_a_cold_cache(x, tmp_path, device):
    command = [*COMMAND, "forward", "x.npy", *HALVE, "-o", "y.npy", "--record", "runs.jsonl", "-q", "--device", device]
    processes = [subprocess.Popen(command, env=environment(XDG_CACHE_HOME=tmp_path / "cache")) for _ in range(3)]
    assert [process.wait() for process in processes] == [0, 0, 0]
    np.testing.assert_array_equal(np.load("y.npy"), blocks_of_two(x).max(-1))
    assert invoked("golden", "runs.jsonl", "--json").json["passed"] == 3
