"""Arrays that lie on the device, and host arrays that are views of the other layout."""

import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

import poolcli
from poolcli import Pool, PoolError
from poolcli.opencl.device.health import DeviceReport, Survey
from poolcli.opencl.selection import choose
from tests.opencl.sampling import chequered
from tests.support.agreement import blocks_of_two, run

HALVE = Pool("max", 2, 2, dialect="torch")


@pytest.fixture(params=["poolcli's", "the caller's"])
def queue(request):
    ours = poolcli.queue()
    return ours if request.param == "poolcli's" else cl.CommandQueue(cl.Context([ours.device]))


def test_results_stay_on_the_device(queue, x, monkeypatch):
    cells = cl.array.to_device(queue, x) * 2
    with monkeypatch.context() as patch:
        patch.setattr("poolcli.opencl.arrays.DeviceMemory.download", None)
        patch.setattr(cl.array.Array, "get", None)
        y, indices = poolcli.forward(cells, HALVE, return_indices=True)
        gradients = [poolcli.backward(cells, y, HALVE, indices=each) for each in (indices, None)]
        ones = poolcli.backward(cells, None, HALVE, loss="sum")
    best = blocks_of_two(2 * x).max(-1)
    wins = 2 * x == best.repeat(2, 2).repeat(2, 3)
    assert y.queue == queue and np.array_equal(y.get(), best) and np.array_equal(ones.get(), wins)
    assert all(np.array_equal(dx.get(), 2 * x * wins) for dx in gradients)


def test_slices_outputs_and_extras(queue, x):
    cells, best = cl.array.to_device(queue, x), blocks_of_two(x).max(-1)
    out = cl.array.zeros(queue, best.shape, np.float32)
    poolcli.forward(cells[1], HALVE, out=out[1])
    assert np.array_equal(out.get(), [0 * best[0], best[1]])
    assert poolcli.forward(cells, HALVE, out=out) is out and np.array_equal(out.get(), best)
    assert poolcli.forward(cells, HALVE, dtype="int16").get().tobytes() == best.astype(np.int16).tobytes()
    spread = Pool("sum", 2, 2)
    assert np.array_equal(poolcli.backward(cells, np.ones(best.shape), spread, accumulate=cells).get(), x + 1)
    assert poolcli.backward(cells, np.ones(best.shape), spread, out=cells) is cells and (cells.get() == 1).all()
    assert poolcli.forward(cl.array.empty(queue, (0, 4, 4), np.float32), HALVE).shape == (0, 2, 2)


def test_bad_device_arrays_are_refused(x):
    queue = poolcli.queue()
    cells, elsewhere = (cl.array.to_device(q, x) for q in (queue, cl.CommandQueue(cl.Context([queue.device]))))
    for call, words in [
        (lambda: poolcli.forward(cells[:, :, ::2], HALVE), "C-contiguous"),
        (lambda: poolcli.forward(cells, HALVE, out=cells), "shape"),
        (lambda: poolcli.backward(cells, cells, HALVE), "dy has shape"),
        (lambda: poolcli.backward(cells, elsewhere, Pool("max", 1)), "another OpenCL context"),
        (lambda: poolcli.queue("numpy"), "no command queue"),
    ]:
        with pytest.raises(PoolError, match=words):
            call()


def test_host_data_goes_to_the_device_that_streams_it_fastest():
    cpu, gpu = (
        DeviceReport(n, kind, "", kind, 1, 1, True, None, 4e10 / (1 + 3 * n)) for n, kind in enumerate(("cpu", "gpu"))
    )
    survey = Survey((cpu, gpu))
    assert [choose("auto", survey), choose("gpu", survey), choose("auto", survey, for_host_data=False)] == [
        cpu,
        gpu,
        gpu,
    ]


def test_transfers_in_several_parts(kernels, rng):
    x = rng.standard_normal((11, 1000, 1002), np.float32)
    np.testing.assert_array_equal(run(kernels("gpu"), "forward", HALVE, x)[0], blocks_of_two(x).max(-1))


@pytest.mark.parametrize(
    ("index", "channels", "layout"),
    chequered(
        [(index, channels) for channels in (3, 37) for index in ("plane", "tensor", "sample")], [("nchw",), ("nhwc",)]
    ),
)
def test_a_view_of_the_other_layout_gives_what_a_copy_does(rng, layout, index, channels):
    stored = rng.standard_normal((2, 700 // channels, 214, channels), np.float32)
    view = np.moveaxis(stored, -1, 1) if layout == "nchw" else np.moveaxis(np.moveaxis(stored, -1, 1).copy(), 1, -1)
    op = Pool("max", 2, 2, layout=layout, rules={"index": index, "ties": "first"})
    y, indices = poolcli.forward(view, op, return_indices=True, device="numpy" if channels == 3 else None)
    assert y.flags.c_contiguous and poolcli.check(view.copy(), op, y=y, indices=indices)
    assert poolcli.check(view.copy(), op, dy=y, dx=poolcli.backward(view, y, op, device="numpy"))
    routed = poolcli.backward(view, y, op, indices=indices, device="numpy" if channels == 3 else None)
    np.testing.assert_array_equal(routed, poolcli.backward(view.copy(), y, op, device="numpy"))
