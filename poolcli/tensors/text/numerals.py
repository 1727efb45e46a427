"""Numbers as Python, JSON and C spell them, read into an array of a given type."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, DType
from poolcli.core.spelling import quote
from poolcli.errors import PoolError
from poolcli.tensors.text.digits import Spelling
from poolcli.tensors.text.page import Page

_LONGEST = 400  # characters; %f of the largest float64 has 316
_BATCH = 2**14  # words
_PART = re.compile(r".{1,32768}\S*", re.DOTALL)  # A batch and a part together have fewer than 2**16 words.
_EXACT_DIGITS = 15  # that float64 always holds
_DECIMAL = re.compile(r"([-+]?(?=\.?\d)(\d*)(?:\.(\d*))?(?:e([-+]?\d{1,4}))?)(?:f(?:16|32|64)?|u?l{0,2})", re.ASCII)
_HEX = re.compile(r"([-+]?0x[\da-f]{1,16})u?l{0,2}", re.ASCII)
_HEX_FLOAT = re.compile(r"([-+]?0x(?:[\da-f]+\.?|[\da-f]*\.[\da-f]+)p[-+]?\d{1,4})[fl]?", re.ASCII)
_OCTAL = re.compile(r"[-+]?0[0-7]{1,21}")
_NAMED = re.compile(r"([-+]?)(?:(?:np|numpy|math|torch)\.)?(\w+)")
_CONSTANTS = {
    **dict.fromkeys(("inf", "infinity", "huge_val", "huge_valf"), math.inf),
    "nan": math.nan,
    "flt_max": dtypes.TYPES["float32"].largest,
    "dbl_max": dtypes.TYPES["float64"].largest,
}


class _Numeral(NamedTuple):
    value: float
    excess: float = 0  # the number as written less `value`, where float64 rounds one that may be an integer
    is_integer: bool = False  # it is written as one
    hex_digits: int = 0
    decimals: int = 0
    significant: int = 0  # 0 unless it is decimal
    has_exponent: bool = False
    is_padded: bool = False


_RECORD = np.dtype(list(zip(_Numeral._fields, ("f8", "f4", "?", "u1", "i2", "i2", "?", "?"), strict=True)))


class _Batch(NamedTuple):
    distinct: Array  # of _RECORD
    order: Array  # for each word, which of them it is


class Unfit(PoolError):
    """A number that the type cannot hold."""


class Numerals:
    """The values of one text. Words are packed a batch at a time, since as strings they take ten times the memory."""

    def __init__(self, page: Page, is_c: bool) -> None:
        self._page, self._is_c = page, is_c
        self._words: list[str] = []
        self._batches: list[_Batch] = []
        self.count = 0

    def add(self, text: str) -> int:
        """Takes values that are set apart by white space, and gives their number."""
        before = self.count
        for part in _PART.finditer(text):
            words = part[0].split()
            self._words += words
            self.count += len(words)
            if len(self._words) >= _BATCH:
                self.pack()
        return self.count - before

    def pack(self) -> None:
        """Reads the words so far. It must be called after the last `add`."""
        ranks = {word: rank for rank, word in enumerate(dict.fromkeys(self._words))}
        distinct = np.array([self._read(word) for word in ranks], _RECORD)
        self._batches.append(_Batch(distinct, np.fromiter(map(ranks.__getitem__, self._words), np.uint16)))
        self._words = []

    def are_bits_of(self, dtype: DType) -> bool:
        """Whether all are in hexadecimal, at the full width of this type."""
        return self._all(lambda numerals: numerals["hex_digits"] == 2 * dtype.itemsize)

    def are_integers(self) -> bool:
        """Whether all are written as integers, of at most 64 bits."""
        return self._all(lambda numerals: numerals["is_integer"])

    def are_exact_in(self, dtype: DType) -> bool:
        element = dtypes.element(dtype)
        return self._all(lambda each: (dtypes.rounded(each["value"], element) == each["value"]) & (each["excess"] == 0))

    def array(self, dtype: DType) -> Array:
        convert = self._floats if dtypes.is_float(dtype) else self._integers
        return np.concatenate([convert(batch.distinct, dtype)[batch.order] for batch in self._batches])

    def spelling(self) -> Spelling:
        def column(name: str) -> Array:
            return np.concatenate([batch.distinct[name] for batch in self._batches])

        values, first = np.unique(column("value"), return_index=True)
        is_spelt = column("significant")[first] > 0
        names = ("decimals", "significant", "has_exponent", "is_padded")
        return Spelling(values[is_spelt], *(column(name)[first[is_spelt]] for name in names))

    def _all(self, holds: Callable[[Array], Array]) -> bool:
        return self.count > 0 and all(holds(batch.distinct).all() for batch in self._batches)

    def _floats(self, numerals: Array, dtype: DType) -> Array:
        narrow = dtypes.convert(numerals["value"], dtype)
        overflows = np.isinf(dtypes.numbers(narrow)) & np.isfinite(numerals["value"])
        if overflows.any():
            raise self._unfit(float(numerals["value"][overflows][0]), dtype)
        return narrow

    def _integers(self, numerals: Array, dtype: DType) -> Array:
        element, span, integers = dtypes.element(dtype), 2 ** (8 * dtype.itemsize), []
        for value, excess, hex_digits in numerals[["value", "excess", "hex_digits"]].tolist():
            if not (value.is_integer() and excess.is_integer()):
                raise self._unfit(value, dtype)
            integer = int(value) + int(excess)
            if hex_digits and element.largest < integer < span:  # 0xff is -1 in an int8_t.
                integer -= span
            if not element.lowest <= integer <= element.largest:
                raise self._unfit(integer, dtype)
            integers.append(integer)
        return np.array(integers, dtype)

    def _unfit(self, value: float, dtype: DType) -> Unfit:
        return Unfit(
            f"{self._page.name} has {quote(value)}, which does not fit {dtype.name}; "
            "correct the number, or the type that the text or --dtype names"
        )

    def _read(self, word: str) -> _Numeral:
        is_quoted = len(word) > 2 and word[0] == word[-1] == '"'  # JSON and CSV may quote a number.
        try:
            numeral = _numeral((word[1:-1] if is_quoted else word).lower(), self._is_c)
        except OverflowError:
            raise PoolError(f"{self._page.name} has {quote(word)}, which no type can hold; correct it") from None
        if numeral is None:
            raise self._no_number(word)
        return numeral

    def _no_number(self, word: str) -> PoolError:
        """The word may also be in a heading, so a line that has numbers is preferred."""
        end = r"(?![^\s,;\]}])" if len(word) <= _LONGEST else ""
        text, pattern = self._page.text, rf"(?<![^\s,;:=\[{{]){re.escape(word[:_LONGEST])}{end}"
        found = re.search(rf"{pattern}(?=[^\n]{{0,80}}\d)", text) or re.search(pattern, text)
        line = self._page.line_at(found.start() if found else 0)
        if found and re.compile(r'"[-+]?[\d.]+,\d').match(text, found.start()):
            return self._page.error("may have a decimal comma", line, "write decimal points, and no other separators")
        advice = "keep only the tensor, with its values written out"
        return self._page.error(f"has {quote(word)}, which is not a number,", line, advice)


def _numeral(word: str, is_c: bool) -> _Numeral | None:
    if len(word) > _LONGEST:
        return None
    if is_c and _OCTAL.fullmatch(word):
        return _integer(int(word, 8))
    if match := _DECIMAL.fullmatch(word):
        return _decimal(*match.groups())
    if match := _HEX.fullmatch(word):
        return _integer(int(match[1], 16))._replace(hex_digits=len(match[1].partition("x")[2]))
    if match := _HEX_FLOAT.fullmatch(word):
        return _Numeral(float.fromhex(match[1]))
    if (match := _NAMED.fullmatch(word)) and match[2] in _CONSTANTS:
        return _Numeral(-_CONSTANTS[match[2]] if match[1] == "-" else _CONSTANTS[match[2]])
    return None


def _integer(value: int) -> _Numeral:
    return _Numeral(float(value), value - int(float(value)), is_integer=True)


def _decimal(text: str, whole: str, fraction: str | None, exponent: str | None) -> _Numeral:
    value = float(text)
    if math.isinf(value):
        raise OverflowError
    is_integer = fraction is None and exponent is None and abs(value) <= 2**64
    if not value:
        return _Numeral(value, is_integer=is_integer)
    fraction = fraction or ""
    significant = len((whole + fraction).lstrip("0"))
    may_be_rounded = value.is_integer() and abs(value) <= 2**64 and (significant > _EXACT_DIGITS or abs(value) > 2**53)
    excess = float(Decimal(text) - Decimal(value)) if may_be_rounded else 0
    is_padded = fraction.endswith("0") and (len(fraction) > 1 or exponent is not None)  # Python writes 1.0.
    decimals = len(fraction) - int(exponent or 0)
    return _Numeral(value, excess, is_integer, 0, decimals, significant, exponent is not None, is_padded)
