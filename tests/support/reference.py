"""The float64 reference and the tolerances. Nothing here shares code with cupool.

An op is one matrix for each spatial axis. Each is read off torch in float64, by giving it the identity matrix, except
where torch is no oracle: nearest follows its formula, and an unchanged axis is copied.
"""

import inspect
import math

import ml_dtypes
import numpy as np
import scipy.sparse
import torch
import torch.nn.functional as F

import cupool

BFLOAT16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype("float16"), BFLOAT16, np.dtype("float32"), np.dtype("float64")]
AVERAGED = [*FLOATS, np.dtype("uint8"), np.dtype("uint16"), np.dtype("int16")]
NUMBERS = [*AVERAGED, *map(np.dtype, ["int8", "int32", "uint32", "int64", "uint64"])]
COPIED = [*NUMBERS, np.dtype("bool")]


def random_values(random, shape, dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if dtype.kind in "iu":
        return random.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    # Off centre, so that sums grow and their rounding shows.
    return (random.random(shape, np.float64 if dtype == np.float64 else np.float32) * 3 - 1).astype(dtype, copy=False)


class Reference:
    def __init__(self, op, shape, /, *args, **kwargs):
        bound = inspect.signature(op).bind(None, *args, **kwargs)
        bound.apply_defaults()
        options = bound.arguments
        if op is cupool.global_avg_pool:
            matrices = [np.full((1, size), 1 / size) for size in shape[2:]]
        elif op is cupool.interpolate:
            matrices = [_resize_matrix(size, axis, options) for axis, size in enumerate(shape[2:])]
        else:
            build = _adaptive_matrix if "adaptive" in op.__name__ else _window_matrix
            matrices = [build(size, axis, options) for axis, size in enumerate(shape[-int(op.__name__[-2]) :])]
        self.matrices = [scipy.sparse.csr_array(matrix) for matrix in matrices]
        self.output_shape = (*shape[: -len(matrices)], *(matrix.shape[0] for matrix in matrices))
        self.is_exact = "nearest" in options.get("mode", "")

    def forward(self, x):
        return _apply(self.matrices, x)

    def backward(self, grad_y):
        return _apply([matrix.T for matrix in self.matrices], grad_y)

    def assert_forward(self, x, y):
        if self.is_exact:
            expected = x[(..., *np.ix_(*(matrix.indices for matrix in self.matrices)))]
            assert (y.shape, y.dtype) == (expected.shape, expected.dtype)
            assert y.tobytes() == expected.tobytes()
        else:
            assert_within_tolerance(y, self.forward(x), _magnitude(self.matrices, x), x.dtype)

    def assert_backward(self, grad_y, grad_x):
        magnitude = _magnitude([matrix.T for matrix in self.matrices], grad_y)
        assert_within_tolerance(grad_x, self.backward(grad_y), magnitude, grad_y.dtype)


def assert_within_tolerance(actual, expected, magnitude, dtype):
    """`magnitude` is the input's largest finite one times each output's sum of absolute weights."""
    assert (actual.shape, actual.dtype) == (expected.shape, dtype)
    allowed = (1e-10 if dtype == np.float64 else 2e-6) * magnitude
    if dtype.kind in "iu":
        expected = expected.clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
        allowed = 0.5 + np.maximum(0.1, allowed)
    elif dtype.itemsize == 2:
        limits = ml_dtypes.finfo(dtype)
        exponent = np.frexp(np.maximum(np.abs(expected), float(limits.tiny)))[1] - 1
        allowed = allowed + np.ldexp(float(limits.eps), exponent)
    actual = actual.astype(np.float64)
    with np.errstate(invalid="ignore"):
        right = (np.abs(actual - expected) <= allowed) | (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    if not right.all():
        at = np.unravel_index(right.argmin(), right.shape)
        raise AssertionError(f"{(~right).sum()} of {right.size} are wrong; at {at}: {actual[at]}, not {expected[at]}")


def _apply(matrices, values):
    """Sparse products: a weight of zero is absent, so it does not meet an inf or a NaN."""
    values = values.astype(np.float64)
    for axis, matrix in enumerate(matrices, start=-len(matrices)):
        moved = np.moveaxis(values, axis, 0)
        values = np.moveaxis((matrix @ moved.reshape(len(moved), -1)).reshape(-1, *moved.shape[1:]), 0, axis)
    return values


def _magnitude(matrices, values):
    values = np.abs(values.astype(np.float64))
    weights = math.prod(np.ix_(*(abs(matrix).sum(axis=1) for matrix in matrices)))
    return values.max(initial=0, where=np.isfinite(values)) * weights


def _entry(value, axis):
    return value[axis] if isinstance(value, tuple | list) else value


def _matrix_of(function, size):
    """`function` works on the rows of (N, 1, H, 2): torch's antialiasing is wrong for a width of 1."""
    identity = torch.eye(size, dtype=torch.float64)[:, None, :, None].repeat(1, 1, 1, 2)
    return function(identity)[:, 0, :, 0].T.numpy()


def _window_matrix(size, axis, options):
    window, padding = _entry(options["kernel_size"], axis), _entry(options["padding"], axis)
    stride = _entry(options["stride"], axis) or window
    divisor = options.get("divisor_override")
    flags = options["ceil_mode"], options["count_include_pad"], divisor and (1 if axis else divisor)
    return _matrix_of(lambda x: F.avg_pool2d(x, (window, 1), (stride, 1), (padding, 0), *flags), size)


def _adaptive_matrix(size, axis, options):
    return _matrix_of(lambda x: F.adaptive_avg_pool2d(x, (_entry(options["output_size"], axis), 2)), size)


def _resize_matrix(size, axis, options):
    factor, mode = _entry(options["scale_factor"], axis), options["mode"]
    out_size = _entry(options["size"], axis) or math.floor(size * factor)
    if options["recompute_scale_factor"]:
        factor = None
    if out_size == size:
        return np.eye(size)
    if "nearest" in mode:
        scale = np.float32(size / out_size if factor is None else 1 / factor)
        offset = 0.5 if mode == "nearest-exact" else 0
        return np.eye(size)[[min(int(np.float32(i + offset) * scale), size - 1) for i in range(out_size)]]
    target = {"size": (out_size, 2)} if factor is None else {"scale_factor": (factor, 1.0)}
    flags = {"align_corners": options["align_corners"], "antialias": options["antialias"]}
    matrix = _matrix_of(
        lambda x: F.interpolate(x, **target, mode="bilinear" if "linear" in mode else mode, **flags), size
    )
    return np.where(np.abs(matrix) < 1e-13, 0, matrix)  # rounding errors of weights that are exactly zero
