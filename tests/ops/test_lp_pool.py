"""Lp pooling against torch in float64, and where its formula has corners."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import cupool

import cases
import layouts
from reference import FLOATS, assert_within_tolerance
from seeding import ROUNDS, naming, pick, seeded


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [(each, t.name) for each in layouts.ALL for t in FLOATS if each in layouts.DENSE or t == np.float32],
)
def test_agreement(backend, layout, dtype):
    random = seeded(layout, dtype)
    for _ in range(6 * ROUNDS):
        case = cases.lp(random)
        if case.options["norm_type"] == 0.5 and dtype == "float16":
            continue  # the square of a long sum outgrows float16
        signs = random.choice([-1, 1], case.shape) if case.options["norm_type"] in (2, 4, np.inf, -np.inf) else 1
        x = layout((random.uniform(0.25, 2, case.shape) * signs).astype(dtype), random)
        y, pullback = cupool.vjp(case.op, backend.put(x), **case.options)
        grad_y = pick(random, layouts.ALL)(random.uniform(0.25, 1, y.shape).astype(dtype), random)
        grad_x = pullback(backend.put(grad_y))

        tensor = torch.tensor(np.ascontiguousarray(x, np.float64), requires_grad=True)
        expected = getattr(F, case.op.__name__)(tensor, **case.options)
        expected.backward(torch.tensor(np.ascontiguousarray(grad_y, np.float64)))
        with naming(case):
            for result, right in ((y, expected.detach().numpy()), (grad_x, tensor.grad.numpy())):
                assert_within_tolerance(backend.get(result), right, np.abs(right).max(), x.dtype)
                layouts.assert_dense_like(result, x)


@pytest.mark.parametrize("p", [1, 2, 3, 0.5])
def test_the_gradient_is_zero_where_the_sum_is(backend, p):
    x = backend.put(np.float32([[[0, 0, 1, 1, 0]]]))
    y, pullback = cupool.vjp(cupool.lp_pool1d, x, p, 2)
    grad_x = backend.get(pullback(backend.put(np.ones(y.shape, np.float32))))
    np.testing.assert_allclose(grad_x, [[[0, 0, 2 ** (1 / p - 1), 2 ** (1 / p - 1), 0]]], rtol=2e-6)


def test_no_absolute_value_is_taken(backend):
    x = backend.put(np.float32([[[-1, -2, 2, -1]]]))
    np.testing.assert_array_equal(backend.get(cupool.lp_pool1d(x, 1, 2)), [[[-3, 1]]])
    np.testing.assert_allclose(backend.get(cupool.lp_pool1d(x, 3, 2)), [[[np.nan, 7 ** (1 / 3)]]], rtol=2e-6)


def test_powers_are_not_kept_in_the_storage_type(backend):
    assert backend.get(cupool.lp_pool2d(backend.put(np.full((1, 2, 2), 1000, np.float16)), 2, 2)).item() == 2000


def test_the_backward_of_a_plan_needs_the_input(backend):
    x = backend.put(np.float32([[[3, 4]]]))
    plan = cupool.plan(cupool.lp_pool1d, x, 2, 2)
    workspace = backend.xp.empty(plan.workspace_size, np.uint8)
    y = plan(x, workspace=workspace)
    np.testing.assert_allclose(backend.get(plan.backward(y, x=x, workspace=workspace)), [[[3, 4]]], rtol=2e-6)
    with pytest.raises(ValueError, match="x is None, but the backward needs it"):
        plan.backward(y)


def test_bad_arguments():
    x = np.ones((1, 4), np.float32)
    for p in (0, np.nan):
        with pytest.raises(ValueError, match=r"lp_pool1d: norm_type .* other than 0"):
            cupool.lp_pool1d(x, p, 2)
    with pytest.raises(TypeError, match="dtype uint8"):
        cupool.lp_pool1d(x.astype("uint8"), 2, 2)
