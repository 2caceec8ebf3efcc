"""Max pooling and unpooling: exact values and indices, and gradients that go where the indices say."""

import math

import numpy as np
import pytest

import cupool

import cases
import layouts
from max_checks import (
    assert_routed,
    assert_same,
    check,
    check_random,
    expected_maxima,
    flat,
)
from reference import FLOATS, NUMBERS, random_values
from seeding import ROUNDS, pick, seeded

COMPARED = [dtype.name for dtype in NUMBERS]


@pytest.mark.parametrize("layout", layouts.DENSE)
@pytest.mark.parametrize("dtype", COMPARED)
@pytest.mark.parametrize("family", cases.MAXIMA)
def test_dense_arrays_of_every_dtype(backend, family, dtype, layout):
    random = seeded(family, dtype, layout)
    for _ in range(ROUNDS * (24 if dtype == "float32" else 3)):
        check_random(backend, family, random, dtype, layout, layout)


@pytest.mark.parametrize("layout", layouts.ALL)
@pytest.mark.parametrize("family", cases.MAXIMA)
def test_any_strides(backend, family, layout):
    random = seeded(family, layout)
    for _ in range(4 * ROUNDS):
        check_random(backend, family, random, "float32", layout, pick(random, layouts.ALL))


@pytest.mark.parametrize("layout", layouts.DENSE)
@pytest.mark.parametrize(
    "case",
    [
        cases.Case(cupool.max_pool2d, (2, 64, 112, 112), {"kernel_size": 3, "stride": 2, "padding": 1}),
        cases.Case(cupool.max_pool2d, (2, 32, 64, 64), {"kernel_size": 2}),
        cases.Case(cupool.max_pool2d, (1, 16, 20, 20), {"kernel_size": 13, "stride": 1, "padding": 6}),
        cases.Case(cupool.max_pool2d, (1, 2, 300, 301), {"kernel_size": 299, "stride": 1}),
        cases.Case(cupool.global_max_pool, (2, 3, 400, 501), {}),
        cases.Case(cupool.max_pool2d, (70_000, 1, 2, 4), {"kernel_size": 2}),
        cases.Case(cupool.max_pool2d, (1, 70_000, 2, 4), {"kernel_size": 2}),
        cases.Case(cupool.max_pool2d, (1, 2, 70_000, 4), {"kernel_size": 2}),
        pytest.param(
            cases.Case(cupool.max_pool2d, (32, 64, 112, 112), {"kernel_size": 3, "stride": 2, "padding": 1}),
            marks=pytest.mark.slow,
        ),
    ],
    ids=str,
)
def test_large_arrays_and_windows(backend, case, layout):
    random = np.random.default_rng(0)
    check(backend, case, layout(random_values(random, case.shape, "float32")), random, layout)


@pytest.mark.parametrize("layout", layouts.DENSE)
@pytest.mark.parametrize(
    ("window", "value", "index"), [([1, np.nan, np.nan, 0], np.nan, 2), ([-np.inf] * 4, -np.inf, 0)]
)
def test_the_last_nan_and_the_first_lowest_value_win(backend, layout, window, value, index):
    x = layout(np.tile(np.float32(window).reshape(2, 2), (1, 3, 1, 1)))
    values, indices = map(backend.get, cupool.max_pool2d(backend.put(x), 2, return_indices=True))
    np.testing.assert_array_equal(values.ravel(), [value] * 3)
    np.testing.assert_array_equal(indices.ravel(), [index] * 3)


@pytest.mark.parametrize("layout", layouts.DENSE)
def test_a_window_of_padding_only(backend, layout):
    x, arguments = backend.put(layout(np.ones((1, 2, 1, 3), np.float32))), ((2, 1), 1, (1, 0), (2, 1))
    values, indices = map(backend.get, cupool.max_pool2d(x, *arguments, return_indices=True))
    assert (values == -np.inf).all() and (indices == -1).all()
    assert not backend.get(cupool.vjp(cupool.max_pool2d, x, *arguments)[1](x)).any()


def test_a_gradient_that_gathers_in_one_element_does_not_drift(backend):
    y, pullback = cupool.vjp(cupool.adaptive_max_pool2d, backend.put(np.ones((1, 1, 1, 1), np.float32)), 300)
    grad_x = backend.get(pullback(backend.put(np.full(y.shape, 0.1, np.float32))))
    np.testing.assert_allclose(grad_x, 9000, rtol=2e-6)


@pytest.mark.parametrize("layout", layouts.WRITABLE)
def test_a_plan_writes_into_a_pair_and_takes_the_indices_back(backend, layout):
    random = np.random.default_rng(0)
    case = cases.Case(cupool.max_pool2d, (2, 5, 9, 11), {"kernel_size": 3, "stride": 2, "return_indices": True})
    x = random_values(random, case.shape, "float32")
    plan = cupool.plan(case.op, backend.put(x), **case.options)
    workspace = backend.xp.empty(plan.workspace_size, np.uint8)
    out = tuple(backend.put(layout(layouts.poisoned(plan.output_shape, t), random)) for t in ("float32", "int64"))
    values, indices = plan(backend.put(x), out=out, workspace=workspace)
    assert values is out[0] and indices is out[1]
    grad_x = backend.put(layout(layouts.poisoned(x.shape, "float32"), random))
    plan.backward(values, indices=indices, out=grad_x, workspace=workspace)

    expected = expected_maxima(case._replace(options={"kernel_size": 3, "stride": 2}), x)
    assert_same(backend.get(values), expected[0])
    assert_same(backend.get(indices), expected[1])
    assert_routed(*expected, backend.get(grad_x), 2)
    with pytest.raises(ValueError, match="indices is None, but the backward needs it"):
        plan.backward(values)
    with pytest.raises(TypeError, match=r"out is a ndarray, but must be a pair"):
        plan(backend.put(x), out=values)
    wild = backend.put(random.choice([-(2**62), -2, 99, 2**32, 2**62], plan.output_shape))
    assert not backend.get(plan.backward(values, indices=wild)).any()


@pytest.mark.parametrize(
    ("layout", "dtype"),
    [*((each, "float32") for each in layouts.WRITABLE), *((layouts.contiguous, d) for d in COMPARED)],
)
def test_unpool(backend, layout, dtype):
    random = seeded(layout, dtype)
    for rank in (1, 2, 3):
        shape = pick(random, [(3,), (2, 1), (2, 8)]) + tuple(random.integers(1, 7, rank).tolist())
        size = tuple(2 * n - 1 + int(random.integers(2)) for n in shape[-rank:])
        x = layout(random_values(random, shape, dtype), random)
        indices = pick(random, layouts.WRITABLE)(random.integers(-1, math.prod(size), shape), random)
        expected = np.zeros((len(flat(x, rank)), math.prod(size) + 1), dtype)  # index -1 lands in the spare column
        for values, places in zip(flat(x, rank).T, flat(indices, rank).T, strict=True):
            expected[np.arange(len(expected)), places] = values

        op, arguments = getattr(cupool, f"max_unpool{rank}d"), (backend.put(indices), 3, 2, 1, size)
        y = op(backend.put(x), *arguments)
        assert_same(backend.get(y), expected[:, :-1].reshape(*shape[:-rank], *size))
        layouts.assert_dense_like(y, x)
        if x.dtype in FLOATS:
            grad_y = layout(random_values(random, y.shape, dtype), random)
            grad_x = backend.get(cupool.vjp(op, backend.put(x), *arguments)[1](backend.put(grad_y)))
            expected[:, :-1], expected[:, -1] = flat(grad_y, rank), 0
            assert_same(grad_x, np.take_along_axis(expected, flat(indices, rank), 1).reshape(shape))


@pytest.mark.parametrize("index", [4, -2, 2**32 + 1, -(2**63)])
def test_an_unpool_index_out_of_range_is_refused_and_by_a_plan_skipped(backend, index):
    x, indices = backend.put(np.float32([[[5, 6]]])), backend.put(np.int64([[[1, index]]]))
    out = backend.put(np.full((1, 1, 4), 7, np.float32))
    with pytest.raises(ValueError, match=f"max_unpool1d: indices has the value {index}, but .* 0 to 3"):
        cupool.max_unpool1d(x, indices, 2, out=out)
    assert (backend.get(out) == 7).all()
    plan = cupool.plan(cupool.max_unpool1d, x, indices, 2)
    assert backend.get(plan.backward(out)).tolist() == [[[7, 0]]]
    assert backend.get(plan(x)).tolist() == [[[0, 5, 0, 0]]]


def test_a_repeated_unpool_is_not_planned_again_but_checks_its_indices(backend, monkeypatch):
    x = backend.put(np.float32([[[5, 6]]]))
    cupool.max_unpool1d(x, backend.put(np.int64([[[0, 2]]])), 2)
    with pytest.raises(TypeError, match="indices has dtype int32"):
        cupool.max_unpool1d(x, backend.put(np.int32([[[0, 2]]])), 2)
    monkeypatch.setattr("cupool._ops.dispatch.first_call", None)
    assert backend.get(cupool.max_unpool1d(x, backend.put(np.int64([[[1, -1]]])), 2)).tolist() == [[[0, 5, 0, 0]]]
    with pytest.raises(ValueError, match="max_unpool1d: indices has the value 4"):
        cupool.max_unpool1d(x, backend.put(np.int64([[[1, 4]]])), 2)


def test_bad_arguments():
    x, indices = np.ones((1, 1, 4, 4), np.float32), np.zeros((1, 1, 4, 4), np.int64)
    for call, error, message in [
        (lambda: cupool.max_pool2d(x > 0, 2), TypeError, "input has dtype bool"),
        (lambda: cupool.max_pool2d(x, 2, dilation=0), ValueError, "dilation 0 must be at least 1"),
        (lambda: cupool.max_pool2d(x, 3, dilation=2), ValueError, r"with dilation \(2, 2\) is larger"),
        (lambda: cupool.max_pool2d(x, 2, 1, 2, 3), ValueError, "more than half of kernel_size"),
        (lambda: cupool.max_unpool2d(x, indices[..., :2], 2), ValueError, "indices has shape"),
        (lambda: cupool.max_unpool2d(x, indices.astype("int32"), 2), TypeError, "indices has dtype int32"),
        (lambda: cupool.max_unpool2d(x, indices, 2, output_size=(8, 10)), ValueError, r"output_size \(8, 10\) must"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_gradcheck_on_maxima(backend):
    x = backend.put(np.random.default_rng(0).permutation(120).reshape(1, 2, 6, 10).astype(np.float32))
    assert cupool.gradcheck(cupool.max_pool2d, x, 3, 2, 1)
    assert cupool.gradcheck(cupool.adaptive_max_pool2d, x, 4, return_indices=True)
    assert not cupool.gradcheck(cupool.max_pool2d, x, 2, pullback=cupool.vjp(cupool.avg_pool2d, x, 2)[1])


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_an_axis_that_shrinks_much_beside_windows_that_overlap_much(backend, dtype, order):
    x = np.random.default_rng(0).integers(255, size=(3, 70, 100)).astype(dtype)
    x[:, 20:] //= 2
    expected = np.lib.stride_tricks.sliding_window_view(x, (25, 20), (1, 2))[:, :, ::20].max((3, 4))
    window, stride, axes = (25, 20), (1, 20), (1, 2)
    if order == "F":
        x, expected, axes = x.T, expected.T, (1, 0)
    result = cupool.max_pool(backend.put(x), window, stride=stride, axes=axes)
    np.testing.assert_array_equal(backend.get(result), expected)
