"""Choose the kernel for a pair of tables, by their structure and the arrays' strides."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from ..._dtypes import STORAGE, sum_type
from ..._layout import Axis, Geometry, dense_strides
from ..._tables.taps import Taps
from ..interface import Array, Step
from .any_strides import any_strides
from .columns_first import columns_first
from .device import Device
from .patches import patches
from .rows_first import rows_first
from .tiles import Launch, Stacked
from .triples import Triples

# Pixels of this many bytes fill the sectors that they touch.
_WIDE_PIXEL = 16
# Up to this many taps in all, their product costs less than two passes.
_FEW_TAPS = 9
# The cost of moving the larger array element by element, which the estimates do not see.
_PRICE_OF_NARROW_ACCESSES = 1.15


def apply_tables(device: Device, geometry: Geometry, rows: Taps, columns: Taps) -> Step:
    if step := tiled(device, geometry, rows, columns):
        return step
    if rows.longest * columns.longest > _FEW_TAPS and min(rows.longest, columns.longest) > 1:
        return _two_passes(device, geometry, rows, columns)
    return any_strides(device, geometry, rows, columns)


def tiled(device: Device, geometry: Geometry, rows: Taps, columns: Taps) -> Step | None:
    """The cheapest of the tiled kernels, if one of them can do it."""
    stacked = Stacked(device, geometry, Triples(rows), Triples(columns))
    launch = min(_candidates(stacked), key=lambda launch: launch.cost, default=None) if stacked.fits else None
    return stacked.step(launch) if launch else None


def _candidates(stacked: Stacked) -> Iterator[Launch]:
    """Estimates take time, so they end where the choice is clear."""
    taps = stacked.rows.longest * stacked.columns.longest
    is_wide = stacked.has_dense_pixels and stacked.channels * stacked.source_size > _WIDE_PIXEL
    if is_wide and (launch := patches(stacked)):
        yield launch
        if taps <= _FEW_TAPS:
            return
    if not stacked.has_dense_lines:
        return
    source_size, target_size = stacked.array_sizes()
    natural, other = (rows_first, columns_first) if source_size >= target_size else (columns_first, rows_first)
    if launch := natural(stacked):
        yield launch
        if (stacked.rows.slope >= 1) == (stacked.columns.slope >= 1):
            return
    if launch := other(stacked):
        yield launch._replace(cost=launch.cost * _PRICE_OF_NARROW_ACCESSES)


def _two_passes(device: Device, geometry: Geometry, rows: Taps, columns: Taps) -> Step:
    """For any ratio: one table at a time, through scratch. The one that shrinks more goes first."""
    rows_go_first = rows.out_size * columns.in_size <= columns.out_size * rows.in_size
    shape = [axis.target_size for axis in geometry.axes]
    waiting = -2 if rows_go_first else -3
    shape[waiting] = geometry.axes[waiting].source_size
    between = list(zip(geometry.axes, shape, dense_strides(tuple(shape), tuple(range(len(shape)))), strict=True))
    value_type = sum_type(geometry.source_dtype)

    def one_pass(axes: list[Axis], source_dtype: str, target_dtype: str, along_rows: bool) -> Step:
        half = Geometry(tuple(axes[:-3]), axes[-3], axes[-2], axes[-1], source_dtype, target_dtype)
        kept = Taps.selecting(np.arange(n := axes[-2 if along_rows else -3].target_size), n)
        return apply_tables(device, half, *((rows, kept) if along_rows else (kept, columns)))

    into = [axis._replace(target_size=size, target_stride=stride) for axis, size, stride in between]
    out_of = [axis._replace(source_size=size, source_stride=stride) for axis, size, stride in between]
    first = one_pass(into, geometry.source_dtype, value_type, rows_go_first)
    second = one_pass(out_of, value_type, geometry.target_dtype, not rows_go_first)

    def run(source: Array, target: Array, scratch: Array) -> None:
        first.run(source, scratch, None)
        second.run(scratch, target, None)

    return Step(run, first.table_size + second.table_size, math.prod(shape) * STORAGE[value_type].itemsize)
