"""`make bench-files`: the whole command on files, against a PyTorch script, and at 400 MB and 4 GB.

The files go into TMPDIR, which needs 10 GB.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import poolcli
from poolcli.pool import edited
from poolcli.tensors import header
from tests.support.command import COMMAND, environment

OPERATION = ["-k", "3", "-s", "2", "-p", "1", "--dialect", "torch", "--device", "cpu", "-q"]
SCRIPT = """import sys, numpy, torch
numpy.save(sys.argv[2], torch.nn.functional.max_pool2d(torch.from_numpy(numpy.load(sys.argv[1])), 3, 2, 1).numpy())"""
SHAPES = {
    "many planes": [(125, 64, 112, 112), (1250, 64, 112, 112)],
    "one plane": [(1, 1, 10_000, 10_000), (1, 1, 31_623, 31_623)],
}


def write_random(path, shape):
    pattern = np.random.default_rng(0).standard_normal(1_000_003, np.float32)
    with open(path, "wb") as file:
        file.write(header.encode(pattern.dtype, shape))
        for left in range(int(np.prod(shape)), 0, -pattern.size):
            file.write(pattern[:left])


def measure(command, output, runs):
    """Median seconds and peak resident megabytes, after one run that warms the caches."""
    seconds, peaks = [], []
    for _ in range(runs + 1):
        output.unlink(missing_ok=True)
        os.sync()
        start = time.perf_counter()
        _, status, usage = os.wait4(
            subprocess.Popen([*command, output], env=environment(PYTHONDONTWRITEBYTECODE="")).pid, 0
        )
        assert status == 0, command
        seconds.append(time.perf_counter() - start)
        peaks.append(usage.ru_maxrss * 1024 / 1e6)
    return statistics.median(seconds[1:]), max(peaks[1:])


def explaining():
    """How many passing checks of the resnet-stem tensor a failing one costs, explanation included."""
    x = np.random.default_rng(0).standard_normal((32, 64, 112, 112), np.float32)
    for kind, rule in (("avg", {"divisor": "real"}), ("max", {"pad": "zero"})):
        op, seconds = poolcli.Pool(kind, 3, 2, 1, dialect="torch"), []
        for y in (poolcli.forward(x, op), poolcli.forward(x, edited(op, rules=rule))):
            seconds.append(min(timeit.repeat(partial(poolcli.check, x, op, y=y), number=1, repeat=3)))
        assert poolcli.check(x, op, y=y).explanations
        passing, failing = seconds
        print(f"check {kind}: passing {passing:.2f} s, failing {failing:.2f} s, ratio {failing / passing:.1f}")


def main(folder):
    x, y, other = (folder / name for name in ("x.npy", "y.npy", "other.npy"))
    write_random(x, (32, 64, 112, 112))
    ours, _ = measure([*COMMAND, "forward", x, *OPERATION, "-o"], y, 7)
    theirs, _ = measure([sys.executable, "-c", SCRIPT, x], other, 7)
    assert y.read_bytes()[128:] == other.read_bytes()[128:]
    print(f"resnet-stem file: poolcli {ours:.2f} s, PyTorch script {theirs:.2f} s, ratio {ours / theirs:.2f}\n")
    print("| file | command | 400 MB | 4 GB | ratio | peak memory at 4 GB |\n| --- | --- | --: | --: | --: | --: |")
    for name, shapes in SHAPES.items():
        found = {"forward": [], "backward": []}
        for shape in shapes:
            write_random(x, shape)
            found["forward"].append(measure([*COMMAND, "forward", x, *OPERATION, "-o"], y, 3))
            found["backward"].append(measure([*COMMAND, "backward", x, y, *OPERATION, "-o"], other, 3))
        for verb, ((small, _), (large, peak)) in found.items():
            print(f"| {name} | {verb} | {small:.2f} s | {large:.2f} s | {large / small:.1f} | {peak:.0f} MB |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
    explaining()  # last, because a child's peak memory starts from its parent's
