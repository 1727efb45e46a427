"""Tensors in the files of other libraries, read by those libraries."""

import importlib
from typing import Any

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array
from poolcli.core.spelling import quote
from poolcli.errors import PoolError

_LISTED = 12  # names


def safetensor(path: str, member: str | None) -> Array:
    safetensors = _extra("safetensors", path)
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            member = _chosen(list(file.keys()), member, path)
            if file.get_slice(member).get_dtype() == "BF16":
                dtypes.named("bfloat16")  # teaches NumPy the name
            return np.asarray(file.get_tensor(member))
    except safetensors.SafetensorError as error:
        raise PoolError(f"{path} is damaged or no safetensors file ({error}); write or copy it again") from None
    except (TypeError, AttributeError):
        raise PoolError(f"{path}:{member} has a type that cannot be pooled; save it as float16 or wider") from None


def onnx_tensor(data: bytes, name: str) -> Array:
    onnx = _extra("onnx", name)
    no_tensor = f"{name} is no whole ONNX TensorProto; a .pb file must hold one tensor, not a model or a graph"
    try:
        tensor = onnx.load_tensor_from_string(data)
    except importlib.import_module("google.protobuf.message").DecodeError:
        raise PoolError(no_tensor) from None
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        raise PoolError(f"{name} keeps its values in another file; give that one as .bin, with --read-as")
    if min(tensor.dims, default=0) < 0:
        raise PoolError(no_tensor)
    try:
        return np.asarray(onnx.numpy_helper.to_array(tensor))
    except (TypeError, ValueError, KeyError):
        raise PoolError(no_tensor) from None


def _chosen(names: list[str], member: str | None, path: str) -> str:
    listed = ", ".join(names[:_LISTED]) + (f" and {len(names) - _LISTED} more" if len(names) > _LISTED else "")
    if not names:
        raise PoolError(f"{path} holds no tensors; check the step that wrote it")
    if member is None and len(names) > 1:
        raise PoolError(f"{path} holds several tensors: {listed}; name one as {path}:NAME")
    if member is not None and member not in names:
        raise PoolError(f"{path} has no tensor {quote(member)}; choose from {listed}")
    return names[0] if member is None else member


def _extra(package: str, name: str) -> Any:
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise PoolError(f"reading {name} needs {package} ({error}); pip install {package}") from None
