"""Each path through the tuned CUDA kernels, on arrays large enough for several tiles, bands, chunks and parts."""

import numpy as np
import pytest

import cupool
from cupool._backends import backend_for

import layouts
from cases import Case
from layouts import channels_last, contiguous
from reference import Reference, random_values
from seeding import seeded
from sum_checks import check


def resize(shape, size, mode="bilinear", antialias=False):
    return Case(cupool.interpolate, shape, {"size": size, "mode": mode, "antialias": antialias})


def volume(shape, size, **options):
    return Case(cupool.interpolate, shape, {"size": size, "mode": "trilinear", **options})


def mean(*shape):
    return Case(cupool.global_avg_pool, shape, {})


# Cubic antialiasing gives tables that are long enough for the tiled kernels. Most others reach the direct ones.
PATHS = {
    "aligned lines": (resize((1, 2, 90, 1024), (50, 640)), contiguous),
    "lines on half words": (resize((1, 2, 90, 708), (50, 404), "bicubic", True), contiguous),
    "odd lines": (resize((1, 2, 91, 1203), (47, 771), "bicubic"), contiguous),
    "three channels": (resize((2, 3, 70, 401), (41, 263), "bicubic", True), channels_last),
    "skipped lines": (resize((2, 3, 200, 302), (31, 45)), channels_last),
    "small planes": (Case(cupool.adaptive_avg_pool2d, (9, 70, 14, 14), {"output_size": 7}), contiguous),
    "narrow planes": (Case(cupool.avg_pool2d, (3, 11, 37, 37), {"kernel_size": 3, "stride": 2}), contiguous),
    "one up, one down": (resize((1, 2, 60, 438), (83, 120), "bicubic", True), contiguous),
    "long odd lines": (resize((1, 2, 45, 301), (13, 431), "bicubic", True), contiguous),
    "odd lines of a warp": (resize((1, 3, 70, 75), (9, 21), "bicubic", True), channels_last),
    "several blocks of taps": (resize((1, 2, 400, 330), (11, 9), "bicubic", True), contiguous),
    "pixels": (resize((2, 48, 21, 37), (33, 50)), channels_last),
    "pixels of short vectors": (resize((2, 20, 33, 50), (21, 37)), channels_last),
    "wide pixels": (resize((1, 24, 61, 150), (13, 37), "bicubic", True), channels_last),
    "strips of channels": (resize((2, 256, 37, 29), (3, 5), antialias=True), channels_last),
    "cropped stacks": (resize((3, 2, 40, 150), (23, 90), "bicubic", True), layouts.cropped),
    "two passes": (resize((1, 1, 500, 450), (3, 2), antialias=True), contiguous),
    "layers": (volume((2, 1, 23, 40, 128), (17, 31, 96)), contiguous),
    "odd layers": (volume((1, 3, 12, 33, 47), (6, 20, 31), antialias=True), channels_last),
    "skipped layers": (volume((1, 2, 20, 41, 102), (3, 50, 60)), contiguous),
    "short runs": (mean(5, 130, 7, 7), contiguous),
    "a block for each run": (mean(2, 3, 9001), contiguous),
    "parts of runs": (mean(1, 2, 300_001), contiguous),
    "folded pixels": (mean(2, 3, 70_001), channels_last),
    "folded wide pixels": (mean(2, 20, 31, 33), channels_last),
    "strips": (mean(2, 320, 9, 9), channels_last),
}


@pytest.fixture(params=["large", "small"])
def device_size(request, cold_cache, monkeypatch):
    """A small device has long bands of many chunks, and a large one many short bands."""
    if request.param == "small":
        for name, value in {"multiprocessors": 1, "fewest_blocks": 2, "tile_size": 14 * 1024, "cache_size": 0}.items():
            monkeypatch.setattr(backend_for(0)._device, name, value)


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "float64"])
@pytest.mark.parametrize("path", PATHS)
def test_every_path_agrees_with_the_reference(gpu, device_size, path, dtype):
    (case, layout), random = PATHS[path], seeded(path, dtype)

    def values(shape):
        return layout(random_values(random, shape, dtype), random)

    check(gpu, case, values(case.shape), values)


def at_offset(values, offset):
    """The same strides, `offset` elements into a buffer that ends with the array."""
    buffer = np.zeros(offset + values.size, values.dtype)
    moved = np.ndarray(values.shape, values.dtype, buffer, offset * values.itemsize, values.strides)
    moved[...] = values
    return moved


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("path", [path for path, (_, layout) in PATHS.items() if layout in layouts.DENSE])
def test_the_bits_do_not_depend_on_where_the_arrays_start(gpu, path, dtype):
    case, layout = PATHS[path]
    x = layout(random_values(seeded(path), case.shape, dtype))
    plan = cupool.plan(case.op, gpu.put(x), **case.options)
    y = gpu.get(plan(gpu.put(x)))
    grad_x = gpu.get(plan.backward(gpu.put(y)))
    for offset in (1, 8 // x.itemsize):
        for run, source, expected in ((plan, x, y), (plan.backward, y, grad_x)):
            out = gpu.put(at_offset(np.zeros_like(expected), offset))
            run(gpu.put(at_offset(source, offset)), out=out)
            assert gpu.get(out).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "path",
    [
        "odd lines",
        "long odd lines",
        "skipped lines",
        "narrow planes",
        "pixels",
        "wide pixels",
        "skipped layers",
        "short runs",
    ],
)
def test_a_nan_reaches_only_what_depends_on_it(gpu, path):
    (case, layout), random = PATHS[path], seeded(path)

    def values(shape):
        clean = random_values(random, shape, "float32")
        return layout(np.where(random.random(shape) < 0.002, np.float32(np.nan), clean))

    check(gpu, case, values(case.shape), values)


@pytest.mark.parametrize("path", ["layers", "odd layers"])
def test_a_volume_needs_no_array_between_its_passes(gpu, record, path):
    case, layout = PATHS[path]
    x = gpu.put(layout(np.zeros(case.shape, "float32")))
    with record() as log:
        y, pullback = cupool.vjp(case.op, x, **case.options)
        pullback(y)
    assert len(log.launches) == 2


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_layers_in_reverse(gpu, dtype):
    (case, _), random = PATHS["odd layers"], seeded(dtype)

    def values(shape):
        return random_values(random, shape, dtype)[:, :, ::-1]

    case = case._replace(shape=(1, 1, 12, 50, 91))
    check(gpu, case, values(case.shape), values)


@pytest.mark.parametrize("layout", layouts.DENSE)
def test_a_long_sum_of_equal_terms_does_not_drift(gpu, device_size, layout):
    x = layout(np.full((1, 3, 1024, 1024), 0.1, np.float32))
    Reference(cupool.global_avg_pool, x.shape).assert_forward(x, gpu.get(cupool.global_avg_pool(gpu.put(x))))


@pytest.mark.parametrize("size", [(50, 333), (170, 1001)])
@pytest.mark.parametrize("dtype", ["float16", "int8", "float32"])
def test_nearest_keeps_every_bit_pattern(gpu, device_size, dtype, size):
    noise = np.random.default_rng(0).integers(0, 256, (1, 2, 81, 601 * np.dtype(dtype).itemsize), np.uint8)
    x = noise.view(dtype)
    assert gpu.get(cupool.interpolate(gpu.put(x), size)).tobytes() == cupool.interpolate(x, size).tobytes()
