"""One record for each cause, likeliest first."""

from poolcli.explaining.causes import arithmetic, arrangements, borders, numbers, requests, values

CAUSES = (
    requests.other_rule,
    requests.ceil_mode,
    requests.default_stride,
    requests.ignored_option,
    requests.swapped_axes,
    borders.named_padding,
    borders.misplaced_padding,
    borders.filled_padding,
    borders.clamped_start,
    arrangements.other_layout,
    arrangements.rearranged,
    arrangements.misread_dy,
    arithmetic.one_based,
    arithmetic.overwritten_gradient,
    arithmetic.narrow_type,
    arithmetic.narrow_accumulator,
    arithmetic.wrapped,
    requests.other_operation,
    values.empty_window,
    values.start,
    values.clamp,
    values.scaled,
    numbers.other_numbers,
    numbers.dropped_tap,
    borders.border_divisor,
    values.unwritten,
)
