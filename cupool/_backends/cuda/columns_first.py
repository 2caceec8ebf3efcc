"""Launches of columns_first.cu."""

from __future__ import annotations

import math

import numpy as np

from .device import Kernel
from .structs import WORD_SIZE, Struct, ceil_div, divisor
from .tiles import LINES_PER_THREAD, SECTOR_SIZE, SHORT_DIVISOR, TILING, Launch, Stacked, in_warps, slab_size
from .triples import Triples

_STAGED_LENGTH = 7  # kStagedLength

_PARAMETERS = Struct(
    "ColumnsFirstParameters",
    tiling=TILING,
    **dict.fromkeys(("packs", "line_items", "span_words"), SHORT_DIVISOR),
    **dict.fromkeys(("chunk_lines", "slab_size", "staging_start", "staging_pitch", "is_one_span"), "int32"),
)


def columns_first(stacked: Stacked) -> Launch | None:
    """None where the input lines of one output do not fit in shared memory."""
    rows, columns, channels = stacked.rows, stacked.columns, stacked.channels
    in_word = WORD_SIZE // stacked.target_size
    axes = (*stacked.outer, stacked.line)
    is_staged = any(axis.target_stride % in_word for axis in axes if axis.target_size > 1)
    pack = _STAGED_LENGTH if is_staged else in_word
    staged_size = stacked.target_size if is_staged else 0
    room = stacked.device.tile_size - 512  # what pads the slabs and the staged lines

    in_sector = SECTOR_SIZE // stacked.target_size
    width = stacked.tile_widths(1 if is_staged else in_sector // math.gcd(in_sector, channels))
    length = np.ceil(width * channels / pack) * pack
    # A chunk of n output lines needs about (n - 1) * slope + longest input lines.
    slope = max(rows.slope, 1 / rows.outputs)
    staged_per_input = (length + in_word) * staged_size / slope
    in_lines = (room + (rows.longest - slope) * staged_per_input) // (length * stacked.value_size + staged_per_input)
    in_lines -= in_lines % LINES_PER_THREAD
    chunk = np.maximum((in_lines - rows.longest) // slope + 1, 1)
    across = np.ceil(columns.outputs / width)
    lines = stacked.band_heights(across, chunk)
    chunk = np.minimum(chunk, lines)

    groups = np.ceil(((chunk - 1) * slope + rows.longest) / LINES_PER_THREAD)
    spread = 1 + columns.slope * stacked.source_size / 4  # 128-byte lines that a warp's load touches
    per_item = 40 + 8 * columns.mean_taps + LINES_PER_THREAD * (5 + max(4, 3 * spread) * columns.mean_taps)
    along = in_warps(groups * length) * per_item
    down = in_warps(chunk * length / pack) * (45 + rows.longest * (8 + 2 * pack) + (40 if is_staged else 0))
    instructions = lines / chunk * (down + along + 60 * 256)
    moved = stacked.block_bytes(width, lines, channels, skips_lines=False)
    chosen = stacked.best(across, lines, moved, instructions, in_lines >= rows.longest)
    if not chosen:
        return None
    index, cost = chosen
    tile_columns, band_lines = int(width[index[0], 0]), int(lines[index])

    most_lines = int(in_lines[index[0], 0])
    line_length = tile_columns * channels
    packs = ceil_div(line_length, pack)
    staging_pitch = line_length + (stacked.line.target_stride - line_length) % in_word
    chunk_lines = min(_lines_served_by(most_lines, rows), band_lines, int(chunk[index]) * 9 // 8)
    piece = pack if is_staged else WORD_SIZE // stacked.value_size
    slab = slab_size(most_lines * packs * piece * stacked.value_size, pack // piece)
    staging_start = ceil_div(slab * pack // piece, WORD_SIZE) * WORD_SIZE
    is_one_span = tile_columns == columns.outputs and stacked.line.target_stride == line_length
    values = {
        "packs": divisor(packs),
        "line_items": divisor(packs * pack),
        "span_words": divisor(max(line_length * (chunk_lines if is_one_span else 1) // in_word, 1)),
        "chunk_lines": chunk_lines,
        "slab_size": slab,
        "staging_start": staging_start,
        "staging_pitch": staging_pitch * stacked.target_size,
        "is_one_span": is_one_span,
    }
    shared_size = staging_start + (chunk_lines * staging_pitch + in_word) * staged_size
    kernel = Kernel("columns_first.cu", "columns_first", (*stacked.types, is_staged), _PARAMETERS)
    return Launch(kernel, tile_columns, band_lines, values, cost, shared_size)


def _lines_served_by(in_lines: int, rows: Triples) -> int:
    """How many neighbouring output lines never need more than `in_lines` inputs, wherever in a stack they start."""
    planes, rest = np.divmod(rows.first + in_lines, rows.inputs)
    stop = planes * rows.outputs + np.searchsorted(rows.stop, rest, side="right")
    return int((stop - np.arange(rows.outputs)).min())
