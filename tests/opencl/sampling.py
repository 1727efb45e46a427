"""Nearly every case of a tuned kernel needs a build of its own, so `make test` runs only some of them."""

import itertools
import os

import pytest

ROUNDS = int(os.environ.get("POOLCLI_TEST_ROUNDS", 1))  # cases for each test that draws them
GENERAL_ROUNDS = int(os.environ.get("POOLCLI_TEST_GENERAL_ROUNDS", 40 * ROUNDS))  # these need no build of their own


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def chequered(rows, columns):
    """Every pair of a row and a column, each a tuple of values. Each row has one pair that is not marked `slow`.

    The rows take the columns in turn, so given as many rows as columns, each column has one too.
    """
    return [
        pytest.param(*row, *column) if j == i % len(columns) else slow(*row, *column)
        for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns))
    ]
