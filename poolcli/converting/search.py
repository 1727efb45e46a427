"""Finds the fewest steps in a target that do exactly what a plan does."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from poolcli.converting import codes, corrections, geometry
from poolcli.converting.frames import Frame, exact_elements, frames
from poolcli.converting.geometry import Border, Fit, Style
from poolcli.converting.steps import Call, Cast, Clamp, Crop, Negate, Pad, Reshape, Sides, Step, Transpose, effort
from poolcli.converting.target import Settings, Target
from poolcli.converting.windows import paired
from poolcli.core.options import Options
from poolcli.core.plan import UNPOOLED, Axis, Plan
from poolcli.core.rules import Rules

_BORDERS: dict[Border, int] = {"bare": 0, "cropped": 1, "padded": 1, "fitted": 1}  # the fewest steps that each adds
_MIRROR = {"max": "min", "min": "max"}


def simplest(op: Options, plan: Plan, target: Target) -> list[Step] | None:
    """The first of the shortest exact translations, or None."""
    search, clamps = _Search(op, target), bool(op.clamp or op.activation)
    if plan.clamp and not clamps and plan.rules.start == "inf":  # the dialect's own clamp shows in empty windows only
        plan = replace(plan, rules=replace(plan.rules, start="finite"))
    steps = search.in_one_call(plan) or search.axis_by_axis(plan)
    if steps is None and codes.copies(plan):
        copying = replace(plan, kind="max", rules=Rules(), divisor=None)
        steps = search.in_one_call(copying) or search.axis_by_axis(copying)
    if steps is None or plan.clamp is None or not clamps:
        return steps
    if effort(steps) == 0:
        fused = [target.clamped(step, op, plan.clamp) if isinstance(step, Call) else step for step in steps]
        if all(fused):
            return list(filter(None, fused))
    # Before the cast back, since the target may not clamp the source's type either.
    last = max(place for place, step in enumerate(steps) if not isinstance(step, Cast | Reshape | Transpose))
    return [*steps[: last + 1], Clamp(plan.clamp), *steps[last + 1 :]]


@dataclass(frozen=True)
class _Search:
    op: Options
    target: Target

    def in_one_call(self, plan: Plan) -> list[Step] | None:
        best: list[Step] | None = None
        for frame, (border, added) in itertools.product(self._frames(plan), _BORDERS.items()):
            least = effort(frame.around([])) + 1 + added
            if best is not None and effort(best) <= least:
                continue
            for steps in map(frame.around, self._exact(frame.plan, border)):
                best = min(best or steps, steps, key=effort)
                if effort(best) <= least:
                    break
        return best

    def axis_by_axis(self, plan: Plan) -> list[Step] | None:
        """For targets that take only squares, or too few axes. Rounding, roots and ties do not split this way."""
        separable = self.target.task == "forward" if plan.selects else corrections.operation(plan) == "sum"
        options = [geometry.fits(axis, (), "padded", Style()) for axis in plan.axes]
        if not separable or plan.requantises or len(plan.axes) < 2 or not all(options):
            return None
        fits = [min(each, key=lambda fit: fit.axis.dilation) for each in options]
        kind, rules = plan.kind if plan.selects else "avg", Rules(start="finite")
        whole = replace(plan, kind=kind, axes=tuple(fit.axis for fit in fits), rules=rules, divisor=None)
        shape, middle = list(whole.input_shape), list[Step]()
        for place, axis in enumerate(whole.axes, len(plan.leading)):
            outer, inner = math.prod(shape[:place]), math.prod(shape[place + 1 :])
            line = replace(whole, leading=(outer,), axes=(UNPOOLED, axis), trailing=(inner,))
            if (steps := self.in_one_call(line)) is None:
                return None
            middle += [Reshape(line.input_shape), *steps]
            shape[place] = axis.out
        return self._completed(plan, whole, fits, [*middle, Reshape(whole.output_shape)])

    def _frames(self, plan: Plan) -> Iterator[Frame]:
        for frame in frames(plan, exact_elements(plan)):
            yield frame
            inner = frame.plan
            # The complement of an integer moves zero, from which some searches start.
            if inner.selects and (inner.element.is_float or not _meets_zero(inner)):
                mirrored, negate = replace(inner, kind=_MIRROR[inner.kind]), Negate(not inner.element.is_float)
                lone_cells = inner.taps == 1 and not _meets_zero(inner) and not _has_empty_windows(inner)
                yield replace(frame, plan=mirrored) if lone_cells else frame.within(mirrored, negate, negate)

    def _exact(self, plan: Plan, border: Border) -> Iterator[list[Step]]:
        for settings in self.target.settings(self.op, plan):
            for call, fits in self._calls(plan, border, settings) if self._computes(plan, settings) else ():
                if steps := self._completed(plan, call.plan, fits, [call]):
                    yield steps

    def _computes(self, plan: Plan, settings: Settings) -> bool:
        """Whether the target has this kind of pooling for tensors of this rank, layout and type."""
        tiny = _one_plane(plan, [UNPOOLED] * len(plan.axes))
        return bool(self.target.sliding(tiny, tiny.axes, Style(), settings) or any(self.target.whole(tiny, settings)))

    def _calls(self, plan: Plan, border: Border, settings: Settings) -> Iterator[tuple[Call, Sequence[Fit]]]:
        whole = self.target.whole(plan, settings) if border == "bare" else ()
        unkernelled = ((call, [Fit(axis) for axis in call.plan.axes]) for call in whole)
        sliding = self._sliding_calls(plan, border, settings)
        return itertools.chain(*((sliding, unkernelled) if self.op.kernel else (unkernelled, sliding)))

    def _sliding_calls(self, plan: Plan, border: Border, settings: Settings) -> Iterator[tuple[Call, Sequence[Fit]]]:
        def taken(fit: Fit, style: Style) -> bool:
            """Most limits concern one axis; trying each alone keeps the combinations few."""
            cube = [fit.axis] * len(plan.axes)
            too_large = fit.axis.out ** len(cube) > 2**30  # the cube could be refused for that alone
            return too_large or bool(self.target.sliding(_one_plane(plan, cube), cube, style, settings))

        for style in self.target.styles(self.op) if border in ("bare", "cropped") else [Style()]:
            by_axis = [geometry.fits(axis, plan.axes, border, style) for axis in plan.axes]
            if all(by_axis):
                for fits in itertools.product(*([fit for fit in each if taken(fit, style)] for each in by_axis)):
                    if call := self.target.sliding(plan, [fit.axis for fit in fits], style, settings):
                        yield call, fits

    def _completed(self, plan: Plan, called: Plan, fits: Sequence[Fit], middle: list[Step]) -> list[Step] | None:
        """The steps around a call that make it exact, if there are any."""
        if corrections.operation(plan) != corrections.operation(called):
            return None
        if self.target.task == "backward" and not corrections.same_gradient(plan, called):
            return None
        uniform = plan.selects or (plan.kind, plan.divisor, plan.element.is_float) == (
            called.kind,
            called.divisor,
            True,
        )
        pairings = [
            paired(own, other, fit.added, other.adaptive and not uniform)
            for own, other, fit in zip(plan.axes, called.axes, fits, strict=True)
        ]
        if not all(pair.same_cells for pair in pairings):
            return None
        padding = _sides(plan, [(max(lo, 0), max(hi, 0)) for _, (lo, hi) in fits])
        unused = _sides(plan, [(max(-lo, 0), max(-hi, 0)) for _, (lo, hi) in fits])
        spare = _sides(plan, [(0, other.out - own.out) for own, other in zip(plan.axes, called.axes, strict=True)])
        for fill in self._fills(plan) if padding else [None]:
            if (after := corrections.corrections(plan, called, pairings, fill)) is not None:
                before: list[Step] = [] if fill is None else [Pad(padding, fill)]
                return [*before, *[Crop(unused)] * bool(unused), *middle, *[Crop(spare)] * bool(spare), *after]
        return None

    def _fills(self, plan: Plan) -> list[float]:
        """The values that padding can stand for. A finite one could tie with a cell, and take its gradient."""
        if not plan.selects:
            return [plan.zero_points[0]]
        forward = self.target.task == "forward"
        start = Rules(start="finite" if forward and plan.rules.start == "finite" else "inf")
        return [*[0] * (forward and plan.rules.pad != "ignore"), corrections.search_start(replace(plan, rules=start))]


def _one_plane(plan: Plan, axes: Sequence[Axis]) -> Plan:
    return replace(plan, leading=(1,) * len(plan.leading), axes=tuple(axes), trailing=(1,) * len(plan.trailing))


def _meets_zero(plan: Plan) -> bool:
    padded = any(axis.lo or axis.hi or axis.overhangs for axis in plan.axes)
    return plan.rules.start == "zero" or (plan.rules.pad != "ignore" and padded)


def _has_empty_windows(plan: Plan) -> bool:
    return any(axis.may_have_empty_windows for axis in plan.axes)


def _sides(plan: Plan, pooled: Sequence[tuple[int, int]]) -> Sides:
    """For every axis of the tensor; nothing if all are 0."""
    return (*[(0, 0)] * len(plan.leading), *pooled, *[(0, 0)] * len(plan.trailing)) if any(map(any, pooled)) else ()
