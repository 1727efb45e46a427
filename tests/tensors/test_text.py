"""Printed tensors come back as they were, and other text gets one clear error."""

import time

import numpy as np
import pytest

from poolcli import PoolError
from poolcli.tensors.stored import Assumed
from poolcli.tensors.text import reader
from tests.tensors.printers import EXACT, PRINTERS

TYPES = ("float32", "float64", "float16", "int8", "uint8", "int32", "int64", "uint64")


def read(content, dtype=None, read_as=None):
    data = content if isinstance(content, bytes) else content.encode()
    return reader.read(data, "x.txt", Assumed(read_as and np.dtype(read_as), dtype and np.dtype(dtype))).source()


def drawn(rng):
    shape, dtype = rng.integers(1, 5, rng.integers(1, 5)), np.dtype(rng.choice(TYPES))
    if dtype.kind != "f":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    values = rng.standard_normal(shape) * 10.0 ** rng.integers(-6, 4, shape if rng.random() < 0.3 else ())
    special = rng.choice([np.nan, np.inf, -np.inf, 0.0], shape)
    return np.where(rng.random(shape) < 0.1, special, values.round() if rng.random() < 0.2 else values).astype(dtype)


@pytest.mark.parametrize("printer", PRINTERS)
def test_random_tensors_come_back_to_within_their_printed_digits(rng, printer):
    for _ in range(150):
        array = drawn(rng)
        printed = PRINTERS[printer](array).replace("\n", rng.choice(["\n", "\r\n"]))
        found = read(printed.encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"])), array.dtype)
        assert (found.shape, found.dtype) == (array.shape, array.dtype), printed
        if found.digits is None:
            np.testing.assert_array_equal(found.array, array, printed)
            continue
        assert printer not in EXACT, printed
        finite = np.isfinite(array)
        np.testing.assert_array_equal(found.array[~finite], array[~finite], printed)
        values = found.array[finite].astype(np.float64)
        assert (np.abs(values - array[finite]) <= found.digits.radius(values)).all(), printed


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("printer", PRINTERS)
def test_mangled_text_gives_values_or_one_clear_error(rng, printer):
    scraps = [*"[]{}(),;.-+e0179xf=<>#\"' \n\0\u00b2", "...", "/*", "//", "dtype=", "shape=(", "9" * 30, "e999", ""]
    outcomes = set()
    for _ in range(60):
        original = PRINTERS[printer](drawn(rng))
        for _ in range(10):
            mangled = original
            for _ in range(rng.integers(1, 4)):
                at = rng.integers(len(mangled) + 1)
                mangled = mangled[:at] + scraps[rng.integers(len(scraps))] + mangled[at + rng.choice([0, 1, 9]) :]
            try:
                outcomes.add(type(read(mangled, rng.choice([None, None, "int64", "float16"])).whole()))
            except PoolError as error:
                assert "; " in str(error) and "\n" not in str(error) and len(str(error)) < 300, mangled
                outcomes.add(PoolError)
    assert outcomes == {np.ndarray, PoolError}


SQUARE = [[1, 2], [3, -4]]
FORMS = {
    "[[1, 2], [3, -4]]": "float32",
    "x = np.array([[1, 2], [3, \N{MINUS SIGN}4]], dtype=np.int16)": "int16",
    "Out[3]: array([[1., 2.],\n [3., -4.]], shape=(2, 2), dtype='>f8')": "float64",
    ">>> x\ntensor([[1, 2], [3, -4]], dtype=torch.int8)": "int8",
    "Parameter containing:\ntensor([[1., 2.], [3., -4.]], dtype=torch.bfloat16, requires_grad=True)": "bfloat16",
    "output tensor([[1., 2.], [3., -4.]], dtype=torch.float, grad_fn=<...>)": "float32",
    "```python\ntorch.tensor([[1, 2], [3, -4]], dtype=torch.half)\n```": "float16",
    "tf.Tensor(\n[[ 1  2]\n [ 3 -4]], shape=(2, 2), dtype=int32)": "int32",
    "<tf.Tensor: shape=(2, 2), dtype=int8, numpy=\narray([[1, 2], [3, -4]], dtype=int8)>": "int8",
    "<tf.Variable 'w:0' shape=(2, 2) dtype=float64, numpy=array([[1., 2.], [3., -4.]])>": "float64",
    "Tensor(shape=[2, 2], dtype=float64, place=Place(cpu),\n [[1., 2.], [3., -4.]])": "float64",
    "shape (2, 2), int16\n[[ 1  2]\n [ 3 -4]]": "int16",
    "#include <stdint.h>\nconst int8_t x[2][2] = {0x01, 0x02, 03, 0xFC};": "int8",
    "long long x[][2] __attribute__((aligned(16))) = {1LL, 2, /* row 1 */ 3, -4,};": "int64",
    "double x[H][2 * 1] = {{1., 0x1p1}, {.3e1, -4.0}}": "float64",
    "std::vector<std::vector<float>> x{{1.f, 2.F}, {+3, -4e0f}};": "float32",
    "# from savetxt\n1.0e+00 2.0e+00\n3.0e+00 -4.0e+00\n": "float32",
    "result:\r1,2,\r\r3,-4,": "float32",
    '"1";"2"\n"3";"-4"': "float32",
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_that_people_paste(form):
    found = read(form)
    assert (found.array.tolist(), found.dtype.name, found.digits) == (SQUARE, FORMS[form], None)


def test_bare_numbers_make_rows_and_planes():
    shapes = {"1 2 3": (3,), "1\n2\n3\n": (3,), "7": (1,), "1 2\n3 4\n5 6\n\n1 2\n3 4\n5 6": (2, 3, 2)}
    assert {form: read(form).shape for form in shapes} == shapes


def test_large_integers_are_not_read_through_floats():
    large = 2**53 + 1
    for form, dtype in ((f"[{large}]", "int64"), (f"[{large}.0]", "int64"), (f"tensor([{large}])", None)):
        assert read(form, dtype).array.tolist() == [large]


def test_hexadecimal_gives_bits_only_when_asked():
    assert read("{0x3f800000, 0xc0000000}", read_as="float32").array.tolist() == [1, -2]
    assert read("{0x10, 0xff}").array.tolist() == [16, 255]


BAD = {
    "elided with ... on line 2": "[[1, 2],\n [3, ..., 4]]",
    "ragged: a list has 1 item instead of 2": "[[1, 2], [3]]",
    "ragged: '1' stands beside a list": "[1, [2]]",
    "ragged: values are nested 3 deep": "[[1], [[2]]]",
    "ragged: line 2 has 1 number": "1 2\n3",
    "truncated": "tensor([[1, 2], [3,",
    "inside a /\\* comment": "1 2 /* 3",
    "more than one tensor": "[1 2]\n[3 4]",
    "states the shape 2x3": "float x[2][3] = {1, 2, 3, 4};",
    "states the shape 2x2": "array([[1, 2]], shape=(2, 2))",
    "'\\* 2' after": "np.array([1, 2]) * 2",
    "'-' before": "-np.array([1, 2])",
    "'1 2' before": "1 2 [3 4]",
    "decimal comma": "1,5 2,5",
    "lacks a value": "1,,2",
    "'null' on line 1": "[1, null]",
    "'1.#INF'": "1.#INF 2",
    "'#N/A' on line 2": "1\n#N/A",
    "which is not a number": "[__import__('os').getpid()]",
    "JSON object": '{"x": [1]}',
    "int_repr": "tensor([0.5], dtype=torch.quint8)",
    "does not fit int8": "int8_t x[] = {200};",
    "does not fit float32": "[1e39]",
    "no type can hold": "[1e999]",
    "--dtype int64": "[16777217]",
    "--read-as": "0x3f800000",
    "holds no numbers": "\n",
    "not UTF-8": np.arange(4, dtype=np.float32).tobytes(),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_text_is_named(words):
    with pytest.raises(PoolError, match=words):
        read(BAD[words])


@pytest.mark.parametrize("unit", ["[", "{", "/*", "9", "a(", "dtype=", "x[", ";a", '"', "a=("])
def test_long_nonsense_is_refused_quickly(unit):
    start = time.process_time()
    for content in (unit * 50_000, unit * 50_000 + " [1]", "[1]" + unit * 50_000):
        with pytest.raises(PoolError):
            read(content)
    assert time.process_time() - start < 2


def test_the_size_limit():
    with pytest.raises(PoolError, match="limit of 16 MiB"):
        read(b"1 " * (reader.MAX_BYTES // 2 + 1))


@pytest.mark.parametrize(
    ("form", "digits"),
    {
        "0.1235 2.0000": "4 decimals",
        "tensor([1.0000, 2.0000])": "4 decimals",
        "[0.333 120. 2.5]": "3 decimals",
        "1.2346e-05 1.0000e+00": "5 significant digits",
        "12.3457 0.123457 2": "6 significant digits",
        "1.000000 2.000000": "None",
        "0.1 0.2 12.7": "None",
        "0.25 1.375": "None",
        "[0.12, 0.5, 3, 1e-05]": "None",
        "[1.e-05 1.e+00]": "None",
        "[0.5488135 0.71518934 12.345678]": "None",
        "[0.10000000149011612, 0.0]": "None",
    }.items(),
)
def test_how_finely_a_text_was_printed(form, digits):
    assert str(read(form).digits) == digits
