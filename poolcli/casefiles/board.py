"""Cases and their accepted results as one C header, which tests a kernel on a board."""

import itertools
import math
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from poolcli.casefiles import c_case
from poolcli.casefiles.case import Case
from poolcli.core import dtypes, pieces
from poolcli.core.dtypes import Array, ElementType
from poolcli.judging import accepted, plain_faults
from poolcli.reference.backend import pooling
from poolcli.tensors.blocks import Source
from poolcli.version import __version__

CODE_BYTES = 768  # of poolcli_selftest and its variables, with room to spare
_RECORD_BYTES = c_case.STRUCT_BYTES + 32 + 3 * 32  # and its pointers, and the most that aligning its arrays wastes
# Infinity as a constant. An expression that overflows would be computed at start-up in C++.
_NO_BOUND = """#ifdef __GNUC__
#define POOLCLI_NO_BOUND __builtin_huge_val()
#else
#include <math.h>
#define POOLCLI_NO_BOUND HUGE_VAL
#endif"""
_VALUE_TYPES = {"float32": "float", "float64": "double"}


def header(cases: list[Case]) -> str:
    element, most = cases[0].plan.element, max(math.prod(case.plan.output_shape) for case in cases)
    infinity = _bits(dtypes.convert(np.array([np.inf]), element.dtype))[0] if element.is_float else None
    whole = f"{'u' * (not element.lowest or element.is_float)}int{8 * element.size}_t"
    vectors = [line for number, case in enumerate(cases) for line in _arrays(number, case)]
    vectors += [
        "static const poolcli_vector poolcli_vectors[] = {",
        *itertools.starmap(_record, enumerate(cases)),
        "};",
    ]
    lines = [
        f"/* {len(cases)} test cases from poolcli {__version__}. Include it once, and call poolcli_selftest(). */",
        c_case.HEADER.read_text(),
        f"typedef uint{8 * element.size}_t poolcli_bits;",
        f"typedef {_VALUE_TYPES.get(element.name, whole)} poolcli_value;",
        f"#define POOLCLI_INFINITY {infinity}" if infinity else f"#define POOLCLI_SIGNED {int(bool(element.lowest))}",
        _NO_BOUND,
        f"#define POOLCLI_MOST_OUTPUTS {most}",
        "#define POOLCLI_TENSOR(count) union { poolcli_bits bits[count]; poolcli_value values[count]; }",
        "",
        Path(__file__).with_name("selftest.c").read_text().replace("POOLCLI_VECTORS", "\n".join(vectors)),
    ]
    return "\n".join(lines)


def is_header(path: Path) -> bool:
    with open(path, "rb") as file:
        return bool(re.match(rb"/\* \d+ test cases from poolcli ", file.read(80)))


def accepted_ranges(case: Case) -> tuple[Array, Array] | None:
    """The least and the most for each output, reversed where it may be anything.

    None if a board cannot judge the case: its right answers form no range, or the ranges cover a plain fault.
    """
    plan, piece = case.plan, pieces.whole(case.plan)
    with np.errstate(all="ignore"):
        pooled = pooling(plan, piece, Source.of(case.x, "x").block(plan, piece.cells))
        right = accepted.for_output(pooled)
        ends = right.ranges()
        if ends is None or np.broadcast_to(right.unspecified, ends[0].shape).all():
            return None
        if any(plain_faults.in_output(pooled, right.compare(end), is_printed=False) for end in ends):
            return None
    low, high = (
        np.where(right.unspecified, np.array(free, end.dtype), end) for end, free in zip(ends, (1, 0), strict=True)
    )
    return low, high


def _is_exact(case: Case) -> bool:
    plan = case.plan
    if plan.selects:
        return not plan.rules.leniencies & {"nan", "specified"}
    return plan.requantises and not plan.rules.scales_in_floats


def output_bytes(case: Case) -> int:
    return math.prod(case.plan.output_shape) * case.x.itemsize


def stored_bytes(case: Case) -> int:
    return _RECORD_BYTES + case.x.nbytes + output_bytes(case) * (1 if _is_exact(case) else 2)


def _arrays(number: int, case: Case) -> Iterator[str]:
    plan, ends = case.plan, accepted_ranges(case)
    assert ends is not None
    yield f"/* {number}: {repr(case)[1:-1]} */"
    yield f"static const POOLCLI_TENSOR({case.x.size}) poolcli_x{number} = {{{_listed(case.x, plan.element)}}};"
    for name, end in list(zip(("low", "high"), ends, strict=True))[: 1 if _is_exact(case) else 2]:
        yield f"static const poolcli_bits poolcli_{name}{number}[] = {_listed(end, plan.element)};"


def _record(number: int, case: Case) -> str:
    high = "low" if _is_exact(case) else "high"
    arrays = f"&poolcli_x{number}, poolcli_low{number}, poolcli_{high}{number}"
    return f"    {{{_literal(c_case.fields(case))},\n     {arrays}, {math.prod(case.plan.output_shape)}}},"


def _literal(value: Any) -> str:
    if isinstance(value, list):
        return "{" + ", ".join(map(_literal, value)) + "}"
    return repr(value).replace("inf", "POOLCLI_NO_BOUND")


def _listed(values: Array, element: ElementType) -> str:
    numbers = ", ".join(_bits(dtypes.convert(values, element.dtype)))
    return "{\n" + textwrap.fill(numbers, 120, initial_indent="    ", subsequent_indent="    ") + "}"


def _bits(values: Array) -> list[str]:
    return [f"{bits:#x}" for bits in np.ascontiguousarray(values).reshape(-1).view(f"u{values.itemsize}").tolist()]
