"""Launches of patches.cu."""

from __future__ import annotations

import math

import numpy as np

from ..runtime.device import Kernel
from ..runtime.structs import BLOCK_SIZE, LINE_SIZE, VEC128_BYTES, WARP_SIZE, Struct, ceil_div, fast_divmod, pack_length
from .tiles import FAST_DIVMOD_32, TILING, Launch, Stacked, Work, warps
from .triples import TAPS_IN_BLOCK

# Bytes of a pixel that a block may take. Narrow slices leave room for a large patch, which repeats fewer inputs.
_SLICE_SIZES = (64, 128, 256, 512, 4096)
# With fewer elements in a pack, finding a tap costs more than applying it.
_SHORTEST_PACK = 4
# Lines that a thread may walk down. More would gain little, and leave the device with few, long blocks.
_MOST_STEPS = 32

_PARAMETERS = Struct(
    "PatchParameters",
    tiling=TILING,
    **dict.fromkeys(("slices", "slice_packs", "tile_columns"), FAST_DIVMOD_32),
    **dict.fromkeys(("source_pixel_pitch", "target_pixel_pitch", "line_step"), "int32"),
)


def patches(stacked: Stacked) -> Launch | None:
    """None where pixels are not whole packs, or a sum is longer than a block."""
    rows, columns, channels, geometry = stacked.rows, stacked.columns, stacked.channels, stacked.geometry
    longest = pack_length(*stacked.types)
    source_strides = [axis.source_stride for axis in geometry.axes[:-1] if axis.source_size > 1]
    target_strides = [axis.target_stride for axis in geometry.axes[:-1] if axis.target_size > 1]
    pack = math.gcd(longest, channels, *source_strides, *target_strides)
    if pack < min(_SHORTEST_PACK, longest) or max(rows.longest, columns.longest) > TAPS_IN_BLOCK:
        return None

    packs = channels // pack
    pack_size = pack * max(stacked.source_size, stacked.target_size)
    sizes = {size // pack_size for size in _SLICE_SIZES if size <= BLOCK_SIZE * pack_size}
    slice_packs = np.array(sorted({_even_share(packs, size, VEC128_BYTES * 2 // pack_size) for size in sizes})[::-1])[
        :, None, None
    ]
    width = stacked.tile_widths()
    step = np.maximum(BLOCK_SIZE // (slice_packs * width), 1)
    across = np.ceil(packs / slice_packs) * np.ceil(columns.outputs / width)
    lines = np.minimum(stacked.band_heights(across, step), step * _MOST_STEPS)

    outputs = warps(slice_packs * width * np.minimum(step, lines)) * np.ceil(lines / step)
    tap = 6 + pack * {1: 3, 2: 2}.get(stacked.source_size, 1)
    instructions = 25 + pack + 7 * rows.depth + rows.longest * (5 + pack + 6 * columns.depth + columns.longest * tap)
    lines_touched = WARP_SIZE / slice_packs * np.ceil(slice_packs * pack_size / LINE_SIZE)
    lines_read = lines_touched * min(columns.slope + 0.2, 1)
    requests = lines_touched + rows.depth + rows.mean_taps * (columns.depth + columns.mean_taps * lines_read)
    work = Work(stacked.block_bytes(width, lines, slice_packs * pack), outputs * instructions, outputs * requests)
    chosen = stacked.best(across, lines, work, slice_packs * width <= BLOCK_SIZE)
    assert chosen  # one column of one slice always fits
    index, cost = chosen
    in_slice, tile_columns = int(slice_packs[index[0], 0, 0]), int(width[index[1], 0])
    slices = ceil_div(packs, in_slice)
    values = {
        "slices": fast_divmod(slices),
        "slice_packs": fast_divmod(in_slice),
        "tile_columns": fast_divmod(tile_columns),
        "source_pixel_pitch": geometry.columns.source_stride * stacked.source_size,
        "target_pixel_pitch": geometry.columns.target_stride * stacked.target_size,
        "line_step": BLOCK_SIZE // (in_slice * tile_columns),
    }
    kernel = Kernel("resample/patches.cu", "patches", (*stacked.types, pack), _PARAMETERS)
    return Launch(kernel, tile_columns, int(lines[index]), values, cost, slices=slices)


def _even_share(packs: int, most: int, in_sector: int) -> int:
    """The size of slices of at most `most` packs. Only pixels of whole sectors can be cut between sectors."""
    if packs % in_sector and packs <= BLOCK_SIZE // 8:
        return packs
    return ceil_div(packs, ceil_div(packs, most) * in_sector) * in_sector
