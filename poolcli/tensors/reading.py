"""Opens a tensor in a file, a pipe or a .npz archive without loading it whole."""

import mmap
import os
import shutil
import stat
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import IO

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, DType
from poolcli.errors import PoolError
from poolcli.tensors import header
from poolcli.tensors.blocks import Source

_IN_MEMORY_BYTES = 2**24  # larger data is mapped; from a pipe, by way of a temporary file
_ZIP_MAGIC = b"PK"


@dataclass(frozen=True)
class Stored:
    """A tensor as its file has it."""

    name: str
    array: Array
    release: Callable[[], None] | None = None

    def source(self, read_as: DType | None = None, dtype: DType | None = None) -> Source:
        """`read_as` reinterprets the bytes; `dtype` then converts the values."""
        array = self.array
        if read_as is not None:
            if read_as.itemsize != array.itemsize:
                raise PoolError(
                    f"{self.name} has {array.itemsize}-byte elements and cannot be read as "
                    f"{read_as.name}; to convert the values use --dtype"
                )
            if array.dtype.isnative or not dtypes.is_opaque(read_as):
                array = array.view(read_as if array.dtype.isnative else read_as.newbyteorder())
            else:
                array = array.astype(np.uint16).view(read_as)
        elif array.dtype == dtypes.OPAQUE:
            raise PoolError(
                f"{self.name} holds opaque 2-byte elements (V2); if they are bfloat16, add --read-as bfloat16"
            )
        return Source(array, dtypes.native(array.dtype, self.name) if dtype is None else dtype, self.release)

    def as_labelled(self) -> Source:
        """For files that poolcli wrote or asked for, in which opaque elements can only be bfloat16."""
        return Source.of(self.array, self.name) if self.array.dtype == dtypes.OPAQUE else self.source()


def open_tensor(path: str) -> Stored:
    """`path` is a file, `-` for standard input, or `archive.npz:name`."""
    name, member = "standard input" if path == "-" else path, None
    if ":" in path and not os.path.lexists(path) and os.path.exists(path.rpartition(":")[0]):
        path, _, member = path.rpartition(":")
    try:
        if path != "-":
            with open(path, "rb") as file:
                return _open(file, name, member)
        if sys.stdin is None or sys.stdin.isatty():
            raise PoolError("standard input is not a pipe or a file; pipe a .npy file in, or give its path")
        return _open(sys.stdin.buffer, name, member)
    except OSError as error:
        raise PoolError(f"cannot read {name}: {error.strerror or error}; check the path") from None
    except ValueError as error:  # a NUL in the path, or an empty array too large to describe
        raise PoolError(f"cannot read {name}: {error}") from None


def mapped(file: IO[bytes], layout: header.Header, name: str, offset: int) -> Stored:
    mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    release = (lambda: mapping.madvise(mmap.MADV_DONTNEED)) if hasattr(mmap, "MADV_DONTNEED") else None
    return Stored(name, _array(mapping, layout, offset), release)


def _open(file: IO[bytes], name: str, member: str | None) -> Stored:
    status = os.fstat(file.fileno())
    size = status.st_size if stat.S_ISREG(status.st_mode) and file.tell() == 0 else None
    start = file.read(len(header.MAGIC))
    if start.startswith(_ZIP_MAGIC) and start[2:4] in (b"\x03\x04", b"\x05\x06"):
        if size is not None:
            return _open_member(file, name, member)
        with tempfile.TemporaryFile() as spool:
            spool.write(start)
            shutil.copyfileobj(file, spool)
            return _open_member(spool, name, member)
    if member is not None:
        raise PoolError(f"{name} names an array in an archive, but the file is no .npz; drop the :{member}")
    layout = header.read(start, file, name)
    if size is not None:
        _require_size(layout, size - layout.length, name)
        if layout.data_bytes > _IN_MEMORY_BYTES:
            return mapped(file, layout, name, layout.length)
    return _drain(file, layout, name)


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
            with archive.open(info) as stream:
                layout = header.read(stream.read(len(header.MAGIC)), stream, name)
                _require_size(layout, info.file_size - layout.length, name)
                return _drain(stream, layout, name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise PoolError(f"{name} is a damaged or truncated .npz archive ({error}); write or copy it again") from None


def _drain(stream: IO[bytes], layout: header.Header, name: str) -> Stored:
    """Reads what follows the header. Memory and disk grow with what arrives, not with what it claims."""
    if layout.data_bytes <= _IN_MEMORY_BYTES:
        data = stream.read(layout.data_bytes)
        _require_size(layout, len(data) + len(stream.read(_IN_MEMORY_BYTES)), name)
        return Stored(name, _array(data, layout, 0))
    try:
        with tempfile.TemporaryFile() as spool:
            while spool.tell() <= layout.data_bytes and (chunk := stream.read(_IN_MEMORY_BYTES)):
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
