"""`make test-runtimes`: whole models on real runtimes, exports beside their sources, and reports that can be filed."""

import contextlib
import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import poolcli
from poolcli import Pool
from poolcli.subjects import runtimes
from tests.models.building import HALVE, OVERHANG, constant, model, pool, qdq, saved
from tests.support.command import invoked

pytestmark = pytest.mark.runtimes
torch = pytest.importorskip("torch")
nn, functional = torch.nn, torch.nn.functional
ONNX_RUNTIMES = ("onnxruntime", "openvino", "opencv")


def results(path, x):
    """Of each runtime that runs the model."""
    found = {}
    for name in ONNX_RUNTIMES:
        with contextlib.suppress(Exception):
            (found[name],) = runtimes.named(name).run_model(str(path), {"x": x}, ["y"])
    return found


def exported(folder, net, shape, dynamo, **more):
    x, path = torch.randn(shape), folder / "net.onnx"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(net.eval(), (x,), path, input_names=["x"], output_names=["y"], dynamo=dynamo, **more)
    return path, torch.export.export(net, (x,))


def random_network(rng):
    """A pool in ceil mode, and a head whose weights fit what ONNX's inference makes of it. Also the right answer."""
    kind, op_type = [("max", "MaxPool"), ("avg", "AveragePool")][rng.integers(2)]
    kernel, stride, size = int(rng.integers(2, 4)), int(rng.integers(2, 4)), int(rng.integers(5, 10))
    pad, counts = int(rng.integers(2)), bool(rng.integers(2)) if kind == "avg" else None
    numbers = {"kernel_shape": [kernel] * 2, "strides": [stride] * 2, "ceil_mode": 1}
    numbers |= {"auto_pad": "VALID"} if not pad and rng.integers(2) else {"pads": [pad] * 4}
    numbers |= {"count_include_pad": int(counts)} if kind == "avg" else {}
    op = Pool(kind, kernel, stride, pad, ceil_mode=True, count_include_pad=counts, dialect="onnx")
    x = rng.standard_normal((1, 2, size, size), np.float32)
    y = np.maximum(poolcli.forward(x, op, device="numpy"), 0)
    nodes = [pool(op_type, y="a", **numbers), pool("Relu", "a", "b")]
    if rng.integers(2):
        y = y.mean((2, 3), keepdims=True)
        nodes.append(pool("GlobalAveragePool", "b", "c"))
    weights = rng.standard_normal((y.size, 3), np.float32)
    nodes += [pool("Flatten", nodes[-1].output[0], "d"), helper.make_node("MatMul", ["d", "w"], ["y"])]
    made = model(nodes, list(x.shape), constants=[constant("w", weights, np.float32)])
    made.producer_name = ("pytorch", "other")[rng.integers(2)]
    return made, x, y.reshape(1, -1) @ weights


def test_fixed_random_networks_load_and_are_no_worse(tmp_path, rng):
    count = 0
    while count < 20:
        made, x, right = random_network(rng)
        if poolcli.audit(path := saved(tmp_path, made)).hazards:
            count += 1
            found = poolcli.audit(path, fix=tmp_path / "fixed.onnx")
            assert [name.split()[0] for name in found.verified_on] == list(ONNX_RUNTIMES), found
            after = results(tmp_path / "fixed.onnx", x)
            for name in ONNX_RUNTIMES:
                np.testing.assert_allclose(after[name], right, atol=1e-4, err_msg=f"{name} {found}")


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_fixed_export_stays_right_on_opencv(tmp_path, rng, dynamo):
    net = nn.Sequential(nn.Conv2d(3, 4, 1), nn.AvgPool2d(2, 2, ceil_mode=True), nn.Conv2d(4, 4, 1))
    path, _ = exported(tmp_path, net, (1, 3, 7, 7), dynamo)
    assert poolcli.audit(path, fix=tmp_path / "fixed.onnx").fixed.hazards == []
    x = rng.standard_normal((1, 3, 7, 7), np.float32)
    after = results(tmp_path / "fixed.onnx", x)
    for name in ONNX_RUNTIMES:
        np.testing.assert_allclose(after[name], net(torch.tensor(x)).detach(), atol=1e-5)


def test_no_output_changes_its_shape(tmp_path):
    path = saved(tmp_path, model([pool(kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1)], [1, 1, 5]))
    found = poolcli.audit(path, fix=tmp_path / "fixed.onnx")
    assert "on openvino" in found.not_fixed and "from 1x1x4 to 1x1x3" in found.not_fixed
    assert not (tmp_path / "fixed.onnx").exists()
    assert poolcli.audit(path, runtime="onnxruntime", fix=tmp_path / "fixed.onnx").fixed.hazards == []


def test_onnxruntime_refuses_a_quantised_average_with_dilations(tmp_path):
    nodes, codes = qdq("AveragePool", dilations=[1, 1], **HALVE)
    made = model(nodes, [1, 1, 4, 4], TensorProto.INT8, codes, opset=19)
    found = poolcli.audit(made, runtime="onnxruntime", fix=tmp_path / "fixed.onnx")
    assert (found.nodes[0].subject.outcome, found.model.outcome) == ("refused", "refused")
    assert found.is_at_fault and not found.fixed.is_at_fault


def test_onnxruntime_is_right_on_sixteen_bit_codes():
    nodes, (scale, _) = qdq("AveragePool", **OVERHANG)
    made = model(nodes, [1, 1, 5, 5], TensorProto.INT16, [scale, constant("z", 3, np.int16)], opset=21)
    found = poolcli.audit(made, runtime="onnxruntime")
    assert found.nodes[0].unaffected and not found.is_at_fault


@pytest.mark.parametrize("name", ONNX_RUNTIMES)
@pytest.mark.parametrize("kernel", [2, 3])
def test_a_plain_quantised_average_passes(name, kernel):
    nodes, _ = qdq("AveragePool", kernel_shape=[kernel] * 2)
    made = model(
        nodes, [1, 8, 20, 20], TensorProto.INT8, [constant("s", 0.037, "f4"), constant("z", 3, "i1")], opset=19
    )
    found = poolcli.audit(made, runtime=name)
    assert found.nodes[0].subject.verdict == "pass", found


class Inception(nn.Module):
    def __init__(self):
        super().__init__()
        self.plain, self.pooled = (
            nn.Conv2d(4, 2, 1),
            nn.Sequential(nn.MaxPool2d(3, 1, 1, ceil_mode=True), nn.Conv2d(4, 2, 1)),
        )

    def forward(self, x):
        return torch.cat([self.plain(x), self.pooled(x)], 1)


def googlenet():
    """Its pools at their own sizes, between thinner convolutions."""
    halve = [nn.MaxPool2d(kernel, 2, ceil_mode=True) for kernel in (3, 3, 3, 2)]
    stages = [[nn.Conv2d(3, 4, 7, 2, 3)], [nn.Conv2d(4, 4, 1)], *([Inception() for _ in range(n)] for n in (2, 5, 2))]
    layers = [
        layer for stage, last in zip(stages, [*halve, nn.AdaptiveAvgPool2d(1)], strict=True) for layer in (*stage, last)
    ]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(4, 2))


class Downsampling(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.main = nn.Conv2d(4, 4, 3, 2, 1)
        self.shortcut = nn.Sequential(nn.AvgPool2d(2, 2, ceil_mode=True, **options), nn.Conv2d(4, 4, 1))

    def forward(self, x):
        return self.main(x) + self.shortcut(x)


class PyramidHead(nn.Module):
    def forward(self, x):
        bins = (functional.adaptive_avg_pool2d(x, size) for size in (1, 2, 3, 6))
        return torch.cat([x, *(functional.interpolate(each, x.shape[2:], mode="bilinear") for each in bins)], 1)


def source_verdicts(path, program):
    return [node.source.verdict for node in poolcli.audit(path, source=program).nodes]


@pytest.mark.parametrize("dynamo", [False, True])
def test_true_exports_match_their_sources(tmp_path, dynamo):
    assert source_verdicts(*exported(tmp_path, googlenet(), (1, 3, 224, 224), dynamo)) == ["pass"] * 14
    assert source_verdicts(*exported(tmp_path, PyramidHead(), (1, 2, 60, 60), dynamo)) == ["pass"] * 4


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_dropped_divisor_is_found(tmp_path, dynamo):
    blocks = [Downsampling(count_include_pad=False), Downsampling(divisor_override=1), Downsampling()]
    net = nn.Sequential(nn.Conv2d(3, 4, 3, 2, 1), nn.MaxPool2d(3, 2, 1), *blocks, nn.AdaptiveAvgPool2d(1))
    path, program = exported(tmp_path, net, (1, 3, 100, 100), dynamo)
    assert source_verdicts(path, program) == ["pass", "pass", "fail", "pass", "pass"]
    torch.export.save(program, tmp_path / "net.pt2")
    nodes = invoked("audit", path, "--source", tmp_path / "net.pt2", "--json", status=1).json["nodes"]
    assert "divisor" in nodes[2]["source"]["explanations"][0]["cause"]
    nodes = invoked("audit", tmp_path / "net.pt2", "--to", "onnx", "--json", status=1).json["nodes"]
    causes = [[hazard["cause"] for hazard in node["hazards"]] for node in nodes]
    assert causes == [[], [], ["divisor-dropped", "divisor=kernel"], ["divisor=kernel"], []]


def test_a_pool_that_the_export_lacks_is_not_judged(tmp_path):
    path, program = exported(tmp_path, PyramidHead(), (1, 2, 13, 13), dynamo=True)
    assert source_verdicts(path, program) == ["pass", *["not judged"] * 3]
    assert poolcli.audit(onnx.load(path), source=program).problems


def test_a_dynamic_export_and_a_dynamic_program(tmp_path):
    net = nn.Sequential(nn.MaxPool1d(3, 2), nn.AvgPool1d(2), nn.AdaptiveAvgPool1d(1))
    path, program = exported(tmp_path, net, (2, 3, 41), dynamo=False, dynamic_axes={"x": [0, 2]})
    dynamic = torch.export.export(net, (torch.randn(2, 3, 41),), dynamic_shapes=[{2: torch.export.Dim.AUTO}])
    assert source_verdicts(path, program) == source_verdicts(path, dynamic) == ["pass"] * 3
    net[0] = nn.AvgPool1d(3, 2)  # PyTorch fixes the size of a 1-D max as it exports it.
    dynamic = torch.export.export(net, (torch.randn(2, 3, 41),), dynamic_shapes=[{2: torch.export.Dim.AUTO}])
    found = poolcli.audit(dynamic, shape={"input": (2, 3, 21)}, to="onnx")
    assert [node.input_shape for node in found.nodes] == [(2, 3, 21), (2, 3, 10), (2, 3, 5)]


@pytest.mark.parametrize(
    ("runtime", "pins"),
    [
        ("onnxruntime", {"padding": "same", "dilation": 2, "invalid": False}),
        ("openvino", {"kind": "lp", "ceil_mode": True, "dims": 1}),
        ("opencv+indices", {"kind": "max", "dims": 2, "invalid": False}),
        ("litert:xnnpack", {"kind": "avg"}),
        ("torch", {"dims": 1, "kind": "max"}),
    ],
)
def test_each_script_shows_its_fault(tmp_path, runtime, pins):
    findings = poolcli.fuzz(
        runtime=runtime, dtype="float32", count=400, shrink_time=2, output=tmp_path, **pins
    ).findings
    assert findings
    for each in findings:
        for _ in range(20):  # XNNPACK gives an empty batch another shape in each run, and sometimes refuses it.
            ended = subprocess.run([sys.executable, "repro.py"], cwd=each.folder, capture_output=True, text=True)
            if ended.returncode:
                break
        assert ended.returncode == 1 and "Traceback" not in ended.stderr, ended
