"""How a text's values are arranged, and what may be in doubt about their separators."""

import re
from dataclasses import dataclass
from itertools import chain

from poolcli.core.dtypes import Shape
from poolcli.tensors.text.page import Page

_WORD_WITH_COMMA = re.compile(r"(?<![^\s;:=\[{])[^\s;:=\[\]{}]*\d,[^\s;\[\]{}]+")
_ONE_NUMBER = re.compile(r"[-+]?(?:(?:\d+|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][-+]?\d+)?|\d{1,3}(?:,\d{3})+\.\d+),?")


@dataclass(frozen=True)
class Layout:
    shape: Shape
    is_flat: bool  # the text does not settle its shape
    doubt: str | None = None  # why the values might be read in another way, and how to settle that


def comma_doubt(page: Page, start: int, end: int) -> str | None:
    """A doubt if every comma inside a word could be part of a number, as in 1,5 or 1,234.5."""
    words = _WORD_WITH_COMMA.finditer(page.text, start, end)
    if (first := next(words, None)) is None or not all(map(_could_be_one_number, chain([first], words))):
        return None
    line = page.quoted(page.line_at(first.start()))
    return f"may have a decimal comma on {line}; write decimal points, or a space after each comma between values"


def _could_be_one_number(word: re.Match[str]) -> bool:
    """A word that fills its brackets, as in JSON's [1,5], is a list."""
    before, after = word.string[word.start() - 1 : word.start()], word.string[word.end() : word.end() + 1]
    return before + after not in ("[]", "{}") and bool(_ONE_NUMBER.fullmatch(word[0]))
