"""The fuzzer against one faulty program for each known way in which pooling kernels go wrong."""

import os
from dataclasses import dataclass

import pytest

from poolcli import dtypes
from poolcli.oracle import fuzz
from poolcli.oracle.generate import Recipe
from tests import programs

SEED = int(os.environ.get("POOLCLI_TEST_SEED", 0))


@dataclass(frozen=True)
class InProcess(fuzz.Program):
    """Runs programs.py without starting Python a thousand times. tests/cli covers real processes."""

    def _execute(self, folder):
        return fuzz.Outcome("unsupported") if programs.main(self.command[0], folder) else None


def run(fault, tmp_path, dialect="torch", dtype="float32", backward=False):
    program, recipe = InProcess([fault], 10), Recipe({"dialect": dialect}, dtypes.named(dtype), backward, seed=SEED)
    outcomes = fuzz.fuzz(program, recipe, 200, fail_fast=True, progress=lambda _: None)
    return outcomes, fuzz.shrink_first_failure(program, recipe, outcomes, tmp_path / "failure")


@pytest.mark.parametrize(
    ("fault", "cause", "settings"),
    [
        ("divides-by-kernel", "divisor=kernel", {}),
        ("divides-by-kernel", "divisor=kernel", {"dialect": "onnx"}),
        ("backward-divides-by-kernel", "divisor=kernel", {"backward": True}),
        ("keeps-last-window", "last-window=keep", {}),
        ("sums-narrow", "narrow-accumulator", {"dtype": "float16"}),
        ("swaps-strides", "swapped-axes", {}),
        ("swaps-sides", "swapped-padding-sides", {"dialect": "onnx"}),
        ("starts-from-zero", "start=zero", {}),
        ("pads-with-zeros", "pad=zero", {}),
        ("ignores-dilation", "ignored-dilation", {}),
        ("clamps-before-dilating", None, {}),
        ("skips-nan", "nan=skip", {}),
        ("starts-from-lowest", "start=finite", {}),
        ("drops-vector-tail", None, {}),
        ("reads-channels-last", "layout=channels-last", {}),
        ("indexes-whole-tensor", "index=tensor", {}),
        ("last-tie-wins", "ties=last", {"backward": True}),
        ("overwrites-gradient", "overwritten-gradient", {"backward": True}),
    ],
)
def test_fault_is_caught_shrunk_and_named(tmp_path, fault, cause, settings):
    _, finding = run(fault, tmp_path, **settings)
    assert finding.outcome.kind == "wrong"
    assert finding.trial.x.size <= 32 or fault == "sums-narrow"
    if cause:
        assert cause in [explanation.cause for explanation in finding.outcome.report.explanations]


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_correct_program_passes_200_cases(tmp_path, dtype):
    outcomes, finding = run("none", tmp_path, dtype=dtype, backward=True)
    assert finding is None
    assert len(outcomes) == 200
    assert sum(outcome.kind == "passed" for outcome in outcomes) > 150
