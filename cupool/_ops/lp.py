"""Power-average pooling."""

from __future__ import annotations

import math
from typing import Any, SupportsFloat

from .._base.dtypes import FLOATS
from .._base.layout import Shape
from .._tables.pooling import window_sum_taps
from .._task import Family, Request, TableSpec
from .arguments import Sizes, flag, real
from .maximum import sliding_recipes
from .submit import checked_input, public_op, submit
from .windows import pooled_sizes, window_arguments, window_counts


@public_op
def lp_pool1d(
    input: Any,
    norm_type: SupportsFloat,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
    *,
    out: Any = None,
) -> Any:
    """Pool an (N, C, L) or (C, L) array by sums of powers, as `lp_pool2d` does."""
    return _lp("lp_pool1d", 1, input, norm_type, kernel_size, stride, ceil_mode, out)


@public_op
def lp_pool2d(
    input: Any,
    norm_type: SupportsFloat,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
    *,
    out: Any = None,
) -> Any:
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
    return _lp("lp_pool2d", 2, input, norm_type, kernel_size, stride, ceil_mode, out)


@public_op
def lp_pool3d(
    input: Any,
    norm_type: SupportsFloat,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    ceil_mode: bool = False,
    *,
    out: Any = None,
) -> Any:
    """Pool an (N, C, D, H, W) or (C, D, H, W) array by sums of powers, as `lp_pool2d` does."""
    return _lp("lp_pool3d", 3, input, norm_type, kernel_size, stride, ceil_mode, out)


def _lp(op: str, rank: int, input: Any, norm_type: Any, kernel_size: Any, stride: Any, ceil_mode: Any, out: Any) -> Any:
    x = checked_input(op, input, FLOATS)
    windows = window_arguments(op, rank, kernel_size, stride, 0, 1)
    ceil_mode = flag(op, "ceil_mode", ceil_mode)
    options = (real(op, "norm_type", norm_type, norm_type), *windows[:2], ceil_mode)
    return submit(Request(op, LP_POOL, window_counts(pooled_sizes(op, x, rank), *windows, ceil_mode), options), x, out)


def _recipes(
    op: str, in_sizes: Shape, out_sizes: Shape, p: float, kernel_size: Shape, stride: Shape, ceil_mode: bool
) -> list[TableSpec]:
    if p == 0 or math.isnan(p):
        raise ValueError(f"{op}: norm_type {p} must be a number other than 0")
    maxima = sliding_recipes(op, in_sizes, out_sizes, kernel_size, stride, 0, 1, ceil_mode)
    return maxima if math.isinf(p) else [recipe._replace(build=window_sum_taps) for recipe in maxima]


LP_POOL = Family("lp_pool", "lp", _recipes)
