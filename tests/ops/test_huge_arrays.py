"""Offsets past 2**31. Zeros take no memory until they are touched, on the CPU and on the simulated GPU."""

import os
from contextlib import nullcontext

import numpy as np
import pytest

import cupool

import calls
import layouts
import simulated_gpu

pytestmark = pytest.mark.parametrize("name", calls.ALL)


@pytest.mark.parametrize("axis", range(4))
def test_a_small_view_whose_strides_span_that_much(backend, name, axis):
    def put(values):
        if values.dtype == np.int64 or values.shape[axis] == 1:  # indices that far apart would take 16 GB
            return backend.put(values)
        parts = np.moveaxis(values, axis, 0)
        stride = 2**31 // (len(parts) - 1) + 1
        memory = backend.xp.zeros(stride * (len(parts) - 1) + parts[0].size, values.dtype)
        for number, part in enumerate(parts):
            memory[number * stride :][: part.size] = backend.put(part.ravel().copy())
        view = backend.xp.lib.stride_tricks.as_strided(
            memory, parts.shape, (stride * values.itemsize, *parts[0].copy().strides)
        )
        return backend.xp.moveaxis(view, 0, axis)

    def get(array):
        parts = backend.xp.moveaxis(array, axis, 0)
        return np.stack([backend.get(part) for part in parts], axis)

    calls.assert_as_for_copies(name, calls.input_for(name, (3, 3, 5, 6), "float16"), put, get)


def zeros_ending_in(backend, last, count, layout):
    """`count` samples, all zero but the last."""
    order = layouts.last_order(4) if layout is layouts.channels_last else (0, 1, 2, 3)
    stored = backend.xp.zeros((count, *last.transpose(order).shape[1:]), last.dtype)
    stored[-1:] = backend.put(np.ascontiguousarray(last.transpose(order)))
    return stored.transpose(np.argsort(order).tolist())


def assert_alike(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=2e-3, atol=2e-3)  # two roundings to float16


@pytest.mark.slow
@pytest.mark.parametrize("layout", layouts.DENSE)
def test_more_elements_than_that(backend, name, layout):
    """The larger of the input and the result has that many."""
    is_simulated = backend.name == "cuda" and simulated_gpu.is_active()
    if not is_simulated and not os.environ.get("CUPOOL_TEST_HUGE"):
        pytest.skip("takes up to 20 GB of memory: set CUPOOL_TEST_HUGE")

    def huge(sample):
        return None if sample is None else zeros_ending_in(backend, sample, count, layout)

    call = calls.ALL[name]
    last = layout(calls.input_for(name, (1, 3, 256, 512) if name in calls.OF_IMAGES else (1, 8, 16, 16), "float16"))
    small = backend.put(last)
    indices = backend.get(call(small, return_indices=True)[1]) if name == "max" else None
    if name == "unpool":
        indices = np.random.default_rng(0).integers(4 * last[0, 0].size, size=last.shape)
    options = {"indices": backend.put(indices)} if name == "unpool" else {}
    y = backend.get(call(small, **options))
    count = 2**31 // max(last.size, y.size) + 5
    has_backward = name in calls.WITH_GRADIENTS
    grad_x = has_backward and backend.get(cupool.vjp(call, small, **options)[1](backend.put(y)))

    x, indices = huge(last), huge(indices)
    if name in calls.WITH_GRADIENTS:
        call = cupool.plan(call, x, **dict.fromkeys(options, indices))
    with (
        simulated_gpu.only_blocks(lambda blocks: range(max(blocks - 300, 0), blocks)) if is_simulated else nullcontext()
    ):
        assert_alike(backend.get(call(x)[-1:]), y)
        if has_backward:
            assert_alike(backend.get(call.backward(huge(y), indices=indices, x=x)[-1:]), grad_x)
