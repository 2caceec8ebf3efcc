"""Launches of vertical_first.cu."""

from __future__ import annotations

import math

import numpy as np

from ..runtime.device import Kernel
from ..runtime.structs import BLOCK_SIZE, VEC128_BYTES, WARP_SIZE, Struct, ceil_div, fast_divmod, source_extent
from .tiles import FAST_DIVMOD_32, LINES_PER_THREAD, TILING, Grid, Launch, Stacked, Work, warps

# From this many channels on, a tile has too few lines to share weights between, and its pixels share them instead.
_WIDE_PIXEL = 12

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


def vertical_first(stacked: Stacked) -> Launch | None:
    """None where the inputs of one output do not fit in shared memory."""
    columns, channels = stacked.columns, stacked.channels
    pack, in_vector = VEC128_BYTES // stacked.source_size, VEC128_BYTES // stacked.value_size
    is_wide = channels >= _WIDE_PIXEL and channels % in_vector == 0
    group_lines, item_length = (1, in_vector) if is_wide else (LINES_PER_THREAD, 1)
    room = stacked.device.tile_size // (pack * stacked.value_size)  # in packs; their padding comes on top

    width = stacked.tile_widths()
    packs = np.ceil(stacked.input_columns(width) * channels / pack) + (width < columns.outputs)
    chunk = np.maximum(room // packs, 1)
    chunk = np.where(chunk > group_lines, chunk - chunk % group_lines, chunk)
    across = np.ceil(columns.outputs / width)
    lines = stacked.band_heights(across, chunk)
    chunk = np.minimum(chunk, lines)

    work = _work(stacked, width, lines, chunk, packs, is_wide)
    chosen = stacked.best(across, lines, work, packs < 0.9 * room)
    if not chosen:
        return None
    index, cost = chosen
    tile_columns, band_lines = int(width[index[0], 0]), int(lines[index])

    stride = math.gcd(stacked.layer.source_stride, stacked.line.source_stride)
    multiple = next((length for length in (pack, pack // 2) if stride % length == 0), 1)
    starts = np.arange(0, columns.outputs, tile_columns)
    stops = columns.stop[np.minimum(starts + tile_columns, columns.outputs) - 1]
    line_packs = ceil_div(int((stops * channels - (columns.first[starts] * channels & -multiple)).max()), pack)
    padding = (line_packs * pack - 1) // 32 * VEC128_BYTES if pack > in_vector else 0  # as in place_of
    pitch = line_packs * pack * stacked.value_size + padding
    chunk_lines = min(int(chunk[index]), stacked.device.tile_size * 8 // 7 // pitch)
    if chunk_lines == 0:
        return None
    values = {
        "packs": fast_divmod(line_packs),
        "line_items": fast_divmod(tile_columns * channels // item_length),
        "source_extent": [offset * stacked.source_size for offset in source_extent(stacked.geometry)],
        "start_multiple": multiple,
        "chunk_lines": chunk_lines,
        "shared_pitch": pitch,
    }
    kernel = Kernel(
        "resample/vertical_first.cu", "vertical_first", (*stacked.types, is_wide, bool(stacked.layers)), _PARAMETERS
    )
    return Launch(kernel, tile_columns, band_lines, values, cost, chunk_lines * pitch)


def _work(stacked: Stacked, width: Grid, lines: Grid, chunk: Grid, packs: Grid, is_wide: bool) -> Work:
    """The numbers are counts of the instructions in the kernel's loops."""
    rows, columns, channels = stacked.rows, stacked.columns, stacked.channels
    pack, in_vector = VEC128_BYTES // stacked.source_size, VEC128_BYTES // stacked.value_size
    misalignment = stacked.line.source_stride * stacked.source_size % VEC128_BYTES

    down = warps(chunk * packs)
    tap = 7 + (22 if misalignment % 8 else 0) + pack * {1: 3, 2: 2}.get(stacked.source_size, 1)
    instructions = down * (24 + 7 * rows.depth + rows.longest * tap) + 20 * BLOCK_SIZE / WARP_SIZE
    lines_touched = 4 + np.minimum(WARP_SIZE / packs, chunk)
    requests = down * (
        rows.mean_taps * lines_touched * (2 if misalignment % 8 else 1.5 if misalignment else 1)
        + rows.depth
        + 4 * pack // in_vector
    )

    if is_wide:
        along = warps(chunk * width * channels / in_vector)
        instructions += along * (35 + 8 * columns.depth + 16 * columns.mean_taps)
        requests += along * (2 * columns.depth + 4 + columns.mean_taps * (4 if pack == in_vector else 7))
    else:
        # A band's last lines cost a whole group, however few they are.
        groups = np.ceil(lines / np.minimum(chunk, LINES_PER_THREAD)) * chunk / lines
        along = warps(groups * width * channels)
        instructions += along * (60 + 8 * columns.depth + 32 * columns.mean_taps)
        # A warp's reads meet in the banks if they are spread out, and more so if they straddle pixels or lines.
        straddling = (channels > 1) * 0.8 + np.minimum(WARP_SIZE / (width * channels), 1)
        ways = 1 if columns.slope <= 1 else min(max(columns.slope * 0.7, 2), 2.5) + straddling
        requests += along * (columns.depth * (1 + 4 / channels) + LINES_PER_THREAD * (2 + ways * columns.mean_taps))
    # A line's last pack reaches past its inputs.
    spare = (width < columns.outputs) * (channels % pack > 0) * VEC128_BYTES * (lines * rows.slope + rows.longest)
    return Work(
        stacked.block_bytes(width, lines, channels) + spare * min(rows.mean_taps / max(rows.slope, 1), 1),
        lines / chunk * instructions,
        lines / chunk * requests,
    )
