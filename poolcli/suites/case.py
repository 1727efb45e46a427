"""One input for someone's code, with its right answers."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from poolcli.compute.engine import Gradient, Job
from poolcli.core.dtypes import Array
from poolcli.core.plan import Plan
from poolcli.errors import PoolError
from poolcli.pool import Pool, edited
from poolcli.reference.backend import Reference
from poolcli.request.resolve import resolve
from poolcli.tensors.blocks import Source


@dataclass(frozen=True)
class Case:
    """`options` are Pool's keyword arguments."""

    options: Mapping[str, Any]
    x: Array
    dy: Array | None

    @cached_property
    def op(self) -> Pool:
        return Pool(**self.options)

    @cached_property
    def plan(self) -> Plan:
        return resolve(self.op, self.x.shape, self.x.dtype)

    @property
    def gradient(self) -> Gradient:
        return Gradient(None if self.dy is None else Source.of(self.dy, "dy"))

    @cached_property
    def expected(self) -> dict[str, Array]:
        names = ["y"]
        with contextlib.suppress(PoolError):  # sums have no indices, and nor do some frameworks
            resolve(edited(self.op, strict=True), self.x.shape, self.x.dtype, "indices")
            names.append("indices")
        job, x = Job(self.plan, Reference()), Source.of(self.x, "x")
        return {name: job.result(name, x, self.gradient) for name in names + ["dx"] * (self.dy is not None)}
