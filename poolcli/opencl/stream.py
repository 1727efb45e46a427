"""Runs the streaming kernel: the least time in which a device can read an input and write an output."""

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.opencl.backend import OpenCLBackend
from poolcli.opencl.device.runtime import source_of
from poolcli.tensors import memory

_BURST = 16  # vectors that the larger of the input and the output moves at a time


def stream(backend: OpenCLBackend, x: Array, output_bytes: int) -> None:
    runtime = backend.runtime
    width = 64 if runtime.is_cpu else 16
    inputs, outputs = x.nbytes // width, -(-output_bytes // width)
    burst = _BURST if runtime.is_cpu else _BURST // 4
    reads, writes = (max(1, round(burst * count / max(inputs, outputs))) for count in (inputs, outputs))
    if runtime.is_cpu:
        name, group, items = "cpu_stream", 1, runtime.limits.units * 32
        defines = {"UNALIGNED": 1, "NONTEMPORAL": int(runtime.limits.outgrow_cache(x.nbytes, output_bytes))}
    else:
        name, defines, group = "gpu_stream", {}, min(256, runtime.limits.max_group)
        items = max(-(-inputs // reads), -(-outputs // writes))
    with runtime.session(in_place=runtime.is_cpu) as session:
        output = memory.aligned(outputs * width)
        counts = map(np.int64, (inputs, outputs, reads, writes))
        kernel = runtime.kernel(source_of(defines, ["cpu_memory.cl", "stream.cl"]), name)
        session.launch(kernel, items, group, [session.read(x), session.write(output), *counts])
