"""A translation as an ONNX model, from "x" to "y"."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from poolcli.casefiles.onnx_extra import MICROSOFT, onnx
from poolcli.core.dtypes import INDEX, DType
from poolcli.core.plan import Plan
from poolcli.translation.steps import (
    Call,
    Cast,
    Clamp,
    Crop,
    Fill,
    Multiply,
    Negate,
    Pad,
    Profile,
    Reshape,
    Step,
    Transpose,
)

_OPSET, _IR_VERSION = 22, 10  # the first in which ceil mode drops a last window that starts past the input
_STORED = 2**16  # longer profiles are built from their runs
_END = np.iinfo(INDEX).max


def model(plan: Plan, steps: Sequence[Step], heading: str) -> bytes:
    graph = _Graph(plan.element.dtype)
    reduce(graph.step, steps, "x")
    graph.nodes[-1].output[0] = "y"
    element = onnx.helper.np_dtype_to_tensor_dtype(plan.element.dtype)
    x, y = (
        onnx.helper.make_tensor_value_info(name, element, shape)
        for name, shape in (("x", plan.input_shape), ("y", plan.output_shape))
    )
    # onnxruntime has no GlobalLpPool in opset 22.
    opset = 21 if any(node.op_type == "GlobalLpPool" for node in graph.nodes) else _OPSET
    opsets = {"": opset} | {node.domain: 1 for node in graph.nodes if node.domain}
    made = onnx.helper.make_model(
        onnx.helper.make_graph(graph.nodes, "pool", [x], [y], graph.constants, heading),
        opset_imports=[onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()],
        ir_version=_IR_VERSION,
        producer_name="poolcli",
    )
    return bytes(made.SerializeToString())


class _Graph:
    """Each method adds to the graph, and gives the name of the value that it made."""

    def __init__(self, dtype: DType) -> None:
        self.dtype = dtype
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def step(self, x: str, step: Step) -> str:
        match step:
            case Call():
                return self._call(x, step)
            case Pad(sides, value):
                # Without the axes, onnxruntime folds zeros into a MaxPool's own padding, which never wins.
                pads, axes = self._indices(np.transpose(sides).ravel()), self._indices(range(len(sides)))
                return self._node("Pad", x, pads, self._constant(value), axes)
            case Crop(sides):
                starts, ends = [lo for lo, _ in sides], [-hi or _END for _, hi in sides]
                return self._node("Slice", x, self._indices(starts), self._indices(ends))
            case Negate(bitwise):
                return self._node("BitwiseNot" if bitwise else "Neg", x)
            case Multiply(factor, profiles):
                factors = [self._profile(profile, self.dtype) for profile in profiles]
                factors += [self._constant(factor)] if factor != 1 else []
                return reduce(lambda product, each: self._node("Mul", product, each), factors, x)
            case Fill():
                return self._fill(x, step)
            case Clamp((low, high)):
                return self._node("Clip", x, self._constant(low), self._constant(high))
            case Cast(element):
                self.dtype = element.dtype
                return self._node("Cast", x, to=onnx.helper.np_dtype_to_tensor_dtype(element.dtype))
            case Reshape(shape):
                return self._node("Reshape", x, self._indices(shape), allowzero=1)
            case Transpose(order):
                return self._node("Transpose", x, perm=order)
        raise TypeError(step)

    def _call(self, x: str, call: Call) -> str:
        own = call.native
        if not call.plan.requantises:
            return self._node(own.function, x, **own.arguments)
        attributes, inputs = dict(own.arguments), []
        for side in "xy":
            inputs.append(self._constant(attributes.pop(f"{side}_scale"), np.dtype(np.float32)))
            inputs.append(self._constant(attributes.pop(f"{side}_zero_point")))
        return self._node(own.function, x, *inputs, domain=MICROSOFT, **attributes)

    def _fill(self, x: str, fill: Fill) -> str:
        marks = [self._profile(profile, np.dtype(bool)) for profile in fill.profiles]
        chosen, value = reduce(lambda a, b: self._node("Or", a, b), marks), self._constant(fill.value)
        if fill.where:
            value = self._node("Max" if fill.where == "<" else "Min", x, value)
        return self._node("Where", chosen, value, x)

    def _profile(self, profile: Profile, dtype: DType) -> str:
        if profile.shape[0] <= max(_STORED, 2 * len(profile.counts)):
            return self._constant(profile.array(), dtype)
        runs = [
            self._node("Expand", self._constant(value, dtype), self._indices([count, *profile.shape[1:]]))
            for value, count in zip(profile.values, profile.counts, strict=True)
        ]
        return self._node("Concat", *runs, axis=0)

    def _node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"{op_type}_{len(self.nodes)}"
        self.nodes.append(onnx.helper.make_node(op_type, inputs, [name], name, **attributes))
        return name

    def _constant(self, value: Any, dtype: DType | None = None) -> str:
        name = f"constant_{len(self.constants)}"
        self.constants.append(
            onnx.numpy_helper.from_array(np.array(value, self.dtype if dtype is None else dtype), name)
        )
        return name

    def _indices(self, values: Any) -> str:
        return self._constant(values, INDEX)
