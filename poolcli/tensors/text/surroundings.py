"""What the text around a list of values says about them: a label, a call with keywords, or a C declaration."""

import math
import re
from dataclasses import dataclass

from poolcli.core import dtypes
from poolcli.core.dtypes import DType
from poolcli.core.spelling import quote
from poolcli.errors import PoolError

_LONGEST = 1000  # characters on either side
_KEYWORD = re.compile(r"\b(\w+) ?= ?(\([^()]*\)|\[[^][]*\]|<[^<>]*>|'[^']*'|\"[^\"]*\"|[\w.:+-]+(?:\([^()]*\))?)")
_CALL = re.compile(r"(?<![\w.])[A-Za-z_][\w.]*\(|<tf\.\w+")
_OWN_HEADING = re.compile(r"\Ashape (\([\d, ]*\)), (\w+)\s*\Z")  # as poolcli prints a result
_DECLARATOR = re.compile(r"\b\w+\s*((?:\[[^][]*\]\s*)+)")
_PYTHON_TYPES = {"half": "float16", "double": "float64", "short": "int16", "long": "int64", "uchar": "uint8"}
_BARE_TYPES = {"torch.float": "float32", "torch.int": "int32", "float": "float64", "int": "int64"}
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


@dataclass(frozen=True)
class Stated:
    dtype: DType | None = None
    sizes: tuple[int | None, ...] = ()
    call: str = ""


def read(before: str, after: str, is_c: bool, name: str) -> Stated:
    """Refuses whatever could be more values, or could change them."""
    before, after = _near(before, name), _near(after, name)
    if heading := _OWN_HEADING.match(before):
        before = f"array(shape={heading[1]}, dtype={heading[2]},"
    if found := re.search(r"^ ?[-+]?\.?\d.*", before, re.MULTILINE):
        raise _stray(found[0], "before", name)
    if is_c:
        _require_nothing(re.sub(r"(?:const )?(?:unsigned int|int|size_t) \w+ ?= ?\d+;", "", after), name)
        return _declaration(before, name)
    call = _CALL.search(before, before.rfind("]:") + 1)
    label, opening = (before[: call.start()], before[call.start() :]) if call else (before, "")
    if not re.search(r"(?:\A|[\n:=]|\w )\s*\Z", label):
        raise _stray(label, "before", name)
    opening = re.sub(r"numpy=|'[^']*'(?= shape)", "", opening)  # TensorFlow's lead-in, and a variable's name
    if re.search(r"[^\s,:]", _CALL.sub("", _KEYWORD.sub("", opening))):
        raise _stray(opening, "before", name)
    _require_nothing(_KEYWORD.sub("", after) if call else after, name)
    keywords = dict(_KEYWORD.findall(f"{opening}, {after}"))
    shape = keywords.get("shape", keywords.get("size", ""))
    return Stated(
        _python_type(keywords["dtype"], name) if "dtype" in keywords else None,
        tuple(_size(size) for size in shape[1:-1].split(",") if size.strip()),
        call[0].rstrip("(") if call else "",
    )


def _near(side: str, name: str) -> str:
    """With single spaces and no empty lines, and short enough to bound the work of the patterns here."""
    side = re.sub(r"\s+", lambda space: "\n" if "\n" in space[0] else " ", side)
    if len(side) > _LONGEST:
        raise PoolError(f"{name} has over {_LONGEST} characters beside its tensor; keep one tensor in each file")
    return side


def _require_nothing(after: str, name: str) -> None:
    if re.search(r"[\[{]", after):
        raise PoolError(f"{name} holds more than one tensor, or lacks its outer brackets; keep one in each file")
    if rest := after.strip(" \n,;)>"):
        raise _stray(rest, "after", name)


def _stray(text: str, side: str, name: str) -> PoolError:
    return PoolError(f"{name} has {quote(text.strip())} {side} its values; keep only the tensor, as it was printed")


def _declaration(before: str, name: str) -> Stated:
    before = before.rpartition(";")[2]
    if "[" in before.partition("=")[2]:
        raise PoolError(f"{name} mixes [] and {{}}; use one kind")
    declarators = list(_DECLARATOR.finditer(before))
    sizes = re.findall(r"\[([^][]*)\]", declarators[-1][1]) if declarators else []
    words = re.findall(r"\w+", before[: declarators[-1].start()] if declarators else before)
    found = next((dtype for word, dtype in _C_TYPES.items() if word in words), None)
    if found and "unsigned" in words and found.startswith("int"):
        found = f"u{found}"
    return Stated(dtypes.named(found) if found else None, tuple(map(_size, sizes)))


def _size(text: str) -> int | None:
    """A number or a product of numbers."""
    factors = [factor.strip() for factor in text.split("*")]
    return math.prod(map(int, factors)) if all(re.fullmatch(r"[0-9]{1,18}", each) for each in factors) else None


def _python_type(text: str, name: str) -> DType:
    text = text.strip("'\"")
    word = text.rpartition(".")[2]
    if code := re.fullmatch(r"[<>|=]?([fiu])([1248])", text):
        word = {"f": "float", "i": "int", "u": "uint"}[code[1]] + str(8 * int(code[2]))
    word = _BARE_TYPES.get(text) or _PYTHON_TYPES.get(word, word)
    if word not in dtypes.TYPES:
        mend = "print its int_repr()" if word.startswith("q") else "print it as floats or integers"
        raise PoolError(f"{name} has the dtype {quote(text)}, which cannot be pooled; {mend}")
    return dtypes.named(word)
