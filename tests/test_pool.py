import pickle

import numpy as np
import pytest

import poolcli
from poolcli import Pool, PoolError
from poolcli.core.options import OPTION_NAMES
from tests.support.randomness import pick


def test_a_pool_is_frozen_hashable_and_picklable():
    op = Pool("max", kernel=[3, 2], padding=[[0, 1], [1, 2]], rules={"ties": "all"}, dialect="torch")
    assert pickle.loads(pickle.dumps(op)) == eval(repr(op)) == op
    assert len({op, pickle.loads(pickle.dumps(op))}) == 1
    with pytest.raises(AttributeError):
        op.kernel = 5


@pytest.mark.parametrize("spelling", ["3,2", "3x2", "3X2", "(3, 2)", "[3, 2]", (3, 2), np.array([3, 2])])
def test_per_axis_spellings(spelling):
    assert Pool(kernel=spelling).kernel == (3, 2)


@pytest.mark.parametrize("spelling", ["0:1,1:2", "[[0, 1], [1, 2]]", "((0,1),(1,2))", [(0, 1), [1, 2]]])
def test_uneven_padding_spellings(spelling):
    assert Pool(kernel=2, padding=spelling).output_shape((4, 4)) == (4, 6)


def test_names_match_in_any_case():
    loud = Pool("AVG", 2, padding="SAME_UPPER", layout="NHWC", dialect="Torch", rules={"Last_Window": "KEEP"})
    assert loud == Pool(
        "avg", 2, padding="same", layout="channels-last", dialect="torch", rules={"last-window": "keep"}
    )


@pytest.mark.parametrize(
    ("options", "shape", "expected"),
    [
        ({}, (9,), (8,)),
        ({}, (3, 9, 9), (3, 8, 8)),
        ({}, (1, 1, 9, 9, 9), (1, 1, 8, 8, 8)),
        ({}, (2, 2, 2, 2, 9, 9), (2, 2, 2, 2, 8, 8)),
        ({"dims": 1}, (3, 9, 9), (3, 9, 8)),
        ({"stride": [2]}, (3, 9, 9), (3, 9, 4)),
        ({"padding": "0:1"}, (3, 9, 9), (3, 9, 9)),
        ({"dialect": "onnx"}, (3, 9, 9), (3, 9, 8)),
        ({"dialect": "tensorflow"}, (3, 9, 9), (3, 8, 9)),
        ({"dialect": "torch"}, (3, 9, 9), (3, 4, 4)),
        ({"dialect": "torch", "ceil_mode": True, "padding": 1}, (5, 5), (3, 3)),
        ({"dialect": "jittor", "ceil_mode": True, "padding": 1}, (5, 5), (4, 4)),
    ],
)
def test_which_axes_are_pooled_and_to_what_size(options, shape, expected):
    assert Pool(kernel=2, **options).output_shape(shape) == expected


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "no window"),
        ({"kernel": 2, "global_pool": True}, "contradict"),
        ({"output_size": 2, "stride": 2}, "contradict"),
        ({"kernel": [2, 2], "dims": 3}, "disagree"),
        ({"kernel": 2, "stride": 0}, "stride must be at least 1"),
        ({"kernel": 2.5}, "whole numbers"),
        ({"kernel": 2, "divisor": 3}, "divisor= is for kind='avg'"),
        ({"kind": "lp", "kernel": 2, "power": "inf"}, "finite"),
        ({"kernel": 2, "padding": 10**9}, "above the limit"),
        ({"kernel": 2, "padding": 10**5}, "the output would be"),
        ({"kernel": 2, "rules": {"ties": "any"}}, "first, last, all, split"),
        ({"kernel": 9}, "larger than the padded input"),
    ],
)
def test_refusals_name_the_cause(options, words):
    with pytest.raises(PoolError, match=words):
        Pool(**options).output_shape((1, 1, 4, 4))


@pytest.mark.parametrize(
    ("dialect", "options", "call"),
    [
        ("dfdx", {}, lambda x, op: poolcli.forward(x, op, return_indices=True)),
        ("dfdx", {"stride": [1, 2]}, poolcli.forward),
        ("etl", {}, lambda x, op: poolcli.backward(x, np.ones((1, 1, 2, 2)), op)),
        ("jittor", {"kind": "min"}, lambda x, op: poolcli.forward(x, op, return_indices=True)),
        ("onnx", {"padding": 2}, poolcli.forward),
    ],
)
def test_strict_refuses_what_works_without_it(dialect, options, call):
    x = np.ones((1, 1, 5, 5))
    call(x, Pool(kernel=2, dialect=dialect, **options))
    with pytest.raises(PoolError, match=f"{dialect} accepts only"):
        call(x, Pool(kernel=2, dialect=dialect, strict=True, **options))


def test_any_option_value_gives_a_shape_or_a_refusal(rng):
    junk = [
        None,
        True,
        0,
        1,
        2,
        -1,
        10**30,
        10**5000,
        1.5,
        np.nan,
        "",
        "x",
        "2,",
        "1:",
        ":",
        "()",
        "((",
        "same",
        "²",
        b"2",
    ]
    junk += [[], [1], [1, 2], [None], [[1, 2], 3], [[[1]]], [[]], {}, {"a": 1}, {1: 2}, object(), np.zeros((2, 2)), 1j]
    accepted = 0
    for _ in range(4000):
        options = {"kernel": 2} | {pick(rng, OPTION_NAMES): pick(rng, junk) for _ in range(rng.integers(1, 3))}
        try:
            accepted += len(Pool(**options).output_shape(pick(rng, [(1, 2, 5, 5)] * 100 + junk))) > 0
        except PoolError as error:
            assert "\n" not in str(error)
    assert accepted > 100
