"""Headings and the labels before rows, and the check that the indices in them count up.

A label's numbers are indices where they change from row to row, and part of its name where they do not. The labels
`conv1 y[0][0] =` to `conv1 y[1][2] =` have the numbers (1, 0, 0) to (1, 1, 2). The last two change, so they must go
through a 2 x 3 grid in row-major order. A lost, repeated or swapped line breaks that order, and is refused.
"""

import math
import re
from array import array

import numpy as np

from poolcli.core.dtypes import Shape
from poolcli.errors import PoolError
from poolcli.tensors.text.page import DIRECTIVE, PLACEHOLDER, Page

LONGEST = 200  # characters in a label
_DIGITS = re.compile(r"[0-9]{1,18}")
_NUMBER = re.compile(r"(?<![\w.])\.?\d")  # Digits inside a name, as in conv1, are none.
_PLANE = re.compile(r"(?i:\b(?:batch|channel|layer|plane|sample|slice)) \d+(?![\w.])")
_SUBSCRIPTS = re.compile(r"\[[^][]*\]|\([^()]*\)")
_INDEX_AFTER_VALUES = re.compile(r"[(\[,](?:0?:0?|[.*])(?:,|\]\[).*0|^(?i:col(?:umn)?)0[:=]")  # as in x(:,:,1)
_FRACTION_OR_SIGN = re.compile(r"(?<![\w.])\d*\.\d|(?<![\w\])])-\d")
_VALUES_OUTSIDE_SUBSCRIPTS = re.compile(
    r"""(?<![\w.])\d+[\s,;]+\d  # a list
    | :\s*\d | =\s*\d.*=$ | (?:[_\s]=|=\s)\s*\d+[^\d:]  # the value of an earlier label, unlike c=0 in `c=0 h=1:`
    | ^\s*\d+[^\d:=]""",
    re.VERBOSE,
)
_STARTS_AS_VALUE = re.compile(rf"""\s*["']?[-+]?(?:{PLACEHOLDER}|#\w|\w+\.(?:inf|nan)\b|(?:FLT|DBL)_MAX|HUGE_VAL)""")


def is_label(text: str) -> bool:
    """Whether text that ends in a colon or an equals sign has no numbers but those of a name or an index."""
    return not (_FRACTION_OR_SIGN.search(text) or _VALUES_OUTSIDE_SUBSCRIPTS.search(_SUBSCRIPTS.sub("_", text)))


def is_heading(line: str) -> bool:
    """Whether a whole line is a label, or words such as a title or the names of columns."""
    line = line.strip()
    if line.endswith((":", "=")) and len(line) <= LONGEST:
        return is_label(line)
    if _NUMBER.search(_PLANE.sub("", line)) or _STARTS_AS_VALUE.match(line):
        return False
    return line == DIRECTIVE or bool(re.search(r"[^\W\d]|[-=*_>]{3}", line))


def is_closing_remark(line: str) -> bool:
    """Whether a line after the last value is harmless, as `done` is."""
    return is_heading(line) and not re.search(r"[\d,\t]|;.|^\s*[-+*/.@] ?\w", line.rstrip())


class Indices:
    """Collects the headings and labels of a table's rows."""

    def __init__(self, page: Page) -> None:
        self._page = page
        self._headings: dict[str, list[int]] = {}  # the latest numbers under each wording
        self._wording: str | None = None  # of the first row's label
        self._has_number = False
        self._numbers, self._lines = array("q"), array("q")

    def add_heading(self, text: str, line: int) -> None:
        """Between rows, only a heading that numbers planes may come again."""
        wording, numbers = _parts(text)
        if self._lines and wording not in self._headings:
            raise self._second_tensor(line)
        if numbers:
            self._headings[wording] = numbers
            self._has_number |= bool(_NUMBER.search(text))

    def add_row(self, label: str, line: int) -> None:
        """Takes each row that has a label or follows a heading, and the first."""
        wording, numbers = _parts(label)
        if self._wording is None:
            self._wording = wording
            self._has_number |= bool(_NUMBER.search(label))
        if wording != self._wording:
            raise self._second_tensor(line)
        for heading in self._headings.values():
            self._numbers.extend(heading)
        self._numbers.extend(numbers)
        self._lines.append(line)

    def grid(self, values_each: int) -> Shape:
        """The sizes of the grid that the indices go through. The last may count values instead of rows."""
        count = len(self._lines)
        numbers = np.frombuffer(self._numbers, np.int64).reshape(count, -1)
        indices = [column for column in numbers.T if (column != column[0]).any()]
        if not indices:
            if count > 1 and self._has_number:
                raise self._out_of_order(1)
            return ()
        if values_each > 1 and any(map(_INDEX_AFTER_VALUES.search, [*self._headings, self._wording or ""])):
            raise self._page.error("is printed by columns or pages", self._lines[0], "print it in row-major order")
        position, sizes = np.zeros(count), []
        for column in indices:
            offsets = column - min(column[0], 1)
            counts_values = column is indices[-1] and offsets[1] == values_each
            ranks = offsets / values_each if counts_values else offsets
            sizes.append(int(ranks.max()) + 1)
            position = position * min(sizes[-1], count) + ranks
        misplaced = position != np.arange(count)
        if misplaced.any() or math.prod(sizes) != count:
            raise self._out_of_order(int(misplaced.argmax()) if misplaced.any() else count - 1)
        return tuple(sizes)

    def _out_of_order(self, row: int) -> PoolError:
        advice = "give each index once, from the first to the last in row-major order"
        return self._page.error("has indices that skip, repeat or stop short", self._lines[row], advice)

    def _second_tensor(self, line: int) -> PoolError:
        problem = f"has values from {self._page.quoted(self._lines[0])}, and starts something else"
        return self._page.error(problem, line, "keep only one tensor in each file")


def _parts(label: str) -> tuple[str, list[int]]:
    """Its wording, with a 0 for each number, and those numbers."""
    return "".join(_DIGITS.sub("0", label).split()), [int(digits) for digits in _DIGITS.findall(label)]
