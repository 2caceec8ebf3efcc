"""Each instruction set's maxima and indexed moves against the NumPy back end, on random geometries."""

import math
from typing import NamedTuple

import numpy as np
import pytest

from cupool._backends import native
from cupool._backends import numpy as plain
from cupool._base.dtypes import COMPARED, FLOATS, decode, encode, position_type
from cupool._base.layout import IndexedGeometry
from cupool._tables.pooling import Window, adaptive_windows, sliding_windows
from cupool._tables.windows import Windows

from native_cases import (
    CHANNELS,
    FILLER,
    _extension,
    as_float64,
    assert_close,
    axes_of,
    each_instruction_set,
    filler_like,
    random_batch,
    random_values,
    random_view,
)
from seeding import log_uniform, pick
from threads import using_threads

LANES = [
    "channels",
    "planes",
    "every column",
    *(f"every {nth} column" for nth in ("other", "third", "fourth")),
    "any columns",
]
MAX_METHODS = {
    "blocks": {*LANES, *(f"{lanes}, rows" for lanes in LANES)},
    "separable": {"separable", "separable, folds", "separable, shifts", "separable, scans"},
    "runs": {"runs"},
    "reductions": {"reductions"},
}


def assert_same_bits(result, expected, dtype, label):
    """But any NaN is as good as another."""
    is_same = result.view(f"u{result.itemsize}") == expected.view(f"u{result.itemsize}")
    if dtype in FLOATS:
        is_same |= np.isnan(decode(result, dtype)) & np.isnan(decode(expected, dtype))
    assert is_same.all(), label


class Pooling(NamedTuple):
    batch: list
    windows: list
    channels: int
    dtype: str
    index_dtype: str | None

    def shape(self, size):
        return (*self.batch, *(getattr(table, size) for table in self.windows), self.channels)

    def geometry(self, source, target, indices=None):
        *outer, channels = axes_of(source, target, target if indices is None else indices)
        rank = len(self.batch)
        return IndexedGeometry(tuple(outer[:rank]), tuple(outer[rank:]), channels, self.dtype, self.index_dtype)

    def plainly(self, primitive, source, size, indices):
        """The NumPy back end's target, whose spatial axes have the tables' `size`."""
        target = np.empty(self.shape(size), source.dtype)
        tables = [] if primitive == "put" else [self.windows]
        with np.errstate(all="ignore"):
            getattr(plain, primitive)(self.geometry(source, target, indices), *tables).run(
                source, target, indices, None, 0
            )
        return target

    def natively(self, rng, instruction_set, primitive, values, size, given=None, threads=(1,), forced=()):
        """The method, the target and any indices written, from views that `rng` chooses, on each count of threads."""
        is_plain = rng.random() < 0.6

        def view(shape, dtype, content=None):
            array, memory = random_view(rng, shape, dtype, is_plain or rng.random() < 0.4)
            if content is not None:
                array[...] = content
                array.flags.writeable = False
            return array, memory

        source, _ = view(values.shape, self.dtype, values)
        arrays = [view(self.shape(size), self.dtype)]
        if self.index_dtype:
            arrays.append(view(self.shape("out_size"), self.index_dtype, given))
        written = arrays if given is None else arrays[:1]
        geometry = self.geometry(source, *(array for array, _ in arrays))
        run, _, _, method = getattr(_extension, primitive)(
            instruction_set, geometry, native._window_arrays(self.windows), *forced
        )

        outcomes = set()
        for count in threads:
            with using_threads(count):
                run(source, *(array for array, _ in arrays), None, 0)
            results = [array.copy() for array, _ in written]
            outcomes.add(tuple(result.tobytes() for result in results))
            for array, memory in written:
                array[...] = filler_like(array)
                assert (memory == FILLER).all(), (method, geometry)
        assert len(outcomes) == 1, (method, geometry)
        return method, *results


def random_windows(rng, largest):
    in_size = pick(rng, [log_uniform(rng, largest), int(rng.integers(largest)) + 1])
    kind = pick(rng, ["sliding"] * 6 + ["adaptive", "adaptive", "whole"])
    if kind == "whole":
        return Windows.whole(in_size)
    if kind == "adaptive":
        return adaptive_windows(in_size, log_uniform(rng, min(2 * in_size, largest)))
    size, dilation = (
        pick(rng, [2, 3, 3, 4, 5, 7, log_uniform(rng, min(in_size, 300))]),
        pick(rng, [1, 1, 1, 1, 2, 5]),
    )
    stride, span = pick(rng, [1, 1, 2, 2, 2, 3, 4, 4, size]), (size - 1) * dilation + 1
    before = pick(rng, [0, size // 2, span // 2])
    window = Window(size, stride, before, max(before, span - in_size - before), dilation)
    return sliding_windows(in_size, window.out_size(in_size, pick(rng, [False, True])), window)


def random_pooling(rng, elements, dtypes):
    channels = pick(rng, [*CHANNELS, 1, 1, 1, 1, 1, 1, 600])
    room, windows = elements // channels, []
    rank = pick(rng, [1, 2, 2, 2, 2, 3, 4])
    for axes_left in range(rank, 0, -1):
        largest = min(room, pick(rng, [16, 70, 2 * round(room ** (1 / axes_left)), room // 3 ** (axes_left - 1)]))
        windows.insert(0, random_windows(rng, max(largest, 2)))
        room //= max(windows[0].in_size, windows[0].out_size)
    batch = [min(room, 37)] if room > 16 and rng.random() < 0.4 else random_batch(rng, room)
    positions = position_type(math.prod(table.radix for table in windows))
    index_dtype = pick(rng, ["int64", "int64", positions, positions, pick(rng, [positions, "uint32", "uint64"])])
    return Pooling(batch, windows, channels, pick(rng, [*dtypes, *["float32"] * len(dtypes)]), index_dtype)


def troubled_values(rng, shape, dtype):
    """Often full of ties, of zeros with either sign, or of the lowest value."""
    values = random_values(rng, shape, dtype, with_nans=False)
    if dtype in FLOATS:
        specials = pick(rng, [[-0.0, 0.0, -1], [-np.inf], [np.nan], [np.inf, -np.inf], [np.nan, np.inf, 7]])
        specials = encode(np.array(specials), dtype)
    else:
        specials = np.array(pick(rng, [[np.iinfo(dtype).min], [np.iinfo(dtype).max, 1]]), dtype)
    is_special = rng.random(shape, np.float32) < pick(rng, [0, 0.002, 0.2, 0.95, 1])
    values[is_special] = rng.choice(specials, is_special.sum())
    return values


def random_indices(rng, pooling, wild):
    """Those of a max, and a share of others: -1, any bits, or near the valid ones."""
    shape, dtype = pooling.shape("out_size"), pooling.index_dtype
    indices = np.empty(shape, dtype)
    keys = pick(rng, [np.zeros, rng.random])(pooling.shape("in_size"))
    pooling._replace(dtype="float64").plainly("window_max", keys, "out_size", indices)
    places = math.prod(table.in_size if dtype == "int64" else table.radix for table in pooling.windows)
    is_wild = rng.random(shape) < wild
    others = pick(rng, [random_values(rng, shape, dtype, False), rng.integers(-2, places + 2, shape).astype(dtype)])
    return np.where(is_wild, others, indices)


def check_window_max(rng, instruction_set, pooling, threads=(1,), forced=None, share_with_indices=0.65):
    values = troubled_values(rng, pooling.shape("in_size"), pooling.dtype)
    indices = np.empty(pooling.shape("out_size"), pooling.index_dtype)
    maxima = pooling.plainly("window_max", values, "out_size", indices)
    if pooling.dtype in FLOATS:  # NumPy's maximum may take either of two zeros
        maxima = np.where(
            decode(maxima, pooling.dtype) == 0, pooling.plainly("take", values, "out_size", indices), maxima
        )
    if rng.random() >= share_with_indices:
        pooling = pooling._replace(index_dtype=None)
    method, result, *found = pooling.natively(
        rng, instruction_set, "window_max", values, "out_size", None, threads, [forced]
    )
    assert_same_bits(result, maxima, pooling.dtype, (method, pooling))
    assert all(np.array_equal(each, indices) for each in found), (method, pooling)
    return method


def check_max_pool_backward(rng, instruction_set, pooling, threads=(1,)):
    gradients = random_values(rng, pooling.shape("out_size"), pooling.dtype, with_nans=rng.random() < 0.3)
    indices = random_indices(rng, pooling, wild=0)
    method, result = pooling.natively(rng, instruction_set, "max_pool_backward", gradients, "in_size", indices, threads)
    wide, exact = as_float64(gradients, pooling.dtype), pooling._replace(dtype="float64")
    expected, scale = (exact.plainly("max_pool_backward", terms, "in_size", indices) for terms in (wide, np.abs(wide)))
    assert_close(result, expected, scale, pooling.dtype, (method, pooling))
    return method


def check_move(rng, instruction_set, pooling, threads=(1,)):
    primitive = pick(rng, ["take", "put"]) if pooling.dtype in FLOATS else "put"
    pooling = pooling._replace(index_dtype="int64") if primitive == "put" else pooling
    source_size, size = ("out_size", "in_size") if primitive == "put" else ("in_size", "out_size")
    values = troubled_values(rng, pooling.shape(source_size), pooling.dtype)
    indices = random_indices(rng, pooling, wild=pick(rng, [0, 0.3]))
    method, result = pooling.natively(rng, instruction_set, primitive, values, size, indices, threads)
    assert result.tobytes() == pooling.plainly(primitive, values, size, indices).tobytes(), (primitive, pooling)
    return f"{primitive}, {method}"


def methods_checked(instruction_set, check, dtypes, count, elements, **options):
    generators = map(np.random.default_rng, range(count))
    return {check(rng, instruction_set, random_pooling(rng, elements, dtypes), **options) for rng in generators}


@each_instruction_set
@pytest.mark.parametrize(("forced", "count"), [("blocks", 400), ("reductions", 100)])
def test_window_max(instruction_set, forced, count):
    reached = methods_checked(instruction_set, check_window_max, COMPARED, count, 20_000, forced=forced)
    assert reached >= MAX_METHODS[forced]


@each_instruction_set
@pytest.mark.parametrize("share_with_indices", [0, 1])
def test_window_max_one_axis_at_a_time(instruction_set, share_with_indices):
    options = {"forced": "separable", "share_with_indices": share_with_indices}
    reached = methods_checked(instruction_set, check_window_max, COMPARED, 200, 20_000, **options)
    for rng in map(np.random.default_rng, range(40)):
        channels, dilation, stride = pick(rng, [1, 1, 3, 40]), pick(rng, [1, 1, 3]), pick(rng, [1, 1, 2, 7])
        size = int(rng.integers(20, 6000 // channels // dilation))
        before, after = rng.integers(size * dilation // 2, size=2).tolist()
        # The windows may all be longer than the axis.
        in_size = max(size * dilation - before - after, dilation) + log_uniform(rng, 3 * size)
        window = Window(size, stride, before, after, dilation)
        table = sliding_windows(in_size, window.out_size(in_size, ceil_mode=False), window)
        pooling = Pooling([2], [table], channels, pick(rng, COMPARED), pick(rng, ["int64", "uint16"]))
        reached.add(check_window_max(rng, instruction_set, pooling, **options))
    assert reached == MAX_METHODS["separable"] - ({"separable, folds"} if share_with_indices else set())


@each_instruction_set
@pytest.mark.parametrize("dtype", FLOATS)
def test_the_first_zero_and_the_last_nan_win_whichever_axis_goes_first(instruction_set, dtype):
    """Each window has its maximum in two corners, of which a pass down the columns would meet the later one first."""
    rng = np.random.default_rng(0)
    pooling = Pooling([], [Windows(n, np.arange(0, n, 2), np.full(n // 2, 2)) for n in (300, 400)], 1, dtype, None)
    values = np.full(pooling.shape("in_size"), -1.0)
    values[::2, 1::2], values[1::2, ::2] = 0.0, 0.0
    values[200, 1], values[211, 2], values[7, 9] = -0.0, -0.0, -np.nan
    expected = np.zeros(pooling.shape("out_size"))
    expected[100, 0], expected[3, 4] = -0.0, np.nan
    method, result = pooling.natively(
        rng, instruction_set, "window_max", encode(values, dtype), "out_size", forced=["separable"]
    )
    assert_same_bits(result, encode(expected, dtype), dtype, method)


@each_instruction_set
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("special", [-0.0, np.nan])
def test_a_first_pass_that_shrinks_much_hands_on_its_ties(instruction_set, dtype, special):
    """The special tap has zeros after it in its own column, and below the column before."""
    pooling = Pooling([], [adaptive_windows(64, 4), adaptive_windows(300, 100)], 1, dtype, None)
    values = np.zeros(pooling.shape("in_size"), dtype)
    values[::16], values[16, 31] = -1, special
    expected = np.zeros(pooling.shape("out_size"), dtype)
    expected[1, 10] = special
    for rng in map(np.random.default_rng, range(4)):
        method, result = pooling.natively(rng, instruction_set, "window_max", values, "out_size", forced=["separable"])
        assert_same_bits(result, expected, dtype, method)


@each_instruction_set
@pytest.mark.parametrize("channels", [2, 3, 7, 640])
def test_long_reductions_of_any_number_of_channels(instruction_set, channels):
    for seed, dtype in enumerate(dtype for dtype in COMPARED for _ in range(2)):
        pooling = Pooling([2], [Windows.whole(30_011 // channels)], channels, dtype, "int64")
        check_window_max(np.random.default_rng(seed), instruction_set, pooling, (1,), "reductions", seed % 2)


@each_instruction_set
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("channels", [2, 3, 5])
def test_long_pieces_of_few_channels_and_their_last_pixels(instruction_set, dtype, channels):
    """The last pixels fill no group, and hold a maximum."""
    for size in [*range(20, 70), 70_001]:
        pooling = Pooling([], [Windows.whole(size)], channels, dtype, "int64")
        source = np.zeros((size, channels), dtype)
        winners = [size - 1, size // 2, 0, size - 2, size - 9][:channels]
        source[winners, range(channels)] = 5
        rng = np.random.default_rng(size)
        _, values, indices = pooling.natively(
            rng, instruction_set, "window_max", source, "out_size", forced=["reductions"]
        )
        assert (values == 5).all() and indices.tolist() == [winners]


@each_instruction_set
@pytest.mark.parametrize("dtype", [dtype for dtype in COMPARED if dtype not in ("float16", "bfloat16")])
def test_windows_that_are_dense_runs(instruction_set, dtype):
    """Of any length from 16 bytes on, with pixels of every size that divides those."""
    reached, most_channels = [], 16 // np.dtype(dtype).itemsize
    for rng in map(np.random.default_rng, range(40)):
        channels = pick(rng, [1, 1, 2, most_channels // 2, most_channels])
        size = most_channels // channels + pick(rng, [0, 1, int(rng.integers(40)), log_uniform(rng, 1500)])
        table = pick(rng, [Windows.whole(size), adaptive_windows(7 * size + 3, 7), sliding(5 * size, 2 * size, size)])
        pooling = Pooling([2, log_uniform(rng, 40)], [table], channels, dtype, "int64")
        reached.append(check_window_max(rng, instruction_set, pooling, (1, 3), "runs", share_with_indices=0))
    assert reached.count("runs") > 20


@each_instruction_set
@pytest.mark.parametrize("forced", ["runs", "reductions"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int8", "uint64"])
@pytest.mark.parametrize("size", [16, 33, 131, 1100])
def test_each_tap_of_a_run_can_win(instruction_set, forced, dtype, size):
    pooling = Pooling([size], [Windows.whole(size)], 1, dtype, None)
    for winner, others in [(9, 1), (np.nan, 1), (-0.0, -1)] if dtype in FLOATS else [(9, 1)]:
        source, target = np.full((size, size, 1), others, dtype), np.empty((size, 1, 1), dtype)
        if winner == 0:
            source[np.triu_indices(size)] = 0  # which come later
        source[np.diag_indices(size)] = winner
        arguments = pooling.geometry(source, target), native._window_arrays(pooling.windows), forced
        run, *_, method = _extension.window_max(instruction_set, *arguments)
        run(source, target, None, 0)
        assert method == forced
        assert_same_bits(target, np.full_like(target, winner), dtype, winner)


@each_instruction_set
@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 1), ("int16", 2), ("float32", 1), ("float64", 2)])
def test_each_part_of_a_run_that_is_read_in_quarters_can_win(instruction_set, dtype, channels):
    """Every 16 bytes of the run have the winner of one line."""
    lines, pixels = 1031, 16 // np.dtype(dtype).itemsize // channels
    pooling = Pooling([lines], [Windows.whole(lines * pixels)], channels, dtype, None)
    for winner in [9, np.nan] if dtype in FLOATS else [9]:
        source = np.ones(pooling.shape("in_size"), dtype)
        source[range(lines), range(0, lines * pixels, pixels), 0] = winner
        target = np.empty(pooling.shape("out_size"), dtype)
        arguments = pooling.geometry(source, target), native._window_arrays(pooling.windows), "runs"
        run, *_, method = _extension.window_max(instruction_set, *arguments)
        run(source, target, None, 0)
        assert method == "runs"
        np.testing.assert_array_equal(target, source.max(1, keepdims=True))


@each_instruction_set
@pytest.mark.parametrize("dtype", ["float32", "float16", "float64", "int32", "uint32"])
@pytest.mark.parametrize("channels", [16, 37, 700])
def test_reversed_channels_are_turned_round_in_registers(instruction_set, dtype, channels):
    """In one pass and in two, whether the source is reversed or the results are."""
    for seed, (size, stride) in enumerate([(2, 2), (3, 1), (9, 1), (4, 4)] * 2):
        rng, index_dtype = np.random.default_rng(seed), ["int64", "uint8"][seed // 4]
        pooling = Pooling([], [sliding(n, size, stride) for n in (11, 12)], channels, dtype, index_dtype)
        values = troubled_values(rng, pooling.shape("in_size"), dtype)
        expected = np.empty(pooling.shape("out_size"), index_dtype)
        maxima = pooling.plainly("window_max", values, "out_size", expected)
        source, target, indices = values[..., ::-1].copy()[..., ::-1], np.empty_like(maxima), np.empty_like(expected)
        arguments = pooling.geometry(source, target, indices), native._window_arrays(pooling.windows), "blocks"
        _extension.window_max(instruction_set, *arguments)[0](source, target, indices, None, 0)
        np.testing.assert_array_equal(target, maxima)
        np.testing.assert_array_equal(indices, expected)


@each_instruction_set
def test_max_pool_backward(instruction_set):
    reached = methods_checked(instruction_set, check_max_pool_backward, FLOATS, 300, 20_000)
    dense = Pooling([2], [sliding(30, 3, 1)] * 2, 3, "bfloat16", "uint32")
    reached.add(check_max_pool_backward(np.random.default_rng(0), instruction_set, dense))
    routes = "runs of flat indices", "runs of positions", "decoded positions"
    assert reached >= {route + summing for route in routes for summing in ("", ", wide sums", ", slots")}


@each_instruction_set
@pytest.mark.parametrize("index_dtype", ["uint8", "int64"])
@pytest.mark.parametrize(("batch", "sizes", "channels"), [([99], [7, 6], 1), ([2], [60, 70], 3), ([], [9, 20, 30], 2)])
def test_runs_through_many_planes_and_many_bands(instruction_set, batch, sizes, channels, index_dtype):
    reached, others = set(), [(3, 2, "float64"), (2, 2, "bfloat16"), (6, 1, "float32")]
    for seed, (size, stride, dtype) in enumerate(
        [(3, 2, "float32"), (2, 2, "float32"), (3, 1, "float16")] * 2 + others
    ):
        pooling = Pooling(batch, [sliding(n, size, stride) for n in sizes], channels, dtype, index_dtype)
        reached.add(check_max_pool_backward(np.random.default_rng(seed), instruction_set, pooling, (1, 3)))
    assert reached & {"runs of flat indices", "runs of positions"}


@each_instruction_set
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize(("batch", "sizes", "channels"), [([40], [30, 23], 1), ([2], [330, 400], 3), ([], [9000], 20)])
def test_sparse_gradients_of_halves_that_meet(instruction_set, batch, sizes, channels, dtype):
    """Each input lies in up to three windows along an axis, so many are the maximum of several."""
    stride = 8 if len(sizes) > 1 else 50
    for seed, index_dtype in enumerate(["uint16", "int64"] * 3):
        pooling = Pooling(batch, [sliding(n, 3 * stride - 2, stride) for n in sizes], channels, dtype, index_dtype)
        assert check_max_pool_backward(np.random.default_rng(seed), instruction_set, pooling, (1, 3)).endswith("slots")


def dense_backward(instruction_set, pooling, gradients, indices, order="C"):
    """The method and the target, whose layout is `order`."""
    target = np.full(pooling.shape("in_size"), np.nan, gradients.dtype, order)
    geometry, windows = pooling.geometry(gradients, target, indices), native._window_arrays(pooling.windows)
    run, *_, method = _extension.max_pool_backward(instruction_set, geometry, windows)
    run(gradients, target, indices, None, 0)
    return method, target


def middle_taps(pooling):
    """The flat index of each window's middle."""
    middles = np.ix_(*(table.first + table.count // 2 * table.dilation for table in pooling.windows))
    return np.ravel_multi_index(middles, [table.in_size for table in pooling.windows])[..., None]


@each_instruction_set
def test_a_band_with_more_gradients_than_a_half_can_number(instruction_set):
    pooling = Pooling([], [sliding(900, 801, 3)] * 2, 1, "float16", "int64")
    indices = middle_taps(pooling)
    gradients = np.random.default_rng(0).integers(1, 9, indices.shape).astype(np.float16)
    method, target = dense_backward(instruction_set, pooling, gradients, indices)
    assert method == "runs of flat indices, wide sums"
    assert (target == pooling.plainly("max_pool_backward", gradients, "in_size", indices)).all()


@each_instruction_set
@pytest.mark.parametrize("terms", [64, 65, 300])
def test_equal_gradients_that_all_meet_keep_the_tolerance(instruction_set, terms):
    """Their rounding errors all have one sign for many additions in a row."""
    channels = 4000
    pooling = Pooling([], [Windows(2, np.zeros(terms, int), np.full(terms, 2))], channels, "float32", "uint8")
    each = np.random.default_rng(0).uniform(1, 2, channels).astype(np.float32)
    gradients, indices = np.broadcast_to(each, (terms, channels)), np.ones((terms, channels), np.uint8)
    _, target = dense_backward(instruction_set, pooling, gradients, indices)
    np.testing.assert_allclose(target, np.outer([0, terms], each.astype(np.float64)), rtol=2e-6)


@each_instruction_set
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize(("size", "stride", "dilation"), [(2, 2, 1), (5, 1, 3), (9, 4, 2)])
def test_gradients_of_very_wide_pixels(instruction_set, dtype, size, stride, dilation):
    """A band has only some of the channels, and a piece may have fewer still."""
    window = Window(size, stride, 1, 1, dilation)
    windows = [sliding_windows(n, window.out_size(n, ceil_mode=False), window) for n in (20, 17)]
    for seed, index_dtype in enumerate(["uint8", "int64", "uint32"]):
        pooling = Pooling([], windows, 2501, dtype, index_dtype)
        check_max_pool_backward(np.random.default_rng(seed), instruction_set, pooling, (1, 3))


@each_instruction_set
@pytest.mark.parametrize(
    ("sizes", "method"), [((2**21, 11), "runs"), ((2**21 + 1, 3), "decoded"), ((5003, 4099), "runs")]
)
def test_flat_indices_beyond_the_precision_of_a_float_in_fortran_order(instruction_set, sizes, method):
    """Those of the first and the last column have quotients that are nearest to an integer."""
    rows, ends = (
        sliding(sizes[0], 1, 1 + sizes[0] // 9000),
        Windows(sizes[1], np.array([0, sizes[1] - 1]), np.ones(2, int)),
    )
    pooling = Pooling([], [rows, ends], 1, "float16", "int64")
    indices = middle_taps(pooling)
    found, target = dense_backward(instruction_set, pooling, np.ones(indices.shape, np.float16), indices, "F")
    assert found.startswith(method)
    assert (target[np.ix_(rows.first, ends.first)] == 1).all()
    assert np.count_nonzero(target.view(np.uint16)) == indices.size


@each_instruction_set
@pytest.mark.parametrize("index_dtype", ["uint8", "uint16", "uint32", "int64"])
def test_indices_in_fortran_order(instruction_set, index_dtype):
    rng = np.random.default_rng(0)
    pooling = Pooling([], [sliding(19, 3, 2), sliding(23, 2, 1), sliding(30, 5, 3)], 1, "float32", index_dtype)
    gradients = np.asfortranarray(rng.integers(99, size=pooling.shape("out_size")), np.float32)
    indices = np.empty(gradients.shape, index_dtype, "F")
    pooling.plainly("window_max", rng.random(pooling.shape("in_size"), np.float32), "out_size", indices)
    method, target = dense_backward(instruction_set, pooling, gradients, indices, "F")
    assert method.startswith("runs") == (index_dtype != "uint32")
    assert (target == pooling.plainly("max_pool_backward", gradients, "in_size", indices)).all()


def test_a_streamed_band_is_finished_before_strided_ones():
    """The target outgrows the cache. Each line's last band is a single pixel, so it alone is dense."""
    pooling = Pooling([400], [sliding(3, 1, 1)], 4096, "float32", "uint8")
    gradients = np.random.default_rng(0).random(pooling.shape("out_size"), np.float32)
    indices, target = np.zeros(gradients.shape, np.uint8), np.empty((400, 6, 4096), np.float32)[:, ::2]
    arguments = pooling.geometry(gradients, target, indices), native._window_arrays(pooling.windows)
    _extension.max_pool_backward("portable", *arguments)[0](gradients, target, indices, None, 0)
    np.testing.assert_array_equal(target, gradients)


@each_instruction_set
def test_take_and_put(instruction_set):
    reached = methods_checked(instruction_set, check_move, COMPARED, 60, 10_000)
    assert reached == {
        "take, flat indices",
        "take, decoded positions",
        "put, flat indices",
        "put, flat indices, planes as channels",
    }


@pytest.mark.parametrize("batch", [[2], [5003], [3, 700]])
def test_tiny_planes_are_filled_many_at_a_time(batch):
    rng = np.random.default_rng(0)
    pooling = Pooling(batch, [sliding(3, 2, 2), sliding(4, 2, 2)], 1, "float32", "int64")
    values = rng.random(pooling.shape("out_size"), np.float32)
    indices, target = rng.integers(-1, 14, values.shape), np.full(pooling.shape("in_size"), np.nan, np.float32)
    run, *_, method = _extension.put("portable", pooling.geometry(values, target, indices), ())
    with using_threads(3):
        run(values, target, indices, None, 0)
    assert method.endswith("planes as channels")
    np.testing.assert_array_equal(target, pooling.plainly("put", values, "in_size", indices))


@pytest.mark.parametrize("repeats", [0, 1, 2, 5000])
@pytest.mark.parametrize("threads", [1, 3])
def test_the_last_repeated_index_wins_in_a_large_fortran_plane(repeats, threads):
    rng = np.random.default_rng(repeats)
    pooling = Pooling([], [sliding(600, 1, 3), sliding(500, 1, 2)], 2, "float32", "int64")
    indices = rng.permutation(600 * 500)[:100_000].reshape(pooling.shape("out_size"))
    values = rng.integers(1, 99, indices.shape).astype(np.float32)
    # The later of each pair is the earlier in memory, and may be a zero.
    for row, column in zip(rng.integers(199, size=repeats), rng.integers(249, size=repeats), strict=True):
        indices[row + 1, column], values[row + 1, column] = indices[row, column + 1], (repeats - 1) * (1 + row % 2)
    target = np.full((500, 600, 2), np.nan, np.float32).swapaxes(0, 1)
    source, aux = (array.swapaxes(0, 1).copy().swapaxes(0, 1) for array in (values, indices))
    run, *_, method = _extension.put("portable", pooling.geometry(source, target, aux), ())
    with using_threads(threads):
        run(source, target, aux, None, 0)
    assert method == "flat indices in memory order"
    np.testing.assert_array_equal(target, pooling.plainly("put", values, "in_size", indices))


@each_instruction_set
@pytest.mark.parametrize("forced", MAX_METHODS)
def test_windows_that_use_only_every_other_input(instruction_set, forced):
    for seed, (size, stride, dilation) in enumerate([(3, 2, 2), (2, 4, 6), (9, 3, 3), (4, 4, 2)] * 3):
        rng, window = np.random.default_rng(seed), Window(size, stride, dilation * (seed % 3), dilation, dilation)
        windows = [sliding_windows(n, window.out_size(n, ceil_mode=True), window) for n in (41, 50)]
        pooling = Pooling([2], windows, pick(rng, [1, 20]), pick(rng, COMPARED), pick(rng, ["int64", "uint8"]))
        check_window_max(rng, instruction_set, pooling, forced=forced)


@each_instruction_set
def test_wild_indices_send_no_gradient_beyond_its_own_channel(instruction_set):
    for rng in map(np.random.default_rng, range(40)):
        pooling = random_pooling(rng, 10_000, ["float32", "float64"])
        is_live = rng.random((*pooling.batch, *[1] * len(pooling.windows), pooling.channels)) < 0.5
        gradients = np.broadcast_to(is_live, pooling.shape("out_size")).astype(pooling.dtype)
        indices = random_indices(rng, pooling, wild=0.5)
        method, result = pooling.natively(rng, instruction_set, "max_pool_backward", gradients, "in_size", indices)
        assert np.isfinite(result).all() and not (result * ~is_live).any(), (method, pooling)


def sliding(in_size, size, stride):
    window = Window(size, stride, size // 2, size // 2)
    return sliding_windows(in_size, window.out_size(in_size, ceil_mode=False), window)


@each_instruction_set
@pytest.mark.parametrize(
    ("windows", "channels", "method"),
    [
        ([sliding(500, 3, 2), sliding(601, 3, 2)], 1, "every other column"),
        ([sliding(4, 3, 1), sliding(70_001, 2, 5)], 1, "any columns"),
        ([sliding(5, 3, 2), sliding(40, 3, 2), sliding(40, 3, 2)], 50, "channels"),
        ([sliding(40, 9, 1), sliding(44, 9, 1)], 100, "channels, rows"),
        ([sliding(400, 40, 1), sliding(600, 51, 1)], 1, "separable, scans"),
        ([sliding(7, 3, 2), Windows.whole(40_000)], 1, "reductions in parts"),
        ([Windows.whole(300), Windows.whole(100)], 9, "reductions in parts"),
    ],
)
def test_one_large_plane_has_the_same_bits_for_any_thread_count(instruction_set, windows, channels, method):
    rng = np.random.default_rng([len(instruction_set), channels, windows[0].in_size])
    positions = position_type(math.prod(table.radix for table in windows))
    pooling = Pooling([], windows, channels, "float32", pick(rng, [positions, "int64"]))
    [forced] = [name for name, methods in MAX_METHODS.items() if method.removesuffix(" in parts") in methods]
    assert check_window_max(rng, instruction_set, pooling, (1, 2, 7), forced) == method
    pick(rng, [check_max_pool_backward, check_max_pool_backward, check_move])(rng, instruction_set, pooling, (1, 2, 7))


@each_instruction_set
def test_an_index_beyond_32_bits(instruction_set):
    size = 2**17
    line = np.arange(size, dtype=np.float32)
    source = np.broadcast_to(line[:, None], (size, size, 1))
    corners = Windows(size, np.array([0, size - 2]), np.array([2, 2]))
    values, indices = np.empty((2, 2, 1), np.float32), np.empty((2, 2, 1), np.int64)
    geometry = Pooling([], [corners] * 2, 1, "float32", "int64").geometry(source, values, indices)
    _extension.window_max(instruction_set, geometry, native._window_arrays([corners] * 2))[0](
        source, values, indices, None, 0
    )
    assert indices.ravel().tolist() == [row * size + column for row in (0, size - 2) for column in (1, size - 1)]


@each_instruction_set
@pytest.mark.parametrize("channels", [1, 24])
def test_a_gradient_too_large_for_the_cache(instruction_set, channels):
    rng = np.random.default_rng(0)
    one = Pooling([], [sliding(61, 3, 2)] * 2, channels, "float32", "uint8")
    gradients, indices = rng.integers(99, size=one.shape("out_size")).astype(np.float32), random_indices(rng, one, 0)
    many = one._replace(batch=[2**23 // math.prod(one.shape("in_size"))])
    source, aux = (np.broadcast_to(array, many.shape("out_size")) for array in (gradients, indices))
    _, target = dense_backward(instruction_set, many, source, aux)
    assert (target == one.plainly("max_pool_backward", gradients, "in_size", indices)).all()


def test_a_window_that_leaves_its_axis_is_refused():
    beyond = Windows(4, np.array([0, 2]), np.array([2, 2]), dilation=2)
    pooling = Pooling([], [beyond], 1, "float32", None)
    with pytest.raises(ValueError, match="a window leaves its axis"):
        native.window_max(pooling.geometry(np.zeros((4, 1), np.float32), np.zeros((2, 1), np.float32)), [beyond])
