"""Average and max pooling along any axes of any array."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from .._base.dtypes import AVERAGED, COMPARED
from .._base.layout import Shape
from .._tables.pooling import Window, average_taps, same_padding, sliding_windows
from .._task import AXIS_LIMIT, Family, Request, TableSpec
from .arguments import Sizes, flag, is_sequence
from .axes import check_axes, integer_for_each, named_axes, one_for_each, placed, trailing_sizes
from .submit import checked_input, public_op, submit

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
) -> Any:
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
    x = checked_input("avg_pool", x, AVERAGED, "x")
    sizes, options = _arguments("avg_pool", x.shape, window, axes, stride, padding, dilation)
    options = (*options, flag("avg_pool", "count_include_pad", count_include_pad))
    return submit(Request("avg_pool", AXES_AVG_POOL, sizes, options), x, out)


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
) -> Any:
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
    x = checked_input("max_pool", x, COMPARED, "x")
    sizes, options = _arguments("max_pool", x.shape, window, axes, stride, padding, dilation)
    return submit(Request("max_pool", AXES_MAX_POOL, sizes, options), x, out)


def _arguments(
    op: str, shape: Shape, window: Any, axes: Any, stride: Any, padding: Any, dilation: Any
) -> tuple[Shape, tuple[Any, ...]]:
    """A request's sizes, and its options: the axes, then each field of their windows."""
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
    return trailing_sizes(shape, axes, _counts(shape, axes, list(map(Window, *fields)))), (axes, *fields)


def _explicit_padding(op: str, padding: Any, count: int) -> list[Shape]:
    is_lone_pair = count == 1 and is_sequence(padding) and len(padding) == 2
    entries = [padding] if is_lone_pair else one_for_each(op, "padding", padding, count)
    if any(is_sequence(entry) and len(entry) != 2 for entry in entries):
        raise ValueError(f"{op}: padding {padding!r} must have an int or a (before, after) for each axis")
    return [integer_for_each(op, "padding", entry, 2, lowest=0) for entry in entries]


def _counts(shape: Shape, axes: Shape, windows: list[Window]) -> list[int]:
    return [window.out_size(shape[axis], ceil_mode=False) for axis, window in zip(axes, windows, strict=True)]


def check_fits(op: str, name: str, window: Window, in_size: int, out_size: int) -> None:
    """`name` is the argument that gave the window's size."""
    if out_size < 1:
        dilated = f" with dilation {window.dilation}" if window.dilation > 1 else ""
        padded = window.before + in_size + window.after
        raise ValueError(f"{op}: {name} {window.size}{dilated} is larger than its padded axis, {padded}")
    if out_size >= AXIS_LIMIT:
        raise ValueError(f"{op}: padding {window.before, window.after} gives an output size of 2**31 or more")


def _max_recipes(op: str, in_sizes: Shape, out_sizes: Shape, axes: Shape, *fields: Shape) -> list[TableSpec | None]:
    """Checks it all again, since torch's operators can be called directly."""
    check_axes(op, in_sizes, out_sizes, axes)
    for name, field, lowest in zip(Window._fields, fields, (1, 1, 0, 0, 1), strict=True):
        if min(one_for_each(op, name, field, len(axes))) < lowest:
            raise ValueError(f"{op}: {name} {field} must be at least {lowest}")
    windows = list(map(Window, *fields))
    recipes: list[TableSpec | None] = []
    for axis, window, count in zip(axes, windows, _counts(in_sizes, axes, windows), strict=True):
        check_fits(op, "window", window, in_sizes[axis], count)
        if count != out_sizes[axis]:
            raise ValueError(f"{op}: size {out_sizes} does not have the {count} windows of axis {axis}")
        is_copy = window[:4] == (1, 1, 0, 0) and (any(recipes) or axis != axes[-1])  # a max needs one table
        recipes.append(None if is_copy else TableSpec(sliding_windows, in_sizes[axis], count, (window,)))
    return placed(axes, recipes)


def _average_recipes(op: str, in_sizes: Shape, out_sizes: Shape, *options: Any) -> list[TableSpec | None]:
    return [
        recipe and recipe._replace(build=average_taps, options=(*recipe.options, options[-1]))
        for recipe in _max_recipes(op, in_sizes, out_sizes, *options[:-1])
    ]


def _taps(in_sizes: Shape, out_sizes: Shape, axes: Shape, window: Shape, *_: Any) -> int:
    return math.prod(window)


AXES_AVG_POOL = Family("axes_avg_pool", "linear", _average_recipes, has_axes=True)
AXES_MAX_POOL = Family("axes_max_pool", "max", _max_recipes, _taps, has_axes=True)
