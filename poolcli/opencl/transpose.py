"""Moves the channels of a host array to its other end."""

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.opencl.device.runtime import Runtime, source_of

_CELLS = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}
_ITEMS_PER_CORE = 32


def transpose(runtime: Runtime, x: Array, result: Array) -> None:
    if not runtime.is_cpu or x.nbytes > runtime.max_buffer:
        result[...] = x.swapaxes(1, 2)
        return
    with runtime.session(in_place=True) as session:
        kernel = runtime.kernel(source_of({"CELL": _CELLS[x.itemsize]}, ["transpose.cl"]), "transpose")
        arguments = [session.read(x), session.write(result), *map(np.int64, x.shape)]
        session.launch(kernel, runtime.limits.units * _ITEMS_PER_CORE, 1, arguments)
