"""A pooling program in plain Python, with faults that can be switched on. It imports nothing of poolcli.

    python programs.py FAULT FOLDER

It follows PyTorch's rules (ONNX's for named and uneven padding), working from the case's `op` alone.
"""

import itertools
import json
import math
import sys
from pathlib import Path

import numpy as np


def axis_windows(op, axis, size, fault):
    """For each window of one axis: its taps, and how many of them lie inside the padding."""
    kernel, stride, dilation = (op[name][axis] for name in ("kernel", "stride", "dilation"))
    span = (kernel - 1) * dilation + 1
    if op["padding"] == "same":
        count = -(-size // stride)
        total = max((count - 1) * stride + span - size, 0)
        lo, hi = total // 2, total - total // 2
    else:
        lo, hi = np.broadcast_to(op["padding"][axis], 2).tolist()
        count = (math.ceil if op["ceil_mode"] else math.floor)((size + lo + hi - span) / stride) + 1
        if op["ceil_mode"] and (count - 1) * stride >= size + lo and fault != "keeps-last-window":
            count -= 1
    if fault == "swaps-sides":
        lo, hi = hi, lo
    if fault == "swaps-strides":
        stride = op["stride"][-1 - axis]
    if fault == "ignores-dilation":
        dilation = 1
    for start in range(-lo, count * stride - lo, stride):
        if fault == "clamps-before-dilating" and start < 0:
            taps = [*range(0, start + span, dilation)]
        else:
            taps = [start + step * dilation for step in range(kernel)]
        yield [tap for tap in taps if 0 <= tap < size], sum(tap < size + hi for tap in taps), kernel


def largest(plane, cells, kernel_size, propagates, fault):
    best, winner = 0.0 if fault == "starts-from-zero" else -math.inf, None
    if fault == "pads-with-zeros" and len(cells) < kernel_size:
        best = 0.0
    if fault == "starts-from-lowest":
        best = float(np.finfo(plane.dtype).min)
    for cell in cells:
        value = float(plane[cell])
        ties = value == best and (winner is None or fault == "last-tie-wins")
        if value > best or ties or (math.isnan(value) and fault != "skips-nan" and propagates):
            best, winner = value, cell
    return best, winner


def pool(case, x, dy, fault):
    op, sizes = case["op"], x.shape[2:]
    if fault == "reads-channels-last":
        x = np.moveaxis(x.reshape(len(x), *sizes, -1), -1, 1)
    axes = [list(axis_windows(op, axis, size, fault)) for axis, size in enumerate(sizes)]
    y = np.zeros((*x.shape[:2], *map(len, axes)), x.dtype)
    indices, dx = np.full(y.shape, -1), np.zeros(x.shape)
    counts_padding = op.get("count_include_pad", case["dialect"] == "torch")
    for position in np.ndindex(y.shape):
        plane, (real, padded, taps) = (
            x[position[:2]],
            zip(*(a[i] for a, i in zip(axes, position[2:], strict=True)), strict=True),
        )
        cells, share = list(itertools.product(*real)), 0.0 if dy is None else float(dy[position])
        if op["kind"] == "max":
            y[position], winner = largest(plane, cells, math.prod(taps), case["dialect"] == "torch", fault)
            cells = [] if winner is None else [winner]
            if cells:
                indices[position] = np.ravel_multi_index(winner, sizes)
                if case["dialect"] == "onnx" or fault == "indexes-whole-tensor":
                    indices[position] = np.ravel_multi_index(position[:2] + winner, x.shape)
        else:
            total = x.dtype.type(0) if fault == "sums-narrow" else np.float64(0)
            for cell in cells:
                total += plane[cell]
            divisor = max(math.prod(padded) if counts_padding else len(cells), 1)
            y[position] = float(total) / (math.prod(taps) if fault == "divides-by-kernel" else divisor)
            share /= math.prod(taps) if fault in ("divides-by-kernel", "backward-divides-by-kernel") else divisor
        for cell in cells:
            earlier = 0.0 if fault == "overwrites-gradient" else dx[position[:2] + cell]
            dx[position[:2] + cell] = earlier + share
    if fault == "drops-vector-tail" and y.shape[-1] > 8:
        y[..., y.shape[-1] // 8 * 8 :] = 0
    if fault == "reads-channels-last":
        return np.moveaxis(y, 1, -1).reshape(y.shape), None, None
    return y, indices if op["kind"] == "max" else None, None if dy is None else dx.astype(x.dtype)


def main(fault, folder):
    case = json.loads((folder / "case.json").read_text())
    if case["op"]["kind"] not in ("max", "avg"):
        return 77
    dy = np.load(folder / "dy.npy") if "dy" in case else None
    with np.errstate(all="ignore"):
        results = pool(case, np.load(folder / "x.npy"), dy, fault)
    for name, result in zip(("y", "indices", "dx"), results, strict=True):
        if result is not None:
            np.save(folder / f"{name}.npy", result)
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], Path(sys.argv[2])))
