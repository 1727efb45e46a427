"""What a sanitizer, valgrind or Oclgrind reports fails the case; and subjects run under emulators."""

import subprocess
from pathlib import Path

import pytest

from poolcli import Pool, PoolError
from poolcli.subjects.opening import opened
from tests.subjects.kernels import COPY, assert_copies, case, copying
from tests.support.command import ROOT

SANITIZED = {"CFLAGS": "-O1 -g -fsanitize=address,undefined"}


@pytest.fixture(scope="module", params=["cc", pytest.param("clang", marks=pytest.mark.emulated)])
def sanitized(request):
    with copying(SANITIZED | {"CC": request.param}) as plant:
        yield plant


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("overflows", "signed-integer-overflow"),
        ("leaks", "detected memory leaks"),
        ("recurses", "stack-overflow"),
    ],
)
def test_a_sanitizers_report_fails_each_case_that_has_the_fault(sanitized, fault, words):
    subject = sanitized(fault)
    first, second = (subject.answer(case((1, 1, n))) for n in (5, 11))
    assert first.trouble == "crashed" and words in first.headline and "copy.c" in first.detail
    assert first.origin == second.origin


def test_memory_that_is_kept_is_no_leak(sanitized):
    subject = sanitized("keeps")
    for given in (case(), case((1, 1, 9), backward=True)):
        assert_copies(subject.answer(given), given)


@pytest.mark.slow
def test_a_report_at_exit_does_not_pass():
    with (
        pytest.raises(PoolError, match="signed integer overflow"),
        copying({"CFLAGS": "-fsanitize=undefined"}) as plant,
    ):
        assert plant("overflows-at-exit").answer(case()).trouble is None


@pytest.mark.parametrize(
    ("compiler", "flags", "options"),
    [
        ("cc", "-fsanitize=undefined", "color=always:log_path=/dev/null:print_summary=0:exitcode=0"),
        pytest.param("cc", "-fsanitize=address,undefined", "color=always", marks=pytest.mark.slow),
        pytest.param("clang", "-fsanitize=undefined", "color=always", marks=pytest.mark.emulated),
        pytest.param("clang", "-fsanitize=undefined -fsanitize-minimal-runtime", "", marks=pytest.mark.emulated),
    ],
)
@pytest.mark.parametrize("way", ["source", "object", "program"])
def test_a_report_counts_however_it_is_printed(x, monkeypatch, compiler, flags, options, way):
    for name, value in {"CC": compiler, "CFLAGS": flags, "UBSAN_OPTIONS": options, "COPY_FAULT": "overflows"}.items():
        monkeypatch.setenv(name, value)
    build = [compiler, *flags.split(), f"-I{ROOT}/poolcli/casefiles"]
    if way == "source":
        subject = {"c": COPY}
    elif way == "object":
        subprocess.run([*build, "-c", COPY], check=True)
        subject = {"c": "copy.o", "run_with": ["env", f"UBSAN_OPTIONS={options}"]}
    else:
        Path("main.c").write_text("int main(int count, char **words) { count += 2147483647; return 0; }")
        subprocess.run([*build, "main.c"], check=True)
        subject = {"program": ["sh", "-c", "./a.out; exit 77"]}
    with opened(**subject) as code:
        answer = code.answer(case())
    assert answer.trouble == "crashed" and "overflow" in answer.headline


def test_what_only_looks_like_a_report_is_none():
    with opened(program=["sh", "-c", "echo 'k.c:3:5: runtime error: shift by 40' >&2; exit 77"]) as program:
        assert program.answer(case()).trouble == "unsupported"


def test_the_minimal_runtimes_line_is_found_in_a_flood():
    flood = "yes | head -n 9000"
    with opened(program=["sh", "-c", f"{flood}; echo 'ubsan: divrem-overflow' >&2; {flood}; exit 77"]) as program:
        assert program.answer(case()).headline.endswith("ubsan: divrem-overflow")


@pytest.mark.emulated
@pytest.mark.parametrize("flags", ["", "--time-stamp=yes --error-exitcode=1", "-q --log-file=/dev/null"])
def test_valgrind(flags):
    with copying({"CFLAGS": "-g"}, run_with=f"valgrind {flags}", timeout=60) as plant:
        assert_copies(plant("keeps").answer(given := case(backward=True)), given)
        overrun = plant("overruns-heap").answer(given)
        assert "valgrind: Invalid read of size 1" in overrun.headline and "pool_forward at copy.c:" in overrun.detail
        assert "definitely lost" in plant("leaks").answer(given).headline
        assert plant("reads-after").answer(given).headline == "pool_forward read past the end of x"


@pytest.mark.emulated
def test_valgrinds_exit_status_counts_where_its_log_goes_elsewhere():
    with (
        pytest.raises(PoolError, match="ended with exit status 1"),
        copying(run_with="valgrind --xml-file=/dev/null", timeout=60) as plant,
    ):
        plant("overruns-heap").answer(case())


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("compiler", "flags", "runner"),
    [
        ("arm-linux-gnueabihf-gcc", "-O2", "qemu-arm -L /usr/arm-linux-gnueabihf"),
        ("arm-linux-gnueabihf-gcc", "-O2 -marm -static", "qemu-arm"),
        ("aarch64-linux-gnu-gcc", "-O2", "qemu-aarch64 -L /usr/aarch64-linux-gnu"),
        ("riscv64-linux-gnu-gcc", "-O2", "qemu-riscv64 -L /usr/riscv64-linux-gnu"),
        ("s390x-linux-gnu-gcc", "-O2", "qemu-s390x -L /usr/s390x-linux-gnu"),
        ("clang", "-O2 -m32", None),
    ],
)
def test_another_machine_works_as_the_host_does(compiler, flags, runner):
    with copying({"CC": compiler, "CFLAGS": flags}, run_with=runner, traced=True) as plant:
        subject = plant("none")
        assert_copies(subject.answer(given := case((2, 3, 50, 50), backward=True, offset=1)), given)
        assert (1, 2) in {
            pair[1:] for pair in subject.trace(comparisons=True).comparisons
        }  # POOLCLI_MIN against POOLCLI_AVG
        assert subject.unreached()
        quantised = Pool("avg", 3, dialect="onnx", scale=0.25, output_zero_point=-7)
        assert "\n0 000 -7 0.25 2 3" in plant("describes").answer(case(dtype="int8", op=quantised)).detail
        assert plant("reads-after").answer(case()).headline == "pool_forward read past the end of x"
        assert plant("writes-before").answer(case()).headline == "pool_forward wrote before the start of y"
        assert "signal 11" in plant("null").answer(case()).headline
