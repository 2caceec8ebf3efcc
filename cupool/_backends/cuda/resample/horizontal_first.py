"""Launches of horizontal_first.cu."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ...interface import Step
from ..runtime.device import Kernel
from ..runtime.structs import SECTOR_SIZE, VEC128_BYTES, Struct, ceil_div, fast_divmod
from .direct import FAST_DIVMOD_32, NARROW_PIXEL
from .packed_taps import PackedTaps
from .tiles import TILING, Stacked

_LINES_PER_THREAD = 8  # kLinesPerThread
# The fewest and the most windows of input lines in a chunk. With few, many are filtered again for the next chunk.
_WINDOWS_DOWN = (1.5, 6)
_HEIGHTS_TRIED = 4
# A chunk has the most that leave its lines in the larger array this many elements long, nearly four stores of a warp.
_LONG_LINE = 112
# Outputs of a thread that spreads them over a line, and the shortest line for that: each of its runs is a sector.
_SPREAD_LENGTH = 8
_SHORTEST_SPREAD = 64
# The bytes of shared memory that pad the slabs and the staged lines.
_PADDING = 512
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
        ("chunk_lines", "sums_pitch", "slab_size", "staging_start", "staging_pitch", "is_one_span"), "int32"
    ),
)


def horizontal_first(stacked: Stacked, size: float) -> Step | None:
    """None where the input lines of one output do not fit in shared memory. `size` is as in `Stacked.tile`."""
    in_vector = VEC128_BYTES // stacked.target_size
    is_aligned = not any(a.target_stride % in_vector for a in (*stacked.outer, stacked.line) if a.target_size > 1)
    may_spread = stacked.target_size >= 4 and stacked.target_bytes >= stacked.source_bytes and not stacked.is_small
    if is_aligned:
        forms = [("kVectors", in_vector)]
    else:
        forms = [("kSpread", _SPREAD_LENGTH)] * may_spread
        forms.append(("kStaged", _staged_length(stacked.columns.outputs * stacked.channels, stacked.target_size)))
    return next(filter(None, (_launch(stacked, size, stores, pack) for stores, pack in forms)), None)


def _launch(stacked: Stacked, size: float, stores: str, pack: int) -> Step | None:
    """`stores` names one of the kernel's ``Stores``, and `pack` is the number of outputs of a thread."""
    rows, columns, channels = stacked.rows, stacked.columns, stacked.channels
    in_vector, in_sector = VEC128_BYTES // stacked.target_size, SECTOR_SIZE // stacked.target_size
    staged_size = stacked.target_size if stores == "kStaged" else 0
    room = stacked.device.tile_size - _PADDING

    def most_length(lines: int) -> int:
        return room // (_inputs_of(lines, rows) * stacked.value_size + lines * staged_size) - pack

    good_lines = _good_lines(
        stacked, lambda lines: min(most_length(lines), size * stacked.block_pixels * channels / lines)
    )

    def items(tile_columns: int, lines: int = good_lines) -> tuple[int, int]:
        packs = ceil_div(tile_columns * channels, pack)
        return _inputs_of(lines, rows) // _LINES_PER_THREAD * packs * pack, lines * packs

    multiple = in_sector // math.gcd(in_sector, channels) if stores == "kVectors" else 1
    tile = stacked.tile(size, max(most_length(good_lines) // channels, 1), good_lines, items, multiple)
    (tile_columns, band_lines), line_length = tile, tile[0] * channels
    if stores == "kVectors" and tile_columns < columns.outputs and line_length % in_vector:
        return None
    if stores == "kSpread" and line_length < _SHORTEST_SPREAD:
        return None

    packs = ceil_div(line_length, pack)
    is_one_span = tile_columns == columns.outputs and stacked.line.target_stride == line_length
    staging_pitch = (
        line_length if is_one_span else packs * pack + (stacked.line.target_stride - packs * pack) % in_vector
    )
    sums_size, staged_line = packs * pack * stacked.value_size, staging_pitch * staged_size
    # A chunk of n output lines needs about (n - 1) * slope + longest input lines.
    slope = max(rows.slope, 1 / rows.outputs)
    most_lines = int((room + (rows.longest / slope - 1) * staged_line) / (sums_size + staged_line / slope))
    most_lines = min(most_lines, (room - staged_line) // sums_size) // _LINES_PER_THREAD * _LINES_PER_THREAD
    if most_lines < rows.longest:
        return None
    chunk_lines = min(_lines_served_by(most_lines, rows), band_lines)
    if staged_line:
        chunk_lines = min(chunk_lines, (room - most_lines * sums_size) // staged_line)
    if chunk_lines < 1:
        return None
    in_slab = pack if staged_line else VEC128_BYTES // stacked.value_size
    sums_pitch = packs * in_slab * stacked.value_size
    slab = _slab_size(_inputs_of(chunk_lines, rows) * sums_pitch, pack // in_slab)
    staging_start = ceil_div(slab * pack // in_slab, VEC128_BYTES) * VEC128_BYTES
    values = {
        "packs": fast_divmod(packs),
        "line_items": fast_divmod(packs * pack),
        "span_vectors": fast_divmod(max(line_length * (chunk_lines if is_one_span else 1) // in_vector, 1)),
        "chunk_lines": chunk_lines,
        "sums_pitch": sums_pitch,
        "slab_size": slab,
        "staging_start": staging_start,
        "staging_pitch": staging_pitch * stacked.target_size,
        "is_one_span": is_one_span,
    }
    shared_size = staging_start + (chunk_lines * staging_pitch + in_vector) * staged_size
    arguments = *stacked.types, pack, stores, channels if channels <= NARROW_PIXEL else 0
    kernel = Kernel("resample/horizontal_first.cu", "horizontal_first", arguments, _PARAMETERS)
    return stacked.step(kernel, tile, values, shared_size, items(tile_columns, chunk_lines))


def _good_lines(stacked: Stacked, length_of: Callable[[int], float]) -> int:
    """The output lines of a chunk, whose inputs make whole groups. `length_of` gives the elements left for each."""
    rows, columns = stacked.rows, stacked.columns
    shrinks = stacked.source_bytes > stacked.target_bytes
    wanted = min(_LONG_LINE / (max(columns.slope, 1) if shrinks else 1), columns.outputs * stacked.channels)
    fewest, most = (math.ceil(windows * rows.longest / _LINES_PER_THREAD) for windows in _WINDOWS_DOWN)
    for groups in range(most, fewest - 1, -ceil_div(most, _HEIGHTS_TRIED)):
        lines = min(_lines_served_by(groups * _LINES_PER_THREAD, rows), stacked.lines)
        if length_of(lines) >= wanted:
            break
    return lines


def _staged_length(line_length: int, element_size: int) -> int:
    usual, short = _STAGED_LENGTHS[element_size], _SHORT_STAGED_LENGTH
    return short if ceil_div(line_length, short) * short <= 0.8 * ceil_div(line_length, usual) * usual else usual


def _slab_size(size: int, slabs: int) -> int:
    """At least `size` bytes, and such that a warp which reads across all slabs of a `SharedSums` finds 32 banks."""
    return size if slabs == 1 else size + (128 // slabs - size) % 128


def _inputs_of(lines: int, rows: PackedTaps) -> int:
    """The most input lines that this many neighbouring output lines need, in whole groups of a thread's lines."""
    planes, last = np.divmod(np.arange(rows.outputs) + (lines - 1), rows.outputs)
    inputs = int((planes * rows.inputs + rows.stop[last] - rows.first).max())
    return inputs + -inputs % _LINES_PER_THREAD


def _lines_served_by(in_lines: int, rows: PackedTaps) -> int:
    """How many neighbouring output lines never need more than `in_lines` inputs, wherever in a stack they start."""
    planes, rest = np.divmod(rows.first + in_lines, rows.inputs)
    stop = planes * rows.outputs + np.searchsorted(rows.stop, rest, side="right")
    return int((stop - np.arange(rows.outputs)).min())
