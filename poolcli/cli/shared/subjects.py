"""The options that name someone's code, and those that say which cases it gets."""

import contextlib
import functools
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import click

from poolcli.cli.shared import options
from poolcli.cli.shared.options import PATH, Decorator, Function, option
from poolcli.errors import PoolError

if TYPE_CHECKING:
    from poolcli.subjects.subject import Subject

WAYS = "--python FILE:NAME, --c FILE.c, --lib FILE.so or -- COMMAND"
_subject = functools.partial(option, section="Your code")
_drawn = functools.partial(option, section="Cases")


class TakesProgram(options.Command):
    """What follows -- is a program to run."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            args, ctx.meta["program"] = args[: args.index("--")], args[args.index("--") + 1 :]
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- COMMAND...]"]


@dataclass(frozen=True)
class Named:
    """A subject as the command line names it; false if it names none."""

    program: tuple[str, ...]
    python: str | None
    python_backward: str | None
    tensors: str | None
    tensor_device: str | None
    sources: tuple[str, ...]
    library: str | None
    timeout: float
    backward: bool

    def __post_init__(self) -> None:
        if not 0 < self.timeout < math.inf:
            raise PoolError(f"--timeout must be a positive number of seconds, not {self.timeout}")
        if sum(map(bool, (self.program, self.python, self.sources, self.library))) > 1:
            raise PoolError(f"more than one subject is named; give one of {WAYS}")
        if not self.python and (self.python_backward or self.tensors or self.tensor_device):
            raise PoolError(
                "--python-backward, --tensors and --tensor-device are for a function; add --python FILE:NAME"
            )

    def __bool__(self) -> bool:
        return any((self.program, self.python, self.sources, self.library))

    @contextlib.contextmanager
    def opened(self) -> Iterator["Subject"]:
        """While it is open, what a Python subject prints goes to standard error."""
        from poolcli.subjects import function, library, program

        if self.program:
            yield program.Program(self.program, self.timeout)
        elif self.python:
            with contextlib.redirect_stdout(sys.stderr):
                forward = function.load(self.python)
                backward = function.load(self.python_backward) if self.python_backward else self.backward
                made = function.Function.of(
                    forward, backward, self.tensors or "numpy", self.tensor_device, self.timeout
                )
                named = {"python": self.python, "python-backward": self.python_backward}
                named |= {"tensors": self.tensors, "tensor-device": self.tensor_device}
                yield replace(made, words=[w for flag, value in named.items() if value for w in (f"--{flag}", value)])
        elif self:
            with library.compiled(self.sources, self.library, self.backward, self.timeout) as subject:
                yield subject
        else:
            raise PoolError(f"there is no code to test; give {WAYS}")


def subject(backward_help: str) -> Decorator:
    """Adds the subject's options and --backward, and passes them as one, `named`."""

    def decorate(function: Function) -> Function:
        @functools.wraps(function)
        def gather(**arguments: Any) -> Any:
            program = click.get_current_context().meta.get("program", ())
            given = {name: arguments.pop(name) for name in list(Named.__dataclass_fields__)[1:]}
            given["backward"] |= bool(given["python_backward"])
            return function(named=Named(tuple(program), **given), **arguments)

        return options.stack(
            _subject("--python", metavar="FILE_OR_MODULE:NAME", help="A function of (x, case) that gives y."),
            _subject("--python-backward", metavar="FILE_OR_MODULE:NAME", help="One of (x, dy, case) that gives dx."),
            _subject("--tensors", type=options.one_of(["numpy", "torch"]), help="What it takes. torch has autograd."),
            _subject("--tensor-device", metavar="NAME", help="Where its torch tensors lie, such as cuda."),
            _subject("--c", "sources", type=PATH, metavar="FILE", multiple=True, help="See `poolcli header`; repeats."),
            _subject("--lib", "library", type=PATH, metavar="FILE", help="The same functions in a shared library."),
            _subject("--timeout", type=float, default=10.0, metavar="T", help="Seconds for each case. Default: 10."),
            option("--backward", is_flag=True, help=backward_help),
        )(gather)

    return decorate


def drawing(function: Function) -> Function:
    """Adds the options that pin cases, and passes them with the operation's as one mapping, `pins`."""

    @functools.wraps(function)
    def gather(given: dict[str, Any], **arguments: Any) -> Any:
        pins = {name: arguments.pop(name) for name in ("seed", "dtype", "finite", "windows", "shape")}
        return function(pins=given | pins, **arguments)

    return options.stack(
        _drawn(
            "--seed", type=click.IntRange(min=0), default=0, metavar="S", help="The same seed gives the same cases."
        ),
        options.dtype_option(
            "--dtype", default="float32", section="Cases", help="The tensors' type. Default: float32."
        ),
        _drawn("--finite", is_flag=True, help="Leave NaN and infinity out of the inputs."),
        _drawn("--windows", metavar="LIST", help="Any of sliding, global, adaptive. Default: sliding."),
        _drawn("--shape", metavar="SIZES", help="A size, a range or _ for each axis, as in 1..4,64,_,8..512."),
        options.operation,
    )(gather)


count = _drawn("--count", type=click.IntRange(min=1), metavar="N", help="How many. Default: enough to cover all pairs.")
min_passed = option(
    "--min-passed", type=click.IntRange(min=0), metavar="N", help="Fail if fewer cases pass. Default: 1."
)
