"""What a request says, as plain fields. The public Pool reads and checks them."""

from dataclasses import dataclass, fields
from typing import Any

from poolcli.core import notation


@dataclass(frozen=True)
class Options:
    kind: str
    kernel: notation.PerAxis | None
    stride: notation.PerAxis | None
    padding: notation.Padding
    dilation: notation.PerAxis
    ceil_mode: bool
    count_include_pad: bool | None
    divisor: int | None
    power: float | None
    global_pool: bool
    output_size: notation.OutputSize | None
    dims: int | None
    layout: str | None
    dialect: str
    rules: tuple[tuple[str, str], ...]
    strict: bool
    zero_point: int | None
    output_zero_point: int | None
    scale: float | None
    output_scale: float | None
    clamp: tuple[float, float] | None
    activation: str | None


OPTION_NAMES = tuple(field.name for field in fields(Options))
QUANTISING = ("zero_point", "output_zero_point", "scale", "output_scale")
PER_AXIS = ("kernel", "stride", "padding", "dilation", "output_size")
# What an option holds if it is left out, where that is not None.
_UNSAID = {"padding": 0, "dilation": 1, "ceil_mode": False, "global_pool": False, "rules": (), "strict": False}


def options_of(op: Options) -> dict[str, Any]:
    """The keyword arguments that make this operation again."""
    said = (name for name in OPTION_NAMES if name in ("kind", "dialect") or getattr(op, name) != _UNSAID.get(name))
    return {name: getattr(op, name) for name in said} | ({"rules": dict(op.rules)} if op.rules else {})


def axis_counts(op: Options) -> dict[str, int]:
    """The number of pooled axes, according to each option that says it."""
    counts = {name: len(value) for name in PER_AXIS if isinstance(value := getattr(op, name), tuple)}
    return counts | ({"dims": op.dims} if op.dims else {})


def rounds_up(op: Options) -> bool:
    """Named paddings ignore ceil mode."""
    return op.ceil_mode and op.padding not in notation.NAMED_PADDINGS
