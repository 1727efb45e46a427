"""Gives a tensor the rank, layout and type that a target takes, and gives the result back as it was."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from poolcli.converting.steps import Cast, Clamp, Reshape, Step, Transpose, relaid
from poolcli.core.dtypes import TYPES, ElementType
from poolcli.core.plan import UNPOOLED, Plan


@dataclass(frozen=True)
class Frame:
    plan: Plan  # the source's, as it looks inside the frame
    before: tuple[Step, ...] = ()
    after: tuple[Step, ...] = ()

    def around(self, steps: Sequence[Step]) -> list[Step]:
        return [*self.before, *steps, *self.after]

    def within(self, plan: Plan, enter: Step, leave: Step) -> "Frame":
        return Frame(plan, (*self.before, enter), (leave, *self.after))


def frames(plan: Plan, elements: Sequence[ElementType]) -> Iterator[Frame]:
    """The plan as it is comes first."""
    for element, shaped in itertools.product(elements, _shaped(plan)):
        for frame in _laid_out(shaped):
            yield frame if element == plan.element else _widened(frame, element)


def exact_elements(plan: Plan) -> list[ElementType]:
    """The plan's own type, and one that holds all its numbers and gives the same results."""
    element = plan.element
    if plan.requantises or element.size == 8 or element.name == "float32":
        return [element]
    return [element, TYPES["float32" if element.size < 4 else "float64"]]


def _widened(frame: Frame, element: ElementType) -> Frame:
    plan, own = frame.plan, frame.plan.element
    wide = frame.within(replace(plan, element=element), Cast(element), Cast(own))
    finite_start = plan.selects and (plan.rules.start == "finite" or not own.is_float)
    if finite_start and any(axis.may_have_empty_windows for axis in plan.axes):
        # An empty window gives the wide type's extreme, which the narrow one cannot hold.
        return replace(wide, after=(Clamp((own.lowest, own.largest)), *wide.after))
    return wide


def _shaped(plan: Plan) -> Iterator[Frame]:
    """Also with one batch axis and one channel axis, and then with a second pooled axis."""
    yield Frame(plan)
    batch = plan.leading if plan.trailing else plan.leading[:-1]
    leading = (math.prod(batch),) if plan.trailing else (math.prod(batch), math.prod(plan.leading[-1:]))
    for axes in dict.fromkeys([plan.axes, (UNPOOLED, *plan.axes) if len(plan.axes) == 1 else plan.axes]):
        if (shaped := replace(plan, leading=leading, axes=axes)) != plan:
            yield Frame(plan).within(shaped, Reshape(shaped.input_shape), Reshape(plan.output_shape))


def _laid_out(frame: Frame) -> Iterator[Frame]:
    yield frame
    plan = frame.plan
    if (moved := relaid(plan)) != plan:
        enter, leave = (Transpose.to(each.layout, plan) for each in (moved, plan))
        yield frame.within(moved, enter, leave)
