"""Offsets past 2**31. Zeros take no memory until they are touched, on the CPU and on the simulated GPU."""

import os
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest

import cupool

import layouts
import simulated_gpu
from reference import random_values

CALLS = {
    "average": partial(cupool.avg_pool2d, kernel_size=3, stride=2, padding=1),
    "global": cupool.global_avg_pool,
    "nearest": partial(cupool.interpolate, size=(16, 17)),
    "antialias": partial(cupool.interpolate, size=(17, 9), mode="bicubic", antialias=True),
    "max": partial(cupool.max_pool2d, kernel_size=3, stride=2, padding=1),
    "global max": cupool.global_max_pool,
}
pytestmark = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def assert_alike(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3)  # two roundings to float16


@pytest.mark.parametrize("axis", range(4))
def test_a_small_view_whose_strides_span_that_much(backend, call, axis):
    x = random_values(np.random.default_rng(0), (3, 3, 5, 6), "float16")
    memory = backend.xp.zeros((x.shape[axis], 2**31 // (x.shape[axis] - 1) + x.size), np.float16)
    parts = np.moveaxis(x, axis, 0)
    for row, part in zip(memory, parts, strict=True):
        row[: part.size] = backend.put(part.ravel().copy())
    view = backend.xp.moveaxis(memory[:, : parts[0].size].reshape(parts.shape), 0, axis)
    assert view.strides[axis] * (x.shape[axis] - 1) > 2**31 * x.itemsize

    y, pullback = cupool.vjp(call, backend.put(x))
    far, far_pullback = cupool.vjp(call, view)
    assert_alike(backend.get(far), backend.get(y))
    assert_alike(backend.get(far_pullback(y)), backend.get(pullback(y)))


def zeros_ending_in(backend, last, count, layout):
    """`count` samples, all zero but the last."""
    order = layouts.last_order(4) if layout is layouts.channels_last else (0, 1, 2, 3)
    stored = backend.xp.zeros((count, *last.transpose(order).shape[1:]), last.dtype)
    stored[-1:] = backend.put(np.ascontiguousarray(last.transpose(order)))
    return stored.transpose(np.argsort(order).tolist())


@pytest.mark.slow
@pytest.mark.parametrize("layout", layouts.DENSE)
def test_more_elements_than_that(backend, call, layout):
    is_simulated = backend.name == "cuda" and simulated_gpu.is_active()
    if not is_simulated and not os.environ.get("CUPOOL_TEST_HUGE"):
        pytest.skip("takes 10 GB of memory: set CUPOOL_TEST_HUGE")
    last = layout(random_values(np.random.default_rng(0), (1, 8, 16, 16), "float16"))
    count = 2**31 // last.size + 5
    small = backend.put(last)
    options = {"return_indices": True} if call is CALLS["max"] else {}
    expected, pullback = cupool.vjp(call, small, **options)
    y, indices = map(backend.get, expected) if options else (backend.get(expected), None)
    expected_gradient = backend.get(pullback(backend.put(y)))

    x = zeros_ending_in(backend, last, count, layout)
    with (
        simulated_gpu.only_blocks(lambda blocks: range(max(blocks - 40, 0), blocks)) if is_simulated else nullcontext()
    ):
        assert_alike(backend.get(call(x)[-1:]), y)
        if call is not CALLS["global max"]:  # its plan has no indices to give
            indices = None if indices is None else zeros_ending_in(backend, indices, count, layout)
            grad_x = cupool.plan(call, x).backward(zeros_ending_in(backend, y, count, layout), indices=indices)
            assert_alike(backend.get(grad_x[-1:]), expected_gradient)
