"""From the command line to a built worker: files, flags and languages."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from poolcli import PoolError
from poolcli.subjects.opening import opened
from tests.subjects.kernels import COPY, assert_copies, case
from tests.support.command import invoked

# The struct of the first release, which a library may still have been built with.
RELEASED = """
#include <stdint.h>
#include <string.h>
typedef struct {
    int32_t kind, dtype, dims, channels_last, batch, channels;
    int32_t input[3], output[3], kernel[3], stride[3], dilation[3], pad_lo[3], pad_hi[3], adaptive[3];
    int32_t ceil_mode, count_include_pad, divisor, zero_point, output_zero_point;
    double scale, output_scale, clamp_low, clamp_high, power;
} poolcli_case;
int pool_forward(const poolcli_case *c, const void *x, void *y) {
    memcpy(y, x, 4 * c->batch * c->channels * c->input[0]);
    return c->scale != 1 || c->power != 2;
}
"""
CPP = """
#include "poolcli.h"
#include "copier.h"
int pool_forward(const poolcli_case *c, const void *x, void *y) {
    int *count = new int(c->batch * c->channels * c->input[0]);
    copy(y, x, *count * WIDTH);
    delete count;
    return 0;
}
"""
GLUE = """
#include "poolcli.h"
void copy(void *to, const void *from, int count);
int pool_forward(const poolcli_case *c, const void *x, void *y) {
    copy(y, x, c->batch * c->channels * c->input[0]);
    return 0;
}
"""
CPP_COPIER = """
extern "C" void copy(float *to, const float *from, int count) {
    int *at = new int(0);
    for (; *at < count; ++*at) to[*at] = from[*at];
    delete at;
}
"""
BENCH = ("bench", "2,8,50", "--repeat", 2, "--json", "--device", "numpy")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)


def test_a_library_built_against_the_released_header_passes_and_is_timed(x):
    write({"kernel.c": RELEASED})
    subprocess.run(["cc", "-shared", "-fPIC", "kernel.c", "-o", "libkernel.so"], check=True)
    assert invoked(*BENCH, "--lib", "libkernel.so", "-k", "1,").json["subject"]["milliseconds"] > 0
    with pytest.raises(PoolError, match="has no function pool_backward"), opened(lib="libkernel.so", backward=True):
        pass
    with pytest.raises(PoolError, match=r"cannot load kernel\.c"), opened(lib="kernel.c"):
        pass


@pytest.mark.slow
def test_the_header_exports_the_functions_of_a_library_with_hidden_symbols(x):
    write({"poolcli.h": invoked("header").out})
    subprocess.run(["cc", "-shared", "-fPIC", "-fvisibility=hidden", "-I.", COPY, "-o", "lib.so"], check=True)
    assert invoked(*BENCH, "--lib", "lib.so", "-k", "2,", "-p", "0:1", status=1).json["outcome"] == "wrong"


def test_c_and_cpp_files_from_a_pattern_with_folders_macros_and_hidden_symbols(x, monkeypatch):
    copier = "#include <string.h>\nvoid copy(void *to, const void *from, int new) { memcpy(to, from, new); }"
    write(
        {"src/pool.cpp": CPP, "src/pool.c": copier, "inc/copier.h": 'extern "C" void copy(void *, const void *, int);'}
    )
    monkeypatch.setenv("CFLAGS", "-O1 -fvisibility=hidden -Wall -Werror -D RESULT=1")
    words = ("--c", "src/pool.c", "src/pool.cpp", "--c", "src/*.c", "-I", "inc", "-DWIDTH=4", "-d", 1)
    assert invoked(*BENCH, *words, "-k", "1,").json["verdict"] == "pass"


def test_a_flag_keeps_its_argument_at_every_step_and_the_replay_has_all(x, monkeypatch):
    write({"my cc": '#!/bin/sh\ntest "$(echo "$*" | grep -c -- "--param max-unroll-times=2")" = 1 && exec cc "$@"'})
    Path("my cc").chmod(0o755)
    monkeypatch.setenv("CC", "'./my cc'")
    monkeypatch.setenv("CFLAGS", "--param max-unroll-times=2 --coverage")
    with opened(c=COPY, include="a b", define=["N=1"], run_with="env A='b c'", timeout=30, align=8) as subject:
        assert_copies(subject.answer(given := case()), given)
    assert shlex.split(subject.replay.line(["poolcli", "golden"])) == [
        *("CC='./my cc'", "CFLAGS=--param max-unroll-times=2 --coverage", "poolcli", "golden", "--c", COPY),
        *("-I", "a b", "-D", "N=1", "--run-with", "env 'A=b c'", "--align", "8", "--timeout", "30"),
    ]
    counts = subprocess.check_output(["gcov", "--stdout", "copy.gcda"], text=True)
    assert re.search(r" 2: +\d+: +memcpy\(out, in, n\)", counts)


@pytest.mark.parametrize(
    "files",
    [
        "libcopy.a",
        "libglue.a libcopier.a",
        pytest.param("libcopier.a glue.c", marks=pytest.mark.slow),
        pytest.param("glue.c libcopier.so.1", marks=pytest.mark.slow),
        "lib/libcopy.so",
    ],
)
def test_archives_and_shared_libraries_in_any_order_and_either_language(x, monkeypatch, files):
    write({"glue.c": GLUE, "copier.cpp": CPP_COPIER, "poolcli.h": invoked("header").out, "lib/README": ""})
    builds = {
        "libcopy.a": f"cc -I. -c {shlex.quote(COPY)} && ar rcs libcopy.a copy.o",
        "libglue.a": "cc -c glue.c && ar rcs libglue.a glue.o",
        "libcopier.a": "c++ -c copier.cpp && ar rcs libcopier.a copier.o",
        "libcopier.so.1": "c++ -shared -fPIC -Wl,-soname,libcopier.so.1 copier.cpp -o libcopier.so.1",
        "lib/libcopy.so": f"cc -I. -shared -fPIC -Wl,-soname,libcopy.so {shlex.quote(COPY)} -o lib/libcopy.so",
    }
    for name in files.split():
        subprocess.run(builds.get(name, "true"), shell=True, check=True)
    monkeypatch.setenv("CC", "cc -Wl,--as-needed")  # as on Ubuntu
    backward = ["--backward"] if "libcopy." in files else []
    assert invoked(*BENCH, "--c", *files.split(), "--kind", "avg", "-k", "1,", *backward).json["verdict"] == "pass"


def test_gcc_gets_no_flag_of_clangs_on_macos(monkeypatch):
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setenv("CC", "gcc")
    with opened(c=COPY) as subject:
        assert_copies(subject.answer(given := case()), given)


@pytest.mark.parametrize("subject", [{"c": COPY}, {"subject": "math:sin"}, {"program": ["true"]}])
def test_windows_gets_one_message(subject):
    script = f"import sys, poolcli; sys.modules['fcntl'] = None; poolcli.fuzz(count=1, **{subject})"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.stderr.splitlines()[-1].startswith("poolcli.errors.PoolError: Windows cannot run your code in a")


def test_a_compiler_error_is_shown_whole(x):
    write({"kernel.c": "int f(void) {" + "".join(f"missing_{n} = 1;\n" for n in range(200)) + "}"})
    with pytest.raises(PoolError) as error, opened(c="kernel.c"):
        pass
    assert all(f"missing_{n}" in str(error.value) for n in range(200))


def test_a_program_for_another_machine_names_the_flag(x, monkeypatch):
    write({"cross": '#!/bin/sh\nfor target; do :; done; printf "\\177ELF" > "$target"; chmod +x "$target"'})
    Path("cross").chmod(0o755)
    monkeypatch.setenv("CC", "./cross")
    with pytest.raises(PoolError, match=r"built for another machine.*--run-with"):
        invoked("fuzz", "--c", COPY)
    with pytest.raises(PoolError, match="cannot run no-such-emulator"):
        invoked("fuzz", "--c", COPY, "--run-with", "no-such-emulator -L x")


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({}, "exactly one way"),
        ({"c": COPY, "lib": COPY}, "exactly one way"),
        ({"c": "none/*.c"}, "no such file"),
        ({"c": 3}, "a list of names"),
        ({"lib": COPY, "define": "N"}, "for source files"),
        ({"c": COPY, "tensors": "torch"}, "for a Python subject"),
        ({"c": COPY, "align": 24}, "power of two"),
        ({"c": COPY, "timeout": float("nan")}, "positive number"),
        ({"c": COPY, "run_with": "qemu '"}, "check its quotes"),
        ({"subject": print, "run_with": "valgrind"}, "needs FILE:NAME"),
        ({"subject": print, "backward": "a.py:f"}, "alike"),
        ({"subject": print, "backward": True}, "NumPy has no autograd"),
        ({"subject": "pool.py"}, "FILE_OR_MODULE:NAME"),
        ({"subject": 7}, "must be a function"),
        ({"runtime": "onnx-reference", "backward": True}, "has no backward"),
    ],
)
def test_bad_keywords_are_refused(keywords, words):
    with pytest.raises(PoolError, match=words), opened(**keywords):
        pass
