"""Launches of horizontal_first.cu."""

from __future__ import annotations

import math

import numpy as np

from ..runtime.device import Kernel
from ..runtime.structs import BLOCK_SIZE, LINE_SIZE, SECTOR_SIZE, VEC128_BYTES, WARP_SIZE, Struct, ceil_div, fast_divmod
from .tiles import (
    FAST_DIVMOD_32,
    LINES_PER_THREAD,
    TILING,
    Grid,
    Launch,
    Stacked,
    Work,
    warps,
)
from .triples import Triples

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


def horizontal_first(stacked: Stacked) -> Launch | None:
    """None where the input lines of one output do not fit in shared memory."""
    rows, columns, channels = stacked.rows, stacked.columns, stacked.channels
    in_vector = VEC128_BYTES // stacked.target_size
    axes = (*stacked.outer, stacked.layer, stacked.line)
    is_staged = any(axis.target_stride % in_vector for axis in axes if axis.target_size > 1)
    pack = _staged_length(columns.outputs * channels, stacked.target_size) if is_staged else in_vector
    staged_size = stacked.target_size if is_staged else 0
    room = stacked.device.tile_size - 512  # what pads the slabs and the staged lines

    in_sector = SECTOR_SIZE // stacked.target_size
    width = stacked.tile_widths(1 if is_staged else in_sector // math.gcd(in_sector, channels))
    length = np.ceil(width * channels / pack) * pack
    # A chunk of n output lines needs about (n - 1) * slope + longest input lines.
    slope = max(rows.slope, 1 / rows.outputs)
    staged_per_input = (length + in_vector) * staged_size / slope
    in_lines = (room + (rows.longest - slope) * staged_per_input) // (length * stacked.value_size + staged_per_input)
    in_lines -= in_lines % LINES_PER_THREAD
    chunk = np.maximum((in_lines - rows.longest) // slope + 1, 1)
    across = np.ceil(columns.outputs / width)
    lines = stacked.band_heights(across, chunk)
    chunk = np.minimum(chunk, lines)

    work = _work(stacked, width, lines, chunk, pack, is_staged)
    chosen = stacked.best(across, lines, work, in_lines >= rows.longest)
    if not chosen:
        return None
    index, cost = chosen
    tile_columns, band_lines = int(width[index[0], 0]), int(lines[index])

    most_lines = int(in_lines[index[0], 0])
    line_length = tile_columns * channels
    packs = ceil_div(line_length, pack)
    staging_pitch = line_length + (stacked.line.target_stride - line_length) % in_vector
    chunk_lines = min(_lines_served_by(most_lines, rows), band_lines, int(chunk[index]) * 9 // 8)
    most_lines = ceil_div(_inputs_of(chunk_lines, rows), LINES_PER_THREAD) * LINES_PER_THREAD
    piece = pack if is_staged else VEC128_BYTES // stacked.value_size
    slab = _slab_size(most_lines * packs * piece * stacked.value_size, pack // piece)
    staging_start = ceil_div(slab * pack // piece, VEC128_BYTES) * VEC128_BYTES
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
    kernel = Kernel(
        "resample/horizontal_first.cu", "horizontal_first", (*stacked.types, pack, bool(stacked.layers)), _PARAMETERS
    )
    return Launch(kernel, tile_columns, band_lines, values, cost, shared_size)


def _staged_length(line_length: int, element_size: int) -> int:
    usual, short = _STAGED_LENGTHS[element_size], _SHORT_STAGED_LENGTH
    return short if ceil_div(line_length, short) * short <= 0.8 * ceil_div(line_length, usual) * usual else usual


def _work(stacked: Stacked, width: Grid, lines: Grid, chunk: Grid, pack: int, is_staged: bool) -> Work:
    """The numbers are counts of the instructions in the kernel's loops."""
    rows, columns, channels = stacked.rows, stacked.columns, stacked.channels
    packs = np.ceil(width * channels / pack)
    groups = np.ceil(((chunk - 1) * rows.slope + rows.longest) / LINES_PER_THREAD)

    along = warps(groups * width * channels)
    tap = 4 + LINES_PER_THREAD * (3 if stacked.source_size >= 4 else 4)
    instructions = along * (58 + 8 * columns.depth + tap * columns.longest) + 50 * BLOCK_SIZE / WARP_SIZE
    spread = 1 + (columns.slope - 1) * max(1 - channels / WARP_SIZE, 0) if columns.slope > 1 else columns.slope
    straddling = (WARP_SIZE - np.gcd(width * channels, WARP_SIZE)) / (width * channels)
    lines_touched = 1 + spread * WARP_SIZE * stacked.source_size / LINE_SIZE + straddling
    requests = along * (columns.depth * (1 + 4 / channels) + LINES_PER_THREAD * (1 + lines_touched * columns.longest))

    down = warps(chunk * packs)
    instructions += down * (32 + 7 * rows.depth + rows.longest * (4 + 1.5 * pack) + (6 * pack if is_staged else 0))
    requests += down * (rows.depth + rows.longest * pack + 4 + (2 * pack if is_staged else 0) + WARP_SIZE / packs)
    if is_staged:  # the two ends of each line of a cut tile
        edges = (width < columns.outputs) * chunk
        instructions, requests = instructions + 20 * edges / stacked.target_size, requests + 3 * edges
    moved = stacked.block_bytes(width, lines, channels, skips_lines=False)
    return Work(moved, lines / chunk * instructions, lines / chunk * requests)


def _slab_size(size: int, slabs: int) -> int:
    """At least `size` bytes, and such that a warp which reads across all slabs of a `Between` finds 32 banks."""
    return size if slabs == 1 else size + (128 // slabs - size) % 128


def _inputs_of(lines: int, rows: Triples) -> int:
    """The most input lines that this many neighbouring output lines need, wherever in a stack they start."""
    planes, last = np.divmod(np.arange(rows.outputs) + (lines - 1), rows.outputs)
    return int((planes * rows.inputs + rows.stop[last] - rows.first).max())


def _lines_served_by(in_lines: int, rows: Triples) -> int:
    """How many neighbouring output lines never need more than `in_lines` inputs, wherever in a stack they start."""
    planes, rest = np.divmod(rows.first + in_lines, rows.inputs)
    stop = planes * rows.outputs + np.searchsorted(rows.stop, rest, side="right")
    return int((stop - np.arange(rows.outputs)).min())
