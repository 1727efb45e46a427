"""Options that commands share, and help that groups them."""

import functools
import re
from collections.abc import Callable
from typing import Any, TypeAlias

import click
from click.core import ParameterSource
from click.shell_completion import CompletionItem

from poolcli.compute.engine import LOSSES
from poolcli.core import dtypes, notation
from poolcli.core.dtypes import DType
from poolcli.core.options import OPTION_NAMES, QUANTISING
from poolcli.core.quantisation import ACTIVATIONS
from poolcli.core.rules import KINDS, SETTABLE
from poolcli.core.spelling import quote
from poolcli.dialects import DIALECTS
from poolcli.errors import PoolError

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
    settings = (f"{name}={choice}" for name, choices in SETTABLE.items() for choice in choices)
    return [CompletionItem(setting) for setting in settings if setting.startswith(start)]


_window = functools.partial(option, section="Windows (N is one number, or one per axis: 3 or 3,2 or 3x2)")
_meaning = functools.partial(option, section="Semantics")
_quantised = functools.partial(option, section="Quantisation")


def _operation_options(takes_lists: bool) -> Decorator:
    def listed(meaning: str, default: str) -> dict[str, Any]:
        ending = "A list; repeats." if takes_lists else f"Default: {default}."
        return {"help": f"{meaning} {ending}", "multiple": takes_lists}

    return stack(
        _window("-k", "--kernel", metavar="N", help="Window size."),
        _window("-s", "--stride", metavar="N", help="Step between windows. Default: the dialect's."),
        _window("-p", "--padding", metavar="N", help="Also lo:hi for an uneven axis, same, same-lower or valid."),
        _window("-d", "--dilation", metavar="N", help="Step between a window's taps."),
        _window("--ceil-mode/--no-ceil-mode", help="Round the output size up."),
        _window("--global", "global_pool", is_flag=True, help="One window over all pooled axes."),
        _window("--output-size", metavar="N", help="Adaptive pooling to this size; _ keeps an axis."),
        _window("--dims", metavar="1|2|3", **listed("How many axes are pooled.", "from the options and the rank")),
        _window(
            "--layout", metavar="LAYOUT", **listed("channels-first (nchw) or channels-last (nhwc).", "the dialect's")
        ),
        _meaning(
            "--kind",
            metavar="KIND",
            shell_complete=lambda _, __, start: [kind for kind in KINDS if kind.startswith(start)],
            **listed(f"{', '.join(KINDS)}.", "max"),
        ),
        _meaning(
            "--dialect",
            type=one_of(DIALECTS),
            metavar="NAME",
            help=f"Whose rules: {', '.join(DIALECTS)}. Default: dfdx.",
        ),
        _meaning("--count-include-pad/--no-count-include-pad", help="The framework's own flag for averages."),
        _meaning("--divisor", metavar="N", **listed("A fixed divisor for avg, or none.", "none")),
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


def operation(function: Function, takes_lists: bool = False) -> Function:
    """Adds the operation's options, and passes those that were given as one mapping, `given`."""

    @functools.wraps(function)
    def gather(**arguments: Any) -> Any:
        source_of = click.get_current_context().get_parameter_source
        values = {name: arguments.pop(name) for name in OPTION_NAMES}
        given = {name: value for name, value in values.items() if source_of(name) == ParameterSource.COMMANDLINE}
        if "rules" in given:
            given["rules"] = dict(notation.rules(map(_split_rule, given["rules"])))
        for name in ("divisor", "power", "clamp", "activation", *QUANTISING):
            if str(given.get(name)).lower() == "none" and name in given:
                del given[name]
        return function(given=given, **arguments)

    return _operation_options(takes_lists)(gather)


def _split_rule(setting: str) -> tuple[str, str]:
    name, equals, choice = setting.partition("=")
    if not equals:
        raise PoolError(f"--rule takes NAME=VALUE, as in ties=first, not {quote(setting)}")
    return name, choice


def dtype_option(*names: str, **settings: Any) -> Decorator:
    def convert(_: click.Context, __: click.Parameter, name: str | None) -> DType | None:
        return None if name is None else dtypes.named(name)

    return option(*names, type=one_of(dtypes.TYPES), metavar="NAME", callback=convert, **settings)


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
    option(
        "--output-dtype",
        type=one_of(dtypes.TYPES),
        metavar="NAME",
        section="Comparison",
        help="The type that results must have. Default: the input's.",
    ),
)
