"""Finite inputs give the right result wherever the exact one is in range, and NaNs mean the same on every back end."""

import ml_dtypes
import numpy as np
import pytest

import cupool
from cupool._backends.numpy import rescue_lp
from cupool._engine.lower import slabs

import layouts
from lp_reference import assert_close_where_in_range, lp_extremes, lp_reference, lp_wide_windows
from reference import BFLOAT16
from seeding import seeded
from threads import using_threads

NETCDF_FILL = 9.96921e36
WIDE_FLOATS = ["float32", BFLOAT16, "float64"]
# Powers of two change no bit of a result, so the right answer is that of an array that is smaller by this much.
SHRINK = 2.0**-100

LINEAR_CALLS = {
    "global": (cupool.global_avg_pool, (6, 6), {}),
    "window": (cupool.avg_pool2d, (13, 14), {"kernel_size": 6, "stride": 1}),
    "sliding": (cupool.avg_pool1d, (300,), {"kernel_size": 100, "stride": 1}),
    "halving": (cupool.avg_pool2d, (8, 40), {"kernel_size": 2}),
    "adaptive": (cupool.adaptive_avg_pool2d, (90, 80), {"output_size": (2, 7)}),
    "volume": (cupool.avg_pool3d, (7, 7, 7), {"kernel_size": 3, "stride": 2, "divisor_override": 27}),
    "linear": (cupool.interpolate, (9, 20), {"size": (13, 47), "mode": "bilinear"}),
    "cubic": (cupool.interpolate, (9, 20), {"size": (13, 47), "mode": "bicubic"}),
    "lanczos": (cupool.interpolate, (30, 47), {"size": (9, 20), "mode": "lanczos", "antialias": True}),
    "cubic volume": (cupool.resize, (9, 10, 11), {"size": (4, 9, 10), "axes": (2, 3, 4), "filter": "cubic"}),
}


def largest(dtype):
    return float(ml_dtypes.finfo(dtype).max)


def assert_right(actual, expected, dtype, scale):
    """Wherever `expected` is in range. Both it and `scale` are smaller by SHRINK."""
    allowed = scale * {"float64": 1e-10, "float32": 4e-6}.get(dtype, 2**-7)
    in_range = np.abs(expected) <= largest(dtype) * SHRINK * (1 + 1e-12)
    assert in_range.any()
    np.testing.assert_allclose(actual.astype(np.float64)[in_range] * SHRINK, expected[in_range], rtol=0, atol=allowed)


def test_the_mean_of_a_fill_value(backend):
    for layout in [*layouts.DENSE, layouts.cropped]:
        x = layout(np.full((1, 3, 6, 6), NETCDF_FILL, np.float32))
        np.testing.assert_allclose(backend.get(cupool.global_avg_pool(backend.put(x))), NETCDF_FILL, rtol=2e-6)


@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
@pytest.mark.parametrize("name", LINEAR_CALLS)
def test_sums_near_the_limit(backend, name, dtype):
    op, sizes, options = LINEAR_CALLS[name]
    if backend.name == "cuda" and dtype != "float32" and name not in ("global", "cubic"):
        pytest.skip("each kernel costs a compilation")
    random, limit = seeded("limit", name), largest(dtype)
    for layout in [layouts.contiguous] if backend.name == "cuda" else [*layouts.DENSE, layouts.cropped]:
        constant = np.full((1, 3, *sizes), -limit, dtype)
        y = backend.get(op(backend.put(layout(constant)), **options))
        assert_right(y, np.full(y.shape, -limit * SHRINK), dtype, 2 * SHRINK * limit)

        x = (random.choice([-1, -1, 0, 1], constant.shape) * limit).astype(dtype)
        grad_y = (random.choice([-1, 0.5, 1], y.shape) * limit).astype(dtype)
        y, pullback = cupool.vjp(op, backend.put(layout(x)), **options)
        with cupool.cpu_backend("numpy"):
            expected, expected_pullback = cupool.vjp(op, x.astype(np.float64) * SHRINK, **options)
        assert_right(backend.get(y), expected, dtype, 3 * SHRINK * limit)
        scale = np.abs(expected_pullback(np.full(y.shape, 3 * SHRINK * limit))).max()
        grad_x = backend.get(pullback(backend.put(layout(grad_y))))
        assert_right(grad_x, expected_pullback(grad_y.astype(np.float64) * SHRINK), dtype, scale)


def test_a_rescue_leaves_small_values_and_true_infs_alone(backend):
    limit = largest("float32")
    x = np.float32([[[limit, limit, limit, 1e-30, 2e-30, 3e-30, np.inf, -limit, -limit, np.nan, 0, 0]]])
    y = backend.get(cupool.avg_pool1d(backend.put(x), 3))
    np.testing.assert_allclose(y, [[[limit, 2e-30, np.inf, np.nan]]], rtol=2e-6)
    sums = backend.get(cupool.avg_pool2d(backend.put(x[None]), (1, 3), divisor_override=1))
    np.testing.assert_allclose(sums, [[[[np.inf, 6e-30, np.inf, np.nan]]]], rtol=2e-6)


@pytest.mark.parametrize("backend", ["native"], indirect=True)
@using_threads(4)
def test_an_overflow_on_any_thread_is_noticed(backend):
    for plane in range(0, 64, 3):
        x = np.ones((1, 64, 128, 128), np.float32)
        x[0, plane] = NETCDF_FILL
        np.testing.assert_allclose(cupool.global_avg_pool(x).ravel(), x[0, :, 0, 0], rtol=2e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gradients_of_a_max_that_cancel(backend, dtype):
    limit = largest(dtype)
    _, pullback = cupool.vjp(cupool.max_pool1d, backend.put(np.array([[[0, 0, 1, 0, 0]]], dtype)), 3, 1)
    grad_x = backend.get(pullback(backend.put(np.array([[[limit, limit, -limit]]], dtype))))
    np.testing.assert_array_equal(grad_x, [[[0, 0, limit, 0, 0]]])


@pytest.mark.parametrize("p", [2, 3, 7.5, -2])
@pytest.mark.parametrize("dtype", WIDE_FLOATS, ids=str)
def test_lp_pooling_whose_powers_overflow(backend, dtype, p):
    random = seeded("lp", p)
    for op, sizes in [(cupool.lp_pool1d, (20,)), (cupool.lp_pool2d, (7, 8)), (cupool.lp_pool3d, (5, 6, 7))]:
        small = random.uniform(1, 2, (1, 2, *sizes)).astype(dtype)
        factors = np.reshape([1, 2.0 ** (1000 if dtype == "float64" else 120)], (1, 2, *(1,) * len(sizes)))
        x = (small.astype(np.float64) * factors).astype(dtype)
        y, pullback = cupool.vjp(op, backend.put(x), p, 3, 2, True)
        expected, expected_pullback = cupool.vjp(op, small.astype(np.float64), p, 3, 2, True)
        grad_y = random.uniform(1, 2, y.shape).astype(dtype)
        rtol = {"float64": 1e-10, "float32": 1e-5}.get(dtype, 2**-7)
        np.testing.assert_allclose(backend.get(y).astype(np.float64), expected * factors, rtol)
        grad_x = backend.get(pullback(backend.put(grad_y))).astype(np.float64)
        np.testing.assert_allclose(grad_x, expected_pullback(grad_y.astype(np.float64)), rtol)


def assert_lp_is_right(backend, x, p, size, stride, gradient_scale=1, layout=layouts.contiguous):
    op = getattr(cupool, f"lp_pool{x.ndim - 2}d")
    y, pullback = cupool.vjp(op, backend.put(layout(x)), p, size, stride, True)
    grad_y = (seeded("gradient").uniform(1, 2, y.shape) * gradient_scale).astype(x.dtype)
    grad_x = pullback(backend.put(grad_y))
    right_y, right_grad_x, *_ = lp_reference(x, p, size, stride, grad_y, np.zeros(x.shape))
    rtol = {"float64": 1e-10, "float32": 1e-5, "float16": 2**-10}.get(x.dtype.name, 2**-7)
    np.testing.assert_allclose(backend.get(y).astype(np.float64), right_y, rtol, equal_nan=False)
    least = float(ml_dtypes.finfo(x.dtype).smallest_subnormal)
    np.testing.assert_allclose(backend.get(grad_x).astype(np.float64), right_grad_x, rtol, least, equal_nan=False)


@pytest.mark.parametrize("dtype", [*WIDE_FLOATS, "float16"], ids=str)
def test_lp_pooling_whose_powers_underflow(backend, dtype):
    if backend.name == "cuda" and dtype == "float16":
        pytest.skip("each kernel costs a compilation")
    for p in [2, 3, 16, 1.5, 0.5, -2]:
        assert_lp_is_right(backend, lp_extremes(seeded("underflow", p), p, dtype)[0], p, 3, 2)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("p", [1.5, 0.5, 0.1, 0.01, -0.01, -2])
def test_lp_windows_whose_ratios_leave_the_range(backend, dtype, p):
    random = seeded("wide windows", p)
    x = lp_wide_windows(random, dtype)
    y, pullback = cupool.vjp(cupool.lp_pool1d, backend.put(x), p, 2, 1)
    for grad_y in np.ones(y.shape, dtype), random.permuted(x, axis=2)[..., :2]:
        right_y, right_grad_x, *_ = lp_reference(x, p, 2, 1, grad_y, np.zeros(x.shape))
        assert_close_where_in_range(backend.get(y), right_y, dtype)
        assert_close_where_in_range(backend.get(pullback(backend.put(grad_y))), right_grad_x, dtype)


@pytest.mark.parametrize(("dtype", "p"), [("float32", 1e-4), ("float32", 1e-9), ("float64", 1e-9)])
def test_the_root_of_a_tiny_p_does_not_magnify_rounding(backend, dtype, p):
    x = np.zeros((1, 20, 3), dtype)
    x[..., 1] = seeded("tiny p").uniform(0, 100, 20)
    y, pullback = cupool.vjp(cupool.lp_pool1d, backend.put(x), p, 3)
    assert_close_where_in_range(backend.get(y), x[..., 1:2], dtype)
    assert_close_where_in_range(backend.get(pullback(y))[..., 1], x[..., 1], dtype)


@pytest.mark.parametrize("sizes", [(4, 8), (3, 4, 6)], ids=str)
def test_powers_that_underflow_along_several_axes(backend, sizes):
    x, _ = lp_extremes(seeded("axes"), 2, "float32", sizes)
    for layout in [layouts.contiguous] if backend.name == "cuda" else [*layouts.DENSE, layouts.cropped]:
        assert_lp_is_right(backend, x[:, 1:6], 2, 3, 2, layout=layout)


def test_one_tiny_value_among_zeros_survives_the_passes_of_a_sum(backend):
    x = np.zeros((1, 3, 3, 4, 6), np.float32)
    x[0, :, 1, 2, 2] = 2.0**-74, 2.0**-63, 2.0**-90  # Their squares are subnormal, the least normal number, and 0.
    assert_lp_is_right(backend, x, 2, 3, 2)


@pytest.mark.parametrize(("scale", "gradient_scale"), [(1e15, 1e-30), (1e-12, 1e30)])
def test_an_lp_gradient_that_leaves_the_range_when_divided_by_the_norm(backend, scale, gradient_scale):
    x = (seeded("slopes").uniform(1, 2, (1, 8, 8)) * scale).astype(np.float32)
    assert_lp_is_right(backend, x, 2, 3, 2, gradient_scale)


@pytest.mark.parametrize("backend", ["numpy", "native"], indirect=True)
def test_powers_that_underflow_in_slabs(backend, monkeypatch, cold_cache):
    x = seeded("slabs").uniform(1, 2, (1, 1, 300, 400))
    y, pullback = cupool.vjp(cupool.lp_pool2d, x, 2, 3, 2, True)
    expected = y * 2.0**-700, pullback(y)
    cut, make = [], slabs._slabs
    monkeypatch.setattr(slabs, "_slabs", lambda *given: cut.append(given[2]) or make(*given))
    monkeypatch.setattr(slabs, "_LARGEST_WHOLE", 0)
    monkeypatch.setattr(slabs, "_LARGEST_SLAB", 30_000)
    tiny_y, pullback = cupool.vjp(cupool.lp_pool2d, x[0] * 2.0**-700, 2, 3, 2, True)
    for result, right in zip((tiny_y, pullback(y[0])), expected, strict=True):
        np.testing.assert_allclose(result, right[0], 1e-10)
    assert any(lengths[-2] < y.shape[-2] and lengths[-1] < y.shape[-1] for lengths in cut)


def test_overlapping_windows_share_the_terms_that_are_computed_again(monkeypatch):
    sizes, ratio = [], rescue_lp._log2_ratio
    monkeypatch.setattr(rescue_lp, "_log2_ratio", lambda terms, scale: sizes.append(terms.size) or ratio(terms, scale))
    x, size = np.full((1, 120, 120), 1e-25, np.float32), 20
    y, pullback = cupool.vjp(cupool.lp_pool2d, x, 2, size, 1)
    pullback(np.ones_like(y))
    assert x.size < sum(sizes) < 6 * size * x.size  # Three sums go along two axes each.


@pytest.mark.parametrize("backend", ["numpy", "native"], indirect=True)
@using_threads(4)
def test_only_the_windows_whose_sum_is_tiny_are_computed_again(backend, monkeypatch):
    counts, encode = [], rescue_lp.encode
    monkeypatch.setattr(rescue_lp, "encode", lambda values, dtype: counts.append(len(values)) or encode(values, dtype))

    def recomputed(x):
        counts.clear()
        y, pullback = cupool.vjp(cupool.lp_pool1d, x, 2, 2)
        pullback(np.ones_like(y))
        return counts

    x = np.tile(np.float32([0, 0, 1e-30, 1, 0, 2]), (1, 16, 2**12))
    assert recomputed(x) == []
    for channel in range(0, 16, 3):
        changed = x.copy()
        changed[0, channel, 600] = 1e-30
        assert recomputed(changed) == [1, 2]


def test_an_lp_gradient_from_two_windows_of_which_one_overflows(backend):
    x, grad_y = np.float32([[[1, 1e19, 1.7e19]]]), np.float32([[[1, 1]]])
    _, pullback = cupool.vjp(cupool.lp_pool1d, backend.put(x), 2, 2, 1)
    norm = np.hypot(1, 1.7)
    np.testing.assert_allclose(backend.get(pullback(backend.put(grad_y))), [[[1e-19, 1 + 1 / norm, 1.7 / norm]]], 1e-5)


@pytest.mark.parametrize("scale", [2.0**100, 2.0**-46, 2.0**-100], ids=["infinite", "subnormal", "zero"])
def test_a_dilated_norm_whose_powers_leave_their_range(backend, scale):
    x = seeded("norm").uniform(-2, 2, (1, 2, 7, 8)).astype(np.float32)
    options = {"p": 3, "kernel_shape": (3, 2), "dilations": (2, 3), "pads": (1, 1, 2, 0)}
    (y,) = cupool.onnx.run("LpPool", backend.put(x * np.float32(scale)), **options)
    (expected,) = cupool.onnx.run("LpPool", x.astype(np.float64), **options)
    np.testing.assert_allclose(backend.get(y), expected * scale, 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_root_of_minus_inf_is_nan(backend, dtype):
    x = np.array([[[-np.inf, 1] * 20]], dtype)
    assert np.isnan(backend.get(cupool.lp_pool1d(backend.put(x), 0.5, 2))).all()


@pytest.mark.parametrize("target", ["uint8", "uint16", "int16"])
def test_a_nan_becomes_the_integer_zero(backend, target):
    for source in ["float32"] if backend.name == "cuda" else ["float16", "float32", "float64"]:
        for width, filter in [(3, "nearest"), (70, "nearest"), (70, "linear"), (70, "area")]:
            x = np.array([[np.nan], [-np.nan], [np.inf], [-np.inf]], source).repeat(2 * width, 1)
            y = backend.get(cupool.resize(backend.put(x), width, axes=1, filter=filter, dtype=target))
            limits = np.iinfo(target)
            np.testing.assert_array_equal(y, np.repeat([[0], [0], [limits.max], [limits.min]], width, 1))
