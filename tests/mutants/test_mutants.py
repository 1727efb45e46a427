"""One seed of `make test-mutants`."""

import os

import pytest

from tests.mutants.hunt import hunt, kernel


@pytest.mark.slow
def test_a_default_run_passes_the_right_kernel_and_catches_every_fault():
    with kernel() as subject:
        assert hunt(subject, int(os.environ.get("POOLCLI_TEST_SEED", 0))) == ([], [])
