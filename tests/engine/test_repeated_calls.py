"""A repeated call only allocates and launches, yet it is refused or computed just as a first one would be."""

import pickle
from contextlib import contextmanager
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

import cupool
from cupool._engine.cache import cache
from cupool._engine.plan import Plan

import layouts
from reference import random_values

X = random_values(np.random.default_rng(0), (2, 3, 8, 6), "float32")
SQUARE = cupool.Filter(np.ones_like, 1.5)


@pytest.fixture
def only_from_the_cache(monkeypatch):
    """Any call that is not a repeat has to bind a plan to its arrays."""

    @contextmanager
    def block():
        with monkeypatch.context() as patch:
            patch.delattr(Plan, "runner")
            yield

    return block


SPELLINGS = {
    "positional": lambda x: cupool.avg_pool2d(x, 3, 2, 1),
    "keyword input": lambda x: cupool.avg_pool2d(input=x, kernel_size=[3, 3]),
    "keyword x": lambda x: cupool.global_max_pool(x=x),
    "NumPy integers": lambda x: cupool.max_pool2d(x, np.int64(2), (np.int32(1), np.uint8(2))),
    "an array of sizes": lambda x: cupool.interpolate(x, np.array([5, 4])),
    "torch.Size": lambda x: cupool.interpolate(x, torch.Size([5, 4]), mode="bilinear"),
    "a dtype": lambda x: cupool.resize(x, 4, axes=2, dtype=np.float64),
    "a filter": lambda x: cupool.resize(x, 4, axes=2, filter=SQUARE),
    "a workspace": lambda x: cupool.lp_pool2d(x, 2, 2),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_is_repeated_from_the_cache(backend, only_from_the_cache, spelling):
    first = SPELLINGS[spelling](backend.put(X))
    with only_from_the_cache():
        again = SPELLINGS[spelling](backend.put(2 * X))
    np.testing.assert_allclose(backend.get(again), 2 * backend.get(first), rtol=1e-6)


@pytest.mark.parametrize("convert", [np.array, torch.tensor])
def test_out_and_plans_are_repeated_from_the_cache(only_from_the_cache, convert):
    x, y, indices = convert(X), convert(X[:, :, :4, :3]), convert(np.zeros((2, 3, 4, 3), np.int64))
    lp, grad_x = cupool.plan(cupool.lp_pool2d, x, 2, 2), convert(X)
    _, pullback = cupool.vjp(cupool.max_pool2d, x, 2)
    workspace = convert(np.zeros(lp.workspace_size, np.uint8))
    calls = [
        lambda: cupool.avg_pool2d(x, 2, out=y),
        lambda: cupool.max_pool2d(x, 2, return_indices=True, out=(y, indices))[1],
        lambda: lp(x),
        lambda: pullback(x[:, :, :4, :3]),
        lambda: lp(x, out=y, workspace=workspace),
        lambda: lp.backward(y, x=x, out=grad_x, workspace=workspace),
    ]
    for call in calls:
        result = call()
        first, result[...] = np.asarray(result).copy(), 0
        with only_from_the_cache():
            np.testing.assert_array_equal(np.asarray(call()), first)


@pytest.mark.parametrize("name", ["avg_pool2d", "max_pool2d"])
def test_a_training_step_is_repeated_from_the_cache(only_from_the_cache, name):
    def gradient(library, scale):
        x = torch.tensor(scale * X, requires_grad=True)
        y = getattr(library, name)(x, 3, 2, 1)
        return torch.autograd.grad(y, x, y.detach())

    gradient(cupool, 1)
    with only_from_the_cache():
        torch.testing.assert_close(gradient(cupool, -2), gradient(F, -2))


@pytest.mark.parametrize("bad", [2.0, True, np.float64(1e-323), np.array(2.0), np.int64(2).tobytes()])
def test_an_equal_argument_of_another_type_is_still_refused(bad):
    for good in (1, 2, np.int64(2), np.array(2)):
        cupool.avg_pool2d(X, good)
    with pytest.raises(TypeError, match="kernel_size"):
        cupool.avg_pool2d(X, bad)


def test_a_remembered_call_does_not_let_a_lookalike_through():
    for x in (X, torch.tensor(X)):
        cupool.avg_pool2d(x, 1)
        for lookalike in (1.0, True):
            with pytest.raises(TypeError, match="kernel_size"):
                cupool.avg_pool2d(x, lookalike)
        window = [2, 2]
        cupool.avg_pool2d(x, window)
        window[0] = 4
        assert cupool.avg_pool2d(x, window).shape == (2, 3, 2, 3)


def test_an_argument_that_was_changed_in_place_counts():
    for size in ([4, 4], np.array([4, 4]), torch.tensor([4, 4])):
        cupool.interpolate(X, size)
        size[0] = 5
        assert cupool.interpolate(X, size).shape == (2, 3, 5, 4)


def test_more_shapes_and_layouts_of_one_size_than_a_key_keeps(backend):
    for layout, shape in 2 * list(product(layouts.ALL, [X.shape, (2, 3, 6, 8)])):
        x = layout(X.reshape(shape), np.random.default_rng(0))
        np.testing.assert_array_equal(backend.get(cupool.max_pool2d(backend.put(x), 1)), x)


def test_a_repeat_checks_its_out(backend):
    memory = backend.put(np.zeros((3, 1, 1, 4, 4), np.float32))
    flat, call = memory.reshape(-1), partial(cupool.avg_pool2d, memory[1], 3, 1, 1)
    for start in (0, 32):
        call(out=flat[start : start + 16].reshape(1, 1, 4, 4))
    for start in (1, 16, 31):
        with pytest.raises(ValueError, match="out overlaps the input"):
            call(out=flat[start : start + 16].reshape(1, 1, 4, 4))
    if backend.xp is np:
        memory.flags.writeable = False
        with pytest.raises(ValueError, match="out is read-only"):
            call(out=memory[0])


def test_a_repeat_checks_and_marks_a_tensor_out():
    memory = torch.zeros(2, 1, 4, 4)
    call = partial(cupool.avg_pool2d, memory[0], 3, 1, 1)
    for _ in range(2):
        version = memory._version
        call(out=memory[1])
        assert memory._version > version
    with pytest.raises(ValueError, match="out overlaps the input"):
        call(out=memory.view(-1)[15:31].view(1, 4, 4))
    with pytest.raises(ValueError, match="out requires grad"):
        call(out=torch.zeros(1, 4, 4, requires_grad=True))


def test_a_repeat_follows_torchs_modes():
    x, half = torch.tensor(X, requires_grad=True), torch.tensor(X[None]).bfloat16()
    for _ in range(2):
        assert cupool.avg_pool2d(x, 2).requires_grad
        with torch.no_grad():
            assert not cupool.avg_pool2d(x, 2).requires_grad
        with torch.inference_mode():
            assert cupool.avg_pool2d(x, 2).is_inference()
        plain = cupool.avg_pool2d(x.detach(), 2)
        with forward_ad.dual_level():
            dual = cupool.avg_pool2d(forward_ad.make_dual(x.detach(), x.detach()), 2)
            assert torch.equal(forward_ad.unpack_dual(dual).tangent, plain)
        assert torch.equal(cupool.avg_pool2d(x.detach()._neg_view(), 2), -plain)
        assert torch.equal(make_fx(lambda x: cupool.avg_pool2d(x, 2))(x.detach())(-x.detach()), -plain)
        assert cupool.avg_pool3d(half, 2).dtype == torch.bfloat16
        with torch.autocast("cpu"):
            torch.testing.assert_close(cupool.avg_pool3d(half, 2), F.avg_pool3d(half, 2))


def test_a_repeated_unpool_follows_torchs_modes():
    y, indices = F.max_pool2d(torch.tensor(X), 2, return_indices=True)
    for x, autocasts in product([y, y.bfloat16(), y.clone().requires_grad_()] * 2, [False, True]):
        with torch.autocast("cpu", enabled=autocasts):
            result, expected = cupool.max_unpool2d(x, indices, 2), F.max_unpool2d(x, indices, 2)
        torch.testing.assert_close(result, expected, rtol=0, atol=0)
        if x.requires_grad:
            assert torch.equal(*torch.autograd.grad(result, x, expected), y)
    assert torch.equal(cupool.max_unpool2d(y, indices.neg()._neg_view(), 2), expected)


@pytest.mark.parametrize(
    ("op", "arguments"),
    [
        (cupool.lp_pool2d, {"norm_type": 3, "kernel_size": [2, 2]}),
        (cupool.resize, {"size": [5], "axes": 2, "filter": SQUARE}),
        (
            partial(cupool.max_unpool2d, stride=2),
            {"kernel_size": [2, 2], "indices": np.arange(288).reshape(X.shape) % 48},
        ),
    ],
)
def test_a_plan_can_be_pickled(backend, op, arguments):
    x = backend.put(layouts.channels_last(X))
    arguments = pickle.loads(pickle.dumps(arguments))
    arguments |= {name: backend.put(value) for name, value in arguments.items() if name == "indices"}
    plan = cupool.plan(op, x, **arguments)
    y = plan(x)
    arguments.get("size", arguments.get("kernel_size"))[0] = 3
    stored = pickle.dumps(plan)
    cache.clear()
    loaded = pickle.loads(stored)
    assert (loaded.output_shape, loaded.workspace_size) == (plan.output_shape, plan.workspace_size)
    np.testing.assert_array_equal(backend.get(loaded(x)), backend.get(y))
    np.testing.assert_array_equal(backend.get(loaded.backward(y, x=x)), backend.get(plan.backward(y, x=x)))


def test_a_users_filter_is_evaluated_once_for_each_table(backend):
    asked = []
    filter = cupool.Filter(lambda distance: asked.append(1) or np.exp(-(distance**2)), 2)
    for batch in (1, 2, 3):
        cupool.vjp(cupool.resize, backend.put(np.ones((batch, 9), np.float32)), 4, axes=1, filter=filter)
    assert len(asked) == 1
