"""The kernels' arithmetic: the digits of sums and powers, 16-bit floats, and the rounding of integer averages."""

import numpy as np
import pytest

from poolcli import Pool
from poolcli.core.rules import CHOICES
from tests.opencl.sampling import GENERAL_ROUNDS, ROUNDS, chequered, slow
from tests.support.agreement import assert_agrees, run
from tests.support.randomness import pick, quantised, random_case, random_tensor

NARROW = ["int8", "uint8", "int16"]
FIRST, LAST = "channels-first", "channels-last"


@pytest.mark.parametrize("family", ["cpu", slow("gpu")])
def test_a_root_ignores_special_values_in_neighbouring_lanes(kernels, rng, family):
    x = rng.choice([0.0, 2.0, 3.0, 9.0, np.nan, np.inf], (4, 1, 64))
    assert_agrees(kernels(family), "forward", Pool("lp", [1], power=3, layout=LAST), x, rng)


@pytest.mark.parametrize("family", ["general", "auto", "cpu", slow("gpu")])
def test_a_sum_of_millions_keeps_its_digits(kernels, family):
    x = np.full((1, 2048, 2048), 0.1, np.float32)
    (y,) = run(kernels(family), "forward", Pool("avg", global_pool=True), x)
    np.testing.assert_allclose(y, np.float32(0.1), rtol=3e-7)


@pytest.mark.parametrize("family", ["general", "cpu", slow("gpu")])
def test_every_float16_is_read_exactly_and_sums_round_to_nearest_even(kernels, family):
    x = np.arange(2**16, dtype=np.uint16).view(np.float16).reshape(1, -1)
    (y,) = run(kernels(family), "forward", Pool("sum", [2], 1), x)
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(y, x[:, :-1] + x[:, 1:])


@pytest.mark.oclgrind
@pytest.mark.parametrize(
    ("scaling", "family", "dtypes"),
    [
        *((scaling, "general", ["int8", "uint8", "int32", "int64"]) for scaling in CHOICES["scaling"]),
        *((scaling, "auto", ["int8", "uint8"]) for scaling in CHOICES["scaling"]),
        *(slow(scaling, "auto", ["int16", "uint16", "int32", "uint32"]) for scaling in CHOICES["scaling"]),
        *(slow(scaling, "general", ["int16", "uint16", "uint32", "uint64"]) for scaling in CHOICES["scaling"]),
        *chequered([(scaling,) for scaling in CHOICES["scaling"]], [("cpu", NARROW), ("gpu", NARROW)]),
    ],
)
def test_integer_averages_agree_with_the_reference(kernels, rng, scaling, family, dtypes):
    for _ in range(GENERAL_ROUNDS // 2 if family in ("general", "auto") else max(ROUNDS // 2, 1)):
        (op, shape), dtype = random_case(rng, ["avg"]), pick(rng, dtypes)
        assert_agrees(
            kernels(family),
            "forward",
            quantised(rng, op, dtype, scaling=scaling),
            random_tensor(rng, shape, dtype),
            rng,
        )


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 5e-7), slow(np.float64, 1e-15)])
def test_powers_of_vectors_hold_at_every_scale(kernels, dtype, error):
    most = np.finfo(dtype).maxexp
    x = np.exp2(np.linspace(-most - 20, most - 1, 4096)).astype(dtype)[None]
    with np.errstate(all="ignore"):
        terms = (x.astype(np.longdouble) ** 1.25).astype(dtype)
        expected = terms.astype(np.longdouble) ** dtype(0.8)
    (y,) = run(kernels("cpu"), "forward", Pool("lp", [1], power=1.25), x)
    is_normal = (terms == 0) | (terms >= np.finfo(dtype).tiny)
    np.testing.assert_allclose(y[is_normal], expected[is_normal].astype(np.float64), rtol=error)


@pytest.mark.parametrize(
    ("dialect", "shape", "options", "kernel"),
    [
        ("tflite", (2, 57, 56, 70), {"kernel": 3, "stride": 2, "padding": "same"}, "cpu_channels_forward"),
        slow("tflite", (2, 57, 156, 3), {"kernel": 3, "stride": 2, "padding": "same"}, "cpu_rows_forward"),
        ("tosa", (2, 300, 300, 3), {"kernel": 300}, "cpu_runs_forward"),
        ("tflite", (2, 9, 40, 131), {"kernel": 3, "padding": "same", "layout": FIRST}, "cpu_rows_forward"),
        ("onnx", (2, 9, 40, 131), {"kernel": 3, "stride": 2, "scale": 0.3}, "cpu_rows_forward"),
        ("onnx", (2, 24, 24, 70), {"kernel": 23, "stride": 23, "scale": 0.3, "layout": LAST}, "cpu_channels_forward"),
        slow("torch", (2, 9, 90, 201), {"kernel": 2, "zero_point": 3}, "cpu_rows_forward"),
        slow("onnx", (2, 40, 61, 61), {"global_pool": True, "output_scale": 0.3}, "cpu_runs_forward"),
    ],
)
def test_large_integer_tensors_run_on_the_tuned_kernels(kernels, rng, dialect, shape, options, kernel):
    backend, x = kernels("cpu"), rng.integers(-128, 128, shape, np.int8)
    assert_agrees(backend, "forward", Pool("avg", dialect=dialect, **options), x, rng)
    assert backend.kernels_run[0] == kernel


@pytest.mark.parametrize(
    ("rounding", "zero_point", "kernel"),
    [("half-away", "after", 5), slow("half-up", "before", 3), slow("floor", "after", 4), ("toward-zero", "before", 2)],
)
def test_every_small_sum_of_bytes_is_divided_exactly(kernels, rng, rounding, zero_point, kernel):
    """Plane n has the sum n under its middle window, and shares of that under the clipped ones."""
    cells = kernel**2
    x = (np.arange(255 * cells + 1)[:, None] + np.arange(cells)) // cells
    rules = {"round": rounding, "zero-point": zero_point, "scaling": "exact", "divisor": "real"}
    op = Pool("avg", kernel, 1, kernel - 1, layout=LAST, rules=rules, zero_point=201, output_zero_point=130)
    assert_agrees(kernels("cpu"), "forward", op, x.T.reshape(kernel, kernel, -1).astype(np.uint8), rng)


@pytest.mark.parametrize("family", ["auto", "general"])
@pytest.mark.parametrize("shape", [(9, 3, 7, 11), (9, 1, 11, 7), (9, 13, 1, 3), (9, 3, 5, 1)])
def test_a_global_average_is_divided_axis_by_axis_if_the_rules_say_so(kernels, rng, family, shape):
    op = Pool("avg", global_pool=True, dims=3, rules={"scaling": "reciprocal-by-axis", "round": "half-even"})
    assert_agrees(kernels(family), "forward", op, rng.integers(0, 2**32, shape, np.uint32), rng)
