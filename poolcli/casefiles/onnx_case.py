"""A pool as an ONNX node, and a case as a model of that one node."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from poolcli.casefiles.onnx_extra import MICROSOFT, onnx
from poolcli.casefiles.unwritable import Unwritable, require_writable
from poolcli.core.dtypes import INDEX, DType
from poolcli.core.plan import Plan
from poolcli.dialects import conditions
from poolcli.dialects.calls import Parameters
from poolcli.dialects.onnx import ONNX
from poolcli.pool import Pool, edited

# Opset 22 is the first in which ceil mode drops a last window that starts past the input.
OPSET, _IR_VERSION = 22, 10
_DEFAULTS = {"strides": 1, "pads": 0, "count_include_pad": 0, "p": 2}


def model_of(op: Pool, plan: Plan, indices: bool = False) -> onnx.ModelProto:
    """A model from "x" to "y", and to "indices" if asked. Attributes that have their default value are left out."""
    # ONNX itself takes pads as large as the kernel, which only onnxruntime refuses.
    limits = [limit for limit in ONNX.all_limits if limit is not conditions.SMALL_PADDING]
    require_writable("ONNX", limits, op, plan)
    if plan.trailing and not plan.requantises:
        raise Unwritable("an ONNX pool is channels-first; transpose the input")
    if op.kind == "avg" and op.count_include_pad is None:
        op = edited(op, count_include_pad=plan.rules.divisor != "real")
    node, constants = pool_node(op, plan, "x", "y")
    said = [each for each in node.attribute if not _is_default(each)]
    del node.attribute[:]
    node.attribute.extend(said)
    # The sizes of the results are left open, so that a runtime works them out itself.
    sizes = [None] * len(plan.output_shape)
    outputs = [value("y", plan.element.dtype, sizes)]
    if indices:
        node.output.append("indices")
        outputs.append(value("indices", INDEX, sizes))
        if plan.rules.index == "column":
            node.attribute.append(onnx.helper.make_attribute("storage_order", 1))
    return model([node], constants, value("x", plan.element.dtype, plan.input_shape), outputs)


def pool_node(op: Pool, plan: Plan, x: str, y: str) -> tuple[onnx.NodeProto, list[onnx.TensorProto]]:
    """The node from the value `x` to the value `y`, and the scales and zero points that it reads."""
    call = ONNX.call(Parameters(op, plan))
    attributes, constants = dict(call.arguments), []
    if plan.requantises:
        for name in ("x_scale", "x_zero_point", "y_scale", "y_zero_point"):
            number = np.array(attributes.pop(name), np.float32 if name.endswith("scale") else plan.element.dtype)
            constants.append(onnx.numpy_helper.from_array(number, f"{y}_{name}"))
        attributes["domain"] = MICROSOFT
        if plan.trailing:
            attributes["channels_last"] = 1
    inputs = [x, *(constant.name for constant in constants)]
    return onnx.helper.make_node(call.function, inputs, [y], y, **attributes), constants


def value(name: str, dtype: DType, sizes: Sequence[int | None]) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(dtype), sizes)


def model(
    nodes: Sequence[onnx.NodeProto],
    constants: Sequence[onnx.TensorProto],
    x: onnx.ValueInfoProto,
    outputs: Sequence[onnx.ValueInfoProto],
    about: str | None = None,
) -> onnx.ModelProto:
    # onnxruntime has no GlobalLpPool in opset 22.
    opsets = {"": 21 if any(node.op_type == "GlobalLpPool" for node in nodes) else OPSET}
    opsets |= {node.domain: 1 for node in nodes if node.domain}
    return onnx.helper.make_model(
        onnx.helper.make_graph(nodes, "pool", [x], outputs, constants, about),
        opset_imports=[onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()],
        ir_version=_IR_VERSION,
        producer_name="poolcli",
    )


def _is_default(attribute: onnx.AttributeProto) -> bool:
    given: Any = onnx.helper.get_attribute_value(attribute)
    return attribute.name in _DEFAULTS and set(np.ravel(given)) == {_DEFAULTS[attribute.name]}
