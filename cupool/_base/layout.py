"""Shapes, strides and memory order. Strides count elements, not bytes."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple, TypeVar

Shape = tuple[int, ...]
Strides = tuple[int, ...]
#: The axes from the outermost in memory to the innermost.
Order = tuple[int, ...]

#: ``record(kind, fields)`` is ``kind(*fields)`` for a NamedTuple, in a third of the time, and with no check of them.
record = tuple.__new__


@lru_cache(maxsize=1024)
def memory_order(shape: Shape, strides: Strides) -> Order:
    """The order that results take from their input.

    Axes of size 1 or stride 0 have no say. They go where contiguous or, failing that, channels_last puts them.
    """
    axes = range(len(shape))
    telling = [axis for axis in axes if shape[axis] > 1 and strides[axis] != 0]
    order = sorted(telling, key=lambda axis: -abs(strides[axis]))
    if order == telling:
        return tuple(axes)
    channels_last = (0, *axes[2:], 1)
    if order == [axis for axis in channels_last if axis in telling]:
        return channels_last
    for axis in axes:
        if axis not in telling:
            order.insert(next((at for at, other in enumerate(order) if other > axis), len(order)), axis)
    return tuple(order)


@lru_cache(maxsize=1024)
def dense_strides(shape: Shape, order: Order) -> Strides:
    strides = [0] * len(shape)
    stride = 1
    for axis in reversed(order):
        strides[axis] = stride
        stride *= max(shape[axis], 1)
    return tuple(strides)


def without_axis(shape: Shape, order: Order, axis: int | None) -> tuple[Shape, Order]:
    """The shape and the memory order of an array that has lost an axis, if any."""
    if axis is None:
        return shape, order
    axis %= len(shape)
    return shape[:axis] + shape[axis + 1 :], tuple([each - (each > axis) for each in order if each != axis])


def extent(shape: Shape, strides: Strides) -> tuple[int, int]:
    """The offset of an array's lowest element from its first, and one past that of its highest, or (0, 0)."""
    start, stop = 0, 1
    for axis, size in enumerate(shape):
        if size == 0:
            return 0, 0
        if (stride := strides[axis]) < 0:
            start += (size - 1) * stride
        else:
            stop += (size - 1) * stride
    return start, stop


def same_strides(shape: Shape, first: Strides, second: Strides) -> bool:
    """Whether two arrays of this shape find each element at the same offset."""
    return first == second or 0 in shape or all(a == b for n, a, b in zip(shape, first, second, strict=True) if n > 1)


class Axis(NamedTuple):
    """One axis of a pass, as its source and its target have it."""

    source_size: int
    target_size: int
    source_stride: int
    target_stride: int


UNIT_AXIS = Axis(1, 1, 0, 0)


class Geometry(NamedTuple):
    """The two arrays of a pass, each seen as (*batch, rows, columns, channels).

    Only rows and columns change size, and a pass along one axis has ``UNIT_AXIS`` for rows. Where both arrays are
    dense, the axes are in memory order and there is seldom more than one batch axis. But every stride can be
    anything, negative too, and a source's can be 0: no back end needs a copy to read or write a view.
    """

    batch: tuple[Axis, ...]
    rows: Axis
    columns: Axis
    channels: Axis
    source_dtype: str
    target_dtype: str

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (*self.batch, self.rows, self.columns, self.channels)


class AuxAxis(NamedTuple):
    """An axis of a pass that has an aux array: indices, or factors."""

    source_size: int
    target_size: int
    source_stride: int
    target_stride: int
    aux_stride: int


UNIT_AUX_AXIS = AuxAxis(1, 1, 0, 0, 0)


class IndexedGeometry(NamedTuple):
    """The arrays of a pass that chooses elements, each seen as (*batch, *spatial, channels), with any strides.

    There is at least one spatial axis. They are in their logical order, whatever the order in memory, since that
    settles ties; in a dense array the channels are what lies inside the last one. The indices have the shape of the
    pooled array. They are of one of two kinds:

    - int64 ones are *flat*: an element's row-major number within the unpooled spatial axes;
    - unsigned ones are *positions*: the row-major number of a tap within its window, each axis counting as long as
      its table's `radix`.
    """

    batch: tuple[AuxAxis, ...]
    spatial: tuple[AuxAxis, ...]
    channels: AuxAxis
    dtype: str
    index_dtype: str | None  # None where there is no array of indices

    @property
    def axes(self) -> tuple[AuxAxis, ...]:
        return (*self.batch, *self.spatial, self.channels)


_AnyAxis = TypeVar("_AnyAxis", Axis, AuxAxis)


def pixel_size(shape: Shape, order: Order, axis: int) -> int:
    """The elements that lie inside one step along an axis, in memory."""
    return math.prod(shape[each] for each in order[order.index(axis) + 1 :])


def merged(axes: list[_AnyAxis], aux_is_source_sized: bool = False) -> list[_AnyAxis]:
    """Join each two neighbours that all arrays can walk as one axis, and leave out axes of one element."""
    result: list[_AnyAxis] = []
    for axis in axes:
        if axis.source_size == axis.target_size == 1:
            continue
        if result and (joint := joined(result[-1], axis, aux_is_source_sized)):
            result[-1] = joint
        else:
            result.append(axis)
    return result


def joined(outer: _AnyAxis, inner: _AnyAxis, aux_is_source_sized: bool = False) -> _AnyAxis | None:
    """Two axes as one, if every array steps through them evenly."""
    strides = []
    for array, side in zip(range(2, len(outer)), (0, 1, 0 if aux_is_source_sized else 1), strict=False):
        if outer[side] > 1 and inner[side] > 1 and outer[array] != inner[array] * inner[side]:
            return None
        strides.append(inner[array] if inner[side] > 1 else outer[array])
    return type(outer)(outer.source_size * inner.source_size, outer.target_size * inner.target_size, *strides)
