"""Work and memory follow the arrays, not the length of an axis or of a window. They are counted, never timed."""

import tracemalloc

import numpy as np
import pytest

import cupool
from cupool._backends import native
from cupool._backends.numpy import indexed, linear
from cupool._engine.cache import cache
from cupool._engine.lower import blocks, long_axes
from cupool._tables import borders

import layouts
from seeding import seeded

LONG = 20_000
ALONG = {"axes": -1}
CALLS = {
    "doubling": (cupool.interpolate, {"scale_factor": 2, "mode": "linear"}),
    "corners": (cupool.interpolate, {"size": 17_001, "mode": "linear", "align_corners": True}),
    "nearest": (cupool.interpolate, {"scale_factor": 1.5}),
    "nearest halving": (cupool.interpolate, {"scale_factor": 0.5, "mode": "nearest-exact"}),
    "lanczos": (cupool.resize, {"size": 6000, "filter": "lanczos3", **ALONG}),
    "cubic": (cupool.resize, {"size": 29_989, "filter": "cubic", **ALONG}),
    "sparse": (cupool.resize, {"size": 2000, "antialias": False, **ALONG}),
    "area": (cupool.resize, {"size": 8000, "filter": "area", **ALONG}),
    "adaptive": (cupool.adaptive_avg_pool1d, {"output_size": 7500}),
    "sliding": (cupool.avg_pool1d, {"kernel_size": 41, "stride": 1, "padding": 20, "count_include_pad": False}),
    "padded": (cupool.avg_pool, {"window": 3, "stride": 5, "padding": 900, **ALONG}),
    "dilated": (cupool.avg_pool, {"window": 4, "stride": 3, "padding": 7, "dilation": 6, **ALONG}),
    "two axes": (cupool.resize, {"size": (5, 30_000), "axes": (1, 2)}),
    "lp": (cupool.lp_pool1d, {"norm_type": 2, "kernel_size": 3, "stride": 2, "ceil_mode": True}),
    "max": (cupool.max_pool1d, {"kernel_size": 4, "stride": 3, "padding": 2, "dilation": 2}),
    "adaptive max": (cupool.adaptive_max_pool1d, {"output_size": 6001}),
}


@pytest.mark.parametrize("name", CALLS)
def test_stretches_give_what_the_whole_table_does(backend, name, monkeypatch, cold_cache):
    if backend.name == "cuda" and name not in ("doubling", "sliding", "max"):
        pytest.skip("each kernel costs a compilation")
    op, options = CALLS[name]
    random = seeded("stretches", name)
    x = random.uniform(1, 2, (1, 2, LONG))
    monkeypatch.setattr(long_axes, "_SHORTEST_REPEATED_AXIS", 2**31)
    with cupool.cpu_backend("numpy"):
        expected, pullback = cupool.vjp(op, x, **options)
        grad_y = random.uniform(1, 2, expected.shape)
        expected_gradient = pullback(grad_y)
    cache.clear()

    lowered, lower = [], long_axes._lowered
    monkeypatch.setattr(long_axes, "_lowered", lambda *arguments: lowered.append(1) or lower(*arguments))
    for constant, value in [("MOST_KEPT", 1000), ("REPEATED", 500), ("PASSING", 5000)]:
        monkeypatch.setattr(long_axes, f"_{constant}_ENTRIES", value)
    monkeypatch.setattr(long_axes, "_SHORTEST_REPEATED_AXIS", 1000)
    monkeypatch.setattr(long_axes, "_MOST_KEPT_BYTES", 0)
    monkeypatch.setattr(long_axes, "_without_table", lambda *_: None)
    for layout in [layouts.contiguous] if backend.name == "cuda" else [*layouts.DENSE, layouts.reversed_]:
        np.testing.assert_allclose(backend.get(op(backend.put(layout(x)), **options)), expected, 1e-12)
        grad_x = cupool.vjp(op, backend.put(layout(x)), **options)[1](backend.put(layout(grad_y)))
        np.testing.assert_allclose(backend.get(grad_x), expected_gradient, 1e-12)
    assert lowered


def test_the_backward_has_every_tap_where_the_middle_output_lies_on_an_input(monkeypatch, cold_cache):
    x, grad_y = np.zeros(10_001), seeded("centred").uniform(1, 2, 30_001)
    expected = cupool.vjp(cupool.resize, x, len(grad_y), filter="lanczos5")[1](grad_y)
    cache.clear()
    for constant, value in [("MOST_KEPT_ENTRIES", 0), ("PASSING_ENTRIES", 5000), ("SHORTEST_REPEATED_AXIS", 1000)]:
        monkeypatch.setattr(long_axes, f"_{constant}", value)
    with cupool.cpu_backend("numpy"):
        np.testing.assert_allclose(cupool.vjp(cupool.resize, x, len(grad_y), filter="lanczos5")[1](grad_y), expected)


@pytest.mark.parametrize(("dtype", "stride"), [("int32", 1), ("int8", 2)])
def test_long_windows_beside_the_edge_keep_their_own_divisors(dtype, stride):
    x = seeded("divisors").integers(100, size=300_000)
    options = {"axes": 0, "stride": stride, "padding": 15_000, "count_include_pad": False}
    running, centres = np.concatenate([[0], x.cumsum()]), np.arange(0, len(x), stride)
    first, stop = np.maximum(centres - 15_000, 0), np.minimum(centres + 15_001, len(x))
    expected = np.rint((running[stop] - running[first]) / (stop - first))
    np.testing.assert_array_equal(cupool.avg_pool(x.astype(dtype), 30_001, **options), expected)


@pytest.mark.parametrize("size", [5000, 7001])
def test_stretches_of_labels_vote_as_the_whole_axis_does(size, monkeypatch, cold_cache):
    labels = seeded("labels").integers(4, size=(2, LONG)).astype(np.uint8)
    expected = cupool.resize_labels(labels, size, axes=1)
    cache.clear()
    for constant, value in [("MOST_KEPT_ENTRIES", 0), ("PASSING_ENTRIES", 5000), ("REPEATED_ENTRIES", 500)]:
        monkeypatch.setattr(long_axes, f"_{constant}", value)
    monkeypatch.setattr(long_axes, "_SHORTEST_REPEATED_AXIS", 1000)
    np.testing.assert_array_equal(cupool.resize_labels(labels, size, axes=1), expected)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        (cupool.blur_pool, ALONG),
        (cupool.resize, {"size": 2_100_001, "border": "wrap", **ALONG}),
        (cupool.avg_pool, {"window": 5, "stride": 1, "padding": 2, "border": "constant", **ALONG}),
        (cupool.max_pool1d, {"kernel_size": 5, "stride": 1}),
        (cupool.max_pool, {"window": (2, 5), "stride": 1, "padding": ((1, 0), (0, 0)), "axes": (0, 1)}),
    ],
    ids=["blur", "wrap", "constant", "max", "max of two axes"],
)
def test_the_backward_of_a_long_axis_takes_little_memory(op, options, cold_cache):
    x = np.ones((1, 3_000_000), np.float32)
    tracemalloc.start()
    try:
        y, pullback = cupool.vjp(op, x, **options)
        grad_x = pullback(y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(grad_x.sum(dtype=np.float64), y.size, 1e-5)
    assert peak - y.nbytes - grad_x.nbytes < 48 * 2**20


@pytest.mark.parametrize("name", ["numpy", "native"])
@pytest.mark.parametrize(("size", "filter"), [(4_000_000, "linear"), (1_200_007, "linear"), (125_000, "lanczos3")])
def test_a_long_axis_takes_little_memory(name, size, filter, cold_cache):
    x = np.ones(2_000_000, np.float32)
    with cupool.cpu_backend(name):
        tracemalloc.start()
        try:
            y = cupool.resize(x, size, axes=0, filter=filter)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    np.testing.assert_allclose(y, 1, 2e-6)
    assert peak - y.nbytes < 64 * 2**20
    assert cache.nbytes < 40 * 2**20  # Two such plans fit the cache.


@pytest.mark.parametrize(
    ("inputs", "outputs", "border"), [(1_000_000, 1001, "reflect"), (5 * 400_001, 5 * 250_003, "drop")]
)
def test_few_outputs_or_a_long_period_take_little_memory(inputs, outputs, border, cold_cache):
    x = np.arange(inputs, dtype=np.float32)
    tracemalloc.start()
    try:
        y = cupool.resize(x, outputs, axes=0, border=border)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_allclose(y[1:-1], (np.arange(1.5, outputs - 1) * inputs / outputs - 0.5), 2e-6, 0.1)
    assert peak - y.nbytes < 24 * 2**20


@pytest.mark.parametrize("border", ["edge", "symmetric", "constant"])
def test_few_outputs_of_a_long_axis_are_as_with_a_folded_table(border, monkeypatch, cold_cache):
    x, results = seeded("few outputs").uniform(1, 2, 70_001), []
    for most_inputs in (2**31, 1000):
        cache.clear()
        monkeypatch.setattr(borders, "_MOST_FOLDED_INPUTS", most_inputs)
        monkeypatch.setattr(blocks, "_MOST_WEIGHED_INPUTS", most_inputs)
        y, pullback = cupool.vjp(cupool.resize, x, 97, axes=0, filter="cubic", border=border)
        results.append(np.concatenate([y, pullback(x[:97])]))
    np.testing.assert_allclose(*results, 1e-11)


@pytest.mark.parametrize(
    ("op", "options"),
    [
        (cupool.resize, {"size": (5, 4, 7), "antialias": False}),
        (cupool.avg_pool, {"window": 2, "stride": (13, 17, 9), "padding": (15, 1, 0)}),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_a_sparse_volume_reads_only_the_planes_with_a_tap(op, options, dtype, monkeypatch, cold_cache):
    x = seeded("sparse").integers(200, size=(90, 80, 70)).astype(dtype)
    expected = x.astype(np.float64)
    for axis in range(3):
        along = {name: value[axis] if isinstance(value, tuple) else value for name, value in options.items()}
        expected = op(expected, axes=axis, **along)
    summed, apply = [], native.apply_tables
    monkeypatch.setattr(native, "apply_tables", lambda *given: summed.append(given[0]) or apply(*given))
    with cupool.cpu_backend("native"):
        np.testing.assert_allclose(op(x, axes=(0, 1, 2), **options), expected, 2e-6, 0.6 * (dtype == "uint8"))
    assert max(np.prod([axis.source_size for axis in geometry.axes]) for geometry in summed) < x.size / 100


def natively_and_plainly(monkeypatch, primitive, op, x, **options):
    """Checks the native result against NumPy's, and returns the geometries that the primitive was given."""
    geometries, prepare = [], getattr(native, primitive)
    monkeypatch.setattr(native, primitive, lambda *given: geometries.append(given[0]) or prepare(*given))
    with cupool.cpu_backend("numpy"):
        expected = op(x.astype(np.float64), **options)
    with cupool.cpu_backend("native"):
        np.testing.assert_allclose(
            op(x, **options), expected, 1e-3 if x.dtype == np.float16 else 2e-6, 0.6 * (x.dtype.kind != "f")
        )
    return geometries


@pytest.mark.parametrize("dtype", ["float16", "float64", "uint16"])
def test_sparse_columns_are_gathered_before_they_are_converted(dtype, monkeypatch, cold_cache):
    x = seeded("columns").integers(200, size=(300, 2000)).astype(dtype)
    [summed] = natively_and_plainly(
        monkeypatch, "apply_tables", cupool.resize, x, size=(290, 70), axes=(0, 1), antialias=False
    )
    assert summed.columns.source_size <= 2 * 70


@pytest.mark.parametrize("channels", [slice(None, None, -1), slice(3)])
@pytest.mark.parametrize(("primitive", "filter"), [("apply_tables", "linear"), ("gather", "nearest")])
def test_rows_are_read_in_order_beside_reversed_or_sliced_channels(
    primitive, filter, channels, monkeypatch, cold_cache
):
    x = seeded("channels").integers(200, size=(40, 50, 4)).astype(np.float32)[..., channels]
    [geometry] = natively_and_plainly(monkeypatch, primitive, cupool.resize, x, size=(23,), axes=(0,), filter=filter)
    assert not geometry.batch
    assert (geometry.rows.target_size, geometry.columns.target_size) == (23, 50)


def test_short_lines_are_not_paired_with_a_distant_axis(monkeypatch, cold_cache):
    x = seeded("distant").integers(200, size=(20, 30, 90)).astype(np.float32)
    passes = natively_and_plainly(monkeypatch, "apply_tables", cupool.resize, x, size=(60, 4), axes=(0, 2))
    assert [(each.columns.target_size, each.channels.target_size) for each in passes] == [(4, 1), (60, 120)]


def test_a_few_channels_do_not_each_get_a_long_table(monkeypatch, cold_cache):
    x = seeded("copies").integers(-9000, 9000, size=(28_000, 4)).astype(np.int16)
    passes = natively_and_plainly(monkeypatch, "apply_tables", cupool.avg_pool, x, window=7, stride=1, axes=(0,))
    assert sum(each.columns.target_size for each in passes) < len(x) / 4


def test_the_axis_that_shrinks_goes_first(backend):
    x = backend.put(np.ones((2, 300, 300), np.float32))
    plan = cupool.plan(cupool.resize, x, (300, 2, 300), axes=(0, 1, 2))
    assert plan.workspace_size < x.nbytes
    x = backend.put(np.ones((200, 200, 10), np.float32))
    plan = cupool.plan(cupool.resize, x, (4, 4, 500), axes=(0, 1, 2))
    assert plan.workspace_size < x.nbytes / 20


@pytest.mark.parametrize("window", [33, 100, 700])
@pytest.mark.parametrize("shape", [(1, 2, 3000), (1, 1, 800, 900)])
def test_numpy_does_not_go_through_the_taps_of_long_windows(shape, window, monkeypatch, cold_cache):
    def refuse(*_):
        raise AssertionError("went through the taps")

    monkeypatch.setattr(indexed, "_compare_taps", refuse)
    monkeypatch.setattr(linear.np, "einsum", refuse)
    x, rank = np.ones(shape, np.float32), len(shape) - 2
    with cupool.cpu_backend("numpy"):
        for name in ("avg", "max"):
            y, pullback = cupool.vjp(getattr(cupool, f"{name}_pool{rank}d"), x, window, 1, window // 2)
            assert pullback(y).shape == shape


@pytest.mark.parametrize("window", [100, 701])
@pytest.mark.parametrize("shape", [(1, 2, 3000), (1, 1, 800, 900)])
def test_the_native_back_end_scans_long_windows(shape, window, monkeypatch, cold_cache):
    methods = []
    for primitive in ("apply_tables", "window_max"):
        prepare = getattr(native._extension, primitive)
        record = lambda *arguments, prepare=prepare: methods.append(prepare(*arguments)) or methods[-1]  # noqa: E731
        monkeypatch.setattr(native._extension, primitive, record)
    x, rank = np.ones(shape, np.float32), len(shape) - 2
    with cupool.cpu_backend("native"):
        for name in ("avg", "max"):
            y, pullback = cupool.vjp(getattr(cupool, f"{name}_pool{rank}d"), x, window, 1, window // 2)
            pullback(y)
    # A line of single floats fills its vectors by rounds of shifts, and is scanned only where five are too few.
    maxima = "separable, shifts" if rank == 1 and window <= 4**5 else "separable, scans"
    sums = {"running sums", "rows, scan", "sliding rows, scan"}
    assert {method for *_, method in methods} - sums == {maxima}


@pytest.mark.parametrize(("window", "stride", "dilation"), [(40, 1, 1), (75, 2, 1), (36, 1, 3), (300, 1, 1)])
def test_long_windows_keep_infs_and_nans_local(backend, window, stride, dilation):
    random = seeded("long windows", window)
    x = random.integers(50, size=(2, 1000)).astype(np.float32)
    x[0, [100, 700, 710]] = np.inf, np.nan, np.nan
    options = {"window": window, "stride": stride, "dilation": dilation, "axes": 1}
    windows = np.lib.stride_tricks.sliding_window_view(x, (window - 1) * dilation + 1, 1)[:, ::stride, ::dilation]
    np.testing.assert_allclose(backend.get(cupool.avg_pool(backend.put(x), **options)), windows.mean(2, "f8"), 2e-6)
    np.testing.assert_array_equal(backend.get(cupool.max_pool(backend.put(x), **options)), windows.max(2))

    is_nan = np.isnan(windows)
    taps = np.where(is_nan.any(2), window - 1 - is_nan[..., ::-1].argmax(2), windows.argmax(2))
    indices = cupool.max_pool1d(backend.put(x), window, stride, 0, dilation, return_indices=True)[1]
    np.testing.assert_array_equal(backend.get(indices), np.arange(taps.shape[1]) * stride + taps * dilation)
