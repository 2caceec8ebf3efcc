"""Pooling along any axes of any array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, SupportsComplex, SupportsFloat

from .._arrays import Signature
from .._base.dtypes import COMPARED, FLOATS, SUMMED
from .._base.layout import Shape
from .._specs.arguments import Sizes, dtype_name, flag, is_sequence
from .._specs.axes import integer_for_each, named_axes, one_for_each, trailing_sizes
from .._specs.axes_pools import (
    AxesAvgPool,
    AxesMaxPool,
    AxesSumPool,
    BlurPool,
    MaskedAvgPool,
    MaskedMaxPool,
    MaskedSumPool,
    window_count,
)
from .._specs.measurements import border_field, borders_of, fill_field, nodata_field
from .._specs.spec import Request
from .._tables.pooling import Window, same_padding
from .dispatch import public_op
from .types import AnyAxes, AxisLengths, BorderName

Padding = Sizes | Sequence[Sizes] | Literal["same"]
#: The fields that all specs have: the axes, then those of their windows.
_Fields = tuple[Shape, Shape, Shape, Shape, Shape, Shape]


@public_op
def avg_pool(
    x: Any,
    window: AxisLengths,
    *,
    axes: AnyAxes | None = None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    count_include_pad: bool = False,
    ceil_mode: bool = False,
    border: BorderName | Sequence[BorderName] = "drop",
    fill: SupportsFloat | SupportsComplex = 0,
    nodata: SupportsFloat | None = None,
    dtype: Any = None,
    out: Any = None,
) -> Request:
    """Average sliding windows along any axes of an array.

    Parameters
    ----------
    x : array
        A CuPy, NumPy, torch, Dask or other DLPack array of floats, integers or complex numbers, with any strides.
        Bools need a `dtype`.
    window : int or sequence of int
        The elements of a window along each of `axes`.
    axes : int or sequence of int, optional
        May be left out only if `window` has an entry for every axis.
    stride : int or sequence of int, optional
        The step between windows; by default `window`.
    padding : int, sequence or "same"
        For all axes, or an int or a (before, after) for each. ``"same"`` pads an axis of n so that it has
        ``ceil(n / stride)`` windows, with the odd element after. A window of dropped padding alone gives 0.
    dilation : int or sequence of int
        The step between a window's elements.
    count_include_pad : bool
        Count dropped padding, as zeros, in a window's mean.
    ceil_mode : bool
        Keep a last, partial window, which is the mean of the elements that it has.
    border : str or sequence of str
        What the padding holds, along all axes or along each: nothing with ``"drop"``, or else what `numpy.pad` puts
        there with ``"edge"``, ``"reflect"``, ``"symmetric"``, ``"wrap"`` or ``"constant"``.
    fill : number
        The value of a constant border.
    nodata : number, optional
        Inputs of this value, which may be NaN, are left out. A window with no others gives `nodata`.
    dtype : dtype or str, optional
        The result's type. Values are rounded and clipped, not rescaled.
    out : array, optional
        Where to write the result.

    Returns
    -------
    array
        Of the kind, device and memory order of `x`. Integers are rounded to the nearest.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> cupool.avg_pool(np.arange(5.0), 2, padding="same")
    array([0.5, 2.5, 4. ])
    >>> cupool.avg_pool(np.array([1, np.nan, np.nan, np.nan, 5, 6]), 2, nodata=np.nan)
    array([1. , nan, 5.5])
    """
    op = "avg_pool"
    fields = _fields(op, x.shape, window, axes, stride, padding, dilation)
    counts = flag(op, "count_include_pad", count_include_pad)
    return _sums(op, (AxesAvgPool, MaskedAvgPool), x, fields, counts, ceil_mode, border, fill, nodata, dtype)


@public_op
def sum_pool(
    x: Any,
    window: AxisLengths,
    *,
    axes: AnyAxes | None = None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    border: BorderName | Sequence[BorderName] = "drop",
    fill: SupportsFloat | SupportsComplex = 0,
    nodata: SupportsFloat | None = None,
    dtype: Any = None,
    out: Any = None,
) -> Request:
    """Sum sliding windows along any axes of an array.

    The arguments are those of `avg_pool`. As in `numpy.sum`, bools and signed integers give int64 by default, and
    unsigned ones uint64. Their sums are exact below 2**53. With `nodata`, a sum is that of the other inputs.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> cupool.sum_pool(np.array([200, 100, 50, 5, 1], np.uint8), 2, ceil_mode=True)
    array([300,  55,   1], dtype=uint64)
    """
    op = "sum_pool"
    fields = _fields(op, x.shape, window, axes, stride, padding, dilation)
    if dtype is None and x.dtype in (*COMPARED, "bool") and x.dtype not in FLOATS:
        dtype = "uint64" if x.dtype.startswith("u") else "int64"
    return _sums(op, (AxesSumPool, MaskedSumPool), x, fields, False, ceil_mode, border, fill, nodata, dtype)


@public_op
def blur_pool(
    x: Any,
    taps: Sizes = 3,
    *,
    axes: AnyAxes | None = None,
    stride: Sizes = 2,
    border: BorderName | Sequence[BorderName] = "reflect",
    out: Any = None,
) -> Request:
    """Blur with binomial weights, and keep every `stride`-th element, as timm's ``BlurPool2d`` does.

    Each of `axes` gets ``(stride + taps - 2) // 2`` elements of padding on each side. The other arguments are as in
    `avg_pool`, and a constant border is zero.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> cupool.blur_pool(np.array([0.0, 4, 8, 0, 4]))
    array([2., 5., 2.])
    """
    op = "blur_pool"
    axes = named_axes(op, axes, x.shape, "taps", taps)
    sizes = integer_for_each(op, "taps", taps, len(axes), lowest=1)
    strides = integer_for_each(op, "stride", stride, len(axes), lowest=1)
    pads = tuple([(step + size - 2) // 2 for step, size in zip(strides, sizes, strict=True)])
    fields = axes, sizes, strides, pads, pads, (1,) * len(axes)
    return Request(op, BlurPool(*fields, border_field(op, border, len(axes))), _sizes(op, x.shape, fields, False))


@public_op
def max_pool(
    x: Any,
    window: AxisLengths,
    *,
    axes: AnyAxes | None = None,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    nodata: SupportsFloat | None = None,
    out: Any = None,
) -> Request:
    """The maxima of sliding windows along any axes of an array of floats, integers or bools.

    The arguments are those of `avg_pool`. Padding never wins, and a window of padding alone gives the dtype's lowest
    value, or `nodata`. A NaN beats every number, unless it is `nodata`. Of equal maxima, the first in row-major order
    gets the gradient.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> cupool.max_pool(np.array([[1, 5], [4, 2], [3, 9]]), 2, axes=0, stride=1)
    array([[4, 5],
           [4, 9]])
    """
    op = "max_pool"
    fields = _fields(op, x.shape, window, axes, stride, padding, dilation)
    spec = AxesMaxPool(*fields) if nodata is None else MaskedMaxPool(*fields, nodata_field(op, nodata))
    return Request(op, spec, _sizes(op, x.shape, fields, ceil_mode))


def _sums(
    op: str,
    specs: tuple[Any, Any],
    x: Signature,
    fields: _Fields,
    count_include_pad: bool,
    ceil_mode: Any,
    border: Any,
    fill: Any,
    nodata: Any,
    dtype: Any,
) -> Request:
    """`specs` are the types of the spec without `nodata` and with it."""
    border = border_field(op, border, len(fields[0]))
    result = x.dtype if dtype is None else dtype_name(op, dtype, SUMMED)
    dtypes = ("", "") if result == x.dtype else (x.dtype, result)
    options = *fields, count_include_pad, border, fill_field(op, "fill", fill, "constant" in border), *dtypes
    spec = specs[0](*options) if nodata is None else specs[1](*options, nodata_field(op, nodata))
    return Request(op, spec, _sizes(op, x.shape, fields, ceil_mode, border))


def _fields(op: str, shape: Shape, window: Any, axes: Any, stride: Any, padding: Any, dilation: Any) -> _Fields:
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
    return axes, sizes, strides, tuple([pad[0] for pad in pads]), tuple([pad[1] for pad in pads]), dilations


def _sizes(op: str, shape: Shape, fields: _Fields, ceil_mode: Any, border: str = "drop") -> Shape:
    """A request's."""
    axes, ceil_mode = fields[0], flag(op, "ceil_mode", ceil_mode)
    each_axis = zip(axes, map(Window, *fields[1:]), borders_of(op, border, len(axes)), strict=True)
    counts = [window_count(window, shape[axis], ceil_mode, mode) for axis, window, mode in each_axis]
    return trailing_sizes(shape, axes, counts)


def _explicit_padding(op: str, padding: Any, count: int) -> list[Shape]:
    is_lone_pair = count == 1 and is_sequence(padding) and len(padding) == 2
    entries = [padding] if is_lone_pair else one_for_each(op, "padding", padding, count)
    if any(is_sequence(entry) and len(entry) != 2 for entry in entries):
        raise ValueError(f"{op}: padding {padding!r} must have an int or a (before, after) for each axis")
    return [integer_for_each(op, "padding", entry, 2, lowest=0) for entry in entries]
