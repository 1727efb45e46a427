"""Other libraries' tensors as NumPy arrays, and back. None of those libraries is imported unless asked for."""

import importlib
import sys
from typing import Any

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, DType, Shape
from poolcli.core.spelling import option
from poolcli.errors import PoolError


def on_host(value: Any) -> Any:
    """What `numpy.asarray` takes, for a tensor that needs a gradient, is bfloat16 or quantised, or lies on a device."""
    if is_torch_tensor(value):
        torch = sys.modules["torch"]
        plain = value.int_repr() if value.is_quantized else value.detach()
        if plain.dtype == torch.bfloat16:
            return plain.view(torch.int16).numpy(force=True).view(dtypes.named("bfloat16"))
        return plain.numpy(force=True)
    is_on_device = hasattr(value, "get") and hasattr(value, "dtype") and not hasattr(value, "index")  # pyopencl, CuPy
    return value.get() if is_on_device else value


def is_torch_tensor(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def is_opencl_array(value: Any) -> bool:
    arrays = sys.modules.get("pyopencl.array")
    return arrays is not None and isinstance(value, arrays.Array)


def import_torch() -> Any:
    try:
        return importlib.import_module("torch")
    except ImportError as error:
        raise PoolError(f"{option('tensors', 'torch')} needs PyTorch ({error}); pip install torch") from None


def to_torch(array: Array, device: str | None) -> Any:
    """A copy."""
    dense = np.array(array, order="C")
    strides = tuple(stride // dense.itemsize for stride in dense.strides)
    return torch_view(torch_bytes(dense.reshape(-1).view(np.uint8), device), 0, dense.shape, strides, dense.dtype)


def torch_bytes(block: Array, device: str | None) -> Any:
    """On the CPU it shares the block's memory."""
    try:
        return import_torch().from_numpy(block).to(device or "cpu")
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise PoolError(f"PyTorch cannot use {option('tensor_device', device)}: {cause}; choose another") from None


def torch_view(memory: Any, start: int, shape: Shape, strides: Shape, dtype: DType) -> Any:
    """The tensor at byte `start` of `memory`, with strides in elements. Autograd takes it for a tensor of its own."""
    elements = memory.view(getattr(import_torch(), dtype.name))
    return elements.as_strided(shape, strides, start // dtype.itemsize).detach()
