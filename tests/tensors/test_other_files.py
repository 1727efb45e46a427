"""Raw dumps, flat text, safetensors and ONNX tensors, through the commands."""

import sys
from pathlib import Path

import numpy as np
import pytest

from poolcli.core import dtypes
from poolcli.tensors.reading import open_tensor
from poolcli.tensors.stored import Assumed
from tests.support import refusals
from tests.support.agreement import blocks_of_two
from tests.support.command import HALVE, invoked
from tests.tensors.test_reading import claiming, npy

TORCH = (*HALVE, "--dialect", "torch")
ON_HOST = (*TORCH, "--device", "numpy")


def pooled(*arguments):
    invoked("forward", *arguments, *ON_HOST, "-o", "y.npy")
    return np.load("y.npy")


def refusal(command, *arguments):
    return refusals.refusal(command, *arguments, *(TORCH if command == "check" else ON_HOST))


def dump(array, path):
    if path.endswith(".txt"):  # wrapped, with a short last line
        words = list(map(str, array.reshape(-1).tolist()))
        Path(path).write_text("\n".join(", ".join(words[at : at + 7]) + "," for at in range(0, len(words), 7)))
    else:
        array.tofile(path)
    return path


@pytest.mark.parametrize("suffix", [".bin", ".RAW", ".txt"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16"])
def test_flat_files_take_the_expected_shape_and_the_type_of_x(x, suffix, dtype):
    x = x.astype(dtypes.named(dtype))
    y = blocks_of_two(x).max(-1)
    given = (dump(x, f"x{suffix}"), "--read-as", dtype, "--input-shape", "2,3,6,8")
    invoked("forward", *given, *ON_HOST, "--indices", "i.npy", "--expect", dump(y, f"y{suffix}"))
    invoked("backward", *given, f"y{suffix}", *ON_HOST, "-o", "dx.npy")
    indices, dx = dump(np.load("i.npy"), f"i{suffix}"), dump(np.load("dx.npy").view(x.dtype), f"dx{suffix}")
    claims = ("--y", f"y{suffix}", "--indices", indices, "--dy", f"y{suffix}", "--dx", dx)
    assert invoked("check", *given, *TORCH, *claims, "--json").json["cautions"] == []
    invoked("unpool", f"y{suffix}", indices, "--read-as", dtype, "--input-shape", "2,3,3,4", *ON_HOST, "-o", "u.npy")
    assert Path("u.npy").read_bytes() == Path("dx.npy").read_bytes()
    invoked("check", *given, *TORCH, "--y", dump(y.reshape(-1)[:-2], f"y{suffix}"), status=1)


@pytest.mark.parametrize("wrong", ["4.5", "260", "nan"])
def test_a_result_that_the_type_of_x_cannot_hold_is_not_squeezed_into_it(x, wrong):
    Path("x.txt").write_text("int8_t x[1][1][2][2] = {1, 2, 3, 4};")
    Path("y.txt").write_text(wrong)
    invoked("check", "x.txt", *TORCH, "--y", "y.txt", status=1)


def test_what_a_flat_file_lacks_is_named(x):
    x.tofile("x.bin")
    typed = ("forward", "x.bin", "--read-as", "float32")
    assert "add --read-as" in refusal("forward", "x.bin")
    assert "--input-shape" in refusal(*typed, "--dims", 2)
    assert "holds 288 values" in refusal(*typed, "--input-shape", "6,8")
    assert "already has the shape" in refusal("forward", "x.npy", "--input-shape", "2,6,8,3")
    assert "ragged" in refusal("forward", dump(x, "x.txt"))
    assert "holds 288 values, where 2x3x3x4 needs 72" in refusal("check", "x.npy", "--y", "x.txt")
    np.arange(72, dtype=np.int32).tofile("i.bin")
    assert "int32 indices" in refusal("check", "x.npy", "--indices", "i.bin")
    Path("x.bin").write_bytes(bytes(7))
    assert "no whole number of float32" in refusal(*typed)


def test_a_large_dump_is_mapped(x):
    np.arange(2**22 + 1, dtype=np.int32).tofile("large.bin")
    stored = open_tensor("large.bin", Assumed(np.dtype(np.int32)))
    assert stored.release and stored.array[-1] == 2**22


@pytest.mark.parametrize("suffix", [".bin", ".txt", ".json", ".pb", ".safetensors"])
def test_a_npy_file_is_read_under_any_name(x, suffix):
    Path(f"x{suffix}").write_bytes(npy(x))
    np.testing.assert_array_equal(pooled(f"x{suffix}"), blocks_of_two(x).max(-1))


@pytest.mark.parametrize("dtype", ["int8", "float16"])
def test_read_as_names_the_type_that_cnpy_did_not_know(x, dtype):
    x = x.astype(dtype)
    y = blocks_of_two(x).max(-1)
    for name, array in {"x.npy": x, "theirs.npy": y}.items():
        Path(name).write_bytes(claiming(array.shape, f"<?{x.itemsize}", array.tobytes()))
    assert f"'<?{x.itemsize}'" in refusal("forward", "x.npy")
    np.testing.assert_array_equal(pooled("x.npy", "--read-as", dtype, "--expect", "theirs.npy"), y)


def test_safetensors(x):
    save_file = pytest.importorskip("safetensors.numpy").save_file
    save_file({"input:0": x, "narrow": x.astype(dtypes.named("bfloat16"))}, "two.safetensors")
    save_file({"y": blocks_of_two(x).max(-1)}, "one.safetensors")
    for name in ("input:0", "narrow"):
        invoked("check", f"two.safetensors:{name}", *TORCH, "--y", "one.safetensors", "--output-dtype", "float32")
    assert "input:0, narrow" in refusal("forward", "two.safetensors")
    assert "input:0, narrow" in refusal("forward", "two.safetensors:other")
    data = Path("one.safetensors").read_bytes()
    Path("cut.safetensors").write_bytes(data[:-1])
    Path("misnamed").write_bytes(data)
    assert "damaged" in refusal("forward", "cut.safetensors")
    assert "is a safetensors file" in refusal("forward", "misnamed")


def test_onnx_tensors(x):
    onnx = pytest.importorskip("onnx")
    data = onnx.numpy_helper.from_array(x).SerializeToString()
    Path("x.pb").write_bytes(data)
    np.testing.assert_array_equal(pooled("x.pb"), blocks_of_two(x).max(-1))
    model = onnx.helper.make_model(onnx.helper.make_graph([], "empty", [], [])).SerializeToString()
    for content in (data[:-1], model):
        Path("bad.pb").write_bytes(content)
        assert "no whole ONNX TensorProto" in refusal("forward", "bad.pb")
    Path("model.onnx").write_bytes(model)
    assert "is an ONNX model" in refusal("forward", "model.onnx")


@pytest.mark.parametrize(("path", "package"), [("x.pb", "onnx"), ("x.safetensors", "safetensors")])
def test_a_missing_extra_is_named(x, monkeypatch, path, package):
    monkeypatch.setitem(sys.modules, package, None)
    Path(path).write_bytes(bytes(16))
    assert f"pip install {package}" in refusal("forward", path)
