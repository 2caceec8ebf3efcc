"""The tile that a block of image_tiles.cu owns, and the layout of its shared memory."""

from __future__ import annotations

import struct
from functools import lru_cache
from typing import NamedTuple

from ..runtime.structs import VEC128_BYTES, WARP_SIZE, ceil_div

# What a block may have without an opt-in.
_MOST_SHARED = 48 * 1024
# Outputs along the first pass and source lines staged at once, from the shape that wastes least to the smallest.
_SHAPES = (64, 64), (32, 64), (32, 32), (16, 32), (8, 32), (2, 32)
# Neighbouring tiles both read the lines between them, so a tile should read several times as many as one output does.
_LINES_FOR_EACH_TAP = 3
# With fewer lines than this, a block's set-up costs as much as its sums.
_FEWEST_LINES = 96
# Enough work for a block where the second pass enlarges.
_MOST_HEIGHT = 128
# With float weights, a longer run would overflow the first pass's integers, or round too often in the second.
_LONGEST_RUN_OF_FLOATS = 256
#: Slopes are rounded up to so many steps in one, so that photos of similar sizes share the choice of a tile.
SLOPE_STEPS = 16

#: One pass over an image: its outputs, its longest run, and its slope.
Pass = tuple[int, int, float]


class Tile(NamedTuple):
    width: int  # outputs of the first pass
    height: int  # and of the second
    layout: bytes  # the last fields of an ImageStack
    shared_size: int


@lru_cache(maxsize=4096)
def choose_tile(
    passes: tuple[int, ...], vertical_first: bool, channels: int, keeps_floats: bool, most_pixels: int
) -> Tile | None:
    """The widest tile that leaves room for enough lines, as high as fits. None if the ratio is too large for any.

    `passes` has the first `Pass` and then the second, with their slopes in steps.
    """
    along, across = ((passes[at], passes[at + 1], passes[at + 2] / SLOPE_STEPS) for at in (0, 3))
    outputs, longest, slope = across
    if keeps_floats and max(along[1], longest) > _LONGEST_RUN_OF_FLOATS:
        return None
    enough_lines = max(_FEWEST_LINES, _LINES_FOR_EACH_TAP * longest)
    for width, chunk in _SHAPES:
        if width > WARP_SIZE and width * WARP_SIZE > most_pixels:
            continue
        is_last, width = width == _SHAPES[-1][0], min(width, along[0])
        height = highest = min(outputs, _MOST_HEIGHT, max(most_pixels // width, 1))
        while height == highest or (height > 0 and (is_last or _lines(across, height) >= enough_lines - WARP_SIZE / 2)):
            even_height = ceil_div(outputs, ceil_div(outputs, height))
            layout = _layout(along, across, width, even_height, chunk, vertical_first, channels, keeps_floats)
            if layout[-1] <= _MOST_SHARED:
                return Tile(width, even_height, struct.pack("7i", *layout), layout[-1])
            # A lane owns a line, so the next height reads one warp's worth of lines less.
            lines = (_lines(across, height) - 1) // WARP_SIZE * WARP_SIZE
            height = min(int((lines - longest - 0.01) / slope), height - 1) if slope else 0
    return None


def _last_start(each: Pass, outputs: int) -> int:
    """No run of so many neighbouring outputs starts further from the first."""
    return int((outputs - 1) * each[2] + 1.01)


def _lines(across: Pass, height: int) -> int:
    return _last_start(across, height) + across[1]


def _layout(
    along: Pass, across: Pass, width: int, height: int, chunk: int, vertical_first: bool, channels: int, floats: bool
) -> tuple[int, ...]:
    along_groups, across_groups = ceil_div(along[1], 4), ceil_div(across[1], 4)
    lanes_down = ceil_div(_lines(across, height), WARP_SIZE) * WARP_SIZE
    lanes_across = 2 * WARP_SIZE if width > WARP_SIZE else width
    chunk = min(chunk, lanes_down)
    # A run reads one quad more than it has groups, and lines are an odd number of words apart.
    staged_pitch = 4 * ((_last_start(along, width) // 4 + along_groups + 1) * channels | 1)
    words_down = lanes_down if floats else max(lanes_down // 4, _last_start(across, height) // 4 + across_groups + 1)
    between_pitch = 4 * (words_down * channels | 1)
    second_runs_start = VEC128_BYTES * width * (along_groups + floats)
    between_start = second_runs_start + VEC128_BYTES * height * (across_groups + floats)
    staged_start = between_start + VEC128_BYTES * ceil_div(lanes_across * between_pitch, VEC128_BYTES)
    waiting = 4 * width * (height | 1) if vertical_first else 0
    size = staged_start + VEC128_BYTES * ceil_div(max(chunk * staged_pitch, waiting), VEC128_BYTES)
    return chunk, between_pitch, staged_pitch, second_runs_start, between_start, staged_start, size
