"""Finds the words, the shape and the type of a tensor in printed text. Text is matched, never evaluated."""

import math
import re
from dataclasses import dataclass

from poolcli.core import notation
from poolcli.core.dtypes import DType, Shape
from poolcli.core.spelling import counted, quote, spell_shape
from poolcli.errors import PoolError
from poolcli.tensors.text import surroundings

# A spreadsheet's #N/A is no comment, and neither is the end of 1.#INF.
_COMMENT = re.compile(r"/\*.*?(?:\*/|(\Z))|(?://|```|(?<!\S)#(?![A-Z]{1,5}[/!?]))[^\n]*", re.DOTALL)
_ELISION = re.compile(r"(?<!<)\.\.\.|\u2026")
_OPENING = re.compile(r"(?<![\w\]])(?<!shape=)\[")  # not that of Out[3]
_BRACKET = re.compile(r"[][{}]")
_CLOSING = {"[": "]", "{": "}"}
_EMPTY_FIELD = re.compile(r"[\[{,]\s*,")
_LABEL = re.compile(r"\s*[A-Za-z_][^\n:=]{0,80}[:=]")


@dataclass(frozen=True)
class Printed:
    name: str
    text: str
    words: list[str]
    shape: Shape
    is_flat: bool  # the text does not settle its shape
    dtype: DType | None = None
    call: str = ""  # such as "array" or "tensor"
    is_c: bool = False
    ragged: str | None = None  # why its lines make no shape, where they may just be wrapped

    def line_of(self, word: str) -> int:
        found = re.search(rf"(?<![^\s,;\[{{]){re.escape(word[:80])}", self.text)
        return _line(self.text, found.start() if found else 0)


def parse(text: str, name: str) -> Printed:
    text = _cleaned(text, name)
    opening = re.search(r"\{", text) or _OPENING.search(text)
    if opening is None:
        return _in_lines(text, name)
    start = opening.start()
    if re.compile(r'\{\s*"[^"]*"\s*:').match(text, start):
        raise PoolError(f"{name} is a JSON object; keep only the list of values")
    words, shape, end = _nested(text, start, name)
    _require_clear_commas(text, start, end, name)
    is_c = opening[0] == "{"
    stated = surroundings.read(text[:start], text[end:], is_c, name)
    shape = _as_stated(shape, stated.sizes, name)
    return Printed(name, text, words, shape, len(shape) == 1, stated.dtype, stated.call, is_c)


def _cleaned(text: str, name: str) -> str:
    def blank(comment: re.Match[str]) -> str:
        if comment[1] is not None:
            raise PoolError(f"{name} ends inside a /* comment; copy all of it")
        return " " + "\n" * comment[0].count("\n")

    text = _COMMENT.sub(blank, "\n".join(text.splitlines()).replace("\N{MINUS SIGN}", "-"))
    if re.search(r"[\0-\x08\ufffd]", text):
        raise PoolError(f"{name} is not UTF-8 text; save it as such, or name it .bin if it is a raw dump")
    if found := _ELISION.search(text):
        raise PoolError(
            f"{name} is elided with ... on line {_line(text, found.start())}, so values are missing; print it whole, "
            "after numpy.set_printoptions(threshold=sys.maxsize) or torch.set_printoptions(profile='full')"
        )
    return text


def _nested(text: str, start: int, name: str) -> tuple[list[str], Shape, int]:
    """The words and the shape of the list that opens at `start`, and where it ends."""
    words: list[str] = []
    lengths: dict[int, int] = {}  # by depth
    counts: list[int] = []  # of the items so far in each open list
    kind, after, rank = text[start], start, 0

    def ragged(at: int, how: str) -> PoolError:
        return PoolError(f"{name} is ragged: {how} on line {_line(text, at)}; give every row the same length")

    for bracket in _BRACKET.finditer(text, start):
        if bracket[0] not in (kind, _CLOSING[kind]):
            raise PoolError(f"{name} mixes [] and {{}} on line {_line(text, bracket.start())}; use one kind")
        items, after = text[after : bracket.start()].replace(",", " ").split(), bracket.end()
        if items and (bracket[0] == kind or counts[-1]):
            raise ragged(after, f"{quote(items[0])} stands beside a list")
        if bracket[0] == kind:
            counts.append(0)
            if len(counts) > notation.MAX_RANK:
                raise PoolError(f"{name} is nested deeper than the limit of {notation.MAX_RANK}; merge leading axes")
            continue
        if not counts[-1] and (rank := rank or len(counts)) != len(counts):
            raise ragged(after, f"values are nested {len(counts)} deep instead of {rank}")
        words += items
        length = counts.pop() + len(items)
        if lengths.setdefault(len(counts), length) != length:
            raise ragged(after, f"a list has {counted(length, 'item')} instead of {lengths[len(counts)]}")
        if not counts:
            return words, tuple(lengths[depth] for depth in range(rank)), after
        counts[-1] += 1
    raise PoolError(f"{name} is truncated: it ends before its last {_CLOSING[kind]}; copy all of it")


def _as_stated(shape: Shape, sizes: tuple[int | None, ...], name: str) -> Shape:
    """`sizes` come from shape= or a declaration; None is a size that the text does not spell out."""
    count, known = math.prod(shape), math.prod(size for size in sizes if size is not None)
    if not sizes or (sizes.count(None) > (count > 0 < known) and len(shape) == 1):
        return shape
    if len(sizes) == len(shape) and all(size in (None, found) for size, found in zip(sizes, shape, strict=True)):
        return shape
    filled = tuple(count // max(known, 1) if size is None else size for size in sizes)
    if (len(shape) == 1 or sizes == (count,)) and math.prod(filled) == count:
        return notation.shape(filled)
    stated = "x".join("?" if size is None else str(size) for size in sizes)
    raise PoolError(f"{name} states the shape {stated}, but holds {spell_shape(shape)} values; write out every value")


def _in_lines(text: str, name: str) -> Printed:
    """Bare numbers: a line is a row, and an empty line starts a new plane."""
    start = label.end() if (label := _LABEL.match(text)) else 0
    _require_clear_commas(text, start, len(text), name)
    words: list[str] = []
    heights, width, ragged = [0], 0, None
    for number, line in enumerate(text[start:].split("\n"), _line(text, start)):
        if row := line.replace(",", " ").replace(";", " ").split():
            words += row
            heights[-1] += 1
            if (width := width or len(row)) != len(row):
                ragged = ragged or f"line {number} has {counted(len(row), 'number')} instead of {width}"
        elif heights[-1]:
            heights.append(0)
    if not words:
        raise PoolError(f"{name} is empty: it holds no numbers; check the step that wrote it")
    heights = [height for height in heights if height]
    if width > 1 and len(set(heights)) > 1:
        ragged = ragged or "its empty lines set apart planes of different heights"
    sizes = (len(words),) if ragged or width == 1 else (len(heights), heights[0], width)
    return Printed(name, text, words, tuple(size for size in sizes if size > 1) or (1,), True, ragged=ragged)


def _require_clear_commas(text: str, start: int, end: int, name: str) -> None:
    if found := _EMPTY_FIELD.search(text, start, end) or re.compile(r";[ \t]*;").search(text, start, end):
        raise PoolError(f"{name} lacks a value between separators on line {_line(text, found.end())}; fill it in")
    tight = re.compile(r"\d,\d").search(text, start, end)
    if tight and re.compile(r'\d(?:[ \t;]+[-+]?\d|[ \t]*;)|"[-+]?\d+,\d').search(text, start, end):
        raise PoolError(
            f"{name} may have a decimal comma on line {_line(text, tight.start())}; "
            "write decimal points, and one kind of separator"
        )


def _line(text: str, at: int) -> int:
    return text.count("\n", 0, at) + 1
