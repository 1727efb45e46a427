"""What all cases of a run share: the options that the user pinned, and what may vary."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from numpy.typing import DTypeLike

from poolcli.core import dtypes, notation
from poolcli.core.dtypes import DType, Shape
from poolcli.core.options import OPTION_NAMES, axis_counts
from poolcli.core.plan import Plan
from poolcli.core.rules import KINDS
from poolcli.core.spelling import option, quote
from poolcli.dialects import DIALECTS
from poolcli.errors import PoolError
from poolcli.pool import Pool
from poolcli.request.resolve import resolve

WINDOW_KINDS = {"sliding": "kernel", "global": "global_pool", "adaptive": "output_size"}


@dataclass(frozen=True)
class CaseSpace:
    pinned: Mapping[str, Any] = field(default_factory=dict)  # Pool's options, but for the kind
    dtype: DType = dtypes.TYPES["float32"].dtype
    backward: bool = False
    finite: bool = False
    seed: int = 0
    kinds: tuple[str, ...] | None = None
    windows: tuple[str, ...] = ("sliding",)
    shape: tuple[tuple[int, int] | None, ...] | None = None  # the least and the most for each axis

    @classmethod
    def of(
        cls,
        *,
        dtype: DTypeLike = "float32",
        backward: bool = False,
        finite: bool = False,
        seed: int = 0,
        kind: object = None,
        windows: object = None,
        shape: object = None,
        **options: Any,
    ) -> "CaseSpace":
        """From keywords as users give them."""
        for name in options.keys() - OPTION_NAMES:
            raise PoolError(f"unknown option {quote(name)}; choose from {', '.join(OPTION_NAMES)}, or see the docs")
        pinned = {name: value for name, value in options.items() if value is not None}
        implied = tuple(name for name, key in WINDOW_KINDS.items() if pinned.get(key))
        chosen = implied if windows is None else notation.choices("windows", windows, WINDOW_KINDS)
        if implied and chosen != implied:
            given = option(WINDOW_KINDS[implied[0]])
            raise PoolError(
                f"{given} and {option('windows', ','.join(chosen))} contradict each other; drop one of them"
            )
        kinds = None if kind is None else notation.choices("kind", kind, KINDS)
        ranges = None if shape is None else notation.ranges(shape)
        seed = notation.whole("seed", seed, 0, 2**128)
        return cls(
            pinned, dtypes.named(dtype), bool(backward), bool(finite), seed, kinds, chosen or ("sliding",), ranges
        )

    def __post_init__(self) -> None:
        if self.backward and not dtypes.is_float(self.dtype):
            mend = f"drop {option('backward')} or choose another {option('dtype')}"
            raise PoolError(f"a gradient needs floats, not {self.dtype}; {mend}")
        dims = next(iter(axis_counts(self.said).values()), None)
        if self.shape and len(self.shape) - 2 not in ([dims] if dims else [1, 2, 3]):
            raise PoolError(
                f"{option('shape')} has {len(self.shape)} axes, but a case has a batch axis, a channel axis and "
                f"{dims or '1 to 3'} pooled; give an entry for each"
            )

    @cached_property
    def said(self) -> Pool:
        """The pinned options, read and checked."""
        window = {} if any(self.pinned.get(key) for key in WINDOW_KINDS.values()) else {"kernel": 2}
        return Pool(**{**self.pinned, **window, "kind": "lp" if "power" in self.pinned else "avg"})

    @property
    def dims(self) -> int | None:
        return len(self.shape) - 2 if self.shape else next(iter(axis_counts(self.said).values()), None)

    @property
    def layout(self) -> str:
        return self.said.layout or DIALECTS[self.said.dialect].layout

    def nearest(self, shape: Shape) -> Shape:
        """Within the pinned ranges."""
        ranges = self.shape or [None] * len(shape)
        return tuple(
            min(max(size, ends[0]), ends[1]) if ends else size for size, ends in zip(shape, ranges, strict=True)
        )

    def plan_for(self, options: Mapping[str, Any], shape: Shape) -> Plan:
        if not all(not ends or ends[0] <= size <= ends[1] for size, ends in zip(shape, self.shape or (), strict=False)):
            raise PoolError(f"the windows do not fit {option('shape')}; allow other sizes")
        op = Pool(**{**options, "strict": self.pinned.get("strict", True)})
        return resolve(op, shape, self.dtype, "backward" if self.backward else "forward")

    def accepts(self, options: Mapping[str, Any], shape: Shape) -> bool:
        try:
            self.plan_for(options, shape)
        except PoolError:
            return False
        return True
