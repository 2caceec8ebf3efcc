"""Every candidate launch of the CUDA kernels gives the right result, so that any of them may be the fastest."""

import numpy as np
import pytest

import cupool
from cupool._backends import backend_for, forcing_candidate
from cupool._backends.cuda.resample import direct

import layouts
import max_checks
import sum_checks
from cases import Case
from layouts import channels_last, contiguous
from reference import AVERAGED, random_values
from seeding import naming, pick, seeded

slow = pytest.mark.slow


def pool(kind, shape, window, stride, padding=0, **options):
    options |= {"kernel_size": window, "stride": stride, "padding": padding}
    return Case(getattr(cupool, f"{kind}_pool{len(shape) - 2}d"), shape, options)


def resize(shape, size, mode="bilinear", **options):
    return Case(cupool.interpolate, shape, {"size": size, "mode": mode, **options})


# Each has the kernel that its forward must reach, whichever others it offers.
CASES = {
    "max of rows": (pool("max", (2, 3, 21, 40), 3, 2, 1), contiguous, "stencil_max"),
    "max of pixels": (pool("max", (2, 24, 13, 11), 3, 2, 1, ceil_mode=True), channels_last, "stencil_max"),
    "max of three channels": (pool("max", (2, 3, 21, 48), 2, 2), channels_last, "stencil_max"),
    "max of long odd rows": (pool("max", (1, 2, 9, 400), 4, 1, 1), contiguous, "stencil_max"),
    "dilated max": (pool("max", (2, 5, 420), 8, 1, 4, dilation=3), contiguous, "stencil_max"),
    "max of a volume": (pool("max", (1, 2, 12, 13, 16), 3, 2, 1, dilation=3), contiguous, "stencil_max"),
    "oblong max": (pool("max", (2, 3, 30, 33), (2, 7), (1, 3), (0, 2)), contiguous, "stencil_max"),
    "max with a long stride": (pool("max", (2, 2, 37, 52), 6, 5, 2), contiguous, "stencil_max"),
    "max of a large window": (pool("max", (1, 4, 25, 28), 13, 1, 6), contiguous, "stencil_max"),
    "max of overlapping pixels": (pool("max", (1, 3, 21, 19), (11, 7), (3, 1), (5, 2)), channels_last, "stencil_max"),
    "mean of rows": (pool("avg", (2, 3, 21, 40), 3, 2, 1, count_include_pad=False), contiguous, "stencil_sums"),
    "mean of pixels": (pool("avg", (2, 24, 14, 12), 3, 2, 1, ceil_mode=True), channels_last, "stencil_sums"),
    "mean of three channels": (pool("avg", (2, 3, 21, 48), 2, 2), channels_last, "stencil_sums"),
    "mean of long odd rows": (pool("avg", (2, 3, 400), 8, 1, 4), contiguous, "stencil_sums"),
    "mean of a volume": (pool("avg", (2, 2, 9, 10, 16), 3, 2, 1), contiguous, "stencil_sums"),
    "mean with gaps": (pool("avg", (2, 8, 37, 52), (2, 6), (3, 7)), channels_last, "stencil_sums"),
    "mean of a large window": (
        pool("avg", (1, 8, 25, 28), 16, 1, 8, count_include_pad=False),
        channels_last,
        "stencil_sums",
    ),
    "doubling": (resize((2, 3, 13, 20), (26, 40)), contiguous, "stencil_sums"),
    "antialiased halving": (resize((1, 8, 26, 40), (13, 20), "bicubic", antialias=True), channels_last, "stencil_sums"),
    "nearest by whole ratios": (resize((2, 3, 13, 20), (39, 120), "nearest"), contiguous, "stencil_copy"),
    "nearest": (resize((2, 3, 13, 20), (31, 48), "nearest"), contiguous, "gather"),
    "bilinear": (resize((2, 3, 47, 64), (31, 40)), contiguous, "short_tables"),
    "bicubic of odd rows": (resize((2, 3, 23, 31), (37, 45), "bicubic"), channels_last, "short_tables"),
    "bilinear of pixels": (resize((2, 24, 11, 13), (27, 29)), channels_last, "short_tables"),
    "trilinear": (resize((2, 1, 11, 23, 32), (8, 17, 24), "trilinear"), contiguous, "short_tables"),
    "long filter": (resize((1, 3, 120, 151), (23, 40), "bicubic", antialias=True), contiguous, "vertical_first"),
}
# Each candidate of a stencil is a compilation, and of a max five, so one case of each form goes through them all.
ALL_CANDIDATES = ["mean of pixels", "doubling", "bilinear", "long filter", "nearest by whole ratios"]
ALL_CANDIDATES += [
    pytest.param(name, marks=slow)
    for name in (
        "max of rows",
        "max of pixels",
        "max of overlapping pixels",
        "mean of long odd rows",
        "bilinear of pixels",
        "trilinear",
    )
]
SLOW_TO_COMPILE = {
    "dilated max",
    "max of a volume",
    "max of a large window",
    "max of long odd rows",
    "max of overlapping pixels",
    "antialiased halving",
}


@pytest.fixture
def small_device(cold_cache, monkeypatch):
    """On a device that any array fills, small arrays get the launches of large ones."""
    monkeypatch.setattr(backend_for(0)._device, "multiprocessors", 1)
    monkeypatch.setattr(direct, "_SMALL_SHARE", 0)
    monkeypatch.setattr(direct, "BLOCKS_TO_FILL", 0)


def check(gpu, case, dtype, layout, random):
    def values(shape):
        return layout(random_values(random, shape, dtype), random)

    if "max" in case.op.__name__:
        max_checks.check(
            gpu, case, layout(max_checks.troubled_values(random, case.shape, dtype), random), random, layout
        )
    else:
        sum_checks.check(gpu, case, values(case.shape), values)


def check_candidates(gpu, case, dtype, layout, random):
    """Forward and backward. A candidate may have candidates of its own, which join the list as it is walked."""
    names = [None]
    for name in names:
        with naming(case, dtype, layout, name), forcing_candidate(name) as offered:
            check(gpu, case, dtype, layout, random)
        names += [each for each in offered if each not in names]
    return names[1:]


@pytest.mark.parametrize("name", ALL_CANDIDATES)
def test_every_candidate(gpu, small_device, name):
    case, layout, _ = CASES[name]
    assert len(check_candidates(gpu, case, "float32", layout, seeded(name))) > 1


@pytest.mark.parametrize("name", [pytest.param(name, marks=[slow] * (name in SLOW_TO_COMPILE)) for name in CASES])
def test_the_default_of_a_large_array(gpu, record, small_device, name):
    (case, layout, kernel), random = CASES[name], seeded(name)
    with record() as log:
        check(gpu, case, "float32", layout, random)
    if log.launches:  # a real GPU keeps no log
        assert backend_for(0)._device.kernels[log.launches[0].name].name == kernel


@slow
@pytest.mark.parametrize("name", CASES)
def test_other_dtypes_and_strides(gpu, small_device, name):
    (case, layout, _), random = CASES[name], seeded(name, "dtypes")
    others = [dtype.name for dtype in AVERAGED if dtype.itemsize != 4]
    for dtype, each in ((pick(random, others), layout), ("float16", pick(random, layouts.ALL))):
        with naming(case, dtype, each):
            check(gpu, case, dtype, each, random)


@pytest.mark.parametrize("name", ["mean of rows", "doubling", "bilinear", "bilinear of pixels", "long filter"])
def test_the_lowest_float_comes_back(gpu, small_device, name):
    case, layout, _ = CASES[name]
    lowest = np.finfo(np.float32).min
    y = case.op(gpu.put(layout(np.full(case.shape, lowest))), **case.options)
    np.testing.assert_allclose(gpu.get(y), lowest, rtol=2e-6)


@pytest.mark.parametrize("window", [5, 9])  # one run of terms, and several
def test_a_peak_gets_the_gradient_of_every_window_over_it(gpu, record, small_device, window):
    """The terms cancel, but would overflow if they were added as they come."""
    x = np.zeros((1, 2, 19, 24), np.float32)
    x[..., 8, 15] = 1
    grad_y = np.zeros_like(x)
    grad_y[..., 8 - window // 2 : 8, 15] = 2.0**127
    grad_y[..., 9 : 9 + window // 2, 15] = -(2.0**127)
    grad_y[..., 8, 15 - window // 2 : 16 + window // 2] = 2.0**120
    pullback = cupool.vjp(cupool.max_pool2d, gpu.put(x), window, 1, window // 2)[1]
    with record(costs=True) as log:
        np.testing.assert_array_equal(gpu.get(pullback(gpu.put(grad_y))), x * window * 2.0**120)
    for launch in log.launches:
        assert backend_for(0)._device.kernels[launch.name].name == "stencil_max_scatter"
        assert launch.barriers == launch.costs.bank_conflicts == 0


def test_a_sum_that_is_out_of_range_is_infinite(gpu, small_device):
    x = gpu.put(np.full((1, 2, 8, 8), 2e38, np.float32))
    assert (gpu.get(cupool.avg_pool2d(x, 2, divisor_override=2)) == np.inf).all()


@pytest.mark.parametrize(("dtype", "window"), [("uint8", (2, 3)), ("uint16", (14, 15)), ("int16", (16, 16))])
def test_every_candidate_gives_the_exact_mean_of_integers(gpu, small_device, dtype, window):
    x = random_values(seeded(dtype), (2, 8, 3 * window[0], 8 * window[1]), dtype)
    sums = x.astype(np.int64).reshape(2, 8, 3, window[0], 8, window[1]).sum((3, 5))
    names = [None]
    for name in names:
        with forcing_candidate(name) as offered:
            y = gpu.get(cupool.avg_pool2d(gpu.put(x), window))
        np.testing.assert_array_equal(y, np.rint(sums / np.prod(window)))
        names += [each for each in offered if each not in names]
