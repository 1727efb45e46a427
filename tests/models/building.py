"""Small ONNX models, built where they are needed."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

FLOAT = TensorProto.FLOAT
HALVE = {"kernel_shape": [2, 2], "strides": [2, 2]}
OVERHANG = HALVE | {"ceil_mode": 1, "count_include_pad": 1}  # This has a hazard on odd sizes.


def pool(op_type="MaxPool", x="x", y="y", **attributes):
    return helper.make_node(op_type, [x], [y], **attributes)


def qdq(op_type, **attributes):
    """The nodes and the constants of a pool of int8 codes, with the scale 0.5 and the zero point 3."""
    nodes = [helper.make_node("DequantizeLinear", ["x", "s", "z"], ["a"]), pool(op_type, "a", "b", **attributes)]
    nodes.append(helper.make_node("QuantizeLinear", ["b", "s", "z"], ["y"]))
    return nodes, [constant("s", 0.5, np.float32), constant("z", 3, np.int8)]


def function(name, nodes, **more):
    opsets = [helper.make_opsetid("", 22), helper.make_opsetid("local", 1)]
    return helper.make_function("local", name, ["x"], ["y"], nodes, opsets, **more)


def causes(node):
    return [hazard.cause for hazard in node.hazards]


def value(name, shape=None, element=FLOAT):
    return helper.make_tensor_value_info(name, element, shape)


def constant(name, number, dtype):
    return numpy_helper.from_array(np.array(number, dtype), name)


def model(nodes, shape, element=FLOAT, constants=(), inputs=(), functions=(), opset=22):
    """From "x" to the last node's first output."""
    graph = helper.make_graph(
        nodes, "test", [value("x", shape, element), *inputs], [value(nodes[-1].output[0], None, element)], constants
    )
    domains = {"": opset, "com.microsoft": 1, "local": 1}
    opsets = [helper.make_opsetid(*each) for each in domains.items()]
    return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=10)


def saved(folder, made):
    (folder / "model.onnx").write_bytes(made.SerializeToString())
    return folder / "model.onnx"
