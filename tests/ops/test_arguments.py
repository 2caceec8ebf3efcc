"""The forms that arguments may take, and the errors for those that they may not."""

import numpy as np
import pytest
import torch

import cupool
from cupool import adaptive_avg_pool2d, avg_pool1d, avg_pool2d, avg_pool3d, global_avg_pool, interpolate

import layouts
from reference import random_values

X = random_values(np.random.default_rng(0), (2, 3, 8, 6), "float32")

BAD_CALLS = [
    (avg_pool2d, X[0, 0], [2], {}, ValueError, r"input of shape \(8, 6\) has 2 dimensions"),
    (avg_pool1d, X, [2], {}, ValueError, "input .* has 4 dimensions"),
    (avg_pool3d, X[0], [2], {}, ValueError, "input .* has 3 dimensions"),
    (global_avg_pool, X[0, 0], [], {}, ValueError, "3 or more dimensions"),
    (interpolate, X[0, 0], [2], {}, ValueError, "input .* has 2 dimensions"),
    (interpolate, X, [2], {"mode": "linear"}, ValueError, "mode 'linear' takes 3"),
    (interpolate, X[0], [2], {"mode": "bicubic"}, ValueError, "mode 'bicubic' takes 4"),
    (avg_pool2d, X.astype("int64"), [2], {}, TypeError, "input has dtype int64"),
    (global_avg_pool, X > 0, [], {}, TypeError, "dtype bool"),
    (interpolate, X.astype("int32"), [2], {"mode": "area"}, TypeError, "dtype int32"),
    (interpolate, X.astype("complex64"), [2], {}, TypeError, "dtype complex64"),
    (avg_pool2d, X[:, :, :0], [2, 1, 1], {}, ValueError, "empty spatial axis"),
    (adaptive_avg_pool2d, X[..., :0], [2], {}, ValueError, "empty spatial axis"),
    (global_avg_pool, X[..., :0], [], {}, ValueError, "empty spatial axis"),
    (interpolate, X[..., :0], [2], {}, ValueError, "empty spatial axis"),
    (avg_pool2d, X, [0], {}, ValueError, "kernel_size 0 must be at least 1"),
    (avg_pool2d, X, [2**31], {}, ValueError, r"kernel_size \d+ must be below 2\*\*31"),
    (avg_pool2d, X, [2.0], {}, TypeError, "kernel_size 2.0 must be made of integers"),
    (avg_pool2d, X, [True], {}, TypeError, "kernel_size True"),
    (avg_pool2d, X, [(2, 2, 2)], {}, ValueError, r"kernel_size \(2, 2, 2\) has 3 entries"),
    (avg_pool2d, X, [7], {}, ValueError, r"kernel_size \(7, 7\) is larger than the padded input, \(8, 6\)"),
    (avg_pool2d, X, [2, (1, 0)], {}, ValueError, r"stride \(1, 0\) must be at least 1"),
    (avg_pool2d, X, [2, 2, -1], {}, ValueError, "padding -1 must be at least 0"),
    (avg_pool2d, X, [3, 1, 2], {}, ValueError, r"padding \(2, 2\) is more than half of kernel_size \(3, 3\)"),
    (avg_pool2d, X, [2], {"ceil_mode": "no"}, TypeError, "ceil_mode 'no'"),
    (avg_pool2d, X, [2], {"divisor_override": 0}, ValueError, "divisor_override 0"),
    (avg_pool2d, X, [2], {"divisor_override": 1.5}, TypeError, "divisor_override 1.5"),
    (adaptive_avg_pool2d, X, [(2, 0)], {}, ValueError, r"output_size \(2, 0\) must be at least 1"),
    (adaptive_avg_pool2d, X, [(2,)], {}, ValueError, "output_size .* has 1 entries"),
    (adaptive_avg_pool2d, X, [None], {}, TypeError, "output_size None"),
    (interpolate, X, [], {}, ValueError, "exactly one of size and scale_factor"),
    (interpolate, X, [2, 2], {}, ValueError, "exactly one of size and scale_factor"),
    (interpolate, X, [(0, 2)], {}, ValueError, r"size \(0, 2\) must be at least 1"),
    (interpolate, X, [2.5], {}, TypeError, "size 2.5"),
    (interpolate, X, [None, 0.1], {}, ValueError, "scale_factor .* below 1"),
    (interpolate, X, [None, 1e300], {}, ValueError, r"scale_factor .* 2\*\*31 or more"),
    (interpolate, X, [None, -1], {}, ValueError, "scale_factor -1 must be positive"),
    (interpolate, X, [None, np.nan], {}, ValueError, "scale_factor nan"),
    (interpolate, X, [None, (2, np.inf)], {}, ValueError, "scale_factor .* finite"),
    (interpolate, X, [None, "2"], {}, TypeError, "scale_factor '2'"),
    (interpolate, X, [2], {"recompute_scale_factor": True}, ValueError, "recompute_scale_factor"),
    (interpolate, X, [2], {"mode": "cubic"}, ValueError, "mode 'cubic' is not one of"),
    (interpolate, X, [2], {"align_corners": False}, ValueError, "align_corners False .* mode 'nearest'"),
    (interpolate, X, [2], {"mode": "area", "antialias": True}, ValueError, "antialias True .* mode 'area'"),
    (interpolate, X, [2], {"mode": "lanczos"}, ValueError, "antialias False"),
    (interpolate, X, [2], {"mode": "lanczos", "antialias": True, "align_corners": True}, ValueError, "align_corners"),
]


@pytest.mark.parametrize(("op", "x", "args", "kwargs", "error", "message"), BAD_CALLS, ids=[c[-1] for c in BAD_CALLS])
def test_a_bad_call_names_its_fault_and_writes_nothing(backend, op, x, args, kwargs, error, message):
    out = backend.put(np.full((2, 3, 2, 2), 7, np.float32))
    with pytest.raises(error, match=f"^{op.__name__}: .*{message}"):
        op(backend.put(x), *args, **kwargs, out=out)
    assert (backend.get(out) == 7).all()


def test_a_mismatched_out_is_refused_and_left_alone(backend):
    def sevens(shape, dtype=np.float32):
        return backend.put(np.full(shape, 7, dtype))

    for out, error, message in [
        (sevens((2, 3, 4, 4)), ValueError, r"out has shape \(2, 3, 4, 4\), but must have \(2, 3, 4, 3\)"),
        (sevens((2, 3, 4, 3), np.float64), TypeError, "out has dtype float64, but must have float32"),
        (backend.put(np.ndarray((2, 3, 4, 3), "f4", np.full(3, 7, "f4"), 0, (0, 0, 0, 4))), ValueError, "own elements"),
    ]:
        with pytest.raises(error, match=message):
            avg_pool2d(backend.put(X), 2, out=out)
        assert (backend.get(out) == 7).all()


def test_out_may_lie_between_the_inputs_elements_but_not_on_them(backend):
    both = backend.put(np.stack([X, X], axis=-1))
    x = both[..., 0]
    for out in (x, x[:, :, ::-1], both.reshape(-1)[5 : 5 + X.size].reshape(X.shape)):
        with pytest.raises(ValueError, match="out overlaps the input"):
            avg_pool2d(x, 3, 1, 1, out=out)
    np.testing.assert_array_equal(backend.get(both)[..., 0], X)
    np.testing.assert_allclose(backend.get(avg_pool2d(x, 3, 1, 1, out=both[..., 1])), avg_pool2d(X, 3, 1, 1), atol=4e-6)


def test_out_must_be_an_array_that_can_be_written():
    read_only = np.zeros((2, 3, 4, 3), np.float32)
    read_only.flags.writeable = False
    with pytest.raises(ValueError, match="out is read-only"):
        avg_pool2d(X, 2, out=read_only)
    with pytest.raises(ValueError, match="out is not an aligned array in native byte order"):
        avg_pool2d(X, 2, out=read_only.astype(">f4"))
    with pytest.raises(TypeError, match="out is a int"):
        avg_pool2d(X, 2, out=3)


def test_out_on_another_device(gpu):
    out = np.zeros((2, 3, 4, 3), np.float32)
    with pytest.raises(ValueError, match="out is on device cpu, but must be on cuda:0"):
        avg_pool2d(gpu.put(X), 2, out=out)
    with pytest.raises(ValueError, match="out is on device cuda:0, but must be on cpu"):
        avg_pool2d(X, 2, out=gpu.put(out))


@pytest.mark.parametrize(
    ("op", "args", "shape"),
    [(avg_pool2d, [2], (0, 3, 4, 3)), (global_avg_pool, [], (0, 3, 1, 1)), (interpolate, [5], (0, 3, 5, 5))],
)
def test_an_empty_batch_gives_an_empty_result(backend, op, args, shape):
    y, pullback = cupool.vjp(op, backend.put(X[:0]), *args)
    assert (y.shape, y.dtype, pullback(y).shape) == (shape, np.float32, (0, 3, 8, 6))
    assert op(backend.put(X[:0]), *args, out=y) is y


@pytest.mark.parametrize(
    "two", [[2, 2], (2,), np.int64(2), np.array(2), np.array([2, 2]), torch.Size([2, 2]), torch.tensor(2)], ids=repr
)
def test_sizes_in_any_form(two):
    np.testing.assert_array_equal(avg_pool2d(X, two, two), avg_pool2d(X, 2))
    np.testing.assert_array_equal(avg_pool2d(X, two, []), avg_pool2d(X, 2))


@pytest.mark.parametrize("factor", [[1.5, 1.5], np.float32(1.5), torch.tensor(1.5), np.array([1.5, 1.5])], ids=repr)
def test_scale_factors_in_any_form(factor):
    np.testing.assert_array_equal(interpolate(X, scale_factor=factor), interpolate(X, scale_factor=1.5))


def test_a_result_never_shares_the_inputs_memory():
    for y in (avg_pool2d(X, 1), adaptive_avg_pool2d(X, (None, None)), interpolate(X, (8, 6), mode="bicubic")):
        assert not np.shares_memory(y, X)
        np.testing.assert_array_equal(y, X)


@pytest.mark.parametrize(
    ("shape", "layout", "order"),
    [
        ((1, 3, 4, 5), layouts.channels_last, (0, 2, 3, 1)),
        ((2, 3, 1, 5), layouts.channels_last, (0, 2, 3, 1)),
        ((2, 3, 4, 1), layouts.channels_last, (0, 2, 3, 1)),
        ((2, 3, 1, 1), layouts.channels_last, (0, 1, 2, 3)),
        ((2, 3, 1, 5), layouts.contiguous, (0, 1, 2, 3)),
        ((2, 3, 4, 5), np.asfortranarray, (3, 2, 1, 0)),
        ((1, 3, 4, 5), lambda x: np.broadcast_to(layouts.channels_last(x), (2, 3, 4, 5)), (0, 2, 3, 1)),
    ],
)
def test_axes_of_one_element_or_no_stride_have_no_say_in_the_layout(shape, layout, order):
    assert layouts.is_dense_in(interpolate(layout(np.ones(shape, np.float32)), 7), order)
