"""Numbers as Python, JSON and C spell them, read into an array of a given type."""

import math
import re
from decimal import Decimal
from typing import NamedTuple

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array, DType
from poolcli.core.spelling import quote
from poolcli.errors import PoolError
from poolcli.tensors.text import digits
from poolcli.tensors.text.digits import Digits, Spelling
from poolcli.tensors.text.printed import Printed

_LONGEST = 400  # characters; %f of the largest float64 has 316
_DECIMAL = re.compile(r"([-+]?(?=\.?\d)(\d*)(?:\.(\d*))?(?:e([-+]?\d{1,4}))?)(?:f(?:16|32|64)?|u?l{0,2})", re.ASCII)
_HEX = re.compile(r"([-+]?0x[\da-f]{1,16})u?l{0,2}", re.ASCII)
_HEX_FLOAT = re.compile(r"([-+]?0x(?:[\da-f]+\.?|[\da-f]*\.[\da-f]+)p[-+]?\d{1,4})[fl]?", re.ASCII)
_OCTAL = re.compile(r"[-+]?0[0-7]{1,22}")
_NAMED = re.compile(r"([-+]?)(?:(?:np|numpy|math|torch)\.)?(\w+)")
_CONSTANTS = {
    **dict.fromkeys(("inf", "infinity", "huge_val", "huge_valf"), math.inf),
    "nan": math.nan,
    "flt_max": dtypes.TYPES["float32"].largest,
    "dbl_max": dtypes.TYPES["float64"].largest,
}


class _Numeral(NamedTuple):
    value: float  # an int where it is written as one
    decimals: int = 0
    significant: int = 0  # 0 unless it is decimal
    has_exponent: bool = False
    is_padded: bool = False
    hex_digits: int = 0


class Unfit(PoolError):
    """A number that the type cannot hold."""


class Numerals:
    """The numbers of one text. Each distinct word is read once."""

    def __init__(self, printed: Printed) -> None:
        self._printed = printed
        ranks = {word: rank for rank, word in enumerate(dict.fromkeys(printed.words))}
        self._order = np.fromiter(map(ranks.__getitem__, printed.words), np.intp, len(printed.words))
        self._words = list(ranks)
        self._numerals = [self._read(word) for word in ranks]

    def are_bits_of(self, dtype: DType) -> bool:
        """Whether all are in hexadecimal, at the full width of this type."""
        return bool(self._numerals) and all(each.hex_digits == 2 * dtype.itemsize for each in self._numerals)

    def are_integers_beyond(self, dtype: DType) -> bool:
        """Whether all are written as integers, and this float type would change some."""
        values = [each.value for each in self._numerals]
        if not all(isinstance(value, int) and abs(value) < 2**64 for value in values):
            return False
        return bool(dtypes.rounded(np.array(values, np.float64), dtypes.element(dtype)).tolist() != values)

    def array(self, dtype: DType) -> Array:
        distinct = self._floats(dtype) if dtypes.is_float(dtype) else self._integers(dtype)
        return distinct[self._order].reshape(self._printed.shape)

    def digits(self, array: Array) -> Digits | None:
        """How finely `array`, which came from this text, was printed."""
        spelt = [each[:5] for each in self._numerals if each.significant and each.value]
        if not (spelt and dtypes.is_float(array.dtype)):
            return None
        values, *more = np.array(spelt, np.float64).T
        spelling = Spelling(values, *(column.astype(np.int32) for column in more))
        return digits.inferred(spelling, array, dtypes.element(array.dtype), self._printed.call == "tensor")

    def _floats(self, dtype: DType) -> Array:
        wide = np.array([each.value for each in self._numerals], np.float64)
        narrow = dtypes.convert(wide, dtype)
        overflows = np.isinf(dtypes.numbers(narrow)) & np.isfinite(wide)
        if overflows.any():
            raise self._unfit(self._words[int(overflows.argmax())], dtype)
        return narrow

    def _integers(self, dtype: DType) -> Array:
        element, span, values = dtypes.element(dtype), 2 ** (8 * dtype.itemsize), []
        for word, numeral in zip(self._words, self._numerals, strict=True):
            value: float | Decimal = numeral.value
            if isinstance(value, float) and (match := _DECIMAL.fullmatch(_bare(word))):
                value = Decimal(match[1])  # float64 would round a large one
            if numeral.hex_digits and element.largest < value < span:  # 0xff is -1 in an int8_t
                value -= span
            if not (element.lowest <= value <= element.largest and value == int(value)):
                raise self._unfit(word, dtype)
            values.append(int(value))
        return np.array(values, dtype)

    def _unfit(self, word: str, dtype: DType) -> Unfit:
        mend = "correct the number or the type that the text names" if self._printed.dtype else "choose another --dtype"
        return Unfit(f"{self._printed.name} has {quote(word)}, which does not fit {dtype.name}; {mend}")

    def _read(self, word: str) -> _Numeral:
        try:
            numeral = _numeral(_bare(word), self._printed.is_c) if len(word) <= _LONGEST else None
        except OverflowError:
            raise PoolError(f"{self._printed.name} has {quote(word)}, which no type can hold; correct it") from None
        if numeral is None:
            raise PoolError(
                f"{self._printed.name} has {quote(word)} on line {self._printed.line_of(word)}, which is not a number; "
                "keep only the tensor, with its values written out"
            )
        return numeral


def _bare(word: str) -> str:
    """JSON and CSV may quote a number."""
    return word.lower().strip('"')


def _numeral(word: str, is_c: bool) -> _Numeral | None:
    if is_c and _OCTAL.fullmatch(word):
        return _Numeral(int(word, 8))
    if match := _DECIMAL.fullmatch(word):
        text, whole, fraction, exponent = match.groups()
        if math.isinf(value := float(text)):
            raise OverflowError
        if value and fraction is None and exponent is None:
            return _Numeral(int(text), 0, len(whole.lstrip("0")))
        if not value:
            return _Numeral(0 if text.isdigit() else value)  # an int has no -0
        fraction = fraction or ""
        is_padded = fraction.endswith("0") and (len(fraction) > 1 or exponent is not None)  # Python writes 1.0
        significant = len((whole + fraction).lstrip("0"))
        return _Numeral(value, len(fraction) - int(exponent or 0), significant, exponent is not None, is_padded)
    if match := _HEX.fullmatch(word):
        return _Numeral(int(match[1], 16), hex_digits=len(match[1].partition("x")[2]))
    if match := _HEX_FLOAT.fullmatch(word):
        return _Numeral(float.fromhex(match[1]))
    if (match := _NAMED.fullmatch(word)) and match[2] in _CONSTANTS:
        return _Numeral(-_CONSTANTS[match[2]] if match[1] == "-" else _CONSTANTS[match[2]])
    return None
