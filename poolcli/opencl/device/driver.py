"""Loads pyopencl and lists devices, around the ways in which installations are known to fail."""

import contextlib

from poolcli.opencl.device import cache, pocl

cache.redirect_if_unwritable()  # pyopencl and PoCL read their settings as they load

import pyopencl as cl  # noqa: E402

__all__ = ["basic_device_beside", "cl", "list_devices"]

_basic_devices: dict[cl.Platform, cl.Device] = {}


def list_devices(with_basic: bool = False) -> list[cl.Device]:
    """`with_basic` also starts PoCL's basic device, if PoCL has not started yet. It is left out of the list."""
    devices: list[cl.Device] = []
    # No platform at all is an error in OpenCL, and so is one without devices.
    with pocl.asking_for_basic(with_basic) as was_asked, contextlib.suppress(cl.Error):
        for platform in cl.get_platforms():
            with contextlib.suppress(cl.Error):
                devices += platform.get_devices()
    for device in list(devices):
        pocl.fix_cpu_name(device.platform.version, device.int_ptr)
        if was_asked and pocl.is_basic(device.platform.name, device.name):
            pocl.unlist(device)
            _basic_devices[device.platform] = device
            devices.remove(device)
    return devices


def basic_device_beside(device: cl.Device) -> cl.Device | None:
    return _basic_devices.get(device.platform)
