"""A float32 plane's average, added up in each of the orders that real kernels take."""

import numpy as np


def in_turn(terms, axis=0):
    return np.take(np.cumsum(terms, axis, np.float32), -1, axis)


def in_lanes(terms, lanes):
    return in_turn(in_turn(np.pad(terms.reshape(-1), (0, -terms.size % lanes)).reshape(-1, lanes)))


def by_halves(terms):
    while terms.size > 1:
        terms = np.pad(terms, (0, terms.size % 2)).reshape(-1, 2).sum(axis=1, dtype=np.float32)
    return terms[0]


SUMS = {
    "row-major": lambda x: in_turn(x.reshape(-1)),
    "backwards": lambda x: in_turn(x.reshape(-1)[::-1]),
    "column-major": lambda x: in_turn(x.T.reshape(-1)),
    "by rows": lambda x: in_turn(in_turn(x, 1)),
    "by columns": lambda x: in_turn(in_turn(x, 0)),
    "in blocks": lambda x: in_turn(in_turn(np.pad(x.reshape(-1), (0, -x.size % 1000)).reshape(-1, 1000), 1)),
    "pairwise": lambda x: by_halves(x.reshape(-1)),
    **{f"{lanes} lanes": lambda x, lanes=lanes: in_lanes(x, lanes) for lanes in (2, 8, 24, 64, 1024)},
}
ORDERS = {name: lambda x, total=total: total(x) / np.float32(x.size) for name, total in SUMS.items()}
ORDERS["scaled first"] = lambda x: in_turn((x * np.float32(1 / x.size)).reshape(-1))
