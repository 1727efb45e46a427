"""What a request says, as plain fields. The public Pool reads and checks them."""

from dataclasses import dataclass, fields
from typing import Any

from poolcli.core import notation


@dataclass(frozen=True)
class Options:
    """A field that a stored Pool lacks takes the default here."""

    kind: str = "max"
    kernel: notation.PerAxis | None = None
    stride: notation.PerAxis | None = None
    padding: notation.Padding = 0
    dilation: notation.PerAxis = 1
    ceil_mode: bool = False
    count_include_pad: bool | None = None
    divisor: int | None = None
    power: float | None = None
    global_pool: bool = False
    output_size: notation.OutputSize | None = None
    dims: int | None = None
    layout: str | None = None
    dialect: str = "dfdx"
    rules: tuple[tuple[str, str], ...] = ()
    strict: bool = False
    zero_point: int | None = None
    output_zero_point: int | None = None
    scale: float | None = None
    output_scale: float | None = None
    clamp: tuple[float, float] | None = None
    activation: str | None = None


OPTION_NAMES = tuple(field.name for field in fields(Options))
QUANTISING = ("zero_point", "output_zero_point", "scale", "output_scale")
PER_AXIS = ("kernel", "stride", "padding", "dilation", "output_size")


def options_of(op: Options) -> dict[str, Any]:
    """The keyword arguments that make this operation again."""
    said = (name for name in OPTION_NAMES if name in ("kind", "dialect") or getattr(op, name) != getattr(Options, name))
    return {name: getattr(op, name) for name in said} | ({"rules": dict(op.rules)} if op.rules else {})


def axis_counts(op: Options) -> dict[str, int]:
    """The number of pooled axes, according to each option that says it."""
    counts = {name: len(value) for name in PER_AXIS if isinstance(value := getattr(op, name), tuple)}
    return counts | ({"dims": op.dims} if op.dims else {})


def rounds_up(op: Options) -> bool:
    """Named paddings ignore ceil mode."""
    return op.ceil_mode and op.padding not in notation.NAMED_PADDINGS
