"""bench, devices and dialects."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from poolcli.cli import options, output
from poolcli.cli.options import command, option
from poolcli.compute import backends, timing
from poolcli.core import notation
from poolcli.core.dtypes import DType
from poolcli.core.rules import CHOICES
from poolcli.core.spelling import spell_shape
from poolcli.dialects import DIALECTS
from poolcli.errors import DeviceError, PoolError
from poolcli.pool import Pool
from poolcli.request.resolve import resolve
from poolcli.request.wording import describe

if TYPE_CHECKING:
    from poolcli.opencl.device.health import DeviceReport


@command("bench 32,64,112,112 -k 3 -s 2 -p 1 --dialect torch", "bench 8,512,20,20 -k 5 --backward --device cpu")
@click.argument("sizes", metavar="SHAPE")
@option("--backward", is_flag=True, help="Time backward instead of forward.")
@options.drawn_dtype
@option(
    "--repeat", type=click.IntRange(min=1), default=15, metavar="N", help="Calls to take the median of. Default: 15."
)
@options.device
@options.as_json
@options.operation
def bench(
    sizes: str, backward: bool, dtype: DType, repeat: int, device: str | None, as_json: bool, given: dict[str, Any]
) -> None:
    """Time an operation on random data of this SHAPE.

    The streaming limit is a kernel that only reads the inputs and writes the output.
    """
    op = Pool(**given)
    plan = resolve(op, notation.shape(sizes), dtype, "backward" if backward else "forward")
    if 0 in plan.input_shape:
        raise PoolError("the shape is empty, so there is nothing to time; give sizes of at least 1")
    backend = backends.select(device, dtype)
    found = timing.measure(plan, backend, backward=backward, repeat=repeat)
    spans = {
        "call": (found.seconds, found.stream_seconds),
        "kernels": (found.kernel_seconds, found.stream_kernel_seconds),
    }
    rates = {
        name: {
            "milliseconds": seconds * 1e3,
            "gb_per_s": found.bytes_moved / seconds / 1e9,
            "share_of_stream": limit and limit / seconds,
        }
        for name, (seconds, limit) in spans.items()
        if seconds
    }
    if as_json:
        facts = {
            "device": backend.name,
            "shape": plan.input_shape,
            "bytes": found.bytes_moved,
            "kernel_names": found.kernels,
        }
        output.print_json(facts | rates["call"] | {"kernels": rates.get("kernels")})
        return
    shapes = f"{spell_shape(plan.input_shape)} -> {spell_shape(plan.output_shape)} {dtype.name}"
    output.say(f"{'backward' if backward else 'forward'} {describe(op, plan)}: {shapes} on {backend.name}")
    for name, rate in rates.items():
        share = f", {rate['share_of_stream']:.0%} of the streaming limit" if rate["share_of_stream"] else ""
        output.say(f"{name + ':':9}{rate['milliseconds']:.3f} ms, {rate['gb_per_s']:.1f} GB/s{share}")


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


@command("dialects", "forward x.npy -k 2 --dialect torch --rule ties=all")
@options.as_json
def dialects(as_json: bool) -> None:
    """Show each framework's rules, and the values that --rule takes."""
    columns = {name: dialect.row() for name, dialect in DIALECTS.items()}
    if as_json:
        limits = {name: [limit.text for limit in dialect.limits] for name, dialect in DIALECTS.items()}
        output.print_json({"dialects": columns, "choices": CHOICES, "strict": limits})
        return
    rules = next(iter(columns.values()))
    output.table(["rule", *columns], [[rule, *(column[rule] for column in columns.values())] for rule in rules])
    output.say("", *(f"--rule {name}={'|'.join(choices)}" for name, choices in CHOICES.items()))
