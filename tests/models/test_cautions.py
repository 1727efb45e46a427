"""An audit that tested less than it was asked for says so, and one that tested nothing does not pass."""

import numpy as np
import pytest
from onnx import TensorProto, helper

import poolcli
from tests.models.building import HALVE, OVERHANG, constant, model, pool, qdq, saved, value
from tests.support.command import invoked

REFERENCE = {"runtime": "onnx-reference", "in_process": True}
ON_REFERENCE = ("--runtime", "onnx-reference", "--in-process")


def halve(x, case):
    if x.dtype != np.float32:
        raise NotImplementedError
    n, c, h, w = x.shape
    return x[..., : h // 2 * 2, : w // 2 * 2].reshape(n, c, h // 2, 2, w // 2, 2).max((3, 5))


@pytest.mark.parametrize("fixes", [False, True])
def test_a_subject_without_a_pool_to_run_is_inconclusive(tmp_path, fixes):
    path, fix = saved(tmp_path, model([pool("Relu")], [2])), ("--fix", tmp_path / "fixed.onnx") if fixes else ()
    assert "inconclusive" in invoked("audit", path, *ON_REFERENCE, *fix, status=4).out
    assert invoked("audit", path, *ON_REFERENCE, "--json", status=4).json["inconclusive"]
    assert poolcli.audit(path, halve).inconclusive and not poolcli.audit(path).inconclusive


def test_a_subject_that_no_pool_reaches_is_inconclusive(tmp_path):
    found = poolcli.audit(saved(tmp_path, model([pool(**HALVE)], [1, 1, "H", "W"])), halve)
    assert found.problems and found.inconclusive


def test_a_fix_does_not_hide_a_missing_translation(tmp_path):
    path = saved(tmp_path, model([pool(**HALVE)], [1, 1, "H", 8]))
    invoked("audit", path, "--shape", "x=1,1,4..8,8", "--to", "torch", "--fix", tmp_path / "fixed.onnx", status=2)


@pytest.mark.parametrize(
    ("declared", "shape", "words"),
    [([1, 2, "H", 8], {"x": "1,2,4..8,8"}, "1x2x8x8"), (["N", "C", 8, 8], None, "1x1x8x8")],
)
def test_a_pass_names_the_shapes_that_were_run(tmp_path, declared, shape, words):
    found = poolcli.audit(saved(tmp_path, model([pool(**HALVE)], declared)), halve, shape=shape)
    assert f"subject: pass: it ran only on {words}" in str(found)


def test_a_pass_in_floats_says_so(tmp_path):
    nodes, codes = qdq("MaxPool", **HALVE)
    found = poolcli.audit(saved(tmp_path, model(nodes, [1, 1, 4, 4], TensorProto.INT8, codes)), halve)
    assert "subject: pass: it declines the quantised pool" in str(found)


def test_a_pool_in_floats_still_gets_the_activations(tmp_path):
    nodes, codes = qdq("AveragePool", **HALVE)
    path = saved(tmp_path, model(nodes, [1, 1, 4, 4], TensorProto.INT8, codes))
    (node,) = poolcli.audit(path, input={"x": np.arange(16, dtype=np.int8).reshape(1, 1, 4, 4)}, **REFERENCE).nodes
    assert (node.subject.verdict, node.subject.data) == ("pass", "activations")


def test_a_pass_says_which_windows_were_not_judged(tmp_path):
    x = np.arange(16, dtype=np.float32).reshape(1, 1, 4, 4)
    x[..., 0, 0] = np.nan
    found = poolcli.audit(saved(tmp_path, model([pool(**HALVE)], x.shape)), input={"x": x}, **REFERENCE)
    assert "1 element of y may be anything" in str(found)


def test_a_pool_that_the_input_does_not_reach_is_inconclusive(tmp_path):
    branch = helper.make_graph([pool(y="a", **HALVE)], "branch", [], [value("a")])
    choice = helper.make_node("If", ["flag"], ["y"], then_branch=branch, else_branch=branch)
    path = saved(tmp_path, model([choice], [1, 1, 4, 4], constants=[constant("flag", True, bool)]))
    found = poolcli.audit(path, input={"x": np.ones((1, 1, 4, 4), np.float32)}, **REFERENCE)
    assert [node.subject.verdict for node in found.nodes] == ["inconclusive"] * 2


def test_skipped_sizes_are_listed(tmp_path):
    """The Reshape needs an even height."""
    nodes = [helper.make_node("Reshape", ["x", "to"], ["a"]), pool("AveragePool", "a", **OVERHANG)]
    path = saved(tmp_path, model(nodes, [1, 1, "H", 4], constants=[constant("to", [1, 1, -1, 8], np.int64)]))
    assert "not judged where axis 2 of x is 3," in invoked("audit", path, "--shape", "x=1,1,3..4,4").out


def test_ranges_that_only_fit_together_are_not_cleared(tmp_path):
    """The pool has a hazard where both heights are 5 or 7."""
    nodes = [helper.make_node("Add", ["x", "z"], ["a"]), pool("AveragePool", "a", **OVERHANG)]
    path = saved(tmp_path, model(nodes, [1, 1, "H", 4], inputs=[value("z", [1, 1, "G", 4])]))
    invoked("audit", path, "--shape", "x=1,1,4..8,4", "--shape", "z=1,1,5..8,4", status=2)
