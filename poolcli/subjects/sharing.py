"""What limits the harm that a function can do while it shares poolcli's process."""

import contextlib
import ctypes
import mmap
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import TypeVar

from poolcli.casefiles.case import Case

_Result = TypeVar("_Result")
_NOTE_BYTES = 1024
# The shell waits for its input to end, which it does when poolcli dies. It then prints the note, less its padding.
_WITNESS = 'exec 3<&1 >&2; read -r nothing; tr -d "\\000" <&3'


class Witness:
    """Names the case that was running if this process dies, however that comes about."""

    def __init__(self) -> None:
        with tempfile.TemporaryFile() as file:
            file.truncate(_NOTE_BYTES)
            self._note = mmap.mmap(file.fileno(), _NOTE_BYTES)
            self._shell = None
            if os.name == "posix":
                command = ["/bin/sh", "-c", _WITNESS]
                self._shell = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=file, start_new_session=True)

    def watch(self, case: Case, call: Callable[[], _Result]) -> _Result:
        note = (
            f"poolcli: the process ended while the function was running on {case!r}. "
            "Give the subject as FILE:NAME and let it run in a worker, to have the case saved and shrunk.\n"
        )
        self._note[:] = note.encode(errors="replace")[:_NOTE_BYTES].ljust(_NOTE_BYTES, b"\0")
        # pytest discards standard error when it dies, but prints the stack. So a frame is named after the case too.
        in_named_frame = FunctionType(_call.__code__.replace(co_name=repr(case)), {})
        try:
            result: _Result = in_named_frame(call)
        finally:
            self._note[:] = bytes(_NOTE_BYTES)
        return result

    def dismiss(self) -> None:
        if self._shell:
            with self._shell:
                self._shell.kill()
        self._note.close()


def _call(call: Callable[[], _Result]) -> _Result:
    return call()


@contextlib.contextmanager
def printing_to_standard_error() -> Iterator[None]:
    """For native code too. The function gets a stream of its own, which it may close."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):  # Standard output or standard error may be closed.
            # It stays open, since a logger may keep it.
            stream = open(2, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
            stack.enter_context(contextlib.redirect_stdout(stream))
            kept = os.dup(1)
            stack.callback(os.close, kept)
            stack.callback(os.dup2, kept, 1)
            os.dup2(2, 1)
            if sys.platform != "win32":
                stack.callback(ctypes.CDLL(None).fflush, None)
        yield
