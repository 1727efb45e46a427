"""Puts nodes that onnx's shape inference gets right in place of those that it does not know, or miscounts.

The next nodes most likely meet the shape that onnxruntime gives. For every pool there is a MaxPool in floor mode with
that shape at every size: kernel 3 and stride 2 in ceil mode, for example, count as floor mode does with pads of 0:1. So
one pass of inference serves a model, however many pools it has.
"""

from collections.abc import Iterator

from poolcli.casefiles.onnx_extra import MICROSOFT, onnx
from poolcli.core.plan import Axis
from poolcli.core.window_counts import SAME_PADDINGS, side_for_floor_mode
from poolcli.errors import PoolError
from poolcli.models.onnx_nodes import kind_of, op_of
from poolcli.pool import Pool
from poolcli.request.resolve import sliding_axes

# Inference does not know this domain, so it takes the outputs of such a node as they are declared.
UNKNOWN_DOMAIN = "poolcli.unknown"
# For each of onnxruntime's own operators, a standard one with the same shape, and the inputs that it takes.
_STANDARD_TWINS = {
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), ("Add", slice(0, 4, 3))),
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "Gelu"), ("Identity", slice(1))),
    **{name: (name, slice(3)) for name in ("QuantizeLinear", "DequantizeLinear")},
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "FusedConv": ("Conv", slice(3)),
}


def stand_ins(node: onnx.NodeProto) -> Iterator[onnx.NodeProto]:
    if node.domain == MICROSOFT and node.op_type in _STANDARD_TWINS:
        node.op_type, inputs = _STANDARD_TWINS[node.op_type]
        node.domain, node.input[:] = "", node.input[inputs]
    if (kind := kind_of(node)) is None:
        yield node
        return
    try:
        op = op_of(node, kind)
    except PoolError:
        node.domain = UNKNOWN_DOMAIN
        yield node
        return
    if op.layout is None:
        yield _max_pool(op, node.input[0], list(node.output))
        return
    # A global pool does not tell its rank. With another one than 4, inference finds no shape.
    pooled = range(2, 2 + (len(sliding_axes(op)) if op.kernel else 2))
    x, y = (f"{node.output[0]}#{side}" for side in "xy")
    yield onnx.helper.make_node("Transpose", node.input[:1], [x], perm=[0, pooled[-1], *(axis - 1 for axis in pooled)])
    yield _max_pool(op, x, [y])
    yield onnx.helper.make_node("Transpose", [y], node.output[:1], perm=[0, *pooled, 1])


def _max_pool(op: Pool, x: str, outputs: list[str]) -> onnx.NodeProto:
    if op.kernel is None:
        return onnx.helper.make_node("GlobalMaxPool", [x], outputs[:1])
    axes = [_in_floor_mode(op, axis) for axis in sliding_axes(op)]
    kernels, strides = [axis.kernel for axis in axes], [axis.stride for axis in axes]
    pads = [axis.lo for axis in axes] + [axis.hi for axis in axes]
    return onnx.helper.make_node("MaxPool", [x], outputs, kernel_shape=kernels, strides=strides, pads=pads)


def _in_floor_mode(op: Pool, axis: Axis) -> Axis:
    """An undilated axis that has as many windows as onnxruntime gives this one. It rounds up even under auto_pad."""
    if op.padding in SAME_PADDINGS:
        # It pads for the plain kernel, so it loses the windows that the dilation's extra span would need.
        extra = axis.span - axis.kernel
        lost = extra // axis.stride if op.ceil_mode else -(-extra // axis.stride)
        return Axis(0, 0, 1 + lost * axis.stride, axis.stride)
    return Axis(0, 0, axis.span, axis.stride, lo=axis.lo, hi=side_for_floor_mode(axis) if op.ceil_mode else axis.hi)
