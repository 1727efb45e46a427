"""Opens a model, in whichever format and form it is given."""

import sys
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from poolcli.core.spelling import option
from poolcli.errors import PoolError
from poolcli.models.model import GivenShape, Model, read_bytes

_SAVE_PROGRAM = "save torch.export.export(model, inputs) as a .pt2 file with torch.export.save"
_FROM_TORCH = f"{_SAVE_PROGRAM}, or export it to ONNX"
_FROM_KERAS = 'export it with model.export("model.onnx", format="onnx"), or convert it to a .tflite file'
_TO_EXPORT = {**dict.fromkeys((".pt", ".pth", ".ckpt"), _FROM_TORCH), **dict.fromkeys((".keras", ".h5"), _FROM_KERAS)}


def opened_model(model: object, shapes: Mapping[str, GivenShape], scratch: Path) -> Model:
    """Runtimes read files, so a ModelProto is first written into the folder `scratch`."""
    if _is_instance(model, "onnx", "ModelProto"):
        from poolcli.models import onnx_saving

        model = onnx_saving.written(model, scratch / "model.onnx")
    if _is_instance(model, "torch.export", "ExportedProgram"):
        from poolcli.models.torch_program import TorchProgram

        return TorchProgram(Path("the program"), model, shapes)
    if not isinstance(model, str | PathLike):
        kinds = "the path of a .onnx, .tflite or .pt2 file, an onnx.ModelProto or a torch.export.ExportedProgram"
        raise PoolError(f"the model must be {kinds}, not {type(model).__name__}; export it first")
    path = Path(model)
    suffix = path.suffix.lower()
    if suffix in _TO_EXPORT:
        raise PoolError(f"{path} is a framework's own file, which poolcli does not open; {_TO_EXPORT[suffix]}")
    if suffix == ".pt2":
        from poolcli.models.torch_program import TorchProgram, loaded

        return TorchProgram(path, loaded(path), shapes)
    if suffix in (".tflite", ".lite"):
        from poolcli.models.tflite_pools import TfliteModel

        return TfliteModel(path, read_bytes(path), shapes)
    from poolcli.models.onnx_pools import OnnxModel

    return OnnxModel(path, read_bytes(path), shapes)


def opened_source(source: object, scratch: Path) -> Model:
    program = opened_model(source, {}, scratch)
    if program.format != "torch":
        raise PoolError(f"{option('source')} takes a PyTorch program; {_SAVE_PROGRAM}")
    return program


def _is_instance(value: object, module: str, name: str) -> bool:
    """An object of a package that was never imported cannot exist."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))
