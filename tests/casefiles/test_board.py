"""The header that tests a kernel on a board."""

import subprocess
from pathlib import Path

import pytest

from tests.support.command import invoked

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
