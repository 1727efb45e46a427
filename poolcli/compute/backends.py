"""What a backend is, and which one a device name means."""

import os
import warnings
from functools import partialmethod
from typing import Any, Protocol

from poolcli.core.dtypes import Array, DType, Shape
from poolcli.core.pieces import Budget, Piece
from poolcli.core.plan import Plan
from poolcli.core.tasks import Routine
from poolcli.errors import BuildError, DeviceError, PoolWarning
from poolcli.reference.backend import Reference


class Backend(Protocol):
    """Computes pieces. Arrays are C-contiguous (plane, depth, height, width, channel) blocks."""

    @property
    def name(self) -> str: ...

    def budget(self, plan: Plan, elements: int | None = None) -> Budget:
        """How large a piece may be, given that the caller wants no more than `elements`."""

    def forward(self, plan: Plan, piece: Piece, x: Array, y: Array, indices: Array | None) -> None: ...

    def backward(self, plan: Plan, piece: Piece, x: Array, dy: Array, indices: Array | None, dx: Array) -> None: ...

    def overwriting_mask(self, plan: Plan, piece: Piece, x: Array, mask: Array) -> None: ...

    def unpool(self, plan: Plan, y: Array, indices: Array, x: Array) -> None: ...

    def transpose(self, x: Array, result: Array) -> None:
        """From (plane, row, column) to (plane, column, row)."""

    def routine(self, plan: Plan, backward: bool, has_indices: bool, specialised: bool = False) -> Routine | None:
        """The quick way, if any, to run a job of one piece. `specialised` is as if it had long been in use.

        Forward takes x, y and any indices. Backward takes the indices or else x, then dy and dx.
        """

    def unpooling_routine(self, plan: Plan) -> Routine | None:
        """The same for `unpool`. It takes the indices, y and x."""

    def transposing_routine(self, shape: Shape, dtype: DType) -> Routine | None:
        """The same for `transpose`."""


class OrReference:
    """A device, for which the reference stands in on a job whose first kernel cannot be built."""

    def __init__(self, device: Backend) -> None:
        self.device, self.name = device, device.name

    def budget(self, plan: Plan, elements: int | None = None) -> Budget:
        return self.device.budget(plan, elements)

    def routine(self, plan: Plan, backward: bool, has_indices: bool, specialised: bool = False) -> Routine | None:
        return self.device.routine(plan, backward, has_indices, specialised)

    def unpooling_routine(self, plan: Plan) -> Routine | None:
        return self.device.unpooling_routine(plan)

    def transposing_routine(self, shape: Shape, dtype: DType) -> Routine | None:
        return self.device.transposing_routine(shape, dtype)

    def _compute(self, task: str, *arguments: Any) -> None:
        try:
            getattr(self.device, task)(*arguments)
        except BuildError as error:
            getattr(_instead(error), task)(*arguments)

    forward: Any = partialmethod(_compute, "forward")
    backward: Any = partialmethod(_compute, "backward")
    overwriting_mask: Any = partialmethod(_compute, "overwriting_mask")
    unpool: Any = partialmethod(_compute, "unpool")
    transpose: Any = partialmethod(_compute, "transpose")


def name_of(device: str | int | None) -> str:
    return (os.environ.get("POOLCLI_DEVICE", "") if device is None else str(device)).strip() or "auto"


def select(
    device: str | int | None, dtype: DType | None = None, *, fall_back: bool = True, once: bool = False
) -> Backend:
    """The backend for a device name. Only `auto` falls back to the reference, and only with a warning.

    `once` is for a process that runs one job and ends.
    """
    name = name_of(device)
    if name.lower() == "numpy":
        return Reference()
    from poolcli.opencl.selection import open_device

    may_fall_back = fall_back and name.lower() == "auto"
    try:
        backend = open_device(name, dtype, once)
        backend.require(dtype)
        return OrReference(backend) if may_fall_back else backend
    except DeviceError as error:
        if not may_fall_back:
            raise
        return _instead(error)


def _instead(error: DeviceError) -> Reference:
    warnings.warn(f"using the slower NumPy reference, because {error}", PoolWarning, stacklevel=4)
    return Reference()
