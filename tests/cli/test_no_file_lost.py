"""No output destroys an input, or a file that poolcli did not write."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import poolcli
from poolcli import PoolError
from tests.support.command import ROOT, invoked

ON_HOST = "-k 2 -s 2 --device numpy"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        f"forward data.npz:x {ON_HOST} -o data.npz",
        f"forward x.npy {ON_HOST} -o data.npz",
        f"forward x.npy {ON_HOST} -o archive.npy",
        f"forward x.npy {ON_HOST} -o notes.npy",
        f"forward x.npy {ON_HOST} -o y.npy --indices notes.npy",
        f"forward x.txt {ON_HOST} -o x.txt",
        f"forward x.npy {ON_HOST} -o mine.py",
        f"forward x.npy {ON_HOST} --indices x.npy",
        f"forward x.npy {ON_HOST} --indices link.npy -o y.npy",
        f"forward x.npy {ON_HOST} --record settings.json",
        f"backward x.npy dy.npy {ON_HOST} -o dy.npy",
        "fuzz --python mine.py:pool --junit mine.py",
        "fuzz --python mine.py:pool --keep mine.py",
        "golden --python mine.py:pool --junit mine.py",
        "golden --junit pom.xml",
        "cases --format c -o mine.py",
        "translate 1,1,4,4 -k 2 --to torch --emit mine.py",
    ],
)
def test_a_destroying_output_is_refused_before_any_work(x, command):
    np.savez("data.npz", x=x, other=x)
    shutil.copy("data.npz", "archive.npy")
    np.save("dy.npy", x[:, :, :3, :4])
    Path("link.npy").symlink_to("x.npy")
    for name, text in {
        "x.txt": "1 2 3 4",
        "settings.json": '{"a": 1}',
        "pom.xml": "<project/>",
        "notes.npy": "Hi",
    }.items():
        Path(name).write_text(text)
    Path("mine.py").write_text("import poolcli\n\nopen('started', 'w')\n")
    before = contents()
    with pytest.raises(PoolError, match="would overwrite"):
        invoked(*command.split())
    assert contents() == before


def test_a_npy_file_may_be_pooled_onto_itself_and_outputs_may_be_written_again(x):
    np.save("total.npy", np.ones_like(x))
    invoked(*f"backward x.npy --loss sum {ON_HOST} --accumulate total.npy -o total.npy".split())
    assert np.load("total.npy").sum() == x.size * 1.25
    for shape in ((2, 3, 3, 4), (2, 3, 1, 2)):
        invoked(*f"forward x.npy {ON_HOST} -o x.npy --indices i.bin --record kept.jsonl".split())
        invoked("golden", "kept.jsonl", "--device", "numpy", "--junit", "report.xml")
        assert np.load("x.npy").shape == shape


def test_a_pack_with_a_programs_results_is_not_written_over(x):
    invoked("cases", "--count", 2, "-o", "pack")
    np.save("pack/case-0001/y.npy", x)
    before = contents()
    with pytest.raises(PoolError, match=r"would destroy pack/case-0001/y\.npy"):
        invoked("cases", "--count", 2, "--seed", 1, "-o", "pack")
    assert contents() == before


def fail_into(folder):
    pins = {"kind": "max", "dims": 2, "dtype": "float32", "layout": "nchw", "shrink_time": 0}
    assert not poolcli.fuzz(lambda x, case: case.expected.y + 1, output=folder, fail_fast=True, **pins)


def test_a_failing_run_removes_only_the_files_that_it_wrote(x):
    fail_into("out")
    shutil.copytree("out/failure", "out/failure-2")
    mine = ["failure_fixed.onnx", "failure.tflite", "calls/mine.npy", "dx.npy", "y.npy", "expected/y.npy"]
    mine = [Path("out", folder, name) for folder in ("failure", "failure-2") for name in mine]
    for path in mine:
        path.parent.mkdir(exist_ok=True)
        path.write_text(str(path))
    for _ in range(2):
        fail_into("out")
    moved = {Path("out/failure", name): Path("out/failure", f"{name}.1") for name in ("y.npy", "expected/y.npy")}
    assert all(moved.get(path, path).read_text() == str(path) for path in mine)
    assert {path for path in contents() if "failure-2" in path.parts} == set(mine[6:])
    assert not Path("out/failure/y.npy.2").exists()
    invoked("check", "out/failure", status=1)


def test_a_released_folder_is_replaced_without_its_users_files(x):
    shutil.copytree(ROOT / "tests/released/pack", "pack")
    shutil.copytree("pack/case-0000", "out/failure")
    Path("out/failure/failure_fixed.onnx").write_text("mine")
    fail_into("out")
    invoked("cases", "--count", 2, "-o", "pack")
    names = {path.name for path in contents()}
    assert names - {"indices.npy"} == {"case.json", "x.npy", "y.npy", "failure_fixed.onnx"}


def test_a_case_that_someone_else_wrote_is_not_replaced(x):
    Path("out/failure").mkdir(parents=True)
    Path("out/failure/case.json").write_text('{"id": "mine", "source": "on paper", "dialect": "torch"}')
    with pytest.raises(PoolError, match="did not write out/failure"):
        fail_into("out")
