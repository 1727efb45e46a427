"""Other ways to write one axis's windows. These are proposals; `windows` decides."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

from poolcli.converting.windows import paired
from poolcli.core.plan import Axis
from poolcli.core.rules import Rules
from poolcli.request.resolve import window_count

# What happens beside the call: nothing; spare outputs are cropped; the input is padded; it is padded and cropped.
Border: TypeAlias = Literal["bare", "cropped", "padded", "fitted"]


class Style(NamedTuple):
    """How a call counts its windows."""

    padding: str = ""  # a name, or nothing for numbers
    ceil_mode: bool = False
    last_window: Literal["drop", "keep"] = "drop"


class Fit(NamedTuple):
    axis: Axis  # the target's
    added: tuple[int, int] = (0, 0)


def sliding(axis: Axis) -> Axis:
    """The sliding windows that an adaptive axis has, if it has any: those through its outermost edges."""
    if not axis.adaptive:
        return axis if axis.kernel > 1 else replace(axis, dilation=1)
    first, second, last_but_one, last = (
        axis.cells_under(range(number, number + 1)) for number in (0, 1, axis.out - 2, axis.out - 1)
    )
    stride = max(1, second.stop - first.stop, last.start - last_but_one.start)
    lo = max(0, (axis.out - 1) * stride - last.start)
    return _closed(Axis(axis.size, axis.out, first.stop + lo, stride, lo=lo))


def undilated(axis: Axis) -> Axis:
    return replace(axis, kernel=axis.span, dilation=1)


def spellings(axis: Axis, siblings: Sequence[Axis]) -> list[Axis]:
    own = sliding(axis)
    found = [own, _trimmed(own), undilated(own)]
    if axis.out == 1:  # a lone window takes any stride, and may reach as far outside as it likes
        found += [replace(each, stride=max(axis.size + own.lo, own.span)) for each in found[:2]]
        found.append(_closed(replace(own, stride=own.span, lo=max(-((axis.size - own.span) // 2), 0))))
        for other in map(sliding, siblings if len(siblings) == 2 else ()):  # some targets take only squares
            found += [replace(own, stride=other.stride), _closed(replace(other, size=axis.size, out=1, lo=0))]
    if axis.out == 2:
        found += [_pair(axis, spare) for spare in range(3)]
    return list(dict.fromkeys(found))


def fits(axis: Axis, siblings: Sequence[Axis], border: Border, style: Style) -> list[Fit]:
    """The target axes that have this one's cells in every window, the most familiar first."""
    proposed = dict.fromkeys(fit for each in spellings(axis, siblings) for fit in _proposals(each, border, style))
    return [
        fit
        for fit in proposed
        if (fit.axis.out == axis.out or border == "cropped") and paired(axis, fit.axis, fit.added).same_cells
    ]


def _proposals(axis: Axis, border: Border, style: Style) -> Iterator[Fit]:
    needed = _reach(axis)
    if border in ("padded", "fitted"):
        lo, hi = axis.lo, needed if border == "fitted" else max(needed, 0)
        yield Fit(_counted(replace(axis, size=axis.size + lo + hi, lo=0, hi=0), style), (lo, hi))
    elif style.padding:
        out = -(-axis.size // axis.stride)
        total = max((out - 1) * axis.stride + axis.span - axis.size, 0)
        lo = total // 2 if style.padding == "same" else total - total // 2
        yield Fit(replace(axis, out=out, lo=lo, hi=total - lo))
    elif axis.lo >= 0:
        for hi in (axis.hi, axis.lo, max(needed, 0), max(needed - axis.stride + 1, 0)):
            yield Fit(_counted(replace(axis, hi=hi), style))


def _counted(axis: Axis, style: Style) -> Axis:
    return replace(axis, out=window_count(axis, style.ceil_mode, Rules(last_window=style.last_window)))


def _reach(axis: Axis) -> int:
    """How far the last window ends past the input; negative if it stops short."""
    return (axis.out - 1) * axis.stride + axis.span - axis.lo - axis.size


def _closed(axis: Axis) -> Axis:
    return replace(axis, hi=max(_reach(axis), 0))


def _pair(axis: Axis, spare: int) -> Axis:
    """Two windows that both stick out can change their size, with `spare` taps beyond their cells."""
    starts, counts = (each.tolist() for each in paired(axis, axis).source.within(0, axis.size))
    kernel = max(*counts, 1) + spare
    lo = kernel - counts[0]
    return _closed(Axis(axis.size, 2, kernel, max(starts[1] + lo, 1), lo=lo))


def _trimmed(axis: Axis) -> Axis:
    """Without the taps that miss the input in every window."""
    early = max(0, -(((axis.out - 1) * axis.stride - axis.lo) // axis.dilation))
    kernel = min(axis.kernel, -(-(axis.size + axis.lo) // axis.dilation)) - early
    if not 0 < kernel < axis.kernel:
        return axis
    return _closed(sliding(replace(axis, kernel=kernel, lo=axis.lo - early * axis.dilation)))
