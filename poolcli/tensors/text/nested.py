"""Values in brackets, as Python, JSON, C and MATLAB write them."""

import re

from poolcli.core.dtypes import Shape
from poolcli.core.notation import MAX_RANK
from poolcli.core.spelling import counted, quote
from poolcli.errors import PoolError
from poolcli.tensors.text import surroundings
from poolcli.tensors.text.layout import Layout, comma_doubt
from poolcli.tensors.text.numerals import Numerals
from poolcli.tensors.text.page import DIRECTIVE, Page, conditional
from poolcli.tensors.text.stated import Stated

_BRACE = re.compile(r'(extern "C"|namespace \w+)?\s{0,8}\{')
_SQUARE = re.compile(
    r"""(?<![\w\]])\[  # not a subscript, as in Out[3]
    (?![\d, ]{1,40}\](?:\[[\d ]{1,20}\]){0,32}[ ]*[:=])  # not an index before a row, as in [0, 1] =
    (?![ ]*\d{1,20}\](?:\[\d{1,20}\]){0,32}[ ]+[-\w])  # nor one without a colon
    (?!\s*[\w.]{1,40}\(\s*\[)  # not the list around onnxruntime's outputs""",
    re.VERBOSE,
)
_NUMBERED_ROW = re.compile(r"\d\W? ?[:=] *\[[^][\n]*\],? *$", re.MULTILINE)
_BRACKET = re.compile(r"[][{}]")
_CLOSING = {"[": "]", "{": "}"}
_EMPTY_FIELD = re.compile(r"[\[{,;]\s*,|[\[;]\s*;")


def opening(text: str) -> int | None:
    """Where the brackets around the whole tensor open, if it has any."""
    if "{" in text:
        return next((brace.end() - 1 for brace in _BRACE.finditer(text) if not brace[1]), None)
    rows = _NUMBERED_ROW.finditer(text)
    if next(rows, None) and next(rows, None):
        return None
    found = _SQUARE.search(text)
    return found.start() if found else None


def read(page: Page, start: int, numerals: Numerals, stated: Stated) -> Layout:
    if re.compile(r"""\{\s*["'][^"']*["']\s*:""").match(page.text, start):
        raise PoolError(f"{page.name} is a JSON object; keep only the list of values")
    shape, end = _walk(page, start, numerals)
    if found := _EMPTY_FIELD.search(page.text, start, end):
        raise page.error("lacks a value between separators", page.line_at(found.end()), "fill it in")
    surroundings.read(page, start, end, stated)
    return Layout(shape, len(shape) == 1, comma_doubt(page, start, end))


def _walk(page: Page, start: int, numerals: Numerals) -> tuple[Shape, int]:
    """Reads the list that opens at `start`, and gives its shape and where it ends."""
    text, kind = page.text, page.text[start]
    lengths: dict[int, int] = {}  # by depth
    counts: list[int] = []  # of the items so far in each open list
    after, rank = start, 0
    for bracket in _BRACKET.finditer(text, start):
        if bracket[0] not in (kind, _CLOSING[kind]):
            raise page.error("mixes [] and {}", page.line_at(bracket.start()), "use one kind")
        between = text[after : bracket.start()].replace(",", " ")
        if directive := re.search(f"^{DIRECTIVE}$", between, re.MULTILINE):
            raise conditional(page, page.line_at(after + directive.start()))
        after = bracket.end()
        if between.strip() and (bracket[0] == kind or counts[-1]):
            raise _ragged(page, after, f"{quote(between.split(maxsplit=1)[0])} stands beside a list")
        if bracket[0] == kind:
            counts.append(0)
            if len(counts) > MAX_RANK:
                raise PoolError(f"{page.name} is nested deeper than the limit of {MAX_RANK}; merge leading axes")
            continue
        if not counts[-1] and (rank := rank or len(counts)) != len(counts):
            raise _ragged(page, after, f"values are nested {len(counts)} deep instead of {rank}")
        if rank == 1 and ";" in between:
            return _matrix(page, between, after, numerals), after
        length = counts.pop() + numerals.add(between)
        if lengths.setdefault(len(counts), length) != length:
            raise _ragged(page, after, f"a list has {counted(length, 'item')} instead of {lengths[len(counts)]}")
        if not counts:
            return tuple(lengths[depth] for depth in range(rank)), after
        counts[-1] += 1
    raise PoolError(f"{page.name} is truncated: it ends before its last {_CLOSING[kind]}; copy all of it")


def _matrix(page: Page, values: str, end: int, numerals: Numerals) -> Shape:
    """MATLAB and OpenCV end each row with a semicolon."""
    height = width = 0
    for row in re.finditer(r"[^;\s][^;]*", values):
        height, length = height + 1, numerals.add(row[0])
        if (width := width or length) != length:
            at = end - 1 - len(values) + row.start()
            raise _ragged(page, at, f"a row has {counted(length, 'item')} instead of {width}")
    return height, width


def _ragged(page: Page, offset: int, how: str) -> PoolError:
    return page.error(f"is ragged: {how}", page.line_at(offset), "give every row the same length")
