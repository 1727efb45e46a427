"""Runs the real command, as a user would."""

import json
import os
import subprocess
import sys
from pathlib import Path

from click.testing import CliRunner

from poolcli.cli import cli

ROOT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "poolcli"]
HALVE = ("-k", "2", "-s", "2")


def environment(**changes):
    return os.environ | {"PYTHONPATH": str(ROOT)} | {name: str(value) for name, value in changes.items()}


class Result:
    def __init__(self, completed):
        self.status, self.raw = completed.returncode, completed.stdout or b""
        self.out, self.err = self.raw.decode(errors="replace"), completed.stderr.decode(errors="replace")

    @property
    def json(self):
        return json.loads(self.out)


def poolcli(*arguments, status=0, env=None, **settings):
    """Insists on the exit code, and that no traceback was printed."""
    settings.setdefault("stdout", subprocess.PIPE)
    command = [*COMMAND, *map(str, arguments)]
    result = Result(
        subprocess.run(command, stderr=subprocess.PIPE, env=environment(**env or {}), timeout=300, **settings)
    )
    assert "Traceback" not in result.err and "Exception ignored" not in result.err, result.err
    assert result.status == status, result.out + result.err
    return result


def refused(*arguments, status=2, **settings):
    """The one line that a refusal prints."""
    (line,) = poolcli(*arguments, status=status, **settings).err.splitlines()
    assert line.startswith("error: ")
    return line


def invoked(*arguments, status=0):
    """In this process, which is quicker. A refusal is raised as its PoolError."""
    result = CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False, standalone_mode=False)
    assert (result.return_value or 0) == status, result.output
    return Result(subprocess.CompletedProcess(arguments, status, result.stdout_bytes, result.stderr_bytes))
