"""Every pooling node of an ONNX model, with its hazards and its translations."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from os import PathLike
from typing import Any

from poolcli.casefiles.fixtures import op_fields
from poolcli.core import notation
from poolcli.core.spelling import counted, on_command_line, option, quote
from poolcli.dialects import DIALECTS
from poolcli.errors import PoolError
from poolcli.models.hazards import Hazard, hazards_of
from poolcli.models.onnx_nodes import PoolNode, Sizes
from poolcli.pool import Pool
from poolcli.translation.target import Target
from poolcli.translation.translation import Translation


@dataclass
class Node:
    name: str
    op_type: str
    within: tuple[str, ...]
    input_shape: Sizes | None
    dtype: str | None
    op: Pool | None = None
    hazards: list[Hazard] = field(default_factory=list)
    translations: dict[str, Translation] = field(default_factory=dict)
    problem: str | None = None  # why it could not be judged, or not translated

    @property
    def targets(self) -> dict[str, str]:
        return {name: translation.verdict for name, translation in self.translations.items()}

    def as_json(self) -> dict[str, Any]:
        return {
            **{key: getattr(self, key) for key in ("name", "op_type", "within", "input_shape", "dtype")},
            "op": self.op and op_fields(self.op)["op"],
            "hazards": [asdict(hazard) for hazard in self.hazards],
            "targets": self.targets,
            "translations": {name: translation.brief() for name, translation in self.translations.items()},
            "problem": self.problem,
        }

    def __str__(self) -> str:
        state = counted(len(self.hazards), "hazard") if self.hazards else "not judged" if self.problem else "no hazard"
        where = "".join(f", in {place}" for place in reversed(self.within))
        lines = [_one_line(f"{self.name}: {self.op_type} on {_spell_sizes(self.input_shape)}{where}: {state}")]
        lines += [line for hazard in self.hazards for line in str(hazard).splitlines()]
        lines += [f"{name}: {translation.brief()}" for name, translation in self.translations.items()]
        return "\n  ".join(lines)


@dataclass(frozen=True)
class Audit:
    nodes: list[Node]

    @classmethod
    def of(cls, path: str | PathLike[str], to: str | Sequence[str], shapes: Mapping[str, Sequence[int]]) -> "Audit":
        from poolcli.models.onnx_graph import Graph

        if not isinstance(path, str | PathLike):
            raise PoolError(f"the model must be the path of a .onnx file, not {type(path).__name__}; save it first")
        if not isinstance(shapes, Mapping):
            raise PoolError(f"shape must map names to sizes, as in {{'x': (1, 3, 224, 224)}}, not {quote(shapes)}")
        targets = [Target(name) for name in (notation.choices("dialect", to, DIALECTS) if to else ())]
        try:
            graph = Graph(path, {name: notation.shape(sizes) for name, sizes in shapes.items()})
            pools = graph.pools()
        except UnicodeDecodeError:  # protobuf reads such a name, but will not store it again
            raise PoolError(f"{path} is damaged: a name in it is not UTF-8; export the model again") from None
        dynamic = {name: sizes for name, sizes in graph.inputs().items() if not _is_fixed(sizes)}
        return cls([_judged(pool, targets, dynamic) for pool in pools])

    @property
    def hazards(self) -> list[Hazard]:
        return [hazard for node in self.nodes for hazard in node.hazards]

    @property
    def problems(self) -> list[str]:
        """Each once, with the first node that has it."""
        first = {node.problem: node for node in reversed(self.nodes) if node.problem}
        return [_one_line(f"{node.name}: {problem}") for problem, node in reversed(first.items())]

    def as_json(self) -> dict[str, Any]:
        return {"nodes": [node.as_json() for node in self.nodes]}

    def __str__(self) -> str:
        risky = sum(bool(node.hazards) for node in self.nodes)
        unjudged = sum(bool(node.problem) and not node.hazards for node in self.nodes)
        total = f"{counted(len(self.nodes), 'pooling node')}, {risky} with a hazard"
        return "\n".join([*map(str, self.nodes), total + f", {unjudged} not judged" * bool(unjudged)])


def _judged(pool: PoolNode, targets: Sequence[Target], dynamic: Mapping[str, Sizes | None]) -> Node:
    node = Node(pool.name, pool.op_type, pool.within, pool.sizes, pool.dtype)
    try:
        node.op = op = pool.op()
        if pool.shape is None:
            raise PoolError(_ask_for_shape(pool, dynamic))
        node.hazards = hazards_of(op, notation.shape(pool.shape), pool.element)
        if targets and None in pool.codes.values():
            raise PoolError("its scales or zero points are not constants in the file; store them there to translate it")
        node.translations = {each.name: Translation.of(op, pool.shape, pool.element, each) for each in targets}
    except PoolError as error:
        node.problem = str(error)
    return node


def _ask_for_shape(pool: PoolNode, dynamic: Mapping[str, Sizes | None]) -> str:
    wanted = dynamic or {pool.input: pool.sizes}
    if on_command_line.get():
        how = " ".join(f"--shape {name}={_spell_sizes(sizes, ',')}" for name, sizes in wanted.items())
    else:
        how = option("shape", dict(wanted))
    return f"the size of its input is {'dynamic' if dynamic else 'unknown'}; put numbers into {how}"


def _is_fixed(sizes: Sizes | None) -> bool:
    return sizes is not None and all(isinstance(size, int) for size in sizes)


def _spell_sizes(sizes: Sizes | None, between: str = "x") -> str:
    return "?" if sizes is None else between.join("?" if size is None else str(size) for size in sizes)


def _one_line(words: str) -> str:
    """A name cannot start a line of its own, or steer the terminal."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in words)
