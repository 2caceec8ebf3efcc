"""Borders, splines, `nodata`, `ceil_mode`, `sum_pool` and `blur_pool`."""

import math
import re
import tracemalloc
from functools import partial

import numpy as np
import pytest
import scipy.ndimage
import torch
import torch.nn.functional as F

import cupool
from cupool._engine.cache import cache
from cupool._engine.lower import blocks, padding

import layouts
from axes_reference import maxima, maximising
from calls import assert_fills_out
from padded_reference import BORDERS, PaddedReference, bordered
from reference import FLOATS, NUMBERS, random_values
from seeding import ROUNDS, naming, pick, seeded

DEPTHS = [pytest.param(1, id="few"), pytest.param(3, id="many", marks=pytest.mark.slow)]
OPS = [cupool.resize, cupool.avg_pool, cupool.sum_pool, cupool.blur_pool]


def rounds(backend, depth):
    """On CUDA every random case compiles several kernels."""
    return range(ROUNDS * (depth // 2 + 1 if backend.name == "cuda" else 25 * depth))


@pytest.fixture
def cut_up(monkeypatch, cold_cache):
    """A function that says whether small arrays go in strips and blocks, as large ones do."""

    def set_to(is_cut):
        monkeypatch.setattr(blocks, "_PADDED_WHOLE", 0 if is_cut else 2**16)
        monkeypatch.setattr(padding, "block_size", lambda _: 150 if is_cut else 2**20)

    return set_to


def with_gaps(random, x, nodata):
    x[random.random(x.shape) < pick(random, [0.1, 0.5, 0.9])] = nodata
    return x


def check(backend, random, case, x):
    layout = pick(random, layouts.for_rank(x.ndim, layouts.WRITABLE))
    x, reference = layout(x, random), PaddedReference(case)
    with naming(case, x.dtype, layout):
        y = case.op(backend.put(x), **case.options)
        reference.assert_forward(x, backend.get(y))
        layouts.assert_dense_like(y, x)
        if x.dtype in FLOATS:
            grad_y = layouts.permuted(random_values(random, y.shape, y.dtype), random)
            grad_x = cupool.vjp(case.op, backend.put(x), **case.options)[1](backend.put(grad_y))
            reference.assert_backward(x, grad_y, backend.get(grad_x))


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("op", OPS)
def test_a_border_is_numpy_pad_and_then_the_plain_op(backend, op, depth, cut_up):
    random = seeded(op, depth)
    for _ in rounds(backend, depth):
        case, dtype = bordered(random, op), pick(random, [np.dtype("float32")] * 6 + NUMBERS)
        cut_up(backend.name != "cuda" and random.random() < 0.5)
        check(backend, random, case, random_values(random, case.shape, dtype))


@pytest.mark.parametrize("depth", DEPTHS)
@pytest.mark.parametrize("op", OPS[:3])
def test_nodata_gets_no_weight_and_no_gradient(backend, op, depth, cut_up):
    random = seeded(op, depth, "nodata")
    for _ in rounds(backend, depth):
        dtype = pick(random, [np.dtype("float32")] * 6 + NUMBERS)
        nodata = pick(random, [np.nan, np.nan, -96, np.inf] if dtype in FLOATS else [0, 7])
        case = bordered(random, op, (0, 3, nodata), is_masked=True)
        case.options["nodata"] = nodata
        cut_up(backend.name != "cuda" and random.random() < 0.5)
        check(backend, random, case, with_gaps(random, random_values(random, case.shape, dtype), nodata))


@pytest.mark.parametrize("depth", DEPTHS)
def test_a_max_leaves_out_nodata(backend, depth):
    random = seeded("maxima", depth, "nodata")
    for _ in rounds(backend, depth):
        case, dtype = maximising(random), pick(random, ["float32", "float32", "int64", "uint8"])
        nodata = pick(random, [np.nan, 5]) if dtype == "float32" else 5
        x = with_gaps(random, random.integers(0, 9, case.shape).astype(dtype), nodata)
        is_missing = (x == nodata) | (x != x)
        y, grad_y, grad_x = maxima(case, np.where(is_missing, -np.inf, x), lambda shape: random.integers(1, 9, shape))
        call = partial(case.op, **case.options, nodata=nodata)
        with naming(case, dtype, nodata):
            expected = np.where(y == -np.inf, nodata, y).astype(dtype)
            np.testing.assert_array_equal(backend.get(call(backend.put(x))), expected, strict=True)
            if dtype == "float32":
                pullback = cupool.vjp(call, backend.put(x))[1]
                np.testing.assert_array_equal(
                    backend.get(pullback(backend.put(grad_y.astype(dtype)))), grad_x * ~is_missing
                )


@pytest.mark.parametrize("border", BORDERS[1:])
def test_a_large_mean_of_integers_has_the_bits_of_the_padded_one(backend, border):
    x, padding = random_values(seeded(), (260, 300), "uint8"), [(2, 1), (1, 3)]
    padded = np.pad(x, padding, border, **({"constant_values": 9} if border == "constant" else {}))
    y = cupool.avg_pool(backend.put(x), (3, 2), stride=1, padding=padding, border=border, fill=9)
    total = sum(padded[i : i + 261, j : j + 303].astype(np.int64) for i in range(3) for j in range(2))
    np.testing.assert_array_equal(backend.get(y), np.rint(total / 6).astype(np.uint8), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("border", ["reflect", "wrap"])
def test_a_long_axis_is_taken_in_stretches(border, dtype):
    x = random_values(seeded(), 150_000, "int16").astype(dtype) // 1000
    padded, options = np.pad(x, 4, border).astype(np.float64), {"stride": 1, "padding": 4, "border": border}
    windows = np.lib.stride_tricks.sliding_window_view(padded, 9)
    cubic = cupool.resize(padded, 225_000, filter="cubic", box=[(4, 150_004)])
    for y, expected in [
        (cupool.avg_pool(x, 9, **options), windows.mean(1)),
        (cupool.avg_pool(x, 9, **options, nodata=0), windows.sum(1) / (windows != 0).sum(1)),
        (cupool.resize(x, 225_000, filter="cubic", border=border), cubic),
    ]:
        assert np.abs(y - expected).max() <= 1e-4 + (dtype == "int32") / 2


@pytest.mark.parametrize("order", [2, 3, 4, 5])
@pytest.mark.parametrize(("border", "mode"), [("reflect", "mirror"), ("wrap", "grid-wrap"), ("edge", "nearest")])
def test_splines_are_scipys(order, border, mode):
    x = random_values(seeded(order), (3, 50), "float64")
    expected = scipy.ndimage.zoom(x, (7 / 3, 37 / 50), order=order, mode=mode, grid_mode=True)
    for dtype, tolerance in [("float64", 1e-8), ("float32", 4e-6)]:
        y = cupool.resize(x.astype(dtype), (7, 37), filter=f"spline{order}", antialias=False, border=border)
        np.testing.assert_allclose(y, expected, rtol=0, atol=tolerance)


def test_a_spline_passes_through_its_samples_and_a_nan_stays_near(backend):
    x = random_values(seeded(), 100, "float32")
    x[50] = np.nan
    y = backend.get(cupool.resize(backend.put(x), 199, filter="spline3", align_corners=True, border="reflect"))
    np.testing.assert_array_equal(y[::2], x)
    assert np.flatnonzero(np.isnan(y[1::2])).tolist() == list(range(37, 63))


def test_a_shift_with_a_wrap_rolls_and_a_fill_may_be_nan(backend):
    x = np.arange(1, 7, dtype=np.uint8)
    shifted = partial(cupool.resize, backend.put(x), 6, box=[(-8, -2)], filter="cubic")
    assert backend.get(shifted(border="wrap")).tolist() == np.roll(x, 2).tolist()
    y = shifted(box=[(-1.5, 4.5)], filter="linear", border="constant", fill=np.nan, dtype="float32")
    np.testing.assert_array_equal(backend.get(y), [np.nan, np.nan, 1.5, 2.5, 3.5, 4.5])


@pytest.mark.parametrize(
    ("source", "target", "fill"),
    [("float16", "float32", 1e5), ("bfloat16", "float32", 0.1), ("float32", "float64", 0.1), ("c8", "c16", 0.1j)],
)
def test_a_fill_is_as_exact_as_the_result(backend, source, target, fill):
    x, options = np.ones(3, source), {"padding": 1, "stride": 1, "border": "constant", "fill": fill, "dtype": target}
    y = backend.get(cupool.sum_pool(backend.put(x), 2, **options))
    np.testing.assert_allclose(y, np.array([1 + fill, 2, 2, 1 + fill], target), 4 * np.finfo(target).eps, strict=True)


def test_nearest_with_aligned_corners_rounds_its_centres():
    assert cupool.resize(np.arange(4), 7, filter="nearest", align_corners=True).tolist() == [0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize("taps", [2, 3, 4, 5])
@pytest.mark.parametrize("stride", [1, 2, 3])
def test_blur_pool_is_a_binomial_convolution_of_the_reflected_input(taps, stride):
    x = torch.rand(2, 1, 9, 12, dtype=torch.float64)
    row = torch.tensor([math.comb(taps - 1, k) / 2 ** (taps - 1) for k in range(taps)], dtype=x.dtype)
    expected = F.conv2d(F.pad(x, [(stride + taps - 2) // 2] * 4, "reflect"), row.outer(row)[None, None], stride=stride)
    torch.testing.assert_close(cupool.blur_pool(x, taps, axes=(2, 3), stride=stride), expected)


@pytest.mark.parametrize(("n", "window", "stride", "padding"), [(7, 2, 2, 0), (5, 2, 2, 1), (3, 4, 4, 0), (8, 3, 2, 1)])
def test_ceil_mode_is_torchs(n, window, stride, padding):
    x, options = torch.rand(1, n), {"stride": stride, "padding": padding, "ceil_mode": True}
    torch.testing.assert_close(cupool.max_pool(x, window, axes=1, **options), F.max_pool1d(x, window, **options))
    for counts in ({"count_include_pad": False}, {"count_include_pad": True}):
        expected = F.avg_pool1d(x, window, **options, **counts)
        torch.testing.assert_close(cupool.avg_pool(x, window, axes=1, **options, **counts), expected)


CALLS = {
    "wrap": partial(cupool.resize, size=(7, 3), axes=(0, 1), filter=["spline3", "cubic"], border=["wrap", "edge"]),
    "fill": partial(cupool.resize, size=8, axes=1, box=(-1, 7), border="constant", fill=2.5),
    "sum": partial(cupool.sum_pool, window=3, axes=1, stride=2, padding=2, border="symmetric", ceil_mode=True),
    "blur": partial(cupool.blur_pool, axes=(0, 1)),
    "masked resize": partial(
        cupool.resize, size=(3, 8), axes=(0, 1), border=["wrap", "constant"], fill=1, nodata=np.nan
    ),
    "masked average": partial(cupool.avg_pool, window=2, axes=(0, 1), ceil_mode=True, nodata=np.nan),
    "masked sum": partial(cupool.sum_pool, window=2, axes=1, nodata=np.nan),
    "masked max": partial(cupool.max_pool, window=2, axes=(0, 1), stride=1, nodata=np.nan),
}
every_call = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)


def input_for(call, dtype):
    """Its gaps leave no output without an input, where a difference would be NaN."""
    values = random_values(seeded(), (5, 6, 2), dtype)
    values[1, 2::3] = call.keywords.get("nodata", 0)
    return values


@every_call
def test_out_plans_and_gradcheck(backend, call):
    if backend.name == "cuda" and call not in (CALLS["fill"], CALLS["masked average"]):
        pytest.skip("the random cases run these kernels, which take long to compile")
    x = backend.put(input_for(call, "float32"))
    y, pullback = cupool.vjp(call, x)
    plan, workspace = assert_fills_out(backend, call, x, y)
    np.testing.assert_array_equal(backend.get(plan.backward(y, x=x, workspace=workspace)), backend.get(pullback(y)))
    if backend.name != "cuda":
        assert cupool.gradcheck(call, x)
        assert not cupool.gradcheck(call, x, pullback=lambda grad_y: pullback(grad_y) + 0.01)


@every_call
def test_tensors_have_gradients_of_any_order(call):
    values = input_for(call, "float64")
    np.testing.assert_array_equal(call(torch.tensor(values)).numpy(), call(values))
    gaps = torch.tensor(np.where(np.isnan(values), np.nan, 0))
    x = torch.tensor(np.nan_to_num(values), requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: call(x + gaps), x, check_forward_ad=True, fast_mode=True)
    assert torch.autograd.gradgradcheck(lambda x: call(x + gaps) ** 2, x, check_fwd_over_rev=True, fast_mode=True)


@pytest.mark.slow
@every_call
def test_tensors_can_be_mapped_compiled_and_exported(call, tmp_path):
    x = torch.tensor(input_for(call, "float32"), requires_grad=True)
    expected = call(x)
    torch.testing.assert_close(torch.vmap(call)(torch.stack([x, x])), torch.stack([expected, expected]))
    assert not torch.func.jacfwd(torch.func.grad(lambda x: call(x).sum()))(x.detach()).any()
    torch.compiler.reset()
    y = torch.compile(lambda x: call(x), backend="aot_eager", fullgraph=True, dynamic=True)(x)
    torch.testing.assert_close(
        [y, *torch.autograd.grad(y.sum(), x)], [expected, *torch.autograd.grad(expected.sum(), x)]
    )
    module = type("Module", (torch.nn.Module,), {"forward": lambda _, x: call(x)})()
    torch.export.save(torch.export.export(module, (x,)), tmp_path / "program.pt2")
    torch.testing.assert_close(torch.export.load(tmp_path / "program.pt2").module()(x), expected)


@pytest.mark.parametrize(("fill", "nodata", "slope"), [(-1, -1, 1 / 2), (5, 0, 1 / 3)])
def test_a_constant_border_counts_in_a_tensors_derivatives_unless_it_is_nodata(fill, nodata, slope):
    def mean(x):
        return cupool.avg_pool(x, 3, axes=0, padding=1, border="constant", fill=fill, nodata=nodata)

    x = torch.tensor([1.0, 2.0], requires_grad=True)
    assert torch.autograd.grad(mean(x).sum(), x)[0].tolist() == pytest.approx([slope] * 2)
    assert torch.func.jacfwd(mean)(x.detach()).ravel().tolist() == pytest.approx([slope] * 2)


def test_every_nan_finds_the_same_plan(cold_cache):
    x = torch.ones(4, 4)

    def calls():
        cupool.avg_pool(x, (2, 2), nodata=float("nan"), dtype=np.float64)
        cupool.resize(x, (3, 3), border="constant", fill=np.float32("nan"))
        torch.ops.cupool.masked_max_pool(x, [2], [-1], [2], [2], [0], [0], [1], [float("nan")])
        return cache.nbytes

    assert calls() == calls() == calls()


@pytest.mark.parametrize(
    "options", [{"padding": 1, "border": "wrap"}, {"nodata": 0}, {"dtype": "int32"}], ids=["wrap", "nodata", "int32"]
)
def test_no_temporary_grows_with_the_array(options):
    x = np.broadcast_to(np.ones(2**13, np.float32), (2**12, 2**13))
    tracemalloc.start()
    try:
        y = cupool.avg_pool(x, (16, 16), **options)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (y == 1).all()
    assert peak < x.size


@pytest.mark.parametrize(
    ("op", "options", "error", "message"),
    [
        (cupool.resize, {"nodata": 0, "filter": "cubic"}, ValueError, "filter 'cubic', whose negative weights"),
        (cupool.resize, {"nodata": 0, "filter": ["area", "spline3"]}, ValueError, "use 'linear', 'area' or 'nearest'"),
        (cupool.resize, {"nodata": 0, "filter": cupool.Filter(np.sinc, 3)}, ValueError, "whose negative weights"),
        (cupool.resize, {"filter": ["linear"] * 3}, ValueError, "has 3 entries, but must have one for each of 2 axes"),
        (cupool.resize, {"filter": "linear,cubic"}, ValueError, "filter 'linear,cubic' is not one of"),
        (cupool.resize, {"border": ["wrap"]}, ValueError, "border ['wrap'] has 1 entries, but must have one for each"),
        (cupool.resize, {"border": "mirror"}, ValueError, "border 'mirror' is not one of drop, edge, reflect"),
        (cupool.resize, {"border": 0}, TypeError, "pass a value as fill"),
        (cupool.resize, {"box": [(-1, 4), (0, 4)]}, ValueError, "to pass the edge, choose a border"),
        (cupool.resize, {"box": [(0, np.inf)] * 2, "border": "edge"}, ValueError, "must have -2**31 < start < stop"),
        (cupool.resize, {"box": [(-(2**30), 2**30)] * 2, "border": "edge"}, ValueError, "span fewer than 2**31"),
        (cupool.resize, {"border": "constant", "fill": 1j}, TypeError, "fill 1j is complex, but the array is real"),
        (cupool.resize, {"border": "constant", "fill": "0"}, TypeError, "fill '0' must be made of real numbers"),
        (cupool.avg_pool, {"border": "constant", "fill": np.nan}, ValueError, "ask for a float result"),
        (cupool.avg_pool, {"nodata": np.nan}, ValueError, "nodata nan is no value of uint8, the dtype of x"),
        (cupool.avg_pool, {"nodata": 255, "dtype": "int8"}, ValueError, "pass a dtype that holds it"),
        (cupool.resize, {"nodata": 0, "dtype": "complex64"}, TypeError, "; convert x first"),
        (cupool.avg_pool, {"dtype": bool}, TypeError, "pass dtype='float32'"),
        (cupool.avg_pool, {"ceil_mode": "yes"}, TypeError, "ceil_mode 'yes' must be True or False"),
        (cupool.sum_pool, {"dtype": "complex64"}, TypeError, "; convert x first"),
        (cupool.max_pool, {"nodata": -9999}, ValueError, "nodata -9999.0 is no value of uint8"),
        (cupool.blur_pool, {"stride": 0}, ValueError, "stride 0 must be at least 1"),
    ],
)
def test_a_wrong_combination_is_named_before_anything_is_written(op, options, error, message):
    out = np.zeros((2, 2), np.uint8)
    with pytest.raises(error, match=f"^{op.__name__}: .*{re.escape(message)}"):
        op(np.ones((4, 4), np.uint8), 2, axes=(0, 1), **options, out=out)
    assert not out.any()


@pytest.mark.parametrize("border", ["wrap", ["wrap", "constant"], ["reflect", "wrap"]], ids=str)
def test_a_gradient_in_strips_is_that_of_the_whole_padded_array(backend, border, cut_up, monkeypatch):
    x, grad_y = seeded("strips").uniform(1, 2, (2, 40, 50)).astype(np.float32)
    options = {"window": (5, 3), "stride": 1, "padding": (2, 1), "border": border, "fill": 3 * ("constant" in border)}
    with cupool.cpu_backend("numpy"):
        expected = cupool.vjp(cupool.avg_pool, x, **options)[1](grad_y)
    cache.clear()
    cut_up(True)
    axes, in_strips = [], padding._backward_in_strips
    monkeypatch.setattr(padding, "_backward_in_strips", lambda *given: axes.append(given[2]) or in_strips(*given))
    grad_x = cupool.vjp(cupool.avg_pool, backend.put(x), **options)[1](backend.put(grad_y))
    np.testing.assert_allclose(backend.get(grad_x), expected, 2e-6)
    assert axes
