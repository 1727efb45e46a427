"""Makes one row of a design into a case that the dialect accepts."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from poolcli.casefiles.case import Case
from poolcli.core import dtypes, notation
from poolcli.core.dtypes import Shape
from poolcli.core.plan import Axis, Plan
from poolcli.core.quantisation import ACTIVATIONS
from poolcli.core.spelling import spell_shape
from poolcli.dialects import DIALECTS
from poolcli.errors import PoolError
from poolcli.generation import data
from poolcli.generation.covering import Row, Sampler
from poolcli.generation.space import CaseSpace
from poolcli.generation.window_families import Steps, Window
from poolcli.pool import Pool
from poolcli.request.resolve import sliding_axis

BATCHES = {"one": (1,), "few": (2, 3), "many": (4, 5, 5, 6, 7, 9), "countless": (66_000,)}
CHANNELS = {
    "one": (1,),
    "few": (2, 3, 3, 4, 5, 6),
    "whole vectors": (8, 16, 24, 32, 40, 48, 64),
    "off vectors": (7, 9, 12, 13, 15, 17, 20, 31, 33, 63, 65),
    "between blocks": (72, 80, 96, 96, 136, 200),
    "whole blocks": (128, 192, 256, 320, 512),
    "off blocks": (127, 129, 255, 257, 260, 300, 513),
}
# Windows along the one long axis and along the others; or for a window over the whole plane, its cells.
PLANES = {
    "tiny": ((1, 2), (1, 2), (2, 4, 6, 9)),
    "small": ((3, 4, 5, 7), (2, 3, 4, 5), (36, 49, 49, 49, 64)),
    "wide": ((8, 9, 15, 16, 17, 23, 31, 32, 33, 41, 48), (3, 4, 5), (100, 196, 225, 256)),
    "wider": ((63, 65, 66, 71, 127, 129, 258, 261), (1, 2, 3, 4), (289, 324, 784, 1089)),
    "tall": ((258, 259, 261, 264), (2, 3, 5), (2500, 3136, 5000)),
    "large": ((65, 66, 67, 70), (65, 66, 67, 70), (12_544, 20_000)),
    "vast": ((), (), (70_000, 76_000, 90_000)),  # more cells in a plane than 16 bits count
}
_MAX_WORK = 2**28


class CaseBuilder:
    """Starts from the plainest case, and keeps each complication that the dialect accepts."""

    def __init__(self, space: CaseSpace, row: Row, rng: Sampler) -> None:
        self._space, self._row, self._rng = space, row, rng
        self._window: Window = row["window"]
        rng.player = row["kind"]
        said, dims = space.said, self._window.dims
        self._dialect = DIALECTS[said.dialect]
        self._channels_last = space.layout == "channels-last"
        self._batch, self._channels = rng.draw(BATCHES[row["batch"]]), rng.draw(CHANNELS[row["channels"]])
        if row["batch"] == "countless":  # more planes than 16 bits count
            self._batch = self._batch // self._channels + 2
        self._counts, self._cells = self._draw_plane(row["plane"], dims)
        self._slack = [rng.randrange(2**20)] * dims if rng.random() < 0.5 else rng.choices(range(2**20), k=dims)
        self._parity, ceil_mode, counts_padding = row["border"]
        self._dice = [rng.random() for _ in range(dims + 2)]
        self.options: dict[str, Any] = {"kind": row["kind"], "dims": dims, **self._plainest(), **space.pinned}
        steps = self._window.steps(rng, dims) + [("ceil_mode", True)] * ceil_mode
        steps += [("count_include_pad", counts_padding)] * (counts_padding is not None)
        steps += [("power", rng.draw((1, 2, 2, 3)))] * (row["kind"] == "lp") + self._quantising(row["codes"])
        self._take([(name, value) for name, value in steps if name not in space.pinned])
        self.plan = self._plan()

    def case(self, name: str) -> Case:
        space, plan, pattern = self._space, self.plan, self._row["data"]
        rng = np.random.default_rng(self._rng.getrandbits(64))
        others = data.patterns_for(
            plan.kind, plan.element.is_float, finite=space.finite or pattern not in data.NOT_FINITE
        )
        x = data.draw_x(rng, plan, pattern, others if self._rng.random() < 0.7 else ())
        op = Pool(**{**self.options, "strict": False})
        return Case(op, x, data.draw_dy(rng, plan) if space.backward else None, name, pattern)

    def _draw_plane(self, level: str, dims: int) -> tuple[list[int], list[int]]:
        rng, (long, short, cells) = self._rng, PLANES[level]
        side = round(rng.draw(cells) ** (1 / dims))
        sizes = [max(side + rng.draw((0, 0, 0, 1, -1)) * (side > 7 or level == "tiny"), 1) for _ in range(dims)]
        if not long:
            return [], sizes
        if level == "small" and rng.random() < 0.5:
            return [rng.draw(long)] * dims, sizes
        counts = [rng.draw(short) for _ in range(dims)]
        if dims == 3:
            counts[rng.randrange(2)] = rng.randint(1, 3)
        counts[rng.randrange(max(dims - 1, 1)) if level == "tall" else -1] = rng.draw(long)
        return counts, sizes

    def _plainest(self) -> dict[str, Any]:
        spans, rng = self._window.spans, self._rng
        sizes = self._pooled(self._within(self._cells))
        if spans == "adaptive":
            usual = rng.draw((1, 2, 3, 6, 7))
            outputs = [rng.draw((usual, usual, max(size // 2, 1), rng.randint(1, size + 2))) for size in sizes]
            fits = self._dialect.rules.adaptive == "variable"
            return {"output_size": [min(out, 70 if fits else size) for out, size in zip(outputs, sizes, strict=True)]}
        if spans == "plane" and "kernel" not in self._space.pinned:
            return {"kernel": sizes, "stride": rng.draw((1, sizes))}
        return {"global_pool": True} if spans == "global" else {"kernel": 2}

    def _quantising(self, level: str) -> Steps:
        """Only what the framework has a name for."""
        element, names, rng = dtypes.element(self._space.dtype), self._dialect.options, self._rng
        steps: Steps = []
        if not element.is_float and element.size < 8 and (self._row["kind"] == "avg" or "activation" in names):
            low, high = max(int(element.lowest), -128), min(int(element.largest), 255)
            points = {"plain": [0, 0], "extreme": rng.choices((low, high), k=2)}.get(level)
            points = points or [rng.randrange(low, high) | 1, rng.randrange(low, high)]
            if element.size > 1:  # 16-bit codes are symmetric
                points = [0, 0]
            scale = rng.draw((0.0625, round(rng.uniform(0.02, 0.2), 4))) / 256 ** (element.size - 1)
            steps = [("zero_point", points[0]), ("scale", scale)]
            if level in ("rescaled", "extreme") and self._row["kind"] == "avg":
                steps += [("output_zero_point", points[1]), ("output_scale", scale * rng.draw((0.3, 0.5, 1.7, 2)))]
        if level == "clamped" and "clamp" not in self._space.pinned:
            steps.append(("activation", rng.draw(list(ACTIVATIONS))))
        return [(name, value) for name, value in steps if name in names]

    def _take(self, steps: Steps) -> None:
        """A case that is not acceptable yet takes any change."""
        if self._accepts(self.options | dict(steps)):
            self.options |= dict(steps)
            return
        if self._window.spans == "plane" and not self._accepts(self.options):
            self._cells = [max(self._cells)] * len(self._cells)
            self.options |= {"kernel": self._cells[0], "stride": 1} | dict(self._space.pinned)
        for name, value in sorted(steps, key=lambda step: step[0] not in ("zero_point", "scale")):
            if self._accepts(self.options | {name: value}) or not self._accepts(self.options):
                self.options[name] = value

    def _accepts(self, options: dict[str, Any]) -> bool:
        try:
            return self._space.accepts(options, self._shape(options, ragged=False))
        except PoolError:
            return False

    def _plan(self) -> Plan:
        shape = self._shape(self.options, ragged=True)
        try:
            plan = self._space.plan_for(self.options, shape)
        except PoolError:
            plan = self._space.plan_for(self.options, shape := self._shape(self.options, ragged=False))
        if math.prod(shape) + math.prod(plan.output_shape) * plan.taps > _MAX_WORK:
            raise PoolError(
                f"an input of {spell_shape(shape)} would have over {_MAX_WORK} cells and taps; "
                "pin a smaller window, padding or shape"
            )
        if self._space.backward and not plan.selects and plan.taps > plan.element.largest:
            raise PoolError(f"{plan.element.name} cannot hold a divisor of {plan.taps}; pin a smaller window")
        return plan

    def _shape(self, options: dict[str, Any], ragged: bool) -> Shape:
        """Unless it is `ragged`, the drawn number of windows fills it exactly."""
        sizes = self._cells
        if options.get("kernel") and (self._window.spans == "part" or "kernel" in self._space.pinned):
            op = Pool(**options)
            axes = [sliding_axis(op, size, number) for number, size in enumerate(sizes)]
            if op.padding in ("same", "same-lower"):
                axes = [replace(axis, hi=axis.span - 1) for axis in axes]
            counts = self._counts or [-(-size // axis.stride) for size, axis in zip(sizes, axes, strict=True)]
            sizes = [self._size(*each, ragged) for each in zip(axes, counts, self._slack, strict=True)]
        return self._within(sizes)

    def _size(self, axis: Axis, windows: int, slack: int, ragged: bool) -> int:
        """No smaller than the dilation: what a window that steps over the whole input gives is left open."""
        if self._row["plane"] in ("wide", "wider") and axis.lo > axis.stride:  # some windows are to touch no padding
            windows = max(windows, 2 * (axis.lo // axis.stride) + 3)
        size = (windows - 1) * axis.stride + axis.span - axis.lo - axis.hi
        size += -(-max(axis.dilation - size, 0) // axis.stride) * axis.stride
        sizes = [n for n in range(size, size + max(min(axis.stride, 16), 2)) if self._parity in (None, n % 2)]
        return sizes[slack % len(sizes)] if ragged else size

    def _within(self, sizes: list[int]) -> Shape:
        """The whole shape, moved into the pinned ranges."""
        shape = (self._batch, *sizes, self._channels) if self._channels_last else (self._batch, self._channels, *sizes)
        moved = []
        for size, ends, die in zip(shape, self._space.shape or [None] * len(shape), self._dice, strict=True):
            least, most = ends or (1, notation.MAX_ELEMENTS)
            spread = int(die * die * (min(most - least, 16) + 1))
            moved.append(least + spread if size < least else most - spread if size > most else size)
        return tuple(moved)

    def _pooled(self, shape: Shape) -> list[int]:
        return list(shape[1:-1] if self._channels_last else shape[2:])
