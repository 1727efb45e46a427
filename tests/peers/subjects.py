"""Real frameworks as subjects. Each function works from a case's options alone."""

import numpy as np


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


def onnx_attributes(op):
    if op.get("global_pool"):
        return {}
    attributes = {"kernel_shape": op["kernel"], "strides": op["stride"], "ceil_mode": int(op["ceil_mode"])}
    if "count_include_pad" in op:
        attributes["count_include_pad"] = int(op["count_include_pad"])
    if max(op["dilation"]) > 1:
        attributes["dilations"] = op["dilation"]
    if isinstance(op["padding"], str):
        return attributes | {"auto_pad": "SAME_UPPER"}
    return attributes | {"pads": np.array([np.broadcast_to(sides, 2) for sides in op["padding"]]).T.ravel().tolist()}


def run_onnx(node, x, constants=()):
    import onnxruntime
    from onnx import helper

    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    outputs = [helper.make_tensor_value_info(name, kind if name == "y" else 7, None) for name in node.output]
    graph = helper.make_graph([node], "pool", [helper.make_tensor_value_info("x", kind, x.shape)], outputs, constants)
    opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
    model, settings = helper.make_model(graph, opset_imports=opsets, ir_version=10), onnxruntime.SessionOptions()
    settings.log_severity_level, settings.intra_op_num_threads = 4, 1
    return tuple(onnxruntime.InferenceSession(model.SerializeToString(), settings).run(None, {"x": x}))


def onnxruntime_pool(x, case):
    from onnx import helper

    op = case.options
    if op.get("layout") == "channels-last":
        raise NotImplementedError
    name, attributes = {"max": "MaxPool", "avg": "AveragePool", "lp": "LpPool"}[op["kind"]], onnx_attributes(op)
    attributes |= {"p": int(op["power"])} if "power" in op else {}
    results = run_onnx(helper.make_node(name, ["x"], ["y", "indices"][: 1 + (name == "MaxPool")], **attributes), x)
    return results if len(results) == 2 else results[0]


def qlinear_average_pool(x, case):
    from onnx import helper, numpy_helper

    if case.op.padding == "same" and (case.ceil_mode or min(np.subtract(case.kernel, case.stride)) < 0):
        raise NotImplementedError  # onnxruntime's known departures from the specification
    values = {"xs": np.float32(case.scale), "xz": x.dtype.type(case.zero_point)}
    values |= {"ys": np.float32(case.output_scale), "yz": x.dtype.type(case.output_zero_point)}
    name = "QLinearGlobalAveragePool" if case.op.global_pool else "QLinearAveragePool"
    node = helper.make_node(name, ["x", *values], ["y"], domain="com.microsoft", **onnx_attributes(case.options))
    return run_onnx(node, x, [numpy_helper.from_array(np.array(value), key) for key, value in values.items()])[0]


def torch_quantised_pool(x, case):
    import torch

    return torch_pool(torch._make_per_tensor_quantized_tensor(x, case.scale, case.zero_point), case)


def litert_model(shape, dtype, case):
    import flatbuffers
    from ai_edge_litert import schema_py_generated as schema

    def tensor(sizes):
        made = schema.TensorT()
        made.shape, made.type = list(sizes), getattr(schema.TensorType, dtype.name.upper())
        if dtype.kind != "f":
            made.quantization = schema.QuantizationParametersT()
            made.quantization.scale, made.quantization.zeroPoint = [case.scale], [case.zero_point]
        return made

    options, operator, code = schema.Pool2DOptionsT(), schema.OperatorT(), schema.OperatorCodeT()
    (options.filterHeight, options.filterWidth), (options.strideH, options.strideW) = case.kernel, case.stride
    options.padding = schema.Padding.SAME if case.op.padding == "same" else schema.Padding.VALID
    options.fusedActivationFunction = [None, "relu", "relu-1-1", "relu6"].index(case.op.activation)
    operator.inputs, operator.outputs = [0], [1]
    operator.builtinOptionsType, operator.builtinOptions = schema.BuiltinOptions.Pool2DOptions, options
    builtin = schema.BuiltinOperator.MAX_POOL_2D if case.kind == "max" else schema.BuiltinOperator.AVERAGE_POOL_2D
    code.builtinCode = code.deprecatedBuiltinCode = builtin
    graph, model, builder = schema.SubGraphT(), schema.ModelT(), flatbuffers.Builder()
    graph.tensors, graph.operators = [tensor(shape), tensor(case.output_shape)], [operator]
    graph.inputs, graph.outputs = [0], [1]
    model.version, model.operatorCodes, model.subgraphs, model.buffers = 3, [code], [graph], [schema.BufferT()]
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def litert_pool(x, case):
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    if x.dtype == np.int16 and np.prod(case.kernel) >= 2**16:
        raise NotImplementedError  # its sum is known to wrap there
    model = litert_model(x.shape, x.dtype, case)
    interpreter = Interpreter(model_content=model, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, x)
    interpreter.invoke()
    return interpreter.get_tensor(1)
