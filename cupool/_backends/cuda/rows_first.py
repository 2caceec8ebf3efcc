"""Launches of rows_first.cu."""

from __future__ import annotations

import numpy as np

from .device import Kernel
from .structs import WORD_SIZE, Struct, ceil_div, divisor
from .tiles import LINES_PER_THREAD, SHORT_DIVISOR, TILING, Launch, Stacked, in_warps, slab_size

# From this many channels on, a tile has too few lines to share weights between, and its pixels share them instead.
_WIDE_PIXEL = 12

_PARAMETERS = Struct(
    "RowsFirstParameters",
    tiling=TILING,
    packs=SHORT_DIVISOR,
    line_items=SHORT_DIVISOR,
    source_extent=("int64", 2),
    chunk_lines="int32",
    slab_size="int32",
)


def rows_first(stacked: Stacked) -> Launch | None:
    """None where the inputs of one output do not fit in shared memory."""
    rows, columns, channels = stacked.rows, stacked.columns, stacked.channels
    pack, in_word = WORD_SIZE // stacked.source_size, WORD_SIZE // stacked.value_size
    is_wide = channels >= _WIDE_PIXEL and channels % in_word == 0
    group_lines, item_length = (1, in_word) if is_wide else (LINES_PER_THREAD, 1)
    room = stacked.device.tile_size // (pack * stacked.value_size) - 8  # in packs, less what pads the slabs

    width = stacked.tile_widths()
    packs = np.ceil(stacked.input_columns(width) * channels / pack) + (width < columns.outputs)
    chunk = np.maximum(room // packs, 1)
    chunk = np.where(chunk > group_lines, chunk - chunk % group_lines, chunk)
    across = np.ceil(columns.outputs / width)
    lines = stacked.band_heights(across, chunk)
    chunk = np.minimum(chunk, lines)

    is_aligned = stacked.line.source_stride * stacked.source_size % 8 == 0
    tap = (7 if is_aligned else 28) + pack * (1 if pack == in_word else 2.5)
    down = in_warps(chunk * packs) * (30 + 12 * rows.depth + rows.longest * tap)
    per_item = 40 + 12 * columns.mean_taps + group_lines * (6 + 4 * columns.mean_taps)
    along = in_warps(np.ceil(chunk / group_lines) * width * channels / item_length) * per_item
    instructions = lines / chunk * (down + along + 30 * 256)
    chosen = stacked.best(across, lines, stacked.block_bytes(width, lines, channels), instructions, packs < 0.9 * room)
    if not chosen:
        return None
    index, cost = chosen
    tile_columns, band_lines = int(width[index[0], 0]), int(lines[index])

    starts = np.arange(0, columns.outputs, tile_columns)
    stops = columns.stop[np.minimum(starts + tile_columns, columns.outputs) - 1]
    line_packs = ceil_div(int((stops * channels - (columns.first[starts] * channels & -pack)).max()), pack)
    chunk_lines = min(int(chunk[index]), (room + room // 8) // line_packs)
    if chunk_lines == 0:
        return None
    slab = slab_size(chunk_lines * line_packs * WORD_SIZE, pack // in_word)
    reaches = [(axis.source_size - 1) * axis.source_stride * stacked.source_size for axis in stacked.geometry.axes]
    values = {
        "packs": divisor(line_packs),
        "line_items": divisor(tile_columns * channels // item_length),
        "source_extent": (
            sum(min(reach, 0) for reach in reaches),
            sum(max(reach, 0) for reach in reaches) + stacked.source_size,
        ),
        "chunk_lines": chunk_lines,
        "slab_size": slab,
    }
    kernel = Kernel("rows_first.cu", "rows_first", (*stacked.types, is_wide), _PARAMETERS)
    return Launch(kernel, tile_columns, band_lines, values, cost, slab * pack // in_word)
