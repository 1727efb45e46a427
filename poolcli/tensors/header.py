"""The .npy header, and what a file is when it has none."""

import ast
import io
import json
import math
import re
import warnings
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy_format

from poolcli.core import dtypes, notation
from poolcli.core.dtypes import DType, Shape
from poolcli.core.spelling import quote
from poolcli.errors import PoolError

MAGIC = npy_format.MAGIC_PREFIX
MAX_HEADER = 2**20
SAMPLE_BYTES = 64  # from a file's start, by which its format is told
_MAX_FIELDS_TEXT = 2**16
_SAVE_AS_NPY = "load it with its own library and write the array with numpy.save"
_OTHER_FORMATS = {
    b"version https://git-lfs": "is a Git LFS pointer, not the file itself; run `git lfs pull`",
    b"\x89HDF": f"is an HDF5 file; {_SAVE_AS_NPY}",
    **dict.fromkeys((b"MATLAB 5.0 MAT", b"MATLAB 7.3 MAT"), f"is a MATLAB .mat file; {_SAVE_AS_NPY}"),
    b"\x1f\x8b": "is compressed with gzip; unpack it, or pipe it through zcat",
    b"\xef\xbf\xbdNUM": "is a .npy file damaged by being saved as text; copy it again in binary mode",
    **dict.fromkeys(
        (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"), f"is a pickle, which is never opened; {_SAVE_AS_NPY}"
    ),
}


@dataclass(frozen=True)
class Header:
    dtype: DType
    shape: Shape
    fortran_order: bool
    length: int  # bytes before the data

    @property
    def data_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def read(start: bytes, rest: IO[bytes], name: str) -> Header:
    """Parses a header whose first bytes, as many as MAGIC has, were already read."""
    if start != MAGIC:
        raise not_npy(start + rest.read(SAMPLE_BYTES), name)

    def take(count: int) -> bytes:
        data = rest.read(count)
        if len(data) < count:
            raise PoolError(f"{name} is truncated inside its header; write or copy it again")
        return data

    major, minor = take(2)
    if major not in (1, 2, 3):
        raise PoolError(f"{name} has .npy format version {major}.{minor}; save it in version 1, 2 or 3")
    size_field = take(2 if major == 1 else 4)
    size = int.from_bytes(size_field, "little")
    if size > MAX_HEADER:
        raise PoolError(f"{name} claims a header of {size} bytes, above the limit of {MAX_HEADER}; write it again")
    fields = _fields(take(size).decode("utf-8" if major == 3 else "latin-1", errors="replace"), name)
    try:
        shape = notation.shape(fields["shape"])
    except PoolError as error:
        raise PoolError(f"{name} has an unusable shape in its header: {error}") from None
    return Header(_dtype(fields["descr"], name), shape, bool(fields["fortran_order"]), 8 + len(size_field) + size)


def encode(dtype: DType, shape: Shape) -> bytes:
    """A version 1.0 header for little-endian data in C order, which every reader takes."""
    descr, header = dtypes.element(dtype).stored, io.BytesIO()
    npy_format.write_array_header_1_0(header, {"descr": descr, "fortran_order": False, "shape": tuple(shape)})
    return header.getvalue()


def untyped(size: int) -> DType:
    """Stands for the `<?1` and `<?2` that cnpy writes for a type that it does not know."""
    return np.dtype([("?", f"V{size}")])


def is_text(sample: bytes) -> bool:
    """Whether a file that starts so is text, and not of a known format."""
    start = sample.decode(json.detect_encoding(sample), "replace")
    if len(sample) >= SAMPLE_BYTES:  # Its last character may be cut short.
        start = start[:-1]
    has_ascii = re.search(r"[\n -~]", start)  # Floats can decode as UTF-32, but then to no ASCII.
    return bool(has_ascii) and not re.search(r"[\0-\x08\ufffd]", start) and not other_format(sample)


def not_npy(sample: bytes, name: str) -> PoolError:
    """Says what a file that starts so is instead."""
    return PoolError(f"{name} {_what_instead(sample, name)}")


def other_format(sample: bytes) -> str | None:
    """What to say of a file that is empty, or of a known format that holds no tensor to read."""
    if not sample:
        return "is empty; check the step that wrote it"
    return next((story for signature, story in _OTHER_FORMATS.items() if sample.startswith(signature)), None)


def _what_instead(sample: bytes, name: str) -> str:
    if story := other_format(sample):
        return story
    if MAGIC.startswith(sample):
        return "is truncated inside its header; write or copy it again"
    if name.lower().endswith(".onnx"):
        return "is an ONNX model, not a tensor; give a tensor as .pb or .npy, or the model to `poolcli audit`"
    if sample[5:10] == b'\0\0\0{"':
        return "is a safetensors file; give it as a file whose name ends in .safetensors"
    if is_text(sample):
        return "is text, not a .npy file; give it as a file whose name ends in .txt"
    return (
        "is not a .npy file: it has no header; if it is a raw dump, name it .bin and add --read-as and "
        "--input-shape; if it is an ONNX tensor, name it .pb"
    )


def _fields(text: str, name: str) -> dict[str, Any]:
    """NumPy's own parser refuses what other writers produce: a list as the shape, NUL padding, more keys."""
    text = re.sub(r"(?<=\d)L\b", "", text.strip(" \t\r\n\0"))  # Python 2 wrote sizes as 10L
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            fields = ast.literal_eval(text) if len(text) <= _MAX_FIELDS_TEXT else None
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError, OverflowError):
        fields = None
    if not (
        isinstance(fields, dict)
        and "descr" in fields
        and isinstance(fields.get("shape"), tuple | list)
        and fields.get("fortran_order") in (True, False)
    ):
        raise PoolError(f"{name} has a damaged header, {quote(text)}; it must give descr, fortran_order and shape")
    return fields


def _dtype(descr: object, name: str) -> DType:
    if isinstance(descr, list):
        raise PoolError(f"{name} has a structured dtype; save the one field to pool as a plain array")
    if descr in ("<f1", "|f1") or str(descr).startswith("float8"):
        raise dtypes.narrow_float(name)
    if isinstance(descr, str) and re.fullmatch(r"[<|]\?[1248]", descr):
        return untyped(int(descr[2]))
    if isinstance(descr, str) and re.fullmatch(r"[<>|=]?[A-Za-z?][a-z]*\d{0,4}(\[\w+\])?", descr, re.ASCII):
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                dtype = dtypes.OPAQUE if descr == "bfloat16" else np.dtype(descr)
        except (TypeError, ValueError):
            pass
        else:
            if dtype.kind not in "bf" and dtype != dtypes.OPAQUE:  # those can still be converted or reinterpreted
                dtypes.native(dtype, name)
            return dtype
    raise PoolError(f"{name} has the unknown dtype {quote(descr)}; save it as floats or integers")
