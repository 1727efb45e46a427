"""Opens a tensor in a file, a pipe or an archive. Arrays and raw dumps are never loaded whole."""

import mmap
import os
import shutil
import stat
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.errors import PoolError
from poolcli.tensors import header
from poolcli.tensors.stored import Assumed, Stored

_IN_MEMORY_BYTES = 2**24  # larger data is mapped; from a pipe, by way of a temporary file
_TEXT_SUFFIXES = (".txt", ".json", ".csv", ".tsv", ".h", ".log")
_ZIP_MAGICS = (b"PK\x03\x04", b"PK\x05\x06")


def open_tensor(path: str, assumed: Assumed | None = None) -> Stored:
    """`path` is a file, `-` for standard input, or `archive:name`."""
    name, assumed = "standard input" if path == "-" else path, assumed or Assumed()
    path, member = split_member(path)
    try:
        if path != "-":
            with open(path, "rb") as file:
                return _open(file, path, name, member, assumed)
        if sys.stdin is None or sys.stdin.isatty():
            raise PoolError("standard input is not a pipe or a file; pipe a tensor in, or give its path")
        return _open(sys.stdin.buffer, path, name, member, assumed)
    except OSError as error:
        raise PoolError(f"cannot read {name}: {error.strerror or error}; check the path") from None
    except ValueError as error:  # a NUL in the path, or an empty array too large to describe
        raise PoolError(f"cannot read {name}: {error}") from None


def mapped(file: IO[bytes], layout: header.Header, name: str, offset: int) -> Stored:
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    release = (lambda: mapping.madvise(mmap.MADV_DONTNEED)) if hasattr(mmap, "MADV_DONTNEED") else None
    return Stored(name, _array(mapping, layout, offset), release)


def split_member(path: str) -> tuple[str, str | None]:
    """Both a file's name and a tensor's may have colons."""
    file = path
    while ":" in file and not os.path.lexists(file):
        file = file.rpartition(":")[0]
    return (file, path[len(file) + 1 :]) if file != path and os.path.isfile(file) else (path, None)


def _open(file: IO[bytes], path: str, name: str, member: str | None, assumed: Assumed) -> Stored:
    """A .npy file, an archive or text is known by its content, and any other by its suffix. Rare readers load late."""
    status = os.fstat(file.fileno())
    size = status.st_size if stat.S_ISREG(status.st_mode) and file.tell() == 0 else None
    start = file.read(len(header.MAGIC))
    if start.startswith(_ZIP_MAGICS):
        with _seekable(file, start, size) as whole:
            return _open_member(whole, name, member)
    suffix = "" if start == header.MAGIC or not start else os.path.splitext(path)[1].lower()
    if suffix == ".safetensors":
        from poolcli.tensors import containers

        return Stored(name, containers.safetensor(path, member))
    if member is not None:
        raise PoolError(f"{name} names an array in an archive, but the file is no .npz; drop the :{member}")
    if suffix == ".pb":
        from poolcli.tensors import containers

        return Stored(name, containers.onnx_tensor(start + file.read(), name))
    if suffix in (".bin", ".raw"):
        with _seekable(file, start, size) as whole:
            return _open_raw(whole, name, assumed)
    if start != header.MAGIC:
        return _open_text(file, start + file.read(header.SAMPLE_BYTES), suffix, name, assumed)
    layout = header.read(start, file, name)
    if size is not None:
        _require_size(layout, size - layout.length, name)
        if layout.data_bytes > _IN_MEMORY_BYTES:
            return mapped(file, layout, name, layout.length)
    return _drain(file, layout, name)


def _open_text(file: IO[bytes], sample: bytes, suffix: str, name: str, assumed: Assumed) -> Stored:
    """A file that is named as text goes to the reader even if it is not, since that can say which line is at fault."""
    is_text = header.is_text(sample) or (suffix in _TEXT_SUFFIXES and not header.other_format(sample))
    if not is_text or suffix in (".npy", ".npz", ".onnx"):
        raise header.not_npy(sample, name)
    from poolcli.tensors.text import reader

    return reader.read(sample + file.read(reader.MAX_BYTES), name, assumed)


@contextmanager
def _seekable(file: IO[bytes], start: bytes, size: int | None) -> Iterator[IO[bytes]]:
    """The file itself, or a copy of what has no `size`, such as a pipe."""
    if size is not None:
        yield file
        return
    with tempfile.TemporaryFile() as spool:
        spool.write(start)
        shutil.copyfileobj(file, spool)
        spool.flush()
        yield spool


def _open_raw(file: IO[bytes], name: str, assumed: Assumed) -> Stored:
    dtype = assumed.dtype if assumed.beside_input else assumed.read_as
    if dtype is None:
        raise PoolError(f"{name} is a raw dump, which does not say its type; add --read-as, as in --read-as float32")
    size = file.seek(0, os.SEEK_END)
    if size % dtype.itemsize:
        raise PoolError(
            f"{name} has {size} bytes, which is no whole number of {dtype.name} values; "
            "check the type, and that the dump is complete"
        )
    layout = header.Header(
        dtype if sys.byteorder == "little" else dtype.newbyteorder(), (size // dtype.itemsize,), False, 0
    )
    file.seek(0)
    stored = mapped(file, layout, name, 0) if size > _IN_MEMORY_BYTES else _drain(file, layout, name)
    return replace(stored, names_type=False, is_flat=True)


def _open_member(file: IO[bytes], name: str, member: str | None) -> Stored:
    try:
        with zipfile.ZipFile(file) as archive:
            arrays = {info.filename[:-4]: info for info in archive.infolist() if info.filename.endswith(".npy")}
            if not arrays:
                raise PoolError(f"{name} is a zip archive without arrays (a PyTorch file?); save with numpy.save")
            if member is None and len(arrays) == 1:
                member = next(iter(arrays))
            if member is None:
                raise PoolError(f"{name} holds several arrays: {', '.join(arrays)}; name one as {name}:NAME")
            info = arrays.get(member) or arrays.get(member.removesuffix(".npy"))
            if info is None:
                raise PoolError(f"{name} names no array of the archive; choose from {', '.join(arrays)}")
            with archive.open(info) as source:
                layout = header.read(source.read(len(header.MAGIC)), source, name)
                _require_size(layout, info.file_size - layout.length, name)
                return _drain(source, layout, name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise PoolError(f"{name} is a damaged or truncated .npz archive ({error}); write or copy it again") from None


def _drain(source: IO[bytes], layout: header.Header, name: str) -> Stored:
    """Reads what follows the header. Memory and disk grow with what arrives, not with what it claims."""
    if layout.data_bytes <= _IN_MEMORY_BYTES:
        data = source.read(layout.data_bytes)
        _require_size(layout, len(data) + len(source.read(_IN_MEMORY_BYTES)), name)
        return Stored(name, _array(data, layout, 0))
    try:
        with tempfile.TemporaryFile() as spool:
            while spool.tell() <= layout.data_bytes and (chunk := source.read(_IN_MEMORY_BYTES)):
                spool.write(chunk)
            spool.flush()
            _require_size(layout, spool.tell(), name)
            return mapped(spool, layout, name, 0)
    except OSError as error:
        raise PoolError(
            f"cannot keep {name} in a temporary file: {error.strerror}; set TMPDIR to a roomier folder"
        ) from None


def _array(buffer: bytes | mmap.mmap, layout: header.Header, offset: int) -> Array:
    return np.ndarray(layout.shape, layout.dtype, buffer, offset, order="F" if layout.fortran_order else "C")


def _require_size(layout: header.Header, found: int, name: str) -> None:
    claim = f"its header promises {layout.data_bytes} bytes of {layout.dtype} in shape {layout.shape}"
    if found < layout.data_bytes:
        raise PoolError(f"{name} is truncated: {claim}, but {found} follow; write or copy it again")
    if found > layout.data_bytes:
        raise PoolError(
            f"{name} has {found - layout.data_bytes} trailing bytes: {claim}; "
            "check the writer's shape and dtype, and save one array per file"
        )
