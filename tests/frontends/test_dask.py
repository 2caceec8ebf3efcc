"""Dask arrays give lazy results that equal those in memory."""

import os
import shutil
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest

import cupool

from axes_reference import AxesReference, averaging, maximising, resizing
from padded_reference import PaddedReference, bordered
from processes import run
from reference import random_values
from seeding import naming, pick, seeded


@pytest.fixture(autouse=True)
def one_thread():
    with dask.config.set(scheduler="synchronous"):
        yield


def ragged(random, x, most=3):
    """With up to `most` cuts along each axis, and now and then an empty chunk."""
    cuts = [np.sort(random.integers(n + 1, size=random.integers(most + 1))) for n in x.shape]
    return da.from_array(
        x, tuple(tuple(np.diff([0, *each, n]).tolist()) for each, n in zip(cuts, x.shape, strict=True))
    )


def test_labels_and_argmax_have_no_seams():
    random = seeded("dask labels")
    for _ in range(12):
        case = resizing(random, ["linear", "linear", "area", "nearest"])
        labels, most = random.integers(-1, 3, case.shape, np.int16), 1 if len(case.shape) > 2 else 3
        scores = random.normal(size=(*case.shape[:-1], 4, case.shape[-1]))
        axes = [axis % labels.ndim + (axis % labels.ndim == labels.ndim - 1) for axis in case.options["axes"]]
        options = case.options | {"axes": axes, "filter": pick(random, ["linear", "spline3", "nearest"])}
        options |= {"border": pick(random, ["drop", "wrap", "constant"]), "class_axis": -2, "dtype": "uint8"}
        for op, x, given in (cupool.resize_labels, labels, case.options), (cupool.resize_argmax, scores, options):
            lazy, expected = op(ragged(random, x, most), **given), op(x, **given)
            with naming(op, x.shape, given):
                assert (lazy.shape, lazy.dtype) == (expected.shape, expected.dtype)
                np.testing.assert_array_equal(lazy.compute(), expected, strict=True)


def test_a_vote_over_many_chunks_counts_them_together():
    """Label 2 comes second in every chunk, and first in all."""
    labels = np.concatenate([[own] * 30 + [2] * 20 for own in range(3, 11)])
    assert cupool.resize_labels(da.from_array(labels, 50), 1, filter="area").compute().tolist() == [2]


@pytest.mark.parametrize("family", [resizing, averaging, maximising])
def test_ragged_chunks_leave_no_seams(family):
    random = seeded(family, "dask")
    for _ in range(25):
        case = family(random)
        x = random_values(random, case.shape, pick(random, ["float32", "float64", "uint8"]))
        lazy = case.op(ragged(random, x, 1 if x.ndim > 3 else 3), **case.options)
        with naming(case, x.dtype):
            y = lazy.compute()
            assert (lazy.shape, lazy.dtype) == (y.shape, y.dtype)
            if family is maximising:
                np.testing.assert_array_equal(y, case.op(x, **case.options), strict=True)
            else:
                AxesReference(case).assert_forward(x, y)


@pytest.mark.parametrize("is_masked", [False, True], ids=["whole", "nodata"])
@pytest.mark.parametrize("op", [cupool.resize, cupool.avg_pool, cupool.sum_pool])
def test_borders_and_gaps_leave_no_seams(op, is_masked):
    random = seeded(op, is_masked, "dask")
    for _ in range(10):
        case = bordered(random, op, is_masked=is_masked)
        x = random_values(random, case.shape, pick(random, ["float32", "float64", "uint8", "int32"]))
        if is_masked:
            x[random.random(x.shape) < 0.5] = case.options["nodata"] = np.nan if x.dtype.kind == "f" else 7
        lazy = op(ragged(random, x, 1 if x.ndim > 2 else 3), **case.options)
        with naming(case, x.dtype):
            y = lazy.compute()
            assert (lazy.shape, lazy.dtype) == (y.shape, op(x, **case.options).dtype)
            PaddedReference(case).assert_forward(x, y)


@pytest.mark.parametrize(
    ("call", "dtype"),
    [
        (partial(cupool.max_pool, window=(70, 2), nodata=1, ceil_mode=True), "int8"),
        (partial(cupool.max_pool, window=(70, 2)), "bool"),
        (partial(cupool.avg_pool, window=(3, 2), nodata=1), "uint16"),
        (partial(cupool.avg_pool, window=(70, 2), padding=1, border="constant", fill=1j), "complex64"),
        (partial(cupool.resize, size=(9, 4), filter="nearest", box=[(-9, 9), (0, 6)], border="wrap"), "int64"),
        (partial(cupool.blur_pool, axes=0, border="wrap"), "float32"),
        (partial(cupool.scipy.zoom, zoom=(179 / 90, 1), order=1), "uint8"),
        (partial(cupool.scipy.zoom, zoom=0.7, mode="grid-wrap"), "float64"),
        (partial(cupool.skimage.rescale, scale=0.4, order=3, mode="constant", cval=2), "uint8"),
    ],
)
def test_the_other_ops_and_dtypes(call, dtype):
    x = random_values(seeded(), (90, 6), "float32" if dtype == "complex64" else dtype).astype(dtype)
    x[:4] = 1
    y, expected = call(da.from_array(x, (8, 4))).compute(), call(x)
    np.testing.assert_allclose(y, expected, 0, 4e-6 * (x.dtype.kind in "fc" or y.dtype.kind == "f"), strict=True)


@pytest.mark.parametrize(("source", "target", "fill"), [("f2", "f4", 1e5), ("f4", "f8", 0.1), ("c8", "c16", 0.1j)])
def test_a_fill_is_as_exact_as_the_result(source, target, fill):
    y = cupool.sum_pool(da.ones(3, dtype=source, chunks=2), 1, padding=1, border="constant", fill=fill, dtype=target)
    np.testing.assert_array_equal(y.compute(), np.array([fill, 1, 1, 1, fill], target), strict=True)


def test_a_wrap_reads_only_the_two_ends():
    read = set()

    def load(block_id):
        read.add(block_id[0])
        return np.ones(100)

    x = da.map_blocks(load, chunks=((100,) * 9,), meta=np.empty(0))
    assert np.allclose(cupool.resize(x, 1800, filter="cubic", border="wrap")[:50].compute(), 1)
    assert read <= {0, 1, 8} and 8 in read


LONG_REACHES = [
    (cupool.global_avg_pool, {}),
    (cupool.global_max_pool, {}),
    (cupool.resize, {"size": (3, 2), "axes": (2, 3), "filter": "lanczos3", "dtype": "float32"}),
    (cupool.resize, {"size": 5, "axes": 2, "filter": cupool.Filter(np.cos, 1.2), "dtype": "float64"}),
    (cupool.resize, {"size": 3, "axes": 2, "filter": "nearest"}),
    (cupool.avg_pool, {"window": 3, "axes": 2, "stride": 7, "dilation": 41, "padding": "same"}),
    (cupool.avg_pool, {"window": 70, "axes": 2, "stride": 30, "padding": 80, "count_include_pad": True}),
    (cupool.max_pool, {"window": 3, "axes": 2, "stride": 7, "dilation": 41, "padding": "same"}),
]


@pytest.mark.parametrize("merged_chunks", [1, 64])
@pytest.mark.parametrize(("op", "options"), LONG_REACHES)
def test_an_output_that_reaches_many_chunks_is_computed_in_parts(op, options, merged_chunks, monkeypatch):
    monkeypatch.setattr("cupool._adapters.dask.axes._MERGED_CHUNKS", merged_chunks)
    x = random_values(seeded(), (2, 1, 130, 50), "int16")
    y, expected = op(da.from_array(x, (1, 1, 11, 13)), **options).compute(), op(x, **options)
    tolerance = {"float32": 0.1, "float64": 1e-6}.get(y.dtype.name, 0)
    np.testing.assert_allclose(y, expected, rtol=0, atol=tolerance, strict=True)


def test_chunks_may_be_cupy_arrays(gpu):
    x = random_values(seeded(), (4, 12), "float32")
    chunks = da.from_array(x, (2, 12)).map_blocks(gpu.xp.asarray, meta=gpu.xp.empty((0, 0), "float32"))
    first = cupool.resize(chunks, 5, axes=1).blocks[0].to_delayed().item().compute()
    np.testing.assert_allclose(gpu.get(first), cupool.resize(x, 5, axes=1)[:2], atol=1e-5)


@pytest.mark.parametrize(
    ("op", "options", "expected"),
    [
        (cupool.resize, {"size": 500}, {5, 6, 7, 8}),
        (cupool.resize, {"size": 500, "antialias": False}, {6, 7}),
        (cupool.max_pool, {"window": 2, "stride": 1, "dilation": 500}, {3, 8}),
    ],
)
def test_an_output_chunk_reads_only_the_chunks_that_it_reaches(op, options, expected):
    read = set()

    def load(block_id=None):
        read.add(block_id[0])
        return np.ones(100)

    lazy = op(da.map_blocks(load, chunks=((100,) * 10,), meta=np.empty(0)), **options)
    assert not read
    lazy.blocks[3].compute()
    assert read == expected


HALOS = [
    (cupool.resize, {"size": (24, 16, 24)}),
    (cupool.resize, {"size": (37, 50, 41), "filter": "cubic"}),
    (cupool.avg_pool, {"window": (3, 3, 3), "stride": 1, "padding": "same"}),
    (cupool.max_pool, {"window": (3, 2, 3), "stride": 2, "padding": 1}),
]


@pytest.mark.parametrize(("op", "options"), HALOS)
def test_halos_cost_one_task_for_each_chunk_and_leave_no_seams(op, options):
    x = np.asfortranarray(random_values(seeded(), (48, 32, 48), "float32"))
    chunked = da.from_array(x, 16)
    lazy = op(chunked, **options)
    assert len(lazy.dask) - len(chunked.dask) == chunked.npartitions + lazy.npartitions
    np.testing.assert_allclose(lazy.compute(), op(x, **options), rtol=0, atol=4e-6 * np.abs(x).max())


def test_long_ragged_chunks_leave_no_seams_at_any_ratio():
    random = seeded("halos")
    for _ in range(30):
        x = random.random(random.integers(60, 200, 2))
        size, window = random.integers(2, 300, 2).tolist(), random.integers(1, 20, 2).tolist()
        sliding = {"window": window, "stride": pick(random, [1, 3, window]), "dilation": pick(random, [1, 2])}
        op, options = pick(
            random,
            [
                (cupool.resize, {"size": size, "filter": pick(random, ["nearest", "linear", "lanczos3", "area"])}),
                (pick(random, [cupool.avg_pool, cupool.max_pool]), {**sliding, "padding": pick(random, [0, "same"])}),
            ],
        )
        lazy = op(chunked := ragged(random, x, 6), **options)
        with naming(op, options, chunked.chunks):
            np.testing.assert_allclose(lazy.compute(), op(x, **options), rtol=0, atol=1e-10, strict=True)


def test_a_mean_of_integers_across_chunks_has_the_same_bytes():
    x = random_values(seeded(), (64, 66), "uint8")
    np.testing.assert_array_equal(cupool.avg_pool(da.from_array(x, 17), (2, 3)).compute(), cupool.avg_pool(x, (2, 3)))


@pytest.mark.parametrize("dtype", ["uint8", "int16", "uint16"])
@pytest.mark.parametrize("window", [42, 70, 330])
def test_a_mean_of_integers_that_is_computed_in_parts_keeps_its_ties(dtype, window):
    half, odd = seeded(dtype, window).integers(50, size=(100, window // 2)), np.arange(51, 251, 2)[:, None]
    x = np.concatenate([half, odd - half], axis=1).astype(dtype)  # Each row's mean is half an odd number.
    y = cupool.avg_pool(da.from_array(x, (-1, 11)), window, axes=1).compute()
    np.testing.assert_array_equal(y[:, 0], np.rint(x.mean(axis=1)).astype(dtype), strict=True)


def test_a_task_holds_its_own_chunks_and_only_the_halos_of_their_neighbours():
    lazy = cupool.resize(da.ones((96,) * 3, chunks=16), (48,) * 3)
    graph = dict(lazy.dask)
    needed = dask.get(graph, list(dask.core.get_dependencies(graph, (lazy.name, 1, 1, 1))))
    slabs = [slab for each in needed if isinstance(each, dict) for slab in each.values()]
    assert sum(isinstance(each, np.ndarray) for each in needed) == 8
    assert slabs and all(slab.size == 16**2 and slab.base is None for slab in slabs)


@pytest.mark.parametrize(
    ("chunks", "ratio"), [((128,) * 3, 0.5), ((64,) * 3, 0.7), ((512, 512), 0.25), ((100, 37), 0.5)]
)
@pytest.mark.parametrize("op", ["resize", "avg_pool"])
def test_chunks_keep_their_size_through_a_pyramid(op, chunks, ratio):
    level = da.zeros([16 * length for length in chunks], chunks=chunks)
    while min(np.divide(level.shape, chunks)) >= 1 / ratio:
        if op == "resize":
            level = cupool.resize(level, [int(n * ratio) for n in level.shape])
        else:
            level = cupool.avg_pool(level, (2,) * level.ndim)
        assert level.chunksize == tuple(map(min, chunks, level.shape))


def test_large_chunks_shrink_until_a_task_can_hold_several():
    level, sizes = da.zeros((8192,) * 3, chunks=512), []
    for _ in range(4):
        level = cupool.resize(level, [n // 2 for n in level.shape])
        sizes.append(level.chunksize[0])
    assert sizes == [256, 128, 128, 128]


@pytest.mark.skipif(not os.path.isdir("/proc/self/task"), reason="counts threads as Linux shows them")
def test_a_task_starts_no_threads():
    result = run(
        "import os, dask.array as da; cupool.set_num_threads(4); x = np.ones((2, 1000, 1000), 'float32')\n"
        "count = lambda: len(os.listdir('/proc/self/task')); before = count()\n"
        "cupool.resize(da.from_array(x, (1, -1, -1)), (700, 700), axes=(1, 2)).compute(scheduler='sync')\n"
        "lazily = count(); cupool.resize(x, (700, 700), axes=(1, 2)); print(lazily - before, count() - before)"
    )
    assert result.stdout == "0 3\n", result.stderr


def test_a_result_may_be_larger_than_any_memory():
    half = cupool.resize(da.zeros((20_000,) * 3, chunks=4000), (10_000,) * 3)
    assert half.size == 10**12 and half.chunksize == (2000,) * 3


def test_enlarging_makes_chunks_of_a_useful_size_or_is_refused():
    x = random_values(seeded(), (4, 6), "float32")
    large = cupool.resize(da.from_array(x, 3), (30_000, 30_000))
    assert 2**21 < np.prod(large.chunksize) <= 2**22
    corner = cupool.resize(x, (8, 8), box=[(0, 8 * 4 / 30_000), (3, 3 + 8 * 6 / 30_000)])
    np.testing.assert_allclose(large[:8, 15_000:15_008].compute(), corner, atol=4e-6)
    with pytest.raises(ValueError, match=r"resize: .* chunks, which is over 1024 times as many as x has"):
        cupool.resize(da.from_array(x), (10**6, 10**6))
    with pytest.raises(ValueError, match=r"resize: .* outputs along an axis, which is over 1024 times"):
        cupool.resize(da.from_array(x), 2**31 - 1, axes=0)


def test_results_are_named_by_their_arguments():
    x = da.arange(2.0)
    left, right = (cupool.resize(x, 1, filter=cupool.Filter(lambda d, s=s: d * s > 0, 1)) for s in (-1, 1))
    assert [each.item() for each in dask.compute(left, right)] == [0, 1]
    assert cupool.resize(x, 3).name == cupool.resize(x, 3).name


def declaring(dtype, *chunks):
    """As ``da.from_array`` of a scaled NIfTI image does."""
    sizes = (tuple(map(len, chunks)),)
    return da.map_blocks(lambda block_id=None: chunks[block_id[0]], chunks=sizes, meta=np.empty(0, dtype))


def test_chunks_of_another_dtype_than_the_declared_one_lose_no_values():
    scaled = declaring("int16", np.array([0.1, 0.2, 0.3]), np.array([0.4]))
    for op, options in [
        (cupool.avg_pool, {"window": 2}),
        (cupool.max_pool, {"window": 2}),
        (cupool.resize, {"size": 2}),
    ]:
        with pytest.raises(TypeError, match="x declares dtype int16, but a chunk of it has dtype float64"):
            op(scaled, axes=0, **options).compute()
    np.testing.assert_allclose(cupool.avg_pool(scaled.astype("float64"), 2, axes=0).compute(), [0.15, 0.35])
    halved = cupool.resize(scaled, 2, filter="area", dtype="float32").compute()
    np.testing.assert_allclose(halved, np.float32([0.15, 0.35]), rtol=1e-6, strict=True)
    mixed = declaring("float32", np.uint8([1, 2, 3]), np.float64([3.5]))
    np.testing.assert_array_equal(cupool.max_pool(mixed, 2, axes=0).compute(), np.float32([2, 3.5]), strict=True)


def test_a_masked_chunk_is_refused_wherever_it_lies():
    x = declaring("float64", np.ones(1), np.ma.masked_array([9.0], [True]))
    with pytest.raises(TypeError, match="a chunk of x is a masked array"):
        cupool.resize(x, 1).compute()


def test_query_planning():
    result = run(
        "import dask; dask.config.set({'array.query-planning': True}); import dask.array as da\n"
        "x = np.arange(120.0).reshape(10, 12)\n"
        "lazy = cupool.resize((da.from_array(x, chunks=4) + 1).rechunk(5)[1:], (7, 8))\n"
        "pool = lambda x: cupool.avg_pool(x, 2, axes=1, padding=1, border='wrap', nodata=np.nan)\n"
        "lazy, expected = pool(2 * lazy) - 1, pool(2 * cupool.resize(x[1:] + 1, (7, 8))) - 1\n"
        "print(type(lazy) is da.Array, np.allclose(lazy.compute(), expected))"
    )
    assert result.stdout == "True True\n", result.stderr


def test_what_cannot_be_lazy_is_refused_and_loads_nothing():
    x = da.map_blocks(lambda: pytest.fail("loaded"), chunks=((1,), (1,), (4,), (4,)), meta=np.empty((0,) * 4))
    for call in (
        lambda: cupool.avg_pool2d(x, 2),
        lambda: cupool.interpolate(x, (2, 2)),
        lambda: cupool.vjp(cupool.global_avg_pool, x),
        lambda: cupool.preprocess(x, size=2),
        lambda: cupool.onnx.run("GlobalMaxPool", x),
    ):
        with pytest.raises(TypeError, match=r"is a Dask array.*resize, avg_pool, max_pool"):
            call()
    with pytest.raises(TypeError, match="out cannot be used with a Dask array"):
        cupool.global_max_pool(x, out=np.empty((1, 1, 1, 1)))
    with pytest.raises(ValueError, match="must be known"):
        cupool.resize(x[x > 0], 2)


@pytest.mark.slow
@pytest.mark.skipif(not os.environ.get("CUPOOL_TEST_CLUSTER"), reason="writes 7 GB; set CUPOOL_TEST_CLUSTER=1")
def test_two_small_workers_halve_a_volume_of_6_gb(tmp_path):
    import zarr
    from distributed import Client, LocalCluster

    assert shutil.disk_usage(tmp_path).free > 16e9, "needs 16 GB of free disk"
    shape, half = (1536, 1024, 1024), (768, 512, 512)
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB", "local_directory": str(tmp_path)}
    local = {"host": "127.0.0.1", "dashboard_address": None, "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"}}
    try:
        source = zarr.create_array(tmp_path / "in", shape=shape, chunks=(128,) * 3, dtype="float32", compressors=None)
        target = zarr.create_array(tmp_path / "out", shape=half, chunks=(64,) * 3, dtype="float32", compressors=None)
        with LocalCluster(**options, **local) as cluster, Client(cluster) as client:
            workers = client.run(os.getpid)
            da.store(da.random.default_rng(0).random(shape, "float32", chunks=128), source, lock=False)
            da.store(cupool.resize(da.from_zarr(source), half), target, lock=False)
            assert client.run(os.getpid) == workers, "a worker passed its limit and was restarted"
        for corner in [(0, 0, 0), (330, 200, 30), (688, 432, 432)]:  # each across seams
            edges = [(max(2 * at - 2, 0), 2 * at + 162) for at in corner]
            around = source[tuple(slice(*each) for each in edges)]
            box = [(2 * at - start, 2 * at - start + 160) for at, (start, _) in zip(corner, edges, strict=True)]
            written = target[tuple(slice(at, at + 80) for at in corner)]
            np.testing.assert_allclose(written, cupool.resize(around, (80,) * 3, box=box), rtol=0, atol=2e-6)
    finally:
        shutil.rmtree(tmp_path)
