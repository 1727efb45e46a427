"""`make bench`: poolcli against PyTorch, onnxruntime and the streaming limit on the CPU."""

import argparse
import os
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

import poolcli
from poolcli.opencl.selection import open_device
from poolcli.opencl.stream import streaming
from tests.bench import peers, report, varying

ROUNDS, CALLS = 5, 3
TURN_SECONDS = 0.02  # A quick contestant is called for this long in each turn.
IN_USE_SECONDS = 3  # A job gets its own kernels once it has run for long enough.
OURS = ("forward", "backward")
LARGE = Path(__file__).with_name("workloads.jsonl")
VARYING = Path(__file__).with_name("varying_workloads.jsonl")
BATCH_1 = Path(__file__).with_name("batch1_workloads.jsonl")


def milliseconds(contestants, rounds=ROUNDS, calls=CALLS):
    """The median time of each function. They take turns, so that a slow spell hits them all."""
    times = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, function in contestants.items():
            time.sleep(peers.SETTLE_SECONDS)
            function()
            enough, end = len(times[name]) + calls, time.perf_counter() + TURN_SECONDS
            while (start := time.perf_counter()) < end or len(times[name]) < enough:
                function()
                times[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(samples) for name, samples in times.items()}


def warm(function, seconds=TURN_SECONDS):
    function()
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        function()


def verify(ours, *others):
    for theirs in others:
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def race(layer, backend, threads):
    rng = np.random.default_rng(0)
    op, x = layer.op(), rng.standard_normal(layer.shape, np.float32)
    forward, backward, torch_forward = poolcli.forward, poolcli.backward, peers.torch_pooling(op, x.shape)
    y = forward(x, op)
    dy = rng.standard_normal(y.shape, np.float32)
    indices = forward(x, op, return_indices=True)[1] if op.kind == "max" else None
    torch_backward = peers.torch_backward(op, torch.from_numpy(x), torch.from_numpy(dy))
    onnxruntime = {
        f"onnxruntime {n}": partial(run, x) for n, run in enumerate(peers.onnxruntime_forwards(layer, threads))
    }
    contestants = {
        "forward": lambda: forward(x, op),
        "stream": streaming(backend, x, y.nbytes),
        "torch forward": lambda: torch_forward(torch.from_numpy(x)).numpy(),
        **onnxruntime,
        "backward": lambda: backward(x, dy, op, indices=indices),
        "backward stream": streaming(backend, np.ones(y.size * (1 if indices is None else 3), np.float32), x.nbytes),
        "torch backward": lambda: torch_backward().numpy(),
    }
    for name, function in contestants.items():
        warm(function, IN_USE_SECONDS if name in OURS else TURN_SECONDS)
    verify(forward(x, op), *(contestants[name]() for name in ("torch forward", *onnxruntime)))
    verify(contestants["torch backward"](), contestants["backward"]())
    times = milliseconds(contestants)
    times["onnxruntime"] = min((times.pop(name) for name in onnxruntime), default=None)
    return {"layer": layer.name, **times}


def tiny_call():
    """What a call costs beside its work, from its second call."""
    x, op = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4), poolcli.Pool("max", 2, dialect="torch")
    contestants = {
        "poolcli": lambda: poolcli.forward(x, op),
        "PyTorch": lambda: torch.nn.functional.max_pool2d(torch.from_numpy(x), 2).numpy(),
    }
    verify(*(function() for function in contestants.values()))
    ours, theirs = (1e3 * each for each in milliseconds(contestants).values())
    return f"A call on 1x1x4x4 takes {ours:.1f} µs, which is {ours / theirs:.2f} times PyTorch's {theirs:.1f}."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", nargs="*", help="names of layers to run; all by default")
    parser.add_argument("--workloads", help="another file of layers, in place of the usual three")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    arguments = parser.parse_args()
    os.environ["POOLCLI_DEVICE"] = "cpu"
    backend = open_device("cpu")
    threads = backend.runtime.limits.units
    torch.set_num_threads(threads)
    print(f"{backend.name}, {threads} threads each; median microseconds of at least {ROUNDS * CALLS} calls")
    files = [Path(arguments.workloads)] if arguments.workloads else [VARYING, LARGE, BATCH_1]
    for file in files:
        layers = peers.read_layers(file, arguments.layers)
        if any(isinstance(size, list) for layer in layers for size in layer.shape):
            print(f"\n# {file.name}\n\n{report.varying_table(list(map(varying.race, layers)))}", flush=True)
        elif rows := [race(layer, backend, threads) for layer in layers]:
            print(f"\n# {file.name}\n\n{report.cpu_tables(rows)}", flush=True)
            if arguments.chart and file != BATCH_1:
                arguments.chart.write_text(report.chart(rows))
    print(f"\n{tiny_call()}")


if __name__ == "__main__":
    main()
