"""A call of each kind of op on (N, C, H, W), for the tests of what must not depend on the op."""

from functools import partial

import numpy as np

import cupool

import layouts
from reference import FLOATS, random_values

WITH_GRADIENTS = {
    "average": partial(cupool.avg_pool2d, kernel_size=3, stride=2, padding=1),
    "global": cupool.global_avg_pool,
    "nearest": partial(cupool.interpolate, scale_factor=(0.5, 2)),
    "linear": partial(cupool.interpolate, scale_factor=2, mode="bilinear"),
    "antialias": partial(cupool.interpolate, scale_factor=0.75, mode="bicubic", antialias=True),
    "max": partial(cupool.max_pool2d, kernel_size=3, stride=2, padding=1),
    "global max": cupool.global_max_pool,
    "lp": partial(cupool.lp_pool2d, norm_type=2, kernel_size=2),
    "unpool": partial(cupool.max_unpool2d, kernel_size=2),
    "border": partial(cupool.sum_pool, window=3, axes=(2, 3), stride=2, padding=1, border=["wrap", "constant"], fill=1),
    "nodata": partial(cupool.avg_pool, window=2, axes=(2, 3), ceil_mode=True, nodata=0),
    "blur": partial(cupool.blur_pool, axes=(2, 3)),
}


def _pil(x):
    return cupool.pil.resize(x.transpose(0, 2, 3, 1), (3, x.shape[2] * 3 // 4))


def _preprocess(x):
    return cupool.preprocess(x.transpose(0, 2, 3, 1), size=(x.shape[2] * 3 // 4, 3))


#: These take uint8 with up to 4 channels.
OF_IMAGES = {"pil": _pil, "preprocess": _preprocess}
ALL = WITH_GRADIENTS | OF_IMAGES


def input_for(name, shape, dtype="float32"):
    return random_values(np.random.default_rng(0), shape, "uint8" if name in OF_IMAGES else dtype)


def results(name, x, put):
    """The result and, for floats, a gradient. `put` takes each array that the op reads from NumPy to its place."""
    random, call = np.random.default_rng(1), ALL[name]
    if name == "unpool":
        call = partial(call, indices=put(random.integers(4 * x[0, 0].size, size=x.shape)))
    if x.dtype not in FLOATS:
        return [call(put(x))]
    y, pullback = cupool.vjp(call, put(x))
    return [y, pullback(put(random_values(random, y.shape, x.dtype)))]


def assert_as_for_copies(name, x, put, get):
    """Compare with the NumPy back end on contiguous copies, which the other tests hold to the reference."""
    given = []

    def noting(values):
        given.append(put(values))
        return given[-1]

    actual = results(name, x, noting)
    copies = (np.array(get(array), order="C") for array in given)
    with cupool.cpu_backend("numpy"):
        expected = results(name, x, lambda _: next(copies))
    for result, right in zip(actual, expected, strict=True):
        tolerance = {"float16": 2e-3, "float32": 1e-5, "uint8": 0}[right.dtype.name]
        np.testing.assert_allclose(get(result), right, tolerance, tolerance * np.abs(right).max(), strict=True)


def assert_fills_out(backend, call, x, y):
    """A plain call and a plan each write `y` into an `out`. Returns the plan and its workspace."""
    plan = cupool.plan(call, x)
    workspace = backend.xp.empty(plan.workspace_size, np.uint8)
    for fill, layout in [(call, layouts.cropped), (partial(plan, workspace=workspace), layouts.contiguous)]:
        out = backend.put(layout(layouts.poisoned(plan.output_shape, "float32")))
        assert fill(x, out=out) is out
        np.testing.assert_allclose(backend.get(out), backend.get(y), atol=1e-5)
    return plan, workspace
