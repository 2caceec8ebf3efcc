"""Max pooling: sliding, adaptive and global."""

from __future__ import annotations

from typing import Any

from .._arrays import Signature
from .._specs.arguments import OptionalSizes, Sizes, flag
from .._specs.pools import AdaptiveMaxPool, MaxPool
from .._specs.spec import Request, Role
from .._specs.windows import adaptive_sizes, global_sizes, pooled_sizes, window_arguments, window_counts
from .dispatch import public_op
from .types import typed_as_max


@typed_as_max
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
) -> Request:
    """The maxima of sliding windows of an (N, C, L) or (C, L) array, as `max_pool2d` takes them."""
    return _sliding("max_pool1d", 1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@typed_as_max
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
) -> Request:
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
    return _sliding("max_pool2d", 2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@typed_as_max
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
) -> Request:
    """The maxima of sliding windows of an (N, C, D, H, W) or (C, D, H, W) array, as `max_pool2d` takes them."""
    return _sliding("max_pool3d", 3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


@typed_as_max
@public_op
def adaptive_max_pool1d(
    input: Any, output_size: OptionalSizes, return_indices: bool = False, *, out: Any = None
) -> Request:
    """Maxima of an (N, C, L) or (C, L) array at a given size, as `adaptive_max_pool2d` takes them."""
    return _adaptive("adaptive_max_pool1d", 1, input, output_size, return_indices)


@typed_as_max
@public_op
def adaptive_max_pool2d(
    input: Any, output_size: OptionalSizes, return_indices: bool = False, *, out: Any = None
) -> Request:
    """Maxima of an (N, C, H, W) or (C, H, W) array at a given size.

    The windows and `output_size` are those of `adaptive_avg_pool2d`, and everything else is as in `max_pool2d`.
    """
    return _adaptive("adaptive_max_pool2d", 2, input, output_size, return_indices)


@typed_as_max
@public_op
def adaptive_max_pool3d(
    input: Any, output_size: OptionalSizes, return_indices: bool = False, *, out: Any = None
) -> Request:
    """Maxima of an (N, C, D, H, W) or (C, D, H, W) array at a given size, as `adaptive_max_pool2d` takes them."""
    return _adaptive("adaptive_max_pool3d", 3, input, output_size, return_indices)


@public_op
def global_max_pool(x: Any, *, out: Any = None) -> Request:
    """The maximum of an (N, C, ...) array of any rank over all its spatial axes, as (N, C, 1, ...)."""
    return Request("global_max_pool", AdaptiveMaxPool(), global_sizes("global_max_pool", x))


def _role(op: str, return_indices: Any) -> Role:
    return Role.WITH_INDICES if flag(op, "return_indices", return_indices) else Role.FORWARD


def _sliding(
    op: str,
    rank: int,
    x: Signature,
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    return_indices: Any,
) -> Request:
    windows = window_arguments(op, rank, kernel_size, stride, padding, dilation)
    ceil_mode = flag(op, "ceil_mode", ceil_mode)
    out_sizes = window_counts(pooled_sizes(op, x, rank), *windows, ceil_mode)
    if x.shape[-rank - 1] == 0:
        raise ValueError(f"{op}: input of shape {x.shape} has no channels; only the batch may be empty")
    return Request(op, MaxPool(*windows, ceil_mode), out_sizes, _role(op, return_indices))


def _adaptive(op: str, rank: int, x: Signature, output_size: Any, return_indices: Any) -> Request:
    out_sizes = adaptive_sizes(op, pooled_sizes(op, x, rank), output_size)
    return Request(op, AdaptiveMaxPool(), out_sizes, _role(op, return_indices))
