"""Small ONNX models, built where they are needed."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

FLOAT = TensorProto.FLOAT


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
