"""2-D average pooling as PyTorch does it, with one bug. Run it on a case folder."""

import json
import sys
from pathlib import Path

import numpy as np

folder = Path(sys.argv[1])
case = json.loads((folder / "case.json").read_text())["resolved"]
(kh, kw), (sh, sw), ((top, bottom), (left, right)) = case["kernel"], case["stride"], case["padding"]

x = np.load(folder / "x.npy")
padded = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)])
y = np.empty(case["output_shape"], x.dtype)
for row, column in np.ndindex(y.shape[2:]):
    window = padded[:, :, row * sh : row * sh + kh, column * sw : column * sw + kw]
    y[:, :, row, column] = window.sum(axis=(2, 3)) / (kh * kw)
np.save(folder / "y.npy", y)
