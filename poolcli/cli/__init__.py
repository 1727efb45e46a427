"""The command line: a thin layer over the library. Nothing else imports click or rich."""

import importlib
import os
import signal
import sys
import warnings
from types import FrameType

import click

from poolcli.cli.shared import output
from poolcli.core.spelling import on_command_line
from poolcli.errors import PoolError
from poolcli.version import __version__

_EXAMPLES = """\b
Examples:
  poolcli fuzz --dialect torch --dims 2 --c my_pool.c
  poolcli forward x.npy -k 3 -s 2 -p 1 --dialect torch -o y.npy
  poolcli check x.npy -k 3 -s 2 -p 1 --dialect torch --y mine.npy

\b
Exit codes: 0 success; 1 a comparison failed; 2 bad usage, input or output
file; 3 no usable device, or the device failed; 4 inconclusive."""


# In the order of --help. Each has a module under its name, and only the one in use is imported, which keeps it quick.
_COMMANDS = (
    *("fuzz", "identify", "check", "golden", "cases", "header", "translate", "audit"),
    *("forward", "backward", "unpool", "mask", "shape", "bench", "devices", "dialects"),
)


class _Signalled(BaseException):
    """Not a SystemExit, which a Python subject may raise as well."""


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{cmd_name}"), cmd_name)
        return command


@click.group(
    cls=_Commands,
    epilog=_EXAMPLES,
    context_settings={
        "help_option_names": ["-h", "--help"],
        "token_normalize_func": str.lower,
        "max_content_width": 110,
    },
)
@click.version_option(__version__, prog_name="poolcli", message="%(prog)s %(version)s")
@click.pass_context
def cli(ctx: click.Context) -> None:
    """Test your pooling code against a framework's exact answer, and find out why it differs."""
    token = on_command_line.set(True)
    ctx.call_on_close(lambda: on_command_line.reset(token))


def main() -> None:
    for name in ("SIGTERM", "SIGHUP"):  # unwind, so that drafts and child processes are cleaned up
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) != signal.SIG_IGN:
            signal.signal(getattr(signal, name), _exit_on_signal)
    warnings.showwarning = lambda message, *_, **__: output.note(f"warning: {message}")
    sys.exit(_run())


def _run() -> int:
    try:
        status = cli.main(prog_name="poolcli", standalone_mode=False)
        return status if isinstance(status, int) else 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.UsageError as error:
        hint = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        return _fail(error.format_message() + hint, 2)
    except PoolError as error:
        return _fail(str(error), error.exit_code)
    except MemoryError:
        return _fail("there is not enough memory; check the sizes, or work on fewer planes at a time", 2)
    except OSError as error:
        return _fail(f"{error.strerror or error}; check the files, TMPDIR and the free space", 2)
    except _Signalled as signalled:
        return 128 + int(signalled.args[0])
    except (click.Abort, KeyboardInterrupt):
        output.note("interrupted")
        return 128 + signal.SIGINT


def _fail(message: str, status: int) -> int:
    output.note(f"error: {message}")
    try:
        own_words = sys.argv[: sys.argv.index("--")] if "--" in sys.argv else sys.argv
        if "--json" in own_words:
            output.print_json({"error": message, "exit_code": status})
        if sys.stdout is not None:
            sys.stdout.flush()
    except (PoolError, OSError):  # standard output is the trouble; Python would try it again on exit
        if sys.stdout is not None:
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return status


def _exit_on_signal(number: int, _: FrameType | None) -> None:
    raise _Signalled(number)
