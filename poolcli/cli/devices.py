"""`poolcli devices`."""

from dataclasses import asdict
from typing import TYPE_CHECKING

from poolcli.cli.shared import options, output
from poolcli.cli.shared.options import command
from poolcli.errors import DeviceError

if TYPE_CHECKING:
    from poolcli.opencl.device.health import DeviceReport


@command("devices")
@options.as_json
def devices(as_json: bool) -> int:
    """List the OpenCL devices, and try a kernel on each."""
    from poolcli.opencl import selection
    from poolcli.opencl.device import cache, health

    survey = health.survey(fresh=True)
    notes = [text for text in (survey.fault, cache.redirect_if_unwritable()) if text]
    try:
        chosen = selection.choose("auto", survey).index
    except DeviceError:
        chosen = None
    if as_json:
        listed = [asdict(device) | {"works": not device.fault} for device in survey.devices]
        output.print_json({"devices": listed, "auto": chosen, "notes": notes})
        return DeviceError.exit_code if chosen is None else 0
    rows = [_device_row(device, chosen) for device in survey.devices]
    rows.append(
        ["numpy", "the NumPy reference", "cpu", 1, "", "yes", "", "works (auto)" if chosen is None else "works"]
    )
    output.table(["--device", "name", "type", "units", "memory", "fp64", "platform", "state"], rows)
    for text in [f"device {device.index}: {device.fault}" for device in survey.devices if device.fault] + notes:
        output.say("", text)
    return DeviceError.exit_code if chosen is None else 0


def _device_row(device: "DeviceReport", chosen: int | None) -> list[object]:
    state = "broken" if device.fault else "works (auto)" if device.index == chosen else "works"
    memory, fp64 = f"{device.memory / 2**30:.1f} GiB", "yes" if device.fp64 else "no"
    return [device.index, device.name, device.type, device.units, memory, fp64, device.platform, state]
