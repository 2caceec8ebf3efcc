"""The ops under JAX's transforms, against JAX's own ops and against cupool's pullbacks on NumPy arrays."""

import math
from functools import partial
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import cupool
import cupool.scipy
import cupool.skimage
from cupool._adapters import jax as adapter
from cupool._backends import numpy as numpy_backend
from cupool._engine.cache import cache

from lp_reference import assert_lp_derivatives, assert_lp_derivatives_of_wide_windows
from processes import run
from seeding import seeded

X = seeded("jax").random((2, 3, 6, 8)) + 0.5


def unpool(x):
    return cupool.max_unpool2d(*cupool.max_pool2d(x, 2, return_indices=True), 2)


def windows(x):
    """Of 2 x 2, along a new last axis."""
    return jnp.stack([x[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], -1)


def mean_without_gaps(x):
    is_valid = windows(X) > 0.7
    return jnp.where(is_valid, windows(x), 0).sum(-1) / is_valid.sum(-1)


# Each op, and the same in JAX's own terms.
TWINS = {
    "resize": (
        partial(cupool.resize, size=(9, 5), axes=(2, 3), filter="cubic"),
        lambda x: jax.image.resize(x, (2, 3, 9, 5), "cubic"),
    ),
    "constant border": (
        partial(cupool.avg_pool, window=2, axes=(2, 3), padding=2, border="constant", fill=3),
        lambda x: windows(jnp.pad(x, [(0, 0), (0, 0), (2, 2), (2, 2)], constant_values=3)).mean(-1),
    ),
    "nodata": (lambda x: cupool.avg_pool(jnp.where(X > 0.7, x, -1), 2, axes=(2, 3), nodata=-1), mean_without_gaps),
    "max": (partial(cupool.max_pool2d, kernel_size=2), lambda x: windows(x).max(-1)),
    "unpool": (unpool, lambda x: x * (x == windows(x).max(-1).repeat(2, 2).repeat(2, 3))),
    "lp": (partial(cupool.lp_pool2d, norm_type=3, kernel_size=2), lambda x: (windows(x) ** 3).sum(-1) ** (1 / 3)),
    "least magnitude": (lambda x: cupool.lp_pool2d(x - 1, -math.inf, 2), lambda x: abs(windows(x - 1)).min(-1)),
}
CALLS = {
    "average": (cupool.avg_pool2d, {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    "global average": (cupool.global_avg_pool, {}),
    "interpolate": (cupool.interpolate, {"scale_factor": 1.5, "mode": "bicubic"}),
    "adaptive max": (cupool.adaptive_max_pool2d, {"output_size": (4, 3)}),
    "max on any axes": (cupool.max_pool, {"window": 2, "axes": (2, 0), "stride": 1, "padding": "same"}),
    "max with nodata": (cupool.max_pool, {"window": 2, "axes": 3, "nodata": X[0, 0, 0, 1]}),
    "lp": (cupool.lp_pool2d, {"norm_type": 2, "kernel_size": 3, "stride": 2, "ceil_mode": True}),
    "spline": (cupool.resize, {"size": 11, "axes": 3, "filter": "spline3", "border": "wrap"}),
    "own filter": (cupool.resize, {"size": 4, "axes": 2, "filter": cupool.Filter(lambda d: np.exp(-(d**2)), 2)}),
    "to float32": (cupool.resize, {"size": 4, "axes": 2, "dtype": "float32"}),
    "border of nodata": (
        cupool.avg_pool,
        {"window": 3, "axes": 3, "padding": 1, "border": "constant", "fill": -1, "nodata": -1},
    ),
    "sum": (cupool.sum_pool, {"window": 3, "axes": (1, 3), "ceil_mode": True}),
    "blur": (cupool.blur_pool, {"axes": (2, 3)}),
}


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


def assert_close(actual, expected, tolerance=1e-10):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for one, other in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(np.asarray(one), np.asarray(other), tolerance, tolerance, strict=True)


@pytest.mark.parametrize(
    "name", [name if name in ("max", "lp") else pytest.param(name, marks=pytest.mark.slow) for name in TWINS]
)
def test_the_transforms_nest(name, x64):
    def results(function, x):
        def loss(x):
            return jnp.sin(function(x)).sum()

        def slope(x):
            return jax.jvp(loss, (x,), (jnp.cos(x),))[1]

        def steepness(x):
            return (jax.grad(loss)(x) ** 2).sum()

        many = jnp.stack([x, x * 1.25], 2)
        return [
            function(x),
            jax.grad(loss)(x),
            slope(x),
            jax.grad(steepness)(x),
            jax.grad(slope)(x),
            jax.jvp(jax.grad(loss), (x,), (jnp.cos(x),))[1],
            jax.jvp(slope, (x,), (x,))[1],
            jax.vmap(jax.grad(loss), 2)(many),
            jax.grad(lambda many: jax.vmap(loss, 2)(many).prod())(many),
            jax.vmap(lambda tangent: jax.jvp(function, (x,), (tangent,))[1], 2)(many),
        ]

    assert_close(*[jax.jit(partial(results, function))(X) for function in TWINS[name]], 1e-9)


@pytest.mark.parametrize(("p", "dtype"), [(2, "float32"), (0.1, "float32"), (-0.5, "float64"), (16, "float64")])
def test_lp_derivatives_whose_powers_leave_their_range(p, dtype, x64):
    pool = partial(cupool.lp_pool1d, norm_type=p, kernel_size=3, stride=2, ceil_mode=True)

    @jax.jit
    def derivatives(x, grad_y, direction):
        def curvature(x):
            return jax.vjp(lambda x: jax.vjp(pool, x)[1](grad_y)[0], x)[1](direction)[0]

        return jax.jvp(pool, (x,), (direction,))[1], *jax.jvp(curvature, (x,), (x,))

    assert_lp_derivatives(derivatives, p, dtype)
    assert_lp_derivatives_of_wide_windows(derivatives, p, dtype)


def test_the_lp_tangent_of_the_largest_floats():
    x, pool = np.float32([[1.5e38, 2e38]]), partial(cupool.lp_pool1d, norm_type=2, kernel_size=2)
    tangent = jax.jit(lambda x: jax.jvp(pool, (x,), (jnp.ones_like(x),))[1])(x)
    np.testing.assert_allclose(tangent, 1.4, 2e-6)


@pytest.mark.parametrize(("op", "options"), CALLS.values(), ids=CALLS)
def test_jit_and_vjp_give_what_numpy_arrays_get(op, options, x64):
    y, pullback = cupool.vjp(op, X, **options)
    gradient, tangent = np.cos(y), np.sin(7 * X)

    @jax.jit
    def traced(x):
        result, transposed = jax.vjp(partial(op, **options), x)
        return result, transposed(gradient)[0], jax.jvp(partial(op, **options), (x,), (tangent,))[1]

    result, grad_x, tangent_y = traced(X)
    assert_close((result, grad_x), (y, pullback(gradient)))
    assert np.vdot(tangent_y, gradient) == pytest.approx(np.vdot(tangent, grad_x), 1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_without_jit_and_without_x64(dtype):
    x = jnp.asarray(X, dtype)
    (y, indices), pullback = cupool.vjp(cupool.max_pool2d, x, 3, 2, return_indices=True)
    gradient, found = jax.grad(
        lambda x: (lambda y, at: ((y * y).sum() / 2, at))(*cupool.max_pool2d(x, 3, 2, return_indices=True)),
        has_aux=True,
    )(x)
    assert found.dtype == indices.dtype == np.int32 and gradient.dtype == dtype
    assert (found == indices).all() and (gradient == pullback(y)).all()
    assert (jax.jit(unpool)(x) == unpool(x)).all()


def test_integer_results_have_jaxs_types_and_no_gradient():
    def loss(x):
        labels = cupool.resize_argmax(x, (9, 5), axes=(2, 3), class_axis=1)
        votes = cupool.resize_labels(labels, (6, 8), axes=(1, 2))
        return (votes[:, None] * x).sum(), (labels, votes, cupool.sum_pool(votes, 2, axes=2))

    x = X.astype(np.float32)
    gradient, results = jax.jit(jax.vmap(jax.grad(loss, has_aux=True)))(x[None])
    expected = jax.tree.map(lambda each: each[None].astype(np.int32), loss(x)[1])
    assert_close(results, expected, 0)
    assert (gradient == expected[1][:, :, None]).all()


def test_complex_numbers_and_zoom():
    z = (X + 1j * X**2).astype(np.complex64)

    def gradient(resize):
        return jax.jit(jax.grad(lambda z: (resize(z) ** 2).imag.sum()))(z)

    twin = gradient(lambda z: jax.image.resize(z, (2, 3, 6, 5), "linear"))
    assert_close(gradient(partial(cupool.resize, size=5, axes=3)), twin, 1e-5)
    zoom = partial(cupool.scipy.zoom, zoom=(1, 1, 1.5, 0.5))
    assert_close(jax.jit(zoom)(z.real), zoom(z.real), 1e-6)


def test_the_indices_alone_may_be_traced_and_may_repeat():
    values, indices = jnp.float32([[[1, 2, 3]]]), jnp.int32([[[[0, 3, 4]]], [[[1, 1, -1]]], [[[0, 9, 5]]]])
    mapped = jax.vmap(lambda at: cupool.max_unpool1d(values, at, 2))(indices)
    assert mapped[:, 0, 0].tolist() == [[1, 0, 0, 2, 3, 0], [0, 2, 0, 0, 0, 0], [1, 0, 0, 0, 0, 3]]
    _, pullback = jax.vjp(lambda values: cupool.max_unpool1d(values, indices=indices[1], kernel_size=2), values)
    assert jax.linear_transpose(pullback, mapped[0])((values,))[0].tolist() == [[[0, 3, 0, 0, 0, 0]]]


def test_scan_checkpoint_and_an_empty_batch():
    def loss(pool, x):
        step = jax.checkpoint(lambda x, _: (jnp.sin(pool(x)).repeat(2, 2).repeat(2, 3) * x, None))
        return lax.scan(step, x, length=3)[0].sum()

    gradients = [jax.grad(partial(loss, pool))(jnp.float32(X)) for pool in TWINS["max"]]
    assert_close(*gradients, 1e-5)
    assert jax.jit(jax.grad(partial(loss, TWINS["max"][0])))(X[:0]).shape == (0, 3, 6, 8)


@pytest.mark.slow
def test_sharded_arrays_and_shard_map():
    code = """
import jax; jax.config.update("jax_num_cpu_devices", 2)
import numpy as np, cupool
x = np.random.default_rng(0).random((4, 2, 6, 6), np.float32)
slope = jax.grad(lambda x: (cupool.max_pool2d(x, 2) ** 2).sum() + cupool.avg_pool2d(x, 3).sum())
for kind in (jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit):
    mesh = jax.make_mesh((2,), ("batch",), (kind,))
    sharded = jax.device_put(x, jax.NamedSharding(mesh, jax.P("batch")))
    with jax.set_mesh(mesh):
        by_shard = jax.jit(jax.shard_map(slope, in_specs=jax.P("batch"), out_specs=jax.P("batch")))(sharded)
        whole = jax.jit(slope)(sharded)
    assert (np.asarray(by_shard) == slope(x)).all() and (np.asarray(whole) == slope(x)).all()
"""
    finished = run(code)
    assert finished.returncode == 0, finished.stderr


def test_the_choice_of_back_end_reaches_xlas_threads(monkeypatch):
    calls, reduce = [], numpy_backend.reduce
    monkeypatch.setattr(numpy_backend, "reduce", lambda *arguments: calls.append(1) or reduce(*arguments))
    cache.clear()
    with cupool.cpu_backend("numpy"):
        assert_close(jax.jit(cupool.global_avg_pool)(X), X.mean((2, 3), np.float32, keepdims=True), 1e-6)
    assert calls


def test_on_cuda_the_callback_only_launches_on_xlas_stream(gpu, record):
    """CuPy's arrays stand in for XLA's buffers, which offer the same DLPack methods."""
    x = X.astype(np.float32)
    (equation,) = jax.make_jaxpr(partial(cupool.max_pool2d, kernel_size=2, return_indices=True))(x).eqns
    source, stream = gpu.put(x), gpu.xp.cuda.Stream(non_blocking=True)
    for _ in range(2):
        results = [gpu.xp.zeros((2, 3, 3, 4), dtype) for dtype in ("float32", "int32")]
        with record() as log:
            adapter._run(equation.params["operation"], True, SimpleNamespace(stream=stream.ptr), results, source)
        assert {launch.stream for launch in log.launches} == {stream.ptr} and not log.synchronisations
        for result, expected in zip(results, cupool.max_pool2d(x, 2, return_indices=True), strict=True):
            assert (gpu.get(result) == expected).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: cupool.avg_pool2d(x, 7), ValueError, "avg_pool2d: kernel_size"),
        (lambda x: cupool.resize(x, 3, axes=2, box=[(0, 9)]), ValueError, "resize: box"),
        (lambda x: cupool.avg_pool2d(x, 2, out=np.empty((2, 3, 3, 4))), TypeError, "avg_pool2d: out cannot be used"),
        (lambda x: cupool.avg_pool2d(X, x.argmax()), TypeError, "avg_pool2d: JAX traces one of the sizes"),
        (lambda x: cupool.resize(x, (3, x.argmax()), axes=(2, 3)), TypeError, "resize: JAX traces one of the sizes"),
        (lambda x: cupool.max_unpool2d(x, x, 2), TypeError, "max_unpool2d: indices has dtype float32"),
        (lambda x: cupool.max_unpool2d(x, x[0].astype(int), 2), ValueError, "max_unpool2d: indices has shape"),
        (lambda x: cupool.skimage.resize(x, (2, 3, 4)), TypeError, "resize: clip True cannot be used"),
        (lambda x: cupool.vjp(cupool.avg_pool2d, x, 2), TypeError, "vjp: x is traced by JAX"),
        (lambda x: cupool.preprocess(x.astype("uint8"), size=2), TypeError, "preprocess: images is traced by JAX"),
    ],
)
def test_errors_come_while_tracing(call, error, message):
    with pytest.raises(error, match=message):
        jax.make_jaxpr(call)(X)


@pytest.mark.parametrize("transform", [lambda call: call, jax.jit], ids=["eager", "jit"])
def test_a_sum_beyond_32_bits_is_clipped_without_x64(transform):
    call = transform(lambda x: cupool.sum_pool(x, 4, axes=0))
    signed = call(jnp.array([2**30] * 4 + [-(2**30)] * 4 + [1, 2, 3, -9], "int32"))
    assert signed.tolist() == [2**31 - 1, -(2**31), -3]
    assert call(jnp.full(4, 2**31, "uint32")).tolist() == [2**32 - 1]
