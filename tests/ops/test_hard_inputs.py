"""Values that pooling and resizing are known to get wrong. test_hard_arrays.py has the sizes and places in memory."""

import numpy as np
import pytest

import cupool

import layouts
from axes_reference import AxesReference
from cases import Case
from reference import BFLOAT16, Reference, random_values
from seeding import naming, seeded

pytestmark = pytest.mark.parametrize("layout", layouts.DENSE)


@pytest.fixture
def run(backend, layout):
    """Returns the result and the gradient for a constant grad_y. Input without them gets a batch and 3 channels."""

    def run(op, values, *args, rank=None, dtype="float32", grad_y=1, **kwargs):
        values = np.asarray(values).astype(dtype)
        x = values if rank == "full" else np.broadcast_to(values, (1, 3, *values.shape))
        x = backend.put(layout(x))
        if values.dtype.kind in "iu":
            results = [op(x, *args, **kwargs)] * 2
        else:
            y, pullback = cupool.vjp(op, x, *args, **kwargs)
            results = [y, pullback(backend.put(layout(np.full(y.shape, grad_y, dtype))))]
        return [backend.get(result).astype(np.float64) for result in results]

    return run


def assert_close(actual, expected, atol=0):
    np.testing.assert_allclose(actual, np.broadcast_to(expected, actual.shape), rtol=2e-6, atol=atol)


def test_ceil_mode_divides_by_what_lies_inside(run):
    assert_close(run(cupool.avg_pool1d, [1, 2, 3, 4, 5], 2, 2, ceil_mode=True)[0], [1.5, 3.5, 5])
    assert_close(run(cupool.avg_pool1d, np.ones(4), 3, 2, ceil_mode=True)[1], [1 / 3, 1 / 3, 5 / 6, 1 / 2])


def test_the_backward_keeps_the_padding(run):
    assert_close(run(cupool.avg_pool2d, np.ones((1, 2, 4, 4)), 2, 1, 1, rank="full")[1], 1)


@pytest.mark.parametrize("channels", [1, 3, 4, 5, 8])
def test_outputs_that_no_input_reaches_are_zero_in_every_channel(backend, layout, channels):
    random = seeded("unreached", channels)
    for _ in range(4 if backend.name == "cuda" else 150):
        shape = (2, channels, *random.integers(1, 12, 2).tolist())
        window, stride, padding = (random.integers(1, *each).tolist() for each in [(3, 2), (4, 2), (6, (2, 2))])
        options = {"window": window, "stride": stride, "padding": padding, "dilation": (1, 1), "axes": (2, 3)}
        case = Case(cupool.avg_pool, shape, options | {"count_include_pad": False})
        reference, x = AxesReference(case), layout(random_values(random, shape, "float32"))
        y, grad_x = (backend.put(layout(layouts.poisoned(each, "float32"))) for each in (reference.output_shape, shape))
        plan = cupool.plan(case.op, backend.put(x), **case.options)
        with naming(case):
            reference.assert_forward(x, backend.get(plan(backend.put(x), out=y)))
            reference.assert_backward(backend.get(y), backend.get(plan.backward(y, out=grad_x)))


def test_a_volume_smaller_than_its_window_until_padded(run):
    assert_close(run(cupool.avg_pool3d, np.ones((2, 2, 2)), 3, 1, 1)[0], 8 / 27)


def test_sums_are_not_kept_in_the_storage_type(run):
    assert_close(run(cupool.adaptive_avg_pool3d, np.full((2, 2, 2), 30000), (2, 1, 1), dtype="float16")[0], 30000)
    assert_close(run(cupool.avg_pool3d, np.full((4, 4, 4), 30000), 2, divisor_override=8, dtype="float16")[0], 30000)
    for dtype in ("float16", BFLOAT16):
        assert_close(run(cupool.adaptive_avg_pool2d, [[1]], 64, dtype=dtype)[1], 4096)
        assert_close(run(cupool.interpolate, [[1]], 64, mode="bicubic", dtype=dtype)[1], 4096)
        assert_close(run(cupool.interpolate, [[1]], 64, dtype=dtype)[1], 4096)
        assert_close(run(cupool.adaptive_max_pool2d, [[1]], 64, dtype=dtype)[1], 4096)


@pytest.mark.parametrize(("dtype", "value"), [("uint8", 255), ("uint16", 65535), ("int16", -32768)])
def test_sums_of_integers_do_not_wrap_around(run, dtype, value):
    x = np.full((260, 260), value)  # its sum passes 32 bits, or for uint8 24
    assert_close(run(cupool.global_avg_pool, x, dtype=dtype)[0], value)
    assert_close(run(cupool.avg_pool2d, x, 258, 1, dtype=dtype)[0], value)
    assert_close(run(cupool.interpolate, x, 2, mode="bicubic", antialias=True, dtype=dtype)[0], value)


@pytest.mark.parametrize(
    ("shape", "window"), [((1024, 1024), 1024), ((1025, 1026), 1024), ((2, 300_000), (1, 100_000))]
)
def test_long_sums_do_not_drift(run, shape, window):
    assert_close(run(cupool.avg_pool2d, np.full(shape, 0.1), window)[0], np.float32(0.1))


def test_long_sums_of_any_kind_do_not_drift(run):
    row, tenth = np.full((1, 100_000), 0.1), np.float32(0.1)
    assert_close(run(cupool.global_avg_pool, row)[0], tenth)
    assert_close(run(cupool.resize, row, 3, axes=-1, filter="area")[0], tenth)
    assert_close(run(cupool.resize, row.T, 3, axes=-2, filter="cubic")[0], tenth)
    assert_close(run(cupool.lp_pool2d, row, 2, row.shape)[0], tenth * 100_000**0.5)
    assert_close(run(cupool.resize, [[1]], 100_000, axes=-1, grad_y=0.1)[1], tenth * 100_000.0)


@pytest.mark.parametrize(("n", "m"), [(14, 23), (2, 41), (26, 11), (98, 49), (49, 7)])
def test_nearest_is_exact_where_a_centre_lies_on_an_edge(run, n, m):
    y = run(cupool.resize, np.arange(n), m, axes=-1, filter="nearest")[0]
    assert_close(y, (2 * np.arange(m) + 1) * n // (2 * m))


@pytest.mark.parametrize("filter", ["linear", "cubic", "lanczos3"])
def test_corners_align_under_antialiasing(run, filter):
    y = run(cupool.resize, [0, 1, 2], 5, axes=-1, filter=filter, align_corners=True)[0]
    assert_close(y[..., ::2], [0, 1, 2])
    assert filter != "linear" or (y[..., 1::2] == [0.5, 1.5]).all()
    y = run(cupool.resize, np.arange(31), 11, axes=-1, filter=filter, align_corners=True)[0]
    assert_close(y[..., 3:8], [9, 12, 15, 18, 21], atol=1e-5)  # where the filter is whole, a ramp shows the centres


def test_area_skips_no_pixel(run):
    y, grad_x = run(cupool.resize, np.eye(19)[9], 10, axes=-1, filter="area")
    assert_close(y, [0] * 4 + [5 / 19] * 2 + [0] * 4)
    assert_close(grad_x, 10 / 19)
    for n, m in [(10, 19), (101, 100), (255, 2)]:
        assert_close(run(cupool.resize, np.ones(n), m, axes=-1, filter="area")[1], m / n)


@pytest.mark.slow
def test_linear_coordinates_are_exact_on_a_long_axis(run):
    y = run(cupool.interpolate, np.arange(2**22 + 4)[None, None] % 2, scale_factor=2, mode="linear", rank="full")[0]
    np.testing.assert_array_equal(y[0, 0], np.r_[0, np.tile([0.25, 0.75, 0.75, 0.25], 2**21 + 2)[:-2], 1])


@pytest.mark.slow
def test_elements_are_told_apart_where_float32_cannot_count_them(backend, layout):
    n = 2**24 + 7
    x = backend.put(layout(np.arange(2 * n, dtype=np.int32).reshape(1, 2, n)))
    i = np.arange(1001)
    for y, expected in [
        (cupool.interpolate(x, 1001), i * n // 1001),
        (cupool.resize(x, 1001, axes=-1, filter="nearest"), (2 * i + 1) * n // 2002),
        (cupool.adaptive_max_pool1d(x, 1001, True)[1], -(-(i + 1) * n // 1001) - 1),
    ]:
        np.testing.assert_array_equal(backend.get(y)[0, 0], expected)


def test_the_backward_of_nearest_is_its_transpose(run):
    assert_close(run(cupool.interpolate, np.ones(4), scale_factor=2.05)[1], [3, 2, 2, 1])


def test_an_antialiased_output_of_width_one(run):
    y = run(cupool.interpolate, [[0], [1], [2], [3]], (2, 1), mode="bilinear", antialias=True)[0]
    assert_close(y, [[5 / 7], [16 / 7]])


def test_integers_are_not_clipped_between_passes(run):
    y = run(cupool.interpolate, [[0, 255], [255, 0]], 4, mode="bicubic", antialias=True, dtype="uint8")[0]
    assert_close(y[:, :, 1], [40, 84, 171, 215])


def test_a_weight_of_zero_does_not_meet_an_inf(run):
    y = run(cupool.interpolate, [1, np.inf, 3], 5, mode="linear", align_corners=True)[0]
    assert_close(y, [1, np.inf, np.inf, np.inf, 3])
    y = run(cupool.resize, [1, np.inf, 3], 5, axes=-1, align_corners=True)[0]
    assert_close(y, [1, np.inf, np.inf, np.inf, 3])


@pytest.mark.parametrize("mode", ["bicubic", "lanczos"])
@pytest.mark.parametrize("target", [{"size": 9}, {"scale_factor": 1 / 3}])
def test_a_zero_inside_a_run_does_not_meet_a_nan(run, mode, target):
    x = np.ones((27, 27))
    x[13, 13] = np.nan  # the centre of output (4, 4), so at a root of every other output's filter
    expected = np.ones((9, 9))
    expected[4, 4] = np.nan
    assert_close(run(cupool.interpolate, x, **target, mode=mode, antialias=True)[0], expected)


def test_an_axis_whose_size_stays_is_copied(run):
    x = np.arange(25.0).reshape(5, 5)
    np.testing.assert_array_equal(run(cupool.interpolate, x, scale_factor=1.1, mode="bicubic")[0][0, 0], x)


@pytest.mark.parametrize(("mode", "dtype"), [("bilinear", "float32"), ("bicubic", "float32"), ("lanczos", "uint8")])
def test_a_large_ratio(run, mode, dtype):
    assert_close(run(cupool.interpolate, np.ones((941, 941)), 10, mode=mode, antialias=True, dtype=dtype)[0], 1)


def test_a_ratio_whose_taps_fit_no_fast_memory(run):
    y, grad_x = run(cupool.interpolate, np.ones((2, 60_000)), 2, mode="bilinear", antialias=True)
    assert_close(y, 1)
    assert_close(grad_x.sum(axis=-1), 2)


def test_channels_last_gives_channels_last_and_the_same_values(backend, layout):
    random = np.random.default_rng(0)
    x, grad_y = random_values(random, (10, 15, 5, 5), "float32"), random_values(random, (10, 15, 2, 4), "float32")
    reference = Reference(cupool.avg_pool2d, x.shape, (3, 2), (2, 1))
    y, pullback = cupool.vjp(cupool.avg_pool2d, backend.put(layout(x)), (3, 2), (2, 1))
    grad_x = pullback(backend.put(grad_y))
    order = layouts.last_order(4) if layout is layouts.channels_last else range(4)
    assert layouts.is_dense_in(y, order) and layouts.is_dense_in(grad_x, order)
    reference.assert_forward(x, backend.get(y))
    reference.assert_backward(grad_y, backend.get(grad_x))
