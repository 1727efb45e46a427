"""What a text says of its tensor's shape and type, wherever it says it."""

import math
import re
from dataclasses import dataclass, field, replace

from poolcli.core import dtypes, notation
from poolcli.core.dtypes import DType, Shape
from poolcli.core.spelling import quote, spell_shape
from poolcli.errors import PoolError
from poolcli.tensors.text.page import Page, blanked

_SIZES = r"\d{1,18}(?:(?: {0,4}[,x\u00d7] {0,4}| {1,4})\d{1,18}){0,40}"
_ENCLOSED = rf"[(\[{{]{{1,2}} ?{_SIZES},? ?[)\]}}]{{1,2}}"
_TYPE = r"(?:(?:np|numpy|torch|tf|jnp|mx)\.)?(?:b?float|u?int)\d{1,2}\b"
_SHAPE = re.compile(
    rf"""(?=[A-Za-z(<\[]|\.[a-z])  # This passes over values quickly.
    (?: (?: (?:\.|\b)(?:torch\.Size|\w{{0,40}}[Ss]hape|[Ss]izes?|[Dd]ims|view)[ ]{{0,4}}[:=]?[ ]{{0,4}}(?:torch\.Size)?
             (?P<named>(?-x:{_ENCLOSED}|{_SIZES}(?= *$|,? +[A-Za-z]|[):])))
           | (?<!\S)(?P<tuple>\((?-x:{_SIZES}),?\))(?=[ ]*$|[ ][a-z\[])  # as print(x.shape) has it
           | <NDArray[ ](?P<mxnet>(?-x:{_SIZES}))[ ]@\w+\(\d+\)>
        ) (?:,?\s(?P<type>{_TYPE})(?!\())?
      | \[[ ](?:CPU|CUDA|MPS|Variable\[CPU)(?P<torch>\w+)Type\]?\{{(?P<libtorch>[\d,]{{1,200}})\}}[ ]\]
    )""",
    re.MULTILINE | re.VERBOSE,
)
_DTYPE = re.compile(r"""\bdtype ?[=:] ?(['"][^'"\n]{1,40}['"]|[\w.]{1,40})""")
# One value in its type's constructor: np.float32(1.5), or tensor(1.5, device='cuda:0').
_SCALAR = re.compile(
    rf"(?=[a-z])(?<![\w.])(?:({_TYPE})|tensor|array)\(([-+.\w]{{1,400}})(?:,[^()\[\]\d]{{0,80}}(?:\d[>'])?)?\)"
)
_ALIASES = {
    "half": "float16",
    "double": "float64",
    "short": "int16",
    "long": "int64",
    "uchar": "uint8",
    "float": "float64",
    "int": "int64",
    "torch.float": "float32",
    "torch.int": "int32",
    "torch.char": "int8",
    "torch.byte": "uint8",
}


@dataclass
class Stated:
    shapes: dict[tuple[int | None, ...], int] = field(default_factory=dict)  # each with the line that states it
    types: set[str] = field(default_factory=set)
    call: str = ""  # the constructor around the values, such as "array" or "tensor"

    def dtype(self, page: Page) -> DType | None:
        found = {_python_type(text, page.name) for text in self.types}
        if len(found) > 1:
            names = " and ".join(sorted(dtype.name for dtype in found)[:2])
            raise PoolError(f"{page.name} names the types {names}; keep one tensor in each file")
        return found.pop() if found else None

    def shape(self, found: Shape, is_flat: bool, page: Page) -> Shape:
        """The shape that the values were `found` in, or the stated one where the two agree."""
        for sizes, line in self.shapes.items():
            agreed = _agreed(found, is_flat, sizes)
            if agreed is None:
                stated = "x".join("?" if size is None else str(size) for size in sizes)
                problem = f"states the shape {stated[:40]}, but holds {spell_shape(found)} values,"
                raise page.error(problem, line, "write out every value, or correct the shape")
            found, is_flat = agreed, is_flat and len(sizes) == 1
        return found


def extracted(page: Page) -> tuple[Page, Stated]:
    """The page without its statements of shape and type, and those statements."""
    stated, line, counted_to = Stated(), 1, 0

    def shape(match: re.Match[str]) -> str:
        nonlocal line, counted_to
        line, counted_to = line + page.text.count("\n", counted_to, match.start()), match.start()
        sizes = re.findall(r"\d{1,18}", match["named"] or match["tuple"] or match["mxnet"] or match["libtorch"])
        stated.shapes.setdefault(tuple(map(int, sizes)), line)
        if match["type"] or match["torch"]:
            stated.types.add(match["type"] or f"torch.{match['torch'].lower()}")
        return blanked(match)

    def dtype(match: re.Match[str]) -> str:
        stated.types.add(match[1])
        return " "

    def scalar(match: re.Match[str]) -> str:
        if match[1]:
            stated.types.add(match[1])
        return match[2]

    text = _SCALAR.sub(scalar, _DTYPE.sub(dtype, _SHAPE.sub(shape, page.text)))
    return replace(page, text=text), stated


def _agreed(found: Shape, is_flat: bool, sizes: tuple[int | None, ...]) -> Shape | None:
    """A size of None is one that the text does not spell out, as in C's x[][N]."""
    count, known = math.prod(found), math.prod(size for size in sizes if size is not None)
    if len(sizes) == len(found) and all(size in (None, own) for size, own in zip(sizes, found, strict=True)):
        return found
    if sizes == (count,) or (is_flat and sizes.count(None) > 1):
        return found
    filled = tuple(count // max(known, 1) if size is None else size for size in sizes)
    own, given = ([size for size in shape if size != 1] for shape in (found, filled))
    is_transposed = own != given and sorted(own) == sorted(given)
    if math.prod(filled) == count and (own == given or (is_flat and not is_transposed)):
        return notation.shape(filled)
    return None


def _python_type(text: str, name: str) -> DType:
    text = text.strip("'\"")
    word = text.rpartition(".")[2]
    if code := re.fullmatch(r"[<>|=]?([fiu])([1248])", text):
        word = {"f": "float", "i": "int", "u": "uint"}[code[1]] + str(8 * int(code[2]))
    word = _ALIASES.get(text) or _ALIASES.get(word, word)
    if word not in dtypes.TYPES:
        advice = "print its int_repr()" if word.startswith("q") else "print it as floats or integers"
        raise PoolError(f"{name} has the dtype {quote(text)}, which cannot be pooled; {advice}")
    return dtypes.named(word)
