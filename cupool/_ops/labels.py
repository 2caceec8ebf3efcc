"""Resizes whose results are labels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, SupportsFloat

from .._base.layout import Shape
from .._base.limits import AXIS_LIMIT
from .._specs.arguments import dtype_name, integer
from .._specs.axes import trailing_sizes
from .._specs.labels import INTEGERS, ResizeArgmax, ResizeLabels, check_voting
from .._specs.resize import Filters, Resize
from .._specs.spec import Axes, OptionalReals, Request
from .._tables.filters import Filter
from .dispatch import public_op
from .resize import resize_request
from .types import AnyAxes, AnyAxis, AxisLengths, BorderName, FilterName, LabelFilterName


@public_op
def resize_labels(
    labels: Any,
    size: AxisLengths,
    *,
    axes: AnyAxes | None = None,
    filter: LabelFilterName | Sequence[LabelFilterName] = "linear",
    antialias: bool = True,
    align_corners: bool = False,
    box: Sequence[Sequence[SupportsFloat]] | None = None,
    border: BorderName | Sequence[BorderName] = "drop",
    out: Any = None,
) -> Request:
    """Resize a map of labels by a vote: each output is the label whose inputs weigh most.

    This is the result of resizing each label's own mask and taking the largest, in one pass. Weights within 1e-6 tie,
    and then the smallest label wins. The weights are those of `resize`, so a mask stays aligned with its image.

    Parameters
    ----------
    labels : array
        A CuPy, NumPy, torch, Dask or other DLPack array of any integer type or bool, with any strides.
    size : int or sequence of int
        The new size of each of `axes`.
    axes : int or sequence of int, optional
        May be left out only if `size` has an entry for every axis.
    filter : {"linear", "area", "nearest"}, or one for each axis
        ``"linear"`` gives smooth outlines. With a whole ratio, ``"area"`` gives each block's most frequent label.
    antialias, align_corners, box
        As in `resize`.
    border : {"drop", "edge", "reflect", "symmetric"}, or one for each axis
        As in `resize`.
    out : array, optional
        Where to write the result.

    Returns
    -------
    array
        Of the kind, dtype, device and memory order of `labels`.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> cupool.resize_labels(np.array([7, 7, 2, 9, 4, 9]), 2, filter="area")
    array([7, 9])
    """
    op = "resize_labels"
    check_voting(op, "filter", filter)
    check_voting(op, "border", border)
    fields, sizes = _as_resize(op, labels, size, axes, filter, antialias, align_corners, box, border)
    return Request(op, ResizeLabels(*fields), sizes)


@public_op
def resize_argmax(
    scores: Any,
    size: AxisLengths,
    *,
    axes: AnyAxes,
    class_axis: AnyAxis,
    filter: FilterName | Filter | Sequence[FilterName | Filter] = "linear",
    antialias: bool = True,
    align_corners: bool = False,
    box: Sequence[Sequence[SupportsFloat]] | None = None,
    border: BorderName | Sequence[BorderName] = "drop",
    dtype: Any = "int64",
    out: Any = None,
) -> Request:
    """``resize(scores, size, ...).argmax(class_axis)``, without ever holding the resized scores.

    They are made a few megabytes at a time, so a call needs at most 64 MB beside its result. The first of equal scores
    wins. As in NumPy, a NaN beats every number.

    Parameters
    ----------
    scores : array
        A CuPy, NumPy, torch, Dask or other DLPack array of logits or probabilities, with any strides.
    size : int or sequence of int
        The new size of each of `axes`.
    axes : int or sequence of int
        The axes of `scores` to resize.
    class_axis : int
        The axis of `scores` that has a score for each class. The result lacks it.
    filter, antialias, align_corners, box, border
        As in `resize`. There is no `fill`, since that would add the same to every class.
    dtype : dtype or str
        The result's type: any integer type that can number the classes.
    out : array, optional
        Where to write the result.

    Returns
    -------
    array
        Of the kind, device and memory order of `scores`.

    Examples
    --------
    >>> import numpy as np, cupool
    >>> logits = np.array([[3.0, 0.0], [0.0, 1.0]])
    >>> cupool.resize_argmax(logits, 6, axes=1, class_axis=0, dtype="uint8")
    array([0, 0, 0, 0, 1, 1], dtype=uint8)
    """
    op, rank = "resize_argmax", len(scores.shape)
    fields, sizes = _as_resize(op, scores, size, axes, filter, antialias, align_corners, box, border)
    axis = integer(op, "class_axis", class_axis, -AXIS_LIMIT, class_axis)
    if not -rank <= axis < rank:
        raise ValueError(
            f"{op}: class_axis {class_axis!r} must be from {-rank} to {rank - 1}, since scores has shape {scores.shape}"
        )
    spec = ResizeArgmax(*fields, axis - rank if axis >= 0 else axis, scores.dtype, dtype_name(op, dtype, INTEGERS))
    if spec.class_axis in spec.axes:
        raise ValueError(f"{op}: class_axis {class_axis!r} is among axes {axes!r}; name only the axes to resize there")
    new_sizes = [1, *[sizes[each] for each in spec.axes]]
    return Request(op, spec, trailing_sizes(scores.shape, (spec.class_axis, *spec.axes), new_sizes))


def _as_resize(op: str, *arguments: Any) -> tuple[tuple[Axes, Filters, bool, bool, OptionalReals, str], Shape]:
    """From the first arguments of `resize`: the fields that the specs share with its own, and the output's sizes."""
    _, resize, sizes, *_ = resize_request(op, *arguments)
    assert isinstance(resize, Resize)
    return (resize.axes, resize.filter, resize.antialias, resize.align_corners, resize.box, resize.border), sizes
