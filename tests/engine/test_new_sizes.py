"""A resize of a new size rebinds the plan of an earlier call, and gives the bits that a plan gives."""

from functools import partial

import numpy as np
import pytest
import torch

import cupool
from cupool._backends import native
from cupool._engine.cache import cache
from cupool._engine.problem import Problem

import layouts
from reference import random_values

pytestmark = pytest.mark.skipif(not native.is_built(), reason="the C++ extension is not built")

CALLS = [
    (cupool.interpolate, {"size": (9, 11), "mode": "bilinear", "antialias": True}),
    (cupool.interpolate, {"size": (9, 11), "mode": "bilinear"}),
    (cupool.interpolate, {"size": (9, 11), "mode": "bicubic", "align_corners": True}),
    (cupool.interpolate, {"scale_factor": 0.5, "mode": "bilinear"}),
    (cupool.interpolate, {"scale_factor": 0.5, "mode": "bilinear", "recompute_scale_factor": True}),
    (cupool.resize, {"size": (11, 9), "axes": (3, 2), "filter": "lanczos3"}),
    (cupool.resize, {"size": (9, 11), "axes": (2, 3), "box": [(0, 7), (0, 8)]}),
    (cupool.resize, {"size": (9, 11), "axes": (2, 3), "dtype": "int16"}),
    (cupool.resize, {"size": (3, 9, 11), "axes": (1, 2, 3)}),
]
# After the first: new sizes, a selection, unchanged axes, other channels and another batch.
SHAPES = [(1, 3, 20, 30), (1, 3, 21, 17), (1, 3, 7, 8), (1, 3, 27, 33), (1, 3, 9, 30), (1, 3, 9, 11), (1, 4, 22, 31)]
SHAPES += [(1, 4, 23, 32), (2, 4, 24, 33), (2, 4, 25, 31), (2, 4, 7, 8)]


@pytest.fixture(autouse=True)
def forget_earlier_calls():
    cache.clear()


@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(("op", "arguments"), CALLS)
def test_every_size_and_layout_gives_a_plans_bits(op, arguments, dtype):
    rng = np.random.default_rng(0)
    for layout in layouts.ALL:
        for shape in SHAPES:
            x = layout(random_values(rng, shape, dtype), rng)
            expected, y = cupool.plan(op, x, **arguments)(x), op(x, **arguments)
            assert (y.shape, y.strides, y.dtype) == (expected.shape, expected.strides, expected.dtype)
            assert y.tobytes() == expected.tobytes(), (layout, shape)


@pytest.mark.parametrize("size", [(60, 20), (3, 9), (40, 3)])
def test_many_short_rows_of_a_new_size_give_a_plans_bits(size):
    resize = partial(cupool.resize, size=size, axes=(1, 2), filter="cubic")
    for height, width in [(50, 200), (61, 64), (24, 16), (45, 5)]:
        x = np.random.default_rng(0).random((140, height, width), np.float32)
        assert resize(x).tobytes() == cupool.plan(resize, x)(x).tobytes(), x.shape


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_a_new_size_makes_no_problem(convert, monkeypatch):
    def resize(height, width):
        photo = convert(np.zeros((height, width, 3), np.uint8))
        assert cupool.resize(photo, (8, 8), axes=(0, 1)).shape == (8, 8, 3)

    resize(30, 40)
    monkeypatch.delattr(Problem, "checked")
    resize(31, 45)


def test_a_tensor_of_a_new_size_has_its_gradient():
    for shape in SHAPES[:3]:
        x = torch.rand(shape, dtype=torch.float64, requires_grad=True)
        libraries = cupool, torch.nn.functional
        ours, theirs = (each.interpolate(x, (9, 11), mode="bicubic", antialias=True) for each in libraries)
        grad_y = torch.rand_like(theirs)
        torch.testing.assert_close(ours, theirs)
        torch.testing.assert_close(torch.autograd.grad(ours, x, grad_y), torch.autograd.grad(theirs, x, grad_y))


def test_an_empty_batch_may_have_new_sizes():
    for side in (4, 5):
        assert cupool.interpolate(np.zeros((0, 1, side, side)), 3, mode="bilinear").shape == (0, 1, 3, 3)


def test_a_bad_size_is_still_refused():
    cupool.interpolate(np.zeros((1, 1, 4, 4)), 3, mode="bilinear")
    with pytest.raises(ValueError, match="empty spatial axis"):
        cupool.interpolate(np.zeros((1, 1, 0, 4)), 3, mode="bilinear")
