"""Python subjects: nothing that they do takes poolcli down, and their buffers come as real ones do."""

import asyncio
import os
import signal
import subprocess
import sys
import traceback
import xml.etree.ElementTree as ET
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

from poolcli import PoolError
from poolcli.subjects import python
from poolcli.subjects.opening import opened
from poolcli.subjects.runtimes import OpenCV
from tests.subjects.kernels import assert_copies, case
from tests.support.command import COMMAND, environment, poolcli

UNRULY = """
import ctypes, os, signal, sys
libc, calls = ctypes.CDLL(None), []

def hang():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    libc.sleep(100)

def interrupt():
    raise KeyboardInterrupt

def orphan():
    libc.sleep(100) if os.fork() == 0 else libc.exit(0)

def forward(x, case):
    calls.append(case.name)
    eval(case.name)
    return x

def backward(x, dy, case):
    return dy * len(calls)

def noisy(x, case):
    libc.printf(b"native noise\\n")
    print("python noise")
    sys.stdout.close() if x.size == 1 and "--in-process" in sys.argv else None
    os.chdir("/")
    return case.expected.y + 1

def hangs(x, case):
    with open("pipe", "w") as pipe:
        print(os.getpid(), file=pipe)
    hang()

def dies(x, case):
    libc.exit(0)
"""
SMALL_RUN = ("--dialect", "torch", "--kind", "avg", "--finite", "--count", 2, "--shrink-time", 0)


@pytest.fixture
def unruly(x):
    Path("un-ruly.py").write_text(UNRULY)
    return "un-ruly.py"


def test_whatever_a_function_does_is_an_outcome(unruly, monkeypatch):
    monkeypatch.setattr(python, "_GRACE_SECONDS", 0.5)
    headlines = {
        "os.fork()": "",
        "sys.stdout.close()": "",
        "interrupt()": "KeyboardInterrupt",
        "sys.exit()": "SystemExit",
        "libc.sleep(100)": "no result in 0.3 seconds",
        "ctypes.string_at(0)": "the function ended with signal 11 (Segmentation fault)",
        "orphan()": "the function ended with exit status 0",
        "hang()": "no result in 0.3 seconds",
    }
    with opened(f"{unruly}:forward", timeout=0.3) as subject:
        answers = {deed: subject.answer(case(name=deed)) for deed in headlines}
    assert {deed: answer.headline for deed, answer in answers.items()} == headlines
    assert answers["ctypes.string_at(0)"].detail.endswith("in forward")


def test_forward_and_backward_share_a_module_until_a_restart(unruly):
    other = case(name="None")
    with opened(f"{unruly}:forward", backward=f"{unruly}:backward") as subject:
        given = case(name="None", backward=True, earlier=(other, other), interposed=other)
        assert (subject.answer(given).tensors["dx"].array == 4 * given.dy).all()
        subject.restart()
        assert_copies(subject.answer(given := case(name="None", backward=True)), given)
        assert (subject.has_backward, subject.files) == (True, [unruly])


@pytest.mark.parametrize("flags", [(), ("--in-process",)])
@pytest.mark.slow
def test_printing_and_changing_folder_disturb_no_output(unruly, flags):
    words = ("--python", f"{unruly}:noisy", *flags, "--json", "--junit", "junit.xml")
    run = poolcli("fuzz", *SMALL_RUN, *words, status=1)
    assert run.json["verdict"] == "fail" and "native noise" in run.err and "python noise" in run.err
    assert Path("poolcli-fuzz/failure/x.npy").exists() and ET.parse("junit.xml").findall(".//failure")


@pytest.mark.slow
def test_closed_standard_streams_do_not_get_mixed_up_with_the_pipes(unruly):
    script = f"""if True:
        import os
        from tests.subjects.kernels import assert_copies, case, opened
        for stream in range(3):
            os.close(stream)
        with opened("{unruly}:forward") as subject:
            assert_copies(subject.answer(given := case(name="print('noise')")), given)
        os._exit(0)"""
    assert subprocess.run([sys.executable, "-c", script], env=environment()).returncode == 0


@pytest.mark.slow
def test_the_running_case_is_named_when_a_function_kills_the_process(unruly):
    err = poolcli("fuzz", *SMALL_RUN, "--python", f"{unruly}:dies", "--in-process").err
    assert "the process ended while the function was running on <" in err and "avg" in err


@pytest.mark.parametrize(
    ("text", "name", "words"),
    [
        ("\n1 / 0", "f", r"importing mine.py failed at .*mine.py, line 2: ZeroDivisionError"),
        ("f = 1", "f", "has no function 'f'"),
        ("", "a.b", "has no function 'a.b'"),
    ],
)
def test_a_file_that_cannot_be_loaded_is_refused(x, text, name, words):
    Path("mine.py").write_text(text)
    with pytest.raises(PoolError, match=words), opened(f"mine.py:{name}", in_process=True):
        pass


@pytest.mark.slow
def test_a_file_that_kills_the_worker_is_refused(x):
    Path("mine.py").write_text("import os; print('last words'); os.abort()")
    with pytest.raises(PoolError, match=r"(?s)loading ended with signal 6.*last words"), opened("mine.py:f"):
        pass


@pytest.mark.slow
def test_a_signal_ends_poolcli_and_the_worker_during_a_native_hang(unruly):
    os.mkfifo("pipe")
    with subprocess.Popen([*COMMAND, "fuzz", "--python", f"{unruly}:hangs"], env=environment()) as run:
        worker = int(Path("pipe").read_text())
        run.terminate()
    assert run.returncode == 128 + signal.SIGTERM
    with pytest.raises(ProcessLookupError):
        os.kill(worker, 0)


def answer_of(function, given, **keywords):
    with opened(function, **keywords) as subject:
        return subject.answer(given)


def test_an_exceptions_origin_is_its_type():
    def failing(x, case):
        if x.size == 1:
            raise asyncio.CancelledError
        return np.reshape(x, 99) if x.size < 5 else None if x.size == 5 else (
            np.reshape(x, 98)
        )  # fmt: skip

    origins = [answer_of(failing, case((1, 1, n))).origin for n in range(1, 8)]
    assert origins[1] == origins[2] == origins[5] and len(set(origins)) == 3 and None not in origins


def test_the_stack_names_the_case_for_a_test_runner_that_dies():
    stack = []
    answer_of(lambda x, case: stack.extend(traceback.extract_stack()), given := case(name="case-0007"))
    assert repr(given) in [frame.name for frame in stack]


def test_a_function_object_that_forks_or_changes_folder_leaves_the_caller_alone(x):
    def wandering(x, case):
        os.chdir("/")
        if child := os.fork():
            os.waitpid(child, 0)
        return x

    home = os.getcwd()
    assert_copies(answer_of(wandering, given := case()), given)
    assert os.getcwd() == home


def test_without_a_backward_function_only_the_gradient_is_declined():
    answer = answer_of(lambda x, case: x, case(backward=True))
    assert (answer.trouble, list(answer.tensors)) == ("unsupported", ["y"])


@pytest.mark.parametrize("layout", ["channels-first", "channels-last"])
@pytest.mark.parametrize("view", ["strided", "offset", "transposed"])
def test_a_view_has_the_right_values_but_cannot_be_read_as_dense(view, layout):
    def as_dense(x, case):
        return as_strided(x, x.shape, case.x.strides).copy()

    given = case((2, 3, 4, 5), view=view, layout=layout, backward=True, offset=1)
    assert_copies(answer_of(lambda x, case: x, given, backward=lambda x, dy, case: dy), given)
    assert answer_of(as_dense, given).tensors["y"].array.tolist() != given.x.tolist()
    assert answer_of(as_dense, given, views=False).tensors["y"].array.tolist() == given.x.tolist()


@pytest.mark.parametrize(("align", "remainder"), [(None, 12), (16, 16)])
def test_buffers_start_at_the_offset_unless_more_alignment_is_promised(align, remainder):
    seen = []
    answer_of(lambda x, case: seen.extend([x.ctypes.data % 64, case.out.ctypes.data % 64]), case(offset=3), align=align)
    assert seen == [remainder, remainder]


@pytest.mark.parametrize(("poison", "byte"), [("finite", 0x7B), ("nan", 0xFF)])
def test_the_output_is_poisoned(poison, byte):
    answer = answer_of(lambda x, case: case.out, case(poison=poison))
    assert set(answer.tensors["y"].array.tobytes()) == {byte} == {answer.poison}


@pytest.mark.parametrize(
    ("name", "index", "headline"),
    [
        ("y", 5, "wrote past the end of y"),
        ("y", -1, "wrote before the start of y"),
        ("x", 5, "wrote past the end of x"),
        ("x", 2, "changed its input x"),
    ],
)
def test_a_stray_write_is_named(name, index, headline):
    def straying(x, case):
        as_strided({"x": x, "y": case.out}[name], (2,), (4 * index,))[1] = 0
        return x

    assert answer_of(straying, case()).headline == f"the function {headline}"


@pytest.mark.slow
def test_a_runtime_runs_in_a_worker():
    with opened(runtime="onnx-reference") as subject:
        assert_copies(subject.answer(given := case()), given)
        assert (subject.runtime.name, subject.replay.flags) == ("onnx-reference", ("--runtime", "onnx-reference"))
        assert (subject.has_backward, subject.trace()) == (False, None)


def test_an_opencv_that_converts_types_is_refused(monkeypatch):
    monkeypatch.setitem(sys.modules, "cv2", SimpleNamespace(__version__="4.10.0"))
    with pytest.raises(PoolError, match=r"4\.10\.0 is older than 5\.1; try `pip install --upgrade opencv"):
        OpenCV().load()
