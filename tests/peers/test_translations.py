"""`make test-translations`: emitted code in the real frameworks, and `audit` against the real onnxruntime."""

import runpy
from collections import Counter

import numpy as np
import pytest
from onnx import TensorProto, helper

import poolcli
from poolcli import Pool, PoolError
from poolcli.pool import edited
from poolcli.subjects import runtimes
from tests.models import building as models
from tests.support.randomness import pick
from tests.translation.following import assert_same, pooled
from tests.translation.test_random import finite_inputs, random_integer_request, random_request

pytestmark = pytest.mark.translations
TARGETS = ["torch", "onnx", "tensorflow"]


def in_onnxruntime(path, x, dy=None):
    return runtimes.named("onnxruntime").run_model(path, {"x": x}, ["y"])[0], None


def in_torch(path, x, dy=None):
    import torch

    x = torch.tensor(x, requires_grad=dy is not None)
    y = runpy.run_path(path)["pool"](x)
    return y.detach().numpy(), None if dy is None else torch.autograd.grad(y, x, torch.tensor(dy))[0].numpy()


def in_tensorflow(path, x, dy=None):
    import tensorflow as tf

    x = tf.Variable(x)
    with tf.GradientTape() as tape:
        y = runpy.run_path(path)["pool"](x)
    return y.numpy(), None if dy is None else tape.gradient(y, x, tf.constant(dy)).numpy()


RUNNERS = {"torch": in_torch, "onnx": in_onnxruntime, "tensorflow": in_tensorflow}


def run_emitted(rng, path, op, shape, target, dtype, backward=False):
    found, note = poolcli.translate(op, shape, target, dtype=dtype, backward=backward), f"{op} {shape} {dtype}"
    if found.verdict != "none":
        found.emit(path)
        assert target != "onnx" or poolcli.audit(path).hazards == [], note
        for x in finite_inputs(rng, shape, dtype):
            if backward and (op.power or 1) % 1:  # PyTorch gives NaN to a negative cell even if no window holds it
                x = np.abs(x)
            expected = pooled(x, op)
            dy = rng.integers(1, 5, expected.shape).astype(dtype) if backward else None
            y, dx = RUNNERS[target](str(path), x, dy)
            assert_same(y, expected, op.kind, note=note)
            if backward:
                assert_same(dx, poolcli.backward(x, dy, op, device="numpy"), "sum", note=note)
    return found.verdict


def random_layer(rng, target, variety):
    if variety == "integers":
        return random_integer_request(rng)
    op, shape = random_request(rng)
    if variety != "backward" and rng.random() < 0.1:
        op = edited(op, activation="relu6")
    in_float64 = target != "onnx" or op.kind in ("max", "min")  # onnxruntime has no such sums
    return op, shape, pick(rng, ("float16", "float64")[: 1 + in_float64]) if variety == "other floats" else "float32"


@pytest.mark.parametrize(
    ("target", "variety"),
    [(target, variety) for target in TARGETS for variety in ("float32", "other floats", "integers")]
    + [("torch", "backward"), ("tensorflow", "backward")],
)
def test_emitted_code_gives_the_same(rng, tmp_path, target, variety):
    layers = [random_layer(rng, target, variety) for _ in range(1000 if variety == "float32" else 300)]
    verdicts = Counter(
        run_emitted(rng, tmp_path / "emitted", op, shape, target, dtype, variety == "backward")
        for op, shape, dtype in layers
    )
    print(target, variety, dict(verdicts))
    assert verdicts["call"] and verdicts["recipe"]


def random_node(rng):
    """A model, its input, and the node as a request in the onnx dialect."""
    dims, opset = pick(rng, (1, 2, 2, 3)), pick(rng, (12, 19, 22))
    name = pick(rng, ("MaxPool", "AveragePool", "LpPool", "QLinearAveragePool"))
    kind, quantised = {"MaxPool": "max", "LpPool": "lp"}.get(name, "avg"), name.startswith("Q")
    kernel, stride, dilation, pads = rng.integers(1, 5, dims), rng.integers(1, 5, dims), 1, np.zeros((dims, 2), int)
    attributes = {"kernel_shape": kernel.tolist(), "strides": stride.tolist()}
    if (opset > 12 or kind == "max") and not quantised and rng.random() < 0.3:
        attributes["dilations"] = dilation = rng.integers(1, 4, dims).tolist()
    if opset > 12 or kind != "lp":
        attributes["ceil_mode"] = int(rng.integers(2))
    named = pick(rng, (None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID"))
    if not named:
        pads = rng.integers(0, kernel[:, None] + (rng.random() < 0.1), (dims, 2))
    attributes |= {"auto_pad": named} if named else {"pads": pads.T.ravel().tolist()}
    options = {"ceil_mode": bool(attributes.get("ceil_mode")), "dialect": "onnx"}
    if kind == "avg":
        attributes["count_include_pad"] = int(rng.integers(2))
        options["count_include_pad"] = bool(attributes["count_include_pad"])
    padding = {"SAME_UPPER": "same", "SAME_LOWER": "same-lower", "VALID": "valid"}.get(named, pads)
    shape = (1, 2, *rng.integers(1, 13, dims).tolist())
    if quantised:
        codes = [models.constant("s", 0.5, np.float32), models.constant("z", 3, np.uint8)]
        node = helper.make_node(name, ["x", "s", "z", "s", "z"], ["y"], domain="com.microsoft", **attributes)
        made, x = models.model([node], shape, TensorProto.UINT8, codes), rng.integers(0, 256, shape, np.uint8)
        options |= {"scale": 0.5, "zero_point": 3}
    else:
        made = models.model([helper.make_node(name, ["x"], ["y"], **attributes)], shape, opset=opset)
        x = rng.standard_normal(shape, np.float32)
    return made, x, Pool(kind, kernel, stride, padding, dilation, **options)


def departs(path, x, op):
    """Whether only one of the two gives a result, or they give different ones."""
    try:
        y = in_onnxruntime(str(path), x)[0]
    except Exception:
        y = None
    try:
        return y is None or not poolcli.check(x, op, y=y).passed
    except PoolError:
        return True


def test_audit_flags_wherever_onnxruntime_departs(rng, tmp_path):
    counts = Counter()
    for _ in range(3000):
        made, x, op = random_node(rng)
        path = models.saved(tmp_path, made)
        (node,) = poolcli.audit(path).nodes
        departed = departs(path, x, op)
        assert node.hazards or not departed, f"{op} {x.shape}"
        counts["departs" if departed else "flagged for other runtimes" if node.hazards else "plain"] += 1
    print(dict(counts))
    assert min(counts["departs"], counts["plain"]) > 300
