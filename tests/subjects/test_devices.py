"""Subjects that take OpenCL arrays or torch tensors."""

import re
from pathlib import Path

import pytest

from poolcli import PoolError
from poolcli.subjects.opening import opened
from tests.subjects.kernels import assert_copies, case
from tests.support.command import ROOT

# The case's name says how many work items too many there are, and how far ahead each also reads.
OPENCL = """
import numpy as np, poolcli, pyopencl
SOURCE = '''kernel void copy(global const volatile float *x, global float *y, int ahead) {
    y[get_global_id(0)] = (x[get_global_id(0) + ahead], x[get_global_id(0)]);
}'''
copy = pyopencl.Program(poolcli.queue().context, SOURCE).build().copy

def forward(x, case):
    extra, ahead = map(int, case.name.split())
    copy(x.queue, (x.size + extra,), (1,), x.data, case.out.data, np.int32(ahead))
    return case.out
"""
SECOND_CONTEXT = """
import os
def quietly(x, case):
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    y = forward(x, case).get()
    pyopencl.Context(x.queue.context.devices)
    return y
"""


def test_an_opencl_kernel_that_writes_past_y_is_caught(x):
    Path("kernel.py").write_text(OPENCL)
    with opened("kernel.py:forward", tensors="opencl", in_process=True) as subject:
        assert_copies(subject.answer(given := case(name="0 0", view="strided", offset=1)), given)
        assert subject.answer(case(name="-1 0")).tensors["y"].array.tobytes()[-4:] == b"\x7b" * 4
        for extra in (1, 1019):
            for poison in ("finite", "nan"):
                answer = subject.answer(case(name=f"{extra} 0", poison=poison))
                assert answer.headline == "the function wrote past the end of y"


@pytest.mark.emulated
def test_oclgrind_reports_a_read_that_changes_nothing(x):
    Path("kernel.py").write_text(OPENCL)
    with opened("kernel.py:forward", tensors="opencl", run_with="oclgrind", timeout=60) as subject:
        assert_copies(subject.answer(given := case(name="0 0")), given)
        first, second = (subject.answer(case((1, 1, n), name="0 1")) for n in (5, 9))
    assert "Oclgrind: Invalid read of size 4" in first.headline and first.origin == second.origin


@pytest.mark.emulated
def test_oclgrinds_report_outlasts_its_context_and_a_closed_standard_error(x):
    Path("kernel.py").write_text(OPENCL + SECOND_CONTEXT)
    with opened("kernel.py:quietly", tensors="opencl", run_with="oclgrind", timeout=60) as subject:
        assert "Oclgrind: Invalid read of size 4" in subject.answer(case(name="0 1")).headline


def test_oclgrinds_log_cannot_be_sent_elsewhere():
    with pytest.raises(PoolError, match="drop --log"), opened("kernel.py:forward", run_with="oclgrind --log mine.txt"):
        pass


def test_the_opencl_example_in_the_docs_passes():
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/subjects.md").read_text(), re.DOTALL)
    (example,) = (block for block in blocks if "pyopencl" in block)
    exec(example.replace("dims=1", "dims=1, count=40"), names := {})
    names["test_my_pool"]()


@pytest.mark.torch
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("view", ["dense", "strided", "offset", "transposed"])
def test_torch_gets_views_an_output_and_autograd(view, dtype):
    def forward(x, case):
        assert x.is_contiguous() == (view == "dense") and x.data_ptr() % 64 == x.element_size()
        return case.out.copy_(x)

    with opened(forward, tensors="torch") as subject:
        assert_copies(subject.answer(given := case((2, 3, 4), dtype, True, view=view, offset=1)), given)


@pytest.mark.torch
@pytest.mark.parametrize(
    "forward",
    [
        lambda x, case: x.detach().clone(),
        lambda x, case: x.numpy(),
        lambda x, case: __import__("torch").add(x, 0, out=case.out),
        lambda x, case: x // 1,
    ],
)
def test_torch_code_without_a_gradient_declines_only_that(forward):
    with opened(forward, tensors="torch") as subject:
        answer = subject.answer(given := case(backward=True))
    assert (answer.trouble, answer.tensors["y"].array.tolist()) == ("unsupported", given.x.tolist())
