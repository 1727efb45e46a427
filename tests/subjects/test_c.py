"""C subjects, in a child process and on a board."""

import subprocess
from pathlib import Path

import pytest

from poolcli import PoolError
from tests.support.command import invoked, poolcli

COPY = """
#include "poolcli.h"
#include <string.h>
int pool_forward(const poolcli_case *c, const void *in, void *out) {
    float *x = (float *)in, *y = out;
    size_t n = (size_t)c->batch * c->channels * c->input[0];
    memcpy(y, x, n * sizeof *y);
    FAULT;
    return 0;
}
"""
IDENTITY = ("--dialect", "torch", "--kind", "max", "-k", "1,", "-s", 1, "--count", 12, "--shrink-time", 1)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("y[n] = 1", "pool_forward wrote past the end of y"),
        ("y[-1] = 1", "pool_forward wrote before the start of y"),
        ("(void)((volatile float *)x)[n]", "pool_forward read past the end of x"),
        ("(void)((volatile float *)x)[-1]", "pool_forward read before the start of x"),
        ("x[0] = 1", "pool_forward changed its input x"),
        ("if (n > 9) *(volatile int *)0 = 1", "signal 11"),
        ("if (n > 9) return 5", "pool_forward returned 5"),
        ("while (*(volatile size_t *)&n > 9) {}", "no result in 0.1 seconds"),
        ("memset(y + n - 1, 0x7B, 4)", "unwritten"),
    ],
)
def test_a_fault_is_a_finding_and_the_run_goes_on(x, fault, words):
    Path("kernel.c").write_text(COPY.replace("FAULT", fault))
    limit = 0.1 if "while" in fault else 10
    out = invoked("fuzz", *IDENTITY, "--timeout", limit, "--c", "kernel.c", status=1).out
    assert words in out and ("12 cases" in out or "5 timed out" in out)


def test_a_library_built_against_the_printed_header_passes_and_is_timed(x):
    Path("poolcli.h").write_text(invoked("header").out)
    Path("kernel.c").write_text(COPY.replace("FAULT", ""))
    subprocess.run(["cc", "-shared", "-fPIC", "kernel.c", "-o", "libkernel.so"], check=True)
    assert invoked("fuzz", *IDENTITY, "--lib", "libkernel.so", "--json").json["passed"] == 12
    bench = ("bench", "2,8,500", "--lib", "libkernel.so", "--repeat", 2, "--json")
    assert invoked(*bench, "-k", "1,").json["subject"]["milliseconds"] > 0
    assert invoked(*bench, "-k", "2,", "-p", "0:1", status=1).json["outcome"] == "wrong"
    with pytest.raises(PoolError, match="has no function pool_backward"):
        invoked("fuzz", "--backward", "--lib", "libkernel.so")
    with pytest.raises(PoolError, match=r"cannot load kernel\.c"):
        invoked("fuzz", "--lib", "kernel.c")


def test_a_compiler_error_is_shown_whole(x):
    Path("kernel.c").write_text(COPY.replace("FAULT", "first = 1; second = 2"))
    err = poolcli("fuzz", "--c", "kernel.c", status=2).err
    assert "first" in err and "second" in err


# TFLite's average, which the float types take without the rounding.
AVERAGE = """
#include "vectors.h"
int pool_forward(const poolcli_case *c, const void *in, void *out) {
    const poolcli_value *x = in;
    poolcli_value *y = out;
    if (c->kind != KIND) return POOLCLI_UNSUPPORTED;
    for (int n = 0; n < c->batch; n++) for (int i = 0; i < c->output[0]; i++)
    for (int j = 0; j < c->output[1]; j++) for (int k = 0; k < c->channels; k++) {
        SUM sum = 0;
        int count = 0, top = i * c->stride[0] - c->pad_lo[0], left = j * c->stride[1] - c->pad_lo[1];
        for (int r = top; r < top + c->kernel[0]; r++) for (int s = left; s < left + c->kernel[1]; s++)
            if (r >= 0 && r < c->input[0] && s >= 0 && s < c->input[1])
                sum += x[((n * c->input[0] + r) * c->input[1] + s) * c->channels + k], count++;
        sum = (sum + ROUNDING) / count;
        *y++ = sum < c->clamp_low ? c->clamp_low : sum > c->clamp_high ? c->clamp_high : sum;
    }
    return 0;
}
"""


@pytest.mark.parametrize(
    ("dtype", "total", "right", "wrong"),
    [("int8", "int", "(sum>0?1:-1)*(count/2)", "count/2"), ("float32", "float", "0", "1e-3f")],
)
def test_a_board_header_is_strict_c_within_its_bytes_and_counts_wrong_cases(x, dtype, total, right, wrong):
    invoked("cases", "--dialect", "tflite", "--dtype", dtype, "--format", "c", "--max-bytes", "16K", "-o", "vectors.h")
    strict = ["cc", "-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror", "-ffreestanding", "-Os"]
    subprocess.run([*strict, "-c", "-x", "c", "vectors.h", "-o", "vectors.o"], check=True)
    assert 12_000 < int(subprocess.check_output(["size", "vectors.o"]).split()[9]) <= 16 * 1024
    Path("main.c").write_text(AVERAGE + "int main(void) { return poolcli_selftest(); }")

    def selftest(kind, rounding):
        subprocess.run(["cc", "main.c", f"-DKIND={kind}", f"-DSUM={total}", f"-DROUNDING={rounding}"], check=True)
        return subprocess.run(["./a.out"]).returncode

    assert (selftest("POOLCLI_AVG", right), selftest("POOLCLI_LP", right)) == (0, 255)
    assert 0 < selftest("POOLCLI_AVG", wrong) < 100
