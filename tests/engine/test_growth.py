"""Work and memory follow the arrays, not the length of an axis or of a window. They are counted, never timed."""

import tracemalloc

import numpy as np
import pytest

import cupool
import cupool.pil
from cupool._backends import native
from cupool._backends.numpy import indexed, linear, pieces, rescue_lp
from cupool._engine.cache import cache
from cupool._engine.lower import blocks, image_tiles, long_axes
from cupool._tables import borders

import layouts
from memory import peak_beyond_results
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
    monkeypatch.setattr(long_axes, "MOST_KEPT_BYTES", 0)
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


@pytest.mark.parametrize("size", [5000, 7001, 40_000])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"border": "edge"},
        {"border": "reflect"},
        {"border": "symmetric", "box": [(-LONG, 2 * LONG)]},
        {"border": "reflect", "box": [(-100, LONG + 100)], "filter": "nearest"},
    ],
    ids=str,
)
def test_stretches_of_labels_are_as_the_whole_axis(size, options, monkeypatch, cold_cache):
    random = seeded("labels")
    labels, scores = random.integers(4, size=(2, LONG)).astype(np.uint8), random.random((3, LONG))

    def results():
        votes = cupool.resize_labels(labels, size, axes=1, **options)
        return [*votes, cupool.resize_argmax(scores, size, axes=1, class_axis=0, **options)]

    expected = results()
    cache.clear()
    for constant, value in [("MOST_KEPT_ENTRIES", 0), ("PASSING_ENTRIES", 5000), ("REPEATED_ENTRIES", 500)]:
        monkeypatch.setattr(long_axes, f"_{constant}", value)
    monkeypatch.setattr(long_axes, "_SHORTEST_REPEATED_AXIS", 1000)
    monkeypatch.setattr(long_axes, "_without_table", lambda *_: None)
    monkeypatch.setattr(borders, "_LONGEST_FOLDED", 1000)
    np.testing.assert_array_equal(results(), expected)


def test_labels_with_a_border_take_little_memory(cold_cache):
    labels, scores = np.ones(2_000_000, np.uint8), np.ones((2, 2_000_000), np.float32)
    options = {"size": 700_001, "axes": -1, "border": "reflect"}
    assert peak_beyond_results(lambda: [cupool.resize_labels(labels, **options)]) < 48 * 2**20
    assert peak_beyond_results(lambda: [cupool.resize_argmax(scores, class_axis=0, **options)]) < 48 * 2**20


@pytest.mark.parametrize("backend", ["numpy", "native"], indirect=True)
@pytest.mark.parametrize(
    ("op", "options"),
    [
        (cupool.resize, {"size": 3, "antialias": False, **ALONG}),
        (cupool.adaptive_avg_pool1d, {"output_size": 3}),
        (cupool.avg_pool1d, {"kernel_size": 7000, "stride": 3000, "padding": 500}),
    ],
    ids=["sparse", "adaptive", "windows"],
)
def test_the_gradients_of_a_few_outputs_are_spread_run_by_run(backend, op, options, monkeypatch, cold_cache):
    x = np.zeros((1, 2, LONG))
    y, pullback = cupool.vjp(op, x, **options)
    grad_y = seeded("spread").uniform(1, 2, y.shape)
    expected, tables, pieces = pullback(grad_y), [], long_axes._pieces
    cache.clear()
    limits = {"MOST_KEPT_ENTRIES": 0, "PASSING_ENTRIES": 2000}
    for constant, value in {**limits, "SHORTEST_REPEATED_AXIS": 1000, "FEWEST_SPREAD_INPUTS": 1000}.items():
        monkeypatch.setattr(long_axes, f"_{constant}", value)
    monkeypatch.setattr(long_axes, "MOST_KEPT_BYTES", 30_000)
    monkeypatch.setattr(long_axes, "_pieces", lambda table: tables.append(table) or pieces(table))
    for layout in [*layouts.DENSE, layouts.reversed_]:
        np.testing.assert_allclose(cupool.vjp(op, layout(x), **options)[1](layout(grad_y)), expected, 1e-11)
    assert tables


def _pil(dtype, shape, *arguments):
    return lambda random: cupool.pil.resize(random.integers(256, size=shape).astype(dtype), *arguments)


def _photos(op, *arguments, stacked=False, **options):
    def call(random):
        shapes = [(50, 70, 3)] * 3 if stacked else [(50, 70, 3), (9, 120), (130, 11, 4)]
        photos = [random.integers(256, size=shape).astype(np.uint8) for shape in shapes]
        return op(np.stack(photos) if stacked else photos, *arguments, channels=3, **options)

    return call


IMAGE_CALLS = {
    "RGBA": _pil("uint8", (2, 60, 70, 4), (95, 23)),
    "box": _pil("uint8", (60, 70), (31, 90), cupool.pil.LANCZOS, (3.5, 2, 66, 50.2)),
    "nearest": _pil("uint8", (60, 70, 3), (333, 217), cupool.pil.NEAREST),
    "I;16": _pil("uint16", (60, 70), (95, 23)),
    "F": _pil("float32", (60, 70, 2), (95, 23)),
    "letterbox": _photos(cupool.preprocess, longer_side=90, pad=96, fill=7, flip=[True, False, True]),
    "pillow": _photos(cupool.preprocess, size=80, crop=61, flip=[True] * 3, pillow=True, channels_last=True),
    "clip": _photos(cupool.preprocess, stacked=True, size=(33, 80), flip=[False, True, False]),
    "patches": _photos(cupool.preprocess_patches, [(40, 80), (80, 8), (16, 160)], 4, merge=2, repeat=2),
}


@pytest.mark.parametrize("backend", ["numpy", "native"], indirect=True)
@pytest.mark.parametrize("name", IMAGE_CALLS)
def test_tiles_of_images_give_what_the_whole_tables_do(backend, name, monkeypatch, cold_cache):
    expected = IMAGE_CALLS[name](seeded("tiles"))
    cache.clear()
    tiles, part = [], image_tiles._part
    monkeypatch.setattr(image_tiles, "_part", lambda *given: tiles.append(1) or part(*given))
    for constant, value in [("LONGEST_WHOLE_AXIS", 0), ("MOST_ENTRIES", 250), ("MOST_KEPT_BYTES", 30_000)]:
        monkeypatch.setattr(image_tiles, f"_{constant}", value)
    allowed = 2e-6 * expected.max() * (expected.dtype.kind == "f" and name != "pillow")
    np.testing.assert_allclose(IMAGE_CALLS[name](seeded("tiles")), expected, 0, allowed)
    assert len(tiles) > 3


@pytest.mark.parametrize("name", ["numpy", "native"])
def test_images_with_a_long_axis_take_little_memory(name, cold_cache):
    wide = np.ones((1, 2_000_000), np.uint8)
    with cupool.cpu_backend(name):
        assert peak_beyond_results(lambda: [cupool.pil.resize(wide, (700_001, 2))]) < 48 * 2**20
        assert peak_beyond_results(lambda: [cupool.preprocess([wide.T], size=(700_001, 2))]) < 48 * 2**20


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


@pytest.mark.parametrize("layout", [layouts.contiguous, layouts.reversed_])
def test_numpy_unpools_a_plane_in_pieces(layout, monkeypatch, cold_cache):
    x = seeded("unpool").random((1, 1, 4, 50_000), np.float32)
    y, indices = map(layout, cupool.max_pool2d(x, 2, return_indices=True))
    expected = np.where(x == y.repeat(2, 2).repeat(2, 3), x, 0)
    monkeypatch.setattr(pieces, "PIECE", 1000)

    def run():
        unpooled, pullback = cupool.vjp(cupool.max_unpool2d, y, indices, 2)
        return unpooled, pullback(layout(x))

    with cupool.cpu_backend("numpy"):
        assert peak_beyond_results(lambda: cupool.vjp(cupool.max_unpool2d, y, indices, 2)[:1]) < x.size
        for found, wanted in zip(run(), (expected, y), strict=True):
            np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(("window", "stride"), [((2, 3), 1), ((3, 700), (1, 300)), ((1, 2), (2, 5))])
def test_lp_windows_out_of_range_are_summed_again_in_pieces(window, stride, monkeypatch, cold_cache):
    """Scaling the input by a power of two scales the result, and leaves the gradient."""
    x = seeded("rescue").uniform(1, 2, (1, 3, 2000))

    def results(scale):
        y, pullback = cupool.vjp(cupool.lp_pool2d, x * scale, 5, window, stride, ceil_mode=True)
        return np.append(y / scale, pullback(np.ones_like(y)))

    expected, asked, polar = results(1), [], rescue_lp._polar
    monkeypatch.setattr(rescue_lp, "_polar", lambda values: asked.append(len(values)) or polar(values))
    monkeypatch.setattr(rescue_lp, "_PLACES_AT_ONCE", 500)
    np.testing.assert_allclose(results(2.0**600), expected, 1e-11)
    assert max(asked) == 500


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
