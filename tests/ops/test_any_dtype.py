"""Wide integers, bools and complex numbers in the ops on any axes."""

from functools import partial

import numpy as np
import pytest
import torch

import cupool

import layouts
from reference import COPIED, assert_within_tolerance, random_values
from seeding import seeded

INTEGERS = [dtype for dtype in COPIED if dtype.kind in "iu"]


def some(names, values):
    """On CUDA each dtype compiles its own kernels."""
    return [pytest.param(each, id=str(each), marks=() if str(each) in names else pytest.mark.slow) for each in values]


@pytest.mark.parametrize("dtype", some(["int8", "int32", "uint64"], INTEGERS))
def test_means_and_sums_of_integers_are_exact(backend, dtype):
    x = random_values(seeded(dtype), (60, 40), dtype) >> (dtype.itemsize == 8) * 26
    x[::7, ::3] = 1
    blocks = x.reshape(20, 3, 20, 2)
    total, valid = blocks.sum((1, 3)), (blocks != 1).sum((1, 3))
    for y, expected in [
        (cupool.sum_pool(backend.put(x), (3, 2)), total),
        (cupool.avg_pool(backend.put(x), (3, 2)), np.rint(total / 6).astype(dtype)),
        (cupool.avg_pool(backend.put(x), (3, 2), nodata=1), np.rint((total - (6.0 - valid)) / valid).astype(dtype)),
    ]:
        np.testing.assert_array_equal(backend.get(y), expected, strict=True)


def test_sums_are_exact_up_to_2_to_the_53(backend):
    x = np.array([2**52, 2**52 - 1, -(2**52), 1 - 2**52])
    assert backend.get(cupool.sum_pool(backend.put(x), 2)).tolist() == [2**53 - 1, 1 - 2**53]
    assert backend.get(cupool.sum_pool(backend.put(np.full(70_001, 255, np.uint8)), 70_001)).item() == 70_001 * 255


@pytest.mark.parametrize("dtype", some(["int64"], INTEGERS))
def test_an_overshoot_is_clipped(backend, dtype):
    x = np.repeat(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype), 4)
    y = backend.get(cupool.resize(backend.put(x), 16, filter="cubic"))
    assert (y[5], y[10]) == (x[0], x[-1])


@pytest.mark.parametrize(
    "pair", some(["('int32', 'float32')"], [("int32", "float32"), ("float16", "int64"), ("uint8", "int8")])
)
def test_dtype_converts_between_any_real_types(backend, pair):
    x = seeded(pair).uniform(0, 250, (9, 14)).astype(pair[0])
    call = partial(cupool.resize, size=(4, 17), filter="lanczos3")
    y = backend.get(call(backend.put(layouts.cropped(x)), dtype=pair[1]))
    assert_within_tolerance(y, call(x.astype(np.float64)), np.full(y.shape, 400.0), np.dtype(pair[1]))


def test_bools(backend):
    x = random_values(seeded(), (6, 8), bool)
    blocks, on_device = x.reshape(3, 2, 4, 2), backend.put(x)
    for y, expected in [
        (cupool.max_pool(on_device, (2, 2)), blocks.any((1, 3))),
        (cupool.sum_pool(on_device, (2, 2)), blocks.sum((1, 3))),
        (cupool.avg_pool(on_device, (2, 2), dtype="float32"), blocks.mean((1, 3), np.float32)),
        (
            cupool.resize(on_device, 8, axes=0, filter="nearest", box=(-1, 7), border="constant", fill=True),
            np.pad(x, [(1, 1), (0, 0)], constant_values=True),
        ),
    ]:
        np.testing.assert_array_equal(backend.get(y), expected, strict=True)
    with pytest.raises(TypeError, match="pass dtype='float32'"):
        cupool.avg_pool(on_device, (2, 2))


def test_64_bit_integers_keep_their_bits_where_they_are_only_chosen(backend):
    nodata = -(2**63) + 2  # netCDF's, which float64 cannot tell from its neighbours
    x = np.array([2**62 + 1, nodata, nodata, nodata, nodata + 1, nodata - 1])
    assert backend.get(cupool.max_pool(backend.put(x), 2, nodata=nodata)).tolist() == [x[0], nodata, nodata + 1]
    y = cupool.resize(backend.put(x), 2, filter="nearest", box=[(-1, 1)], border="constant", fill=-1)
    assert backend.get(y).tolist() == [-1, x[0]]


@pytest.mark.parametrize("dtype", some(["complex64"], ["complex64", "complex128"]))
@pytest.mark.parametrize(
    "call",
    [
        partial(cupool.resize, size=(4, 9), filter="cubic"),
        partial(cupool.avg_pool, window=(2, 3), padding=1, border="constant", fill=2 - 1j),
    ],
    ids=["resize", "fill"],
)
def test_complex_numbers_are_their_two_parts(backend, call, dtype):
    real, imaginary = random_values(seeded(), (2, 7, 6), "float32").astype(np.float64)
    fill = complex(call.keywords.get("fill", 0))
    expected = call(real, fill=fill.real) + 1j * call(imaginary, fill=fill.imag)
    y, pullback = cupool.vjp(call, backend.put(layouts.cropped((real + 1j * imaginary).astype(dtype))))
    np.testing.assert_allclose(backend.get(y), expected.astype(dtype), atol=1e-6, strict=True)
    of_parts = cupool.vjp(call, real, fill=0)[1]
    np.testing.assert_allclose(
        backend.get(pullback(y)), of_parts(expected.real) + 1j * of_parts(expected.imag), atol=1e-5
    )


def test_complex_tensors_have_gradients_and_may_be_lazily_conjugated():
    call, x = partial(cupool.resize, size=7, border="wrap"), torch.rand(4, dtype=torch.complex128, requires_grad=True)
    assert torch.autograd.gradcheck(call, x, check_forward_ad=True)
    torch.testing.assert_close(call(x.conj()), call(x).conj())


def test_a_complex_field_of_a_record():
    records = np.zeros(4, [("value", "complex64"), ("weight", "float32")])
    records["value"] = [1, 3j, 5, 7j]
    assert cupool.sum_pool(records["value"], 2).tolist() == [1 + 3j, 5 + 7j]
    with pytest.raises(TypeError, match="nodata cannot be used with dtype complex64"):
        cupool.avg_pool(records["value"], 2, nodata=0)


def test_the_functions_with_torchs_names_point_to_these():
    with pytest.raises(TypeError, match=r"has dtype int32, .*; cupool\.avg_pool and cupool\.resize take it"):
        cupool.avg_pool2d(np.ones((1, 2, 2), np.int32), 2)


@pytest.mark.parametrize("filter", ["linear", "cubic", "area", "nearest"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "uint8"])
def test_a_mask_can_be_resized_to_numbers(backend, filter, dtype):
    mask = np.random.default_rng(0).random((9, 7)) < 0.5
    actual, expected = (
        backend.get(cupool.resize(backend.put(x), (4, 10), filter=filter, dtype=dtype))
        for x in (mask, mask.view(np.uint8))
    )
    np.testing.assert_allclose(actual, expected, atol=1e-6, strict=True)
