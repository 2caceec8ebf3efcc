"""Launches of vertical_first.cu."""

from __future__ import annotations

import numpy as np

from ..runtime.device import Kernel
from ..runtime.structs import VEC128_BYTES, Struct, ceil_div, fast_divmod, source_extent
from .direct import FAST_DIVMOD_32
from .tiles import LINES_PER_THREAD, TILING, Stacked, TiledLaunch

# From this many channels on, a tile has too few lines to share weights between, and its pixels share them instead.
_MANY_CHANNELS = 12
# A tile should span this many windows, or most of its inputs are also its neighbours'.
_WINDOWS_ACROSS = 4

_PARAMETERS = Struct(
    "VerticalFirstParameters",
    tiling=TILING,
    packs=FAST_DIVMOD_32,
    line_items=FAST_DIVMOD_32,
    source_extent=("int64", 2),
    start_multiple="int32",
    chunk_lines="int32",
    shared_pitch="int32",
)


def vertical_first(stacked: Stacked, size: float) -> TiledLaunch | None:
    """None where the inputs of one output do not fit in shared memory. `size` is as in `Stacked.tile`."""
    columns, channels = stacked.columns, stacked.channels
    pack, in_vector = VEC128_BYTES // stacked.source_size, VEC128_BYTES // stacked.value_size
    is_wide = channels >= _MANY_CHANNELS and channels % in_vector == 0
    group_lines, item_length = (1, in_vector) if is_wide else (LINES_PER_THREAD, 1)
    room = stacked.device.tile_size // stacked.value_size  # in sums; their padding comes on top

    good_lines = max(min(group_lines, room // (_WINDOWS_ACROSS * columns.longest * channels)), 1)
    most_inputs = (room // good_lines - 2 * pack) // channels
    most_columns = max(int((most_inputs - columns.longest) / max(columns.slope, 1 / columns.outputs)) + 1, 1)
    tile_columns, band_lines = stacked.tile(size, most_columns, good_lines)

    multiple = next((length for length in (pack, pack // 2) if stacked.line.source_stride % length == 0), 1)
    starts = np.arange(0, columns.outputs, tile_columns)
    stops = columns.stop[np.minimum(starts + tile_columns, columns.outputs) - 1]
    line_packs = ceil_div(int((stops * channels - (columns.first[starts] * channels & -multiple)).max()), pack)
    padding = (line_packs * pack - 1) // 32 * VEC128_BYTES if pack > in_vector else 0  # as in shared_address
    pitch = line_packs * pack * stacked.value_size + padding
    chunk_lines = min(band_lines, stacked.device.tile_size * 8 // 7 // pitch)
    if chunk_lines == 0:
        return None
    if group_lines < chunk_lines < band_lines:
        chunk_lines -= chunk_lines % group_lines
    values = {
        "packs": fast_divmod(line_packs),
        "line_items": fast_divmod(tile_columns * channels // item_length),
        "source_extent": [offset * stacked.source_size for offset in source_extent(stacked.geometry)],
        "start_multiple": multiple,
        "chunk_lines": chunk_lines,
        "shared_pitch": pitch,
    }
    kernel = Kernel("resample/vertical_first.cu", "vertical_first", (*stacked.types, is_wide), _PARAMETERS)
    items = max(chunk_lines * line_packs, ceil_div(chunk_lines, group_lines) * tile_columns * channels // item_length)
    return TiledLaunch(kernel, tile_columns, band_lines, values, chunk_lines * pitch, items)
