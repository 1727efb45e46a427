"""A model's pools on a subject, and cases as one-node models. onnx.reference is the only runtime here."""

import importlib.util

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import poolcli
from poolcli import Case, Pool, PoolError
from poolcli.subjects import runtimes
from tests.models.building import HALVE, OVERHANG, model, pool, saved
from tests.support.command import invoked

REFERENCE = {"runtime": "onnx-reference", "in_process": True}


@pytest.fixture
def path(tmp_path):
    nodes = [pool("Relu", y="a"), pool(x="a", y="b", name="stem", **HALVE), pool("AveragePool", "b", **OVERHANG)]
    return saved(tmp_path, model(nodes, [1, 2, 10, 10]))


def verdicts(found):
    return [(node.subject.verdict, [each.cause for each in node.subject.explanations][:1]) for node in found.nodes]


def counts_the_overhang(x, case):
    """For windows of 2x2 that tile the input. It divides by 4 unless it is told to leave padding out."""
    padded = np.pad(x, [(0, 0), (0, 0), *((0, size % 2) for size in x.shape[2:])], constant_values=np.nan)
    windows = padded.reshape(*x.shape[:2], padded.shape[2] // 2, 2, -1, 2)
    if case.kind == "max":
        return np.nanmax(windows, (3, 5))
    return np.nansum(windows, (3, 5)) / 4 if case.count_include_pad else np.nanmean(windows, (3, 5))


def test_the_wrong_pool_is_named_and_after_a_fix_it_is_right(path, tmp_path):
    found = poolcli.audit(path, counts_the_overhang, fix=tmp_path / "fixed.onnx")
    assert verdicts(found) == [("pass", []), ("fail", ["divisor=kernel"])]
    assert verdicts(found.fixed) == [("pass", []), ("pass", [])]
    assert "subject: fail: on 1x2x5x5, 10 of 18 elements of y differ" in str(found)


def test_the_command_runs_a_runtime_on_the_fixed_model(path, tmp_path):
    words = ("--runtime", "onnx-reference", "--in-process", "--fix", tmp_path / "fixed.onnx", "--json")
    report = invoked("audit", path, *words).json
    assert [node["subject"]["verdict"] for node in report["fixed"]["nodes"]] == ["pass", "pass"]


def test_a_users_kernel_gets_each_pool_at_its_own_shape(path):
    shapes = set()

    def starts_from_zero(x, case):
        shapes.add(x.shape)
        if case.kind != "max":
            raise NotImplementedError
        return x.reshape(1, 2, 5, 2, 5, 2).max((3, 5), initial=0)

    found = poolcli.audit(path, starts_from_zero)
    assert verdicts(found) == [("fail", ["start=zero"]), ("inconclusive", [])]
    assert shapes == {(1, 2, 10, 10), (1, 2, 5, 5)}


def test_a_declined_pool_is_no_pass(tmp_path):
    path = saved(tmp_path, model([pool(**HALVE)], [1, 64, 128, 128]))
    assert "subject: unsupported" in invoked("audit", path, "--runtime", "onnx-reference", "--in-process", status=4).out


def test_with_an_input_each_pool_runs_on_what_reaches_it(path):
    """The last row and column are 0 after the Relu, so no divisor shows."""
    x = np.random.default_rng(0).uniform(1, 2, (1, 2, 10, 10)).astype(np.float32)
    x[..., 8:] = x[..., 8:, :] = -1
    found = poolcli.audit(path, input={"x": x}, **REFERENCE)
    assert [(node.subject.verdict, node.subject.data) for node in found.nodes] == [("pass", "activations")] * 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"input": {"x": np.zeros((1, 2, 10, 10), np.float32)}}, "needs a runtime"),
        ({"input": {"x": np.zeros((1, 2, 10, 10))}, **REFERENCE}, "takes float32"),
        ({"input": {"a": np.zeros((1, 2, 10, 10), np.float32)}, **REFERENCE}, "has no input 'a'"),
        ({"runtime": "tvm"}, "openvino"),
        ({"runtime": "onnx-reference:GPU", "in_process": True}, "no provider 'GPU'"),
    ],
)
def test_bad_requests(path, options, words):
    with pytest.raises(PoolError, match=words):
        poolcli.audit(path, **options)


def test_a_missing_runtime_names_its_own_package(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "cv2" else object())
    with pytest.raises(PoolError, match="`pip install opencv-python-headless`"):
        runtimes.named("opencv")


@pytest.mark.parametrize(
    ("op", "attributes", "y"),
    [
        (Pool("max", [2], dialect="onnx"), ["kernel_shape"], [2, 3, 4]),
        (
            Pool("avg", [2], 2, 1, dialect="torch"),
            ["count_include_pad", "kernel_shape", "pads", "strides"],
            [0.5, 2.5, 2],
        ),
        (Pool("max", [3], 2, "same", dialect="onnx"), ["auto_pad", "kernel_shape", "strides"], [3, 4]),
    ],
)
def test_a_case_is_one_node_without_default_attributes(op, attributes, y):
    case = Case(op, np.float32([[[1, 2, 3, 4]]]))
    onnx.checker.check_model(made := case.to_onnx(), full_check=True)
    (node,) = made.graph.node
    assert sorted(each.name for each in node.attribute) == attributes
    assert ReferenceEvaluator(made).run(None, {"x": case.x})[0].ravel().tolist() == y


@pytest.mark.parametrize(
    "options", [{"kind": "min"}, {"layout": "nhwc"}, {"kind": "avg", "divisor": 3}, {"clamp": (0, 1)}]
)
def test_a_case_that_onnx_has_no_node_for_is_declined(options):
    with pytest.raises(NotImplementedError):
        Case(Pool(kernel=2, **options), np.ones((1, 2, 2, 2), np.float32)).to_onnx()


@pytest.mark.parametrize(("spec", "outputs"), [("onnx-reference", ["y"]), ("onnx-reference+indices", ["y", "indices"])])
def test_a_finding_leaves_the_node_that_was_run(spec, outputs):
    case, runtime = Case(Pool("max", 2, 2), np.float32([[[[1, 2], [4, 3]]]])), runtimes.named(spec)
    assert onnx.load_from_string(runtime.model_files(case)["failure.onnx"]).graph.node[0].output == outputs
    assert (runtime.spec, np.ravel(runtime(case.x, case)).tolist()) == (spec, [4, 2][: len(outputs)])
