"""Moves the channels of a host array to its other end."""

from poolcli.core.dtypes import Shape
from poolcli.opencl.device.runtime import source_of
from poolcli.opencl.families.tiles import ITEMS_PER_CORE
from poolcli.opencl.problem import Limits
from poolcli.opencl.schedule import Schedule, Slot, Step

_CELLS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


def transposing(shape: Shape, itemsize: int, limits: Limits) -> Schedule:
    """From x of this (plane, row, column) shape to a result. One build serves all shapes."""
    defines = {"CELL": _CELLS[itemsize], "LANES": min(16, limits.vector_bytes // itemsize)}
    source, items = source_of(defines, ["cpu_items.cl", "transpose.cl"]), limits.units * ITEMS_PER_CORE
    return Schedule((Step(source, "transpose", items, 1, shape, (Slot(0), Slot(1)), divisible=True),))
