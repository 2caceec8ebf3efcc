"""Average and max pooling along any axes of any array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._base.layout import Shape
from .._specs.arguments import (
    Sizes,
    flag,
    is_sequence,
)
from .._specs.axes import integer_for_each, named_axes, one_for_each, trailing_sizes
from .._specs.axes_pools import AxesAvgPool, AxesMaxPool
from .._specs.spec import Request
from .._tables.pooling import Window, same_padding
from .dispatch import public_op

Padding = Sizes | Sequence[Sizes] | str


@public_op
def avg_pool(
    x: Any,
    window: Sizes,
    *,
    axes: Sizes | None = None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    count_include_pad: bool = False,
    out: Any = None,
) -> Request:
    """Average sliding windows along any axes of an array.

    Parameters
    ----------
    x : array
        A CuPy, NumPy, torch, Dask or other DLPack array of floats, uint8, uint16 or int16, with any strides.
    window : int or sequence of int
        The elements of a window along each of `axes`.
    axes : int or sequence of int, optional
        May be left out only if `window` has an entry for every axis.
    stride : int or sequence of int, optional
        The step between windows; by default `window`.
    padding : int, sequence or "same"
        For all axes, or an int or a (before, after) for each. ``"same"`` pads an axis of n so that it has
        ``ceil(n / stride)`` windows, with the odd element after. A window of padding alone gives 0.
    dilation : int or sequence of int
        The step between a window's elements.
    count_include_pad : bool
        Count the padding, as zeros, in a window's mean.
    out : array, optional
        Where to write the result.

    Returns
    -------
    array
        Of the kind, device, dtype and memory order of `x`. Integers are rounded to the nearest.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> cupool.avg_pool(np.arange(5.0), 2, padding="same")
    array([0.5, 2.5, 4. ])
    """
    sizes, fields = _arguments("avg_pool", x.shape, window, axes, stride, padding, dilation)
    return Request("avg_pool", AxesAvgPool(*fields, flag("avg_pool", "count_include_pad", count_include_pad)), sizes)


@public_op
def max_pool(
    x: Any,
    window: Sizes,
    *,
    axes: Sizes | None = None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    out: Any = None,
) -> Request:
    """The maxima of sliding windows along any axes of an array of floats or of any integer type.

    The arguments are those of `avg_pool`. Padding never wins, and a window of padding alone gives the dtype's lowest
    value. A NaN beats every number. Of equal maxima, the first in row-major order gets the gradient.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> cupool.max_pool(np.array([[1, 5], [4, 2], [3, 9]]), 2, axes=0, stride=1)
    array([[4, 5],
           [4, 9]])
    """
    sizes, fields = _arguments("max_pool", x.shape, window, axes, stride, padding, dilation)
    return Request("max_pool", AxesMaxPool(*fields), sizes)


def _arguments(
    op: str, shape: Shape, window: Any, axes: Any, stride: Any, padding: Any, dilation: Any
) -> tuple[Shape, tuple[Shape, Shape, Shape, Shape, Shape, Shape]]:
    """A request's sizes, and the fields that both specs have: the axes, then those of their windows."""
    axes = named_axes(op, axes, shape, "window", window)
    sizes = integer_for_each(op, "window", window, len(axes), lowest=1)
    strides = sizes if stride is None else integer_for_each(op, "stride", stride, len(axes), lowest=1)
    dilations = integer_for_each(op, "dilation", dilation, len(axes), lowest=1)
    if not isinstance(padding, str):
        pads = _explicit_padding(op, padding, len(axes))
    elif padding == "same":
        pads = list(map(same_padding, [shape[axis] for axis in axes], sizes, strides, dilations))
    else:
        raise ValueError(f"{op}: padding {padding!r} must be 'same' or made of integers")
    fields = sizes, strides, tuple([pad[0] for pad in pads]), tuple([pad[1] for pad in pads]), dilations
    counts = [
        each.out_size(shape[axis], ceil_mode=False) for axis, each in zip(axes, map(Window, *fields), strict=True)
    ]
    return trailing_sizes(shape, axes, counts), (axes, *fields)


def _explicit_padding(op: str, padding: Any, count: int) -> list[Shape]:
    is_lone_pair = count == 1 and is_sequence(padding) and len(padding) == 2
    entries = [padding] if is_lone_pair else one_for_each(op, "padding", padding, count)
    if any(is_sequence(entry) and len(entry) != 2 for entry in entries):
        raise ValueError(f"{op}: padding {padding!r} must have an int or a (before, after) for each axis")
    return [integer_for_each(op, "padding", entry, 2, lowest=0) for entry in entries]
