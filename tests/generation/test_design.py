import collections
import itertools

import numpy as np
import pytest

import poolcli
from poolcli import PoolError
from poolcli.dialects import DIALECTS
from poolcli.generation.design import Design
from poolcli.generation.factors import Setting, Size
from poolcli.generation.fields import plainest
from poolcli.generation.mutation import Mutations, Mutator, Paths
from poolcli.generation.sampler import Sampler
from poolcli.generation.space import CaseSpace
from tests.support.command import invoked


def test_the_tuned_windows_meet_every_border_and_are_pushed_far_out():
    seen = collections.defaultdict(set)
    for case in poolcli.cases(dialect="torch", dims=2, kind="max", backward=True, count=900):
        batch, channels, height, width = case.x.shape
        traits = {("odd", height % 2, width % 2), ("ceil", case.ceil_mode), ("NaN", bool(np.isnan(case.x).any()))}
        traits |= {("tail", channels > 8 and channels % 8 > 0), ("long", max(batch, channels, height, width) > 300)}
        seen[case.kernel, case.stride] |= traits
        finite = case.dy[np.isfinite(case.dy)]
        assert finite.size < 9 or (finite != finite.astype(np.float16)).any()
    wanted = {("odd", *parities) for parities in itertools.product((0, 1), repeat=2)}
    wanted |= set(itertools.product(("ceil", "NaN", "tail", "long"), (False, True)))
    for kernel, stride in ((2, 2), (3, 2), (3, 1)):
        assert seen[(kernel, kernel), (stride, stride)] == wanted


def test_one_row_meets_one_row_windows_under_same():
    cases = poolcli.cases(dialect="tflite", kind="max", count=900)
    overhanging = [case for case in cases if case.x.shape[1] == 1 and case.padding == ((0, 0), (0, 1))]
    assert {((1, 2), (1, 2))} <= {(case.kernel, case.stride) for case in overhanging}


def test_pins_hold():
    shape = [(1, 4), 64, None, (8, 20)]
    cases = poolcli.cases(dialect="torch", kind=["max", "avg"], windows=["global", "adaptive"], shape=shape, count=40)
    assert {(case.kind, case.op.global_pool, case.op.kernel) for case in cases} == {
        *itertools.product(("max", "avg"), (True, False), [None])
    }
    assert all(case.x.shape[0] <= 4 and case.x.shape[1] == 64 and 8 <= case.x.shape[3] <= 20 for case in cases)


def test_integer_cases_aim_at_rounding_and_vary_only_what_the_dialect_has():
    cases = poolcli.cases(dialect="tflite", dtype="int8", kind="avg", count=300)
    means, sums = (np.concatenate([in_floats(kind, case) for case in cases]) for kind in ("avg", "sum"))
    assert min(np.mean(means[means * sign > 0] % 1 == 0.5) for sign in (1, -1)) > 0.02
    assert any(case.zero_point % 2 for case in cases) and any(case.clamp for case in cases)
    assert np.abs(sums).max() > 2**15
    assert all((case.output_scale, case.output_zero_point) == (case.scale, case.zero_point) for case in cases)
    assert any(
        case.output_scale < case.scale for case in poolcli.cases(dialect="onnx", dtype="uint8", kind="avg", count=60)
    )


def in_floats(kind, case):
    op = poolcli.Pool(kind, case.kernel, case.stride, case.padding, dialect="tensorflow")
    return poolcli.forward(case.x / 1, op, device="numpy").ravel()


@pytest.mark.parametrize(
    ("dialect", "dtype"),
    [*((name, "float32") for name in DIALECTS), *((name, "int8") for name in ("tflite", "tosa", "onnx", "torch"))],
)
def test_packs_are_valid_for_their_dialect_and_pass_on_the_device(x, monkeypatch, dialect, dtype):
    monkeypatch.setenv("POOLCLI_KERNELS", "general")
    backward = ["--backward"] * (dtype == "float32" and dialect not in ("tflite", "tosa", "openvino", "ncnn"))
    invoked("cases", "--dialect", dialect, "--dtype", dtype, *backward, "--count", 8, "-o", "pack")
    assert invoked("golden", "pack", "--strict", "--json").json["passed"] == 8


def test_a_huge_pin_is_refused():
    for kernel, padding in ((40_000, 0), (4000, 1_000_000)):
        with pytest.raises(PoolError, match="no case fits"):
            poolcli.cases(kernel=kernel, padding=padding, dims=2, count=1, strict=False)


def test_a_window_that_copies_is_also_tried_with_a_divisor_and_with_a_kernel_in_depth():
    space = CaseSpace.of(is_broad=True, dialect="torch")
    mutator = Mutator(Design(space, rng := Sampler(0)), rng)
    copy = plainest(Setting("avg", 2, "float32", "channels-first", "sliding", False)).changed(input=(4, 4))
    stepped = filter(None, (change(copy) for change in 9 * mutator.steps()))
    steps = {(each.kernel, each.get(Size("padding", -each.dims)), bool(each.divisor)) for each in stepped}
    assert steps >= {((1, 1), 0, True), ((3, 1), 1, False), ((3, 1, 1), 1, False)}


def test_a_change_meets_each_routine_before_a_second_tail_of_one():
    paths, case = Paths(), plainest(Setting("max", 1, "float32", "channels-first", "sliding", False))
    for number, signs in enumerate(["abcd", "abcde", "abcdf", "axyz", "a"]):
        paths.add(case.changed(seed=number), signs)
    mutations = Mutations([lambda factors: factors], paths)
    assert [mutations.next(lambda factors: factors).seed for _ in range(3)] == [1, 3, 2]


@pytest.mark.parametrize("seed", range(3))
def test_the_first_200_cases_have_each_point_on_which_dialects_differ(seed):
    found = collections.defaultdict(set)

    def recording(x, case):
        last, counts_padding = case.plan.axes[-1], case.count_include_pad
        room = last.size + last.lo + last.hi - last.span
        found[case.kind] |= {
            "dropped window" * (case.ceil_mode and -(-room // last.stride) + 1 > last.out),
            "counted overhang" * (last.overhangs and counts_padding),
            "padding" * (last.lo > 0),
            "NaN" * bool(np.isnan(x).any()),
            "negative" * bool((x < 0).all(axis=-1).any()),
        }
        return case.expected.y

    poolcli.fuzz(recording, dialect="torch", dtype="float32", count=200, seed=seed)
    assert found["max"] >= {"dropped window", "padding", "NaN", "negative"}
    assert found["avg"] >= {"dropped window", "padding", "counted overhang"}


def test_rare_geometries_are_in_every_design():
    cases = poolcli.cases(dialect="torch", kind="max", dims=1, windows="sliding,adaptive", count=60)
    sliding = [(case.plan.axes[0], case.ceil_mode) for case in cases if case.op.kernel]
    assert any(ceil and axis.span > axis.size + axis.lo + axis.hi for axis, ceil in sliding)
    pairs = [(case.x.shape[-1], case.output_shape[-1]) for case in cases if case.op.output_size]
    for real in (np.float32, np.float64):
        assert any(
            int(real(i) * (real(size) / real(out))) != i * size // out for size, out in pairs for i in range(out)
        )
