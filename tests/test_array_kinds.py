"""Arrays that are not plain NumPy or CuPy ones: other DLPack arrays, and data that needs a clean copy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cupool

import layouts
from reference import Reference, random_values

X = random_values(np.random.default_rng(0), (2, 3, 8, 6), "float32")


class Exporter:
    """Speaks DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_a_jax_array_gives_jax_arrays(dtype):
    x = jnp.asarray(X, dtype)
    y, pullback = cupool.vjp(cupool.avg_pool2d, x, 3, 2, 1)
    grad_x = pullback(y)
    assert isinstance(y, jax.Array) and isinstance(grad_x, jax.Array)
    reference = Reference(cupool.avg_pool2d, X.shape, 3, 2, 1)
    reference.assert_forward(np.asarray(x), np.asarray(y))
    reference.assert_backward(np.asarray(y), np.asarray(grad_x))
    assert cupool.gradcheck(cupool.avg_pool2d, x[:1, :1], 2)
    with pytest.raises(ValueError, match="out is read-only"):
        cupool.avg_pool2d(x, 3, 2, 1, out=y)


def test_a_bare_exporter_gives_the_array_of_its_device(backend):
    y = cupool.avg_pool2d(Exporter(backend.put(layouts.channels_last(X))), 2)
    Reference(cupool.avg_pool2d, X.shape, 2).assert_forward(X, backend.get(y))
    assert layouts.is_dense_in(y, layouts.last_order(4))


def unaligned(values):
    array = np.ndarray(values.shape, values.dtype, bytearray(values.nbytes + 1), 1)
    array[...] = values
    return array


@pytest.mark.parametrize(
    "convert", [lambda x: x.astype(">f8"), unaligned, np.ndarray.tolist, lambda x: x.view(np.recarray)]
)
def test_odd_data_gives_the_result_of_a_clean_copy(convert):
    x = X.astype(np.float64)
    y = cupool.avg_pool2d(convert(x), 2)
    assert type(y) is np.ndarray
    np.testing.assert_array_equal(y, cupool.avg_pool2d(x, 2), strict=True)


def test_a_read_only_memory_map_in_fortran_order_is_read_in_place(tmp_path):
    np.save(tmp_path / "x.npy", np.asfortranarray(X))
    x = np.load(tmp_path / "x.npy", mmap_mode="r")
    out = np.lib.format.open_memmap(tmp_path / "y.npy", "w+", X.dtype, (2, 3, 4, 3))
    y = cupool.avg_pool2d(x, 2)
    assert type(y) is np.ndarray and y.flags.f_contiguous and cupool.avg_pool2d(x, 2, out=out) is out
    for result in (y, np.asarray(out)):
        Reference(cupool.avg_pool2d, X.shape, 2).assert_forward(X, result)


def test_jax_gets_indices_and_gives_them_back():
    values, indices = cupool.max_pool2d(jnp.asarray(X), 2, return_indices=True)
    expected = cupool.max_unpool2d(*cupool.max_pool2d(X, 2, return_indices=True), 2)
    np.testing.assert_array_equal(cupool.max_unpool2d(values, indices, 2), expected)
    np.testing.assert_array_equal(cupool.vjp(cupool.max_pool2d, jnp.asarray(X), 2)[1](values), expected)


@pytest.mark.parametrize(
    ("value", "error", "message"),
    [
        (np.ma.masked_less(X, 0), TypeError, "input is a masked array"),
        ("photo.png", TypeError, "input is a str"),
        (None, TypeError, "input is a NoneType"),
        ([[[1.0], [1.0, 2.0]]], ValueError, "input is a sequence that makes no array"),
    ],
)
def test_what_is_no_array_is_refused(value, error, message):
    with pytest.raises(error, match=message):
        cupool.avg_pool2d(value, 2)
