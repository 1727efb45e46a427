"""Opens an ONNX file as one graph that is cheap to infer: no weights, and no functions left to call."""

import itertools
import math
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path

from poolcli.casefiles.onnx_extra import DecodeError, onnx
from poolcli.errors import PoolError

_KEPT_ELEMENTS = 1024  # shapes, axes and scales are this small; weights are not
_MAX_DEPTH, _MAX_EXPANDED = 64, 2**18


def text(value: str | bytes) -> str:
    """Protobuf hands over a name that is no UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield text(attribute.name), graph


def graphs(graph: onnx.GraphProto) -> Iterator[onnx.GraphProto]:
    yield graph
    for node in graph.node:
        for _, inner in subgraphs(node):
            yield from graphs(inner)


def load(path: str | PathLike[str]) -> onnx.ModelProto:
    """Parses this one file, so external weights are never opened."""
    try:
        model = onnx.load_model_from_string(Path(path).read_bytes())
    except (OSError, ValueError) as error:
        raise PoolError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}; check the path") from None
    except DecodeError:
        model = onnx.ModelProto()
    if not (model.ir_version and model.HasField("graph")):
        raise PoolError(f"{path} is not an ONNX model, or is cut short; export the model to a .onnx file")
    for graph in graphs(model.graph):
        _drop_weights(graph)
    return model


def _drop_weights(graph: onnx.GraphProto) -> None:
    constants = (attribute.t for node in graph.node for attribute in node.attribute if attribute.HasField("t"))
    for tensor in itertools.chain(graph.initializer, constants):
        if math.prod(tensor.dims) > _KEPT_ELEMENTS:
            for field, _ in tensor.ListFields():
                if field.name.endswith("_data"):
                    tensor.ClearField(field.name)


class Inliner:
    """Puts each function's body in place of its calls, since one body can meet several shapes and attributes.

    onnx's own inliner renames the nodes and forgets where they came from. Here `doc_string` holds the place in
    `trails` of the calls around a node.
    """

    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._expanded = 0
        self.trails: list[tuple[str, ...]] = [()]
        self._inline(model.graph, 0)
        imported = {opset.domain for opset in model.opset_import}
        for opset in itertools.chain.from_iterable(function.opset_import for function in model.functions):
            if opset.domain not in imported:
                imported.add(opset.domain)
                model.opset_import.append(opset)
        del model.functions[:]

    def _inline(self, graph: onnx.GraphProto, trail: int) -> None:
        nodes = [each for node in graph.node for each in self._expand(node, trail)]
        del graph.node[:]
        graph.node.extend(nodes)

    def _expand(self, node: onnx.NodeProto, trail: int) -> Iterator[onnx.NodeProto]:
        function = self._functions.get((node.domain, node.op_type, node.overload))
        if function is None:
            node.doc_string = str(trail)
            for _, graph in subgraphs(node):
                self._inline(graph, trail)
            yield node
            return
        self._expanded += len(function.node)
        if len(self.trails[trail]) >= _MAX_DEPTH or self._expanded > _MAX_EXPANDED:
            raise PoolError("the model's functions call each other without end, or nearly; export it without functions")
        caller = f" called by {text(node.name)}" * bool(node.name)
        self.trails.append((*self.trails[trail], f"function {text(function.name)}{caller}"))
        inner = len(self.trails) - 1
        names = dict.fromkeys(["", *function.input], "") | dict(zip(function.input, node.input, strict=False))
        names |= {own: given for own, given in zip(function.output, node.output, strict=False) if given}
        body = onnx.GraphProto(node=function.node)
        _bind(body, names, f"#{inner}", {each.name: each for each in (*function.attribute_proto, *node.attribute)})
        for each in body.node:
            yield from self._expand(each, inner)


def _bind(
    body: onnx.GraphProto, names: Mapping[str, str], suffix: str, attributes: Mapping[str, onnx.AttributeProto]
) -> None:
    """Gives a function's body the caller's values and attributes, and its own values new names."""

    def renamed(name: str) -> str:
        return names.get(name, text(name) + suffix)

    for graph in list(graphs(body)):
        for value in itertools.chain(graph.input, graph.output, graph.value_info, graph.initializer):
            value.name = renamed(value.name)
        for node in graph.node:
            node.input[:], node.output[:] = map(renamed, list(node.input)), map(renamed, list(node.output))
            for attribute in [each for each in node.attribute if each.ref_attr_name]:
                if (given := attributes.get(attribute.ref_attr_name)) is None:
                    node.attribute.remove(attribute)
                else:
                    name = attribute.name
                    attribute.CopyFrom(given)
                    attribute.name = name
