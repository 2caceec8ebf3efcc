"""Average pooling: sliding, adaptive and global."""

from __future__ import annotations

from typing import Any, SupportsIndex

from .._dtypes import AVERAGED
from .._tables.pooling import adaptive_taps, window_taps
from .._task import Recipe
from .arguments import AXIS_LIMIT, OptionalSizes, Sizes, flag, integer
from .submit import checked_input, public_op, spatial_shape, submit
from .windows import adaptive_sizes, pooled_shape, sliding_windows, window_counts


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
) -> Any:
    """Average sliding windows of an (N, C, L) or (C, L) array. The arguments are those of `avg_pool2d`."""
    return _sliding("avg_pool1d", 1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, None, out)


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
) -> Any:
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
        "avg_pool2d", 2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override, out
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
) -> Any:
    """Average sliding windows of an (N, C, D, H, W) or (C, D, H, W) array. The arguments are those of `avg_pool2d`."""
    return _sliding(
        "avg_pool3d", 3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override, out
    )


@public_op
def adaptive_avg_pool1d(input: Any, output_size: OptionalSizes, *, out: Any = None) -> Any:
    """Average an (N, C, L) or (C, L) array to a given length, as `adaptive_avg_pool2d` does."""
    return _adaptive("adaptive_avg_pool1d", 1, input, output_size, out)


@public_op
def adaptive_avg_pool2d(input: Any, output_size: OptionalSizes, *, out: Any = None) -> Any:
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
    return _adaptive("adaptive_avg_pool2d", 2, input, output_size, out)


@public_op
def adaptive_avg_pool3d(input: Any, output_size: OptionalSizes, *, out: Any = None) -> Any:
    """Average an (N, C, D, H, W) or (C, D, H, W) array to a given size, as `adaptive_avg_pool2d` does."""
    return _adaptive("adaptive_avg_pool3d", 3, input, output_size, out)


@public_op
def global_avg_pool(x: Any, *, out: Any = None) -> Any:
    """Average an (N, C, ...) array of any rank over all its spatial axes, to (N, C, 1, ...)."""
    op = "global_avg_pool"
    x = checked_input(op, x, AVERAGED, "input x")
    if len(x.shape) < 3:
        raise ValueError(f"{op}: input x of shape {x.shape} must have 3 or more dimensions, (N, C, ...)")
    sizes = spatial_shape(op, x, len(x.shape) - 2, "input x")
    return submit(op, x, [Recipe(adaptive_taps, size, 1) for size in sizes], out)


def _sliding(
    op: str,
    rank: int,
    input: Any,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: Any,
    count_include_pad: Any,
    divisor_override: Any,
    out: Any,
) -> Any:
    x = checked_input(op, input, AVERAGED)
    in_sizes = pooled_shape(op, x, rank)
    windows = sliding_windows(op, rank, kernel_size, stride, padding)
    out_sizes = window_counts(op, in_sizes, windows, flag(op, "ceil_mode", ceil_mode))
    count_padding = flag(op, "count_include_pad", count_include_pad)

    divisors: list[int | None] = [None] * rank
    if divisor_override is not None:
        divisor = integer(op, "divisor_override", divisor_override, -AXIS_LIMIT, divisor_override)
        if divisor == 0:
            raise ValueError(f"{op}: divisor_override 0 must not be zero")
        divisors = [*[1] * (rank - 1), divisor]

    recipes = [
        Recipe(window_taps, in_size, out_size, (window, count_padding, axis_divisor))
        for in_size, out_size, window, axis_divisor in zip(in_sizes, out_sizes, windows, divisors, strict=True)
    ]
    return submit(op, x, recipes, out)


def _adaptive(op: str, rank: int, input: Any, output_size: Any, out: Any) -> Any:
    x = checked_input(op, input, AVERAGED)
    in_sizes = pooled_shape(op, x, rank)
    sizes = zip(in_sizes, adaptive_sizes(op, in_sizes, output_size), strict=True)
    return submit(op, x, [Recipe(adaptive_taps, n, m) if m != n else None for n, m in sizes], out)
