"""Models are built here; the expected answers are worked out by hand from the operators' definitions."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from onnx.helper import make_node

import poolcli
from poolcli import Pool, PoolError
from tests.models.building import HALVE, OVERHANG, causes, constant, function, model, pool, saved, value
from tests.support.command import environment, invoked

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def line(tmp_path, op_type, size, kernel, stride, **attributes):
    node = pool(op_type, kernel_shape=[kernel], strides=[stride], **attributes)
    return poolcli.audit(saved(tmp_path, model([node], [1, 1, size]))).nodes[0]


@pytest.mark.parametrize(
    ("numbers", "attributes", "cause", "answers", "mend"),
    [
        (
            ("AveragePool", 3, 2, 2),
            {"ceil_mode": 1, "count_include_pad": 1},
            "divisor=kernel",
            ("[1.5, 3]", "[1.5, 1.5]"),
            "pads=[0, 1], count_include_pad=0",
        ),
        (("MaxPool", 2, 1, 2), {"ceil_mode": 1}, "last-window=keep", ("[1]", "[1, -inf]"), "pads=[0, 0]"),
        (
            ("MaxPool", 3, 2, 2),
            {"ceil_mode": 1, "auto_pad": "VALID"},
            "ceil-under-named-padding",
            ("[2]", "[2, 3]"),
            "pads=[0, 0]",
        ),
        (
            ("MaxPool", 3, 2, 1),
            {"dilations": [2], "auto_pad": "SAME_UPPER"},
            "same-without-dilation",
            ("[2, 1]", "[1]"),
            "pads=[1, 1]",
        ),
        (("LpPool", 3, 2, 2), {"ceil_mode": 1, "p": 1}, "lp=scaled", ("[3, 3]", "[3, 6]"), "pads=[0, 1]"),
        (("AveragePool", 3, 1, 3), {"auto_pad": "SAME_UPPER"}, "negative-padding", ("[1]", "[2]"), "pads=[0, 0]"),
    ],
)
def test_each_hazard_has_both_answers_and_a_mend(tmp_path, numbers, attributes, cause, answers, mend):
    (hazard,) = line(tmp_path, *numbers, **attributes).hazards
    assert (hazard.cause, hazard.answers) == (cause, answers)
    assert mend in hazard.mend and "auto_pad" not in hazard.mend and "ceil_mode" not in hazard.mend


@pytest.mark.parametrize(
    ("numbers", "attributes"),
    [
        (("MaxPool", 112, 3, 2), {"pads": [1, 1]}),
        (("MaxPool", 112, 3, 2), {"ceil_mode": 1}),
        (("MaxPool", 7, 3, 2), {"auto_pad": "SAME_LOWER", "ceil_mode": 1}),
        (("MaxPool", 7, 1, 2), {"auto_pad": "SAME_UPPER"}),
        (("MaxPool", 7, 1, 1), {"auto_pad": "SAME_UPPER", "dilations": [2]}),
        (("MaxPool", 8, 2, 2), {"auto_pad": "VALID", "ceil_mode": 1}),
        (("MaxPool", 8, 2, 1), {"dilations": [3]}),
        (("AveragePool", 8, 2, 2), {"ceil_mode": 1, "count_include_pad": 1}),
        (("AveragePool", 7, 2, 2), {"ceil_mode": 1}),
        (("AveragePool", 7, 3, 2), {"pads": [1, 1], "count_include_pad": 1}),
        (("LpPool", 8, 1, 2), {"auto_pad": "SAME_UPPER"}),
    ],
)
def test_no_alarm_where_the_shape_settles_the_point(tmp_path, numbers, attributes):
    node = line(tmp_path, *numbers, **attributes)
    assert (node.hazards, node.problem) == ([], None)


def test_what_runtimes_refuse_is_a_hazard(tmp_path):
    assert causes(line(tmp_path, "MaxPool", 2, 3, 2)) == ["kernel-over-input"]
    assert causes(line(tmp_path, "MaxPool", 4, 2, 2, pads=[2, 0])) == ["empty-window", "large-padding"]


def test_the_json_and_the_exit_codes(tmp_path):
    nodes = [pool(y="a", name="first", **HALVE), pool("AveragePool", "a", name="second", **OVERHANG)]
    path = saved(tmp_path, model(nodes, [1, 3, 10, 10]))
    first, second = invoked("audit", path, "--json", "--to", "torch", "--to", "mlx", status=1).json["nodes"]
    assert (first["name"], first["op_type"], first["input_shape"]) == ("first", "MaxPool", [1, 3, 10, 10])
    assert Pool(**first["op"], dialect="onnx") == Pool("max", (2, 2), (2, 2), dialect="onnx")
    assert (first["hazards"], first["targets"]) == ([], {"torch": "call", "mlx": "call"})
    assert (second["input_shape"], second["targets"]) == ([1, 3, 5, 5], {"torch": "call", "mlx": "recipe"})
    assert [(hazard["cause"], bool(hazard["summary"])) for hazard in second["hazards"]] == [("divisor=kernel", True)]
    assert invoked("audit", path, "--shape", "x=1,3,8,8").out.endswith("2 pooling nodes, 0 with a hazard\n")


def test_a_model_without_pools(tmp_path):
    assert invoked("audit", saved(tmp_path, model([pool("Relu")], [2])), "--json").json == {"nodes": []}


def test_later_nodes_meet_the_shape_that_onnxruntime_gives(tmp_path):
    dropping = pool(y="a", kernel_shape=[1], strides=[2], ceil_mode=1)
    made = model([dropping, pool("Relu", "a", "b"), pool("GlobalMaxPool", "b")], [1, 1, 4], opset=13)
    stale = onnx.shape_inference.infer_shapes(made)
    assert [node.input_shape for node in poolcli.audit(saved(tmp_path, stale)).nodes] == [(1, 1, 4), (1, 1, 2)]


def test_subgraphs(tmp_path):
    def branch(node):
        return helper.make_graph([node], "branch", [], [value(node.output[0])])

    def choice(output, one, other):
        return make_node("If", ["flag"], [output], output, then_branch=branch(one), else_branch=branch(other))

    inner = choice("inner", pool("AveragePool", y="a", **OVERHANG), pool(y="b", **HALVE))
    outer = choice("outer", inner, pool("GlobalLpPool", y="c"))
    made = model([outer], [1, 1, 5, 5], inputs=[value("flag", [], TensorProto.BOOL)])
    found = {node.name: node for node in poolcli.audit(saved(tmp_path, made)).nodes}
    assert {name: causes(node) for name, node in found.items()} == {"a": ["divisor=kernel"], "b": [], "c": []}
    assert found["a"].within == ("then_branch of If outer", "then_branch of If inner")


@pytest.mark.parametrize("declared", [None, [1, 1, 5, 5]])
def test_a_loop_body(tmp_path, declared):
    counters = [value("i", [], TensorProto.INT64), value("go", [], TensorProto.BOOL)]
    nodes = [pool("Identity", "go", "on"), pool("Relu", "state", "next"), pool("AveragePool", "state", "a", **OVERHANG)]
    outputs = [value("on", [], TensorProto.BOOL), value("next"), value("a")]
    body = helper.make_graph(nodes, "body", [*counters, value("state", declared)], outputs)
    loop = make_node("Loop", ["turns", "", "x"], ["y", "all"], body=body)
    path = saved(tmp_path, model([loop], [1, 1, 5, 5], constants=[constant("turns", 2, np.int64)]))
    (node,) = poolcli.audit(path).nodes
    if not declared:  # a carried value may change its shape on each turn
        assert "'state'" in node.problem
        (node,) = poolcli.audit(path, shape={"state": (1, 1, 5, 5)}).nodes
    assert causes(node) == ["divisor=kernel"]


def test_a_function_is_judged_at_each_call(tmp_path):
    node = pool("AveragePool", name="inside", ceil_mode=1, count_include_pad=1, strides=[2, 2])
    node.attribute.add(name="kernel_shape", ref_attr_name="size", type=onnx.AttributeProto.INTS)
    functions = [
        function("Down", [node], attributes=["size"]),
        function("Wrap", [pool("Down", domain="local", size=[2, 2])]),
    ]
    calls = [pool("Down", y="a", name="one", domain="local", size=[4, 4]), pool("Wrap", "a", domain="local")]
    first, second = poolcli.audit(saved(tmp_path, model(calls, [1, 1, 12, 12], functions=functions))).nodes
    assert (first.name, first.op.kernel, causes(first)) == ("inside", (4, 4), [])
    assert (second.input_shape, second.op.kernel, causes(second)) == ((1, 1, 5, 5), (2, 2), ["divisor=kernel"])
    assert (first.within, second.within) == (("function Down called by one",), ("function Wrap", "function Down"))


def test_a_functions_default_attribute_holds(tmp_path):
    node = pool("AveragePool", count_include_pad=1, **HALVE)
    node.attribute.add(name="ceil_mode", ref_attr_name="up", type=onnx.AttributeProto.INT)
    down = function("Down", [node], attribute_protos=[helper.make_attribute("up", 1)])
    made = model([pool("Down", domain="local")], [1, 1, 5, 5], functions=[down], opset=19)
    assert [causes(node) for node in poolcli.audit(saved(tmp_path, made)).nodes] == [["divisor=kernel"]]


def test_a_hazard_names_the_runtimes_that_differ_on_its_sort_of_pool(tmp_path):
    padded, plain = (
        line(tmp_path, "AveragePool", 4, 3, 2, pads=[n, n], ceil_mode=1, count_include_pad=1) for n in (1, 0)
    )
    assert "openvino" in padded.hazards[0].runtimes and "openvino" in padded.hazards[0].summary
    assert plain.hazards[0].runtimes == ("onnx-reference",)


def test_a_function_that_calls_itself(tmp_path):
    call = pool("Again", domain="local")
    with pytest.raises(PoolError, match="without end"):
        poolcli.audit(saved(tmp_path, model([call], [1, 1, 4], functions=[function("Again", [call])])))


def test_quantised_nodes(tmp_path):
    def quantised(op_type, x, y, **attributes):
        return make_node(op_type, [x, "s", "z", "s", "z"], [y], domain="com.microsoft", **attributes)

    nodes = [
        make_node("QuantizeLinear", ["x", "s", "z"], ["q"]),
        quantised("QLinearAveragePool", "q", "a", **OVERHANG),
        make_node("QLinearAdd", ["a", "s", "z", "a", "s", "z", "s", "z"], ["b"], domain="com.microsoft"),
        pool("MaxPool", "b", "c", **HALVE),
        quantised("QLinearGlobalAveragePool", "c", "y", channels_last=1),
    ]
    codes = [constant("s", 0.25, np.float32), constant("z", 7, np.uint8)]
    found = poolcli.audit(saved(tmp_path, model(nodes, [1, 3, 7, 7], constants=codes)), to="onnx").nodes
    assert [(node.input_shape[-1], node.dtype, causes(node), node.targets["onnx"]) for node in found] == [
        (7, "uint8", ["divisor=kernel"], "call"),
        (4, "uint8", [], "call"),
        (2, "uint8", [], "call"),
    ]
    assert (found[0].op.scale, found[0].op.output_zero_point, found[2].op.layout) == (0.25, 7, "channels-last")


def test_a_dynamic_size_asks_for_a_shape(tmp_path):
    nodes = [pool("AveragePool", name="free", **OVERHANG), pool(x="fixed", y="z", name="held", **HALVE)]
    path = saved(tmp_path, model(nodes, ["N", 3, "H", None], inputs=[value("fixed", ["N", 3, 4, 4])]))
    result = invoked("audit", path, "--to", "torch", status=2)
    assert "--shape x=N,3,H,?" in result.err and "held: MaxPool on Nx3x4x4: no hazard\n  torch: call" in result.out
    assert [node["name"] for node in invoked("audit", path, "--json", status=2).json["nodes"]] == ["free", "held"]
    invoked("audit", path, "--shape", "x=1,3,6,6")
    invoked("audit", path, "--shape", "x=1,3,6,7", status=1)


@pytest.mark.parametrize(
    ("setting", "words"), [("z=1,3,4,4", "no value 'z'.*'x'"), ("x=4,4", "has 4 axes"), ("1,3,4,4", "NAME=SHAPE")]
)
def test_a_wrong_shape(tmp_path, setting, words):
    with pytest.raises(PoolError, match=words):
        invoked("audit", saved(tmp_path, model([pool(**HALVE)], [1, 3, "H", "W"])), "--shape", setting)


def test_external_weights_are_not_needed(tmp_path):
    weights = TensorProto(name="w", data_type=TensorProto.FLOAT, dims=[8, 3, 3, 3], data_location=TensorProto.EXTERNAL)
    weights.external_data.add(key="location", value="absent.bin")
    nodes = [make_node("Conv", ["x", "w"], ["a"]), pool(x="a", **HALVE)]
    (node,) = poolcli.audit(saved(tmp_path, model(nodes, [1, 3, 8, 8], constants=[weights]))).nodes
    assert (node.input_shape, node.problem) == ((1, 8, 6, 6), None)


@pytest.mark.parametrize(
    "attributes",
    [
        {},
        {"kernel_shape": [0, 2]},
        {"kernel_shape": [2]},
        {"kernel_shape": [2] * 4},
        {"kernel_shape": 1.5},
        HALVE | {"strides": [0, 0]},
        HALVE | {"pads": [1]},
        HALVE | {"pads": [-1] * 4},
        HALVE | {"auto_pad": "FULL"},
    ],
    ids=str,
)
def test_a_malformed_node_leaves_the_others_reported(tmp_path, attributes):
    nodes = [pool(y="a", **attributes), pool("AveragePool", **OVERHANG)]
    broken, other = poolcli.audit(saved(tmp_path, model(nodes, [1, 1, 5, 5]))).nodes
    assert broken.problem and causes(other) == ["divisor=kernel"]


def test_files_that_are_no_model(tmp_path):
    whole = model([pool(**HALVE)], [1, 1, 4, 4]).SerializeToString()
    tensor = constant("t", [1, 2], np.float32).SerializeToString()
    for content in (b"", b"hello\n", b"\x93NUMPY\x01\x00", whole[:40], whole[: whole.index(b"B\x04\n\x00")], tensor):
        (tmp_path / "file").write_bytes(content)
        with pytest.raises(PoolError, match="is not an ONNX model"):
            poolcli.audit(tmp_path / "file")
    with pytest.raises(PoolError, match="cannot read"):
        poolcli.audit(tmp_path)
    with pytest.raises(PoolError, match="check the path"):
        invoked("audit", tmp_path / "absent.onnx")


def test_a_damaged_name(tmp_path):
    made = model([pool("Down", y="__", domain="local")], [1, 1, 4, 4], functions=[function("Down", [pool(**HALVE)])])
    (tmp_path / "file").write_bytes(made.SerializeToString().replace(b"__", b"\xff\xfe"))
    with pytest.raises(PoolError, match="not UTF-8"):
        poolcli.audit(tmp_path / "file")


def test_names_stay_text(tmp_path):
    name = '[bold]a[/]\x1b[2J\nforged: MaxPool"""\u202e__'
    path = saved(tmp_path, model([pool(name=name, **HALVE)], [1, 1, 4, 4]))
    assert invoked("audit", path, "--json").json["nodes"][0]["name"] == name
    assert invoked("audit", path).out.startswith('[bold]a[/]\\x1b[2J\\nforged: MaxPool"""\\u202e__: MaxPool on')
    poolcli.audit(path, to="torch").nodes[0].translations["torch"].emit(tmp_path / "pool.py")
    assert "forged" not in (tmp_path / "pool.py").read_text()
    path.write_bytes(path.read_bytes().replace(b"__", b"\xff\xfe"))
    assert "\\xff\\xfe" in invoked("audit", path).out


@pytest.mark.parametrize("path", sorted(LIGHT.glob("*.onnx")), ids=lambda path: path.stem)
def test_the_light_models(path):
    graph = onnx.shape_inference.infer_shapes(onnx.load(path), data_prop=True).graph
    shapes = {each.name: tuple(dim.dim_value for dim in each.type.tensor_type.shape.dim) for each in graph.value_info}
    expected = [(node.op_type, shapes[node.input[0]]) for node in graph.node if node.op_type.endswith("Pool")]
    found = poolcli.audit(path, to="torch")
    assert expected and [(node.op_type, node.input_shape) for node in found.nodes] == expected
    assert (found.hazards, found.problems) == ([], [])
    assert "none" not in [node.targets["torch"] for node in found.nodes]


def test_there_are_nine_light_models():
    assert len(list(LIGHT.glob("*.onnx"))) == 9


def test_without_onnx_the_message_says_how_to_get_it():
    script = "import sys; sys.modules['onnx'] = None; from poolcli.cli import main; main()"
    command = [sys.executable, "-c", script, "audit", "model.onnx"]
    result = subprocess.run(command, env=environment(), capture_output=True, text=True)
    assert result.returncode == 2 and result.stderr.endswith("`pip install onnx`\n")
    assert result.stderr.count("\n") == 1
