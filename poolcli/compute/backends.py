"""What a backend is, and which one a device name means."""

import os
import warnings
from typing import Protocol

from poolcli.core.dtypes import Array, DType, Shape
from poolcli.core.pieces import Budget, Piece
from poolcli.core.plan import Plan
from poolcli.core.tasks import Routine
from poolcli.errors import DeviceError, PoolWarning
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

    def routine(self, plan: Plan, backward: bool, has_indices: bool, call: int) -> tuple[Routine | None, float]:
        """The quick way, if any, to run a job of one piece at its call number `call`; and when to ask again.

        Forward takes x, y and any indices. Backward takes the indices or else x, then dy and dx.
        """

    def transposing_routine(self, shape: Shape, dtype: DType) -> Routine | None:
        """The same for `transpose`."""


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

    try:
        backend = open_device(name, dtype, once)
        backend.require(dtype)
        return backend
    except DeviceError as error:
        if name.lower() != "auto" or not fall_back:
            raise
        warnings.warn(f"using the slower NumPy reference, because {error}", PoolWarning, stacklevel=3)
        return Reference()
