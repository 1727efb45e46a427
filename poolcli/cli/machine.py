"""bench, devices and dialects."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import click

from poolcli.cli import options, output, subjects
from poolcli.cli.options import command, option
from poolcli.cli.subjects import Named
from poolcli.compute import backends, timing
from poolcli.core import notation
from poolcli.core.dtypes import DType
from poolcli.core.rules import CHOICES, RULES
from poolcli.core.spelling import flags_for, spell_shape
from poolcli.dialects import DIALECTS
from poolcli.dialects.dialect import ROW_GROUPS, Dialect
from poolcli.errors import DeviceError, PoolError
from poolcli.judging.tolerance import Tolerance
from poolcli.pool import Pool
from poolcli.request.resolve import resolve
from poolcli.request.wording import describe

if TYPE_CHECKING:
    from poolcli.opencl.device.health import DeviceReport


@command(
    "bench 32,64,112,112 -k 3 -s 2 -p 1 --dialect torch",
    "bench 8,512,20,20 -k 5 --backward --c my_pool.c",
    cls=subjects.TakesProgram,
)
@click.argument("sizes", metavar="SHAPE")
@options.drawn_dtype
@option(
    "--repeat", type=click.IntRange(min=1), default=15, metavar="N", help="Calls to take the median of. Default: 15."
)
@options.device
@options.as_json
@subjects.subject(backward_help="Time backward instead of forward.")
@options.operation
@options.tolerance
def bench(
    sizes: str,
    dtype: DType,
    repeat: int,
    device: str | None,
    as_json: bool,
    named: Named,
    given: dict[str, Any],
    **tolerance: Any,
) -> int:
    """Time an operation on random data of this SHAPE; your code too, once its result is verified.

    The streaming limit is a kernel that only reads the inputs and writes the output.
    """
    op, backward = Pool(**given), named.backward
    plan = resolve(op, notation.shape(sizes), dtype, "backward" if backward else "forward")
    if 0 in plan.input_shape:
        raise PoolError("the shape is empty, so there is nothing to time; give sizes of at least 1")
    if named.program:
        raise PoolError("timing a command would time its start and its files; give --python, --c or --lib")
    theirs = None
    if named:
        from poolcli.fuzzing.stopwatch import verified_seconds

        with named.opened() as subject:
            outcome, theirs = verified_seconds(subject, op, plan, backward, Tolerance(**tolerance), repeat)
        if theirs is None:
            report = {"verdict": "fail"} if outcome.report is None else outcome.report.as_json() | {"verdict": "fail"}
            story = str(outcome.report) if outcome.kind == "wrong" else f"FAIL: {outcome.kind} {outcome.detail}"
            output.print_json(report | {"outcome": outcome.kind}) if as_json else output.say(story, "It was not timed.")
            return 1
    backend = backends.select(device, dtype)
    found = timing.measure(plan, backend, backward=backward, repeat=repeat)
    spans = {
        "call": (found.seconds, found.stream_seconds),
        "kernels": (found.kernel_seconds, found.stream_kernel_seconds),
        "yours": (theirs, found.stream_seconds),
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
        yours = (
            {"verdict": "pass", "subject": rates["yours"] | {"against_poolcli": theirs / found.seconds}}
            if theirs
            else {}
        )
        output.print_json(facts | rates["call"] | {"kernels": rates.get("kernels")} | yours)
        return 0
    shapes = f"{spell_shape(plan.input_shape)} -> {spell_shape(plan.output_shape)} {dtype.name}"
    output.say(f"{'backward' if backward else 'forward'} {describe(op, plan)}: {shapes} on {backend.name}")
    for name, rate in rates.items():
        share = f", {rate['share_of_stream']:.0%} of the streaming limit" if rate["share_of_stream"] else ""
        output.say(f"{name + ':':9}{rate['milliseconds']:.3f} ms, {rate['gb_per_s']:.1f} GB/s{share}")
    if theirs:
        output.say(f"Your result is right, and takes {theirs / found.seconds:.2f} times as long as poolcli's call.")
    return 0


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


@command("dialects", "dialects tflite", "forward x.npy -k 2 --dialect torch --rule ties=all")
@click.argument("name", metavar="[NAME]", type=options.one_of(DIALECTS), required=False)
@options.as_json
def dialects(name: str | None, as_json: bool) -> None:
    """Show each framework's rules and the values that --rule takes, or all about one."""
    chosen = {name: DIALECTS[name]} if name else DIALECTS
    rows = {name: dialect.row() for name, dialect in chosen.items()}
    if as_json:
        limits = {name: [limit.text for limit in dialect.all_limits] for name, dialect in chosen.items()}
        names = {name: dialect.names for name, dialect in chosen.items()}
        output.print_json({"dialects": rows, "choices": CHOICES, "strict": limits, "names": names})
    elif name:
        output.say(*_wrapped(_portrait(DIALECTS[name])))
    else:
        for group in ROW_GROUPS:
            cells = {name: [re.sub(";.*", "*", row[rule]) for rule in group] for name, row in rows.items()}
            shown = [[name, *row] for name, row in cells.items() if set(row) != {"-"}]
            output.table(["dialect", *(rule.removeprefix("default ") for rule in group)], shown)
            output.say("")
        legend = "* has exceptions, which `poolcli dialects NAME` tells. - cannot be shown."
        output.say(legend, "", *_wrapped(f"--rule {name}={'|'.join(choices)}" for name, choices in CHOICES.items()))


def _portrait(dialect: Dialect) -> Iterator[str]:
    yield f"{dialect.name}:"
    for rule, cell in dialect.row().items():
        choice, _, exceptions = cell.partition("; ")
        if rule in RULES and choice != "-":
            yield f"  {rule}={choice}: {RULES[rule].meanings[choice]}"
            yield from (f"    except {exception}" for exception in exceptions.split("; ") if exception)
        else:
            yield f"  {rule}: {'cannot be shown' if cell == '-' else cell}"
    if "count_include_pad" in dialect.names:
        yield "  --no-count-include-pad is divisor={}, and --count-include-pad divisor={}".format(
            *dialect.flag_divisors
        )
    if dialect.clamps_to_finite:
        yield "  without a clamp, floats are clamped to their finite range"
    yield from ("", "Its names:")
    yield from (f"  {flags_for({key: True})[0]}: {own.replace('`', '')}" for key, own in dialect.names.items())
    yield from ("", "Under --strict it accepts only:", *(f"  {limit.text}" for limit in dialect.all_limits))


def _wrapped(lines: Iterable[str]) -> list[str]:
    return [textwrap.fill(line, 80, subsequent_indent="      ", break_on_hyphens=False) for line in lines]
