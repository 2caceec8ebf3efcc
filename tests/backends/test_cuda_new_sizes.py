"""A filtered resize of a new size builds its tables on the device, and gives the bits that a plan gives."""

import math
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import cupy
import numpy as np
import pytest

import cupool
from cupool._backends import backend_for
from cupool._backends.cuda.resample import any_size
from cupool._tables.filters import CUBIC, LANCZOS3, LINEAR
from cupool._tables.resampling import Resizing, resized_taps

import simulated_gpu
from reference import Reference, random_values
from seeding import seeded
from test_cuda import two_devices

SIZE = (24, 32)


@pytest.fixture(autouse=True)
def nothing_counted(cold_cache):
    any_size.any_size.cache_clear()


def resized(x, mode="bilinear", size=SIZE):
    return cupool.interpolate(x, size, mode=mode, antialias=True)


def photo(random, height, width, dtype="float32", channels=3, is_interleaved=False, is_crop=False):
    top, left, bottom, right = random.integers(0, 5, 4) * is_crop
    shape = (1, top + height + bottom, left + width + right, channels)
    whole = random_values(random, shape, dtype).transpose(0, 3, 1, 2)
    return (whole if is_interleaved else whole.copy())[..., top : top + height, left : left + width]


def is_built_on_device(log):
    return any("filter_taps" in launch.name for launch in log.launches)


def check_random_sizes(
    gpu, record, count, mode, dtype, channels, is_interleaved, smallest=16, largest=(150, 200), size=SIZE
):
    random, served = seeded(mode, dtype, channels, is_interleaved, count), 0
    for number in range(count):
        # Short tables have the most kernels to choose from, so the ratios lean towards 1.
        sides = np.exp(random.uniform(np.log(smallest), np.log(largest))).astype(int).tolist()
        host = photo(random, *sides, dtype, channels, is_interleaved, is_crop=number % 3 == 2)
        x = gpu.put(host)
        with record() as log:
            y = resized(x, mode, size)
        if is_built_on_device(log):
            served += 1
            assert log.synchronisations == []
            expected = cupool.plan(cupool.interpolate, x, size, mode=mode, antialias=True)(x)
            assert y.strides == expected.strides and y.get().tobytes() == expected.get().tobytes(), (sides, number)
            Reference(cupool.interpolate, x.shape, size, mode=mode, antialias=True).assert_forward(host, y.get())
    assert served > count / 2


@pytest.mark.parametrize(
    "kind", [("bilinear", "float32", 3, False), ("bicubic", "float32", 3, True), ("bilinear", "uint8", 3, True)]
)
def test_random_sizes_give_a_plans_bits(gpu, record, kind):
    check_random_sizes(gpu, record, 25, *kind)


def test_lanczos_gives_a_plans_bits_where_both_axes_shrink(gpu, record):
    check_random_sizes(gpu, record, 15, "lanczos", "float32", 3, False, smallest=33)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@pytest.mark.parametrize(
    "kind",
    [("float32", 1, False), ("float32", 4, True), ("float16", 3, False), ("float16", 16, True), ("uint8", 4, True)],
)
def test_more_of_them(gpu, record, mode, kind):
    check_random_sizes(gpu, record, 60, mode, *kind)


@pytest.mark.slow
def test_sums_of_several_blocks(gpu, record):
    check_random_sizes(gpu, record, 25, "bicubic", "float32", 3, False, smallest=250, largest=(600, 700), size=(40, 48))


@pytest.mark.parametrize("size", [(32, 32), (224, 224), (900, 600)])
@pytest.mark.parametrize(
    ("mode", "dtype", "axes"), [("bilinear", "float32", (0, 1, 2, 3)), ("bicubic", "uint8", (0, 3, 1, 2))]
)
def test_at_the_size_of_photos_a_plan_takes_the_same_kernel(record, mode, dtype, axes, size):
    def kernels(call):
        with simulated_gpu.only_blocks(lambda _: ()), record() as log:
            call()
        return [backend_for(0)._device.kernels[launch.name].name for launch in log.launches]

    served = 0
    for sides in np.exp(seeded(mode, size).uniform(np.log(60), np.log(8000), (30, 2))).astype(int).tolist():
        x = cupy.empty(np.array([1, 3, *sides])[np.argsort(axes)], dtype).transpose(axes)
        first, *rest = kernels(partial(resized, x, mode, size))
        if first == "filter_taps":
            served += 1
            plan = cupool.plan(cupool.interpolate, x, size, mode=mode, antialias=True)
            assert kernels(partial(plan, x)) == rest, sides
    assert served


@pytest.mark.parametrize("filter", [LINEAR, CUBIC, LANCZOS3])  # Lanczos5 always has too many taps to ask.
def test_the_most_taps_are_known_without_a_table(filter):
    known, support, resizing = 0, filter.support, Resizing(filter, antialias=True)
    for outputs in 16, 21, 24, 50:
        for inputs in range(outputs + 1, 5 * outputs):
            is_filled = resized_taps(inputs, outputs, resizing).longest == math.ceil(2 * support * inputs / outputs)
            assert is_filled or not any_size._fills_a_window(inputs, outputs, support), (inputs, outputs)
            known += any_size._fills_a_window(inputs, outputs, support)
    assert known > 0.8 * 4 * (16 + 21 + 24 + 50)


@pytest.mark.parametrize(
    ("op", "options", "smallest"),
    [
        (cupool.resize, {"axes": (2, 3), "filter": "lanczos5"}, 33),
        (cupool.resize, {"axes": (2, 3), "filter": "cubic", "antialias": False}, 16),
        (cupool.interpolate, {"mode": "bilinear"}, 16),
        (cupool.interpolate, {"mode": "bicubic"}, 16),
        (cupool.interpolate, {"mode": "bilinear", "align_corners": True}, 16),
        (cupool.interpolate, {"mode": "bicubic", "align_corners": True}, 16),
    ],
)
def test_other_filters_and_grids_give_a_plans_bits_on_batches(gpu, record, op, options, smallest):
    random, served = seeded(*options.values()), 0
    # In the first few, an axis has outputs that lie on inputs.
    special = [(72, 50), (47, 40), (50, 94), (36, 48)]
    for sides in special + np.exp(random.uniform(np.log(smallest), np.log(120), (10, 2))).astype(int).tolist():
        host = random_values(random, (2, 3, *sides), "float32")
        host[1, 1, 5:9, 7] = np.inf
        x = gpu.put(host)
        with record() as log:
            y = op(x, SIZE, **options)
        served += is_built_on_device(log)
        np.testing.assert_array_equal(y.get(), cupool.plan(op, x, SIZE, **options)(x).get(), str(sides))
    assert served > 8


def test_a_batch_whose_planes_are_not_evenly_apart_gets_a_plan(gpu):
    random = np.random.default_rng(0)
    resized(gpu.put(random_values(random, (2, 3, 50, 61), "float32")))
    host = random_values(random, (2, 4, 51, 62), "float32")[:, :3]
    reference = Reference(cupool.interpolate, host.shape, SIZE, mode="bilinear", antialias=True)
    reference.assert_forward(host, resized(gpu.put(host)).get())


def test_a_known_class_copies_nothing_and_a_frequent_size_gets_a_plan(gpu, record):
    random = np.random.default_rng(0)
    for sides in (101, 131), (102, 132):
        resized(gpu.put(photo(random, *sides)))
    x, results, launches = gpu.put(photo(random, 103, 133)), set(), []
    for _ in range(any_size._CALLS_BEFORE_A_PLAN + 2):
        with record() as log:
            y = resized(x)
        results.add(y.get().tobytes())
        launches.append((len(log.launches), len(log.copies)))
    assert launches == [(2, 0)] * any_size._CALLS_BEFORE_A_PLAN + [(1, 1), (1, 0)] and len(results) == 1


def test_values_near_the_ends_of_the_range_keep_their_bits(gpu, record):
    random = np.random.default_rng(0)
    resized(gpu.put(photo(random, 101, 131)), "bicubic")
    for scale in 1e-37, 3e38:
        x = gpu.put(random.uniform(0, scale, (1, 3, 90, 111)).astype(np.float32))
        with record() as log:
            y = resized(x, "bicubic")
        expected = cupool.plan(cupool.interpolate, x, SIZE, mode="bicubic", antialias=True)(x)
        assert is_built_on_device(log) and y.get().tobytes() == expected.get().tobytes()


def test_a_capture_gets_tables_that_stay(gpu, record):
    random = np.random.default_rng(0)
    host, other = photo(random, 90, 111), gpu.put(photo(random, 91, 112))
    x = gpu.put(host)
    with cupy.cuda.Stream() as stream:
        resized(gpu.put(photo(random, 101, 131)))
        stream.begin_capture()
        y = resized(x)
        graph = stream.end_capture()
        resized(other)
        with record() as log:
            graph.launch()
    assert not is_built_on_device(log)
    Reference(cupool.interpolate, x.shape, SIZE, mode="bilinear", antialias=True).assert_forward(host, y.get())


@two_devices
def test_another_thread_device_and_stream(gpu, record):
    random = np.random.default_rng(0)
    host = photo(random, 90, 111)

    def run(host):
        with cupy.cuda.Device(1), cupy.cuda.Stream() as stream, record() as log:
            return resized(gpu.put(host)).get(), log, stream.ptr

    run(photo(random, 101, 131))
    with ThreadPoolExecutor(1) as thread:
        y, log, stream = thread.submit(run, host).result()
    assert is_built_on_device(log) and {(launch.device, launch.stream) for launch in log.launches} == {(1, stream)}
    Reference(cupool.interpolate, host.shape, SIZE, mode="bilinear", antialias=True).assert_forward(host, y)


def test_strides_that_split_an_element_are_still_refused(gpu):
    x = gpu.put(photo(np.random.default_rng(0), 101, 131))
    resized(x)
    with pytest.raises(ValueError, match="no multiple of their size"):
        resized(cupy.ndarray((1, 3, 90, 111), x.dtype, x.data, (*x.strides[:2], x.strides[2] + 2, 4)))


def test_the_first_input_is_not_kept(gpu):
    x = gpu.put(photo(np.random.default_rng(0), 101, 131))
    resized(x)
    alive = weakref.ref(x)
    del x
    assert alive() is None
