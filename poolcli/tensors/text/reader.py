"""Opens a tensor that was printed or typed."""

import contextlib
import json

import numpy as np

from poolcli.core import dtypes
from poolcli.core.dtypes import Array
from poolcli.errors import PoolError
from poolcli.tensors.stored import Assumed, Stored
from poolcli.tensors.text import printed
from poolcli.tensors.text.numerals import Numerals, Unfit
from poolcli.tensors.text.printed import Printed

MAX_BYTES = 2**24


def read(data: bytes, name: str, assumed: Assumed) -> Stored:
    if len(data) > MAX_BYTES:
        raise PoolError(f"{name} is above the limit of {MAX_BYTES >> 20} MiB for text; save it as .npy or .bin")
    found = printed.parse(data.decode(json.detect_encoding(data), "replace"), name)
    numerals = Numerals(found)
    array = _unnamed(numerals, found, assumed) if found.dtype is None else numerals.array(found.dtype)
    return Stored(name, array, None, numerals.digits(array), found.dtype is not None, found.is_flat, found.ragged)


def _unnamed(numerals: Numerals, found: Printed, assumed: Assumed) -> Array:
    """The values of a text that names no type."""
    given = assumed.dtype if assumed.beside_input else assumed.read_as or assumed.dtype
    dtype = given or dtypes.named("float32")
    if dtypes.is_float(dtype) and numerals.are_bits_of(dtype):
        if assumed.read_as is None:
            raise PoolError(
                f"{found.name} is hexadecimal, which may be integers or the bits of floats; say which with --read-as"
            )
        return numerals.array(np.dtype(f"u{dtype.itemsize}")).view(dtype)
    if given is None and numerals.are_integers_beyond(dtype):
        if found.call:  # NumPy and PyTorch leave their default integer type unnamed
            return numerals.array(dtypes.INDEX)
        raise PoolError(f"{found.name} has integers that float32 would round; name their type, as in --dtype int64")
    if not assumed.beside_input:
        return numerals.array(dtype)
    for holder in (dtype, dtypes.INDEX):
        with contextlib.suppress(Unfit):
            return numerals.array(holder)
    return numerals.array(dtypes.named("float64"))
