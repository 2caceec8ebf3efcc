"""Each instruction set's steps against the NumPy back end, on random geometries that reach every method."""

import math
from functools import partial

import numpy as np
import pytest

from cupool._backends import native
from cupool._base.dtypes import AVERAGED, FLOATS, STORAGE, decode, encode
from cupool._tables.filters import CUBIC, LANCZOS3, LINEAR
from cupool._tables.pooling import Window, adaptive_taps, window_taps
from cupool._tables.resampling import Grid
from cupool._tables.taps import Taps

from filter_tables import antialiased_taps, clamped_taps
from native_cases import CHANNELS, Case, _extension, case_of_tables, geometry_of, in_float64, make_case, random_batch
from seeding import log_uniform, pick
from threads import using_threads

COMMON_METHODS = {
    "rows, tile",
    "rows, channels",
    "tile, rows",
    "channels, rows",
    "rows, pixels",
    "pixels, rows",
    "windows",
    "small planes",
    "long runs",
    "running sums",
}
SHUFFLING_METHODS = {"rows, shuffle", "shuffle, rows", "rows, paired shuffle", "paired shuffle, rows"}
MASKED_LOAD_METHODS = {"rows, masked load", "masked load, rows"}
INTEGER_METHODS = {
    "byte rows, shuffle",
    "byte rows, masked load",
    "byte rows, tile",
    "byte rows, channels",
    "shuffle bytes, rows",
    "paired shuffle bytes, rows",
}


@pytest.fixture(params=_extension.instruction_sets())
def instruction_set(request):
    return request.param


def random_dtypes(rng):
    dtype = pick(rng, [*AVERAGED, "float32", "float32", "uint8"])
    between = dtype if dtype == "float64" else "float32"
    return pick(rng, [(dtype, dtype)] * 4 + [(dtype, between), (between, dtype)])


def scattered_taps(rng, in_size, out_size):
    """Runs in no order, some of them empty and some with zeros inside."""
    width = min(in_size, rng.integers(1, 7))
    weights = rng.uniform(-0.5, 0.5, (out_size, width)) * (rng.random((out_size, width)) < 0.6)
    first = np.arange(out_size) * in_size // out_size + rng.integers(-3, 4, out_size)
    return Taps.general(first.clip(0, in_size - width), weights, in_size)


def random_taps(rng, largest):
    in_size = pick(rng, [log_uniform(rng, largest), int(rng.integers(largest)) + 1])
    ratio = pick(rng, [0.5, 2, rng.uniform(0.3, 1), rng.uniform(1, 3), 1 / log_uniform(rng, 60)])
    out_size = min(max(round(in_size * ratio), 1), largest)
    kind = pick(rng, ["window", "adaptive", "clamped", "antialiased", "scattered"])
    if kind == "window":
        size = log_uniform(rng, min(in_size, pick(rng, [4, 100])))
        window = Window(size, log_uniform(rng, size + 2), size // 2, size // 2)
        taps = window_taps(in_size, window.out_size(in_size, ceil_mode=True), window, count_padding=True, divisor=None)
    elif kind == "adaptive":
        taps = adaptive_taps(in_size, out_size)
    elif kind == "scattered":
        taps = scattered_taps(rng, in_size, out_size)
    else:
        build = clamped_taps if kind == "clamped" else antialiased_taps
        grid = Grid.of_pixel_centres(in_size, out_size)
        taps = build(in_size, out_size, grid, pick(rng, [LINEAR, LINEAR, CUBIC, LANCZOS3]))
    return taps.transposed() if rng.random() < 0.3 else taps


def tables_case(rng, elements):
    channels = pick(rng, [*CHANNELS, 9001])
    room = max(elements // channels, 6)
    columns = random_taps(rng, min(room, pick(rng, [20, 200, 200, 3000, 20000])))
    room = max(room // max(columns.in_size, columns.out_size), 2)
    rows = Taps.selecting(np.zeros(1, np.int64), 1) if rng.random() < 0.2 else random_taps(rng, min(room, 300))
    batch = random_batch(rng, room // max(rows.in_size, rows.out_size))
    return case_of_tables(rng, batch, rows, columns, channels, random_dtypes(rng))


def photo_case(rng, elements):
    channels = pick(rng, [1, 1, 3, 3, 4, 96])
    rows, columns = random_taps(rng, 60), random_taps(rng, elements // 60 // channels)
    return case_of_tables(rng, [], rows, columns, channels, ["uint8"] * 2)


def shrinking_case(rng, elements):
    """Rows shrink under a filter. Whole ratios give it zero weights, and large ones make its runs long."""
    channels, out_size = pick(rng, [1, 1, 3, 4]), log_uniform(rng, 24)
    in_size = round(out_size * pick(rng, [2, 3, 5, rng.uniform(1.2, 6), rng.uniform(6, 36)]))
    grid, filter = Grid.of_pixel_centres(in_size, out_size), pick(rng, [LINEAR, CUBIC, LANCZOS3])
    batch = random_batch(rng, 4)
    columns = random_taps(rng, max(elements // in_size // channels // math.prod(batch), 6))
    rows = antialiased_taps(in_size, out_size, grid, filter)
    return case_of_tables(rng, batch, rows, columns, channels, random_dtypes(rng))


def two_rows_case(rng, elements):
    """Each output has one or two rows, and most of them to itself."""
    channels, dtype = pick(rng, [1, 1, 2, 3, 3, 4, 5, 20]), pick(rng, ["float32", "uint8"])
    tables = []
    is_halving = rng.random() < 0.3
    for largest in (12, min(elements // 60 // channels, 3000)):
        out_size = log_uniform(rng, largest // 3) + 1
        in_size = 2 * out_size + (0 if is_halving else pick(rng, [out_size, int(rng.integers(9 * out_size))]))
        tables.append(clamped_taps(in_size, out_size, Grid.of_pixel_centres(in_size, out_size), LINEAR))
    return case_of_tables(rng, random_batch(rng, 6), *tables, channels, [dtype] * 2)


def halving_case(rng, elements):
    """Planes of any width, with or without a row and a column to spare."""
    channels, window = pick(rng, [1, 1, 2, 3, 4]), Window(2, 2, 0, 0)
    sizes = [2 * log_uniform(rng, largest) + pick(rng, [0, 0, 1]) for largest in (10, 60)]
    tables = [window_taps(size, size // 2, window, count_padding=True, divisor=None) for size in sizes]
    batch = random_batch(rng, elements // math.prod(sizes) // channels)
    return case_of_tables(rng, batch, *tables, channels, [pick(rng, ["float32", "float32", "uint16", "int16"])] * 2)


def sliding_case(rng, elements):
    """Windows that overlap much, or their transposes. Some lie wholly in the padding."""
    channels, is_backward = pick(rng, [1, 1, 2, 3, 4, 9]), rng.random() < 0.3
    height = int(rng.integers(1, math.isqrt(elements // channels)))
    tables = []
    for size in (height, min(elements // channels // height, pick(rng, [30, 5000]))):
        length = log_uniform(rng, min(size, 600))
        window = Window(length, pick(rng, [1, 1, 2, 3]), *(pick(rng, [0, length // 2, length + 2]) for _ in range(2)))
        taps = window_taps(size, window.out_size(size, ceil_mode=False), window, rng.random() < 0.5, divisor=None)
        tables.append(taps.transposed() if is_backward else taps)
    return case_of_tables(rng, random_batch(rng, 3), *tables, channels, random_dtypes(rng))


def box_case(rng, elements, dtype="uint8"):
    """Small windows that move by one column. Some are divided by another number than their count."""
    channels = pick(rng, [1, 1, 2, 3, 4, 40])
    width = pick(rng, [int(rng.integers(40, 300)), elements // 12 // channels])
    tables = []
    for size, stride in ((12, pick(rng, [1, 1, 2])), (width, 1)):
        length, divisor = int(rng.integers(1, 12)), pick(rng, [None, None, log_uniform(rng, 30)])
        window = Window(length, stride, *(pick(rng, [0, length // 2]) for _ in range(2)))
        tables.append(window_taps(size, window.out_size(size, ceil_mode=False), window, rng.random() < 0.5, divisor))
    return case_of_tables(rng, random_batch(rng, 3), *tables, channels, [dtype] * 2)


def narrow_case(rng, elements):
    """Many planes whose rows are shorter than most vectors."""
    channels, columns = pick(rng, [1, 1, 2, 3]), random_taps(rng, 6)
    rows = random_taps(rng, pick(rng, [3, elements // 400]))
    return case_of_tables(rng, [int(rng.integers(8, 24))], rows, columns, channels, random_dtypes(rng))


def joined_case(rng, elements):
    """Many planes of one short row. Their count may have no small factor."""
    channels, columns, rows = pick(rng, [1, 1, 2, 3]), random_taps(rng, 9), Taps.selecting(np.zeros(1, np.int64), 1)
    planes = log_uniform(rng, elements // 400) * pick(rng, [8, 30]) + pick(rng, [0, 1])
    return case_of_tables(rng, [planes], rows, columns, channels, random_dtypes(rng))


def pointwise_case(rng, elements):
    """One or two taps of a large reduction, or its backward, which is mostly zeros or repeats."""
    channels, kind = pick(rng, [1, 1, 2, 3, 7, 20]), pick(rng, ["nearest", "linear", "adaptive"])
    is_backward, height = kind != "linear" or rng.random() < 0.5, pick(rng, [1, log_uniform(rng, 40)])
    tables = []
    for size, ratio in ((height, log_uniform(rng, 9)), (log_uniform(rng, elements // height // channels) + 9, 9)):
        fewer = log_uniform(rng, max(size // ratio, 1))
        linear = clamped_taps(size, fewer, Grid.of_pixel_centres(size, fewer), LINEAR)
        nearest = Taps.selecting(linear.first, size)
        taps = {"linear": linear, "nearest": nearest, "adaptive": adaptive_taps(size, fewer)}[kind]
        tables.append(taps.transposed() if is_backward else taps)
    dtypes = pick(rng, [random_dtypes(rng), ["float64"] * 2])
    return case_of_tables(rng, random_batch(rng, 3), *tables, channels, dtypes)


def with_reversed_channels(case):
    source = case.source[..., ::-1]
    dtypes = case.geometry.source_dtype, case.geometry.target_dtype
    return case._replace(source=source, geometry=geometry_of(source, case.target, *dtypes))


def reversed_case(rng, elements):
    """Pixels of any width, whose channels are seen in reverse order."""
    channels = pick(rng, [2, 3, 5, 7, 16, 33, 64, 70, 130, 200])
    columns = random_taps(rng, max(elements // channels // 8, 6))
    rows = pick(rng, [Taps.selecting(np.zeros(1, np.int64), 1), random_taps(rng, 8)])
    return with_reversed_channels(case_of_tables(rng, [], rows, columns, channels, random_dtypes(rng)))


def gather_case(rng, elements):
    channels = pick(rng, CHANNELS)
    sizes = [log_uniform(rng, elements // channels // 8) for _ in range(2)]
    nearest = np.arange(sizes[1]) * sizes[0] // sizes[1]
    columns = pick(rng, [nearest, nearest[::-1].copy(), rng.permutation(nearest), np.arange(sizes[0] // 2, sizes[0])])
    rows = np.sort(rng.integers(5, size=rng.integers(1, 9)))
    batch = random_batch(rng, elements // channels // 8 // max(sizes))
    shapes = (*batch, 5, sizes[0], channels), (*batch, len(rows), len(columns), channels)
    return make_case(rng, "gather", (rows, columns), *shapes, [pick(rng, ["uint8", "int16", "int32", "int64"])] * 2)


def small_gather_case(rng, elements):
    """Many planes of a few pixels, or of one."""
    channels, sizes = pick(rng, [1, 1, 3, 7]), [pick(rng, [1, 1, 2, 4, 7]) for _ in range(4)]
    rows, columns = (rng.integers(size, size=count) for size, count in (sizes[:2], sizes[2:]))
    batch = (pick(rng, [1, 3]), log_uniform(rng, elements // 50))
    shapes = (*batch, *sizes[::2], channels), (*batch, *sizes[1::2], channels)
    return make_case(rng, "gather", (rows, columns), *shapes, [pick(rng, ["uint8", "int16", "int32", "int64"])] * 2)


def long_and_short_shapes(rng, elements):
    channels = pick(rng, [*CHANNELS, 1, 1, 2500])
    length = pick(rng, [log_uniform(rng, elements // channels), log_uniform(rng, 40), elements // channels // 2])
    batch = random_batch(rng, elements // channels // length)
    return (*batch, 1, length, channels), (*batch, 1, 1, channels)


def reduce_case(rng, elements):
    long, short = long_and_short_shapes(rng, elements)
    return make_case(rng, "reduce", (1 / long[-2],), long, short, random_dtypes(rng))


def broadcast_case(rng, elements):
    long, short = long_and_short_shapes(rng, elements)
    return make_case(rng, "broadcast", (1 / long[-2],), short, long, [pick(rng, FLOATS)] * 2)


def methods_checked(instruction_set, random_case, count, elements):
    return {random_case(np.random.default_rng(seed), elements).check(instruction_set) for seed in range(count)}


def test_apply_tables(instruction_set):
    reached = methods_checked(instruction_set, tables_case, 1000, 40_000)
    assert reached >= COMMON_METHODS | (
        set() if instruction_set == "portable" else SHUFFLING_METHODS | MASKED_LOAD_METHODS
    )


def test_apply_tables_to_uint8(instruction_set):
    reached = methods_checked(instruction_set, photo_case, 500, 90_000)
    assert reached >= ({"rows, tile", "tile, rows"} if instruction_set == "portable" else INTEGER_METHODS)


def test_apply_tables_that_shrink_rows(instruction_set):
    reached = methods_checked(instruction_set, shrinking_case, 300, 60_000)
    assert "rolling rows, tile" in reached


def test_apply_tables_of_two_rows(instruction_set):
    reached = methods_checked(instruction_set, two_rows_case, 500, 60_000)
    blending = {
        "shuffle, blend",
        "shuffle bytes, blend",
        "paired shuffle, blend",
        "masked load, blend",
        "downsample 2x2",
    }
    assert reached >= blending or instruction_set == "portable"


def test_apply_tables_of_long_windows(instruction_set):
    reached = methods_checked(instruction_set, sliding_case, 250, 40_000)
    assert reached >= {"sliding rows, scan", "rows, scan", "scan, rows"}


@pytest.mark.parametrize(("dtype", "method"), [("uint8", "byte boxes"), ("float64", "rows, channels")])
def test_apply_tables_of_boxes(instruction_set, dtype, method):
    reached = methods_checked(instruction_set, partial(box_case, dtype=dtype), 200, 130_000)
    assert method in reached or instruction_set == "portable"


@pytest.mark.parametrize("size", [(1, 2), (3, 3), (2, 3), (4, 4), (5, 10), (11, 11), (1, 127)])
def test_every_sum_of_a_box_of_bytes_is_rounded_to_even(instruction_set, size):
    """A column's sum is one more than that of a window's width before it, so the windows have every sum."""
    height, width = size
    column_sums = np.arange(255 * height * width + width) // width
    source = ((column_sums + np.arange(height)[:, None]) // height).astype(np.uint8)[..., None]
    target = np.empty((1, len(column_sums) - width + 1, 1), np.uint8)
    tables = tuple(
        window_taps(n, n - k + 1, Window(k, 1, 0, 0), count_padding=True, divisor=None)
        for n, k in zip(source.shape, size, strict=False)
    )
    geometry = geometry_of(source, target, "uint8", "uint8")
    Case("apply_tables", tables, source, target, target, geometry).run(instruction_set)
    np.testing.assert_array_equal(target.ravel(), np.rint(np.arange(target.size) / (height * width)))


@pytest.mark.parametrize(("channels", "count"), [(200, 60), (8209, 20), (8448, 20), (65_537, 3)])
def test_wide_pixels_along_one_axis_are_summed_as_rows(instruction_set, channels, count):
    """Many channels are grouped into pixels, which a prime number of them cannot be."""
    reached, one = set(), Taps.selecting(np.zeros(1, np.int64), 1)
    for seed in range(count):
        rng = np.random.default_rng(seed)
        windows = window_taps(30, 17, Window(14, 1, 0, 0), count_padding=True, divisor=None)
        filter = antialiased_taps(30, 7, Grid.of_pixel_centres(30, 7), CUBIC)
        case = case_of_tables(rng, [], one, (windows, filter)[seed % 2], channels, random_dtypes(rng))
        reached.add(case.check(instruction_set).split(",")[0])
    assert (reached >= {"rolling rows", "sliding rows"}) == (channels < 2**16)


def test_apply_tables_to_narrow_planes(instruction_set):
    assert "small planes" in methods_checked(instruction_set, narrow_case, 200, 400_000)


def test_apply_tables_to_rows_that_are_joined(instruction_set):
    assert "rows, tile" in methods_checked(instruction_set, joined_case, 400, 20_000)


def test_apply_tables_pointwise(instruction_set):
    assert "pointwise" in methods_checked(instruction_set, pointwise_case, 300, 30_000)


def test_apply_tables_to_reversed_channels(instruction_set):
    assert "reversed windows" in methods_checked(instruction_set, reversed_case, 300, 20_000)


@pytest.mark.parametrize(("channels", "dtype"), [(2, "uint8"), (3, "uint8"), (7, "int16"), (3, "int32")])
@pytest.mark.parametrize("width", [1, 5, 6, 47, 40_000])
def test_gather_of_reversed_channels(instruction_set, channels, dtype, width):
    """A single long row gets no table of shuffles."""
    for seed in range(4):
        rng = np.random.default_rng(seed)
        arguments = np.zeros(1, np.int64), np.sort(rng.integers(width, size=2 * width))
        shapes = (1, width, channels), (1, 2 * width, channels)
        with_reversed_channels(make_case(rng, "gather", arguments, *shapes, [dtype] * 2)).check(instruction_set)


def test_apply_tables_that_halve(instruction_set):
    assert (
        "downsample 2x2" in methods_checked(instruction_set, halving_case, 400, 5000) or instruction_set == "portable"
    )


@pytest.mark.parametrize("channels", [1, 3, 20])
@pytest.mark.parametrize(("sizes", "dtype"), [((2, 1), "float32"), ((9, 10), "float16"), ((1, 3), "uint8")])
def test_unaligned_lines_of_a_target_too_large_for_the_cache(instruction_set, channels, sizes, dtype):
    rows, columns = (
        clamped_taps(n * sizes[0], n * sizes[1], Grid.of_pixel_centres(*sizes), LINEAR)
        for n in (3, 1101 // channels | 1)
    )
    plane = case_of_tables(np.random.default_rng(0), [], rows, columns, channels, [dtype] * 2).source.copy()
    target_plane = (rows.out_size, columns.out_size, channels)
    planes = 25 * 2**20 // (math.prod(target_plane) * plane.itemsize)
    source, target = np.broadcast_to(plane, (planes, *plane.shape)), np.empty((planes, *target_plane), dtype)
    geometry = geometry_of(source, target, dtype, dtype)
    case = Case("apply_tables", (rows, columns), source, target, target.view(np.uint8), geometry)
    case.run(instruction_set)
    case._replace(source=plane).check_sums(target[0].astype(np.float64), "the first plane")
    assert (target.view(np.uint8) == target[0].view(np.uint8)).all()


def test_reduce(instruction_set):
    assert methods_checked(instruction_set, reduce_case, 300, 200_000) == {"sum lines", "sum channels"}


@pytest.mark.parametrize("length", [256, 257, 4096, 8191, 8192, 8193, 70_001])
def test_sums_of_the_largest_bytes_do_not_wrap_around(instruction_set, length):
    source, target = np.full((2, 1, length, 1), 255, np.uint8), np.empty((2, 1, 1, 1))
    source[1, 0, 1::2] = 0
    geometry = geometry_of(source, target, "uint8", "float64")
    Case("reduce", (1.0,), source, target, target.view(np.uint8), geometry).run(instruction_set)
    assert target.ravel().tolist() == [255 * length, 255 * -(-length // 2)]


@pytest.mark.parametrize(("channels", "dtype"), [(1, "uint16"), (3, "uint8"), (3, "float32"), (40, "float32")])
@pytest.mark.parametrize("step", [1, -1])
def test_copies_and_reversed_channels_too_large_for_the_cache(instruction_set, channels, dtype, step):
    rng, width = np.random.default_rng(0), 4001 // channels
    plane = rng.integers(64, size=(5, width, channels)).astype(dtype) * 4
    rows, halves = np.array([0, 1, 1, 4]), window_taps(5, 4, Window(2, 1, 0, 0), count_padding=True, divisor=None)
    means = (plane[:-1] // 2 + plane[1:] // 2, (halves, Taps.selecting(np.arange(width), width)))
    for primitive, (expected, arguments) in (
        ("gather", (plane[rows], (rows, np.arange(width)))),
        ("apply_tables", means),
    ):
        target = np.empty((18 * 2**20 // expected.nbytes, *expected.shape), dtype)
        source = np.broadcast_to(plane[..., ::step], (len(target), *plane.shape))
        geometry = geometry_of(source, target, dtype, dtype)
        Case(primitive, arguments, source, target, target.view(np.uint8), geometry).run(instruction_set)
        assert (target == expected[..., ::step]).all()


def test_broadcast(instruction_set):
    assert methods_checked(instruction_set, broadcast_case, 100, 140_000) == {"fill lines", "repeat channels"}


def test_gather(instruction_set):
    reached = methods_checked(instruction_set, gather_case, 400, 100_000)
    reached |= methods_checked(instruction_set, small_gather_case, 300, 100_000)
    assert reached >= {"copy", "copy pixels"} | (set() if instruction_set == "portable" else {"shuffle"})


@pytest.mark.parametrize(("channels", "start"), [(1, 0), (1, 1), (3, 0), (68, 0), (68, 2)])
def test_a_target_too_large_for_the_cache(instruction_set, channels, start):
    rng = np.random.default_rng(0)
    taps = clamped_taps(17, 68, Grid.of_pixel_centres(17, 68), LINEAR)
    planes = 2**23 // (68 * 68 * channels)
    for primitive, arguments, source_plane, target_plane in [
        ("apply_tables", (taps, taps), (17, 17, channels), (68, 68, channels)),
        ("broadcast", (0.5,), (1, 1, channels), (1, 68 * 68, channels)),
    ]:
        # Eighths of small integers add up exactly, in any order.
        plane = rng.integers(256, size=source_plane).astype(np.float32)
        source = np.broadcast_to(plane, (planes, *source_plane))
        memory = np.empty(start + planes * math.prod(target_plane), np.float32)
        target = memory[start:].reshape(planes, *target_plane)
        geometry = geometry_of(source, target, "float32", "float32")
        Case(primitive, arguments, source, target, memory.view(np.uint8), geometry).run(instruction_set)
        assert (target == in_float64(primitive, plane.astype(np.float64), target_plane, arguments)).all()
        assert np.isnan(memory[:start]).all()


@pytest.mark.parametrize(
    ("random_case", "count"),
    [
        (tables_case, 60),
        (photo_case, 12),
        (shrinking_case, 25),
        (two_rows_case, 40),
        (halving_case, 20),
        (sliding_case, 10),
        (box_case, 10),
        (narrow_case, 20),
        (joined_case, 10),
        (pointwise_case, 20),
        (reduce_case, 12),
        (broadcast_case, 6),
        (gather_case, 12),
    ],
)
def test_same_bits_for_any_thread_count(instruction_set, random_case, count):
    for seed in range(count):
        case = random_case(np.random.default_rng(seed), 1_500_000)
        results = set()
        for threads in (1, 2, 7):
            with using_threads(threads):
                method = case.run(instruction_set)
            results.add(case.target_memory.tobytes())
        assert len(results) == 1, f"{method}: {case.geometry}"


def converted(instruction_set, values, source_dtype, target_dtype):
    source = values.reshape(1, 1, -1)
    target = np.empty(source.shape, STORAGE[target_dtype])
    geometry = geometry_of(source, target, source_dtype, target_dtype)
    _extension.reduce(instruction_set, native._sized(geometry), 1.0)[0](source, target, None, 0)
    return target.ravel()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "uint8", "uint16", "int16"])
def test_every_value_loads_exactly_and_every_tie_rounds_to_even(instruction_set, dtype):
    storage = STORAGE[dtype]
    stored = np.arange(256**storage.itemsize).astype(f"uint{8 * storage.itemsize}").view(storage)
    with np.errstate(all="ignore"):
        values = decode(stored, dtype).astype(np.float32)
        assert np.array_equal(converted(instruction_set, stored, dtype, "float32"), values, equal_nan=True)

        finite = np.sort(values[np.isfinite(values)])
        ties = finite[:-1] / 2 + finite[1:] / 2
        beyond = np.float32([-np.inf, -3e38, -3e9, -65520, -65519, 65519, 65520, 3e9, 3e38, np.inf])
        near = [np.nextafter(ties, np.float32(limit)) for limit in (-np.inf, np.inf)]
        values = np.concatenate([values, ties, *near, beyond])
        expected = decode(encode(values, dtype), dtype)
        result = decode(converted(instruction_set, values, "float32", dtype), dtype)
        assert np.array_equal(result, expected, equal_nan=True)


def test_a_table_that_leaves_its_axis_is_refused():
    source, target = np.zeros((1, 4, 1), np.float32), np.zeros((1, 2, 1), np.float32)
    geometry = geometry_of(source, target, "float32", "float32")
    one_row, beyond = np.zeros(1, np.int64), np.array([0, 4])
    with pytest.raises(ValueError, match="a run leaves its axis"):
        native.apply_tables(geometry, Taps.selecting(one_row, 1), Taps.selecting(beyond, 4))
    with pytest.raises(ValueError, match="indices do not fit"):
        native.gather(geometry, one_row, beyond)


def test_a_huge_window_is_not_expanded():
    size, window = 100_000, Window(50_000, 1, 0, 0)
    columns = window_taps(size, window.out_size(size, ceil_mode=False), window, count_padding=True, divisor=None)
    for taps in (columns, columns.transposed()):
        source, target = np.empty((1, taps.in_size, 1), np.float32), np.empty((1, taps.out_size, 1), np.float32)
        geometry = geometry_of(source, target, "float32", "float32")
        step = native.apply_tables(geometry, Taps.selecting(np.zeros(1, np.int64), 1), taps)
        assert step.table_size < 2 * taps.nbytes  # One copy serves the sums, and one their rescue from an overflow.
        assert step.scratch_size == 0
