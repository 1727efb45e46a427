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
