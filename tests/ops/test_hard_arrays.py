"""Sizes and places in memory that pooling and resizing are known to get wrong, for each kind of op."""

import threading
from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np
import pytest
import torch

import cupool

import calls
import layouts
from reference import random_values

every_call = pytest.mark.parametrize("name", calls.ALL)
#: Every row, and every image, is a whole number of 16-byte words: only an address can rule the wide accesses out.
ROUND = (2, 4, 16, 32)
LONG = {"batch": (70_000, 2, 2, 4), "channels": (1, 70_000, 2, 4), "height": (1, 2, 70_000, 4)}


@pytest.mark.parametrize("layout", layouts.DENSE)
@pytest.mark.parametrize(
    ("name", "axis"),
    [
        pytest.param(name, axis, marks=[pytest.mark.slow] if name in calls.OF_IMAGES and axis == "batch" else [])
        for name in calls.ALL
        for axis in LONG
        if name not in calls.OF_IMAGES or axis != "channels"
    ],
)
def test_more_than_a_grid_has_in_y_or_z(backend, name, axis, layout):
    shape = LONG[axis]
    calls.assert_as_for_copies(name, calls.input_for(name, shape), lambda x: backend.put(layout(x)), backend.get)


@pytest.mark.parametrize("layout", layouts.DENSE)
def test_many_channels_along_a_long_row(backend, layout):
    random = np.random.default_rng(0)
    x, grad_y = (random_values(random, (1, 256, 1, width), "float32") for width in (5000, 256))
    y, pullback = cupool.vjp(cupool.adaptive_avg_pool2d, backend.put(layout(x)), (1, 256))
    windows = [slice(i * 5000 // 256, -(-(i + 1) * 5000 // 256)) for i in range(256)]
    matrix = np.zeros((256, 5000))
    for row, window in zip(matrix, windows, strict=True):
        row[window] = 1 / len(row[window])
    np.testing.assert_allclose(backend.get(y), x @ matrix.T, atol=4e-6)
    np.testing.assert_allclose(backend.get(pullback(backend.put(layout(grad_y)))), grad_y @ matrix, atol=4e-7)
    maxima = backend.get(cupool.adaptive_max_pool2d(backend.put(layout(x)), (1, 256)))
    np.testing.assert_array_equal(maxima, np.stack([x[..., window].max(-1) for window in windows], -1))


@every_call
@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["contiguous", "channels_last"])
def test_an_array_one_element_into_its_buffer_after_an_aligned_one(backend, name, order):
    for place in (layouts.contiguous, layouts.misaligned):

        def put(values, place=place):
            return backend.put(place(values.transpose(order)).transpose(np.argsort(order)))

        calls.assert_as_for_copies(name, calls.input_for(name, ROUND, "float16"), put, backend.get)


def overlapping(values, random):
    """Read-only, with each row starting one element after the row before."""
    base = np.array(values, order="C")
    view = np.ndarray(base.shape, base.dtype, base, strides=(*base.strides[:2], base.itemsize, base.itemsize))
    view.flags.writeable = False
    return view


@every_call
@pytest.mark.parametrize(
    "layout", [layouts.reversed_, layouts.stepped, layouts.permuted, layouts.broadcast, overlapping]
)
def test_unusual_strides(backend, name, layout):
    random = np.random.default_rng(0)
    calls.assert_as_for_copies(
        name, calls.input_for(name, ROUND), lambda x: backend.put(layout(x, random)), backend.get
    )


@pytest.mark.parametrize("name", calls.WITH_GRADIENTS)
@pytest.mark.parametrize("backend", ["numpy", "native"], indirect=True)
def test_lazy_negation_after_a_plain_tensor_with_the_same_strides(backend, name):
    def plain(values):
        tensor = torch.tensor(values)
        return torch.complex(tensor, tensor).imag if tensor.is_floating_point() else tensor

    def negated(values):
        tensor = torch.tensor(values)
        return torch.complex(tensor, -tensor).conj().imag if tensor.is_floating_point() else tensor

    x = calls.input_for(name, ROUND)
    assert negated(x).is_neg() and negated(x).stride() == plain(x).stride()
    call = calls.ALL[name]
    options = {"indices": torch.zeros(ROUND, dtype=torch.int64)} if name == "unpool" else {}
    results = []
    for put in (plain, negated, negated):
        calls.assert_as_for_copies(name, x, put, lambda tensor: tensor.numpy(force=True))
        leaf = put(x).requires_grad_()
        y = call(leaf, **options)
        (grad_x,) = torch.autograd.grad(y, leaf, put(y.numpy(force=True)))
        results.append([y, grad_x, call(put(x), **options), cupool.plan(call, put(x), **options)(put(x))])
    torch.testing.assert_close(results[1:], [results[0]] * 2)


@every_call
def test_the_second_device_while_the_first_is_current(gpu, name):
    if cupy.cuda.runtime.getDeviceCount() < 2:
        pytest.skip("needs two devices")

    def put(values):
        with cupy.cuda.Device(1):
            return gpu.put(values)

    def get(array):
        assert (array.device.id, cupy.cuda.Device().id) == (1, 0)
        with array.device:
            return gpu.get(array)

    x = calls.input_for(name, ROUND)
    calls.assert_as_for_copies(name, x, gpu.put, gpu.get)
    calls.assert_as_for_copies(name, x, put, get)


@every_call
def test_eight_threads_on_a_cold_cache(backend, name, cold_cache):
    cupool._backends._cuda_backend.cache_clear()  # its kernels too
    x, barrier = calls.input_for(name, ROUND), threading.Barrier(8)
    chosen = cupool._backends.choice.backend

    def work(_):
        with cupool._backends.using(chosen):
            barrier.wait()
            return [backend.get(result) for result in calls.results(name, x, backend.put)]

    with ThreadPoolExecutor(8) as pool:
        for results in [*pool.map(work, range(8))]:
            for result, alone in zip(results, calls.results(name, x, backend.put), strict=True):
                np.testing.assert_array_equal(result, backend.get(alone))


@pytest.mark.parametrize("layout", layouts.DENSE)
@every_call
def test_new_sizes_need_only_a_handful_of_kernels(gpu, record, name, layout):
    with record() as log:
        for size in np.random.default_rng(0).integers(8, 60, (100, 2)).tolist():
            calls.results(name, calls.input_for(name, (1, 3, *size)), lambda x: gpu.put(layout(x)))
    assert len({launch.name for launch in log.launches}) <= 10  # forward and backward
