"""Opens a tensor that was printed or typed, and settles its type."""

import contextlib

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array
from poolcli.errors import PoolError
from poolcli.tensors.stored import Assumed, Stored
from poolcli.tensors.text import digits, nested, page, stated, table
from poolcli.tensors.text.numerals import Numerals, Unfit

MAX_BYTES = 2**24


def read(data: bytes, name: str, assumed: Assumed) -> Stored:
    if len(data) > MAX_BYTES:
        raise PoolError(f"{name} is above the limit of {MAX_BYTES >> 20} MiB for text; save it as .npy or .bin")
    text, said = stated.extracted(page.opened(data, name))
    start = nested.opening(text.text)
    numerals = Numerals(text, is_c=start is not None and text.text[start] == "{")
    layout = table.read(text, numerals) if start is None else nested.read(text, start, numerals, said)
    numerals.pack()

    is_confirmed = any(None not in sizes for sizes in said.shapes)
    shape, dtype = said.shape(layout.shape, layout.is_flat, text), said.dtype(text)
    array = _unnamed(numerals, said.call, name, assumed) if dtype is None else numerals.array(dtype)
    element, rounding = dtypes.element(array.dtype), None
    if element.is_float:
        rounding = digits.inferred(numerals.spelling(), array, element, marks_whole=said.call == "tensor")
    return Stored(
        name,
        array.reshape(shape),
        digits=rounding,
        names_type=dtype is not None,
        is_flat=len(shape) == 1 or (layout.is_flat and all(len(sizes) == 1 for sizes in said.shapes)),
        is_text=True,
        doubt=None if is_confirmed else layout.doubt,
    )


def _unnamed(numerals: Numerals, call: str, name: str, assumed: Assumed) -> Array:
    """The values of a text that names no type. `call` is the constructor around them, if any."""
    given = assumed.dtype if assumed.beside_input else assumed.read_as or assumed.dtype
    is_numpy_default = call in ("array", "asarray", "matrix") and not numerals.are_integers()
    dtype = given or dtypes.named("float64" if is_numpy_default else "float32")
    if dtypes.is_float(dtype) and numerals.are_bits_of(dtype):
        if assumed.read_as is None:
            raise PoolError(
                f"{name} is hexadecimal, which may be integers or the bits of floats; say which with --read-as"
            )
        return numerals.array(np.dtype(f"u{dtype.itemsize}")).view(dtype)
    if given is None and numerals.are_integers() and not numerals.are_exact_in(dtype):
        if call:  # NumPy and PyTorch leave their default integer type unnamed.
            return numerals.array(dtypes.INDEX)
        raise PoolError(f"{name} has integers that float32 would round; name their type, as in --dtype int64")
    if not assumed.beside_input:
        return numerals.array(dtype)
    for holder in (dtype, dtypes.INDEX):
        with contextlib.suppress(Unfit):
            return numerals.array(holder)
    return numerals.array(dtypes.named("float64"))
