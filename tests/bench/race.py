"""`make bench`: poolcli against PyTorch, onnxruntime and the streaming limit on the CPU."""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

import poolcli
from poolcli.opencl.selection import open_device
from poolcli.opencl.stream import streaming
from poolcli.pool import edited
from tests.bench import peers, report

ROUNDS, CALLS = 3, 5
SETTLE_SECONDS = 0.06  # for the previous contestant's threads to stop spinning


def milliseconds(contestants, rounds=ROUNDS, calls=CALLS):
    """The median time of each function. They take turns, so that a slow spell hits them all."""
    times = {name: [] for name in contestants}
    for _ in range(rounds):
        for name, function in contestants.items():
            time.sleep(SETTLE_SECONDS)
            function()
            for _ in range(calls):
                start = time.perf_counter()
                function()
                times[name].append(1e3 * (time.perf_counter() - start))
    return {name: statistics.median(samples) for name, samples in times.items()}


def verify(ours, *others):
    for theirs in others:
        np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def race(layer, backend, threads):
    rng = np.random.default_rng(0)
    op, x = layer.op(), rng.standard_normal(layer.shape, np.float32)
    default = edited(op, dialect="dfdx", stride=op.kernel and (op.stride or op.kernel))
    forward, backward = partial(poolcli.forward, device="cpu"), partial(poolcli.backward, device="cpu")
    y = forward(x, op)
    dy = rng.standard_normal(y.shape, np.float32)
    indices = forward(x, op, return_indices=True)[1] if op.kind == "max" else None
    torch_backward = peers.torch_backward(op, torch.from_numpy(x), torch.from_numpy(dy))
    onnxruntime = {
        f"onnxruntime {n}": partial(run, x) for n, run in enumerate(peers.onnxruntime_forwards(layer, threads))
    }
    contestants = {
        "forward": lambda: forward(x, op),
        "default forward": lambda: forward(x, default),
        "stream": streaming(backend, x, y.nbytes),
        "torch forward": lambda: peers.torch_pool(op, torch.from_numpy(x)).numpy(),
        **onnxruntime,
        "backward": lambda: backward(x, dy, op, indices=indices),
        "searching backward": lambda: backward(x, dy, op),
        "default backward": lambda: backward(x, dy, default),
        "torch backward": lambda: torch_backward().numpy(),
    }
    for function in contestants.values():  # a job gets its own kernels when it repeats, and those are to be verified
        function()
    verify(forward(x, op), *(contestants[name]() for name in ("torch forward", *onnxruntime)))
    verify(contestants["torch backward"](), contestants["backward"](), contestants["searching backward"]())
    verify(contestants["default forward"](), poolcli.forward(x, default, device="numpy"))
    verify(contestants["default backward"]()[:1], poolcli.backward(x[:1], dy[:1], default, device="numpy"))
    times = milliseconds(contestants)
    times["onnxruntime"] = min((times.pop(name) for name in onnxruntime), default=None)
    return {"layer": layer.name, **times}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", nargs="*", help="names of layers to run; all by default")
    parser.add_argument("--workloads", help="another file of layers")
    parser.add_argument("--chart", type=Path, help="write an SVG chart here")
    arguments = parser.parse_args()
    backend = open_device("cpu")
    threads = backend.runtime.limits.units
    torch.set_num_threads(threads)
    print(f"{backend.name}, {threads} threads each; median milliseconds of {ROUNDS * CALLS} calls\n")
    rows = [race(layer, backend, threads) for layer in peers.read_layers(arguments.workloads, arguments.layers)]
    print(report.cpu_tables(rows))
    if arguments.chart:
        arguments.chart.write_text(report.chart(rows))


if __name__ == "__main__":
    main()
