"""Launches of short_tables.cu."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache, partial
from typing import Any, NamedTuple

from ...._base.layout import Geometry
from ...interface import Step
from ..runtime.device import Device, Kernel
from ..runtime.launch import Run
from ..runtime.structs import VEC128_BYTES, Struct, ceil_div, fits_int
from .direct import FEW_TAPS, NARROW_PIXEL, Candidates, DirectArrays, direct_struct, fills, launch_shape
from .packed_taps import PACKED_TAPS, PackedTaps, Uploaded, upload_packed

# The most taps along an axis, and in all unless the arrays are small, for which the kernel is compiled.
_MOST_TAPS = 6
_MOST_PRODUCT = 36
# The items of a thread where pixels fill no vector, and the most weights that it keeps for them.
_ITEMS = 4
_MOST_WEIGHTS = 16
# Rows that a thread walks down, to spread the cost of its columns' weights. More leave the device few, long blocks.
_STRIP_ROWS = 16
# If the columns shrink by more than this, adjacent items put the loads of a warp in too many lines of the cache.
_MOST_ADJACENT_SLOPE = 2


class _Form(NamedTuple):
    """The taps of each table, and the last arguments of the kernel's template."""

    taps: int
    channels: int = 1
    items: int = 1
    is_adjacent: bool = False
    keeps_rows: bool = False
    pixel_length: int = 0


@cache
def _parameters(rank: int) -> Struct:
    fields = {"geometry": direct_struct(rank), "tables": (PACKED_TAPS, 3), "strip_rows": "int32", "gain": "float32"}
    return Struct(f"ShortTablesParameters<{rank}>", **fields)


def short_tables(device: Device, geometry: Geometry, tables: Sequence[PackedTaps]) -> tuple[Candidates, bool]:
    """The candidates, if the tables are short, and whether they should come before the tiled kernels."""
    arrays = DirectArrays.of_geometry(geometry, len(tables))
    if len(tables) == 2 and tables[0].taps.is_identity and not arrays.is_small(device):
        return short_tables(device, geometry, tables[1:])  # the rows then share the columns' weights
    # All tables count as equally long, so that new sizes meet few instances of the kernel.
    taps = max(table.longest for table in tables)
    outputs = math.prod(axis.target_size for axis in arrays.axes)
    # A larger product takes more instructions than two passes, but for a small volume the second launch costs more.
    is_long = taps ** len(tables) > _MOST_PRODUCT
    most_taps = _MOST_TAPS if not is_long else FEW_TAPS if arrays.is_small(device) else 0
    if taps > most_taps or not arrays.fits or not fits_int(outputs // 8):
        return {}, False
    taps += taps == 5

    form = _Form(taps) if is_long else _vector_form(arrays, tables, taps)  # more items would spill their weights
    is_preferred = taps <= FEW_TAPS or form.channels > 1
    rows = _STRIP_ROWS
    while rows > 1 and not fills(device, _counts(arrays, form, rows)[1]):
        rows -= 1
    launches = {
        "table": (_small_form(form) if arrays.is_small(device) and len(tables) < 3 else form, rows),
        "table, tall": (form, 2 * rows),
        "table, short": (form, ceil_div(rows, 2)),
        "table, scalar": (_scalar_form(form), rows),
    }

    def step(form: _Form, strip_rows: int) -> Step:
        uploaded = upload_packed(device, geometry.source_dtype, tables)
        return Step(_launcher(device, geometry, arrays, uploaded, form, strip_rows), uploaded[0].nbytes)

    possible = {name: launch for name, launch in launches.items() if fits_int(_counts(arrays, *launch)[1])}
    return {name: partial(step, *launch) for name, launch in possible.items()}, is_preferred


def _launcher(
    device: Device, geometry: Geometry, arrays: DirectArrays, uploaded: Uploaded, form: _Form, strip_rows: int
) -> Run:
    tables, described, gain = uploaded
    counts, threads = _counts(arrays, form, strip_rows)
    absent = 3 - len(described)
    lengths = [0] * absent + [form.taps] * len(described)
    arguments: tuple[str | int, ...] = (geometry.source_dtype, geometry.target_dtype, arrays.rank, *lengths, *form[1:])
    kernel = Kernel("resample/short_tables.cu", "short_tables", arguments, _parameters(arrays.rank))
    values: dict[str, Any] = {"geometry": arrays.packed(counts, threads), "tables": [(0,) * 5] * absent + described}
    values |= {"strip_rows": strip_rows, "gain": gain}
    by_element = partial(_launcher, device, geometry, arrays, uploaded, _scalar_form(form), strip_rows)
    misaligned = arrays.misaligned((form.channels, form.items if form.is_adjacent else form.channels), by_element)
    blocks, block_size = launch_shape(device, threads)
    return device.launcher(kernel, blocks, values, tables, misaligned=misaligned, threads=block_size)


def _scalar_form(form: _Form) -> _Form:
    return form._replace(channels=1, items=min(form.items * form.channels, _ITEMS), is_adjacent=False)


def _small_form(form: _Form) -> _Form:
    """One of few, for an array so small that a compilation costs more than it can save."""
    return _Form(max(form.taps, FEW_TAPS), form.channels, form.items if form.is_adjacent else 1, form.is_adjacent)


def _vector_form(arrays: DirectArrays, tables: Sequence[PackedTaps], taps: int) -> _Form:
    # Where most input rows serve two or more output rows.
    keeps_rows = len(tables) > 1 and (tables[-2].slope < 1 or round(2 * tables[-2].slope) <= taps)
    if arrays.has_dense_pixels(0) and arrays.has_dense_pixels(1):
        pack = min(*(arrays.alignment(array, arrays.channels, 1) for array in (0, 1)), 8)
        if pack * max(arrays.itemsizes) >= VEC128_BYTES // 2 and pack > 1:
            return _Form(taps, pack, 1, False, keeps_rows)
    pixel_length = arrays.channels if arrays.channels <= NARROW_PIXEL and arrays.has_dense_rows(0) else 0
    items = min(_ITEMS, _MOST_WEIGHTS // taps)
    if arrays.has_dense_rows(1) and tables[-1].slope <= _MOST_ADJACENT_SLOPE:
        vector = arrays.alignment(1, arrays.axes[-2].target_size * arrays.channels, 2)
        vector = math.gcd(vector, 2 * items if taps ** (len(tables) - 1) <= FEW_TAPS else items)
        if vector >= min(items, VEC128_BYTES // arrays.itemsizes[1]):
            return _Form(taps, 1, vector, True, keeps_rows, pixel_length)
    return _Form(taps, 1, items, False, keeps_rows, pixel_length)


def _counts(arrays: DirectArrays, form: _Form, strip_rows: int) -> tuple[list[int], int]:
    """The ``tiles`` of each axis, and the number of threads."""
    counts = arrays.tile_counts((1, strip_rows, 1, form.channels))
    counts[-2] = ceil_div(counts[-2] * counts[-1], form.items)
    return counts, math.prod(counts[:-1])
