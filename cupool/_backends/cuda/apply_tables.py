"""Launches of apply_tables.cu: tiles where rows of few channels are dense, pixels otherwise."""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._dtypes import STORAGE, sum_type
from ..._layout import Geometry
from ..._tables.taps import Taps
from ..interface import Step
from .device import Device, Kernel
from .structs import (
    BLOCK_SIZE,
    DIVISOR,
    POINTER,
    WARP_SIZE,
    Struct,
    batch_rank,
    ceil_div,
    divisor,
    geometry_struct,
    index_type,
    pack_length,
    packed_geometry,
    plane_count,
)

_LONGEST_RUN = 32  # kLongestRun in sums.cuh
# Bytes of shared memory for a tile: with the 64 KB of the smallest multiprocessor, four blocks still fit.
_TILE_SIZE = 16 * 1024
# Elements in a line of a tile, and in a whole one, if they fit: a few packs for each thread.
_TILE_WIDTH = 512
_TILE_ELEMENTS = 4096
# Pixels of at least this many packs fill the sectors that they touch.
_WIDE_PIXEL = 2

_RUN = Struct("Run", first="int32", count="int32", offset="int64")
_TABLE = Struct("Table", runs=POINTER, weights=POINTER, step="int64")


class _Tiling(NamedTuple):
    lines: int
    columns: int
    spans: NDArray[np.int32]
    packs_in: int


@cache
def _parameters(name: str, rank: int) -> Struct:
    own = {
        "Pixel": {"groups": "int64", "packs_in_pixel": DIVISOR},
        "Tile": {
            "spans": POINTER,
            "lines": "int64",
            "tiles_across": DIVISOR,
            "packs_in": DIVISOR,
            "packs_out": DIVISOR,
            "tile_lines": "int32",
            "tile_columns": "int32",
        },
    }[name]
    struct = Struct(f"{name}Parameters<{rank}>", geometry=geometry_struct(rank), rows=_TABLE, columns=_TABLE, **own)
    struct.refers_to(_RUN)
    return struct


def apply_tables(device: Device, geometry: Geometry, rows: Taps, columns: Taps) -> Step:
    types = geometry.source_dtype, geometry.target_dtype
    value_type = STORAGE[sum_type(geometry.source_dtype)]
    pack = pack_length(*types)
    channels = geometry.channels.target_size
    is_wide = channels >= _WIDE_PIXEL * pack
    lines = plane_count(geometry) * rows.out_size
    tiling = None if is_wide else _tiling(device, geometry, columns, lines, pack, value_type.itemsize)

    arrays = [array for taps in (rows, columns) for array in (_runs(taps), taps.weights.astype(value_type))]
    tables = device.upload(*arrays, *([tiling.spans] if tiling else []))
    values: dict[str, Any] = {
        "geometry": packed_geometry(geometry),
        "rows": (*tables.addresses[0:2], rows.step),
        "columns": (*tables.addresses[2:4], columns.step),
    }
    shared_size = 0
    shape: list[int]
    if tiling:
        name, shape = "Tile", [pack]
        blocks = ceil_div(lines, tiling.lines) * len(tiling.spans)
        shared_size = tiling.lines * tiling.packs_in * pack * value_type.itemsize
        values |= {
            "spans": tables.addresses[4],
            "lines": lines,
            "tiles_across": divisor(len(tiling.spans)),
            "packs_in": divisor(tiling.packs_in),
            "packs_out": divisor(ceil_div(tiling.columns * channels, pack)),
            "tile_lines": tiling.lines,
            "tile_columns": tiling.columns,
        }
    else:
        pack = pack if is_wide else 1
        lanes = WARP_SIZE if not is_wide and columns.longest > _LONGEST_RUN else 1
        name, shape = "Pixel", [pack, lanes]
        groups = lines * columns.out_size * ceil_div(channels, pack)
        blocks = ceil_div(groups * lanes, BLOCK_SIZE)
        values |= {"groups": groups, "packs_in_pixel": divisor(ceil_div(channels, pack))}

    rank = batch_rank(geometry)
    index = index_type(geometry, blocks * BLOCK_SIZE, lines, len(rows.weights), len(columns.weights))
    arguments: tuple[str | int, ...] = (*types, index, rank, *shape, max(rows.longest, columns.longest) > _LONGEST_RUN)
    kernel = Kernel("apply_tables.cu", f"apply_to_{name.lower()}s", arguments, _parameters(name, rank))
    return Step(device.launcher(kernel, blocks, values, tables, shared_size), tables.nbytes)


def _runs(taps: Taps) -> NDArray[np.void]:
    runs = np.empty(taps.out_size, _RUN.dtype)
    runs["first"], runs["count"], runs["offset"] = taps.first, taps.count, taps.offset
    return runs


def _tiling(
    device: Device, geometry: Geometry, columns: Taps, lines: int, pack: int, value_size: int
) -> _Tiling | None:
    """None where rows are not dense, or the inputs of one pack of outputs do not fit in shared memory."""
    if not _has_dense_rows(geometry):
        return None
    channels = geometry.channels.target_size
    packs_that_fit = _TILE_SIZE // (pack * value_size)
    across = ceil_div(columns.out_size * channels, _TILE_WIDTH)
    while True:
        width = ceil_div(columns.out_size, across * pack) * pack  # whole packs keep the tiles' stores aligned
        starts = np.arange(0, columns.out_size, width)
        first = np.minimum.reduceat(columns.first, starts)
        stop = np.maximum.reduceat(columns.first + columns.count, starts)
        packs_in = max(ceil_div(int((stop * channels - first * channels // pack * pack).max()), pack), 1)
        if packs_in <= packs_that_fit:
            break
        if width == pack:
            return None
        across *= 2

    to_fill_device = ceil_div(lines * len(starts), 2 * device.multiprocessors)
    to_fill_block = ceil_div(BLOCK_SIZE * pack, width * channels)
    height = min(
        max(to_fill_device, to_fill_block), ceil_div(_TILE_ELEMENTS, width * channels), packs_that_fit // packs_in
    )
    return _Tiling(height, width, np.stack([first, stop], axis=1).astype(np.int32), packs_in)


def _has_dense_rows(geometry: Geometry) -> bool:
    columns, channels = geometry.columns, geometry.channels
    width = channels.target_size
    return (
        (width == 1 or channels.source_stride == channels.target_stride == 1)
        and (columns.source_size == 1 or columns.source_stride == width)
        and (columns.target_size == 1 or columns.target_stride == width)
    )
