"""Each `when` is held against random cases that poolcli did not draw, by a reader of terms that is not poolcli's."""

import math
import operator
import random
import re

import numpy as np
import pytest

import poolcli
from poolcli import Pool, PoolError
from poolcli.casefiles.case import Case

PINS = {"dialect": "torch", "kind": "max,avg", "dtype": "float32", "windows": "sliding", "divisor": "none"}
TESTS = {">=": operator.ge, "<=": operator.le, "=": operator.eq, "!=": operator.ne}


def sizes(case):
    batch, *rest = case.x.shape
    channels = rest.pop(-1 if case.layout == "channels-last" else 0)
    output = case.output_shape[1:-1] if case.layout == "channels-last" else case.output_shape[2:]
    numbers = {"batch": batch, "channels": channels, "planes": batch * channels, "cells": math.prod(rest)}
    numbers |= {"taps": math.prod(case.kernel), "elements": case.x.size, "alignment": 64}
    axes = {"input": rest, "output": output, "padding": [max(sides) for sides in case.padding]}
    return numbers | axes | {name: getattr(case, name) for name in ("kernel", "stride", "dilation")}


def holds(term, case):
    name, axis, modulus, relation, value = re.fullmatch(r"(\w+)(?:\[(.+)])?(?:%(\d+))?([<>!]?=)(.+)", term).groups()
    if name == "data":
        data = {"nan": np.isnan(case.x), "inf": np.isinf(case.x), "negative": case.x < 0}
        return any(data.get(each, np.array(len(np.unique(case.x)) < case.x.size)).any() for each in value.split("|"))
    if name not in sizes(case) or (name, axis) == ("padding", None):
        return str("explicit" if name == "padding" else getattr(case, name)).lower() in value.split("|")
    own = sizes(case)[name]
    idle = [int(name != "padding")] * 2
    numbers = [own] if axis is None else own if axis == "*" else [[*idle, *own][int(axis)]]
    return any(TESTS[relation](number % int(modulus) if modulus else number, int(value)) for number in numbers)


def random_case(rng):
    dims, layout = rng.randint(1, 3), rng.choice(["channels-first", "channels-last"])
    kind, kernel = rng.choice(["max", "avg"]), [rng.choice([1, 2, 2, 3, 3, 3, 4, 5]) for _ in range(dims)]
    options = {
        "stride": [rng.choice([1, 2, 2, 3]) for _ in kernel],
        "padding": [rng.randint(0, size // 2) for size in kernel],
        "dilation": [rng.choice([1, 1, 2]) if kind == "max" else 1 for _ in kernel],
        "ceil_mode": rng.random() < 0.5,
        "count_include_pad": rng.random() < 0.5 if kind == "avg" else None,
    }
    plane = [rng.randint(1, (200, 24, 8)[dims - 1]) for _ in kernel]
    batch, channels = rng.randint(1, 4), int(2 ** rng.uniform(0, 6.5))
    shape = (batch, *plane, channels) if layout == "channels-last" else (batch, channels, *plane)
    data = np.random.default_rng(rng.getrandbits(32))
    x = (data.standard_normal(shape) + rng.choice([0, 0, 9])).astype(np.float32)
    x.flat[data.integers(x.size, size=rng.choice([0, 0, 1 + x.size // 9]))] = np.nan
    return Case(Pool(kind, kernel, layout=layout, dims=dims, dialect="torch", strict=True, **options), x)


@pytest.fixture(scope="module")
def independent():
    rng, cases = random.Random(7), []
    while len(cases) < 2500:
        try:
            case = random_case(rng)
            cases.append((case, sizes(case)))
        except PoolError:
            continue
    return cases


def overhangs(n, axis):
    span = (n["kernel"][axis] - 1) * n["dilation"][axis] + 1
    return (n["output"][axis] - 1) * n["stride"][axis] + span > n["input"][axis] + 2 * n["padding"][axis]


FAULTS = {
    "channels": lambda c, n: c.layout == "channels-last" and n["channels"] > 32,
    "channel tail": lambda c, n: c.layout == "channels-last" and n["channels"] > 8 and n["channels"] % 8,
    "column tail": lambda c, n: c.kind == "avg" and n["output"][-1] > 4 and n["output"][-1] % 4 == 3,
    "planes": lambda c, n: n["planes"] > 100,
    "cells": lambda c, n: c.kind == "max" and n["cells"] > 255,
    "taps": lambda c, n: n["taps"] > 16,
    "elements": lambda c, n: c.x.size > 2**14,
    "any dilation": lambda c, n: max(n["dilation"]) > 1 and c.layout == "channels-first",
    "dilation into padding": lambda c, n: any(d > 1 and p for d, p in zip(n["dilation"], n["padding"], strict=True)),
    "not 1-D": lambda c, n: c.dims > 1 and c.kind == "avg" and n["padding"][-2],
    "fast path": lambda c, n: (n["kernel"][-1], n["stride"][-1]) == (3, 2) and n["input"][-1] % 2 == 0,
    "overhang": lambda c, n: c.kind == "avg" and c.count_include_pad and overhangs(n, -1),
    "flag": lambda c, n: c.kind == "avg" and not c.count_include_pad and max(n["padding"]),
    "batch": lambda c, n: n["batch"] > 2 and c.layout == "channels-last",
    "depth": lambda c, n: c.dims == 3 and n["stride"][0] > n["kernel"][0] and n["output"][0] > 1,
    "NaN": lambda c, n: c.kind == "max" and n["kernel"][-1] > 2 and np.isnan(c.x).any(),
    "negative": lambda c, n: c.kind == "max" and max(n["padding"]) and (c.x < 0).any(),
    "period": lambda c, n: n["channels"] % 16 == 0,
    "unequal strides": lambda c, n: c.dims == 2 and c.kind == "avg" and n["stride"][0] != n["stride"][1],
    "one row": lambda c, n: c.dims == 2 and n["output"][0] == 1 and c.ceil_mode,
}


def shares(name, independent, **limits):
    """Of the independent failures that the first finding's `when` excludes, and of the passes that it allows."""

    def subject(x, case):
        wrong = np.cos(np.arange(case.expected.y.size, dtype=np.float32) + x.size).reshape(case.output_shape)
        return wrong if FAULTS[name](case, sizes(case)) else case.expected.y

    when = poolcli.fuzz(subject, **PINS, **limits).findings[0].when
    meets = {True: [], False: []}
    for case, numbers in independent:
        meets[bool(FAULTS[name](case, numbers))].append(all(holds(term, case) for term in when))
    return 1 - np.mean(meets[True]), np.mean(meets[False]), when


@pytest.mark.parametrize("name", ["planes", "any dilation"])
def test_a_condition_is_on_the_product_or_on_any_axis(name, independent):
    outside, inside, when = shares(name, independent, fail_fast=True)
    assert outside == 0 and inside < 0.01, when


@pytest.mark.slow
def test_nine_in_ten_conditions_hold_of_independent_cases(independent):
    found = {name: shares(name, independent, fail_fast=True) for name in FAULTS}
    false = {name: each for name, each in found.items() if not (each[0] < 0.05 and each[1] < 0.15)}
    assert len(false) <= len(FAULTS) // 10, false
