"""Lp pooling and its derivatives, one window at a time in decimal numbers, whose powers cannot leave their range."""

import math
from decimal import Decimal
from itertools import permutations, product

import numpy as np

from seeding import seeded


def _decimals(array):
    return np.frompyfunc(Decimal, 1, 1)(np.asarray(array).astype(np.float64))


def _windows(shape, size, stride, rank):
    """With `ceil_mode`: each output's index, the slices of its inputs, and the weight of its sum."""
    lead = len(shape) - rank
    counts = [min(-(-(n - size) // stride), (n - 1) // stride) + 1 for n in shape[lead:]]
    for at in product(*map(range, (*shape[:lead], *counts))):
        sides = [slice(i * stride, min(i * stride + size, n)) for i, n in zip(at[lead:], shape[lead:], strict=True)]
        yield at, (*at[:lead], *sides), Decimal(size**rank) / math.prod(side.stop - side.start for side in sides)


def lp_reference(x, p, size, stride, grad_y, direction):
    """For an array with a batch and a channel axis, in float64.

    Returns the result, the gradient of ``sum(grad_y * y)``, and the derivatives of both along `direction`.
    """
    x, p, grad_y, direction = _decimals(x), Decimal(p), _decimals(grad_y), _decimals(direction)
    y, tangent, grad_x, curvature = (np.full(each.shape, Decimal(0)) for each in (grad_y, grad_y, x, x))
    for at, window, weight in _windows(x.shape, size, stride, x.ndim - 2):
        taps = +x[window]  # Rounding them to the context's 28 digits makes the powers fast.
        if not taps.any() or (p < 0 and not taps.all()):
            continue
        y[at] = (weight * (taps**p).sum()) ** (1 / p)
        slopes = weight * (taps / y[at]) ** (p - 1)
        tangent[at] = (slopes * direction[window]).sum()
        grad_x[window] += grad_y[at] * slopes
        own = weight * direction[window] * (1 if p == 2 else (taps / y[at]) ** (p - 2))
        curvature[window] += grad_y[at] * (p - 1) / y[at] * (own - slopes * tangent[at])
    return [each.astype(np.float64) for each in (y, grad_x, tangent, curvature)]


def lp_extremes(random, p, dtype, sizes=(8,)):
    """An input with a channel for each magnitude, from about the least normal number to about the greatest.

    Their powers are 0, subnormal, barely normal, ordinary and infinite. Returns it and those magnitudes.
    """
    bits, margin = (14, 4) if dtype == "float16" else (1022 if dtype == "float64" else 126, 26)
    edge = (1022 if dtype == "float64" else 126) / -p
    exponents = np.clip(
        [-bits, edge * 1.3, edge - 20 / p, edge - 8 / p, edge, 0, -edge, bits], margin - bits, bits - margin
    )
    scales = 2.0 ** exponents.round().reshape(1, -1, *(1,) * len(sizes))
    x = random.uniform(1, 2, (1, len(exponents), *sizes))
    if p % 2 == 0:
        x *= random.choice([-1, 1], x.shape)
    if p >= 2:  # as after a ReLU, with one window of nothing else
        x[..., :3] = x[..., -2] = 0
    return (x * scales).astype(dtype), scales


def lp_wide_windows(random, dtype):
    """An input of one window of 3 for each channel, whose extremes have a ratio beyond the range of `dtype`."""
    bits = 900 if dtype == "float64" else 110
    exponents = [each for middle in (-bits // 2, 0, bits - 5) for each in permutations((-bits, middle, bits))]
    return (random.uniform(1, 2, (1, len(exponents), 3)) * 2.0 ** np.array(exponents)).astype(dtype)


def assert_close_where_in_range(result, right, dtype):
    limits, result = np.finfo(dtype), np.asarray(result, np.float64)
    is_in_range = np.abs(right) <= limits.max
    tolerance = 1e-10 if dtype == "float64" else 1e-5
    np.testing.assert_allclose(result[is_in_range], right[is_in_range], tolerance, limits.tiny, equal_nan=False)
    np.testing.assert_array_equal(result[~is_in_range], np.copysign(np.inf, right[~is_in_range]))


def assert_lp_derivatives_of_wide_windows(derivatives, p, dtype):
    """`derivatives` is as for `assert_lp_derivatives`. Each element is checked against its own size."""
    random = seeded("wide windows", p)
    x = lp_wide_windows(random, dtype)
    ranks = (x * np.sign(p)).argsort().argsort()
    for rank, size in product((0, 1), (1, x)):  # Along the largest term's input, the curvature's terms would cancel.
        direction = np.where(ranks == rank, size, 0).astype(dtype)
        grad_y = np.sqrt(random.permuted(x, axis=2)[..., :1])
        *_, right_tangent, right_curvature = lp_reference(x, p, 3, 2, grad_y, direction)
        tangent, curvature, third = derivatives(x, grad_y, direction)
        for result, right in (tangent, right_tangent), (curvature, right_curvature), (-third, right_curvature):
            assert_close_where_in_range(result, right, dtype)


def assert_lp_derivatives(derivatives, p, dtype):
    """`derivatives(x, grad_y, direction)` is for windows of 3 with a stride of 2 and `ceil_mode`.

    It returns the derivatives along `direction` of the result and of the gradient, and that of the latter along `x`.
    """
    random = seeded("lp derivatives", p)
    x, scales = lp_extremes(random, p, dtype)
    grad_y, direction = (random.uniform(1, 2, (*x.shape[:2], size)).astype(dtype) for size in (4, 8))
    *_, right_tangent, right_curvature = lp_reference(x, p, 3, 2, grad_y, direction)
    tangent, curvature, third = (np.asarray(each, np.float64) for each in derivatives(x, grad_y, direction))
    # The Hessian goes with 1 / x, so its derivative along x itself is its negative.
    pairs = (tangent, right_tangent), (curvature * scales, right_curvature * scales)
    for result, right in (*pairs, (-third * scales, right_curvature * scales)):
        allowed = np.abs(right).max() * (1e-10 if dtype == "float64" else 1e-5)
        np.testing.assert_allclose(result, right, 0, allowed, equal_nan=False)
