"""Child processes whose output is capped, and which end when poolcli does."""

import atexit
import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Sequence
from functools import cache
from typing import IO, Any

_KEPT_BYTES = 4000  # of the output's head, and of its tail
# Holds the groups that it is told of, and kills them when its input ends: also if poolcli is killed outright.
_WATCHDOG = 'while read groups; do alive=$groups; done; for group in $alive; do kill -s KILL -- "-$group"; done'
_alive: set[int] = set()


class Child:
    def __init__(self, command: Sequence[str], **settings: Any) -> None:
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        _tell_watchdog()  # it starts at its first word, and a child must not run unwatched meanwhile
        self._process = subprocess.Popen(command, bufsize=0, start_new_session=True, **streams, **settings)
        _alive.add(self._process.pid)
        _tell_watchdog()
        self._head, self._tail, self._size = b"", b"", 0
        self._reader = threading.Thread(target=self._read, args=[self._process.stdout], daemon=True)
        self._reader.start()

    def wait(self, seconds: float) -> int | None:
        """The exit status, or None if it is still running. Its own children may keep its output open."""
        deadline = time.monotonic() + seconds
        while self._reader.is_alive() and self._process.poll() is None and time.monotonic() < deadline:
            self._reader.join(0.02)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(max(deadline - time.monotonic(), 0))
        return self._process.returncode

    def end(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            if hasattr(os, "killpg"):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.kill()
        self._process.wait()
        _alive.discard(self._process.pid)
        _tell_watchdog()
        self._reader.join(0.2)

    def forget_output(self) -> None:
        self._head, self._tail, self._size = b"", b"", 0

    @property
    def output(self) -> str:
        skipped = self._size - len(self._head) - len(self._tail)
        gap = f"\n[... {skipped} bytes left out ...]\n".encode() * bool(skipped)
        return (self._head + gap + self._tail).decode(errors="replace").strip()

    @property
    def last_words(self) -> str:
        """How it ended, and what it printed."""
        status = self._process.returncode
        ending = f"exit status {status}" if status >= 0 else f"signal {-status} ({signal.strsignal(-status)})"
        return f"{ending}\n{self.output}".strip()

    def _read(self, pipe: IO[bytes]) -> None:
        with pipe:
            while chunk := pipe.read(2**16):
                room = _KEPT_BYTES - len(self._head)
                self._head, self._tail = self._head + chunk[:room], (self._tail + chunk[room:])[-_KEPT_BYTES:]
                self._size += len(chunk)


def _tell_watchdog() -> None:
    with contextlib.suppress(OSError):
        os.write(_watchdog(os.getpid())[0], " ".join(map(str, [*_alive, "\n"])).encode())


@cache
def _watchdog(owner: int) -> tuple[int, subprocess.Popen[bytes]]:
    reading, writing = os.pipe()
    with open(reading, "rb") as orders:
        quiet = subprocess.DEVNULL
        dog = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHDOG], stdin=orders, stdout=quiet, stderr=quiet, start_new_session=True
        )

    @atexit.register
    def dismiss() -> None:
        if os.getpid() == owner:
            dog.kill()
            dog.wait()

    return writing, dog
