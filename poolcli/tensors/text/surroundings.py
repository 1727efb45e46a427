"""The text around a tensor's brackets: headings, a label, a constructor with its keywords, or a C declaration."""

import math
import re

from poolcli.core import dtypes
from poolcli.core.spelling import quote
from poolcli.errors import PoolError
from poolcli.tensors.text import labels
from poolcli.tensors.text.page import Page, blanked
from poolcli.tensors.text.stated import Stated

_LONGEST = 1000  # characters on either side
# Any other function could change the values.
_CONSTRUCTOR = re.compile(
    r"(?:\[\s*)?(?<![\w.])(?:\w+\.)*"
    r"(?P<name>\w*(?:[Aa]rray|[Tt]ensor)|constant|Var|Variable|Parameter|matrix|print|(?:float|u?int)\d+)\("
    r"|<tf\.\w+:?(?: '[^']*')?"
)
# Its value may have digits only inside a name, as in device='cuda:0'.
_KEYWORD = re.compile(r"""\bnumpy=|\b\w+ ?= ?(?:<[^<>]*>|'[^']*'|"[^"]*"|[A-Za-z][\w.:]*(?:\([^()]*\))?)""")
_POSITIONAL_TYPE = re.compile(r"\A(?:\s*,\s*)((?:np|numpy|tf)\.\w+)")
_TORCH_CLASS = re.compile(r"(Float|Double|Half|Long|Int|Short|Char|Byte)Tensor")

_C_CONSTANT = re.compile(r"\b\w[\w ]* \*?\w+ ?=[^;{}]*;")
_C_ATTRIBUTE = re.compile(
    r'\b(?:__attribute__|__declspec|(?i:_*align\w*)) ?\(.*?\)+|extern "C"\s*\{|namespace \w+\s*\{'
)
_DECLARATOR = re.compile(r"\b\w+\s*((?:\[[^][]*\]\s*)+)")
_C_WORDS = {  # in the order in which they settle a declaration, as in `long int`
    "float16": "half _Float16 __fp16 __half cl_half",
    "bfloat16": "__bf16 __nv_bfloat16",
    "float32": "float cl_float",
    "float64": "double",
    "uint8": "uchar",
    "int8": "char q7_t",
    "int16": "short q15_t",
    "int64": "long",
    "int32": "int q31_t unsigned",
}
_C_TYPES = {f"{name}_t": name for name in dtypes.TYPES} | {
    word: name for name, words in _C_WORDS.items() for word in words.split()
}


def read(page: Page, start: int, end: int, stated: Stated) -> None:
    """Adds to `stated` what the text around the brackets says. Refuses whatever could be values, or change them."""
    before, after = _condensed(page.text[:start], page), _condensed(page.text[end:], page)
    if page.text[start] == "{":
        before, after = (_C_ATTRIBUTE.sub(blanked, _C_CONSTANT.sub(blanked, side)) for side in (before, after))
        before, after = _declaration(page, before, stated), after.replace("}", " ")
    else:
        before, after = _constructor(page, before, after, stated)
    if re.search(r"(?<![\w\]])\[|\{", after):
        raise PoolError(f"{page.name} holds more than one tensor, or lacks its outer brackets; keep one in each file")
    *above, label = before.split("\n")
    rest, *below = after.split("\n")
    for line, text in enumerate(above, 1):
        if text.strip() and not labels.is_heading(text):
            raise page.unaccounted(line)
    if label.strip() and not (re.search(r"[:=]\s*\Z|\w,? +\Z", label) and labels.is_label(f"{label.rstrip(' :=')}:")):
        raise _stray(page, label, "before", len(above) + 1)
    if rest.strip(" ,;)>]"):
        raise _stray(page, rest.strip(" ,;)>]"), "after", page.line_at(end))
    for line, text in enumerate(below, page.line_at(end) + 1):
        if text.strip(" ,;)>]") and not labels.is_closing_remark(text):
            raise page.unaccounted(line)


def _condensed(side: str, page: Page) -> str:
    """With single spaces, and short enough to bound the work of the patterns here."""
    side = re.sub(r"[^\S\n]+", " ", side)
    if len(side) - side.count("\n") - side.count("\n ") > _LONGEST:
        raise PoolError(f"{page.name} has over {_LONGEST} characters beside its tensor; keep one tensor in each file")
    return side


def _stray(page: Page, text: str, side: str, line: int) -> PoolError:
    return page.error(f"has {quote(text.strip())} {side} its values", line, "keep only the tensor, as it was printed")


def _constructor(page: Page, before: str, after: str, stated: Stated) -> tuple[str, str]:
    """Both sides without the calls that make the tensor, and without their keywords."""
    calls = list(_CONSTRUCTOR.finditer(before))
    if not calls:
        return before, after
    label, opening = before[: calls[0].start()], before[calls[0].start() :]
    opening = _KEYWORD.sub(blanked, _CONSTRUCTOR.sub(blanked, opening))
    if opening.strip(" \n,"):
        raise _stray(page, opening.strip(" \n,"), "before", label.count("\n") + 1)
    stated.call = calls[-1]["name"] or ""
    if torch_class := _TORCH_CLASS.fullmatch(stated.call):
        stated.types.add(f"torch.{torch_class[1].lower()}")
    elif stated.call in dtypes.TYPES:
        stated.types.add(stated.call)
    stated.types.update(_POSITIONAL_TYPE.findall(after))
    return label.removesuffix("("), _KEYWORD.sub(blanked, _POSITIONAL_TYPE.sub(blanked, after))


def _declaration(page: Page, before: str, stated: Stated) -> str:
    """The text before the statement that declares the array."""
    earlier, _, statement = before.rpartition(";")
    line = before.rstrip().count("\n") + 1
    if "[" in statement.partition("=")[2]:
        raise page.error("mixes [] and {}", line, "use one kind")
    declarators = list(_DECLARATOR.finditer(statement))
    if declarators:
        stated.shapes[tuple(map(_size, re.findall(r"\[([^][]*)\]", declarators[-1][1])))] = line
    words = re.findall(r"\w+", statement[: declarators[-1].start()] if declarators else statement)
    if found := next((dtype for word, dtype in _C_TYPES.items() if word in words), None):
        stated.types.add(f"u{found}" if "unsigned" in words and found.startswith("int") else found)
    # What is left of it must be a label: without its sizes, its template's arguments, or the number that gdb gives it.
    return earlier + re.sub(r"\[[^][]*\]|<.*>|\$\d+|\($", blanked, statement) + " "


def _size(text: str) -> int | None:
    """A number or a product of numbers."""
    factors = [factor.strip() for factor in text.split("*")]
    return math.prod(map(int, factors)) if all(re.fullmatch(r"[0-9]{1,18}", each) for each in factors) else None
