"""A long-lived child process that runs someone's code, so that nothing which that code does can take poolcli down.

The worker gets two pipes, whose numbers are its last two arguments. All that crosses them is frames: a length in eight
little-endian bytes, and then that many bytes. The worker sends one frame when it has loaded the code, and then one for
each frame that it receives. It ends when its input does. Nothing else is shared, so it can run under an emulator.

A worker that dies, hangs or is reported by a checker is ended, and the next call starts another.
"""

import errno
import os
import select
import struct
import time
from collections.abc import Callable, Mapping, Sequence

from poolcli.core.spelling import option
from poolcli.errors import PoolError
from poolcli.subjects.children import Child, Output, pipe
from poolcli.subjects.subject import Answer, timed_out

LENGTH = struct.Struct("<Q")
_LOAD_SECONDS = 120  # A large framework under valgrind takes long.
_EXIT_SECONDS = 5
_FIRST_READ_BYTES = 2**16
_MOST_FRAME_BYTES = 2**36


class Failed(Exception):
    """The worker gave no reply that can be used, and has been ended."""

    def __init__(self, answer: Answer) -> None:
        self.answer = answer


class Worker:
    """`refusal` words the error for a worker that ends before it has loaded the code.

    `greeting` is a frame that each new worker gets first. A worker that `is_interpreted` may start with reports from
    valgrind, which finds fault with Python itself.
    """

    def __init__(
        self,
        runner: Sequence[str],
        command: Sequence[str],
        refusal: Callable[[Answer], str],
        greeting: bytes | None = None,
        environment: Mapping[str, str] | None = None,
        is_interpreted: bool = False,
    ) -> None:
        self._runner, self._command, self._refusal = runner, command, refusal
        self._greeting, self._environment, self._is_interpreted = greeting, environment or {}, is_interpreted
        self._child: Child | None = None
        self.output = Output()  # What it printed during the last call, or as it loaded or ended.

    @property
    def is_running(self) -> bool:
        return self._child is not None

    def start(self) -> memoryview:
        """Gives the frame in which the worker says what it has loaded."""
        (its_input, self._requests), (self._replies, its_output) = pipe(), pipe()
        command = [*self._runner, *self._command, str(its_input), str(its_output)]
        try:
            self._child = Child(command, self._environment, pass_fds=(its_input, its_output))
        except OSError as error:
            self._close_pipes()
            raise PoolError(self._cannot_run(error)) from None
        finally:
            os.close(its_input)
            os.close(its_output)
        os.set_blocking(self._requests, False)
        try:
            reply = self._exchange("loading", None if self._greeting is None else [self._greeting], _LOAD_SECONDS)
            if self._is_interpreted:
                self._child.logs.forget_valgrinds_reports()
            self.raise_if_reported("loading")
        except Failed as failure:
            if report := self.output.report:  # A checker may not repeat it in a call.
                raise PoolError(
                    f"{report.checker} reported this as the code was loaded; fix it or suppress it:\n{report.text}"
                ) from None
            raise PoolError(self._refusal(failure.answer)) from None
        return reply

    def call(self, function: str, request: Sequence[bytes], seconds: float, grace: float = 0) -> memoryview:
        """Sends the parts of one frame to a running worker, and gives its reply.

        `function` and `seconds` appear in messages. The worker is killed `grace` seconds after its time is up.
        """
        assert self._child is not None
        self._child.output = Output()
        return self._exchange(function, request, seconds, grace)

    def raise_if_reported(self, function: str) -> None:
        """Checkers tell of each fault only once, so it takes a new worker for the next case to show it too."""
        if self._child:
            self._child.read_logs()
        if self.output.report:
            self.kill()
            raise Failed(self.output.report.as_crash(function))

    def stop(self) -> Answer | None:
        """Lets it end by itself, so that it writes out its files and its coverage data. Gives what went wrong then."""
        if not (child := self._child):
            return None
        self._child = None
        self.output = child.output = Output()
        self._close_pipes()
        try:
            status = child.wait(_EXIT_SECONDS)
        finally:
            child.end()
        return child.crash("the code") if status or child.output.report else None

    def kill(self) -> None:
        if child := self._child:
            self._child = None
            child.end()
            self._close_pipes()

    def _exchange(self, function: str, request: Sequence[bytes] | None, seconds: float, grace: float = 0) -> memoryview:
        child, deadline = self._child, time.monotonic() + seconds + grace
        assert child is not None
        self.output = child.output
        try:
            if request is not None:
                self._send(child, request, deadline)
            reply = self._receive(child, deadline)
        except TimeoutError:
            self.kill()
            self.raise_if_reported(function)
            raise Failed(timed_out(seconds, str(child.output))) from None
        except (EOFError, BrokenPipeError):
            try:
                child.wait(_EXIT_SECONDS)
            finally:
                self.kill()
            raise Failed(child.crash(function)) from None
        except BaseException:  # After an interruption the worker is still busy, and the pipes are out of step.
            self.kill()
            raise
        child.collect()
        return reply

    def _send(self, child: Child, parts: Sequence[bytes], deadline: float) -> None:
        rest = [memoryview(part) for part in (LENGTH.pack(sum(map(len, parts))), *parts)]
        while rest:
            try:
                written = os.writev(self._requests, rest)
            except BlockingIOError:
                child.await_pipe(self._requests, select.POLLOUT, deadline)
                continue
            while rest and written >= len(rest[0]):
                written -= len(rest.pop(0))
            if rest:
                rest[0] = rest[0][written:]

    def _receive(self, child: Child, deadline: float) -> memoryview:
        """Most frames come whole in the first read."""
        start = b""
        while len(start) < LENGTH.size:
            child.await_pipe(self._replies, select.POLLIN, deadline)
            if not (chunk := os.read(self._replies, _FIRST_READ_BYTES)):
                raise EOFError
            start += chunk
        (size,), filled = LENGTH.unpack_from(start), len(start) - LENGTH.size
        if not filled <= size <= _MOST_FRAME_BYTES:  # The code under test has written over the worker's memory.
            raise EOFError
        frame = memoryview(bytearray(size))
        frame[:filled] = start[LENGTH.size :]
        while filled < size:
            child.await_pipe(self._replies, select.POLLIN, deadline)
            if not (count := os.readv(self._replies, [frame[filled:]])):
                raise EOFError
            filled += count
        return frame

    def _close_pipes(self) -> None:
        os.close(self._requests)
        os.close(self._replies)

    def _cannot_run(self, error: OSError) -> str:
        if self._runner:
            return f"cannot run {self._runner[0]}: {error.strerror}; install it, or check {option('run_with')}"
        if error.errno in (errno.ENOEXEC, errno.ENOENT):  # The second is for a program whose loader is missing.
            example = "qemu-arm -L /usr/arm-linux-gnueabihf"
            return f'the code was built for another machine; name an emulator, as in {option("run_with")} "{example}"'
        return f"cannot run {self._command[0]}: {error.strerror}; set TMPDIR to a folder where programs may run"
