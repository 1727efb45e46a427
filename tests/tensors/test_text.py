"""Printed tensors come back as they were, and other text gets one clear error."""

import csv
import io
import sys
import tracemalloc

import numpy as np
import pytest

from poolcli import PoolError
from poolcli.tensors.stored import Assumed
from poolcli.tensors.text import reader
from tests.support.randomness import pick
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
    "array([[1., 2.], [3., -4.]])": "float64",
    "array([[1, 2], [3, -4]])": "float32",
    "np.array([[1, 2], [3, -4]], np.int8)": "int8",
    "torch.DoubleTensor([[1, 2], [3, -4]])": "float64",
    "np.array([1., 2., 3., -4.]).reshape(2, 2)": "float64",
    "[1 2; 3 -4]": "float32",
    "A = [1, 2;\n 3, -4];": "float32",
    "ans =\n\n     1     2\n     3    -4\n\n>> ": "float32",
    "[array([[ 1.,  2.],\n       [ 3., -4.]], dtype=float16)]": "float16",
    "[[np.float16(1.0), np.float16(2.0)], [np.float16(3.0), np.float16(-4.0)]]": "float16",
    "[[tensor(1.), tensor(2., device='cuda:0')], [tensor(3., grad_fn=<MaxBackward1>), tensor(-4.)]]": "float32",
    " 1  2\n 3 -4\n[ CPUDoubleType{2,2} ]": "float64",
    "torch.Size([2, 2])\ntensor([[1., 2.], [3., -4.]])": "float32",
    "(2, 2) int16\n[[ 1  2]\n [ 3 -4]]": "int16",
    ">>> y = pool(x[0], 2)\n>>> y.shape\ntorch.Size([2, 2])\n>>> y\ntensor([[1, 2], [3, -4]])\n>>> ": "float32",
    ">>> x = np.array([[1, 2],\n...               [3, -4]])": "float32",
    "In [7]: y[0, 0]\nOut[7]:\narray([[1, 2], [3, -4]], dtype=int8)": "int8",
    "me@board:~/pool2$ ./a.out 2 2\n1 2\n3 -4\nme@board:~/pool2$ ": "float32",
    "(gdb) p y\n$1 = {{1, 2}, {3, -4}}": "float32",
    "shape: 2 2\n1 2\n3 -4": "float32",
    "output shape: 2x2\n1 2 3 -4": "float32",
    "x = 1 2\n3 -4": "float32",
    "left,right\n1,2\n3,-4": "float32",
    'Pooled values\n"c0, left"\t"c1"\n1\t2\n3\t-4\n': "float32",
    "sep=;\n1;2\n3;-4": "float32",
    ",0,1\n0,1.0,2.0\n1,3.0,-4.0": "float32",
    ",a,b\n0,1,2\n1,3,-4": "float32",
    "   0  1\n0  1  2\n1  3 -4": "float32",
    "   a  b\n0  1  2\n1  3 -4": "float32",
    "Results,\n,\na,b\n1,2\n3,-4": "float32",
    "time series\n1 2\n3 -4": "float32",
    "time,a,b\n2025-03-01T12:00:00Z,1,2\n2025-03-01T12:00:01Z,3,-4": "float32",
    "t=100ms 1 2\nt=120ms 3 -4": "float32",
    "1000: 1 2\n1020: 3 -4": "float32",
    "[[ 1.  2.]\n [ 3. -4.]]\n<NDArray 2x2 @cpu(0)>": "float32",
    "time_ms,a,b\n100,1,2\n120,3,-4": "float32",
    "Running...\nrow 0: 1 2\nrow 1: 3 -4\ndone": "float32",
    "row 1: [1, 2]\nrow 2: [3, -4]": "float32",
    "y[0][0] = 1\ny[0][1] = 2\ny[1][0] = 3\ny[1][1] = -4": "float32",
    "y[0][0]=1, y[0][1]=2\ny[1][0]=3, y[1][1]=-4": "float32",
    "[0] 1 2\n[1] 3 -4": "float32",
    "0: 1 2\n2: 3 -4": "float32",
    "12:00:59.998 -> 1 2\n12:01:00.003 -> 3 -4": "float32",
    "[  12.000345] 1 2\n[  12.000401] 3 -4": "float32",
    "[1200] 1, 2\n[1207] 3, -4": "float32",
    "[00:00:01.250,122] <inf> pool2d: 1 2\n[00:00:01.250,300] <inf> pool2d: 3 -4": "float32",
    "\x1b[0;32mI (312) main: row 0: 1 2\x1b[0m\n\x1b[0;32mI (322) main: row 1: 3 -4\x1b[0m": "float32",
    "2025-03-01 12:00:00,123 [INFO] y = [[1, 2], [3, -4]]": "float32",
    "#ifndef X_H\n#define X_H\n#define N 2\nconst float scale = 0.5f;\nshort x[N][2] = {1, 2, 3, -4};\n#endif": "int16",
    '#ifdef __cplusplus\nextern "C" {\n#endif\nalignas(16) int x[2][2] = {1,2, 3,-4};\n}\nint x_len = 4;': "int32",
    "########\n## title\nx(1,:) = 1 2\nx(2,:) = 3 -4 ## last": "float32",
    "#define X {{1, 2}, {3, -4}}": "float32",
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_that_people_paste(form):
    found = read(form)
    assert (found.array.tolist(), found.dtype.name, found.digits) == (SQUARE, FORMS[form], None)


def test_bare_numbers_make_rows_and_planes():
    shapes = {"1 2 3": (3,), "1\n2\n3\n": (3,), "7": (1,), "1 2\n3 4\n5 6\n\n1 2\n3 4\n5 6": (2, 3, 2)}
    assert {form: read(form).shape for form in shapes} == shapes


@pytest.mark.parametrize(
    "form",
    [
        "1 2\r\r\n3 4\r\r\n\r\r\n5 6\r\r\n7 8\r\r\n",
        "1 2\n\r3 4\n\r\n\r5 6\n\r7 8",
        "1 2\n\n3 4\n\n\n5 6\n\n7 8",
        "1 2\n3 4\n-----\n5 6\n7 8",
        "channel 0:\n1 2\n3 4\nchannel 1:\n5 6\n7 8",
        "--- plane 1 ---\nrow 0: 1 2\nrow 1: 3 4\n--- plane 2 ---\nrow 0: 5 6\nrow 1: 7 8",
        "(1,.,.) = \n  1  2\n  3  4\n\n(2,.,.) = \n  5  6\n  7  8\n[ CPUFloatType{2,2,2} ]",
        "c=0 h=0: 1 2\nc=0 h=1: 3 4\nc=1 h=0: 5 6\nc=1 h=1: 7 8",
    ],
)
def test_planes_are_kept_apart(form):
    assert read(form).array.tolist() == [[[1, 2], [3, 4]], [[5, 6], [7, 8]]]


def test_a_stated_shape_is_the_shape():
    assert read("shape: 1 1 2 4\n1 2 3 4\n5 6 7 8").shape == (1, 1, 2, 4)


def test_numpy_leaves_float64_unnamed_but_a_result_takes_the_type_of_its_input():
    printed = "array([100000.001, 100000.002])"
    assert read(printed).array.tolist() == [100000.001, 100000.002]
    result = reader.read(printed.encode(), "y", Assumed(dtype=np.dtype(np.float32), beside_input=True))
    assert (result.array.dtype, result.names_type) == (np.float32, False)


DOUBTFUL = {
    "1,5\n2,25": ("decimal comma on line 1", [1, 5, 2, 25]),
    "[1,5, 2,25]": ("decimal comma", [1, 5, 2, 25]),
    "[1,2;3,4]": ("decimal comma", [1, 2, 3, 4]),
    "1,234.5\n2,345.5": ("decimal comma", [1, 234.5, 2, 345.5]),
    "1 234.5;2 345.5": ("mixes separators", [1, 234.5, 2, 345.5]),
    "0,1,2\n7,1,5": ("numbers of its columns, and not values, on line 1, '0,1,2'", [0, 1, 2, 7, 1, 5]),
    "0\n1.5\n2.5": ("numbers of its columns", [0, 1.5, 2.5]),
    "0,1.5\n1,2.5": ("may have an index", [0, 1.5, 1, 2.5]),
    "n,a\n1,7\n2,5": ("may have an index", [1, 7, 2, 5]),
    "count: 2\n7\n5": ("may have a setting", [2, 7, 5]),
    "0    7\n1    5\ndtype: int64": ("may have an index", [0, 7, 1, 5]),
    "a,b,c\n7,2,\n3,4,": ("under the header on line 1", [7, 2, 3, 4]),
    "1 2\n3": ("ragged", [1, 2, 3]),
}


@pytest.mark.parametrize("form", DOUBTFUL)
def test_a_doubtful_text_is_read_only_if_a_shape_confirms_its_count(form):
    words, values = DOUBTFUL[form]
    stored = reader.read(form.encode(), "x.txt", Assumed())
    for attempt in (stored.source, lambda: stored.expecting((len(values) - 1,)), lambda: stored.shaped((1,))):
        with pytest.raises(PoolError, match=words):
            attempt()
    assert stored.expecting((len(values),)).source().array.ravel().tolist() == values


def test_counting_values_are_not_taken_for_a_header():
    assert read("0,1,2\n3,4,5").array.tolist() == [[0, 1, 2], [3, 4, 5]]


def assert_read_back(printed, array):
    found = read(printed, array.dtype)
    assert np.squeeze(found.array).shape == np.squeeze(array).shape, printed
    values, array = found.array.ravel(), array.ravel()
    radius = found.digits.radius(values) if found.digits else 0
    with np.errstate(invalid="ignore"):
        is_near = np.abs(values.astype(np.float64) - array) <= radius if found.digits else False
    assert (is_near | (values == array) | ((values != values) & (array != array))).all(), printed


def by_numpy(rng, array):
    settings = {
        "linewidth": rng.choice([20, 75, 400]),
        "sign": rng.choice(["-", "+", " "]),
        "floatmode": rng.choice(["unique", "maxprec", "fixed"]),
        "precision": rng.integers(6, 12),
        "threshold": rng.choice([sys.maxsize, sys.maxsize, 5]),
        "edgeitems": 1,
    }
    with np.printoptions(**settings):
        return pick(rng, [str, repr, lambda each: repr([each]), lambda each: f"{each.shape}\n{each}"])(array)


def by_csv(rng, array):
    file, rows = io.StringIO(newline=pick(rng, ["", "\r\n"])), array.reshape(-1, array.shape[-1]).tolist()
    quoting = pick(rng, [csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
    writer = csv.writer(file, delimiter=pick(rng, ",;\t "), quoting=quoting)
    columns = range(array.shape[-1])
    writer.writerows([*pick(rng, [[], [[f"col_{column}" for column in columns]]]), *rows])
    return file.getvalue()


def by_torch(rng, array):
    torch = pytest.importorskip("torch")
    sci_mode, linewidth = pick(rng, [None, True]), pick(rng, [30, 80, 400])
    torch.set_printoptions(int(rng.integers(4, 9)), pick(rng, [1000, 1000, 5]), 1, linewidth, sci_mode=sci_mode)
    try:
        tensor = torch.from_numpy(array).requires_grad_(array.dtype.kind == "f") * 1
        return pick(rng, [str(tensor), f"{tensor.shape}\n{tensor}", f"y {tensor.detach()}"])
    finally:
        torch.set_printoptions(profile="default")


@pytest.mark.parametrize("printer", [by_numpy, by_csv, pytest.param(by_torch, marks=pytest.mark.torch)])
def test_what_real_printers_print_is_read_back_or_refused_with_its_cause(rng, printer):
    refusals = 0
    for _ in range(200):
        array = drawn(rng)
        printed = printer(rng, array)
        try:
            assert_read_back(printed, array.reshape(-1, array.shape[-1]) if printer is by_csv else array)
        except PoolError as error:
            assert ("elided" if "..." in printed else "may have") in str(error), printed
            refusals += "..." not in printed
    assert refusals < 10


def test_memory_stays_within_a_few_times_the_size_of_the_text(rng):
    data = " ".join(map(str, rng.standard_normal(60_000, np.float32))).encode()
    tracemalloc.start()
    try:
        read(data)
        assert tracemalloc.get_traced_memory()[1] < 16 * len(data)
    finally:
        tracemalloc.stop()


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
    "'null', which is not a number, on line 1": "[1, null]",
    "'1.#INF'": "1.#INF 2",
    "'#N/A', which is not a number, on line 2": "1\n#N/A",
    "'####', which is not a number, on line 1, '1.*t2.*t####'": "1\t2\t####\n3\t4\t####",
    "'####', which is not a number, on line 1, '#### 1'": "#### 1\n5 6",
    "'####', which is not a number, on line 2": "1\n####\n3",
    "'#VALEUR!', which is not a number": "1 #VALEUR!\n2 #VALEUR!",
    "'#NV', which is not a number": "1\t#NV\n2\t#NV",
    "by columns or pages on line 3": "x(:,:,1) =\n\n 1 2\n 3 4\n\nx(:,:,2) =\n\n 5 6\n 7 8",
    "by columns or pages on line 1, 'x.:, 0. = 1 2'": "x[:, 0] = 1 2\nx[:, 1] = 3 4",
    "by columns or pages on line 1, 'col 0: 1 2'": "col 0: 1 2\ncol 1: 3 4",
    "which is not a number": "[__import__('os').getpid()]",
    "JSON object": '{"x": [1]}',
    "int_repr": "tensor([0.5], dtype=torch.quint8)",
    "does not fit int8": "int8_t x[] = {200};",
    "does not fit float32": "[1e39]",
    "no type can hold": "[1e999]",
    "--dtype int64": "[16777217]",
    "--read-as": "0x3f800000",
    "holds no numbers": "\n",
    "decimal comma on line 2": 'a,b\n"1,5","2,5"',
    "preprocessor on line 2, '#if 0'": "int x[] = {1,\n#if 0\n2,\n#endif\n3};",
    "preprocessor on line 2, '#ifdef WIDE'": "int x[] = {1,\n#ifdef WIDE\n2,\n#endif\n3};",
    "preprocessor on line 3, '#else'": "#if A\nint x[] = {1};\n#else\nint x[] = {2};\n#endif",
    "lacks a value between separators on line 1, ',2,3'": ",2,3\n4,5,",
    "lacks a value between separators on line 1, '1.*t3'": "1\t\t3\n4\t\t6",
    "lacks a value between separators on line 2, '4.*t5'": "\t2\t3\n4\t5\t",
    "lacks a value between separators on line 2, ',,'": "1,2,3\n,,\n4,5,6",
    "lacks a value between separators on line 2, '\"\"'": '1\n""\n2',
    "lacks a value between separators on line 2, ''": "1\t2\n\t\n3\t4",
    "label or time on line 1, 'y.0. = 1 ref: 2'": "y[0] = 1 ref: 2\ny[1] = 1 ref: 4",
    "lacks a value between separators on line 1, ','": ",\n1.5,2",
    "'3' after": "[1, 2] 3",
    "a row has 1 item instead of 2": "[1 2; 3]",
    "states the shape 1x1x2x2, but holds 2x4": "shape: 1 1 2 2\n1 2 3 4\n5 6 7 8",
    "states the shape 3x2, but holds 2x3": "torch.Size([3, 2])\n1 2 3\n4 5 6",
    "names the types float32 and int64": "[np.float32(1), np.int64(2)]",
    "more than one tensor, or": "[array([1.], dtype=float32), array([1])]",
    "'np.exp\\(' before": "np.exp([1, 2])",
    "no value, shape, index, label or time on line 1, 'scale = 0.5'": "scale = 0.5\n[1, 2]",
    "no value, shape, index, label or time on line 2, 'took 12 ms'": "[1, 2]\ntook 12 ms",
    "no value, shape, index, label or time on line 1, 'min: 1 max: 2'": "min: 1 max: 2",
    "'took', which is not a number, on line 3": "1 2 3\n4 5 6\ntook 12 ms",
    "'\\*', which is not a number": "0.001 *\n 1.5 2.5\n[ CPUFloatType{1,2} ]",
    "'null', which is not a number, on line 3": "1\n2\nnull",
    "skip, repeat or stop short on line 2": "y[0] = 1\ny[2] = 3\ny[3] = 4",
    "skip, repeat or stop short on line 1": "row 2: 1 2\nrow 3: 3 4",
    "skip, repeat or stop short on line 3": "y[0][0] = 1\ny[0][1] = 2\ny[1][0] = 3",
    "skip, repeat or stop short on line 2, 'y": "y[0] = 1\ny[0] = 2",
    "no running index on line 3": ",a,b\n0,1,2\n5,3,4",
    "starts something else on line 2, 'y: 3 4'": "x: 1 2\ny: 3 4",
    "starts something else on line 3, 'output'": "input\n1 2\noutput\n3 4",
    "starts something else on line 3, '>>> b'": ">>> a\n1 2\n>>> b\n3 4",
    "text after its values on line 3": "channel 0:\n1 2\nchannel 1:",
    "not UTF-8": np.arange(4, dtype=np.float32).tobytes(),
}


@pytest.mark.parametrize("words", BAD)
def test_bad_text_is_named(words):
    with pytest.raises(PoolError, match=words):
        read(BAD[words])


@pytest.mark.parametrize(
    "unit", ["[", "{", "/*", "9", "a(", "dtype=", "x[", ";a", '"', "a=(", "1,", "a:", "[1]", "1 e", ">>> "]
)
def test_long_nonsense_is_refused(unit):
    """A pattern that backtracks would take minutes over these."""
    for content in (unit * 50_000 + " 2 ?", unit * 50_000 + " [1]", "[1]" + unit * 50_000):
        with pytest.raises(PoolError):
            read(content)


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
