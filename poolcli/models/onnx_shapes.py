"""The shape and type of every value in an ONNX model.

onnx's own inference runs once, and gives what holds at every size. It does no arithmetic on shapes, so it stops at
a Pad whose amounts are computed, as PyTorch exports them. A walk from node to node then goes on from there for one
choice of sizes, and works out the small tensors that shapes are made from. The walk remembers each node's answers, so
that a range of sizes costs little more than its distinct shapes.

A size that the user leaves open is walked at two far-apart values. What comes out the same in both, such as the
height of an image whose batch is dynamic, is known.
"""

import contextlib
import itertools
import math
import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from poolcli.casefiles.onnx_extra import onnx
from poolcli.core.dtypes import Array, Shape
from poolcli.core.spelling import quote
from poolcli.errors import PoolError
from poolcli.models.model import GivenShape, Sizes, is_fixed
from poolcli.models.onnx_file import SMALL, STANDARD, graphs, nodes, opset_of, replace_nodes, subgraphs, text
from poolcli.models.onnx_stand_ins import UNKNOWN_DOMAIN, stand_ins

# Their difference is a prime, so no likely stride pads them alike. A power of two suits models that halve their sizes.
_PROBES = (1, 8192)
_ARITHMETIC = frozenset(
    {
        *("Constant", "ConstantOfShape", "Identity", "Cast", "CastLike", "Range", "Expand", "Tile", "Pad"),
        *("Gather", "Slice", "Split", "Concat", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
        *("Add", "Sub", "Mul", "Div", "Mod", "Neg", "Abs", "Floor", "Ceil", "Round", "Max", "Min", "Clip", "Relu"),
        *("Equal", "Less", "Greater", "Not", "And", "Or", "Xor", "Where", "ReduceProd", "Size"),
    }
)
_INFERENCE_ERRORS = (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError)


class Value(NamedTuple):
    """What is known of a tensor. `element` is 0 if its type is not, and `content` is a small constant's TensorProto."""

    element: int = 0
    sizes: Sizes | None = None
    content: bytes | None = None

    @classmethod
    def of_type(cls, given: onnx.TypeProto) -> "Value":
        tensor = given.tensor_type
        return cls(tensor.elem_type, tuple(map(_size, tensor.shape.dim)) if tensor.HasField("shape") else None)

    @classmethod
    def of_tensor(cls, tensor: onnx.TensorProto) -> "Value":
        """External data is never read."""
        if math.prod(tensor.dims) <= SMALL and tensor.data_location != onnx.TensorProto.EXTERNAL:
            with contextlib.suppress(ValueError, TypeError, KeyError):
                return cls.of_array(onnx.numpy_helper.to_array(tensor))
        return cls(tensor.data_type, tuple(tensor.dims))

    @classmethod
    def of_array(cls, array: Array) -> "Value":
        tensor = onnx.numpy_helper.from_array(array)
        return cls(tensor.data_type, array.shape, tensor.SerializeToString())

    @property
    def array(self) -> Array | None:
        return None if self.content is None else onnx.numpy_helper.to_array(onnx.TensorProto.FromString(self.content))

    @property
    def dtype(self) -> str | None:
        try:
            return str(onnx.helper.tensor_dtype_to_np_dtype(self.element).name)
        except KeyError:
            return None

    def completed(self, other: "Value") -> "Value":
        """With what only the other knows."""
        sizes = other.sizes if self.sizes is None else self.sizes
        if self.sizes is not None and other.sizes is not None and len(self.sizes) == len(other.sizes):
            pairs = zip(self.sizes, other.sizes, strict=True)
            sizes = tuple(own if isinstance(own, int) or not isinstance(more, int) else more for own, more in pairs)
        return Value(self.element or other.element, sizes, self.content or other.content)

    def shared_with(self, other: "Value") -> "Value":
        """Only what the other has too."""
        sizes = None
        if self.sizes is not None and other.sizes is not None and len(self.sizes) == len(other.sizes):
            sizes = tuple(own if own == more else None for own, more in zip(self.sizes, other.sizes, strict=True))
        return Value(self.element, sizes, self.content if self.content == other.content else None)


_UNKNOWN = Value()


class Shapes:
    """`model` is flattened, and is left as it is."""

    def __init__(self, model: onnx.ModelProto, given: Mapping[str, GivenShape]) -> None:
        self._given, self._opset = given, opset_of(model)
        self._model = onnx.ModelProto()
        self._model.CopyFrom(model)
        declared = _declared(model.graph)
        resized = any(_contradicts(declared.get(name, _UNKNOWN).sizes, shape) for name, shape in given.items())
        self._exported = {} if resized else declared
        replace_nodes(self._model, stand_ins)
        self._prepare(resized)
        try:
            inferred = onnx.shape_inference.infer_shapes(self._model, data_prop=True)
        except _INFERENCE_ERRORS as error:
            raise PoolError(f"cannot infer the model's shapes: {quote(str(error))}; check the model") from None
        self._always = _declared(inferred.graph) | _constants(model.graph)
        for name, shape in given.items():
            self._always[name] = Value(self._always.get(name, _UNKNOWN).element, _without_ranges(shape))
        self._answers: dict[tuple[object, ...], list[Value]] = {}

    def known(self, name: str) -> Value:
        """What holds for all the sizes that the user allows."""
        value = self._always.get(name, _UNKNOWN)
        if value.content is not None or (is_fixed(value.sizes) and math.prod(_numbers(value.sizes)) > SMALL):
            return value
        small, large = (walk.get(name, _UNKNOWN) for walk in self._probed)
        value = value.completed(small.shared_with(large))
        # Where inference is stuck at every size, the exporter's word counts.
        return value if is_fixed(large.sizes) else value.completed(self._exported.get(name, _UNKNOWN))

    def at(self, shapes: Mapping[str, Shape]) -> dict[str, Value]:
        """Every value, for one choice of sizes."""
        values = dict(self._always)
        for name, shape in shapes.items():
            values[name] = Value(values[name].element, shape)
        self._walk(self._steps, values)
        return values

    @cached_property
    def _probed(self) -> list[dict[str, Value]]:
        names = dict.fromkeys([*(text(each.name) for each in self._model.graph.input), *self._given])
        open_sizes = {name: sizes for name in names if (sizes := self._always[name].sizes) and not is_fixed(sizes)}
        if not open_sizes:
            values = self.at({})
            return [values, values]
        return [self.at({name: _numbers(sizes, probe) for name, sizes in open_sizes.items()}) for probe in _PROBES]

    def _prepare(self, resized: bool) -> None:
        """Forgets the shapes that inference can find again, since they may be stale, and declares the user's."""
        imported = {*STANDARD, *(opset.domain for opset in self._model.opset_import)}
        used = {UNKNOWN_DOMAIN, *(text(node.domain) for node in nodes(self._model.graph))}
        self._model.opset_import.extend(onnx.helper.make_opsetid(domain, 1) for domain in sorted(used - imported))
        for graph in graphs(self._model.graph):
            declared = {each.name: each.type for each in itertools.chain(graph.value_info, graph.output, graph.input)}
            for node in graph.node:
                for name in node.output:
                    if name in self._given and name not in declared:
                        declared[name] = graph.value_info.add(name=name).type
                stale = resized or node.domain in STANDARD
                for name in node.output if stale else ():
                    if name in declared and declared[name].HasField("tensor_type"):
                        declared[name].tensor_type.ClearField("shape")
            for name in self._given.keys() & declared.keys():
                element = declared[name].tensor_type.elem_type or onnx.TensorProto.FLOAT
                declared[name].CopyFrom(onnx.helper.make_tensor_type_proto(element, _without_ranges(self._given[name])))

    @cached_property
    def _steps(self) -> "list[_Visit]":
        return self._visits(self._model.graph)

    def _visits(self, graph: onnx.GraphProto) -> "list[_Visit]":
        """The nodes about which a walk can learn something."""
        visits = []
        for node in graph.node:
            outputs = [self._always.get(text(name), _UNKNOWN) for name in node.output]
            computes = node.op_type == "Shape" or node.op_type in _ARITHMETIC
            inner = [(self._visits(each), [text(y.name) for y in each.output]) for _, each in subgraphs(node)]
            if inner or not all(each.content or (is_fixed(each.sizes) and not computes) for each in outputs):
                attributes = () if inner else tuple(each.SerializeToString() for each in node.attribute)
                signature = (node.domain, node.op_type, attributes, len(node.output))
                visits.append(_Visit(node, signature, [*map(text, node.input)], [*map(text, node.output)], inner))
        return visits

    def _walk(self, visits: "list[_Visit]", values: dict[str, Value]) -> None:
        for visit in visits:
            inputs = tuple(values.get(name, _UNKNOWN) if name else None for name in visit.inputs)
            if visit.subgraphs:
                outputs = self._through_subgraphs(visit, values)
            elif (visit.signature, inputs) in self._answers:
                outputs = self._answers[visit.signature, inputs]
            else:
                outputs = self._answers[visit.signature, inputs] = self._outputs(visit.node, inputs)
            for name, value in zip(visit.outputs, outputs, strict=False):
                values[name] = values.get(name, _UNKNOWN).completed(value)

    def _through_subgraphs(self, visit: "_Visit", values: dict[str, Value]) -> list[Value]:
        """Only an If's outputs follow from its subgraphs. A loop may change a shape on each turn."""
        for visits, _ in visit.subgraphs:
            self._walk(visits, values)
        if visit.node.op_type != "If" or len(visit.subgraphs) != 2 or not visit.inputs:
            return []
        names = [name for name, _ in subgraphs(visit.node)]
        results = [[values.get(name, _UNKNOWN) for name in outputs] for _, outputs in visit.subgraphs]
        condition = values.get(visit.inputs[0], _UNKNOWN).array
        if condition is not None and (taken := "then_branch" if condition.all() else "else_branch") in names:
            return results[names.index(taken)]
        return [one.shared_with(other) for one, other in zip(*results, strict=False)]

    def _outputs(self, node: onnx.NodeProto, inputs: tuple[Value | None, ...]) -> list[Value]:
        given = {name: value for name, value in zip(node.input, inputs, strict=True) if value is not None}
        if node.domain not in STANDARD or not all(value.element for value in given.values()):
            return []
        if node.op_type == "Shape":
            return _shape_of(node, inputs[0] or _UNKNOWN) if inputs else []
        if node.op_type == "Identity":
            return list(given.values())
        try:
            outputs = self._inferred(node, given)
        except (*_INFERENCE_ERRORS, onnx.defs.SchemaError, TypeError):
            return []
        is_small = all(is_fixed(each.sizes) and math.prod(_numbers(each.sizes)) <= SMALL for each in outputs)
        if node.op_type in _ARITHMETIC and is_small and all(value.content for value in given.values()):
            return self._computed(node, given) or outputs
        return outputs

    def _inferred(self, node: onnx.NodeProto, given: Mapping[str, Value]) -> list[Value]:
        types = {name: onnx.helper.make_tensor_type_proto(each.element, each.sizes) for name, each in given.items()}
        data = {name: onnx.TensorProto.FromString(each.content) for name, each in given.items() if each.content}
        schema, opsets = onnx.defs.get_schema(node.op_type, self._opset), [onnx.helper.make_opsetid("", self._opset)]
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
        return [Value.of_type(found[name]) if name in found else _UNKNOWN for name in node.output]

    def _computed(self, node: onnx.NodeProto, given: Mapping[str, Value]) -> list[Value] | None:
        from onnx.reference import ReferenceEvaluator

        inputs, outputs = ([onnx.ValueInfoProto(name=name) for name in names] for names in (given, node.output))
        graph = onnx.helper.make_graph([node], "arithmetic", inputs, outputs)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                evaluator = ReferenceEvaluator(graph, opsets={"": self._opset})
                results: Any = evaluator.run(None, {name: value.array for name, value in given.items()})
                return [Value.of_array(np.asarray(each)) for each in results]
        except Exception:  # Its operators raise errors of every type at a size that the model does not take.
            return None


class _Visit(NamedTuple):
    """Nodes with one `signature` give the same outputs for the same inputs."""

    node: onnx.NodeProto
    signature: tuple[object, ...]
    inputs: list[str]
    outputs: list[str]
    subgraphs: "list[tuple[list[_Visit], list[str]]]"


def _declared(graph: onnx.GraphProto) -> dict[str, Value]:
    values: dict[str, Value] = {}
    for each in graphs(graph):
        for value in itertools.chain(each.input, each.value_info, each.output):
            values[text(value.name)] = values.get(text(value.name), _UNKNOWN).completed(Value.of_type(value.type))
    return values


def _constants(graph: onnx.GraphProto) -> dict[str, Value]:
    found = {text(tensor.name): Value.of_tensor(tensor) for each in graphs(graph) for tensor in each.initializer}
    for node in nodes(graph):
        if node.op_type == "Constant" and node.output:
            found |= {text(node.output[0]): Value.of_tensor(each.t) for each in node.attribute if each.HasField("t")}
    return found


def _shape_of(node: onnx.NodeProto, tensor: Value) -> list[Value]:
    ends = {each.name: each.i for each in node.attribute}
    sizes = None if tensor.sizes is None else tensor.sizes[ends.get("start") : ends.get("end")]
    return [Value.of_array(np.array(sizes, np.int64))] if is_fixed(sizes) else []


def _size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    if dim.HasField("dim_value") and dim.dim_value >= 0:
        return dim.dim_value
    name = text(dim.dim_param)
    return name if name and not name.startswith("unk__") else None  # Inference makes such names up.


def _numbers(sizes: Sizes | None, otherwise: int = 1) -> Shape:
    return tuple(size if isinstance(size, int) else otherwise for size in sizes or ())


def _without_ranges(shape: GivenShape) -> Sizes:
    return tuple(size if isinstance(size, int) else None for size in shape)


def _contradicts(sizes: Sizes | None, shape: GivenShape) -> bool:
    return any(isinstance(old, int) and old != new for old, new in zip(sizes or (), shape, strict=False))
