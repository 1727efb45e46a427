import copy
import dataclasses
import os

import numpy as np
import pytest

from poolcli.opencl.backend import OpenCLBackend
from poolcli.opencl.selection import open_device


@pytest.fixture(scope="session")
def kernels():
    """The OpenCL device with one family of kernels forced. Without a device this fails; it never skips."""
    runtime = open_device(os.environ.get("POOLCLI_DEVICE", "auto")).runtime

    def backend(style, **limits):
        """`limits` make it another device, as far as the choice of kernels goes."""
        other = copy.copy(runtime)
        other.limits = dataclasses.replace(runtime.limits, **limits)
        return OpenCLBackend(other if limits else runtime, style)

    return backend


@pytest.fixture
def rng(request):
    """Seeded by the test's name; set POOLCLI_TEST_SEED to draw other cases."""
    return np.random.default_rng([int(os.environ.get("POOLCLI_TEST_SEED", 0)), *request.node.name.encode()])


@pytest.fixture
def x(tmp_path, monkeypatch):
    """Moves into an empty folder and saves a 2x3x6x8 tensor of distinct values there as x.npy."""
    monkeypatch.chdir(tmp_path)
    tensor = (np.random.default_rng(1).permutation(288).reshape(2, 3, 6, 8) - 144).astype(np.float32)
    np.save("x.npy", tensor)
    return tensor
