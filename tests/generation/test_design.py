import collections
import itertools

import numpy as np
import pytest

import poolcli
from poolcli import PoolError
from poolcli.dialects import DIALECTS
from tests.support.command import invoked


def test_a_default_run_crosses_the_tuned_windows_with_the_sizes_and_the_data():
    cases, seen = poolcli.cases(dialect="torch", dims=2, backward=True), collections.defaultdict(set)
    for case in cases:
        batch, channels, _, width = case.x.shape
        traits = {case.pattern, ("ceil", case.ceil_mode), ("tail", channels % 8 > 0, channels >= 8, channels > 120)}
        traits |= {("wide and odd", case.output_shape[3] > 16, width % 2), ("batch", batch >= 4)}
        seen[case.kind, case.kernel, case.stride] |= traits | {("long", min(case.output_shape[2:]) > 64)}
    for kind, window in itertools.product(("max", "avg"), ((2, 2), (3, 2), (3, 1))):
        everything = set().union(*(traits for key, traits in seen.items() if key[0] == kind))
        assert seen[kind, (window[0],) * 2, (window[1],) * 2] == everything
    assert {case.kind for case in cases if np.prod(case.kernel) > 256 and case.x[0, 0].size > 2**16} >= {"max", "avg"}
    assert all((case.dy != case.dy.astype(np.float16)).any() for case in cases if case.dy.size > 3)


def test_pins_hold():
    shape = [(1, 4), 64, None, (8, 20)]
    cases = poolcli.cases(dialect="torch", kind=["max", "avg"], windows=["global", "adaptive"], shape=shape, count=40)
    assert {(case.kind, case.op.global_pool, case.op.kernel) for case in cases} == {
        *itertools.product(("max", "avg"), (True, False), [None])
    }
    assert all(case.x.shape[0] <= 4 and case.x.shape[1] == 64 and 8 <= case.x.shape[3] <= 20 for case in cases)


def test_integer_cases_aim_at_rounding_and_vary_only_what_the_dialect_has():
    cases = poolcli.cases(dialect="tflite", dtype="int8", kind="avg", count=120)
    means = np.concatenate([poolcli.forward(case.x / 1, float_twin(case), device="numpy").ravel() for case in cases])
    assert min(np.mean(means[means * sign > 0] % 1 == 0.5) for sign in (1, -1)) > 0.02
    assert any(case.zero_point % 2 for case in cases) and any(case.clamp for case in cases)
    assert any(np.abs(case.x.astype(int)).min() * np.prod(case.kernel) > 2**15 for case in cases)
    assert all((case.output_scale, case.output_zero_point) == (case.scale, case.zero_point) for case in cases)
    assert any(case.output_scale < case.scale for case in poolcli.cases(dialect="onnx", dtype="uint8", count=30))


def float_twin(case):
    return poolcli.Pool("avg", case.kernel, case.stride, case.padding, dialect="tensorflow")


@pytest.mark.parametrize(
    ("dialect", "dtype"),
    [*((name, "float32") for name in DIALECTS), *((name, "int8") for name in ("tflite", "tosa", "onnx", "torch"))],
)
def test_packs_are_valid_for_their_dialect_and_pass_on_the_device(x, monkeypatch, dialect, dtype):
    monkeypatch.setenv("POOLCLI_KERNELS", "general")
    backward = ["--backward"] * (dtype == "float32" and dialect not in ("tflite", "tosa", "openvino", "ncnn"))
    invoked("cases", "--dialect", dialect, "--dtype", dtype, *backward, "--count", 15, "-o", "pack")
    assert invoked("golden", "pack", "--strict", "--json").json["passed"] == 15


def test_a_huge_pin_is_refused():
    for padding in (3000, 1_000_000):
        with pytest.raises(PoolError, match="no case fits"):
            poolcli.cases(kernel=4000, padding=padding, dims=2, count=1, strict=False)
