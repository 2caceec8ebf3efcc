"""Each instruction set's steps against the NumPy back end, on random geometries that reach every method.

Every array touches an unreadable page, and has filler in its gaps that must be neither used nor changed.
"""

import ctypes
import dataclasses
import math
import mmap
import os
from typing import NamedTuple

import numpy as np
import pytest

from cupool._backends import native
from cupool._backends import numpy as plain
from cupool._base.dtypes import AVERAGED, FLOATS, STORAGE, decode, encode
from cupool._base.layout import Axis, Geometry
from cupool._tables.filters import CUBIC, LANCZOS3, LINEAR
from cupool._tables.pooling import Window, adaptive_taps, window_taps
from cupool._tables.resampling import Grid
from cupool._tables.taps import Taps

from filter_tables import antialiased_taps, clamped_taps

if not native.is_built() and not os.environ.get("CI"):
    pytest.skip("the C++ extension is not built", allow_module_level=True)

from cupool._backends.native import _extension

FILLER = 0xFF  # a NaN in every float type
PROT_NONE = 0
LAST_PLACE = {"float16": 2**-10, "bfloat16": 2**-7}
CHANNELS = [1, 1, 1, 1, 2, 3, 3, 4, 5, 8, 17, 20, 64, 70, 130]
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
SHUFFLING_METHODS = {"rows, shuffle", "shuffle, rows"}
MASKED_LOAD_METHODS = {"rows, masked load", "masked load, rows"}
INTEGER_METHODS = {
    "byte rows, shuffle",
    "byte rows, masked load",
    "byte rows, tile",
    "byte rows, channels",
    "shuffle bytes, rows",
}

mprotect = ctypes.CDLL(None).mprotect
mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


@pytest.fixture(params=_extension.instruction_sets())
def instruction_set(request):
    return request.param


@pytest.fixture(autouse=True)
def restore_thread_count():
    before = native.get_num_threads()
    yield
    native.set_num_threads(before)


def choose(rng, options):
    return options[rng.integers(len(options))]


def log_uniform(rng, largest):
    return int(math.exp(rng.uniform(0, math.log(largest + 1))))


def guarded_bytes(rng, size):
    """Filler that starts or ends at a page which cannot be touched."""
    inner = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    pages = np.frombuffer(mmap.mmap(-1, inner + 2 * mmap.PAGESIZE), np.uint8)
    for offset in (0, mmap.PAGESIZE + inner):
        assert mprotect(pages.ctypes.data + offset, mmap.PAGESIZE, PROT_NONE) == 0
    start = mmap.PAGESIZE + choose(rng, [0, inner - size])
    memory = pages[start : start + size]
    memory[...] = FILLER
    return memory


def random_view(rng, shape, dtype, is_plain):
    """An array and its memory. Unless plain, it may be cropped, stepped, reversed, permuted or misaligned."""
    itemsize = STORAGE[dtype].itemsize
    order = rng.permutation(len(shape)) if not is_plain and rng.random() < 0.3 else range(len(shape))
    strides, stride = [0] * len(shape), itemsize
    for axis in reversed(order):
        step, margin = (1, 0) if is_plain else (choose(rng, [1, 1, 1, 1, -1, 2]), choose(rng, [0, 0, 1, 3]))
        strides[axis] = stride * step
        stride *= shape[axis] * abs(step) + margin
    reach = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    misalignment = 0 if is_plain else choose(rng, [0, 1])
    memory = guarded_bytes(rng, sum(map(abs, reach)) + itemsize + misalignment)
    start = misalignment - sum(min(offset, 0) for offset in reach)
    return np.ndarray(shape, STORAGE[dtype], memory, start, strides), memory


def random_values(rng, shape, dtype, with_nans):
    storage = STORAGE[dtype]
    if dtype not in FLOATS:
        return rng.integers(np.iinfo(storage).min, np.iinfo(storage).max, shape, storage, endpoint=True)
    values = rng.random(shape, np.float32 if dtype != "float64" else np.float64) * 200 - 50
    if with_nans:
        values.flat[rng.integers(values.size, size=4)] = [np.inf, -np.inf, np.inf, np.nan]
    return encode(values, dtype)


def geometry_of(source, target, source_dtype, target_dtype):
    strides = [[stride // array.itemsize for stride in array.strides] for array in (source, target)]
    *batch, rows, columns, channels = map(Axis, source.shape, target.shape, *strides)
    return Geometry(tuple(batch), rows, columns, channels, source_dtype, target_dtype)


def in_float64(primitive, values, target_shape, arguments):
    result = np.empty(target_shape)
    getattr(plain, primitive)(geometry_of(values, result, "float64", "float64"), *arguments).run(
        values, result, None, 0
    )
    return result


class Case(NamedTuple):
    primitive: str
    arguments: tuple
    source: np.ndarray
    target: np.ndarray
    target_memory: np.ndarray
    geometry: Geometry

    def run(self, instruction_set):
        """Returns the name of the method."""
        arguments = [native._arrays(value) if isinstance(value, Taps) else value for value in self.arguments]
        prepare = getattr(_extension, self.primitive)
        run, _, scratch_size, method = prepare(instruction_set, native._sized(self.geometry), *arguments)
        self.target_memory[...] = FILLER
        run(self.source, self.target, np.full(scratch_size, FILLER, np.uint8) if scratch_size else None, 0)
        return method

    def check(self, instruction_set):
        method = self.run(instruction_set)
        result = self.target.copy()
        label = f"{method}: {self.geometry}"
        self.target[...] = np.full(result.itemsize, FILLER, np.uint8).view(result.dtype)
        assert (self.target_memory == FILLER).all(), label
        if self.primitive == "gather":
            rows, columns = self.arguments
            assert np.array_equal(result, self.source[..., rows[:, None], columns, :]), label
        else:
            self.check_sums(decode(result, self.geometry.target_dtype).astype(np.float64), label)
        return method

    def check_sums(self, result, label):
        dtype = self.geometry.target_dtype
        values = decode(self.source, self.geometry.source_dtype).astype(np.float64)
        expected = in_float64(self.primitive, values, result.shape, self.arguments)
        absolute = [
            dataclasses.replace(value, weights=abs(value.weights)) if isinstance(value, Taps) else abs(value)
            for value in self.arguments
        ]
        largest = np.full((*values.shape[-3:-1], 1), np.abs(values[np.isfinite(values)]).max(initial=0))
        scale = in_float64(self.primitive, largest, (*result.shape[-3:-1], 1), absolute)
        tolerance = (1e-10 if dtype == "float64" else 2e-6) * scale
        if dtype not in FLOATS:
            expected = expected.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
            tolerance = 0.5 + np.maximum(0.1, tolerance)
        is_finite = np.isfinite(expected)
        assert np.array_equal(result[~is_finite], expected[~is_finite], equal_nan=True), label
        result, expected = np.where(is_finite, result, 0), np.where(is_finite, expected, 0)
        if dtype in LAST_PLACE:
            tolerance = tolerance + np.maximum(LAST_PLACE[dtype] * np.abs(expected), 2**-24)
        assert (np.abs(result - expected) <= tolerance).all(), label


def make_case(rng, primitive, arguments, source_shape, target_shape, dtypes):
    is_plain = rng.random() < 0.6
    source, _ = random_view(rng, source_shape, dtypes[0], is_plain or rng.random() < 0.3)
    with_nans = dtypes[1] in FLOATS and rng.random() < 0.4
    source[...] = random_values(rng, source_shape, dtypes[0], with_nans)
    if not is_plain and rng.random() < 0.2:
        source = np.broadcast_to(source[(slice(None),) * rng.integers(source.ndim) + (slice(1),)], source_shape)
    source.flags.writeable = False
    target, memory = random_view(rng, target_shape, dtypes[1], is_plain or rng.random() < 0.5)
    return Case(primitive, arguments, source, target, memory, geometry_of(source, target, *dtypes))


def random_dtypes(rng):
    dtype = choose(rng, [*AVERAGED, "float32", "float32", "uint8"])
    between = dtype if dtype == "float64" else "float32"
    return choose(rng, [(dtype, dtype)] * 4 + [(dtype, between), (between, dtype)])


def random_batch(rng, room):
    batch = []
    for _ in range(rng.integers(3)):
        batch.append(log_uniform(rng, max(min(room, 40), 1)))
        room //= batch[-1]
    return batch


def scattered_taps(rng, in_size, out_size):
    """Runs in no order, some of them empty and some with zeros inside."""
    width = min(in_size, rng.integers(1, 7))
    weights = rng.uniform(-0.5, 0.5, (out_size, width)) * (rng.random((out_size, width)) < 0.6)
    first = np.arange(out_size) * in_size // out_size + rng.integers(-3, 4, out_size)
    return Taps.general(first.clip(0, in_size - width), weights, in_size)


def random_taps(rng, largest):
    in_size = choose(rng, [log_uniform(rng, largest), int(rng.integers(largest)) + 1])
    ratio = choose(rng, [0.5, 2, rng.uniform(0.3, 1), rng.uniform(1, 3), 1 / log_uniform(rng, 60)])
    out_size = min(max(round(in_size * ratio), 1), largest)
    kind = choose(rng, ["window", "adaptive", "clamped", "antialiased", "scattered"])
    if kind == "window":
        size = log_uniform(rng, min(in_size, choose(rng, [4, 100])))
        window = Window(size, log_uniform(rng, size + 2), size // 2, size // 2)
        taps = window_taps(in_size, window.out_size(in_size, ceil_mode=True), window, count_padding=True, divisor=None)
    elif kind == "adaptive":
        taps = adaptive_taps(in_size, out_size)
    elif kind == "scattered":
        taps = scattered_taps(rng, in_size, out_size)
    else:
        build = clamped_taps if kind == "clamped" else antialiased_taps
        grid = Grid.of_pixel_centres(in_size, out_size)
        taps = build(in_size, out_size, grid, choose(rng, [LINEAR, LINEAR, CUBIC, LANCZOS3]))
    return taps.transposed() if rng.random() < 0.3 else taps


def tables_case(rng, elements):
    channels = choose(rng, [*CHANNELS, 9001])
    room = max(elements // channels, 6)
    columns = random_taps(rng, min(room, choose(rng, [20, 200, 200, 3000, 20000])))
    room = max(room // max(columns.in_size, columns.out_size), 2)
    rows = Taps.selecting(np.zeros(1, np.int64), 1) if rng.random() < 0.2 else random_taps(rng, min(room, 300))
    batch = random_batch(rng, room // max(rows.in_size, rows.out_size))
    return case_of_tables(rng, batch, rows, columns, channels, random_dtypes(rng))


def photo_case(rng, elements):
    channels = choose(rng, [1, 1, 3, 3, 4, 96])
    rows, columns = random_taps(rng, 60), random_taps(rng, elements // 60 // channels)
    return case_of_tables(rng, [], rows, columns, channels, ["uint8"] * 2)


def two_rows_case(rng, elements):
    """Each output has one or two rows, and most of them to itself."""
    channels, dtype = choose(rng, [1, 1, 2, 3, 3, 4, 5, 20]), choose(rng, ["float32", "uint8"])
    tables = []
    is_halving = rng.random() < 0.3
    for largest in (12, min(elements // 60 // channels, 3000)):
        out_size = log_uniform(rng, largest // 3) + 1
        in_size = 2 * out_size + (0 if is_halving else choose(rng, [out_size, int(rng.integers(9 * out_size))]))
        tables.append(clamped_taps(in_size, out_size, Grid.of_pixel_centres(in_size, out_size), LINEAR))
    return case_of_tables(rng, random_batch(rng, 6), *tables, channels, [dtype] * 2)


def halving_case(rng, elements):
    """Planes of any width, with or without a row and a column to spare."""
    channels, window = choose(rng, [1, 1, 2, 3, 4]), Window(2, 2, 0, 0)
    sizes = [2 * log_uniform(rng, largest) + choose(rng, [0, 0, 1]) for largest in (10, 60)]
    tables = [window_taps(size, size // 2, window, count_padding=True, divisor=None) for size in sizes]
    batch = random_batch(rng, elements // math.prod(sizes) // channels)
    return case_of_tables(rng, batch, *tables, channels, [choose(rng, ["float32", "float32", "uint16", "int16"])] * 2)


def case_of_tables(rng, batch, rows, columns, channels, dtypes):
    shapes = (*batch, rows.in_size, columns.in_size, channels), (*batch, rows.out_size, columns.out_size, channels)
    return make_case(rng, "apply_tables", (rows, columns), *shapes, dtypes)


def gather_case(rng, elements):
    channels = choose(rng, CHANNELS)
    sizes = [log_uniform(rng, elements // channels // 8) for _ in range(2)]
    nearest = np.arange(sizes[1]) * sizes[0] // sizes[1]
    columns = choose(rng, [nearest, nearest[::-1].copy(), rng.permutation(nearest), np.arange(sizes[0] // 2, sizes[0])])
    rows = np.sort(rng.integers(5, size=rng.integers(1, 9)))
    batch = random_batch(rng, elements // channels // 8 // max(sizes))
    shapes = (*batch, 5, sizes[0], channels), (*batch, len(rows), len(columns), channels)
    return make_case(rng, "gather", (rows, columns), *shapes, [choose(rng, ["uint8", "int16", "int32", "int64"])] * 2)


def long_and_short_shapes(rng, elements):
    channels = choose(rng, [*CHANNELS, 1, 1, 2500])
    length = choose(rng, [log_uniform(rng, elements // channels), log_uniform(rng, 40), elements // channels // 2])
    batch = random_batch(rng, elements // channels // length)
    return (*batch, 1, length, channels), (*batch, 1, 1, channels)


def reduce_case(rng, elements):
    long, short = long_and_short_shapes(rng, elements)
    return make_case(rng, "reduce", (1 / long[-2],), long, short, random_dtypes(rng))


def broadcast_case(rng, elements):
    long, short = long_and_short_shapes(rng, elements)
    return make_case(rng, "broadcast", (1 / long[-2],), short, long, [choose(rng, FLOATS)] * 2)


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


def test_apply_tables_of_two_rows(instruction_set):
    reached = methods_checked(instruction_set, two_rows_case, 500, 60_000)
    blending = {"shuffle, blend", "shuffle bytes, blend", "masked load, blend", "downsample 2x2"}
    assert reached >= blending or instruction_set == "portable"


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


def test_broadcast(instruction_set):
    assert methods_checked(instruction_set, broadcast_case, 100, 140_000) == {"fill lines", "repeat channels"}


def test_gather(instruction_set):
    reached = methods_checked(instruction_set, gather_case, 400, 100_000)
    assert reached >= {"copy pixels"} | (set() if instruction_set == "portable" else {"shuffle"})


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
        (two_rows_case, 40),
        (halving_case, 20),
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
            native.set_num_threads(threads)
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
