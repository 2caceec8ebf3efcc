"""The tile of each stack of images for image_tiles.cu: the cheapest of some shapes, for all stacks at once."""

from __future__ import annotations

from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...._tables.taps import Floats, Ints
from ..runtime.structs import VEC128_BYTES, WARP_SIZE

# Outputs along the first pass, lines of a chunk, and lines that the tile reads.
_SHAPES = np.array(
    [
        (outputs, chunk, lines)
        for outputs, chunk, lines in product((64, 32, 16, 8, 2), (64, 32), (32, 64, 96, 128, 256, 512))
        if chunk <= lines and (outputs >= 16 or chunk == 32)
    ]
).T
# Enough work for a block where the second pass enlarges.
_MOST_OUTPUTS_ACROSS = 128
# With float weights, a longer run would overflow the first pass's integers, or round too often in the second.
_LONGEST_RUN_OF_FLOATS = 256

# Instructions of a thread, roughly as counted on the simulated GPU.
_FOR_A_BLOCK = 256 * 330
_FOR_A_STAGED_BYTE = 2.6
_FOR_AN_OUTPUT, _FOR_A_GROUP = 9, 4  # whatever the lines and channels
_FOR_A_SUM, _FOR_FOUR_TAPS = 5, 5


class Passes(NamedTuple):
    """One of the two passes of each stack. The arrays are columns."""

    outputs: Ints
    longest: Ints
    slope: Floats

    @property
    def groups(self) -> Ints:
        return (self.longest + 3) // 4

    def last_start(self, outputs: Ints) -> Ints:
        """No run of so many neighbouring outputs starts further from the first."""
        return ((outputs - 1) * self.slope + 1.01).astype(np.int64)


def choose_tiles(
    along: Passes,
    across: Passes,
    vertical_first: NDArray[np.bool_],
    channels: int,
    keeps_floats: bool,
    fewest: float,
    room: int,
) -> tuple[NDArray[np.bool_], dict[str, Any]]:
    """Whether a tile fits in `room` bytes, and its fields. An image should have `fewest` tiles to fill the device."""
    widths, chunk, lines = _SHAPES
    width = np.minimum(widths, along.outputs)
    height = np.floor((lines - across.longest - 0.01) / np.maximum(across.slope, 1e-3)).astype(np.int64)
    height = np.minimum(height.clip(1, _MOST_OUTPUTS_ACROSS), across.outputs)
    height = _ceil(across.outputs, _ceil(across.outputs, height))
    span, depth = along.last_start(width), across.last_start(height)
    lanes_down = _ceil(depth + across.longest, WARP_SIZE) * WARP_SIZE
    lanes_across = np.where(width > WARP_SIZE, 2 * WARP_SIZE, width)

    # A run reads one quad more than it has groups, and lines are an odd number of words apart.
    staged_pitch = 4 * ((span // 4 + along.groups + 1) * channels | 1)
    words_down = lanes_down if keeps_floats else np.maximum(lanes_down // 4, depth // 4 + across.groups + 1)
    between_pitch = 4 * (words_down * channels | 1)
    second_runs_start = VEC128_BYTES * width * (along.groups + keeps_floats)
    between_start = second_runs_start + VEC128_BYTES * height * (across.groups + keeps_floats)
    staged_start = between_start + _whole_words(lanes_across * between_pitch)
    waiting = vertical_first * 4 * width * (height | 1)
    shared_size = staged_start + _whole_words(np.maximum(chunk * staged_pitch, waiting))

    def pass_cost(passes: Passes, lines_for_each: Ints | int) -> Floats:
        shared = (_FOR_AN_OUTPUT + _FOR_A_GROUP * passes.groups) / lines_for_each
        return shared + channels * (_FOR_A_SUM + _FOR_FOUR_TAPS * passes.groups)

    staging = (span + along.longest + 8) * (depth + across.longest) * channels * _FOR_A_STAGED_BYTE
    first = width * lanes_down * pass_cost(along, chunk // WARP_SIZE)
    warps = _ceil(width, WARP_SIZE)
    second = height * (width if keeps_floats else warps * WARP_SIZE) * pass_cost(across, 1 if keeps_floats else warps)
    tiles = _ceil(along.outputs, width) * _ceil(across.outputs, height)
    cost = (_FOR_A_BLOCK + staging + first + second) * np.where(tiles < fewest, 2 * fewest, tiles)
    best = np.arange(len(cost)), np.where(shared_size <= room, cost, np.inf).argmin(axis=1)

    fields = {
        "first_tile": width,
        "second_tile": height,
        "second_runs_start": second_runs_start,
        "between_start": between_start,
        "staged_start": staged_start,
        "shared_size": shared_size,
        "between_pitch": between_pitch,
        "staged_pitch": staged_pitch,
    }
    is_short = np.maximum(along.longest, across.longest)[:, 0] <= _LONGEST_RUN_OF_FLOATS
    fits = (shared_size[best] <= room) & (is_short | (not keeps_floats))
    return fits, {"chunk": chunk[best[1]], **{name: each[best] for name, each in fields.items()}}


def _ceil(count: Ints, size: Ints | int) -> Ints:
    return -(-count // size)


def _whole_words(size: Ints) -> Ints:
    return size + -size % VEC128_BYTES
