"""Layers whose input changes its size: poolcli against PyTorch, on sizes that neither has seen."""

import time

import numpy as np
import torch

import poolcli
from tests.bench import peers

SIZES, PASSES, ROUNDS = 12, 5, 3


def new_shapes(layer, rng):
    """A size that the layer gives as a range is drawn from it. No shape comes twice while others are left."""
    draws = [
        tuple(int(rng.integers(*size)) if isinstance(size, list) else size for size in layer.shape) for _ in range(999)
    ]
    return list(dict.fromkeys(draws))


def seconds(calls):
    time.sleep(peers.SETTLE_SECONDS)
    start = time.perf_counter()
    for _ in range(PASSES):
        for call in calls:
            call()
    return time.perf_counter() - start


def race(layer):
    """The median of some rounds, each with its own sizes. The operation has been used once, on yet another."""
    rng, op = np.random.default_rng(0), layer.op()
    first, *shapes = new_shapes(layer, rng)
    x = rng.standard_normal(first, np.float32)
    poolcli.forward(x, op), peers.torch_pool(op, torch.from_numpy(x))
    rounds = []
    for start in range(0, min(ROUNDS * SIZES, len(shapes) - SIZES + 1), SIZES):
        inputs = [rng.standard_normal(shape, np.float32) for shape in shapes[start : start + SIZES]]
        ours = seconds([lambda x=x: poolcli.forward(x, op) for x in inputs])
        pools = [(peers.torch_pooling(op, x.shape), x) for x in inputs]
        theirs = seconds([lambda pool=pool, x=x: pool(torch.from_numpy(x)).numpy() for pool, x in pools])
        for pool, x in pools:
            np.testing.assert_allclose(poolcli.forward(x, op), pool(torch.from_numpy(x)), rtol=1e-4, atol=1e-5)
        rounds.append((ours, theirs))
    ours, theirs = sorted(rounds, key=lambda times: times[0] / times[1])[len(rounds) // 2]
    return {"layer": layer.name, "forward": 1e3 * ours / SIZES / PASSES, "torch forward": 1e3 * theirs / SIZES / PASSES}
