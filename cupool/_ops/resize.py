"""Resizing along any axes of any array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsComplex, SupportsFloat

from .._arrays import Signature
from .._base.dtypes import AVERAGED, SUMMED
from .._specs.arguments import dtype_name, flag, is_sequence, real
from .._specs.axes import integer_for_each, named_axes, one_for_each, trailing_sizes
from .._specs.measurements import border_field, fill_field, nodata_field
from .._specs.resize import MaskedResize, Resize, filter_field
from .._specs.spec import Request
from .._tables.filters import Filter
from .dispatch import public_op
from .types import AnyAxes, AxisLengths, BorderName, FilterName


@public_op
def resize(
    x: Any,
    size: AxisLengths,
    *,
    axes: AnyAxes | None = None,
    filter: FilterName | Filter | Sequence[FilterName | Filter] = "linear",
    antialias: bool = True,
    align_corners: bool = False,
    box: Sequence[Sequence[SupportsFloat]] | None = None,
    border: BorderName | Sequence[BorderName] = "drop",
    fill: SupportsFloat | SupportsComplex = 0,
    nodata: SupportsFloat | None = None,
    dtype: Any = None,
    out: Any = None,
) -> Request:
    """Resample any axes of an array to new sizes.

    Element j of an axis covers the interval from j to j + 1, and the outputs share the axis, or its `box`, evenly.
    An axis that keeps its size and has no box is copied.

    Parameters
    ----------
    x : array
        A CuPy, NumPy, torch, Dask or other DLPack array of floats, integers or complex numbers, with any strides.
        Bools need ``"nearest"`` or another `dtype`.
    size : int or sequence of int
        The new size of each of `axes`.
    axes : int or sequence of int, optional
        May be left out only if `size` has an entry for every axis.
    filter : str, Filter or sequence of them
        For all axes or for each: ``"nearest"``, ``"linear"``, ``"cubic"`` (a = -0.5), ``"lanczos3"``, ``"lanczos5"``,
        the interpolating B-splines ``"spline2"`` to ``"spline5"``, or ``"area"``, which weighs each input by how much
        of it an output covers.
    antialias : bool
        When shrinking, widen the filter so that every input counts. Nearest and area ignore it.
    align_corners : bool
        Centre the first and last outputs on the first and last inputs. Not with area or `box`.
    box : sequence of (start, stop), optional
        The part of each of `axes` to resample, in fractional elements. A filter reaches beyond it. With a
        border other than ``"drop"`` it may pass the edge.
    border : str or sequence of str
        What lies beyond the edge, along all axes or along each. ``"drop"`` leaves those taps out and renormalises the
        rest. ``"edge"``, ``"reflect"``, ``"symmetric"``, ``"wrap"`` and ``"constant"`` are as in `numpy.pad`.
    fill : number
        The value of a constant border.
    nodata : number, optional
        Inputs of this value, which may be NaN, are left out and the rest renormalised. An output with no others is
        `nodata`. Not with a filter that has negative weights.
    dtype : dtype or str, optional
        The result's type. Values are rounded and clipped, not rescaled.
    out : array, optional
        Where to write the result.

    Returns
    -------
    array
        Of the kind, device and memory order of `x`.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> cupool.resize(np.zeros((480, 640, 3), np.uint8), (120, 160), axes=(0, 1), filter="cubic").shape
    (120, 160, 3)
    """
    return resize_request("resize", x, size, axes, filter, antialias, align_corners, box, border, fill, nodata, dtype)


def resize_request(
    op: str,
    x: Signature,
    size: Any,
    axes: Any,
    filter: Any,
    antialias: Any,
    align_corners: Any,
    box: Any,
    border: Any = "drop",
    fill: Any = 0,
    nodata: Any = None,
    dtype: Any = None,
) -> Request:
    """From the arguments of `resize`, for the function `op`."""
    axes = named_axes(op, axes, x.shape, "size", size)
    sizes = trailing_sizes(x.shape, axes, integer_for_each(op, "size", size, len(axes), lowest=1))
    filter, border = filter_field(op, filter, len(axes)), border_field(op, border, len(axes))
    flags = flag(op, "antialias", antialias), flag(op, "align_corners", align_corners)
    edges = None if box is None else _edges(op, box, len(axes))
    dtypes = x.dtype, x.dtype if dtype is None else dtype_name(op, dtype, SUMMED)
    fields = axes, filter, *flags, edges, *dtypes, border, fill_field(op, "fill", fill, "constant" in border)
    if nodata is not None:
        return Request(op, MaskedResize(*fields, nodata_field(op, nodata)), sizes)
    return Request(op, Resize(*fields), sizes, is_size_given=x.dtype in AVERAGED)


def _edges(op: str, box: Any, count: int) -> tuple[float, ...]:
    """The starts and stops in turn."""
    if count == 1 and is_sequence(box) and len(box) == 2 and not is_sequence(box[0]):
        box = (box,)
    if not is_sequence(box) or not all(is_sequence(pair) and len(pair) == 2 for pair in box):
        raise ValueError(f"{op}: box {box!r} must be a (start, stop) for each axis")
    return tuple([real(op, "box", edge, box) for pair in one_for_each(op, "box", box, count) for edge in pair])
