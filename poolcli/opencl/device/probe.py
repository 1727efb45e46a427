"""Tries each device in a child process, because a broken driver can abort the one that uses it.

Run as `python -m poolcli.opencl.device.probe FIRST`, it prints JSON lines: the list of devices, then what is wrong
(or null) with each device from number FIRST on.
"""

import json
import os
import sys

import numpy as np

from poolcli.opencl.device.driver import cl, list_devices
from poolcli.opencl.device.runtime import Runtime, first_cause, source_of


def _describe(device: cl.Device) -> dict[str, object]:
    is_cpu, is_gpu = device.type & cl.device_type.CPU, device.type & cl.device_type.GPU
    return {
        "name": device.name.strip(),
        "platform": f"{device.platform.name.strip()} {device.driver_version.strip()}",
        "type": "cpu" if is_cpu else "gpu" if is_gpu else "other",
        "units": device.max_compute_units,
        "memory": device.global_mem_size,
        "fp64": "cl_khr_fp64" in device.extensions,
    }


def _fault(device: cl.Device) -> str | None:
    salt = int.from_bytes(os.urandom(3), "little")  # a cached build would hide a missing linker
    numbers = np.arange(8, dtype=np.int32)
    result = np.zeros_like(numbers)
    try:
        runtime = Runtime(device)
        kernel = runtime.kernel(source_of({"SALT": salt}, ["probe.cl"]), "probe")
        with runtime.session(in_place=False) as session:
            session.launch(kernel, numbers.size, 1, [session.read(numbers), session.write(result)])
    except Exception as error:
        return first_cause(error.__cause__ or error)
    return None if np.array_equal(result, numbers + salt) else "a test kernel gave a wrong result"


if __name__ == "__main__":
    devices = list_devices()
    print(json.dumps({"devices": [_describe(device) for device in devices]}), flush=True)
    for candidate in devices[int(sys.argv[1]) :]:
        print(json.dumps({"fault": _fault(candidate)}), flush=True)
