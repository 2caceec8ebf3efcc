"""Which passes a linear problem gets: what is gathered first, which axes are merged or paired, and in what order."""

import numpy as np
import pytest

import cupool
from cupool._backends import native

from seeding import seeded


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
    x = seeded("columns").integers(100, 200, size=(300, 2000)).astype(dtype)
    [summed] = natively_and_plainly(
        monkeypatch, "apply_tables", cupool.resize, x, size=(290, 70), axes=(0, 1), filter="cubic", antialias=False
    )
    assert summed.columns.source_size <= 4 * 70


def test_sparse_pixels_of_bytes_are_gathered_where_the_rows_stay(monkeypatch, cold_cache):
    x = seeded("pixels").integers(100, 200, size=(300, 400, 3)).astype(np.uint8)
    [summed] = natively_and_plainly(monkeypatch, "apply_tables", cupool.resize, x, size=13, axes=1, antialias=False)
    assert summed.columns.source_size <= 2 * 13


def test_wide_runs_of_a_max_have_a_pass_of_their_own(monkeypatch, cold_cache):
    x = seeded("runs").integers(-(2**62), 2**62, size=(2, 40, 300))
    passes = natively_and_plainly(monkeypatch, "window_max", cupool.max_pool2d, x, kernel_size=(3, 11), stride=(2, 11))
    assert [each.spatial[0].source_size for each in passes] == [300, 40]


def test_an_axis_that_a_max_keeps_is_a_batch_axis(monkeypatch, cold_cache):
    x = seeded("kept").integers(200, size=(2, 40, 60)).astype(np.float32)
    [only] = natively_and_plainly(monkeypatch, "window_max", cupool.max_pool2d, x, kernel_size=(1, 7), stride=(1, 5))
    assert len(only.spatial) == 1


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


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8"])
@pytest.mark.parametrize(
    ("primitive", "shape", "options", "columns"),
    [
        ("apply_tables", (40, 5, 6, 7), {"size": (3, 2, 3), "axes": (1, 2, 3)}, (42, 6)),
        ("apply_tables", (4, 5, 6, 7, 3), {"size": (2, 3, 1), "axes": (1, 2, 3), "filter": "area"}, (42, 3)),
        ("apply_tables", (9, 50, 2), {"size": (31, 1), "axes": (1, 2)}, (100, 31)),
        ("gather", (2, 30, 9, 3), {"size": (20, 4), "axes": (1, 2), "filter": "nearest"}, (270, 80)),
        ("gather", (40, 3, 4), {"size": (7, 9), "axes": (1, 2), "filter": "nearest"}, (12, 63)),
    ],
)
def test_small_inner_axes_become_one(primitive, shape, options, columns, dtype, monkeypatch, cold_cache):
    x = seeded("merged").integers(200, size=shape).astype(dtype)
    [geometry] = natively_and_plainly(monkeypatch, primitive, cupool.resize, x, **options)
    assert geometry.columns[:2] == columns


@pytest.mark.parametrize("channels", [1, 3, 16])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_zeros_of_merged_axes_spread_no_inf_or_nan(dtype, channels, monkeypatch, cold_cache):
    x = np.ones((4 * 5 * 6, 4 * 5 * 6, channels), dtype)
    np.fill_diagonal(x[..., 0], [np.inf, np.nan])
    x = x.reshape(-1, 4, 5, 6, channels)
    options = {"size": (2, 2, 2), "axes": (1, 2, 3), "antialias": False}
    [geometry] = natively_and_plainly(monkeypatch, "apply_tables", cupool.resize, x, **options)
    assert geometry.columns.source_size == 30


@pytest.mark.parametrize(
    ("shape", "size", "steps"),
    [
        ((300, 5, 6), (3, 2), [(30, 6)]),
        ((300, 30, 30), (120, 8), [(30, 8), (30, 120)]),
        ((300, 30, 30), (2, 20), [(30, 2), (30, 20)]),
    ],
    ids=["merged", "columns first", "rows first"],
)
def test_small_planes_take_passes_that_can_join_their_rows(shape, size, steps, monkeypatch, cold_cache):
    x = seeded("small planes").integers(200, size=shape).astype(np.float32)
    passes = natively_and_plainly(monkeypatch, "apply_tables", cupool.resize, x, size=size, axes=(1, 2), filter="cubic")
    assert [each.columns[:2] for each in passes] == steps


def test_many_short_rows_are_made_after_the_columns_have_shrunk(monkeypatch, cold_cache):
    x = seeded("short rows").integers(200, size=(3, 37, 43)).astype(np.float32)
    passes = natively_and_plainly(monkeypatch, "apply_tables", cupool.resize, x, size=(74, 3), axes=(1, 2))
    assert [(each.columns.target_size, each.channels.target_size) for each in passes] == [(3, 1), (74, 3)]


def test_a_volume_that_shrinks_much_sums_along_its_short_lines_last(monkeypatch, cold_cache):
    x = seeded("lines last").integers(200, size=(2, 46, 44, 34)).astype(np.float32)
    passes = natively_and_plainly(monkeypatch, "apply_tables", cupool.avg_pool3d, x, kernel_size=8)
    assert passes[0].channels.source_size >= 34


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
