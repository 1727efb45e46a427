"""forward, backward, unpool, mask and shape."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from poolcli.cli import options, output
from poolcli.cli.options import PATH, Reader, command, option
from poolcli.compute import backends
from poolcli.compute.engine import Gradient, Job
from poolcli.core import dtypes, notation
from poolcli.core.dtypes import DType, Shape
from poolcli.core.plan import Plan
from poolcli.core.spelling import spell_shape
from poolcli.errors import PoolError
from poolcli.explaining.verdict import verdict
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Tolerance
from poolcli.pool import Pool
from poolcli.request.resolve import resolve, resolve_unpool
from poolcli.request.wording import describe
from poolcli.suites import fixtures
from poolcli.tensors.blocks import Source
from poolcli.tensors.writing import NpySink, npy_sink, place_of
from poolcli.version import __version__

_running = options.stack(
    option(
        "-o",
        "--output",
        "path",
        type=PATH,
        metavar="FILE",
        help="The .npy file to write; - is standard output. Default: print the result.",
    ),
    *(options.device, options.quiet, options.as_json, options.operation, options.reading, options.chunk_size),
)
_verifying = options.stack(
    option(
        "--expect",
        type=PATH,
        metavar="FILE",
        section="Comparison",
        help="Compare the result with this tensor, as check does.",
    ),
    options.tolerance,
    option("--record", type=PATH, metavar="FILE.jsonl", section="Comparison", help="Append the run to a fixture file."),
)


@dataclass
class _Run:
    """What the four computing commands share: options, the job, and the telling of its result."""

    given: dict[str, Any]
    reader: Reader
    path: str | None
    device: str | None
    quiet: bool
    as_json: bool
    chunk_size: int
    expect: str | None = None
    record: str | None = None
    atol: float | None = None
    rtol: float | None = None
    any_tie: bool = False
    results: dict[str, Source] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.op = Pool(**self.given)
        self.tolerance = Tolerance(self.atol, self.rtol, self.any_tie)
        if self.expect is None and self.tolerance != Tolerance():
            raise PoolError("--atol, --rtol and --any-tie set up a comparison; add --expect FILE")
        if self.record:
            fixtures.require_recordable(Path(self.record))

    @contextlib.contextmanager
    def job(
        self, plan: Plan, source: Source, shape: Shape, paths: dict[str, str | None]
    ) -> Iterator[tuple[Job, list[NpySink]]]:
        """A job and a sink for each named result. No file is replaced unless the whole job succeeds."""
        outputs = {"-o": self.path, "--indices": paths.get("indices"), "--record": self.record}
        options.require_apart(outputs, self.as_json, kept=[self.expect])
        if self.record and 0 in shape:
            raise PoolError("the input is empty, so its case would compare nothing; drop --record")
        self._stdout_taken = any(path and place_of(path) == "-" for path in paths.values())
        printed = self.path is None and self.expect is None and not self._stdout_taken
        keep = printed or bool(self.expect or self.record)
        elements = max(1, self.chunk_size // max(source.dtype.itemsize, 2))
        with contextlib.ExitStack() as stack:
            sinks = [
                stack.enter_context(self._sink(name, path, shape, source.dtype, keep)) for name, path in paths.items()
            ]
            backend = backends.select(self.device, source.dtype, once=True)
            streams = not self.quiet and math.prod(plan.input_shape) > elements
            start = time.perf_counter()
            with output.progress("pooling", math.prod(shape), streams) as advance:
                yield Job(plan, backend, elements, advance), sinks
            seconds = time.perf_counter() - start
            self.results = {name: sink.kept() for name, sink in zip(paths, sinks, strict=True) if keep}
        verb = click.get_current_context().info_name
        self.facts = {"command": verb, "resolved": plan.as_json(), "shape": shape}
        self.facts |= {"dtype": source.dtype.name, "device": backend.name, "seconds": seconds}
        if not self.quiet:
            output.note(
                f"{verb} {describe(self.op, plan)}: {spell_shape(source.shape)} -> {spell_shape(shape)} "
                f"{self.facts['dtype']} on {backend.name} in {seconds * 1e3:.1f} ms"
            )
        if printed:
            self._print(self.results[next(iter(paths))])

    def conclude(
        self, inputs: dict[str, Source], expected: Source | None = None, gradient: Gradient | None = None
    ) -> int:
        """Compares and records as asked, and gives the exit code."""
        passed, gradient = True, gradient or Gradient()
        if expected is not None:
            name = next(iter(self.results))
            report = verdict(Judge(inputs["x"], {name: expected}, gradient, self.tolerance, self.results), self.op)
            passed, self.facts = report.passed, self.facts | report.as_json()
            if not self.as_json and not (passed and self.quiet):
                (output.note if self._stdout_taken else output.say)(str(report))
        if self.record and passed:
            source = f"poolcli {__version__} on {self.facts['device']}"
            loss = {"loss": gradient.loss} if gradient.loss else {}
            fixtures.record(Path(self.record), self.op, source, inputs | self.results, False, **loss)
        if self.as_json:
            output.print_json(self.facts)
        return 0 if passed else 1

    def _sink(
        self, name: str, path: str | None, shape: Shape, dtype: DType, keep: bool
    ) -> contextlib.AbstractContextManager[NpySink]:
        if name == "indices":
            return npy_sink(path, shape, dtypes.INDEX, keep=keep)
        return npy_sink(path, shape, dtype, keep=keep, label=self.reader.label)

    def _print(self, result: Source) -> None:
        if self.as_json:
            self.facts["statistics"] = output.statistics(result)
        else:
            output.print_tensor(result)


@command(
    "forward x.npy -k 3 -s 2 -p 1 --dialect torch -o y.npy --indices i.npy",
    "forward x.npy -k 2 -s 2 -o - | poolcli forward - --kind avg --global",
)
@click.argument("x_path", metavar="X", type=PATH)
@option("--indices", type=PATH, metavar="FILE", help="Also write each window's winner (int64; -1 where none wins).")
@_running
@_verifying
def forward(x_path: str, indices: str | None, **settings: Any) -> int:
    """Pool the tensor in X.

    X is a .npy file, FILE.npz:NAME, or - for standard input; printed text in .txt or .json; a raw .bin or .raw;
    FILE.safetensors:NAME; or an ONNX tensor in .pb.
    """
    run = _Run(**settings)
    x = run.reader.input(x_path)
    plan = run.reader.plan(run.op, x, "forward" if indices is None else "indices")
    expected = run.reader.companion(run.expect, plan.output_shape, x.dtype)
    paths = {"y": run.path} if indices is None else {"y": run.path, "indices": indices}
    with run.job(plan, x, plan.output_shape, paths) as (job, sinks):
        job.forward(x, *sinks)
    return run.conclude({"x": x}, expected)


@command("backward x.npy dy.npy -k 3 -s 2 -p 1 -o dx.npy", "backward x.npy -k 2 --loss exp-mean")
@click.argument("x_path", metavar="X", type=PATH)
@click.argument("dy_path", metavar="[DY]", type=PATH, required=False)
@options.loss
@option("--indices", type=PATH, metavar="FILE", help="Winners from forward, which saves searching for them.")
@option("--accumulate", type=PATH, metavar="FILE", help="Add the gradient to this tensor; the sum is the result.")
@_running
@_verifying
def backward(
    x_path: str, dy_path: str | None, loss: str | None, indices: str | None, accumulate: str | None, **settings: Any
) -> int:
    """Compute the gradient by X, from DY or from --loss."""
    run = _Run(**settings)
    if accumulate and run.record:
        raise PoolError("a fixture cannot hold an accumulated gradient; drop --record or --accumulate")
    reader = run.reader
    x = reader.input(x_path)
    plan = run.reader.plan(run.op, x, "backward")
    expected, earlier = (reader.companion(path, x.shape, x.dtype) for path in (run.expect, accumulate))
    dy = reader.companion(dy_path, plan.output_shape, x.dtype)
    gradient = Gradient(dy, loss, reader.indices(indices, plan.output_shape), earlier).checked(plan)
    with run.job(plan, x, x.shape, {"dx": run.path}) as (job, sinks):
        job.backward(x, gradient, *sinks)
    return run.conclude({"x": x, "dy": gradient.dy} if gradient.dy else {"x": x}, expected, gradient)


@command("unpool y.npy i.npy -k 2 --dialect torch --shape 1,1,5,5 -o x.npy")
@click.argument("y_path", metavar="Y", type=PATH)
@click.argument("indices_path", metavar="I", type=PATH)
@option("--shape", "target", metavar="SHAPE", help="The result's whole shape. Default: the least that gives Y.")
@_running
def unpool(y_path: str, indices_path: str, target: str | None, **settings: Any) -> int:
    """Write Y into zeros at the places that the indices I name."""
    run = _Run(**settings)
    y = run.reader.input(y_path)
    indices = run.reader.indices(indices_path, y.shape)
    assert indices is not None
    plan = resolve_unpool(run.op, y.shape, y.dtype, None if target is None else notation.shape(target))
    with run.job(plan, y, plan.input_shape, {"unpooled": run.path}) as (job, sinks):
        job.unpool(y, indices, *sinks)
    return run.conclude({})


@command("mask x.npy -k 2 --dialect etl -o mask.npy")
@click.argument("x_path", metavar="X", type=PATH)
@_running
def mask(x_path: str, **settings: Any) -> int:
    """Compute ETL's derivative mask; elsewhere, backward of ones."""
    run = _Run(**settings)
    x = run.reader.input(x_path)
    with run.job(run.reader.plan(run.op, x, "mask"), x, x.shape, {"mask": run.path}) as (job, sinks):
        job.mask(x, *sinks)
    return run.conclude({})


@command("shape 5,3,10,10 -k 3 -s 2 -p 1", "shape 1,7,7,8 -k 2 -s 2 -p same --dialect tensorflow --json")
@click.argument("sizes", metavar="SHAPE")
@options.as_json
@options.operation
def shape(sizes: str, as_json: bool, given: dict[str, Any]) -> None:
    """Print the output shape for an input SHAPE."""
    plan = resolve(Pool(**given), notation.shape(sizes))
    if as_json:
        resolved = plan.as_json()
        for name in ("kernel", "stride"):  # adaptive windows have no one size or step
            resolved[name] = [None if axis.adaptive else getattr(axis, name) for axis in plan.axes]
        output.print_json({"shape": plan.input_shape, "output_shape": plan.output_shape, "resolved": resolved})
    else:
        output.say(",".join(map(str, plan.output_shape)))
