"""`resize`, `avg_pool` and `max_pool`, on any axes of any array."""

import itertools
import re
from functools import partial

import jax
import numpy as np
import pytest
import torch

import cupool

import layouts
from axes_reference import AxesReference, averaging, maxima, maximising, resize_matrix, resizing
from calls import assert_fills_out
from reference import AVERAGED, FLOATS, assert_within_tolerance, random_values
from seeding import ROUNDS, naming, pick, seeded

GAUSSIAN = cupool.Filter(lambda distance: np.exp(-2 * distance**2), 1.5)
DEPTHS = [pytest.param(1, id="few"), pytest.param(12, id="many", marks=pytest.mark.slow)]


def rounds(backend, depth):
    """On CUDA nearly every random case compiles a kernel."""
    return range(ROUNDS * depth * (4 if backend.name == "cuda" else 60))


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("family", [resizing, averaging])
def test_sums_agree_with_the_reference(backend, family, depth):
    random = seeded(family, depth)
    for _ in rounds(backend, depth):
        case, dtype = family(random), pick(random, [np.dtype("float32")] * 7 + AVERAGED)
        layout, other = pick(random, layouts.for_rank(len(case.shape))), layouts.permuted
        x, reference = layout(random_values(random, case.shape, dtype), random), AxesReference(case)
        if dtype == np.float32 and layout is not layouts.broadcast:
            x.flat[random.integers(x.size)] = pick(random, [0.5, np.nan, np.inf])
        with naming(case, dtype, layout):
            y = case.op(backend.put(x), **case.options)
            reference.assert_forward(x, backend.get(y))
            layouts.assert_dense_like(y, x)
            if dtype in FLOATS:
                grad_y = other(random_values(random, y.shape, dtype), random)
                grad_x = cupool.vjp(case.op, backend.put(x), **case.options)[1](backend.put(grad_y))
                reference.assert_backward(grad_y, backend.get(grad_x))


@pytest.mark.parametrize("depth", DEPTHS)
def test_maxima_agree_with_the_reference(backend, depth):
    random = seeded("maxima", depth)
    for _ in rounds(backend, depth):
        case, dtype = maximising(random), pick(random, ["float32", "float32", "float32", "int32", "uint8"])
        layout = pick(random, layouts.for_rank(len(case.shape)))
        x = layout(random.integers(0, 9, case.shape).astype(dtype), random)  # with many ties
        y, grad_y, grad_x = maxima(case, x, lambda shape: random.integers(1, 9, shape).astype(np.float32))
        with naming(case, dtype, layout):
            np.testing.assert_array_equal(backend.get(case.op(backend.put(x), **case.options)), y, strict=True)
            if dtype == "float32":
                pullback = cupool.vjp(case.op, backend.put(x), **case.options)[1]
                np.testing.assert_array_equal(backend.get(pullback(backend.put(grad_y))), grad_x)


@pytest.mark.parametrize("filter", ["linear", "cubic", "lanczos3", "lanczos5"])
@pytest.mark.parametrize(
    ("shape", "size", "antialias"),
    [
        ((37,), (11,), True),
        ((9, 20), (23, 7), False),
        ((6, 5, 4, 7, 3), (3, 8, 4, 2, 3), True),
        pytest.param((6, 5, 4, 7, 3), (3, 8, 9, 2, 5), True, marks=pytest.mark.slow),
        pytest.param((11, 6, 13), (1, 17, 5), True, marks=pytest.mark.slow),
        pytest.param((5, 9, 2, 8), (7, 4, 3, 8), False, marks=pytest.mark.slow),
    ],
)
def test_resize_is_jax_in_float64(backend, filter, shape, size, antialias):
    x = random_values(seeded(shape), shape, "float64")
    with jax.enable_x64(True):
        expected = np.asarray(jax.image.resize(x, size, filter, antialias))
    y = cupool.resize(backend.put(x), size, filter=filter, antialias=antialias)
    np.testing.assert_allclose(backend.get(y), expected, rtol=0, atol=1e-7, strict=True)


_SOME_PAIRS = [("uint8", "float32"), ("int16", "float64"), ("float64", "uint8"), ("float32", "bfloat16")]
_PAIRS = [
    pytest.param(*pair, marks=() if pair in _SOME_PAIRS else pytest.mark.slow)
    for pair in itertools.permutations([dtype.name for dtype in AVERAGED], 2)
]


@pytest.mark.parametrize(("source", "target"), _PAIRS)
def test_dtype_converts_with_one_rounding(backend, source, target):
    random, shape = seeded(source, target), (6, 9, 40)
    x = random.uniform(0 if source[0] == "u" else -40, 255, shape).astype(source)
    for size, filter in [((4, 11, 17), "cubic"), (shape, "linear"), ((6, 9, 13), "nearest")]:
        matrices = [resize_matrix(n, m, filter) for n, m in zip(shape, size, strict=True)]
        apply = partial(np.einsum, "ai,bj,ck,ijk->abc", optimize=True)
        y = backend.get(cupool.resize(backend.put(x), size, filter=filter, dtype=target))
        magnitude = apply(*map(np.abs, matrices), np.full(shape, 255.0))
        assert_within_tolerance(y, apply(*matrices, x.astype(np.float64)), magnitude, np.dtype(target))
    if x.dtype in FLOATS and y.dtype in FLOATS:
        assert cupool.gradcheck(cupool.resize, backend.put(x[0, :3, :4]), (2, 5), dtype=target)


def test_a_scan_and_its_masks_share_a_grid(backend):
    scan = (np.arange(6 * 8 * 10).reshape(6, 8, 10) - 200).astype(np.int16)
    nearest = partial(cupool.resize, size=(9, 5, 10), filter="nearest")
    expected = backend.get(nearest(backend.put(scan)))
    for convert in (lambda values: values > 0, lambda values: values.astype(np.int64) << 40):
        np.testing.assert_array_equal(backend.get(nearest(backend.put(convert(scan)))), convert(expected), strict=True)
    as_floats = backend.get(nearest(backend.put(scan > 0), dtype=np.float32))
    np.testing.assert_array_equal(as_floats, (expected > 0).astype(np.float32), strict=True)


CALLS = {
    "resize": partial(cupool.resize, size=(7, 3), axes=(0, 1), filter="cubic", box=[(0.5, 4), (0, 6)]),
    "own filter": partial(cupool.resize, size=4, axes=1, filter=GAUSSIAN),
    "average": partial(cupool.avg_pool, window=(2, 3), axes=(1, 0), stride=1, padding="same", dilation=2),
    "max": partial(cupool.max_pool, window=2, axes=(0, 1), padding=[(1, 0), 0]),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


@every_call
def test_out_plans_and_gradcheck(backend, call):
    x = backend.put(random_values(seeded(), (5, 6, 2), "float32"))
    y, pullback = cupool.vjp(call, x)
    plan, workspace = assert_fills_out(backend, call, x, y)
    if call.func is not cupool.max_pool:
        np.testing.assert_array_equal(backend.get(plan.backward(y, workspace=workspace)), backend.get(pullback(y)))
    if backend.name != "cuda":
        assert cupool.gradcheck(call, x)


@every_call
def test_tensors_have_gradients_of_any_order(call):
    values = random_values(seeded(), (5, 6, 2), "float64")
    x = torch.tensor(values, requires_grad=True)
    np.testing.assert_array_equal(call(x).detach().numpy(), call(values))
    assert torch.autograd.gradcheck(call, x, check_forward_ad=True)
    assert torch.autograd.gradgradcheck(call, x, fast_mode=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["resize", "average", "max"])
def test_tensors_can_be_mapped_and_compiled(name):
    call, x = CALLS[name], torch.rand(3, 5, 6, 2)
    expected = torch.stack([call(each) for each in x])
    torch.testing.assert_close(torch.vmap(call)(x), expected)
    torch.compiler.reset()
    compiled = torch.compile(lambda x: call(x), backend="aot_eager", fullgraph=True, dynamic=True)
    torch.testing.assert_close(compiled(x[0]), expected[0])


def test_a_tensors_gradient_has_its_own_dtype_and_integers_have_none():
    x = torch.ones(4, dtype=torch.bfloat16, requires_grad=True)
    cupool.resize(x, 2, filter="area", dtype=torch.float32).sum().backward()
    torch.testing.assert_close(x.grad, torch.full_like(x, 0.5))
    assert not cupool.resize(x, 2, dtype=torch.uint8).requires_grad
    with pytest.raises(TypeError, match="dtype uint8 was asked for"):
        cupool.vjp(cupool.resize, np.ones(4), 2, dtype="uint8")


def test_axes_that_are_left_alone_may_be_empty(backend):
    x = backend.put(np.ones((4, 0, 6), np.float32))
    for op in (cupool.resize, cupool.avg_pool, cupool.max_pool):
        y, pullback = cupool.vjp(op, x, 2, axes=0)
        assert (y.shape, pullback(y).shape) == ((2, 0, 6), x.shape)


@pytest.mark.parametrize("op", [cupool.avg_pool, cupool.max_pool])
def test_huge_windows_and_dilations_cost_no_more_than_the_array(backend, op):
    values, huge = np.array([1, 5, 3], np.float32), 2**31 - 1
    x = backend.put(values)
    assert backend.get(op(x, 3, stride=1, padding="same", dilation=huge)).tolist() == [1, 5, 3]
    assert backend.get(op(x, huge, stride=1, padding="same")).tolist() == [3 if op is cupool.avg_pool else 5] * 3
    halves = np.arange(200_000, dtype=np.float32).reshape(2, -1)
    y = backend.get(op(backend.put(halves.ravel()), 2, stride=1, dilation=100_000))
    np.testing.assert_array_equal(y, halves.mean(0) if op is cupool.avg_pool else halves[1])


def test_a_filter_gets_signed_distances_up_to_both_ends_of_its_support():
    x = np.array([0.0, 10, 20, 30])
    assert cupool.resize(x, 2, filter=cupool.Filter(lambda d: d > 0, 0.5), antialias=False).tolist() == [10, 30]
    triangle = cupool.Filter(lambda d: 1 - abs(d), 1)
    np.testing.assert_allclose(cupool.resize(x, 7, filter=triangle), cupool.resize(x, 7), atol=1e-12)


def test_filters_are_never_confused():
    class Leaning:
        """Equal to every other, and unhashable."""

        def __init__(self, side):
            self.side = side

        def __call__(self, distance):
            return distance * self.side > 0

        def __eq__(self, other):
            return True

    for x in (np.array([1.0, 2]), torch.tensor([1.0, 2])):
        assert [cupool.resize(x, 1, filter=cupool.Filter(Leaning(side), 1)).item() for side in (-1, 1) * 9] == [
            1,
            2,
        ] * 9


def own(function, support=1):
    return {"filter": cupool.Filter(function, support)}


@pytest.mark.parametrize(
    ("op", "options", "error", "message"),
    [
        (cupool.resize, {"axes": None}, ValueError, "axes is None, so size 2 must have an entry for every axis"),
        (cupool.resize, {"axes": (0, -2)}, ValueError, "axes (0, -2) must not name an axis twice"),
        (cupool.resize, {"axes": 2}, ValueError, "axes 2 must be from -2 to 1"),
        (cupool.resize, {"axes": ()}, ValueError, "axes () must name at least one"),
        (cupool.resize, {"axes": 0.0}, TypeError, "axes 0.0 must be made of integers"),
        (cupool.resize, {"filter": "bilinear"}, ValueError, "filter 'bilinear' is not one of nearest, linear"),
        (cupool.resize, {"filter": np.sinc}, TypeError, "must be a name or a cupool.Filter"),
        (cupool.resize, {"box": [(0, np.nan)] * 2}, ValueError, "must have 0 <= start < stop <= 4"),
        (cupool.resize, {"box": [(0, 4), (1, 4.5)]}, ValueError, "in (1.0, 4.5)"),
        (cupool.resize, {"box": (0, 4)}, ValueError, "box (0, 4) must be a (start, stop) for each axis"),
        (cupool.resize, {"box": [(0, 4)] * 2, "align_corners": True}, ValueError, "no meaning with a box"),
        (cupool.resize, {"filter": "area", "align_corners": True}, ValueError, "no meaning with filter 'area'"),
        (cupool.resize, {"dtype": np.complex64}, TypeError, "dtype complex64 is neither that of x nor"),
        (cupool.resize, {"dtype": "pixel"}, TypeError, "dtype 'pixel' is not one of"),
        (cupool.resize, own(lambda d: 1.0), ValueError, "gave weights of shape () for distances of shape"),
        (cupool.resize, own(lambda d: d + np.nan), ValueError, "weights must be finite"),
        (cupool.resize, own(lambda d: d + 1j), TypeError, "must give real numbers"),
        (cupool.resize, own(np.sign, 0.5), ValueError, "weights whose sum is 0"),
        (cupool.resize, own(np.ones_like, 0.1), ValueError, "needs an input within the support"),
        (cupool.avg_pool, {"dilation": 2**31}, ValueError, "dilation 2147483648 must be below 2**31"),
        (cupool.avg_pool, {"dilation": 4}, ValueError, "window 2 with dilation 4 is larger than its padded axis, 4"),
        (cupool.avg_pool, {"padding": "valid"}, ValueError, "padding 'valid' must be 'same' or"),
        (cupool.max_pool, {"padding": [(1, 2, 3), 0]}, ValueError, "an int or a (before, after) for each axis"),
        (cupool.max_pool, {"padding": -1}, ValueError, "padding -1 must be at least 0"),
        (cupool.max_pool, {"padding": 2**30, "stride": 1}, ValueError, "an output size of 2**31 or more"),
        (cupool.max_pool, {"stride": (1, 1, 1)}, ValueError, "stride (1, 1, 1) has 3 entries"),
    ],
)
def test_bad_arguments_are_named_before_anything_is_written(op, options, error, message):
    out = np.zeros((2, 2))
    with pytest.raises(error, match=f"^{op.__name__}: .*{re.escape(message)}"):
        op(np.ones((4, 4)), 2, **{"axes": (0, 1), **options}, out=out)
    assert not out.any()


@pytest.mark.parametrize("support", [0, -1, np.nan, np.inf, "2"])
def test_a_filter_needs_a_positive_finite_support(support):
    with pytest.raises((TypeError, ValueError), match=f"Filter: support {support!r} must be"):
        cupool.Filter(np.sinc, support)
