"""Printed digits excuse what rounding can do, and nothing more."""

from pathlib import Path

import numpy as np
import pytest

import poolcli
from poolcli.compute.engine import Gradient
from poolcli.explaining.verdict import verdict
from poolcli.judging.judge import Judge
from poolcli.judging.tolerance import Tolerance
from poolcli.tensors.blocks import Source
from poolcli.tensors.stored import Assumed
from poolcli.tensors.text import reader
from tests.support.command import HALVE, invoked
from tests.tensors.printers import COARSE, torch_style

PAIRS = poolcli.Pool(kernel=(2,), stride=2, dialect="torch")


def source(tensor, shape=None):
    if not isinstance(tensor, str):
        return Source.of(tensor, "tensor")
    stored = reader.read(tensor.encode(), "tensor", Assumed())
    return (stored.shaped(shape) if shape else stored).source()


def judged(op, x, dy=None, loss=None, tolerance=None, **results):
    results = {name: source(result) for name, result in results.items()}
    gradient = Gradient(None if dy is None else source(dy), loss)
    return verdict(Judge(source(x), results, gradient, tolerance or Tolerance()), op, explain=False)


@pytest.mark.parametrize("printer", COARSE)
@pytest.mark.parametrize("kind", ["max", "avg", "sum", "lp"])
def test_right_results_pass_and_wrong_ones_fail_whichever_tensors_are_printed(rng, kind, printer):
    op = poolcli.Pool(kind=kind, kernel=3, stride=2, padding=1, dialect="torch")
    for _ in range(6):
        x = rng.standard_normal((1, 2, 7, 6), np.float32)
        x[0, 0, 1:3, 1] = 3.14159 + rng.permutation(2) * 1e-6
        y = poolcli.forward(x, op, device="numpy")
        dy = rng.standard_normal(y.shape, np.float32)
        dx = poolcli.backward(x, dy, op, device="numpy")
        are_printed = rng.random(4) < 0.7

        def passes(*tensors, are_printed=are_printed):
            pairs = zip(tensors, are_printed, strict=True)
            x, dy, y, dx = (source(COARSE[printer](each) if is_text else each, each.shape) for each, is_text in pairs)
            return judged(op, x, dy, tolerance=Tolerance(any_tie=bool(are_printed[0] ^ are_printed[1])), y=y, dx=dx)

        assert passes(x, dy, y, dx), str(passes(x, dy, y, dx))
        assert {each.tensor for each in passes(x, dy, y + 0.125, dx * np.float32(1.1)).mismatches} == {"y", "dx"}


def floats(*values):
    return np.array(values, np.float32)


def test_the_widening_is_half_a_unit_of_the_last_digit():
    assert judged(PAIRS, floats(0.12344, 0), y="0.1234")
    assert not judged(PAIRS, floats(0.12346, 0), y="0.1234")
    assert judged(PAIRS, "0.1234 0.0100", y=floats(0.12344))
    assert not judged(PAIRS, "0.1234 0.0100", y=floats(0.12346))
    assert not judged(PAIRS, "0.1234 0.0100", y="0.1235")
    assert not judged(PAIRS, floats(0.12344, 0), y="0.1234", tolerance=Tolerance(atol=0))


def test_exact_text_excuses_nothing():
    mean = poolcli.Pool(kind="avg", kernel=(2,), dialect="torch")
    assert not judged(mean, "[1. 2.]", y="[1.]")
    assert not judged(mean, "[0.1, 0.2]", y=floats(0.151))
    assert not judged(PAIRS, "[0.5488135 0.71518934]", y=np.nextafter(floats(0.71518934), 1))
    assert judged(mean, "[1. 2.]", y="[1.5]").cautions == []


def test_cells_that_print_alike_may_each_win():
    x, dy = "0.1234 0.1234 0.5001 0.5000", floats(1, 2)
    assert judged(PAIRS, x, dy, indices=np.array([1, 2]), dx=floats(0, 1, 2, 0))
    assert "any may win" in judged(PAIRS, x, dy, dx=floats(0, 1, 2, 0)).cautions[0]
    assert not judged(PAIRS, x, indices=np.array([0, 3]))
    assert not judged(PAIRS, x, dy, indices=np.array([1, 2]), dx=floats(0, 1, 0, 2))
    for lost_doubled_or_split in ((0, 0), (1, 1), (0.5, 0.5)):
        assert not judged(PAIRS, x, dy, dx=floats(*lost_doubled_or_split, 2, 0))


def test_ties_of_exact_values_are_real():
    assert not judged(PAIRS, "1.000000 1.000000", indices=np.array([1]))
    assert not judged(PAIRS, "0.0000 0.0000 0.1234 0.0000", indices=np.array([1, 2]))


def test_a_rounded_x_reaches_the_gradient_of_an_exponential_loss():
    dx = floats(np.exp(2.12344), 0)
    assert judged(PAIRS, "2.1234 0.5000", loss="exp-mean", dx=dx)
    assert not judged(PAIRS, "2.1233 0.5000", loss="exp-mean", dx=dx)


def test_the_report_says_so_and_still_explains(x):
    x = x / np.float32(97)
    Path("x.txt").write_text(torch_style(x))
    op = poolcli.Pool(kind="avg", kernel=3, stride=2, padding=1, dialect="torch", count_include_pad=False)
    Path("y.txt").write_text(torch_style(poolcli.forward(x, op, device="numpy")))
    flags = ("x.txt", "--kind", "avg", "-k", 3, "-s", 2, "-p", 1, "--dialect", "torch", "--json")
    assert invoked("check", *flags, "--y", "y.txt", status=1).json["explanations"]
    for command in (("check", "--y"), ("forward", "--device", "numpy", "--expect")):
        cautions = invoked(*command, "y.txt", *flags, "--no-count-include-pad").json["cautions"]
        assert [caution[:18] for caution in cautions] == ["x was printed with", "y was printed with"]
    invoked("check", "x.txt", *HALVE, "--y", "y.txt", status=1)
