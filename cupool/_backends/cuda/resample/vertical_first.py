"""Launches of vertical_first.cu."""

from __future__ import annotations

import math

import numpy as np

from ...interface import Step
from ..runtime.device import Kernel
from ..runtime.structs import LINE_SIZE, VEC128_BYTES, WARP_SIZE, Struct, ceil_div, fast_divmod, source_extent
from .direct import FAST_DIVMOD_32
from .tiles import TILING, Stacked

# From this many channels on, a tile has too few lines to share weights between, and its pixels share them instead.
_MANY_CHANNELS = 12
# The lines that may share a thread's weights in the columns' pass. More make a tile narrower.
_GROUP_LINES = (8, 4)
# A tile should span this many times the inputs that it has in common with its neighbour.
_OVERLAPS_ACROSS = 6
# The elements of float32 that a warp reads of one line, and the share of those that a tile should have a use for.
_WARP_INPUTS = 4 * WARP_SIZE
_FILLED = 0.8

_PARAMETERS = Struct(
    "VerticalFirstParameters",
    tiling=TILING,
    packs=FAST_DIVMOD_32,
    line_items=FAST_DIVMOD_32,
    source_extent=("int64", 2),
    **dict.fromkeys(
        ("start_multiple", "chunk_lines", "shared_pitch", "shared_pixel", "source_gap", "target_gap"), "int32"
    ),
)


def vertical_first(stacked: Stacked, size: float) -> Step | None:
    """None where the inputs of one output do not fit in shared memory. `size` is as in `Stacked.tile`."""
    pack, in_vector = VEC128_BYTES // stacked.source_size, VEC128_BYTES // stacked.value_size
    pixel = stacked.channels
    is_wide = pixel >= _MANY_CHANNELS and pixel % in_vector == 0
    if is_wide:
        stacked = _with_enough_pixels(stacked, size)
    columns, channels, item_length = stacked.columns, stacked.channels, in_vector if is_wide else 1
    multiple = math.gcd(stacked.line.source_stride, pack)
    # Lines of float32 that start anywhere are best read by whole warps: see apply_rows_by_warps.
    by_warps = stacked.source_size == 4 and multiple == 1 and not is_wide and columns.inputs * channels >= _WARP_INPUTS
    group_lines = (
        1 if is_wide or stacked.is_small else _group_lines(stacked, size, _FILLED * _WARP_INPUTS if by_warps else 0)
    )

    def packs_of(tile_columns: int) -> int:
        starts = np.arange(0, columns.outputs, tile_columns)
        stops = columns.stop[np.minimum(starts + tile_columns, columns.outputs) - 1]
        packs = ceil_div(int((stops * channels - (columns.first[starts] * channels & -multiple)).max()), pack)
        whole = ceil_div(packs, WARP_SIZE) * WARP_SIZE
        has_room = whole * pack * group_lines * stacked.value_size <= stacked.device.tile_size
        return whole if by_warps and has_room and packs >= _FILLED * whole else packs

    def items(tile_columns: int, groups: int = 1) -> tuple[int, int]:
        return groups * group_lines * packs_of(tile_columns), groups * tile_columns * channels // item_length

    tile_columns, band_lines = tile = stacked.tile(size, _most_columns(stacked, group_lines), group_lines, items)
    line_packs = packs_of(tile_columns)
    bundle = in_vector if group_lines > 1 else 1
    pitch = line_packs * pack * bundle * stacked.value_size
    if bundle == 1 and pack > in_vector:  # The padding of SharedSums comes on top of the tile's size.
        pitch += (line_packs * pack - 1) // 32 * VEC128_BYTES
    group_size = group_lines // bundle * pitch
    groups = min(ceil_div(band_lines, group_lines), stacked.device.tile_size * 8 // 7 // group_size)
    if groups == 0:
        return None
    values = {
        "packs": fast_divmod(line_packs),
        "line_items": fast_divmod(tile_columns * channels // item_length),
        "source_extent": [offset * stacked.source_size for offset in source_extent(stacked.geometry)],
        "start_multiple": multiple,
        "chunk_lines": groups * group_lines,
        "shared_pitch": pitch,
        "shared_pixel": channels * bundle * stacked.value_size,
        "source_gap": (pixel - channels) * stacked.source_size,
        "target_gap": (pixel - channels) * stacked.target_size,
    }
    kernel = Kernel("resample/vertical_first.cu", "vertical_first", (*stacked.types, group_lines, is_wide), _PARAMETERS)
    return stacked.step(kernel, tile, values, groups * group_size, items(tile_columns, groups))


def _most_columns(stacked: Stacked, lines: int) -> int:
    """Of a tile with so many lines in shared memory."""
    columns, pack = stacked.columns, VEC128_BYTES // stacked.source_size
    inputs = (stacked.device.tile_size // stacked.value_size // lines - 2 * pack) // stacked.channels
    return max(int((inputs - columns.longest) / max(columns.slope, 1 / columns.outputs)) + 1, 1)


def _group_lines(stacked: Stacked, size: float, fewest_inputs: float) -> int:
    """The most that leave a tile wide enough. Its lines should have `fewest_inputs` elements unless they grow."""
    columns = stacked.columns
    overlap = columns.longest / max(columns.slope, 1 / columns.outputs) - 1  # in outputs
    wanted = max(_OVERLAPS_ACROSS * overlap, fewest_inputs / stacked.channels / max(columns.slope, 1), 1)
    wanted = min(wanted, columns.outputs)
    for lines in _GROUP_LINES:
        if lines <= stacked.lines and min(size * stacked.block_pixels / lines, _most_columns(stacked, lines)) >= wanted:
            return lines
    return 1


def _with_enough_pixels(stacked: Stacked, size: float) -> Stacked:
    """Where there are fewer output pixels than blocks, each block takes a strip of a pixel's channels."""
    pack, channels = VEC128_BYTES // stacked.source_size, stacked.channels
    if size * stacked.block_pixels >= 1 or len(stacked.outer) > 1:
        return stacked
    # A strip is at least a line of the cache.
    strips = [each for each in range(LINE_SIZE // stacked.source_size, channels, pack) if channels % each == 0]
    enough = [each for each in strips if each <= channels * size * stacked.block_pixels]
    return stacked.in_strips(max(enough or strips[:1])) if strips else stacked
