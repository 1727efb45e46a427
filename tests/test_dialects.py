import numpy as np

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
    assert "--rule ties=first|last|all|split" in command.poolcli("dialects").out
    report = command.poolcli("dialects", "--json").json
    assert report["dialects"]["jittor"]["divisor"] == "kernel; unpadded ceil: real"
    assert "padding of at most half the kernel" in report["strict"]["torch"]
