"""Small requests on which the choices of a rule could give different results."""

import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.core.plan import Plan
from poolcli.core.rules import LAYOUTS
from poolcli.errors import PoolError
from poolcli.generation import data
from poolcli.generation.space import CaseSpace
from poolcli.pool import Pool, edited
from poolcli.request.resolve import resolve

RARE_STYLES = ("adaptive", "wild", "transposed")
_PER_PATTERN = 24
_SEARCH_PATTERNS = ("negative", "ties", "negative", "infinite", "NaN")  # in this order, so that odd NaN spoils least
_SUM_PATTERNS = ("plain", "plain", "positive")
_INTEGER_PATTERNS = ("plain", "halves", "halves", "negative", "ties")


def probes(space: CaseSpace, kind: str, dims: int, style: str) -> Iterator[Case]:
    """`style` is "plain", "sliding", "flagged", "adaptive", "wild" or "transposed". The last three are rare."""
    rng, floats = random.Random(f"{space.seed} {kind} {dims} {style}"), space.dtype.kind not in "iu"
    patterns: Sequence[str] = (
        (_SEARCH_PATTERNS if kind in ("max", "min") else _SUM_PATTERNS) if floats else _INTEGER_PATTERNS
    )
    if style in ("plain", "transposed"):  # every window has a winner, whatever the search starts from
        patterns = ("positive" if floats else "plain",)
    patterns_used = patterns[: 1 if style in RARE_STYLES else None]
    layout = LAYOUTS[space.layout == LAYOUTS[0]] if style == "transposed" else space.layout
    for pattern in (
        pattern
        for pattern in patterns_used
        for _ in range(_PER_PATTERN)
        if not (space.finite and pattern in data.NOT_FINITE)
    ):
        options: dict[str, Any] = {"dialect": "torch", "kind": kind, "dims": dims, "layout": layout}
        options |= _options(rng, space, kind, dims, style)
        try:
            options.update(space.pinned, strict=False)
            if kind == "avg":
                options["divisor"] = space.listed.get("divisor", [None])[0]
            op = Pool(**options)
            channels = (1,) if layout == "channels-last" else ()
            spans = resolve(op, (0, *[2**20] * dims, *channels), space.dtype).axes
            sizes = [(axis.span if op.kernel else 5) + rng.randint(0, 5) for axis in spans]
            shape = space.nearest((2, *sizes, 3) if layout == "channels-last" else (2, 3, *sizes))
            plan = resolve(op, shape, space.dtype)
            if style == "adaptive" and _same_numbers_when_fixed(op, plan):
                continue
        except PoolError:
            continue
        numbers = np.random.default_rng(rng.getrandbits(64))
        x = data.draw_x(numbers, plan, pattern)
        x = np.abs(x) if style == "plain" and floats and kind != "min" else x
        yield Case(op, x, data.draw_dy(numbers, plan) if floats else None, "probe", pattern)


def _same_numbers_when_fixed(op: Pool, plan: Plan) -> bool:
    """Then a subject that merely reads the case's kernel and stride would seem to follow `adaptive=fixed`."""
    fixed = resolve(edited(op, rules={"adaptive": "fixed"}), plan.input_shape, plan.element.dtype)
    return fixed.window_numbers() == plan.window_numbers()


def _options(rng: random.Random, space: CaseSpace, kind: str, dims: int, style: str) -> dict[str, Any]:
    options: dict[str, Any] = {"power": 2 if style == "plain" else rng.choice((1, 2, 3))} if kind == "lp" else {}
    if kind == "avg" and space.dtype.kind in "iu" and space.dtype.itemsize == 1:
        options |= {"zero_point": rng.choice((0, 1, 3, 10, 77)), "scale": 0.0625}
    if style == "adaptive":
        return options | {"output_size": [rng.randint(2, 4) for _ in range(dims)]}
    if space.said.kernel is None:
        return options
    kernel = [rng.randint(2, 5 if dims < 3 else 4) for _ in range(dims)]
    options |= {"kernel": kernel, "stride": [rng.randint(1, 3) for _ in kernel]}
    if style == "plain":
        return options
    padding: Any = [size + 1 if style == "wild" else rng.choice((0, size // 2, size // 2)) for size in kernel]
    padding = 0 if kind == "lp" and style != "wild" else "same" if rng.random() < 0.15 and style != "wild" else padding
    options |= {"padding": padding, "ceil_mode": padding != "same" and rng.random() < 0.6}
    return options | ({"count_include_pad": True} if style == "flagged" else {})
