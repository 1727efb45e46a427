"""Gives a tensor the rank, layout and type that a target takes, and gives the result back as it was.

TFLite pools only batched 2-D tensors, channels last, and has no float16. For a 1-D pool of 8x100 in float16, the
adapter reshapes to 1x8x1x100, transposes to 1x1x100x8 and casts to float32, and undoes all three after the call.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from poolcli.core.dtypes import TYPES, ElementType
from poolcli.core.plan import UNPOOLED, Plan
from poolcli.translation.steps import Cast, Clamp, Reshape, Step, Transpose, in_other_layout


@dataclass(frozen=True)
class Adapter:
    """Steps `before` and `after` a call, and the source's `plan` as it looks between them."""

    plan: Plan
    before: tuple[Step, ...] = ()
    after: tuple[Step, ...] = ()

    def around(self, steps: Sequence[Step]) -> list[Step]:
        return [*self.before, *steps, *self.after]

    def within(self, plan: Plan, enter: Step, leave: Step) -> "Adapter":
        return Adapter(plan, (*self.before, enter), (leave, *self.after))


def adapters(plan: Plan, elements: Sequence[ElementType]) -> Iterator[Adapter]:
    """The plan as it is comes first."""
    for element, shaped in itertools.product(elements, _shaped(plan)):
        laid = list(_laid_out(shaped))
        for adapter in (*laid, *filter(None, map(_unbatched, laid))):
            yield adapter if element == plan.element else _widened(adapter, element)


def exact_elements(plan: Plan) -> list[ElementType]:
    """The plan's own type, and one that holds all its numbers and gives the same results."""
    element = plan.element
    if plan.requantises or element.size == 8 or element.name == "float32":
        return [element]
    return [element, TYPES["float32" if element.size < 4 else "float64"]]


def _widened(adapter: Adapter, element: ElementType) -> Adapter:
    plan, own = adapter.plan, adapter.plan.element
    wide = adapter.within(replace(plan, element=element), Cast(element), Cast(own))
    finite_start = plan.selects and (plan.rules.start == "finite" or not own.is_float)
    if finite_start and any(axis.may_have_empty_windows for axis in plan.axes):
        # An empty window gives the wide type's extreme, which the narrow one cannot hold.
        return replace(wide, after=(Clamp((own.lowest, own.largest)), *wide.after))
    return wide


def _shaped(plan: Plan) -> Iterator[Adapter]:
    """Also with one batch axis and one channel axis, and then with a second pooled axis."""
    yield Adapter(plan)
    batch = plan.leading if plan.trailing else plan.leading[:-1]
    leading = (math.prod(batch),) if plan.trailing else (math.prod(batch), math.prod(plan.leading[-1:]))
    for axes in dict.fromkeys([plan.axes, (UNPOOLED, *plan.axes) if len(plan.axes) == 1 else plan.axes]):
        if (shaped := replace(plan, leading=leading, axes=axes)) != plan:
            yield Adapter(plan).within(shaped, Reshape(shaped.input_shape), Reshape(plan.output_shape))


def _laid_out(adapter: Adapter) -> Iterator[Adapter]:
    yield adapter
    plan = adapter.plan
    if (moved := in_other_layout(plan)) != plan:
        enter, leave = (Transpose.to(each.layout, plan) for each in (moved, plan))
        yield adapter.within(moved, enter, leave)


def _unbatched(adapter: Adapter) -> Adapter | None:
    """With the batch and the channels as one axis, for a target that gets a higher rank wrong."""
    plan = adapter.plan
    if plan.trailing or len(plan.leading) < 2:
        return None
    planes = replace(plan, leading=(plan.planes,))
    return adapter.within(planes, Reshape(planes.input_shape), Reshape(plan.output_shape))
