"""Random requests under any rules: no translation is wrong, and none that must exist is missed."""

import contextlib
import itertools

import numpy as np
import pytest

import poolcli
from poolcli import PoolError
from poolcli.core import dtypes
from poolcli.dialects import DIALECTS
from poolcli.dialects.conditions import Request
from poolcli.pool import edited
from poolcli.request.resolve import resolve
from tests.support.randomness import pick, quantised, random_tensor
from tests.translation.following import assert_really_differs, assert_same, follow, pooled
from tests.translation.test_recorded import RECORDED

EFFORTS = [3, pytest.param(120, marks=pytest.mark.translations)]


def random_request(rng, kinds=("max", "max", "min", "avg", "avg", "sum", "lp"), dilates=True, windows=8):
    """In any dialect and mostly outside its limits, with small sizes, so that borders meet."""
    while True:
        dims, kind, window = pick(rng, (1, 2, 2, 3)), pick(rng, kinds), rng.integers(8 - windows, 8)
        options = {"global_pool": True} if window == 0 else {"output_size": rng.integers(1, 6, dims)}
        if window > 1:
            count = pick(rng, (None, dims))
            options = {
                "kernel": rng.integers(1, 5, count),
                "stride": rng.integers(1, 5, count),
                "dilation": rng.integers(1, 4, count) if dilates and rng.random() < 0.25 else 1,
                "padding": pick(rng, (0, 1, "same", "same-lower", "valid", *rng.integers(0, 4, (2, dims, 2)))),
                "ceil_mode": rng.random() < 0.4,
            }
        if kind == "avg":
            options |= {"count_include_pad": pick(rng, (None, True, False)), "divisor": pick(rng, [None] * 8 + [3, -2])}
        options |= {"power": pick(rng, (1, 2, 3, 2.5))} if kind == "lp" else {}
        options |= {"rules": pick(rng, [{}] * 8 + [{"start": "zero"}, {"pad": "zero"}, {"ties": "last"}])}
        layout, sizes = pick(rng, ("channels-first", "channels-last")), rng.integers(1, 10, dims).tolist()
        shape = (2, 2, *sizes) if layout == "channels-first" else (2, *sizes, 2)
        shape = shape[pick(rng, (0, 0, 0, 0, 1)) :]
        op = poolcli.Pool(kind, dims=dims, layout=layout, dialect=pick(rng, list(DIALECTS)), **options)
        try:
            op.output_shape(shape)
        except PoolError:
            continue
        return op, shape


def random_integer_request(rng):
    op, shape = random_request(rng, ("max", "min", "avg", "avg"))
    dtype = pick(rng, ("int8", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"))
    if op.kind == "avg":
        op = edited(op, dialect=pick(rng, ("torch", "onnx", "tflite", "tosa")))
        if dtype == "int64" or rng.random() < 0.5:
            op = quantised(rng, edited(op, rules={"scaling": DIALECTS[op.dialect].rules.scaling}), dtype)
    return op, shape, dtype


def finite_inputs(rng, shape, dtype):
    if not dtypes.is_float(dtypes.named(dtype)):
        room = 2**12 if dtype == "int64" else 1  # PyTorch's sums wrap
        return [random_tensor(rng, shape, dtype) // room for _ in range(4)]
    few = rng.integers(-1, 2, shape)
    return [x.astype(dtypes.named(dtype)) for x in (rng.integers(-20, 20, shape) / 4, few, few - 2, few + 2)]


def check(rng, op, shape, target, dtype, backward=False):
    found, note = poolcli.translate(op, shape, target, dtype=dtype, backward=backward), f"{op} {shape} {dtype} {target}"
    described = found.as_json()
    assert str(found).startswith(found.verdict)
    if found.verdict == "none":
        assert_really_differs(found, note)
        return found
    for x in finite_inputs(rng, shape, dtype):
        y = pooled(x, op)
        assert_same(follow(described["steps"], target, x), y, op.kind, note=note)
        if backward:
            dy = rng.integers(1, 5, y.shape).astype(x.dtype)
            assert_same(found.backward(x, dy), poolcli.backward(x, dy, op, device="numpy"), "sum", note=note)
    return found


@pytest.mark.parametrize("count", EFFORTS)
@pytest.mark.parametrize("target", DIALECTS)
def test_floats(rng, target, count):
    for number in range(count):
        op, shape = random_request(rng)
        if number % 6 == 2:
            op = edited(op, **pick(rng, ({"activation": "relu6"}, {"clamp": (-1, 2)})))
        dtype = pick(rng, ("float32",) * 5 + ("float64", "float16", "bfloat16"))
        check(rng, op, shape, target, dtype, backward=number % 2 == 1)


@pytest.mark.parametrize("count", EFFORTS)
@pytest.mark.parametrize("target", ["torch", "onnx", "tflite", "tosa", "tensorflow", "dfdx"])
def test_integers(rng, target, count):
    for _ in range(count):
        op, shape, dtype = random_integer_request(rng)
        check(rng, op, shape, target, dtype)


@pytest.mark.parametrize("count", EFFORTS)
@pytest.mark.parametrize("target", DIALECTS)
def test_every_undilated_sliding_pool_has_a_translation(rng, target, count):
    for _ in range(count):
        op, shape = random_request(rng, ("max", "min", "avg", "sum"), dilates=target in ("onnx", "dfdx"), windows=6)
        assert poolcli.translate(op, shape, target).verdict != "none", f"{op} {shape}"


def is_trusted(op, shape, dtype=None):
    request = Request(op, resolve(op, shape, dtype), "forward")
    return not any(each.avoided for each in DIALECTS[op.dialect].differences_in(request))


@pytest.mark.parametrize("count", EFFORTS)
@pytest.mark.parametrize("dialect", DIALECTS)
def test_what_a_framework_takes_is_one_call_in_it(rng, dialect, count):
    """The requests are those that the framework was recorded to take."""
    requests = [(case.op(), case.tensor("x")) for case in RECORDED if case.fields["dialect"] == dialect]
    trusted = [(op, x) for op, x in requests if is_trusted(op, x.shape, x.dtype) and not (op.rules or op.clamp)]
    assert len(trusted) > len(requests) / 3
    for number in rng.permutation(len(trusted))[:count]:
        op, x = trusted[number]
        assert poolcli.translate(op, x.shape, dialect, dtype=x.dtype).verdict == "call", f"{op} {x.shape}"


def fingerprint(op, size):
    """Equal for two pools of one kind only if they are the same function of a line."""
    lone = np.eye(size, dtype=np.float32)
    y = pooled(np.concatenate([lone, lone - 2]).reshape(-1, 1, size), op)
    return op.kind, (np.round(y.astype(np.float64), 4) + 0.0).tobytes()


@pytest.mark.translations
@pytest.mark.parametrize("target", ["torch", "onnx", "tensorflow", "mxnet", "openvino", "tinygrad"])
def test_no_single_call_is_missed(rng, target):
    paddings = ["same", "same-lower", *([sides] for sides in itertools.product(range(4), repeat=2))]
    kinds = [("max", None), ("avg", False), ("avg", True)]
    for size in (5, 7):  # on inputs no longer than the kernel, some coincidences are missed
        calls = set()
        for (kind, counts), *numbers, ceil in itertools.product(kinds, range(1, 8), range(1, 6), paddings, [1], [0, 1]):
            flags = {"ceil_mode": bool(ceil), "count_include_pad": counts, "layout": "channels-first", "dims": 1}
            op = poolcli.Pool(kind, *numbers, **flags, dialect=target, strict=True)
            with contextlib.suppress(PoolError):
                if is_trusted(op, (1, 1, size)):
                    calls.add(fingerprint(op, size))
        for _ in range(600):
            op = edited(random_request(rng, ("max", "avg"))[0], layout="channels-first")
            with contextlib.suppress(PoolError):
                if op.dims == 1 and not (op.divisor or op.rules) and fingerprint(op, size) in calls:
                    assert poolcli.translate(op, (1, 1, size), target).verdict == "call", f"{op} {size}"
