"""One seed of `make test-mutants`."""

import os

import pytest

from poolcli.subjects.library import compiled
from tests.mutants.hunt import PINS, SOURCES, hunt


@pytest.mark.parametrize("pins", [pins for pins in PINS if "divisor" not in pins])
def test_a_default_run_passes_the_right_kernel_and_catches_every_fault(pins):
    with compiled(SOURCES, None, backward=True, timeout=60) as kernel:
        assert hunt(kernel, pins, int(os.environ.get("POOLCLI_TEST_SEED", 0))) == ([], [])
