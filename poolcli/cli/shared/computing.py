"""What forward, backward, unpool and mask share."""

import contextlib
import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from poolcli.casefiles import fixtures
from poolcli.cli.shared import options, output
from poolcli.cli.shared.options import PATH, option
from poolcli.cli.shared.reader import Reader, reading
from poolcli.compute import backends
from poolcli.compute.engine import Gradient, Job
from poolcli.core import dtypes
from poolcli.core.dtypes import DType, Shape
from poolcli.core.plan import Plan
from poolcli.core.spelling import spell_shape
from poolcli.errors import PoolError
from poolcli.explaining.verdict import verdict
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Tolerance
from poolcli.judging.verdicts import EXIT_CODES
from poolcli.pool import Pool
from poolcli.request.wording import describe
from poolcli.tensors.blocks import Source
from poolcli.tensors.overwriting import Output, is_npy, require_harmless
from poolcli.tensors.writing import NpySink, npy_sink, place_of
from poolcli.version import __version__

running = options.stack(
    option(
        "-o",
        "--output",
        "path",
        type=PATH,
        metavar="FILE",
        help="The .npy file to write; - is standard output. Default: print the result.",
    ),
    *(options.device, options.quiet, options.as_json, options.operation, reading, options.chunk_size),
)
verifying = options.stack(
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
class Run:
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
    output_dtype: str | None = None
    results: dict[str, Source] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.op = Pool(**self.given)
        self.tolerance = Tolerance(self.atol, self.rtol, self.any_tie, self.output_dtype)
        if self.expect is None and self.tolerance != Tolerance():
            raise PoolError("--atol, --rtol, --any-tie and --output-dtype set up a comparison; add --expect FILE")
        if self.record:
            fixtures.require_recordable(Path(self.record))

    @contextlib.contextmanager
    def job(
        self, plan: Plan, source: Source, shape: Shape, paths: dict[str, str | None], accumulate: str | None = None
    ) -> Iterator[tuple[Job, list[NpySink]]]:
        """A job and a sink for each named result. No file is replaced unless the whole job succeeds.

        The result may take the place of the first input, or of the tensor that it is added to, `accumulate`.
        """
        outputs = [
            Output("-o", self.path, is_npy, in_place_of=[self.reader.paths[0], accumulate]),
            Output("--indices", paths.get("indices"), is_npy),
            Output("--record", self.record, fixtures.takes_more_cases),
        ]
        require_harmless(outputs, self.reader.paths, prints_json=self.as_json)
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
        status, gradient = 0, gradient or Gradient()
        if expected is not None:
            name = next(iter(self.results))
            report = verdict(Judge(inputs["x"], {name: expected}, gradient, self.tolerance, self.results), self.op)
            status, self.facts = EXIT_CODES[report.verdict], self.facts | report.as_json()
            if not self.as_json and not (report.passed and self.quiet):
                (output.note if self._stdout_taken else output.say)(str(report))
        if self.record and status == 0:
            source = f"poolcli {__version__} on {self.facts['device']}"
            loss = {"loss": gradient.loss} if gradient.loss else {}
            fixtures.record(Path(self.record), self.op, source, inputs | self.results, **loss)
        if self.as_json:
            output.print_json(self.facts)
        return status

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
