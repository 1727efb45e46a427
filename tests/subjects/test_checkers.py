"""What a sanitizer, valgrind or Oclgrind reports fails the case; and subjects run under emulators."""

import pytest

from poolcli import Pool, PoolError
from poolcli.subjects.children import Output
from poolcli.subjects.opening import opened
from tests.subjects.kernels import assert_copies, case, copying

SANITIZED = {"CFLAGS": "-O1 -g -fsanitize=address,undefined"}


@pytest.fixture(scope="module", params=["cc", pytest.param("clang", marks=pytest.mark.emulated)])
def sanitized(request):
    with copying(SANITIZED | {"CC": request.param}) as plant:
        yield plant


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("overflows", "signed integer overflow"),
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


def test_a_report_is_found_in_a_flood_even_if_it_is_split():
    output = Output()
    for chunk in (b"x\n" * 9000 + b"k.c:3:5: runtime e", b"rror: division by zero\n", b"y\n" * 9000):
        output.add(chunk)
    assert output.report.startswith("k.c:3:5: runtime error: division by zero") and "runtime" not in str(output)


def test_a_programs_report_counts_though_it_ends_well():
    with opened(program=["sh", "-c", "echo 'k.c:3:5: runtime error: shift by 40'; exit 77"]) as program:
        assert program.answer(case()).headline == "the program was reported by UndefinedBehaviorSanitizer: shift by 40"


@pytest.mark.emulated
def test_valgrind():
    with copying(run_with="valgrind", timeout=60) as plant:
        assert_copies(plant("keeps").answer(given := case(backward=True)), given)
        assert "valgrind: Invalid read of size 1" in plant("overruns-heap").answer(given).headline
        assert "definitely lost" in plant("leaks").answer(given).headline
        assert plant("reads-after").answer(given).headline == "pool_forward read past the end of x"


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
        assert (1, 2) in {pair[1:] for pair in subject.trace(given).comparisons}  # POOLCLI_MIN against POOLCLI_AVG
        assert subject.unreached()
        quantised = Pool("avg", 3, dialect="onnx", scale=0.25, output_zero_point=-7)
        assert "\n0 000 -7 0.25 2 3" in plant("describes").answer(case(dtype="int8", op=quantised)).detail
        assert plant("reads-after").answer(case()).headline == "pool_forward read past the end of x"
        assert plant("writes-before").answer(case()).headline == "pool_forward wrote before the start of y"
        assert "signal 11" in plant("null").answer(case()).headline
