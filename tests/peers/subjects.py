"""Real frameworks as subjects that are right: PyTorch as a user would wrap it, and runtimes less their known faults."""

import math

from poolcli.subjects.runtimes import RUNTIMES

_ONNXRUNTIME, _LITERT = RUNTIMES["onnxruntime"](indices=True), RUNTIMES["litert"]("reference")


def torch_pool(x, case):
    from torch.nn import functional

    op = case.options
    kind, dims, ceil_mode = op["kind"], x.dim() - 2, op.get("ceil_mode", False)
    if "kernel" not in op:
        extra = {"return_indices": True} if kind == "max" else {}
        return getattr(functional, f"adaptive_{kind}_pool{dims}d")(x, op.get("output_size", 1), **extra)
    pool, window = getattr(functional, f"{kind}_pool{dims}d"), (op["kernel"], op["stride"], op["padding"])
    if kind == "max":
        return pool(x, *window, op["dilation"], ceil_mode, return_indices=True)
    if kind == "avg":
        return pool(x, *window, ceil_mode, op.get("count_include_pad", True), *[op.get("divisor")][: dims - 1])
    return pool(x, op.get("power", 2), op["kernel"] if dims > 1 else op["kernel"][0], op["stride"], ceil_mode)


def onnxruntime_pool(x, case):
    return _ONNXRUNTIME(x, case)


def qlinear_average_pool(x, case):
    is_short = any(kernel < stride for kernel, stride in zip(case.kernel, case.stride, strict=True))
    if isinstance(case.op.padding, str) and (case.ceil_mode or is_short):
        raise NotImplementedError("it is known to depart from the specification there")
    return _ONNXRUNTIME(x, case)


def litert_pool(x, case):
    if x.dtype == "int16" and math.prod(case.kernel) >= 2**16:
        raise NotImplementedError("its sum is known to wrap there")
    return _LITERT(x, case)
