"""The `onnx` package, or how to get it."""

from poolcli.errors import PoolError

try:
    import onnx
    import onnx.inliner
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
except ImportError:
    raise PoolError("ONNX models need the onnx package; install it with `pip install onnx`") from None

MICROSOFT = "com.microsoft"  # the domain of onnxruntime's quantised operators

__all__ = ["MICROSOFT", "DecodeError", "onnx"]
