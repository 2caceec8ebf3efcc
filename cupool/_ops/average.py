"""Average pooling: sliding, adaptive and global."""

from __future__ import annotations

from typing import Any, SupportsIndex

from .._base.dtypes import AVERAGED
from .._base.layout import Shape
from .._tables.pooling import adaptive_taps, window_taps
from .._task import AXIS_LIMIT, Family, Request, TableSpec
from .arguments import OptionalSizes, Sizes, flag, integer
from .submit import checked_input, public_op, submit
from .windows import adaptive_sizes, checked_windows, global_sizes, pooled_sizes, window_arguments, window_counts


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
    x = checked_input("global_avg_pool", x, AVERAGED, "input x")
    return submit(Request("global_avg_pool", ADAPTIVE_AVG_POOL, global_sizes("global_avg_pool", x), ()), x, out)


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
    windows = window_arguments(op, rank, kernel_size, stride, padding, 1)
    ceil_mode = flag(op, "ceil_mode", ceil_mode)
    if divisor_override is not None:
        divisor_override = integer(op, "divisor_override", divisor_override, -AXIS_LIMIT, divisor_override)
    options = (*windows[:3], ceil_mode, flag(op, "count_include_pad", count_include_pad), divisor_override)
    return submit(Request(op, AVG_POOL, window_counts(pooled_sizes(op, x, rank), *windows, ceil_mode), options), x, out)


def _sliding_recipes(
    op: str,
    in_sizes: Shape,
    out_sizes: Shape,
    kernel_size: Shape,
    stride: Shape,
    padding: Shape,
    ceil_mode: bool,
    count_padding: bool,
    divisor: int | None,
) -> list[TableSpec]:
    if divisor == 0:
        raise ValueError(f"{op}: divisor_override 0 must not be zero")
    windows = checked_windows(op, in_sizes, out_sizes, kernel_size, stride, padding, (1,) * len(in_sizes), ceil_mode)
    divisors = [divisor and 1] * (len(windows) - 1) + [divisor]
    return [
        TableSpec(window_taps, in_size, out_size, (window, count_padding, axis_divisor))
        for in_size, out_size, window, axis_divisor in zip(in_sizes, out_sizes, windows, divisors, strict=True)
    ]


def _adaptive(op: str, rank: int, input: Any, output_size: Any, out: Any) -> Any:
    x = checked_input(op, input, AVERAGED)
    return submit(
        Request(op, ADAPTIVE_AVG_POOL, adaptive_sizes(op, pooled_sizes(op, x, rank), output_size), ()), x, out
    )


def _adaptive_recipes(op: str, in_sizes: Shape, out_sizes: Shape) -> list[TableSpec | None]:
    return [TableSpec(adaptive_taps, n, m) if m != n else None for n, m in zip(in_sizes, out_sizes, strict=True)]


AVG_POOL = Family("avg_pool", "linear", _sliding_recipes)
ADAPTIVE_AVG_POOL = Family("adaptive_avg_pool", "linear", _adaptive_recipes)
