"""LiteRT's own schema of .tflite files, or how to get it."""

from poolcli.errors import PoolError

try:
    import ai_edge_litert.schema_py_generated as schema  # type: ignore[import-untyped, import-not-found, unused-ignore]
    import flatbuffers  # type: ignore[import-untyped, import-not-found, unused-ignore]
except ImportError:
    raise PoolError(".tflite models need LiteRT's reader; install it with `pip install ai-edge-litert`") from None

IDENTIFIER = b"TFL3"
ACTIVATIONS = (None, "relu", "relu-1-1", "relu6")  # The schema numbers them in this order.

__all__ = ["ACTIVATIONS", "IDENTIFIER", "flatbuffers", "schema"]
