"""A case as C sees it: the struct of poolcli.h."""

import struct
from pathlib import Path
from typing import Any

from poolcli.casefiles.case import Case
from poolcli.core.rules import KINDS

HEADER = Path(__file__).with_name("poolcli.h")
_DTYPES = "float32 int8 uint8 int16 uint16 int32 uint32 int64 uint64 float64 float16 bfloat16".split()  # noqa: SIM905
_LAYOUT = struct.Struct("35i5d")
STRUCT_BYTES = _LAYOUT.size


def fields(case: Case) -> list[Any]:
    """In the struct's order."""
    plan, axes, quantisation = case.plan, case.plan.axes, case.plan.quantisation
    channels = plan.channels * plan.planes_per_sample
    per_axis = [
        [int(getattr(axis, name)) for axis in axes] + [unused] * (3 - len(axes))
        for name, unused in {
            "size": 1,
            "out": 1,
            "kernel": 1,
            "stride": 1,
            "dilation": 1,
            "lo": 0,
            "hi": 0,
            "adaptive": 0,
        }.items()
    ]
    return [
        *(KINDS.index(plan.kind), _DTYPES.index(plan.element.name), len(axes), len(plan.trailing)),
        *(plan.planes * plan.channels // channels, channels, *per_axis),
        *(int(case.ceil_mode), int(case.count_include_pad), plan.divisor or 0),
        *((point + 2**31) % 2**32 - 2**31 for point in (quantisation.zero_point, quantisation.output_zero_point)),
        *[float(n) for n in (quantisation.scale, quantisation.output_scale, *plan.bounds, plan.power)],
    ]


def packed(case: Case) -> bytes:
    return _LAYOUT.pack(*(n for field in fields(case) for n in (field if isinstance(field, list) else [field])))
