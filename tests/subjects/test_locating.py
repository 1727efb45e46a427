"""Where in the user's C a crash or a wrong element came from."""

import contextlib
import os
import pickle
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from poolcli.casefiles.c_case import HEADER
from poolcli.subjects.opening import opened
from poolcli.subjects.subject import Frame
from tests.subjects.kernels import case

SOURCE = Path(__file__).with_name("places.c")
FLAGS = "-O2 -fstack-protector-strong -pthread"
MACHINES = {
    "gcc": ("gcc", f"{FLAGS} -fopenmp", None),
    "clang": ("clang", FLAGS, None),
    "i386": ("clang", f"{FLAGS} -m32", None),
    "thumb": ("arm-linux-gnueabihf-gcc", f"{FLAGS} -fopenmp -mfpu=neon", "qemu-arm -L /usr/arm-linux-gnueabihf"),
    "arm-static": ("arm-linux-gnueabihf-gcc", f"{FLAGS} -marm -mfpu=neon -static", "qemu-arm"),
    **{
        name: (f"{name}-linux-gnu-gcc", f"{FLAGS} -fopenmp", f"qemu-{name} -L /usr/{name}-linux-gnu")
        for name in ("aarch64", "riscv64", "s390x")
    },
}
# These fail inside functions of the C library whose unwind tables are missing or wrong.
UNKNOWN = {"i386": ["copies-too-much"], "arm-static": ["aborts"], "riscv64": ["copies-too-much", "copies", "moves"]}


def at(comment, function, source=SOURCE):
    """The frame of the line that ends with this comment."""
    (line,) = (n for n, text in enumerate(source.read_text().splitlines(), 1) if text.endswith(f"/* {comment} */"))
    return Frame(source.name, line, function)


@contextlib.contextmanager
def planting(compiler="cc", flags=FLAGS, runner=None, **subject):
    """Gives a function that plants a fault, and returns the subject once it has answered a case."""
    with pytest.MonkeyPatch.context() as patch:
        if not subject:
            patch.chdir(SOURCE.parent)
        patch.setenv("CC", compiler)
        patch.setenv("CFLAGS", flags)
        with opened(**subject or {"c": SOURCE.name}, run_with=runner, timeout=60) as code:
            patch.undo()

            def planted(fault, given=None):
                patch.setenv("PLACES_FAULT", fault)
                code.restart()
                planted.answer = code.answer(given or case())
                return code

            yield planted


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=[] if name == "gcc" else pytest.mark.emulated) for name in MACHINES],
)
def anywhere(request):
    with planting(*MACHINES[request.param]) as planted:
        planted.machine = request.param
        yield planted


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def planted():
    with planting() as planted:
        yield planted


def skip_if_unknown(anywhere, fault):
    if fault in UNKNOWN.get(anywhere.machine, []):
        pytest.skip("the C library hides its caller")


def test_each_element_has_the_stack_of_its_own_store(anywhere):
    subject, outermost = anywhere("none", case((1, 1, 2051), offset=1)), at("calls with_tail", "pool_forward")
    by_fours = (at("vectors", "by_fours"), at("calls by_fours", "with_tail"), outermost)
    tail = (at("inlined store", "put", SOURCE.with_suffix(".h")), at("calls put", "with_tail"), outermost)
    found = [subject.locate(("y", index)) for index in (0, 1022, 1023, 2047, 2048, 2050)]
    assert found == [by_fours] * 4 + [tail] * 2


def test_a_gradient_has_its_last_store_or_none(anywhere):
    subject = anywhere("none", case((1, 1, 3000), backward=True))
    assert subject.locate(("dx", 0))[0] == at("memset", "clears")
    assert subject.locate(("dx", 2000)) == (at("accumulates", "pool_backward"),)
    assert subject.locate(("dx", 2999)) == subject.locate(("indices", 0)) == subject.locate() == ()
    assert subject.locate(("y", 4))[0].function == "by_fours"


@pytest.mark.parametrize(
    ("fault", "comment", "function"),
    [
        ("vector-reads", "vectors", "by_fours"),
        ("copies-too-much", "memcpy", "copies"),
        ("clears-too-much", "memset", "clears"),
        ("writes-after", "sets", "sets"),
        ("writes-before", "sets", "sets"),
        ("writes-far", "sets", "sets"),
        ("changes-x", "sets", "sets"),
        ("null", "sets", "sets"),
        ("aborts", "aborts", "pool_forward"),
        ("asserts", "asserts", "pool_forward"),
    ],
)
def test_a_crash_has_its_line(anywhere, fault, comment, function):
    skip_if_unknown(anywhere, fault)
    stack = anywhere(fault, case(offset=1)).locate()
    assert anywhere.answer.trouble == "crashed"
    assert stack[:1] == (at(comment, function),)


def test_each_thread_has_its_own_store(anywhere):
    subject = anywhere("threads", case((1, 1, 300)))
    stacks = [subject.locate(("y", index)) for index in (100, 101)]
    assert stacks == [(at("evens", "evens"),), (at("odds", "odds"),)]


def test_openmp_gives_one_stack_whichever_thread_did_the_work(anywhere):
    if "-fopenmp" not in MACHINES[anywhere.machine][1]:
        pytest.skip("it is built without OpenMP")
    subject, expected = anywhere("parallel", case((1, 1, 30))), (at("parallel", "in_parallel"),)
    assert [subject.locate(("y", index)) for index in (0, 15, 29)] == [expected] * 3
    assert anywhere("parallel-reads", case((1, 1, 30))).locate() == expected
    assert anywhere.answer.headline == "pool_forward read past the end of x"


def test_a_stack_overflow_has_no_place(anywhere):
    assert anywhere("recurses").locate() == () and "signal 11" in anywhere.answer.headline


def test_the_stack_protector_names_the_function_with_the_array(anywhere):
    assert anywhere("overruns-stack", case((1, 1, 2))).locate()[0].function == "overruns_stack"


@pytest.mark.parametrize(
    ("fault", "comment", "function"), [("copies", "memcpy", "copies"), ("moves", "memmove", "moves")]
)
def test_a_store_in_the_c_library_belongs_to_its_caller(anywhere, fault, comment, function):
    skip_if_unknown(anywhere, fault)
    assert anywhere(fault, case((1, 1, 50))).locate(("y", 21))[0] == at(comment, function)


@pytest.mark.parametrize("fault", ["overruns-heap", "overruns-kept-block", "overruns-large-block"])
def test_a_heap_overrun_is_called_that(anywhere, fault):
    if "-static" in MACHINES[anywhere.machine][1]:
        pytest.skip("a static program keeps its own allocator")
    assert anywhere(fault).locate()[0] == at("sets", "sets")
    assert anywhere.answer.headline == "pool_forward wrote past the end of a block of its own"


def test_a_wild_address_is_not_put_down_to_a_buffer(planted):
    assert planted("writes-wild").locate()[0] == at("sets", "sets")
    assert planted.answer.headline == "pool_forward ended with signal 11 (Segmentation fault)"


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="other machines divide by zero without a signal")
def test_a_division_by_zero(planted):
    assert planted("divides").locate() == (at("divides", "pool_forward"),)


def test_an_exit(planted):
    assert planted("exits").locate() == (at("exits", "pool_forward"),)


def test_a_status_has_no_place(planted):
    assert planted("returns").locate() == ()


def test_the_judged_process_is_left_alone_and_another_value_is_not_located(planted):
    subject = planted("counts")
    assert subject.answer(case()).tensors["y"].array.flat[0] == 3
    assert subject.locate(("y", 0)) == ()
    assert subject.answer(case()).tensors["y"].array.flat[0] == 5


def test_placements_that_disagree_give_no_stack(planted):
    assert planted("by-alignment", case(offset=1)).locate(("y", 3)) == ()


def test_a_copy_locates_too(planted):
    copy = pickle.loads(pickle.dumps(planted("writes-after").copier()))()
    try:
        copy.answer(case())
        assert copy.locate() == (at("sets", "sets"), at("writes too far", "pool_forward"))
    finally:
        copy.restart()


def copied_to(folder):
    Path(folder).mkdir(exist_ok=True)
    shutil.copy(SOURCE.with_suffix(".h"), folder)
    return shutil.copy(SOURCE, folder)


def test_files_are_spelled_as_the_user_would():
    copied_to("src")
    with planting(c="./src/places.c") as planted:
        assert [frame.file for frame in planted("none").locate(("y", 4))] == ["src/places.h", *["./src/places.c"] * 2]


def compiled(*words, compiler="cc", source=SOURCE):
    subprocess.run([compiler, f"-I{HEADER.parent}", "-fPIC", source, *words], check=True)


@pytest.mark.parametrize(
    ("flags", "functions"), [("-O1", ["sets", "pool_forward"]), ("-O1 -s", ["?", "pool_forward"]), ("-O1 -g", None)]
)
def test_a_shared_library(flags, functions):
    compiled(*flags.split(), "-shared", "-o", "pool.so", source=copied_to("."))
    lines = at("sets", "sets"), at("writes too far", "pool_forward")
    with planting(lib="pool.so") as planted:
        expected = tuple(Frame("pool.so", None, name) for name in functions) if functions else lines
        assert planted("writes-after").locate() == expected
        assert planted("none").locate(("y", 4))[-1].function == "pool_forward"


def test_a_library_whose_first_function_is_in_a_header():
    Path("inc").mkdir()
    Path("inc/k.h").write_text("static void put(float *y) {\n    y[99999] = 1;\n}\n")
    Path("k.c").write_text('#include "inc/k.h"\nint pool_forward(void *c, void *x, void *y) { return put(y), 0; }\n')
    compiled("-gdwarf-5", "-shared", "-o", "k.so", source="k.c")
    with planting(lib="k.so") as planted:
        assert planted("none").locate() == (Frame("inc/k.h", 2, "put"), Frame("k.c", 2, "pool_forward"))


def test_an_archive_without_debug_information():
    compiled("-O2", "-c")
    subprocess.run(["ar", "rc", "pool.a", "places.o"], check=True)
    with planting(c="pool.a") as planted:
        assert planted("copies-too-much").locate() == (
            Frame("pool.a", None, "copies"),
            Frame("pool.a", None, "pool_forward"),
        )


CPP = """
#include "poolcli.h"
namespace nn {
static inline __attribute__((always_inline)) void put(volatile float *to) {
    *to = 1; /* stores */
}
template <class T> struct Pool {
    __attribute__((noinline)) int run(T *y, int n) const {
        put(y + n); /* calls put */
        return n;
    }
};
}
int pool_forward(const poolcli_case *c, const void *, void *y) {
    return nn::Pool<float>().run((float *)y, c->input[0]) > 99; /* calls run */
}
"""


@pytest.mark.parametrize("compiler", ["gcc", pytest.param("clang", marks=pytest.mark.emulated)])
def test_cpp_names_are_readable(compiler):
    (source := Path("pool.cpp")).write_text(CPP)
    with planting(compiler, "-O2 -g", c=source) as planted:
        inner, *outer = planted("none").locate()
    assert inner in (at("stores", "put", source), at("stores", "nn::put", source))
    assert outer == [at("calls put", "nn::Pool<float>::run", source), at("calls run", "pool_forward", source)]


CHECKERS = [
    pytest.param("gcc", "-O1 -fsanitize=address", None, id="gcc"),
    pytest.param("clang", "-O1 -fsanitize=address", None, id="clang", marks=pytest.mark.emulated),
    pytest.param("gcc", "-O1", "valgrind", id="valgrind", marks=pytest.mark.emulated),
]


@pytest.mark.parametrize(("compiler", "flags", "runner"), CHECKERS)
def test_a_checkers_report_has_its_line(compiler, flags, runner):
    with planting(compiler, flags, runner) as planted:
        assert [frame.function for frame in planted("overruns-heap").locate()] == ["sets", "pool_forward"]
        assert "reported by" in planted.answer.headline and not re.search(r"\[0x\w+ in ", planted.answer.detail)
        assert planted("null").locate()[0] == at("sets", "sets")
        assert planted("recurses").locate() == ()
        assert planted("none").locate(("y", 0))[:1] == (() if runner else (at("vectors", "by_fours"),))


PROGRAM = """
#include <stdlib.h>
#include <string.h>
int main(int count, char **words) {
    char *volatile block = malloc(count);
    memset(block, 0, count + 1); /* overruns */
    return block[0];
}
"""


@pytest.mark.parametrize(("compiler", "flags", "runner"), CHECKERS)
def test_a_checkers_report_on_a_program(compiler, flags, runner):
    (source := Path("main.c")).write_text(PROGRAM)
    compiled("-g", *flags.split(), compiler=compiler, source=source)
    with planting(runner=runner, program=["./a.out"]) as planted:
        assert planted("none").locate() == (at("overruns", "main", source),)
