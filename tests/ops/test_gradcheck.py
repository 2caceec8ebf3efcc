"""gradcheck passes right gradients, fails wrong ones, and points at the fault."""

import numpy as np
import pytest
import torch

import cupool

import layouts
from reference import FLOATS, random_values

SMALL, LARGE = (1, 2, 5, 6), (2, 3, 40, 50)


def values(shape, dtype="float32"):
    return random_values(np.random.default_rng(0), shape, dtype)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("shape", [SMALL, LARGE])
def test_a_right_gradient_passes(backend, shape, dtype):
    x = backend.put(layouts.channels_last(values(shape, dtype)))
    report = cupool.gradcheck(cupool.interpolate, x, (7, 4), mode="bicubic", antialias=True)
    assert report and report.ok and 0 <= report.max_error <= report.tolerance < 0.02
    assert len(report.worst_index) == 4


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_the_tiny_gradient_of_a_long_mean_passes(dtype):
    assert cupool.gradcheck(cupool.global_avg_pool, values((1, 2, 100_000), dtype) + 100)


@pytest.mark.parametrize(("shape", "at"), [(SMALL, (0, 1, 3, 2)), (LARGE, (1, 0, 17, 33))])
@pytest.mark.parametrize("factor", [1.01, 0, np.nan])
def test_one_wrong_element_fails_and_is_found(backend, shape, at, factor):
    x = backend.put(values(shape))
    right = cupool.vjp(cupool.avg_pool2d, x, 3, 2, 1)[1]

    def wrong(grad_y):
        grad_x = backend.get(right(grad_y))
        grad_x[at] *= factor
        return backend.put(grad_x)

    report = cupool.gradcheck(cupool.avg_pool2d, x, 3, 2, 1, pullback=wrong)
    assert not report and report.max_error > report.tolerance
    assert report.worst_index == at and str(at) in str(report)


@pytest.mark.parametrize("shape", [SMALL, LARGE])
def test_the_pullback_of_another_convention_fails(shape):
    x = values(shape)
    other = cupool.vjp(cupool.avg_pool2d, x, 3, 2, 1, count_include_pad=False)[1]
    assert not cupool.gradcheck(cupool.avg_pool2d, x, 3, 2, 1, pullback=other)
    assert cupool.gradcheck(cupool.avg_pool2d, x, 3, 2, 1, pullback=other, tolerance=1)


@pytest.mark.parametrize("shape", [SMALL, LARGE])
def test_any_function_with_its_pullback(shape):
    x = values(shape, "float64")
    assert cupool.gradcheck(np.sin, x, pullback=lambda grad_y: grad_y * np.cos(x))
    assert not cupool.gradcheck(np.sin, x, pullback=lambda grad_y: grad_y * np.cos(x * 1.001))
    assert cupool.gradcheck(lambda a: (a**2).sum(), x, pullback=lambda grad_y: 2 * x * grad_y)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_tensors(dtype):
    assert cupool.gradcheck(cupool.adaptive_avg_pool2d, torch.tensor(values(SMALL), dtype=dtype, requires_grad=True), 4)


def test_the_seed_fixes_the_report():
    reports = [cupool.gradcheck(cupool.avg_pool2d, values(LARGE), 3, seed=seed) for seed in (1, 1, 2)]
    assert reports[0] == reports[1] != reports[2]


def test_what_cannot_be_checked_is_refused():
    x = values(SMALL)
    with pytest.raises(TypeError, match="x has dtype uint8"):
        cupool.gradcheck(cupool.avg_pool2d, values(SMALL, "uint8"), 2)
    with pytest.raises(ValueError, match="has an inf or a NaN"):
        cupool.gradcheck(cupool.avg_pool2d, x * np.inf, 2)
    with pytest.raises(TypeError, match="not one of cupool's ops, so it needs a pullback"):
        cupool.gradcheck(np.sin, x)
    for name, value in [("tolerance", "tight"), ("tolerance", -1), ("seed", -1), ("pullback", 3), ("out", x)]:
        with pytest.raises((TypeError, ValueError), match=f"^gradcheck: {name} "):
            cupool.gradcheck(cupool.avg_pool2d, x, 2, **{name: value})
    with pytest.raises(ValueError, match="pullback gave shape"):
        cupool.gradcheck(cupool.avg_pool2d, x, 2, pullback=lambda grad_y: grad_y)
