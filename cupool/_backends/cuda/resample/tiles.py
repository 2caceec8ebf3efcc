"""What the launches of the tiled kernels share: the twin of tiles.cuh, and the rule for a block's size.

A large tile repeats fewer inputs of its neighbours, and a small one gives the device more blocks to balance.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from typing import Any

from ...._base.dtypes import STORAGE, sum_type
from ...._base.layout import UNIT_AXIS, Axis, Geometry
from ...interface import Step
from ..runtime.device import Device, Kernel
from ..runtime.structs import BLOCK_SIZE, LINE_SIZE, WARP_SIZE, Struct, ceil_div, fast_divmod, fits_int
from .direct import BLOCKS_TO_FILL, FAST_DIVMOD_32, is_small
from .packed_taps import PACKED_TAPS, PackedTaps, upload_packed

# An H100 was fastest with blocks that move 40 to 70 KB each.
_BLOCK_BYTES = 56_000
# With arrays under 40 MB it was fastest with just under four blocks on each multiprocessor, as many as fit at once.
_ONE_WAVE_BYTES = 40_000_000
_ONE_WAVE = 3.95
# A small problem is not cut into blocks that move less than this, about two vectors for each thread.
_LEAST_BLOCK_BYTES = 8192
# Arrays of this many times the size of the second-level cache come from memory at every call.
_UNCACHED = 1.5
# The numbers of tiles across a line among which a block's width is chosen, as multiples of the fewest.
_MORE_TILES = (1, 1.1, 1.2, 1.3)
# The items of the second pass that a thread takes before the block gets more threads.
_MOST_ROUNDS = 3

#: For a tile of so many columns, the threads that would each have one item of the first and of the second pass.
Items = Callable[[int], tuple[int, int]]

_STACKS = Struct("Stacks", inner_count=FAST_DIVMOD_32, source_stride=("int64", 2), target_stride=("int64", 2))
TILING = Struct(
    "Tiling",
    stacks=_STACKS,
    **dict.fromkeys(("rows", "columns"), PACKED_TAPS),
    **dict.fromkeys(("plane_lines", "channels", "tiles", "bands", "prefetches"), FAST_DIVMOD_32),
    **dict.fromkeys(("source_pitch", "target_pitch", "lines", "band_lines", "tile_columns"), "int32"),
    gain="float32",
)


class Stacked:
    """A pass seen as stacks of lines."""

    def __init__(self, device: Device, geometry: Geometry, rows: PackedTaps, columns: PackedTaps) -> None:
        self.device, self.geometry, self.rows, self.columns = device, geometry, rows, columns
        self.types = geometry.source_dtype, geometry.target_dtype
        self.source_size, self.target_size = (STORAGE[dtype].itemsize for dtype in self.types)
        self.value_size = STORAGE[sum_type(geometry.source_dtype)].itemsize
        self.channels = geometry.channels.target_size
        self.outer, self.line = _stacked(geometry)
        self.stacks = math.prod(axis.target_size for axis in self.outer)
        self.lines = self.line.target_size
        self.source_bytes = self.source_size * math.prod(axis.source_size for axis in geometry.axes)
        self.target_bytes = self.target_size * math.prod(axis.target_size for axis in geometry.axes)
        self.is_small = is_small(device, self.source_bytes + self.target_bytes)

    @property
    def fits(self) -> bool:
        """Whether the lines are dense, and the kernels' 32-bit counts can hold them."""
        line, columns, channels = self.line, self.geometry.columns, self.geometry.channels
        reaches = (
            line.source_size,
            self.lines * self.stacks,
            self.source_size * abs(line.source_stride),
            self.target_size * abs(line.target_stride),
            max(self.source_size * columns.source_size, self.target_size * columns.target_size) * self.channels,
        )
        return (
            (self.channels == 1 or channels.source_stride == channels.target_stride == 1)
            and (columns.source_size == 1 or columns.source_stride == self.channels)
            and (columns.target_size == 1 or columns.target_stride == self.channels)
            and len(self.outer) <= 2
            and fits_int(*reaches)
        )

    def in_strips(self, channels: int) -> Stacked:
        """The same pass, of which a stack has only so many of each pixel's channels."""
        strips = copy.copy(self)
        count = self.channels // channels
        strips.channels, strips.stacks = channels, self.stacks * count
        strips.outer = Axis(count, count, channels, channels), *(self.outer or [UNIT_AXIS])
        return strips

    @property
    def wanted_blocks(self) -> int:
        size, wave = self.source_bytes + self.target_bytes, int(_ONE_WAVE * self.device.multiprocessors)
        if size < _ONE_WAVE_BYTES:
            return min(wave, ceil_div(size, _LEAST_BLOCK_BYTES))
        return max(wave, size // _BLOCK_BYTES)

    @property
    def block_pixels(self) -> float:
        """The output pixels of a block that has the usual work."""
        return self.stacks * self.lines * self.columns.outputs / self.wanted_blocks

    def tile(
        self, size: float, most_columns: int, good_lines: int, items: Items, column_multiple: int = 1
    ) -> tuple[int, int]:
        """The columns and lines of a block that has `size` times the usual work.

        It is as wide as it can be while it has `good_lines`, so that few inputs lie at the tiles' sides, or a little
        narrower if its `items` then fill their warps. Its lines are a multiple of those, unless too few blocks remain.
        """
        width, blocks = self.columns.outputs, max(self.wanted_blocks / size / self.stacks, 1)
        fewest, bands = blocks * BLOCKS_TO_FILL / _ONE_WAVE, ceil_div(self.lines, good_lines)

        def columns_of(tiles: int) -> int:
            columns = ceil_div(width, tiles * column_multiple) * column_multiple
            if columns > most_columns or ceil_div(width, columns) * bands < fewest:
                columns = max(columns - column_multiple, column_multiple)
            return min(columns, width, most_columns)

        def warps(columns: int) -> int:
            return ceil_div(width, columns) * sum(ceil_div(each, WARP_SIZE) for each in items(columns))

        tiles = max(ceil_div(width, most_columns), int(blocks / bands), math.ceil(fewest / bands))
        columns = min(dict.fromkeys(columns_of(math.ceil(tiles * more)) for more in _MORE_TILES), key=warps)
        tiles = ceil_div(width, columns)
        lines = ceil_div(self.lines, max(int(blocks / tiles), 1))
        heights = lines + -lines % good_lines, lines - lines % good_lines, self.lines // math.ceil(fewest / tiles)
        return columns, next((each for each in heights if each and tiles * ceil_div(self.lines, each) >= fewest), 1)

    def step(
        self, kernel: Kernel, tile: tuple[int, int], values: dict[str, Any], shared_size: int, items: tuple[int, int]
    ) -> Step:
        """`values` are the kernel's parameters beside the tiling, and `items` those of its passes over a chunk."""
        tile_columns, band_lines = tile
        tables, described, gain = upload_packed(self.device, self.geometry.source_dtype, (self.rows, self.columns))
        tiles, bands = ceil_div(self.columns.outputs, tile_columns), ceil_div(self.lines, band_lines)
        outer, inner = (UNIT_AXIS, UNIT_AXIS, *self.outer)[-2:]
        tiling = (
            (
                fast_divmod(inner.target_size),
                [axis.source_stride * self.source_size for axis in (outer, inner)],
                [axis.target_stride * self.target_size for axis in (outer, inner)],
            ),
            *described,
            *map(fast_divmod, (self.rows.outputs, self.channels, tiles, bands)),
            self._prefetches(tile_columns),
            self.line.source_stride * self.source_size,
            self.line.target_stride * self.target_size,
            self.lines,
            band_lines,
            tile_columns,
            gain,
        )
        blocks, values = tiles * bands * self.stacks, {"tiling": tiling, **values}
        # The first pass waits for global memory, so it gets a thread for each item. The second may take a few rounds.
        warps = ceil_div(max(items[0], ceil_div(items[1], _MOST_ROUNDS)), WARP_SIZE)
        threads = WARP_SIZE * ceil_div(warps, ceil_div(warps, BLOCK_SIZE // WARP_SIZE))
        return Step(self.device.launcher(kernel, blocks, values, tables, shared_size, threads=threads), tables.nbytes)

    def _prefetches(self, tile_columns: int) -> tuple[int, int, int]:
        """None for arrays that stay in the cache, where they only cost time, or where inputs are skipped."""
        rows, columns = self.rows, self.columns
        skips = rows.longest < rows.slope or self.channels < self.geometry.channels.target_size
        if skips or self.source_bytes + self.target_bytes < _UNCACHED * self.device.cache_size:
            return 0, 0, 0
        inputs = min((tile_columns - 1) * columns.slope + columns.longest, columns.inputs)
        return fast_divmod(math.ceil(inputs * self.channels * self.source_size / LINE_SIZE))


def _stacked(geometry: Geometry) -> tuple[tuple[Axis, ...], Axis]:
    """The batch axes that are left, and the axis of lines, which takes in the innermost one if it can."""
    rows = geometry.rows
    if not geometry.batch:
        return (), rows
    *outer, planes = geometry.batch
    strides = []
    for size, stride, plane_stride in (
        (rows.source_size, rows.source_stride, planes.source_stride),
        (rows.target_size, rows.target_stride, planes.target_stride),
    ):
        if size > 1 and plane_stride != size * stride:
            return geometry.batch, rows
        strides.append(stride if size > 1 else plane_stride)
    return tuple(outer), Axis(rows.source_size * planes.source_size, rows.target_size * planes.target_size, *strides)
