"""What surrounds a call must not change its answer."""

import ctypes
import platform
import subprocess

import numpy as np
import pyopencl.array
import pytest

import poolcli
from poolcli import Pool

FLUSHING = """
#include <xmmintrin.h>
void flush(int on) { _mm_setcsr(on ? _mm_getcsr() | 0x8040 : _mm_getcsr() & ~0x8040); }
"""


@pytest.fixture
def flush(tmp_path):
    if platform.machine() != "x86_64":
        pytest.skip("it sets an x86 register")
    subprocess.run(["cc", "-shared", "-x", "c", "-", "-o", tmp_path / "flush.so"], input=FLUSHING.encode(), check=True)
    return ctypes.CDLL(str(tmp_path / "flush.so")).flush


def test_a_thread_that_flushes_subnormals_gets_the_same_verdicts_and_keeps_its_setting(flush):
    op = Pool("max", [2])
    x, zero = np.float32([0, 3e-40]), np.float32([0])
    flush(1)
    try:
        verdicts = [poolcli.check(x, op, y=y).verdict for y in (zero, x[1:])]
        results = [poolcli.forward(x, op, device=device).tobytes() for device in ("numpy", None, None, None)]
        still_flushes = bool(x[1] == 0)
    finally:
        flush(0)
    assert (verdicts, results, still_flushes) == (["fail", "pass"], [x[1:].tobytes()] * 4, True)


def test_such_a_thread_keeps_a_subnormal_clamp(flush):
    op, x, least = Pool("max", [2], clamp=(3e-40, 1)), np.float32([0, 0]), np.float32(3e-40)
    flush(1)
    try:
        results = [poolcli.forward(x, op, device=device).tobytes() for device in ("cpu", "numpy")]
    finally:
        flush(0)
    assert results == [least.tobytes()] * 2


def test_big_endian_arrays_on_the_device():
    queue, op = poolcli.queue(), Pool("max", [2], 2)
    x, dy = (pyopencl.array.to_device(queue, np.array(values, ">f4")) for values in ([1, 2.5, -3, -400], [5, 7]))
    assert poolcli.forward(x, op).get().tolist() == [2.5, -3]
    native = pyopencl.array.to_device(queue, np.float32([1, 2.5, -3, -400]))
    assert [poolcli.backward(each, dy, op).get().tolist() for each in (x, native)] == [[0, 5, 7, 0]] * 2
