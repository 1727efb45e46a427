"""The feedback that steers a search, and the lines that never ran."""

from pathlib import Path

import pytest

import poolcli
from poolcli.subjects.opening import opened
from tests.subjects.kernels import assert_copies, case

# The tests never send a case that gets to a line which is marked "never".
C = """
#include "poolcli.h"
static int unused(int n) { return n + 1; }  // never
int pool_forward(const poolcli_case *c, const void *x, void *y) {
    int sum = 0;
    if (c->channels > 1024)
        return unused(1);   // never
    switch (c->batch) {
    case 1: case 2: sum = 1; break;
    case 70: sum = 2; break;   // never
    case 71: sum = 3; break;   // never
    case 900: sum = 4; break;  // never
    }
    for (int i = 0; i < c->input[0]; i++) {
        if (i != -5)
            continue;
        sum += 2;           // never
    }
    if (c->input[0] == 13) sum = c->dims > 1 ? 4 : 5;
    if (c->input[0] == 7)
        *(volatile int *)0 = sum;
    return 0;
}
"""
HEADER = (
    "\n" * 200
    + """
static int helper(int n) {
    if (n == 12345)
        return 7;  // never
    return 0;
}
"""
)
WITH_HEADER = """
#include "poolcli.h"
#include "helper.h"
int pool_forward(const poolcli_case *c, const void *x, void *y) {
    if (c->input[0] == 6 && (uintptr_t)x % 64)
        *(float *)y = 1;
    if (c->input[0] == 7)
        *(volatile int *)0 = 1;
    if (c->input[0] == 8)
        return 1;  // never
    return helper(c->batch);
}
"""
LARGE = """
#include <string.h>
#include "poolcli.h"
int pool_forward(const poolcli_case *c, const void *x, void *y) {
    if (c->input[0] < 1000)
        return 1;  // never
    memcpy(y, x, 4 * c->input[0]);
    *(float *)y += 1;
    return 0;
}
"""
PYTHON = """
def forward(x, case):
    if x.shape[1] > 1024:
        return None  # never
    if not built:
        built.append(True)
    if x.size == 7:
        raise ValueError
    for i in range(x.size):
        if i == 50_000:
            x = x.copy()
    return x
built = []
"""


def traced(subject, shape=(1, 1, 5)):
    subject.answer(case(shape))
    return subject.trace(comparisons=True, every_placement=True)


def marked(text):
    return [number for number, line in enumerate(text.splitlines(), 1) if line.endswith("never")]


@pytest.mark.parametrize(
    ("compiler", "runner"),
    [
        ("cc", None),
        pytest.param("clang", None, marks=pytest.mark.emulated),
        pytest.param("arm-linux-gnueabihf-gcc", "qemu-arm -L /usr/arm-linux-gnueabihf", marks=pytest.mark.emulated),
        pytest.param("riscv64-linux-gnu-gcc", "qemu-riscv64 -L /usr/riscv64-linux-gnu", marks=pytest.mark.emulated),
    ],
)
def test_c_gives_stable_edges_its_comparisons_and_its_unreached_lines(x, monkeypatch, compiler, runner):
    monkeypatch.setenv("CC", compiler)
    Path("pool.c").write_text(C)
    with opened(c="pool.c", run_with=runner, traced=True) as subject:
        plain, long, special = (traced(subject, (1, 3, n)) for n in (5, 5000, 13))
        assert plain.edges == long.edges < special.edges | plain.edges
        pairs = {frozenset(comparison[1:]) for comparison in long.comparisons}
        assert {frozenset(pair) for pair in ((3, 1024), (1, 900), (13, 5000), (5000,), (-5, 0))} <= pairs
        assert len(long.comparisons) < 30
        assert traced(subject, (1, 3, 7)) is None
        assert traced(subject, (1, 3, 5)) == plain  # This is in a new process, at new addresses.
        assert subject.unreached() == [("pool.c", marked(C))]


@pytest.mark.slow
def test_code_that_cannot_be_traced_is_still_tested(x):
    Path("pool.c").write_text(
        "#include <string.h>\n#ifndef __OPTIMIZE__\n#error\n#endif\n"
        "int pool_forward(void *c, void *x, void *y) { memcpy(y, x, 20); return 0; }"
    )
    with opened(c="pool.c", traced=True) as subject:
        assert_copies(subject.answer(given := case()), given)
        assert subject.trace() is None
    assert "not listed, because your code cannot be built" in str(poolcli.fuzz(c="pool.c", count=1))


@pytest.mark.parametrize("flags", ["", pytest.param("-ffile-prefix-map={here}=. -s", marks=pytest.mark.slow)])
def test_no_line_that_a_case_ran_is_listed_and_a_headers_lines_are_its_own(x, monkeypatch, flags):
    monkeypatch.setenv("CFLAGS", flags.format(here=Path.cwd()))
    Path("pool.c").write_text(WITH_HEADER)
    Path("helper.h").write_text(HEADER)
    with opened(c="pool.c", traced=True) as subject:
        assert [traced(subject, (1, 1, n)) is None for n in (5, 6, 7)] == [False, False, True]
        assert subject.unreached() == [("helper.h", marked(HEADER)), ("pool.c", marked(WITH_HEADER))]


def test_a_large_case_is_traced_if_it_fails_and_counted_if_not(x):
    Path("pool.c").write_text(LARGE)
    pins = {"kind": "sum", "kernel": [1], "stride": 1, "padding": 0, "dtype": "float32", "layout": "nchw", "count": 1}
    report = poolcli.fuzz(c="pool.c", shape=(1, 1, 10**5), dialect="mxnet", shrink_time=0, **pins)
    assert (report.verdict, report.unreached, report.untraced) == ("fail", [("pool.c", marked(LARGE))], 0)
    Path("pool.c").write_text(LARGE.replace("+= 1", "+= 0"))
    report = poolcli.fuzz(c="pool.c", shape=(1, 1, 10**5), dialect="mxnet", **pins)
    assert (report.verdict, report.untraced) == ("pass", 1)


@pytest.mark.parametrize("in_process", [pytest.param(False, marks=pytest.mark.slow), True])
def test_python_gives_edges_constants_and_unreached_lines(x, in_process):
    Path("pool.py").write_text(PYTHON)
    with opened("pool.py:forward", traced=True, in_process=in_process) as subject:
        assert traced(subject).edges > traced(subject).edges
        assert {7, 1024} <= {a for _, a, _ in traced(subject).comparisons}
        assert traced(subject, (1, 1, 7)) is None
        assert subject.unreached() == [("pool.py", [*marked(PYTHON), 11])]
        subject.answer(case((1, 1, 50_001)))  # Line 11 runs after tracing has stopped.
        assert subject.unreached() == [("pool.py", marked(PYTHON))]


def test_a_line_that_a_helper_runs_after_tracing_has_stopped_is_not_named():
    def helper(i):
        if i == 50_000:
            return 1
        return 0

    def forward(x, case):
        return x + sum(helper(i) for i in range(x.size))

    with opened(forward, traced=True) as subject:
        subject.answer(case())
        assert [lines for _, lines in subject.unreached()] == [[helper.__code__.co_firstlineno + 2]]
        subject.answer(case((1, 1, 50_001)))
        assert subject.unreached() == []
