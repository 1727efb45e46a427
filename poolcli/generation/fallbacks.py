"""Plainer forms of a case, which are tried in turn where its dialect refuses it."""

from collections.abc import Callable, Iterator
from functools import partial

from poolcli.generation import fields
from poolcli.generation.factors import Factors, Size
from poolcli.generation.fields import Field


def fallbacks(factors: Factors) -> Iterator[Factors]:
    yield factors
    yield from (simpler for step in _SIMPLIFICATIONS if (simpler := step(factors)) != factors)
    for step in _SIMPLIFICATIONS:
        if (simpler := step(factors)) != factors:
            yield (factors := simpler)


def exactly_covered(factors: Factors) -> Factors:
    spare = [(factors.input[axis] - factors.input_for(axis, 1)) % factors.stride[axis] for axis in factors.axes]
    sizes = (
        size + (stride - rest) % stride for size, stride, rest in zip(factors.input, factors.stride, spare, strict=True)
    )
    return factors.changed(input=tuple(sizes))


def quantised(factors: Factors) -> Factors:
    """Some frameworks take bytes only if they have a scale."""
    return factors.changed(scale=factors.scale or 0.0625) if factors.dtype.endswith("int8") else factors


def _with_plainest(field: Field, factors: Factors) -> Factors:
    return factors.changed(**{field.name: field.values_in(factors)[0]})


def _named_for_numbers(factors: Factors) -> Factors:
    """In some frameworks, only "same" lets a window reach past the input."""
    reaches_past = factors.ceil_mode or any(map(any, factors.padding))
    return factors.changed(named_padding="same", ceil_mode=False) if reaches_past else factors


def _halved_padding(factors: Factors) -> Factors:
    sides = (min(max(pair), kernel // 2) for pair, kernel in zip(factors.padding, factors.kernel, strict=True))
    return factors.changed(padding=tuple((side, side) for side in sides))


_SIMPLIFICATIONS: tuple[Callable[[Factors], Factors], ...] = (
    lambda factors: factors.with_window(Size("dilation"), 1),
    _halved_padding,
    _named_for_numbers,
    quantised,
    *(partial(_with_plainest, field) for field in fields.WITHIN_SETTING if field.is_option and field.name != "divisor"),
    lambda factors: factors.with_axes([-1] * factors.dims).changed(input=factors.input),
    exactly_covered,
    lambda factors: factors.changed(input=tuple(map(max, factors.input, factors.kernel))),
    lambda factors: factors.changed(output=tuple(map(min, factors.output, factors.input))),
    lambda factors: exactly_covered(factors.with_window(Size("padding"), 0).changed(named_padding=None)),
)
