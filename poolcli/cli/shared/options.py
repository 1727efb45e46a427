"""Options that commands share, and help that groups them."""

import functools
import math
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import click
from click.core import ParameterSource
from click.shell_completion import CompletionItem

from poolcli.compute.engine import LOSSES
from poolcli.core import dtypes, notation
from poolcli.core.dtypes import DType, Shape
from poolcli.core.options import OPTION_NAMES, QUANTISING
from poolcli.core.plan import Plan
from poolcli.core.quantisation import ACTIVATIONS
from poolcli.core.rules import CHOICES, KINDS
from poolcli.core.spelling import quote
from poolcli.core.tasks import Task
from poolcli.dialects import DIALECTS
from poolcli.errors import PoolError
from poolcli.pool import Pool
from poolcli.request.resolve import resolve
from poolcli.tensors.blocks import Source
from poolcli.tensors.reading import open_tensor
from poolcli.tensors.stored import Assumed, Stored
from poolcli.tensors.writing import place_of

Function: TypeAlias = Callable[..., Any]
Decorator: TypeAlias = Callable[[Function], Function]

PATH = click.Path(readable=False)  # completes file names; the readers have the better messages
_OWN_SECTION = "Options"


class Option(click.Option):
    def __init__(self, *args: Any, section: str = _OWN_SECTION, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.section = section


class Command(click.Command):
    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {_OWN_SECTION: []}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", _OWN_SECTION), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)


def command(*examples: str, cls: type[Command] = Command, **settings: Any) -> Callable[[Function], Command]:
    epilog = "\b\nExamples:\n" + "\n".join(f"  poolcli {example}" for example in examples)
    return click.command(cls=cls, epilog=epilog, **settings)


def option(*names: str, **settings: Any) -> Decorator:
    return click.option(*names, cls=Option, **settings)


def stack(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), function)


def one_of(choices: Any) -> click.Choice[str]:
    return click.Choice(list(choices), case_sensitive=False)


def _complete_rule(_: click.Context, __: click.Parameter, start: str) -> list[CompletionItem]:
    settings = (f"{name}={choice}" for name, choices in CHOICES.items() for choice in choices)
    return [CompletionItem(setting) for setting in settings if setting.startswith(start)]


_window = functools.partial(option, section="Windows (N is one number, or one per axis: 3 or 3,2 or 3x2)")
_meaning = functools.partial(option, section="Semantics")
_quantised = functools.partial(option, section="Quantisation")
_OPERATION = stack(
    _window("-k", "--kernel", metavar="N", help="Window size."),
    _window("-s", "--stride", metavar="N", help="Step between windows. Default: the dialect's."),
    _window("-p", "--padding", metavar="N", help="Also lo:hi for an uneven axis, same, same-lower or valid."),
    _window("-d", "--dilation", metavar="N", help="Step between a window's taps."),
    _window("--ceil-mode/--no-ceil-mode", help="Round the output size up."),
    _window("--global", "global_pool", is_flag=True, help="One window over all pooled axes."),
    _window("--output-size", metavar="N", help="Adaptive pooling to this size; _ keeps an axis."),
    _window("--dims", metavar="1|2|3", help="How many axes are pooled. Default: from the options and the rank."),
    _window(
        "--layout", metavar="LAYOUT", help="channels-first (nchw) or channels-last (nhwc). Default: the dialect's."
    ),
    _meaning(
        "--kind",
        metavar="KIND",
        shell_complete=lambda _, __, start: [kind for kind in KINDS if kind.startswith(start)],
        help=f"{', '.join(KINDS)}. Default: max. Where cases are drawn: a list, by default all.",
    ),
    _meaning(
        "--dialect", type=one_of(DIALECTS), metavar="NAME", help=f"Whose rules: {', '.join(DIALECTS)}. Default: dfdx."
    ),
    _meaning("--count-include-pad/--no-count-include-pad", help="The framework's own flag for averages."),
    _meaning("--divisor", metavar="N", help="A fixed divisor for avg, or none."),
    _meaning("--power", metavar="P", help="The power for lp, or none. Default: 2."),
    _meaning(
        "--rule",
        "rules",
        metavar="NAME=VALUE",
        multiple=True,
        shell_complete=_complete_rule,
        help="Override one rule; repeats. See `poolcli dialects`.",
    ),
    _quantised("--zero-point", metavar="N", help="The input's code for 0. Default: 0."),
    _quantised("--output-zero-point", metavar="N", help="Default: the input's."),
    _quantised("--scale", metavar="S", help="What one step of the input stands for. Default: 1."),
    _quantised("--output-scale", metavar="S", help="Default: the input's."),
    _quantised("--clamp", metavar="LO:HI", help="Bounds on the result, in its own type, or none."),
    _quantised("--activation", metavar="NAME", help=f"The clamp of {', '.join(ACTIVATIONS)}, or none."),
    _meaning("--strict/--no-strict", help="Also refuse what the framework itself refuses."),
)


def operation(function: Function) -> Function:
    """Adds the operation's options, and passes those that were given as one mapping, `given`."""

    @functools.wraps(function)
    def gather(**arguments: Any) -> Any:
        source_of = click.get_current_context().get_parameter_source
        values = {name: arguments.pop(name) for name in OPTION_NAMES}
        given = {name: value for name, value in values.items() if source_of(name) == ParameterSource.COMMANDLINE}
        if "rules" in given:
            given["rules"] = dict(notation.rules(map(_split_rule, given["rules"])))
        for name in ("divisor", "power", "clamp", "activation", *QUANTISING):
            if given.get(name, "").lower() == "none":
                del given[name]
        return function(given=given, **arguments)

    return _OPERATION(gather)


def _split_rule(setting: str) -> tuple[str, str]:
    name, equals, choice = setting.partition("=")
    if not equals:
        raise PoolError(f"--rule takes NAME=VALUE, as in ties=first, not {quote(setting)}")
    return name, choice


@dataclass
class Reader:
    """Opens a command's tensors under its --read-as, --dtype and --input-shape."""

    read_as: DType | None
    dtype: DType | None
    input_shape: Shape | None = None
    label: DType | None = None  # how results are labelled: bfloat16 goes back in the type it came in
    _stdin_used: bool = False
    _lacks_shape: bool = False

    def input(self, path: str) -> Source:
        stored = self._open(path, Assumed(self.read_as, self.dtype))
        stored = stored if self.input_shape is None else stored.shaped(self.input_shape)
        self._lacks_shape = stored.is_flat and stored.array.ndim == 1 and self.input_shape is None
        source = stored.source(self.read_as, self.dtype)
        if dtypes.is_opaque(source.dtype) and dtypes.is_opaque(self.read_as) and stored.array.dtype.kind in "iu":
            self.label = stored.array.dtype
        return source

    def plan(self, op: Pool, x: Source, task: Task) -> Plan:
        try:
            return resolve(op, x.shape, x.dtype, task)
        except PoolError as error:
            if self._lacks_shape:
                raise PoolError(f"{error}; X was read as one row, so it may need --input-shape") from None
            raise

    def companion(self, path: str | None, shape: Shape, dtype: DType) -> Source | None:
        """Another tensor of values, with the shape and the type to take if its file has none.

        --read-as applies unless it is plainly floats already.
        """
        if path is None:
            return None
        stored = self._open(path, Assumed(self.read_as, dtype, beside_input=True)).expecting(shape)
        found = stored.array.dtype
        if found == dtypes.OPAQUE and dtypes.is_opaque(self.dtype):
            return stored.source(self.dtype)
        opaque = self.read_as is not None and found.kind != "f" and found.itemsize == self.read_as.itemsize
        return stored.source(self.read_as if opaque and stored.names_type and not dtypes.is_opaque(found) else None)

    def indices(self, path: str | None, shape: Shape) -> Source | None:
        if path is None:
            return None
        stored = self._open(path, Assumed(dtype=dtypes.INDEX, beside_input=True)).expecting(shape)
        if stored.is_flat and 0 < 2 * stored.array.size == math.prod(shape) and stored.array.max() >= 2**32:
            raise PoolError(f"{stored.name} seems to hold int32 indices; raw indices must be int64, so widen them")
        return stored.source()

    def _open(self, path: str, assumed: Assumed) -> Stored:
        if path == "-" and self._stdin_used:
            raise PoolError("only one tensor can come from standard input; give the others as files")
        self._stdin_used |= path == "-"
        return open_tensor(path, assumed)


def require_apart(outputs: Mapping[str, str | None], as_json: bool, kept: Iterable[str | Path | None] = ()) -> None:
    """Refuses outputs, given by flag, that would overwrite each other, the JSON or an input that must be kept."""
    taken = {"-": "--json"} if as_json else {}
    inputs = {place_of(path) for path in kept if path} - {"-"}
    for flag, path in outputs.items():
        if not path:
            continue
        if place_of(path) in inputs:
            raise PoolError(f"{flag} would overwrite {path}, which holds expected results; choose another file")
        if (other := taken.setdefault(place_of(path), flag)) != flag:
            raise PoolError(f"{other} and {flag} would write to the same place; give each its own file")


def dtype_option(*names: str, **settings: Any) -> Decorator:
    def convert(_: click.Context, __: click.Parameter, name: str | None) -> DType | None:
        return None if name is None else dtypes.named(name)

    return option(*names, type=one_of(dtypes.TYPES), metavar="NAME", callback=convert, **settings)


def reading(function: Function) -> Function:
    """Adds --dtype, --read-as and --input-shape, and passes a `reader`."""

    @functools.wraps(function)
    def gather(read_as: DType | None, dtype: DType | None, input_shape: str | None, **arguments: Any) -> Any:
        shape = None if input_shape is None else notation.shape(input_shape)
        return function(reader=Reader(read_as, dtype, shape), **arguments)

    return stack(
        dtype_option("--dtype", section="Input", help="Convert the input: float16/32/64, bfloat16, [u]int8/16/32/64."),
        dtype_option(
            "--read-as", section="Input", help="The type of the input's bytes: a raw dump, or bfloat16 as V2 or u2."
        ),
        option("--input-shape", metavar="SHAPE", section="Input", help="The shape of a flat input, as in 1,3,8,8."),
    )(gather)


def byte_count(_: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,15})\s*([kmg]?)i?b?", text.strip().lower())
    if not match or not int(match[1]):
        raise PoolError(f"{parameter.opts[0]} takes a positive size such as 4096, 64K or 32M, not {quote(text)}")
    return int(match[1]) << 10 * " kmg".index(match[2] or " ")


device = option(
    "--device",
    metavar="NAME",
    help="auto, gpu, cpu, numpy, an index or part of a name. Default: $POOLCLI_DEVICE or auto.",
)
drawn_dtype = dtype_option("--dtype", default="float32", help="The tensors' type. Default: float32.")
chunk_size = option(
    "--chunk-size",
    metavar="SIZE",
    default="64M",
    envvar="POOLCLI_CHUNK_SIZE",
    callback=byte_count,
    section="Input",
    help="How much of a large file is worked on at a time. Default: 64M.",
)
as_json = option("--json", "as_json", is_flag=True, help="Print one JSON object instead of text.")
quiet = option("-q", "--quiet", is_flag=True, help="Print no status line or progress.")
junit = option("--junit", "junit_path", type=PATH, metavar="FILE", help="Also write a JUnit XML report.")
loss = option("--loss", type=one_of(LOSSES), help="Derive DY from a loss: sum(y), mean(y) or mean(exp(y)).")
tolerance = stack(
    option(
        "--atol",
        type=float,
        metavar="A",
        section="Comparison",
        help="Allow A + R * |expected| instead of the derived bound.",
    ),
    option("--rtol", type=float, metavar="R", section="Comparison", help="See --atol."),
    option("--any-tie", is_flag=True, section="Comparison", help="Accept every legal routing among equal cells."),
)
