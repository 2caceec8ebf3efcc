"""Where one element reaches very many others, strips give what whole tables do, in memory that does not grow."""

import math
from functools import partial

import numpy as np
import pytest

import cupool
import cupool.onnx
import cupool.pil
import cupool.scipy
from cupool._backends import strips
from cupool._engine.cache import cache
from cupool._engine.lower import image_tiles
from cupool._engine.lower import strips as lowering
from cupool._engine.lower.strips import chain, sums, votes
from cupool._tables import long_runs

import layouts
from memory import peak_beyond_results
from seeding import seeded

pytestmark = pytest.mark.parametrize("backend", ["numpy", "native"], indirect=True)

LONG = 3000
ALONG = {"axes": -1}


@pytest.fixture
def shrink(backend, monkeypatch, cold_cache):
    """A function after whose call a few hundred taps are too many. It returns a list that gets the strips' lengths."""

    def lower_the_limits(strip=700):
        cache.clear()
        limits = [
            (long_runs, {"_SHORTEST_RUN": 100, "_WEIGHTS_AT_ONCE": strip // 2, "_MOST_KEPT_BYTES": 10_000}),
            (strips, {"_STRIP_ELEMENTS": strip, "LONGEST_ROW": strip // 4}),
            (lowering, {"_FEWEST_ELEMENTS": 0, "_FEWEST_TAPS": 0, "_MOST_WINDOWS": 0}),
            (lowering, {"_LONGEST_PLAIN_AXIS": 0, "_LONGEST_PLAIN_WINDOW": 0}),
            (chain, {"_LONGEST_REACH": 100, "_MOST_LINES": 3}),
            (sums, {"_TAPS_IN_TILE": 2 * strip}),
            (votes, {"_TAPS_AT_ONCE": strip // 2, "_MOST_LABELS": strip // 2}),
            (image_tiles, {"_LONGEST_WHOLE_AXIS": 100}),
        ]
        for module, constants in limits:
            for name, value in constants.items():
                monkeypatch.setattr(module, name, value)
        walked, in_pieces, winner = [], strips.in_pieces, votes._winner
        monkeypatch.setattr(strips, "in_pieces", lambda span, length: walked.append(length) or in_pieces(span, length))
        monkeypatch.setattr(votes, "_winner", lambda taps: walked.append(0) or winner(taps))
        return walked

    return lower_the_limits


def antialiased(x, size, **options):
    shape = (*x.shape[:-1], size)
    return cupool.skimage.resize(x, shape, anti_aliasing=True, preserve_range=True, clip=False, **options)


def resize(size, **options):
    return partial(cupool.resize, size=size, **ALONG | options)


def average(window, stride=1, **options):
    return partial(cupool.avg_pool, window=window, stride=stride, **ALONG | options)


BORDERS = ("edge", "reflect", "symmetric", "wrap", "constant")
TWO_AXES = {"axes": (1, 2), "border": "constant", "fill": 3}
CALLS = {
    "one": resize(1, filter="cubic"),
    "linear": resize(3),
    "corners": resize(5, align_corners=True),
    "lanczos": resize(11, filter="lanczos3", box=[(700.3, 2500)]),
    "own filter": resize(4, filter=cupool.Filter(np.exp, 1.3)),
    "spline": resize(601, filter="spline3"),
    "area": resize(7, filter="area"),
    "more lines": resize((5, 3), axes=(1, 2)),
    "fewer lines": resize((1, 3), axes=(1, 2)),
    "two fills": resize((5, 3), **TWO_AXES),
    **{border: resize(2, border=border) for border in BORDERS},
    **{f"far {border}": resize(2001, box=[(-4000.5, 7000)], border=border) for border in BORDERS},
    "nodata": resize(3, nodata=1),
    "nodata fill": resize((3, 3), nodata=3, **TWO_AXES),
    "sliding": average(1001, padding=400, count_include_pad=False),
    "empty windows": average(300, 7, padding=[(700, 900)], ceil_mode=True),
    **{f"sliding {border}": average(1500, 3, padding=[(4000, 90)], border=border) for border in BORDERS},
    "sliding fills": average((2, 500), padding=(1, 200), **TWO_AXES),
    "sliding nodata": average(500, 2, padding=200, nodata=1),
    "sum nodata": partial(cupool.sum_pool, window=(2, 500), stride=2, padding=(1, 600), axes=(1, 2), nodata=1),
    "dilated": average(200, 3, padding=[(300, 500)], dilation=7, count_include_pad=False),
    "dilated, far border": average(2, 1, padding=900, dilation=7, border="symmetric"),
    "sparse": average(3, 2, padding=100, dilation=1000, border="reflect"),
    **{f"lp {p}": partial(cupool.lp_pool1d, norm_type=p, kernel_size=700, stride=9) for p in (1.5, np.inf, -np.inf)},
    "lp out of range": partial(cupool.lp_pool2d, norm_type=500, kernel_size=(2, 300), stride=300, ceil_mode=True),
    "dilated max": partial(cupool.max_pool, window=90, stride=2, padding=500, dilation=5, **ALONG),
    "adaptive": partial(cupool.adaptive_avg_pool1d, output_size=7),
    **{
        f"gaussian {mode}": partial(antialiased, size=size, order=order, mode=mode, cval=2)
        for size, order, mode in [(3, 1, "reflect"), (7, 3, "edge"), (5, 0, "wrap"), (20, 2, "symmetric")]
    },
    "wide gaussian": partial(antialiased, size=40, order=3, mode="constant", cval=2, anti_aliasing_sigma=(0, 0, 900)),
    "max": partial(cupool.max_pool, window=700, stride=2, padding=[(800, 900)], **ALONG),
    "max of two axes": partial(cupool.max_pool, window=(2, 700), stride=1, axes=(1, 2)),
    "max nodata": partial(cupool.max_pool, window=700, stride=1, padding=800, nodata=8, **ALONG),
    "max nodata of three axes": partial(
        cupool.max_pool, window=(2, 2, 700), stride=1, padding=(2, 1, 9), dilation=(3, 1, 2), axes=(0, 1, 2), nodata=8
    ),
    "lp inf of two axes": partial(cupool.lp_pool2d, norm_type=-np.inf, kernel_size=(2, 300), stride=(1, 7)),
    **{
        f"far nearest {border}": resize(
            (3, 2001), filter="nearest", box=[(-2, 3), (-4000.5, 7000)], **TWO_AXES | {"border": border}
        )
        for border in BORDERS
    },
}


def both_ways(call, x, layout=layouts.contiguous):
    if call.func is antialiased:
        return [call(layout(x))]
    y, pullback = cupool.vjp(call.func, layout(x), **call.keywords)
    grad_y = seeded("gradient").uniform(1, 2, y.shape).astype(y.dtype)
    grad_y[-1, -1, y.shape[-1] // 2] = np.inf
    return [call(layout(x)), y, pullback(layout(grad_y))]


@pytest.mark.parametrize("name", CALLS)
def test_strips_give_what_the_whole_table_does(name, shrink):
    random = seeded("strips", name)
    x = random.integers(1, 9, (2, 2, LONG)).astype(np.float64) + np.arange(LONG) // 1000
    x[1, 1, 2200] = np.inf if "gaussian" not in name else 0
    expected, walked = both_ways(CALLS[name], x), shrink()
    found = both_ways(CALLS[name], x, random.choice([*layouts.DENSE, layouts.reversed_]))
    for result, wanted in zip(found, expected, strict=True):
        np.testing.assert_allclose(result, wanted, 1e-11, 1e-14)
    assert walked


@pytest.mark.parametrize("options", [{}, {"filter": "nearest"}, {"filter": "cubic", "border": "wrap"}], ids=str)
def test_the_backward_of_a_great_enlargement_goes_in_strips(options, shrink):
    x, call = np.zeros((1, 2, 5)), resize(LONG, **options)
    expected, walked = both_ways(call, x)[-1], shrink()
    np.testing.assert_allclose(both_ways(call, x)[-1], expected, 1e-11)
    assert walked


def test_the_backward_of_a_great_enlargement_by_maxima_goes_in_strips(shrink):
    x, call = seeded("enlarged").random((2, 3, 5)), partial(cupool.adaptive_max_pool2d, output_size=(2, LONG + 1))
    expected, walked = both_ways(call, x)[-1], shrink()
    np.testing.assert_allclose(both_ways(call, x)[-1], expected, 1e-11)
    assert walked


@pytest.mark.parametrize(("dtype", "fill"), [("uint64", 3), ("float32", 0.1), ("complex128", 2j), ("int8", 2.6)])
def test_copies_in_strips_keep_every_bit(dtype, fill, shrink):
    x = seeded("bits").integers(256, size=(2, 16 * 40), dtype=np.uint8).view(dtype)
    options = {"box": [(-1, 2), (-900, 700)], "axes": (0, 1), "border": "constant", "fill": fill}
    run = partial(cupool.resize, x, (3, LONG), filter="nearest", **options)
    expected, walked = run(), shrink()
    assert run().tobytes() == expected.tobytes()
    assert walked


@pytest.mark.filterwarnings("ignore:It is recommended")
@pytest.mark.parametrize(("order", "zoom"), [(0, 2.3), (1, 0.7), (1, 5), (3, 3.1)])
def test_strips_wrap_as_scipy_does(order, zoom, shrink):
    x = pytest.importorskip("torch").tensor(seeded("wrap").random(LONG), requires_grad=True)

    def results():
        x.grad, y = None, cupool.scipy.zoom(x, zoom, order=order, mode="wrap", grid_mode=True)
        y.square().sum().backward()
        return np.concatenate([y.detach(), x.grad])

    expected, walked = results(), shrink()
    np.testing.assert_allclose(results(), expected, 1e-11, 1e-14)
    assert walked


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float16", "complex64"])
@pytest.mark.parametrize("name", ["linear", "two fills", "sliding", "sliding nodata", "max"])
def test_strips_are_rounded_once(name, dtype, shrink):
    if dtype == "complex64" and name in ("sliding nodata", "max"):
        return
    x = (seeded("rounded once").uniform(0, 9, (1, 2, LONG)) + np.arange(LONG) / 100) * (1 + 2j * ("x" in dtype))
    x = (x if "x" in dtype else x.real).astype(dtype)
    expected, walked = CALLS[name](x), shrink()
    np.testing.assert_allclose(CALLS[name](x), expected, 1e-3 if dtype == "float16" else 2e-6)
    assert walked


@pytest.mark.parametrize("name", ["one", "sliding"])
def test_strips_of_the_largest_numbers_stay_in_range(name, shrink):
    x, walked = np.full(LONG, np.finfo(np.float64).max), shrink()
    np.testing.assert_allclose(CALLS[name](x), x[0], 1e-11)
    assert walked


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("dilation", [1, 3])
def test_strips_find_the_first_maximum_and_the_last_nan(dtype, dilation, shrink):
    x = seeded("indices").integers(-100, 100, (2, LONG)).astype(dtype)
    if dtype == "float32":
        x[0, :1500], x[1, [700, 900, 1000]] = -np.inf, (np.nan, np.nan, np.inf)
    run = partial(cupool.max_pool1d, x, 400, 3, 200, dilation, return_indices=True)
    expected, walked = run(), shrink()
    np.testing.assert_array_equal(run(), expected)
    assert walked


@pytest.mark.parametrize("dtype", ["float32", "int64", "uint64"])
@pytest.mark.parametrize("is_tall", [False, True])
def test_strips_find_the_first_maximum_of_several_axes(dtype, is_tall, shrink):
    """The integers differ only in bits that a float64 drops."""
    random = seeded("several axes", dtype)
    x = (random.integers(300, size=(2, 3, LONG)) * 9).astype(dtype)
    if dtype == "float32":
        x[1, [0, 1, 2, 1], [900, 700, 800, 2000]] = np.nan
    else:
        x += np.array([[[np.iinfo(dtype).min]], [[np.iinfo(dtype).max - 2700]]], dtype)
    way = -1 if is_tall else 1
    x = random.choice(layouts.DENSE)((x.swapaxes(1, 2) if is_tall else x)[None])
    run = partial(cupool.max_pool2d, x, (2, 400)[::way], (1, 3)[::way], (1, 200)[::way], return_indices=True)
    expected, walked = run(), shrink()
    for found, wanted in zip(run(), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)
    assert walked


@pytest.mark.parametrize("name", ["max", "max of two axes", "max nodata of three axes"])
def test_strips_give_the_forward_derivative_of_a_max(name, shrink):
    torch, random = pytest.importorskip("torch"), seeded("tangents")
    x, tangent = (
        torch.tensor(each) for each in (random.integers(9, size=(2, 2, LONG)) / 1, random.random((2, 2, LONG)))
    )
    expected, walked = torch.func.jvp(CALLS[name], (x,), (tangent,))[1], shrink()
    np.testing.assert_array_equal(torch.func.jvp(CALLS[name], (x,), (tangent,))[1], expected)
    assert walked


def test_the_backward_of_short_windows_keeps_its_tables(backend, monkeypatch, cold_cache):
    monkeypatch.setattr(lowering, "_FEWEST_TAPS", 0)
    monkeypatch.setattr(chain.Chain, "run", None)
    y, pullback = cupool.vjp(cupool.avg_pool, np.ones(40_000, np.float32), 1001, stride=1, axes=0)
    np.testing.assert_allclose(pullback(y)[1000:-1000], 1, 2e-6)


def test_strips_repeat_the_edge_as_onnx_does(shrink):
    x, sizes = seeded("clamped").random(LONG), np.array([3])
    run = partial(cupool.onnx.run, "Resize", x, None, None, sizes, mode="cubic", antialias=1)
    expected, walked = run(), shrink()
    np.testing.assert_allclose(run(), expected, 1e-11)
    assert walked


@pytest.mark.parametrize(("dtype", "count"), [("bool", 2), ("int8", 256), ("uint64", 3), ("int32", 2000)])
@pytest.mark.parametrize(
    "options",
    [
        {"size": (5,), "axes": (1,)},
        {"size": (2, 7), "axes": (0, 1), "filter": "area"},
        {"size": (4, 2), "axes": (0, 1), "border": "reflect"},
        {"size": (3,), "axes": (1,), "border": "edge", "box": [(-900, LONG)]},
    ],
    ids=str,
)
def test_votes_in_pieces_are_as_with_a_table(options, dtype, count, shrink):
    random = seeded("votes", dtype)
    labels = random.integers(-count // 2, count // 2, (3, LONG)).astype(dtype) ^ (dtype == "bool")
    labels[2] = np.repeat(labels[2, : LONG // 50], 50)
    scores = random.random((4, *labels.shape))

    def results():
        moved = options | {"axes": tuple(axis + 1 for axis in options["axes"])}
        return [cupool.resize_labels(labels, **options), cupool.resize_argmax(scores, class_axis=0, **moved)]

    expected, walked = results(), shrink()
    np.testing.assert_array_equal(results(), expected)
    assert min(walked) == 0 < max(walked)


def test_a_tie_among_more_labels_than_a_tally_holds_goes_to_the_smallest(shrink):
    labels, walked = seeded("tie").permutation(LONG).astype(np.int32), shrink()
    assert cupool.resize_labels(labels, 1, axes=0, filter="area") == 0
    labels[np.isin(labels, [7, 2500])] = 1000, 2000
    assert cupool.resize_labels(labels, 1, axes=0, filter="area") == 1000
    assert walked


def _pil(dtype, channels, size, resample=cupool.pil.BICUBIC, **options):
    def call(pixels):
        return cupool.pil.resize(pixels[..., :channels].astype(dtype), size, resample, **options)

    return call


def _inner_box(pixels):
    return 0.5, 1.25, 0.9 * pixels.shape[1], 0.8 * pixels.shape[0]


IMAGE_CALLS = {
    "L": _pil("uint8", 1, (3, 5), cupool.pil.BOX),
    "RGBA": _pil("uint8", 4, (7, 3), cupool.pil.LANCZOS),
    "columns first": _pil("uint8", 3, (2, 9), version="11.3"),
    "box": lambda pixels: _pil("uint8", 2, (4, 4), cupool.pil.HAMMING, box=_inner_box(pixels))(pixels),
    "I;16": _pil("uint16", 1, (3, 5)),
    "F": _pil("float32", 2, (3, 5)),
    "floats": lambda pixels: cupool.preprocess([pixels, pixels[:5, :5]], size=(3, 5), flip=[True, False], channels=3),
    "area": lambda pixels: cupool.preprocess([pixels], size=(7, 7), crop=5, filter="area"),
    "pillow": lambda pixels: cupool.preprocess([pixels], size=(3, 5), pad=6, fill=7, pillow=True, channels=1),
    "patches": lambda pixels: cupool.preprocess_patches([pixels], [(8, 8)], 2, merge=2),
}


@pytest.mark.parametrize("is_tall", [False, True])
@pytest.mark.parametrize("name", IMAGE_CALLS)
def test_images_in_strips_are_as_with_whole_tables(name, is_tall, shrink):
    pixels = (seeded("images").integers(150, size=(4, LONG, 4)) + np.arange(LONG)[:, None] % 700 // 7).astype(np.uint8)
    pixels, call = pixels.swapaxes(0, 1) if is_tall else pixels, IMAGE_CALLS[name]
    expected, walked = call(pixels), shrink(5000)
    np.testing.assert_allclose(call(pixels), expected, 2e-6 * (expected.dtype.kind == "f" and name != "pillow"))
    assert walked


@pytest.mark.parametrize(
    ("mode", "shape"), [("RGBA", (140_000, 40)), ("LA", (2, 140_000)), ("I", (140_000, 2)), ("LAB", (140_000, 1))]
)
def test_a_picture_with_very_long_runs_has_pillows_bytes(mode, shape, backend):
    """The first lies in several blocks of memory."""
    image = pytest.importorskip("PIL.Image")
    noise = seeded("picture").integers(256, size=(math.prod(shape) // 5, 4), dtype=np.uint8)
    picture = image.frombytes(mode, shape[::-1], (noise // (1 + 3 * (mode == "I"))).tobytes() * 5)
    size = (2, 2) if mode == "LA" else (shape[1], 2)  # One pass leaves no order in which the versions could differ.
    found = cupool.pil.resize(picture, size, cupool.pil.BILINEAR)
    np.testing.assert_allclose(found, picture.resize(size, image.BILINEAR), 0, int(mode == "I"))


def _gradient(call):
    def run(x):
        y, pullback = cupool.vjp(call.func, x, **call.keywords)
        return [y, pullback(y)]

    return run


GROWING = {
    "border": _gradient(resize(3, border="reflect")),
    "nodata": _gradient(resize(3, nodata=2)),
    "sliding": lambda x: _gradient(average(len(x) // 2, padding=len(x) // 4, border="wrap"))(x),
    "max": lambda x: [cupool.max_pool(x, len(x) // 2, stride=1, axes=0)],
    "max of two axes": lambda x: _gradient(partial(cupool.max_pool2d, kernel_size=(2, len(x) // 4), stride=1))(
        x.reshape(1, 2, -1)
    ),
    "far nearest": lambda x: _gradient(resize(9, filter="nearest", box=[(-len(x), len(x))], border="wrap"))(x[:5]),
    "gaussian": lambda x: [antialiased(x, 3)],
    "labels": lambda x: [cupool.resize_labels(x.view(np.int32), 3, axes=0, border="reflect")],
    "pil": lambda x: [cupool.pil.resize(x.view(np.uint8).reshape(-1, 1, 4), (1, 3))],
    "preprocess": lambda x: [cupool.preprocess([x.view(np.uint8).reshape(1, -1, 4)], size=(1, 3))],
}


@pytest.mark.parametrize("name", GROWING)
def test_memory_does_not_grow_with_the_taps(name, shrink):
    """A whole table would take thirty bytes or more for each element."""
    shrink(4000)
    x = np.ones(100_000, np.float32)
    GROWING[name](x[:1000])  # What is imported at the first call does not count.
    assert peak_beyond_results(lambda: GROWING[name](x)) < 10 * len(x)
