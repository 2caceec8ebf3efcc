"""Each form of the CUDA kernels for maxima, at the sizes and strides that choose it."""

import cupy
import numpy as np
import pytest

import cupool
from cupool._backends import backend_for
from cupool._backends.cuda.runtime import structs

import cases
import layouts
from max_checks import assert_same, check, check_random, expected_maxima, troubled_values
from reference import random_values
from seeding import naming, seeded

# The layout, channels and widths that give each form of the kernels for stencils its work.
FORMS = {
    "rows": (layouts.contiguous, [1, 3, 70], [8, 16, 48]),
    "pixels": (layouts.channels_last, [8, 40, 136], [5, 6, 19]),
    "narrow pixels": (layouts.channels_last, [1, 3, 5], [5, 7, 37]),
}


@pytest.fixture(params=[1, 132])
def multiprocessors(request, cold_cache, monkeypatch):
    """On a small device, small arrays get the tall tiles and the vectors of large ones."""
    monkeypatch.setattr(backend_for(0)._device, "multiprocessors", request.param)


def check_case(gpu, case, dtype, layout, random):
    with naming(case, dtype, layout):
        check(gpu, case, layout(troubled_values(random, case.shape, dtype), random), random, layout)


@pytest.mark.parametrize("layout", layouts.WRITABLE)
@pytest.mark.parametrize("shape", [(2, 8, 9, 16), (1, 2, 7, 1100)])
def test_sliding_windows_with_any_strides(gpu, multiprocessors, shape, layout):
    random = seeded(shape, layout)
    case = cases.Case(cupool.max_pool2d, shape, {"kernel_size": 3, "stride": 2, "padding": 1})
    check_case(gpu, case, "float32", layout, random)
    x = random_values(random, shape, "float32")
    y, pullback = cupool.vjp(case.op, gpu.put(x), **case.options, return_indices=True)
    grad_x = gpu.put(layout(layouts.poisoned(shape, "float32"), random))
    cupool.plan(case.op, gpu.put(x), **case.options, return_indices=True).backward(y[0], indices=y[1], out=grad_x)
    assert_same(gpu.get(grad_x), gpu.get(pullback(y[0])))


@pytest.mark.parametrize("layout", layouts.DENSE)
@pytest.mark.parametrize("width", [16, 21, 1200])
def test_sliding_windows_along_one_axis(gpu, multiprocessors, width, layout):
    random = seeded(width, layout)
    case = cases.Case(cupool.max_pool1d, (3, 4, width), {"kernel_size": 3, "stride": 2})
    check_case(gpu, case._replace(options=case.options | {"ceil_mode": True}), "float32", layout, random)
    case = cases.Case(cupool.max_pool2d, (1, 4, 3, width), {"kernel_size": (1, 3), "stride": (1, 2), "ceil_mode": True})
    check_case(gpu, case, "float32", layout, random)


@pytest.mark.parametrize("layout", layouts.DENSE)
@pytest.mark.parametrize("dtype", ["float16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(2, 3, 40_001), (1, 16, 9000), (70, 8, 49), (9, 5, 64), (3, 2, 300)])
def test_ties_and_nans_keep_their_order_in_a_shared_window(gpu, shape, dtype, layout):
    random = seeded(shape, dtype, layout)
    case = cases.Case(cupool.adaptive_max_pool1d, shape, {"output_size": 1})
    x = random.integers(-3, 1, shape).astype(dtype)
    x[random.random(shape) < 4 / shape[-1]] = 1
    if x.dtype.kind == "f":
        x[random.random(shape) < 1.5 / shape[-1]] = np.nan
        x[0, 0] = -np.inf
    check(gpu, case, layout(x), random, layout)


@pytest.mark.parametrize("layout", [*layouts.DENSE, layouts.reversed_])
def test_the_kernels_for_64_bit_offsets(gpu, cold_cache, monkeypatch, layout):
    monkeypatch.setattr(structs, "INT_LIMIT", 0)
    random = seeded(layout, 64)
    for family in cases.MAXIMA * 2:
        check_random(gpu, family, random, "float32", layout, layout)
    check_case(gpu, cases.Case(cupool.global_max_pool, (1, 3, 40_000), {}), "float32", layout, random)

    long = cases.Case(cupool.max_pool1d, (1, 3, 300), {"kernel_size": 70, "stride": 1})
    check_case(gpu, long, "float32", layout, random)

    x = layout(np.abs(random_values(random, (2, 3, 6, 8), "float32")))
    values, indices = cupool.max_pool2d(x, 3, 1, return_indices=True)
    unpooled, pullback = cupool.vjp(cupool.max_unpool2d, gpu.put(values), gpu.put(indices), 3, 1)
    assert_same(gpu.get(unpooled), cupool.max_unpool2d(values, indices, 3, 1))
    assert_same(gpu.get(pullback(unpooled)), values)
    assert_same(gpu.get(cupool.lp_pool2d(gpu.put(x), np.inf, 3, 1)), values)
    wide = {kernel.name for kernel in backend_for(0)._device.kernels.values() if "int64" in kernel.arguments}
    assert wide >= {"window_max", "max_of_parts", "max_pool_backward", "take", "claim", "put", "clear", "map_elements"}
    assert "scatter_terms" in wide


@pytest.mark.parametrize("options", [{"kernel_size": 2}, {"kernel_size": 2, "dilation": 2}, {"kernel_size": 8}])
@pytest.mark.parametrize("form", FORMS)
def test_planes_that_lie_over_2_to_the_32_elements_apart(gpu, form, options):
    layout, channels, widths = FORMS[form]
    case = cases.Case(cupool.max_pool2d, (2, channels[0], 8, widths[2]), options)
    x = layout(random_values(seeded(form), case.shape, "uint8"))
    distance = 2**32 + 256
    far = cupy.ndarray(x.shape, x.dtype, cupy.zeros(distance + x.size, np.uint8).data, (distance, *x.strides[1:]))
    for plane, values in zip(far, x, strict=True):
        plane.data.copy_from_host(values.ctypes.data, values.nbytes)
    for result, right in zip(case.op(far, **options, return_indices=True), expected_maxima(case, x), strict=True):
        assert_same(gpu.get(result), right)


@pytest.mark.parametrize("form", FORMS)
def test_wild_indices_route_nothing(gpu, form):
    layout, channels, widths = FORMS[form]
    x = gpu.put(layout(np.ones((2, channels[1], 9, widths[1]), np.float32)))
    plan = cupool.plan(cupool.max_pool2d, x, 3, 2, 1, return_indices=True)
    values, indices = plan(x)
    for offset in (2**32, -(2**32), 9 * widths[1], -9 * widths[1]):
        wild = gpu.put(layout(gpu.get(indices) + offset))
        assert not gpu.get(plan.backward(values, indices=wild)).any()


def test_new_sizes_need_only_a_handful_of_kernels_and_a_repeated_call_only_launches(gpu, record):
    with record() as log:
        for height, width in np.random.default_rng(0).integers(8, 120, (100, 2)).tolist():
            x = gpu.put(np.ones((1, 3, height, width), np.float32))
            y = cupool.max_pool2d(x, 3, 2, 1)
    assert len({launch.name for launch in log.launches}) <= 3
    with record() as log:
        cupool.max_pool2d(x, 3, 2, 1, out=y)
    assert len(log.launches) == 1
    assert log.copies == log.synchronisations == log.module_loads == log.allocations == []
