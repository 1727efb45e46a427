"""Audits a model: finds each pool's hazards, translates it, runs it on a subject, and writes a fixed model."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING, Any

from poolcli.casefiles import sealing
from poolcli.core import notation
from poolcli.core.dtypes import Array, DType, Shape
from poolcli.core.spelling import on_command_line, option, quote, spell_shape
from poolcli.dialects import DIALECTS
from poolcli.errors import PoolError
from poolcli.judging.tolerance import Tolerance
from poolcli.models.hazards import hazards_of, is_safe_at_every_size
from poolcli.models.model import FoundPool, GivenShape, Model, is_fixed, read_bytes
from poolcli.models.portable import float_meaning
from poolcli.models.ranges import Sweep, given_shapes
from poolcli.models.report import Audit, Node, Padded, spell_dynamic
from poolcli.pool import Pool
from poolcli.tensors import reading, writing
from poolcli.tensors.blocks import Source
from poolcli.tensors.overwriting import Output, require_harmless
from poolcli.translation.target import Target
from poolcli.translation.translation import Translation

if TYPE_CHECKING:
    from poolcli.models.running import Runner, SubjectVerdict
    from poolcli.subjects.runtimes import Runtime
    from poolcli.subjects.subject import Subject


def audit_of(
    model: object,
    to: object,
    shapes: object,
    inputs: object,
    fix: object,
    subject: "Subject | None",
    tolerance: Tolerance,
) -> Audit:
    """From the arguments of `poolcli.audit`, with the subject opened."""
    if not isinstance(model, str | PathLike):
        raise PoolError(f"the model must be the path of a .onnx file, not {type(model).__name__}; save it first")
    if fix is not None and (not isinstance(fix, str | PathLike) or writing.place_of(Path(fix)) == "-"):
        raise PoolError(f"{option('fix')} takes the path of a file, not {quote(fix)}")
    if not isinstance(inputs, Mapping | None):
        raise PoolError(f"input must map names to tensors, as in {{'x': x}}, not {quote(inputs)}")
    runner, runtime = None, subject.runtime if subject else None
    if inputs and runtime is None:
        raise PoolError(
            f"{option('input')} needs a runtime to run the model on; add {option('runtime', 'onnxruntime')}"
        )
    if subject:
        from poolcli.models.running import Runner

        runner = Runner(subject, tolerance)
    targets = [Target(name) for name in (notation.choices("dialect", to, DIALECTS) if to else ())]
    tensors = {name: _tensor(value, name) for name, value in (inputs or {}).items()}
    auditor = _Auditor(given_shapes({} if shapes is None else shapes), targets, runner, runtime, tensors)
    return auditor.audit(Path(model), None if fix is None else Path(fix))


def _tensor(value: Any, name: str) -> Array:
    if isinstance(value, str | PathLike):
        return reading.open_tensor(fspath(value)).as_labelled().whole()
    return Source.of(value, name).whole()


@dataclass(frozen=True)
class _Auditor:
    """With `inputs`, the subject is the `runtime`, and each pool runs on the activations that reach it."""

    shapes: Mapping[str, GivenShape]
    targets: Sequence[Target] = ()
    runner: "Runner | None" = None
    runtime: "Runtime | None" = None
    inputs: Mapping[str, Array] = field(default_factory=dict)

    def audit(self, path: Path, fix: Path | None = None) -> Audit:
        model = self._opened(path)
        if fix is None:
            return Audit(self._nodes(model), has_subject=self.runner is not None)
        if model.format != "onnx":
            raise PoolError(f"only ONNX models are rewritten; drop {option('fix')}")
        from poolcli.models import fixing, onnx_saving
        from poolcli.models.onnx_pools import OnnxModel

        assert isinstance(model, OnnxModel)
        weights = [path.parent / name for name in model.weight_files]
        require_harmless([Output(option("fix").rstrip("="), fix, sealing.is_sealed)], [path, *weights])
        writing.require_writable(fix)
        nodes = self._nodes(model)
        flagged = {pool.place for pool, node in zip(model.pools, nodes, strict=True) if node.is_at_fault}
        proto, rewritten, pinned = fixing.fixed(model, flagged)
        for pool, node in zip(model.pools, nodes, strict=True):
            node.fix = rewritten.get(pool.place)
        onnx_saving.save(proto, path, fix)
        # The copy gives the exit code, so it gets every test that was asked for.
        return Audit(nodes, self.audit(fix), str(fix), pinned, has_subject=self.runner is not None)

    def _opened(self, path: Path) -> Model:
        shapes = dict(self.shapes)
        for name, tensor in self.inputs.items():
            if shapes.setdefault(name, tensor.shape) != tensor.shape:
                raise PoolError(f"the input {quote(name)} is {spell_shape(tensor.shape)}; drop its {option('shape')}")
        if path.suffix.lower() in (".tflite", ".lite"):
            from poolcli.models.tflite_pools import TfliteModel

            return TfliteModel(path, read_bytes(path), shapes)
        from poolcli.models.onnx_pools import OnnxModel

        return OnnxModel(path, read_bytes(path), shapes)

    def _nodes(self, model: Model) -> list[Node]:
        sweep = None if all(map(is_fixed, model.shapes.values())) else Sweep(model)
        reached = self._activations(model)
        nodes = []
        for number, pool in enumerate(model.pools):
            names = pool.name, pool.op_type, pool.within, pool.inputs, pool.outputs
            node = Node(*names, pool.sizes, pool.dtype, pool.op, list(pool.hazards), problem=pool.problem)
            nodes.append(node)
            if pool.op is None:
                continue
            if pool.place in reached:
                pool = replace(pool, sizes=reached[pool.place].shape) if pool.shape is None else pool
            try:
                node.pad = self._padded(pool) if pool.pad else None
                examples = self._judge(model, pool, node, sweep, number)
                self._translate_and_run(model, pool, node, examples, reached.get(pool.place))
            except PoolError as error:
                node.problem = str(error)
        return nodes

    def _judge(self, model: Model, pool: FoundPool, node: Node, sweep: Sweep | None, number: int) -> list[Shape]:
        """Gives the node its hazards. Returns the shapes that a subject should run it on."""
        assert pool.op is not None
        if pool.shape is not None:
            node.input_shape = pool.sizes
            node.hazards += hazards_of(pool.op, notation.shape(pool.shape), pool.element, pool.float_op)
            return [pool.shape]
        if sweep and (swept := sweep.of(number)):
            node.input_shape = swept.sizes
            node.hazards += swept.hazards
            node.skipped = swept.skipped
            return swept.examples
        if not is_safe_at_every_size(pool.op, pool.element):
            raise PoolError(_ask_for_shape(model, pool))
        return []

    def _translate_and_run(
        self, model: Model, pool: FoundPool, node: Node, examples: Sequence[Shape], activations: Array | None
    ) -> None:
        assert pool.op is not None
        if not (self.targets or self.runner):
            return
        if pool.inexact:
            raise PoolError(pool.inexact)
        if not examples:
            raise PoolError(_ask_for_shape(model, pool))
        if self.runner:
            node.subject = self._run(self.runner, model, pool, examples, activations)
        if self.targets and self._varies(model, pool):
            raise PoolError(f"a translation is for one size; give {option('shape')} numbers in place of its ranges")
        # A Dequantize, a pool and a Quantize mean what the float pool does, even where fusing them changes that.
        meant = float_meaning(pool.op, pool.element) if pool.float_op else pool.op
        node.translations = self._translations(meant, examples[0], pool.element)

    def _run(
        self, runner: "Runner", model: Model, pool: FoundPool, examples: Sequence[Shape], activations: Array | None
    ) -> "SubjectVerdict":
        if activations is not None:
            return runner.on_activations(pool, activations)
        verdict = runner.on_generated(pool, examples)
        if verdict.verdict != "pass":
            return verdict
        if self._varies(model, pool) or not is_fixed(pool.sizes):
            verdict = verdict.noting(f"it ran only on {' and '.join(map(spell_shape, examples))}")
        if self.inputs:
            remark = f"{option('input')} does not reach a pool in a subgraph, which passed only on generated data"
            return replace(verdict, verdict="inconclusive").noting(remark)
        return verdict

    def _varies(self, model: Model, pool: FoundPool) -> bool:
        """Whether its sizes may follow a range. A .tflite model is opened at the largest sizes, which hides that."""
        return pool.shape is None or any(model.shapes[name] != shape for name, shape in self.shapes.items())

    def _padded(self, pool: FoundPool) -> Padded:
        assert pool.pad is not None
        with contextlib.suppress(PoolError):
            if not pool.inexact and (together := pool.with_its_pad()):
                op, shape = together
                op.output_shape(shape)
                translations = self._translations(op, shape, pool.element)
                return Padded.of(pool.pad, op=op, input_shape=shape, translations=translations)
        return Padded.of(pool.pad)

    def _translations(self, op: Pool, shape: Shape, dtype: DType) -> dict[str, Translation]:
        return {target.name: _translation(op, shape, dtype, target) for target in self.targets}

    def _activations(self, model: Model) -> dict[int, Array]:
        if not self.inputs:
            return {}
        from poolcli.models import activations

        assert self.runtime is not None
        for name in sorted(self.inputs.keys() ^ model.inputs().keys()):
            said = "has no" if name in self.inputs else "also needs its"
            raise PoolError(f"the model {said} input {quote(name)}; give {option('input')} for each of its inputs")
        for name, tensor in self.inputs.items():
            if (dtype := model.input_dtype(name)) not in (None, tensor.dtype.name):
                raise PoolError(
                    f"the input {quote(name)} is {tensor.dtype.name}, but the model takes {dtype}; convert it"
                )
        return activations.reaching(model, self.runtime, self.inputs)


_translation = lru_cache(maxsize=256)(Translation.of)


def _ask_for_shape(model: Model, pool: FoundPool) -> str:
    dynamic = {
        name: sizes for name, sizes in model.inputs().items() if name not in model.shapes and not is_fixed(sizes)
    }
    wanted = dynamic or {pool.inputs[0]: pool.sizes}
    if on_command_line.get():
        how = " ".join(f"--shape {name}={spell_dynamic(sizes, ',')}" for name, sizes in wanted.items())
    else:
        how = option("shape", wanted)
    return f"the size of its input is {'dynamic' if dynamic else 'unknown'}; put numbers or ranges into {how}"
