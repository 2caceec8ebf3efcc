"""Long sliding windows on CUDA: the right results, from work that does not grow with the window."""

import numpy as np
import pytest

import cupool

import max_checks
import simulated_gpu
from cases import Case
from layouts import channels_last, contiguous, reversed_
from max_checks import troubled_values
from reference import assert_within_tolerance, random_values
from seeding import seeded
from sum_checks import check

# The shape, the window, the stride, the padding and the layout.
WINDOWS = {
    "a signal": ((2, 2, 701), 100, 1, 37, contiguous),
    "a stride": ((1, 3, 900), 301, 3, 150, channels_last),
    "an image": ((1, 2, 150, 170), (70, 65), 1, 30, contiguous),
    "many channels": ((2, 40, 200), 64, 2, 0, channels_last),
    "one long axis of two": ((1, 2, 9, 300), (3, 90), (2, 1), (1, 0), reversed_),
}


def case_of(kind, name, **options):
    shape, window, stride, padding, layout = WINDOWS[name]
    options |= {"kernel_size": window, "stride": stride, "padding": padding, "ceil_mode": True}
    return Case(getattr(cupool, f"{kind}_pool{len(shape) - 2}d"), shape, options), layout


@pytest.mark.parametrize(("name", "dtype"), [*((name, "float32") for name in WINDOWS), ("a signal", "uint8")])
def test_sums(gpu, name, dtype):
    (case, layout), random = case_of("avg", name, count_include_pad=False), seeded(name, dtype)

    def values(shape):
        noise = random_values(random, shape, dtype)
        if dtype == "float32":
            noise.flat[random.integers(noise.size)] = np.nan
        return layout(noise)

    check(gpu, case, values(case.shape), values)


@pytest.mark.parametrize(
    ("name", "dtype"),
    [*((name, "float32") for name in WINDOWS), *(("a signal", dtype) for dtype in ("int8", "float16", "float64"))],
)
def test_maxima_their_indices_and_their_gradient(gpu, name, dtype):
    (case, layout), random = case_of("max", name), seeded(name, dtype)
    max_checks.check(gpu, case, layout(troubled_values(random, case.shape, dtype)), random, layout)


def gradient_of_long_max(gpu, grad_y, indices):
    """Of windows of 100 along the last axis."""
    x = gpu.put(np.zeros((*grad_y.shape[:-1], grad_y.shape[-1] + 99), grad_y.dtype))
    plan = cupool.plan(cupool.max_pool1d, x, 100, 1, return_indices=True)
    return gpu.get(plan.backward(gpu.put(grad_y), indices=gpu.put(indices)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_gradient_takes_any_indices_and_terms_of_any_size(gpu, dtype):
    random, largest_exponent = seeded(dtype), np.finfo(dtype).maxexp - 20
    indices = np.arange(500) + random.integers(0, 100, (2, 3, 500))
    # The terms of one element are of about one size, which differs by many powers of ten from its neighbours'.
    exponents = random.integers(-largest_exponent, largest_exponent, 599)[indices] + random.integers(-5, 5, 500)
    grad_y = np.ldexp(random.normal(size=indices.shape), exponents).astype(dtype)
    named = indices[..., None] == np.arange(599)
    expected, magnitudes = ((named * terms[..., None]).sum(-2, np.float64) for terms in (grad_y, np.abs(grad_y)))
    assert_within_tolerance(gradient_of_long_max(gpu, grad_y, indices), expected, magnitudes, grad_y.dtype)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_gradient_at_the_ends_of_the_range(gpu, dtype):
    largest, inf = np.finfo(dtype).max, np.inf
    terms = [[largest, largest, -largest], [largest, largest, 0], [inf, 1, inf], [-inf, 1, 1], [inf, -inf, 1]]
    terms += [[1, np.nan, 1], [2**40, 3, -(2**40)]]
    grad_y = np.zeros((1, len(terms), 200), dtype)
    grad_y[0, :, [0, 1, 45]] = np.transpose(terms)
    indices = np.maximum(np.arange(200), np.full(grad_y.shape, 50))
    expected = np.zeros((1, len(terms), 299), dtype)
    expected[0, :, 50] = largest, inf, inf, -inf, np.nan, np.nan, 3
    np.testing.assert_array_equal(gradient_of_long_max(gpu, grad_y, indices), expected)
    assert not gradient_of_long_max(gpu, grad_y, indices + 299).any()


def test_a_mean_of_the_lowest_float(gpu):
    lowest = np.finfo(np.float64).min
    np.testing.assert_allclose(gpu.get(cupool.avg_pool1d(gpu.put(np.full((1, 1, 400), lowest)), 99, 1)), lowest, 1e-10)


@pytest.mark.skipif(not simulated_gpu.is_active(), reason="needs the simulated GPU's counts")
@pytest.mark.parametrize(
    ("op", "shape", "windows"),
    [
        (cupool.avg_pool1d, (1, 1, 20_000), (101, 5001)),
        (cupool.max_pool1d, (1, 1, 20_000), (257, 5001)),  # The positions of both take two bytes.
        (cupool.avg_pool2d, (1, 1, 192, 192), (65, 191)),
        (cupool.max_pool2d, (1, 1, 192, 192), (33, 191)),
    ],
)
def test_the_work_does_not_grow_with_the_window(gpu, record, op, shape, windows):
    x, instructions = gpu.put(random_values(seeded(shape), shape, "float32")), []
    for window in windows:
        with record() as plain:
            op(x, window, 1, window // 2)
        with record() as forward:
            y, pullback = cupool.vjp(op, x, window, 1, window // 2)
        with record() as backward:
            pullback(y)
        instructions.append([sum(each.instructions for each in log.launches) for log in (plain, forward, backward)])
    short, long = np.array(instructions)
    assert (long <= short).all()
