"""Choose the kernels for a pair of tables, by their structure and the arrays' strides."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ...._base.dtypes import STORAGE, sum_type
from ...._base.layout import Axis, Geometry, dense_strides
from ...._tables.taps import Taps
from ...interface import Step
from ..runtime.device import Device
from .any_strides import any_strides
from .horizontal_first import horizontal_first
from .patches import patches
from .sums import is_integer_mean, table_headroom, value_type
from .tiles import Launch, Stacked
from .triples import TAPS_IN_BLOCK, Triples
from .vertical_first import vertical_first

# Pixels of more bytes than this fill most of the sectors that they touch.
_WIDE_PIXEL = 16
# Up to this many taps in all, their product costs less than two passes.
_FEW_TAPS = 9
# The tiled kernels share weights between eight lines, and with fewer than this mostly repeat the last one.
_FEWEST_LINES = 3
# The cost of moving the larger array element by element, which the estimates do not see.
_PRICE_OF_NARROW_ACCESSES = 1.1
# Bytes that a large card moves in the two microseconds that one more launch takes.
_PRICE_OF_A_LAUNCH = 6_000_000
# A volume's blocks wait at barriers in each layer, so one of fewer elements would leave most of their threads idle.
_SMALLEST_LAYER = 4096
# One launch for a volume repeats its first pass for each tap across the layers: about twice, for a linear filter.
_MOST_REPEATS = 2.2


class _Pass(NamedTuple):
    geometry: Geometry
    rows: Taps
    columns: Taps


class _Tiled(NamedTuple):
    stacked: Stacked
    launch: Launch

    def step(self) -> Step:
        return self.stacked.step(self.launch)


def apply_tables(device: Device, geometry: Geometry, rows: Taps, columns: Taps) -> Step:
    whole = _Pass(geometry, rows, columns)
    fused = _cheapest(device, whole)
    may_split = rows.longest * columns.longest > _FEW_TAPS and min(rows.longest, columns.longest) > 1
    # A plan's workspace is sized for dense arrays, so a view that rules the tiles out must not ask for more.
    may_split = may_split and _is_dense_enough(geometry)
    # Two passes move both arrays and their scratch: seldom less than one and a half times the arrays' bytes.
    if may_split and (not fused or fused.launch.cost > 1.5 * sum(fused.stacked.array_sizes()) + _PRICE_OF_A_LAUNCH):
        halves = _halves(whole)
        tiles = [_cheapest(device, half) for half in halves]
        cost = sum(tiled.launch.cost if tiled else math.inf for tiled in tiles) + _PRICE_OF_A_LAUNCH
        if not fused or cost < fused.launch.cost:
            steps = [
                tiled.step() if tiled else any_strides(device, *half) for half, tiled in zip(halves, tiles, strict=True)
            ]
            return _through_scratch(steps[0], steps[1], halves[0].geometry)
    return fused.step() if fused else any_strides(device, *whole)


def apply_to_volumes(device: Device, geometry: Geometry, layers: Taps, rows: Taps, columns: Taps) -> Step | None:
    """One launch, where that beats a pass over the planes and another across them."""
    stacked = Stacked(device, geometry, Triples(rows), Triples(columns), in_depth := Triples(layers))
    plane = stacked.channels * max(rows.in_size * columns.in_size, rows.out_size * columns.out_size)
    if (
        not stacked.has_dense_lines
        or is_integer_mean(geometry, layers, rows, columns)
        or stacked.channels * stacked.source_size > _WIDE_PIXEL
        or plane < _SMALLEST_LAYER
        or in_depth.longest * max(stacked.rows.longest, stacked.columns.longest) > TAPS_IN_BLOCK
        or in_depth.mean_taps > _MOST_REPEATS * max(in_depth.slope, 1)
    ):
        return None
    tiled = _cheapest_of(stacked)
    return tiled.step() if tiled else None


def in_tiles(device: Device, geometry: Geometry, rows: Taps, columns: Taps) -> Step | None:
    """One launch of a tiled kernel, if one of them can do it."""
    tiled = _cheapest(device, _Pass(geometry, rows, columns))
    return tiled.step() if tiled else None


def _cheapest(device: Device, one: _Pass) -> _Tiled | None:
    if is_integer_mean(*one) or value_type(*one) != sum_type(one.geometry.source_dtype):
        return None
    return _cheapest_of(Stacked(device, one.geometry, Triples(one.rows), Triples(one.columns)))


def _cheapest_of(stacked: Stacked) -> _Tiled | None:
    launch = min(_candidates(stacked), key=lambda launch: launch.cost, default=None) if stacked.fits else None
    return _Tiled(stacked, launch) if launch else None


def _candidates(stacked: Stacked) -> Iterator[Launch]:
    """Estimates take time, so they end where the choice is clear."""
    taps = stacked.rows.longest * stacked.columns.longest
    is_wide = stacked.has_dense_pixels and stacked.channels * stacked.source_size > _WIDE_PIXEL
    if is_wide and (launch := patches(stacked)):
        yield launch
        if taps <= _FEW_TAPS:
            return
    if not stacked.has_dense_lines or (not is_wide and max(stacked.lines, stacked.line.source_size) < _FEWEST_LINES):
        return
    source_size, target_size = stacked.array_sizes()
    natural, other = (
        (vertical_first, horizontal_first) if source_size >= target_size else (horizontal_first, vertical_first)
    )
    if launch := natural(stacked):
        yield launch
        if (stacked.rows.slope >= 1) == (stacked.columns.slope >= 1):
            return
    if launch := other(stacked):
        yield launch._replace(cost=launch.cost * _PRICE_OF_NARROW_ACCESSES)


def _is_dense_enough(geometry: Geometry) -> bool:
    """Whether both arrays have dense pixels and, unless those are wide, dense lines."""
    columns, channels = geometry.columns, geometry.channels
    width = channels.target_size
    is_wide = width * STORAGE[geometry.source_dtype].itemsize > _WIDE_PIXEL
    has_dense_lines = all(size == 1 or stride == width for size, stride in zip(columns[:2], columns[2:], strict=True))
    return (width == 1 or channels.source_stride == channels.target_stride == 1) and (is_wide or has_dense_lines)


def _halves(whole: _Pass) -> tuple[_Pass, _Pass]:
    """For any ratio: one table at a time, through a dense array of sums. The one that shrinks more goes first."""
    geometry, rows, columns = whole
    rows_go_first = rows.out_size * columns.in_size <= columns.out_size * rows.in_size
    # The sums between the passes are scaled down, so that they cannot overflow either.
    scale = table_headroom(geometry.source_dtype, rows if rows_go_first else columns) ** (1 if rows_go_first else -1)
    rows, columns = replace(rows, weights=rows.weights * scale), replace(columns, weights=columns.weights / scale)
    shape = [axis.target_size for axis in geometry.axes]
    waiting = -2 if rows_go_first else -3
    shape[waiting] = geometry.axes[waiting].source_size
    between = list(zip(geometry.axes, shape, dense_strides(tuple(shape), tuple(range(len(shape)))), strict=True))

    def half(axes: list[Axis], source_dtype: str, target_dtype: str, along_rows: bool) -> _Pass:
        size = axes[-2 if along_rows else -3].target_size
        unchanged = Taps.selecting(np.arange(size), size)
        tables = (rows, unchanged) if along_rows else (unchanged, columns)
        return _Pass(Geometry(tuple(axes[:-3]), axes[-3], axes[-2], axes[-1], source_dtype, target_dtype), *tables)

    into = [axis._replace(target_size=size, target_stride=stride) for axis, size, stride in between]
    out_of = [axis._replace(source_size=size, source_stride=stride) for axis, size, stride in between]
    value = value_type(*whole)
    return (
        half(into, geometry.source_dtype, value, rows_go_first),
        half(out_of, value, geometry.target_dtype, not rows_go_first),
    )


def _through_scratch(first: Step, second: Step, into_scratch: Geometry) -> Step:
    def run(source: int, target: int, scratch: int, stream: int) -> None:
        first.run(source, scratch, None, stream)
        second.run(scratch, target, None, stream)

    size = math.prod(axis.target_size for axis in into_scratch.axes) * STORAGE[into_scratch.target_dtype].itemsize
    return Step(run, first.table_size + second.table_size, size)
