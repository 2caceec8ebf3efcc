"""Arrays that are not plain NumPy or CuPy ones: other DLPack arrays, and data that needs a clean copy."""

import dask.array as da
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch

import cupool

import calls
import layouts
import processes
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


def test_a_jax_result_is_on_the_inputs_device():
    done = processes.run(
        "import jax; jax.config.update('jax_num_cpu_devices', 2)\n"
        "for dtype in ('float32', 'bfloat16'):\n"
        "    x = jax.device_put(jax.numpy.ones((1, 4, 4), dtype), jax.devices()[1])\n"
        "    print([y.device.id for y in (cupool.avg_pool2d(x, 2), *cupool.max_pool2d(x, 2, return_indices=True))])"
    )
    assert done.stdout == 2 * "[1, 1, 1]\n", done.stderr


def test_a_foreign_gpu_array_is_not_let_go_while_a_kernel_may_read_it(gpu, record):
    x = gpu.put(X)
    cupool.avg_pool2d(x, 2)
    with record() as log:
        cupool.avg_pool2d(x, 2)
    assert not log.synchronisations
    with record() as log:
        cupool.avg_pool2d(Exporter(x), 2)
    assert log.synchronisations


def test_a_bare_exporter_gives_the_array_of_its_device(backend):
    y = cupool.avg_pool2d(Exporter(backend.put(layouts.channels_last(X))), 2)
    Reference(cupool.avg_pool2d, X.shape, 2).assert_forward(X, backend.get(y))
    assert layouts.is_dense_in(y, layouts.last_order(4))


def unaligned(values):
    array = np.ndarray(values.shape, values.dtype, bytearray(values.nbytes + 1), 1)
    array[...] = values
    return array


def big_endian(values):
    return values.astype(values.dtype.newbyteorder(">"))


def field_of_records(values):
    records = np.zeros(values.shape, [("flag", np.uint8), ("value", values.dtype)])
    records["value"] = values
    return records["value"]


def subclassed(values):
    return values.view(np.recarray)


@pytest.mark.parametrize("name", calls.ALL)
@pytest.mark.parametrize("convert", [np.asfortranarray, big_endian, unaligned, field_of_records, subclassed])
def test_odd_arrays_give_the_result_of_a_clean_copy(name, convert):
    calls.assert_as_for_copies(name, calls.input_for(name, X.shape), convert, lambda x: np.asarray(x, x.dtype.name))


@pytest.mark.parametrize("convert", [big_endian, subclassed, np.ndarray.tolist, list])
def test_odd_data_gives_a_plain_array(convert):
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
        ([[np.ma.masked_less(X[0, 0], 0)]], TypeError, "a member of input is a masked array"),
        ([da.from_array(X[0, 0])], TypeError, "a member of input is a Dask array"),
        ([torch.ones(2, 2, requires_grad=True)], TypeError, "would lose its gradient; stack it"),
        (X.astype(np.complex64), TypeError, "input has dtype complex64"),
        ("photo.png", TypeError, "input is a str"),
        (None, TypeError, "input is a NoneType"),
        ([[[1.0], [1.0, 2.0]]], ValueError, "input is a sequence that makes no array"),
    ],
)
def test_what_is_no_array_is_refused(value, error, message):
    with pytest.raises(error, match=message):
        cupool.avg_pool2d(value, 2)
