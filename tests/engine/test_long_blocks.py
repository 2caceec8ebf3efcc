"""A long axis whose sums need temporaries goes in blocks, which give what the whole does in little memory."""

import math
from functools import partial

import numpy as np
import pytest

import cupool
import cupool.scipy
from cupool._engine.cache import cache
from cupool._engine.lower import blocks, buffers, long_axes, padding

import layouts
from memory import peak_beyond_results
from seeding import seeded

pytestmark = pytest.mark.parametrize("backend", ["numpy", "native"], indirect=True)

LONG = 12_000
average, resize = partial(cupool.avg_pool, axes=-1), partial(cupool.resize, axes=-1)
CALLS = {
    "nodata": ("float64", partial(average, window=5, stride=2, padding=2, nodata=3)),
    "divisors": ("int32", partial(average, window=301, stride=1, padding=150)),
    "far padding": ("int64", partial(average, window=4, stride=3, padding=5000, dilation=2)),
    "far border": ("int8", partial(average, window=3, stride=1, padding=7000, border="wrap")),
    "two borders": ("float64", partial(average, window=3, stride=1, padding=1, axes=(0, 1), border="constant", fill=2)),
    "period": ("float64", partial(resize, size=LONG * 5 // 3, border="reflect", nodata=3)),
    "no period": ("float64", partial(resize, size=7001, nodata=3)),
    "box": ("int32", partial(resize, size=LONG, filter="area", box=[(-3000, 2 * LONG - 3000)], border="wrap")),
}


@pytest.fixture
def shrink(backend, monkeypatch, cold_cache):
    """A function after whose call a thousand elements are long. It returns a list that gets each block's tables."""

    def lower_the_limits(most_kept):
        cache.clear()
        monkeypatch.setattr(buffers, "_LONGEST_KEPT_AXIS", 1000)
        monkeypatch.setattr(blocks, "MOST_KEPT_BYTES", most_kept)
        monkeypatch.setattr(blocks, "_LONGEST_PADDED", 700)
        monkeypatch.setattr(blocks, "_PADDED_WHOLE", 1000)
        monkeypatch.setattr(padding, "block_size", lambda _: 2000)
        tables, table = [], blocks.Reach.table
        monkeypatch.setattr(blocks.Reach, "table", lambda *given: tables.append(given) or table(*given))
        return tables

    return lower_the_limits


@pytest.mark.parametrize("most_kept", [0, 2**30])
@pytest.mark.parametrize("name", CALLS)
def test_blocks_give_what_the_whole_axis_does(name, most_kept, shrink):
    random, (dtype, call) = seeded("blocks", name), CALLS[name]
    x = random.integers(1, 99, (3, LONG)).astype(dtype)
    expected, tables = call(x), shrink(most_kept)
    x = random.choice([*layouts.DENSE, layouts.reversed_])(x)
    for _ in range(2):
        np.testing.assert_allclose(call(x), expected, 1e-12)
    assert len(tables) > 2


def test_blocks_that_are_alike_are_lowered_once(shrink):
    tables = shrink(2**30)
    resize(np.ones(300_000, np.int32), 500_000)
    assert 2 < len(tables) < 10  # of 256 blocks


@pytest.mark.parametrize(("shape", "size"), [((3, 300_000), (170_001,)), ((3, 400, 500), (230, 600))])
def test_an_argmax_wraps_as_the_resize_does(backend, shape, size):
    scores, options = seeded("wrap").random(shape), {"axes": tuple(range(1, len(shape))), "border": "wrap"}
    expected = cupool.resize(scores, size, **options).argmax(0)
    np.testing.assert_array_equal(cupool.resize_argmax(scores, size, class_axis=0, **options), expected)


@pytest.mark.parametrize("filter", ["nearest", "cubic"])
def test_inputs_outside_a_box_get_zeros_without_a_table(backend, filter, monkeypatch, cold_cache):
    x, grad_y = np.zeros((2, 40_000)), seeded("box").uniform(1, 2, (2, 7001))
    call = partial(cupool.vjp, cupool.resize, x, 7001, axes=-1, filter=filter, box=[(20_000.5, 26_000)])
    expected, filled, zeros = call()[1](grad_y), [], long_axes._zeros
    cache.clear()
    monkeypatch.setattr(long_axes, "_MOST_KEPT_ENTRIES", 0)
    monkeypatch.setattr(long_axes, "_PASSING_ENTRIES", 5000)
    monkeypatch.setattr(long_axes, "_zeros", lambda *given: filled.append(len(given[-1])) or zeros(*given))
    np.testing.assert_allclose(call()[1](grad_y), expected, 1e-12)
    assert sum(filled) > 33_000


def _gradient(op, x, **options):
    y, pullback = cupool.vjp(op, x, **options)
    return y, pullback(y)


ALONG, FAR = {"axes": 0, "stride": 1}, 2_000_000
LARGE = {
    "nodata": ("int32", lambda x: [resize(x, 2 * len(x) + 1, filter="area", border="edge", nodata=3)]),
    "far padding": ("float16", lambda x: [cupool.avg_pool(x, 100, padding=FAR, **ALONG)]),
    "one input": ("int64", lambda x: [cupool.avg_pool(x, 1, **ALONG)]),
    "dilated": (
        "float32",
        lambda x: _gradient(cupool.sum_pool, x, window=2, dilation=7, padding=FAR, border="wrap", **ALONG),
    ),
    "box": ("float32", lambda x: _gradient(cupool.resize, x, size=FAR + 1, axes=0, box=[(0.5, FAR // 2)])),
    "spline": ("float32", lambda x: _gradient(cupool.resize, x[:700_000], size=1501, axes=0, filter="spline3")),
    "masked max": ("float64", lambda x: _gradient(cupool.max_pool, x, window=100, nodata=3, **ALONG)),
    "lp inf": ("float32", lambda x: _gradient(cupool.lp_pool1d, x[None], norm_type=math.inf, kernel_size=3, stride=1)),
    "argmax": (
        "float32",
        lambda x: [cupool.resize_argmax(x.reshape(2, -1), 7 * FAR + 1, axes=1, class_axis=0, filter="nearest")],
    ),
    "zoom of one": ("int32", lambda x: [cupool.scipy.zoom(x[:1], len(x), order=1, mode="grid-wrap")]),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", LARGE)
def test_a_long_axis_takes_under_100_megabytes(backend, name, cold_cache):
    dtype, call = LARGE[name]
    x = np.ones(4 * FAR, dtype)
    assert peak_beyond_results(lambda: call(x)) < 100e6
