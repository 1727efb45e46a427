"""The benchmark's layers, and the same operations in PyTorch and onnxruntime."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from poolcli import Pool
from poolcli.request.resolve import resolve

SETTLE_SECONDS = 0.06  # for the previous contestant's threads to stop spinning


@dataclass(frozen=True)
class Layer:
    name: str
    shape: tuple
    options: dict

    def op(self, dialect="torch"):
        return Pool(**self.options, dialect=dialect)

    @property
    def plan(self):
        return resolve(self.op(), self.shape)


def read_layers(path=None, only=()):
    lines = Path(path or Path(__file__).with_name("workloads.jsonl")).read_text().splitlines()
    layers = [Layer(row["name"], tuple(row["shape"]), row["op"]) for row in map(json.loads, lines)]
    return [layer for layer in layers if not only or layer.name in only]


def torch_pool(op, x):
    """PyTorch's answer to `op`, in the layout of `x`."""
    return torch_pooling(op, tuple(x.shape))(x)


@cache
def torch_pooling(op, shape):
    """The same as a function that calls nothing but PyTorch."""
    plan = resolve(op, shape)
    dims, is_last = len(plan.axes), bool(plan.trailing)
    kernel, stride, padding, dilation = (
        [getattr(a, n) for a in plan.axes] for n in ("kernel", "stride", "lo", "dilation")
    )
    name = f"{op.kind}_pool{dims}d"
    if op.kernel is None and op.kind != "lp":
        name, arguments = f"adaptive_{name}", [[axis.out for axis in plan.axes]]
    elif op.kind == "max":
        arguments = [kernel, stride, padding, dilation, op.ceil_mode]
    elif op.kind == "avg":
        arguments = [kernel, stride, padding, op.ceil_mode, op.count_include_pad is not False]
        if dims > 1:  # avg_pool1d takes no divisor.
            arguments.append(op.divisor)
    else:
        arguments = [plan.power, kernel if dims > 1 else kernel[0], stride, op.ceil_mode]
    pool = getattr(functional, name)
    return lambda x: pool(x.movedim(-1, 1), *arguments).movedim(1, -1) if is_last else pool(x, *arguments)


def torch_backward(op, x, dy):
    """A function that runs PyTorch's backward alone, from what its forward saved."""
    x = x.detach().requires_grad_()
    y = torch_pool(op, x)
    return lambda: torch.autograd.grad(y, x, dy, retain_graph=True)[0]


def onnxruntime_forwards(layer, threads):
    """The layer at onnxruntime's basic and default optimisation levels; none if ONNX cannot express it."""
    import onnxruntime
    from onnx import TensorProto, helper

    op, plan = layer.op(), layer.plan
    if any(axis.adaptive for axis in plan.axes):
        return []
    if op.global_pool:
        kind, attributes = {"max": "GlobalMaxPool", "avg": "GlobalAveragePool"}[op.kind], {}
    else:
        kind = {"max": "MaxPool", "avg": "AveragePool"}[op.kind]
        attributes = {
            "kernel_shape": [axis.kernel for axis in plan.axes],
            "strides": [axis.stride for axis in plan.axes],
            "pads": [axis.lo for axis in plan.axes] * 2,
            "ceil_mode": int(op.ceil_mode),
        }
        if op.kind == "avg":
            attributes["count_include_pad"] = int(op.count_include_pad is not False)
        elif op.dilation != 1:
            attributes["dilations"] = [axis.dilation for axis in plan.axes]
    nodes = [helper.make_node(kind, ["x"], ["y"], **attributes)]
    if plan.trailing:
        order = np.arange(len(layer.shape))
        nodes = [
            helper.make_node("Transpose", ["x"], ["first"], perm=[0, order[-1], *order[1:-1]]),
            helper.make_node(kind, ["first"], ["pooled"], **attributes),
            helper.make_node("Transpose", ["pooled"], ["y"], perm=[0, *order[2:], 1]),
        ]
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)
        for name, shape in (("x", layer.shape), ("y", None))
    )
    model = helper.make_model(
        helper.make_graph(nodes, layer.name, [x], [y]), opset_imports=[helper.make_opsetid("", 19)], ir_version=9
    )
    forwards = []
    levels = onnxruntime.GraphOptimizationLevel
    for level in (levels.ORT_ENABLE_BASIC, levels.ORT_ENABLE_ALL):
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.graph_optimization_level, options.log_severity_level = (threads, level, 3)
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        forwards.append(lambda x, session=session: session.run(None, {"x": x})[0])
    return forwards
