"""Where in the user's Python an exception or a crash came from."""

from pathlib import Path

import pytest

from poolcli.subjects.opening import opened
from poolcli.subjects.subject import Frame
from tests.subjects.kernels import case

KERNEL = """import ctypes
import numpy as np

def reshaped(x):
    return np.reshape(x, 99)

def pool(x, case):
    if x.size == 1:
        return reshaped(x)
    if x.size == 2:
        return np.reshape(x, 99)
    if x.size == 3:
        return pool(x, case)
    if x.size == 4:
        ctypes.string_at(1, 9)
    return x
"""


@pytest.fixture(autouse=True)
def kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("located.py").write_text(KERNEL)


@pytest.mark.parametrize("in_process", [False, True])
def test_an_exception_has_the_users_frames_alone(in_process):
    with opened("located.py:pool", in_process=in_process) as subject:
        found = [(subject.answer(case((1, 1, n))).origin, subject.locate()) for n in (1, 2, 3, 5)]
        assert subject.locate(("y", 0)) == ()
    assert found == [
        (("ValueError",), (Frame("located.py", 5, "reshaped"), Frame("located.py", 9, "pool"))),
        (("ValueError",), (Frame("located.py", 11, "pool"),)),
        (("RecursionError",), ()),
        (None, ()),
    ]


def test_a_worker_that_dies_has_the_line_that_it_was_on():
    with opened("located.py:pool") as subject:
        assert "signal 11" in subject.answer(case((1, 1, 4))).headline
        assert subject.locate() == (Frame("located.py", 15, "pool"),)


def test_an_installed_function_is_the_users_code():
    with opened("json.decoder:py_scanstring") as subject:
        assert subject.answer(case()).trouble == "crashed"
        assert [frame.function for frame in subject.locate()] == ["py_scanstring"]
