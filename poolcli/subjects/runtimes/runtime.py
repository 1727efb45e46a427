"""What every runtime offers: it is a function of (x, case), as a Python subject is."""

import contextlib
import importlib.util
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

from poolcli.casefiles.case import Case
from poolcli.core.dtypes import Array
from poolcli.core.spelling import quote
from poolcli.errors import PoolError

WITH_INDICES = "+indices"


class Runtime(ABC):
    """`provider` is the device or the set of kernels to run on, in the runtime's own words.

    `indices` gives an ONNX MaxPool its second output. That takes another code path than the one that most models meet.
    """

    name: ClassVar[str]
    packages: ClassVar[Mapping[str, str]]  # Each module that it needs, with the name that pip knows it by.
    defaults: ClassVar[Mapping[str, str]]  # Options of the cases, unless the user gives others.
    model_format: ClassVar[str | None] = None
    backward: Callable[[Array, Array, Case], Array] | None = None

    def __init__(self, provider: str | None = None, indices: bool = False) -> None:
        self.provider, self.indices = provider, indices
        self._library: Any = None

    @property
    def spec(self) -> str:
        named = f"{self.name}:{self.provider}" if self.provider else self.name
        return named + WITH_INDICES if self.indices else named

    @property
    def version(self) -> str:
        return str(self.load().__version__).partition("-")[0].partition("+")[0]

    def require_installed(self) -> None:
        missing = [package for module, package in self.packages.items() if importlib.util.find_spec(module) is None]
        if missing:
            raise PoolError(f"the runtime {self.name} is not installed; get it with `pip install {' '.join(missing)}`")

    def load(self) -> Any:
        """Imports the runtime once, with its telemetry off, and checks the provider. Gives its module."""
        if self._library is None:
            try:
                library = self._imported()
            except (ImportError, OSError) as error:
                packages = " ".join(self.packages.values())
                raise PoolError(f"cannot import {self.name}: {error}; try `pip install --upgrade {packages}`") from None
            if self.provider:
                self._require_provider(library)
            self._library = library
        return self._library

    @abstractmethod
    def __call__(self, x: Array, case: Case) -> Array | tuple[Array, Array]:
        """Gives y, or y and the indices. Raises NotImplementedError for a case that the runtime refuses."""

    def model_files(self, case: Case) -> dict[str, bytes]:
        """The models that it runs for this case, by their names in a finding's folder."""
        return {}

    def run_model(self, path: str, inputs: Mapping[str, Array], wanted: Sequence[str]) -> list[Array]:
        """Runs a whole model in its `model_format`, and gives the tensors that have the `wanted` names."""
        raise NotImplementedError(f"{self.name} reads no models")

    @abstractmethod
    def _imported(self) -> Any: ...

    def _providers(self, library: Any) -> Sequence[str]:
        return ()

    def _require_provider(self, library: Any) -> None:
        providers = self._providers(library)
        if self.provider not in providers:
            way = f"choose from {', '.join(providers)}" if providers else "give its name alone"
            raise PoolError(f"{self.name} has no provider {quote(self.provider)} here; {way}")


@contextlib.contextmanager
def declining() -> Iterator[None]:
    """Runtimes refuse a valid node with exceptions of every type. Only one that dies has crashed."""
    try:
        yield
    except Exception as error:
        raise NotImplementedError(" ".join(str(error).split())) from None
