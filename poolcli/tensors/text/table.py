"""Values without brackets around them all: CSV, plain rows and logs. A line is a row, and a gap starts a plane."""

import csv
import itertools
import re
from array import array
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from poolcli.core.dtypes import Shape
from poolcli.core.spelling import counted
from poolcli.errors import PoolError
from poolcli.tensors.text import labels
from poolcli.tensors.text.labels import Indices
from poolcli.tensors.text.layout import Layout, comma_doubt
from poolcli.tensors.text.numerals import Numerals
from poolcli.tensors.text.page import Page, lines

_PLAIN_ROW = re.compile(r"\s*-?\d[-+.,;\s\deE]*")  # the usual line, which needs no closer look
_NEXT_ELEMENT = re.compile(r"(?<=[\w.])[,;]? +(?=\w+(?:\[\d+\])+ ?[:=])(?<=[\d.,;] )")  # as in y[0]=1 y[1]=2
_LABEL = re.compile(rf"(?!\s*\d+:\d).{{0,{labels.LONGEST}}}[:=]|\s*(?:\[ *\d+\])+(?= +[-\w])")
_RULE = re.compile(r"\s*[-=*_]{3,}\s*")
_FIRST_CELL = re.compile(r'\s*"?([^\s,;"]*)"?\s*[,;]?')
_EMPTY_CELL = re.compile(r'(?:^|[,;])\s*[,;]|""')
_INDEX_NAME = re.compile(r"(?i)|index|idx|id|row|unnamed: 0")
_TIME_NAME = re.compile(r"(?i)(?:up|date)?time.*|millis")
_TENSOR_NAME = re.compile(r"(?i)(?:\b|_)(?:d?[xy]|in|out|input|output|result|data|values|tensor|ans)\s*[:=]")
_LONGEST_HEADER = 2**16  # characters


class _Row(NamedTuple):
    line: int
    gap: int  # the empty lines above it
    headings: list[tuple[str, int]]  # above it, each with its line
    label: str
    cells: str


class _Columns(NamedTuple):
    """What a header says."""

    are_named: bool = False
    has_index: bool = False  # in the first column
    has_time: bool = False  # in the first column
    is_at_odds: bool = False  # it has more or fewer names than a row has values


def read(page: Page, numerals: Numerals) -> Layout:
    rows = _rows(page)
    top = list(itertools.islice(rows, 2))
    if not top:
        raise PoolError(f"{page.name} is empty: it holds no numbers; check the step that wrote it")
    if len(top) == 2 and _numbers_the_columns(*top):
        top, columns = [top[1], *itertools.islice(rows, 1)], _Columns(are_named=True, has_index=True)
    else:
        columns = _columns(top[0])
    table = _Table(page, numerals, top, columns)
    for row in itertools.chain(top, rows):
        table.add(row)
    return table.layout()


def _rows(page: Page) -> Iterator[_Row]:
    """The lines that hold values, each with what led up to it."""
    gap, previous = 0, ""
    headings: list[tuple[str, int]] = []
    for line, text in enumerate(lines(page.text), 1):
        if _PLAIN_ROW.fullmatch(text):
            entries = [("", text)]
        elif _is_gap(text, previous):
            gap += 1
            continue
        elif labels.is_heading(text) or (not previous and _is_empty_row(text)):
            headings.append((text, line))
            continue
        else:
            entries = [_labelled(page, entry, line) for entry in _NEXT_ELEMENT.split(text)]
        if headings and _is_empty_row(headings[-1][0]):  # Only a header shows that such a row is above the values.
            raise page.error("lacks a value between separators", headings[-1][1], "fill it in")
        for label, cells in entries:
            yield _Row(line, gap, headings, label, cells)
            gap, headings, previous = 0, [], cells
    for text, line in headings:
        if previous and not labels.is_closing_remark(text):
            raise page.error("has text after its values", line, "keep only the tensor, with its values written out")


def _is_gap(text: str, previous: str) -> bool:
    """Under a row that tabs set apart, a line of tabs is a row of empty cells."""
    if text.strip():
        return bool(_RULE.fullmatch(text))
    return not ("\t" in text and _delimiter(previous) == "\t")


def _is_empty_row(text: str) -> bool:
    return not text.strip(" ,;")


def _labelled(page: Page, text: str, line: int) -> tuple[str, str]:
    label = found[0] if (found := _LABEL.match(text)) else ""
    cells = text[len(label) :]
    if label and not (labels.is_label(label) and cells.strip()):
        raise page.unaccounted(line)
    if label and (enclosed := re.fullmatch(r"\s*\[([^][]*)\],?\s*", cells)):
        return label, enclosed[1]
    return label, cells.lstrip() if label else cells


def _delimiter(cells: str) -> str:
    """What sets a row's values apart; a space stands for any run of them."""
    inner = cells.strip().rstrip(",;")
    return next((delimiter for delimiter in ";,\t" if delimiter in inner), " ")


def _fields(text: str, delimiter: str) -> list[str]:
    """The cells of a row that may be a header; none if it is too long for one."""
    if len(text) > _LONGEST_HEADER:
        return []
    text = text.strip() if delimiter == " " else text.rstrip(" \t,;")
    return [field.strip() for field in next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))]


def _first_cell(cells: str) -> tuple[str, str]:
    """A row's first cell, and the others."""
    found = _FIRST_CELL.match(cells)
    assert found is not None
    return found[1], cells[found.end() :]


def _counts_from(start: int, fields: list[str]) -> bool:
    return bool(fields) and fields == [str(start + number) for number in range(len(fields))]


def _numbers_the_columns(first: _Row, second: _Row) -> bool:
    """Whether the first row is pandas' header, which leaves room for the index that starts the second."""
    names, cells = (_fields(row.cells, _delimiter(second.cells)) for row in (first, second))
    names = names[1:] if names[:1] == [""] else names
    return not first.label and _counts_from(0, names) and len(cells) == len(names) + 1 and cells[0] == "0"


def _columns(first: _Row) -> _Columns:
    """Reads the heading above the first row as a header, if it can be one."""
    delimiter, header = _delimiter(first.cells), first.headings[-1][0] if first.headings and not first.label else ""
    names, cells = _fields(header, delimiter), _fields(first.cells, delimiter)
    leaves_room_for_index = len(names) == len(cells) - 1 and cells[0] in ("0", "1")
    if delimiter == " ":  # Any title has spaces, but pandas also indents its header.
        has_index = leaves_room_for_index and header.startswith("  ") and first.cells.startswith("0 ")
        return _Columns(has_index or len(names) == len(cells) > 1, has_index)
    if len(names) < 2:
        return _Columns()
    has_time = bool(_TIME_NAME.fullmatch(names[0]))
    if len(names) == len(cells):
        return _Columns(True, bool(_INDEX_NAME.fullmatch(names[0])), has_time)
    if has_time and len(names) == len(cells) + 1:  # Clock times are gone from the rows already.
        return _Columns(are_named=True)
    if ", " in header:  # It is a title.
        return _Columns()
    return _Columns(are_named=True, has_index=True) if leaves_room_for_index else _Columns(is_at_odds=True)


class _Table:
    """Takes the rows one by one. `top` holds the first two, which tell what the first row and column are."""

    def __init__(self, page: Page, numerals: Numerals, top: list[_Row], columns: _Columns) -> None:
        self._page, self._numerals, self._top, self._columns = page, numerals, top, columns
        self._indices = Indices(page)
        self._gaps, self._starts = array("i"), array("i")  # each row's gap, and the rows that `_indices` has
        self._width = 0
        self._ragged: str | None = None
        self._mixed: str | None = None
        self._first_index = 1 if _first_cell(top[0].cells)[0] == "1" else 0
        self._first_column_counts = True
        self._indent = _leading_tabs(top[0].cells)

    def add(self, row: _Row) -> None:
        number = len(self._gaps)
        for text, line in row.headings:
            self._indices.add_heading(text, line)
        if row.label or row.headings or not number:
            self._indices.add_row(row.label, row.line)
            self._starts.append(number)
        self._gaps.append(row.gap)
        width = self._add_values(self._without_first_column(row, number), row)
        self._width = self._width or width
        if width != self._width and not self._ragged:
            self._ragged = f"line {row.line} has {counted(width, 'number')} instead of {self._width}"

    def layout(self) -> Layout:
        shape = self._shape()
        if self._ragged:
            ragged = f"is ragged: {self._ragged}; give every row the same length"
            return Layout((self._numerals.count,), True, self._separator_doubt() or ragged)
        doubt = self._separator_doubt() or self._edge_doubt()
        return Layout(tuple(size for size in shape if size > 1) or (1,), True, doubt)

    def _without_first_column(self, row: _Row, number: int) -> str:
        """The row's cells, less any index or time."""
        if not (self._first_column_counts or self._columns.has_time):
            return row.cells
        first, rest = _first_cell(row.cells)
        self._first_column_counts &= first == str(self._first_index + number)
        if self._columns.has_index and not self._first_column_counts:
            raise self._page.error("has a first column that is no running index", row.line, "delete that column")
        return rest if self._columns.has_index or self._columns.has_time else row.cells

    def _add_values(self, cells: str, row: _Row) -> int:
        delimiter = _delimiter(cells)
        lacks_cell = not cells.strip() or bool(_EMPTY_CELL.search(cells))
        if delimiter not in ",;" and "\t" in row.cells:
            lacks_cell |= bool(re.search(r"\t *\t", row.cells.lstrip())) or _leading_tabs(row.cells) != self._indent
        if lacks_cell:
            raise self._page.error("lacks a value between separators", row.line, "fill it in")
        width = self._numerals.add(cells.replace(",", " ").replace(";", " "))
        if delimiter != " " and not self._mixed and width != cells.strip().rstrip(",;").count(delimiter) + 1:
            self._mixed = f"mixes separators on {self._page.quoted(row.line)}; use one kind, and none inside a number"
        return width

    def _shape(self) -> Shape:
        rows, gaps, starts = len(self._gaps), np.frombuffer(self._gaps, np.intc), np.frombuffer(self._starts, np.intc)
        grid = self._indices.grid(self._width * (rows // len(starts)))
        if not grid:  # In text that is double spaced, only a larger gap starts a plane.
            has_planes = rows > 1 and self._width > 1
            later = np.flatnonzero(gaps[1:] > gaps[1:].min()) + 1 if has_planes else np.empty(0, np.intc)
            starts = np.array([0, *later])
            grid = (len(starts),)
        heights = np.diff(starts, append=rows)
        if (heights != heights[0]).any() and not self._ragged:
            self._ragged = "its empty lines or labels set apart planes of different heights"
        return (*grid, int(heights[0]), self._width)

    def _separator_doubt(self) -> str | None:
        if self._columns.is_at_odds:
            line = self._page.quoted(self._top[0].headings[-1][1])
            return f"has rows of {counted(self._width, 'value')} under the header on {line}; give each column one name"
        if self._columns.are_named and _delimiter(self._top[0].cells) == ",":
            return self._mixed
        start = sum(len(line) + 1 for line in itertools.islice(lines(self._page.text), self._top[0].line - 1))
        return comma_doubt(self._page, start + len(self._top[0].label), len(self._page.text)) or self._mixed

    def _edge_doubt(self) -> str | None:
        """Why the first row or the first column may not be values."""
        if len(self._top) == 1:
            return None
        first, second = self._top
        line, delimiter = self._page.quoted(first.line), _delimiter(second.cells)
        if first.label and len(self._starts) == 1 and not _TENSOR_NAME.search(first.label):
            return f"may have a setting, and not values, on {line}; delete that line, or only its label"
        if first.label or self._columns.has_index or self._columns.has_time:
            return None
        names, cells = _fields(first.cells, delimiter), _fields(second.cells, delimiter)
        has_fractions = all("." in cell for cell in cells[1:] or cells)
        is_csv = delimiter != " " and " " not in first.cells.strip()
        may_be_header = _counts_from(0, names) and not _counts_from(len(names), cells) and not self._columns.are_named
        if may_be_header and (is_csv or has_fractions):
            return f"may have the numbers of its columns, and not values, on {line}; delete that line"
        is_series = self._width == 2 and first.cells.startswith("0    ")  # as pandas prints one
        is_like_index = self._columns.are_named or is_series or (has_fractions and not self._first_index)
        if self._first_column_counts and self._width > 1 and is_like_index:
            return f"may have an index, and not values, in its first column from {line}; delete that column"
        return None


def _leading_tabs(cells: str) -> int:
    return cells.count("\t", 0, len(cells) - len(cells.lstrip()))
