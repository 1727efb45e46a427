"""One row of rules per framework. A new framework is a new row here and its recorded cases."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from poolcli import strict
from poolcli.rules import Rules


class Except(NamedTuple):
    """A rule that differs in some situations: "2-D", "3-D", "global", "adaptive"."""

    where: tuple[str, ...]
    rule: str
    choice: str


@dataclass(frozen=True)
class Dialect:
    rules: Rules
    limits: tuple[strict.Limit, ...]
    exceptions: tuple[Except, ...] = ()
    stride_is_kernel: bool = False  # else the default stride is 1
    layout: str = "channels-first"
    always_batched: bool = False  # tensors have batch and channel axes, so the rank tells the pooled axes
    divisor_follows_ceil: bool = False
    narrow_adaptive_3d: bool = False  # such averages are summed in the stored type, so `check` must allow for it

    def divisor_for(self, count_include_pad: bool | None, ceil_mode: bool, padded: bool) -> str:
        """The divisor rule that the framework's own flags select."""
        if self.divisor_follows_ceil:
            return "real" if ceil_mode and (count_include_pad is False or not padded) else "kernel"
        if count_include_pad is None:
            return self.rules.divisor
        return "padded" if count_include_pad else "real"

    def table_column(self) -> dict[str, str]:
        """The row as people read it."""
        cells = {
            "default stride": "kernel" if self.stride_is_kernel else "1",
            "default layout": self.layout.removeprefix("channels-"),
        }
        cells |= self.rules.by_name()
        for exception in self.exceptions:
            cells[exception.rule] += f"; {', '.join(exception.where)}: {exception.choice}"
        if self.divisor_follows_ceil:
            cells["divisor"] += "; unpadded ceil: real"
        return cells


_ETL = Dialect(Rules(nan="first", pad="rim", ties="all", mask="tally"), strict.ETL, stride_is_kernel=True)

DIALECTS = {
    "dfdx": Dialect(Rules(ties="all"), strict.DFDX),
    "etl": _ETL,
    "etl-cudnn": replace(_ETL, exceptions=(Except(("2-D",), "mask", "first-hit"),)),
    "jittor": Dialect(
        Rules(last_window="keep", start="finite", index="window", adaptive="fixed"),
        strict.JITTOR,
        exceptions=(Except(("adaptive", "global"), "ties", "all"),),
        stride_is_kernel=True,
        divisor_follows_ceil=True,
    ),
    "mxnet": Dialect(
        Rules(last_window="keep", start="finite", divisor="padded", lp="signed"), strict.MXNET, always_batched=True
    ),
    "torch": Dialect(
        Rules(nan="propagate", divisor="padded", lp="scaled"),
        strict.TORCH,
        stride_is_kernel=True,
        narrow_adaptive_3d=True,
    ),
    "onnx": Dialect(Rules(divisor="real", index="tensor"), strict.ONNX, always_batched=True),
    "tensorflow": Dialect(
        Rules(start="finite", divisor="real", index="sample"),
        strict.TENSORFLOW,
        exceptions=(Except(("3-D",), "ties", "all"),),
        layout="channels-last",
        always_batched=True,
    ),
}
