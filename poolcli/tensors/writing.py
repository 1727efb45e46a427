"""Writes files so that a failure leaves nothing partial under their name, and any earlier file whole."""

import contextlib
import math
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from poolcli.core.dtypes import Array, DType, Shape
from poolcli.errors import PoolError
from poolcli.tensors import header, memory, reading
from poolcli.tensors.blocks import Source

_IN_MEMORY_BYTES = 2**24


@contextmanager
def naming_failures(name: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise PoolError(f"cannot write {name}: its reader closed the pipe; check the next command") from None
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise PoolError(f"cannot write {name}: {cause}; check the folder, its permissions and its free space") from None


@contextmanager
def replacing(path: str | Path, size: int = 0) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` if the block ends well. Pipes and devices are written directly."""
    if str(path) == "-":
        if sys.stdout is None or sys.stdout.isatty():
            raise PoolError("standard output is not a pipe or a file; redirect it, or drop -o to print the result")
        with open(sys.stdout.fileno(), "wb", buffering=0, closefd=False) as stream:
            yield stream
        return
    with naming_failures(path):
        special = os.path.exists(path) and not os.path.isfile(path)
        file, draft = (open(path, "wb", buffering=0), None) if special else _draft(path, size)  # noqa: SIM115
    try:
        yield file
        if draft is not None:
            with naming_failures(path):
                _publish(file, draft, Path(os.path.realpath(path)))
    finally:
        file.close()
        if draft is not None:
            with contextlib.suppress(OSError):
                draft.unlink()


def require_writable(path: str | Path, is_folder: bool = False) -> None:
    """Refuses now what could not be written after a long run. Missing folders above a folder will be made."""
    if str(path) == "-" and not is_folder:
        return
    with naming_failures(path):
        target = Path(path).absolute()
        if target.exists() and target.is_dir() != is_folder:
            raise OSError(0, "that is a folder" if target.is_dir() else "that is a file, not a folder")
        if is_folder:
            tempfile.TemporaryFile(dir=next(place for place in (target, *target.parents) if place.exists())).close()
        elif not target.exists() or target.is_file():
            file, draft = _draft(path, 0)
            file.close()
            draft.unlink(missing_ok=True)


def place_of(path: str | Path) -> str:
    """One spelling for each destination."""
    return "-" if str(path) in ("-", "/dev/stdout", "/dev/fd/1") else os.path.realpath(path)


def write_bytes(path: str | Path, content: bytes) -> None:
    with replacing(path) as file, naming_failures(path):
        _write_all(file, memoryview(content))


def append_line(path: Path, line: bytes) -> None:
    """One write, so that parallel runs do not interleave; a failed one is taken back."""
    with naming_failures(path), open(path, "ab+", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        ending = b"" if file.read(1) in (b"", b"\n") else b"\n"
        try:
            _write_all(file, memoryview(ending + line + b"\n"))
        except BaseException:
            file.truncate(size)
            raise


def npy_bytes(array: Array) -> bytes:
    return header.encode(array.dtype, array.shape) + array.tobytes()


def save(path: str | Path, array: Array) -> None:
    write_bytes(path, npy_bytes(array))


class NpySink:
    """Streams blocks into a .npy file, or nowhere, and can keep them to be read back."""

    def __init__(self, file: IO[bytes] | None, name: str, shape: Shape, dtype: DType, label: DType) -> None:
        self._file, self._name, self._dtype = file, name, dtype
        self._head = header.encode(label, shape)
        self._layout = header.Header(dtype, shape, False, 0)
        self.copy: IO[bytes] | None = None

    @contextmanager
    def block(self, shape: Shape) -> Iterator[Array]:
        block = memory.empty(shape, self._dtype)
        yield block
        self.write(block.reshape(-1).view(np.uint8).data)

    def write(self, data: memoryview) -> None:
        """The header waits for the first data, so a refusal puts nothing into a pipe."""
        with naming_failures(self._name):
            if self._file is not None:
                _write_all(self._file, memoryview(self._head))
                _write_all(self._file, data)
                self._head = b""
        with naming_failures("a temporary copy of the result (see TMPDIR)"):
            if self.copy is not None:
                self.copy.write(data)
                self.copy.flush()

    def kept(self) -> Source:
        assert self.copy is not None
        if self._layout.data_bytes > _IN_MEMORY_BYTES:
            return reading.mapped(self.copy, self._layout, self._name, 0).source(read_as=self._dtype)
        self.copy.seek(0)
        return Source(np.frombuffer(self.copy.read(), self._dtype).reshape(self._layout.shape), self._dtype)


@contextmanager
def npy_sink(
    path: str | None, shape: Shape, dtype: DType, *, keep: bool = False, label: DType | None = None
) -> Iterator[NpySink]:
    """`label` is the dtype that the header states, where that differs from what the bytes mean."""
    size = math.prod(shape) * dtype.itemsize
    with contextlib.ExitStack() as stack:
        file = None if path is None else stack.enter_context(replacing(path, size))
        name = "standard output" if path == "-" else path or "the result"
        sink = NpySink(file, name, shape, dtype, dtype if label is None else label)
        if keep:
            sink.copy = stack.enter_context(tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES))
        yield sink
        sink.write(memoryview(b""))


def _draft(path: str | Path, size: int) -> tuple[IO[bytes], Path]:
    """A file beside `path`. Where the system allows, it has no name yet, so even a kill leaves no litter."""
    target = Path(os.path.realpath(path))
    if os.fspath(path).endswith(os.sep):
        raise IsADirectoryError(0, "that names a folder, not a file")
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError(0, "the file is read-only")
    free = shutil.disk_usage(target.parent).free
    if size > free > 0:
        raise OSError(0, f"no space left: it needs {size} bytes and {free} are free")
    draft = target.with_name(f".poolcli-{os.urandom(8).hex()}.tmp")
    if hasattr(os, "O_TMPFILE") and os.path.isdir("/proc/self/fd"):
        with contextlib.suppress(OSError):
            return open(os.open(target.parent, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb", buffering=0), draft
    return open(draft, "xb", buffering=0), draft


def _publish(file: IO[bytes], draft: Path, target: Path) -> None:
    if not draft.exists():
        descriptors = os.open("/proc/self/fd", os.O_RDONLY)
        try:
            os.link(str(file.fileno()), draft, src_dir_fd=descriptors, follow_symlinks=True)
        finally:
            os.close(descriptors)
    file.close()  # some file systems report a failed write only now
    if target.exists():
        draft.chmod(stat.S_IMODE(target.stat().st_mode))
    os.replace(draft, target)


def _write_all(file: IO[bytes], data: memoryview) -> None:
    while data:
        data = data[file.write(data) or 0 :]
