"""`make bench-gpu`: poolcli, PyTorch and cuDNN on one NVIDIA GPU, as kernel time and with transfers."""

import argparse
import statistics
import time
from dataclasses import replace
from functools import partial

import numpy as np
import torch

import poolcli
from poolcli.compute.timing import medians
from poolcli.opencl.selection import open_device
from poolcli.opencl.stream import streaming
from tests.bench import cudnn, peers, report

CALLS = 5
PEERS = ("torch", "compiled", "cuDNN")
BUSY_CYCLES = 2_000_000  # keeps the GPU busy while Python queues the launch, so that events time kernels alone


def ours(function, runtime):
    """Median kernel microseconds, and milliseconds from array to array."""
    wall, kernels = medians(function, runtime, CALLS)
    return 1e6 * kernels, 1e3 * wall


def theirs(upload, function):
    """The same for PyTorch. Inputs are uploaded for every call, so the caches hold what they hold for poolcli."""
    kernels, walls = [], []
    for _ in range(CALLS + 1):
        before, after = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        inputs = upload()
        torch.cuda._sleep(BUSY_CYCLES)
        before.record()
        function(inputs)
        after.record()
        torch.cuda.synchronize()
        kernels.append(1e3 * before.elapsed_time(after))
        start = time.perf_counter()
        function(upload()).cpu().numpy()
        walls.append(1e3 * (time.perf_counter() - start))
    return statistics.median(kernels[1:]), statistics.median(walls[1:])


def copy_bandwidth():
    """Bytes read plus bytes written per second, in a large copy on the device."""
    source = torch.rand(2**28, device="cuda")
    return 2 * source.nbytes / theirs(lambda: source, torch.clone)[0] * 1e6


def verify(layer, x, ours, theirs):
    """Where the two disagree, the float64 reference decides on the first sample, and poolcli must be right."""
    name = list(ours)[-1]
    if not torch.allclose(torch.from_numpy(ours[name]).cuda(), theirs[name], rtol=1e-4, atol=1e-5):
        our_report, their_report = (
            poolcli.check(x[:1], layer.op(), **{key: torch.as_tensor(value)[:1].cpu() for key, value in side.items()})
            for side in (ours, theirs)
        )
        assert our_report.passed and not their_report.passed, layer.name
        causes = [explanation.summary for explanation in their_report.explanations]
        print(f"{layer.name}: PyTorch's {name} is wrong: {'; '.join(causes) or 'no explanation'}")


def harder_peers(layer, x, y, dy, on_gpu):
    """The times of torch.compile, and of cuDNN where it takes the layer."""
    torch.compiler.reset()  # past a few layers it would give up compiling, and run eagerly
    compiled = torch.compile(peers.torch_pooling(layer.op(), layer.shape), dynamic=False, fullgraph=True)
    with torch._functorch.config.patch(donated_buffer=False):  # backward runs many times
        saved = compiled(on_gpu)
        runs = {"compiled": (compiled, lambda dy: torch.autograd.grad(saved, on_gpu, dy, retain_graph=True)[0])}
        if cudnn.takes(layer.plan):
            pooling, cells = cudnn.Pooling(layer.plan), on_gpu.detach()
            runs["cuDNN"] = (pooling.forward, partial(pooling.backward, cells, pooling.forward(cells)))
        times = {"forward": {}, "backward": {}}
        for name, (forward, backward) in runs.items():
            verify(layer, x, {"y": y}, {"y": forward(on_gpu.detach())})
            times["forward"][name] = theirs(torch.from_numpy(x).cuda, forward)
            times["backward"][name] = theirs(torch.from_numpy(dy).cuda, backward)
    return times


def race(layer, backend):
    rng = np.random.default_rng(0)
    op, x, runtime = layer.op(), rng.standard_normal(layer.shape, np.float32), backend.runtime
    y = poolcli.forward(x, op, device="gpu")
    dy = rng.standard_normal(y.shape, np.float32)
    indices = poolcli.forward(x, op, return_indices=True, device="gpu")[1] if op.kind == "max" else None
    on_gpu = torch.from_numpy(x).cuda().requires_grad_()
    saved = peers.torch_pool(op, on_gpu)

    def backward():
        return poolcli.backward(x, dy, op, indices=indices, device="gpu")

    def torch_backward(upstream):
        return torch.autograd.grad(saved, on_gpu, upstream, retain_graph=True)[0]

    verify(layer, x, {"y": y}, {"y": saved.detach()})
    verify(layer, x, {"dy": dy, "dx": backward()}, {"dy": dy, "dx": torch_backward(torch.from_numpy(dy).cuda())})
    read_back = dy if indices is None else np.concatenate([dy.reshape(-1), indices.reshape(-1).view(np.float32)])
    rivals = harder_peers(layer, x, y, dy, on_gpu)
    return {
        "layer": layer.name,
        "forward": {
            **rivals["forward"],
            "bytes": x.nbytes + y.nbytes,
            "ours": ours(lambda: poolcli.forward(x, op, device="gpu"), runtime),
            "stream": ours(streaming(backend, x, y.nbytes), runtime),
            "torch": theirs(torch.from_numpy(x).cuda, lambda inputs: peers.torch_pool(op, inputs)),
        },
        "backward": {
            **rivals["backward"],
            "bytes": read_back.nbytes + x.nbytes,
            "ours": ours(backward, runtime),
            "stream": ours(streaming(backend, read_back, x.nbytes), runtime),
            "torch": theirs(torch.from_numpy(dy).cuda, torch_backward),
        },
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("layers", nargs="*", help="names of layers to run; all by default")
    parser.add_argument("--batches", type=int, default=4, help="multiply each batch, so that launch time fades")
    arguments = parser.parse_args()
    backend, copy = open_device("gpu"), copy_bandwidth()
    print(f"{backend.name}, PyTorch {torch.__version__}; a 1 GiB copy moves {copy / 1e9:.0f} GB/s")
    layers = peers.read_layers(only=arguments.layers)
    rows = [race(replace(one, shape=(one.shape[0] * arguments.batches, *one.shape[1:])), backend) for one in layers]
    columns = {
        "poolcli µs": lambda row: row["ours"][0],
        "PyTorch µs": lambda row: row["torch"][0],
        "torch.compile µs": lambda row: row["compiled"][0],
        "cuDNN µs": lambda row: row.get("cuDNN", [None])[0],
        "best peer / poolcli": lambda row: min(row[name][0] for name in PEERS if name in row) / row["ours"][0],
        "PyTorch / poolcli": lambda row: row["torch"][0] / row["ours"][0],
        "bandwidth / copy": lambda row: row["bytes"] / row["ours"][0] * 1e6 / copy,
        "stream / poolcli": lambda row: row["stream"][0] / row["ours"][0],
        "poolcli ms, with transfers": lambda row: row["ours"][1],
        "PyTorch ms, with transfers": lambda row: row["torch"][1],
    }
    for direction in ("forward", "backward"):
        print(f"\n{direction.title()}\n\n" + report.table([{**row, **row[direction]} for row in rows], columns))


if __name__ == "__main__":
    main()
