"""Recorded answers on the tuned kernels, which so small a case reaches only if its family is forced."""

import pytest

from poolcli.casefiles.fixtures import read_cases
from poolcli.fuzzing.golden import run_case
from tests.support.command import ROOT
from tests.support.randomness import pick

FILES = sorted(ROOT.glob("fixtures/*.jsonl"))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["cpu", "gpu"])
def test_one_golden_case_of_each_file_passes_on_the_tuned_kernels(kernels, rng, family):
    backend, kernels_run = kernels(family), set()
    for file in FILES:
        if with_values := [case for case in read_cases(file) if "x" in case.fields]:
            case = pick(rng, with_values)
            assert run_case(case, backend) == [], case.id
            kernels_run.update(backend.kernels_run)
    assert any(kernel.startswith(family) for kernel in kernels_run)
