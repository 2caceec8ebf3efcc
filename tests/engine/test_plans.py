"""Plans, pullbacks, their memory, and the choice of back end."""

import gc
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import cupy
import numpy as np
import pytest

import cupool
from cupool import _backends
from cupool._base.cache import Cache

import layouts
from reference import Reference, random_values

CALLS = {
    "average": (cupool.avg_pool2d, (2, 8, 200, 200), {"kernel_size": 3, "stride": 2, "padding": 1}),
    "global": (cupool.global_avg_pool, (2, 3, 300, 500), {}),
    "antialias": (cupool.interpolate, (1, 3, 500, 400), {"size": (210, 330), "mode": "bicubic", "antialias": True}),
    "volume": (cupool.interpolate, (1, 3, 40, 50, 60), {"size": (50, 30, 70), "mode": "trilinear"}),
    "nearest": (cupool.interpolate, (1, 3, 40, 50, 60), {"scale_factor": 1.5}),
}
X = random_values(np.random.default_rng(0), (2, 3, 6, 6, 6), "float32")


class _Count(cupy.cuda.MemoryHook):
    size = 0

    def malloc_preprocess(self, size, **_):
        self.size += size


@contextmanager
def allocated():
    """Afterwards holds the bytes taken: all from CuPy's pool, and the peak on the host."""
    tracemalloc.start()
    try:
        with _Count() as count:
            yield count
        count.size += tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


PYTHON_OBJECTS = 30_000  # bytes; every array in CALLS is many times that


@pytest.mark.parametrize("layout", [*layouts.DENSE, layouts.cropped, layouts.cropped_channels_last])
@pytest.mark.parametrize("call", CALLS)
def test_a_plan_runs_in_the_memory_that_it_is_given(backend, call, layout):
    op, shape, options = CALLS[call]
    random = np.random.default_rng(0)
    x = layout(random_values(random, shape, "float32"))
    on_device = backend.put(x)
    plan = cupool.plan(op, on_device, **options)
    grad_y = random_values(random, plan.output_shape, "float32")
    given = backend.put(grad_y)
    y, grad_x = (backend.put(layouts.poisoned(size, "float32")) for size in (plan.output_shape, shape))
    workspace = backend.put(np.full(plan.workspace_size + 1, 255, np.uint8))[1:]  # at an odd address

    def both():
        assert plan(on_device, out=y, workspace=workspace) is y
        assert plan.backward(given, out=grad_x, workspace=workspace) is grad_x

    both()
    reference = Reference(op, shape, **options)
    reference.assert_forward(x, backend.get(y))
    reference.assert_backward(grad_y, backend.get(grad_x))
    if backend.name != "numpy":
        with allocated() as memory:
            both()
        assert memory.size < PYTHON_OBJECTS
        op(on_device, **options)  # its entry in a cache may make the cache's table grow
        with allocated() as memory:
            op(on_device, **options)
        assert y.nbytes <= memory.size < y.nbytes + plan.workspace_size + PYTHON_OBJECTS
    if len(shape) == 4:
        assert plan.workspace_size < x.nbytes / 20  # read in place


@pytest.mark.parametrize(
    "call",
    [
        cupool.global_max_pool,
        partial(cupool.max_pool, window=2, axes=(1, 3)),
        partial(cupool.max_pool3d, kernel_size=2),
    ],
    ids=["global", "any axes", "3d"],
)
def test_the_backward_of_a_max_finds_its_indices_from_the_input(backend, call):
    x = backend.put(X)
    y, pullback = cupool.vjp(call, x)
    plan = cupool.plan(call, x)
    np.testing.assert_array_equal(backend.get(plan.backward(y, x=x)), backend.get(pullback(y)))
    with pytest.raises(ValueError, match="x has shape"):
        plan.backward(y, x=y)


def test_a_plan_refuses_an_array_that_does_not_match(backend):
    plan = cupool.plan(cupool.avg_pool3d, backend.put(X), 2)
    for x, error, message in [
        (X[:1], ValueError, "x has shape"),
        (X.astype("float16"), TypeError, "x has dtype float16"),
        (layouts.channels_last(X), ValueError, "x has strides"),
    ]:
        with pytest.raises(error, match=f"avg_pool3d: {message}"):
            plan(backend.put(x))
    with pytest.raises(ValueError, match="x is on device"):
        plan(X if backend.name == "cuda" else cupy.asarray(X))
    with pytest.raises(ValueError, match="grad_y has shape"):
        plan.backward(backend.put(X))
    with pytest.raises(TypeError, match="grad_y has dtype float64"):
        plan.backward(backend.put(np.ones(plan.output_shape)))


def test_a_plan_refuses_a_bad_workspace_and_writes_nothing(backend):
    memory = backend.put(np.stack([X] * 4))
    x = memory[0]
    plan = cupool.plan(cupool.avg_pool, x, 2, axes=(1, 2, 3, 4))  # four axes need a workspace on every back end
    out = backend.put(np.full(plan.output_shape, 7, np.float32))
    size = plan.workspace_size
    for workspace, error, message in [
        (backend.xp.empty(size - 1, np.uint8), ValueError, f"has {size - 1} bytes, but {size} are needed"),
        (backend.xp.empty(size, np.float32), TypeError, "has dtype float32"),
        (backend.xp.empty(2 * size, np.uint8)[::2], ValueError, "has strides .* contiguous"),
        (memory.reshape(-1).view(np.uint8), ValueError, "overlaps the input"),
        ((cupy if backend.xp is np else np).empty(size, np.uint8), ValueError, "is on device"),
    ]:
        with pytest.raises(error, match=f"workspace {message}"):
            plan(x, out=out, workspace=workspace)
    assert (backend.get(out) == 7).all()


def test_neither_a_plan_nor_a_pullback_keeps_its_input(backend):
    x = backend.put(X.copy())
    kept = cupool.plan(cupool.avg_pool3d, x, 2), cupool.vjp(cupool.avg_pool3d, x, 2)
    watch = weakref.ref(x)
    del x
    gc.collect()
    assert watch() is None and kept[0].output_shape == (2, 3, 3, 3, 3)


def test_an_integer_input_has_no_gradient(backend):
    x = backend.put(np.ones((1, 1, 4, 4), np.uint8))
    plan = cupool.plan(cupool.avg_pool2d, x, 2)
    with pytest.raises(TypeError, match="dtype uint8, and only floats have a gradient"):
        plan.backward(plan(x))
    with pytest.raises(TypeError, match="only floats have a gradient"):
        cupool.vjp(cupool.avg_pool2d, x, 2)


def test_only_cupools_ops_have_plans():
    for function in (cupool.plan, cupool.vjp):
        with pytest.raises(TypeError, match=r"op .* is not one of cupool's ops"):
            function(np.mean, X)
    assert cupool.plan(partial(cupool.interpolate, size=2), X).output_shape == (2, 3, 2, 2, 2)


def test_a_stream_is_refused_on_the_cpu():
    with pytest.raises(ValueError, match="stream 0 was given, but the array is on the CPU"):
        cupool.plan(cupool.global_avg_pool, X)(X, stream=0)


def test_the_same_bits_from_every_thread_and_at_every_address(backend):
    values = random_values(np.random.default_rng(1), (2, 3, 37, 41), "float32")
    for op, args in [(cupool.global_avg_pool, ()), (cupool.interpolate, (19, None, "bicubic"))]:
        plan = cupool.plan(op, backend.put(values), *args)
        inputs = [backend.put(layout(values)) for layout in (layouts.contiguous, layouts.misaligned) * 8]
        with ThreadPoolExecutor(8) as pool:
            assert len({backend.get(y).tobytes() for y in pool.map(plan, inputs)}) == 1


def test_the_choice_of_back_end_holds_for_one_thread_and_stays_with_a_plan():
    default, seen = _backends.backend_for(None), []
    with cupool.cpu_backend("numpy"):
        thread = threading.Thread(target=lambda: seen.append(_backends.backend_for(None)))
        thread.start()
        thread.join()
        seen.append(_backends.backend_for(None))
        plan = cupool.plan(cupool.global_avg_pool, X)
    assert seen == [default, _backends.numpy]
    assert (_backends.backend_for(None), plan._problem.backend) == (default, _backends.numpy)
    with pytest.raises(ValueError, match="name 'cuda' is neither"), cupool.cpu_backend("cuda"):
        pass


def test_the_cache_keeps_the_recent_within_its_bytes():
    cache, size = Cache(capacity=350_000), 100_000
    first, second = (cache.get(key, np.zeros, size, np.uint8) for key in "ab")
    for key in range(20):
        assert cache.get("a", np.zeros, size, np.uint8) is first
        cache.get(key, np.zeros, size, np.uint8)
        assert cache.nbytes <= 350_000
    assert cache.get("b", np.zeros, size, np.uint8) is not second


@pytest.mark.parametrize("layout", layouts.WRITABLE)
def test_a_plans_workspace_is_accepted_with_an_out_of_any_strides(backend, layout):
    random, options = np.random.default_rng(0), {"size": (5, 4), "mode": "bicubic", "antialias": True}
    x = layouts.channels_last(random_values(random, (2, 3, 30, 20), "float32"))
    plan = cupool.plan(cupool.interpolate, backend.put(x), **options)
    out = backend.put(layout(layouts.poisoned(plan.output_shape, "float32"), random))
    plan(backend.put(x), out=out, workspace=backend.xp.empty(plan.workspace_size, np.uint8))
    Reference(cupool.interpolate, x.shape, **options).assert_forward(x, backend.get(out))
