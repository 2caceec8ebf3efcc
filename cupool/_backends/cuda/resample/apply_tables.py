"""Choose the kernels for a pass of sums, by the tables' structure and the arrays' strides.

In order of preference: a stencil, which needs no table; short tables, held in registers; tiles in shared memory; one
table at a time; and the kernel for any strides. Where several can do a pass, the others are candidates for `autotune`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ...._base.dtypes import STORAGE, sum_type
from ...._base.layout import Axis, Geometry, dense_strides
from ...._tables.taps import Taps
from ...interface import WORKSPACE_ALIGNMENT, Step
from ..runtime.device import Device
from .any_strides import any_strides
from .direct import Candidates, in_order
from .horizontal_first import horizontal_first
from .packed_taps import PackedTaps
from .scans import long_sums
from .short_tables import short_tables
from .stencil_sums import stencil_sums
from .sums import is_integer_mean, table_headroom, value_type
from .tiles import Stacked
from .vertical_first import vertical_first

# The tiled kernels share weights between lines, which fewer than this do not repay.
_FEWEST_LINES = 3
# Up to this many taps in all, their product costs less than two passes.
_FEW_TAPS_IN_ALL = 36
# Blocks that each own fewer outputs than this leave most threads idle in their second pass, or the device without work.
_FEWEST_BLOCK_OUTPUTS = 16
# The tiles that `autotune` tries, as multiples of the usual work.
_TILE_SIZES = {"": 1.0, ", small": 0.5, ", large": 2.0}


def apply_tables(device: Device, geometry: Geometry, rows: Taps, columns: Taps) -> Step:
    if step := long_sums(device, geometry, rows, columns):
        return step
    stencils, is_preferred = stencil_sums(device, geometry, without_identities(rows, columns))
    # A plan's workspace is sized for dense arrays, so strides have no say in whether a pass needs some.
    is_long = rows.longest * columns.longest > _FEW_TAPS_IN_ALL and min(rows.longest, columns.longest) > 1
    if is_long and not stencils and _needs_two_passes(device, geometry, PackedTaps(rows), PackedTaps(columns)):
        return _in_two_passes(device, geometry, rows, columns)
    by_tables = partial(_by_tables, device, geometry, rows, columns)
    return device.choose(in_order(stencils, {"tables": by_tables}, is_preferred)) if stencils else by_tables()


def in_one_launch(device: Device, geometry: Geometry, rows: PackedTaps, columns: PackedTaps) -> Step | None:
    """What `apply_tables` gives for tables that are no stencils, if that is one launch on packed tables."""
    if rows.longest * columns.longest > _FEW_TAPS_IN_ALL and _needs_two_passes(device, geometry, rows, columns):
        return None
    candidates = _with_packed_taps(device, geometry, rows, columns)
    return device.choose(candidates) if candidates else None


def apply_to_volumes(device: Device, geometry: Geometry, *tables: Taps) -> Step | None:
    """One launch of a direct kernel. Longer tables take a pass over the planes and another across them."""
    stencils, is_preferred = stencil_sums(device, geometry, tables)
    short: Candidates = {}
    if not is_preferred and _has_plain_sums(geometry, tables):
        short, _ = short_tables(device, geometry, list(map(PackedTaps, tables)))
    return device.choose(short | stencils) if short or is_preferred else None


def without_identities(*tables: Taps) -> Sequence[Taps]:
    """The direct kernels treat the axes of leading identities as batch axes."""
    return without_identities(*tables[1:]) if tables and tables[0].is_identity else tables


def _has_plain_sums(geometry: Geometry, tables: Sequence[Taps]) -> bool:
    """Whether the kernels that take packed tables are exact enough."""
    return value_type(geometry, *tables) == sum_type(geometry.source_dtype) and not is_integer_mean(geometry, *tables)


def _by_tables(device: Device, geometry: Geometry, rows: Taps, columns: Taps) -> Step:
    candidates = _with_packed_taps(device, geometry, PackedTaps(rows), PackedTaps(columns))
    return device.choose(candidates) if candidates else any_strides(device, geometry, rows, columns)


def _with_packed_taps(device: Device, geometry: Geometry, rows: PackedTaps, columns: PackedTaps) -> Candidates:
    if not _has_plain_sums(geometry, (rows.taps, columns.taps)):
        return {}
    short, is_short = short_tables(device, geometry, (rows, columns))
    return in_order(short, _tiled(Stacked(device, geometry, rows, columns), not is_short), is_short)


def _tiled(stacked: Stacked, is_default: bool) -> Candidates:
    """The pass that reads or writes the larger array does it in whole vectors, unless the other order saves work."""
    rows, columns = stacked.rows, stacked.columns
    is_one_line = stacked.channels == 1 and max(stacked.lines, stacked.line.source_size) < _FEWEST_LINES
    if is_one_line or not (stacked.fits and rows.fits and columns.fits):
        return {}
    orders = {"vertical first": vertical_first, "horizontal first": horizontal_first}
    shrinks = stacked.source_bytes >= stacked.target_bytes
    if (rows.slope - 1) * (columns.slope - 1) < 0:
        shrinks = rows.slope > 1
    if not shrinks:
        orders = dict(reversed(orders.items()))

    def step(order: str, size: float) -> Step:
        steps = (each(stacked, size) for each in (orders[order], *orders.values()))
        return next(filter(None, steps), None) or any_strides(stacked.device, stacked.geometry, rows.taps, columns.taps)

    sizes = _TILE_SIZES if is_default else {"": 1.0}
    return {order + name: partial(step, order, size) for order in orders for name, size in sizes.items()}


def _needs_two_passes(device: Device, geometry: Geometry, rows: PackedTaps, columns: PackedTaps) -> bool:
    """Whether the taps are too many for the tiled kernels, or the outputs too few."""
    if not _has_plain_sums(geometry, (rows.taps, columns.taps)):
        return True
    stacked = Stacked(device, geometry, rows, columns)
    run = min(stacked.columns.longest * stacked.channels, stacked.rows.longest * 8) * stacked.value_size
    return (
        not (stacked.rows.fits and stacked.columns.fits)
        or run > device.tile_size // 2
        or stacked.target_bytes // stacked.target_size < _FEWEST_BLOCK_OUTPUTS * stacked.wanted_blocks
    )


def _in_two_passes(device: Device, geometry: Geometry, rows: Taps, columns: Taps) -> Step:
    """One table at a time, through a dense array of sums. The one that shrinks more goes first."""
    rows_go_first = rows.out_size * columns.in_size <= columns.out_size * rows.in_size
    value = value_type(geometry, rows, columns)
    # The sums between the passes are scaled down, so that they cannot overflow either.
    scale = table_headroom(geometry.source_dtype, rows if rows_go_first else columns) ** (1 if rows_go_first else -1)
    if not is_integer_mean(geometry, rows, columns):
        rows, columns = replace(rows, weights=rows.weights * scale), replace(columns, weights=columns.weights / scale)
    shape = [axis.target_size for axis in geometry.axes]
    waiting = -2 if rows_go_first else -3
    shape[waiting] = geometry.axes[waiting].source_size
    between = list(zip(geometry.axes, shape, dense_strides(tuple(shape), tuple(range(len(shape)))), strict=True))

    def half(axes: list[Axis], source_dtype: str, target_dtype: str, along_rows: bool) -> Step:
        size = axes[-2 if along_rows else -3].target_size
        unchanged = Taps.selecting(np.arange(size), size)
        one = Geometry(tuple(axes[:-3]), axes[-3], axes[-2], axes[-1], source_dtype, target_dtype)
        return apply_tables(device, one, *((rows, unchanged) if along_rows else (unchanged, columns)))

    into = [axis._replace(target_size=size, target_stride=stride) for axis, size, stride in between]
    out_of = [axis._replace(source_size=size, source_stride=stride) for axis, size, stride in between]
    first = half(into, geometry.source_dtype, value, rows_go_first)
    second = half(out_of, value, geometry.target_dtype, not rows_go_first)
    size = math.prod(shape) * STORAGE[value].itemsize
    size += -size % WORKSPACE_ALIGNMENT

    def run(source: int, target: int, scratch: int, stream: int) -> None:
        first.run(source, scratch, scratch + size, stream)
        second.run(scratch, target, scratch + size, stream)

    return Step(run, first.table_size + second.table_size, size + max(first.scratch_size, second.scratch_size))
