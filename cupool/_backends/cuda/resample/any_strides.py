"""Launches of any_strides.cu."""

from __future__ import annotations

from functools import cache

from ...._base.dtypes import STORAGE
from ...._base.layout import Geometry
from ...._tables.taps import Taps
from ...interface import Step
from ..runtime.device import Device, Kernel
from ..runtime.structs import (
    BLOCK_SIZE,
    FAST_DIVMOD,
    LONGEST_RUN,
    WARP_SIZE,
    Struct,
    batch_rank,
    ceil_div,
    fast_divmod,
    geometry_struct,
    index_type,
    pack_length,
    packed_geometry,
    plane_count,
)
from .runs import RUN_TABLE, runs_of
from .sums import table_headroom, value_type

# Pixels of at least this many packs fill the sectors that they touch.
_PACKS_IN_WIDE_PIXEL = 2


@cache
def _parameters(rank: int) -> Struct:
    fields = {"geometry": geometry_struct(rank), "rows": RUN_TABLE, "columns": RUN_TABLE}
    return Struct(f"AnyStridesParameters<{rank}>", **fields, groups="int64", packs_in_pixel=FAST_DIVMOD, gain="float32")


def any_strides(device: Device, geometry: Geometry, rows: Taps, columns: Taps) -> Step:
    types = geometry.source_dtype, geometry.target_dtype
    value = value_type(geometry, rows, columns)
    channels = geometry.channels.target_size
    is_wide = channels >= _PACKS_IN_WIDE_PIXEL * pack_length(*types)
    pack = min(pack_length(*types), 4 * pack_length(value)) if is_wide else 1
    lanes = WARP_SIZE if not is_wide and columns.longest > LONGEST_RUN else 1
    groups = plane_count(geometry) * rows.out_size * columns.out_size * ceil_div(channels, pack)
    blocks = ceil_div(groups * lanes, BLOCK_SIZE)

    down, across = (table_headroom(geometry.source_dtype, taps) for taps in (rows, columns))
    weights = (rows.weights * down).astype(STORAGE[value]), (columns.weights * across).astype(STORAGE[value])
    tables = device.upload(runs_of(rows), weights[0], runs_of(columns), weights[1])
    values = {
        "geometry": packed_geometry(geometry),
        "rows": (*tables.addresses[:2], rows.step),
        "columns": (*tables.addresses[2:], columns.step),
        "groups": groups,
        "gain": 1 / (down * across),
        "packs_in_pixel": fast_divmod(ceil_div(channels, pack)),
    }
    rank = batch_rank(geometry)
    index = index_type(geometry, blocks * BLOCK_SIZE, len(rows.weights), len(columns.weights))
    is_long = max(rows.longest, columns.longest) > LONGEST_RUN
    kernel = Kernel(
        "resample/any_strides.cu", "any_strides", (*types, value, index, rank, pack, lanes, is_long), _parameters(rank)
    )
    return Step(device.launcher(kernel, blocks, values, tables), tables.nbytes)
