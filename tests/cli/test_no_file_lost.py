"""No output destroys an input, or a file that poolcli did not write."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from poolcli import PoolError
from tests.support.command import invoked

ON_HOST = "-k 2 -s 2 --device numpy"


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        f"forward data.npz:x {ON_HOST} -o data.npz",
        f"forward x.npy {ON_HOST} -o data.npz",
        f"forward x.npy {ON_HOST} -o archive.npy",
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
    for name, text in {"x.txt": "1 2 3 4", "settings.json": '{"a": 1}', "pom.xml": "<project/>"}.items():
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
