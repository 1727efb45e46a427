"""Writes a changed ONNX model, so that the weights which it keeps in other files still load."""

import filecmp
import shutil
from collections.abc import Sequence
from pathlib import Path

from poolcli.casefiles import sealing
from poolcli.casefiles.onnx_extra import onnx
from poolcli.core.spelling import quote
from poolcli.errors import PoolError
from poolcli.models import onnx_file
from poolcli.models.model import Model
from poolcli.tensors import writing


def editable(model: Model) -> onnx.ModelProto:
    """With its weights, and with each node in the place that its pools name."""
    return onnx_file.flattened(onnx_file.parse(model.content, model.path))[0]


def pin_inputs(proto: onnx.ModelProto, model: Model) -> None:
    """Gives the inputs the user's shapes, which must hold no ranges."""
    for value in proto.graph.input:
        if value.name in model.shapes:
            sizes = [size for size in model.shapes[value.name] if isinstance(size, int)]
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, sizes))


def save(proto: onnx.ModelProto, source: Path, target: Path) -> None:
    """ONNX finds weights only below the model's own folder, so they are copied if `target` lies in another."""
    copies = []
    for name in onnx_file.weight_files(proto):
        if Path(name).is_absolute() or ".." in Path(name).parts:
            raise PoolError(f"{source} keeps weights outside its folder, in {quote(name)}; export it again")
        old, new = source.parent / name, target.parent / name
        if not old.is_file():
            raise PoolError(f"the weights of {source} are missing; put {name} beside it")
        if not new.exists():
            copies.append((old, new))
        elif not (old.samefile(new) or filecmp.cmp(old, new, shallow=False)):
            raise PoolError(f"{target} needs the weights {name}, but {new} is another file; choose another folder")
    for old, new in copies:
        with writing.naming_failures(new):
            new.parent.mkdir(parents=True, exist_ok=True)
        with writing.replacing(new) as copy, writing.naming_failures(new), open(old, "rb") as weights:
            shutil.copyfileobj(weights, copy)
    unsealed = [entry for entry in proto.metadata_props if entry.key != sealing.KEY]
    del proto.metadata_props[:]
    proto.metadata_props.extend(unsealed)
    writing.write_bytes(target, sealing.sealed_onnx(proto.SerializeToString()))


def with_outputs(model: Model, names: Sequence[str], folder: Path) -> Path:
    """Writes a copy whose outputs are these values. A runtime then need not run what follows them."""
    proto = editable(model)
    del proto.graph.output[:]
    del proto.graph.value_info[:]
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    pin_inputs(proto, model)
    folder.mkdir()
    save(proto, model.path, folder / model.path.name)
    return folder / model.path.name
