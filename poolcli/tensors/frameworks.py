"""Other libraries' tensors as NumPy arrays, and back. None of those libraries is imported unless asked for."""

import importlib
import sys
from typing import Any

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array
from poolcli.core.spelling import option
from poolcli.errors import PoolError


def on_host(value: Any) -> Any:
    """What `numpy.asarray` takes, for a tensor that needs a gradient, is bfloat16 or quantised, or lies on a device."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        plain = value.int_repr() if value.is_quantized else value.detach()
        if plain.dtype == torch.bfloat16:
            return plain.view(torch.int16).numpy(force=True).view(dtypes.named("bfloat16"))
        return plain.numpy(force=True)
    is_on_device = hasattr(value, "get") and hasattr(value, "dtype") and not hasattr(value, "index")  # pyopencl, CuPy
    return value.get() if is_on_device else value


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
    torch, is_opaque = import_torch(), dtypes.is_opaque(array.dtype)
    tensor = torch.from_numpy(np.array(array.view(np.int16) if is_opaque else array))
    try:
        return (tensor.view(torch.bfloat16) if is_opaque else tensor).to(device or "cpu")
    except (RuntimeError, AssertionError) as error:
        cause = str(error).partition("\n")[0]
        raise PoolError(f"PyTorch cannot use {option('tensor_device', device)}: {cause}; choose another") from None
