"""A case as C sees it: the struct of poolcli.h."""

import struct
from pathlib import Path
from typing import Any

from poolcli.casefiles.case import Case
from poolcli.core.plan import UNPOOLED
from poolcli.core.rules import KINDS

HEADER = Path(__file__).with_name("poolcli.h")
_DTYPES = (
    *("float32", "int8", "uint8", "int16", "uint16", "int32", "uint32"),
    *("int64", "uint64", "float64", "float16", "bfloat16"),
)
_SLIDING, _GLOBAL, _ADAPTIVE = range(3)
_FIELDS = "35i5di"
_PACKED = struct.Struct(f"<{_FIELDS}")
STRUCT_BYTES = struct.calcsize(f"{_FIELDS}0d")  # This is with the padding that aligns its doubles.


def fields(case: Case) -> list[Any]:
    """In the struct's order."""
    plan, quantisation, dims = case.plan, case.plan.quantisation, len(case.plan.axes)
    channels = plan.channels * plan.planes_per_sample
    windows = _GLOBAL if case.op.global_pool else _SLIDING if case.op.output_size is None else _ADAPTIVE
    axes = (*plan.axes, *[UNPOOLED] * (3 - dims))
    numbers = [(a.size, a.out, a.kernel, a.stride, a.dilation, a.lo, a.hi) for a in axes]
    # Where the output's size divides the input's, adaptive windows are sliding ones, and both descriptions hold.
    adaptive = [int(axis.adaptive or (windows == _ADAPTIVE and axis.size % axis.out == 0)) for axis in plan.axes]
    return [
        *(KINDS.index(plan.kind), _DTYPES.index(plan.element.name), dims, len(plan.trailing)),
        *(plan.planes * plan.channels // channels, channels),
        *map(list, zip(*numbers, strict=True)),
        adaptive + [0] * (3 - dims),
        *(int(case.ceil_mode), int(case.count_include_pad), plan.divisor or 0),
        *((point + 2**31) % 2**32 - 2**31 for point in (quantisation.zero_point, quantisation.output_zero_point)),
        *map(float, (quantisation.scale, quantisation.output_scale, *plan.bounds, plan.power)),
        windows,
    ]


def packed(case: Case) -> bytes:
    """The fields, little-endian and without padding."""
    return _PACKED.pack(*[n for field in fields(case) for n in (field if isinstance(field, list) else [field])])
