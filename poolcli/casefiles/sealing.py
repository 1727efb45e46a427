"""A checksum at the end of a file that poolcli writes, by which it later knows that nobody has edited the file."""

import hashlib
from pathlib import Path

KEY = "poolcli.sha256"
_DIGITS = 64
# Protobuf merges what is appended, so these bytes add one entry to an ONNX model's metadata_props, which is field 14.
_ONNX_ENTRY = bytes([14 << 3 | 2, len(KEY) + _DIGITS + 4, 1 << 3 | 2, len(KEY), *KEY.encode(), 2 << 3 | 2, _DIGITS])
_COMMENT = f"\n\n# {KEY}: ".encode()


def sealed_python(source: str) -> bytes:
    return _sealed(source.encode() + _COMMENT) + b"\n"


def sealed_onnx(model: bytes) -> bytes:
    return _sealed(model + _ONNX_ENTRY)


def is_sealed(path: Path) -> bool:
    content = path.read_bytes().removesuffix(b"\n")
    return content == _sealed(content[:-_DIGITS])


def _sealed(content: bytes) -> bytes:
    return content + hashlib.sha256(content).hexdigest().encode()
