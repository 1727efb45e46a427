"""Opens an ONNX file as one graph: no functions are left to call, and no two values share a name."""

import itertools
import math
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from poolcli.casefiles.onnx_extra import DecodeError, onnx
from poolcli.errors import PoolError

SMALL = 1024  # Shapes, axes and scales have at most this many elements. Weights have more.
STANDARD = ("", "ai.onnx")
_MAX_DEPTH, _MAX_INLINED = 64, 2**18


class Origin(NamedTuple):
    """A node's name in the file, and the subgraphs and functions around it, outermost first."""

    name: str
    within: tuple[str, ...]


def text(value: str | bytes) -> str:
    """Protobuf hands over a name that is no UTF-8 as bytes."""
    return value if isinstance(value, str) else value.decode(errors="backslashreplace")


def subgraphs(node: onnx.NodeProto) -> Iterator[tuple[str, onnx.GraphProto]]:
    for attribute in node.attribute:
        for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
            yield text(attribute.name), graph


def nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    """Each node is followed by those of its subgraphs. A node's place is its number in this order."""
    for node in graph.node:
        yield node
        for _, inner in subgraphs(node):
            yield from nodes(inner)


def graphs(graph: onnx.GraphProto) -> list[onnx.GraphProto]:
    return [graph, *(inner for node in nodes(graph) for _, inner in subgraphs(node))]


def tensors(model: onnx.ModelProto) -> Iterator[onnx.TensorProto]:
    for graph in graphs(model.graph):
        yield from graph.initializer
        for sparse in graph.sparse_initializer:
            yield from (sparse.values, sparse.indices)
    for node in nodes(model.graph):
        for attribute in node.attribute:
            yield from [attribute.t] if attribute.HasField("t") else attribute.tensors


def replace_nodes(model: onnx.ModelProto, replacements: Callable[[onnx.NodeProto], Iterable[onnx.NodeProto]]) -> None:
    # Inner graphs go first, since putting nodes into a graph copies them.
    for graph in reversed(graphs(model.graph)):
        replaced = [each for node in graph.node for each in replacements(node)]
        del graph.node[:]
        graph.node.extend(replaced)


def weight_files(model: onnx.ModelProto) -> list[str]:
    """The files that hold its external weights, relative to its own folder."""
    external = (each for each in tensors(model) if each.data_location == onnx.TensorProto.EXTERNAL)
    return sorted({text(entry.value) for each in external for entry in each.external_data if entry.key == "location"})


def opset_of(model: onnx.ModelProto) -> int:
    return next((opset.version for opset in model.opset_import if opset.domain in STANDARD), 1)


def parse(content: bytes, path: Path) -> onnx.ModelProto:
    """Parses this one file, so external weights are never opened."""
    try:
        model = onnx.load_model_from_string(content)
    except (DecodeError, ValueError):
        model = onnx.ModelProto()
    # The opsets follow the graph in the file, so one that was cut just there would still parse.
    if not (model.HasField("graph") and model.ir_version and (model.opset_import or model.ir_version < 3)):
        raise PoolError(f"{path} is not an ONNX model, or is cut short; give a .onnx or a .tflite file")
    return model


def drop_weights(model: onnx.ModelProto) -> None:
    for tensor in tensors(model):
        if math.prod(tensor.dims) > SMALL:
            for field in ("raw", "float", "double", "int32", "int64", "uint64", "string"):
                tensor.ClearField(f"{field}_data")


def flattened(model: onnx.ModelProto) -> tuple[onnx.ModelProto, list[Origin]]:
    """The model with each function's body in place of its calls, and where each of its `nodes` came from.

    One body can meet several shapes and attributes, so it is judged at each call. The inliner renames nodes, but keeps
    their order and their doc_string, which therefore holds a node's number for the while.
    """
    written = [node for body in (model.graph, *model.functions) for node in nodes(body)]
    documentation = [node.doc_string for node in written]
    for number, node in enumerate(written):
        node.doc_string = str(number)
    calls = _Calls(model)
    if model.functions:
        model = _inlined(model)
    origins = []
    for node in nodes(model.graph):
        waiting = calls.origins[node.doc_string]
        origins.append(waiting.popleft() if waiting else Origin(_name(node), ()))
        original = documentation[int(node.doc_string)] if node.doc_string.isdecimal() else ""
        node.ClearField("doc_string")
        if original:
            node.doc_string = text(original)
    _rename_apart(model.graph, {}, set())
    return model, origins


class _Calls:
    """Follows every call of a function, and notes the origins of each numbered node in the order of inlining."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._functions = {(each.domain, each.name, each.overload): each for each in model.functions}
        self._inlined = 0
        self.origins: defaultdict[str, deque[Origin]] = defaultdict(deque)
        self._follow(model.graph, ())

    def _follow(self, body: onnx.GraphProto | onnx.FunctionProto, within: tuple[str, ...]) -> None:
        for node in body.node:
            self.origins[node.doc_string].append(Origin(_name(node), within))
            for branch, inner in subgraphs(node):
                self._follow(inner, (*within, f"{branch} of {text(node.op_type)} {_name(node)}"))
            if (function := self._functions.get((node.domain, node.op_type, node.overload))) is None:
                continue
            self._inlined += len(function.node)
            if len(within) >= _MAX_DEPTH or self._inlined > _MAX_INLINED:
                raise PoolError(
                    "the model's functions call each other without end, or nearly; export it without functions"
                )
            # The inliner leaves out an attribute that has only a default.
            given = {attribute.name for attribute in node.attribute}
            node.attribute.extend(each for each in function.attribute_proto if each.name not in given)
            caller = f" called by {text(node.name)}" if node.name else ""
            self._follow(function, (*within, f"function {text(function.name)}{caller}"))


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    # The inliner skips a function of another opset, although ONNX allows that only where it means the same.
    versions = {opset.domain: opset.version for opset in model.opset_import}
    for opset in itertools.chain.from_iterable(function.opset_import for function in model.functions):
        if opset.domain not in versions:
            model.opset_import.append(opset)
        opset.version = versions.setdefault(opset.domain, opset.version)
    try:
        return onnx.inliner.inline_local_functions(model)
    except (onnx.checker.ValidationError, RuntimeError, ValueError) as error:
        raise PoolError(f"the model's functions do not fit their calls ({error}); export it without them") from None


def _name(node: onnx.NodeProto) -> str:
    return text(node.name or next(iter(node.output), ""))


def _rename_apart(graph: onnx.GraphProto, outer: Mapping[str, str], taken: set[str]) -> None:
    """Subgraphs may use the same names for different values. The later ones get a suffix."""
    own = {each.name for each in itertools.chain(graph.input, graph.initializer)}
    own |= {name for node in graph.node for name in node.output if name}
    renamed = {**outer, **{name: f"{text(name)}#{len(taken)}" for name in own & taken}}
    taken |= {renamed.get(name, name) for name in own}
    if renamed:
        for value in itertools.chain(graph.input, graph.output, graph.value_info, graph.initializer):
            value.name = renamed.get(value.name, value.name)
    for node in graph.node:
        if renamed:
            node.input[:] = [renamed.get(name, name) for name in node.input]
            node.output[:] = [renamed.get(name, name) for name in node.output]
        for _, inner in subgraphs(node):
            _rename_apart(inner, renamed, taken)
