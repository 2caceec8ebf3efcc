"""Average pooling: sliding, adaptive and global."""

from __future__ import annotations

from typing import Any, SupportsIndex

from .._arrays import Signature
from .._base.limits import AXIS_LIMIT
from .._specs.arguments import OptionalSizes, Sizes, flag, integer
from .._specs.pools import AdaptiveAvgPool, AvgPool
from .._specs.spec import Request
from .._specs.windows import adaptive_sizes, global_sizes, pooled_sizes, window_arguments, window_counts
from .dispatch import public_op


@public_op
def avg_pool1d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    out: Any = None,
) -> Request:
    """Average sliding windows of an (N, C, L) or (C, L) array. The arguments are those of `avg_pool2d`."""
    return _sliding("avg_pool1d", 1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None)


@public_op
def avg_pool2d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: SupportsIndex | None = None,
    *,
    out: Any = None,
) -> Request:
    """Average sliding windows of an (N, C, H, W) or (C, H, W) array.

    Parameters
    ----------
    input : array
        A CuPy, NumPy, torch or other DLPack array of floats, uint8, uint16 or int16, with any strides.
    kernel_size : int or sequence of int
        The window's size.
    stride : int or sequence of int, optional
        The step between windows; by default `kernel_size`.
    padding : int or sequence of int
        Zeros on both sides of each axis, at most half of `kernel_size`.
    ceil_mode : bool
        Keep a last window that hangs over the end, provided that it starts inside the input.
    count_include_pad : bool
        Count the padding in a window's divisor.
    divisor_override : int, optional
        Divide every window's sum by this instead.
    out : array, optional
        Where to write the result.

    Returns
    -------
    array
        Of the input's kind, device, dtype and memory order. Integers are rounded to the nearest and clipped.
    """
    return _sliding(
        "avg_pool2d", 2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


@public_op
def avg_pool3d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: SupportsIndex | None = None,
    *,
    out: Any = None,
) -> Request:
    """Average sliding windows of an (N, C, D, H, W) or (C, D, H, W) array. The arguments are those of `avg_pool2d`."""
    return _sliding(
        "avg_pool3d", 3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override
    )


@public_op
def adaptive_avg_pool1d(input: Any, output_size: OptionalSizes, *, out: Any = None) -> Request:
    """Average an (N, C, L) or (C, L) array to a given length, as `adaptive_avg_pool2d` does."""
    return _adaptive("adaptive_avg_pool1d", 1, input, output_size)


@public_op
def adaptive_avg_pool2d(input: Any, output_size: OptionalSizes, *, out: Any = None) -> Request:
    """Average an (N, C, H, W) or (C, H, W) array to a given size.

    Along an axis of n inputs and m outputs, output i is the mean of the inputs from ``floor(i * n / m)`` up to, but
    without, ``ceil((i + 1) * n / m)``.

    Parameters
    ----------
    input : array
        As for `avg_pool2d`.
    output_size : int or sequence of int or None
        The spatial size of the result. An entry of None keeps that axis.
    out : array, optional
        Where to write the result.
    """
    return _adaptive("adaptive_avg_pool2d", 2, input, output_size)


@public_op
def adaptive_avg_pool3d(input: Any, output_size: OptionalSizes, *, out: Any = None) -> Request:
    """Average an (N, C, D, H, W) or (C, D, H, W) array to a given size, as `adaptive_avg_pool2d` does."""
    return _adaptive("adaptive_avg_pool3d", 3, input, output_size)


@public_op
def global_avg_pool(x: Any, *, out: Any = None) -> Request:
    """Average an (N, C, ...) array of any rank over all its spatial axes, to (N, C, 1, ...)."""
    return Request("global_avg_pool", AdaptiveAvgPool(), global_sizes("global_avg_pool", x))


def _sliding(
    op: str,
    rank: int,
    x: Signature,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: Any,
    count_include_pad: Any,
    divisor: Any,
) -> Request:
    kernel_size, stride, padding, dilation = window_arguments(op, rank, kernel_size, stride, padding, 1)
    ceil_mode, count_include_pad = flag(op, "ceil_mode", ceil_mode), flag(op, "count_include_pad", count_include_pad)
    if divisor is not None:
        divisor = integer(op, "divisor_override", divisor, -AXIS_LIMIT, divisor)
    out_sizes = window_counts(pooled_sizes(op, x, rank), kernel_size, stride, padding, dilation, ceil_mode)
    return Request(op, AvgPool(kernel_size, stride, padding, ceil_mode, count_include_pad, divisor), out_sizes)


def _adaptive(op: str, rank: int, x: Signature, output_size: Any) -> Request:
    return Request(op, AdaptiveAvgPool(), adaptive_sizes(op, pooled_sizes(op, x, rank), output_size))
