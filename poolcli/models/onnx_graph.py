"""Finds a model's pooling nodes, and the shape that reaches each."""

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import replace
from os import PathLike
from typing import Any, NamedTuple

from poolcli.casefiles.onnx_extra import MICROSOFT, onnx
from poolcli.core.dtypes import Shape
from poolcli.core.spelling import option, quote, spell_shape
from poolcli.errors import PoolError
from poolcli.models import hazards, onnx_model
from poolcli.models.onnx_model import graphs, subgraphs, text
from poolcli.models.onnx_nodes import CODE_INPUTS, KINDS, PoolNode, Sizes

_STANDARD = ("", "ai.onnx")
_DECLARED = "poolcli.declared"  # a domain that inference does not know, so it takes such a node's outputs as declared
# onnx cannot infer onnxruntime's own operators. These give the same shapes, from the inputs in this slice.
_STAND_INS = {
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), ("Add", slice(0, 4, 3))),
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax", "Gelu"), ("Identity", slice(1))),
    **{name: (name, slice(3)) for name in ("QuantizeLinear", "DequantizeLinear")},
    "QLinearConcat": ("Concat", slice(2, None, 3)),
    "FusedConv": ("Conv", slice(3)),
}


class _Found(NamedTuple):
    pool: PoolNode
    graph: onnx.GraphProto
    node: onnx.NodeProto
    output_sizes: Sizes | None


class Graph:
    def __init__(self, path: str | PathLike[str], shapes: Mapping[str, Shape]) -> None:
        self._path, self._model, self._shapes = path, onnx_model.load(path), shapes
        self._trails = onnx_model.Inliner(self._model).trails
        used = {text(node.domain) for graph in graphs(self._model.graph) for node in graph.node} | {_DECLARED}
        missing = used - {*_STANDARD, *(opset.domain for opset in self._model.opset_import)}
        self._model.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in sorted(missing))
        self._refuse_unknown_names()
        resized = [self._resize(value) for graph in graphs(self._model.graph) for value in graph.input]
        self._exported = [] if any(resized) else [found.pool for found in self._found(self._model.graph)]
        for graph in graphs(self._model.graph):
            self._prepare(graph, any(resized))

    def inputs(self) -> dict[str, Sizes | None]:
        constants = {tensor.name for tensor in self._model.graph.initializer}
        return {text(each.name): _sizes(each.type) for each in self._model.graph.input if each.name not in constants}

    def pools(self) -> list[PoolNode]:
        """onnx's inference does not know every pool, and miscounts the windows of some; each is put right in turn."""
        pools: list[PoolNode] = []
        editable = list(self._found(self._model.graph))
        while len(pools) < len(editable):
            for found in itertools.islice(self._found(self._inferred()), len(pools), None):
                pool, own = self._completed(found.pool, len(pools)), editable[len(pools)]
                pools.append(pool)
                sizes = None if set(own.node.output) & self._shapes.keys() else _output_sizes(pool)
                if sizes is not None and _fixed(sizes) != _fixed(found.output_sizes):
                    _declare(own.graph, own.node, 0, sizes, onnx.helper.np_dtype_to_tensor_dtype(pool.element))
                    break
        return pools

    def _completed(self, pool: PoolNode, number: int) -> PoolNode:
        """Where inference is stuck, the exporter's word counts."""
        if pool.input in self._shapes:
            return replace(pool, sizes=self._shapes[pool.input])
        if pool.shape is None and self._exported and self._exported[number].shape is not None:
            return self._exported[number]
        return pool

    def _refuse_unknown_names(self) -> None:
        known = {text(each.name) for graph in graphs(self._model.graph) for each in graph.input}
        known |= {text(name) for graph in graphs(self._model.graph) for node in graph.node for name in node.output}
        for name in sorted(self._shapes.keys() - known):
            inputs = ", ".join(map(quote, list(self.inputs())[:8]))
            raise PoolError(f"the model has no value {quote(name)}; give {option('shape')} one of its inputs: {inputs}")

    def _resize(self, value: onnx.ValueInfoProto) -> bool:
        """Gives an input the user's sizes. Whether that changes one which the model had fixed."""
        if (shape := self._shapes.get(text(value.name))) is None:
            return False
        sizes = _sizes(value.type) or shape
        if len(sizes) != len(shape):
            raise PoolError(f"{quote(value.name)} has {len(sizes)} axes, unlike {spell_shape(shape)}; give every size")
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(value.type.tensor_type.elem_type, shape))
        return any(isinstance(old, int) and old != new for old, new in zip(sizes, shape, strict=True))

    def _prepare(self, graph: onnx.GraphProto, resized: bool) -> None:
        """Forgets the shapes that inference can find again, since they may be stale, and declares the user's."""
        declared = {value.name: value.type for value in itertools.chain(graph.value_info, graph.output)}
        for node in graph.node:
            if node.domain == MICROSOFT and node.op_type in _STAND_INS:
                node.op_type, inputs = _STAND_INS[node.op_type]
                node.domain, node.input[:] = "", node.input[inputs]
            stale = resized or node.domain in _STANDARD
            for place, name in enumerate(node.output):
                old = declared.get(name, onnx.TypeProto())
                if name in self._shapes:
                    _declare(graph, node, place, self._shapes[name], old.tensor_type.elem_type)
                elif stale and old.HasField("tensor_type"):
                    old.tensor_type.ClearField("shape")

    def _inferred(self) -> onnx.GraphProto:
        try:
            return onnx.shape_inference.infer_shapes(self._model, data_prop=True).graph
        except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as error:
            raise PoolError(f"cannot infer the shapes in {self._path}: {quote(str(error))}; check the model") from None

    def _found(
        self, graph: onnx.GraphProto, outer: ChainMap[str, Any] | None = None, within: tuple[str, ...] = ()
    ) -> Iterator[_Found]:
        """The scope holds each name's type, or its tensor if it is a constant."""
        scope = ChainMap[str, Any]() if outer is None else outer.new_child()
        scope.update((each.name, each.type) for each in itertools.chain(graph.output, graph.value_info, graph.input))
        scope.update((tensor.name, tensor) for tensor in graph.initializer)
        for node in graph.node:
            name = text(node.name or next(iter(node.output), ""))
            if node.op_type == "Constant" and node.output:
                scope.update((node.output[0], each.t) for each in node.attribute if each.HasField("t"))
            if (
                node.op_type in KINDS
                and node.domain in (*_STANDARD, MICROSOFT, _DECLARED)
                and node.input
                and node.output
            ):
                pool = _read(node, scope, name, (*self._trails[int(node.doc_string)], *within))
                yield _Found(pool, graph, node, _sizes(_type(scope.get(node.output[0]))))
            for branch, inner in subgraphs(node):
                yield from self._found(inner, scope, (*within, f"{branch} of {text(node.op_type)} {name}"))


def _read(node: onnx.NodeProto, scope: Mapping[str, Any], name: str, within: tuple[str, ...]) -> PoolNode:
    attributes = {}
    for attribute in node.attribute:
        with contextlib.suppress(ValueError):  # an attribute without a value counts as left out
            value = onnx.helper.get_attribute_value(attribute)
            attributes[attribute.name] = text(value) if isinstance(value, bytes) else value
    codes: dict[str, Any] = {}
    if node.op_type.startswith("QLinear"):
        codes = {"zero_point": 0, "output_zero_point": 0}
        codes |= {key: _scalar(scope.get(each)) for key, each in zip(CODE_INPUTS, node.input[1:], strict=False) if each}
    given, dtype = _type(scope.get(node.input[0])), None
    with contextlib.suppress(KeyError):
        dtype = onnx.helper.tensor_dtype_to_np_dtype(given.tensor_type.elem_type).name
    return PoolNode(name, node.op_type, within, attributes, text(node.input[0]), _sizes(given), dtype, codes)


def _scalar(value: object) -> float | None:
    if isinstance(value, onnx.TensorProto) and value.data_location != onnx.TensorProto.EXTERNAL:
        with contextlib.suppress(ValueError, TypeError, KeyError):
            number: float = onnx.numpy_helper.to_array(value).item()
            return number
    return None


def _type(value: onnx.TypeProto | onnx.TensorProto | None) -> onnx.TypeProto:
    if isinstance(value, onnx.TensorProto):
        return onnx.helper.make_tensor_type_proto(value.data_type, list(value.dims))
    return onnx.TypeProto() if value is None else value


def _sizes(given: onnx.TypeProto) -> Sizes | None:
    if not given.tensor_type.HasField("shape"):
        return None
    return tuple(map(_size, given.tensor_type.shape.dim))


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    name = text(dim.dim_param)
    return name if name and not name.startswith("unk__") else None  # inference makes such names up


def _fixed(sizes: Sizes | None) -> list[int | None]:
    return [size if isinstance(size, int) else None for size in sizes or ()]


def _output_sizes(pool: PoolNode) -> Sizes | None:
    """As onnxruntime gives them, since that is what the next nodes most likely meet."""
    if pool.sizes is None or pool.shape is None:
        return None
    try:
        outs = hazards.onnxruntime_outputs(pool.op(), pool.shape, pool.element)
    except PoolError:
        return None
    return (pool.sizes[0], *outs, pool.sizes[-1]) if pool.channels_last else (*pool.sizes[:2], *outs)


def _declare(graph: onnx.GraphProto, node: onnx.NodeProto, place: int, sizes: Sizes, element: int) -> None:
    name = node.output[place]
    if node.op_type in KINDS:
        node.domain = _DECLARED
    values = [value for value in itertools.chain(graph.value_info, graph.output) if value.name == name]
    for value in values or [graph.value_info.add(name=name)]:
        value.type.CopyFrom(onnx.helper.make_tensor_type_proto(element or onnx.TensorProto.FLOAT, sizes))
