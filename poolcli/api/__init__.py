"""The library's functions. What they import of the oracle loads on first use, which keeps small jobs quick."""

from poolcli.api.checking import check
from poolcli.api.computing import backward, forward, mask, queue, unpool
from poolcli.api.converting import audit, translate
from poolcli.api.fuzzing import cases, fuzz, identify

__all__ = ["audit", "backward", "cases", "check", "forward", "fuzz", "identify", "mask", "queue", "translate", "unpool"]
