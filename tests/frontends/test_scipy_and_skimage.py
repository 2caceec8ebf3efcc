"""`cupool.scipy` and `cupool.skimage`, against the installed peers."""

import inspect
import pickle
import warnings
from functools import partial

import numpy as np
import pytest
import scipy.ndimage
import skimage.transform
import torch

import cupool

import layouts
from reference import random_values
from seeding import ROUNDS, naming, pick, seeded

pytestmark = pytest.mark.filterwarnings("ignore:It is recommended", "ignore:Anti-aliasing standard deviation")

DEPTHS = [pytest.param(1, id="few"), pytest.param(4, id="many", marks=pytest.mark.slow)]
MODES = ["constant", "grid-constant", "nearest", "mirror", "reflect", "grid-mirror", "wrap", "grid-wrap"]
PAD_MODES = ["constant", "edge", "symmetric", "reflect", "wrap"]


def rounds(backend, depth):
    return range(ROUNDS * depth * (2 if backend.name == "cuda" else 80))


def random_shape(random, is_symmetric):
    """SciPy's prefilter is inexact for a short axis that is mirrored about its edges."""
    rank = pick(random, [1, 1, 2, 2, 3])
    return tuple(int(n) for n in random.integers(1, [50, 20, 8][rank - 1], rank) + 24 * is_symmetric)


def misses_its_last_sample(n, m):
    return m > 1 and (m - 1) * ((n - 1) / (m - 1)) > n - 1


@pytest.mark.parametrize("depth", DEPTHS)
def test_zoom_is_scipys(backend, depth):
    random = seeded("zoom", depth)
    for _ in rounds(backend, depth):
        mode, order, grid_mode = pick(random, MODES), int(random.integers(6)), random.random() < 0.5
        shape = random_shape(random, order > 1 and mode in ("reflect", "grid-mirror"))
        zoom = [pick(random, [1, 2, 0.5, *random.uniform(0.2, 2.5, 3)]) for _ in shape]
        sizes = [round(n * each) for n, each in zip(shape, zoom, strict=True)]
        if mode in ("constant", "wrap") and not grid_mode and any(map(misses_its_last_sample, shape, sizes)):
            continue
        options = {"order": order, "mode": mode, "grid_mode": grid_mode}
        options |= {"cval": pick(random, [0, -1.5]), "prefilter": random.random() < 0.8}
        x = layouts.permuted(random_values(random, shape, "float64"), random)
        with naming(shape, zoom, options):
            y = backend.get(cupool.scipy.zoom(backend.put(x), zoom, **options))
            np.testing.assert_allclose(y, scipy.ndimage.zoom(x, zoom, **options), rtol=0, atol=2e-8, strict=True)


@pytest.mark.parametrize("depth", DEPTHS)
def test_resize_and_rescale_are_scikit_images(backend, depth):
    random = seeded("skimage", depth)
    for _ in rounds(backend, depth):
        mode, order = pick(random, PAD_MODES), pick(random, [None, 0, 1, 2, 3, 4, 5])
        shape = random_shape(random, (order or 1) > 1 and mode == "symmetric")
        dtype = pick(random, ["float64"] * 5 + ["uint8", "int8", "int32", "float32"])
        x = random_values(random, shape, dtype)
        options = {"order": order, "mode": mode, "cval": pick(random, [0, 0.5, 3] if x.dtype.kind == "f" else [0, 1])}
        options |= {"clip": random.random() < 0.7, "preserve_range": random.random() < 0.5}
        if order != 0 or x.dtype.kind == "f":
            options["anti_aliasing"] = pick(random, [None, None, False, True])
            options["anti_aliasing_sigma"] = pick(random, [None, None, 1.3, random.uniform(0, 2, len(shape))])
        if random.random() < 0.3:
            name, size = "rescale", random.uniform(0.1, 2)
            options["channel_axis"] = pick(random, [None, 0, -1]) if len(shape) > 1 else None
        else:
            name, size = "resize", [int(random.integers(1, 2 * n + 2)) for n in shape]
            has_sigmas = np.ndim(options.get("anti_aliasing_sigma"))
            size = pick(random, [size, size, size[:-1] or size, size if has_sigmas else [*size, 2]])
        with naming(name, shape, dtype, size, options):
            expected = getattr(skimage.transform, name)(x, size, **options)
            y = backend.get(getattr(cupool.skimage, name)(backend.put(x), size, **options))
            largest = (
                3.0 if x.dtype.kind == "f" or (order != 0 and not options["preserve_range"]) else np.iinfo(dtype).max
            )
            np.testing.assert_allclose(y, expected, 0, (2e-6 if dtype == "float32" else 1e-8) * largest, strict=True)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (cupool.scipy.zoom, scipy.ndimage.zoom),
        (cupool.skimage.resize, skimage.transform.resize),
        (cupool.skimage.rescale, skimage.transform.rescale),
    ],
)
def test_the_signatures_are_the_peers(ours, theirs):
    def described(function):
        return [(each.name, each.kind, each.default) for each in inspect.signature(function).parameters.values()]

    assert described(ours) == described(theirs)


@pytest.mark.parametrize("dtype", ["uint8", "int16", pytest.param("int64", marks=pytest.mark.slow)])
def test_integers_are_clipped_and_their_ties_go_away_from_zero(backend, dtype):
    x = random_values(seeded(dtype), (9, 17), "int16").astype(dtype)
    for options in (
        {"zoom": (17 / 9, 33 / 17), "order": 1},
        {"zoom": 1.7, "mode": "mirror"},
        {"zoom": 0.6, "order": 0},
    ):
        y = backend.get(cupool.scipy.zoom(backend.put(x), **options))
        np.testing.assert_array_equal(y, scipy.ndimage.zoom(x, **options), strict=True)


@pytest.mark.parametrize("mode", ["constant", "grid-constant", "mirror", "wrap", "grid-wrap"])
def test_zoom_of_a_long_signal(mode):
    x, options = random_values(seeded(), 70_000, "float64"), {"mode": mode, "grid_mode": True, "order": 2}
    np.testing.assert_allclose(cupool.scipy.zoom(x, 1.5, **options), scipy.ndimage.zoom(x, 1.5, **options), 0, 2e-8)


def test_outputs_of_zoom():
    x = random_values(seeded(), (4, 5), "float64") * 50
    for output in (np.float32, "int16", np.dtype("uint8")):
        np.testing.assert_allclose(cupool.scipy.zoom(x, 2, output), scipy.ndimage.zoom(x, 2, output), 1e-6, strict=True)
    out = np.empty((10, 8), np.float32).T
    assert cupool.scipy.zoom(x.tolist(), 2, out) is out
    np.testing.assert_allclose(out, scipy.ndimage.zoom(x, 2), 1e-6)
    with pytest.warns(UserWarning, match="promoted to a complex dtype"):
        assert cupool.scipy.zoom(x * 1j, 2, np.float32).dtype == np.complex64
    options = {"mode": "grid-constant", "cval": 2 - 3j, "order": 2}
    np.testing.assert_allclose(cupool.scipy.zoom(x + 1j, 2, **options), scipy.ndimage.zoom(x + 1j, 2, **options), 1e-8)
    for order in (0, 1):
        expected = scipy.ndimage.zoom(x > 0, (7 / 4, 9 / 5), order=order)
        np.testing.assert_array_equal(cupool.scipy.zoom(x > 0, (7 / 4, 9 / 5), order=order), expected, strict=True)


@pytest.mark.parametrize("dtype", [bool, ">f4"])
def test_an_output_that_zoom_cannot_write_in_place_gets_a_copy(dtype):
    x, out = random_values(seeded(), (4, 5), "float64") * 2, np.zeros((8, 10), dtype)
    assert cupool.scipy.zoom(x, 2, out) is out
    np.testing.assert_allclose(out, scipy.ndimage.zoom(x, 2, np.zeros_like(out)), 1e-6)
    with pytest.raises(RuntimeError, match=r"zoom: output has shape \(3, 8, 10\), but must have \(8, 10\)"):
        cupool.scipy.zoom(x, 2, np.zeros((3, 8, 10), dtype))


@pytest.mark.parametrize("library", [np.asarray, torch.tensor])
@pytest.mark.parametrize(
    ("dtype", "cval"),
    [("uint8", np.uint8(200)), ("int16", np.int16(2)), ("int16", np.float16(3)), ("float16", 1e5), ("float16", 2.0004)],
)
def test_a_cval_keeps_its_value_whatever_its_type_and_the_images(library, dtype, cval):
    image, options = random_values(seeded(), (6, 7), dtype), {"order": 3, "mode": "constant", "cval": cval}
    expected = skimage.transform.resize(image, (30, 30), **options)
    y = np.asarray(cupool.skimage.resize(library(image), (30, 30), **options))
    np.testing.assert_allclose(y, expected, 0, 4e-6 * float(cval), strict=True)


def test_the_listed_differences_from_scipy():
    integers, options = np.arange(6, dtype=np.uint8), {"mode": "grid-constant", "grid_mode": True, "cval": 9.9}
    exact = scipy.ndimage.zoom(integers.astype(float), 4, np.uint8, **options)
    assert not np.array_equal(scipy.ndimage.zoom(integers, 4, **options), exact)
    np.testing.assert_array_equal(cupool.scipy.zoom(integers, 4, **options), exact, strict=True)

    n, m = next((n, m) for n in range(2, 50) for m in range(2, 50) if misses_its_last_sample(n, m))
    assert scipy.ndimage.zoom(np.ones(n), m / n)[-1] == 0
    np.testing.assert_allclose(cupool.scipy.zoom(np.ones(n), m / n), 1)

    x = np.ones(200)
    x[100] = np.nan
    assert np.isnan(scipy.ndimage.zoom(x, 2)).all()
    assert np.isnan(cupool.scipy.zoom(x, 2)).sum() <= 2 * 45

    short, options = np.array([0.0, 1, 5]), {"order": 5, "mode": "reflect", "grid_mode": True}
    endless = scipy.ndimage.zoom(np.pad(short, 60, "symmetric"), 2, **options)[120:-120]
    assert np.abs(scipy.ndimage.zoom(short, 2, **options) - endless).max() > 1e-4
    np.testing.assert_allclose(cupool.scipy.zoom(short, 2, **options), endless, atol=1e-10)


CALLS = {
    "zoom": partial(cupool.scipy.zoom, zoom=(1.5, 0.7), mode="grid-constant", cval=2),
    "resize": partial(cupool.skimage.resize, output_shape=(3, 11)),
    "rescale": partial(cupool.skimage.rescale, scale=0.6, order=3, mode="wrap", clip=False),
    "clipped": partial(cupool.skimage.resize, output_shape=(13, 9), order=3, mode="constant", cval=-2),
}


@pytest.mark.parametrize("name", CALLS)
def test_tensors_and_gradients(name):
    call, values = CALLS[name], random_values(seeded(), (6, 7), "float64")
    x = torch.tensor(values, requires_grad=True)
    np.testing.assert_array_equal(call(x).detach().numpy(), call(values))
    assert torch.autograd.gradcheck(call, x)
    if name == "clipped":
        with pytest.raises(ValueError, match="pass clip=False"):
            cupool.vjp(call, values)
    else:
        assert cupool.gradcheck(call, values)
        np.testing.assert_allclose(pickle.loads(pickle.dumps(cupool.plan(call, values)))(values), call(values))


def test_the_clip_of_rounding_errors_diverts_no_gradient():
    x = torch.full((30, 30), 0.7, requires_grad=True)
    y = cupool.skimage.resize(x, (11, 47))
    assert (y == 0.7).all()
    expected = torch.autograd.grad(cupool.skimage.resize(x, (11, 47), clip=False).sum(), x)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x), expected)


def test_integer_tensors_bools_and_nans_are_as_in_scikit_image():
    photo = random_values(seeded(), (12, 9, 3), "int16")
    holed = np.where(np.arange(photo.size).reshape(photo.shape) == 5, np.nan, photo)
    for image in (photo, photo > 0, holed, photo.astype(np.float16)):
        expected = skimage.transform.resize(image, (5, 14))
        for y in (cupool.skimage.resize(image, (5, 14)), cupool.skimage.resize(torch.tensor(image), (5, 14)).numpy()):
            is_number = ~np.isnan(expected)  # There a NaN also spreads through weights of zero.
            np.testing.assert_allclose(
                y[is_number], expected[is_number], 0, 2e-6 * np.abs(y[is_number]).max(), strict=True
            )


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_tensors_can_be_compiled(name):
    call, x = CALLS[name], torch.rand(6, 7)
    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(lambda x: call(x), backend="aot_eager", fullgraph=True)(x), call(x))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (partial(cupool.scipy.zoom, zoom=2, order=6), "zoom: order 6 must be from 0 to 5"),
        (partial(cupool.scipy.zoom, zoom=2, mode="edge"), "zoom: mode 'edge' is not one of constant"),
        (partial(cupool.scipy.zoom, zoom=(2, 2, 2)), "zoom: zoom .* has 3 entries"),
        (partial(cupool.scipy.zoom, zoom=-1), "zoom: zoom -1 must be at least 0"),
        (partial(cupool.scipy.zoom, zoom=1e300), "zoom: sizes .* below 2..31"),
        (partial(cupool.scipy.zoom, zoom=2, output=np.empty((8, 9))), "zoom: out has shape"),
        (partial(cupool.skimage.resize, output_shape=()), "resize: output_shape .. must have an entry for each"),
        (partial(cupool.skimage.resize, output_shape=(0, 2)), "resize: output_shape .* must be at least 1"),
        (partial(cupool.skimage.resize, output_shape=(2, 2), mode="mirror"), "resize: mode 'mirror' is not one of"),
        (partial(cupool.skimage.rescale, scale=0.5, anti_aliasing_sigma=-1), "anti_aliasing_sigma .* at least 0"),
        (partial(cupool.skimage.rescale, scale=(2, 2), channel_axis=0), "rescale: scale .* has 2 entries"),
        (partial(cupool.skimage.rescale, scale=2, channel_axis=2), "rescale: channel_axis 2 must be from -2 to 1"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message) as caught:
        call(np.ones((4, 4)))
    assert isinstance(caught.value, RuntimeError) == (call.func is cupool.scipy.zoom)  # which is what SciPy raises


@pytest.mark.slow
def test_scipys_own_tests_of_zoom(backend, monkeypatch, pytestconfig):
    for marker in ("skip_xp_backends", "xfail_xp_backends"):
        pytestconfig.addinivalue_line("markers", f"{marker}: SciPy's")
    from scipy.ndimage.tests.test_interpolation import TestZoom

    calls = []

    def zoom(input, *args, output=None, **kwargs):
        calls.append(input)
        given = output if output is None else backend.put(output)
        result = backend.get(cupool.scipy.zoom(backend.put(input), *args, output=given, **kwargs))
        if output is not None:
            output[...] = result
        return result

    monkeypatch.setattr(scipy.ndimage, "zoom", zoom)
    for _, test in inspect.getmembers(TestZoom(), inspect.ismethod):
        cases = [{}]
        for mark in getattr(test, "pytestmark", []):
            if mark.name == "parametrize":
                cases = [case | {mark.args[0]: value} for case in cases for value in mark.args[1]]
        for case in cases:
            with naming(test, case), warnings.catch_warnings():
                test(**case, xp=np)
    assert len(calls) > 90
