import os

import pytest

import poolcli
from poolcli import Pool, PoolError
from poolcli.core.rules import CHOICES
from tests.support.randomness import pick

MIXTURES = int(os.environ.get("POOLCLI_TEST_MIXTURES", 3))
SHOWN = ("last-window", "start", "nan", "pad", "ties", "divisor", "index", "adaptive", "lp", "empty")


def following(**conventions):
    def forward(x, case):
        op = Pool(**case.options, **conventions)
        return poolcli.forward(x, op, return_indices=op.kind in ("max", "min"), device="numpy")

    return forward, lambda x, dy, case: poolcli.backward(x, dy, Pool(**case.options, **conventions), device="numpy")


@pytest.mark.parametrize("number", range(MIXTURES))
def test_a_random_mixture_of_rules(rng, number):
    rules = {name: pick(rng, [choice for choice in CHOICES[name] if choice != "open"]) for name in SHOWN}
    forward, backward = following(rules=rules)
    hidden = {"pad": rules["start"] == "zero", "empty": rules["divisor"] == "kernel"}
    hidden["empty"] |= (rules["divisor"], rules["last-window"]) == ("padded", "drop")
    hidden["start"] = rules["nan"] == "first" and rules["pad"] != "ignore" and rules["start"] != "zero"
    expected = dict.fromkeys(CHOICES) | {name: None if hidden.get(name) else rules[name] for name in SHOWN}
    found = poolcli.identify(forward, backward=backward, dims=2).rules
    if rules["start"] == "zero" and rules["nan"] != "propagate":  # a search from 0 has no first cell
        expected["nan"] = None
    assert found == expected


@pytest.mark.parametrize(("dialect", "dtype"), [("torch", "float32"), ("onnx", "float32"), ("tosa", "int8")])
def test_a_dialect_is_named_first(dialect, dtype):
    found = poolcli.identify(following(dialect=dialect)[0], dims=2, dtype=dtype)
    assert found.dialects[0] == dialect and "dfdx" not in found.dialects


def test_what_a_case_works_out_is_not_taken_for_the_subjects_own():
    def told(x, case):
        padding = [(lo, hi + 9) for lo, hi in case.padding]
        y = poolcli.forward(x, Pool("max", case.kernel, case.stride, padding), device="numpy")
        return y[..., : case.output_shape[2], : case.output_shape[3]]

    found = poolcli.identify(told, dims=2)
    assert (found.kinds, found.rules["last-window"], found.rules["nan"]) == (["max"], None, "skip")
    assert found.rules["adaptive"] is None and "dfdx" in found.dialects


def test_a_subject_that_does_not_pool_is_refused():
    with pytest.raises(PoolError, match="ZeroDivisionError"):
        poolcli.identify(lambda x, case: 1 / 0, dims=1)
