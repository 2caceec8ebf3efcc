"""xarray's arrays keep their labels, and other objects with ``__array__`` are read as NumPy reads them."""

import cftime
import dask
import h5py
import jax
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import cupool

from seeding import seeded


@pytest.fixture
def raster():
    lat, lon = np.linspace(75, -75, 6), np.arange(0, 360, 45)
    coords = {
        "time": np.arange("2020-01-01", "2020-01-05", dtype="M8[D]").astype("M8[s]"),
        "lat": ("lat", lat.astype(np.float32), {"units": "degrees_north"}),
        "lon": lon,
        "sum": (("lat", "lon"), np.add.outer(lat, lon)),
        "zone": ("lat", list("abcdef")),
        "weekday": ("time", list("WTFS")),
        "crs": 4326,
    }
    values = seeded("raster").random((4, 6, 8))
    return xr.DataArray(values, coords, ("time", "lat", "lon"), name="rain", attrs={"units": "mm"})


@pytest.mark.parametrize(
    ("op", "reduction"), [(cupool.avg_pool, "mean"), (cupool.max_pool, "max"), (cupool.sum_pool, "sum")]
)
def test_a_pool_is_coarsen(raster, op, reduction):
    expected = getattr(raster.drop_vars("zone").coarsen(lat=3, lon=2), reduction)(keep_attrs=True)
    for y in op(raster, (2, 3), axes=("lon", "lat")), op(raster, {"lat": 3, "lon": 2}), op(raster, window=(1, 3, 2)):
        xr.testing.assert_allclose(y, expected)
        assert (y.name, y.attrs, y.lat.attrs, y.lat.dtype) == ("rain", raster.attrs, raster.lat.attrs, np.float32)
        assert set(y.xindexes) == {"time", "lat", "lon"}


@pytest.mark.parametrize(
    ("op", "options", "expected"),
    [
        (cupool.resize, {"size": 16}, np.arange(16) * 22.5 - 11.25),
        (cupool.resize, {"size": 3, "filter": "nearest"}, [37.5, 157.5, 277.5]),
        (cupool.resize, {"size": 3, "align_corners": True}, [0, 157.5, 315]),
        (cupool.resize, {"size": 8, "box": (-1, 7), "border": "wrap"}, np.arange(-45, 315, 45)),
        (cupool.avg_pool, {"window": 3, "ceil_mode": True, "nodata": np.nan}, [45, 180, 315]),
        (cupool.max_pool, {"window": 2, "stride": 4, "dilation": 3, "padding": 2}, [-22.5, 157.5, 337.5]),
        (cupool.blur_pool, {}, [0, 90, 180, 270]),
    ],
)
def test_coordinates_lie_at_the_outputs_centres(raster, op, options, expected):
    y = op(raster, axes="lon", **options)
    np.testing.assert_array_equal(y.data, op(raster.data, axes=2, **options))
    np.testing.assert_allclose(y.lon, expected)
    np.testing.assert_allclose(y["sum"], np.add.outer(raster.lat.data, expected))
    xr.testing.assert_identical(y.zone, raster.zone)


def test_an_axis_whose_outputs_lie_on_its_inputs_keeps_all_its_coordinates(raster):
    y = cupool.avg_pool(raster, 3, axes=("lat", "lon"), stride=1, padding="same")
    xr.testing.assert_identical(y.coords.to_dataset(), raster.coords.to_dataset())


@pytest.mark.parametrize(
    ("start", "second"),
    [
        (np.datetime64("2020-01-01", "s"), np.timedelta64(1000, "ms")),
        (np.datetime64("2020-01-01", "ns"), np.timedelta64(10**9, "ns")),
        (np.timedelta64(5, "s"), np.timedelta64(1000, "ms")),
        (pd.Timestamp("2020-01-01", tz="UTC"), pd.Timedelta(seconds=1)),
        (cftime.Datetime360Day(2020, 2, 30), pd.Timedelta(seconds=1).to_pytimedelta()),
    ],
    ids=["seconds", "nanoseconds", "durations", "time zone", "calendar"],
)
def test_times_are_interpolated_too(start, second):
    times = [start + i * second for i in range(4)]
    if isinstance(start, np.generic):
        times = np.array(times, start.dtype)
    y = cupool.avg_pool(xr.DataArray(np.arange(4.0), {"time": times}), 2)
    assert list(y.indexes["time"]) == [start + second / 2, start + second * 5 / 2]


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_an_index_with_a_time_zone_keeps_it_across_a_change_of_the_clocks(unit):
    times = pd.date_range("2020-03-29 01:59:58", periods=6, freq="s", tz="Europe/Paris", unit=unit)
    y = cupool.avg_pool(xr.DataArray(np.arange(6.0), {"time": times}), 2, stride=1)
    assert list(y.indexes["time"]) == list(times[:-1] + pd.Timedelta(milliseconds=500))
    assert y.indexes["time"].tz == times.tz


@pytest.mark.parametrize(
    "values",
    [
        np.array([0, np.nan, np.inf, np.nan, 4]),
        np.array([0, "NaT", 2, "NaT", 4], "m8[ns]"),
        pd.array([0, None, 2.5, None, 4], "Float64"),
    ],
)
def test_a_centre_on_an_input_takes_its_coordinate_whatever_lies_beside_it(values):
    x = xr.DataArray(np.arange(5.0), {"depth": ("t", values)}, "t")
    assert cupool.blur_pool(x, taps={"t": 3}).depth.values.tolist() == list(values[::2].tolist())


def test_labels_and_scores(raster):
    labels = cupool.resize_argmax(raster, (12, 4), axes=("lat", "lon"), class_axis="time")
    expected = cupool.resize(raster, {"lat": 12, "lon": 4}).argmax("time", keep_attrs=True)
    xr.testing.assert_identical(labels, expected)
    back = cupool.resize_labels(labels, {"lat": 6})
    assert (back.data == cupool.resize_labels(labels.data, 6, axes=0)).all()
    np.testing.assert_allclose(back.lat, raster.lat)


def test_a_lazy_array_stays_lazy(raster):
    def refuse(*arguments, **options):
        raise AssertionError("something was computed")

    chunked = raster.drop_vars(["zone", "weekday"]).chunk(lat=4, lon=3)
    with dask.config.set(scheduler=refuse):
        y = cupool.resize(chunked, {"lat": 4, "lon": 5})
        with pytest.raises(TypeError, match="avg_pool2d: input is a Dask array"):
            cupool.avg_pool2d(chunked, 2)
        assert cupool.global_avg_pool(chunked).chunks and cupool.scipy.zoom(chunked, 2).chunks
    assert y.chunks and y["sum"].chunks
    xr.testing.assert_allclose(y.compute(), cupool.resize(raster, {"lat": 4, "lon": 5}).drop_vars("weekday"))


def test_the_data_keeps_its_library(raster, gpu):
    expected = cupool.avg_pool(raster, {"lon": 2})
    y = cupool.avg_pool(raster.copy(data=gpu.put(raster.data)), {"lon": 2})
    xr.testing.assert_allclose(y.copy(data=gpu.get(y.data)), expected)
    traced = jax.jit(lambda data: cupool.avg_pool(raster.copy(data=data), {"lon": 2}).data)(raster.data)
    np.testing.assert_allclose(traced, expected, 1e-6)


def test_out_datasets_and_other_ops(raster):
    expected = cupool.avg_pool(raster, {"lon": 2})
    out = xr.zeros_like(expected)
    xr.testing.assert_identical(cupool.avg_pool(raster, {"lon": 2}, out=out), expected)
    xr.testing.assert_identical(out, expected)
    xr.testing.assert_identical(raster.to_dataset().map(cupool.avg_pool, window={"lon": 2}).rain, expected)
    np.testing.assert_array_equal(cupool.avg_pool1d(raster, 2), expected.data, strict=True)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: cupool.resize(x, 2, axes="height"), ValueError, "axes has 'height', which is not one of the dim"),
        (lambda x: cupool.resize(x, {"lat": 2}, axes="lat"), ValueError, "names the axes, so axes 'lat' must be left"),
        (lambda x: cupool.resize(x, 2, axes=("lat", 1)), ValueError, "must not name an axis twice"),
        (lambda x: cupool.resize(x.to_dataset(), 2, axes=1), TypeError, "x is a Dataset, which NumPy cannot read"),
    ],
)
def test_errors(raster, call, error, message):
    with pytest.raises(error, match=f"^resize: .*{message}"):
        call(raster)


def test_an_hdf5_dataset_is_read_but_not_written(tmp_path):
    values = seeded("hdf5").random((4, 6)).astype(">f4")
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        source, target = file.create_dataset("source", data=values), file.create_dataset("target", (2, 3), "f4")
        for _ in range(2):
            np.testing.assert_array_equal(cupool.resize(source, (2, 3)), cupool.resize(values, (2, 3)), strict=True)
            source[...] = values = values[::-1]
        with pytest.raises(ValueError, match="resize: out is read through __array__, which may give a copy"):
            cupool.resize(source, (2, 3), out=target)


def test_an_object_that_gives_masked_elements_is_refused():
    class Variable:
        def __init__(self, mask):
            self.mask = mask

        def __array__(self, dtype=None, copy=None):
            return np.ma.array([1.0, 3.0], mask=self.mask)

    assert cupool.avg_pool(Variable([False, False]), 2).tolist() == [2]
    with pytest.raises(TypeError, match="avg_pool: x is a masked array"):
        cupool.avg_pool(Variable([False, True]), 2)
