"""How the kernels of sliding.cuh divide their work: the tile with the lowest estimated time."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from ..runtime.device import Device
from ..runtime.structs import BLOCK_SIZE, LINE_SIZE, SECTOR_SIZE, VEC128_BYTES, WARP_SIZE, ceil_div

# Longer strips save nothing more, and leave fewer blocks to overlap their loads and their arithmetic.
_STRIP_ROWS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 28)
# A small array gives enough blocks only if they leave some threads idle.
_PARTLY_FILLED = (0.5, 0.75)
# Instructions of a thread, roughly: to find its share, to begin its strip, for each row, and for each tap whose place
# is kept. Staging doubles the first and the third.
_SHARE_COST, _STRIP_COST, _ROW_COST, _TAP_COST = 90, 130, 35, 3
# Instructions of single threads that take as long as a byte of traffic.
_INSTRUCTIONS_PER_BYTE = 10
# The part of the shorter of traffic and arithmetic that does not hide behind the longer.
_EXPOSED = 0.15
# A slice of a pixel's channels that is shorter than a line costs this many bytes more, for its extra requests.
_PRICE_OF_SHORT_SLICE = 3
# With fewer blocks for each multiprocessor, nothing runs while one waits.
_FEWEST_BLOCKS = 2
# The last blocks leave the device partly idle, for about as long as this many on each multiprocessor take.
_TAIL_BLOCKS = 0.15


class Slide(NamedTuple):
    """Windows that slide evenly along one axis."""

    taps: int
    stride: int
    before: int
    pooled_size: int
    unpooled_size: int

    def places(self, is_backward: bool, run: int = 0) -> range:
        """The outputs, the cells of `stride` padded inputs that hold a real one, or else the runs of `run` outputs."""
        if run:
            return range(self.pooled_size // run)
        if is_backward:
            return range(self.before // self.stride, (self.before + self.unpooled_size - 1) // self.stride + 1)
        return range(self.pooled_size)


class Tile(NamedTuple):
    planes: int
    rows: int
    columns: int
    packs: int
    strip_rows: int

    @property
    def strips(self) -> int:
        return ceil_div(self.rows, self.strip_rows)


class Work(NamedTuple):
    planes: int
    rows: Slide
    columns: Slide
    packs: int  # of a pixel
    pack: int  # channels
    itemsize: int
    index_size: int
    run: int  # outputs along a row that a thread takes together, or 0
    is_backward: bool
    is_staged: bool
    joins_planes: bool  # whether a tile may have several

    @property
    def pack_size(self) -> int:
        return self.pack * self.itemsize

    @property
    def places(self) -> tuple[int, int]:
        return len(self.rows.places(self.is_backward)), len(self.columns.places(self.is_backward, self.run))

    def grid(self, tile: Tile) -> tuple[int, ...]:
        """How many tiles there are along the planes, rows, columns and channels."""
        return tuple(map(ceil_div, (self.planes, *self.places, self.packs), tile))

    def staged_shape(self, tile: Tile) -> tuple[int, int]:
        """The most rows and columns of the unpooled array that a tile has."""
        rows, columns = (
            min(places * slide.stride + (0 if self.is_backward else slide.taps - 1), slide.unpooled_size)
            for slide, places in ((self.rows, tile.rows), (self.columns, tile.columns))
        )
        return tile.planes * rows, columns

    def shared_size(self, tile: Tile) -> int:
        """With room to give each row the alignment that it has in the array."""
        if not self.is_staged:
            return 0
        rows, columns = self.staged_shape(tile)
        return rows * (columns * self.packs * self.pack_size + VEC128_BYTES) + VEC128_BYTES


def best_tile(device: Device, work: Work) -> Tile | None:
    """None if no tile fits in shared memory."""
    fitting = (tile for tile in _tiles(work) if work.shared_size(tile) <= device.tile_size)
    return min(fitting, key=lambda tile: _time(work, tile, device.multiprocessors), default=None)


def _tiles(work: Work) -> Iterator[Tile]:
    rows, columns = work.places
    sector_packs = ceil_div(SECTOR_SIZE, work.pack_size)
    slices = [] if work.is_staged else [sector_packs << k for k in range(5) if sector_packs << k < work.packs]
    for packs in (packs for packs in (work.packs, *slices) if packs <= BLOCK_SIZE):
        most = BLOCK_SIZE // packs
        for width in sorted({_evened(columns, max(most // share, 1)) for share in (1, 2, 3, 4, 6, 8, 12)}):
            strips = most // width
            heights = {_evened(rows, math.ceil(strips * length)) for length in (*_PARTLY_FILLED, *_STRIP_ROWS)}
            for height in sorted(heights):
                yield Tile(1, height, width, packs, ceil_div(height, strips))
            if work.joins_planes and width == columns:
                for length in sorted({_evened(rows, length) for length in _STRIP_ROWS}):
                    if (planes := min(strips // ceil_div(rows, length), work.planes)) > 1:
                        yield Tile(planes, rows, width, packs, length)


def _evened(size: int, limit: int) -> int:
    """The smallest piece that cuts `size` into as few pieces as `limit` does."""
    return ceil_div(size, ceil_div(size, limit))


def _time(work: Work, tile: Tile, multiprocessors: int) -> float:
    """In bytes of traffic."""
    _, down, across, slices = grid = work.grid(tile)
    blocks = math.prod(grid)

    def traffic(sizes: list[int], shared: list[int], pack_size: int) -> float:
        """Of an array of which neighbouring tiles share some rows and columns, and the sectors at their ends."""
        rows, columns = sizes[0] + (down - 1) * shared[0], sizes[1] + (across - 1) * shared[1]
        pixel, part = work.packs * pack_size, tile.packs * pack_size
        if slices > 1:
            straddled = SECTOR_SIZE - math.gcd(pixel, part, SECTOR_SIZE)
            return rows * columns * (pixel + slices * (straddled + _PRICE_OF_SHORT_SLICE * (part < LINE_SIZE)))
        return rows * (columns * pixel + (across - 1) * (SECTOR_SIZE - math.gcd(pixel, SECTOR_SIZE)))

    slides = work.rows, work.columns
    overlaps = [0 if work.is_backward else slide.taps - slide.stride for slide in slides]
    depths = [(slide.taps - 1) // slide.stride if work.is_backward else 0 for slide in slides]
    moved = traffic([slide.unpooled_size for slide in slides], overlaps, work.pack_size)
    for size in filter(None, (work.pack_size, work.pack * work.index_size)):
        moved += traffic([slide.pooled_size for slide in slides], depths, size)

    busy = WARP_SIZE * ceil_div(tile.planes * tile.strips * tile.columns * tile.packs, WARP_SIZE)
    taps = work.rows.taps * work.columns.taps * (work.run or work.pack)
    row_cost = _ROW_COST * (1 + work.is_staged) + taps * (_TAP_COST if work.index_size else 1)
    rows = tile.strip_rows + 1 - work.rows.stride / work.rows.taps
    instructions = BLOCK_SIZE * _SHARE_COST * (1 + work.is_staged) + busy * (_STRIP_COST + rows * row_cost)
    shorter, longer = sorted([work.planes * moved, blocks * instructions / _INSTRUCTIONS_PER_BYTE])
    time = longer + _EXPOSED * shorter
    time *= 1 + _TAIL_BLOCKS * multiprocessors / blocks
    return time if blocks >= _FEWEST_BLOCKS * multiprocessors else 2 * time
