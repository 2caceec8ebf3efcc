"""Resizing along any axes of any array."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsFloat

import numpy as np

from .._base.dtypes import AVERAGED, COPIED
from .._base.layout import Shape
from .._tables.filters import NAMED, Filter, guarded
from .._tables.pooling import adaptive_taps
from .._tables.resampling import Grid, Resizing, coverage_taps, filtered_taps, resized_taps, rounded_taps
from .._task import Family, Request, TableSpec
from .arguments import Sizes, flag, is_sequence, real
from .axes import check_axes, integer_for_each, named_axes, one_for_each, placed, trailing_sizes
from .submit import checked_input, public_op, submit

_NAMES = ("nearest", *NAMED, "area")


@public_op
def resize(
    x: Any,
    size: Sizes,
    *,
    axes: Sizes | None = None,
    filter: str | Filter = "linear",
    antialias: bool = True,
    align_corners: bool = False,
    box: Sequence[Sequence[SupportsFloat]] | None = None,
    dtype: Any = None,
    out: Any = None,
) -> Any:
    """Resample any axes of an array to new sizes.

    Element j of an axis covers the interval from j to j + 1, and the outputs share the axis, or its `box`, evenly.
    Taps outside the array are dropped and the rest renormalised. An axis that keeps its size and has no box is copied.

    Parameters
    ----------
    x : array
        A CuPy, NumPy, torch, Dask or other DLPack array of floats, uint8, uint16 or int16, with any strides.
        ``"nearest"`` also takes bool and every integer type.
    size : int or sequence of int
        The new size of each of `axes`.
    axes : int or sequence of int, optional
        May be left out only if `size` has an entry for every axis.
    filter : str or Filter
        ``"nearest"``, ``"linear"``, ``"cubic"`` (a = -0.5), ``"lanczos3"``, ``"lanczos5"``, or ``"area"``, which weighs
        each input by how much of it an output covers.
    antialias : bool
        When shrinking, widen the filter so that every input counts. Nearest and area ignore it.
    align_corners : bool
        Centre the first and last outputs on the first and last inputs. Not with nearest, area or `box`.
    box : sequence of (start, stop), optional
        The part of each of `axes` to resample, in fractional elements. A filter reaches beyond it.
    dtype : dtype or str, optional
        The result's type: a float, uint8, uint16 or int16. Values are rounded and clipped, not rescaled.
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
    op = "resize"
    _check_filter(op, filter)
    x = checked_input(op, x, COPIED if filter == "nearest" else AVERAGED, "x")
    axes = named_axes(op, axes, x.shape, "size", size)
    sizes = trailing_sizes(x.shape, axes, integer_for_each(op, "size", size, len(axes), lowest=1))
    flags = flag(op, "antialias", antialias), flag(op, "align_corners", align_corners)
    edges = None if box is None else _edges(op, box, len(axes))
    dtypes = x.dtype, x.dtype if dtype is None else _dtype_name(op, dtype)
    return submit(Request(op, RESIZE, sizes, (axes, filter, *flags, edges, *dtypes)), x, out)


def _check_filter(op: str, filter: Any) -> None:
    if not isinstance(filter, (str, Filter)):
        raise TypeError(f"{op}: filter {filter!r} must be a name or a cupool.Filter(function, support)")
    if isinstance(filter, str) and filter not in _NAMES:
        raise ValueError(f"{op}: filter {filter!r} is not one of {', '.join(_NAMES)}")


def _edges(op: str, box: Any, count: int) -> tuple[float, ...]:
    """The starts and stops in turn."""
    if count == 1 and is_sequence(box) and len(box) == 2 and not is_sequence(box[0]):
        box = (box,)
    if not is_sequence(box) or not all(is_sequence(pair) and len(pair) == 2 for pair in box):
        raise ValueError(f"{op}: box {box!r} must be a (start, stop) for each axis")
    return tuple([real(op, "box", edge, box) for pair in one_for_each(op, "box", box, count) for edge in pair])


def _dtype_name(op: str, dtype: Any) -> str:
    """Of NumPy's, torch's or a written dtype."""
    name = str(dtype).removeprefix("torch.")
    if name in COPIED:
        return name
    try:
        return str(np.dtype(dtype).name)
    except (TypeError, ValueError):
        raise TypeError(f"{op}: dtype {dtype!r} is not one of {', '.join(AVERAGED)}") from None


def _check_conversion(op: str, source: str, target: str) -> None:
    if source != target and target not in AVERAGED:
        raise TypeError(f"{op}: dtype {target} is neither that of x nor one of {', '.join(AVERAGED)}")
    if source != target and source not in (*AVERAGED, "bool"):
        raise TypeError(f"{op}: dtype {target} needs x to be one of bool, {', '.join(AVERAGED)}, not {source}")


def _recipes(
    op: str,
    in_sizes: Shape,
    out_sizes: Shape,
    axes: Shape,
    filter: str | Filter,
    antialias: bool,
    aligned: bool,
    edges: tuple[float, ...] | None,
    source_dtype: str,
    target_dtype: str,
) -> list[TableSpec | None]:
    check_axes(op, in_sizes, out_sizes, axes)
    _check_filter(op, filter)
    _check_conversion(op, source_dtype, target_dtype)
    if aligned and (edges is not None or filter in ("nearest", "area")):
        rival = f"filter {filter!r}" if edges is None else "a box"
        raise ValueError(f"{op}: align_corners True has no meaning with {rival}")
    sizes = [
        (in_sizes[axis], size)
        for axis, size in zip(
            axes, integer_for_each(op, "size", [out_sizes[a] for a in axes], len(axes), 1), strict=True
        )
    ]
    if isinstance(filter, Filter):
        filter = guarded(op, filter)
    if edges is None:
        return placed(axes, [_recipe(n, m, None, filter, antialias, aligned) if m != n else None for n, m in sizes])

    box = tuple(zip(edges[::2], edges[1::2], strict=True))
    recipes = []
    for (n, m), (start, stop) in zip(sizes, one_for_each(op, "box", box, len(axes)), strict=True):
        if not 0 <= start < stop <= n:
            raise ValueError(f"{op}: box {box} must have 0 <= start < stop <= {n}, the axis's size, in {(start, stop)}")
        recipes.append(_recipe(n, m, (start, stop), filter, antialias, aligned))
    return placed(axes, recipes)


def _recipe(
    n: int, m: int, box: tuple[float, float] | None, filter: str | Filter, antialias: bool, aligned: bool
) -> TableSpec:
    start, stop = box or (0, n)
    if start == int(start) and stop == int(stop):
        start, stop = int(start), int(stop)  # integers make the grid exact
    if filter == "area" and stop - start == n and n % m == 0:
        return TableSpec(adaptive_taps, n, m)
    if filter == "area":
        return TableSpec(coverage_taps, n, m, (start, stop))
    grid = Grid.of_box(start, stop, m)
    if filter == "nearest":
        return TableSpec(rounded_taps, n, m, (grid, "half up"))
    filter = NAMED[filter] if isinstance(filter, str) else filter
    if box:
        return TableSpec(filtered_taps, n, m, (grid, filter, grid.filter_width(antialias), False))
    resizing = Resizing(filter, antialias, has_corners_ratio=aligned, starts_at_corner=aligned)
    return TableSpec(resized_taps, n, m, (resizing,))


RESIZE = Family("resize", "linear", _recipes, has_axes=True, converts=True)
