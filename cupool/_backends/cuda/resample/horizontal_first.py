"""Launches of horizontal_first.cu."""

from __future__ import annotations

import math

import numpy as np

from ..runtime.device import Kernel
from ..runtime.structs import SECTOR_SIZE, VEC128_BYTES, Struct, ceil_div, fast_divmod
from .direct import FAST_DIVMOD_32
from .packed_taps import PackedTaps
from .tiles import LINES_PER_THREAD, TILING, Stacked, TiledLaunch

# A chunk should have this many windows of input lines, or most of those are filtered again for the next chunk.
_WINDOWS_DOWN = 3
# Outputs of a thread that stages them, by the size of an element. They fill an odd number of banks, as do their inputs
# in the widest accesses that they allow, so neither meets a conflict.
_STAGED_LENGTHS = {1: 12, 2: 10, 4: 7, 8: 7}
# A line so short that such packs would leave a fifth of their places empty takes these instead.
_SHORT_STAGED_LENGTH = 7

_PARAMETERS = Struct(
    "HorizontalFirstParameters",
    tiling=TILING,
    **dict.fromkeys(("packs", "line_items", "span_vectors"), FAST_DIVMOD_32),
    **dict.fromkeys(
        ("chunk_lines", "input_lines", "slab_size", "staging_start", "staging_pitch", "is_one_span"), "int32"
    ),
)


def horizontal_first(stacked: Stacked, size: float) -> TiledLaunch | None:
    """None where the input lines of one output do not fit in shared memory. `size` is as in `Stacked.tile`."""
    rows, columns, channels = stacked.rows, stacked.columns, stacked.channels
    in_vector = VEC128_BYTES // stacked.target_size
    is_staged = any(axis.target_stride % in_vector for axis in (*stacked.outer, stacked.line) if axis.target_size > 1)
    pack = _staged_length(columns.outputs * channels, stacked.target_size) if is_staged else in_vector
    staged_size = stacked.target_size if is_staged else 0
    room = stacked.device.tile_size - 512  # what pads the slabs and the staged lines

    # A chunk of n output lines needs about (n - 1) * slope + longest input lines.
    slope = max(rows.slope, 1 / rows.outputs)
    good_inputs = ceil_div(_WINDOWS_DOWN * rows.longest, LINES_PER_THREAD) * LINES_PER_THREAD
    good_lines = min(int((good_inputs - rows.longest) / slope) + 1, stacked.lines)
    most_length = room // (good_inputs * stacked.value_size + good_lines * staged_size) - pack
    in_sector = SECTOR_SIZE // stacked.target_size
    multiple = 1 if is_staged else in_sector // math.gcd(in_sector, channels)
    tile_columns, band_lines = stacked.tile(size, max(most_length // channels, 1), good_lines, multiple)
    if not is_staged and tile_columns < columns.outputs and tile_columns * channels % in_vector:
        return None

    line_length = tile_columns * channels
    packs = ceil_div(line_length, pack)
    staging_pitch = line_length + (stacked.line.target_stride - line_length) % in_vector
    sums_size, staged_line = packs * pack * stacked.value_size, staging_pitch * staged_size
    most_lines = int((room + (rows.longest / slope - 1) * staged_line) / (sums_size + staged_line / slope))
    most_lines = min(most_lines, (room - staged_line) // sums_size) // LINES_PER_THREAD * LINES_PER_THREAD
    if most_lines < rows.longest:
        return None
    chunk_lines = min(_lines_served_by(most_lines, rows), band_lines)
    if is_staged:
        chunk_lines = min(chunk_lines, (room - most_lines * sums_size) // staged_line)
    if chunk_lines < 1:
        return None
    most_lines = ceil_div(_inputs_of(chunk_lines, rows), LINES_PER_THREAD) * LINES_PER_THREAD
    in_slab = pack if is_staged else VEC128_BYTES // stacked.value_size
    slab = _slab_size(most_lines * packs * in_slab * stacked.value_size, pack // in_slab)
    staging_start = ceil_div(slab * pack // in_slab, VEC128_BYTES) * VEC128_BYTES
    is_one_span = tile_columns == columns.outputs and stacked.line.target_stride == line_length
    values = {
        "packs": fast_divmod(packs),
        "line_items": fast_divmod(line_length),
        "span_vectors": fast_divmod(max(line_length * (chunk_lines if is_one_span else 1) // in_vector, 1)),
        "chunk_lines": chunk_lines,
        "input_lines": most_lines,
        "slab_size": slab,
        "staging_start": staging_start,
        "staging_pitch": staging_pitch * stacked.target_size,
        "is_one_span": is_one_span,
    }
    shared_size = staging_start + (chunk_lines * staging_pitch + in_vector) * staged_size
    kernel = Kernel("resample/horizontal_first.cu", "horizontal_first", (*stacked.types, pack), _PARAMETERS)
    items = max(most_lines // LINES_PER_THREAD * line_length, chunk_lines * packs)
    return TiledLaunch(kernel, tile_columns, band_lines, values, shared_size, items)


def _staged_length(line_length: int, element_size: int) -> int:
    usual, short = _STAGED_LENGTHS[element_size], _SHORT_STAGED_LENGTH
    return short if ceil_div(line_length, short) * short <= 0.8 * ceil_div(line_length, usual) * usual else usual


def _slab_size(size: int, slabs: int) -> int:
    """At least `size` bytes, and such that a warp which reads across all slabs of a `SharedSums` finds 32 banks."""
    return size if slabs == 1 else size + (128 // slabs - size) % 128


def _inputs_of(lines: int, rows: PackedTaps) -> int:
    """The most input lines that this many neighbouring output lines need, wherever in a stack they start."""
    planes, last = np.divmod(np.arange(rows.outputs) + (lines - 1), rows.outputs)
    return int((planes * rows.inputs + rows.stop[last] - rows.first).max())


def _lines_served_by(in_lines: int, rows: PackedTaps) -> int:
    """How many neighbouring output lines never need more than `in_lines` inputs, wherever in a stack they start."""
    planes, rest = np.divmod(rows.first + in_lines, rows.inputs)
    stop = planes * rows.outputs + np.searchsorted(rows.stop, rest, side="right")
    return int((stop - np.arange(rows.outputs)).min())
