"""Long sliding windows on CUDA: the right results, from work that does not grow with the window."""

import numpy as np
import pytest

import cupool

import simulated_gpu
from cases import Case
from layouts import channels_last, contiguous, reversed_
from max_checks import assert_same, expected_maxima, troubled_values
from reference import random_values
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


@pytest.mark.parametrize(("name", "dtype"), [*((name, "float32") for name in WINDOWS), ("a signal", "int8")])
def test_maxima(gpu, name, dtype):
    case, layout = case_of("max", name)
    x = layout(troubled_values(seeded(name, dtype), case.shape, dtype))
    assert_same(gpu.get(case.op(gpu.put(x), **case.options)), expected_maxima(case, x)[0])


def test_a_mean_of_the_lowest_float(gpu):
    lowest = np.finfo(np.float64).min
    np.testing.assert_allclose(gpu.get(cupool.avg_pool1d(gpu.put(np.full((1, 1, 400), lowest)), 99, 1)), lowest, 1e-10)


@pytest.mark.skipif(not simulated_gpu.is_active(), reason="needs the simulated GPU's counts")
@pytest.mark.parametrize("job", ["mean", "its backward", "max"])
def test_the_work_does_not_grow_with_the_window(gpu, record, job):
    x, instructions = gpu.put(np.zeros((1, 1, 20_000), np.float32)), []
    for window in (101, 5001):
        y, pullback = cupool.vjp(cupool.avg_pool1d, x, window, 1, window // 2)
        with record() as log:
            op = cupool.max_pool1d if job == "max" else cupool.avg_pool1d
            pullback(y) if job == "its backward" else op(x, window, 1, window // 2)
        instructions.append(sum(launch.instructions for launch in log.launches))
    assert instructions[1] <= instructions[0]
