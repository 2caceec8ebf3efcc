"""Max pooling: sliding, adaptive and global."""

from __future__ import annotations

import math
from typing import Any

from .._base.dtypes import COMPARED, FLAT_INDEX
from .._base.layout import Shape
from .._tables.pooling import adaptive_windows, longest_adaptive_window, sliding_windows
from .._task import Family, Request, TableSpec
from .arguments import OptionalSizes, Sizes, flag
from .submit import checked_input, public_op, submit
from .windows import adaptive_sizes, checked_windows, global_sizes, pooled_sizes, window_arguments, window_counts


@public_op
def max_pool1d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    out: Any = None,
) -> Any:
    """The maxima of sliding windows of an (N, C, L) or (C, L) array, as `max_pool2d` takes them."""
    return _sliding("max_pool1d", 1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices, out)


@public_op
def max_pool2d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    out: Any = None,
) -> Any:
    """The maxima of sliding windows of an (N, C, H, W) or (C, H, W) array.

    The first of equal maxima wins. A NaN beats every number, and the last NaN gives the index. A window that holds
    only padding gives the dtype's lowest value, the index -1 and no gradient.

    Parameters
    ----------
    input : array
        A CuPy, NumPy, torch or other DLPack array of floats or of any integer type, with any strides.
    kernel_size, stride, ceil_mode
        As for `avg_pool2d`.
    padding : int or sequence of int
        Elements that never win, on both sides of each axis; at most half of `kernel_size`.
    dilation : int or sequence of int
        The step between a window's elements.
    return_indices : bool
        Also give where each maximum is: its int64 row-major index within the spatial axes.
    out : array or pair of arrays, optional
        Where to write the result.

    Returns
    -------
    array or (array, array)
        Of the input's kind, device and memory order.
    """
    return _sliding("max_pool2d", 2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices, out)


@public_op
def max_pool3d(
    input: Any,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Sizes = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    out: Any = None,
) -> Any:
    """The maxima of sliding windows of an (N, C, D, H, W) or (C, D, H, W) array, as `max_pool2d` takes them."""
    return _sliding("max_pool3d", 3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices, out)


@public_op
def adaptive_max_pool1d(
    input: Any, output_size: OptionalSizes, return_indices: bool = False, *, out: Any = None
) -> Any:
    """Maxima of an (N, C, L) or (C, L) array at a given size, as `adaptive_max_pool2d` takes them."""
    return _adaptive("adaptive_max_pool1d", 1, input, output_size, return_indices, out)


@public_op
def adaptive_max_pool2d(
    input: Any, output_size: OptionalSizes, return_indices: bool = False, *, out: Any = None
) -> Any:
    """Maxima of an (N, C, H, W) or (C, H, W) array at a given size.

    The windows and `output_size` are those of `adaptive_avg_pool2d`, and everything else is as in `max_pool2d`.
    """
    return _adaptive("adaptive_max_pool2d", 2, input, output_size, return_indices, out)


@public_op
def adaptive_max_pool3d(
    input: Any, output_size: OptionalSizes, return_indices: bool = False, *, out: Any = None
) -> Any:
    """Maxima of an (N, C, D, H, W) or (C, D, H, W) array at a given size, as `adaptive_max_pool2d` takes them."""
    return _adaptive("adaptive_max_pool3d", 3, input, output_size, return_indices, out)


@public_op
def global_max_pool(x: Any, *, out: Any = None) -> Any:
    """The maximum of an (N, C, ...) array of any rank over all its spatial axes, as (N, C, 1, ...)."""
    x = checked_input("global_max_pool", x, COMPARED, "input x")
    return submit(Request("global_max_pool", ADAPTIVE_MAX_POOL, global_sizes("global_max_pool", x), ()), x, out)


def _index_dtype(op: str, return_indices: Any) -> str | None:
    return FLAT_INDEX if flag(op, "return_indices", return_indices) else None


def _sliding(
    op: str,
    rank: int,
    input: Any,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    return_indices: Any,
    out: Any,
) -> Any:
    x = checked_input(op, input, COMPARED)
    options = (*window_arguments(op, rank, kernel_size, stride, padding, dilation), flag(op, "ceil_mode", ceil_mode))
    out_sizes = window_counts(pooled_sizes(op, x, rank), *options)
    if x.shape[-rank - 1] == 0:
        raise ValueError(f"{op}: input of shape {x.shape} has no channels; only the batch may be empty")
    return submit(Request(op, MAX_POOL, out_sizes, options, _index_dtype(op, return_indices)), x, out)


def sliding_recipes(op: str, in_sizes: Shape, out_sizes: Shape, *options: Any) -> list[TableSpec]:
    axes = zip(in_sizes, out_sizes, checked_windows(op, in_sizes, out_sizes, *options), strict=True)
    return [TableSpec(sliding_windows, in_size, out_size, (window,)) for in_size, out_size, window in axes]


def _sliding_taps(in_sizes: Shape, out_sizes: Shape, kernel_size: Shape, *_: Any) -> int:
    return math.prod(kernel_size)


def _adaptive(op: str, rank: int, input: Any, output_size: Any, return_indices: Any, out: Any) -> Any:
    x = checked_input(op, input, COMPARED)
    out_sizes = adaptive_sizes(op, pooled_sizes(op, x, rank), output_size)
    return submit(Request(op, ADAPTIVE_MAX_POOL, out_sizes, (), _index_dtype(op, return_indices)), x, out)


def _adaptive_recipes(op: str, in_sizes: Shape, out_sizes: Shape) -> list[TableSpec]:
    return [
        TableSpec(adaptive_windows, in_size, out_size) for in_size, out_size in zip(in_sizes, out_sizes, strict=True)
    ]


def _adaptive_taps(in_sizes: Shape, out_sizes: Shape) -> int:
    if any(type(size) is not int for size in (*in_sizes, *out_sizes)):
        return 2**64  # symbolic sizes: the windows may be of any length
    return math.prod(map(longest_adaptive_window, in_sizes, out_sizes))


MAX_POOL = Family("max_pool", "max", sliding_recipes, _sliding_taps)
ADAPTIVE_MAX_POOL = Family("adaptive_max_pool", "max", _adaptive_recipes, _adaptive_taps)
