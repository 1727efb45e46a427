import re
from pathlib import Path

import numpy as np
import pytest

import poolcli
from poolcli import Pool
from poolcli.core.rules import Rules
from poolcli.dialects import DIALECTS
from poolcli.dialects.conditions import IN_2D
from poolcli.dialects.dialect import Dialect, Except
from tests.support import command


def test_a_made_up_dialect_is_one_record_and_check_names_it(monkeypatch):
    record = Dialect("abacus", Rules(nan="propagate", start="zero"), (Except(IN_2D, {"ties": "last"}),))
    monkeypatch.setitem(DIALECTS, record.name, record)
    x = np.array([[[[5, 5], [1, 1]], [[-1, -2], [-3, -4]]]], np.float32)
    theirs = {"y": [[[[5.0]], [[0.0]]]], "indices": [[[[1]], [[-1]]]]}
    assert poolcli.check(x, Pool("max", 2, dialect="torch"), **theirs).dialects == ["abacus"]
    assert poolcli.check(x, Pool("max", 2, dialect="abacus"), **theirs)
    found = poolcli.translate(Pool("avg", 2, dialect="torch"), x.shape, "abacus")
    assert found.brief() == 'call: pool(kind="avg", kernel=(2, 2), stride=(2, 2), layout="channels-first")'


def test_the_dialect_of_the_docs_can_be_added_and_recorded(monkeypatch, tmp_path):
    page = (command.ROOT / "docs/dialects.md").read_text()
    module, recording = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    exec(module, names := {})
    monkeypatch.setitem(DIALECTS, "abacus", names["ABACUS"])
    found = poolcli.translate(Pool("max", 2, ceil_mode=True, dialect="torch"), (1, 1, 5, 5), "abacus")
    assert found.brief() == "call: max_pool(window=[2, 2], step=[2, 2], border=[0, 0], round_up=True)"

    def run_abacus(x, options):
        """TOSA's y follows the same rules."""
        return poolcli.forward(x, Pool(**{"layout": "nchw"} | options, dialect="tosa"), device="numpy")

    monkeypatch.chdir(tmp_path)
    Path("fixtures").mkdir()
    exec(recording.replace("count=200", "count=20"), {"run_abacus": run_abacus})
    command.invoked("golden", "fixtures/abacus.jsonl", "--device", "numpy")


@pytest.mark.parametrize("dialect", DIALECTS.values(), ids=DIALECTS)
def test_each_option_of_a_dialect_has_its_name(dialect):
    assert dialect.names.keys() == dialect.options | {"kind", "kernel", "stride", "padding"}


def test_the_dialects_command():
    assert "--rule ties=first|last|all|split|column" in command.poolcli("dialects").out
    report = command.poolcli("dialects", "--json").json
    assert report["dialects"]["jittor"]["divisor"] == "kernel; unpadded ceil: real"
    assert "padding of at most half the kernel" in report["strict"]["torch"]


def test_the_tables_fit_a_terminal_and_one_dialect_is_told_whole():
    assert max(map(len, command.invoked("dialects").out.splitlines())) <= 80
    out = command.invoked("dialects", "onnx").out
    assert "except one unpadded window: ratio" in out and "--kernel: kernel_shape" in out and "whole powers" in out


def test_an_adaptive_shape_names_no_kernel():
    resolved = command.invoked("shape", "10,10", "--output-size", "3,5", "--json").json["resolved"]
    assert (resolved["kernel"], resolved["stride"]) == ([None, 2], [None, 2])


@pytest.mark.parametrize(
    ("dialect", "options", "dtype", "shape"),
    [
        ("torch", {"padding": "same", "kernel": 3}, "float32", (1, 1, 4, 4)),
        ("torch", {}, "uint16", (1, 1, 4, 4)),
        ("torch", {"dims": 1}, "int32", (1, 1, 4)),
        ("torch", {"kind": "avg"}, "float16", (1, 1, 4, 4, 4)),
        ("onnx", {"kind": "lp", "power": 1.5}, "float32", (1, 1, 4, 4)),
        ("onnx", {"kernel": None, "global_pool": True}, "int8", (1, 1, 4, 4)),
        ("tensorflow", {"padding": "same-lower"}, "float32", (1, 4, 4, 1)),
        ("tosa", {"stride": 2}, "int8", (1, 5, 5, 1)),
        ("tosa", {"kind": "avg", "zero_point": 1}, "int16", (1, 4, 4, 1)),
        ("tflite", {"kind": "avg", "output_scale": 2}, "int8", (1, 4, 4, 1)),
        ("mlx", {"padding": "0:1"}, "float32", (1, 4, 4, 1)),
    ],
)
def test_strict_refuses_what_the_framework_does(dialect, options, dtype, shape):
    with pytest.raises(poolcli.PoolError, match=f"{dialect} accepts only"):
        poolcli.forward(np.ones(shape, dtype), Pool(**{"kernel": 2, **options}, dialect=dialect, strict=True))
