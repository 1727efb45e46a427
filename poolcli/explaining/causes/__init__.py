"""One record for each cause. Of those that cost the same, the earlier is reported first."""

import contextlib
from collections.abc import Iterator

from poolcli.core.rules import CHOICES
from poolcli.explaining.causes import (
    arithmetic,
    arrangements,
    borders,
    constants,
    gradients,
    memory,
    numbers,
    requests,
    scaling,
    strides,
    windows,
    winners,
)
from poolcli.explaining.causes.cause import Change
from poolcli.explaining.evidence import Evidence

CAUSES = (
    requests.other_rule,
    requests.ceil_mode,
    requests.default_stride,
    requests.ignored_option,
    requests.ignored_quantisation,
    requests.swapped_axes,
    borders.named_padding,
    borders.misplaced_padding,
    borders.filled_padding,
    borders.clamped_start,
    arrangements.other_layout,
    arrangements.swapped_sizes,
    arrangements.rearranged,
    arrangements.one_based,
    gradients.ignored_dy,
    gradients.overwritten_gradient,
    arithmetic.narrow_type,
    arithmetic.narrow_accumulator,
    arithmetic.overflowed,
    arithmetic.other_type,
    requests.other_operation,
    requests.fixed_divisor,
    constants.empty_window,
    constants.start,
    constants.pad,
    constants.nan_as,
    constants.clamp,
    scaling.scaled,
    scaling.offset,
    winners.other_winner,
    winners.no_winner,
    *numbers.WINDOW_NUMBERS,
    numbers.output_size,
    numbers.dropped_tap,
    windows.border_divisor,
    windows.other_windows,
    strides.input_strides,
    strides.output_strides,
    strides.index_strides,
    scaling.other_weights,
    memory.not_cleared,
    memory.unwritten,
    memory.skipped_windows,
    gradients.gradient_lost,
    gradients.gradient_route,
    winners.stray_nan,
)


def changes_named(name: str, evidence: Evidence) -> Iterator[Change]:
    """What a reported name stands for in another case. Only here is a name read back."""
    head, _, value = name.partition("=")
    if value in CHOICES.get(head, ()):
        causes = [requests.other_rule]
    else:
        causes = [each for each in CAUSES if any(head == listed.partition("=")[0] for listed in each.names)]
    for cause in causes:
        if cause.reads:
            with contextlib.suppress(ValueError, IndexError):  # a stored name may have been edited
                yield from cause.propose(evidence, value)
        else:
            yield from (change for change in cause.propose(evidence) if change.cause == name)
