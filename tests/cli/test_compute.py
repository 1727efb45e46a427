import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pytest

from poolcli import __version__
from tests.support.agreement import blocks_of_two
from tests.support.command import COMMAND, HALVE, environment, invoked, poolcli, refused
from tests.support.refusals import refusal


def test_version_shape_and_help_load_no_opencl():
    runs = [
        poolcli(*words, env={"PYTHONPROFILEIMPORTTIME": 1})
        for words in (["--version"], ["shape", "5,3,10,10", "-k", "3", "-s", "2", "-p", "2"], ["forward", "--help"])
    ]
    assert [run.out for run in runs[:2]] == [f"poolcli {__version__}\n", "5,3,6,6\n"]
    assert "Semantics:" in runs[2].out and "Examples:" in runs[2].out
    assert all("numpy" in run.err and "opencl" not in run.err and " rich" not in run.err for run in runs)


def test_a_later_flag_overrides_an_earlier_one_in_any_case():
    words = (
        "shape",
        "7x7",
        "-k",
        5,
        "--KERNEL",
        "(2, 2)",
        "--dialect",
        "TORCH",
        "--ceil-mode",
        "--no-ceil-mode",
        "--json",
    )
    assert invoked(*words).json["output_shape"] == [3, 3]


def test_results_are_printed_whole_when_small_and_summed_up_when_not(x):
    result = invoked("forward", "x.npy", "--global", "--dims", 3)
    assert all(f"{value:.0f}." in result.out for value in x.max(axis=(1, 2, 3)))
    assert "2x3x6x8 -> 2x1x1x1" in result.err
    result = invoked("forward", "x.npy", "-k", 1, "-p", 5, "--rule", "pad=zero", "-q")
    assert ("shape (2, 3, 16, 18), float32" in result.out, "min -144.0, max 143.0" in result.out, result.err) == (
        True,
        True,
        "",
    )


def test_layers_chain_through_a_pipe(x):
    first = poolcli("forward", "x.npy", *HALVE, "-o", "-")
    assert "stride 2x2" in first.err
    poolcli(
        "forward",
        "-",
        "--kind",
        "sum",
        "--global",
        "--dtype",
        "float64",
        "-o",
        "y.npy",
        "--device",
        "numpy",
        input=first.raw,
    )
    np.testing.assert_array_equal(
        np.load("y.npy"), blocks_of_two(x).max(-1).sum((2, 3), np.float64, keepdims=True), strict=True
    )


@pytest.mark.parametrize("chunk", ["64M", "100"])
def test_indices_backward_unpool_and_mask(x, chunk):
    op, winners = (*HALVE, "--dialect", "onnx", "--chunk-size", chunk), np.isin(x, blocks_of_two(x).max(-1))
    invoked("forward", "x.npy", *op, "-o", "y.npy", "--indices", "i.npy")
    np.testing.assert_array_equal(x.flat[np.load("i.npy")], np.load("y.npy"))
    runs = [
        (["unpool", "y.npy", "i.npy"], x * winners),
        (["backward", "x.npy", "y.npy", "--indices", "i.npy"], x * winners),
        (["backward", "x.npy", "--loss", "mean", "--accumulate", "x.npy"], x + winners / 72),
        (["mask", "x.npy"], winners),
    ]
    for words, expected in runs:
        invoked(*words, *op, "-o", "result.npy")
        np.testing.assert_allclose(np.load("result.npy"), expected, rtol=1e-6)


def test_expect_compares_and_explains(x):
    np.save("theirs.npy", blocks_of_two(x).min(-1))
    assert "PASS" in invoked("forward", "x.npy", *HALVE, "--kind", "min", "--expect", "theirs.npy").out
    assert "--kind min" in invoked("forward", "x.npy", *HALVE, "--expect", "theirs.npy", status=1).out
    np.save("theirs.npy", x + 0.25)
    backward = ("backward", "x.npy", *HALVE, "--kind", "avg", "--loss", "sum", "--expect", "theirs.npy", "--json")
    assert invoked(*backward, "--accumulate", "x.npy").json["verdict"] == "pass"
    assert invoked(*backward, status=1).json["verdict"] == "fail"


def test_recorded_runs_replay_on_the_reference(x):
    np.save("large.npy", np.tile(x, (40, 1, 1, 1)) / 50)
    invoked("forward", "x.npy", "-k", 3, "-p", "0:1", "--indices", "i.npy", "--record", "runs.jsonl")
    invoked(
        "backward", "large.npy", "--kind", "avg", "--output-size", "_,3", "--loss", "exp-mean", "--record", "runs.jsonl"
    )
    assert "which is an input" in refusal("forward", "x.npy", "-k", 2, "--record", "x.npy", "-q")
    assert Path("runs.jsonl").stat().st_size < 10_000
    assert invoked("golden", "runs.jsonl", "--device", "numpy", "--json").json["passed"] == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("forward x.npy -k 9", "larger than the padded input"),
        ("forward x.npy -k 2 -s 0", "stride must be at least 1"),
        ("forward x.npy -k 2 -p 1000000000", "above the limit"),
        ("forward x.npy -k 2 --global", "contradict"),
        ("forward x.npy -k 2 --rule ties", "NAME=VALUE"),
        ("forward x.npy -k 2 --kind sum --dtype int16", "--dtype float32"),
        ("forward x.npy -k 2 --dtype uint8", "do not fit uint8"),
        ("backward x.npy x.npy -k 2", "DY has shape 2x3x6x8, but the output has 2x3x5x7"),
        ("backward x.npy -k 2", "DY or --loss"),
    ],
)
def test_bad_usage_gets_one_line_and_writes_nothing(x, words, message):
    assert message in refusal(*words.split(), "-o", "y.npy")
    assert os.listdir() == ["x.npy"]


def test_an_unknown_option_gets_one_line(x):
    assert "No such option" in refused("forward", "x.npy", "-k", 2, "--colour")


def test_a_terminal_shows_progress(x):
    leader, follower = pty.openpty()
    command = [*COMMAND, "forward", "x.npy", "-k", "2", "-o", "y.npy", "--chunk-size", "1K", "--device", "numpy"]
    subprocess.run(command, stderr=follower, env=environment(TERM="xterm"), check=True)
    assert b"pooling" in os.read(leader, 65536)


def test_bench_reports_a_rate_and_the_limit():
    report = invoked("bench", "2,8,64,64", *HALVE, "--repeat", 2, "--json").json
    assert report["bytes"] == 5 * 2 * 8 * 64 * 64
    assert report["gb_per_s"] == pytest.approx(report["bytes"] / report["milliseconds"] / 1e6)
    assert report["share_of_stream"] > 0


def test_shell_completion_offers_rules():
    env = {"_POOLCLI_COMPLETE": "bash_complete", "COMP_WORDS": "poolcli forward --rule ties=f", "COMP_CWORD": 3}
    assert poolcli(env=env).out == "plain,ties=first\n"
