"""Real runtimes as subjects. Each is a small class, and imports its package only when it is loaded."""

from poolcli.core import notation
from poolcli.core.spelling import quote
from poolcli.errors import PoolError
from poolcli.subjects.runtimes.litert import LiteRT
from poolcli.subjects.runtimes.onnx_readers import OnnxReference, OnnxRuntime, OpenCV, OpenVINO
from poolcli.subjects.runtimes.pytorch import PyTorch
from poolcli.subjects.runtimes.runtime import WITH_INDICES, Runtime

RUNTIMES: dict[str, type[Runtime]] = {
    runtime.name: runtime for runtime in (OnnxRuntime, OnnxReference, OpenVINO, OpenCV, LiteRT, PyTorch)
}


def named(spec: object) -> Runtime:
    """The runtime that NAME[:PROVIDER][+indices] names, if it is installed."""
    if not isinstance(spec, str):
        raise PoolError(f"a runtime is NAME or NAME:PROVIDER, as in 'openvino:CPU', not {quote(spec)}")
    name, _, provider = spec.removesuffix(WITH_INDICES).partition(":")
    runtime = RUNTIMES[notation.choice("runtime", name, RUNTIMES)](provider or None, spec.endswith(WITH_INDICES))
    if runtime.indices and runtime.model_format != "onnx":
        raise PoolError(f"{WITH_INDICES} is for the runtimes that read ONNX; give {runtime.name} without it")
    runtime.require_installed()
    return runtime


__all__ = ["RUNTIMES", "Runtime", "named"]
