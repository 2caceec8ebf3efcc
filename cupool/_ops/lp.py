"""Power-average pooling."""

from __future__ import annotations

from typing import Any, SupportsFloat

from .._arrays import Signature
from .._specs.arguments import Sizes, flag, real
from .._specs.pools import LpPool
from .._specs.spec import Request
from .._specs.windows import pooled_sizes, window_arguments, window_counts
from .dispatch import public_op


@public_op
def lp_pool1d(
    input: Any,
    norm_type: SupportsFloat,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
    *,
    out: Any = None,
) -> Request:
    """Pool an (N, C, L) or (C, L) array by sums of powers, as `lp_pool2d` does."""
    return _lp("lp_pool1d", 1, input, norm_type, kernel_size, stride, ceil_mode)


@public_op
def lp_pool2d(
    input: Any,
    norm_type: SupportsFloat,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
    *,
    out: Any = None,
) -> Request:
    """``sum(x ** p) ** (1 / p)`` over sliding windows of an (N, C, H, W) or (C, H, W) array.

    No absolute value is taken. The sum of a window that hangs over the end is scaled up to the full count. Where a
    sum is 0, so is its gradient.

    Parameters
    ----------
    input : array
        A CuPy, NumPy, torch or other DLPack array of floats, with any strides.
    norm_type : float
        p, which is not 0. With inf the result is each window's largest magnitude, and with -inf its smallest.
    kernel_size, stride, ceil_mode, out
        As for `avg_pool2d`.
    """
    return _lp("lp_pool2d", 2, input, norm_type, kernel_size, stride, ceil_mode)


@public_op
def lp_pool3d(
    input: Any,
    norm_type: SupportsFloat,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
    *,
    out: Any = None,
) -> Request:
    """Pool an (N, C, D, H, W) or (C, D, H, W) array by sums of powers, as `lp_pool2d` does."""
    return _lp("lp_pool3d", 3, input, norm_type, kernel_size, stride, ceil_mode)


def _lp(op: str, rank: int, x: Signature, norm_type: Any, kernel_size: Any, stride: Any, ceil_mode: Any) -> Request:
    kernel_size, stride, padding, dilation = window_arguments(op, rank, kernel_size, stride, 0, 1)
    spec = LpPool(real(op, "norm_type", norm_type, norm_type), kernel_size, stride, flag(op, "ceil_mode", ceil_mode))
    out_sizes = window_counts(pooled_sizes(op, x, rank), kernel_size, stride, padding, dilation, spec.ceil_mode)
    return Request(op, spec, out_sizes)
