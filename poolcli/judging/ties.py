"""`any_tie`: the gradients that some routing among equal cells could give."""

import numpy as np

from poolcli.core.dtypes import Array
from poolcli.reference.extremes import Extremes


def eligible(pooled: Extremes) -> Array:
    """The taps that could be their window's winner."""
    if pooled.plan.rules.nan != "propagate":
        return pooled.hits
    taps: Array = pooled.hits | np.isnan(pooled.cells)
    return taps


def nearest_routing(pooled: Extremes, dy: Array, theirs: Array, own: Array, slack: Array, group_slack: Array) -> Array:
    """`theirs` where it is a legal routing, and the dialect's `own` gradient where it is not.

    Legal is a plane in which every hit takes the whole gradient; or else cells that hold no more than
    their windows can give, in groups of tied cells that together hold exactly their windows' gradient.
    A cell may be off by `slack`, and a group by the sum of its cells' `group_slack`.
    """
    windows, taps = pooled.windows, eligible(pooled)
    offered = np.where(taps, dy[:, None], 0.0)
    only_taker = taps.sum(axis=1, keepdims=True) == 1
    least = windows.scatter(np.where(only_taker, offered, np.minimum(offered, 0)))
    most = windows.scatter(np.where(only_taker, offered, np.maximum(offered, 0)))
    shared_out = windows.scatter(offered / np.maximum(taps.sum(axis=1, keepdims=True), 1))

    group = _groups(pooled, taps)
    impossible = ~((least - slack <= theirs) & (theirs <= most + slack))
    held, due, allowed, faults = (
        np.bincount(group.reshape(-1), cells.reshape(-1))[group]
        for cells in (theirs, shared_out, group_slack, impossible)
    )
    legal = (faults == 0) & ((held == due) | (np.abs(held - due) <= allowed))
    legal |= (np.abs(theirs - windows.scatter(offered)) <= slack).all(axis=(1, 2, 3), keepdims=True)
    return np.where(legal, theirs, own)


def _groups(pooled: Extremes, taps: Array) -> Array:
    """Numbers the cells so that those linked by ties, through any chain of windows, share a number."""
    windows = pooled.windows
    shape = windows.scatter(taps).shape
    group = np.arange(np.prod(shape)).reshape(shape)
    while True:
        lowest = np.where(taps, windows.gather(group, 0), np.inf).min(axis=1, keepdims=True)
        offered = windows.scatter(np.where(taps, lowest, np.inf), np.minimum, np.inf)
        joined = np.minimum(group, offered).astype(np.int64)
        joined = joined.reshape(-1)[joined]  # follow the links, which halves every chain
        if np.array_equal(joined, group):
            return group
        group = joined
