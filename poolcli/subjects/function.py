"""A Python function as a subject, in this process."""

import contextlib
import importlib
import importlib.machinery
import importlib.util
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.core import notation
from poolcli.core.dtypes import Array
from poolcli.core.spelling import on_command_line, option, quote
from poolcli.errors import PoolError
from poolcli.subjects.subject import Answer, timed_out
from poolcli.tensors import frameworks
from poolcli.tensors.blocks import Source

TENSORS = ("numpy", "torch")


class _Late(BaseException):
    """Not an Exception, so that the function does not catch it by accident."""


@dataclass(frozen=True)
class Function:
    """Without a `backward` function, autograd gives the gradient."""

    forward: Callable[..., Any]
    backward: Callable[..., Any] | None = None
    tensors: str = "numpy"
    device: str | None = None
    timeout: float | None = None
    words: list[str] = field(default_factory=list)

    @classmethod
    def of(
        cls, forward: object, backward: object, tensors: str, device: str | None, timeout: float | None
    ) -> "Function":
        """From keywords as users give them."""
        tensors = notation.choice("tensors", tensors, TENSORS)
        if timeout is not None and not notation.real(timeout) > 0:
            raise PoolError(f"{option('timeout')} must be a positive number of seconds, not {quote(timeout)}")
        if not callable(forward):
            raise PoolError(f"the subject must be a function of (x, case), not {quote(forward)}")
        if backward and not callable(backward) and tensors != "torch":
            function = "--python-backward, a function" if on_command_line.get() else "backward= a function"
            raise PoolError(f"NumPy has no autograd; give {function} of (x, dy, case), or {option('tensors', 'torch')}")
        if device and tensors != "torch":
            raise PoolError(f"{option('tensor_device')} moves torch tensors; add {option('tensors', 'torch')}")
        if tensors == "torch":
            frameworks.to_torch(np.zeros(1), device)
        return cls(forward, backward if callable(backward) else None, tensors, device, timeout)

    def answer(self, case: Case) -> Answer:
        given = {"x": case.x} if case.dy is None else {"x": case.x, "dy": case.dy}
        inputs = {name: self._copy(array) for name, array in given.items()}
        own = replace(case, x=case.x.copy(), dy=None if case.dy is None else case.dy.copy())
        results: dict[str, Source] = {}
        seconds: dict[str, float] = {}
        try:
            with _limited(self.timeout):
                for name, call in self._calls(own, inputs):
                    start = time.perf_counter()
                    returned = call()
                    self._synchronise()
                    seconds[name] = time.perf_counter() - start
                    results |= _read(name, returned, case)
        except NotImplementedError:
            return Answer(results, "unsupported")
        except _Late:
            return timed_out(self.timeout or 0)
        except (Exception, SystemExit) as error:
            return Answer(trouble="crashed", detail=_story(error))
        for name, array in given.items():
            if np.asarray(frameworks.on_host(inputs[name])).tobytes() != array.tobytes():
                return Answer(results, "crashed", f"the function changed its input {name}; write to a new tensor")
        return Answer(results, seconds=seconds)

    def _copy(self, array: Array) -> Any:
        return frameworks.to_torch(array, self.device) if self.tensors == "torch" else array.copy()

    def _calls(self, case: Case, inputs: dict[str, Any]) -> Iterator[tuple[str, Callable[[], Any]]]:
        x, outputs = inputs["x"], []

        def forward() -> Any:
            outputs.append(self.forward(x, case))
            return outputs[0]

        if "dy" not in inputs or self.backward:
            yield "y", forward
            if "dy" in inputs and (backward := self.backward):
                yield "dx", lambda: backward(x, inputs["dy"], case)
            return
        torch = frameworks.import_torch()
        with torch.enable_grad():
            x.requires_grad_()
            yield "y", forward
            y = outputs[0][0] if isinstance(outputs[0], tuple) else outputs[0]
            if y.shape == inputs["dy"].shape:  # else the shape is the finding
                yield "dx", lambda: torch.autograd.grad(y, x, inputs["dy"])[0]

    def _synchronise(self) -> None:
        if self.device and self.device != "cpu" and (torch := frameworks.import_torch()).accelerator.is_available():
            torch.accelerator.synchronize()


def load(spec: str) -> Callable[..., Any]:
    """The function that FILE_OR_MODULE:NAME names. Its neighbours can be imported, as when it is run."""
    place, _, name = spec.rpartition(":")
    if not place or not name:
        raise PoolError(f"a Python subject is FILE_OR_MODULE:NAME, as in my_pool.py:forward, not {quote(spec)}")
    is_file = place.endswith(".py") or Path(place).is_file()
    if is_file and not Path(place).is_file():
        raise PoolError(f"cannot read {place}: there is no such file; check the path")
    sys.path.insert(0, str(Path(place).resolve().parent if is_file else Path.cwd()))
    try:
        found: Any = _run_file(Path(place).resolve()) if is_file else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
        where = f" at {frames[-1].filename}, line {frames[-1].lineno}" if frames else ""
        raise PoolError(f"importing {place} failed{where}: {type(error).__name__}: {error}") from None
    for part in name.split("."):
        found = getattr(found, part, None)
    if not callable(found):
        raise PoolError(f"{place} has no function {quote(name)}; check the name after the colon")
    function: Callable[..., Any] = found
    return function


def _run_file(path: Path) -> Any:
    """Once, so that forward and backward share the module."""
    name = path.stem if path.stem not in sys.modules else f"poolcli_subject_{path.stem}"
    for known in (path.stem, name):
        if getattr(sys.modules.get(known), "__file__", None) == str(path):
            return sys.modules[known]
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _read(name: str, returned: Any, case: Case) -> dict[str, Source]:
    """Copies, since a function may use its buffer again."""
    is_pair = name == "y" and isinstance(returned, tuple) and len(returned) == 2
    tensors = dict(zip(("y", "indices"), returned, strict=True)) if is_pair else {name: returned}
    if tensors[name] is None:
        raise PoolError(f"the function returned None instead of {name}")
    sources = {key: Source.of(tensor, key) for key, tensor in tensors.items() if tensor is not None}
    return {key: replace(s, array=s.array.copy()) for key, s in sources.items() if key == name or case.plan.selects}


def _story(error: BaseException) -> str:
    """The traceback from the function's own frame on."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__name__", "").partition(".")[0] == "poolcli":
        frames = frames.tb_next
    if isinstance(error, PoolError) and frames is None:
        return str(error)
    return "".join(traceback.format_exception(type(error), error, frames)).strip()


@contextlib.contextmanager
def _limited(seconds: float | None) -> Iterator[None]:
    """Python can interrupt only its main thread, and only between its own instructions."""
    if seconds is None or not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        yield
        return

    def interrupt(*_: object) -> None:
        raise _Late

    earlier = signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, min(seconds, 1e8))
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, earlier)
