"""The fuzzer against one faulty program for each known way in which pooling kernels go wrong."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from poolcli.core import dtypes
from poolcli.fuzzing.campaign import Campaign
from poolcli.fuzzing.process import left_in
from poolcli.fuzzing.subject import Answer
from poolcli.suites.folders import write_case
from poolcli.suites.generate import Recipe
from tests.support import programs

SEED = int(os.environ.get("POOLCLI_TEST_SEED", 0))


@dataclass(frozen=True)
class InProcess:
    """Runs programs.py without starting Python a thousand times. tests/cli covers real processes."""

    fault: str
    folder: Path

    def answer(self, case, name):
        shutil.rmtree(self.folder, ignore_errors=True)
        write_case(self.folder, name, case, answers=False)
        return Answer(trouble="unsupported") if programs.main(self.fault, self.folder) else left_in(self.folder, case)

    def rerun(self, folder):
        return []


def run(fault, tmp_path, dialect="torch", dtype="float32", backward=False):
    recipe = Recipe({"dialect": dialect}, dtypes.named(dtype), backward, seed=SEED)
    campaign = Campaign(InProcess(fault, tmp_path / "case"), recipe)
    outcomes = campaign.run(200, fail_fast=True, progress=lambda _: None)
    return outcomes, campaign.shrink_first_failure(outcomes, tmp_path / "failure")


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
    assert finding.case.x.size <= 32 or fault == "sums-narrow"
    if cause:
        assert cause in [explanation.cause for explanation in finding.outcome.report.explanations]


@pytest.mark.parametrize("dtype", ["float32", "float16", "float64"])
def test_correct_program_passes_200_cases(tmp_path, dtype):
    outcomes, finding = run("none", tmp_path, dtype=dtype, backward=True)
    assert finding is None
    assert len(outcomes) == 200
    assert sum(outcome.kind == "passed" for outcome in outcomes) > 150
