"""Finds the functions that FILE_OR_MODULE:NAME names."""

import operator
import pkgutil
import runpy
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from poolcli.core.spelling import quote
from poolcli.errors import PoolError
from poolcli.subjects.runtimes import Runtime

Functions = tuple[Callable[..., Any], Callable[..., Any] | None]
# A loader gives the forward and the backward function. It is pickled, and called in the process that will run them.
Loader = Callable[[], Functions]


@dataclass(frozen=True)
class Names:
    """The loader for names that a user gave."""

    forward: str
    backward: str | None = None

    def __post_init__(self) -> None:
        for file in self.files:
            if not Path(file).is_file():
                raise PoolError(f"cannot read {file}: there is no such file; check the path")

    @property
    def files(self) -> list[str]:
        places = (_split(name)[0] for name in (self.forward, self.backward) if name is not None)
        return [place for place in dict.fromkeys(places) if _is_file(place)]

    def __call__(self) -> Functions:
        # Each file is run once, so that forward and backward share its globals.
        modules: dict[Path, ModuleType] = {}
        home = Path.cwd()  # A file may change the working folder as it loads.
        forward = _find(self.forward, home, modules)
        return forward, _find(self.backward, home, modules) if self.backward else None


def load_runtime(runtime: Runtime) -> Functions:
    """It is imported here, so that no case's time limit has to cover that."""
    runtime.load()
    return runtime, runtime.backward


def _split(name: str) -> tuple[str, str]:
    place, _, attribute = name.rpartition(":")
    if not place or not attribute:
        raise PoolError(f"a Python subject is FILE_OR_MODULE:NAME, as in my_pool.py:forward, not {quote(name)}")
    return place, attribute


def _is_file(place: str) -> bool:
    return place.endswith(".py") or Path(place).is_file()


def _find(name: str, home: Path, modules: dict[Path, ModuleType]) -> Callable[..., Any]:
    """A file's neighbours can be imported, as when it is run."""
    place, attribute = _split(name)
    path = (home / place).resolve()
    sys.path.insert(0, str(path.parent if path.is_file() else home))
    try:
        if path.is_file() and path not in modules:
            modules[path] = _run_file(path)
        module = modules.get(path) or pkgutil.resolve_name(f"{place}:")
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise PoolError(f"importing {place} failed{where}: {type(error).__name__}: {error}") from None
    try:
        function: Callable[..., Any] = operator.attrgetter(attribute)(module)
        if callable(function):
            return function
    except AttributeError:
        pass
    raise PoolError(f"{place} has no function {quote(attribute)}; check the name after the colon")


def _run_file(path: Path) -> ModuleType:
    """It stays in sys.modules, where pickle and just-in-time compilers look for a function's module."""
    name = path.stem if path.stem not in sys.modules else f"poolcli_subject_{path.stem}"
    module = ModuleType(name)
    vars(module).update(runpy.run_path(str(path), run_name=name))
    sys.modules[name] = module
    return module
