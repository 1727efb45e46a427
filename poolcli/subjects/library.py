"""C functions as a subject, called in one long-lived child process."""

import contextlib
import fcntl
import math
import os
import select
import shlex
import struct
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from poolcli.casefiles import c_case
from poolcli.casefiles.case import Case
from poolcli.core.tasks import RESULTS
from poolcli.errors import PoolError
from poolcli.subjects.children import Child
from poolcli.subjects.subject import UNSUPPORTED_STATUS, Answer, timed_out
from poolcli.tensors.blocks import Source

_FUNCTIONS = {"y": "pool_forward", "dx": "pool_backward", "indices": "pool_indices"}  # in host.c's order
_REQUEST, _REPLY = struct.Struct("4q"), struct.Struct("5q")
_LOAD_SECONDS = 60


@contextlib.contextmanager
def compiled(sources: Sequence[str], library: str | None, backward: bool, timeout: float) -> Iterator["Library"]:
    """The subject in these C files, or else in a shared library."""
    for path in [*sources] or [library or ""]:
        if not Path(path).is_file():
            raise PoolError(f"cannot read {path}: there is no such file; check the path")
    with tempfile.TemporaryDirectory(prefix="poolcli-c-") as folder:
        host, built = os.path.join(folder, "host"), os.path.join(folder, "kernel.so")
        if sources:
            paths = [f"./{path}" if path[0] in "-@" else path for path in sources]
            _compile(["-shared", "-fPIC", *paths, "-o", built], ["-lm"])
        # With the same flags, so that a sanitizer's runtime comes first.
        _compile([str(Path(__file__).with_name("host.c")), "-o", host], ["-w", "-Wno-error", "-ldl"], for_host=True)
        words = [word for path in sources for word in ("--c", path)] or ["--lib", library or ""]
        subject = Library([host, built if sources else os.path.abspath(library or "")], words, timeout)
        try:
            subject.require("y", *["dx"] * backward)
            yield subject
        finally:
            subject.stop()


def _compile(before: list[str], after: list[str], for_host: bool = False) -> None:
    try:
        compiler, flags = shlex.split(os.environ.get("CC") or "cc"), shlex.split(os.environ.get("CFLAGS", "-O2"))
        flags = [flag for flag in flags if not for_host or flag.startswith(("-fsanitize", "-m32", "-m64", "-arch"))]
        command = [*compiler, f"-I{c_case.HEADER.parent}", *before, *flags, *after]
        run = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    except (OSError, ValueError, IndexError) as error:
        raise PoolError(f"cannot run the C compiler: {error}; install gcc or clang, or check CC and CFLAGS") from None
    if run.returncode:
        raise PoolError(f"{compiler[0]} failed:\n{(run.stdout + run.stderr).rstrip()}")


class Library:
    def __init__(self, command: list[str], words: list[str], timeout: float) -> None:
        self._command, self.words, self._timeout = command, words, timeout
        self._child: Child | None = None
        self._start()

    def require(self, *names: str) -> None:
        for name in set(names) - set(self._results):
            raise PoolError(
                f"{self.words[1]} has no function {_FUNCTIONS[name]}; "
                "define it as `poolcli header` declares it, not static, and with C linkage"
            )

    def answer(self, case: Case) -> Answer:
        wanted = (
            ["y"] + ["indices"] * (case.plan.selects and "indices" in self._results) + ["dx"] * (case.dy is not None)
        )
        whole = Answer()
        for name in wanted:
            part = self._call(name, case)
            if part.trouble and (name, part.trouble) != ("indices", "unsupported"):
                return replace(part, tensors=whole.tensors)
            whole = Answer({**whole.tensors, **part.tensors}, seconds={**whole.seconds, **part.seconds})
        return whole

    def stop(self) -> None:
        if self._child:
            self._child.end()
            os.close(self._requests)
            os.close(self._replies)
        self._child = None

    def _start(self) -> Child:
        (theirs_in, self._requests), (self._replies, theirs_out) = os.pipe(), os.pipe()
        child = self._child = Child([*self._command, str(theirs_in), str(theirs_out)], pass_fds=(theirs_in, theirs_out))
        for pipe in (self._requests, self._replies):
            with contextlib.suppress(AttributeError, OSError):  # only Linux lets a pipe hold a whole tensor
                fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, 2**20)
        os.close(theirs_in)
        os.close(theirs_out)
        try:
            present = self._receive(len(_FUNCTIONS), time.monotonic() + _LOAD_SECONDS)
        except (EOFError, TimeoutError):
            self.stop()
            cause = child.output.removeprefix(f"{self._command[1]}: ") or child.last_words
            raise PoolError(
                f"cannot load {self.words[1]}: {cause}; it must be whole, and built for this machine"
            ) from None
        self._results = [name for name, is_there in zip(_FUNCTIONS, present, strict=True) if is_there]
        return child

    def _call(self, name: str, case: Case) -> Answer:
        child, function = self._child or self._start(), _FUNCTIONS[name]
        shape, dtype = RESULTS[name].shape(case.plan), RESULTS[name].dtype(case.plan)
        dy = case.dy.tobytes() if name == "dx" and case.dy is not None else b""
        sizes = {"x": case.x.nbytes, "dy": len(dy), name: math.prod(shape) * dtype.itemsize}
        child.forget_output()
        try:
            with open(self._requests, "wb", closefd=False) as requests:
                head = _REQUEST.pack(list(_FUNCTIONS).index(name), *sizes.values())
                requests.writelines([head, c_case.packed(case), case.x.tobytes(), dy])
            deadline = time.monotonic() + self._timeout
            status, nanoseconds, stray, offset, wrote = _REPLY.unpack(self._receive(_REPLY.size, deadline))
            if stray < 0 and status == 0:
                result = np.frombuffer(self._receive(sizes[name], deadline + _LOAD_SECONDS), dtype).reshape(shape)
                return Answer({name: Source(result, dtype)}, seconds={name: nanoseconds / 1e9})
        except TimeoutError:
            self.stop()
            return timed_out(self._timeout)
        except (EOFError, BrokenPipeError):
            child.wait(self._timeout)
            self.stop()
            return Answer(trouble="crashed", detail=f"{function} ended with {child.last_words}")
        if stray >= 0:
            self.stop()
            buffer = list(sizes)[stray]
            return Answer(trouble="crashed", detail=_strayed(function, buffer, sizes[buffer], offset, wrote))
        if status == UNSUPPORTED_STATUS:
            return Answer(trouble="unsupported")
        return Answer(trouble="crashed", detail=f"{function} returned {status}\n{child.output}".strip())

    def _receive(self, size: int, deadline: float) -> bytearray:
        data = bytearray()
        while len(data) < size:
            if not select.select([self._replies], [], [], min(max(deadline - time.monotonic(), 0), 1e8))[0]:
                raise TimeoutError
            if not (chunk := os.read(self._replies, min(size - len(data), 2**20))):
                raise EOFError
            data += chunk
        return data


def _strayed(function: str, buffer: str, size: int, offset: int, wrote: int) -> str:
    if 0 <= offset < size:
        return f"{function} changed its input {buffer}\nIt wrote to byte {offset}."
    deed, where = "wrote" if wrote else "read", "before the start" if offset < 0 else "past the end"
    return f"{function} {deed} {where} of {buffer}\nThat was at byte {offset}, and {buffer} has {size}."
